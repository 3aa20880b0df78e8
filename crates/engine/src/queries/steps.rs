//! Tells people what a confined coding agent's steps changed in its project, and what undoing them would change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trainstop_core::access::visibility::may_see_call;
use trainstop_core::calls::restore::{label_of, may_restore};
use trainstop_core::{Action, ActionId, Caller, Problem, ProblemKind};
use trainstop_snapshot::{KeptStep, SnapshotError, SnapshotStore};

use crate::error::unavailable;
use crate::executor::preview_restore;
use crate::state::{GateState, run_blocking};
use crate::view::{ChangesView, StepView};

/// The most steps that are listed for a folder, and the most files that are named for a step in a list.
const MAX_LISTED_STEPS: usize = 20;
const MAX_NAMED_FILES: usize = 5;
const INTERIM_LABEL: &str = "You, or a process that was running";

/// A step, and the store of the project that it worked on.
pub(crate) type FoundStep = (Arc<SnapshotStore>, KeptStep);

/// What undoing a step or a run would do to a project now.
#[derive(Debug)]
pub struct RestorePreview {
    /// The step from before which the snapshot is.
    pub step: ActionId,
    /// The latest step of the same run in the same project.
    pub latest: ActionId,
    /// The changes, or the reason why they cannot be worked out.
    pub changes: Result<ChangesView, Problem>,
    /// Whether the person who asked may make the restore.
    pub is_allowed: bool,
}

/// Answers questions about the steps that have snapshots. Only people may ask.
#[derive(Clone)]
pub struct StepQueries {
    state: Arc<GateState>,
}

impl StepQueries {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Lists the latest steps that changed the project in which `folder` lies, newest first. With `file`, it lists the
    /// steps that changed that file, and includes the interim steps.
    pub async fn in_folder(
        &self,
        caller: &Caller,
        folder: PathBuf,
        file: Option<PathBuf>,
    ) -> Result<Vec<StepView>, Problem> {
        caller.as_person()?;
        let (this, caller) = (self.clone(), caller.clone());
        run_blocking(move || {
            let stores = this.state.snapshots.all().map_err(snapshot_problem)?;
            let nearest =
                stores.iter().filter_map(|store| Some((depth_around(store, &folder)?, store))).max_by_key(|it| it.0);
            let Some((_, store)) = nearest else { return Ok(Vec::new()) };
            let (mut steps, mut listed) = (store.steps(), Vec::new());
            if file.is_some() {
                steps.extend(store.interims().into_iter().filter(|step| step.after.is_some()));
                steps.sort_by_key(|step| step.at);
            }
            for step in steps.into_iter().rev().filter(|step| step.after != Some(step.before)) {
                let mut changes = changes_of(store, &step);
                if let Some(file) = &file {
                    let Some(changes) = &mut changes else { continue };
                    let position = changes.files.iter().position(|it| store.project().join(&it.path).starts_with(file));
                    let Some(position) = position else { continue };
                    changes.files.swap(0, position);
                }
                let changes = changes.map(|changes| changes.shortened(MAX_NAMED_FILES));
                if !changes.as_ref().is_some_and(ChangesView::is_empty)
                    && let Some(action) = this.visible(&caller, step.recorded_action())?
                {
                    let seconds_ago = step.at.elapsed().unwrap_or_default().as_secs().try_into().unwrap_or(u32::MAX);
                    let label = if step.during.is_some() { INTERIM_LABEL.to_owned() } else { label_of(&action) };
                    listed.push(StepView { id: step.action, run_id: step.run, seconds_ago, label, changes });
                }
                if listed.len() == MAX_LISTED_STEPS {
                    break;
                }
            }
            Ok(listed)
        })
        .await?
    }

    /// Returns what each of the actions changed, if it has snapshots from before and after it. For several actions, only
    /// the first few files of each are named. The caller must already be authorized to see the actions.
    pub async fn changes_by(&self, actions: &[Action]) -> Result<HashMap<ActionId, ChangesView>, Problem> {
        let (state, ids) = (self.state.clone(), Vec::from_iter(actions.iter().map(Action::id)));
        let max_count = if ids.len() == 1 { usize::MAX } else { MAX_NAMED_FILES };
        run_blocking(move || {
            let changes = |id| state.snapshots.find(id).ok()?.and_then(|(store, step)| changes_of(&store, &step));
            ids.into_iter().filter_map(|id| Some((id, changes(id)?.shortened(max_count)))).collect()
        })
        .await
    }

    /// Returns what undoing an action would change, or `None` if there is no snapshot from before it.
    pub async fn preview(&self, caller: &Caller, id: ActionId) -> Result<Option<RestorePreview>, Problem> {
        caller.as_person()?;
        Ok(self.previews(caller, self.find(id).await?.into_iter().collect(), false).await?.pop())
    }

    /// Returns what undoing a run would change, in each project that it worked on.
    pub async fn preview_run(&self, caller: &Caller, run: &str) -> Result<Vec<RestorePreview>, Problem> {
        caller.as_person()?;
        self.previews(caller, self.first_steps_of(run).await?, true).await
    }

    pub(crate) async fn find(&self, id: ActionId) -> Result<Option<FoundStep>, Problem> {
        let state = self.state.clone();
        run_blocking(move || state.snapshots.find(id)).await?.map_err(snapshot_problem)
    }

    /// Returns a run's oldest step that is still kept, in each project.
    pub(crate) async fn first_steps_of(&self, run: &str) -> Result<Vec<FoundStep>, Problem> {
        let state = self.state.clone();
        let stores = run_blocking(move || state.snapshots.all()).await?.map_err(snapshot_problem)?;
        Ok(stores
            .into_iter()
            .filter_map(|store| store.steps_of(run).into_iter().next().map(|it| (store, it)))
            .collect())
    }

    async fn previews(
        &self,
        caller: &Caller,
        steps: Vec<FoundStep>,
        is_whole_run: bool,
    ) -> Result<Vec<RestorePreview>, Problem> {
        let mut previews = Vec::new();
        for (store, step) in steps {
            let Some(action) = self.visible(caller, step.recorded_action())? else { continue };
            let latest = store.steps_of(&step.run).last().map_or(step.action, |latest| latest.action);
            let changes = run_blocking(move || preview_restore(&store, &step, is_whole_run)).await?;
            let is_allowed = may_restore(&self.state.policy(), caller.as_person()?, &action);
            previews.push(RestorePreview {
                step: action.id(),
                latest,
                changes: changes.map_err(snapshot_problem),
                is_allowed,
            });
        }
        Ok(previews)
    }

    fn visible(&self, caller: &Caller, id: ActionId) -> Result<Option<Action>, Problem> {
        let action = self.state.store.action(id).map_err(unavailable)?;
        Ok(action.filter(|action| may_see_call(&self.state.policy(), caller, &action.call)))
    }
}

fn changes_of(store: &SnapshotStore, step: &KeptStep) -> Option<ChangesView> {
    Some(ChangesView::new(store.project(), &store.changes(step.before, step.after?).ok()?, &[], &|_| false))
}

/// Ranks how closely a project surrounds a folder, or returns `None` if it does not. A project ranks lowest if the folder
/// is only in one of its other worktrees.
fn depth_around(store: &SnapshotStore, folder: &Path) -> Option<usize> {
    let latest = store.steps().pop()?;
    if folder.starts_with(store.project()) {
        return Some(store.project().iter().count());
    }
    store.roots_of(latest.before).ok()?.iter().any(|root| folder.starts_with(root)).then_some(0)
}

fn snapshot_problem(error: SnapshotError) -> Problem {
    ProblemKind::RollbackUnavailable.because(format!("The project's snapshots cannot be used, because {error}."))
}
