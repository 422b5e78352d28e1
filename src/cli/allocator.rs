//! The process's allocator, and when it gives memory back.

use std::ffi::c_long;

/// Steps allocate and free large buffers on many threads, which the system's allocator hands back to
/// the kernel each time.
pub use mimalloc::MiMalloc as Allocator;
use mimalloc::sys;

/// The next step needs again what the last one freed, and the kernel would have to zero it afresh.
const FREE_MEMORY_KEPT_MS: c_long = 30_000;
const NO_CLEANUP_ON_EXIT: c_long = 2;

pub fn configure() {
    mimalloc::option_set(sys::mi_option_purge_delay, FREE_MEMORY_KEPT_MS);
    mimalloc::option_set(sys::mi_option_destroy_on_exit, NO_CLEANUP_ON_EXIT);
}

/// For when no step is left. The kernel takes a tenth of a second for each GiB, which is better
/// spent beside the writing of the last results than alone at exit.
pub fn give_back() {
    std::thread::spawn(|| mimalloc::collect(true));
}
