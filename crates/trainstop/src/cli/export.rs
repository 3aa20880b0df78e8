//! Selects the events that `trainstop audit export` prints.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use trainstop_core::base::ids::validate_name;
use trainstop_core::state::record_key;
use trainstop_core::{RunId, Timestamp};
use trainstop_store::ReadOnlyStore;

use crate::console::client::text_at;

#[derive(clap::Args)]
pub struct ExportFilter {
    /// Export only events from this day or RFC 3339 time onward
    #[arg(long, env = "TRAINSTOP_SINCE", value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Export only events before this day or RFC 3339 time
    #[arg(long, env = "TRAINSTOP_UNTIL", value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Export only events of this run
    #[arg(long, env = "TRAINSTOP_RUN", value_name = "ID")]
    run: Option<String>,
    /// Export only events of this tool
    #[arg(long, env = "TRAINSTOP_TOOL")]
    tool: Option<String>,
    /// Export only events of this agent's runs
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Export only events of this user's runs. This needs the root key
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Export only events of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Export only events about what this person did, or about changes to their access
    #[arg(long, env = "TRAINSTOP_PERSON")]
    person: Option<String>,
}

/// Applies a filter to the events, which it must be given in order.
pub struct EventSelector<'a> {
    filter: &'a ExportFilter,
    /// The store in which a run's user is looked up, because no event names a user.
    store: Option<ReadOnlyStore>,
    /// The runs seen so far that fit the filter's agent, user and tenant.
    runs: HashSet<String>,
}

impl ExportFilter {
    /// Returns whether any filter is given.
    pub fn is_partial(&self) -> bool {
        let Self { since, until, run, tool, agent, user, tenant, person } = self;
        since.or(*until).is_some() || [run, tool, agent, user, tenant, person].iter().any(|name| name.is_some())
    }
}

impl<'a> EventSelector<'a> {
    /// Validates the filter. `open_store` is called only if the filter needs the root key.
    pub fn new(filter: &'a ExportFilter, open_store: impl FnOnce() -> Result<ReadOnlyStore>) -> Result<Self> {
        let ExportFilter { since, until, agent, user, tenant, .. } = filter;
        for (option, name) in [("--agent", agent), ("--user", user), ("--tenant", tenant)] {
            name.as_ref().map_or(Ok(()), |name| validate_name(option, name))?;
        }
        // Equal times are allowed, because a job that exports what is new since its last run can give them.
        ensure!(since.zip(*until).is_none_or(|(since, until)| since <= until), "--since is later than --until");
        let store = user.is_some().then(open_store).transpose().context("--user needs the store's root key")?;
        // A standing run is never opened, and has neither a user nor a tenant.
        let standing = agent.as_deref().filter(|_| user.is_none() && tenant.is_none()).map(RunId::standing);
        Ok(Self { filter, store, runs: standing.iter().map(RunId::to_string).collect() })
    }

    pub fn selects(&mut self, line: &[u8]) -> Result<bool> {
        if !self.filter.is_partial() {
            return Ok(true);
        }
        let ExportFilter { since, until, run, tool, person, .. } = self.filter;
        let event: Value = serde_json::from_slice(line).unwrap_or_default();
        let is_in_time = Timestamp::parse(text_at(&event, "/at"))
            .is_some_and(|at| since.is_none_or(|since| since <= at) && until.is_none_or(|until| at < until));
        Ok(self.fits_owner(&event)?
            && is_in_time
            && has(&event, run, &["/run"])
            && has(&event, tool, &["/tool"])
            && has(&event, person, &["/by", "/person", "/holder", "/resolved_by"]))
    }

    /// Returns whether the event fits the filter's agent, user and tenant. Those are known from the event that opens a
    /// run, which comes before the run's other events.
    fn fits_owner(&mut self, event: &Value) -> Result<bool> {
        let ExportFilter { agent, user, tenant, .. } = self.filter;
        if agent.is_none() && user.is_none() && tenant.is_none() {
            return Ok(true);
        }
        let (run, fits_tenant) = (text_at(event, "/run"), has(event, tenant, &["/tenant"]));
        if run.is_empty() {
            return Ok(agent.is_none() && user.is_none() && fits_tenant);
        }
        if text_at(event, "/type") == "run_opened" && fits_tenant && has(event, agent, &["/agent"]) {
            let fits_user = match &self.store {
                Some(store) => {
                    store.get(&record_key::run(&RunId::hosted(run.to_owned())?))?.is_some_and(|run| run.user == *user)
                }
                None => true,
            };
            self.runs.extend(fits_user.then(|| run.to_owned()));
        }
        Ok(self.runs.contains(run))
    }
}

/// Returns whether one of the event's `fields` has the wanted value, or no value is wanted.
fn has(event: &Value, wanted: &Option<String>, fields: &[&str]) -> bool {
    wanted.as_ref().is_none_or(|wanted| fields.iter().any(|field| text_at(event, field) == wanted))
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    Timestamp::parse_day_or_time(text).ok_or("write 2030-01-31, or 2030-01-31T09:00:00Z")
}
