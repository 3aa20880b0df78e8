//! Manages the state folder, which holds a SQLite store's database, key file and lock file. Only the account that owns
//! the folder can read these files.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::backend::backfill::index_older_rows;
use crate::clock;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, KeyBinding, RootKey};
use crate::sqlite::{CommitSignal, Sqlite};

const DATABASE_FILE: &str = "trainstop.db";
const KEY: &str = "key";
/// The file that holds the new root key during a rotation. It is written before the rotation commits, and renamed to
/// the key file afterwards.
const NEXT_KEY: &str = "key.next";
const LOCK_FILE: &str = "serve.lock";

/// Creates the folder and any missing parents, with mode 0700.
pub fn create_private_folder(path: &Path) -> Result<(), StoreError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::io(path))
}

/// Replaces the file atomically and durably, with mode 0600.
pub fn write_private(path: &Path, text: &str) -> Result<(), StoreError> {
    replace_file(path, text, 0o600).map_err(StoreError::io(path))
}

/// Replaces the file atomically and durably, so that a reader never sees a partly written file.
pub fn replace_file(path: &Path, text: &str, mode: u32) -> std::io::Result<()> {
    let folder = parent_folder(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Copies the database to the new file `to`. A server may be running. The copy does not include the root key.
pub(crate) fn back_up(folder: &Path, to: &Path) -> Result<(), StoreError> {
    let store = open_reader(folder)?;
    let copy = tempfile::NamedTempFile::new_in(parent_folder(to)).map_err(StoreError::io(to))?;
    store.copy_to(copy.path())?;
    copy.as_file().sync_all().and_then(|()| Ok(copy.persist_noclobber(to).map(drop)?)).map_err(StoreError::io(to))
}

pub(crate) fn mark_restored(folder: &Path) -> Result<(), StoreError> {
    Sqlite::open_writer(&folder.join(DATABASE_FILE))?.mark_restored()
}

/// Re-encrypts the store under a new root key. If `new` is `None`, a key is generated and saved in the key file. Fails
/// if a server is running on the folder.
pub(crate) fn rotate_key(folder: &Path, old: Option<&RootKey>, new: Option<&RootKey>) -> Result<(), StoreError> {
    // Opening a reader first fails if the folder has no store, which keeps `open` from creating one.
    open_reader(folder)?;
    let _lock = lock(folder)?;
    let (sqlite, old) = open(folder, old)?;
    let (next, key) = (folder.join(NEXT_KEY), folder.join(KEY));
    // An earlier rotation may have been interrupted after its commit and before it renamed the key file.
    if read_or_create_key_file(&next, true)
        .and_then(|next| DerivedKeys::derive(&next))
        .is_ok_and(|next| next.key_check == old.key_check)
    {
        fs::rename(&next, &key).map_err(StoreError::io(&key))?;
    }
    if let Some(new) = new {
        let new = DerivedKeys::derive(new)?;
        return if new.key_check == old.key_check { Err(StoreError::SameKey) } else { sqlite.reseal(&old, &new) };
    }
    // The old key is saved, because earlier backups cannot be opened without it.
    let kept = folder.join(format!("{KEY}.old-{}", clock::now().millis()));
    write_private(&kept, &fs::read_to_string(&key).map_err(StoreError::io(&key))?)?;
    write_private(&next, &(RootKey::generate_text() + "\n"))?;
    sqlite.reseal(&old, &DerivedKeys::derive(&read_or_create_key_file(&next, true)?)?)?;
    fs::rename(&next, &key).map_err(StoreError::io(&key))
}

/// Takes the lock that allows only one server per folder. The lock is held while the returned file stays open, so it
/// never outlives the process.
pub(crate) fn lock(folder: &Path) -> Result<File, StoreError> {
    let file = open_private(&folder.join(LOCK_FILE))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(folder.to_owned())),
        Err(TryLockError::Error(cause)) => Err(StoreError::Io { path: folder.to_owned(), cause }),
    }
}

/// Returns the signal by which commands announce their commits. It uses the lock's file, which has no other content.
pub(crate) fn commit_signal(folder: &Path) -> CommitSignal {
    CommitSignal::new(folder.join(LOCK_FILE))
}

/// Takes the server's lock if opening the store would migrate it. An older server could no longer commit after that.
pub(crate) fn lock_if_outdated(folder: &Path) -> Result<Option<File>, StoreError> {
    if !folder.join(DATABASE_FILE).exists() || !open_reader(folder)?.is_outdated()? {
        return Ok(None);
    }
    match lock(folder) {
        Err(StoreError::Locked(_)) => Err(StoreError::Unsupported(
            "the store is in an older format, and in use; unless its gate is just starting, restart it with this version",
        )),
        locked => locked.map(Some),
    }
}

/// Opens the database for writing, and creates or migrates it if needed. Also returns the keys that it is sealed with.
pub(crate) fn open(folder: &Path, given: Option<&RootKey>) -> Result<(Sqlite, DerivedKeys), StoreError> {
    let database = folder.join(DATABASE_FILE);
    // The file is created here so that it has a private mode, which SQLite copies to its other files. An existing file
    // is not opened, because closing it again would release this process's locks on it.
    if !database.exists() {
        open_private(&database)?;
    }
    let mut sqlite = Sqlite::open_writer(&database)?;
    let keys = sqlite.bind_key(|binding| match (binding, given) {
        (Some(binding), _) => existing_keys(folder, given, binding),
        (None, Some(key)) => DerivedKeys::derive(key),
        (None, None) => DerivedKeys::derive(&read_or_create_key_file(&folder.join(KEY), false)?),
    })?;
    index_older_rows(&sqlite, &keys)?;
    Ok((sqlite, keys))
}

/// Returns the keys of an existing store, derived from `given` or else from the key file. The next-key file is tried
/// too, in case a rotation was interrupted.
pub(crate) fn existing_keys(
    folder: &Path,
    given: Option<&RootKey>,
    binding: KeyBinding,
) -> Result<DerivedKeys, StoreError> {
    let from_file = |name| DerivedKeys::derive(&read_or_create_key_file(&folder.join(name), true)?)?.bound_to(&binding);
    match given {
        Some(key) => DerivedKeys::derive(key)?.bound_to(&binding),
        None => from_file(KEY).or_else(|error| from_file(NEXT_KEY).map_err(|_| error)),
    }
}

pub(crate) fn open_reader(folder: &Path) -> Result<Sqlite, StoreError> {
    let database = folder.join(DATABASE_FILE);
    if !database.try_exists().map_err(StoreError::io(&database))? {
        return Err(StoreError::Missing(folder.display().to_string()));
    }
    Sqlite::open_reader(&database)
}

/// Reads the root key from a file. If the file is missing, a new key is generated, unless the store is already sealed.
fn read_or_create_key_file(path: &Path, is_sealed: bool) -> Result<RootKey, StoreError> {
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

fn parent_folder(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn open_private(path: &Path) -> Result<File, StoreError> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path).map_err(StoreError::io(path))
}
