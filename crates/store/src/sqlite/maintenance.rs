//! Implements the operations on a whole SQLite store: backup, the marks on a copy, and re-encryption under a new key.

use std::path::Path;

use rusqlite::{Connection, Transaction, TransactionBehavior, params};

use super::Sqlite;
use crate::backend::events::event_rows_of;
use crate::backend::{EntryRow, TableRows};
use crate::error::StoreError;
use crate::journal::tail::unfolded_rows;
use crate::keys::DerivedKeys;

const ROWS_PER_QUERY: u32 = 16;
/// The `application_id` of a backup. It remains until a gate has started on the backup and made its open actions
/// `unknown`.
const BACKUP_MARK: i32 = i32::from_be_bytes(*b"tsbk");
/// The `application_id` of a store that has been migrated to PostgreSQL. Such a store is treated as a backup too.
const MIGRATED_MARK: i32 = i32::from_be_bytes(*b"tsmg");

impl Sqlite {
    /// Copies a consistent snapshot of the database to `path`, which must be an empty file, and marks the copy as a
    /// backup. The writer may keep committing meanwhile.
    pub fn copy_to(&self, path: &Path) -> Result<(), StoreError> {
        self.connection.execute("VACUUM INTO ?", [path.to_string_lossy()])?;
        Ok(Connection::open(path)?.pragma_update(None, "application_id", BACKUP_MARK)?)
    }

    pub fn is_backup(&self) -> Result<bool, StoreError> {
        Ok([BACKUP_MARK, MIGRATED_MARK].contains(&self.mark()?))
    }

    pub fn is_migrated(&self) -> Result<bool, StoreError> {
        Ok(self.mark()? == MIGRATED_MARK)
    }

    fn mark(&self) -> Result<i32, StoreError> {
        Ok(self.connection.pragma_query_value(None, "application_id", |row| row.get(0))?)
    }

    pub fn mark_as_migrated(&self) -> Result<(), StoreError> {
        Ok(self.connection.pragma_update(None, "application_id", MIGRATED_MARK)?)
    }

    /// Returns one page of the entries after `key`, still sealed.
    pub fn entries_after(&self, key: &[u8]) -> Result<Vec<EntryRow>, StoreError> {
        let mut page = self
            .connection
            .prepare_cached("SELECT key, sealed, user_key FROM entries WHERE key > ? ORDER BY key LIMIT 256")?;
        let rows =
            page.query_map([key], |row| Ok(EntryRow { key: row.get(0)?, sealed: row.get(1)?, user_key: row.get(2)? }))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn mark_restored(&self) -> Result<(), StoreError> {
        Ok(self.connection.pragma_update(None, "application_id", 0)?)
    }

    /// Folds the journal, re-encrypts every row with the `new` keys, and records the rotation in the audit chain, all in
    /// one transaction.
    pub fn reseal(&self, old: &DerivedKeys, new: &DerivedKeys) -> Result<(), StoreError> {
        let change = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        self.fold(&unfolded_rows(self, old)?)?;
        for (table, key, column) in
            [("actions", "id", "sealed"), ("actions", "id", "large"), ("entries", "key", "sealed")]
        {
            // An action's `sealed` is empty if its `large` is set.
            let mut page = change.prepare(&format!(
                "SELECT {key}, {column} FROM {table} WHERE {key} > ? AND length({column}) > 0 ORDER BY {key} LIMIT {ROWS_PER_QUERY}"
            ))?;
            let mut put = change.prepare(&format!("UPDATE {table} SET {column} = ? WHERE {key} = ?"))?;
            let mut after = Vec::<u8>::new();
            loop {
                let rows: Vec<(Vec<u8>, Vec<u8>)> =
                    page.query_map([&after], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
                let Some((last, _)) = rows.last() else { break };
                after.clone_from(last);
                for (row, sealed) in rows {
                    put.execute(params![new.seal(&row, old.unseal(&row, sealed)?)?, row])?;
                }
            }
        }
        change.execute(
            "UPDATE store SET key_check = ?, lookup_key = ?, commits = 0",
            params![new.key_check, old.seal_lookup_key_with(new)?],
        )?;

        let events = super::read_stored_head(&change)?.key_rotation_events(old, new)?;
        self.fold(&TableRows { events: event_rows_of(&events), ..TableRows::default() })?;
        change
            .execute("UPDATE store SET head_seal = ?", [new.seal_head(events.last().map_or("", |last| &last.line))])?;
        Ok(change.commit()?)
    }
}
