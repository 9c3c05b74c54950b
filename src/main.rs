//! The `redflect` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    redflect::run_cli(redflect::Gateway::builder())
}
