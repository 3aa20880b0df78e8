//! Chooses the paths that get a mount. A mount point cannot be removed from inside the sandbox, so the agent's own
//! clones and worktrees get none, and neither does a tracked file, which `git checkout` must be able to replace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use trainstop_core::values::guarded_files::HOST_WORKTREES;

use super::ProjectWatch;
use super::entries::holder_of;
use super::repositories::CONFIG_NAMES;
use crate::project::files::{self, FileContents, is_present, is_real_folder};
use crate::project::find::{Project, worktrees_in};
use crate::project::guards::GuardKind;

/// Any further guarded files are only inspected.
const MAX_ENTRY_MOUNTS: usize = 200;

impl ProjectWatch {
    /// Returns the guards that a sandbox of `project` needs now. `number_of` gives the number of a path's private copy.
    pub fn guards(&self, project: &Project, mut number_of: impl FnMut(&Path) -> usize) -> BTreeMap<PathBuf, GuardKind> {
        let mut guards = BTreeMap::new();
        let mut configs = Vec::from_iter(self.secret_configs().filter(|path| project.contains(path)).cloned());
        if let Some(main) = project.git_folder() {
            let modules = self.findings.git_folders.iter().filter(|it| it.starts_with(main.join("modules")));
            for folder in modules.filter(|folder| self.users_paths.contains(*folder)).chain([&main]) {
                guards.insert(folder.clone(), GuardKind::Pinned);
                guards.extend(["hooks", "info/attributes"].map(|name| (folder.join(name), GuardKind::ReadOnly)));
                configs.extend(CONFIG_NAMES.map(|name| folder.join(name)));
            }
            for (record, worktree) in worktrees_in(&main.join("worktrees")) {
                match worktree {
                    // `git worktree prune` would take a worktree that the sandbox cannot see for a deleted one.
                    Some(unseen) if !project.contains(&unseen) && !project.is_also_writable(&unseen) => {
                        guards.insert(record, GuardKind::ReadOnly);
                    }
                    Some(worktree) if self.is_top(&worktree) => {
                        guards.extend(["commondir", "gitdir"].map(|name| (record.join(name), GuardKind::ReadOnly)));
                        configs.push(record.join("config.worktree"));
                        guards.insert(record, GuardKind::Pinned);
                    }
                    _ => {}
                }
            }
        }
        // The `.git` of the starting folder's submodule or worktree decides what the next conversation's project is.
        let pointers = self.findings.pointers.iter().filter(|file| file.parent().is_some_and(|it| self.is_top(it)));
        guards.extend(pointers.map(|file| (file.clone(), GuardKind::ReadOnly)));

        let entries =
            self.entries.iter().filter(|(entry, _)| project.contains(entry) && self.is_in_own_checkout(entry));
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(entry, _)| !self.is_top(holder_of(entry)));
        for (entry, tree) in entries.into_iter().take(MAX_ENTRY_MOUNTS) {
            let is_large = tree
                .values()
                .any(|(version, _)| matches!(version, FileContents::LargeFolder | FileContents::Unreadable(_)));
            let kind = if is_real_folder(entry) && self.is_top(holder_of(entry)) && !is_large {
                GuardKind::FolderCopy(number_of(entry))
            } else if is_large || self.users_paths.contains(entry) && !self.is_tracked(entry) {
                GuardKind::ReadOnly
            } else {
                continue;
            };
            guards.entry(entry.clone()).or_insert(kind);
            if entry.ends_with(HOST_WORKTREES[0]) && is_real_folder(&entry.join(HOST_WORKTREES[1])) {
                guards.insert(entry.join(HOST_WORKTREES[1]), GuardKind::Exempt);
            }
        }
        for path in configs {
            let is_file = self.config(&path).is_some_and(|config| config.version.text().is_some());
            let kind = if is_file { GuardKind::ConfigCopy(number_of(&path)) } else { GuardKind::ReadOnly };
            guards.insert(path, kind);
        }
        guards.retain(|path, _| is_present(path));
        guards
    }

    /// Makes the empty folders that must exist in order to be guarded. Git does not show an empty folder.
    ///
    /// Claude Code runs the hooks in a new settings file at once, so an inspection would come too late for its folder.
    pub fn make_placeholders(&mut self, project: &Project) {
        let in_use = project.checkout.iter().chain([&project.start]).filter(|folder| project.contains(folder));
        let existing = project.roots().into_iter().map(|root| root.join(HOST_WORKTREES[0])).filter(|it| is_present(it));
        for folder in in_use.map(|folder| folder.join(HOST_WORKTREES[0])).chain(existing) {
            for folder in [folder.clone(), folder.join(HOST_WORKTREES[1])] {
                let is_possible = folder.parent().is_some_and(is_real_folder);
                if is_possible && !is_present(&folder) && files::make_folders(&folder).is_ok() {
                    self.placeholders.insert(folder);
                    self.save_placeholders();
                }
            }
        }
        if let Some(hooks) = project.git_folder().map(|folder| folder.join("hooks")).filter(|it| !is_present(it)) {
            let _ = files::make_folders(&hooks);
        }
    }

    /// Returns whether a path belongs to one of the project's own working trees, and not to a repository inside one.
    fn is_in_own_checkout(&self, path: &Path) -> bool {
        let is_checkout = |folder: &&Path| self.is_top(folder) || is_present(&folder.join(".git"));
        let is_in_module = path.iter().any(|name| name == ".git") && path.iter().any(|name| name == "modules");
        !is_in_module && path.ancestors().skip(1).find(is_checkout).is_some_and(|checkout| self.is_top(checkout))
    }

    fn is_tracked(&self, entry: &Path) -> bool {
        let checkout = entry.ancestors().skip(1).find(|folder| is_present(&folder.join(".git")));
        let name = checkout.and_then(|checkout| entry.strip_prefix(checkout).ok());
        name.is_some_and(|name| self.tracked.iter().any(|tracked| tracked.starts_with(name)))
    }
}
