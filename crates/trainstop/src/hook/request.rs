//! Sends a coding agent's hook event to the gate, unchanged, and returns the verdict. If the call needs a reviewer, the
//! event is sent a second time, in a request that waits for the reviewer's decision.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;

use super::output::{CodingAgent, VerdictForAgent};
use crate::api::hooks::{HookResponse as Answer, HookResponseDecision};
use crate::console::client::{GateClient, GateRefusal, text_at};
use crate::console::options::GlobalOptions;

/// The size of the largest event that the hook reads. The gate has a limit of its own, which is lower unless the policy
/// raises it.
const MAX_EVENT_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
struct EventName {
    hook_event_name: String,
}

/// Reads the event from standard input and returns the gate's verdict. If the call must wait for a reviewer, `holding`
/// is first called with the length of the wait, which is at most `max_hold`.
pub(super) fn request_verdict(
    coding_agent: CodingAgent,
    options: &GlobalOptions,
    max_hold: Duration,
    holding: &dyn Fn(Duration),
) -> Result<VerdictForAgent> {
    let event = read_event()?;
    // The coding agent shows a hook's error to its model as a blocked call, and the model would then retry the call. So
    // an error that comes after the tool has run must say that the call was made.
    verdict_on(&event, coding_agent, options, max_hold, holding).map_err(|error| match serde_json::from_slice(&event) {
        Ok(EventName { hook_event_name }) if hook_event_name.starts_with("PostToolUse") => {
            error.context("the call was made, so do not repeat it; only its result could not be recorded")
        }
        _ => error,
    })
}

fn verdict_on(
    event: &[u8],
    coding_agent: CodingAgent,
    options: &GlobalOptions,
    max_hold: Duration,
    holding: &dyn Fn(Duration),
) -> Result<VerdictForAgent> {
    let client = client(options)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut answer = runtime.block_on(post(&client, coding_agent, event, Duration::ZERO))?;
    let hold = Duration::from_secs(answer.hold_seconds.into()).min(max_hold);
    if answer.decision == HookResponseDecision::Waiting && !hold.is_zero() {
        holding(hold);
        answer = runtime.block_on(post(&client, coding_agent, event, hold))?;
    }
    Ok(match answer.decision {
        HookResponseDecision::Pass | HookResponseDecision::Contained => VerdictForAgent::Pass,
        HookResponseDecision::Approved => VerdictForAgent::Approved { reason: answer.message, note: answer.note },
        HookResponseDecision::Refuse | HookResponseDecision::Waiting => VerdictForAgent::Refused(answer.message),
    })
}

fn read_event() -> Result<Vec<u8>> {
    let mut event = Vec::new();
    std::io::stdin().take(MAX_EVENT_BYTES + 1).read_to_end(&mut event).context("cannot read the host's event")?;
    ensure!(event.len() as u64 <= MAX_EVENT_BYTES, "the host's event is larger than {} MiB", MAX_EVENT_BYTES >> 20);
    Ok(event)
}

/// Returns a client for the gate. Inside `trainstop sandbox` the token file that the hook's command names is hidden, so
/// the client falls back to `TRAINSTOP_URL` and `TRAINSTOP_TOKEN`, which the sandbox sets.
fn client(options: &GlobalOptions) -> Result<GateClient> {
    options.client().or_else(|error| match ["TRAINSTOP_URL", "TRAINSTOP_TOKEN"].map(std::env::var) {
        [Ok(url), Ok(token)] => GateClient::new(url.parse().context("TRAINSTOP_URL is not a URL")?, &token.into()),
        _ => Err(error),
    })
}

async fn post(client: &GateClient, coding_agent: CodingAgent, event: &[u8], wait: Duration) -> Result<Answer> {
    let request =
        client.request(Method::POST, &format!("/v1/hooks/{}?wait_seconds={}", coding_agent.name(), wait.as_secs()));
    let answer = client.send_for_json(request.header(CONTENT_TYPE, "application/json").body(event.to_vec())).await;
    let answer = answer.map_err(|error| match error.downcast_ref() {
        Some(GateRefusal(problem)) if text_at(problem, "/reason") == "unauthenticated" => error.context(format!(
            "the gate does not know the hook's token; if it is this project's gate, run `trainstop init {}` again",
            coding_agent.name()
        )),
        _ => error,
    })?;
    serde_json::from_value(answer).context("the answer is not a gate's verdict")
}
