//! Writes the message that tells an agent what happened to its action, and what it may do next.

use crate::checks::retry;
use crate::model::action::{Action, Answer, refusal_note};
use crate::model::approval::Choice;
use crate::model::finding::Verdict;
use crate::model::status::{Reason, Status};

/// Returns the message for an answer, followed by any notes from the reviewers who approved the action.
pub fn agent_message(answer: &Answer) -> String {
    match approval_notes(&answer.action) {
        Some(notes) => format!("{} {notes}", describe_outcome(answer)),
        None => describe_outcome(answer),
    }
}

fn describe_outcome(answer: &Answer) -> String {
    let Answer { action, replayed } = answer;
    let id = action.id();
    let detail = action.detail.as_ref().map_or(String::new(), |detail| format!(" {detail}"));
    // If the call is held because of something that the agent did earlier, the message says so.
    let held_for = action.checks.iter().find(|it| it.check == retry::NAME && it.outcome == Verdict::Hold);
    let history = held_for.and_then(|it| it.message.as_ref()).map_or(String::new(), |why| format!(" {why}"));
    match action.status {
        Status::Completed if action.is_erased => {
            format!("Action {id} has already run, and was not run again. Its result is no longer kept.")
        }
        Status::Denied => format!("Not run: action {id} was denied.{detail}"),
        Status::Blocked => format!("Not run: action {id} was blocked.{detail}"),
        Status::WaitingApproval if action.call.is_proxied() => format!(
            "Not sent yet: action {id} is waiting for a person's approval, and has not been refused.{history} \
             Tell the user, then run the same command again."
        ),
        Status::Approved if action.call.is_proxied() && action.waits_for_resume() => format!(
            "Not sent yet: action {id} is approved, but it did not reach its server.{detail} The approval is still valid. \
             Run the same command again."
        ),
        Status::WaitingApproval if action.call.is_from_hook() => format!(
            "Not run yet: action {id} is waiting for a person's approval, and has not been refused.{history} \
             Tell the user, then repeat the same call."
        ),
        Status::WaitingApproval => format!(
            "Not run yet: action {id} is waiting for a person's approval, and has not been refused.{history} \
             Tell the user, then resume it by that id or repeat the same call."
        ),
        Status::Approved if action.waits_for_resume() => format!(
            "Not run yet: action {id} is approved, but its server did not take the call.{detail} The approval is still valid. \
             Resume it by that id, or repeat the call, to try again."
        ),
        Status::Approved if action.is_awaiting_retry() => format!(
            "Not run yet: action {id} is approved, but its server did not take the call.{detail} The gate will try again."
        ),
        Status::Approved if action.runs_on_approval() => format!("Action {id} is approved, and is about to run."),
        Status::Approved => {
            format!("Action {id} is approved. Resume it by that id, or repeat the call, to run it.")
        }
        Status::Rejected if action.reason == Reason::RevisionRequested => {
            format!(
                "Not run: a reviewer asked for changes to action {id}.{} Propose a changed call.",
                refusal_note(action)
            )
        }
        Status::Rejected => format!(
            "Not run: a reviewer rejected action {id}.{} Tell the user, and do not try it another way.",
            refusal_note(action)
        ),
        Status::Expired => {
            format!("Not run: the approval of action {id} ran out of time. Propose it again if it is still needed.")
        }
        Status::Cancelled => match (action.superseded_by, refusal_note(action)) {
            (Some(_), note) if action.call.is_from_hook() => {
                format!("Not run: a reviewer edited action {id}.{note} Make the call with these arguments instead:")
            }
            (Some(edit), note) => {
                format!("Not run: a reviewer edited action {id}, and {edit} replaces it.{note} Resume action {edit}.")
            }
            (None, _) => format!("Not run: action {id} was cancelled.{detail}"),
        },
        Status::Executing if answer.is_callers_turn() => {
            format!("Action {id} may run, once. Make the call, and report its outcome.")
        }
        Status::Executing if action.call.is_run_by_caller() => {
            format!("Not run again: action {id} was already allowed to run, and its outcome has not been reported.")
        }
        Status::Executing => format!("Action {id} is running. Resume it by that id to get its outcome."),
        Status::Completed if *replayed => format!(
            "Action {id} had already run. Its outcome is replayed here, and it was not run again.{detail}{}",
            describe_edit(action)
        ),
        Status::Completed if action.reason == Reason::Resolved => {
            let is_a_person = action.receipt.as_ref().is_some_and(|receipt| receipt.resolved_by.is_some());
            format!(
                "{} confirmed that action {id} took effect.",
                if is_a_person { "A person" } else { "The system of record" }
            )
        }
        Status::RolledBack => {
            format!("Action {id} ran, and a person has undone it. Tell the user, and do not repeat it unless they ask.")
        }
        Status::Completed => format!("Action {id} ran.{detail}{}", describe_edit(action)),
        Status::Failed => match action.reason {
            Reason::ToolError => format!("Action {id} ran, and the tool reported an error.{detail}"),
            Reason::NotReported => {
                format!("Action {id} was allowed to run, and its outcome was never reported. It may have taken effect.")
            }
            Reason::OutOfScope => {
                format!("Action {id} failed.{detail} Tell the user, and do not try to read it another way.")
            }
            Reason::SignInRequired => format!("Action {id} failed, and changed nothing.{detail}"),
            Reason::Resolved => {
                format!("A person confirmed that action {id} took no effect. {}", retry_advice(action))
            }
            _ => format!("Action {id} failed, and changed nothing.{detail} {}", retry_advice(action)),
        },
        Status::Unknown if action.call.is_run_by_caller() => format!(
            "Action {id} was allowed to run, and its outcome was never reported, so it may or may not have taken effect. \
             Do not repeat it: tell the user that a person must check and resolve it."
        ),
        Status::Unknown => format!(
            "Action {id} was sent, and may or may not have taken effect.{detail} \
             Do not repeat it: tell the user that a person must check and resolve it."
        ),
    }
}

/// Says how to try a failed call again. Under the same `action_id`, the agent would only get this failure again.
fn retry_advice(action: &Action) -> &'static str {
    match action.call.action_id {
        Some(_) => "You may propose it again, with a new `action_id`.",
        None => "You may propose it again.",
    }
}

/// Returns the notes for the agent from the reviewers who approved or edited the action. Returns `None` if there are no
/// notes, or if the action ended without being dispatched.
pub fn approval_notes(action: &Action) -> Option<String> {
    let votes = action.approval.iter().flat_map(|approval| &approval.votes);
    let approvals = votes.filter(|vote| vote.choice == Choice::Approve).filter_map(|vote| vote.note.as_ref());
    let notes = action.edit.iter().filter_map(|edit| edit.note.as_ref()).chain(approvals);
    let sentences = notes.filter(|note| !note.trim().is_empty()).map(|note| format!("A reviewer's note: \"{note}\""));
    let is_going_ahead = action.status.is_pending() || action.lease.is_some();
    Some(Vec::from_iter(sentences).join(" ")).filter(|notes| is_going_ahead && !notes.is_empty())
}

/// Returns a sentence that tells the agent about a reviewer's edit, or an empty string if there was no edit. Without
/// it, the agent would assume that its own arguments were sent.
fn describe_edit(action: &Action) -> String {
    const MAX_QUOTED_BYTES: usize = 4096;
    match action.call.arguments.as_str() {
        _ if action.edit.is_none() => String::new(),
        arguments if arguments.len() <= MAX_QUOTED_BYTES => {
            format!(" It ran with arguments that a reviewer edited: {arguments}")
        }
        _ => " It ran with arguments that a reviewer edited.".to_owned(),
    }
}
