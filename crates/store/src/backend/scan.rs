//! Defines the filters for listing actions, and chooses the index and the SQL conditions that serve them.
//!
//! An action's *kind* is a digest of its agent and its tool. A gate has few kinds, and the table `kinds` lists them.
//! Three indexes sort the actions by kind and then by id: one for all actions, one within each tenant, and one within
//! each user. A filter finds the kinds that fit its agent and tool, and merges their ranges of one index. It therefore
//! costs the same whether many actions fit or none, and a call adds to at most three indexes.

use trainstop_core::{Action, ActionId, Status, Timestamp};

use crate::keys::DerivedKeys;

/// How long before its `proposed_at` an action's id may have been made. The id is made before the call is checked.
const MAX_ID_LEAD_MS: i64 = 5 * 60 * 1000;
/// How long after its `proposed_at` an action's id may be dated, because a node's clock is ahead of the database's.
const MAX_ID_LAG_MS: i64 = 60 * 1000;

/// A filter and an order for listing actions. An action must fit every field that is set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scan<'a> {
    /// If set, only actions with this status are listed.
    pub status: Option<Status>,
    /// If set, only the actions of the run with this id are listed.
    pub run: Option<&'a str>,
    /// If set, only this agent's actions are listed.
    pub agent: Option<&'a str>,
    /// If set, only the actions for a user of this name are listed. An action that has been erased has no user.
    pub user: Option<&'a str>,
    /// If set, only this tenant's actions are listed.
    pub tenant: Option<&'a str>,
    /// If set, only calls of this tool are listed.
    pub tool: Option<&'a str>,
    /// If set, only actions that were proposed at this time or later are listed.
    pub since: Option<Timestamp>,
    /// If set, only actions that were proposed before this time are listed.
    pub until: Option<Timestamp>,
    /// If set, the list starts just after the action with this id.
    pub cursor: Option<ActionId>,
    /// Whether the oldest action comes first. By default the newest does.
    pub oldest_first: bool,
}

/// The values of an action's row that exist only for the filters.
pub(crate) struct IndexedColumns {
    pub proposed_ms: i64,
    pub agent: String,
    /// The tool in the action's kind. It is empty for every tool that the policy does not have, so that an agent which
    /// makes up names cannot add kinds.
    pub tool: String,
    pub kind: Vec<u8>,
    pub tenant_key: Option<Vec<u8>>,
    pub user_key: Option<Vec<u8>>,
}

/// The index that serves a scan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScanIndex {
    /// An index that has the actions in order, or that has few of them.
    Direct(&'static str),
    /// An index with a range for each kind. `within` is the column that comes before the kind, if there is one.
    ByKind { name: &'static str, within: Option<&'static str> },
}

/// The value of one parameter of a query.
pub(crate) enum ScanValue<'a> {
    Text(&'a str),
    Bytes(Vec<u8>),
    Integer(i64),
}

/// The parts of the SQL for a scan. `$1` is the id to start after, and `$2` is the number of rows to return.
pub(crate) struct ScanQuery<'a> {
    /// The conditions on an action, other than those on its id and those that a [`ScanIndex::ByKind`] serves.
    pub conditions: String,
    /// The query for the kinds that fit the scan's agent and tool.
    pub kinds: String,
    /// The parameter that holds the digest of the tenant or user within which a [`ScanIndex::ByKind`] is read.
    pub within: Option<String>,
    /// The parameter that holds the id at which to stop. A [`ScanIndex::ByKind`] always has one.
    pub end: Option<String>,
    /// The values of the parameters from `$3` on.
    pub values: Vec<ScanValue<'a>>,
}

impl IndexedColumns {
    pub fn of(action: &Action, keys: &DerivedKeys) -> Self {
        let (call, run) = (&action.call, &action.call.run);
        let tool = if call.risk.is_some() { call.public_tool_name() } else { "" };
        Self {
            proposed_ms: action.proposed_at.millis(),
            agent: run.agent.clone(),
            tool: tool.to_owned(),
            kind: keys.index_key("kind", &[&run.agent, tool]),
            tenant_key: run.tenant.as_deref().map(|tenant| tenant_key(keys, tenant)),
            user_key: run.user.as_deref().map(|user| user_key(keys, user)),
        }
    }
}

impl<'a> Scan<'a> {
    /// Returns the SQL operators that compare an id with the start and with the end, and the SQL sort order.
    pub(crate) fn direction(&self) -> (&'static str, &'static str, &'static str) {
        if self.oldest_first { (">", "<", "ASC") } else { ("<", ">", "DESC") }
    }

    /// Returns the id to start after, and the id to stop at. Ids sort by time, so they narrow a scan to about its times.
    pub(crate) fn id_range(&self) -> ([u8; 16], [u8; 16]) {
        let id_at = |time: Timestamp, shift_ms| *ActionId::first_at(time.plus_millis(shift_ms)).as_bytes();
        let low = self.since.map_or([0; 16], |since| id_at(since, -MAX_ID_LEAD_MS));
        let high = self.until.map_or([0xff; 16], |until| id_at(until, MAX_ID_LAG_MS));
        let cursor = self.cursor.map(|id| *id.as_bytes());
        if self.oldest_first { (cursor.unwrap_or(low).max(low), high) } else { (cursor.unwrap_or(high).min(high), low) }
    }

    /// Returns whether the scan lists this action. It tests in memory what [`Scan::query`] asks of the database.
    pub(crate) fn lists(&self, action: &Action) -> bool {
        let (who, run, id) = (action.call.visibility(), &action.call.run, action.id());
        let is = |wanted: Option<&str>, own: Option<&str>| wanted.is_none() || wanted == own;
        self.status.is_none_or(|status| status == action.status)
            && is(self.run, Some(who.run))
            && is(self.agent, Some(&run.agent))
            && is(self.user, run.user.as_deref())
            && is(self.tenant, who.tenant)
            && is(self.tool, Some(who.tool))
            && self.since.is_none_or(|since| action.proposed_at >= since)
            && self.until.is_none_or(|until| action.proposed_at < until)
            && self.cursor.is_none_or(|cursor| self.comes_before(cursor, id))
    }

    /// Returns whether the scan lists `first` before `second`.
    pub(crate) fn comes_before(&self, first: ActionId, second: ActionId) -> bool {
        if self.oldest_first { first < second } else { first > second }
    }

    /// Returns the index that serves this scan, or `None` if the scan reads all actions in the order of their ids.
    pub(crate) fn index(&self) -> Option<ScanIndex> {
        let by_kind = |name, within| Some(ScanIndex::ByKind { name, within });
        match self.status_index() {
            _ if self.run.is_some() => Some(ScanIndex::Direct("actions_by_run")),
            Some((name, _)) => Some(ScanIndex::Direct(name)),
            None if self.user.is_some() => by_kind("actions_by_user", Some("user_key")),
            None if self.tenant.is_some() => by_kind("actions_by_tenant", Some("tenant_key")),
            None if self.agent.or(self.tool).is_some() => by_kind("actions_by_kind", None),
            None => None,
        }
    }

    /// Builds the SQL for this scan. `kinds_table` is the backend's name for the table of kinds.
    pub(crate) fn query(&self, keys: &DerivedKeys, kinds_table: &str) -> ScanQuery<'a> {
        let (index, mut values) = (self.index(), Vec::new());
        let mut bind = |value| {
            values.push(value);
            format!("${}", values.len() + 2)
        };
        let (mut conditions, mut kinds) =
            (vec!["true".to_owned()], format!("SELECT kind FROM {kinds_table} WHERE true"));
        if let Some(agent) = self.agent {
            kinds += &format!(" AND agent = {}", bind(ScanValue::Text(agent)));
        }
        if let Some(tool) = self.tool.map(|tool| bind(ScanValue::Text(tool))) {
            kinds += &format!(" AND tool IN ({tool}, '')");
            conditions.push(format!("tool = {tool}"));
        }
        conditions.extend(self.run.map(|run| format!("run = {}", bind(ScanValue::Text(run)))));
        conditions.extend(self.tenant.map(|tenant| format!("tenant = {}", bind(ScanValue::Text(tenant)))));
        for (time, operator) in [(self.since, ">="), (self.until, "<")] {
            conditions
                .extend(time.map(|time| format!("proposed_ms {operator} {}", bind(ScanValue::Integer(time.millis())))));
        }
        // With no index, the backend tests the status itself, so that `$2` bounds the number of rows that it reads.
        conditions.extend(self.status.filter(|_| index.is_some()).map(|status| format!("status = '{status}'")));

        let user = self.user.map(|user| user_key(keys, user));
        let is_by_kind = matches!(index, Some(ScanIndex::ByKind { .. }));
        let mut within = None;
        if is_by_kind {
            let key = user.or_else(|| self.tenant.map(|tenant| tenant_key(keys, tenant)));
            within = key.map(|key| bind(ScanValue::Bytes(key)));
        } else {
            conditions.extend(self.status_index().filter(|_| self.run.is_none()).map(|(_, sql)| sql.to_owned()));
            conditions.extend(user.map(|key| format!("user_key = {}", bind(ScanValue::Bytes(key)))));
            conditions.extend(self.agent.map(|_| format!("kind IN ({kinds})")));
        }
        let has_end = is_by_kind || if self.oldest_first { self.until } else { self.since }.is_some();
        let end = has_end.then(|| bind(ScanValue::Bytes(self.id_range().1.to_vec())));
        ScanQuery { conditions: conditions.join(" AND "), kinds, within, end, values }
    }

    /// Returns the index that has the actions of the scan's status, if there is one, and the SQL condition that a query
    /// must include for the database to use that index.
    fn status_index(&self) -> Option<(&'static str, &'static str)> {
        match self.status? {
            Status::WaitingApproval | Status::Approved | Status::Unknown => {
                Some(("actions_for_people", "status IN ('waiting_approval', 'approved', 'unknown')"))
            }
            Status::Executing => Some(("actions_due", "due_ms IS NOT NULL")),
            Status::Denied
            | Status::Rejected
            | Status::Expired
            | Status::Cancelled
            | Status::Blocked
            | Status::Completed
            | Status::Failed
            | Status::RolledBack => None,
        }
    }
}

/// Returns the keyed digest that stands for a user's name in the database, which never holds the name unencrypted.
pub(crate) fn user_key(keys: &DerivedKeys, user: &str) -> Vec<u8> {
    keys.index_key("user", &[user])
}

fn tenant_key(keys: &DerivedKeys, tenant: &str) -> Vec<u8> {
    keys.index_key("tenant", &[tenant])
}
