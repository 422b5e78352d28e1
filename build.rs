//! Lets binaries find a prebuilt shared RocksDB at run time.

use std::path::Path;

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    let Some(folder) = std::env::var_os("ROCKSDB_LIB_DIR") else {
        return;
    };
    // The folder holds links alone; the library's own dependencies lie beside their target.
    if let Ok(library) = Path::new(&folder).join("librocksdb.so").canonicalize()
        && let Some(home) = library.parent()
    {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", home.display());
    }
}
