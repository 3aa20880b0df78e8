//! Defines an action's request for approval: its terms, and the votes that reviewers have cast.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::json::is_zero;
use crate::base::time::Timestamp;
use crate::base::words::words;
use crate::model::action::ResourceChange;
use crate::model::caller::AuthStamp;
use crate::model::remembered::{RememberOffer, RememberTerm};

/// A request that reviewers approve one action, with the votes cast so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub terms: ApprovalTerms,
    pub votes: Vec<Vote>,
    pub requested_at: Timestamp,
    /// The time after which the action can no longer be approved or dispatched.
    pub expires_at: Timestamp,
    /// The time at which the request is repeated to its channels if it still waits. It is earlier than `expires_at`, and
    /// is cleared in the commit that queues the reminder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remind_at: Option<Timestamp>,
    /// The number of times that the agent's access had been revoked when approval was requested. If the count has risen
    /// since then, the approval is no longer valid.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub agent_revocations: u64,
    /// The total number of milliseconds by which the gate's clock had been set back when approval was requested. If the
    /// total has changed since then, `expires_at` cannot be trusted and the approval counts as expired.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub clock_set_back_ms: i64,
    /// The dispatches of the approved call that the upstream did not accept, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untaken: Option<UntakenAttempts>,
    /// What the gate offers to remember if the action is approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remember: Option<RememberOffer>,
    /// The digests of all the covers that apply to the call. A rejection ends the remembered approvals that have them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<Digest>,
}

/// The rules for approving one action. They are copied from the tool's policy when approval is requested.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalTerms {
    /// The role that a person needs in order to vote.
    pub reviewer_role: String,
    /// The number of different reviewers who must approve.
    pub quorum: usize,
    /// The number of seconds from the request for approval until it expires. Both the votes and the dispatch must
    /// happen in that time.
    pub ttl_seconds: u32,
    /// Whether the run's own user is barred from approving the action.
    pub separation_of_duties: bool,
    pub execute: DispatchTrigger,
    /// The maximum age, in seconds, of the strong authentication with which a reviewer approves a critical action.
    pub fresh_auth_seconds: u32,
}

words! {
    /// When an approved action is dispatched: `on_resume` waits until the agent asks for it again, and `on_approval`
    /// dispatches it as soon as it has enough votes.
    #[schemars(rename = "Execute")]
    pub enum DispatchTrigger {
        OnResume = "on_resume",
        OnApproval = "on_approval",
    }
}

/// One reviewer's decision on one action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vote {
    /// The reviewer's name.
    pub by: String,
    /// What the OpenID provider said about the reviewer, if they signed in through one. It is kept so that the gate can
    /// check again, before dispatch, that the reviewer is still authorized.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<Arc<crate::model::caller::OidcClaims>>,
    pub choice: Choice,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub at: Timestamp,
    /// How the reviewer authenticated. The vote stops counting if that way of authenticating is revoked for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<AuthStamp>,
    /// The term for which the reviewer had the approval remembered. It is `None` for an approval of this one action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remember: Option<RememberTerm>,
}

words! {
    /// A reviewer's decision: `approve` the action, `reject` it, or `revise`, which asks for a changed call.
    pub enum Choice {
        Approve = "approve",
        Reject = "reject",
        Revise = "revise",
    }
}

/// The record of attempts to dispatch an approved call that the upstream did not accept ("take"). The upstream may have
/// been unreachable or may have limited the rate, or the gate may have had no credential.
///
/// Such an attempt has no effect, so it does not use up the approval, and the call can be tried again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UntakenAttempts {
    /// The number of attempts so far.
    pub tries: u32,
    pub first_tried_at: Timestamp,
    /// The last change to the action's resource at the time of the first attempt. If the resource has changed since
    /// then, the gate does not retry by itself, because the retry could overwrite newer work.
    pub last_change: Option<ResourceChange>,
    /// The time at which the gate will retry by itself. If it is `None`, the gate retries only when a caller resumes
    /// the action.
    pub next_try_at: Option<Timestamp>,
}
