//! Defines one conversation of a confined coding agent, with its project's layout, snapshots and sandbox.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trainstop_core::calls::confined::{HostFolders, HostSetup};
use trainstop_core::values::project_view::{PathAccess, ProjectView, ViewedPath};
use trainstop_core::{ActionId, Digest, Policy, Run};
use trainstop_sandbox::commands::CommandSandbox;
use trainstop_sandbox::project::{LayoutRequest, Project, ProjectLayout};
use trainstop_snapshot::{SnapshotId, SnapshotStore, SnapshotStores, digest_of_unkept, expose_mapped_writes};

use super::ConfinementPlaces;
use super::pending::UnfinishedCalls;

/// A permitted command starts within this time of its call.
const RECENT_USE: std::time::Duration = std::time::Duration::from_secs(5);

/// One conversation. Each error of its methods is a clause that gives a cause.
pub(crate) struct Conversation {
    pub run: Arc<Run>,
    /// The folder in which the conversation began, or `None` if that is not known.
    pub start: Option<PathBuf>,
    /// The project's root, or `None` if the conversation began outside any project.
    pub project: Option<PathBuf>,
    /// The digest of the policy under which the layout was worked out.
    pub policy: Digest,
    /// It is `None` if no hook has described the coding agent yet, as when the wrapper is first after a restart.
    pub setup: Option<HostSetup>,
    /// The approved folders with which the layout was worked out.
    pub read_folders: Vec<PathBuf>,
    pub layout: Result<Arc<ProjectLayout>, String>,
    snapshots: Result<Option<Arc<SnapshotStore>>, String>,
    /// A lock that is held while the sandbox starts.
    pub starting: tokio::sync::Mutex<()>,
    sandbox: Mutex<Option<Arc<CommandSandbox>>>,
    pending: Arc<Mutex<UnfinishedCalls>>,
    /// The paths that the latest snapshot left out.
    left_out: Mutex<Vec<PathBuf>>,
}

impl Conversation {
    /// Finds the project, and works out what its sandbox will contain. This blocks. A conversation that replaces
    /// `earlier` carries on with that one's unfinished work.
    pub fn open(
        (run, start, setup): (Arc<Run>, Option<PathBuf>, Option<HostSetup>),
        (policy, places, stores): (&Policy, &ConfinementPlaces, &SnapshotStores),
        earlier: Option<&Self>,
    ) -> Self {
        let found = match earlier.filter(|it| it.start == start).and_then(|earlier| earlier.layout.as_ref().ok()) {
            // The agent has worked in the project since it was found, so its files no longer say where it is.
            Some(layout) => Ok(layout.project().refreshed()),
            None => Project::find(start.as_deref().unwrap_or(Path::new("/"))).map_err(|error| error.0),
        };
        let project = found.as_ref().ok().and_then(|project| project.root()).map(Path::to_owned);
        let snapshots = project.as_ref().map(|root| stores.of_project(root)).transpose().map_err(|it| it.to_string());
        let pending = earlier.map(|earlier| earlier.pending.clone()).unwrap_or_default();
        let read_folders = earlier.map(|earlier| earlier.pending().read_folders.clone()).unwrap_or_default();
        let layout = found.and_then(|found| {
            let agent = policy.agent(&run.agent).ok_or("its agent is no longer in the policy")?;
            let roots = Vec::from_iter(project.iter().chain(&start).map(PathBuf::as_path));
            let setup = setup.clone().unwrap_or_default();
            let folders = HostFolders::of(&setup, run.id.as_str(), None, &roots);
            // A folder must exist to be mounted, and the coding agent makes these only when it first needs them. If one
            // cannot be made, commands simply do not see it.
            for folder in folders.output.iter().chain(&folders.scratch) {
                drop(DirBuilder::new().recursive(true).mode(0o700).create(folder));
            }
            let request = LayoutRequest {
                policy,
                rules: &agent.sandbox,
                hidden: places.hidden.clone(),
                project: found,
                own_folder: &places.own_folder,
                conversation: run.id.as_str(),
                host_read: real_paths([folders.instructions, folders.output, folders.notes].concat()),
                host_write: real_paths(folders.scratch),
                approved_read: read_folders.clone(),
                programs: setup.programs.into_iter().collect(),
            };
            ProjectLayout::new(request).map(Arc::new).map_err(|error| error.0)
        });
        Self {
            run,
            start,
            project,
            policy: policy.digest(),
            setup,
            read_folders,
            layout,
            snapshots,
            starting: tokio::sync::Mutex::default(),
            sandbox: Mutex::default(),
            left_out: Mutex::default(),
            pending,
        }
    }

    pub fn pending(&self) -> MutexGuard<'_, UnfinishedCalls> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn live_sandbox(&self) -> Option<Arc<CommandSandbox>> {
        self.sandbox.lock().unwrap_or_else(PoisonError::into_inner).clone().filter(|sandbox| sandbox.is_alive())
    }

    /// Returns whether the conversation has a running process, or has just made a call.
    pub fn is_at_work(&self) -> bool {
        let is_recent = self.pending().idle_for() < RECENT_USE;
        is_recent || self.live_sandbox().is_some_and(|sandbox| sandbox.has_processes())
    }

    pub fn set_sandbox(&self, sandbox: Arc<CommandSandbox>) {
        *self.sandbox.lock().unwrap_or_else(PoisonError::into_inner) = Some(sandbox);
    }

    /// Returns the table by which the coding agent's file tools are judged. `folder` is where the agent is working now.
    pub fn view(&self, transcript: Option<&Path>, folder: Option<&Path>) -> ProjectView {
        let mut view = self.layout.as_ref().map(|layout| layout.view()).unwrap_or_default();
        let is_in_project = |folder: &&Path| self.has_folder(folder);
        let roots = self.project.iter().chain(&self.start).map(PathBuf::as_path).chain(folder.filter(is_in_project));
        let setup = self.setup.clone().unwrap_or_default();
        let folders = HostFolders::of(&setup, self.run.id.as_str(), transcript, &Vec::from_iter(roots));
        for (paths, access) in [(folders.output, PathAccess::Readable), (folders.notes, PathAccess::Granted)] {
            for path in paths.iter().filter_map(|path| soft_canonicalize::soft_canonicalize(path).ok()) {
                view.paths.retain(|entry| entry.outside != path);
                view.paths.push(ViewedPath::shared(path, access));
            }
        }
        view
    }

    /// Returns whether a folder is part of the project.
    pub fn has_folder(&self, folder: &Path) -> bool {
        let roots = self.layout.iter().flat_map(|layout| layout.roots());
        folder.canonicalize().is_ok_and(|real| roots.into_iter().any(|root| real.starts_with(root)))
    }

    /// Takes a snapshot of the project before a step. Returns `None` if the conversation has no project. What the
    /// snapshot leaves out becomes read-only, unless an earlier step of the agent made it.
    pub async fn take_snapshot(self: &Arc<Self>) -> Result<Option<SnapshotId>, String> {
        self.blocking(|this| {
            let Some((snapshot, newly_left_out)) = this.snapshot_now()? else { return Ok(None) };
            this.layout.as_ref()?.add_too_large(newly_left_out);
            Ok(Some(snapshot))
        })
        .await
    }

    /// Returns a digest that changes with any file that the agent can write and the latest snapshot does not hold.
    pub async fn digest_of_unkept_files(self: &Arc<Self>) -> Result<Digest, String> {
        self.blocking(|this| {
            let mut unkept = this.left_out.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let granted = this.view(None, None).paths.into_iter().filter(|it| it.access == PathAccess::Granted);
            unkept.extend(granted.map(|it| it.outside));
            let roots = this.layout.as_ref()?.roots();
            expose_mapped_writes(&[roots.as_slice(), &unkept].concat())
                .and_then(|()| digest_of_unkept(&roots, &unkept))
                .map_err(|error| format!("the project's files cannot be compared, because {error}"))
        })
        .await
    }

    /// Keeps the snapshot from which `action` starts, so that the action can be rolled back.
    pub async fn keep_snapshot(self: &Arc<Self>, action: ActionId, snapshot: SnapshotId) -> Result<(), String> {
        self.blocking(move |this| match this.snapshots.clone()? {
            Some(store) => store.keep(this.run.id.as_str(), action, snapshot).map_err(|error| error.to_string()),
            None => Ok(()),
        })
        .await
    }

    /// Records what the project looks like after `action`. This only serves to show what the action changed, so it runs
    /// in the background and a failure is ignored.
    pub fn note_end_of(self: &Arc<Self>, action: ActionId) {
        let this = self.clone();
        tokio::task::spawn_blocking(move || {
            let (store, (snapshot, _)) = this.snapshots.clone().ok()?.zip(this.snapshot_now().ok()?)?;
            store.keep_after(action, snapshot).ok()
        });
    }

    /// Keeps a snapshot as an interim step with this id, if the sandbox has processes and the project has changed.
    pub async fn keep_interim_snapshot(self: &Arc<Self>, id: ActionId) -> Result<(), String> {
        if !self.live_sandbox().is_some_and(|sandbox| sandbox.has_processes()) {
            return Ok(());
        }
        self.blocking(move |this| {
            let Some(store) = this.snapshots.clone()? else { return Ok(()) };
            store.keep_interim(this.run.id.as_str(), &this.layout.as_ref()?.roots(), id).map_err(|it| it.to_string())
        })
        .await
    }

    /// Keeps the project's new notices for the user until the coding agent can show them. Returns whether there were any.
    pub fn collect_user_notices(&self) -> bool {
        let notices = self.layout.as_ref().map(|layout| layout.take_user_notices()).unwrap_or_default();
        let has_any = !notices.is_empty();
        notices.into_iter().for_each(|notice| self.pending().add_user_notice(notice));
        has_any
    }

    pub async fn accept_outside_changes(self: &Arc<Self>) {
        if let Ok(layout) = self.layout.clone() {
            drop(tokio::task::spawn_blocking(move || layout.accept_outside_changes()).await);
        }
    }

    /// Takes a snapshot, and returns it with the paths that it leaves out and that the one before did not.
    fn snapshot_now(&self) -> Result<Option<(SnapshotId, Vec<PathBuf>)>, String> {
        let Some(store) = self.snapshots.clone()? else { return Ok(None) };
        let mut left_out = self.left_out.lock().unwrap_or_else(PoisonError::into_inner);
        let snapshot = store.take(&self.layout.as_ref()?.roots()).map_err(|error| error.to_string())?;
        let new = snapshot.left_out.iter().filter(|path| !left_out.contains(path)).cloned().collect();
        *left_out = snapshot.left_out;
        Ok(Some((snapshot.id, new)))
    }

    /// Runs work that reads or writes files on a thread that may block.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(|_| "the gate failed".to_owned())?
    }
}

/// Returns the paths that exist, with their symbolic links resolved.
fn real_paths(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect()
}
