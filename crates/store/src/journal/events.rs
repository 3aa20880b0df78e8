//! Reads the audit chain, whose latest events may still be in the journal. None of this needs a key.

use crate::backend::events::unpack_lines;
use crate::backend::{JournalRow, ReadConnection, RowSource};
use crate::error::StoreError;

/// The number of events that one query reads. Each query is kept short, because SQLite cannot merge its write-ahead log
/// into the database while a read is open.
pub(crate) const EVENTS_PER_QUERY: u32 = 1000;

/// Returns the next page of the chain after the event `seq`, with the number of each event. The page is empty only at the
/// end of the chain, and has about `count` events.
pub(crate) fn events_after(source: &dyn RowSource, seq: u64, count: u32) -> Result<Vec<(u64, String)>, StoreError> {
    let page = table_events_after(source, seq, count)?;
    if !page.is_empty() {
        return Ok(page);
    }
    let journal = source.journal_from(None)?;
    // A fold may have moved events to the table since the first query.
    let mut page = table_events_after(source, seq, count)?;
    if page.is_empty() {
        for JournalRow { last_seq, events, .. } in journal.iter().filter(|row| row.last_seq > seq) {
            page.extend(unpack_lines(*last_seq, events)?.into_iter().filter(|(own, _)| *own > seq));
        }
    }
    Ok(page)
}

/// Returns the number of the last event.
pub(crate) fn last_seq(rows: &dyn ReadConnection) -> Result<u64, StoreError> {
    let journal = rows.journal_from(None)?;
    let in_journal = journal.iter().rfind(|row| !row.events.is_empty()).map_or(0, |row| row.last_seq);
    Ok(in_journal.max(rows.row_counts()?.1))
}

/// Calls `each` with every event in order, until `each` returns false. Events that are committed after this call starts
/// are not included.
pub(crate) fn for_each_event(rows: &dyn ReadConnection, each: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), StoreError> {
    let (mut done, last) = (0, last_seq(rows)?);
    while let page = events_after(rows, done, EVENTS_PER_QUERY)?
        && !page.is_empty()
    {
        for (seq, line) in page {
            if seq > last || !each(line.as_bytes()) {
                return Ok(());
            }
            done = seq;
        }
    }
    Ok(())
}

fn table_events_after(source: &dyn RowSource, seq: u64, count: u32) -> Result<Vec<(u64, String)>, StoreError> {
    let mut page = Vec::new();
    for row in source.event_rows(seq, count)? {
        page.extend(row.into_lines()?.into_iter().filter(|(own, _)| *own > seq));
    }
    Ok(page)
}
