//! Makes one call to an MCP server. The server may respond with questions for the client, and the request is then
//! repeated with the answers. All of these rounds belong to the same action.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout_at};
use trainstop_core::Outcome;
use trainstop_core::base::json::fields_of;
use trainstop_core::decide::PERMIT_SECONDS;
use trainstop_core::model::tool_result::ToolResult;
use trainstop_core::policy::{McpContentKind, Pin, RelayRules};
use trainstop_mcp::client::{ConnectionCredential, McpCall, McpFailure};
use trainstop_mcp::transfer::UpstreamRefusal;

use super::Freshness;
use super::relay::Relay;
use super::supervisor::ServerInstance;
use crate::executor::credentials::{CredentialProvider, CredentialRequest};
use crate::executor::{OutboundCall, SendResult, after_seconds, parsed, timed_out};

/// The most rounds of questions in one call. The official MCP clients have the same limit.
const MAX_ROUNDS: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Makes the call. A server that has forgotten its session refuses the request unread, so it is then sent once more, in a
/// new session.
pub(super) async fn call(
    upstream: &ServerInstance,
    relay_rules: &RelayRules,
    outbound: &OutboundCall<'_>,
    credential: Option<&Arc<CredentialProvider>>,
) -> SendResult<ToolResult> {
    let mut has_lost_session = false;
    let sent = attempt(upstream, relay_rules, outbound, credential, &mut has_lost_session).await;
    // A read is also repeated after a refusal that only may have been for its session.
    let may_have_lost_session = upstream.connection().is_none() && matches!(sent, Err(Outcome::Refused(_)));
    if (has_lost_session || may_have_lost_session && !outbound.call.is_side_effect()) && !outbound.is_halted() {
        outbound.memory.release();
        return attempt(upstream, relay_rules, outbound, credential, &mut false).await;
    }
    sent
}

async fn attempt(
    upstream: &ServerInstance,
    relay_rules: &RelayRules,
    outbound: &OutboundCall<'_>,
    credential: Option<&Arc<CredentialProvider>>,
    has_lost_session: &mut bool,
) -> SendResult<ToolResult> {
    let (tool, credential) = (outbound.tool, credential.map(Arc::as_ref));
    let (pin, mut scrubber) = (tool.pin.as_ref().ok_or_else(Outcome::unreachable)?, upstream.scrubber());
    // The connection may have been replaced since the checks ran, so the tool's definition is compared with its pin
    // again.
    let list_deadline = after_seconds(tool.timeout_seconds.min(PERMIT_SECONDS));
    let relay = Relay::new(outbound, relay_rules);
    upstream.supply_roots(relay.ask_for_roots(&scrubber), list_deadline).await;
    let Ok((link, tools)) = upstream.tools(Freshness::Cached, list_deadline).await else {
        // If the connection failed because the credential is unavailable, report that more useful reason.
        outbound.authorize(credential, &outbound.credential_request(), &mut scrubber).await?;
        return Err(Outcome::unreachable());
    };
    if tool.exposed_content().is_none()
        && tools.get(&tool.upstream_name).is_none_or(|offered| offered.digest != pin.digest)
    {
        return Err(Outcome::NotSent("The tool's definition changed just before the call.".to_owned()));
    }
    let (mut call, mut first_deadline) = (request(outbound, pin, &relay)?, None);
    for round in 0..MAX_ROUNDS {
        // The server may have acted before it asked a question, so any failure after the first round leaves the outcome
        // unknown.
        let failed = |outcome| {
            if round == 0 {
                outcome
            } else {
                unknown_outcome("The server asked a question, and did not take the answer.")
            }
        };
        let mut request = link.client.prepare_call(&call);
        let credential_request = CredentialRequest { body: Some(request.body()), ..outbound.credential_request() };
        let authorization = outbound.authorize(credential, &credential_request, &mut scrubber).await.map_err(failed)?;
        link.client
            .get_ready(&mut request, authorization, credential.is_some_and(CredentialProvider::is_reusable))
            .await;
        let deadline = first_deadline.map_or_else(|| outbound.deadline(), Ok)?;
        if first_deadline.replace(deadline).is_some() && deadline <= tokio::time::Instant::now() {
            return Err(timed_out());
        }
        let answer =
            relay.send_and_relay(&link.client, &scrubber, |sink| link.client.call(request, sink, deadline)).await;
        let result = answer.map_err(|failure| match failure {
            McpFailure::NotSent(_) => failed(Outcome::unreachable()),
            McpFailure::Refused(refusal, why) => failed(outbound.refusal_outcome(refusal, &scrubber.text(why))),
            McpFailure::SessionLost(why) => {
                *has_lost_session = round == 0;
                failed(outbound.refusal_outcome(UpstreamRefusal::Final, &scrubber.text(why)))
            }
            McpFailure::Unreadable { is_error, why } => Outcome::unreadable(is_error, &why),
            McpFailure::Doubtful(why) => relay.unknown_outcome(&outbound.error_sentence(&scrubber.text(why))),
        })?;
        let is_plainly_complete = fields_of(result.as_str())
            .is_some_and(|fields| fields.get("resultType").is_none_or(|kind| kind.get() == r#""complete""#));
        if is_plainly_complete && tool.exposed_content().is_none() && !scrubber.finds_any_in(&result) {
            return Ok(ToolResult::Unparsed(result));
        }
        let mut result = parsed(ToolResult::Unparsed(result))?;
        match result.get("resultType").map_or(Some("complete"), Value::as_str) {
            Some("complete") if tool.exposed_content().is_some() => {
                return Ok(json!({ "content": [], "structuredContent": scrubber.value(result) }).into());
            }
            Some("complete") => return Ok(scrubber.value(result).into()),
            Some("input_required") if link.client.is_modern() => {}
            _ => {
                return Err(unknown_outcome(
                    "The server answered with a kind of result that the gate did not ask for.",
                ));
            }
        }
        outbound.memory.release();
        let questions =
            result.get_mut("inputRequests").and_then(Value::as_object_mut).map(std::mem::take).unwrap_or_default();
        if questions.is_empty() && !result.get("requestState").is_some_and(Value::is_string) {
            return Err(unknown_outcome("The server asked for input, and did not say what."));
        }
        let asking = async {
            if !questions.is_empty() {
                return relay.ask(questions, &scrubber).await;
            }
            // The server has no questions and only wants the request to be repeated, so back off first.
            sleep(FIRST_PAUSE * (1 << round.min(4))).await;
            Some(Map::new())
        };
        let answers = timeout_at(deadline, asking).await.ok().flatten();
        let answers =
            answers.ok_or_else(|| relay.unknown_outcome("The server asked a question, and got no answer."))?;
        if outbound.is_halted() {
            return Err(unknown_outcome("The server asked a question, and a person halted the call meanwhile."));
        }
        call.params.retain(|key, _| key != "requestState");
        call.params.extend(result.get_mut("requestState").map(|state| ("requestState".to_owned(), state.take())));
        call.params.insert("inputResponses".to_owned(), answers.into());
    }
    Err(unknown_outcome("The server kept asking questions."))
}

fn request<'a>(outbound: &OutboundCall<'a>, pin: &'a Pin, relay: &Relay<'a>) -> Result<McpCall<'a>, Outcome> {
    let (method, params, tool) = match outbound.tool.exposed_content() {
        None => {
            let name = Map::from_iter([("name".to_owned(), outbound.tool.upstream_name.as_str().into())]);
            ("tools/call", name, Some((&pin.definition, outbound.call.arguments.as_raw())))
        }
        Some(offer) => {
            let (method, params) = content_request(offer.kind, &outbound.arguments()?);
            (method, params, None)
        }
    };
    Ok(McpCall {
        method,
        params,
        tool,
        traceparent: outbound.traceparent,
        wants_progress: outbound.channel().is_some_and(|channel| channel.wants_progress),
        owner: outbound.call.run.id.as_str(),
        memory: outbound.memory,
        capabilities: relay.capabilities.clone(),
        log_level: relay.log_level,
    })
}

/// Returns the MCP method and parameters that read a resource, get a prompt, or complete an argument of either.
fn content_request(kind: McpContentKind, arguments: &Value) -> (&'static str, Map<String, Value>) {
    let (method, reference) = match kind {
        McpContentKind::Resources => ("resources/read", "ref/resource"),
        McpContentKind::Prompts => ("prompts/get", "ref/prompt"),
    };
    let Some(wanted) = arguments.get("complete") else {
        return (method, arguments.as_object().cloned().unwrap_or_default());
    };
    let given = ["argument", "context"].into_iter().filter_map(|key| Some((key.to_owned(), wanted.get(key)?.clone())));
    let reference = ("ref".to_owned(), json!({ "type": reference, kind.key(): arguments.get(kind.key()) }));
    ("completion/complete", given.chain([reference]).collect())
}

fn unknown_outcome(why: &str) -> Outcome {
    Outcome::Unknown(why.to_owned())
}
