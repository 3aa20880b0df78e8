//! Says where a store is, and implements the operations on a whole store: export, backup, key rotation and migration.

pub(crate) mod folder;

use std::path::{Path, PathBuf};

use trainstop_core::state::record_key;
use trainstop_core::{Action, Json};

use crate::backend::{Ledger, ReadConnection};
use crate::error::StoreError;
use crate::journal::changes::RecordChanges;
use crate::journal::events::{for_each_event, last_seq};
use crate::journal::memory::RecordMemory;
use crate::keys::{DerivedKeys, RootKey};
use crate::postgres::{Database, Postgres};
use crate::writer::transaction::{CommitTarget, Transaction};

/// The place where a store keeps its data.
#[derive(Clone, Debug)]
pub enum Location {
    /// A state folder with a SQLite database, which one node serves.
    Folder(PathBuf),
    /// A PostgreSQL database, which any number of nodes can share.
    Database(Database),
}

impl Location {
    /// Returns whether several nodes can serve the store at once.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Database(_))
    }

    /// Calls `each` with every event in order, until `each` returns false. Events that are committed after this call
    /// starts are not included. No key is needed, and a server may be running.
    pub fn export_events(&self, each: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), StoreError> {
        for_each_event(&*self.reader()?, each)
    }

    pub fn event_count(&self) -> Result<u64, StoreError> {
        last_seq(&*self.reader()?)
    }

    /// Copies a SQLite store to the new file `to`, and marks the copy as a backup.
    pub fn back_up(&self, to: &Path) -> Result<(), StoreError> {
        match self {
            Self::Folder(path) => folder::back_up(path, to),
            Self::Database(_) => Err(StoreError::Unsupported("back PostgreSQL up with its own tools, such as pg_dump")),
        }
    }

    /// Returns whether the store is marked as a backup. [`Location::back_up`] and [`Location::migrate`] set the mark,
    /// and it remains until a gate has finished starting on the store.
    pub fn is_backup(&self) -> Result<bool, StoreError> {
        if let Self::Folder(path) = self { folder::open_reader(path)?.is_backup() } else { Ok(false) }
    }

    /// Removes the mark that makes [`Location::is_backup`] true.
    pub fn mark_restored(&self) -> Result<(), StoreError> {
        if let Self::Folder(path) = self { folder::mark_restored(path) } else { Ok(()) }
    }

    /// Re-encrypts the store under a new root key. For a state folder `new` may be `None`, and then a key is generated
    /// and saved in the key file.
    pub fn rotate_key(&self, old: Option<&RootKey>, new: Option<&RootKey>) -> Result<(), StoreError> {
        let database = match self {
            Self::Folder(path) => return folder::rotate_key(path, old, new),
            Self::Database(database) => database,
        };
        let new = DerivedKeys::derive(new.ok_or(StoreError::KeyNeeded)?)?;
        // Opening a reader first fails if there is no store, which keeps `open_writer` from creating one.
        self.reader()?;
        let (postgres, old) = Postgres::open_writer(database, old.ok_or(StoreError::KeyNeeded)?)?;
        if new.key_check == old.key_check { Err(StoreError::SameKey) } else { postgres.reseal(&old, &new) }
    }

    /// Copies the SQLite store in `path` to an empty PostgreSQL database, and returns the number of events. No server
    /// may be running on `path`. The SQLite store is marked as a backup, so that its approvals cannot be used a second
    /// time.
    pub fn migrate(path: &Path, key: Option<&RootKey>, database: &Database) -> Result<u64, StoreError> {
        // Opening a reader first fails if the folder has no store, which keeps `folder::open` from creating one.
        folder::open_reader(path)?;
        let _lock = folder::lock(path)?;
        let (sqlite, keys) = folder::open(path, key)?;
        if sqlite.is_backup()? {
            return Err(StoreError::Unsupported(
                "this store is a backup, or has been migrated; start and stop a gate on it first",
            ));
        }
        // The SQLite store is marked before PostgreSQL commits, so a crash cannot leave two stores that would both run
        // an approved action.
        Postgres::connect(database)?.import(&sqlite, &keys, || sqlite.mark_as_migrated())?;
        last_seq(&sqlite)
    }

    /// Writes made-up actions and their runs straight into the store, with one commit for each batch, so that a
    /// benchmark gets a long history quickly. No rule is applied and no event is recorded.
    pub fn seed(&self, key: &RootKey, batches: impl Iterator<Item = Vec<Action>>) -> Result<(), StoreError> {
        let (mut ledger, keys): (Box<dyn Ledger>, _) = match self {
            Self::Folder(path) => folder::open(path, Some(key)).map(|(sqlite, keys)| (Box::new(sqlite) as _, keys))?,
            Self::Database(database) => {
                Postgres::open_writer(database, key).map(|(postgres, keys)| (Box::new(postgres) as _, keys))?
            }
        };
        let memory = RecordMemory::default();
        for actions in batches {
            let mut changes = RecordChanges::default();
            for action in actions {
                let run = &action.call.run;
                changes.entries.insert(record_key::run(&run.id).raw, Some(Json::try_of(run)?.into()));
                changes.actions.insert(action.id(), action.into());
            }
            let (transaction, tip) = Transaction::begin(&mut *ledger, &keys, &memory)?;
            transaction.commit(&mut *ledger, changes, CommitTarget::Tables, tip.continue_chain(&keys)?.0.seq)?;
        }
        Ok(())
    }

    pub(crate) fn reader(&self) -> Result<Box<dyn ReadConnection>, StoreError> {
        Ok(match self {
            Self::Folder(path) => Box::new(folder::open_reader(path)?),
            Self::Database(database) => Box::new(Postgres::open_reader(database)?),
        })
    }

    /// Returns the keys of an existing store, and fails if the root key is not that store's.
    pub(crate) fn keys(&self, rows: &dyn ReadConnection, given: Option<&RootKey>) -> Result<DerivedKeys, StoreError> {
        let binding = rows.key_binding()?.ok_or_else(|| StoreError::Missing(self.to_string()))?;
        match self {
            Self::Folder(path) => folder::existing_keys(path, given, binding),
            Self::Database(_) => DerivedKeys::derive(given.ok_or(StoreError::KeyNeeded)?)?.bound_to(&binding),
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Database(database) => database.fmt(f),
        }
    }
}
