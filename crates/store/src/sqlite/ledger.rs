//! Implements the writer's transactions on SQLite.

use rusqlite::{Params, params};
use trainstop_core::Timestamp;

use super::Sqlite;
use crate::backend::{ActionRow, Batch, EntryRow, Ledger};
use crate::chain::StoredHead;
use crate::clock;
use crate::error::StoreError;

const ADD_ACTION: &str = "
    INSERT INTO actions (id, status, due_ms, run, host, tenant, tool, reviewer_role, sealed, proposed_ms, kind, tenant_key, user_key)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
/// Changes a stored action. It names no column of the filters' indexes, because SQLite would then rewrite their pages.
const CHANGE_ACTION: &str = "UPDATE actions SET status = ?, due_ms = ?, sealed = ? WHERE id = ?";
const FORGET_USER: &str = "UPDATE actions SET user_key = NULL WHERE id = ? AND user_key IS NOT NULL";
pub(super) const ADD_KIND: &str = "INSERT INTO kinds VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
const PUT_ENTRY: &str = "
    INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET sealed = excluded.sealed, user_key = excluded.user_key";

impl Ledger for Sqlite {
    fn begin(&mut self) -> Result<StoredHead, StoreError> {
        self.run("BEGIN IMMEDIATE", [])?;
        super::read_stored_head(&self.connection)
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        batch.actions.iter().try_for_each(|row| self.put_action(row))?;
        for EntryRow { key, sealed, user_key } in &batch.entries {
            match sealed {
                Some(sealed) => self.run(PUT_ENTRY, params![key, sealed, user_key])?,
                None => self.run("DELETE FROM entries WHERE key = ?", [key])?,
            }
        }
        for (seq, line) in &batch.events {
            self.run("INSERT INTO events VALUES (?, ?)", params![seq.cast_signed(), line])?;
        }
        // The `probes` column is the count of commits. Raising it also makes every commit write to disk, even for an
        // empty batch.
        self.run("UPDATE store SET probes = probes + 1, head_seal = coalesce(?, head_seal)", [&batch.head_seal])?;
        self.run("COMMIT", [])
    }

    fn latest_time_seen(&self) -> Timestamp {
        clock::now()
    }

    fn abort(&mut self) {
        if !self.connection.is_autocommit() {
            // If the rollback fails, the next `begin` fails too, and the writer then calls this method again.
            drop(self.run("ROLLBACK", []));
        }
    }
}

impl Sqlite {
    fn put_action(&self, row: &ActionRow) -> Result<(), StoreError> {
        let ActionRow { action, sealed, indexed } = row;
        let (id, status, due) = (action.call.id.as_bytes(), action.status.as_str(), row.due_ms());
        if self.connection.prepare_cached(CHANGE_ACTION)?.execute(params![status, due, sealed, id])? > 0 {
            return if action.is_erased { self.run(FORGET_USER, [id]) } else { Ok(()) };
        }
        let who = action.call.visibility();
        self.run(ADD_KIND, params![indexed.agent, indexed.tool, indexed.kind])?;
        self.run(
            ADD_ACTION,
            params![
                id,
                status,
                due,
                who.run,
                who.host,
                who.tenant,
                who.tool,
                who.reviewer_role,
                sealed,
                indexed.proposed_ms,
                indexed.kind,
                indexed.tenant_key,
                indexed.user_key
            ],
        )
    }

    pub(super) fn run(&self, sql: &str, params: impl Params) -> Result<(), StoreError> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}
