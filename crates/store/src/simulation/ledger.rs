//! An in-memory database that any number of writers can share, and in which any operation can be made to fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use trainstop_core::{Action, ActionId, Timestamp};

use crate::backend::{Batch, EntryRow, Ledger, RowKey, RowSource};
use crate::chain::StoredHead;
use crate::error::StoreError;

/// The points in a transaction at which a failure can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerOperation {
    Begin,
    Load,
    BeforeCommit,
    AfterCommit,
}

/// A plan to fail one future operation of the ledger.
#[derive(Clone, Copy)]
pub struct PlannedFailure {
    /// The kind of operation to fail. If it is `None`, operations of every kind count.
    pub kind: Option<LedgerOperation>,
    /// The number of matching operations that succeed before the failure.
    pub successes_first: u64,
}

/// The contents of the simulated database, which survive the crash of a node.
#[derive(Clone, Default)]
pub struct MemoryDatabase {
    /// Each action in plain form, for the simulation to inspect, and in sealed form, which is all that a writer can
    /// load.
    pub actions: BTreeMap<ActionId, (Action, Vec<u8>)>,
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub events: Vec<String>,
    pub head_seal: Option<Vec<u8>>,
    pub now: Timestamp,
    pub is_locked: bool,
    pub commits: u64,
    pub calls: u64,
    pub planned_failure: Option<PlannedFailure>,
    pub failed: Option<LedgerOperation>,
}

/// One writer's connection to the in-memory database.
pub struct MemoryLedger(pub Arc<Mutex<MemoryDatabase>>);

impl LedgerOperation {
    pub const ALL: [Self; 4] = [Self::Begin, Self::Load, Self::BeforeCommit, Self::AfterCommit];

    pub fn failure(self) -> &'static str {
        match self {
            Self::Begin => "begin failed",
            Self::Load => "load failed",
            Self::BeforeCommit => "commit failed",
            Self::AfterCommit => "commit only seemed to fail",
        }
    }
}

impl MemoryDatabase {
    fn attempt(&mut self, call: LedgerOperation) -> Result<(), StoreError> {
        assert!(self.is_locked, "{call:?} outside a transaction");
        self.calls += 1;
        let Some(planned_failure) = self
            .planned_failure
            .as_mut()
            .filter(|planned_failure| planned_failure.kind.is_none_or(|kind| kind == call))
        else {
            return Ok(());
        };
        if planned_failure.successes_first > 0 {
            planned_failure.successes_first -= 1;
            return Ok(());
        }
        self.planned_failure = None;
        self.failed = Some(call);
        Err(StoreError::Database(call.failure().to_owned()))
    }
}

impl RowSource for MemoryDatabase {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.actions.get(&id).map(|(_, sealed)| sealed.clone()))
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.entries.get(key).cloned())
    }
}

impl MemoryLedger {
    fn attempt(&self, call: LedgerOperation) -> Result<MutexGuard<'_, MemoryDatabase>, StoreError> {
        let mut disk = self.0.lock().unwrap();
        disk.attempt(call)?;
        Ok(disk)
    }
}

impl RowSource for MemoryLedger {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        self.attempt(LedgerOperation::Load)?.action(id)
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.attempt(LedgerOperation::Load)?.entry(key)
    }
}

impl Ledger for MemoryLedger {
    fn begin(&mut self) -> Result<StoredHead, StoreError> {
        self.0.lock().unwrap().is_locked = true;
        let disk = self.attempt(LedgerOperation::Begin)?;
        Ok(StoredHead {
            line: disk.events.last().cloned(),
            seal: disk.head_seal.clone(),
            now: disk.now,
            commits: disk.commits,
        })
    }

    fn load_many(&self, wanted: &[RowKey]) -> Result<Vec<(RowKey, Vec<u8>)>, StoreError> {
        let disk = self.attempt(LedgerOperation::Load)?;
        let load = |key: &RowKey| match key {
            RowKey::Action(id) => disk.action(*id).unwrap(),
            RowKey::Entry(name) => disk.entry(name).unwrap(),
        };
        Ok(wanted.iter().filter_map(|key| Some((key.clone(), load(key)?))).collect())
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let mut disk = self.attempt(LedgerOperation::BeforeCommit)?;
        disk.actions
            .extend(batch.actions.iter().map(|row| (row.action.id(), (row.action.clone(), row.sealed.clone()))));
        for EntryRow { key, sealed, .. } in &batch.entries {
            match sealed {
                Some(sealed) => disk.entries.insert(key.clone(), sealed.clone()),
                None => disk.entries.remove(key),
            };
        }
        for (seq, line) in &batch.events {
            disk.events.push(line.clone());
            assert_eq!(*seq, disk.events.len() as u64, "an event is stored under the wrong number");
        }
        disk.head_seal = batch.head_seal.clone().or(disk.head_seal.take());
        disk.commits += 1;
        let reported = disk.attempt(LedgerOperation::AfterCommit);
        disk.is_locked = false;
        reported
    }

    fn latest_time_seen(&self) -> Timestamp {
        // The ledger's clock is simulated, so this machine's clock must not affect it.
        Timestamp::default()
    }

    fn abort(&mut self) {
        self.0.lock().unwrap().is_locked = false;
    }
}
