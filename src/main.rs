use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // By default, freed pages stay resident for a second, which under churn is a tenth of the cache.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 20);
    seawall::cli::main()
}
