//! Implements the writer's transactions on PostgreSQL. `begin` and `commit` each take one network round trip.

use futures_util::future::{join3, try_join, try_join3};
use tokio_postgres::{Row, Statement};
use trainstop_core::{ActionId, Timestamp};

use super::connection::{PostgresConnection, SqlParams};
use super::query::{JOURNAL, journal_rows};
use super::{Postgres, check_format, listener};
use crate::backend::{ActionRow, JournalMark, JournalRow, Ledger, LedgerCommit, RowKey, TableRows, due_ms};
use crate::chain::StoredHead;
use crate::error::StoreError;

/// Starts a transaction and takes the write lock, which is a lock on the only row of `trainstop_store`.
pub(super) const LOCK: &str = "BEGIN; SELECT FROM trainstop_store FOR UPDATE";
/// Reads the end of the audit chain and the store's metadata.
/// This is a separate statement from `LOCK`, so that it sees the commits that were made while waiting for the lock.
pub(super) const STATE: &str = "
    SELECT last.line, head_seal, (extract(epoch FROM clock_timestamp()) * 1000)::bigint, key_check, format, commits
    FROM trainstop_store LEFT JOIN (SELECT line FROM trainstop_events ORDER BY seq DESC LIMIT 1) AS last ON true";
/// Loads many actions and entries at once. An action of more than 64 KiB is returned as empty bytes.
const LOAD: &str = "
    SELECT true, id, CASE WHEN octet_length(sealed) <= 65536 THEN sealed ELSE '' END FROM trainstop_actions WHERE id = ANY ($1)
    UNION ALL SELECT false, key, sealed FROM trainstop_entries WHERE key = ANY ($2)";
/// Writes rows to all the tables in one statement. `with_params` supplies the parameters.
const WRITE: &str = "
    WITH actions AS (
        INSERT INTO trainstop_actions
        SELECT * FROM unnest($1::bytea[], $2::text[], $3::bigint[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::bytea[],
            $16::bigint[], $17::bytea[], $18::bytea[], $19::bytea[])
        ON CONFLICT (id) DO UPDATE SET status = excluded.status, due_ms = excluded.due_ms, sealed = excluded.sealed, user_key = excluded.user_key
    ), kinds AS (
        INSERT INTO trainstop_kinds SELECT * FROM unnest($20::text[], $21::text[], $17::bytea[]) ON CONFLICT DO NOTHING
    ), entries AS (
        INSERT INTO trainstop_entries SELECT * FROM unnest($10::bytea[], $11::bytea[], $22::bytea[])
        ON CONFLICT (key) DO UPDATE SET sealed = excluded.sealed, user_key = excluded.user_key
    ), deleted AS (
        DELETE FROM trainstop_entries WHERE key = ANY ($12)
    )
    INSERT INTO trainstop_events SELECT * FROM unnest($13::bigint[], $14::text[], $15::bytea[])";
pub(super) const EMPTY_JOURNAL: &str = "DELETE FROM trainstop_journal WHERE number >= 0";
/// Appends a row to the journal, and notifies the other nodes.
const APPEND: &str = "
    WITH journal AS (
        INSERT INTO trainstop_journal VALUES ($1, $2, $3, $4, $5)
    ), head AS (
        UPDATE trainstop_store SET commits = commits + 1, head_seal = coalesce($6, head_seal)
    )
    SELECT pg_notify('trainstop', $7) WHERE $7 <> ''";

impl Ledger for Postgres {
    fn begin(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError> {
        let was_abandoned = self.connection.server.is_abandoned();
        match self.lock_head(known) {
            // The server turned out to be read-only. Nothing has been decided yet, so the batch can begin elsewhere.
            Err(_) if !was_abandoned && self.connection.server.is_abandoned() => self.lock_head(known),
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

    fn commit(&mut self, commit: &LedgerCommit) -> Result<(), StoreError> {
        let (connection, client) = (&self.connection, &self.connection.client);
        let JournalRow { mark, last_seq, events, sealed } = &commit.journal;
        let (last_seq, notice) = (last_seq.cast_signed(), listener::notification_payload(&commit.awaited));
        let row: SqlParams<'_> = &[&mark.number, &mark.stamp, &last_seq, events, sealed, &commit.head_seal, &notice];
        let append = connection.prepared(APPEND)?;
        // The statements are sent together. If one fails, PostgreSQL treats the COMMIT as a ROLLBACK.
        let send = |fold: Option<(Statement, SqlParams<'_>)>| {
            let folding = async {
                let Some((write, rows)) = &fold else { return Ok(()) };
                try_join(client.batch_execute(EMPTY_JOURNAL), client.execute(write, rows)).await.map(drop)
            };
            connection.wait(async {
                let (folded, appended, committed) =
                    join3(folding, client.execute(&append, row), client.batch_execute("COMMIT")).await;
                folded.and(appended).and(committed)
            })
        };
        let Some(rows) = &commit.fold else { return send(None) };
        let write = connection.prepared(WRITE)?;
        with_params(rows, |params| send(Some((write, params))))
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
    fn lock_head(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError> {
        if !self.connection.is_open() {
            self.connection = PostgresConnection::open(&self.database, |_| {})?;
        }
        let (connection, client) = (&self.connection, &self.connection.client);
        let (state, journal) = (connection.prepared(STATE)?, connection.prepared(JOURNAL)?);
        let (number, stamp) = known.map(|mark| (mark.number, mark.stamp)).unzip();
        let ((), row, journal) = connection.wait(try_join3(
            client.batch_execute(LOCK),
            client.query_one(&state, &[]),
            client.query(&journal, &[&number, &stamp]),
        ))?;
        check_format(row.try_get(4)?)?;
        if row.try_get::<_, Option<&[u8]>>(3)? != Some(&self.key_check) {
            return Err(StoreError::WrongKey);
        }
        Ok((stored_head_from(&row)?, journal_rows(&journal)?))
    }

    /// Writes the rows in the open transaction, without committing.
    pub(super) fn write(&self, rows: &TableRows) -> Result<(), StoreError> {
        with_params(rows, |params| self.connection.query(WRITE, params).map(drop))
    }
}

pub(super) fn stored_head_from(row: &Row) -> Result<StoredHead, StoreError> {
    Ok(StoredHead {
        line: row.try_get(0)?,
        seal: row.try_get(1)?,
        now: Timestamp::from_millis(row.try_get(2)?),
        commits: row.try_get::<_, i64>(5)?.cast_unsigned(),
    })
}

pub(super) fn id(row: &Row, column: usize) -> Result<ActionId, StoreError> {
    let bytes = row.try_get::<_, &[u8]>(column)?.try_into();
    bytes.map(ActionId::from_bytes).map_err(|_| StoreError::Database("an action's id is damaged".to_owned()))
}

/// Calls `send` with the parameters of the `WRITE` statement, which takes the rows as one array for each column.
fn with_params<T>(rows: &TableRows, send: impl FnOnce(SqlParams<'_>) -> T) -> T {
    fn column<'a, T>(rows: &'a TableRows, of: impl Fn(&'a ActionRow) -> T) -> Vec<T> {
        rows.actions.iter().map(of).collect()
    }
    let (kept, deleted): (Vec<_>, Vec<_>) = rows.entries.iter().partition(|row| row.sealed.is_some());
    send(&[
        &column(rows, |row| &row.action.call.id.as_bytes()[..]),
        &column(rows, |row| row.action.status.as_str()),
        &column(rows, |row| due_ms(&row.action)),
        &column(rows, |row| row.action.call.visibility().run),
        &column(rows, |row| row.action.call.visibility().host),
        &column(rows, |row| row.action.call.visibility().tenant),
        &column(rows, |row| row.action.call.visibility().tool),
        &column(rows, |row| row.action.call.visibility().reviewer_role),
        &column(rows, |row| &row.sealed),
        &Vec::from_iter(kept.iter().map(|row| &row.key)),
        &Vec::from_iter(kept.iter().map(|row| &row.sealed)),
        &Vec::from_iter(deleted.iter().map(|row| &row.key)),
        &Vec::from_iter(rows.events.iter().map(|row| row.seq.cast_signed())),
        &Vec::from_iter(rows.events.iter().map(|row| &row.line)),
        &Vec::from_iter(rows.events.iter().map(|row| &row.earlier)),
        &column(rows, |row| row.indexed.proposed_ms),
        &column(rows, |row| &row.indexed.kind),
        &column(rows, |row| &row.indexed.tenant_key),
        &column(rows, |row| &row.indexed.user_key),
        &column(rows, |row| &row.indexed.agent),
        &column(rows, |row| &row.indexed.tool),
        &Vec::from_iter(kept.iter().map(|row| &row.user_key)),
    ])
}
