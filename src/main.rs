mod cli;

/// Steps allocate and free large buffers on many threads, which the system's allocator hands back to
/// the kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The next step needs again what the last one freed, and the kernel would have to zero it afresh.
const FREE_MEMORY_KEPT_MS: std::ffi::c_long = 30_000;

/// Spares an exit the tenth of a second that returning memory piece by piece takes.
const NO_CLEANUP_ON_EXIT: std::ffi::c_long = 2;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, FREE_MEMORY_KEPT_MS);
    mimalloc::option_set(mimalloc::sys::mi_option_destroy_on_exit, NO_CLEANUP_ON_EXIT);
    cli::main()
}
