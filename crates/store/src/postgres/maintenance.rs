//! Implements the operations on a whole PostgreSQL store: import from SQLite, and re-encryption under a new key. Each
//! operation is one transaction.

use trainstop_core::Records;

use super::Postgres;
use super::ledger::{EMPTY_JOURNAL, LOCK};
use crate::backend::backfill::Backfill;
use crate::backend::events::event_rows_of;
use crate::backend::rows::{UnsealedRecords, seal_action};
use crate::backend::{ReadConnection, RowSource, Scan, TableRows};
use crate::error::StoreError;
use crate::journal::events::EVENTS_PER_QUERY;
use crate::journal::tail::unfolded_rows;
use crate::keys::DerivedKeys;
use crate::sqlite::Sqlite;

const ROWS_PER_QUERY: u32 = 32;
const PATIENT: &str = "SET LOCAL idle_in_transaction_session_timeout = '5min'";

impl Postgres {
    /// Copies every row of a SQLite store into this database, which must not hold a store yet. `before_commit` runs
    /// after the copy, and an error from it cancels the import.
    pub fn import(
        &self,
        from: &Sqlite,
        keys: &DerivedKeys,
        before_commit: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.begin_setup()?;
        self.connection.run(PATIENT)?;
        if self.key_binding()?.is_some() {
            return Err(StoreError::Unsupported(
                "that database has a store already; migrate into one that no gate has opened",
            ));
        }
        let (records, mut scan) =
            (UnsealedRecords { rows: from, keys }, Scan { oldest_first: true, ..Scan::default() });
        loop {
            let mut ids = Vec::new();
            scan.cursor = from.scan(scan, keys, ROWS_PER_QUERY, &mut |id, _| {
                ids.push(id);
                true
            })?;
            let actions = ids
                .into_iter()
                .filter_map(|id| records.action(id).transpose())
                .map(|action| seal_action(keys, action?.into()));
            self.write(&TableRows { actions: actions.collect::<Result<_, _>>()?, ..TableRows::default() })?;
            if scan.cursor.is_none() {
                break;
            }
        }
        let mut entries = from.entries_after(&[])?;
        while let Some(last) = entries.last() {
            let next = from.entries_after(&last.key)?;
            self.write(&TableRows { entries: std::mem::replace(&mut entries, next), ..TableRows::default() })?;
        }
        let mut done = 0;
        while let events = from.event_rows(done, EVENTS_PER_QUERY)?
            && !events.is_empty()
        {
            for row in &events {
                if row.clone().into_lines()?.first().map(|(seq, _)| *seq) != Some(done + 1) {
                    let missing = "events are missing; run `trainstop audit verify` for details";
                    return Err(StoreError::Database(missing.to_owned()));
                }
                done = row.seq;
            }
            self.write(&TableRows { events, ..TableRows::default() })?;
        }
        self.write(&unfolded_rows(from, keys)?)?;
        let lookup_key = from.key_binding()?.and_then(|binding| binding.lookup_key);
        self.save_key_binding(&keys.key_check, lookup_key.as_deref(), &from.stored_head()?.seal.unwrap_or_default())?;
        self.mark_indexed()?;
        before_commit()?;
        self.connection.run("COMMIT")
    }

    /// Folds the journal, re-encrypts every row with the `new` keys, and records the rotation in the audit chain. A node
    /// that is still running with the old key detects the change, and refuses to write.
    pub fn reseal(&self, old: &DerivedKeys, new: &DerivedKeys) -> Result<(), StoreError> {
        self.connection.run(&format!("{LOCK}; {PATIENT}"))?;
        self.write(&unfolded_rows(self, old)?)?;
        self.connection.run(&format!("{EMPTY_JOURNAL}; UPDATE trainstop_store SET commits = 0"))?;
        for (table, key) in [("trainstop_actions", "id"), ("trainstop_entries", "key")] {
            let page =
                format!("SELECT {key}, sealed FROM {table} WHERE {key} > $1 ORDER BY {key} LIMIT {ROWS_PER_QUERY}");
            let put = format!(
                "UPDATE {table} SET sealed = ($2::bytea[])[array_position($1::bytea[], {key})] WHERE {key} = ANY ($1::bytea[])"
            );
            let mut after = Vec::<u8>::new();
            loop {
                let resealed = self.connection.query(&page, &[&after])?.into_iter().map(|row| {
                    let name: Vec<u8> = row.try_get(0)?;
                    Ok((new.seal(&name, old.unseal(&name, row.try_get(1)?)?)?, name))
                });
                let (values, mut names): (Vec<_>, Vec<_>) = resealed.collect::<Result<_, StoreError>>()?;
                self.connection.query(&put, &[&names, &values])?;
                let Some(last) = names.pop() else { break };
                after = last;
            }
        }
        let events = self.stored_head()?.key_rotation_events(old, new)?;
        let seal = new.seal_head(events.last().map_or("", |last| &last.line));
        self.write(&TableRows { events: event_rows_of(&events), ..TableRows::default() })?;
        self.save_key_binding(&new.key_check, Some(&old.seal_lookup_key_with(new)?), &seal)?;
        self.connection.run("COMMIT")
    }
}
