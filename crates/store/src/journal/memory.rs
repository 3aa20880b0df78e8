//! What one process knows of the store's committed state: the journal's tail, and a cache of the tables beneath it.
//!
//! The writer adds each of its commits before it releases any reply. Other processes' commits arrive when the writer or
//! a reader catches up with the journal.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trainstop_core::state::records::{RawKey, RecordError, StoredEntry};
use trainstop_core::{Action, ActionId, Records};

use super::cache::TableCache;
use super::changes::{JournalCommit, RecordChanges};
use super::tail::{JournalNews, JournalTail};
use crate::backend::{JournalMark, JournalRow, RowSource};
use crate::error::StoreError;
use crate::keys::DerivedKeys;

/// The records in memory, which the writer and the readers of one process share.
#[derive(Default)]
pub(crate) struct RecordMemory(Mutex<KnownRecords>);

#[derive(Default)]
struct KnownRecords {
    /// A reader can keep the tail as it is now, because the next change then goes to a copy.
    tail: Arc<JournalTail>,
    tables: TableCache,
    /// The number of folds that this process knows of. A record whose load overlapped a fold is not cached.
    folds: u64,
    /// The number of times that the tail was replaced by what the database held.
    restarts: u64,
}

/// How far the records in memory have got. While it stays the same, so do the records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct JournalPosition {
    pub mark: Option<JournalMark>,
    pub restarts: u64,
}

/// A view of the records that looks in memory first. It loads the others from `tables`, and caches them.
pub(crate) struct CachedRecords<'a, R> {
    pub memory: &'a RecordMemory,
    pub tables: R,
}

impl RecordMemory {
    pub fn tail(&self) -> Arc<JournalTail> {
        self.lock().tail.clone()
    }

    pub fn tail_if_at(&self, position: JournalPosition) -> Option<Arc<JournalTail>> {
        let records = self.lock();
        let own = JournalPosition { mark: records.tail.mark, restarts: records.restarts };
        (own == position).then(|| records.tail.clone())
    }

    pub fn mark(&self) -> Option<JournalMark> {
        self.lock().tail.mark
    }

    pub fn restarts(&self) -> u64 {
        self.lock().restarts
    }

    /// Adds every commit that was made before this call began.
    pub fn catch_up(&self, source: &dyn RowSource, keys: &DerivedKeys) -> Result<(), StoreError> {
        loop {
            let known = self.mark();
            if self.add_rows(known, source.journal_from(known)?, keys)? {
                return Ok(());
            }
        }
    }

    /// Adds the rows that `journal_from(known)` returned. Returns false if they must be asked for again, because another
    /// thread has added some of them meanwhile.
    pub fn add_rows(
        &self,
        known: Option<JournalMark>,
        rows: Vec<JournalRow>,
        keys: &DerivedKeys,
    ) -> Result<bool, StoreError> {
        let Some(news) = JournalNews::read(known, rows, keys)? else { return Ok(true) };
        let mut records = self.lock();
        if records.tail.mark != known {
            let number = |mark: Option<JournalMark>| mark.map(|mark| mark.number);
            return Ok(number(records.tail.mark) >= number(news.last_mark()));
        }
        if news.is_restart {
            let (folds, restarts) = (records.folds + 1, records.restarts + 1);
            *records = KnownRecords { folds, restarts, ..KnownRecords::default() };
        }
        Arc::make_mut(&mut records.tail).advance(news);
        Ok(true)
    }

    /// Adds a commit that this process has just appended, unless a reader has already found it in the database.
    pub fn add_own_commit(&self, commit: JournalCommit) {
        let mut records = self.lock();
        if records.tail.mark == commit.follows {
            Arc::make_mut(&mut records.tail).push(commit);
        }
    }

    /// Notes that this process has just written `folded` to the tables, and replaced the journal that ended at `previous`
    /// with the row `first`.
    pub fn add_own_fold(&self, previous: Option<JournalMark>, first: JournalCommit, folded: RecordChanges) {
        let mut tail = JournalTail::default();
        tail.push(first);
        let mut records = self.lock();
        if records.tail.mark != previous {
            return;
        }
        records.folds += 1;
        for (id, action) in folded.actions {
            records.tables.put_action(id, Some(action));
        }
        for (key, value) in folded.entries {
            records.tables.put_entry(key, value);
        }
        let old_tail = std::mem::replace(&mut records.tail, tail.into());
        // Freeing the old tail takes a while, so the lock is released first.
        drop((records, old_tail));
    }

    pub fn has_action(&self, id: ActionId) -> bool {
        self.lock().action(id).is_some()
    }

    pub fn has_entry(&self, key: &RawKey) -> bool {
        self.lock().entry(key).is_some()
    }

    fn lock(&self) -> MutexGuard<'_, KnownRecords> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KnownRecords {
    /// Returns `None` if memory cannot tell, and `Some(None)` if there is known to be no such action.
    fn action(&mut self, id: ActionId) -> Option<Option<Arc<Action>>> {
        self.tail.changes.actions.get(&id).cloned().map(Some).or_else(|| self.tables.actions.get(&id))
    }

    /// Returns `None` if memory cannot tell, and `Some(None)` if there is known to be no such entry.
    fn entry(&mut self, key: &RawKey) -> Option<Option<StoredEntry>> {
        self.tail.changes.entries.get(key).cloned().or_else(|| self.tables.entries.get(key))
    }
}

impl<R> CachedRecords<'_, R> {
    /// Returns what `find` finds in memory. Otherwise it returns what `load` gives, and has `keep` cache that.
    fn find_or_load<T: Clone>(
        &self,
        find: impl FnOnce(&mut KnownRecords) -> Option<T>,
        load: impl FnOnce() -> Result<T, RecordError>,
        keep: impl FnOnce(&mut TableCache, T),
    ) -> Result<T, RecordError> {
        let mut records = self.memory.lock();
        if let Some(found) = find(&mut records) {
            return Ok(found);
        }
        let folds = records.folds;
        drop(records);
        let loaded = load()?;
        let mut records = self.memory.lock();
        if records.folds == folds {
            keep(&mut records.tables, loaded.clone());
        }
        Ok(loaded)
    }
}

impl<R: Records> Records for CachedRecords<'_, R> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        let load = || Ok(self.tables.action(id)?.map(Arc::new));
        let found = self.find_or_load(|records| records.action(id), load, |cache, it| cache.put_action(id, it))?;
        Ok(found.map(Arc::unwrap_or_clone))
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        let keep = |cache: &mut TableCache, value| cache.put_entry(key.clone(), value);
        self.find_or_load(|records| records.entry(key), || self.tables.entry(key), keep)
    }
}
