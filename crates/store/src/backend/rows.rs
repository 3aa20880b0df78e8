//! Converts between the core's records and the sealed (encrypted) rows that a database stores.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use trainstop_core::base::json::buffer_for;
use trainstop_core::state::record_key;
use trainstop_core::state::records::{RawKey, RecordError, StoredEntry};
use trainstop_core::{Action, ActionId, Records, Run, RunId};

use super::scan::{IndexedColumns, user_key};
use super::{ActionRow, EntryRow, RowSource};
use crate::compression::{Dictionary, compress, decompress};
use crate::error::StoreError;
use crate::keys::{DerivedKeys, SEAL_BYTES};

/// The size that an action usually has besides its payloads.
pub(crate) const ACTION_OVERHEAD_BYTES: usize = 2048;

/// A view of a database's tables that decrypts and parses each row as it is loaded. It does not see the journal.
pub(crate) struct UnsealedRecords<'a, L: ?Sized> {
    pub rows: &'a L,
    pub keys: &'a DerivedKeys,
}

impl<L: RowSource + ?Sized> Records for UnsealedRecords<'_, L> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.rows.action(id)?.map(|sealed| unseal_record(self.keys, id.as_bytes(), sealed)).transpose()
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        let key = self.keys.entry_row_key(key);
        self.rows.entry(&key)?.map(|sealed| unseal_record(self.keys, &key, sealed)).transpose()
    }
}

/// Serializes, compresses and encrypts a record for the row with this key. `expected_bytes` is about the size of its
/// JSON, so that a large record is written without being moved.
pub(crate) fn seal_record(
    keys: &DerivedKeys,
    row: &[u8],
    record: &impl Serialize,
    dictionary: Dictionary,
    expected_bytes: usize,
) -> Result<Vec<u8>, StoreError> {
    let mut json = buffer_for(expected_bytes + SEAL_BYTES);
    serde_json::to_writer(&mut json, record)
        .map_err(|error| StoreError::Database(format!("a record could not be written as JSON: {error}")))?;
    keys.seal(row, compress(json, dictionary))
}

/// Reverses [`seal_record`].
pub(crate) fn unseal_record<T: DeserializeOwned>(
    keys: &DerivedKeys,
    row: &[u8],
    sealed: Vec<u8>,
) -> Result<T, RecordError> {
    // The parser's error message is discarded, because it could quote a payload.
    let stored = keys.unseal(row, sealed)?;
    let parsed = decompress(&stored).and_then(|json| serde_json::from_slice(&json).ok());
    parsed.ok_or_else(|| RecordError("its format is unknown".to_owned()))
}

pub(crate) fn seal_action(keys: &DerivedKeys, action: Arc<Action>) -> Result<ActionRow, StoreError> {
    let bytes = action.payload_bytes() + ACTION_OVERHEAD_BYTES;
    let sealed = seal_record(keys, action.id().as_bytes(), &action, Dictionary::Actions, bytes)?;
    Ok(ActionRow { sealed, indexed: IndexedColumns::of(&action, keys), action })
}

pub(crate) fn seal_entry(
    keys: &DerivedKeys,
    key: &RawKey,
    value: Option<&StoredEntry>,
) -> Result<EntryRow, StoreError> {
    let user_key = user_of_run(key, value).map(|user| user_key(keys, &user));
    let key = keys.entry_row_key(key);
    let seal = |value: &StoredEntry| seal_record(keys, &key, value, Dictionary::Entries, value.as_str().len());
    Ok(EntryRow { sealed: value.map(seal).transpose()?, key, user_key })
}

/// Returns the name of a run's user, if the entry is the record of a run that has a user.
pub(crate) fn user_of_run(key: &RawKey, value: Option<&StoredEntry>) -> Option<String> {
    serde_json::from_str::<Run>(value.filter(|_| record_key::is_run(key))?.as_str()).ok()?.user
}

/// Returns the run that an entry belongs to, given the entry's key in the database. Returns `None` if it belongs to no
/// run that a host opened.
pub(crate) fn hosted_run_of(row_key: &[u8]) -> Option<RunId> {
    let id = row_key.split(|byte| *byte == 0).next()?;
    RunId::hosted(String::from_utf8(id.to_vec()).ok()?).ok()
}
