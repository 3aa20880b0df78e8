//! Fills the filters' columns in the rows that an older version of trainstop wrote. A migration cannot do that, because
//! the values are encrypted.
//!
//! Each batch is a commit of its own, and the store is marked only at the end. A process that is killed therefore loses
//! one batch, and the next process to open the store does the rest.

use indicatif::ProgressBar;
use trainstop_core::state::record_key;
use trainstop_core::{Action, ActionId, Run};

use super::rows::{hosted_run_of, unseal_record};
use super::scan::{IndexedColumns, user_key};
use super::{Ledger, RowKey};
use crate::error::StoreError;
use crate::keys::DerivedKeys;

const ACTIONS_PER_BATCH: u32 = 256;
const KEYS_PER_BATCH: u32 = 4096;

/// The queries with which a backend's older rows are found and filled. Several processes may run them at once.
pub(crate) trait Backfill: Ledger {
    fn is_indexed(&self) -> Result<bool, StoreError>;

    /// Returns about how many actions have no kind.
    fn unindexed_action_count(&self) -> Result<u64, StoreError>;

    /// Returns the ids of up to `limit` actions that have no kind, in order, starting after `after`.
    fn unindexed_actions(&self, after: &[u8], limit: u32) -> Result<Vec<ActionId>, StoreError>;

    /// Fills the columns of those of these actions that still have no kind, in one commit.
    fn index_actions(&self, actions: &[(ActionId, IndexedColumns)]) -> Result<(), StoreError>;

    /// Returns the keys of up to `limit` entries that have no user, in order, starting after `after`.
    fn unindexed_entries(&self, after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError>;

    /// Sets the user of those of these runs that are unchanged, in one commit.
    fn index_runs(&self, runs: &[UnindexedRun]) -> Result<(), StoreError>;

    fn mark_indexed(&self) -> Result<(), StoreError>;
}

/// The row of a run's record as it was read, and the digest of the run's user.
pub(crate) struct UnindexedRun {
    pub key: Vec<u8>,
    pub sealed: Vec<u8>,
    pub user_key: Vec<u8>,
}

/// Fills every row that needs it, unless the store is marked as done.
pub(crate) fn index_older_rows(store: &impl Backfill, keys: &DerivedKeys) -> Result<(), StoreError> {
    if store.is_indexed()? {
        return Ok(());
    }
    let mut ids = store.unindexed_actions(&[], ACTIONS_PER_BATCH)?;
    // The bar is drawn only on a terminal. It counts the actions, which take nearly all of the time.
    let mut progress = ProgressBar::hidden();
    if !ids.is_empty() {
        tracing::info!("indexing the stored actions for the filters, once; this is safe to interrupt");
        progress = ProgressBar::new(store.unindexed_action_count()?);
    }
    while let Some(last) = ids.last() {
        let mut actions = Vec::new();
        for (key, sealed) in store.load_many(&Vec::from_iter(ids.iter().copied().map(RowKey::Action)))? {
            let RowKey::Action(id) = key else { continue };
            let sealed = if sealed.is_empty() { store.action(id)? } else { Some(sealed) };
            // One damaged row must not keep the gate from starting.
            match sealed.map(|sealed| unseal_record::<Action>(keys, id.as_bytes(), sealed)).transpose() {
                Ok(action) => actions.extend(action.map(|action| (id, IndexedColumns::of(&action, keys)))),
                Err(error) => tracing::warn!("no filter will find {id}, because {error}"),
            }
        }
        store.index_actions(&actions)?;
        progress.inc(ids.len() as u64);
        ids = store.unindexed_actions(last.as_bytes(), ACTIONS_PER_BATCH)?;
    }

    // The key of an entry that belongs to no run starts with a zero byte.
    let mut entries = store.unindexed_entries(&[1], KEYS_PER_BATCH)?;
    while let Some(last) = entries.last() {
        let is_run = |key: &&Vec<u8>| {
            hosted_run_of(key).is_some_and(|run| keys.entry_row_key(&record_key::run(&run).raw) == **key)
        };
        let mut runs = Vec::new();
        for (key, sealed) in
            store.load_many(&Vec::from_iter(entries.iter().filter(is_run).cloned().map(RowKey::Entry)))?
        {
            let RowKey::Entry(key) = key else { continue };
            match unseal_record::<Run>(keys, &key, sealed.clone()).map(|run| run.user) {
                Ok(user) => runs.extend(user.map(|user| UnindexedRun { key, sealed, user_key: user_key(keys, &user) })),
                Err(error) => tracing::warn!("erasing a user will miss one run, because {error}"),
            }
        }
        store.index_runs(&runs)?;
        entries = store.unindexed_entries(last, KEYS_PER_BATCH)?;
    }
    progress.finish_and_clear();
    store.mark_indexed()
}
