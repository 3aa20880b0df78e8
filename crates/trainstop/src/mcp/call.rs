//! `tools/call`: answered at once where it can be, and otherwise held on an open stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::ACCEPT;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use trainstop_core::policy::RESUME_TOOL;
use trainstop_core::{Answer, Caller, Problem, Proposal};
use trainstop_gate::{Gate, Wait};
use trainstop_mcp::server::Request;
use trainstop_mcp::wire;

use super::results;
use crate::api::request::{Received, invalid, take_arguments, traceparent};
use crate::api::response::{self, Answered};
use crate::server::Door;

/// Clients give up on a connection that says nothing, so a slow tool's answer goes on a stream too.
const QUIET_TIME: Duration = Duration::from_secs(5);

pub(super) async fn call(door: Door, received: Received, mut request: Request) -> Answered {
    let Received { caller, token, headers, .. } = received;
    let run = caller.as_agent()?;
    let (Some(Value::String(tool)), Ok(arguments)) =
        (request.params.remove("name"), take_arguments(&mut request.params))
    else {
        let error =
            wire::error(&request.id, wire::INVALID_PARAMS, "`name` must be a string, and `arguments` an object.");
        return Ok(response::json(StatusCode::OK, &error));
    };
    let hold_seconds = door.gate.policy().agent(&run.agent).map_or(0, |agent| agent.hold_seconds);
    let cancellation = door.cancellations.register(&run.id, &headers, &request.id);
    let progress_token = request.meta("progressToken").cloned();
    let trace = request.meta("traceparent").and_then(Value::as_str).or(traceparent(&headers)).map(str::to_owned);
    let (held, is_held) = oneshot::channel();

    // This future belongs to the connection. When the caller goes it is dropped, and nothing is dispatched for it.
    let mut answer = async move {
        let outcome = async {
            let answer = begin(&door.gate, &caller, tool, arguments.unwrap_or_default(), trace.as_deref()).await?;
            if answer.action.status.is_open() {
                let _ = held.send(());
            }
            door.gate.wait(&token, answer, Wait { duration: Duration::from_secs(hold_seconds.into()), outlast_dispatch: true }).await
        };
        tokio::select! {
            biased;
            () = cancellation.cancelled() => wire::error(&request.id, wire::INTERNAL_ERROR, "The client cancelled the request."),
            outcome = outcome => request.answer(outcome.map_or_else(|problem| results::of_problem(&problem), |answer| results::of_answer(&answer, &door.gate.policy()))),
        }
    }
    .boxed();

    let takes_stream = headers
        .get_all(ACCEPT)
        .iter()
        .any(|accept| accept.to_str().is_ok_and(|accept| accept.contains("text/event-stream")));
    tokio::select! {
        biased;
        answer = &mut answer => return Ok(response::json(StatusCode::OK, &answer)),
        Ok(()) = is_held, if takes_stream => {}
        () = sleep(QUIET_TIME), if takes_stream => {}
    }
    Ok(stream_until(answer, progress_token))
}

async fn begin(
    gate: &Gate,
    caller: &Caller,
    tool: String,
    arguments: Map<String, Value>,
    trace: Option<&str>,
) -> Result<Answer, Problem> {
    if tool != RESUME_TOOL {
        return gate.propose(caller, &Proposal::new(tool, arguments, None)?.for_the_gate().in_trace(trace)).await;
    }
    let id = arguments.get("id").and_then(Value::as_str).filter(|_| arguments.len() == 1);
    gate.resume(caller, id.ok_or_else(|| invalid("Give the action's `id`, and nothing else."))?.parse()?).await
}

/// Sends a sign of life at once and after every quiet spell, then the answer.
fn stream_until(answer: BoxFuture<'static, Value>, progress_token: Option<Value>) -> Response {
    let sign_of_life = move |count: u64| match &progress_token {
        Some(token) => {
            let progress = json!({ "progressToken": token, "progress": count, "message": "Waiting for approval, or for the tool." });
            Event::default().data(wire::notification("notifications/progress", progress).to_string())
        }
        None => Event::default().comment("waiting"),
    };
    let first = stream::iter([sign_of_life(0)]);
    let rest = stream::unfold((Some(answer), 1, sign_of_life), async |(answer, count, sign_of_life)| {
        let mut answer = answer?;
        Some(match timeout(QUIET_TIME, &mut answer).await {
            Ok(answer) => (Event::default().data(answer.to_string()), (None, count, sign_of_life)),
            Err(_) => (sign_of_life(count), (Some(answer), count + 1, sign_of_life)),
        })
    });
    ([("x-accel-buffering", "no")], Sse::new(first.chain(rest).map(Ok::<_, Infallible>))).into_response()
}
