//! Implements the writer's transactions on PostgreSQL. `begin` and `commit` each take one network round trip.

use futures_util::future::{join, try_join};
use tokio_postgres::Row;
use trainstop_core::{ActionId, Timestamp};

use super::connection::{PostgresConnection, SqlParams};
use super::{Postgres, check_format, listener};
use crate::backend::{ActionRow, Batch, Ledger, RowKey};
use crate::chain::StoredHead;
use crate::error::StoreError;

/// Starts a transaction and takes the write lock, which is a lock on the only row of `trainstop_store`.
pub(super) const LOCK: &str = "BEGIN; SELECT FROM trainstop_store FOR UPDATE";
/// Reads the end of the audit chain and the store's metadata, and checks that the event `$1` still has the line `$2`.
/// This is a separate statement from `LOCK`, so that it sees the commits that were made while waiting for the lock.
pub(super) const STATE: &str = "
    SELECT last.line, head_seal, (extract(epoch FROM clock_timestamp()) * 1000)::bigint, key_check, format, last.seq,
        $1::bigint IS NULL OR EXISTS (SELECT FROM trainstop_events WHERE seq = $1 AND line = $2), commits
    FROM trainstop_store LEFT JOIN (SELECT * FROM trainstop_events ORDER BY seq DESC LIMIT 1) AS last ON true";
/// Loads many actions and entries at once. An action of more than 64 KiB is returned as empty bytes.
const LOAD: &str = "
    SELECT true, id, CASE WHEN octet_length(sealed) <= 65536 THEN sealed ELSE '' END FROM trainstop_actions WHERE id = ANY ($1)
    UNION ALL SELECT false, key, sealed FROM trainstop_entries WHERE key = ANY ($2)";
/// Writes a whole batch in one statement, and notifies the other nodes. `with_params` supplies the parameters.
const WRITE: &str = "
    WITH actions AS (
        INSERT INTO trainstop_actions
        SELECT * FROM unnest($1::bytea[], $2::text[], $3::bigint[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::bytea[],
            $17::bigint[], $18::bytea[], $19::bytea[], $20::bytea[])
        ON CONFLICT (id) DO UPDATE SET status = excluded.status, due_ms = excluded.due_ms, sealed = excluded.sealed, user_key = excluded.user_key
    ), kinds AS (
        INSERT INTO trainstop_kinds SELECT * FROM unnest($21::text[], $22::text[], $18::bytea[]) ON CONFLICT DO NOTHING
    ), entries AS (
        INSERT INTO trainstop_entries SELECT * FROM unnest($10::bytea[], $11::bytea[], $23::bytea[])
        ON CONFLICT (key) DO UPDATE SET sealed = excluded.sealed, user_key = excluded.user_key
    ), deleted AS (
        DELETE FROM trainstop_entries WHERE key = ANY ($12)
    ), events AS (
        INSERT INTO trainstop_events SELECT * FROM unnest($13::bigint[], $14::text[])
    ), head AS (
        UPDATE trainstop_store SET commits = commits + 1, head_seal = coalesce($15, head_seal)
    )
    SELECT pg_notify('trainstop', $16) WHERE $16 <> ''";

impl Ledger for Postgres {
    fn begin(&mut self) -> Result<StoredHead, StoreError> {
        let was_abandoned = self.connection.server.is_abandoned();
        match self.lock_head() {
            // The server turned out to be read-only. Nothing has been decided yet, so the batch can begin elsewhere.
            Err(_) if !was_abandoned && self.connection.server.is_abandoned() => self.lock_head(),
            head => head,
        }
    }

    fn load_many(&self, wanted: &[RowKey]) -> Result<Vec<(RowKey, Vec<u8>)>, StoreError> {
        let (mut ids, mut keys) = (Vec::<&[u8]>::new(), Vec::<&[u8]>::new());
        for key in wanted {
            match key {
                RowKey::Action(id) => ids.push(id.as_bytes()),
                RowKey::Entry(key) => keys.push(key),
            }
        }
        let found = |row: &Row| {
            let key = if row.try_get(0)? { RowKey::Action(id(row, 1)?) } else { RowKey::Entry(row.try_get(1)?) };
            Ok((key, row.try_get(2)?))
        };
        self.connection.query(LOAD, &[&ids, &keys])?.iter().map(found).collect()
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let (connection, client) = (&self.connection, &self.connection.client);
        let write = connection.prepared(WRITE)?;
        // Both statements are sent together. If the write fails, PostgreSQL treats the COMMIT as a ROLLBACK.
        with_params(batch, |params| {
            connection.wait(async {
                let (written, committed) = join(client.execute(&write, params), client.batch_execute("COMMIT")).await;
                written.and(committed)
            })
        })?;
        self.last_seen_event =
            batch.events.last().map(|(seq, line)| (seq.cast_signed(), line.clone())).or(self.last_seen_event.take());
        Ok(())
    }

    fn latest_time_seen(&self) -> Timestamp {
        // The ledger's clock is the database's, so this machine's clock must not affect it.
        Timestamp::default()
    }

    fn abort(&mut self) {
        // A failure here means that the connection is lost, which also rolls the transaction back.
        drop(self.connection.run("ROLLBACK"));
    }
}

impl Postgres {
    /// Connects again if necessary, takes the write lock, and checks that the store is the one that this writer knows.
    fn lock_head(&mut self) -> Result<StoredHead, StoreError> {
        if !self.connection.is_open() {
            self.connection = PostgresConnection::open(&self.database, |_| {})?;
        }
        let (connection, client) = (&self.connection, &self.connection.client);
        let (read, (seq, line)) =
            (connection.prepared(STATE)?, self.last_seen_event.as_ref().map(|(seq, line)| (seq, line)).unzip());
        let ((), row) =
            connection.wait(try_join(client.batch_execute(LOCK), client.query_one(&read, &[&seq, &line])))?;
        check_format(row.try_get(4)?)?;
        if row.try_get::<_, Option<&[u8]>>(3)? != Some(&self.key_check) {
            return Err(StoreError::WrongKey);
        }
        if !row.try_get::<_, bool>(6)? {
            return Err(StoreError::Unsupported(
                "the database has lost commits; stop every node, and start one with --restored",
            ));
        }
        let tip = stored_head_from(&row)?;
        self.last_seen_event = row.try_get::<_, Option<i64>>(5)?.zip(tip.line.clone());
        Ok(tip)
    }

    /// Writes the batch in the open transaction, without committing.
    pub(super) fn write(&self, batch: &Batch) -> Result<(), StoreError> {
        with_params(batch, |params| self.connection.query(WRITE, params).map(drop))
    }
}

pub(super) fn stored_head_from(row: &Row) -> Result<StoredHead, StoreError> {
    Ok(StoredHead {
        line: row.try_get(0)?,
        seal: row.try_get(1)?,
        now: Timestamp::from_millis(row.try_get(2)?),
        commits: row.try_get::<_, i64>(7)?.cast_unsigned(),
    })
}

pub(super) fn id(row: &Row, column: usize) -> Result<ActionId, StoreError> {
    let bytes = row.try_get::<_, &[u8]>(column)?.try_into();
    bytes.map(ActionId::from_bytes).map_err(|_| StoreError::Database("an action's id is damaged".to_owned()))
}

/// Calls `send` with the parameters of the `WRITE` statement, which takes the batch as one array for each column.
fn with_params<T>(batch: &Batch, send: impl FnOnce(SqlParams<'_>) -> T) -> T {
    fn column<'a, T>(batch: &'a Batch, of: impl Fn(&'a ActionRow) -> T) -> Vec<T> {
        batch.actions.iter().map(of).collect()
    }
    let (kept, deleted): (Vec<_>, Vec<_>) = batch.entries.iter().partition(|row| row.sealed.is_some());
    let (numbers, lines): (Vec<_>, Vec<_>) = batch.events.iter().map(|(seq, line)| (seq.cast_signed(), line)).unzip();
    send(&[
        &column(batch, |row| &row.action.call.id.as_bytes()[..]),
        &column(batch, |row| row.action.status.as_str()),
        &column(batch, ActionRow::due_ms),
        &column(batch, |row| row.action.call.visibility().run),
        &column(batch, |row| row.action.call.visibility().host),
        &column(batch, |row| row.action.call.visibility().tenant),
        &column(batch, |row| row.action.call.visibility().tool),
        &column(batch, |row| row.action.call.visibility().reviewer_role),
        &column(batch, |row| &row.sealed),
        &Vec::from_iter(kept.iter().map(|row| &row.key)),
        &Vec::from_iter(kept.iter().map(|row| &row.sealed)),
        &Vec::from_iter(deleted.iter().map(|row| &row.key)),
        &numbers,
        &lines,
        &batch.head_seal,
        &listener::notification_payload(batch),
        &column(batch, |row| row.indexed.proposed_ms),
        &column(batch, |row| &row.indexed.kind),
        &column(batch, |row| &row.indexed.tenant_key),
        &column(batch, |row| &row.indexed.user_key),
        &column(batch, |row| &row.indexed.agent),
        &column(batch, |row| &row.indexed.tool),
        &Vec::from_iter(kept.iter().map(|row| &row.user_key)),
    ])
}
