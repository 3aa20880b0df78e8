//! Implements the queries that fill the filters' columns of older rows on PostgreSQL.

use trainstop_core::ActionId;

use super::Postgres;
use super::connection::SqlParams;
use super::ledger::{LOCK, id};
use crate::backend::ReadConnection;
use crate::backend::backfill::{Backfill, UnindexedRun};
use crate::backend::scan::IndexedColumns;
use crate::error::StoreError;

const INDEX_ACTIONS: &str = "
    WITH kinds AS (
        INSERT INTO trainstop_kinds SELECT * FROM unnest($6::text[], $7::text[], $3::bytea[]) ON CONFLICT DO NOTHING
    )
    UPDATE trainstop_actions AS stored SET proposed_ms = given.proposed_ms, kind = given.kind, tenant_key = given.tenant_key, user_key = given.user_key
    FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bytea[], $5::bytea[]) AS given (id, proposed_ms, kind, tenant_key, user_key)
    WHERE stored.id = ANY ($1) AND stored.id = given.id AND stored.kind IS NULL";
const INDEX_RUNS: &str = "
    UPDATE trainstop_entries AS stored SET user_key = given.user_key
    FROM unnest($1::bytea[], $2::bytea[], $3::bytea[]) AS given (key, sealed, user_key)
    WHERE stored.key = ANY ($1) AND stored.key = given.key AND stored.sealed = given.sealed";

impl Backfill for Postgres {
    fn is_indexed(&self) -> Result<bool, StoreError> {
        Ok(self.connection.query_one("SELECT is_indexed FROM trainstop_store", &[])?.try_get(0)?)
    }

    fn unindexed_action_count(&self) -> Result<u64, StoreError> {
        // Counting a large table could take longer than a query may, so this is the planner's estimate.
        Ok(self.row_counts()?.0)
    }

    fn unindexed_actions(&self, after: &[u8], limit: u32) -> Result<Vec<ActionId>, StoreError> {
        let sql = "SELECT id FROM trainstop_actions WHERE id > $1 AND kind IS NULL ORDER BY id LIMIT $2";
        self.connection.query(sql, &[&after, &i64::from(limit)])?.iter().map(|row| id(row, 0)).collect()
    }

    fn index_actions(&self, actions: &[(ActionId, IndexedColumns)]) -> Result<(), StoreError> {
        let columns = || actions.iter().map(|(_, columns)| columns);
        self.write_under_lock(
            INDEX_ACTIONS,
            &[
                &Vec::from_iter(actions.iter().map(|(id, _)| &id.as_bytes()[..])),
                &Vec::from_iter(columns().map(|it| it.proposed_ms)),
                &Vec::from_iter(columns().map(|it| &it.kind)),
                &Vec::from_iter(columns().map(|it| &it.tenant_key)),
                &Vec::from_iter(columns().map(|it| &it.user_key)),
                &Vec::from_iter(columns().map(|it| &it.agent)),
                &Vec::from_iter(columns().map(|it| &it.tool)),
            ],
        )
    }

    fn unindexed_entries(&self, after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError> {
        let sql = "SELECT key FROM trainstop_entries WHERE key > $1 AND user_key IS NULL ORDER BY key LIMIT $2";
        self.connection.query(sql, &[&after, &i64::from(limit)])?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    fn index_runs(&self, runs: &[UnindexedRun]) -> Result<(), StoreError> {
        self.write_under_lock(
            INDEX_RUNS,
            &[
                &Vec::from_iter(runs.iter().map(|run| &run.key)),
                &Vec::from_iter(runs.iter().map(|run| &run.sealed)),
                &Vec::from_iter(runs.iter().map(|run| &run.user_key)),
            ],
        )
    }

    fn mark_indexed(&self) -> Result<(), StoreError> {
        self.connection.run("UPDATE trainstop_store SET is_indexed = true")
    }
}

impl Postgres {
    /// Commits one statement under the write lock, so that two nodes which start together cannot deadlock.
    fn write_under_lock(&self, sql: &str, params: SqlParams<'_>) -> Result<(), StoreError> {
        self.connection.run(LOCK)?;
        self.connection.query(sql, params)?;
        self.connection.run("COMMIT")
    }
}
