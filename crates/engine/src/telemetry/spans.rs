//! Names spans and their attributes, by OpenTelemetry's conventions for GenAI tool calls and for MCP. The spans go to the
//! process's global tracer provider, which discards them unless the program has installed one.

use std::time::SystemTime;

use opentelemetry::trace::{
    self, SpanBuilder, SpanContext, SpanId, SpanKind, TraceContextExt, TraceFlags, TraceId, TraceState, Tracer,
};
use opentelemetry::{Context, KeyValue, global};
use trainstop_core::policy::{Route, Tool, UNREGISTERED};
use trainstop_core::{ActionId, Call, Policy, ProblemKind, Reason, Status};

/// Begins the span for one pass of a call through the gate, as a child of the call's `traceparent`.
pub(super) fn begin_tool_span(policy: &Policy, call: &Call, phase: &'static str, began_at: SystemTime) -> Context {
    let tool = policy.tool(&call.tool).map_or(UNREGISTERED, |tool| &tool.name);
    let remote = call.traceparent.as_deref().and_then(parse_traceparent);
    let parent = remote.map_or_else(Context::new, |remote| Context::new().with_remote_span_context(remote));
    let builder = SpanBuilder::from_name(format!("execute_tool {tool}")).with_start_time(began_at);
    let context = begin_span(&parent, builder.with_kind(SpanKind::Internal));
    if context.span().is_recording() {
        context.span().set_attributes([
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("gen_ai.tool.name", tool.to_owned()),
            KeyValue::new("gen_ai.agent.name", call.run.agent.clone()),
            KeyValue::new("trainstop.phase", phase),
        ]);
    }
    context
}

/// Ends a pass's span with what became of its action, or with the problem that kept the gate from deciding.
pub(super) fn end_tool_span(
    context: &Context,
    action: Option<(ActionId, Status, Reason)>,
    problem: Option<ProblemKind>,
) {
    if !context.span().is_recording() {
        return;
    }
    if let Some((id, status, reason)) = action {
        context.span().set_attributes([
            KeyValue::new("gen_ai.tool.call.id", id.to_string()),
            KeyValue::new("trainstop.status", status.as_str()),
            KeyValue::new("trainstop.reason", reason.as_str()),
        ]);
    }
    let failure = action.filter(|(_, status, _)| is_failure(*status)).map(|(.., reason)| reason.as_str());
    end_span(context, problem.map(ProblemKind::as_str).or(failure));
}

/// Begins the span for a request to an upstream. Returns `None` if its parent is not being recorded.
pub(super) fn begin_upstream_span(parent: &Context, tool: &Tool, upstream: &str) -> Option<Context> {
    if !parent.span().is_recording() {
        return None;
    }
    let mut attributes = vec![KeyValue::new("trainstop.upstream", upstream.to_owned())];
    let name = match &tool.route {
        Route::Mcp => {
            attributes.extend([
                KeyValue::new("mcp.method.name", "tools/call"),
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.name", tool.upstream_name.clone()),
            ]);
            format!("tools/call {}", tool.upstream_name)
        }
        // A URL, a command line and the name of a resource or a prompt are all made from arguments.
        Route::McpContent(_)
        | Route::Http(_)
        | Route::Command(..)
        | Route::Proxy(_)
        | Route::Caller
        | Route::Restore => {
            format!("send {}", tool.name)
        }
    };
    Some(begin_span(parent, SpanBuilder::from_name(name).with_kind(SpanKind::Client).with_attributes(attributes)))
}

/// Ends a span. An error gets no description, since an upstream's message may quote an argument.
pub(super) fn end_span(context: &Context, error_type: Option<&'static str>) {
    let span = context.span();
    if let Some(error_type) = error_type {
        span.set_attribute(KeyValue::new("error.type", error_type));
        span.set_status(trace::Status::error(""));
    }
    span.end();
}

/// Returns the W3C `traceparent` that names this span as the parent.
pub(super) fn traceparent(context: &Context) -> String {
    let span = context.span();
    let ids = span.span_context();
    format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), u8::from(ids.is_sampled()))
}

fn begin_span(parent: &Context, builder: SpanBuilder) -> Context {
    parent.with_span(global::tracer("trainstop").build_with_context(builder, parent))
}

fn parse_traceparent(text: &str) -> Option<SpanContext> {
    let mut parts = text.split('-').skip(1);
    let (trace, span) = (TraceId::from_hex(parts.next()?).ok()?, SpanId::from_hex(parts.next()?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(parts.next()?, 16).ok()?) & TraceFlags::SAMPLED;
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}

/// Returns whether the agent did not get what it asked for. A call that is waiting has not failed.
fn is_failure(status: Status) -> bool {
    match status {
        Status::Denied
        | Status::Rejected
        | Status::Expired
        | Status::Cancelled
        | Status::Blocked
        | Status::Failed
        | Status::Unknown => true,
        Status::WaitingApproval | Status::Approved | Status::Executing | Status::Completed | Status::RolledBack => {
            false
        }
    }
}
