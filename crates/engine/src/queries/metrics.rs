//! Gathers the gate's metrics, in Prometheus's text format. Counters are this node's own, so that they add up across
//! nodes. Gauges that are read from the store are the same on every node.

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
use trainstop_core::access::overrides::overrides_in_force;
use trainstop_core::access::tenants::VisibleTenants;
use trainstop_core::model::call::ActionVisibility;
use trainstop_core::policy::UNREGISTERED;
use trainstop_core::report::stats::{Stats, load_stats};
use trainstop_core::state::record_key;
use trainstop_core::state::tally::Tally;
use trainstop_core::{Problem, Status};
use trainstop_store::{StoreError, now};

use crate::error::unavailable;
use crate::executor::pins;
use crate::state::{GateState, run_blocking};
use crate::telemetry::unusable_metrics;

/// The numbers that are read from the store. Reading them takes no longer as the history grows.
struct StoredGauges {
    stats: Stats,
    open_actions: Vec<(Status, usize)>,
    oldest_waiting_seconds: u32,
    halts: usize,
    overrides: usize,
}

/// The metrics of one scrape.
struct Scrape {
    registry: Registry,
}

/// Returns the metrics that a reader who serves these tenants may see.
pub(super) async fn scrape(state: &Arc<GateState>, tenants: VisibleTenants) -> Result<String, Problem> {
    let is_limited = tenants != VisibleTenants::All;
    let stored = if state.store.is_stalled() {
        Err(unavailable(StoreError::Failing))
    } else {
        state.flush_reads().await;
        let state = state.clone();
        run_blocking(move || StoredGauges::load(&state, &tenants).map_err(unavailable)).await?
    };
    // The node's own metrics matter most while its store is away, so they are served without the store's.
    let stored = if is_limited { Some(stored?) } else { stored.ok() };
    let encode = || {
        let scrape = Scrape { registry: Registry::new_custom(Some("trainstop".to_owned()), None)? };
        scrape.gauge("ready", "Whether this node takes calls.", state.is_ready().into())?;
        if let Some(stored) = &stored {
            scrape.add_stored(stored, is_limited)?;
        }
        if !is_limited {
            let help = "Whether this node's policy file differs from the policy in force.";
            scrape.gauge("policy_drifted", help, state.file_drift.has_drifted().into())?;
            scrape.add_counts(state)?;
            scrape.add_upstreams(state)?;
        }
        TextEncoder::new().encode_to_string(&scrape.registry.gather())
    };
    encode().map_err(unusable_metrics)
}

impl StoredGauges {
    fn load(state: &GateState, tenants: &VisibleTenants) -> Result<Self, StoreError> {
        let (store, policy) = (&state.store, state.policy());
        let is_visible = |action: ActionVisibility<'_>| tenants.includes(action.tenant);
        let mut open_actions = Vec::new();
        for status in [Status::WaitingApproval, Status::Approved, Status::Unknown] {
            open_actions.push((status, store.count(status, is_visible)?));
        }
        let oldest = store.oldest(Status::WaitingApproval, is_visible)?;
        store.look_up(|records| {
            Ok(Self {
                stats: load_stats(&policy, tenants, records)?,
                open_actions,
                oldest_waiting_seconds: oldest.map_or(0, |action| now().seconds_since(action.proposed_at)),
                halts: record_key::halts().load(records)?.map_or(0, |halts| halts.len()),
                overrides: overrides_in_force(&policy, records, now())?.len(),
            })
        })
    }
}

impl Scrape {
    fn add_stored(&self, stored: &StoredGauges, is_limited: bool) -> prometheus::Result<()> {
        let open = self.gauges("open_actions", "Actions that wait for a person or an agent.", &["status"])?;
        for (status, count) in &stored.open_actions {
            open.with_label_values(&[status.as_str()]).set(*count as i64);
        }
        let help = "The age of the oldest request that waits for a person.";
        self.gauge("oldest_waiting_request_age_seconds", help, stored.oldest_waiting_seconds.into())?;

        let labels = &["tool", "check"];
        let labelled = self.gauges("check_labelled", "Objections that a person judged.", labels)?;
        let false_alarms = self.gauges("check_false_alarms", "Objections that a person found needless.", labels)?;
        for (tool, tally) in &stored.stats.0 {
            for (check, counts) in &tally.checks {
                labelled.with_label_values(&[tool, check]).set(counts.labelled.cast_signed());
                false_alarms.with_label_values(&[tool, check]).set(counts.false_alarms.cast_signed());
            }
        }
        if is_limited {
            // A node does not count by tenant, since tenants are unbounded. This reader gets the store's totals.
            return self.add_tallies(stored.stats.0.iter());
        }
        self.gauge("halts", "Halts in force.", stored.halts as i64)?;
        self.gauge("overrides", "Overrides in force.", stored.overrides as i64)
    }

    /// Adds the counts of what this node has committed.
    fn add_counts(&self, state: &GateState) -> prometheus::Result<()> {
        let mut counts = state.store.committed_counts();
        // A rate misses the first event of a series unless the series was scraped at zero before it.
        for tool in state.policy().tools().into_iter().map(|tool| tool.name.as_str()).chain([UNREGISTERED]) {
            counts.entry(tool.to_owned()).or_default();
        }
        self.add_tallies(counts.iter().map(|(tool, counts)| (tool, &counts.tally)))?;
        let outcomes = self.counters("outcomes_total", "Actions that reached a status.", &["tool", "status"])?;
        for (tool, counts) in &counts {
            for status in Status::ALL.iter().filter(|status| !status.is_open()) {
                let count = counts.outcomes.get(status).copied().unwrap_or_default();
                outcomes.with_label_values(&[tool.as_str(), status.as_str()]).inc_by(count);
            }
        }
        let commits = self.counters("commits_total", "Commits by this process.", &[])?;
        commits.with_label_values::<&str>(&[]).inc_by(state.store.commit_count());
        Ok(())
    }

    fn add_tallies<'a>(&self, tallies: impl Iterator<Item = (&'a String, &'a Tally)>) -> prometheus::Result<()> {
        let calls = self.counters("calls_total", "Calls proposed.", &["tool"])?;
        let requests = self.counters("requests_total", "Calls put to a person.", &["tool"])?;
        let expiries = self.counters("expiries_total", "Requests that nobody answered.", &["tool"])?;
        let runs = self.counters("check_runs_total", "Calls that a check looked at.", &["tool", "check"])?;
        let holds = self.counters("check_holds_total", "Calls that a check held.", &["tool", "check"])?;
        let denials = self.counters("check_denials_total", "Calls that a check denied.", &["tool", "check"])?;
        let help = "Observed calls that a check would have stopped.";
        let observed = self.counters("check_observed_total", help, &["tool", "check"])?;
        for (tool, tally) in tallies {
            calls.with_label_values(&[tool]).inc_by(tally.calls);
            requests.with_label_values(&[tool]).inc_by(tally.requests);
            expiries.with_label_values(&[tool]).inc_by(tally.expired);
            for (check, counts) in &tally.checks {
                runs.with_label_values(&[tool, check]).inc_by(counts.evaluated);
                holds.with_label_values(&[tool, check]).inc_by(counts.held);
                denials.with_label_values(&[tool, check]).inc_by(counts.denied);
                observed.with_label_values(&[tool, check]).inc_by(counts.observed);
            }
        }
        Ok(())
    }

    /// Adds the times of calls, and what this node knows of its upstreams. It sends them nothing.
    fn add_upstreams(&self, state: &GateState) -> prometheus::Result<()> {
        let active = state.active_policy();
        for collector in state.metrics.collectors(&active.executor.connections())? {
            self.registry.register(collector)?;
        }
        let offers = active.executor.cached_offered_tools();
        let mut counts = BTreeMap::from_iter(offers.keys().map(|upstream| (upstream.clone(), 0)));
        for change in pins::changes(&active.policy, &offers) {
            *counts.entry(change.upstream).or_default() +=
                i64::from(change.pinned.is_some() && !change.is_instructions);
        }
        let help = "Tools that an MCP server no longer offers as they were pinned.";
        let changed = self.gauges("changed_tools", help, &["upstream"])?;
        for (upstream, count) in counts {
            changed.with_label_values(&[upstream]).set(count);
        }
        Ok(())
    }

    fn counters(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
        let counters = IntCounterVec::new(Opts::new(name, help), labels)?;
        self.registry.register(Box::new(counters.clone())).map(|()| counters)
    }

    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntGaugeVec> {
        let gauges = IntGaugeVec::new(Opts::new(name, help), labels)?;
        self.registry.register(Box::new(gauges.clone())).map(|()| gauges)
    }

    fn gauge(&self, name: &str, help: &str, value: i64) -> prometheus::Result<()> {
        self.gauges(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
        Ok(())
    }
}
