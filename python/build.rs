//! Links conda's RocksDB into the module, with the C++ library that it was built for.
//!
//! The shared RocksDB needs a newer libstdc++ than many systems have, and the interpreter may already have loaded
//! the system's. A RocksDB compiled from source is static anyway, and needs nothing here.

use std::path::{Path, PathBuf};

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    let Some(folder) = std::env::var_os("ROCKSDB_LIB_DIR").map(PathBuf::from) else { return };
    let Ok(shared) = folder.join("librocksdb.so").canonicalize() else { return };
    let (conda, cxx) = (shared.parent().unwrap_or(Path::new("/")).display(), folder.with_file_name("cxx"));
    println!("cargo::rustc-link-search=native={conda}");
    println!("cargo::rustc-link-search=native={}", cxx.display());
    println!("cargo::rustc-link-lib=static=rocksdb");
    // The code that calls it comes later in the linker's order. This brings in the whole C interface.
    println!("cargo::rustc-link-arg=-Wl,--undefined=rocksdb_open");
    println!("cargo::rustc-link-lib=static=stdc++");
    for codec in ["lz4", "snappy", "z", "zstd"] {
        println!("cargo::rustc-link-lib=dylib={codec}");
    }
    // A wheel gets copies of those, when maturin repairs it.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{conda}");
}
