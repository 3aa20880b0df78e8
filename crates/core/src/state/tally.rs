//! The stored counts from which the statistics are made.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::ids::ActionId;
use crate::model::call::Call;
use crate::policy::{Policy, UNREGISTERED};

/// The upper bounds, in seconds, of the histogram buckets for how long reviewers take to decide. One further bucket has
/// no upper bound.
pub const DECISION_BUCKET_SECONDS: [u32; 6] = [5, 30, 120, 600, 3600, 4 * 3600];

/// The number of approvals that a tool needs before its reviewers can be reported as fatigued. Fewer show no pattern.
const MIN_FOR_FATIGUE: u64 = 10;

/// The counts of one tool's calls, findings and reviews. It is part of the store's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub calls: u64,
    pub checks: BTreeMap<String, CheckCounts>,
    /// The number of calls that needed approval.
    pub requests: u64,
    /// The number of calls that would have needed approval, and ran because a remembered approval covered them.
    pub remembered: u64,
    pub approved: u64,
    /// The number of requests that a reviewer rejected, sent back for changes or edited.
    pub refused: u64,
    pub expired: u64,
    /// The number of requests that were decided within each bucket of `DECISION_BUCKET_SECONDS`.
    pub decided_within: [u64; DECISION_BUCKET_SECONDS.len() + 1],
    /// The number of sampled actions that a person has labelled. A sampled action is one that ran without approval and
    /// was picked for a later review.
    pub reviewed: u64,
    /// The number of sampled actions that a person labelled as wrong.
    pub misses: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.requests += other.requests;
        self.remembered += other.remembered;
        self.approved += other.approved;
        self.refused += other.refused;
        self.expired += other.expired;
        self.reviewed += other.reviewed;
        self.misses += other.misses;
        for (sum, count) in self.decided_within.iter_mut().zip(other.decided_within) {
            *sum += count;
        }
        for (check, counts) in &other.checks {
            self.checks.entry(check.clone()).or_default().add(counts);
        }
    }

    /// Returns the upper bound, in seconds, of the bucket that holds the median decision time. Returns `None` if there
    /// are no decisions, and `Some(None)` if the median is in the last bucket, which has no bound.
    pub fn median_decision_seconds(&self) -> Option<Option<u32>> {
        let total: u64 = self.decided_within.iter().sum();
        let mut so_far = 0;
        let span = self.decided_within.iter().position(|count| {
            so_far += count;
            total > 0 && 2 * so_far >= total
        });
        span.map(|span| DECISION_BUCKET_SECONDS.get(span).copied())
    }

    /// Returns whether reviewers seem to approve without reading: they have refused nothing, and nine in ten of their
    /// approvals came within 30 seconds of the request.
    pub fn shows_fatigue(&self) -> bool {
        let [at_once, soon, ..] = self.decided_within;
        self.approved >= MIN_FOR_FATIGUE && self.refused == 0 && 10 * (at_once + soon) >= 9 * self.approved
    }
}

/// The counts of one tenant's calls of one tool. It is part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TenantTally {
    pub tally: Tally,
    /// The lowest id of an action that this tally counts. An earlier action was proposed before the tenant had a tally.
    pub first: ActionId,
    /// Whether the tenant's calls are left out of the tool's own tally, so that each call updates one row instead of
    /// two.
    pub is_apart: bool,
}

/// How often one check ran, how often it objected, and how often a person judged the objection to be needless.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Counts")]
pub struct CheckCounts {
    pub evaluated: u64,
    pub held: u64,
    pub denied: u64,
    /// The number of calls that the check would have held or denied, and that ran because their agent was observed.
    #[serde(default)]
    pub observed: u64,
    /// The number of the check's objections that a person has judged, by a vote or a label.
    pub labelled: u64,
    /// The number of judged objections whose call was legitimate.
    pub false_alarms: u64,
}

impl CheckCounts {
    pub(crate) fn add(&mut self, other: &Self) {
        self.evaluated += other.evaluated;
        self.held += other.held;
        self.denied += other.denied;
        self.observed += other.observed;
        self.labelled += other.labelled;
        self.false_alarms += other.false_alarms;
    }

    /// Returns the number of calls that the check objected to.
    pub fn objections(&self) -> u64 {
        self.held + self.denied + self.observed
    }

    /// Returns the check's rate of false alarms. Returns `None` if no objection has been judged, because the rate is
    /// then unknown rather than zero.
    pub fn false_alarm_rate(&self) -> Option<FalseAlarmRate> {
        const Z: f64 = 1.96;
        let (count, estimate) = (self.labelled as f64, self.false_alarms as f64 / self.labelled as f64);
        let spread = Z * (estimate * (1.0 - estimate) / count + (Z / (2.0 * count)).powi(2)).sqrt();
        let bound =
            |side: f64| ((estimate + Z * Z / (2.0 * count) + side * spread) / (1.0 + Z * Z / count)).clamp(0.0, 1.0);
        (self.labelled > 0).then(|| FalseAlarmRate { estimate, low: bound(-1.0), high: bound(1.0) })
    }
}

/// The share of a check's judged objections that were false alarms, from 0 to 1.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Rate")]
pub struct FalseAlarmRate {
    pub estimate: f64,
    /// The lower end of the 95% Wilson confidence interval.
    pub low: f64,
    /// The upper end of the 95% Wilson confidence interval.
    pub high: f64,
}

impl std::fmt::Display for FalseAlarmRate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}% ({:.0} to {:.0}%)", 100.0 * self.estimate, 100.0 * self.low, 100.0 * self.high)
    }
}

/// Returns the tool name under which the statistics count a call. All tools that the policy does not list share one
/// name.
pub fn tally_name<'a>(policy: &Policy, call: &'a Call) -> &'a str {
    let is_unlisted = call.is_from_hook() && policy.tool(&call.tool).is_none();
    if call.risk.is_some() && !is_unlisted { &call.tool } else { UNREGISTERED }
}
