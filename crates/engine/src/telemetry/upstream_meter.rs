//! Times one request to an upstream, counts how it ended, and holds the span for that request.

use std::time::Instant;

use opentelemetry::Context;
use trainstop_core::Outcome;
use trainstop_core::model::tool_result::ToolResult;
use trainstop_core::policy::{Route, Tool};

use super::call_meter::{CallMeter, UpstreamWait};
use super::spans;

/// The labels that stand for an upstream in the metrics.
#[derive(Clone, Copy)]
pub(crate) struct UpstreamLabels<'a> {
    /// The name of the upstream, or of a tool that is a command.
    pub name: &'a str,
    pub kind: &'a str,
}

/// The measurement of one request. If it is dropped before it is finished, the request counts as unanswered.
pub(crate) struct UpstreamMeter<'a> {
    wait: UpstreamWait,
    labels: UpstreamLabels<'a>,
    began_at: Instant,
    span: Option<Context>,
    result: UpstreamResult,
}

/// How a request to an upstream ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UpstreamResult {
    Ok,
    ToolError,
    Refused,
    NoCredential,
    NotSent,
    Unanswered,
}

impl<'a> UpstreamLabels<'a> {
    pub fn mcp(name: &'a str) -> Self {
        Self { name, kind: "mcp" }
    }

    pub fn http(name: &'a str) -> Self {
        Self { name, kind: "http" }
    }

    pub fn command(name: &'a str) -> Self {
        Self { name, kind: "command" }
    }

    fn of(tool: &'a Tool) -> Self {
        match &tool.route {
            Route::Mcp | Route::McpContent(_) => Self::mcp(&tool.upstream),
            Route::Proxy(route) if route.upstream.is_none() => Self { name: "(other hosts)", kind: "proxy" },
            Route::Http(_) | Route::Proxy(_) => Self::http(&tool.upstream),
            Route::Command(..) | Route::Caller | Route::Restore => Self::command(&tool.name),
        }
    }
}

impl<'a> UpstreamMeter<'a> {
    /// Begins to measure a request for `tool`. Returns `None` if the request is not a part of a call's pass.
    pub fn begin(tool: &'a Tool) -> Option<Self> {
        let (wait, labels) = (CallMeter::wait_for_upstream()?, UpstreamLabels::of(tool));
        let span = wait.meter.span().and_then(|parent| spans::begin_upstream_span(&parent, tool, labels.name));
        Some(Self { wait, labels, began_at: Instant::now(), span, result: UpstreamResult::Unanswered })
    }

    /// Returns the `traceparent` that makes the upstream's spans children of this request's, if that is recorded.
    pub fn traceparent(&self) -> Option<String> {
        self.span.as_ref().map(spans::traceparent)
    }

    pub fn finish(mut self, sent: &Result<ToolResult, Outcome>) {
        self.result = UpstreamResult::of(sent);
    }
}

impl Drop for UpstreamMeter<'_> {
    fn drop(&mut self) {
        let (metrics, UpstreamLabels { name, kind }, result) = (&self.wait.meter.metrics, self.labels, self.result);
        metrics.upstream_requests.with_label_values(&[name, kind, result.as_str()]).inc();
        metrics.upstream_seconds.with_label_values(&[name, kind]).observe(self.began_at.elapsed().as_secs_f64());
        if result != UpstreamResult::NoCredential {
            let has_failed = matches!(result, UpstreamResult::NotSent | UpstreamResult::Unanswered);
            metrics.last_request_failed.with_label_values(&[name, kind]).set(has_failed.into());
        }
        if let Some(span) = &self.span {
            spans::end_span(span, (result != UpstreamResult::Ok).then(|| result.as_str()));
        }
    }
}

impl UpstreamResult {
    pub const ALL: [Self; 6] =
        [Self::Ok, Self::ToolError, Self::Refused, Self::NoCredential, Self::NotSent, Self::Unanswered];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Refused => "refused",
            Self::NoCredential => "no_credential",
            Self::NotSent => "not_sent",
            Self::Unanswered => "unanswered",
        }
    }

    fn of(sent: &Result<ToolResult, Outcome>) -> Self {
        let answered = |is_error: bool| if is_error { Self::ToolError } else { Self::Ok };
        match sent {
            Ok(result) => answered(result.is_error()),
            Err(Outcome::Succeeded(_)) => Self::Ok,
            Err(Outcome::ToolError(_)) => Self::ToolError,
            Err(Outcome::Withheld { is_error } | Outcome::Unreadable { is_error, .. }) => answered(*is_error),
            Err(Outcome::Unauthorized(_) | Outcome::Refused(_) | Outcome::Throttled(_)) => Self::Refused,
            Err(Outcome::NoCredential | Outcome::SignInRequired(_)) => Self::NoCredential,
            Err(Outcome::NotSent(_)) => Self::NotSent,
            Err(Outcome::Unknown(_)) => Self::Unanswered,
        }
    }
}
