//! The gate's measure of itself: how often each check objects, and how often a person finds that it need not have.
//!
//! The tallies change in the same commit as the actions that they count, so reading them never scans the history.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::action::Call;
use crate::policy::Policy;
use crate::records::{self, Records, Unreadable};

/// Calls of names that are not registered are counted together, since an agent can make up any number.
pub const UNREGISTERED: &str = "(unregistered)";
/// The upper ends, in seconds, of the spans that decisions are counted in. One more span has no end.
pub const DECISION_SPANS: [u32; 6] = [5, 30, 120, 600, 3600, 4 * 3600];
/// Fewer decisions than this show no habit.
const MIN_FOR_FATIGUE: u64 = 10;

/// One tool's. It is part of the store's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub calls: u64,
    pub checks: BTreeMap<String, Counts>,
    pub requests: u64,
    pub approved: u64,
    /// Rejected, sent back or edited.
    pub refused: u64,
    pub expired: u64,
    /// How many requests were decided within each span.
    pub decided_within: [u64; DECISION_SPANS.len() + 1],
    /// Of the actions that ran unasked and were looked at afterwards.
    pub reviewed: u64,
    pub misses: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    pub evaluated: u64,
    pub held: u64,
    pub denied: u64,
    pub labelled: u64,
    pub false_alarms: u64,
}

/// The share of a check's objections that were needless.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Rate {
    pub estimate: f64,
    /// The Wilson interval, at 95%.
    pub low: f64,
    pub high: f64,
}

/// By tool.
#[derive(Debug)]
pub struct Stats(pub BTreeMap<String, Tally>);

impl Policy {
    /// The name that a call is counted under.
    pub(crate) fn counted_as<'a>(&self, call: &'a Call) -> &'a str {
        let is_unlisted = call.is_hooked() && self.tool(&call.tool).is_none();
        if call.risk.is_some() && !is_unlisted { &call.tool } else { UNREGISTERED }
    }

    pub fn stats(&self, records: &dyn Records) -> Result<Stats, Unreadable> {
        let known = self.retention(records)?.tools;
        let names = known.keys().map(String::as_str).chain([UNREGISTERED]);
        let tallies = names.filter_map(|name| {
            Some(records::tally(name).load(records).transpose()?.map(|tally| (name.to_owned(), tally)))
        });
        tallies.collect::<Result<_, _>>().map(Stats)
    }
}

/// A check's counts over all tools, and for each tool.
pub type Breakdown<'a> = (Counts, Vec<(&'a str, Counts)>);

impl Stats {
    pub fn by_check(&self) -> BTreeMap<&str, Breakdown<'_>> {
        let mut checks = BTreeMap::<_, (Counts, Vec<_>)>::new();
        for (tool, tally) in &self.0 {
            for (check, counts) in &tally.checks {
                let (sum, tools) = checks.entry(check.as_str()).or_default();
                (sum.evaluated, sum.held, sum.denied) =
                    (sum.evaluated + counts.evaluated, sum.held + counts.held, sum.denied + counts.denied);
                (sum.labelled, sum.false_alarms) =
                    (sum.labelled + counts.labelled, sum.false_alarms + counts.false_alarms);
                tools.push((tool.as_str(), *counts));
            }
        }
        checks
    }
}

impl Counts {
    /// With nothing labelled it is not known, which is not the same as none.
    pub fn rate(&self) -> Option<Rate> {
        const Z: f64 = 1.96;
        let (count, estimate) = (self.labelled as f64, self.false_alarms as f64 / self.labelled as f64);
        let spread = Z * (estimate * (1.0 - estimate) / count + (Z / (2.0 * count)).powi(2)).sqrt();
        let bound =
            |side: f64| ((estimate + Z * Z / (2.0 * count) + side * spread) / (1.0 + Z * Z / count)).clamp(0.0, 1.0);
        (self.labelled > 0).then(|| Rate { estimate, low: bound(-1.0), high: bound(1.0) })
    }
}

impl Tally {
    /// The end of the span that the middle decision fell in. The inner `None` is the span with no end.
    pub fn median_decision(&self) -> Option<Option<u32>> {
        let total: u64 = self.decided_within.iter().sum();
        let mut so_far = 0;
        let span = self.decided_within.iter().position(|count| {
            so_far += count;
            total > 0 && 2 * so_far >= total
        });
        span.map(|span| DECISION_SPANS.get(span).copied())
    }

    /// Every request is approved, and nine in ten within half a minute of being made: too soon to have been read and weighed.
    pub fn shows_fatigue(&self) -> bool {
        let [at_once, soon, ..] = self.decided_within;
        self.approved >= MIN_FOR_FATIGUE && self.refused == 0 && 10 * (at_once + soon) >= 9 * self.approved
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}% ({:.0} to {:.0}%)", 100.0 * self.estimate, 100.0 * self.low, 100.0 * self.high)
    }
}
