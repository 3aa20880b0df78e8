//! The interface through which this crate reads the store. A record is either an action or an "entry", which is a JSON
//! value under a typed key. Events are not read through this interface.
//!
//! The text of a key and the fields of an entry are part of the store's format.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::ids::{ActionId, RunId};
use crate::base::json::{Json, JsonWriteError};
use crate::model::action::Action;

/// The size of the largest entry whose parsed value is kept. A larger one would take its memory twice.
const MAX_KEPT_PARSED_BYTES: usize = 16 << 10;

/// Looks up stored records by key. A store implements this trait so that decisions can read from it.
pub trait Records {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError>;

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError>;
}

/// A type that an entry can have.
pub trait EntryValue: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> EntryValue for T {}

/// The JSON of one entry. Clones share the parsed value, so an entry that stays in memory is parsed at most once.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Json")]
pub struct StoredEntry(Arc<EntryForms>);

#[derive(Debug)]
struct EntryForms {
    json: Json,
    parsed: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl StoredEntry {
    /// Makes an entry that need never be parsed. `value` must have no field that its JSON leaves out.
    pub(crate) fn of<T: EntryValue>(value: T) -> Result<Self, JsonWriteError> {
        let entry = Self::from(Json::try_of(&value)?);
        entry.keep_parsed(|| value);
        Ok(entry)
    }

    pub fn as_str(&self) -> &str {
        self.0.json.as_str()
    }

    fn value<T: EntryValue>(&self) -> Result<T, RecordError> {
        if let Some(value) = self.0.parsed.get().and_then(|parsed| parsed.downcast_ref::<T>()) {
            return Ok(value.clone());
        }
        let value: T = self.0.json.parse().map_err(|error| RecordError(error.to_string()))?;
        self.keep_parsed(|| value.clone());
        Ok(value)
    }

    fn keep_parsed<T: EntryValue>(&self, value: impl FnOnce() -> T) {
        if self.as_str().len() <= MAX_KEPT_PARSED_BYTES {
            self.0.parsed.get_or_init(|| Box::new(value()));
        }
    }
}

impl From<Json> for StoredEntry {
    fn from(json: Json) -> Self {
        Self(Arc::new(EntryForms { json, parsed: OnceLock::new() }))
    }
}

impl PartialEq for StoredEntry {
    fn eq(&self, other: &Self) -> bool {
        self.0.json == other.0.json
    }
}

impl Serialize for StoredEntry {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

/// The error when a record cannot be loaded or serialized. The gate cannot decide the request, and so refuses it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a record is unusable: {0}")]
pub struct RecordError(pub String);

impl From<JsonWriteError> for RecordError {
    fn from(error: JsonWriteError) -> Self {
        Self(error.to_string())
    }
}

/// The key of an entry without the type of its value, as a store sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RawKey {
    /// The run that the entry belongs to, if any. A store keeps the entries of one run next to each other.
    pub run: Option<String>,
    /// The name of the entry. It may contain private values, so a store keeps only a keyed digest of it.
    pub name: String,
}

/// The key of an entry whose value is a `T`. The functions in `record_key` make these keys.
pub struct RecordKey<T> {
    pub raw: RawKey,
    value: PhantomData<fn() -> T>,
}

impl<T: EntryValue> RecordKey<T> {
    pub fn load(&self, records: &(impl Records + ?Sized)) -> Result<Option<T>, RecordError> {
        self.parse(records.entry(&self.raw)?.as_ref())
    }

    pub(crate) fn parse(&self, entry: Option<&StoredEntry>) -> Result<Option<T>, RecordError> {
        entry.map(StoredEntry::value).transpose()
    }

    pub(super) fn global(name: String) -> Self {
        Self { raw: RawKey { run: None, name }, value: PhantomData }
    }

    pub(super) fn in_run(run: &RunId, name: String) -> Self {
        Self::of_subject(true, run.as_str(), name)
    }

    /// Makes the key of an entry about `subject`. If `is_run` is true, the subject is the id of the run that owns the
    /// entry.
    pub(super) fn of_subject(is_run: bool, subject: &str, name: String) -> Self {
        Self { raw: RawKey { run: is_run.then(|| subject.to_owned()), name }, value: PhantomData }
    }
}
