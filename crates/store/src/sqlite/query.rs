//! Implements lookups by key and list queries on SQLite.

use rusqlite::types::Value;
use rusqlite::{OptionalExtension, Row, params, params_from_iter};
use trainstop_core::model::call::ActionVisibility;
use trainstop_core::{ActionId, Timestamp};

use super::Sqlite;
use crate::backend::events::EventRow;
use crate::backend::scan::{ScanIndex, ScanQuery, ScanValue};
use crate::backend::{DueAction, JournalMark, JournalRow, ReadConnection, RowSource, Scan};
use crate::chain::StoredHead;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, KeyBinding};

/// The query for the events of one action. It must repeat the condition of the partial index `events_by_action`, or
/// SQLite would not use that index.
const EVENTS_OF_ACTION: &str = "
    SELECT line FROM events
    WHERE CASE WHEN json_valid(line) THEN
        json_extract(line, '$.status') <> 'denied' AND json_extract(line, '$.reason') NOT IN ('auto_allowed', 'policy_allowed')
    END AND json_extract(line, '$.action') = ? ORDER BY seq";

const JOURNAL: &str = "
    SELECT number, stamp, last_seq, iif(is_known, x'', events), iif(is_known, x'', sealed)
    FROM (SELECT *, number IS ?1 AND stamp IS ?2 AS is_known FROM journal)
    WHERE number >= coalesce((SELECT number FROM journal WHERE number = ?1 AND stamp = ?2), 0) ORDER BY number";

impl RowSource for Sqlite {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        if !self.has_journal()? {
            return self.load_sealed("SELECT sealed FROM actions WHERE id = ?", id.as_bytes());
        }
        self.load_sealed("SELECT coalesce(large, sealed) FROM actions WHERE id = ?", id.as_bytes())
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.load_sealed("SELECT sealed FROM entries WHERE key = ?", key)
    }

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        if !self.has_journal()? {
            return Ok(Vec::new());
        }
        let row = |row: &Row<'_>| {
            let (mark, last_seq) = (JournalMark { number: row.get(0)?, stamp: row.get(1)? }, row.get::<_, i64>(2)?);
            Ok(JournalRow { mark, last_seq: last_seq.unsigned_abs(), events: row.get(3)?, sealed: row.get(4)? })
        };
        let known = known.map(|mark| (mark.number, mark.stamp)).unzip();
        Ok(self.connection.prepare_cached(JOURNAL)?.query_map(known, row)?.collect::<Result<_, _>>()?)
    }

    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError> {
        let earlier = if self.has_journal()? { "earlier" } else { "NULL" };
        let sql = format!(
            "SELECT seq, line, {earlier} FROM events
            WHERE seq > ?1 AND seq <= (SELECT min(seq) FROM events WHERE seq > ?1) + ?2 ORDER BY seq"
        );
        let row = |row: &Row<'_>| {
            let line = String::from_utf8_lossy(row.get_ref(1)?.as_bytes().unwrap_or_default()).into_owned();
            Ok(EventRow { seq: row.get::<_, i64>(0)?.unsigned_abs(), line, earlier: row.get(2)? })
        };
        let mut page = self.connection.prepare_cached(&sql)?;
        Ok(page.query_map(params![seq.cast_signed(), count], row)?.collect::<Result<_, _>>()?)
    }
}

impl ReadConnection for Sqlite {
    fn hold_snapshot(&self, is_held: bool) -> Result<(), StoreError> {
        self.connection.prepare_cached(if is_held { "BEGIN" } else { "COMMIT" })?.execute([])?;
        Ok(())
    }

    fn scan(
        &self,
        scan: Scan<'_>,
        keys: &DerivedKeys,
        max_rows: u32,
        each: &mut dyn FnMut(ActionId, ActionVisibility<'_>) -> bool,
    ) -> Result<Option<ActionId>, StoreError> {
        let (sql, values) = scan_statement(scan, keys, max_rows);
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query(params_from_iter(values))?;
        let mut seen = 0;
        while let Some(row) = rows.next()? {
            let (id, status) = (ActionId::from_bytes(row.get(0)?), text(row, 1)?);
            let audience = ActionVisibility {
                run: text(row, 2)?.unwrap_or_default(),
                host: text(row, 3)?,
                tenant: text(row, 4)?,
                tool: text(row, 5)?.unwrap_or_default(),
                reviewer_role: text(row, 6)?,
            };
            seen += 1;
            let is_enough = scan.status.is_none_or(|wanted| status == Some(wanted.as_str())) && !each(id, audience);
            if is_enough || seen == max_rows {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    fn query_plan(&self, scan: Scan<'_>, keys: &DerivedKeys) -> Result<String, StoreError> {
        let (sql, values) = scan_statement(scan, keys, 1);
        let mut explain = self.connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}"))?;
        let steps = explain.query_map(params_from_iter(values), |row| row.get("detail"))?;
        Ok(steps.collect::<Result<Vec<String>, _>>()?.join("\n"))
    }

    fn runs_of_user(&self, user_key: &[u8], after: &[u8], limit: u32) -> Result<Vec<Vec<u8>>, StoreError> {
        let sql = "SELECT key FROM entries INDEXED BY runs_by_user WHERE user_key = ? AND key > ? ORDER BY key LIMIT ?";
        let mut page = self.connection.prepare_cached(sql)?;
        Ok(page.query_map(params![user_key, after, limit], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn due(&self, now: Timestamp, after: Option<DueAction>, limit: u32) -> Result<Vec<DueAction>, StoreError> {
        let (since, id) = after.map_or((i64::MIN, [0; 16]), |(at, id)| (at.millis(), *id.as_bytes()));
        let sql =
            "SELECT due_ms, id FROM actions WHERE due_ms <= ? AND (due_ms, id) > (?, ?) ORDER BY due_ms, id LIMIT ?";
        let due = |row: &Row<'_>| Ok((Timestamp::from_millis(row.get(0)?), ActionId::from_bytes(row.get(1)?)));
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(params![now.millis(), since, id, limit], due)?
            .collect::<Result<_, _>>()?)
    }

    fn for_each_event_of(&self, id: ActionId, each: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        let mut statement = self.connection.prepare_cached(EVENTS_OF_ACTION)?;
        let mut rows = statement.query([id.to_string()])?;
        while let Some(row) = rows.next()? {
            each(row.get_ref(0)?.as_bytes().unwrap_or_default());
        }
        Ok(())
    }

    fn row_counts(&self) -> Result<(u64, u64), StoreError> {
        Ok((self.max_row_id("actions")?, self.max_row_id("events")?))
    }

    fn key_binding(&self) -> Result<Option<KeyBinding>, StoreError> {
        if super::format_number(&self.connection)? == 0 { Ok(None) } else { super::read_key_binding(&self.connection) }
    }

    fn stored_head(&self) -> Result<StoredHead, StoreError> {
        super::read_stored_head(&self.connection)
    }
}

impl Sqlite {
    fn max_row_id(&self, table: &str) -> Result<u64, StoreError> {
        Ok(self
            .connection
            .query_row(&format!("SELECT coalesce(max(rowid), 0) FROM {table}"), [], |row| row.get::<_, i64>(0))?
            .unsigned_abs())
    }

    fn load_sealed(&self, sql: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.connection.prepare_cached(sql)?.query_row([key], |row| row.get(0)).optional()?)
    }
}

/// Returns the SQL for a scan, and the values of its parameters.
///
/// For `kind IN (...)` with an order and a limit, SQLite leaves each kind's range at the first id that is too old to be
/// returned, so the query merges the ranges and does not read them whole.
fn scan_statement(scan: Scan<'_>, keys: &DerivedKeys, max_rows: u32) -> (String, Vec<Value>) {
    let ScanQuery { mut conditions, kinds, within, end, values } = scan.query(keys, "kinds");
    let (beyond, short_of, order) = scan.direction();
    let index = match scan.index() {
        None => String::new(),
        Some(ScanIndex::Direct(name)) => format!("INDEXED BY {name}"),
        Some(ScanIndex::ByKind { name, within: column }) => {
            conditions += &format!(" AND kind IS NOT NULL AND kind IN ({kinds})");
            conditions.extend(column.zip(within).map(|(column, key)| format!(" AND {column} = {key}")));
            format!("INDEXED BY {name}")
        }
    };
    conditions.extend(end.map(|end| format!(" AND id {short_of} {end}")));
    let sql = format!(
        "SELECT id, status, run, host, tenant, tool, reviewer_role FROM actions {index}
        WHERE {conditions} AND id {beyond} $1 ORDER BY id {order} LIMIT $2"
    );
    let others = values.into_iter().map(|value| match value {
        ScanValue::Text(text) => Value::Text(text.to_owned()),
        ScanValue::Bytes(bytes) => Value::Blob(bytes),
        ScanValue::Integer(number) => Value::Integer(number),
    });
    let first = [Value::Blob(scan.id_range().0.to_vec()), Value::Integer(max_rows.into())];
    (sql.replace('$', "?"), first.into_iter().chain(others).collect())
}

fn text<'r>(row: &'r Row<'_>, column: usize) -> rusqlite::Result<Option<&'r str>> {
    Ok(row.get_ref(column)?.as_str_or_null()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_actions_events_are_found_without_a_scan() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sqlite = Sqlite::open_writer(file.path()).unwrap();
        let explain = format!("EXPLAIN QUERY PLAN {EVENTS_OF_ACTION}");
        let plan: String = sqlite.connection.query_row(&explain, [""], |row| row.get("detail")).unwrap();
        assert!(plan.starts_with("SEARCH events USING INDEX events_by_action"), "{plan}");
    }
}
