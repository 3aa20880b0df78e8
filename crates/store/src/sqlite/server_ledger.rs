//! The ledger that the server of a state folder uses.

use std::sync::Arc;

use trainstop_core::{ActionId, Timestamp};

use super::{OpenFiles, Sqlite};
use crate::backend::events::EventRow;
use crate::backend::{JournalMark, JournalRow, Ledger, LedgerCommit, RowSource};
use crate::chain::StoredHead;
use crate::error::StoreError;

/// A SQLite ledger that also checks, around every commit, that its files are still in place, and that shrinks them when
/// they have free space.
pub(crate) struct ServerLedger {
    sqlite: Sqlite,
    files: Arc<OpenFiles>,
    /// The store's count of commits when it was last seen. The count falls only if an older copy is written over the
    /// files.
    commits: u64,
}

impl ServerLedger {
    pub fn new(mut sqlite: Sqlite) -> Result<Self, StoreError> {
        if let Err(error) = sqlite.rewrite_if_needed() {
            tracing::warn!("could not shrink the store's file, so it keeps its present size: {error}");
        }
        let files = OpenFiles::of(&sqlite.path)?.into();
        Ok(Self { sqlite, files, commits: 0 })
    }

    pub fn files(&self) -> Arc<OpenFiles> {
        self.files.clone()
    }
}

impl RowSource for ServerLedger {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        self.sqlite.action(id)
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.sqlite.entry(key)
    }

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        self.sqlite.journal_from(known)
    }

    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError> {
        self.sqlite.event_rows(seq, count)
    }
}

impl Ledger for ServerLedger {
    fn begin(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError> {
        self.files.check()?;
        let (tip, journal) = self.sqlite.begin(known)?;
        if tip.commits < self.commits {
            return Err(StoreError::Replaced(self.sqlite.path.clone()));
        }
        self.commits = tip.commits;
        Ok((tip, journal))
    }

    fn commit(&mut self, commit: &LedgerCommit) -> Result<(), StoreError> {
        self.sqlite.commit(commit)?;
        self.commits += 1;
        // If the files were removed or replaced during the batch, the commit is lost, and must be reported as failed.
        self.files.check()
    }

    fn latest_time_seen(&self) -> Timestamp {
        self.sqlite.latest_time_seen()
    }

    fn abort(&mut self) {
        self.sqlite.abort();
    }

    fn shrink(&mut self) -> Result<bool, StoreError> {
        if self.files.check().is_ok() { self.sqlite.shrink_step() } else { Ok(false) }
    }
}
