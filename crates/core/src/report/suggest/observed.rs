//! Collects, tool by tool, the calls that ran while their agent was observed.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde_json::{Map, Value};

use crate::base::time::Timestamp;
use crate::model::action::Action;
use crate::model::status::Status;
use crate::policy::{Policy, Tool, kind_named_by};
use crate::values::amount::Amount;
use crate::values::destination::ValueKind;

/// The number of a tool's latest calls whose arguments are kept, and the total size of those arguments.
const MAX_CALLS: usize = 5000;
const MAX_BYTES: usize = 16 << 20;
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;

/// The observed calls from which a policy is drafted.
#[derive(Default)]
pub struct ObservedCalls {
    by_tool: HashMap<String, ToolUsage>,
    count: u64,
}

/// The observed calls of one tool.
#[derive(Default)]
pub(super) struct ToolUsage {
    /// The latest calls, without their results.
    pub latest: VecDeque<Action>,
    latest_bytes: usize,
    /// The times of the first call and the last.
    pub period: Option<(Timestamp, Timestamp)>,
    /// The totals of all the calls, by the agent and the day.
    pub days: HashMap<(String, i64), DayTotals>,
}

#[derive(Default)]
pub(super) struct DayTotals {
    pub calls: u64,
    /// The sum of each argument that holds money, by its name.
    pub amounts: BTreeMap<String, Amount>,
}

impl ObservedCalls {
    /// Adds the next action, if it was observed and went well. A call that failed, was undone or was labelled wrong
    /// shows nothing about what is usual. Actions must be added oldest first.
    pub fn add(&mut self, policy: &Policy, action: Action) {
        let went_well = [Status::Completed, Status::Executing].contains(&action.status) && !action.was_refused();
        let is_wanted = action.observed_by.is_some() && !action.is_erased;
        let Some(tool) = policy.tool_for_call(&action.call).filter(|_| is_wanted) else { return };
        let (usage, at) = (self.by_tool.entry(tool.name.clone()).or_default(), action.proposed_at);
        if !went_well {
            return;
        }
        self.count += 1;
        usage.period = Some((usage.period.map_or(at, |(first, _)| first), at));

        let day = usage.days.entry((action.call.run.agent.clone(), at.millis() / DAY_MILLIS)).or_default();
        day.calls += 1;
        let arguments: Map<String, Value> = action.call.arguments.parse().unwrap_or_default();
        for (name, value) in arguments.iter().filter(|(name, _)| holds_money(tool, name)) {
            let sum = day.amounts.entry(name.clone()).or_default();
            *sum = &*sum + &Amount::from_json(value).unwrap_or_default();
        }

        let action = Action { output: None, undo: None, ..action };
        usage.latest_bytes += action.payload_bytes();
        usage.latest.push_back(action);
        while usage.latest.len() > MAX_CALLS || usage.latest_bytes > MAX_BYTES {
            usage.latest_bytes -= usage.latest.pop_front().map_or(0, |oldest| oldest.payload_bytes());
        }
    }

    /// Returns the number of calls that have been added.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn of(&self, tool: &Tool) -> Option<&ToolUsage> {
        self.by_tool.get(&tool.name)
    }
}

/// Returns whether the policy gives the argument the kind `amount`, or gives it no kind and its name suggests that one.
pub(super) fn holds_money(tool: &Tool, name: &str) -> bool {
    let declared = tool.arguments.iter().find(|argument| argument.name == name).map(|argument| argument.kind);
    declared.or_else(|| kind_named_by(name)) == Some(ValueKind::Amount)
}
