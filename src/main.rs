#[path = "memory/allocator.rs"]
mod allocator;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: allocator::BySize = allocator::BySize;

fn main() -> ExitCode {
    allocator::keep_trimming();
    seawall::cli::main()
}
