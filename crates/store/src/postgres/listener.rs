//! A node's connection for hearing of other nodes' commits, and for being the one node that does the chores.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::Database;
use super::connection::Connection;
use crate::StoreError;
use crate::backend::Batch;
use crate::writer::Signals;

const PULSE: Duration = Duration::from_secs(1);
/// Shorter than the time after which the server ends a silent session, and another node takes its lock.
const TERM: Duration = Duration::from_secs(5);
const LISTEN: &str = "SET idle_session_timeout = '10s'; LISTEN trainstop";
const LEAD: &str = "SELECT $1 OR pg_try_advisory_lock('trainstop_store'::regclass::oid::bigint)";
const STEP_DOWN: &str = "SELECT pg_advisory_unlock_all()";
/// A payload is at most 8,000 bytes.
const MAX_NAMED: usize = 200;

impl Database {
    /// Goes on, on a thread of its own, for as long as `signals` has another owner.
    pub(crate) fn listen(&self, signals: &Arc<Signals>) -> Result<(), StoreError> {
        let (database, signals) = (self.clone(), Arc::downgrade(signals));
        let thread = std::thread::Builder::new().name("listener".to_owned()).spawn(move || {
            // The writer logs it if the database is away.
            while database.attend(&signals).is_err() && signals.strong_count() > 0 {
                std::thread::sleep(PULSE);
            }
        });
        thread.map(drop).map_err(|_| StoreError::Stopped)
    }

    fn attend(&self, signals: &Weak<Signals>) -> Result<(), StoreError> {
        let heard = signals.clone();
        let connection = Connection::open(self, move |ids| {
            heard
                .upgrade()
                .iter()
                .for_each(|signals| signals.watchers.wake(ids.split(' ').filter_map(|id| id.parse().ok())));
        })?;
        connection.run(LISTEN)?;
        let mut leads = false;
        loop {
            let (asked_at, Some(signals)) = (Instant::now(), signals.upgrade()) else { return Ok(()) };
            let is_fit = ![&signals.is_failing, &signals.is_behind].iter().any(|flag| flag.load(Ordering::Relaxed));
            leads = if is_fit {
                connection.one(LEAD, &[&leads])?.try_get(0)?
            } else {
                connection.run(STEP_DOWN).map(|()| false)?
            };
            *signals.leads_until.lock().unwrap_or_else(PoisonError::into_inner) = leads.then(|| asked_at + TERM);
            drop(signals);
            connection.idle(PULSE);
        }
    }
}

/// Names the actions that a caller is likely to be waiting on. Whoever waits on another looks again by itself.
pub(super) fn notice(batch: &Batch) -> String {
    let asked = batch.actions.iter().filter(|row| row.action.approval.is_some()).take(MAX_NAMED);
    Vec::from_iter(asked.map(|row| row.action.id().to_string())).join(" ")
}
