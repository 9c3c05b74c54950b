//! The `redflect` binary.

fn main() -> std::process::ExitCode {
    redflect::run_cli(redflect::Gateway::builder())
}
