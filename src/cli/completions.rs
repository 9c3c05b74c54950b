//! `redflect completions`.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use super::Failure;
use super::arguments::Arguments;

pub(super) fn completions(shell: Shell) -> Result<(), Failure> {
    // Gathered first, since the generator panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "redflect", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
