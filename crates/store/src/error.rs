//! The error type of the store.

use std::io;
use std::path::PathBuf;

use trainstop_core::base::json::JsonWriteError;
use trainstop_core::state::records::RecordError;
use trainstop_core::{ActionId, Status};

/// The reason why a store could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the state folder {} is locked by another `trainstop serve`; stop that one, with `trainstop serve --stop` if it runs in the background, or give a second gate its own --state", .0.display())]
    Locked(PathBuf),
    #[error("there is no store in {0}; check --state, --config and --database")]
    Missing(String),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("that is not a database's URL: {0}")]
    MalformedUrl(String),
    #[error("a store in PostgreSQL needs its root key in TRAINSTOP_KEY; `openssl rand -base64 32` makes one")]
    KeyNeeded,
    #[error(
        "the store has format {found}, from a newer trainstop; this one reads up to format {supported}, so upgrade it"
    )]
    Newer { found: u32, supported: u32 },
    #[error(
        "the root key is not the one that this store was sealed with; set TRAINSTOP_KEY to that key, or restore the key file"
    )]
    WrongKey,
    #[error("the new root key is the one in use; make a different one with `openssl rand -base64 32`")]
    SameKey,
    #[error("the store is sealed, and its key file {} is missing; restore it, or set TRAINSTOP_KEY", .0.display())]
    MissingKey(PathBuf),
    #[error("{0} is not a root key: that is 32 bytes in base64, as `openssl rand -base64 32` prints")]
    MalformedKey(String),
    #[error("{} has been removed or replaced while the gate was running; put it back, or restart the gate", .0.display())]
    Replaced(PathBuf),
    #[error(
        "the row of {id} is {stored}, but its last event says {recorded}, so the store was changed outside the gate"
    )]
    OutdatedRow { id: ActionId, stored: &'static str, recorded: Status },
    #[error("the database failed: {0}")]
    Database(String),
    #[error("a commit failed, and may or may not have happened: {0}")]
    Commit(String),
    #[error("the store is failing to commit; the gate's log gives the cause")]
    Failing,
    #[error("the gate has too much work waiting; try again shortly")]
    Full,
    #[error("the store's writer is not running; restart the gate")]
    Stopped,
}

impl StoreError {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

impl From<RecordError> for StoreError {
    fn from(error: RecordError) -> Self {
        Self::Database(error.to_string())
    }
}

impl From<StoreError> for RecordError {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

impl From<JsonWriteError> for StoreError {
    fn from(error: JsonWriteError) -> Self {
        Self::Database(error.to_string())
    }
}
