//! Prepares the rollback of a confined coding agent's command or edit, which restores the snapshot from before it.
//!
//! Such a rollback is called a restore. It also takes back the steps that followed, and it can itself be undone, so it
//! leaves every action's status as it is.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::reviewers::is_reviewer;
use crate::calls::checked::{ActionSeed, CheckedCall, bind_in_environment};
use crate::calls::recovery::RollbackTarget;
use crate::model::action::Action;
use crate::model::call::{Call, RESTORE_TOOL, Runner};
use crate::model::caller::SignedInPerson;
use crate::model::proposal::Proposal;
use crate::policy::Policy;

const MAX_LABEL_CHARS: usize = 200;
/// The arguments that say most about a step, if its tool has no title.
const TELLING_ARGUMENTS: [&str; 3] = ["command", "file_path", "notebook_path"];

/// The arguments of a restore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreArguments {
    pub project: String,
    pub snapshot: String,
    /// Whether the snapshot is the first of its run, and is restored in order to undo that whole run.
    pub whole_run: bool,
}

/// Binds the call that puts the project back as it was before `step`.
pub fn bind_restore(
    policy: &Policy,
    step: &Action,
    arguments: &RestoreArguments,
    seed: ActionSeed,
) -> (RollbackTarget, Option<CheckedCall>) {
    let bind = || {
        let Ok(Value::Object(fields)) = serde_json::to_value(arguments) else { return None };
        let proposal =
            Proposal { runner: Runner::Restore, ..Proposal::new(RESTORE_TOOL.to_owned(), fields, None).ok()? };
        let Call { run, environment, tool, reviewer_role, .. } = &*step.call;
        let mut bound = bind_in_environment(policy, run, environment, &proposal, seed, Some(step.id()));
        // Whoever reviews a step may undo it, and see that it was undone.
        let call = Arc::make_mut(&mut bound.call);
        call.reviewer_role = policy.tool(tool).map(|it| it.approval.reviewer_role.clone()).or(reviewer_role.clone());
        call.title = Some(if arguments.whole_run {
            "all of the run's changes to the project".to_owned()
        } else {
            label_of(step)
        });
        Some(bound)
    };
    (RollbackTarget { id: step.id(), status: step.status, policy: policy.digest() }, bind())
}

/// Returns whether a person may have the project put back as it was before `step`.
pub fn may_restore(policy: &Policy, person: &SignedInPerson, step: &Action) -> bool {
    is_reviewer(policy, person, step.call.visibility()) && can_be_restored(step)
}

/// A step counts once it has been let run, even if it then failed or its outcome was never reported.
pub(crate) fn can_be_restored(step: &Action) -> bool {
    step.lease.is_some() && !step.is_erased
}

/// Returns whether restoring the snapshot of `project` from before `first` takes back all that `action` did.
pub fn is_undone_by_restoring(action: &Action, first: &Action, project: &str) -> bool {
    let is_inside =
        action.call.confinement.as_ref().is_some_and(|it| it.is_contained() && it.project.as_deref() == Some(project));
    is_inside && action.lease.zip(first.lease).is_some_and(|(it, first)| it.dispatched_at >= first.dispatched_at)
}

/// Returns a short text by which a person can recognize a step. It is the agent's own text.
pub fn label_of(step: &Action) -> String {
    let call = &step.call;
    let telling = || {
        let arguments: Value = call.arguments.parse().ok()?;
        TELLING_ARGUMENTS.iter().find_map(|name| Some(format!("{} {}", call.tool, arguments.get(name)?.as_str()?)))
    };
    let label = call.title.clone().or_else(telling).unwrap_or_else(|| call.tool.clone());
    let prefix = if call.undoes.is_some() { "Undo: " } else { "" };
    prefix.chars().chain(label.chars()).take(MAX_LABEL_CHARS).collect()
}
