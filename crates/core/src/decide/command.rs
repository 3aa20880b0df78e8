//! Lists every request that can change the stored state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::commands::correct::WorkflowCorrection;
use super::commands::overrides::NewOverride;
use super::commands::publish::PublishCause;
use super::commands::resolve::Resolution;
use super::commands::upstream_sign_in::SignInChange;
use super::commands::vote::Ballot;
use crate::base::digest::Digest;
use crate::base::ids::{ActionId, RunId};
use crate::base::time::Timestamp;
use crate::calls::checked::{CheckedCall, FinishedRead, ResumeTarget};
use crate::calls::outcome::Outcome;
use crate::calls::recovery::{Reconciliation, RollbackTarget};
use crate::model::caller::{AuthStamp, Caller, Principal, SignedInPerson, StrongAuthProof};
use crate::model::run::{Input, Run};
use crate::policy::Policy;
use crate::state::erasures::ErasedUser;
use crate::state::halts::HaltTarget;
use crate::state::sign_in::{NewSession, SignInProof};
use crate::state::upstream_sign_in::SignInUser;

/// A request to change the stored state, which [`decide`](crate::decide::decide) turns into a decision.
///
/// In a command from a reviewer or an admin, `person` is who asks, and `proof` is the strong authentication that they
/// offered, if any.
#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variants are the most common, so boxing them would save nothing"
)]
pub enum Command {
    /// Decides an agent's proposal, whose stateless checks have already run.
    Propose(CheckedCall),
    /// Records a read that the gate made without waiting for a commit.
    RecordRead(FinishedRead),
    /// Checks a pending action again, and dispatches it if it is approved. The second field is the call as checked
    /// under the current policy, or `None` if the call could not be checked again.
    Resume(ResumeTarget, Option<CheckedCall>),
    /// Applies a reviewer's vote.
    Vote { id: ActionId, person: SignedInPerson, proof: StrongAuthProof, ballot: Ballot },
    /// Makes a pending action run as soon as it is approved, because its caller will not wait to resume it.
    Detach(ActionId),
    /// Refuses a vote from an agent or a host, and records the attempt.
    RefuseVote { id: ActionId, caller: Caller },
    /// Cancels an action that is waiting or approved.
    Cancel { id: ActionId, caller: Caller },
    /// Records the outcome of a dispatched call. `attempt` comes from
    /// [`Dispatch::attempt`](crate::decide::Dispatch::attempt).
    Settle { id: ActionId, attempt: u32, outcome: Outcome },
    /// Notes that the action's caller disconnected before it received the outcome.
    MarkUndelivered(ActionId),
    /// Notes that a caller has now received an outcome that was marked as undelivered.
    MarkDelivered(ActionId),
    /// Asks for a new permit to send a call again, after an unclear outcome from an upstream that deduplicates.
    Resend(ActionId),
    /// Applies the result of a read that looked for the effect of an `unknown` action.
    Reconcile(Reconciliation),
    /// Undoes a completed action for a reviewer. `checked` is the call that undoes the action, or `None` if the policy
    /// cannot build that call.
    RollBack { undoing: RollbackTarget, checked: Option<CheckedCall>, person: SignedInPerson, proof: StrongAuthProof },
    /// Records a reviewer's statement of how an `unknown` action ended.
    Resolve {
        id: ActionId,
        person: SignedInPerson,
        proof: StrongAuthProof,
        resolution: Resolution,
        note: Option<String>,
    },
    /// Lifts the stop that the rejection of this action left.
    Reopen { id: ActionId, person: SignedInPerson, proof: StrongAuthProof },
    /// Applies any deadline, revocation, change of policy or reminder that is due for the action. The sweeper sends this
    /// when no other command would.
    Sweep(ActionId),
    /// Puts an executing action in doubt, because the process that was dispatching it has stopped.
    Abandon(ActionId),
    /// Puts an open action in doubt, because its stored copy is old (as in a restored backup) and it may have run
    /// since.
    MarkInDoubt(ActionId),
    /// Logs that the store was restored from a backup.
    RecordRestore,
    /// Reports that the clock is now well before `from`, the latest time that the gate has seen.
    ClockSetBack { last_event_at: Timestamp, from: Timestamp },
    /// Reports that the clock is now well past the given time of the last event.
    NoteClockGap(Timestamp),
    /// Reports that the gate has been running for `ran_seconds` since the previous tick.
    Tick { ran_seconds: u32 },
    /// Records a reviewer's judgement of whether a denied or sampled action was legitimate.
    Label { id: ActionId, person: SignedInPerson, is_legitimate: bool },
    /// Erases the action's payloads if their retention period has ended, or if their user has been erased.
    Erase(ActionId),
    /// Erases a run's inputs and restrictions, unless its user has added input in the last `days` days.
    EraseRun { run: RunId, days: u32 },
    /// Stores an admin's order to erase a user. `id` is the id to give the new erasure.
    BeginErasure { id: String, person: SignedInPerson, proof: StrongAuthProof, user: ErasedUser },
    /// Closes one run of an erasure's user, and erases its words, its evidence and the user's sign-ins to upstreams.
    CloseErasedRun { erasure: String, run: RunId },
    /// Removes the user's name from a run that an erasure has closed, after which the erasure no longer finds the run.
    ForgetRunUser(RunId),
    /// Deletes the erasure with this id, because it has been through all of its user's runs.
    FinishErasure(String),
    /// Saves the progress of the erasure pass over actions that are kept for `days` days. `id` is the last action
    /// examined, and `terms` is a digest of which tools have that retention period.
    SaveErasureCursor { days: u32, terms: Digest, id: ActionId },
    /// Saves the progress of the search for runs whose inputs are due for erasure. `seq` is the last event examined,
    /// and `terms` is a digest of the retention settings that the search used.
    SaveInputErasureCursor { days: u32, terms: Digest, seq: u64 },
    /// Asks the store to sign the audit record. The store does this itself, and `decide` changes nothing.
    Checkpoint,
    /// Opens a run with the user's task. `host_token` identifies the token that the host presented.
    OpenRun { run: Run, task: Input, host_token: Option<AuthStamp> },
    /// Closes a run and cancels its pending actions. A standing run is reset instead of closed.
    CloseRun { run: String, by: Caller },
    /// Adds a message from the user to a run.
    AddInput { run: RunId, host: Option<String>, text: String },
    /// Stops some calls until an admin ends the halt. `id` is the id to give the new halt.
    BeginHalt { id: String, person: SignedInPerson, target: HaltTarget, reason: String },
    /// Ends a halt.
    EndHalt { id: String, person: SignedInPerson },
    /// Switches off one check on one tool for a limited time. `id` is the id to give the new override.
    BeginOverride { id: String, person: SignedInPerson, proof: StrongAuthProof, new: NewOverride },
    /// Ends an override before it expires.
    EndOverride { id: String, person: SignedInPerson },
    /// Ends, for a person, the remembered approval that came from this action.
    EndRemembered { action: ActionId, person: SignedInPerson },
    /// Deletes the remembered approval that came from this action, if it has lapsed.
    SweepRemembered(ActionId),
    /// Sets the stored state of a workflow for an admin.
    CorrectWorkflow { person: SignedInPerson, proof: StrongAuthProof, correction: WorkflowCorrection },
    /// Puts a policy in force.
    PublishPolicy { policy: Arc<Policy>, cause: PublishCause },
    /// Stores the digest of an invitation for a person. `reset` also removes the person's passkeys and sessions.
    Invite { person: String, digest: Digest, reset: bool },
    /// Starts a session for a person, given what they presented to prove who they are.
    SignIn(NewSession, SignInProof),
    /// Ends the session that has this digest.
    SignOut(Digest),
    /// Changes a user's sign-ins to upstreams, or the gate's own if `user` is `None`.
    ChangeUpstreamSignIn { user: Option<SignInUser>, change: SignInChange },
    /// Removes the notices numbered below `until` from a channel's queue. If `next_has_failed`, the notice numbered
    /// `until` moves to the back of the queue.
    AdvanceNotices { channel: String, until: u64, next_has_failed: bool },
    /// Replaces the holder's issued token with the token that has this digest. If `digest` is `None`, the token is only
    /// revoked.
    SetToken { holder: Principal, digest: Option<Digest> },
    /// Reports the digest of each token that the policy in force names, keyed by the token's holder.
    SyncPolicyTokens(BTreeMap<String, Digest>),
}
