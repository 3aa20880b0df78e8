//! Lists and counts the actions in a store, a bounded page at a time.

use trainstop_core::model::call::ActionVisibility;
use trainstop_core::state::record_key;
use trainstop_core::{Action, ActionId, Records, Run, RunId, Status};

use super::{PAGE_ACTIONS, Store};
use crate::backend::rows::{hosted_run_of, unseal_record};
use crate::backend::scan::ScanIndex;
use crate::backend::{RowKey, Scan};
use crate::error::StoreError;
use crate::journal::reader::StoreReader;
use crate::runtime::blocking;

/// The maximum number of actions that are decrypted to fill one page.
const MAX_DECRYPTED_PER_PAGE: usize = 1000;
/// The payload size at which a page ends early.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// The number of rows that can be scanned without noticeably delaying the other async tasks on the thread.
const QUICK_ROWS: u32 = 2000;
/// The number of rows that a scan by kind asks for at first. It may read that many of each kind, so it asks for few.
const FIRST_MERGED_ROWS: u32 = 128;
const PAGE_RUNS: u32 = 100;
/// The number of rows that one page scans when no index serves the list. While the page is still empty, the scan
/// continues up to `UNINDEXED_ROWS_WHILE_EMPTY`.
const UNINDEXED_ROWS: u32 = 20_000;
const UNINDEXED_ROWS_WHILE_EMPTY: u32 = 1_000_000;

/// One page of a list of actions.
#[derive(Debug)]
pub struct Page {
    pub actions: Vec<Action>,
    /// The cursor for the next page, or `None` after the last page. A short or empty page can still have a next page.
    pub next: Option<ActionId>,
}

impl Store {
    /// Returns one page of actions. `scan` and `wanted` filter on the unencrypted columns, and `fits` then filters the
    /// decrypted actions. The number of actions that are decrypted for one page is bounded.
    ///
    /// A list of open actions, or one with a filter on a name or a time, skips any number of rows that `wanted` rejects.
    /// Otherwise one tenant's backlog could hide another tenant's requests, and the cursor could reveal that another
    /// tenant's actions fit the filter.
    pub fn list(
        &self,
        scan: Scan<'_>,
        wanted: impl Fn(ActionVisibility<'_>) -> bool,
        fits: Option<&dyn Fn(&Action) -> bool>,
    ) -> Result<Page, StoreError> {
        let max_opened = if fits.is_some() { MAX_DECRYPTED_PER_PAGE } else { PAGE_ACTIONS };
        self.read(|records| {
            let (ids, mut next) = find_ids(records, scan, max_opened, wanted)?;
            let (mut actions, mut bytes) = (Vec::new(), 0);
            'page: for chunk in ids.chunks(PAGE_ACTIONS) {
                let is_in_tables = |id: &ActionId| !records.tail.changes.actions.contains_key(id);
                let mut preloaded =
                    records.rows.preload_actions(&Vec::from_iter(chunk.iter().copied().filter(is_in_tables)))?;
                for &id in chunk {
                    let loaded: Option<Action> = match preloaded.remove(&RowKey::Action(id)) {
                        Some(sealed) => Some(unseal_record(records.keys, id.as_bytes(), sealed)?),
                        None => records.action(id)?,
                    };
                    let Some(action) = loaded else { continue };
                    bytes += action.payload_bytes();
                    if scan.status.is_none_or(|status| action.status == status) && fits.is_none_or(|fits| fits(&action))
                    {
                        actions.push(action);
                    }
                    if bytes > MAX_PAGE_BYTES || actions.len() == PAGE_ACTIONS {
                        next = Some(id);
                        break 'page;
                    }
                }
            }
            Ok(Page { actions, next })
        })
    }

    /// Iterates over every action that matches `scan`, a page at a time, with no check of who may see them.
    pub fn pages<'a>(&'a self, scan: Scan<'a>) -> impl Iterator<Item = Result<Vec<Action>, StoreError>> {
        let mut next = Some(scan);
        std::iter::from_fn(move || {
            Some(self.list(next.take()?, |_| true, None).map(|page| {
                next = page.next.map(|cursor| Scan { cursor: Some(cursor), ..scan });
                page.actions
            }))
        })
    }

    /// Returns one page of the runs, of any tenant, that have a user of this name. The page starts after the run
    /// `after`, and is empty at the end.
    pub fn runs_of_user(&self, user: &str, after: Option<&RunId>) -> Result<Vec<Run>, StoreError> {
        self.read(|records| {
            let after = after.map(|run| records.keys.entry_row_key(&record_key::run(run).raw)).unwrap_or_default();
            let found = records.runs_of_user(user, &after, PAGE_RUNS)?;
            let runs = found.iter().filter_map(|key| record_key::run(&hosted_run_of(key)?).load(records).transpose());
            Ok(runs.collect::<Result<_, _>>()?)
        })
    }

    /// Returns the id and the tool name of each action in the page after `cursor`, oldest first. It decrypts nothing.
    pub fn tools_after(&self, cursor: Option<ActionId>) -> Result<Vec<(ActionId, String)>, StoreError> {
        let (mut rows, scan) = (Vec::new(), Scan { cursor, oldest_first: true, ..Scan::default() });
        self.read(|records| {
            records.scan(scan, PAGE_ACTIONS as u32, &mut |id, audience| {
                rows.push((id, audience.tool.to_owned()));
                true
            })
        })?;
        Ok(rows)
    }

    /// Returns the oldest action that has `status` and that `wanted` accepts. The status must be one that has an index.
    pub fn oldest(
        &self,
        status: Status,
        wanted: impl Fn(ActionVisibility<'_>) -> bool,
    ) -> Result<Option<Action>, StoreError> {
        let scan = Scan { status: Some(status), oldest_first: true, ..Scan::default() };
        self.read(|records| match find_ids(records, scan, 1, wanted)?.0.first() {
            Some(id) => Ok(records.action(*id)?),
            None => Ok(None),
        })
    }

    /// Counts the actions that have `status` and that `wanted` accepts. It decrypts nothing. The status must be one
    /// that has an index: waiting for approval, approved, executing or unknown.
    pub fn count(&self, status: Status, wanted: impl Fn(ActionVisibility<'_>) -> bool) -> Result<usize, StoreError> {
        let mut count = 0;
        let mut add = |_, audience: ActionVisibility<'_>| {
            count += usize::from(wanted(audience));
            true
        };
        self.read(|records| {
            let scan = Scan { status: Some(status), ..Scan::default() };
            if let cursor @ Some(_) = records.scan(scan, QUICK_ROWS, &mut add)? {
                blocking(|| records.scan(Scan { cursor, ..scan }, u32::MAX, &mut add))?;
            }
            Ok(())
        })?;
        Ok(count)
    }
}

/// Returns the ids of up to `max_ids` actions that `wanted` accepts, and a cursor if there may be more.
fn find_ids(
    records: &StoreReader<'_>,
    mut scan: Scan<'_>,
    max_ids: usize,
    wanted: impl Fn(ActionVisibility<'_>) -> bool,
) -> Result<(Vec<ActionId>, Option<ActionId>), StoreError> {
    let mut ids = Vec::new();
    let mut rows_seen = 0_u32;
    let may_end_early = scan.index().is_none() && scan.since.or(scan.until).is_none();
    let is_merged = matches!(scan.index(), Some(ScanIndex::ByKind { .. }));
    let (first_rows, later_rows) =
        if is_merged { (FIRST_MERGED_ROWS, QUICK_ROWS) } else { (QUICK_ROWS, UNINDEXED_ROWS) };
    loop {
        let is_first = rows_seen == 0;
        let chunk_rows = if is_first { first_rows } else { later_rows };
        let mut add = |id, audience: ActionVisibility<'_>| {
            ids.extend(wanted(audience).then_some(id));
            ids.len() < max_ids
        };
        let mut scan_chunk = || records.scan(scan, chunk_rows, &mut add);
        scan.cursor = if is_first && !is_merged { scan_chunk() } else { blocking(scan_chunk) }?;
        rows_seen = rows_seen.saturating_add(chunk_rows);
        let max_rows = if ids.is_empty() { UNINDEXED_ROWS_WHILE_EMPTY } else { UNINDEXED_ROWS };
        if scan.cursor.is_none() || ids.len() == max_ids || (may_end_early && rows_seen >= max_rows) {
            return Ok((ids, scan.cursor));
        }
    }
}
