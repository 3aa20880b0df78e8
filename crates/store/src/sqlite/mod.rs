//! The SQLite backend. This file opens and migrates the database; `ledger` writes to it, and `query` reads from it.

mod backfill;
mod files;
mod ledger;
mod maintenance;
mod query;
mod server_ledger;
mod shrink;
mod signal;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior, params};

pub(crate) use self::files::OpenFiles;
pub(crate) use self::server_ledger::ServerLedger;
pub(crate) use self::signal::CommitSignal;
use crate::chain::StoredHead;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, KeyBinding};

/// The schema migrations, in order. A store's format number is the count of migrations applied to it. Never change a
/// migration that has been released.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_ledger.sql"),
    include_str!("migrations/002_runs.sql"),
    include_str!("migrations/003_rotation.sql"),
    include_str!("migrations/004_head.sql"),
    include_str!("migrations/005_events_by_action.sql"),
    include_str!("migrations/006_filters.sql"),
    include_str!("migrations/007_journal.sql"),
];
/// The first format that has a journal.
const JOURNAL_FORMAT: u32 = 7;
/// How long to wait for another process, such as the server or a command-line tool, to release the write lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// The number of prepared statements that a connection keeps, which must be more than the writer uses.
const CACHED_STATEMENTS: usize = 32;

/// One connection to a SQLite store, for reading or for writing.
pub(crate) struct Sqlite {
    connection: Connection,
    path: PathBuf,
    /// Whether pages have been freed since the write-ahead log was last merged into the database. The file shrinks only
    /// at that merge.
    has_shrunk: bool,
    /// Whether the store is known to have a journal. A reader does not migrate the store, so it may have none yet.
    is_known_to_have_journal: Cell<bool>,
    /// The check value of the key under which this connection writes, once [`Sqlite::bind_key`] has found it.
    key_check: Option<[u8; 32]>,
    /// Where to announce each commit, if the writer is a command-line tool.
    pub signal: Option<CommitSignal>,
}

impl Sqlite {
    /// Opens the database for writing, and applies any migrations that it lacks.
    pub fn open_writer(path: &Path) -> Result<Self, StoreError> {
        let mut connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // This setting must come first, because it takes effect only on an empty file or when the file is rewritten.
        if connection.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u32>(0))? == 0 {
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        connection.pragma_update(None, "journal_size_limit", shrink::MAX_LOG_BYTES.cast_signed())?;
        // `fullfsync` matters only on macOS, where a plain fsync does not flush the drive's cache.
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        // Deleted data is overwritten, so that payloads which retention has erased do not remain in free pages.
        connection.execute_batch("PRAGMA secure_delete = ON")?;
        let migration = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (number, sql) in (1_u32..).zip(MIGRATIONS).skip(format_number(&migration)? as usize) {
            migration.execute_batch(sql)?;
            migration.pragma_update(None, "user_version", number)?;
        }
        migration.commit()?;
        Ok(Self {
            connection,
            path: path.to_owned(),
            has_shrunk: false,
            is_known_to_have_journal: true.into(),
            key_check: None,
            signal: None,
        })
    }

    pub fn open_reader(path: &Path) -> Result<Self, StoreError> {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Ok(Self {
            connection,
            path: path.to_owned(),
            has_shrunk: false,
            is_known_to_have_journal: false.into(),
            key_check: None,
            signal: None,
        })
    }

    /// Returns whether an older version of trainstop wrote the store.
    pub fn is_outdated(&self) -> Result<bool, StoreError> {
        Ok((1..MIGRATIONS.len() as u32).contains(&format_number(&self.connection)?))
    }

    fn has_journal(&self) -> Result<bool, StoreError> {
        if !self.is_known_to_have_journal.get() {
            self.is_known_to_have_journal.set(format_number(&self.connection)? >= JOURNAL_FORMAT);
        }
        Ok(self.is_known_to_have_journal.get())
    }

    /// Calls `keys` with the store's key binding, and returns the keys that it provides.
    ///
    /// A new store has no binding, and is bound to those keys. This happens under the write lock, so two processes that
    /// start together agree on one key. A store from before head seals were added gets a seal over its chain as it is
    /// now.
    pub fn bind_key(
        &mut self,
        keys: impl FnOnce(Option<KeyBinding>) -> Result<DerivedKeys, StoreError>,
    ) -> Result<DerivedKeys, StoreError> {
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let keys = keys(read_key_binding(&change)?)?;
        change.execute(
            "INSERT INTO store (key_check, head_seal) SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM store)",
            params![keys.key_check, keys.seal_head("")],
        )?;
        change.execute(
            "UPDATE store SET key_check = ?, head_seal = ? WHERE key_check = ?",
            params![
                keys.key_check,
                keys.seal_head(&read_stored_head(&change)?.line.unwrap_or_default()),
                keys.legacy_key_check
            ],
        )?;
        change.commit()?;
        self.key_check = Some(keys.key_check);
        Ok(keys)
    }
}

/// Returns the path of a file that SQLite keeps next to the database, such as the write-ahead log.
fn companion_path(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Reads the end of the audit chain. A reader does not migrate the store, so the `commits` column may not exist.
fn read_stored_head(connection: &Connection) -> Result<StoredHead, StoreError> {
    let sql = "SELECT (SELECT line FROM events ORDER BY seq DESC LIMIT 1), head_seal, * FROM store";
    Ok(connection.prepare_cached(sql)?.query_row([], |row| {
        Ok(StoredHead {
            line: row.get(0)?,
            seal: row.get(1)?,
            now: crate::clock::system_time(),
            commits: row.get::<_, i64>("commits").unwrap_or_default().cast_unsigned(),
        })
    })?)
}

/// Reads the store's key binding. A reader does not migrate the store, so the `lookup_key` column may not exist.
fn read_key_binding(connection: &Connection) -> Result<Option<KeyBinding>, StoreError> {
    let read = |row: &rusqlite::Row<'_>| {
        Ok(KeyBinding { key_check: row.get("key_check")?, lookup_key: row.get("lookup_key").unwrap_or_default() })
    };
    Ok(connection.query_row("SELECT * FROM store", [], read).optional()?)
}

fn connect(path: &Path, mode: OpenFlags) -> Result<Connection, StoreError> {
    let open = || {
        let connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        format_number(&connection).map(|_| connection)
    };
    open().map_err(|error| match error {
        StoreError::Database(cause) => StoreError::Database(format!("{}: {cause}", path.display())),
        other => other,
    })
}

/// Returns the store's format number, and fails if a newer version of trainstop wrote the store.
fn format_number(connection: &Connection) -> Result<u32, StoreError> {
    let (found, supported) =
        (connection.pragma_query_value(None, "user_version", |row| row.get(0))?, MIGRATIONS.len() as u32);
    if found > supported {
        return Err(StoreError::Newer { found, supported });
    }
    Ok(found)
}
