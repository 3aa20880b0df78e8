//! Defines the JSON form in which callers see an action. The field names are part of the public API, so no field may be
//! renamed or removed.

mod changes;
mod preview;
mod remembered;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use trainstop_core::model::action::{Action, Receipt};
use trainstop_core::model::approval::{Approval, Choice};
use trainstop_core::model::finding::Finding;
use trainstop_core::model::origin::{EvidenceLocation, ValueOrigin, ValueSource};
use trainstop_core::model::remembered::RememberTerm;
use trainstop_core::model::reservations::{Reservation, Transition};
use trainstop_core::model::tool_result::{self, StoredResult};
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::values::amount::Amount;
use trainstop_core::{ActionId, Answer, Caller, Digest, Json, Policy, Reason, Risk, RunId, Status};
use url::Url;

use self::preview::PreviewView;
use self::remembered::RememberOfferView;

pub use self::changes::{ChangedFileView, ChangesView, MovedRefView, PathNoteView, StepView};
pub use self::remembered::RememberedView;

/// The gate's record of one proposed call.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Action")]
pub struct ActionView<'a> {
    id: ActionId,
    /// The key that the agent chose for this call, if any. Proposing again with the same key does not repeat the call.
    action_id: Option<&'a str>,
    run_id: &'a RunId,
    tool: &'a str,
    title: Option<&'a str>,
    risk: Option<Risk>,
    resource: Option<&'a str>,
    environment: &'a str,
    /// The name of the agent that proposed the call.
    requester: &'a str,
    user: Option<&'a str>,
    tenant: Option<&'a str>,
    #[schemars(with = "serde_json::Map<String, Value>")]
    arguments: &'a Json,
    status: Status,
    reason: Reason,
    /// An explanation of the status, written for the agent.
    message: String,
    fingerprint: Digest,
    #[schemars(extend("format" = "date-time"))]
    proposed_at: String,
    /// The result of each check on the call.
    checks: &'a [Finding],
    /// The admin who was observing the agent, if the call ran under that override. `checks` then say what would have
    /// happened without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    observed_by: Option<&'a str>,
    /// Where the values of the arguments came from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<SourceView<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    amounts: &'a BTreeMap<String, String>,
    /// What the call costs in each budget.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    costs: Vec<CostView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workflow: Option<MoveView<'a>>,
    approval: Option<ApprovalView<'a>>,
    /// What the call would change, as the gate found it. Only a person gets it, when they ask for this one action.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<PreviewView<'a>>,
    #[schemars(with = "Value")]
    result: ResultData<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    content: Option<&'a RawValue>,
    receipt: Option<ReceiptView<'a>>,
    /// Whether this response repeats the outcome of an earlier request. If so, the tool was not called again.
    replayed: bool,
    /// This is `caller` if the caller runs the tool itself, and is absent if the gate runs the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_by: Option<&'static str>,
    /// This is present if the arguments describe a request of a program in a sandbox. Such a call cannot be edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    proxied: Option<ProxiedView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    supersedes: Option<ActionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    superseded_by: Option<ActionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollback: Option<RollbackView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undoes: Option<ActionId>,
    /// Whether a reviewer has labelled the call as legitimate or as wrong. It is absent if the call has no label.
    #[serde(skip_serializing_if = "Option::is_none")]
    legitimate: Option<bool>,
    /// Whether the arguments and the result have been erased, with their user or at the end of their retention period.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    erased: bool,
    /// Whether the call's arguments were not stored in full, because they were large and the call was denied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    abridged: bool,
}

/// Where a sandboxed program's request goes.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Proxied", description = "")]
struct ProxiedView<'a> {
    /// The URL that comes before the arguments' `path` or `repository`. It is null for a host that is not an upstream.
    base_url: Option<&'a str>,
}

/// The deadline for rolling an action back, and the id of its latest rollback. The value that a rollback would restore
/// is left out, because no result guard has filtered that value.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Rollback", description = "")]
struct RollbackView {
    #[schemars(extend("format" = "date-time"))]
    until: String,
    action: Option<ActionId>,
}

/// Where one value in the arguments came from.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ValueSource")]
struct SourceView<'a> {
    argument: &'a str,
    kind: trainstop_core::values::destination::ValueKind,
    value: &'a str,
    source: ValueSource,
    seen: Option<&'a EvidenceLocation>,
    summary: String,
}

/// What a call costs in one budget, and how much of that budget is left.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Cost")]
struct CostView<'a> {
    budget: &'a str,
    amount: &'a Amount,
    currency: Option<&'a str>,
    limit: &'a Amount,
    left: &'a Amount,
}

/// The move that a call makes from one state of a workflow to another.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Move")]
struct MoveView<'a> {
    name: &'a str,
    from: Option<&'a str>,
    to: &'a str,
}

/// The request for a call's approval, with the votes so far.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Approval")]
struct ApprovalView<'a> {
    approval_id: String,
    arguments_hash: Digest,
    required_role: &'a str,
    quorum: usize,
    votes: Vec<VoteView<'a>>,
    #[schemars(extend("format" = "date-time"))]
    requested_at: String,
    #[schemars(extend("format" = "date-time"))]
    expires_at: String,
    url: String,
    /// The number of times that the gate has tried the approved call without the upstream accepting it.
    untaken_tries: u32,
    /// What a reviewer may have remembered when approving the call. It is null if nothing is offered.
    remember: Option<RememberOfferView<'a>>,
}

/// One reviewer's decision on an action.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Vote")]
struct VoteView<'a> {
    by: &'a str,
    decision: Choice,
    /// The term for which the reviewer had the approval remembered, if they did.
    #[serde(skip_serializing_if = "Option::is_none")]
    remember: Option<RememberTerm>,
    note: Option<&'a str>,
    #[schemars(extend("format" = "date-time"))]
    at: String,
}

/// The value of an action's `result` field.
#[derive(Serialize)]
#[serde(untagged)]
enum ResultData<'a> {
    /// The tool's structured content, exactly as it is stored.
    Stored(&'a RawValue),
    /// Data that was taken from the result's text.
    Parsed(Value),
    /// JSON from the result's text, which is passed on without being parsed.
    Unparsed(Json),
}

/// The record that a dispatched call has ended.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Receipt")]
struct ReceiptView<'a> {
    receipt_id: String,
    #[schemars(extend("format" = "date-time"))]
    settled_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    resolved_by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'a str>,
}

/// Returns the URL with which links to the gate's pages start, with no slash at its end. It is the policy's
/// `public_url` if there is one, and otherwise the address that the gate listens on. A loopback or wildcard address
/// becomes `localhost`, because a passkey cannot belong to an IP address.
pub fn base_url(policy: &Policy, listening: &Url) -> String {
    let mut url = policy.public_url().unwrap_or(listening).clone();
    if policy.public_url().is_none() {
        if ["127.0.0.1", "0.0.0.0", "[::1]", "[::]"].contains(&url.host_str().unwrap_or_default()) {
            let _ = url.set_host(Some("localhost"));
        }
        if policy.tls().is_some() {
            let _ = url.set_scheme("https");
        }
    }
    url.as_str().trim_end_matches('/').to_owned()
}

/// Returns the URL of the web page that shows an action to a reviewer.
pub fn action_url(base_url: &str, id: ActionId) -> String {
    format!("{base_url}/actions/{id}")
}

/// Returns the answer's message for an agent. If the action is waiting, a link for the agent's user is added.
pub fn message_with_link(answer: &Answer, base_url: &str) -> String {
    let message = agent_message(answer);
    if answer.action.status != Status::WaitingApproval {
        return message;
    }
    format!("{message} They can decide at {}", action_url(base_url, answer.action.id()))
}

impl ResultData<'_> {
    /// Extracts the data from the text of a result that has no structured content.
    fn from_result_text(action: &Action) -> Self {
        let output: Value = action.output.as_ref().and_then(|output| output.parse().ok()).unwrap_or_default();
        tool_result::unparsed_data_of(&output)
            .map_or_else(|| Self::Parsed(tool_result::data_of(&output)), Self::Unparsed)
    }
}

impl<'a> ActionView<'a> {
    /// Returns about how long the arguments and the result are, which are the parts that can be large.
    pub fn payload_bytes(&self) -> usize {
        let data = match &self.result {
            ResultData::Stored(data) => data.get().len(),
            ResultData::Unparsed(data) => data.as_str().len(),
            ResultData::Parsed(data) => data.as_str().map_or(0, str::len),
        };
        self.arguments.as_str().len() + data + self.content.map_or(0, |content| content.get().len())
    }

    /// Builds the view as `new` does, and adds the action's preview if the caller is a person. The caller must already
    /// be authorized to see the action.
    pub fn for_caller(answer: &'a Answer, base_url: &str, caller: &Caller) -> Self {
        let preview = answer.action.preview.as_ref().filter(|_| caller.as_person().is_ok());
        Self { preview: preview.map(PreviewView::new), ..Self::new(answer, base_url) }
    }

    /// Builds the view of the action in `answer`. Links start with `base_url`, which must have no slash at its end.
    pub fn new(answer: &'a Answer, base_url: &str) -> Self {
        let (action, call) = (&answer.action, &*answer.action.call);
        let stored = action.output.as_ref().map(StoredResult::of).unwrap_or_default();
        Self {
            id: call.id,
            action_id: call.action_id.as_deref(),
            run_id: &call.run.id,
            tool: &call.tool,
            title: call.title.as_deref(),
            risk: call.risk,
            resource: call.resource.as_deref(),
            environment: &call.environment,
            requester: &call.run.agent,
            user: call.run.user.as_deref(),
            tenant: call.run.tenant.as_deref(),
            arguments: &call.arguments,
            status: action.status,
            reason: action.reason,
            message: agent_message(answer),
            fingerprint: call.fingerprint,
            proposed_at: action.proposed_at.to_string(),
            checks: &action.checks,
            observed_by: action.observed_by.as_deref(),
            sources: action.sightings.iter().map(SourceView::new).collect(),
            amounts: &call.amounts,
            costs: action.claims.reservations.iter().map(CostView::new).collect(),
            workflow: action.claims.transition.as_ref().map(MoveView::new),
            approval: action.approval.as_ref().map(|approval| ApprovalView::new(action, approval, base_url)),
            preview: None,
            result: stored.structured.map_or_else(|| ResultData::from_result_text(action), ResultData::Stored),
            content: stored.content,
            receipt: action.receipt.as_ref().map(|receipt| ReceiptView::new(call.id, receipt)),
            replayed: answer.replayed,
            supersedes: action.edit.as_ref().map(|edit| edit.of),
            superseded_by: action.superseded_by,
            rollback: action
                .undo
                .as_ref()
                .zip(action.undoable_until())
                .filter(|_| matches!(action.status, Status::Completed | Status::RolledBack))
                .map(|(undo, until)| RollbackView { until: until.to_string(), action: undo.by }),
            undoes: call.undoes,
            legitimate: action.is_legitimate,
            erased: action.is_erased,
            abridged: action.is_abridged,
            run_by: action.call.is_run_by_caller().then_some("caller"),
            proxied: action.call.is_proxied().then_some(ProxiedView { base_url: action.call.base_url.as_deref() }),
        }
    }
}

impl<'a> SourceView<'a> {
    fn new(sighting @ ValueOrigin { argument, identity, source, seen, .. }: &'a ValueOrigin) -> Self {
        Self {
            argument,
            kind: identity.kind,
            value: &identity.value,
            source: *source,
            seen: seen.as_ref(),
            summary: sighting.summary(),
        }
    }
}

impl<'a> CostView<'a> {
    fn new(Reservation { account, amount, limit, left }: &'a Reservation) -> Self {
        Self { budget: &account.budget, amount, currency: account.currency.as_deref(), limit, left }
    }
}

impl<'a> MoveView<'a> {
    fn new(Transition { instance, from, to }: &'a Transition) -> Self {
        Self { name: &instance.workflow, from: from.as_deref(), to }
    }
}

impl<'a> ApprovalView<'a> {
    fn new(action: &Action, approval: &'a Approval, base_url: &str) -> Self {
        let votes = approval.votes.iter();
        Self {
            approval_id: action.id().with_prefix("apr"),
            arguments_hash: action.call.arguments_hash,
            required_role: &approval.terms.reviewer_role,
            quorum: approval.terms.quorum,
            votes: votes
                .map(|vote| VoteView {
                    by: &vote.by,
                    decision: vote.choice,
                    remember: vote.remember,
                    note: vote.note.as_deref(),
                    at: vote.at.to_string(),
                })
                .collect(),
            requested_at: approval.requested_at.to_string(),
            expires_at: approval.expires_at.to_string(),
            url: action_url(base_url, action.id()),
            untaken_tries: action.attempt(),
            remember: approval.remember.as_ref().map(|offer| RememberOfferView::new(&action.call, offer)),
        }
    }
}

impl<'a> ReceiptView<'a> {
    fn new(id: ActionId, receipt: &'a Receipt) -> Self {
        Self {
            receipt_id: id.with_prefix("rcp"),
            settled_at: receipt.settled_at.to_string(),
            resolved_by: receipt.resolved_by.as_deref(),
            note: receipt.note.as_deref(),
        }
    }
}
