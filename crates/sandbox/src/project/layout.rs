//! The gate's side of one conversation's sandbox: what it contains, and what is done before and after each command.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trainstop_core::values::guarded_files::is_guarded;
use trainstop_core::values::project_view::{PathAccess, ProjectView, ViewedPath};

use super::config_copy::ConfigCopy;
use super::files;
use super::find::Project;
use super::folder_copy::{FolderCopy, PrivateChanges};
use super::guards::{GuardKind, GuardMount, OwnFolderMounts};
use super::home_settings::{UserGitSettings, write_settings};
use super::own_folders::{OwnFolders, StrayFiles};
use super::planning::{LayoutRequest, PlannedPaths};
use super::variables::command_environment;
use super::watch::{InspectionKind, ProjectWatch, UserGitPaths, listed};
use crate::error::SandboxError;
use crate::plan::SandboxPlan;

/// What one conversation's sandbox contains. Its methods block on the file system. Drop it only after the sandbox's
/// last process has ended.
pub struct ProjectLayout {
    project: Project,
    plan: SandboxPlan,
    viewed: Vec<ViewedPath>,
    too_large: Mutex<Vec<PathBuf>>,
    watch: Arc<Mutex<ProjectWatch>>,
    /// This is locked only while `watch` is.
    private: Mutex<PrivateFiles>,
    own: OwnFolders,
}

/// Says which processes a sandbox has, other than its first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SandboxActivity {
    /// A command is in progress.
    Running,
    /// No command is in progress, but a background process may be left.
    Busy,
    /// No process is left, and none starts before the next [`ProjectLayout::before_command`]. What changes until then
    /// is the user's.
    Idle,
}

/// The files that only one sandbox sees.
struct PrivateFiles {
    /// The number of each path's private copy.
    numbers: BTreeMap<PathBuf, usize>,
    configs: BTreeMap<PathBuf, ConfigCopy>,
    folders: BTreeMap<PathBuf, FolderCopy>,
    strays: StrayFiles,
}

impl ProjectLayout {
    pub fn new(mut request: LayoutRequest<'_>) -> Result<Self, SandboxError> {
        let own = OwnFolders::open(request.own_folder, &request.project, request.conversation)?;
        request.drop_forgeable_worktrees();
        let PlannedPaths { plan, viewed, mut notes } = PlannedPaths::new(&request, &own);
        let LayoutRequest { project, .. } = request;
        let git = UserGitSettings::read(&project);
        if let Err(cause) = write_settings(&project.home, &own.home, &git) {
            notes.push(format!(
                "Git's identity or a registry's mirror may be missing from the sandbox's home: {cause}."
            ));
        }
        if project.root().is_none() {
            notes.push(format!(
                "This conversation started in {:?}, which is not a project's own folder, so commands can change none \
                of the user's files. Tell the user to start in the project's folder.",
                project.start
            ));
        }

        let user = UserGitPaths {
            home: project.real_home.clone(),
            hooks_path: git.value_of("core.hookspath").map(str::to_owned),
        };
        let watch = ProjectWatch::shared(&own.project, user)?;
        {
            let mut watch = lock(&watch);
            watch.add_sandbox(own.copies.clone(), &project);
            notes.into_iter().for_each(|note| watch.sandbox(&own.copies).add_note(note));
        }
        let links = plan.project.iter().flat_map(|mounts| &mounts.links).map(|(link, _)| link);
        let mounted = plan.read.iter().chain(&plan.write).chain(links).chain([&own.tmp, &project.real_home]);
        let strays = StrayFiles::new(&own, &project, mounted);
        let (numbers, configs, folders) = Default::default();
        let private = Mutex::new(PrivateFiles { numbers, configs, folders, strays });
        Ok(Self { project, plan, viewed, too_large: Mutex::default(), watch, private, own })
    }

    pub fn plan(&self) -> &SandboxPlan {
        &self.plan
    }

    pub fn project(&self) -> &Project {
        &self.project
    }

    /// Returns the folders that snapshots must keep.
    pub fn roots(&self) -> Vec<PathBuf> {
        self.project.roots()
    }

    /// Returns the real folders that the sandbox can change.
    pub fn writable(&self) -> &[PathBuf] {
        &self.plan.write
    }

    /// Returns the real folders that the sandbox shows, apart from the system's.
    pub fn shown(&self) -> Vec<PathBuf> {
        [self.plan.read.as_slice(), &self.plan.write].concat()
    }

    /// Returns false once the project has gained or lost a worktree outside its root. That needs a new layout, for
    /// [`Project::refreshed`], and a new sandbox.
    pub fn is_current(&self) -> bool {
        self.project.refreshed().worktrees == self.project.worktrees
    }

    /// Makes more paths read-only from the next command on, because no snapshot keeps them.
    pub fn add_too_large(&self, paths: impl IntoIterator<Item = PathBuf>) {
        lock(&self.too_large).extend(paths);
    }

    /// Returns what the first process needs to know in order to start its `GuardKeeper`.
    pub fn own_folders(&self) -> OwnFolderMounts {
        OwnFolderMounts { home: self.project.real_home.clone() }
    }

    /// Returns the table of paths by which the coding agent's file tools are judged.
    pub fn view(&self) -> ProjectView {
        let mut watch = lock(&self.watch);
        // The user may have added a token or an included file since the last command.
        if !watch.sandbox(&self.own.copies).is_busy {
            watch.inspect(InspectionKind::Usual);
        }
        // Most guarded files are known by their names. Listing `.claude` would also cover the worktrees in it.
        let roots = self.roots();
        let is_unnamed =
            |path: &&PathBuf| roots.iter().any(|root| path.strip_prefix(root).is_ok_and(|it| !is_guarded(it)));
        let guarded = watch.entries.keys().chain(watch.git_folders()).filter(is_unnamed);
        let too_large = lock(&self.too_large);
        let guarded = guarded.chain(too_large.iter()).map(|path| ViewedPath::shared(path, PathAccess::Guarded));
        let hidden = watch.secret_configs().map(|path| ViewedPath::shared(path, PathAccess::Hidden));
        ProjectView { paths: self.viewed.iter().cloned().chain(guarded).chain(hidden).collect() }
    }

    /// Returns the whole environment of a command, given that of the coding agent and the policy's `sandbox.env`.
    pub fn environment(
        &self,
        host: &[(OsString, OsString)],
        policy_variables: Vec<(OsString, OsString)>,
    ) -> Vec<(OsString, OsString)> {
        command_environment(host, policy_variables, &self.plan, &ProjectView { paths: self.viewed.clone() })
    }

    /// Takes in what the user has changed, and returns the mounts that must be in place before the next command starts.
    pub fn before_command(&self) -> Result<Vec<GuardMount>, SandboxError> {
        let (mut watch, mut private) = (lock(&self.watch), lock(&self.private));
        watch.make_placeholders(&self.project);
        watch.inspect(InspectionKind::Usual);
        let mut guards = watch.guards(&self.project, |path| {
            let next = private.numbers.len();
            *private.numbers.entry(path.to_owned()).or_insert(next)
        });
        guards.extend(
            lock(&self.too_large).iter().filter(|it| files::is_present(it)).map(|it| (it.clone(), GuardKind::ReadOnly)),
        );
        // A copy of a folder would show what the sandbox hides in it.
        for hidden in self.viewed.iter().filter(|viewed| viewed.access == PathAccess::Hidden) {
            let is_copied = |(path, kind): &(&PathBuf, &mut GuardKind)| {
                matches!(kind, GuardKind::FolderCopy(_)) && hidden.outside.starts_with(path)
            };
            guards.iter_mut().filter(is_copied).for_each(|(_, kind)| *kind = GuardKind::ReadOnly);
        }
        private.keep_copies_for(&guards, &self.own.copies)?;
        self.reconcile(&mut watch, &mut private);

        let sandbox = watch.sandbox(&self.own.copies);
        sandbox.set_guards(&guards);
        sandbox.is_busy = true;
        sandbox.is_running_a_command = true;
        Ok(guards.into_iter().map(|(path, kind)| GuardMount { path: path.into(), kind }).collect())
    }

    /// Counts what changes from now on as the agent's work, without new mounts. Call this before an edit that no person
    /// has seen, since files with innocent names can add up to a repository.
    pub fn before_edit(&self) {
        let mut watch = lock(&self.watch);
        watch.inspect(InspectionKind::Usual);
        watch.sandbox(&self.own.copies).is_busy = true;
    }

    /// Sets aside what the sandbox wrote that would run later outside, and returns the notes for the agent. `activity`
    /// must have been true before this call began.
    pub fn inspect(&self, activity: SandboxActivity) -> Vec<String> {
        self.inspect_as(InspectionKind::Usual, activity)
    }

    /// Takes the notes for the user about files that were set aside. It never blocks, and finds none during an inspection.
    pub fn take_user_notices(&self) -> Vec<String> {
        self.watch.try_lock().map(|mut watch| std::mem::take(&mut watch.user_notices)).unwrap_or_default()
    }

    /// Takes the project's files as they are now for the user's. Call this after a change that a person approved,
    /// while the project's sandboxes are paused, and have been since their last inspection.
    pub fn accept_outside_changes(&self) {
        lock(&self.watch).inspect(InspectionKind::Trusting);
    }

    fn inspect_as(&self, kind: InspectionKind, activity: SandboxActivity) -> Vec<String> {
        let (mut watch, mut private) = (lock(&self.watch), lock(&self.private));
        watch.sandbox(&self.own.copies).is_running_a_command = activity == SandboxActivity::Running;
        watch.inspect(kind);
        self.reconcile(&mut watch, &mut private);
        let sandbox = watch.sandbox(&self.own.copies);
        sandbox.is_busy = activity != SandboxActivity::Idle;
        let mut notes = std::mem::take(&mut sandbox.notes);
        notes.extend(private.strays.note());
        notes
    }

    /// Brings the private copies and the project's real files into step.
    fn reconcile(&self, watch: &mut ProjectWatch, private: &mut PrivateFiles) {
        let failure = |path: &Path, cause: io::Error| {
            format!("The sandbox's copy of {path:?} is out of step with the real one: {cause}.")
        };
        let (mut notes, mut changes) = (Vec::new(), PrivateChanges::default());
        for (path, copy) in &mut private.configs {
            let outcome = watch.config(path).map(|real| copy.reconcile(real));
            notes.extend(outcome.and_then(|outcome| outcome.unwrap_or_else(|cause| Some(failure(path, cause)))));
        }
        for (path, copy) in &mut private.folders {
            let outcome = watch.entries.get(path).map(|real| copy.reconcile(real, &watch.known, &mut changes));
            notes.extend(outcome.and_then(Result::err).map(|cause| failure(path, cause)));
        }
        notes.extend(watch.set_aside(&changes.written));
        if !changes.removed.is_empty() {
            let removed = listed(&changes.removed);
            notes.push(format!(
                "The removal of {removed} applies only in this sandbox. If the user needs it outside, tell them."
            ));
        }
        notes.into_iter().for_each(|note| watch.sandbox(&self.own.copies).add_note(note));
    }
}

impl Drop for ProjectLayout {
    fn drop(&mut self) {
        self.inspect_as(InspectionKind::Complete, SandboxActivity::Idle);
        lock(&self.watch).remove_sandbox(&self.own.copies);
    }
}

impl PrivateFiles {
    /// Makes the copies that the guards need. One that is no longer needed is kept, in case its path comes back.
    fn keep_copies_for(&mut self, guards: &BTreeMap<PathBuf, GuardKind>, copies: &Path) -> io::Result<()> {
        for (path, kind) in guards {
            match (*kind, self.configs.entry(path.clone()), self.folders.entry(path.clone())) {
                (GuardKind::ConfigCopy(number), Entry::Vacant(place), _) => {
                    place.insert(ConfigCopy::new(path, copies, number)?);
                }
                (GuardKind::FolderCopy(number), _, Entry::Vacant(place)) => {
                    place.insert(FolderCopy::new(path, copies, number)?);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
