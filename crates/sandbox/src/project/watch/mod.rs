//! Watches one project for files that a sandbox wrote and that would later run outside it.
//!
//! All the sandboxes of a project share one watch. Otherwise one of them could take what another wrote for the user's.

mod aside;
mod blame;
mod entries;
mod inspection;
mod mounts;
mod named_files;
mod repositories;
mod scan;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

use trainstop_core::values::guarded_files::GUARDED_PATHS;

pub(super) use self::aside::{SuspectFile, SuspectRemedy, listed};
pub(super) use self::blame::WatchedSandbox;
use self::entries::holder_of;
pub(super) use self::entries::name_in_entry;
pub(super) use self::inspection::InspectionKind;
pub(super) use self::named_files::UserGitPaths;
pub(super) use self::repositories::WatchedConfig;
use self::repositories::WatchedRepositories;
use self::scan::{ProjectScanner, ScanFindings};
use self::versions::BranchFiles;
pub(super) use self::versions::{KnownVersions, VersionName};
use super::files::{self, FileTree};
use super::find::Project;

const PLACEHOLDERS_FILE: &str = "placeholders.json";

/// The watches that are in use, by the gate's folder for their project.
static WATCHES: Mutex<BTreeMap<PathBuf, Weak<Mutex<ProjectWatch>>>> = Mutex::new(BTreeMap::new());

pub(super) struct ProjectWatch {
    /// The gate's folder for the project.
    folder: PathBuf,
    /// The sandboxes, each by the folder of its private copies.
    sandboxes: BTreeMap<PathBuf, WatchedSandbox>,
    pub known: KnownVersions,
    /// The guarded files and folders, as the last inspection left them.
    pub entries: BTreeMap<PathBuf, FileTree>,
    /// The latest notes about the project's real files, which the user has not been given. The files may be theirs.
    pub user_notices: Vec<String>,
    user: UserGitPaths,
    scanner: ProjectScanner,
    findings: ScanFindings,
    repositories: WatchedRepositories,
    /// The config files that are included by another, and are in the project.
    included: BTreeMap<PathBuf, WatchedConfig>,
    /// The entries and git folders that no sandbox made.
    users_paths: BTreeSet<PathBuf>,
    /// The guarded files that some branch has, relative to the top of a working tree.
    tracked: BTreeSet<PathBuf>,
    placeholders: BTreeSet<PathBuf>,
    unscanned: Option<RangeInclusive<SystemTime>>,
    last_inspection: SystemTime,
    /// Whether no sandbox has ever had the project, so that its branches are all the user's.
    is_first_use: bool,
}

impl ProjectWatch {
    pub fn shared(folder: &Path, user: UserGitPaths) -> io::Result<Arc<Mutex<Self>>> {
        let mut watches = WATCHES.lock().unwrap_or_else(PoisonError::into_inner);
        watches.retain(|_, watch| watch.strong_count() > 0);
        if let Some(watch) = watches.get(folder).and_then(Weak::upgrade) {
            return Ok(watch);
        }
        let (known, is_first_use) = KnownVersions::open(folder.join("known-versions"))?;
        let placeholders = std::fs::read(folder.join(PLACEHOLDERS_FILE)).ok();
        let watch = Arc::new(Mutex::new(Self {
            folder: folder.to_owned(),
            sandboxes: BTreeMap::new(),
            known,
            entries: BTreeMap::new(),
            user_notices: Vec::new(),
            user,
            scanner: ProjectScanner::default(),
            findings: ScanFindings::default(),
            repositories: WatchedRepositories::default(),
            included: BTreeMap::new(),
            users_paths: BTreeSet::new(),
            tracked: BTreeSet::new(),
            placeholders: placeholders.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default(),
            unscanned: None,
            last_inspection: SystemTime::now(),
            is_first_use,
        }));
        watches.insert(folder.to_owned(), Arc::downgrade(&watch));
        Ok(watch)
    }

    /// Adds a sandbox, which has no process yet, and reads what the project's branches hold.
    pub fn add_sandbox(&mut self, id: PathBuf, project: &Project) {
        let way_to_start = project.start.ancestors().filter(|folder| project.contains(folder));
        let way_to_start =
            way_to_start.take_while(|it| project.checkout.as_ref().is_some_and(|top| it.starts_with(top)));
        let tops = Vec::from_iter(way_to_start.map(Path::to_owned).chain(project.roots()));
        let sandbox = self.sandboxes.entry(id).or_default();
        sandbox.roots = project.roots();
        sandbox.tops = tops;
        self.inspect(InspectionKind::Complete);

        let is_first_use = std::mem::take(&mut self.is_first_use);
        let Some((repository, checkout)) = project.git_folder().zip(project.checkout.as_ref()) else { return };
        let present = self.entries.keys().filter_map(|entry| entry.strip_prefix(checkout).ok());
        let entries = BTreeSet::from_iter(GUARDED_PATHS.iter().map(Path::new).chain(present).map(Path::to_owned));
        let Some(branches) = BranchFiles::list(&repository, &entries) else { return };
        self.tracked.extend(branches.paths());
        for (path, version) in is_first_use.then(|| branches.versions()).flatten().unwrap_or_default() {
            let Some(entry) = entries.iter().find(|entry| path.starts_with(entry)) else { continue };
            let is_at_top = self.is_top(&checkout.join(holder_of(entry)));
            self.known.learn(VersionName { name: name_in_entry(entry, &path), is_at_top }, version.as_ref());
        }
    }

    /// Removes a sandbox whose processes have all ended. The last one takes the placeholders along.
    pub fn remove_sandbox(&mut self, id: &Path) {
        self.sandboxes.remove(id);
        if self.sandboxes.is_empty() && !self.placeholders.is_empty() {
            for folder in std::mem::take(&mut self.placeholders).iter().rev() {
                // A folder that is no longer empty is in use, and stays.
                let _ = files::remove_empty_folder(folder);
            }
            self.save_placeholders();
        }
    }

    /// Sets the files aside, and returns the notes about them.
    pub fn set_aside(&self, suspects: &[SuspectFile]) -> Vec<String> {
        let mut by_root = BTreeMap::<&PathBuf, Vec<&SuspectFile>>::new();
        for suspect in suspects {
            let mut roots = self.sandboxes.values().flat_map(|sandbox| &sandbox.roots);
            if let Some(root) = roots.find(|root| suspect.path.starts_with(root)) {
                by_root.entry(root).or_default().push(suspect);
            }
        }
        let store = self.folder.join("set-aside");
        by_root.into_iter().flat_map(|(root, suspects)| aside::set_aside(&suspects, root, &store)).collect()
    }

    pub fn sandbox(&mut self, id: &Path) -> &mut WatchedSandbox {
        self.sandboxes.entry(id.to_owned()).or_default()
    }

    pub fn config(&self, path: &Path) -> Option<&WatchedConfig> {
        self.repositories.configs.get(path).or_else(|| self.included.get(path))
    }

    pub fn secret_configs(&self) -> impl Iterator<Item = &PathBuf> {
        self.repositories.configs.iter().chain(&self.included).filter(|(_, it)| it.has_secret).map(|(path, _)| path)
    }

    pub fn git_folders(&self) -> &[PathBuf] {
        &self.findings.git_folders
    }

    fn is_top(&self, folder: &Path) -> bool {
        self.sandboxes.values().any(|sandbox| sandbox.tops.iter().any(|top| top == folder))
    }

    /// Records the placeholders, so that they are removed later even if the gate is killed.
    fn save_placeholders(&self) {
        if let Ok(json) = serde_json::to_vec(&self.placeholders) {
            let _ = std::fs::write(self.folder.join(PLACEHOLDERS_FILE), json);
        }
    }
}
