//! Defines the action, which is the gate's stored record of one proposed call and of what has happened to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::ids::ActionId;
use crate::base::json::{Json, is_zero};
use crate::base::problem::{Problem, ProblemKind};
use crate::base::time::Timestamp;
use crate::model::approval::{Approval, Choice, DispatchTrigger, UntakenAttempts};
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::origin::ValueOrigin;
use crate::model::preview::Preview;
use crate::model::reservations::ActionClaims;
use crate::model::status::{Reason, Status};

/// The gate's stored record of one proposed call.
///
/// The `call` never changes. The other fields change as the action moves through its lifecycle: it is checked, it may
/// wait for approval, it is dispatched under a lease, and it ends with a receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    /// The call that was proposed.
    pub call: Arc<Call>,
    /// The action's present place in its lifecycle.
    pub status: Status,
    /// The stable code that says why the action has its status.
    pub reason: Reason,
    /// An explanation in words, where the reason alone is not enough. It is a check's message, or the cause of an
    /// upstream's failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The findings of the checks that were applied to the call.
    pub checks: Vec<Finding>,
    /// Where the values in the call's arguments came from, as the provenance check found. Reviewers see this list on
    /// the card.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sightings: Vec<ValueOrigin>,
    /// What the call would change, as the gate found it. It is set only for a call that waits for a reviewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
    /// A digest of what the gate found for the preview, even if that could not be shown. The dispatch reads the target
    /// again and compares it with this digest. It is `None` if the gate learned nothing about the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview_digest: Option<Digest>,
    pub proposed_at: Timestamp,
    /// The budget amounts and the workflow transition that the action reserves. They are unrelated to the claims of an
    /// OpenID token.
    #[serde(default, skip_serializing_if = "ActionClaims::is_empty")]
    pub claims: ActionClaims,
    /// The request for approval and its votes. It is `None` if the action needed no person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// The admin who was observing the agent, if the call ran under that override. `checks` then say what would have
    /// happened without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_by: Option<String>,
    /// The time allowed for the dispatched call. It is set when the action is dispatched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// The record of when the call ended. It is set when the outcome is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    /// The tool's complete result, in MCP's form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// The action that replaced this action when a reviewer edited the arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<ActionId>,
    /// The origin of this action, if a reviewer created it by editing another action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
    /// The data that a rollback needs, if the tool is reversible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
    /// The time at which the gate will next read the upstream to find out whether the call took effect. It is set only
    /// while the outcome is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reconcile_at: Option<Timestamp>,
    /// A person's judgement of whether the action should have run, taken from a vote or from a later label. It is
    /// `None` if nobody has judged the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_legitimate: Option<bool>,
    /// Whether the action ran without approval and was picked at random for a reviewer to look at afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
    /// The time at which to try again to erase the action's payloads. It is set only if the retention job reached the
    /// action before its payloads were due to be erased, or if the action ended after its user was erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erase_at: Option<Timestamp>,
    /// Whether the payloads, such as the arguments and the result, have been erased, at the end of their retention
    /// period or with their user.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_erased: bool,
    /// Whether the large parts of the call were left out when it was stored. Only a denied action is abridged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abridged: bool,
    /// Whether no caller has received the outcome yet. While this is true, the gate treats an identical proposal as a
    /// request for that outcome, and not as a request to make the call again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_undelivered: bool,
    /// The total number of milliseconds by which the gate's clock had been set back when the action's timestamps were
    /// last written. Comparing it with the present total in the epoch shows how far those timestamps must be corrected.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub clock_set_back_ms: i64,
}

impl Action {
    pub fn id(&self) -> ActionId {
        self.call.id
    }

    /// Returns the total size of the arguments, the result, the preview and the value saved for a rollback. These make
    /// up nearly all of a large action.
    pub fn payload_bytes(&self) -> usize {
        let before = self.undo.as_ref().map(|undo| &undo.before);
        [Some(&self.call.arguments), self.output.as_ref(), before]
            .into_iter()
            .flatten()
            .map(|json| json.as_str().len())
            .sum::<usize>()
            + self.preview_bytes()
    }

    pub fn preview_bytes(&self) -> usize {
        self.preview.as_ref().map_or(0, Preview::content_bytes)
    }

    /// Returns the time at which the action's reviewers are to be reminded of it, if that is still to happen.
    pub fn remind_at(&self) -> Option<Timestamp> {
        self.approval.as_ref().filter(|_| self.status == Status::WaitingApproval)?.remind_at
    }

    /// Returns whether the action has not ended yet, or has ended with an unknown outcome.
    pub fn is_unsettled(&self) -> bool {
        self.status.is_open() || self.status == Status::Unknown
    }

    /// Returns the time at which the action's approval expires or its lease ends. Returns `None` if the action has
    /// ended, or if a coding agent is running the call, since a hook's call has no time limit.
    pub fn deadline(&self) -> Option<Timestamp> {
        if self.status.is_pending() {
            return self.approval.as_ref().map(|approval| approval.expires_at);
        }
        self.lease.filter(|_| self.status == Status::Executing && !self.call.is_from_hook()).map(|lease| lease.ends_at)
    }

    /// Returns whether the gate dispatches the action as soon as it is approved, without waiting for a caller to resume
    /// it.
    pub fn runs_on_approval(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.terms.execute == DispatchTrigger::OnApproval)
    }

    /// Returns whether the action ran with no reviewer because a remembered approval covered it.
    pub fn was_remembered(&self) -> bool {
        self.checks.iter().any(|finding| finding.remembered.is_some())
    }

    /// Returns whether the call ran only because its agent was being observed.
    pub fn ran_despite_checks(&self) -> bool {
        self.observed_by.is_some() && self.checks.iter().any(|finding| finding.outcome != Verdict::Pass)
    }

    /// Returns whether a check denied the call, or would have if its agent had not been observed.
    pub fn has_denial(&self) -> bool {
        self.status == Status::Denied
            || self.observed_by.is_some() && self.checks.iter().any(|finding| finding.outcome == Verdict::Deny)
    }

    /// Returns the record of the dispatches that the upstream did not accept, if there were any.
    pub fn untaken_attempts(&self) -> Option<UntakenAttempts> {
        self.approval.as_ref()?.untaken
    }

    /// Returns the number of the current dispatch, starting at 0. An outcome carries this number, so that a late
    /// outcome of one dispatch is not mistaken for the outcome of the next.
    pub fn attempt(&self) -> u32 {
        self.untaken_attempts().map_or(0, |untaken| untaken.tries)
    }

    /// Returns whether the action went back to `approved` because its upstream did not accept the call.
    pub fn is_awaiting_retry(&self) -> bool {
        self.status == Status::Approved && self.untaken_attempts().is_some() && self.detail.is_some()
    }

    /// Returns whether the upstream did not accept the call, and the gate will not retry until a caller resumes the
    /// action.
    pub fn waits_for_resume(&self) -> bool {
        self.is_awaiting_retry() && self.untaken_attempts().is_some_and(|untaken| untaken.next_try_at.is_none())
    }

    /// Returns the time at which the sweeper next has work to do on the action: to remind its reviewers, or to
    /// dispatch, expire, reconcile or erase it.
    pub fn due_at(&self) -> Option<Timestamp> {
        if self.status == Status::Approved && self.runs_on_approval() && !self.waits_for_resume() {
            let next_try_at =
                self.untaken_attempts().and_then(|untaken| untaken.next_try_at).unwrap_or(self.proposed_at);
            return self.deadline().map(|deadline| deadline.min(next_try_at));
        }
        self.remind_at().or(self.deadline()).or(self.reconcile_at).or(self.erase_at)
    }

    /// Returns the time until which the action can be rolled back, or `None` if it is not reversible or has not ended.
    pub fn undoable_until(&self) -> Option<Timestamp> {
        Some(self.receipt.as_ref()?.settled_at.plus_seconds(self.undo.as_ref()?.window_seconds))
    }

    /// Returns whether the action has completed, is reversible, and is still within its time for that.
    pub fn is_undoable_at(&self, now: Timestamp) -> bool {
        self.status == Status::Completed && self.undoable_until().is_some_and(|until| now < until)
    }

    /// Returns the action as an entry in the order of changes to its resource, or `None` if it has not been dispatched.
    pub fn resource_change(&self) -> Option<ResourceChange> {
        self.lease.map(|lease| (lease.turn.unwrap_or(lease.dispatched_at), self.id()))
    }

    /// Returns whether a person rejected the action, asked for a revision, edited it, or labelled it as not legitimate.
    pub(crate) fn was_refused(&self) -> bool {
        self.status == Status::Rejected || self.reason == Reason::Superseded || self.is_legitimate == Some(false)
    }

    /// Returns whether the action failed in a way that may still have had an effect: the tool returned an error, or the
    /// caller never reported the outcome.
    pub(crate) fn may_have_run_and_failed(&self) -> bool {
        [Reason::ToolError, Reason::NotReported].contains(&self.reason)
    }

    /// Returns whether a person may state the action's outcome. That is allowed if the outcome is unknown, or if the
    /// caller runs the tool itself and has not reported yet.
    pub fn can_be_resolved(&self) -> bool {
        self.status == Status::Unknown || self.status == Status::Executing && self.call.is_run_by_caller()
    }

    /// Returns whether a reviewer may label the action as legitimate or wrong. Only denied, sampled and observed
    /// actions take labels.
    pub fn can_be_labelled(&self) -> bool {
        self.status == Status::Denied || self.is_sampled || self.observed_by.is_some()
    }

    /// Returns whether the action is a side effect that took effect, or may have, and has not been rolled back. A
    /// rollback itself does not count.
    pub fn may_have_lasting_effect(&self) -> bool {
        let ran = matches!(self.status, Status::Executing | Status::Unknown | Status::Completed);
        self.call.is_side_effect() && self.call.undoes.is_none() && (ran || self.may_have_run_and_failed())
    }

    /// Returns the time at which the action reached a final status, or `None` if it is still open or unknown. For an
    /// action that was never dispatched, this is the latest time at which it can have ended: the expiry of its
    /// approval, or the time of the proposal if it had no approval.
    pub(crate) fn ended_at(&self) -> Option<Timestamp> {
        let expiry = self.approval.as_ref().map(|approval| approval.expires_at);
        let end = self.receipt.as_ref().map(|receipt| receipt.settled_at).or(expiry).unwrap_or(self.proposed_at);
        (!self.status.is_open() && self.status != Status::Unknown).then_some(end)
    }
}

/// The period in which the outcome of a dispatched call must be recorded. If the lease ends first, the action becomes
/// `unknown`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub dispatched_at: Timestamp,
    pub ends_at: Timestamp,
    /// The action's position in the order of changes to its resource. It is set only if `dispatched_at` is not later
    /// than the position of the previous change, as when two calls are dispatched in one millisecond.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Timestamp>,
    /// The number of times that the gate has sent the call again, to an upstream that deduplicates requests.
    #[serde(default)]
    pub resends: usize,
}

/// The record that a dispatched call has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The time at which the outcome was recorded.
    pub settled_at: Timestamp,
    /// The person who stated the outcome of an `unknown` action. It is `None` if the gate learned the outcome itself,
    /// for example by reading the upstream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_by: Option<String>,
    /// The note that the person wrote when they stated the outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The data that is needed to roll back a reversible action. It is committed before the call is sent, so a crash cannot
/// lose it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undo {
    /// The value that the gate read from the upstream before the call. A rollback restores this value.
    pub before: Json,
    /// The number of seconds after the call ends during which it can be rolled back.
    pub window_seconds: u32,
    /// The last change to the resource before this action. It counts as the last change again after a rollback.
    pub previous: Option<ResourceChange>,
    /// The most recent rollback action that was dispatched for this action.
    pub by: Option<ActionId>,
}

/// One change to a resource: the time that orders it among the resource's changes, and the action that made it. A later
/// change compares as greater.
pub type ResourceChange = (Timestamp, ActionId);

/// The origin of an action that a reviewer created by editing the arguments of another action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// The action that was edited.
    pub of: ActionId,
    /// The people who made this edit and the edits that led to it, with the most recent editor last.
    pub editors: Vec<String>,
    /// The note that the most recent editor wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The gate's answer to one request: an action in its present state, and whether the answer is a replay.
#[derive(Clone, Debug)]
pub struct Answer {
    pub action: Action,
    /// Whether the outcome belongs to an earlier request. If so, the present request did not cause a call.
    pub replayed: bool,
}

impl Answer {
    /// Adjusts the answer for a caller that has been waiting for the approval. If the gate dispatched the action on
    /// approval in the meantime, it did so for this caller, so the answer is not marked as a replay.
    #[must_use]
    pub fn after_waiting(self) -> Self {
        Self { replayed: self.replayed && !self.action.runs_on_approval(), ..self }
    }

    /// Returns an error if the action is one that the caller must run itself. A door such as MCP, whose clients never
    /// run tools, uses this method: resuming the action there would use up its only permission to run.
    pub fn require_gate_run(self) -> Result<Self, Problem> {
        if self.action.call.is_run_by_caller() {
            let detail = "That action belongs to a tool that its caller runs, so it cannot be resumed here. \
                          Repeat the call that made it.";
            return Err(ProblemKind::InvalidRequest.because(detail));
        }
        Ok(self)
    }

    /// Returns whether this answer carries a completed outcome that no caller has received before.
    pub fn delivers_outcome(&self) -> bool {
        self.action.is_undelivered && self.action.status == Status::Completed
    }

    /// Returns whether the caller should now make the call itself. For a tool with `upstream: caller`, this is true of
    /// only one answer, so that the call is made at most once.
    pub fn is_callers_turn(&self) -> bool {
        self.action.call.is_run_by_caller() && self.action.status == Status::Executing && !self.replayed
    }
}

impl From<Action> for Answer {
    fn from(action: Action) -> Self {
        Self { action, replayed: false }
    }
}

/// Returns the note of the reviewer who rejected the action or asked for a revision, as a sentence that starts with a
/// space and can be appended to a message. Returns an empty string if there is no such note.
pub(crate) fn refusal_note(action: &Action) -> String {
    let votes = action.approval.iter().flat_map(|approval| &approval.votes);
    let note = votes.filter(|vote| vote.choice != Choice::Approve).find_map(|vote| vote.note.as_ref());
    note.map_or(String::new(), |note| format!(" Their note: \"{note}\""))
}
