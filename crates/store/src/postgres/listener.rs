//! A background connection on which a node is notified of other nodes' commits, and competes to be the leader. The
//! leader is the one node that sends notices and erases old payloads.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError, Weak};
use std::time::{Duration, Instant};

use trainstop_core::ActionId;

use super::Database;
use super::connection::PostgresConnection;
use crate::error::StoreError;
use crate::writer::WriterState;

/// How often a node renews its leadership or tries to become the leader, and how long it waits before reconnecting.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a node considers itself the leader after a renewal. This is shorter than the session's idle timeout, after
/// which PostgreSQL releases the lock and another node can take it.
const LEADER_TERM: Duration = Duration::from_secs(5);
const LISTEN: &str = "SET idle_session_timeout = '10s'; LISTEN trainstop";
const TRY_TO_LEAD: &str = "SELECT $1 OR pg_try_advisory_lock('trainstop_store'::regclass::oid::bigint)";
const STEP_DOWN: &str = "SELECT pg_advisory_unlock_all()";
/// The maximum number of action ids in one notification. PostgreSQL limits the payload to 8,000 bytes.
const MAX_IDS_PER_NOTIFICATION: usize = 200;

impl Database {
    /// Starts the listener thread, which runs until every other reference to `state` has been dropped.
    pub(crate) fn listen(&self, state: &Arc<WriterState>) -> Result<(), StoreError> {
        let (database, state) = (self.clone(), Arc::downgrade(state));
        let thread = std::thread::Builder::new().name("listener".to_owned()).spawn(move || {
            // An error is not logged here, because the writer already reports a database that is unreachable.
            while database.listen_and_lead(&state).is_err() && state.strong_count() > 0 {
                std::thread::sleep(RENEWAL_INTERVAL);
            }
        });
        thread.map(drop).map_err(|_| StoreError::Stopped)
    }

    /// Listens and renews the leadership on one connection. Returns `Ok` once the store is closed, and `Err` if the
    /// connection fails. A node that cannot commit, or whose policy is outdated, gives up the leadership.
    fn listen_and_lead(&self, state: &Weak<WriterState>) -> Result<(), StoreError> {
        let weak_state = state.clone();
        let connection = PostgresConnection::open(self, move |ids| {
            if let Some(state) = weak_state.upgrade() {
                state.watchers.wake(ids.split(' ').filter_map(|id| id.parse().ok()));
            }
        })?;
        connection.run(LISTEN)?;
        let mut leads = false;
        loop {
            let (asked_at, Some(state)) = (Instant::now(), state.upgrade()) else { return Ok(()) };
            connection.require_primary()?;
            let is_healthy =
                ![&state.is_failing, &state.is_policy_outdated].iter().any(|flag| flag.load(Ordering::Relaxed));
            leads = if is_healthy {
                connection.query_one(TRY_TO_LEAD, &[&leads])?.try_get(0)?
            } else {
                connection.run(STEP_DOWN).map(|()| false)?
            };
            state.liveness.note_answer(Instant::now());
            *state.leader_until.lock().unwrap_or_else(PoisonError::into_inner) = leads.then(|| asked_at + LEADER_TERM);
            drop(state);
            connection.receive_notifications(RENEWAL_INTERVAL);
        }
    }
}

/// Returns the `NOTIFY` payload for a commit, which names the actions that callers are likely to be waiting on. A caller
/// that waits on any other action finds the change by polling.
pub(super) fn notification_payload(awaited: &[ActionId]) -> String {
    Vec::from_iter(awaited.iter().take(MAX_IDS_PER_NOTIFICATION).map(ActionId::to_string)).join(" ")
}
