//! Writes a long history of many agents, tenants, users and tools straight into a store. Each action is a copy of one
//! real action under other names, and has no events.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use trainstop_core::{Action, ActionId, Call, Run, RunId, Timestamp};
use trainstop_store::{Location, ReadOnlyStore, RootKey, now};

const CALLS_PER_RUN: usize = 20;
const ACTIONS_PER_COMMIT: usize = 2000;
/// The history spans 100 days, and ends a day ago.
const SPAN_MS: i64 = 100 * DAY_MS;
pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// Returns the store's latest action, to serve as the template.
pub fn latest_action(store: &ReadOnlyStore) -> Result<Action> {
    let mut latest = None;
    store.for_each_action(|action| {
        latest = Some(action);
        anyhow::Ok(())
    })?;
    latest.context("the first call was not stored")
}

/// Writes `count` actions, and returns the time of the first.
///
/// Half of the runs are `agent-0`'s and belong to `tenant-0`. The others are spread over 4 agents and 1,000 tenants.
/// `agent-0` calls `tool-0` to `tool-9`, and the other agents call `tool-10` to `tool-19`. One run in a hundred is for
/// `busy-user`, and every other run has a user of its own. The oldest action alone calls `rare-tool`.
pub fn seed(location: &Location, key: &RootKey, template: &Action, count: usize) -> Result<Timestamp> {
    let start = now().plus_millis(-SPAN_MS - DAY_MS);
    let batch = |numbers: Range<usize>| {
        let time = |number: usize| start.plus_millis(SPAN_MS * number as i64 / count as i64);
        numbers.map(|number| copy(template, number, time(number))).collect::<Result<Vec<_>>>()
    };
    let mut failure = None;
    let batches =
        (0..count).step_by(ACTIONS_PER_COMMIT).map(|first| batch(first..count.min(first + ACTIONS_PER_COMMIT)));
    location.seed(key, batches.map_while(|batch| batch.map_err(|error| failure = Some(error)).ok()))?;
    failure.map_or(Ok(start), Err)
}

fn copy(template: &Action, number: usize, at: Timestamp) -> Result<Action> {
    let run = number / CALLS_PER_RUN;
    let (agent, tenant, first_tool) =
        if run.is_multiple_of(2) { (0, 0, 0) } else { (1 + run / 2 % 4, 1 + run / 2 % 1000, 10) };
    let run = Run {
        id: RunId::hosted(format!("past-{run:08}"))?,
        agent: format!("agent-{agent}"),
        user: Some(if run.is_multiple_of(100) { "busy-user".to_owned() } else { format!("user-{run}") }),
        tenant: Some(format!("tenant-{tenant}")),
        ..Run::clone(&template.call.run)
    };
    let id =
        ActionId::from_bytes((u128::from_be_bytes(*ActionId::first_at(at).as_bytes()) + number as u128).to_be_bytes());
    let tool = if number == 0 { "rare-tool".to_owned() } else { format!("tool-{}", first_tool + number % 10) };
    let call = Arc::new(Call { id, run: Arc::new(run), tool, ..Call::clone(&template.call) });
    // The findings are left out, because they would double the size of the store.
    Ok(Action { call, proposed_at: at, checks: Vec::new(), sightings: Vec::new(), ..template.clone() })
}
