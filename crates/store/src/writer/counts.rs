//! Counts what this process has committed. One process commits each event, so the counts of several nodes add up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use trainstop_core::decide::add_proposal;
use trainstop_core::model::event::{Event, EventKind};
use trainstop_core::state::tally::{Tally, tally_name};
use trainstop_core::{Action, ActionId, Policy, Status};

/// What this process has committed about one tool's calls since it opened the store.
#[derive(Clone, Debug, Default)]
pub struct CommittedCounts {
    /// The counts of proposals, findings and expiries. The counts of reviews stay at zero.
    pub tally: Tally,
    /// How many times an action has reached each status that is not open.
    pub outcomes: BTreeMap<Status, u64>,
}

/// Adds the events of a committed batch to the counts, which are kept by tool.
pub(super) fn count_batch(
    counts: &mut BTreeMap<String, CommittedCounts>,
    policy: &Policy,
    events: &[Event],
    changed: &BTreeMap<ActionId, Arc<Action>>,
) {
    let mut actions: HashMap<_, _> = changed.iter().map(|(id, action)| (*id, (action, None))).collect();
    for event in events {
        let Some(stamp) = &event.action else { continue };
        let Some((action, counted_status)) = actions.get_mut(&stamp.action) else { continue };
        let counts = counts.entry(tally_name(policy, &action.call).to_owned()).or_default();
        if action.call.undoes.is_none() {
            match event.kind {
                EventKind::Proposed { .. } => add_proposal(&mut counts.tally, action),
                EventKind::Expired => counts.tally.expired += u64::from(action.is_legitimate.is_none()),
                _ => {}
            }
        }
        let is_outcome = sets_status(&event.kind) && !stamp.status.is_open();
        if is_outcome && counted_status.replace(stamp.status) != Some(stamp.status) {
            *counts.outcomes.entry(stamp.status).or_default() += 1;
        }
    }
}

/// Returns whether an event of this kind gives its action a status. Other events only repeat the status that it has.
fn sets_status(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::Proposed { .. }
            | EventKind::Voted { .. }
            | EventKind::Settled
            | EventKind::Reconciled
            | EventKind::RolledBack { .. }
            | EventKind::Expired
            | EventKind::Blocked { .. }
            | EventKind::Cancelled { .. }
            | EventKind::Resolved { .. }
    )
}
