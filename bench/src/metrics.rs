//! Reads a gate's counters from `/metrics`.

use anyhow::{Context, Result, ensure};

use crate::desk;
use crate::http::Connection;

pub struct Metrics(String);

impl Metrics {
    /// Fetches the metrics. The gate commits the reads that it has answered before it responds, so the counts include
    /// them.
    pub async fn of(url: &str) -> Result<Self> {
        Ok(Self(str::from_utf8(Connection::open(url).await?.get("/metrics", "").await?)?.to_owned()))
    }

    pub fn commits(&self) -> Result<usize> {
        self.value("commits_total")
    }

    pub fn waiting(&self) -> Result<usize> {
        self.value(r#"open_actions{status="waiting_approval"}"#)
    }

    /// Returns the number of calls to all tools since the gate started.
    pub fn calls(&self) -> usize {
        [desk::READ, desk::SIDE_EFFECT, desk::NEEDS_APPROVAL].into_iter().flat_map(|tool| self.calls_of(tool)).sum()
    }

    /// Returns an error unless every check in [`desk::CHECKS`] ran on every side effect.
    pub fn ensure_checked(&self) -> Result<()> {
        let tool = desk::SIDE_EFFECT;
        let calls = self.calls_of(tool)?;
        for check in desk::CHECKS {
            let checked = self.value(&format!(r#"check_runs_total{{check="{check}",tool="{tool}"}}"#))?;
            ensure!(checked >= calls, "`{check}` looked at only {checked} of {calls} side effects");
        }
        Ok(())
    }

    fn calls_of(&self, tool: &str) -> Result<usize> {
        self.value(&format!(r#"calls_total{{tool="{tool}"}}"#))
    }

    fn value(&self, series: &str) -> Result<usize> {
        let value = self.0.lines().find_map(|line| line.strip_prefix("trainstop_")?.strip_prefix(series));
        Ok(value.with_context(|| format!("/metrics has no {series}"))?.trim().parse()?)
    }
}
