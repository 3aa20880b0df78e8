//! The SQLite backend: opening and migrating. `ledger` writes, and `query` reads.

mod ledger;
mod query;

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior};

use crate::StoreError;
use crate::keys::Keys;

/// A store's format is the number of these that it has had. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/001_ledger.sql"), include_str!("migrations/002_runs.sql")];
/// How long to wait for a command-line writer, or for the server.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Sqlite(Connection);

impl Sqlite {
    pub fn open_writer(path: &Path) -> Result<Self, StoreError> {
        let mut connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // `fullfsync` matters on macOS only, where a plain fsync stops at the drive's cache.
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        let migration = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (number, sql) in (1_u32..).zip(MIGRATIONS).skip(format(&migration)? as usize) {
            migration.execute_batch(sql)?;
            migration.pragma_update(None, "user_version", number)?;
        }
        migration.commit()?;
        Ok(Self(connection))
    }

    pub fn open_reader(path: &Path) -> Result<Self, StoreError> {
        connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map(Self)
    }

    /// Binds a new store to the keys that `keys` gives, or checks them against the ones that it is bound to.
    /// `keys` is told whether it is bound, and runs under the write lock, so two first starts make one key.
    pub fn bind_key(&mut self, keys: impl FnOnce(bool) -> Result<Keys, StoreError>) -> Result<Keys, StoreError> {
        let binding = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let bound: Option<[u8; 32]> =
            binding.query_row("SELECT key_check FROM store", [], |row| row.get(0)).optional()?;
        let keys = keys(bound.is_some())?;
        match bound {
            Some(check) if check != keys.check => return Err(StoreError::WrongKey),
            Some(_) => {}
            None => drop(binding.execute("INSERT INTO store (key_check) VALUES (?)", [keys.check])?),
        }
        binding.commit()?;
        Ok(keys)
    }
}

fn connect(path: &Path, mode: OpenFlags) -> Result<Connection, StoreError> {
    let open = || {
        let connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        format(&connection).map(|_| connection)
    };
    open().map_err(|error| match error {
        StoreError::Database(cause) => StoreError::Database(format!("{}: {cause}", path.display())),
        other => other,
    })
}

fn format(connection: &Connection) -> Result<u32, StoreError> {
    let (found, supported) =
        (connection.pragma_query_value(None, "user_version", |row| row.get(0))?, MIGRATIONS.len() as u32);
    if found > supported {
        return Err(StoreError::Newer { found, supported });
    }
    Ok(found)
}
