//! The first step of every action: the checks that need no stored state, run outside any lock.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::action::{Action, Call, Receipt};
use crate::checks::{self, Finding, Upstream, Verdict};
use crate::digest::Digest;
use crate::ids::{ActionId, validate_name};
use crate::json::{self, Json};
use crate::outcome::Outcome;
use crate::policy::{Bindings, Policy, Tool};
use crate::problem::{Problem, ProblemKind};
use crate::run::Run;
use crate::status::{Reason, Risk, Status};
use crate::time::Timestamp;

/// What an agent asks for.
#[derive(Clone, Debug)]
pub struct Proposal {
    tool: String,
    /// An object, with its keys sorted at every level.
    arguments: Value,
    action_id: Option<String>,
}

/// The randomness that a new action needs.
#[derive(Clone, Copy, Debug)]
pub struct Seed {
    pub id: ActionId,
    pub salt: [u8; 16],
}

/// A call with the findings of the stateless checks. Only [`Policy::check`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Checked {
    pub(crate) call: Arc<Call>,
    pub(crate) findings: Vec<Finding>,
    /// The policy that it was checked under.
    pub(crate) policy: Digest,
    /// The tool's definition could not be compared with its pin.
    pub(crate) is_unreachable: bool,
}

/// A stored action, checked afresh. Only [`Policy::check_again`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rechecked {
    pub(crate) id: ActionId,
    /// The status that it had when it was checked.
    pub(crate) status: Status,
    pub(crate) policy: Digest,
    /// It has the stored fingerprint only if nothing that the fingerprint binds has moved. Absent if the policy no
    /// longer admits the action's run.
    pub(crate) checked: Option<Checked>,
}

/// Leave to run a read with no commit before it. Only [`Checked::as_read`] makes one.
#[derive(Debug)]
#[must_use]
pub struct ReadPass(Checked, Arc<Tool>);

impl Proposal {
    pub fn new(tool: String, arguments: Map<String, Value>, action_id: Option<String>) -> Result<Self, Problem> {
        validate_name("tool", &tool)?;
        action_id.iter().try_for_each(|id| validate_name("action_id", id))?;
        let mut arguments = Value::Object(arguments);
        arguments.sort_all_objects();
        Ok(Self { tool, arguments, action_id })
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }
}

impl Policy {
    pub fn check(
        &self,
        run: &Arc<Run>,
        proposal: &Proposal,
        upstream: Upstream,
        seed: Seed,
    ) -> Result<Checked, Problem> {
        let Some(agent) = self.agent(&run.agent).filter(|_| self.admits(run)) else {
            return Err(ProblemKind::Forbidden.because("This run's agent or host is no longer in the policy."));
        };
        let tool = self.tool(&proposal.tool);
        let bindings = Bindings { args: &proposal.arguments, run, environment: &agent.environment };
        let arguments = Json::of(&proposal.arguments);
        let mut call = Call {
            id: seed.id,
            action_id: proposal.action_id.clone(),
            run: run.clone(),
            environment: agent.environment.clone(),
            tool: proposal.tool.clone(),
            risk: tool.map(|tool| tool.risk),
            reviewer_role: tool.map(|tool| tool.approval.reviewer_role.clone()),
            policy: tool.map(|tool| tool.digest),
            resource: tool.and_then(|tool| tool.resource.as_ref()?.render(bindings).ok()),
            title: tool.and_then(|tool| tool.title.as_ref()?.render(bindings).ok()),
            shown: tool.and_then(|tool| shown(tool, &proposal.arguments)),
            salt: seed.salt,
            arguments_hash: Digest::of_parts([&seed.salt, arguments.as_str().as_bytes()]),
            content: Digest::of_parts([&proposal.tool, &json::by_value(&proposal.arguments)]),
            fingerprint: Digest::default(),
            arguments,
        };
        call.fingerprint = call.compute_fingerprint();
        let findings = checks::stateless(agent, tool, upstream, &call, bindings);
        Ok(Checked {
            call: Arc::new(call),
            findings,
            policy: self.digest(),
            is_unreachable: upstream == Upstream::Unreachable,
        })
    }

    /// Checks a stored action under today's policy. For an approved one, `upstream` must have just been looked up.
    pub fn check_again(&self, action: &Action, upstream: Upstream) -> Rechecked {
        let Call { id, salt, run, tool, arguments, action_id, .. } = &*action.call;
        let proposal =
            arguments.parse().ok().and_then(|arguments| Proposal::new(tool.clone(), arguments, action_id.clone()).ok());
        let checked =
            proposal.and_then(|proposal| self.check(run, &proposal, upstream, Seed { id: *id, salt: *salt }).ok());
        Rechecked { id: *id, status: action.status, policy: self.digest(), checked }
    }
}

impl Checked {
    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// Gives a pass if this is a read that nothing stands in the way of, so that nothing need be stored before it runs.
    pub fn as_read(&self, policy: &Policy) -> Option<ReadPass> {
        let tool = policy.tool(&self.call.tool).filter(|tool| tool.risk == Risk::Read && !tool.approval_required)?;
        let is_clear = checks::strictest(&self.findings) == Verdict::Pass;
        (is_clear && self.policy == policy.digest()).then(|| ReadPass(self.clone(), tool.clone()))
    }

    /// The action as it stands before its verdict.
    pub(crate) fn into_action(self, now: Timestamp) -> Action {
        Action {
            call: self.call,
            status: Status::Denied,
            reason: Reason::CheckError,
            detail: None,
            checks: self.findings,
            proposed_at: now,
            approval: None,
            lease: None,
            receipt: None,
            output: None,
            superseded_by: None,
            edit: None,
        }
    }
}

impl ReadPass {
    pub fn call(&self) -> &Arc<Call> {
        &self.0.call
    }

    pub fn tool(&self) -> &Tool {
        &self.1
    }

    pub fn finish(self, outcome: Outcome, started_at: Timestamp, now: Timestamp) -> FinishedRead {
        let mut action = self.0.into_action(started_at);
        outcome.apply(&mut action);
        action.receipt = Some(Receipt { settled_at: now, resolved_by: None, note: None });
        FinishedRead(action)
    }
}

/// A read that has run, and has yet to be put on the record.
#[derive(Clone, Debug)]
pub struct FinishedRead(pub(crate) Action);

impl FinishedRead {
    pub fn action(&self) -> &Action {
        &self.0
    }
}

fn shown(tool: &Tool, arguments: &Value) -> Option<Json> {
    let fields = tool.audit_show.iter().filter_map(|name| Some((name.clone(), arguments.get(name)?.clone())));
    Some(fields.collect::<Map<_, _>>()).filter(|fields| !fields.is_empty()).map(|fields| Json::of(&fields))
}
