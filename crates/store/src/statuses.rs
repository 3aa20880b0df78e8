//! Checks the stored status of an action against the action's events in the audit chain.
//!
//! Encryption proves that the gate wrote a row, but not that the row is the latest version. Someone who can write to
//! the database could put an old `approved` row back after its call has run. The action's events reveal that.

use std::collections::HashMap;

use serde::Deserialize;
use trainstop_core::{ActionId, Reason, Records, Status};

use crate::chain::ChainBreak;
use crate::error::StoreError;
use crate::journal::reader::StoreReader;
use crate::read_only::ReadOnlyStore;

/// Reads the audit chain, and tracks the latest status of each action that has waited for approval or been rolled back.
#[derive(Default)]
pub struct StatusTracker {
    by_action: HashMap<ActionId, LatestStatus>,
    /// The sequence number of the last event about an action that was read.
    seq: u64,
}

#[derive(Clone, Copy)]
struct LatestStatus {
    status: Status,
    reason: Reason,
}

/// The fields that this module needs from an event about an action.
#[derive(Deserialize)]
struct ActionEvent<'a> {
    seq: u64,
    #[serde(rename = "type")]
    kind: &'a str,
    action: ActionId,
    status: Status,
    reason: Reason,
}

impl StatusTracker {
    /// Reads the next event. Fails if the event could only have resulted from an old row being put back in the store.
    pub fn read_event(&mut self, line: &[u8]) -> Result<(), ChainBreak> {
        let Ok(event) = serde_json::from_slice::<ActionEvent<'_>>(line) else { return Ok(()) };
        self.seq = event.seq;
        let before = self.by_action.get(&event.action).copied();
        if before.is_some() || event.status.is_pending() || event.status == Status::RolledBack {
            self.by_action.insert(event.action, LatestStatus { status: event.status, reason: event.reason });
        }
        match before.filter(|before| !before.can_lead_to(&event)) {
            None => Ok(()),
            Some(before) => Err(ChainBreak {
                seq: event.seq,
                fault: format!(
                    "{} was {} already, so an older row of it was put back in the store",
                    event.action, before.status
                ),
            }),
        }
    }

    /// Checks that each tracked action's row has the status that its last event gives. A server may be running
    /// meanwhile.
    pub fn compare_with(&mut self, store: &ReadOnlyStore) -> Result<(), StoreError> {
        for id in Vec::from_iter(self.by_action.keys().copied()) {
            let stored = store.status_of(id)?;
            if self.conflicting_status(id, stored).is_none() {
                continue;
            }
            // A running server may have changed the row after the last event that was read, so the newer events are
            // read first.
            self.read_newer_events(store)?;
            if let Some(recorded) = self.conflicting_status(id, stored)
                && store.status_of(id)? == stored
            {
                return Err(StoreError::OutdatedRow { id, stored: stored.map_or("missing", Status::as_str), recorded });
            }
        }
        Ok(())
    }

    /// Returns the action's status according to the audit chain, if that differs from the `stored` status.
    fn conflicting_status(&self, id: ActionId, stored: Option<Status>) -> Option<Status> {
        self.by_action.get(&id).map(|latest| latest.status).filter(|recorded| Some(*recorded) != stored)
    }

    fn read_newer_events(&mut self, store: &ReadOnlyStore) -> Result<(), StoreError> {
        let mut seq = self.seq;
        loop {
            let lines = store.events_after(seq)?;
            let Some((last, _)) = lines.last() else { return Ok(()) };
            seq = *last;
            for (_, line) in lines {
                self.read_event(line.as_bytes()).map_err(|broken| StoreError::Database(broken.to_string()))?;
            }
        }
    }
}

/// Returns whether the action's row says `approved` although its events do not. The events are found through an index,
/// so the cost does not grow with the length of the chain.
pub(crate) fn is_approval_outdated(records: &StoreReader<'_>, id: ActionId) -> Result<bool, StoreError> {
    if is_approved_in_chain(records, id)? {
        return Ok(false);
    }
    // Another caller may have just dispatched the action, so the row and the events are read again in one snapshot.
    StoreReader::in_snapshot(records.rows, records.keys, records.tail.clone(), |records| {
        let is_approved_in_row = records.action(id)?.is_some_and(|action| action.status == Status::Approved);
        Ok(is_approved_in_row && !is_approved_in_chain(records, id)?)
    })
}

fn is_approved_in_chain(records: &StoreReader<'_>, id: ActionId) -> Result<bool, StoreError> {
    let mut statuses = StatusTracker::default();
    let mut is_in_order = true;
    records.for_each_event_of(id, &mut |line| is_in_order &= statuses.read_event(line).is_ok())?;
    Ok(is_in_order && statuses.by_action.get(&id).is_some_and(|latest| latest.status == Status::Approved))
}

impl LatestStatus {
    /// Returns whether `event` can legitimately follow this status.
    fn can_lead_to(self, event: &ActionEvent<'_>) -> bool {
        let uses_approval = matches!(event.kind, "voted" | "dispatched");
        let ends_wait = matches!(event.kind, "expired" | "blocked" | "cancelled");
        let refuses_while_pending = event.kind == "refused" && event.status.is_pending();
        match self.status {
            Status::WaitingApproval | Status::Approved => true,
            // A call that the upstream did not accept can return to `approved`, but a separate `not_taken` event
            // records that.
            Status::Executing => !uses_approval && !refuses_while_pending,
            Status::Unknown => !uses_approval && !ends_wait && !refuses_while_pending,
            Status::Failed => {
                let is_doubted = event.status == Status::Unknown && self.reason != Reason::NotReported;
                !uses_approval && !ends_wait && !refuses_while_pending && !is_doubted
            }
            Status::Denied
            | Status::Rejected
            | Status::Expired
            | Status::Cancelled
            | Status::Blocked
            | Status::Completed
            | Status::RolledBack => {
                !uses_approval && !ends_wait && !event.status.is_open() && event.status != Status::Unknown
            }
        }
    }
}
