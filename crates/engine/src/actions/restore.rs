//! Rolls back a confined coding agent's step by restoring a snapshot, while the project's sandboxes are paused.

use std::sync::Arc;

use trainstop_core::calls::restore::{RestoreArguments, bind_restore, label_of, may_restore};
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::model::call::RESTORE_TOOL;
use trainstop_core::{Action, Answer, Command, Problem, ProblemKind, SignedInPerson, StrongAuthProof};

use super::{Checker, Dispatcher};
use crate::conversations::PausePurpose;
use crate::executor::Requester;
use crate::policy_sync::StaleRetry;
use crate::queries::FoundStep;
use crate::state::{GateState, new_seed};

/// Puts the project back as it was before a step. The sandboxes stay paused to the end, even if the caller stops waiting.
pub(super) async fn restore(
    state: &Arc<GateState>,
    found: FoundStep,
    is_whole_run: bool,
    (person, proof): (SignedInPerson, StrongAuthProof),
) -> Result<Answer, Problem> {
    state.run_to_completion(restore_while_paused(state.clone(), found, is_whole_run, person, proof)).await
}

async fn restore_while_paused(
    state: Arc<GateState>,
    (store, step): FoundStep,
    whole_run: bool,
    person: SignedInPerson,
    proof: StrongAuthProof,
) -> Result<Answer, Problem> {
    let project = store.project().to_owned();
    let arguments =
        RestoreArguments { project: project.display().to_string(), snapshot: step.before.to_string(), whole_run };
    let dispatcher = Dispatcher::new(&state, Some(&Arc::new(Requester::Restore(store))));
    let (mut retry, mut pause) = (StaleRetry::new(&state), None);
    let answer = loop {
        let (active, original) = (state.active_policy(), state.stored_action(step.recorded_action())?);
        // A request that is going to be refused is submitted only so that it is recorded, and it pauses nothing.
        let is_allowed = may_restore(&active.policy, &person, &original);
        if is_allowed && pause.is_none() {
            let paused =
                state.conversations.pause_project(Some(&project), PausePurpose::SoleUse).await.map_err(|why| {
                    ProblemKind::RollbackUnavailable.because(format!("The project was not put back, because {why}."))
                })?;
            pause.insert(paused).inspect().await;
        }
        let (undoing, bound) = bind_restore(&active.policy, &original, &arguments, new_seed());
        let checked = match bound.filter(|_| is_allowed) {
            Some(bound) => Some(Checker::new(&state).check(bound, &active, UpstreamDefinition::NotAsked).await?),
            None => None,
        };
        let command = Command::RollBack { undoing, checked, person: person.clone(), proof };
        let reply = dispatcher.commit_and_dispatch(&active, RESTORE_TOOL, command).await;
        if let Some(pause) = &pause {
            pause.accept_changes().await;
        }
        if let Some(answer) = retry.answer_unless_stale(reply?).await? {
            break answer;
        }
    };
    if let Some(pause) = pause.filter(|_| answer.action.output.is_some()) {
        pause.tell_agents(&note_for_agents(&answer.action));
        // A process that went on would soon undo the restore.
        pause.end_processes_of(&step.run, "the user put the project back");
    }
    Ok(answer)
}

fn note_for_agents(restore: &Action) -> String {
    format!(
        "The user has put the project back to an earlier state ({:?}). Read files again before you change them.",
        label_of(restore)
    )
}
