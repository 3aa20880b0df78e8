//! Converts between events and the rows of the `events` table.
//!
//! A row has one event's line as plain text, and can hold the lines before it in compressed form. An event of an action
//! that was reviewed always gets the plain place in a row, because the index of events by action reads it there.

use crate::chain::ChainedEvent;
use crate::compression::{Dictionary, compress, decompress};
use crate::error::StoreError;

const MAX_EVENTS_PER_ROW: usize = 64;

/// A row of the `events` table.
#[derive(Clone)]
pub(crate) struct EventRow {
    pub seq: u64,
    pub line: String,
    /// The lines of the events just before `seq`, as [`pack_lines`] writes them.
    pub earlier: Option<Vec<u8>>,
}

impl EventRow {
    /// Returns the row's lines in order, each with its event's number.
    pub fn into_lines(self) -> Result<Vec<(u64, String)>, StoreError> {
        let mut lines = unpack_lines(self.seq.saturating_sub(1), &self.earlier.unwrap_or_default())?;
        lines.push((self.seq, self.line));
        Ok(lines)
    }
}

/// Puts consecutive events into as few rows as the index allows.
pub(crate) fn event_rows_of<E: AsRef<ChainedEvent>>(events: &[E]) -> Vec<EventRow> {
    let stretches = events.split_inclusive(|event| event.as_ref().reviewed_action.is_some());
    let rows = stretches.flat_map(|stretch| stretch.chunks(MAX_EVENTS_PER_ROW)).filter_map(<[E]>::split_last);
    let row = |(last, earlier): (&E, &[E])| EventRow {
        seq: last.as_ref().seq,
        line: last.as_ref().line.clone(),
        earlier: (!earlier.is_empty()).then(|| pack_lines(earlier)),
    };
    rows.map(row).collect()
}

/// Joins and compresses the events' lines. No line contains a line break.
pub(crate) fn pack_lines<E: AsRef<ChainedEvent>>(events: &[E]) -> Vec<u8> {
    let lines = Vec::from_iter(events.iter().map(|event| event.as_ref().line.as_bytes()));
    compress(lines.join(&b'\n'), Dictionary::Events)
}

/// Reverses [`pack_lines`], and numbers the lines so that the last is `last_seq`.
pub(crate) fn unpack_lines(last_seq: u64, packed: &[u8]) -> Result<Vec<(u64, String)>, StoreError> {
    let damaged = || StoreError::Database(format!("the stored events up to event {last_seq} are damaged"));
    let text = decompress(packed).ok_or_else(damaged)?;
    let text = String::from_utf8_lossy(&text);
    let first_seq = (last_seq + 1).checked_sub(text.split_terminator('\n').count() as u64).ok_or_else(damaged)?;
    Ok((first_seq..).zip(text.split_terminator('\n').map(str::to_owned)).collect())
}

impl AsRef<Self> for ChainedEvent {
    fn as_ref(&self) -> &Self {
        self
    }
}
