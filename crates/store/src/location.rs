//! Where a store is, and what an operator does to one as a whole.

use std::path::{Path, PathBuf};

use crate::backend::Query;
use crate::keys::Keys;
use crate::postgres::{Database, Postgres};
use crate::{RootKey, StoreError, folder};

#[derive(Clone, Debug)]
pub enum Location {
    /// SQLite, for one node.
    Folder(PathBuf),
    /// PostgreSQL, for any number.
    Database(Database),
}

impl Location {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Database(_))
    }

    /// Gives every event in order, up to the last that there was when it began. It needs no key, and a server may be running.
    pub fn export_events(&self, each: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), StoreError> {
        self.reader()?.events(each)
    }

    pub fn event_count(&self) -> Result<u64, StoreError> {
        Ok(self.reader()?.sizes()?.1)
    }

    pub fn back_up(&self, to: &Path) -> Result<(), StoreError> {
        match self {
            Self::Folder(path) => folder::back_up(path, to),
            Self::Database(_) => Err(StoreError::Unsupported("back PostgreSQL up with its own tools, such as pg_dump")),
        }
    }

    /// Whether the store was made by [`Location::back_up`], and no gate has finished starting on it since.
    pub fn is_backup(&self) -> Result<bool, StoreError> {
        if let Self::Folder(path) = self { folder::open_reader(path)?.is_backup() } else { Ok(false) }
    }

    pub fn mark_restored(&self) -> Result<(), StoreError> {
        if let Self::Folder(path) = self { folder::mark_restored(path) } else { Ok(()) }
    }

    /// Seals everything under a new root key: `new`, or else a fresh one in the key file.
    pub fn rotate_key(&self, old: Option<&RootKey>, new: Option<&RootKey>) -> Result<(), StoreError> {
        let database = match self {
            Self::Folder(path) => return folder::rotate_key(path, old, new),
            Self::Database(database) => database,
        };
        let new = Keys::derive(new.ok_or(StoreError::KeyNeeded)?)?;
        let old = self.keys(&*self.reader()?, old)?;
        if new.check == old.check { Err(StoreError::SameKey) } else { Postgres::connect(database)?.reseal(&old, &new) }
    }

    /// Copies the store in `path`, on which no server may be running, to an empty database. What is left behind counts as a
    /// backup, so that an approval in it is not used a second time. Gives the number of events.
    pub fn migrate(path: &Path, key: Option<&RootKey>, database: &Database) -> Result<u64, StoreError> {
        let (_, _lock) = (folder::open_reader(path)?, folder::lock(path)?);
        let (sqlite, keys) = folder::open(path, key)?;
        if sqlite.is_backup()? {
            return Err(StoreError::Unsupported(
                "this store is a backup, or has been migrated; start and stop a gate on it first",
            ));
        }
        // Marked first, so that no crash leaves two stores that would each run an approval.
        Postgres::connect(database)?.import(&sqlite, &keys, || sqlite.mark_as_migrated())?;
        Ok(sqlite.sizes()?.1)
    }

    pub(crate) fn reader(&self) -> Result<Box<dyn Query>, StoreError> {
        Ok(match self {
            Self::Folder(path) => Box::new(folder::open_reader(path)?),
            Self::Database(database) => Box::new(Postgres::open_reader(database)?),
        })
    }

    /// The keys of a store that exists.
    pub(crate) fn keys(&self, rows: &dyn Query, given: Option<&RootKey>) -> Result<Keys, StoreError> {
        let binding = rows.binding()?.ok_or_else(|| StoreError::Missing(self.to_string()))?;
        match self {
            Self::Folder(path) => folder::keys_of(path, given, binding),
            Self::Database(_) => Keys::derive(given.ok_or(StoreError::KeyNeeded)?)?.bound_to(&binding),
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
