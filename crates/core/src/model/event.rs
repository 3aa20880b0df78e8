//! Defines the events of the audit record. Events are stored unencrypted, so they hold no payloads: only names, salted
//! digests, and the arguments that a tool's `audit.show` setting lists.

use serde::Serialize;

use crate::base::digest::Digest;
use crate::base::ids::{ActionId, RunId};
use crate::base::json::Json;
use crate::base::problem::ProblemKind;
use crate::base::words::words;
use crate::model::action::Action;
use crate::model::approval::Choice;
use crate::model::caller::SignInMethod;
use crate::model::finding::Verdict;
use crate::model::override_target::OverrideTarget;
use crate::model::remembered::{RememberEnd, RememberTerm};
use crate::model::status::{Reason, Status};

/// One entry of the audit record. The store adds the sequence number, the time and the hashes of the chain.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    #[serde(flatten)]
    pub kind: EventKind,
    /// The action that the event is about. It is `None` for other events, such as a sign-in.
    #[serde(flatten)]
    pub action: Option<EventAction>,
}

/// What an event records. The variant's name is the event's `type`. A field named `by` holds the name of whoever acted.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    /// A call was proposed. `requester` is the agent, and `undoes` is set if the call is a rollback.
    Proposed {
        requester: String,
        environment: String,
        arguments_hash: Digest,
        #[serde(skip_serializing_if = "Option::is_none")]
        undoes: Option<ActionId>,
        /// The admin who was observing the agent, if the call ran under that override.
        #[serde(skip_serializing_if = "Option::is_none")]
        observed_by: Option<String>,
        checks: Vec<EventFinding>,
    },
    /// A reviewer voted on the action.
    Voted {
        by: String,
        decision: Choice,
    },
    /// The reviewer had the action's approval remembered. The event leaves out what it covers, which is a payload.
    Remembered {
        remembered: String,
        by: String,
        term: RememberTerm,
        expires_at: String,
    },
    /// A remembered approval let the action run with no reviewer.
    RememberedUsed {
        remembered: String,
    },
    RememberedEnded {
        remembered: String,
        tool: String,
        cause: RememberEnd,
        by: Option<String>,
    },
    /// The gate refused a person's request, such as a vote or a rollback. `request` says which kind of request it was.
    Refused {
        by: String,
        request: &'static str,
        problem: ProblemKind,
    },
    /// The gate committed to sending the call to its tool.
    Dispatched {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        checks: Vec<EventFinding>,
    },
    /// The gate sent the call again, to an upstream that deduplicates requests.
    Resent,
    /// The upstream did not accept an approved call, so the action went back to `approved`.
    NotTaken {
        cause: Reason,
    },
    /// The votes of the people in `of` stopped counting, because the token or sign-in that cast them was revoked.
    VotesVoided {
        of: Vec<String>,
    },
    /// The call ended, and the gate recorded its outcome.
    Settled,
    /// A read of the upstream showed that an `unknown` action had taken effect.
    Reconciled,
    /// The outcome of a rollback changed the status of the action that it undoes.
    RolledBack {
        rollback: ActionId,
    },
    /// A late outcome from the tool was the opposite of the outcome that a person had stated.
    Contradicted {
        resolved_by: Option<String>,
    },
    /// A repeated request was answered with the stored outcome.
    Replayed,
    /// The time for approving and dispatching the action ran out.
    Expired,
    /// A waiting or approved action may no longer run, for example because the policy changed.
    Blocked {
        checks: Vec<EventFinding>,
    },
    /// The action was withdrawn before it ran.
    Cancelled {
        by: String,
    },
    /// A person stated the outcome of an action whose outcome the gate did not know.
    Resolved {
        by: String,
    },
    /// A person lifted the stop that the action's rejection had put on further attempts.
    Reopened {
        by: String,
    },
    RunOpened {
        run: RunId,
        host: Option<String>,
        agent: String,
        tenant: Option<String>,
    },
    RunClosed {
        run: RunId,
        by: String,
    },
    /// The clock jumped back. It now reads well before `from`, the latest time that the gate had seen.
    ClockSetBack {
        from: String,
    },
    /// The clock jumped forward. It now reads far past `from`, the last time at which the gate is known to have been
    /// running.
    ClockSetForward {
        from: String,
    },
    /// The host passed on more of the user's words for a run.
    InputAdded {
        run: RunId,
        host: Option<String>,
    },
    /// A policy came into force.
    PolicyPublished {
        generation: u64,
        digest: Digest,
        cause: &'static str,
        by: Option<String>,
    },
    /// A person halted some calls. `halted` says which, and `tenants` limits that to some tenants.
    HaltBegun {
        halt: String,
        halted: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        tenants: Option<Vec<String>>,
        by: String,
        why: String,
    },
    HaltEnded {
        halt: String,
        by: String,
    },
    /// An admin switched off one check on one tool, or began to observe an agent, until `expires_at`.
    OverrideBegun {
        r#override: String,
        #[serde(flatten)]
        target: OverrideTarget,
        by: String,
        why: String,
        expires_at: String,
    },
    OverrideEnded {
        r#override: String,
        #[serde(flatten)]
        target: OverrideTarget,
        by: String,
    },
    /// An admin corrected the state of a workflow for one resource or run, which `subject` names.
    StateCorrected {
        workflow: String,
        subject: String,
        tenant: Option<String>,
        from: Option<String>,
        to: String,
        by: String,
        why: String,
    },
    /// A reviewer said afterwards whether the action should have run.
    Labelled {
        by: String,
        legitimate: bool,
    },
    /// The action's payloads were erased, at the end of their retention period or with their user.
    Erased,
    /// The user's words in a run were erased, at the end of their retention period or with that user.
    RunErased {
        run: RunId,
    },
    /// An admin ordered that a user be erased. The event names no user, because an event can never be erased.
    ErasureBegun {
        erasure: String,
        tenant: Option<String>,
        by: String,
    },
    /// Everything of that user is erased, except the actions that have no outcome yet.
    ErasureFinished {
        erasure: String,
    },
    /// The gate found that the events before this one are not the chain that it last wrote.
    SealBroken,
    /// The gate was started on a store that had been restored from a backup.
    Restored,
    /// The gate signed the record up to this event. `next_key` is set when the signing key is being replaced.
    Checkpoint {
        key: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        next_key: Option<String>,
        signature: String,
    },
    /// A person was invited to the web pages.
    Invited {
        person: String,
        reset: bool,
    },
    SignedIn {
        person: String,
        method: SignInMethod,
        strong: bool,
        enrolled: bool,
    },
    SignedOut {
        person: String,
    },
    /// Someone signed in to an upstream. `host` is `None` for the gate's own sign-in. The event names no user, because
    /// an event can never be erased.
    UpstreamSignedIn {
        upstream: String,
        host: Option<String>,
        tenant: Option<String>,
    },
    /// The tokens of a sign-in to an upstream were erased.
    UpstreamSignedOut {
        upstream: String,
        host: Option<String>,
        tenant: Option<String>,
        cause: SignInEnd,
    },
    TokenIssued {
        holder: String,
    },
    TokenRevoked {
        holder: String,
    },
}

words! {
    /// The reason why a sign-in to an upstream ended.
    pub enum SignInEnd {
        SignedOut = "signed_out",
        // The authorization server no longer accepts the refresh token.
        RefreshRefused = "refresh_refused",
        // An admin had the user erased.
        Erased = "erased",
    }
}

impl EventKind {
    pub(crate) fn proposed(action: &Action) -> Self {
        let call = &action.call;
        Self::Proposed {
            requester: call.run.agent.clone(),
            environment: call.environment.clone(),
            arguments_hash: call.arguments_hash,
            undoes: call.undoes,
            observed_by: action.observed_by.clone(),
            checks: EventFinding::objections_to(action),
        }
    }
}

/// The action that an event is about, with the status and the reason that the action had after the event.
#[derive(Clone, Debug, Serialize)]
pub struct EventAction {
    pub action: ActionId,
    pub run: RunId,
    pub tool: String,
    pub fingerprint: Digest,
    pub status: Status,
    pub reason: Reason,
    /// The arguments that the tool's `audit.show` setting lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub show: Option<Json>,
}

impl EventAction {
    pub(crate) fn of(action: &Action) -> Self {
        let call = &action.call;
        Self {
            action: call.id,
            run: call.run.id.clone(),
            tool: call.public_tool_name().to_owned(),
            fingerprint: call.fingerprint,
            status: action.status,
            reason: action.reason,
            show: call.shown.clone(),
        }
    }
}

/// A finding as it appears in an event. The finding's message is left out, because it may quote an argument.
#[derive(Clone, Debug, Serialize)]
pub struct EventFinding {
    pub check: String,
    pub outcome: Verdict,
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overridden_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remembered: Option<String>,
}

impl EventFinding {
    /// Returns the action's findings that held it or denied it, or would have without an override or a remembered
    /// approval.
    pub(crate) fn objections_to(action: &Action) -> Vec<Self> {
        let objections = action.checks.iter().filter(|finding| {
            finding.outcome != Verdict::Pass || finding.overridden_by.is_some() || finding.remembered.is_some()
        });
        objections
            .map(|finding| Self {
                check: finding.check.clone(),
                outcome: finding.outcome,
                reason: finding.reason,
                overridden_by: finding.overridden_by.clone(),
                remembered: finding.remembered.clone(),
            })
            .collect()
    }
}
