//! Runs one inspection of a project, from the scan to the notes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use trainstop_core::values::guarded_files::HOST_WORKTREES;

use super::ProjectWatch;
use super::aside::SuspectFile;
use super::blame::{ChangeBlame, WatchedSandbox, add_to_notes};
use super::entries::{EntryInspection, holder_of};
use super::named_files::{NamedFiles, link_targets};
use super::repositories::{RepositoryInspection, WatchedConfig, WatchedRepositories};
use crate::project::files::{self, FileTree};

/// How far a file's time can lag behind the clock.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// How one inspection treats what it finds.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::project) enum InspectionKind {
    Usual,
    /// The inspection looks into every build folder too.
    Complete,
    /// Every change counts as the user's.
    Trusting,
}

impl ProjectWatch {
    /// Sets aside what a sandbox may have written since the last inspection, and tells the busy sandboxes.
    pub fn inspect(&mut self, kind: InspectionKind) {
        let targets = link_targets(&self.entries);
        let mut suspects = self.find_suspects(kind);
        let mut notes = self.set_aside(&suspects);
        // A new link makes its target a guarded file, which must be read while it is still the user's.
        if link_targets(&self.entries) != targets {
            suspects = self.find_suspects(kind);
            notes.extend(self.set_aside(&suspects));
        }
        let is_any_busy = self.sandboxes.values().any(|sandbox| sandbox.is_busy);
        for note in notes {
            tracing::warn!("{note}");
            let told = self.sandboxes.values_mut().filter(|sandbox| sandbox.is_busy || !is_any_busy);
            told.for_each(|sandbox| sandbox.add_note(note.clone()));
            add_to_notes(&mut self.user_notices, note);
        }
    }

    /// Returns the files to set aside, and records the project as it will be after that.
    fn find_suspects(&mut self, kind: InspectionKind) -> Vec<SuspectFile> {
        self.sandboxes.values_mut().for_each(WatchedSandbox::forget_lost_guards);
        let mut roots = Vec::from_iter(self.sandboxes.values().flat_map(|sandbox| &sandbox.roots));
        roots.sort();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        let started = SystemTime::now();
        let (findings, is_complete) = self.scanner.scan(&roots, kind == InspectionKind::Complete);
        let busy = self.sandboxes.values().filter(|sandbox| sandbox.is_busy && kind != InspectionKind::Trusting);
        let blame = ChangeBlame { busy: busy.collect(), unscanned: self.unscanned.clone() };

        let (earlier, now) = (&self.repositories, WatchedRepositories::default());
        let mut inspection = RepositoryInspection { earlier, blame: &blame, roots: &roots, now, suspects: Vec::new() };
        inspection.inspect(&findings);
        let RepositoryInspection { now: repositories, mut suspects, .. } = inspection;

        let named = NamedFiles::find(&findings, &repositories, &self.entries, &self.user);
        let is_in_project = |path: &&PathBuf| roots.iter().any(|root| path.starts_with(root) && path != root);
        let mut entries = BTreeMap::<PathBuf, FileTree>::new();
        for entry in outermost(findings.entries.iter().chain(named.paths.iter().filter(is_in_project))) {
            let (none, is_at_top) = (FileTree::new(), self.is_top(holder_of(entry)));
            let earlier = self.entries.get(entry).unwrap_or(&none);
            let inspection = EntryInspection { entry, is_at_top, earlier, blame: &blame };
            entries.insert(entry.clone(), inspection.inspect(&mut self.known, &mut suspects));
        }

        let is_users = |path: &&PathBuf| {
            let is_new =
                self.entries.get(*path).is_none_or(FileTree::is_empty) && !self.findings.git_folders.contains(path);
            self.users_paths.contains(*path) || is_new && files::is_present(path) && !blame.suspects(path)
        };
        self.users_paths = entries.keys().chain(&findings.git_folders).filter(is_users).cloned().collect();
        if is_complete {
            self.unscanned = None;
        } else if !blame.busy.is_empty() {
            self.unscanned = Some(self.unscanned.as_ref().map_or(self.last_inspection, |time| *time.start())..=started);
        }
        self.last_inspection = started - CLOCK_TICK;
        self.included = self.included_configs(named.included, &entries);
        self.entries = entries;
        self.repositories = repositories;
        self.findings = findings;
        suspects
    }

    fn included_configs(
        &self,
        paths: BTreeSet<PathBuf>,
        entries: &BTreeMap<PathBuf, FileTree>,
    ) -> BTreeMap<PathBuf, WatchedConfig> {
        let configs = paths.into_iter().filter_map(|path| {
            let (version, _) = entries.values().find_map(|tree| tree.get(&path))?;
            let unchanged = self.included.get(&path).filter(|config| config.version == *version).cloned();
            let config = unchanged.unwrap_or_else(|| WatchedConfig::new(&path, version.clone()));
            Some((path, config))
        });
        configs.collect()
    }
}

/// Leaves out the entries that are read as part of another, as `.husky/_` is.
fn outermost<'a>(entries: impl Iterator<Item = &'a PathBuf>) -> Vec<&'a PathBuf> {
    let all = BTreeSet::from_iter(entries);
    let is_inner = |entry: &PathBuf| {
        let worktrees = PathBuf::from_iter(HOST_WORKTREES);
        let mut above = entry.ancestors().skip(1).take_while(|folder| !folder.ends_with(&worktrees));
        above.any(|folder| all.contains(&folder.to_owned()))
    };
    all.iter().copied().filter(|entry| !is_inner(entry)).collect()
}
