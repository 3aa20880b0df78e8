//! Measures calls: how long the gate and each upstream take, and the OpenTelemetry spans that show the same.
//!
//! Nothing here may record an argument, a result, a message, a user or a tenant. Every name comes from the policy or is
//! a fixed word, so that an agent can neither leak text through telemetry nor add to the number of series.

mod call_meter;
mod spans;
mod upstream_meter;

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};
use trainstop_core::{Problem, ProblemKind};

use self::upstream_meter::UpstreamResult;

pub(crate) use self::call_meter::{CallMeter, CallPhase};
pub(crate) use self::upstream_meter::{UpstreamLabels, UpstreamMeter};

const GATE_BUCKET_SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const UPSTREAM_BUCKET_SECONDS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];

/// The measurements that one node has made since it started.
pub(crate) struct NodeMetrics {
    gate_seconds: HistogramVec,
    upstream_seconds: HistogramVec,
    upstream_requests: IntCounterVec,
    /// Whether each upstream's last request got no answer. It is not served, but `upstream_up` is made from it.
    last_request_failed: IntGaugeVec,
}

impl NodeMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let gate = HistogramOpts::new(
            "gate_duration_seconds",
            "The gate's own time for a call, without the time of upstreams and people.",
        );
        let upstream = HistogramOpts::new("upstream_duration_seconds", "The time that a request to an upstream took.");
        let requests = Opts::new("upstream_requests_total", "Requests to an upstream, by how they ended.");
        let failed = Opts::new("last_request_failed", "Whether the last request got no answer.");
        let metrics = Self {
            gate_seconds: HistogramVec::new(gate.buckets(GATE_BUCKET_SECONDS.into()), &["phase"])?,
            upstream_seconds: HistogramVec::new(
                upstream.buckets(UPSTREAM_BUCKET_SECONDS.into()),
                &["upstream", "kind"],
            )?,
            upstream_requests: IntCounterVec::new(requests, &["upstream", "kind", "result"])?,
            last_request_failed: IntGaugeVec::new(failed, &["upstream", "kind"])?,
        };
        for phase in CallPhase::ALL {
            metrics.gate_seconds.get_metric_with_label_values(&[phase.as_str()])?;
        }
        Ok(metrics)
    }

    /// Returns the metrics for one scrape. `upstreams` lists those of the policy in force, each with whether it is
    /// connected if the gate keeps a connection to it.
    pub fn collectors(
        &self,
        upstreams: &[(UpstreamLabels<'_>, Option<bool>)],
    ) -> prometheus::Result<[Box<dyn Collector>; 4]> {
        let help = "Whether an MCP server is connected, or another upstream answered its last request.";
        let up = IntGaugeVec::new(Opts::new("upstream_up", help), &["upstream", "kind"])?;
        for (UpstreamLabels { name, kind }, is_connected) in upstreams.iter().copied() {
            // A rate misses the first event of a series unless the series was scraped at zero before it.
            self.upstream_seconds.get_metric_with_label_values(&[name, kind])?;
            for result in UpstreamResult::ALL {
                self.upstream_requests.get_metric_with_label_values(&[name, kind, result.as_str()])?;
            }
            let has_answered = self.last_request_failed.get_metric_with_label_values(&[name, kind])?.get() == 0;
            up.get_metric_with_label_values(&[name, kind])?.set(is_connected.unwrap_or(has_answered).into());
        }
        Ok([
            Box::new(self.gate_seconds.clone()),
            Box::new(self.upstream_seconds.clone()),
            Box::new(self.upstream_requests.clone()),
            Box::new(up),
        ])
    }
}

/// Returns the problem for a metric that the Prometheus library does not accept.
pub(crate) fn unusable_metrics(error: prometheus::Error) -> Problem {
    ProblemKind::Unavailable.because(format!("The gate cannot keep its metrics: {error}."))
}
