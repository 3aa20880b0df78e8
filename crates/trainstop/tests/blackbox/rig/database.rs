//! Runs the tests on PostgreSQL when `TRAINSTOP_TEST_DATABASE` is set. Each gate then gets its own schema in that
//! database.

use std::cell::Cell;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use trainstop_store::{Database, Location, ReadOnlyStore, RootKey};

thread_local!(static NEEDS_SQLITE: Cell<bool> = const { Cell::new(false) });

#[derive(Clone)]
pub struct Schema {
    server: String,
    name: String,
}

/// Makes the current test's gates use SQLite, even when the other tests use PostgreSQL. Call it in a test of SQLite's
/// files, or of what a single server does at startup.
pub fn require_sqlite() {
    NEEDS_SQLITE.set(true);
}

impl Schema {
    pub fn create_if_configured() -> Option<Self> {
        let server = std::env::var("TRAINSTOP_TEST_DATABASE").ok().filter(|_| !NEEDS_SQLITE.get())?;
        let schema = Self { server, name: format!("test_{}", uuid::Uuid::new_v4().simple()) };
        schema.execute(&format!("CREATE SCHEMA {}", schema.name));
        Some(schema)
    }

    pub fn environment(&self) -> [(&str, String); 2] {
        [("TRAINSTOP_DATABASE", self.url()), ("TRAINSTOP_KEY", STANDARD.encode(&self.name["test_".len()..]))]
    }

    pub fn open_store(&self) -> ReadOnlyStore {
        let [(_, url), (_, key)] = self.environment();
        let location = Location::Database(Database::parse(&url).unwrap());
        ReadOnlyStore::open(&location, Some(&RootKey::parse(&key, "").unwrap())).unwrap()
    }

    /// Runs SQL that uses the SQLite table names, adding the `trainstop_` prefix that the tables have on PostgreSQL.
    pub fn execute(&self, sql: &str) {
        let prefix = |sql: String, table| sql.replace(&format!(" {table}"), &format!(" trainstop_{table}"));
        let sql = ["actions", "entries", "events", "store"].into_iter().fold(sql.to_owned(), prefix);
        run(Command::new("psql").args([&self.url(), "--no-psqlrc", "--command", &sql]));
    }

    /// Returns a dump of every row. Printable bytes in binary columns stay readable, so that a test can search them.
    pub fn dump(&self) -> String {
        run(Command::new("pg_dump")
            .args([&self.server, "--schema", &self.name])
            .env("PGOPTIONS", "-c bytea_output=escape"))
    }

    fn url(&self) -> String {
        format!("{}&options=-csearch_path%3D{}", self.server, self.name)
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
