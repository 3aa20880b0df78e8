//! The first step of every action. A proposal is "bound", which fixes the exact call and its fingerprint under the
//! current policy. Then the checks that need no lock are run on the call, before it goes to the writer.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::access::agents::is_run_allowed;
use crate::access::overrides::observer_of;
use crate::base::digest::Digest;
use crate::base::ids::ActionId;
use crate::base::json::Json;
use crate::base::problem::{Problem, ProblemKind};
use crate::base::time::Timestamp;
use crate::calls::gate_reads::ReadFindings;
use crate::calls::outcome::Outcome;
use crate::calls::preview::PreviewReading;
use crate::calls::proxy;
use crate::checks::covers::{self, LiftableHold};
use crate::checks::provenance::{self, ProvenanceNotes};
use crate::checks::{self, ReadResult, UpstreamDefinition, destination};
use crate::model::action::{Action, Receipt};
use crate::model::call::{Call, Runner};
use crate::model::finding::{Finding, Verdict};
use crate::model::proposal::Proposal;
use crate::model::remembered::Cover;
use crate::model::reservations::ActionClaims;
use crate::model::run::Run;
use crate::model::status::{Reason, Risk, Status};
use crate::model::tool_result::{first_text, is_error};
use crate::policy::{Bindings, Policy, Route, Tool};
use crate::provenance::EvidenceIndex;
use crate::state::evidence::LabelledFields;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::state::run_state::RunState;

/// A call with the findings of the checks that run outside the writer.
///
/// [`bind_proposal`] creates it with a denial for a timeout, and only `run_stateless_checks` replaces that denial with
/// real findings. A call whose checks never finish is therefore denied.
#[derive(Clone, Debug)]
#[must_use]
pub struct CheckedCall {
    pub(crate) call: Arc<Call>,
    pub(crate) tool: Option<Arc<Tool>>,
    arguments: Arc<Value>,
    /// The denial that the proposal came with. It takes the place of the checks.
    refusal: Option<Finding>,
    /// The user's words, if `with_user_input` has loaded them.
    pub(super) user_input: Option<Arc<str>>,
    pub(crate) findings: Vec<Finding>,
    /// The digest of the policy under which the call was checked.
    pub(crate) policy: Digest,
    /// Whether the upstream was unreachable, so that the tool's definition could not be compared with its pin.
    pub(crate) is_unreachable: bool,
    /// Whether the `destination` check objects, and a value may be on a `never` list.
    pub(super) may_be_on_never_list: bool,
    /// The results of the checks that read from the system of record, once those reads have been made.
    pub(crate) read_findings: Option<ReadFindings>,
    /// What the gate found in the call's target, once it has read that for a preview.
    pub(crate) preview_reading: Option<Arc<PreviewReading>>,
    pub(crate) provenance: Arc<ProvenanceNotes>,
    /// The holds that remembered approvals could lift. They are found here because paths must be resolved outside the
    /// writer.
    pub(crate) liftable: Vec<LiftableHold>,
    /// The digests of all the covers that apply to the call, for ending remembered approvals if it is rejected.
    pub(crate) covers: Vec<Digest>,
}

/// The random values that a new action needs. The caller supplies them, because this crate has no source of randomness.
#[derive(Clone, Copy, Debug)]
pub struct ActionSeed {
    pub id: ActionId,
    pub salt: [u8; 16],
}

/// Turns a proposal into an exact call with a fingerprint, ready for its checks. The time taken is linear in the size
/// of the arguments.
pub fn bind_proposal(
    policy: &Policy,
    run: &Arc<Run>,
    proposal: &Proposal,
    seed: ActionSeed,
) -> Result<CheckedCall, Problem> {
    let Some(agent) = policy.agent(&run.agent).filter(|_| is_run_allowed(policy, run)) else {
        return Err(ProblemKind::Forbidden.because("This run's agent or host is no longer in the policy."));
    };
    Ok(bind_in_environment(policy, run, &agent.environment, proposal, seed, None))
}

/// Binds a proposal without requiring that the run's agent is still in the policy. The gate's own calls, such as
/// rollbacks, use this directly because they must work after the agent has been removed.
pub(crate) fn bind_in_environment(
    policy: &Policy,
    run: &Arc<Run>,
    environment: &str,
    proposal: &Proposal,
    seed: ActionSeed,
    undoes: Option<ActionId>,
) -> CheckedCall {
    let tool = policy.tool_for(run, &proposal.tool, &proposal.runner);
    let runner = match (&proposal.runner, tool.map(|tool| &tool.route)) {
        (Runner::Caller, Some(Route::Caller)) | (Runner::Hook { .. } | Runner::Proxy | Runner::Restore, _) => {
            proposal.runner.clone()
        }
        (Runner::Caller | Runner::Gate, _) => Runner::Gate,
    };
    let checked_arguments = match runner {
        Runner::Proxy => proxy::with_derived_arguments(&proposal.arguments, policy.limits().json_depth),
        Runner::Gate | Runner::Caller | Runner::Hook { .. } | Runner::Restore => proposal.arguments.clone(),
    };
    let bindings = Bindings::new(&checked_arguments, run, environment);
    let arguments = Json::of(&proposal.arguments);
    let mut call = Call {
        id: seed.id,
        action_id: proposal.action_id.clone(),
        run: run.clone(),
        environment: environment.to_owned(),
        tool: proposal.tool.clone(),
        risk: tool.map(|tool| tool.risk),
        reviewer_role: tool.map(|tool| tool.approval.reviewer_role.clone()),
        policy: tool.map(|tool| tool.digest),
        resource: tool.and_then(|tool| tool.resource_of(bindings)),
        title: tool.and_then(|tool| tool.title.as_ref()?.render(bindings).ok()),
        shown: tool.and_then(|tool| audit_arguments(tool, &proposal.arguments)),
        amounts: tool.map(|tool| displayed_amounts(tool, bindings)).unwrap_or_default(),
        salt: seed.salt,
        arguments_hash: Digest::of_parts([&seed.salt, arguments.as_str().as_bytes()]),
        content: proposal.content_digest(),
        content_without_headers: tool.and_then(|tool| proxy::digest_without_headers(tool, &checked_arguments)),
        fingerprint: Digest::default(),
        arguments,
        undoes,
        traceparent: proposal.traceparent.clone(),
        runner,
        project: proposal.project.clone(),
        confinement: proposal.confinement.clone(),
        base_url: tool
            .and_then(|tool| tool.proxy_route()?.upstream.as_ref())
            .map(|rules| rules.base_url.as_str().trim_end_matches('/').to_owned()),
    };
    call.fingerprint = call.compute_fingerprint();
    CheckedCall {
        call: Arc::new(call),
        tool: tool.cloned(),
        arguments: checked_arguments,
        refusal: proposal.refusal.clone(),
        user_input: None,
        findings: vec![checks::timeout_finding()],
        policy: policy.digest(),
        is_unreachable: false,
        may_be_on_never_list: false,
        read_findings: None,
        preview_reading: None,
        provenance: Arc::default(),
        liftable: Vec::new(),
        covers: Vec::new(),
    }
}

/// Binds a stored action again under the current policy. The new call has the stored fingerprint only if nothing that
/// the fingerprint covers has changed. No call is returned if the policy no longer allows the action's run.
pub fn bind_stored_action(policy: &Policy, action: &Action) -> (ResumeTarget, Option<CheckedCall>) {
    let Call { id, salt, run, arguments, action_id, .. } = &*action.call;
    let proposal = arguments
        .parse()
        .ok()
        .and_then(|arguments| Proposal::from_call(&action.call, arguments, action_id.clone()).ok());
    let bound =
        proposal.and_then(|proposal| bind_proposal(policy, run, &proposal, ActionSeed { id: *id, salt: *salt }).ok());
    (resume_target(policy, action), bound)
}

/// Returns what `decide` needs to resume an action, without binding its call. That is enough for an action that can no
/// longer be dispatched.
pub fn resume_target(policy: &Policy, action: &Action) -> ResumeTarget {
    ResumeTarget { id: action.id(), status: action.status, policy: policy.digest() }
}

impl CheckedCall {
    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// Runs the checks that need no stored state. For an approved action, `upstream` must be a fresh lookup, not a
    /// cached one. If `policy` is not the policy that the call was bound under, the call stays denied.
    pub fn run_stateless_checks(mut self, policy: &Policy, upstream: UpstreamDefinition) -> Self {
        if let Some(refusal) = &self.refusal {
            self.findings = vec![refusal.clone()];
        } else if policy.digest() == self.policy {
            // A rollback is the gate's own call, so the agent does not need access to its tool.
            let agent = policy.agent(&self.call.run.agent).filter(|_| self.call.undoes.is_none());
            self.findings = checks::run_stateless(agent, self.tool.as_ref(), upstream, &self.call, self.bindings());
            if let Some(tool) = self.tool.as_ref().filter(|tool| tool.remember.is_some()) {
                let of_approval = covers::approval_covers(tool, &self.call, self.bindings());
                self.liftable = covers::stateless_holds(tool, of_approval.clone(), self.bindings(), &self.findings);
                self.covers = covers::all_covers(tool, of_approval, self.bindings());
                for hold in covers::confinement_holds(tool, &self.call) {
                    self.covers.extend(hold.covers.iter().map(Cover::digest));
                    self.liftable.push(hold);
                }
            }
            let objects = |finding: &Finding| finding.check == destination::NAME && finding.outcome != Verdict::Pass;
            self.may_be_on_never_list = self.findings.iter().any(objects)
                && self.tool.as_ref().is_some_and(|tool| destination::may_be_on_never_list(tool, self.bindings()));
            self.is_unreachable = upstream == UpstreamDefinition::Unreachable;
            // The gate supplies a rollback's values itself, so the `provenance` check does not apply to a rollback.
            self.findings.extend(
                (policy.uses_provenance() && self.call.undoes.is_none() && self.tool.is_some())
                    .then(provenance::pending_finding),
            );
        }
        self
    }

    /// Returns whether the `provenance` check still has to run. The call is denied until `check_provenance` is called.
    pub fn awaits_evidence(&self) -> bool {
        self.findings
            .last()
            .is_some_and(|last| last.reason == Some(Reason::CheckError) && *last == provenance::pending_finding())
    }

    /// Returns whether the call's findings could depend on an earlier read whose result has not been stored yet.
    pub fn could_use_late_evidence(&self) -> bool {
        self.tool.as_ref().is_some_and(|tool| tool.needs_value_origins(tool.provenance.can_restrict_runs))
    }

    /// Returns whether the call is a read that has passed its checks and needs no approval. Such a call need not wait
    /// for more evidence, because evidence can only vouch for more values and no reviewer will see its sources.
    pub fn is_passing_read(&self) -> bool {
        self.tool.as_ref().is_some_and(|tool| tool.risk == Risk::Read && !tool.approval_required)
            && checks::strictest(&self.findings) == Verdict::Pass
    }

    /// Returns whether `check_provenance` would have little or nothing to add to the index. Indexing is the slow part
    /// of that check.
    pub fn is_index_nearly_current(&self, index: &EvidenceIndex, records: &dyn Records) -> Result<bool, RecordError> {
        self.run_state(records).map(|(state, needs_evidence)| index.is_nearly_current(&state, needs_evidence))
    }

    /// Brings the run's index up to date, and then runs the `provenance` check.
    pub fn check_provenance(
        mut self,
        index: &mut EvidenceIndex,
        records: &dyn Records,
        now: Timestamp,
    ) -> Result<Self, RecordError> {
        let Some(tool) = self.tool.clone().filter(|_| self.awaits_evidence()) else { return Ok(self) };
        let ((state, needs_evidence), run) = (self.run_state(records)?, &self.call.run.id);
        index.catch_up(run, state, needs_evidence, records)?;
        let evidence = index.for_action(run, self.call.id, records, now);
        let (findings, notes) = provenance::check(&tool, &self.call, self.bindings(), &evidence)?;
        if tool.remember.is_some() && covers::has_untrusted_value(&tool, &findings) {
            let untrusted = provenance::untrusted_values(&tool, self.bindings(), &evidence)?;
            let holds = covers::provenance_holds(&tool, self.bindings(), &findings, &untrusted);
            self.liftable.extend(holds);
        }
        self.findings.pop();
        self.findings.extend(findings);
        Ok(Self { provenance: notes.into(), ..self })
    }

    /// Loads the run's state. Also returns whether the check needs the run's evidence, and not only its restrictions.
    fn run_state(&self, records: &dyn Records) -> Result<(RunState, bool), RecordError> {
        let state = record_key::run_state(&self.call.run.id).load(records)?.unwrap_or_default();
        let needs_evidence =
            self.tool.as_ref().is_some_and(|tool| tool.needs_value_origins(state.evidence.is_restricted()));
        Ok((state, needs_evidence))
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Returns permission to run the call without going through the writer, if the call qualifies. It must be a read
    /// that has passed every check, and that needs no approval, budget, workflow move or read by the gate.
    pub fn authorize_read(
        &self,
        policy: &Policy,
        records: &dyn Records,
        now: Timestamp,
    ) -> Result<Option<ReadPermission>, RecordError> {
        let is_plain = |tool: &&Arc<Tool>| {
            let moves = tool.workflow.as_ref().is_some_and(|step| step.to.is_some());
            tool.risk == Risk::Read
                && !tool.approval_required
                && !self.call.is_run_by_caller()
                && tool.costs.is_empty()
                && !moves
                && !tool.reads_before_deciding()
        };
        let Some(tool) = self.tool.as_ref().filter(is_plain) else { return Ok(None) };
        let mut checked = self.clone();
        checked.findings.extend(checks::halt::finding(&self.call, records)?);
        if let Some(step) = &tool.workflow {
            checked.findings.push(checks::workflow::check(step, &self.call, self.bindings(), None, records)?.0);
        }
        if checks::strictest(&checked.findings) != Verdict::Pass {
            return Ok(None);
        }
        let observed_by = observer_of(&self.call.run.agent, policy, records, now)?;
        Ok(Some(ReadPermission { observed_by, ..ReadPermission::new(checked, tool.clone(), tool.timeout_seconds) }))
    }

    pub(crate) fn bindings(&self) -> Bindings<'_> {
        let user_input = self.user_input.as_deref();
        Bindings { user_input, ..Bindings::new(&self.arguments, &self.call.run, &self.call.environment) }
    }

    /// Builds the action for this call. The action is denied until the caller gives it its real verdict.
    pub(crate) fn to_action(&self, now: Timestamp) -> Action {
        Action {
            call: self.call.clone(),
            status: Status::Denied,
            reason: Reason::CheckError,
            detail: None,
            checks: Vec::new(),
            sightings: self.provenance.origins.clone(),
            preview: None,
            preview_digest: None,
            proposed_at: now,
            claims: ActionClaims::default(),
            approval: None,
            observed_by: None,
            lease: None,
            receipt: None,
            output: None,
            superseded_by: None,
            edit: None,
            undo: None,
            reconcile_at: None,
            is_legitimate: None,
            is_sampled: false,
            erase_at: None,
            is_erased: false,
            is_abridged: false,
            is_undelivered: false,
            clock_set_back_ms: 0,
        }
    }
}

/// Identifies a stored action that is to be resumed. It records the action's status and the policy's digest at the time
/// of binding, so that `decide` can notice if either has changed.
#[derive(Clone, Copy, Debug)]
pub struct ResumeTarget {
    pub(crate) id: ActionId,
    pub(crate) status: Status,
    pub(crate) policy: Digest,
}

impl ResumeTarget {
    /// Returns the action's id if the action is approved, which is when resuming could dispatch it.
    pub fn approved_action(&self) -> Option<ActionId> {
        (self.status == Status::Approved).then_some(self.id)
    }
}

/// Permission to run a read without a commit beforehand. Only a read that has passed its checks gets this permission.
#[derive(Debug)]
#[must_use]
pub struct ReadPermission {
    checked: CheckedCall,
    tool: Arc<Tool>,
    timeout_seconds: u32,
    observed_by: Option<String>,
}

impl ReadPermission {
    pub(crate) fn new(checked: CheckedCall, tool: Arc<Tool>, timeout_seconds: u32) -> Self {
        Self { checked, tool, timeout_seconds, observed_by: None }
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.checked.call
    }

    pub fn tool(&self) -> &Tool {
        &self.tool
    }

    pub fn timeout_seconds(&self) -> u32 {
        self.timeout_seconds
    }

    /// Builds the finished action for an agent's read from the read's outcome.
    pub fn finish(self, outcome: Outcome, started_at: Timestamp, now: Timestamp) -> FinishedRead {
        let mut action = Action {
            checks: self.checked.findings.clone(),
            observed_by: self.observed_by,
            ..self.checked.to_action(started_at)
        };
        let labelled = outcome.apply(&mut action);
        action.receipt = Some(Receipt { settled_at: now, resolved_by: None, note: None });
        FinishedRead { action, labelled }
    }

    /// Converts the result of one of the gate's own reads for a check. The result guard does not trim the data, but a
    /// result that belongs to another tenant counts as a failed read.
    pub fn to_read_result(&self, mut result: Value) -> ReadResult {
        match self.tool.guard.data(&mut result, &self.checked.call.run) {
            Ok(data) if !is_error(&result) => ReadResult::Data(data),
            Ok(data) if matches!(self.tool.route, Route::Command(..)) => ReadResult::Exited(data),
            _ if is_error(&result) => ReadResult::Error(first_text(&result).unwrap_or_default().to_owned()),
            Ok(_) | Err(_) => ReadResult::Failed,
        }
    }
}

/// A read that has run, and that still has to be stored and added to the audit record.
#[derive(Clone, Debug)]
pub struct FinishedRead {
    pub(crate) action: Action,
    /// The fields, secrets and private text that the tool's labels found in the result.
    pub(crate) labelled: LabelledFields,
}

impl FinishedRead {
    /// Returns whether the result contains a secret or private text. If so, the read must be committed before the agent
    /// receives the result.
    pub fn restricts_run(&self) -> bool {
        !self.labelled.restriction.is_empty()
    }

    pub fn action(&self) -> &Action {
        &self.action
    }
}

/// Returns the arguments that the policy allows the audit record to show, if there are any.
fn audit_arguments(tool: &Tool, arguments: &Value) -> Option<Json> {
    let fields = tool.audit_show.iter().filter_map(|name| Some((name.clone(), arguments.get(name)?.clone())));
    Some(fields.collect::<Map<_, _>>()).filter(|fields| !fields.is_empty()).map(|fields| Json::of(&fields.into()))
}

/// Formats each argument that is an amount of money, with its currency, for people to read.
fn displayed_amounts(tool: &Tool, bindings: Bindings<'_>) -> BTreeMap<String, String> {
    let displayed = tool.arguments.iter().filter_map(|argument| {
        argument.money.currency(bindings)?;
        let display = |value| argument.money.display(value, bindings);
        let amounts = argument.values(bindings.args).into_iter().map(display).collect::<Option<Vec<_>>>()?;
        (!amounts.is_empty()).then(|| (argument.name.clone(), amounts.join(", ")))
    });
    displayed.collect()
}
