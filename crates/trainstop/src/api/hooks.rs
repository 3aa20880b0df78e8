//! This module handles the hook events of coding agents, which `trainstop hook` forwards unchanged. The event before a
//! tool call becomes a proposal, the event after it reports the outcome, and a user's prompt becomes evidence.

use std::path::PathBuf;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use trainstop_core::base::ids::NameSchema;
use trainstop_core::calls::confined::HostSetup;
use trainstop_core::calls::hook::{HookPrompt, HookToolUse};
use trainstop_core::report::agent_message::{agent_message, approval_notes};
use trainstop_core::{Caller, Problem, ProblemKind, Status};
use trainstop_engine::view::message_with_link;
use trainstop_engine::{ConversationEvents, EventOrigin, Gate, HookAnswer, ReportedOutcomes, ResultForModel};

use super::agent::{ResumeRequest, parse_wait};
use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, PathParameter, invalid};
use crate::door::response::{self, ApiResult};

const HOSTS: [&str; 2] = ["claude-code", "codex"];

#[derive(JsonSchema)]
#[schemars(extend("type" = "string", "enum" = HOSTS))]
#[schemars(rename = "Host")]
pub struct HookHostSchema;

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HookVerdict")]
pub struct HookResponse {
    pub decision: HookResponseDecision,
    pub message: String,
    /// The notes that the approving reviewers wrote for the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The number of seconds for which the hook should keep asking while the decision is `waiting`.
    pub hold_seconds: u32,
    /// The input with which the call must be made, if that differs from the event's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated_input: Option<Value>,
    /// The result that the model must get instead of the event's, after the tool's result guard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated_output: Option<Value>,
    /// A message for the coding agent's user. It comes only after a tool call whose result stays, or with a prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "HookDecision")]
pub enum HookResponseDecision {
    /// The gate has no objection to the call.
    Pass,
    /// A reviewer approved the call, or a remembered approval covers it.
    Approved,
    /// The call stays inside a confined agent's sandbox, so the coding agent need not ask its user either.
    Contained,
    Refuse,
    Waiting,
}

/// A hook event, in the coding agent's own format. Besides the fields listed here, the gate reads `tool_input`,
/// `tool_response`, `error` and `tool_calls`. It ignores all other fields.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend(
    "if" = { "properties": { "hook_event_name": { "const": "PreToolUse" } } },
    "then" = tool_use_schema(),
))]
pub struct HookEventRequest {
    #[schemars(with = "NameSchema")]
    session_id: String,
    hook_event_name: String,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    cwd: Option<String>,
    prompt: Option<String>,
    source: Option<String>,
    agent_id: Option<String>,
    transcript_path: Option<PathBuf>,
    #[serde(default, deserialize_with = "setup_from_object")]
    trainstop: Option<HostSetup>,
}

/// Reads the setup only from an object. Left to itself, serde would also fill its fields from an array.
fn setup_from_object<'de, D: Deserializer<'de>>(field: D) -> Result<Option<HostSetup>, D::Error> {
    let object = Option::<Map<String, Value>>::deserialize(field)?;
    object.map(HostSetup::deserialize).transpose().map_err(serde::de::Error::custom)
}

pub async fn handle_event(
    State(door): State<Door>,
    PathParameter(host): PathParameter,
    query: Result<Query<ResumeRequest>, QueryRejection>,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    if !HOSTS.contains(&host.as_str()) {
        return Err(ProblemKind::NotFound.because("The hosts are claude-code and codex.").into());
    }
    let wait = parse_wait(query.map_err(|error| invalid(error.body_text()))?.wait_seconds)?;
    let had_lone_surrogate = request.replace_lone_surrogates();
    let (event, [input, output, error, batch]): (HookEventRequest, _) =
        request.fields_and_raw_values(["tool_input", "tool_response", "error", "tool_calls"])?;
    let gate = &door.gate;
    let events = ConversationEvents::open(gate, &request.caller, &request.token, event.origin()).await?;
    let mut answer = HookResponse::new(HookResponseDecision::Pass, String::new());
    match event.hook_event_name.as_str() {
        // Replacing the lone surrogate changed the call. The gate would check the changed text while the host ran the
        // original, so the call is refused.
        "PreToolUse" | "PreSkillShellCommand" if had_lone_surrogate => {
            let detail = "The call holds half of a character, such as `\\ud83d`. Make it again without that.";
            return Err(invalid(detail).into());
        }
        name @ ("PreToolUse" | "PreSkillShellCommand") => {
            let reported = match (name, host.as_str()) {
                ("PreSkillShellCommand", _) => ReportedOutcomes::None,
                (_, "codex") => ReportedOutcomes::Successes,
                _ => ReportedOutcomes::All,
            };
            if host == "codex" {
                let patch = event.tool_use_id.clone().filter(|_| event.tool_name.as_deref() == Some("apply_patch"));
                events.begin_next_call(event.agent_id.clone(), patch);
            }
            if let Some(decided) = events.before_tool_use(event.tool_use(input)?, reported, wait).await? {
                answer = verdict_on(gate, events.agent(), decided).await?;
            }
        }
        name @ ("PostToolUse" | "PostToolUseFailure") => {
            let report = if name == "PostToolUse" { Ok(output) } else { Err(error) };
            let tool_use = HookToolUse {
                id: event.tool_use_id.unwrap_or_default(),
                tool: event.tool_name.unwrap_or_default(),
                input,
                cwd: event.cwd,
            };
            match events.after_tool_use(tool_use, report).await? {
                ResultForModel::Unchanged => answer.notice = events.take_user_notice(),
                ResultForModel::Guarded(output) => answer.updated_output = Some(output),
                ResultForModel::Withheld(message) => answer = HookResponse::new(HookResponseDecision::Refuse, message),
            }
        }
        "PostToolBatch" => {
            let calls = batch.as_array().into_iter().flatten();
            events
                .end_calls(Some(&Vec::from_iter(calls.filter_map(|it| Some(it.get("tool_use_id")?.as_str()?.into())))));
        }
        "Stop" => events.end_calls(None),
        "UserPromptSubmit" => {
            let text = event.prompt.unwrap_or_default();
            events.hear(HookPrompt { text, source: event.source, subagent: event.agent_id }).await?;
            answer.notice = events.take_user_notice();
        }
        "SessionStart" => events.begin(),
        "SessionEnd" => events.end(),
        // An event that the gate does not know could be another way to run a tool.
        name if !name.starts_with("Post") && !input.is_null() => {
            return Err(invalid("The gate does not know this kind of event, so its call is refused.").into());
        }
        _ => {}
    }
    answer.hold_seconds = gate.policy().agent(events.agent().name()).map_or(0, |agent| agent.hold_seconds);
    Ok(response::json(StatusCode::OK, &answer))
}

impl HookEventRequest {
    fn origin(&self) -> EventOrigin {
        // The folder of a tool call can be one that the model has chosen, so only these events say where the user is.
        let is_at_start = ["SessionStart", "UserPromptSubmit"].contains(&self.hook_event_name.as_str());
        let working_folder = self.cwd.as_ref().filter(|_| is_at_start).map(PathBuf::from);
        let named = self.trainstop.as_ref().and_then(|setup| setup.project.clone());
        EventOrigin {
            conversation: self.session_id.clone(),
            start: named.or(working_folder).filter(|folder| folder.is_absolute()),
            first_folder: None,
            transcript: self.transcript_path.clone(),
            setup: self.trainstop.clone(),
            is_wrapper: false,
        }
    }

    fn tool_use(self, input: Value) -> Result<HookToolUse, Problem> {
        let tool = self.tool_name.ok_or_else(|| invalid("The event has no `tool_name`."))?;
        let id = self.tool_use_id.ok_or_else(|| invalid("The event has no `tool_use_id`."))?;
        Ok(HookToolUse { id, tool, input, cwd: self.cwd })
    }
}

impl HookResponse {
    fn new(decision: HookResponseDecision, message: String) -> Self {
        Self { decision, message, note: None, hold_seconds: 0, updated_input: None, updated_output: None, notice: None }
    }
}

/// Turns the gate's answer on a tool call into a decision, with a message for the model.
async fn verdict_on(
    gate: &Gate,
    agent: &Caller,
    HookAnswer { answer, updated_input }: HookAnswer,
) -> Result<HookResponse, Problem> {
    let action = &answer.action;
    let (decision, message) = match action.superseded_by {
        _ if answer.is_callers_turn() && action.approval.is_some() => {
            (HookResponseDecision::Approved, "A person approved it.".into())
        }
        _ if answer.is_callers_turn() && action.was_remembered() => {
            (HookResponseDecision::Approved, "A person's remembered approval covers it.".into())
        }
        _ if answer.is_callers_turn() && action.call.is_contained() => {
            (HookResponseDecision::Contained, "It stays inside the project's sandbox.".into())
        }
        _ if answer.is_callers_turn() => (HookResponseDecision::Pass, String::new()),
        _ if action.status == Status::WaitingApproval => {
            (HookResponseDecision::Waiting, message_with_link(&answer, &gate.base_url()))
        }
        Some(edit) => {
            let edit = gate.action(agent, edit).await?.action;
            (HookResponseDecision::Refuse, format!("{} {}", agent_message(&answer), edit.call.arguments.as_str()))
        }
        None => (HookResponseDecision::Refuse, agent_message(&answer)),
    };
    let note = approval_notes(action).filter(|_| decision == HookResponseDecision::Approved);
    Ok(HookResponse { note, updated_input, ..HookResponse::new(decision, message) })
}

/// Returns the part of the event's schema that applies only to `PreToolUse`.
fn tool_use_schema() -> Schema {
    let name = NameSchema::json_schema(&mut Default::default());
    json_schema!({
        "required": ["tool_name", "tool_use_id"],
        "properties": { "tool_name": name, "tool_use_id": name },
    })
}
