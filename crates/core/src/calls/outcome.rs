//! Describes how a call to a tool ended, and sets the action's status, reason and output accordingly.

use serde_json::Value;

use crate::base::json::{Json, MAX_PARSED_BYTES, estimate_parsed_bytes};
use crate::base::problem::{Problem, ProblemKind};
use crate::model::action::Action;
use crate::model::run::Run;
use crate::model::status::{Reason, Risk, Status};
use crate::model::tool_result::{NOT_JSON, ToolResult, other_texts, result_from_data};
use crate::policy::{Policy, Tool};
use crate::provenance::labels::apply_labels;
use crate::state::evidence::LabelledFields;

/// How a call to a tool ended, as the executor or the caller reports it.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The tool answered with a success.
    Succeeded(ToolOutput),
    /// The tool ran, and answered with an error of its own.
    ToolError(ToolOutput),
    /// The tool answered, but its result guard hides the result from the agent.
    Withheld { is_error: bool },
    /// The tool's answer shows how the call ended, but the result cannot be passed on intact.
    Unreadable { is_error: bool, why: String },
    /// The request was never sent. The text says why.
    NotSent(String),
    /// The request was never sent, because the gate could not get a credential for it.
    NoCredential,
    /// The upstream did not take the request, because nobody is signed in to it for this run. The text says who must act.
    SignInRequired(String),
    /// The upstream refused the request's credential, with HTTP 401, without acting on it.
    Unauthorized(String),
    /// The upstream refused the request without acting on it.
    Refused(String),
    /// The upstream refused the request for now, without acting on it. It answered HTTP 429, or refused a token that the
    /// gate has since refreshed.
    Throttled(String),
    /// The request was sent, and nothing shows whether it took effect.
    Unknown(String),
}

/// A tool's result, with the fields that the tool's labels select from it.
#[derive(Clone, Debug)]
pub struct ToolOutput {
    result: Json,
    labelled: Box<LabelledFields>,
}

impl Outcome {
    /// Builds the outcome for a tool's result, applying the tool's result guard and then its labels.
    pub fn from_result(result: impl Into<ToolResult>, tool: &Tool, run: &Run) -> Self {
        let result = result.into();
        let is_error = result.is_error();
        let answered = |output| if is_error { Self::ToolError(output) } else { Self::Succeeded(output) };
        let result = match result {
            ToolResult::Unparsed(result) if !tool.looks_inside_results() => {
                let labelled = LabelledFields { upstream: tool.upstream.clone(), ..LabelledFields::default() };
                return answered(ToolOutput { result, labelled: labelled.into() });
            }
            ToolResult::Parsed(_) | ToolResult::Unparsed(_) => result.into_value(),
        };
        let Some(result) = result else { return Self::unreadable(is_error, NOT_JSON) };
        // Every content block must be searched for secrets. Blocks that are too large to parse could hide one, so the
        // result is withheld.
        let blocks_bytes = || other_texts(&result).map(|text| estimate_parsed_bytes(text.as_bytes())).sum::<usize>();
        if !tool.guard.secrets.is_empty() && blocks_bytes() > MAX_PARSED_BYTES {
            return Self::Withheld { is_error };
        }
        let output = |result| ToolOutput {
            labelled: apply_labels(&tool.labels, &result, &tool.upstream).into(),
            result: Json::of(&result),
        };
        match tool.guard.apply(result, run) {
            Ok(result) => answered(output(result)),
            Err(_) => Self::Withheld { is_error },
        }
    }

    /// Builds the outcome for a result that cannot be passed on. `why` is a clause about the result, such as "it is not
    /// UTF-8".
    pub fn unreadable(is_error: bool, why: &str) -> Self {
        Self::Unreadable { is_error, why: format!("Its result cannot be passed on: {why}.") }
    }

    /// Builds the outcome for an upstream that could not be reached. The cause belongs in the operator's log, because
    /// it may reveal host names and programs that the agent should not learn.
    pub fn unreachable() -> Self {
        Self::NotSent("The tool's server could not be reached.".to_owned())
    }

    /// Adjusts the outcome of a call that was sent a second time. If the second request was refused or never sent, the
    /// first may still have taken effect, so the outcome is unknown.
    pub(crate) fn after_resend(self) -> Self {
        match self {
            Self::NotSent(_)
            | Self::NoCredential
            | Self::SignInRequired(_)
            | Self::Unauthorized(_)
            | Self::Refused(_)
            | Self::Throttled(_) => {
                Self::Unknown("Its answer was lost, and sending it again did not show what became of it.".to_owned())
            }
            Self::Succeeded(_)
            | Self::ToolError(_)
            | Self::Withheld { .. }
            | Self::Unreadable { .. }
            | Self::Unknown(_) => self,
        }
    }

    /// Keeps only how the call ended, for an action that has been erased and must not get its result back.
    pub(crate) fn without_content(self) -> Self {
        let why = "its action has been erased";
        match self {
            Self::Succeeded(_) => Self::unreadable(false, why),
            Self::ToolError(_) => Self::unreadable(true, why),
            Self::Unreadable { is_error, .. } => Self::unreadable(is_error, why),
            Self::Refused(_) | Self::Unauthorized(_) | Self::Throttled(_) => {
                Self::Refused("The upstream refused it.".to_owned())
            }
            Self::Withheld { .. }
            | Self::NotSent(_)
            | Self::NoCredential
            | Self::SignInRequired(_)
            | Self::Unknown(_) => self,
        }
    }

    /// Sets the action's status, reason, output and detail from this outcome. Returns the result's labelled fields.
    pub(crate) fn apply(self, action: &mut Action) -> LabelledFields {
        let (status, reason, output, detail) = match self {
            Self::Succeeded(output) => (Status::Completed, reason_to_run(action), Some(output), None),
            Self::ToolError(output) => (Status::Failed, Reason::ToolError, Some(output), None),
            Self::Withheld { is_error } => {
                let (status, reason) = match action.call.is_side_effect() {
                    _ if is_error => (Status::Failed, Reason::ToolError),
                    // The side effect happened, and reporting a failure would invite the agent to repeat it.
                    true => (Status::Completed, reason_to_run(action)),
                    false => (Status::Failed, Reason::OutOfScope),
                };
                (
                    status,
                    reason,
                    None,
                    Some("Its result is withheld, since it may be outside this run's scope.".to_owned()),
                )
            }
            Self::Unreadable { is_error: true, why } => (Status::Failed, Reason::ToolError, None, Some(why)),
            Self::Unreadable { why, .. } if action.call.is_side_effect() => {
                (Status::Completed, reason_to_run(action), None, Some(why))
            }
            Self::Unreadable { why, .. } => (Status::Failed, Reason::UpstreamError, None, Some(why)),
            Self::NotSent(why) => (Status::Failed, Reason::UpstreamUnreachable, None, Some(why)),
            Self::NoCredential => {
                let why =
                    "The gate could not get a credential for it. Tell the user if this keeps happening.".to_owned();
                (Status::Failed, Reason::CredentialUnavailable, None, Some(why))
            }
            Self::SignInRequired(why) => (Status::Failed, Reason::SignInRequired, None, Some(why)),
            Self::Refused(why) | Self::Unauthorized(why) | Self::Throttled(why) => {
                (Status::Failed, Reason::UpstreamRefused, None, Some(why))
            }
            Self::Unknown(why) if action.call.is_side_effect() => {
                (Status::Unknown, Reason::OutcomeUnknown, None, Some(why))
            }
            Self::Unknown(why) => (Status::Failed, Reason::UpstreamError, None, Some(why)),
        };
        let (result, labelled) = output.map(|ToolOutput { result, labelled }| (result, *labelled)).unzip();
        action.status = status;
        action.reason = reason;
        action.output = result;
        action.detail = detail;
        labelled.unwrap_or_default()
    }
}

impl From<Json> for ToolOutput {
    fn from(result: Json) -> Self {
        Self { result, labelled: Box::default() }
    }
}

/// Builds the outcome from a caller's report of a call that it ran itself. Fails if the call was not the caller's to
/// run, or if the gate has not allowed it.
pub fn reported_outcome(policy: &Policy, action: &Action, data: Value, is_error: bool) -> Result<Outcome, Problem> {
    if !action.call.is_run_by_caller() {
        return Err(
            ProblemKind::Forbidden.because("The gate makes this call itself, so the caller cannot report its outcome.")
        );
    }
    if action.lease.is_none() {
        let detail = format!(
            "The action is {}. The gate has not allowed it to run, so there is no outcome to report.",
            action.status
        );
        return Err(ProblemKind::AlreadyDecided.because(detail));
    }
    Ok(policy.tool_for_call(&action.call).map_or(Outcome::Withheld { is_error }, |tool| {
        Outcome::from_result(result_from_data(data, is_error), tool, &action.call.run)
    }))
}

/// Returns the reason to record for an action that is allowed to run.
pub(crate) fn reason_to_run(action: &Action) -> Reason {
    match action.call.risk {
        _ if action.approval.is_some() => Reason::Approved,
        _ if action.observed_by.is_some() => Reason::Observed,
        Some(Risk::Read | Risk::Staged) => Reason::AutoAllowed,
        Some(Risk::Reversible | Risk::External | Risk::Critical) | None => Reason::PolicyAllowed,
    }
}
