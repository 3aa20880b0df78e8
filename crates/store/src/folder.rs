//! The state folder: its lock, its key file and its database, all private to one account.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::keys::Keys;
use crate::sqlite::Sqlite;
use crate::{RootKey, StoreError};

const DATABASE: &str = "trainstop.db";
const KEY: &str = "key";
const LOCK: &str = "serve.lock";

pub fn create_private_folder(path: &Path) -> Result<(), StoreError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::io(path))
}

/// Replaces the file whole and durably, with mode 0600.
pub fn write_private(path: &Path, text: &str) -> Result<(), StoreError> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(StoreError::io(path))
}

/// Gives every event in order, as one consistent view. It needs no key, and a server may be running.
pub fn export_events(folder: &Path, each: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), StoreError> {
    let database = folder.join(DATABASE);
    if !database.try_exists().map_err(StoreError::io(&database))? {
        return Err(StoreError::Missing(folder.to_owned()));
    }
    Sqlite::open_reader(&database)?.events(each)
}

/// The lock lasts as long as the file stays open, and so never outlives its process.
pub(crate) fn lock(folder: &Path) -> Result<File, StoreError> {
    let file = open_private(&folder.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(folder.to_owned())),
        Err(TryLockError::Error(cause)) => Err(StoreError::Io { path: folder.to_owned(), cause }),
    }
}

/// Opens the database, creating or migrating it, and the keys that it was sealed with.
pub(crate) fn open(folder: &Path, given: Option<&RootKey>) -> Result<(Sqlite, Keys), StoreError> {
    let database = folder.join(DATABASE);
    // SQLite gives its other files the mode of this one. Opening one that exists would drop this process's locks on it.
    if !database.exists() {
        open_private(&database)?;
    }
    let mut sqlite = Sqlite::open_writer(&database)?;
    let keys = sqlite.bind_key(|is_sealed| match given {
        Some(key) => Keys::derive(key),
        None => Keys::derive(&key_file(&folder.join(KEY), is_sealed)?),
    })?;
    Ok((sqlite, keys))
}

pub(crate) fn open_reader(folder: &Path) -> Result<Sqlite, StoreError> {
    Sqlite::open_reader(&folder.join(DATABASE))
}

fn key_file(path: &Path, is_sealed: bool) -> Result<RootKey, StoreError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_sealed => {
            return Err(StoreError::MissingKey(path.to_owned()));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let text = RootKey::generate_text() + "\n";
            write_private(path, &text)?;
            text
        }
        other => other.map_err(StoreError::io(path))?,
    };
    RootKey::parse(&text, &path.display().to_string())
}

fn open_private(path: &Path) -> Result<File, StoreError> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path).map_err(StoreError::io(path))
}
