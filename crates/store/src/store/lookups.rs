//! Looks up single records. Most are in memory, so a lookup costs only the question whether anybody else has committed.
//!
//! | Method | Whose commits it sees |
//! |---|---|
//! | `get`, `action` | It sees all that can affect the record. It asks the database only if another process can write it. |
//! | `look_up` | It sees all, and every load sees the same state. This is the slowest. |
//! | `look_up_known` | It sees this process's, and those from before the last `catch_up`. |

use std::time::Instant;

use trainstop_core::state::records::{EntryValue, RawKey, RecordError, RecordKey, StoredEntry};
use trainstop_core::{Action, ActionId, Records};

use super::Store;
use crate::backend::rows::UnsealedRecords;
use crate::error::StoreError;
use crate::journal::memory::CachedRecords;
use crate::journal::reader::StoreReader;

/// The latest attempt to catch up with a shared store. It serves every caller who asked before it began.
pub(super) struct CatchUpAttempt {
    began_at: Instant,
    failure: Option<String>,
}

/// Loads from the tables the records that are not in memory.
struct TableLoads<'a> {
    store: &'a Store,
}

impl Store {
    /// Loads the latest version of an action. Only a server writes actions.
    pub fn action(&self, id: ActionId) -> Result<Option<Action>, StoreError> {
        if self.is_shared {
            self.catch_up_now()?;
        }
        self.look_up_known(|records| records.action(id))
    }

    /// Loads the latest version of the record that is stored under `key`.
    pub fn get<T: EntryValue>(&self, key: &RecordKey<T>) -> Result<Option<T>, StoreError> {
        // Only a server writes the records of a run. A command-line tool can change other records behind the server's
        // back, for example by revoking a token or ending a session.
        if self.is_shared || key.raw.run.is_none() {
            self.catch_up_now()?;
        }
        self.look_up_known(|records| key.load(records))
    }

    /// Runs `lookup` in a snapshot, so that all of its loads see the same, latest, committed state.
    pub fn look_up<T>(&self, lookup: impl FnOnce(&dyn Records) -> Result<T, RecordError>) -> Result<T, StoreError> {
        self.readers.with_connection(|rows| {
            StoreReader::in_snapshot(rows, &self.keys, self.state.memory.tail(), |records| Ok(lookup(records)?))
        })
    }

    /// Runs `lookup` without asking whether another process has committed. Each load sees every commit of this process
    /// whose reply has been released, and every commit from before the last [`Store::catch_up`]. Two loads may see
    /// different commits.
    pub fn look_up_known<T>(
        &self,
        lookup: impl FnOnce(&dyn Records) -> Result<T, RecordError>,
    ) -> Result<T, StoreError> {
        // A commit that reported an error may have happened.
        if self.state.is_failing.load(std::sync::atomic::Ordering::Relaxed) {
            self.read_journal()?;
        }
        Ok(lookup(&CachedRecords { memory: &self.state.memory, tables: TableLoads { store: self } })?)
    }

    /// Learns of every commit that other processes have made so far. On a shared store, the callers that wait together
    /// share one query.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        if !self.is_shared {
            return self.catch_up_now();
        }
        let asked_at = Instant::now();
        let mut latest = self.latest_catch_up.lock().await;
        if let Some(attempt) = latest.as_ref().filter(|attempt| attempt.began_at > asked_at) {
            return attempt.failure.clone().map(StoreError::Database).map_or(Ok(()), Err);
        }
        let began_at = Instant::now();
        let result = self.catch_up_now();
        *latest = Some(CatchUpAttempt { began_at, failure: result.as_ref().err().map(ToString::to_string) });
        result
    }

    /// Works like [`Store::catch_up`], for code that is not async.
    pub fn catch_up_now(&self) -> Result<(), StoreError> {
        self.signal.as_ref().map_or_else(|| self.read_journal(), |signal| signal.if_announced(|| self.read_journal()))
    }

    fn read_journal(&self) -> Result<(), StoreError> {
        self.readers.with_connection(|rows| self.state.memory.catch_up(rows, &self.keys))
    }
}

impl TableLoads<'_> {
    fn load<T>(&self, load: impl FnOnce(&dyn Records) -> Result<T, RecordError>) -> Result<T, RecordError> {
        let Store { readers, keys, state, is_shared, .. } = self.store;
        Ok(readers.with_connection(|rows| {
            let loaded = load(&UnsealedRecords { rows, keys })?;
            // Another node may have folded the journal. The next lookup must not see an older state than this one did.
            if *is_shared {
                state.memory.catch_up(rows, keys)?;
            }
            Ok(loaded)
        })?)
    }
}

impl Records for TableLoads<'_> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.load(|tables| tables.action(id))
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        self.load(|tables| tables.entry(key))
    }
}
