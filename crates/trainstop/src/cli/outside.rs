//! `trainstop outside` asks, from inside a coding agent's sandbox, to run one command outside it, or to read a folder.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FileType, fstat};
use trainstop_sandbox::CommandExit;
use trainstop_sandbox::commands::{OutsideAnswer, OutsidePurpose, ask_for_outside};

use super::sandbox::CommandFailed;
use crate::console::terminal::print_stderr;

/// The exit code for a command that was not run. A shell uses it for a program that it may not run.
const NOT_RUN: u8 = 126;

#[derive(clap::Args)]
pub struct OutsideArgs {
    /// The program and its arguments. No shell reads them, so use `sh -c` for a pipeline
    #[arg(last = true, required_unless_present = "read", value_name = "COMMAND")]
    command: Vec<String>,
    /// Ask instead to let this conversation's later commands and file tools read a folder, such as another repository
    #[arg(long, conflicts_with = "command", value_name = "FOLDER")]
    read: Option<PathBuf>,
}

pub fn run(args: OutsideArgs) -> Result<()> {
    let (purpose, folder) = match args.read {
        Some(folder) => (OutsidePurpose::Read, std::path::absolute(folder)?),
        None => (OutsidePurpose::Run(args.command), std::env::current_dir()?),
    };
    // A command such as `ssh host 'cat > file'` would do harm if its input were dropped in silence.
    let input = FileType::from_raw_mode(fstat(io::stdin())?.st_mode);
    ensure!(
        purpose == OutsidePurpose::Read || !matches!(input, FileType::Fifo | FileType::RegularFile),
        "a command that runs outside gets no standard input, because its reviewer could not see it. Have it read a \
         file in the project, as in `trainstop outside -- sh -c 'COMMAND < FILE'`, or add `< /dev/null`"
    );
    let say = |line: &str| print_stderr(&format!("trainstop: {line}"));
    let answer = ask_for_outside(purpose, folder, say)
        .context("the gate gave no answer, so the command may or may not have run")?;
    let output = match answer {
        Some(OutsideAnswer::Ran(output)) => output,
        Some(OutsideAnswer::Readable) => {
            say("Your next tool call can read the folder, but not change it. The rest of this command line cannot.");
            return Ok(());
        }
        Some(OutsideAnswer::Refused(why)) => {
            say(&why);
            return Err(CommandFailed(NOT_RUN).into());
        }
        None => bail!(
            "`trainstop outside` is for use inside the sandbox of a confined coding agent, and this is not one. Run the \
             command by itself"
        ),
    };
    // The output is the command's own, and may be piped on, so it is passed unchanged.
    io::stdout().write_all(&output.stdout).and_then(|()| io::stdout().flush())?;
    io::stderr().write_all(&output.stderr)?;
    match &output.exit {
        CommandExit::Exited(0) => return Ok(()),
        CommandExit::Exited(_) | CommandExit::Signalled(_) => {}
        CommandExit::NotStarted(why) => say(&format!("The command was not run: {why}.")),
        CommandExit::Aborted(why) => say(&format!("The command did not finish: {why}.")),
    }
    Err(CommandFailed(output.exit.code()).into())
}
