//! Implements the queries that fill the filters' columns of older rows on SQLite.

use rusqlite::{Transaction, TransactionBehavior, params};
use trainstop_core::ActionId;

use super::Sqlite;
use super::ledger::ADD_KIND;
use crate::backend::backfill::{Backfill, UnindexedRun};
use crate::backend::scan::IndexedColumns;
use crate::error::StoreError;

impl Backfill for Sqlite {
    fn is_indexed(&self) -> Result<bool, StoreError> {
        Ok(self.connection.query_row("SELECT is_indexed FROM store", [], |row| row.get(0))?)
    }

    fn unindexed_action_count(&self) -> Result<u64, StoreError> {
        let sql = "SELECT (SELECT count(*) FROM actions) - (SELECT count(*) FROM actions WHERE kind IS NOT NULL)";
        Ok(self.connection.query_row(sql, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    fn unindexed_actions(&self, after: &[u8], limit: u32) -> Result<Vec<ActionId>, StoreError> {
        let sql = "SELECT id FROM actions WHERE id > ? AND kind IS NULL ORDER BY id LIMIT ?";
        let mut page = self.connection.prepare_cached(sql)?;
        let ids = page.query_map(params![after, limit], |row| row.get(0).map(ActionId::from_bytes))?;
        Ok(ids.collect::<Result<_, _>>()?)
    }

    fn index_actions(&self, actions: &[(ActionId, IndexedColumns)]) -> Result<(), StoreError> {
        let sql =
            "UPDATE actions SET proposed_ms = ?, kind = ?, tenant_key = ?, user_key = ? WHERE id = ? AND kind IS NULL";
        let change = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        for (id, IndexedColumns { proposed_ms, agent, tool, kind, tenant_key, user_key }) in actions {
            self.run(ADD_KIND, params![agent, tool, kind])?;
            self.run(sql, params![proposed_ms, kind, tenant_key, user_key, id.as_bytes()])?;
        }
        Ok(change.commit()?)
    }

    fn unindexed_entries(&self, after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError> {
        let sql = "SELECT key FROM entries WHERE key > ? AND user_key IS NULL ORDER BY key LIMIT ?";
        let mut page = self.connection.prepare_cached(sql)?;
        Ok(page.query_map(params![after, limit], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn index_runs(&self, runs: &[UnindexedRun]) -> Result<(), StoreError> {
        let change = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        for UnindexedRun { key, sealed, user_key } in runs {
            self.run("UPDATE entries SET user_key = ? WHERE key = ? AND sealed = ?", [user_key, key, sealed])?;
        }
        Ok(change.commit()?)
    }

    fn mark_indexed(&self) -> Result<(), StoreError> {
        self.run("UPDATE store SET is_indexed = 1", [])
    }
}
