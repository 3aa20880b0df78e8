//! Implements the writer's transactions on SQLite.

use rusqlite::blob::ZeroBlob;
use rusqlite::{MAIN_DB, Params, params};
use trainstop_core::Timestamp;

use super::{CommitSignal, Sqlite};
use crate::backend::events::EventRow;
use crate::backend::{
    ActionRow, EntryRow, JournalMark, JournalRow, Ledger, LedgerCommit, RowSource, TableRows, due_ms,
};
use crate::chain::StoredHead;
use crate::clock;
use crate::error::StoreError;

/// The size above which an action goes in the column `large`.
const LARGE_ACTION_BYTES: usize = 64 << 10;

const ADD_ACTION: &str = "
    INSERT INTO actions (id, status, due_ms, run, host, tenant, tool, reviewer_role, sealed, proposed_ms, kind, tenant_key, user_key, large)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
/// Changes a stored action. It names no column of the filters' indexes, because SQLite would then rewrite their pages.
const CHANGE_ACTION: &str = "UPDATE actions SET status = ?, due_ms = ?, sealed = ?, large = ? WHERE id = ?";
const FORGET_USER: &str = "UPDATE actions SET user_key = NULL WHERE id = ? AND user_key IS NOT NULL";
pub(super) const ADD_KIND: &str = "INSERT INTO kinds VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
const PUT_ENTRY: &str = "
    INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET sealed = excluded.sealed, user_key = excluded.user_key";

impl Ledger for Sqlite {
    fn begin(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError> {
        self.run("BEGIN IMMEDIATE", [])?;
        // A command that was open during a rotation of the key must not commit under the old key.
        let mut is_same_key = self.connection.prepare_cached("SELECT 1 FROM store WHERE key_check = ?")?;
        if !is_same_key.exists([&self.key_check])? {
            return Err(StoreError::WrongKey);
        }
        Ok((super::read_stored_head(&self.connection)?, self.journal_from(known)?))
    }

    fn commit(&mut self, commit: &LedgerCommit) -> Result<(), StoreError> {
        if let Some(rows) = &commit.fold {
            self.fold(rows)?;
        }
        let JournalRow { mark, last_seq, events, sealed } = &commit.journal;
        let row = params![mark.number, mark.stamp, last_seq.cast_signed(), events, sealed];
        self.run("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", row)?;
        self.run("UPDATE store SET commits = commits + 1, head_seal = coalesce(?, head_seal)", [&commit.head_seal])?;
        self.run("COMMIT", [])?;
        self.signal.as_ref().map_or(Ok(()), CommitSignal::announce)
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
    /// Empties the journal and writes the rows, in the open transaction.
    pub(super) fn fold(&self, rows: &TableRows) -> Result<(), StoreError> {
        // The journal goes first, so that the tables reuse its pages.
        self.run("DELETE FROM journal", [])?;
        rows.actions.iter().try_for_each(|row| self.put_action(row))?;
        for EntryRow { key, sealed, user_key } in &rows.entries {
            match sealed {
                Some(sealed) => self.run(PUT_ENTRY, params![key, sealed, user_key])?,
                None => self.run("DELETE FROM entries WHERE key = ?", [key])?,
            }
        }
        for EventRow { seq, line, earlier } in &rows.events {
            self.run("INSERT INTO events VALUES (?, ?, ?)", params![seq.cast_signed(), line, earlier])?;
        }
        Ok(())
    }

    fn put_action(&self, ActionRow { action, sealed, indexed }: &ActionRow) -> Result<(), StoreError> {
        let (id, status, due) = (action.call.id.as_bytes(), action.status.as_str(), due_ms(action));
        // SQLite would copy a large value twice, so the row only gets room for it, which is filled afterwards.
        let room = (sealed.len() > LARGE_ACTION_BYTES).then_some(ZeroBlob(sealed.len() as u64));
        let small = if room.is_some() { &[][..] } else { sealed };
        if self.connection.prepare_cached(CHANGE_ACTION)?.execute(params![status, due, small, room, id])? == 0 {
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
                    small,
                    indexed.proposed_ms,
                    indexed.kind,
                    indexed.tenant_key,
                    indexed.user_key,
                    room
                ],
            )?;
        } else if action.is_erased {
            self.run(FORGET_USER, [id])?;
        }
        if room.is_some() {
            let row = self.connection.query_row("SELECT rowid FROM actions WHERE id = ?", [id], |row| row.get(0))?;
            let mut blob = self.connection.blob_open(MAIN_DB, c"actions", c"large", row, false)?;
            blob.write_at(sealed, 0)?;
            blob.close()?;
        }
        Ok(())
    }

    pub(super) fn run(&self, sql: &str, params: impl Params) -> Result<(), StoreError> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}
