//! Reads the gate's statistics: how often each check objects, how people answer, and the Prometheus metrics.

use std::sync::Arc;

use trainstop_core::access::metrics::{MetricsRequest, authorize_metrics};
use trainstop_core::access::tenants::{VisibleTenants, tenants_served_by};
use trainstop_core::report::samples::unlabelled_samples;
use trainstop_core::report::stats::{Stats, load_stats};
use trainstop_core::report::suggest::{Suggestion, suggest_policy_changes};
use trainstop_core::{Action, Caller, Problem};

use super::metrics::scrape;
use crate::error::unavailable;
use crate::state::{GateState, run_blocking};

/// Reads statistics, suggestions, samples and metrics.
pub struct StatsQueries {
    state: Arc<GateState>,
}

impl StatsQueries {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Returns the counts for the tenants that the calling person serves.
    pub async fn stats(&self, caller: &Caller) -> Result<Stats, Problem> {
        let tenants = tenants_served_by(&self.state.policy(), caller.as_person()?);
        self.stats_of(tenants).await
    }

    /// Returns the changes to the policy that the counts suggest.
    pub async fn suggestions(&self, caller: &Caller) -> Result<Vec<Suggestion>, Problem> {
        let tenants = tenants_served_by(&self.state.policy(), caller.as_person()?);
        let (state, caller) = (self.state.clone(), caller.clone());
        run_blocking(move || {
            state
                .store
                .look_up(|records| suggest_policy_changes(&state.policy(), &caller, &tenants, records))
                .map_err(unavailable)
        })
        .await?
    }

    /// Returns the sampled actions that ran without approval, and that nobody has labelled yet.
    pub async fn samples(&self, caller: &Caller) -> Result<Vec<Action>, Problem> {
        let tenants = tenants_served_by(&self.state.policy(), caller.as_person()?);
        let (state, caller) = (self.state.clone(), caller.clone());
        run_blocking(move || {
            state
                .store
                .look_up(|records| unlabelled_samples(&state.policy(), &caller, &tenants, records))
                .map_err(unavailable)
        })
        .await?
    }

    /// Authorizes a request for the metrics, and returns what its sender may see. `caller` is the result of identifying
    /// the sender. It may be an error, because a request from the gate's own machine can do without a token.
    pub async fn metrics(
        &self,
        caller: Result<Caller, Problem>,
        request: MetricsRequest<'_>,
    ) -> Result<String, Problem> {
        scrape(&self.state, authorize_metrics(&self.state.policy(), caller, request)?).await
    }

    /// Returns all the metrics, for the program that runs the gate.
    pub async fn own_metrics(&self) -> Result<String, Problem> {
        scrape(&self.state, VisibleTenants::All).await
    }

    /// Returns how many commits the gate has made since it started.
    pub fn commits(&self) -> u64 {
        self.state.store.commit_count()
    }

    /// Returns about how much memory the cached indexes of the runs' evidence take.
    pub fn evidence_bytes(&self) -> usize {
        self.state.evidence.bytes()
    }

    async fn stats_of(&self, tenants: VisibleTenants) -> Result<Stats, Problem> {
        self.state.flush_reads().await;
        let state = self.state.clone();
        run_blocking(move || {
            state.store.look_up(|records| load_stats(&state.policy(), &tenants, records)).map_err(unavailable)
        })
        .await?
    }
}
