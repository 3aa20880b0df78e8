//! Implements lookups by key and list queries on PostgreSQL.

use std::collections::HashMap;

use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use trainstop_core::model::call::ActionVisibility;
use trainstop_core::{ActionId, Timestamp};

use super::Postgres;
use super::ledger::{id, stored_head_from};
use crate::backend::events::EventRow;
use crate::backend::scan::{ScanIndex, ScanQuery, ScanValue};
use crate::backend::{DueAction, JournalMark, JournalRow, Ledger, ReadConnection, RowKey, RowSource, Scan};
use crate::chain::StoredHead;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, KeyBinding};

/// The number of rows in a scan's first fetch, which is enough for most lists. Each further fetch is four times as
/// large, up to `MAX_FETCH_ROWS`.
const FIRST_FETCH_ROWS: u32 = 128;
const MAX_FETCH_ROWS: u32 = 8192;

pub(super) const JOURNAL: &str = "
    SELECT number, stamp, last_seq, CASE WHEN is_known THEN '' ELSE events END, CASE WHEN is_known THEN '' ELSE sealed END
    FROM (SELECT *, number = $1 AND stamp = $2 AS is_known FROM trainstop_journal) AS journal
    WHERE number >= coalesce((SELECT number FROM trainstop_journal WHERE number = $1 AND stamp = $2), 0) ORDER BY number";

impl RowSource for Postgres {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        self.load_sealed("SELECT sealed FROM trainstop_actions WHERE id = $1", id.as_bytes())
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.load_sealed("SELECT sealed FROM trainstop_entries WHERE key = $1", key)
    }

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        if !self.has_journal()? {
            return Ok(Vec::new());
        }
        let (number, stamp) = known.map(|mark| (mark.number, mark.stamp)).unzip();
        journal_rows(&self.connection.query(JOURNAL, &[&number, &stamp])?)
    }

    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError> {
        let earlier = if self.has_journal()? { "earlier" } else { "NULL::bytea" };
        let sql = format!(
            "SELECT seq, line, {earlier} FROM trainstop_events
            WHERE seq > $1 AND seq <= (SELECT min(seq) FROM trainstop_events WHERE seq > $1) + $2 ORDER BY seq"
        );
        let row = |row: &Row| {
            Ok(EventRow {
                seq: row.try_get::<_, i64>(0)?.unsigned_abs(),
                line: row.try_get(1)?,
                earlier: row.try_get(2)?,
            })
        };
        self.connection.query(&sql, &[&seq.cast_signed(), &i64::from(count)])?.iter().map(row).collect()
    }
}

impl ReadConnection for Postgres {
    fn hold_snapshot(&self, is_held: bool) -> Result<(), StoreError> {
        if is_held {
            // The idle timeout is raised because indexing a run's evidence can take a while between two loads. That is
            // safe, since this transaction does not hold the write lock.
            self.connection.queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '60s'");
        } else {
            self.connection.queue("COMMIT");
            self.connection.poll_briefly();
        }
        Ok(())
    }

    fn preload_actions(&self, ids: &[ActionId]) -> Result<HashMap<RowKey, Vec<u8>>, StoreError> {
        let rows = self.load_many(&Vec::from_iter(ids.iter().copied().map(RowKey::Action)))?;
        Ok(rows.into_iter().filter(|(_, sealed)| !sealed.is_empty()).collect())
    }

    fn scan(
        &self,
        scan: Scan<'_>,
        keys: &DerivedKeys,
        max_rows: u32,
        each: &mut dyn FnMut(ActionId, ActionVisibility<'_>) -> bool,
    ) -> Result<Option<ActionId>, StoreError> {
        let (sql, values) = scan_statement(scan, keys);
        // PostgreSQL rejects text that contains a NUL character, and no stored name has one.
        if values.iter().any(|value| matches!(value, ScanValue::Text(text) if text.contains('\0'))) {
            return Ok(None);
        }
        let (mut start, mut seen, mut wanted) = (scan.id_range().0, 0, FIRST_FETCH_ROWS);
        loop {
            let (from, limit) = (&start[..], i64::from(wanted.min(max_rows - seen)));
            let mut params: Vec<&(dyn ToSql + Sync)> = vec![&from, &limit];
            params.extend(values.iter().map(as_parameter));
            let rows = self.connection.query(&sql, &params)?;
            for row in &rows {
                let (id, status) = (id(row, 0)?, row.try_get::<_, &str>(1)?);
                seen += 1;
                start = *id.as_bytes();
                let is_enough = scan.status.is_none_or(|wanted| status == wanted.as_str()) && !each(id, audience(row)?);
                if is_enough || seen == max_rows {
                    return Ok(Some(id));
                }
            }
            if rows.len() < wanted as usize {
                return Ok(None);
            }
            wanted = MAX_FETCH_ROWS.min(wanted * 4);
        }
    }

    fn query_plan(&self, scan: Scan<'_>, keys: &DerivedKeys) -> Result<String, StoreError> {
        // The session plans a prepared statement without looking at its values, so nulls give the plan that a scan gets.
        let (sql, values) = scan_statement(scan, keys);
        self.connection.run(&format!("PREPARE explained AS {sql}"))?;
        let explain = format!("EXPLAIN (COSTS off) EXECUTE explained ({})", vec!["NULL"; values.len() + 2].join(", "));
        let steps = self.connection.wait(self.connection.client.query(explain.as_str(), &[]))?;
        self.connection.run("DEALLOCATE explained")?;
        Ok(steps.iter().map(|step| step.try_get(0)).collect::<Result<Vec<&str>, _>>()?.join("\n"))
    }

    fn runs_of_user(&self, user_key: &[u8], after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError> {
        let sql = "SELECT key FROM trainstop_entries WHERE user_key = $1 AND key > $2 ORDER BY key LIMIT $3";
        let rows = self.connection.query(sql, &[&user_key, &after, &i64::from(limit)])?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    fn due(&self, now: Timestamp, after: Option<DueAction>, limit: u32) -> Result<Vec<DueAction>, StoreError> {
        let (since, start) = after.map_or((i64::MIN, [0; 16]), |(at, id)| (at.millis(), *id.as_bytes()));
        let sql = "SELECT due_ms, id FROM trainstop_actions WHERE due_ms <= $1 AND (due_ms, id) > ($2, $3) ORDER BY due_ms, id LIMIT $4";
        let rows = self.connection.query(sql, &[&now.millis(), &since, &&start[..], &i64::from(limit)])?;
        rows.iter().map(|row| Ok((Timestamp::from_millis(row.try_get(0)?), id(row, 1)?))).collect()
    }

    fn for_each_event_of(&self, id: ActionId, each: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        let sql = r#"SELECT line FROM trainstop_events
            WHERE trainstop_reviewed_action(line) IS NOT NULL AND trainstop_reviewed_action(line) COLLATE "C" = $1 ORDER BY seq"#;
        for row in self.connection.query(sql, &[&id.to_string()])? {
            each(row.try_get::<_, &str>(0)?.as_bytes());
        }
        Ok(())
    }

    fn row_counts(&self) -> Result<(u64, u64), StoreError> {
        let sql = "SELECT greatest(reltuples, 0)::bigint, (SELECT coalesce(max(seq), 0) FROM trainstop_events)
            FROM pg_class WHERE oid = 'trainstop_actions'::regclass";
        let row = self.connection.query_one(sql, &[])?;
        Ok((row.try_get::<_, i64>(0)?.unsigned_abs(), row.try_get::<_, i64>(1)?.unsigned_abs()))
    }

    fn key_binding(&self) -> Result<Option<KeyBinding>, StoreError> {
        let row = self.connection.query_one("SELECT key_check, lookup_key FROM trainstop_store", &[])?;
        let Some(check) = row.try_get::<_, Option<&[u8]>>(0)? else { return Ok(None) };
        Ok(Some(KeyBinding {
            key_check: check.try_into().map_err(|_| StoreError::WrongKey)?,
            lookup_key: row.try_get(1)?,
        }))
    }

    fn stored_head(&self) -> Result<StoredHead, StoreError> {
        stored_head_from(&self.connection.query_one(super::ledger::STATE, &[])?)
    }

    fn is_open(&self) -> bool {
        self.connection.is_open()
    }
}

impl Postgres {
    fn load_sealed(&self, sql: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.connection.query(sql, &[&key])?.first().map(|row| row.try_get(0)).transpose()?)
    }
}

/// Converts the answer to the query `JOURNAL`.
pub(super) fn journal_rows(rows: &[Row]) -> Result<Vec<JournalRow>, StoreError> {
    let row = |row: &Row| {
        let (mark, last_seq) =
            (JournalMark { number: row.try_get(0)?, stamp: row.try_get(1)? }, row.try_get::<_, i64>(2)?);
        Ok(JournalRow { mark, last_seq: last_seq.unsigned_abs(), events: row.try_get(3)?, sealed: row.try_get(4)? })
    };
    rows.iter().map(row).collect()
}

/// Returns the SQL for a scan, and the values of its parameters from `$3` on.
fn scan_statement<'a>(scan: Scan<'a>, keys: &DerivedKeys) -> (String, Vec<ScanValue<'a>>) {
    const COLUMNS: &str = "id, status, run, host, tenant, tool, reviewer_role";
    let ScanQuery { mut conditions, kinds, within, end, values } = scan.query(keys, "trainstop_kinds");
    let (beyond, short_of, order) = scan.direction();
    let Some(ScanIndex::ByKind { within: column, .. }) = scan.index() else {
        conditions.extend(end.map(|end| format!(" AND id {short_of} {end}")));
        let rows = format!("SELECT {COLUMNS} FROM trainstop_actions WHERE {conditions} AND id {beyond} $1");
        return (format!("{rows} ORDER BY id {order} LIMIT $2"), values);
    };
    let (indexed, prefix) = match column.zip(within) {
        Some((column, key)) => (format!("{column} || kind || id"), format!("{key}::bytea || wanted.kind")),
        None => ("kind || id".to_owned(), "wanted.kind".to_owned()),
    };
    let (first_column, end) = (column.unwrap_or("kind"), end.unwrap_or_default());
    let range = format!(
        "SELECT {COLUMNS} FROM trainstop_actions WHERE {conditions} AND {first_column} IS NOT NULL
        AND {indexed} {beyond} {prefix} || $1::bytea AND {indexed} {short_of} {prefix} || {end}::bytea ORDER BY {indexed} {order}"
    );
    // Only the kinds whose first actions come first can be on the page, so the others are read no further than that.
    let sql = format!(
        "SELECT found.* FROM (
            SELECT wanted.kind FROM ({kinds}) AS wanted, LATERAL ({range} LIMIT 1) AS head ORDER BY head.id {order} LIMIT $2
        ) AS wanted, LATERAL ({range} LIMIT $2) AS found ORDER BY found.id {order} LIMIT $2"
    );
    (sql, values)
}

fn as_parameter<'a>(value: &'a ScanValue<'_>) -> &'a (dyn ToSql + Sync) {
    match value {
        ScanValue::Text(text) => text,
        ScanValue::Bytes(bytes) => bytes,
        ScanValue::Integer(number) => number,
    }
}

fn audience(row: &Row) -> Result<ActionVisibility<'_>, StoreError> {
    Ok(ActionVisibility {
        run: row.try_get(2)?,
        host: row.try_get(3)?,
        tenant: row.try_get(4)?,
        tool: row.try_get(5)?,
        reviewer_role: row.try_get(6)?,
    })
}
