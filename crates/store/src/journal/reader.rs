//! Answers list queries from the tables and the journal's tail together.
//!
//! The tail is taken first and the tables are read afterwards. A fold in between only makes the tables newer, so every
//! answer has at least the commits that the tail has.

use std::sync::Arc;

use trainstop_core::model::call::ActionVisibility;
use trainstop_core::state::records::{RawKey, RecordError, StoredEntry};
use trainstop_core::{Action, ActionId, Records, Timestamp};

use super::changes::ChangedRecords;
use super::memory::RecordMemory;
use super::tail::{JournalNews, JournalTail};
use crate::backend::rows::{UnsealedRecords, user_of_run};
use crate::backend::scan::user_key;
use crate::backend::{DueAction, ReadConnection, Scan, due_ms};
use crate::error::StoreError;
use crate::keys::DerivedKeys;

/// A connection to the database, with the changes that its tables lack.
pub(crate) struct StoreReader<'a> {
    pub rows: &'a dyn ReadConnection,
    pub keys: &'a DerivedKeys,
    pub tail: Arc<JournalTail>,
}

impl<'a> StoreReader<'a> {
    /// Returns a reader that sees every commit so far.
    pub fn caught_up(
        rows: &'a dyn ReadConnection,
        keys: &'a DerivedKeys,
        memory: &RecordMemory,
    ) -> Result<Self, StoreError> {
        memory.catch_up(rows, keys)?;
        Ok(Self { rows, keys, tail: memory.tail() })
    }

    /// Runs `query` on a reader whose loads all see the same committed state. `known` must be no newer than the present.
    /// After an error, the connection must not be used again.
    pub fn in_snapshot<T>(
        rows: &'a dyn ReadConnection,
        keys: &'a DerivedKeys,
        mut known: Arc<JournalTail>,
        query: impl FnOnce(&Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        rows.hold_snapshot(true)?;
        if let Some(news) = JournalNews::read(known.mark, rows.journal_from(known.mark)?, keys)? {
            Arc::make_mut(&mut known).advance(news);
        }
        let found = query(&Self { rows, keys, tail: known })?;
        rows.hold_snapshot(false).map(|()| found)
    }

    /// Works like [`ReadConnection::scan`]. The tail's actions do not count towards `max_rows`.
    pub fn scan(
        &self,
        scan: Scan<'_>,
        max_rows: u32,
        each: &mut dyn FnMut(ActionId, ActionVisibility<'_>) -> bool,
    ) -> Result<Option<ActionId>, StoreError> {
        let changed = &self.tail.changes.actions;
        let mut recent = Vec::from_iter(changed.values().filter(|action| scan.lists(action)));
        if !scan.oldest_first {
            recent.reverse();
        }
        let mut recent = recent.into_iter().peekable();
        // Lists the tail's actions as far as `end`, or all of them. Returns the one at which `each` stopped, if it did.
        let mut list_recent = |end: Option<ActionId>, each: &mut dyn FnMut(ActionId, ActionVisibility<'_>) -> bool| {
            let is_due = |action: &&Arc<Action>| end.is_none_or(|end| !scan.comes_before(end, action.id()));
            let mut due = std::iter::from_fn(|| recent.next_if(is_due));
            due.find(|action| !each(action.id(), action.call.visibility())).map(|action| action.id())
        };
        let mut stopped_at = None;
        let cursor = self.rows.scan(scan, self.keys, max_rows, &mut |id, audience| {
            stopped_at = list_recent(Some(id), each);
            stopped_at.is_none() && (changed.contains_key(&id) || each(id, audience))
        })?;
        Ok(stopped_at.or_else(|| list_recent(cursor, each)).or(cursor))
    }

    /// Works like [`ReadConnection::due`].
    pub fn due(&self, now: Timestamp, after: Option<DueAction>, limit: usize) -> Result<Vec<DueAction>, StoreError> {
        let changed = &self.tail.changes.actions;
        let mut due = self.rows.due(now, after, (limit + changed.len()) as u32)?;
        due.retain(|(_, id)| !changed.contains_key(id));
        let recent = changed.iter().filter_map(|(id, action)| Some((Timestamp::from_millis(due_ms(action)?), *id)));
        due.extend(recent.filter(|action| action.0 <= now && Some(*action) > after));
        due.sort_unstable();
        due.truncate(limit);
        Ok(due)
    }

    /// Works like [`ReadConnection::runs_of_user`], given the user's name.
    pub fn runs_of_user(&self, user: &str, after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError> {
        // A run loses its user only in a fold, so the tail can add runs to the tables' list, but cannot take any away.
        let mut runs = self.rows.runs_of_user(&user_key(self.keys, user), after, limit)?;
        let recent = self.tail.changes.entries.iter();
        let own = recent.filter(|(key, value)| user_of_run(key, value.as_ref()).is_some_and(|name| name == user));
        runs.extend(own.map(|(key, _)| self.keys.entry_row_key(key)).filter(|key| key.as_slice() > after));
        runs.sort_unstable();
        runs.dedup();
        runs.truncate(limit as usize);
        Ok(runs)
    }

    /// Works like [`ReadConnection::for_each_event_of`]. Outside a snapshot, a fold can make it show some events twice.
    pub fn for_each_event_of(&self, id: ActionId, each: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        self.rows.for_each_event_of(id, each)?;
        let recent = self.tail.changes.events.iter().filter(|event| event.reviewed_action == Some(id));
        recent.for_each(|event| each(event.line.as_bytes()));
        Ok(())
    }

    fn records(&self) -> impl Records {
        ChangedRecords { changes: &self.tail.changes, stored: UnsealedRecords { rows: self.rows, keys: self.keys } }
    }
}

impl Records for StoreReader<'_> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.records().action(id)
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        self.records().entry(key)
    }
}
