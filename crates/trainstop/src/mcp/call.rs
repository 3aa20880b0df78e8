//! This module handles `tools/call`. A call that needs approval waits in the best way that the client supports: it
//! becomes a task, or the user is sent a link to the action's page, or the request is simply kept open.

use std::time::Duration;

use serde_json::{Map, Value, json};
use trainstop_core::model::call::RESUME_TOOL;
use trainstop_core::{Answer, Problem, Proposal, Status};
use trainstop_engine::Wait;
use trainstop_engine::client_channel::ClientEvent;
use trainstop_engine::view::action_url;
use trainstop_mcp::{capabilities, wire};

use super::answer::RpcAnswer;
use super::long_request::{RequestContext, RequestState, input_required, state_binding};
use super::{RpcResult, invalid_params, results, rpc_error, tasks};
use crate::door::request::{invalid, take_arguments, traceparent};

/// The key, among a response's input requests, of the link to the action's page.
const APPROVAL_LINK_KEY: &str = "trainstop_approval";

/// Proposes or resumes the call, waits for it as the client allows, and returns the MCP result.
pub(super) async fn call_tool(mut context: RequestContext) -> RpcResult<RpcAnswer> {
    let purpose = state_binding(&context.peer, &context.method, &context.params);
    let (Some(Value::String(tool)), Ok(arguments)) =
        (context.params.remove("name"), take_arguments(&mut context.params))
    else {
        return Err(invalid_params("`name` must be a string, and `arguments` an object."));
    };
    let is_first = context.linked.is_none() && tool != RESUME_TOOL;
    let begun = propose_or_resume(&context, tool, arguments.unwrap_or_default()).await;
    let peer = &context.peer;
    // A legacy client that asks for a task must be given one. A modern client is given a task only if the action is
    // still pending.
    let wants_task = if peer.is_modern {
        begun.as_ref().is_ok_and(|answer| answer.action.status.is_pending())
    } else {
        context.params.get("task").is_some_and(Value::is_object)
    };
    if peer.has_tasks && wants_task {
        return Box::pin(tasks::create(peer, begun.map_err(rpc_error)?)).await.map(RpcAnswer::from);
    }
    let waited = match begun.map(|answer| (approval_link(&context, &answer).filter(|_| is_first), answer)) {
        Ok((Some(link), answer)) if peer.is_modern => {
            let then = RequestState::Linked(answer.action.id());
            return input_required(&context.gate, &purpose, json!({ APPROVAL_LINK_KEY: link }), &then)
                .map(RpcAnswer::from)
                .map_err(rpc_error);
        }
        Ok((Some(link), answer)) => Box::pin(hold_with_link(&context, answer, link)).await,
        Ok((None, answer)) => hold(&context, answer).await,
        Err(problem) => Err(problem),
    };
    let answer = &match waited {
        Ok(answer) => answer,
        Err(problem) => return Ok(results::from_problem(&problem).into()),
    };

    let has_not_run = answer.action.status == Status::Failed && answer.action.output.is_none();
    let client_error =
        context.channel.fault.get().filter(|_| has_not_run).and_then(|fault| error_for_client(fault, peer.is_modern));
    match client_error {
        Some(result) => result.map(RpcAnswer::from),
        None => {
            Ok(results::passed_on(answer)
                .unwrap_or_else(|| results::from_answer(answer, &context.gate.policy()).into()))
        }
    }
}

/// Passes on an upstream error that the client must fix, rather than the model: the client lacks a capability, or its
/// user must first visit a link. Returns `None` for any other error.
fn error_for_client(fault: &Value, is_modern: bool) -> Option<RpcResult> {
    match (fault.get("code")?.as_i64()?, is_modern) {
        (wire::MISSING_CAPABILITY, true) | (wire::URL_REQUIRED, false) => Some(Err(fault.clone())),
        (wire::URL_REQUIRED, true) => {
            let links = fault
                .pointer("/data/elicitations")?
                .as_array()?
                .iter()
                .filter(|it| it.get("mode").is_some_and(|mode| mode == "url"));
            let question = |(number, params)| {
                (format!("link-{number}"), json!({ "method": "elicitation/create", "params": params }))
            };
            Some(Ok(
                json!({ "resultType": "input_required", "inputRequests": links.enumerate().map(question).collect::<Value>() }),
            ))
        }
        _ => None,
    }
}

pub(super) async fn propose(
    context: &RequestContext,
    tool: String,
    arguments: Map<String, Value>,
) -> Result<Answer, Problem> {
    let trace = context.params.get("_meta").and_then(|meta| meta.get("traceparent")?.as_str());
    let proposal = Proposal::new(tool, arguments, None)?
        .gate_run_only()
        .with_traceparent(trace.or(traceparent(&context.peer.headers)));
    context.gate.propose(&context.peer.caller, &proposal).await
}

/// Waits for the action to finish, for up to the agent's `hold_seconds`. If the client disconnects while the action is
/// held, the wait ends and does not dispatch the call.
pub(super) async fn hold(
    RequestContext { gate, peer, .. }: &RequestContext,
    answer: Answer,
) -> Result<Answer, Problem> {
    if !answer.action.status.is_open() {
        return Ok(answer);
    }
    let seconds = gate.policy().agent(&peer.run.agent).map_or(0, |agent| agent.hold_seconds);
    let wait = Wait { duration: Duration::from_secs(seconds.into()), outlast_dispatch: true };
    Box::pin(gate.wait(&peer.token, answer, wait)).await
}

/// Proposes a new call, or resumes an action if the client called the resume tool or has returned from a link.
async fn propose_or_resume(
    context: &RequestContext,
    tool: String,
    arguments: Map<String, Value>,
) -> Result<Answer, Problem> {
    let id = match context.linked {
        Some(id) => id,
        None if tool != RESUME_TOOL => return propose(context, tool, arguments).await,
        None => {
            let id = arguments.get("id").and_then(Value::as_str).filter(|_| arguments.len() == 1);
            id.ok_or_else(|| invalid("Give the action's `id`, and nothing else."))?.parse()?
        }
    };
    let (gate, caller) = (&context.gate, &context.peer.caller);
    gate.queries().action_run_by_gate(caller, id).await?;
    let answer = Box::pin(gate.resume(caller, id)).await?;
    Ok(if context.linked.is_some() { answer.after_waiting() } else { answer })
}

/// Returns a URL elicitation that links to the action's page, if the action is waiting for approval, the client can
/// show links, and the run's user may approve. The link holds no secret, and accepting the elicitation approves
/// nothing.
fn approval_link(RequestContext { gate, peer, .. }: &RequestContext, Answer { action, .. }: &Answer) -> Option<Value> {
    if action.status != Status::WaitingApproval {
        return None;
    }
    let message = format!("{} needs a person's approval. Open the request to decide.", action.call.public_tool_name());
    let params = json!({ "mode": "url", "url": action_url(&gate.base_url(), action.id()), "message": message });
    let link = json!({ "method": "elicitation/create", "params": params });
    (capabilities::can_answer(&peer.capabilities, &link) && gate.review_queries().user_may_approve(action))
        .then_some(link)
}

/// Sends the link to a legacy client while waiting for the action. The client's response to the link is ignored, and
/// the wait is the same if the client never responds.
async fn hold_with_link(context: &RequestContext, answer: Answer, mut link: Value) -> Result<Answer, Problem> {
    let id = json!(answer.action.id());
    if let Some(params) = link.get_mut("params") {
        wire::insert(params, "elicitationId", id.clone());
    }
    let asking = async {
        context.channel.ask(Map::from_iter([(APPROVAL_LINK_KEY.to_owned(), link)])).await;
        std::future::pending().await
    };
    let answer = tokio::select! {
        biased;
        never = asking => never,
        answer = hold(context, answer) => answer?,
    };
    if answer.action.status != Status::WaitingApproval {
        context
            .channel
            .notify(ClientEvent::Notification("notifications/elicitation/complete", json!({ "elicitationId": id })));
    }
    Ok(answer)
}
