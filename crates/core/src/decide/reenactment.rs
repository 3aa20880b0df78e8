//! Rebuilds, in memory, the evidence and the budgets that a candidate policy would have kept, so that a replay can run
//! `provenance` and `budget` checks that did not exist at the time. It runs the same steps as the real commands, on
//! the recorded actions, in the order in which things happened.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::bookkeeping::reservations;
use super::draft::{DecideResult, Draft, EarlyExit};
use super::reply::Reply;
use super::steps::{evidence, taints};
use crate::base::ids::{ActionId, RunId};
use crate::base::time::Timestamp;
use crate::calls::checked::CheckedCall;
use crate::checks::budget;
use crate::checks::provenance::{self, ProvenanceNotes};
use crate::model::action::Action;
use crate::model::finding::Verdict;
use crate::model::reservations::{ActionClaims, Reservation};
use crate::model::run::Run;
use crate::policy::Policy;
use crate::provenance::EvidenceIndex;
use crate::provenance::labels::apply_labels;
use crate::state::evidence_log::RESTRICTION_SECONDS;
use crate::state::record_key;
use crate::state::records::{RawKey, RecordError, Records, StoredEntry};

/// The memory that the runs' indexes may take. Past it they are dropped, and each is rebuilt when it is next needed.
const MAX_INDEX_BYTES: usize = 256 << 20;
const FOREVER: Timestamp = Timestamp::from_millis(i64::MAX);

/// The state that the candidate policy would have had when the latest replayed action was proposed.
#[derive(Default)]
pub(crate) struct Reenactment {
    memory: ReenactedEntries,
    indexes: HashMap<RunId, EvidenceIndex>,
    index_bytes: usize,
    /// The steps that came after their action's proposal, by their time. The flag puts a dispatch before its result.
    later: BTreeMap<(Timestamp, ActionId, bool), LaterStep>,
    /// For each run that has lost a result or a message to erasure, the time until which that matters.
    run_gaps: HashMap<RunId, Timestamp>,
    /// For each budget that an erased action drew on, the time until which that matters.
    budget_gaps: HashMap<String, Timestamp>,
}

/// What the re-enacted checks found for one call. A verdict is `None` if erased history could have changed it.
#[derive(Default)]
pub(crate) struct ReenactedFindings {
    provenance: Option<Verdict>,
    budget: Option<Verdict>,
    notes: Arc<ProvenanceNotes>,
    reservations: Vec<Reservation>,
}

impl ReenactedFindings {
    pub fn verdict_of(&self, check: &str) -> Option<Verdict> {
        match check {
            provenance::NAME => self.provenance,
            budget::NAME => self.budget,
            _ => None,
        }
    }
}

impl Reenactment {
    /// Brings the state up to the time `at`, and runs the call's `provenance` and `budget` checks against it.
    pub fn check(
        &mut self,
        policy: &Policy,
        checked: &CheckedCall,
        at: Timestamp,
        stored: &dyn Records,
    ) -> Result<ReenactedFindings, RecordError> {
        let (mut found, call) = (ReenactedFindings::default(), &checked.call);
        let is_whole = |gap: Option<&Timestamp>| gap.is_none_or(|until| *until <= at);
        if checked.awaits_evidence() {
            self.take_steps_until(policy, at, stored)?;
            self.take_inputs_until(policy, &call.run, at, stored)?;
            let traced = self.trace(checked.clone(), at, stored)?;
            let own = traced.findings.iter().filter(|finding| finding.check == provenance::NAME);
            let verdict = own.map(|finding| finding.outcome).max().unwrap_or(Verdict::Pass);
            found.provenance = is_whole(self.run_gaps.get(&call.run.id)).then_some(verdict);
            found.notes = traced.provenance;
        }
        if let Some(tool) = checked.tool.as_ref().filter(|tool| !tool.costs.is_empty()) {
            let records = self.memory.over(stored);
            let (finding, reservations) = budget::check(tool, call, checked.bindings(), &[], &records, at)?;
            let is_known = tool.costs.iter().all(|cost| is_whole(self.budget_gaps.get(&cost.budget.name)));
            found.budget = is_known.then_some(finding.outcome);
            found.reservations = reservations;
        }
        Ok(found)
    }

    /// Adds what the action went on to do. It spends from its budgets only if the candidate would have let it run.
    pub fn add(
        &mut self,
        policy: &Policy,
        action: &Action,
        found: ReenactedFindings,
        would_run: bool,
        stored: &dyn Records,
    ) -> Result<(), RecordError> {
        if would_run && !found.reservations.is_empty() {
            let claims = ActionClaims { reservations: found.reservations, ..ActionClaims::default() };
            let mut spender = Action { claims, ..action.clone() };
            self.memory
                .change(policy, action.proposed_at, stored, |draft| reservations::update_for(draft, &mut spender))?;
        }
        if policy.uses_provenance() {
            let dispatch = action.lease.map(|lease| ((lease.dispatched_at, false), LaterStep::Dispatch(found.notes)));
            let result = action.receipt.as_ref().map(|receipt| ((receipt.settled_at, true), LaterStep::Result));
            for ((at, is_result), step) in dispatch.into_iter().chain(result) {
                self.later.insert((at, action.id(), is_result), step);
            }
        }
        Ok(())
    }

    /// Notes an action whose arguments and result are gone, so that nothing that depends on them is judged.
    pub fn note_erased(&mut self, policy: &Policy, action: &Action) {
        if action.lease.is_none() && action.receipt.is_none() {
            return;
        }
        let after = |seconds: Option<u32>| seconds.map_or(FOREVER, |seconds| action.proposed_at.plus_seconds(seconds));
        let run = &action.call.run;
        self.run_gaps.insert(run.id.clone(), after(run.is_standing().then_some(RESTRICTION_SECONDS)));
        for cost in policy.tool_for_call(&action.call).iter().flat_map(|tool| &tool.costs) {
            self.budget_gaps.insert(cost.budget.name.clone(), after(cost.budget.window_seconds));
        }
    }

    fn trace(&mut self, checked: CheckedCall, at: Timestamp, stored: &dyn Records) -> Result<CheckedCall, RecordError> {
        if self.index_bytes > MAX_INDEX_BYTES {
            self.indexes.clear();
            self.index_bytes = 0;
        }
        let run = checked.call.run.id.clone();
        self.index_bytes -= self.indexes.get(&run).map_or(0, EvidenceIndex::bytes);
        let index = self.indexes.entry(run).or_default();
        let traced = checked.check_provenance(index, &self.memory.over(stored), at);
        self.index_bytes += index.bytes();
        traced
    }

    /// Adds the approvals, the written values and the results that had happened by `end`.
    fn take_steps_until(&mut self, policy: &Policy, end: Timestamp, stored: &dyn Records) -> Result<(), RecordError> {
        while let Some(((at, id, _), step)) =
            self.later.first_entry().filter(|first| first.key().0 <= end).map(|first| first.remove_entry())
        {
            // Under the candidate the call would have passed its checks or been approved, so it was not observed.
            let Some(mut action) = stored.action(id)?.map(|action| Action { observed_by: None, ..action }) else {
                continue;
            };
            let Some(tool) = policy.tool_for_call(&action.call) else { continue };
            self.memory.change(policy, at, stored, |draft| match step {
                LaterStep::Dispatch(notes) => {
                    if action.approval.is_some() {
                        action.sightings.clone_from(&notes.origins);
                        evidence::add_approved_values(draft, &action)?;
                    }
                    taints::record_taints(draft, &action, &tool.upstream, &notes.taints)
                }
                LaterStep::Result => {
                    let result = action.output.as_ref().and_then(|output| output.parse().ok()).unwrap_or_default();
                    evidence::add_result(draft, &action, apply_labels(&tool.labels, &result, &tool.upstream))
                }
            })?;
        }
        Ok(())
    }

    /// Makes visible the run's task, and the messages that its user had sent by `end`.
    fn take_inputs_until(
        &mut self,
        policy: &Policy,
        run: &Run,
        end: Timestamp,
        stored: &dyn Records,
    ) -> Result<(), RecordError> {
        let key = || record_key::run_state(&run.id);
        let last = key().load(stored)?.unwrap_or_default().inputs;
        let first = key().load(&self.memory.over(stored))?.unwrap_or_default().inputs;
        let mut count = first;
        for number in first..=last {
            let input = record_key::input(&run.id, number).raw;
            if self.memory.inputs.contains(&input) {
                continue;
            }
            let sent_at = record_key::input_time(&run.id, number).load(stored)?;
            if number > 0 && sent_at.is_some_and(|at| at > end) {
                break;
            }
            let is_missing = stored.entry(&input)?.is_none();
            // A standing run has no task, and only the messages after the task have a time.
            let is_lost = if number == 0 { is_missing && !run.is_standing() } else { is_missing || sent_at.is_none() };
            if is_lost {
                self.run_gaps.insert(run.id.clone(), FOREVER);
            }
            self.memory.inputs.insert(input);
            count = number;
        }
        self.memory.change(policy, end, stored, |draft| draft.update(key(), |state| state.inputs = count))
    }
}

/// Something that an action did after it was proposed.
enum LaterStep {
    /// The call was sent, with the values that its `provenance` check had traced.
    Dispatch(Arc<ProvenanceNotes>),
    Result,
}

/// The entries that the re-enactment has written, and the keys of the user's messages that it may read from the store.
#[derive(Default)]
struct ReenactedEntries {
    entries: HashMap<RawKey, StoredEntry>,
    inputs: HashSet<RawKey>,
}

impl ReenactedEntries {
    fn over<'a>(&'a self, stored: &'a dyn Records) -> ReenactedRecords<'a> {
        ReenactedRecords { memory: self, stored }
    }

    /// Runs a step as a command would at the time `at`, and keeps the entries that it writes.
    fn change(
        &mut self,
        policy: &Policy,
        at: Timestamp,
        stored: &dyn Records,
        step: impl FnOnce(&mut Draft<'_>) -> DecideResult<()>,
    ) -> Result<(), RecordError> {
        let records = self.over(stored);
        let mut draft = Draft::new(&records, policy, at);
        if let Err(EarlyExit::Unreadable(error)) = step(&mut draft) {
            return Err(error);
        }
        for (key, value) in draft.finish(Ok(Reply::Done))?.entries {
            match value {
                Some(value) => self.entries.insert(key, value),
                None => self.entries.remove(&key),
            };
        }
        Ok(())
    }
}

/// The re-enacted entries, together with the store's actions and messages.
struct ReenactedRecords<'a> {
    memory: &'a ReenactedEntries,
    stored: &'a dyn Records,
}

impl Records for ReenactedRecords<'_> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.stored.action(id)
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        if self.memory.inputs.contains(key) {
            self.stored.entry(key)
        } else {
            Ok(self.memory.entries.get(key).cloned())
        }
    }
}
