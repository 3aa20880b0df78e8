//! Works out the verdict that a candidate policy would have given to a recorded action, for `trainstop replay`.
//!
//! The stateless checks are run again. Each other check keeps its recorded verdict if the candidate configures it
//! exactly as it was configured then. A new or changed `provenance` or `budget` check is run against a re-enactment of
//! the history. The rest depended on state that was not recorded, such as a verifier's read, and cannot be judged.
//!
//! A hold that a remembered approval lifted stays lifted if the candidate still lets the tool's approvals be remembered.

mod history;
mod recorded;

use std::collections::HashSet;

pub use self::history::PolicyHistory;
use self::recorded::{recorded_verdict, replay_provenance, was_remembered};
use crate::base::ids::RunId;
use crate::base::words::words;
use crate::calls::checked::{ActionSeed, CheckedCall, bind_proposal};
use crate::checks::{self, UpstreamDefinition, budget, covers, provenance, retry};
use crate::decide::{ReenactedFindings, Reenactment};
use crate::model::action::Action;
use crate::model::finding::{Finding, Verdict};
use crate::model::proposal::Proposal;
use crate::model::status::Status;
use crate::policy::{ARGUMENT_KINDS, Policy, Tool};
use crate::state::records::{RecordError, Records};

words! {
    /// What happens to a call before any reviewer votes: it runs, it waits for approval, or it is denied.
    pub enum ReplayVerdict {
        Runs = "runs",
        Asks = "asks",
        Denied = "denied",
    }
}

/// Replays a store's actions under a candidate policy. It must be given the actions in order, oldest first.
pub struct Replayer<'a> {
    policy: &'a Policy,
    history: &'a PolicyHistory,
    reenactment: Option<Reenactment>,
    /// The runs in which a reviewer has rejected a call so far.
    runs_with_rejections: HashSet<RunId>,
}

impl<'a> Replayer<'a> {
    pub fn new(policy: &'a Policy, history: &'a PolicyHistory) -> Self {
        Self { policy, history, reenactment: None, runs_with_rejections: HashSet::new() }
    }

    /// Makes the replayer re-enact the history, which takes more time and memory.
    #[must_use]
    pub fn reenacting(self) -> Self {
        Self { reenactment: Some(Reenactment::default()), ..self }
    }

    /// Replays the next action. Returns `None` if the action's arguments have been erased or shortened.
    pub fn replay(&mut self, action: &Action, records: &dyn Records) -> Result<Option<ReplayedAction>, RecordError> {
        let (policy, call) = (self.policy, &action.call);
        let arguments = call.arguments.parse().ok().filter(|_| !action.is_erased && !action.is_abridged);
        let Some(proposal) = arguments.and_then(|arguments| Proposal::from_call(call, arguments, None).ok()) else {
            if let Some(reenactment) = &mut self.reenactment {
                reenactment.note_erased(policy, action);
            }
            return Ok(None);
        };
        let bound = bind_proposal(policy, &call.run, &proposal, ActionSeed { id: call.id, salt: call.salt });
        let (mut now, mut unjudged, mut reenacted) = (ReplayVerdict::Denied, Vec::new(), ReenactedFindings::default());
        if let Some((bound, tool)) = bound.ok().zip(policy.tool_for_call(call)) {
            let bound = bound.with_user_input_until(Some(action.proposed_at), policy, records)?;
            let checked = bound.run_stateless_checks(policy, UpstreamDefinition::NotAsked);
            if let Some(reenactment) = &mut self.reenactment {
                reenacted = reenactment.check(policy, &checked, action.proposed_at, records)?;
            }
            (now, unjudged) = self.judge(tool, &checked, action, &reenacted);
        }
        if let Some(reenactment) = &mut self.reenactment {
            reenactment.add(policy, action, reenacted, now != ReplayVerdict::Denied, records)?;
        }
        if action.status == Status::Rejected {
            self.runs_with_rejections.insert(call.run.id.clone());
        }
        Ok(Some(ReplayedAction { was: verdict_then(action), now, unjudged, was_refused: action.was_refused() }))
    }

    /// Returns the candidate's verdict, and the checks that cannot be judged and are taken to pass.
    fn judge(
        &self,
        tool: &Tool,
        checked: &CheckedCall,
        action: &Action,
        reenacted: &ReenactedFindings,
    ) -> (ReplayVerdict, Vec<String>) {
        let call = &action.call;
        let fresh = checked.findings().iter().filter(|finding| finding.check != provenance::NAME);
        let required = tool.approval_required.then(covers::approval_finding);
        let is_lifted = |finding: &Finding| {
            checked.liftable.iter().any(|hold| hold.finding == *finding)
                && was_remembered(action, &finding.check, finding.argument.as_ref())
        };
        let mut verdicts = Vec::from_iter(fresh.chain(&required).filter(|it| !is_lifted(it)).map(|it| it.outcome));
        // No policy would have let a halted call run.
        verdicts.extend(recorded_verdict(action, checks::halt::NAME));
        // An action that a reviewer edited always waits for approval.
        verdicts.extend(action.edit.is_some().then_some(Verdict::Hold));
        // A tool with no pin has no schema, so its `schema` check cannot be judged.
        let lacks_schema = tool.schema.is_none() && !call.is_run_by_caller();
        let mut unjudged = Vec::from_iter(lacks_schema.then(|| "schema".to_owned()));
        for check in tool.check_digests.keys().filter(|check| *check != ARGUMENT_KINDS) {
            let (recorded, again) = (self.verdict_on_record(check, tool, checked, action), reenacted.verdict_of(check));
            // The real budget may have started later, or had fewer tools, so the two sets of verdicts must not be mixed.
            let verdict = if check == budget::NAME { again.or(recorded) } else { recorded.or(again) };
            unjudged.extend(verdict.is_none().then(|| check.clone()));
            verdicts.extend(verdict);
        }
        let now = match verdicts.into_iter().max() {
            Some(Verdict::Deny) => return (ReplayVerdict::Denied, Vec::new()),
            Some(Verdict::Hold) => ReplayVerdict::Asks,
            Some(Verdict::Pass) | None => ReplayVerdict::Runs,
        };
        // A change of the tool's policy ends its remembered approvals. Nobody can know what reviewers would remember anew.
        let is_changed = call.policy != Some(tool.digest);
        if now == ReplayVerdict::Runs && action.was_remembered() && tool.remember.is_some() && is_changed {
            unjudged.push("remembered".to_owned());
        }
        (now, unjudged)
    }

    /// Returns a check's verdict, if the action's own record is enough to tell it.
    fn verdict_on_record(&self, check: &str, tool: &Tool, checked: &CheckedCall, action: &Action) -> Option<Verdict> {
        let call = &action.call;
        match check {
            _ if !self.history.is_as_it_was(check, tool, call) => None,
            provenance::NAME => replay_provenance(tool, checked, action),
            retry::NAME => {
                // The arguments' kinds decide how a resource is spelled, and which later calls a rejection holds.
                let has_same_basis = self.history.is_as_it_was(ARGUMENT_KINDS, tool, call)
                    || checked.call.resource == call.resource && !self.runs_with_rejections.contains(&call.run.id);
                // An action that was not denied and has no `retry` finding passed that check. A denied action may never
                // have reached it.
                let unrecorded = (action.status != Status::Denied).then_some(Verdict::Pass);
                recorded_verdict(action, check).or(unrecorded).filter(|_| has_same_basis)
            }
            _ => recorded_verdict(action, check),
        }
    }
}

/// The recorded verdict of one action, and the verdict that the candidate policy would give it.
#[derive(Debug, PartialEq)]
pub struct ReplayedAction {
    /// The verdict of the policy that was in force. For an observed call, it is what would have happened.
    pub was: ReplayVerdict,
    /// The verdict under the candidate policy, assuming that every check in `unjudged` passes.
    pub now: ReplayVerdict,
    /// The names of the checks that cannot be judged from the record.
    pub unjudged: Vec<String>,
    /// Whether a reviewer rejected the action or labelled it as wrong.
    pub was_refused: bool,
}

impl ReplayedAction {
    /// Returns whether the candidate could let a bad call run: the gate held or denied the call, a reviewer agreed, and
    /// no check is now certain to stop it.
    pub fn allows_refused_call(&self) -> bool {
        self.was_refused && self.was != ReplayVerdict::Runs && self.now == ReplayVerdict::Runs
    }

    /// Returns whether a replayer that re-enacts the history could judge more of this action.
    pub fn needs_reenactment(&self) -> bool {
        self.unjudged.iter().any(|check| is_reenacted(check))
    }

    /// Returns whether the action could be judged in full if no earlier action or message had been erased. This is
    /// meaningful only for a replayer that re-enacts the history.
    pub fn lacks_only_erased_history(&self) -> bool {
        self.unjudged.iter().all(|check| is_reenacted(check))
    }

    /// Returns whether the call ran without approval, a reviewer labelled it as wrong, and the candidate would run it
    /// too.
    pub fn is_still_missed(&self) -> bool {
        self.was_refused && self.was == ReplayVerdict::Runs && self.now == ReplayVerdict::Runs
    }
}

fn is_reenacted(check: &str) -> bool {
    check == provenance::NAME || check == budget::NAME
}

fn verdict_then(action: &Action) -> ReplayVerdict {
    if action.has_denial() {
        ReplayVerdict::Denied
    } else if action.approval.is_some() || action.ran_despite_checks() {
        ReplayVerdict::Asks
    } else {
        ReplayVerdict::Runs
    }
}
