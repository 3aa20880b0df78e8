//! Works out the verdict that a candidate policy would have given to a recorded action, for `trainstop replay`.
//!
//! The stateless checks are run again. The other checks depended on state that was not recorded, such as a verifier's
//! read. Each of those keeps its recorded verdict if the candidate configures it exactly as it was configured then.
//! Otherwise the check is reported as one that cannot be judged.
//!
//! A hold that a remembered approval lifted stays lifted if the candidate still lets the tool's approvals be remembered.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::digest::Digest;
use crate::base::words::words;
use crate::calls::checked::{ActionSeed, CheckedCall, bind_proposal};
use crate::checks::{self, UpstreamDefinition, covers, provenance};
use crate::model::action::Action;
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::origin::ValueSource;
use crate::model::proposal::Proposal;
use crate::model::status::{Reason, Status};
use crate::policy::{ArgumentRules, Policy, Tool};
use crate::state::records::Records;
use crate::state::tally::tally_name;

words! {
    /// What happens to a call before any reviewer votes: it runs, it waits for approval, or it is denied.
    pub enum ReplayVerdict {
        Runs = "runs",
        Asks = "asks",
        Denied = "denied",
    }
}

/// Replays one action under the candidate `policy`. Returns `None` if the action's arguments have been erased or
/// shortened, or if the candidate needs the user's words and they cannot be read from `records`.
pub fn replay_action(
    policy: &Policy,
    action: &Action,
    history: &PolicyHistory,
    records: &dyn Records,
) -> Option<ReplayedAction> {
    let call = &action.call;
    let proposal = Proposal::from_call(
        call,
        call.arguments.parse().ok().filter(|_| !action.is_erased && !action.is_abridged)?,
        None,
    )
    .ok()?;
    let was = match action.status {
        Status::Denied => ReplayVerdict::Denied,
        _ if action.approval.is_some() => ReplayVerdict::Asks,
        _ => ReplayVerdict::Runs,
    };
    let was_refused = action.was_refused();
    let bound = bind_proposal(policy, &call.run, &proposal, ActionSeed { id: call.id, salt: call.salt });
    let Some((bound, tool)) = bound.ok().zip(policy.tool_for_call(call)) else {
        return Some(ReplayedAction { was, now: ReplayVerdict::Denied, unjudged: Vec::new(), was_refused });
    };
    let bound = bound.with_user_input_until(Some(action.proposed_at), policy, records).ok()?;
    let checked = bound.run_stateless_checks(policy, UpstreamDefinition::NotAsked);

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
    let mut unjudged = Vec::from_iter((tool.schema.is_none() && !call.is_run_by_caller()).then(|| "schema".to_owned()));
    let then = call.policy.and_then(|digest| history.setups.get(&digest));
    for (check, setup) in &tool.check_digests {
        let verdict = match then.filter(|then| then.get(check) == Some(setup)) {
            Some(_) if check == provenance::NAME => replay_provenance(tool, &checked, action),
            // An action that was not denied and has no `retry` finding passed that check. A denied action may never
            // have reached it.
            Some(_) if check == checks::retry::NAME && was != ReplayVerdict::Denied => {
                recorded_verdict(action, check).or(Some(Verdict::Pass))
            }
            Some(_) => recorded_verdict(action, check),
            None => None,
        };
        unjudged.extend(verdict.is_none().then(|| check.clone()));
        verdicts.extend(verdict);
    }
    let now = match verdicts.into_iter().max() {
        Some(Verdict::Deny) => ReplayVerdict::Denied,
        Some(Verdict::Hold) => ReplayVerdict::Asks,
        Some(Verdict::Pass) | None => ReplayVerdict::Runs,
    };
    // A change of the tool's policy ends its remembered approvals. Nobody can know what reviewers would remember anew.
    if now == ReplayVerdict::Runs
        && action.was_remembered()
        && tool.remember.is_some()
        && call.policy != Some(tool.digest)
    {
        unjudged.push("remembered".to_owned());
    }
    unjudged.retain(|_| now != ReplayVerdict::Denied);
    Some(ReplayedAction { was, now, unjudged, was_refused })
}

/// The recorded verdict of one action, and the verdict that the candidate policy would give it.
#[derive(Debug, PartialEq)]
pub struct ReplayedAction {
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

    /// Returns whether the call ran without approval, a reviewer labelled it as wrong, and the candidate would run it
    /// too.
    pub fn is_still_missed(&self) -> bool {
        self.was_refused && self.was == ReplayVerdict::Runs && self.now == ReplayVerdict::Runs
    }
}

/// How earlier policies configured each tool's stateful checks. Call `add` with each policy that was in force, oldest
/// first.
#[derive(Default)]
pub struct PolicyHistory {
    /// For each version of a tool, by its digest, the digest of the configuration of each stateful check.
    setups: HashMap<Digest, BTreeMap<String, Digest>>,
    tools: HashSet<String>,
    /// The tools of the latest policy that was added, each with its digest and the digests of its checks'
    /// configurations.
    in_force: HashMap<String, (Digest, BTreeMap<String, Digest>)>,
}

impl PolicyHistory {
    pub fn add(&mut self, policy: &Policy) {
        self.in_force.clear();
        for tool in policy.tools() {
            self.in_force.insert(tool.name.clone(), (tool.digest, tool.check_digests.clone()));
            // A tool's digest does not cover other tools' labels, so one digest can occur with different configurations
            // of a check. It is then unknown which applied to an action, so the check is dropped.
            self.setups
                .entry(tool.digest)
                .or_insert_with(|| tool.check_digests.clone())
                .retain(|check, setup| tool.check_digests.get(check) == Some(setup));
            self.tools.insert(tool.name.clone());
        }
    }

    /// Returns whether the candidate configures the call's tool differently from the policy in force. If it does not,
    /// the candidate changes nothing for the call, even if the call cannot be judged.
    pub fn is_changed_by(&self, candidate: &Policy, call: &Call) -> bool {
        candidate.tool_for_call(call).is_some_and(|tool| {
            self.in_force
                .get(&tool.name)
                .is_none_or(|(digest, setups)| *digest != tool.digest || *setups != tool.check_digests)
        })
    }

    /// Returns the tool name under which to report a call. It is the name that the statistics use, except that a tool
    /// which the candidate removes keeps its own name.
    pub fn tool_name<'a>(&self, call: &'a Call, candidate: &Policy) -> &'a str {
        if self.tools.contains(&call.tool) { &call.tool } else { tally_name(candidate, call) }
    }
}

/// Returns whether a remembered approval lifted the check's hold on this argument when the action was proposed.
fn was_remembered(action: &Action, check: &str, argument: Option<&String>) -> bool {
    action.checks.iter().any(|it| it.remembered.is_some() && it.check == check && it.argument.as_ref() == argument)
}

/// Returns the strictest recorded verdict of one check. Returns `None` if the check has no finding or was overridden,
/// because the record does not say whether the override lifted a hold or a denial.
fn recorded_verdict(action: &Action, check: &str) -> Option<Verdict> {
    let findings = action.checks.iter().filter(|finding| finding.check == check);
    findings
        .map(|finding| finding.overridden_by.is_none().then_some(finding.outcome))
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()
}

/// Replays the `provenance` check by applying the candidate's `allow` and `from` lists to the recorded source of each
/// value. Returns `None` if the record does not say enough.
fn replay_provenance(tool: &Tool, checked: &CheckedCall, action: &Action) -> Option<Verdict> {
    let is_a_leak = |finding: &&Finding| {
        finding.check == provenance::NAME
            && [Some(Reason::SecretInArgument), Some(Reason::ReaderNotAllowed)].contains(&finding.reason)
    };
    let of_argument = |argument: &ArgumentRules| {
        let Some(from) = &argument.from else { return Some(Verdict::Pass) };
        let found = argument
            .values(checked.bindings().args)
            .into_iter()
            .flat_map(|value| argument.kind.parse_with_spellings(value, &argument.base).unwrap_or_default());
        let unlisted =
            found.filter(|(destination, _)| argument.allow.as_ref().is_none_or(|allow| !allow.contains(destination)));
        let passes = |value: String| {
            let mut own = action.sightings.iter().filter(|it| it.argument == argument.name);
            let seen = own.find(|it| it.identity.value == value || argument.money.is_in_minor_units)?;
            let passes = seen.also.iter().chain([&seen.source]).any(|source| from.contains(source));
            // The gate does not search free text once a value has a sufficient source. The record therefore cannot show
            // whether a trusted value also had the source `text`.
            (passes || !seen.source.is_trusted() || !from.contains(&ValueSource::Text)).then_some(passes)
        };
        let is_lifted = tool.remember.is_some()
            && argument.otherwise == Verdict::Hold
            && was_remembered(action, provenance::NAME, Some(&argument.name));
        let mut verdict = Verdict::Pass;
        for (destination, value) in unlisted {
            if !passes(value)? && !is_lifted {
                // A name that may not be a link can hold a call, but cannot deny it.
                verdict = verdict.max(if destination.doubt.is_some() { Verdict::Hold } else { argument.otherwise });
            }
        }
        Some(verdict)
    };
    let verdicts = tool.arguments.iter().map(of_argument).collect::<Option<Vec<_>>>()?;
    Some(
        verdicts
            .into_iter()
            .chain(action.checks.iter().filter(is_a_leak).map(|finding| finding.outcome))
            .max()
            .unwrap_or(Verdict::Pass),
    )
}
