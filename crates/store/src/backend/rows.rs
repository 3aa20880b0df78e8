//! Converts between the core's records and the sealed (encrypted) rows that a database stores.

use std::cell::Cell;

use trainstop_core::state::record_key;
use trainstop_core::state::records::{RawKey, RecordError};
use trainstop_core::{Action, ActionId, Json, Records, Run, RunId};

use super::scan::{IndexedColumns, user_key};
use super::{ActionRow, EntryRow, ReadConnection, RowSource};
use crate::error::StoreError;
use crate::keys::DerivedKeys;

/// A view of a database's rows that decrypts and parses each row as it is loaded.
pub(crate) struct UnsealedRecords<'a, L: ?Sized> {
    pub rows: &'a L,
    pub keys: &'a DerivedKeys,
}

impl<L: RowSource + ?Sized> Records for UnsealedRecords<'_, L> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.unseal(id.as_bytes(), self.rows.action(id))
    }

    fn entry(&self, key: &RawKey) -> Result<Option<Json>, RecordError> {
        let key = self.keys.entry_row_key(key);
        self.unseal(&key, self.rows.entry(&key))
    }
}

impl<L: ?Sized> UnsealedRecords<'_, L> {
    pub fn unseal<T: serde::de::DeserializeOwned>(
        &self,
        row: &[u8],
        loaded: Result<Option<Vec<u8>>, StoreError>,
    ) -> Result<Option<T>, RecordError> {
        let Some(sealed) = loaded.map_err(|error| RecordError(error.to_string()))? else { return Ok(None) };
        // The parser's error message is discarded, because it could quote a payload.
        serde_json::from_slice(&self.keys.unseal(row, &sealed)?)
            .map(Some)
            .map_err(|_| RecordError("its format is unknown".to_owned()))
    }
}

/// A view of the records in which all lookups see the same committed state. The snapshot starts at the first lookup, so
/// a caller that looks nothing up causes no database work.
pub(crate) struct LazySnapshot<'a> {
    records: &'a UnsealedRecords<'a, dyn ReadConnection>,
    has_started: Cell<bool>,
}

impl<'a> LazySnapshot<'a> {
    pub fn new(records: &'a UnsealedRecords<'a, dyn ReadConnection>) -> Self {
        Self { records, has_started: Cell::new(false) }
    }

    pub fn end(self) -> Result<(), StoreError> {
        if self.has_started.get() { self.records.rows.hold_snapshot(false) } else { Ok(()) }
    }

    fn started_records(&self) -> Result<&dyn Records, RecordError> {
        if !self.has_started.replace(true) {
            self.records.rows.hold_snapshot(true).map_err(|error| RecordError(error.to_string()))?;
        }
        Ok(self.records)
    }
}

impl Records for LazySnapshot<'_> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.started_records()?.action(id)
    }

    fn entry(&self, key: &RawKey) -> Result<Option<Json>, RecordError> {
        self.started_records()?.entry(key)
    }
}

pub(crate) fn seal_action(keys: &DerivedKeys, action: Action) -> Result<ActionRow, StoreError> {
    let sealed = keys.seal(action.id().as_bytes(), Json::try_of(&action)?.as_str().as_bytes())?;
    Ok(ActionRow { sealed, indexed: IndexedColumns::of(&action, keys), action })
}

pub(crate) fn seal_entry(keys: &DerivedKeys, key: &RawKey, value: Option<&Json>) -> Result<EntryRow, StoreError> {
    let run = value.filter(|_| record_key::is_run(key)).and_then(|value| value.parse::<Run>().ok());
    let user_key = run.and_then(|run| run.user).map(|user| user_key(keys, &user));
    let key = keys.entry_row_key(key);
    let sealed = value.map(|value| keys.seal(&key, value.as_str().as_bytes())).transpose()?;
    Ok(EntryRow { key, sealed, user_key })
}

/// Returns the run that an entry belongs to, given the entry's key in the database. Returns `None` if it belongs to no
/// run that a host opened.
pub(crate) fn hosted_run_of(row_key: &[u8]) -> Option<RunId> {
    let id = row_key.split(|byte| *byte == 0).next()?;
    RunId::hosted(String::from_utf8(id.to_vec()).ok()?).ok()
}
