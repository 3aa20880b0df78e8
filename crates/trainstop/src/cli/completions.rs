//! `trainstop completions`: a shell's completion script.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

pub fn run(shell: Shell) -> Result<()> {
    // The generators offer hidden commands too, and those are only for the gate's own use.
    let whole = Cli::command();
    let mut shown = clap::Command::new("trainstop")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()));
    // They also panic if a write fails, so they get no pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "trainstop", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
