//! Rolls back one action, or all the side effects of a run, at the request of a person.

use std::collections::BTreeMap;
use std::sync::Arc;

use trainstop_core::access::visibility::may_see_call;
use trainstop_core::calls::recovery::bind_rollback;
use trainstop_core::calls::restore::is_undone_by_restoring;
use trainstop_core::{
    Action, ActionId, Answer, Caller, Command, Problem, ProblemKind, Reply, SignedInPerson, Status, StrongAuthProof,
};
use trainstop_store::Scan;

use super::restore::restore;
use super::{Checker, Dispatcher};
use crate::error::unavailable;
use crate::executor::Freshness;
use crate::identity::Callers;
use crate::policy_sync::{PolicySync, StaleRetry};
use crate::queries::{FoundStep, Queries, StepQueries};
use crate::state::{GateState, new_seed};
use crate::telemetry::{CallMeter, CallPhase};

/// The actions that a web page listed for rollback. Each maps to the id of its latest rollback at the time when the
/// page was shown, if it had one. The run's first step in a project maps to its latest step there instead.
type ShownChanges = BTreeMap<ActionId, Option<ActionId>>;

/// The result of rolling back a run.
#[derive(Debug, Default)]
pub struct RunRollback {
    /// The result for each of the run's side effects, newest first. All that a confined agent did inside one project
    /// counts as one side effect, whose `original` is the first of those steps, and it comes before the others.
    pub steps: Vec<Undone>,
    /// The number of side effects that were skipped because the caller may not see them.
    pub unseen: usize,
}

/// The result of trying to roll back one of a run's side effects.
#[derive(Debug)]
pub struct Undone {
    /// The action that was to be undone, in its state after the attempt and without its output.
    pub original: Action,
    /// The action that undoes `original`, or the reason why no rollback could be started.
    pub rollback: Result<Answer, Problem>,
}

/// Undoes actions at the request of a person.
#[derive(Clone)]
pub struct Rollbacks {
    state: Arc<GateState>,
}

impl Rollbacks {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Rolls back one action. Returns the rollback, which is an action of its own.
    pub(crate) async fn roll_back(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, totp)?;
        // A policy's own `rollback` for the tool comes before a snapshot.
        if let Some(found) = StepQueries::new(&self.state).find(id).await?
            && (found.1.during.is_some() || self.state.stored_action(id)?.undo.is_none())
        {
            return restore(&self.state, found, false, (person, proof)).await;
        }
        let mut retry = StaleRetry::new(&self.state);
        loop {
            let reply =
                CallMeter::measure(&self.state.metrics, CallPhase::Rollback, self.attempt(id, &person, proof)).await?;
            if let Some(answer) = retry.answer_unless_stale(reply).await? {
                return Ok(answer);
            }
        }
    }

    /// Rolls back every action of a run that can be rolled back. It finishes even if the caller stops waiting.
    pub(crate) async fn roll_back_run(
        &self,
        caller: &Caller,
        run: &str,
        totp: Option<&str>,
    ) -> Result<RunRollback, Problem> {
        let task = self.clone().undo_run(caller.clone(), run.to_owned(), None, totp.map(str::to_owned));
        self.state.run_to_completion(task).await
    }

    /// Rolls back only the actions of a run that a web page listed in `shown`. If the same form is posted twice, no
    /// call is sent twice, and the second request gets the same report.
    pub async fn roll_back_shown(
        &self,
        caller: &Caller,
        run: &str,
        shown: ShownChanges,
        totp: Option<&str>,
    ) -> Result<RunRollback, Problem> {
        let task = self.clone().undo_run(caller.clone(), run.to_owned(), Some(shown), totp.map(str::to_owned));
        self.state.run_to_completion(task).await
    }

    /// Builds the call that undoes an action, checks that call, and submits it to the writer.
    async fn attempt(&self, id: ActionId, person: &SignedInPerson, proof: StrongAuthProof) -> Result<Reply, Problem> {
        let original = self.state.stored_action(id)?;
        let policy = self.state.policy();
        let tool = policy.tool(&original.call.tool).and_then(|tool| Some(&tool.rollback.as_ref()?.tool));
        let tool = tool.map_or("", String::as_str);
        let (active, definition) =
            PolicySync::new(&self.state).upstream_definition(tool, &original.call.run, Freshness::Refetch).await;
        let (undoing, bound) = bind_rollback(&active.policy, &original, new_seed());
        let dispatcher = Dispatcher::new(&self.state, None);
        let submit = |checked| {
            let command = Command::RollBack { undoing: undoing.clone(), checked, person: person.clone(), proof };
            dispatcher.commit_and_dispatch(&active, tool, command)
        };
        let Some(bound) = bound else { return submit(None).await };
        let checker = Checker::new(&self.state);
        let checked = checker.check(bound, &active, definition).await?;
        checker.submit_with_gate_reads(&active, checked, |checked| submit(Some(checked))).await
    }

    /// Rolls back a run's side effects one at a time, newest first. If `shown` is given, only the actions in it are
    /// rolled back, and a rollback that was started after the page was shown is reported instead of repeated.
    async fn undo_run(
        self,
        caller: Caller,
        run: String,
        shown: Option<ShownChanges>,
        totp: Option<String>,
    ) -> Result<RunRollback, Problem> {
        caller.as_person()?;
        let (policy, mut report, mut is_known) = (self.state.policy(), RunRollback::default(), false);
        let (mut changes, mut projects) = (Vec::new(), Vec::new());
        for (store, step) in StepQueries::new(&self.state).first_steps_of(&run).await? {
            let first = self.state.stored_action(step.action)?;
            if may_see_call(&policy, &caller, &first.call)
                && shown.as_ref().is_none_or(|it| it.contains_key(&step.action))
            {
                projects.push((first, store.project().display().to_string(), (store, step)));
            }
        }
        self.for_each_action_in_run(&run, |action| {
            let is_visible = may_see_call(&policy, &caller, &action.call);
            is_known |= is_visible;
            if projects.iter().any(|(first, project, _)| is_undone_by_restoring(&action, first, project)) {
                return;
            }
            if !is_visible {
                report.unseen += usize::from(action.may_have_lasting_effect());
            } else if shown.as_ref().map_or(action.may_have_lasting_effect(), |shown| shown.contains_key(&action.id()))
            {
                changes.push((action.resource_change(), action.id()));
            }
        })
        .await?;
        if !is_known {
            return Err(ProblemKind::NotFound.because("There is no such run, or none of its actions is yours to see."));
        }
        for (first, _, found) in projects {
            let latest_shown = shown.as_ref().and_then(|shown| *shown.get(&first.id())?);
            let rollback = self.restore_run(&caller, found, latest_shown, totp.as_deref()).await;
            report.steps.push(Undone { original: Action { output: None, ..first }, rollback });
        }
        changes.sort();
        for (_, id) in changes.into_iter().rev() {
            let original = Action { output: None, ..self.state.stored_action(id)? };
            if original.undo.is_none() && StepQueries::new(&self.state).find(id).await?.is_some() {
                let detail = "It could reach outside the project, and only what it changed inside can be put back.";
                report.steps.push(Undone { original, rollback: Err(ProblemKind::RollbackUnavailable.because(detail)) });
                continue;
            }
            let latest = original.undo.and_then(|undo| undo.by);
            let is_new =
                |rollback: &ActionId| shown.as_ref().is_some_and(|shown| shown.get(&id) != Some(&Some(*rollback)));
            let rollback = match latest.filter(is_new) {
                Some(rollback) => Queries::new(&self.state).action(&caller, rollback).await,
                None => self.roll_back(&caller, id, totp.as_deref()).await,
            };
            let rollback = match rollback {
                Ok(answer) => self.wait_until_settled(&caller, answer).await,
                Err(problem) => Err(problem),
            };
            report.steps.push(Undone { original: Action { output: None, ..self.state.stored_action(id)? }, rollback });
        }
        Ok(report)
    }

    /// Restores a run's first snapshot of one project. If a page showed `latest_shown` as the run's latest step and there
    /// is now a later one, nothing is restored. The form has then been posted twice, or the run has gone on.
    async fn restore_run(
        &self,
        caller: &Caller,
        (store, first): FoundStep,
        latest_shown: Option<ActionId>,
        totp: Option<&str>,
    ) -> Result<Answer, Problem> {
        let latest = store.steps_of(&first.run).last().map(|step| step.action);
        let Some(later) = latest.filter(|latest| latest_shown.is_some_and(|shown| shown != *latest)) else {
            let person = Callers::new(&self.state).person_with_proof(caller, totp)?;
            return restore(&self.state, (store, first), true, person).await;
        };
        let answer = Queries::new(&self.state).action(caller, later).await?;
        if answer.action.call.undoes != Some(first.action) {
            return Err(ProblemKind::RollbackConflict
                .because("The run has gone on since the page was shown. Look again first."));
        }
        self.wait_until_settled(caller, answer).await
    }

    /// Calls `each` with every action of a run, newest first. It does not check who may see the actions.
    async fn for_each_action_in_run(&self, run: &str, mut each: impl FnMut(Action)) -> Result<(), Problem> {
        for page in self.state.store.pages(Scan { run: Some(run), ..Scan::default() }) {
            page.map_err(unavailable)?.into_iter().for_each(&mut each);
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Waits for a rollback that another request is running, so that older changes are still undone after newer ones.
    /// The rollback's lease limits the wait.
    async fn wait_until_settled(&self, caller: &Caller, mut answer: Answer) -> Result<Answer, Problem> {
        let mut watch = self.state.store.watch(answer.action.id());
        while answer.action.status == Status::Executing && answer.action.deadline().is_some() {
            answer.action = Queries::new(&self.state).action(caller, answer.action.id()).await?.action;
            if answer.action.status == Status::Executing {
                tokio::select! {
                    () = watch.changed() => {}
                    () = self.state.stopping.cancelled() => break,
                }
            }
        }
        Ok(answer)
    }
}

impl Undone {
    /// Returns whether the original action has now been rolled back.
    pub fn is_undone(&self) -> bool {
        let is_restored =
            |answer: &Answer| answer.action.call.is_restore() && answer.action.status == Status::Completed;
        self.original.status == Status::RolledBack || self.rollback.as_ref().is_ok_and(is_restored)
    }
}
