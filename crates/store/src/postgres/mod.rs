//! The PostgreSQL backend. This file opens and migrates the store; `ledger` writes to it, and `query` reads from it.

mod backfill;
mod certificates;
mod connection;
mod database;
mod ledger;
mod listener;
mod maintenance;
mod pooler;
mod query;
mod tls;

use std::cell::Cell;

use self::connection::PostgresConnection;
pub use self::database::Database;
use crate::backend::ReadConnection;
use crate::backend::backfill::index_older_rows;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, RootKey};

/// The schema migrations, in order. A store's format number is the count of migrations applied to it. Never change a
/// migration that has been released.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_ledger.sql"),
    include_str!("migrations/002_events_by_action.sql"),
    include_str!("migrations/003_filters.sql"),
    include_str!("migrations/004_journal.sql"),
];
/// The first format that has a journal.
const JOURNAL_FORMAT: usize = 4;
/// The id of the advisory lock that lets only one node at a time create or migrate the tables.
const SETUP_LOCK: i64 = i64::from_be_bytes(*b"trainstp");

/// One connection to a PostgreSQL store, for reading or for writing.
pub(crate) struct Postgres {
    database: Database,
    connection: PostgresConnection,
    /// The key check of the root key that this writer uses. The writer refuses to write if the store's key check
    /// differs, as it does after a key rotation.
    key_check: [u8; 32],
    /// Whether the store is known to have a journal. A reader does not migrate the store, so it may have none yet.
    is_known_to_have_journal: Cell<bool>,
}

impl Postgres {
    pub fn connect(database: &Database) -> Result<Self, StoreError> {
        Ok(Self {
            database: database.clone(),
            connection: PostgresConnection::open(database, |_| {})?,
            key_check: [0; 32],
            is_known_to_have_journal: false.into(),
        })
    }

    pub fn open_reader(database: &Database) -> Result<Self, StoreError> {
        let reader = Self::connect(database)?;
        match reader.format_number()? {
            0 => Err(StoreError::Missing(database.to_string())),
            format => Ok(Self { is_known_to_have_journal: (format >= JOURNAL_FORMAT).into(), ..reader }),
        }
    }

    /// Opens the store for writing, and creates or migrates it if needed. A new store is bound to `key`.
    pub fn open_writer(database: &Database, key: &RootKey) -> Result<(Self, DerivedKeys), StoreError> {
        let (writer, keys) = (Self::connect(database)?, DerivedKeys::derive(key)?);
        writer.begin_setup()?;
        let keys = match writer.key_binding()? {
            Some(binding) => keys.bound_to(&binding)?,
            None => writer.save_key_binding(&keys.key_check, None, &keys.seal_head("")).map(|()| keys)?,
        };
        writer.connection.run("COMMIT")?;
        index_older_rows(&writer, &keys)?;
        Ok((Self { key_check: keys.key_check, ..writer }, keys))
    }

    /// Begins a transaction, takes the setup lock, and applies any migrations that the store lacks.
    fn begin_setup(&self) -> Result<(), StoreError> {
        if self.connection.query_one("SELECT current_setting('server_encoding')", &[])?.try_get::<_, &str>(0)? != "UTF8"
        {
            return Err(StoreError::Unsupported("the database's encoding must be UTF8"));
        }
        self.connection.run(&format!("BEGIN; SELECT pg_advisory_xact_lock({SETUP_LOCK})"))?;
        for (number, sql) in (1..).zip(MIGRATIONS).skip(self.format_number()?) {
            self.connection.migrate(&format!("{sql}; UPDATE trainstop_store SET format = {number}"))?;
        }
        Ok(())
    }

    fn save_key_binding(
        &self,
        check: &[u8; 32],
        lookup_key: Option<&[u8]>,
        head_seal: &[u8],
    ) -> Result<(), StoreError> {
        let sql = "UPDATE trainstop_store SET key_check = $1, lookup_key = $2, head_seal = $3";
        self.connection.query(sql, &[&&check[..], &lookup_key, &head_seal]).map(drop)
    }

    fn has_journal(&self) -> Result<bool, StoreError> {
        if !self.is_known_to_have_journal.get() {
            self.is_known_to_have_journal.set(self.format_number()? >= JOURNAL_FORMAT);
        }
        Ok(self.is_known_to_have_journal.get())
    }

    /// Returns the store's format number, which is 0 if the tables do not exist yet.
    fn format_number(&self) -> Result<usize, StoreError> {
        // The catalogue is queried directly, because the session's cache of table names may be from before another node
        // created the tables.
        let exists =
            "SELECT 1 FROM pg_tables WHERE tablename = 'trainstop_store' AND schemaname = ANY (current_schemas(false))";
        if self.connection.query(exists, &[])?.is_empty() {
            return Ok(0);
        }
        check_format(self.connection.query_one("SELECT format FROM trainstop_store", &[])?.try_get(0)?)
    }
}

fn check_format(format: i32) -> Result<usize, StoreError> {
    let (found, supported) = (format.unsigned_abs(), MIGRATIONS.len() as u32);
    if found > supported { Err(StoreError::Newer { found, supported }) } else { Ok(found as usize) }
}
