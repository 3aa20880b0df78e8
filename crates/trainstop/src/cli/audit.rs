//! `trainstop audit` exports, verifies and signs the audit record. It opens the store directly, so it needs neither a
//! token nor a running gate.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use trainstop_engine::checkpoint_and_replay;
use trainstop_store::{ChainVerifier, Location, ReadOnlyStore, StatusTracker, StoreError};

use super::export::{EventSelector, ExportFilter};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{inline, print_json, print_stderr, print_stdout, progress_bar};

/// The length of the longest line that is read from a file. The limit is high because an event can contain the
/// arguments that the policy lists under `audit.show`, with every character escaped.
const MAX_LINE_BYTES: u64 = 1 << 30;

#[derive(clap::Subcommand)]
pub enum AuditCommand {
    /// Print the events as JSON Lines. Only an export with no filter can be verified
    Export(ExportFilter),
    /// Check that no event has been changed, removed or reordered, and that no stored action is older than its events
    Verify(VerifyArgs),
    /// Sign the audit record up to its latest event, and print the signed checkpoint so that you can keep it elsewhere
    Checkpoint,
    /// Print the public key that checkpoints are signed with
    Key,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Verify this export instead of the store
    #[arg(long, env = "TRAINSTOP_FILE", value_name = "EXPORT.jsonl")]
    file: Option<PathBuf>,
    /// A file of checkpoints that you kept elsewhere, one on each line. They reveal whether the newest events were
    /// removed
    #[arg(long, env = "TRAINSTOP_CHECKPOINT", value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// The public key that `trainstop audit key` printed
    #[arg(long, env = "TRAINSTOP_PUBLIC_KEY", value_name = "HEX")]
    public_key: Option<String>,
}

pub async fn run(command: AuditCommand, options: &GlobalOptions) -> Result<()> {
    match command {
        AuditCommand::Export(filter) => export(&filter, options),
        AuditCommand::Verify(args) => verify(&args, options),
        AuditCommand::Checkpoint => Ok(print_stdout(&checkpoint_and_replay::checkpoint(&options.settings()?).await?)?),
        AuditCommand::Key => Ok(print_stdout(&open_archive(options)?.public_key())?),
    }
}

fn export(filter: &ExportFilter, options: &GlobalOptions) -> Result<()> {
    let store = &options.location()?;
    let mut selector = EventSelector::new(filter, || open_archive(options))?;
    // The chain's hashes cover the exact bytes of each line, so lines are escaped only when they go to a terminal.
    let is_terminal = io::IsTerminal::is_terminal(&io::stdout());
    let mut out = BufWriter::new(io::stdout().lock());
    if filter.is_partial() && !is_terminal {
        print_stderr("This export is filtered, so it is not the whole record. Verify an export that has no filter.");
    }
    for_each_stored_event(store, !is_terminal, |line| match selector.selects(line)? {
        false => Ok(()),
        true if is_terminal => Ok(writeln!(out, "{}", inline(&String::from_utf8_lossy(line)))?),
        true => Ok(out.write_all(line).and_then(|()| out.write_all(b"\n"))?),
    })?;
    Ok(out.flush()?)
}

fn verify(VerifyArgs { file, checkpoint, public_key: given }: &VerifyArgs, options: &GlobalOptions) -> Result<()> {
    let mut verifier = ChainVerifier::default();
    // An auditor may have the store without its root key. In that case only the chain of events is verified.
    let archive = match file.is_none().then(|| open_archive(options)).transpose() {
        Err(error) if matches!(error.downcast_ref(), Some(StoreError::MissingKey(_) | StoreError::KeyNeeded)) => {
            print_stderr(
                "There is no root key, so the store's seal on its last event is not checked, and neither are its actions.",
            );
            None
        }
        opened => opened?,
    };
    let own = archive.as_ref().filter(|_| checkpoint.is_none()).map(ReadOnlyStore::public_key);
    if let Some(key) = &given.clone().or(own) {
        verifier.trust_key(key);
    }
    if let Some(path) = checkpoint {
        let mut kept = 0;
        for_each_line(path, |line| {
            verifier
                .expect_checkpoint(line)
                .map(|()| kept += 1)
                .map_err(|why| anyhow!("line {} of {}: {why}", kept + 1, path.display()))
        })?;
        ensure!(kept > 0, "{} holds no checkpoint", path.display());
    }
    let mut statuses = StatusTracker::default();
    let next = |line: &[u8]| Ok(verifier.verify_next(line).and_then(|()| statuses.read_event(line))?);
    match file {
        Some(path) => for_each_line(path, next)?,
        None => for_each_stored_event(&options.location()?, true, next)?,
    }
    verifier.finish()?;
    let (events, hash, unvouched) =
        (verifier.head.seq, verifier.head.hash, verifier.head.seq - verifier.last_signed_seq);
    ensure!(
        archive.as_ref().map_or(Ok(true), ReadOnlyStore::is_chain_head_intact)?,
        "event {events} is not the last that the gate wrote: the events were rewritten or cut short"
    );
    if let Some(archive) = &archive {
        statuses.compare_with(archive)?;
    }
    ensure!(events > 0, "there are no events to verify");
    ensure!(
        given.is_none() || verifier.last_signed_seq > 0,
        "the chain is whole, but that key has signed none of its {events} events"
    );
    if options.json {
        return Ok(print_json(&json!({ "events": events, "last_hash": hash, "unvouched": unvouched }))?);
    }
    print_stdout(&format!("The chain of {events} events is intact, and ends at {hash}."))?;
    print_stdout(&match verifier.last_signed_seq {
        0 if archive.is_some() && checkpoint.is_none() => format!("No checkpoint vouches for any of the {events} yet."),
        0 => format!(
            "No checkpoint vouches for any of the {events}. One counts only under a key given by --public-key or --checkpoint."
        ),
        vouched => format!("A signed checkpoint vouches for the first {vouched}, and none for the last {unvouched}."),
    })?;
    Ok(if checkpoint.is_none() {
        print_stdout(
            "To detect removal of the newest events, give a checkpoint that was kept elsewhere with --checkpoint.",
        )
    } else {
        Ok(())
    }?)
}

fn open_archive(options: &GlobalOptions) -> Result<ReadOnlyStore> {
    Ok(ReadOnlyStore::open(&options.location()?, options.settings()?.key.as_ref())?)
}

/// Calls `each` with every stored event in order, and stops at the first error.
fn for_each_stored_event(
    store: &Location,
    shows_progress: bool,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (bar, mut outcome) = (progress_bar(if shows_progress { store.event_count()? } else { 0 }), Ok(()));
    store.export_events(&mut |line| {
        bar.inc(1);
        outcome = each(line);
        outcome.is_ok()
    })?;
    bar.finish_and_clear();
    outcome
}

/// Calls `each` with every line of the file that is not blank, and stops at the first error.
fn for_each_line(path: &Path, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(unreadable)?;
    let bar = progress_bar(file.metadata()?.len());
    let (mut file, mut line) = (BufReader::new(bar.wrap_read(file)), Vec::new());
    while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(unreadable)? > 0 {
        if !line.trim_ascii().is_empty() {
            each(&line)?;
        }
        line.clear();
    }
    bar.finish_and_clear();
    Ok(())
}
