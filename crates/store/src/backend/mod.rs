//! The interface that a database backend implements: begin a transaction, load rows by key, commit, and list
//! rows. A backend contains no business rules. `rows` converts between its encrypted rows and the core's records.

pub(crate) mod backfill;
pub(crate) mod events;
pub(crate) mod rows;
pub(crate) mod scan;

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trainstop_core::model::call::ActionVisibility;
use trainstop_core::{Action, ActionId, Status, Timestamp};

use self::events::EventRow;
use self::scan::IndexedColumns;
pub use self::scan::Scan;
use crate::chain::StoredHead;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, KeyBinding};

/// The primary key of a row in the `actions` table or in the `entries` table, which holds all other records.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum RowKey {
    Action(ActionId),
    Entry(Vec<u8>),
}

/// Loads rows as they are stored.
pub(crate) trait RowSource {
    /// Returns the sealed (encrypted) bytes of an action, or `None` if there is no such row.
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError>;

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// Returns the journal's rows in order, from one committed state. If the journal has the row `known`, the list starts
    /// with that row, whose bytes are left empty. Otherwise it is the whole journal.
    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError>;

    /// Returns the first row of the `events` table after the event `seq`, and the rows of the `count` events after that.
    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError>;
}

/// The writer's connection to a database. Each batch is one transaction, from `begin` to `commit` or `abort`.
pub(crate) trait Ledger: RowSource + Send {
    /// Starts a transaction, and takes the store's only write lock. Returns the end of the audit chain as far as the
    /// tables have it, and what [`RowSource::journal_from`] returns.
    fn begin(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError>;

    /// Loads several rows at once, and leaves out the rows that do not exist. A backend overrides this method if each
    /// load costs a network round trip. It may return empty bytes for a row that is too large to keep in memory for a
    /// whole batch.
    fn load_many(&self, wanted: &[RowKey]) -> Result<Vec<(RowKey, Vec<u8>)>, StoreError> {
        let load = |key: &RowKey| match key {
            RowKey::Action(id) => self.action(*id),
            RowKey::Entry(name) => self.entry(name),
        };
        wanted.iter().filter_map(|key| Some(load(key).transpose()?.map(|sealed| (key.clone(), sealed)))).collect()
    }

    /// Writes the rows and commits the transaction. After an error, the commit may or may not have happened.
    fn commit(&mut self, commit: &LedgerCommit) -> Result<(), StoreError>;

    /// Returns the latest time that this process has read from the ledger's clock, so that the writer notices a step
    /// back that happened between two commits. A ledger whose clock is not this machine's returns
    /// `Timestamp::default()`.
    fn latest_time_seen(&self) -> Timestamp;

    /// Rolls back the open transaction, if there is one.
    fn abort(&mut self);

    /// Does one short step of returning free space to the file system, between two batches. Returns whether more steps
    /// are needed.
    fn shrink(&mut self) -> Result<bool, StoreError> {
        Ok(false)
    }
}

/// A connection for reading from a database. It never takes the write lock.
pub(crate) trait ReadConnection: RowSource + Send {
    /// Starts (`true`) or ends (`false`) a snapshot, during which every load sees the same committed state. Dropping
    /// the connection also ends the snapshot.
    fn hold_snapshot(&self, is_held: bool) -> Result<(), StoreError>;

    /// Loads some of these actions ahead of their use, if each load would cost a network round trip. The caller loads
    /// any that are left out, such as the large ones, one at a time.
    fn preload_actions(&self, _ids: &[ActionId]) -> Result<HashMap<RowKey, Vec<u8>>, StoreError> {
        Ok(HashMap::new())
    }

    /// Calls `each` for the actions that match `scan`, in order, until `each` returns false or `max_rows` rows have
    /// been examined. Returns the cursor from which to continue, or `None` if the scan reached the end.
    fn scan(
        &self,
        scan: Scan<'_>,
        keys: &DerivedKeys,
        max_rows: u32,
        each: &mut dyn FnMut(ActionId, ActionVisibility<'_>) -> bool,
    ) -> Result<Option<ActionId>, StoreError>;

    /// Returns the database's own description of how it would run `scan`.
    fn query_plan(&self, scan: Scan<'_>, keys: &DerivedKeys) -> Result<String, StoreError>;

    /// Returns the keys of up to `limit` records of runs whose user has this digest, in order, starting after `after`.
    fn runs_of_user(&self, user_key: &[u8], after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError>;

    /// Returns up to `limit` actions whose deadline is at or before `now`, earliest first, starting after `after`.
    fn due(&self, now: Timestamp, after: Option<DueAction>, limit: u32) -> Result<Vec<DueAction>, StoreError>;

    /// Calls `each` with the events of one action, in order. The index behind this query may omit the events of a call
    /// that was denied or that ran without approval.
    fn for_each_event_of(&self, id: ActionId, each: &mut dyn FnMut(&[u8])) -> Result<(), StoreError>;

    /// Returns the approximate number of actions in the tables, and the number of events there.
    fn row_counts(&self) -> Result<(u64, u64), StoreError>;

    /// Returns what the store has recorded about its root key, or `None` if no gate has opened the store yet.
    fn key_binding(&self) -> Result<Option<KeyBinding>, StoreError>;

    /// Returns the end of the audit chain as far as the tables have it, without taking the write lock.
    fn stored_head(&self) -> Result<StoredHead, StoreError>;

    /// Returns false if the connection is known to have been closed while it was idle.
    fn is_open(&self) -> bool {
        true
    }
}

/// The time at which an action next needs the sweeper's attention, and the action's id.
pub(crate) type DueAction = (Timestamp, ActionId);

/// Identifies one row of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JournalMark {
    pub number: i64,
    /// A random number. It tells the row from another with the same `number`, in a database that has lost commits.
    pub stamp: i64,
}

/// A row of the `journal` table, which holds one commit.
#[derive(Clone)]
pub(crate) struct JournalRow {
    pub mark: JournalMark,
    /// The number of the last event in the chain after this commit.
    pub last_seq: u64,
    /// The commit's events. They are compressed, and are not encrypted.
    pub events: Vec<u8>,
    /// The records that the commit changed.
    pub sealed: Vec<u8>,
}

/// Everything that one commit writes.
pub(crate) struct LedgerCommit {
    /// The rows to write to the tables, if the commit folds the journal. The journal's older rows are then deleted.
    pub fold: Option<TableRows>,
    pub journal: JournalRow,
    /// The keyed digest of the last event. It is `None` if the commit has no new event.
    pub head_seal: Option<Vec<u8>>,
    /// The changed actions that a caller on another node may be waiting for.
    pub awaited: Vec<ActionId>,
}

/// Rows to write to the tables of actions, entries and events.
#[derive(Default)]
pub(crate) struct TableRows {
    pub actions: Vec<ActionRow>,
    pub entries: Vec<EntryRow>,
    pub events: Vec<EventRow>,
}

/// A row of the `entries` table.
pub(crate) struct EntryRow {
    pub key: Vec<u8>,
    /// The sealed value. `None` deletes the row.
    pub sealed: Option<Vec<u8>>,
    /// The digest of the user's name, if the row is the record of a run that has a user.
    pub user_key: Option<Vec<u8>>,
}

/// An action to be written. The backend stores `sealed`, and fills the unencrypted columns from `action` and
/// `indexed`.
pub(crate) struct ActionRow {
    pub action: Arc<Action>,
    pub sealed: Vec<u8>,
    pub indexed: IndexedColumns,
}

/// Returns the value of an action's `due_ms` column. The index on that column also serves to list the executing actions,
/// so one that has no deadline, as a hook's call has none, is due at the end of time.
pub(crate) fn due_ms(action: &Action) -> Option<i64> {
    action.due_at().map(Timestamp::millis).or((action.status == Status::Executing).then_some(i64::MAX))
}
