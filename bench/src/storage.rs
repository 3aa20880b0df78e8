//! Counts the pages that a side effect writes to SQLite's write-ahead log, and the bytes that it leaves in the store.

use std::path::Path;

use anyhow::{Result, ensure};
use rusqlite::Connection;

use crate::agent::{Agent, Call};
use crate::desk;
use crate::goals::Bound::AtMost;
use crate::goals::Goal;
use crate::processes::{Process, trainstop};

/// The calls that are made first, so that the tables and indexes are no longer a few pages each.
const EARLIER_CALLS: usize = 10_000;

pub async fn run(calls: usize) -> Result<Vec<Goal>> {
    let (folder, upstream) = (tempfile::tempdir()?, Process::peer(&["upstream"])?);
    let gate = desk::gate(folder.path(), &upstream, &[])?;
    let mut agent = Agent::connect(&gate.url, Call::SideEffect).await?;
    let mut call_and_fold = async |calls: usize| {
        for _ in 0..calls {
            agent.call().await?;
        }
        fold_journal(folder.path())
    };
    call_and_fold(EARLIER_CALLS).await?;

    let open = || Connection::open(folder.path().join("state/trainstop.db"));
    let (store, reader) = (open()?, open()?);
    // While a read is open, SQLite cannot start its log again, so the log keeps every page that is written.
    reader.execute_batch("BEGIN")?;
    let bytes_before = bytes_in_use(&reader)?;
    call_and_fold(1).await?;
    let pages_before = pages_in_log(&store)?;
    call_and_fold(calls).await?;
    let pages = (pages_in_log(&store)? - pages_before) / calls as f64;
    let kilobytes = (bytes_in_use(&store)? - bytes_before) / calls as f64 / 1e3;
    Ok(vec![
        Goal::amount("Pages written per side effect", pages, "", AtMost(8.0)),
        Goal::amount("Bytes kept per side effect", kilobytes, " kB", AtMost(2.5)),
    ])
}

/// Makes the store write its journal to its tables, as every commit from the command line does.
fn fold_journal(folder: &Path) -> Result<()> {
    let output = trainstop(folder, &["audit", "checkpoint"])?.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn pages_in_log(store: &Connection) -> Result<f64> {
    Ok(store.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.get(1))?)
}

fn bytes_in_use(store: &Connection) -> Result<f64> {
    let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(store.query_row(sql, [], |row| row.get(0))?)
}
