//! `retry`: a side effect does not get round a rejection, an unanswered request, or an outcome in doubt.

use super::{Finding, Objection};
use crate::action::Call;
use crate::ids::ActionId;
use crate::records::{Stop, Target};
use crate::status::Reason;
use crate::time::Timestamp;

pub(crate) const NAME: &str = "retry";

/// What has gone before a side effect.
pub(crate) struct History<'a> {
    pub target: &'a Target,
    pub target_stop: &'a Stop,
    pub tool_stop: &'a Stop,
    /// How often the run's user has spoken.
    pub inputs: u64,
}

pub(crate) fn finding(call: &Call, history: &History<'_>, now: Timestamp) -> Finding {
    Finding::new(NAME, check(call, history, now))
}

fn check(call: &Call, history: &History<'_>, now: Timestamp) -> Result<(), Objection> {
    let History { target, target_stop, tool_stop, inputs } = history;
    let like = if call.resource.is_some() { "on this resource" } else { "with these arguments" };
    let since_last_input = |stop: &Stop| stop.rejected.iter().find(|(_, then)| *then == inputs).map(|(id, _)| *id);

    if let Some(rejected) = since_last_input(target_stop) {
        let message = format!("A reviewer rejected {rejected}, {like}. Tell the user, and do not try it another way.");
        return Err(Objection::deny(Reason::RetryAfterRejection, message));
    }
    let elsewhere = target.rejected.iter().find(|(_, until)| now < **until).map(|(id, _)| id);
    if let Some(rejected) = target_stop.rejected.keys().next().or(elsewhere) {
        return Err(after_rejection(*rejected, like));
    }
    if let Some(rejected) = since_last_input(tool_stop) {
        return Err(after_rejection(rejected, "a call of this tool"));
    }
    if let Some((unknown, _)) = target.unknown.iter().find(|(_, tool)| **tool == call.tool) {
        let message = format!("{unknown}, {like}, may or may not have taken effect, so this could repeat it.");
        return Err(Objection::hold(Reason::OutcomeUnknown, message));
    }
    if let Some(earlier) = target_stop.unanswered.or(tool_stop.unanswered) {
        let message = format!("This follows {earlier}, which expired or was sent back for changes.");
        return Err(Objection::hold(Reason::ApprovalRequired, message));
    }
    Ok(())
}

fn after_rejection(rejected: ActionId, like: &str) -> Objection {
    Objection::hold(Reason::RetryAfterRejection, format!("A reviewer rejected {rejected}, {like}."))
}
