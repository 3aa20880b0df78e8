//! An in-memory database that any number of writers can share, and in which any operation can be made to fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use trainstop_core::{Action, ActionId, Records, Timestamp};

use super::node::KEYS;
use crate::backend::events::EventRow;
use crate::backend::rows::UnsealedRecords;
use crate::backend::{EntryRow, JournalMark, JournalRow, Ledger, LedgerCommit, RowKey, RowSource};
use crate::chain::StoredHead;
use crate::error::StoreError;
use crate::journal::changes::{ChangedRecords, JournalCommit, RecordChanges};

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
    /// Every action and every event in plain form, for the simulation to inspect. A writer cannot load these.
    pub actions: BTreeMap<ActionId, Arc<Action>>,
    pub events: Vec<String>,
    /// The changes in the journal's rows, in plain form.
    pub journaled: RecordChanges,
    pub action_rows: BTreeMap<ActionId, Vec<u8>>,
    pub entry_rows: BTreeMap<Vec<u8>, Vec<u8>>,
    pub event_rows: Vec<EventRow>,
    pub journal: Vec<JournalRow>,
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
    /// Returns the committed records.
    pub fn records(&self) -> impl Records {
        ChangedRecords { changes: &self.journaled, stored: UnsealedRecords { rows: self, keys: &KEYS } }
    }

    /// Adds an event to the plain record, or checks it against the record if a fold is moving it to the tables.
    fn note_event(&mut self, seq: u64, line: &str) {
        if seq > self.events.len() as u64 {
            self.events.push(line.to_owned());
        }
        assert_eq!(self.events.get(seq as usize - 1).map(String::as_str), Some(line), "event {seq} is misplaced");
    }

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
        Ok(self.action_rows.get(&id).cloned())
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.entry_rows.get(key).cloned())
    }

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        let Some(start) = self.journal.iter().position(|row| Some(row.mark) == known) else {
            return Ok(self.journal.clone());
        };
        let mut rows = self.journal[start..].to_vec();
        rows[0].events.clear();
        rows[0].sealed.clear();
        Ok(rows)
    }

    fn event_rows(&self, seq: u64, _: u32) -> Result<Vec<EventRow>, StoreError> {
        Ok(self.event_rows.iter().filter(|row| row.seq > seq).take(1).cloned().collect())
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

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        self.attempt(LedgerOperation::Load)?.journal_from(known)
    }

    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError> {
        self.attempt(LedgerOperation::Load)?.event_rows(seq, count)
    }
}

impl Ledger for MemoryLedger {
    fn begin(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError> {
        self.0.lock().unwrap().is_locked = true;
        let disk = self.attempt(LedgerOperation::Begin)?;
        let head = StoredHead {
            line: disk.event_rows.last().map(|row| row.line.clone()),
            seal: disk.head_seal.clone(),
            now: disk.now,
            commits: disk.commits,
        };
        Ok((head, disk.journal_from(known)?))
    }

    fn load_many(&self, wanted: &[RowKey]) -> Result<Vec<(RowKey, Vec<u8>)>, StoreError> {
        let disk = self.attempt(LedgerOperation::Load)?;
        let load = |key: &RowKey| match key {
            RowKey::Action(id) => disk.action(*id).unwrap(),
            RowKey::Entry(name) => disk.entry(name).unwrap(),
        };
        Ok(wanted.iter().filter_map(|key| Some((key.clone(), load(key)?))).collect())
    }

    fn commit(&mut self, commit: &LedgerCommit) -> Result<(), StoreError> {
        let mut disk = self.attempt(LedgerOperation::BeforeCommit)?;
        if let Some(rows) = &commit.fold {
            disk.journal.clear();
            disk.journaled = RecordChanges::default();
            for row in &rows.actions {
                disk.actions.insert(row.action.id(), row.action.clone());
                disk.action_rows.insert(row.action.id(), row.sealed.clone());
            }
            for EntryRow { key, sealed, .. } in &rows.entries {
                match sealed {
                    Some(sealed) => disk.entry_rows.insert(key.clone(), sealed.clone()),
                    None => disk.entry_rows.remove(key),
                };
            }
            for row in &rows.events {
                let lines = row.clone().into_lines()?;
                assert_eq!(lines[0].0, disk.event_rows.last().map_or(0, |last| last.seq) + 1, "a fold left a gap");
                lines.iter().for_each(|(seq, line)| disk.note_event(*seq, line));
                disk.event_rows.push(row.clone());
            }
        }
        let JournalCommit { changes, .. } = JournalCommit::from_row(commit.journal.clone(), &KEYS)?;
        disk.actions.extend(changes.actions.clone());
        changes.events.iter().for_each(|event| disk.note_event(event.seq, &event.line));
        disk.journaled.extend(changes);
        disk.journal.push(commit.journal.clone());
        disk.head_seal = commit.head_seal.clone().or(disk.head_seal.take());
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
