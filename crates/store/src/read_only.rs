//! Read-only access to a store, for commands that inspect it. A server may be running on the store at the same time.

use trainstop_core::state::records::{EntryValue, RecordKey};
use trainstop_core::{Action, ActionId, Records, Status};

use crate::backend::{ReadConnection, Scan};
use crate::error::StoreError;
use crate::journal::events::{EVENTS_PER_QUERY, events_after};
use crate::journal::memory::RecordMemory;
use crate::journal::reader::StoreReader;
use crate::keys::{DerivedKeys, RootKey};
use crate::location::Location;

/// The number of actions that one query reads. Each query is kept short, because SQLite cannot merge its write-ahead
/// log into the database while a read is open.
const ACTIONS_PER_QUERY: u32 = 1000;

/// A store that is open for reading only, together with the keys that decrypt its records.
pub struct ReadOnlyStore {
    rows: Box<dyn ReadConnection>,
    keys: DerivedKeys,
    memory: RecordMemory,
}

impl ReadOnlyStore {
    /// Opens an existing store. If `key` is `None`, the root key is read from the state folder's key file.
    pub fn open(location: &Location, key: Option<&RootKey>) -> Result<Self, StoreError> {
        let rows = location.reader()?;
        let (keys, memory) = (location.keys(&*rows, key)?, RecordMemory::default());
        memory.catch_up(&*rows, &keys)?;
        Ok(Self { rows, keys, memory })
    }

    /// Loads and decrypts the record that is stored under `key`.
    pub fn get<T: EntryValue>(&self, key: &RecordKey<T>) -> Result<Option<T>, StoreError> {
        Ok(key.load(&self.reader()?)?)
    }

    /// Returns the store's records, for a rule that looks up several of them.
    pub fn records(&self) -> impl Records {
        StoreReader { rows: &*self.rows, keys: &self.keys, tail: self.memory.tail() }
    }

    /// Returns the public key, in hex, that verifies the checkpoints which the store signs now.
    pub fn public_key(&self) -> String {
        self.keys.checkpoints.public_key()
    }

    /// Returns whether the audit chain still ends with the event that the gate last wrote. A store whose format is too
    /// old to have a head seal cannot be checked, and is reported as intact.
    pub fn is_chain_head_intact(&self) -> Result<bool, StoreError> {
        let is_before_seals = self.rows.key_binding()?.is_some_and(|it| it.key_check == self.keys.legacy_key_check);
        if is_before_seals {
            return Ok(true);
        }
        StoreReader::in_snapshot(&*self.rows, &self.keys, self.memory.tail(), |records| {
            Ok(records.tail.chain_head(records.rows.stored_head()?).matches_seal(&self.keys))
        })
    }

    pub(crate) fn status_of(&self, id: ActionId) -> Result<Option<Status>, StoreError> {
        Ok(self.reader()?.action(id)?.map(|action| action.status))
    }

    pub(crate) fn events_after(&self, seq: u64) -> Result<Vec<(u64, String)>, StoreError> {
        events_after(&*self.rows, seq, EVENTS_PER_QUERY)
    }

    /// Returns the database's own description of how it would run `scan`, which names the index that it would use.
    pub fn query_plan(&self, scan: Scan<'_>) -> Result<String, StoreError> {
        self.rows.query_plan(scan, &self.keys)
    }

    /// Returns the approximate number of actions in the store.
    pub fn action_count(&self) -> Result<u64, StoreError> {
        Ok(self.rows.row_counts()?.0 + self.memory.tail().changes.actions.len() as u64)
    }

    /// Calls `each` with every action, oldest first, and stops at the first error.
    pub fn for_each_action<E: From<StoreError>>(&self, mut each: impl FnMut(Action) -> Result<(), E>) -> Result<(), E> {
        let mut scan = Scan { oldest_first: true, ..Scan::default() };
        loop {
            let (records, mut ids) = (self.reader()?, Vec::<ActionId>::new());
            scan.cursor = records.scan(scan, ACTIONS_PER_QUERY, &mut |id, _| {
                ids.push(id);
                true
            })?;
            ids.into_iter()
                .try_for_each(|id| records.action(id).map_err(StoreError::from)?.map_or(Ok(()), &mut each))?;
            if scan.cursor.is_none() {
                return Ok(());
            }
        }
    }

    fn reader(&self) -> Result<StoreReader<'_>, StoreError> {
        StoreReader::caught_up(&*self.rows, &self.keys, &self.memory)
    }
}
