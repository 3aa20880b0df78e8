//! Read-only access to a store, for commands that inspect it. A server may be running on the store at the same time.

use trainstop_core::state::records::RecordKey;
use trainstop_core::{Action, ActionId, Records, Status};

use crate::backend::rows::UnsealedRecords;
use crate::backend::{ReadConnection, Scan};
use crate::error::StoreError;
use crate::keys::{DerivedKeys, RootKey};
use crate::location::Location;

/// The number of actions that one query reads. Each query is kept short, because SQLite cannot merge its write-ahead
/// log into the database while a read is open.
const ACTIONS_PER_QUERY: u32 = 1000;
const EVENTS_PER_QUERY: u32 = 1000;

/// A store that is open for reading only, together with the keys that decrypt its records.
pub struct ReadOnlyStore {
    rows: Box<dyn ReadConnection>,
    keys: DerivedKeys,
}

impl ReadOnlyStore {
    /// Opens an existing store. If `key` is `None`, the root key is read from the state folder's key file.
    pub fn open(location: &Location, key: Option<&RootKey>) -> Result<Self, StoreError> {
        let rows = location.reader()?;
        Ok(Self { keys: location.keys(&*rows, key)?, rows })
    }

    /// Loads and decrypts the record that is stored under `key`.
    pub fn get<T: serde::de::DeserializeOwned>(&self, key: &RecordKey<T>) -> Result<Option<T>, StoreError> {
        Ok(key.load(&UnsealedRecords { rows: &*self.rows, keys: &self.keys })?)
    }

    /// Returns the store's records, for a rule that looks up several of them.
    pub fn records(&self) -> impl Records {
        UnsealedRecords { rows: &*self.rows, keys: &self.keys }
    }

    /// Returns the public key, in hex, that verifies the checkpoints which the store signs now.
    pub fn public_key(&self) -> String {
        self.keys.checkpoints.public_key()
    }

    /// Returns whether the audit chain still ends with the event that the gate last wrote. A store whose format is too
    /// old to have a head seal cannot be checked, and is reported as intact.
    pub fn is_chain_head_intact(&self) -> Result<bool, StoreError> {
        let is_before_seals = self.rows.key_binding()?.is_some_and(|it| it.key_check == self.keys.legacy_key_check);
        Ok(is_before_seals || self.rows.stored_head()?.matches_seal(&self.keys))
    }

    pub(crate) fn status_of(&self, id: ActionId) -> Result<Option<Status>, StoreError> {
        Ok(UnsealedRecords { rows: &*self.rows, keys: &self.keys }.action(id)?.map(|action| action.status))
    }

    pub(crate) fn events_after(&self, seq: u64) -> Result<Vec<String>, StoreError> {
        self.rows.events_after(seq, EVENTS_PER_QUERY)
    }

    /// Returns the database's own description of how it would run `scan`, which names the index that it would use.
    pub fn query_plan(&self, scan: Scan<'_>) -> Result<String, StoreError> {
        self.rows.query_plan(scan, &self.keys)
    }

    /// Returns the approximate number of actions in the store.
    pub fn action_count(&self) -> Result<u64, StoreError> {
        Ok(self.rows.row_counts()?.0)
    }

    /// Calls `each` with every action, oldest first, and stops at the first error.
    pub fn for_each_action<E: From<StoreError>>(&self, mut each: impl FnMut(Action) -> Result<(), E>) -> Result<(), E> {
        let (records, mut scan) =
            (UnsealedRecords { rows: &*self.rows, keys: &self.keys }, Scan { oldest_first: true, ..Scan::default() });
        loop {
            let mut ids = Vec::<ActionId>::new();
            scan.cursor = self.rows.scan(scan, &self.keys, ACTIONS_PER_QUERY, &mut |id, _| {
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
}
