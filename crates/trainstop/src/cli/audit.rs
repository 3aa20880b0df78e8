//! `trainstop audit`: reads the store directly, so it needs no token, no key and no running server.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use trainstop_gate::chain::Head;
use trainstop_gate::export_events;

use super::options::Options;
use super::terminal::{inline, say, say_json};

/// An event can hold the arguments that `audit.show` names, each character of them escaped.
const MAX_LINE_BYTES: u64 = 1 << 30;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print every event, as JSON Lines
    Export,
    /// Check that no event has been changed, dropped or moved
    Verify {
        /// An export to check, in place of the store
        #[arg(long, env = "TRAINSTOP_FILE", value_name = "EXPORT.jsonl")]
        file: Option<PathBuf>,
    },
}

pub fn run(command: Command, options: &Options) -> Result<()> {
    match command {
        Command::Export => export(&options.state()?),
        Command::Verify { file } => verify(file.as_deref(), options),
    }
}

fn export(state: &Path) -> Result<()> {
    // The hashes are over the exact bytes, so only what goes to a person's eyes is escaped.
    let is_terminal = io::IsTerminal::is_terminal(&io::stdout());
    let mut out = BufWriter::new(io::stdout().lock());
    each_stored(state, |line| {
        if is_terminal {
            return Ok(writeln!(out, "{}", inline(&String::from_utf8_lossy(line)))?);
        }
        Ok(out.write_all(line).and_then(|()| out.write_all(b"\n"))?)
    })?;
    Ok(out.flush()?)
}

fn verify(file: Option<&Path>, options: &Options) -> Result<()> {
    let mut head = Head::default();
    let next = |line: &[u8]| Ok(head.verify_next(line)?);
    match file {
        Some(path) => each_line(path, next)?,
        None => each_stored(&options.state()?, next)?,
    }
    let Head { seq: events, hash, .. } = head;
    ensure!(events > 0, "there are no events to verify");
    if options.json {
        return Ok(say_json(&json!({ "events": events, "last_hash": hash, "unvouched": events }))?);
    }
    Ok(say(&format!(
        "The chain of {events} events is intact, and ends at {hash}.\n\
         No checkpoint vouches for any of the {events}: to reveal a cut tail or a rewritten chain later, keep that hash elsewhere."
    ))?)
}

fn each_stored(state: &Path, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    export_events(state, &mut |line| {
        outcome = each(line);
        outcome.is_ok()
    })?;
    outcome
}

fn each_line(path: &Path, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    let (mut file, mut line) = (BufReader::new(File::open(path).with_context(unreadable)?), Vec::new());
    while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(unreadable)? > 0 {
        if !line.trim_ascii().is_empty() {
            each(&line)?;
        }
        line.clear();
    }
    Ok(())
}
