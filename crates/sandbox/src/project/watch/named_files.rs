//! Finds the files that are guarded because of where git's settings or the user's links point, and not by their names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::repositories::WatchedRepositories;
use super::scan::ScanFindings;
use crate::project::files::{self, FileContents, FileTree, normalized};
use crate::project::find::git_folder_named_in;
use crate::project::git_config::{self, GitSetting};

const MAX_INCLUDED_FILES: usize = 32;
/// The hooks that are guarded if `core.hooksPath` names the top of a working tree, which cannot be guarded whole.
const COMMON_HOOKS: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change \
    post-merge post-rewrite pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase \
    prepare-commit-msg reference-transaction";

/// What the user's own git settings say for all their repositories.
#[derive(Clone, Default)]
pub(in crate::project) struct UserGitPaths {
    pub home: PathBuf,
    pub hooks_path: Option<String>,
}

#[derive(Default)]
pub(super) struct NamedFiles {
    pub paths: BTreeSet<PathBuf>,
    /// Those of the paths that are included config files.
    pub included: BTreeSet<PathBuf>,
}

impl NamedFiles {
    pub fn find(
        findings: &ScanFindings,
        repositories: &WatchedRepositories,
        entries: &BTreeMap<PathBuf, FileTree>,
        user: &UserGitPaths,
    ) -> Self {
        let mut named = Self::default();
        for folder in findings.git_folders.iter().filter(|folder| !is_worktree_record(folder)) {
            named.paths.extend(["hooks", "info/attributes"].map(|name| folder.join(name)));
        }
        let mut hooks_paths = BTreeMap::<&Path, Vec<String>>::new();
        for (path, config) in &repositories.configs {
            let found = hooks_paths.entry(path.parent().unwrap_or(path)).or_default();
            named.follow_includes(path, &config.settings, user, found);
        }
        let with_own_folder = findings.git_folders.iter().filter(|folder| folder.ends_with(".git"));
        let with_own_folder = with_own_folder.filter_map(|folder| Some((folder.parent()?, folder.clone())));
        let with_pointer =
            findings.pointers.iter().filter_map(|file| Some((file.parent()?, git_folder_named_in(file.parent()?)?)));
        for (top, git_folder) in with_own_folder.chain(with_pointer) {
            let repository = git_folder.ancestors().nth(2).filter(|_| is_worktree_record(&git_folder));
            let own = repository.into_iter().chain([&*git_folder]).filter_map(|it| hooks_paths.get(it)).flatten();
            for hooks in own.chain(&user.hooks_path).map(|value| user.resolve(top, value)) {
                if hooks == top {
                    named.paths.extend(COMMON_HOOKS.split_whitespace().map(|name| top.join(name)));
                } else if !top.starts_with(&hooks) {
                    named.paths.insert(hooks);
                }
            }
        }
        named.paths.extend(link_targets(entries));
        named
    }

    /// Adds the files that a config includes, and collects each `core.hooksPath` in them all.
    fn follow_includes(&mut self, file: &Path, settings: &[GitSetting], user: &UserGitPaths, hooks: &mut Vec<String>) {
        for GitSetting { key, value, .. } in settings {
            if key == "core.hookspath" {
                hooks.push(value.clone());
            }
            if key == "include.path" || key.starts_with("includeif.") && key.ends_with(".path") {
                let included = user.resolve(file.parent().unwrap_or(file), value);
                if self.included.len() < MAX_INCLUDED_FILES && self.included.insert(included.clone()) {
                    let settings = files::read(&included).and_then(|version| git_config::parse(&version.text()?));
                    self.follow_includes(&included, &settings.unwrap_or_default(), user, hooks);
                    self.paths.insert(included);
                }
            }
        }
    }
}

impl UserGitPaths {
    fn resolve(&self, folder: &Path, value: &str) -> PathBuf {
        normalized(&value.strip_prefix("~/").map_or_else(|| folder.join(value), |rest| self.home.join(rest)))
    }
}

/// Returns where the guarded links point. A hook is often a link to a script in the project, and so may `.envrc` be.
pub(super) fn link_targets(entries: &BTreeMap<PathBuf, FileTree>) -> Vec<PathBuf> {
    let files = entries.iter().flat_map(|(entry, tree)| {
        let is_hooks = entry.ends_with("hooks") || entry.ends_with(".husky");
        tree.iter().filter(move |(path, _)| is_hooks || *path == entry)
    });
    let targets = files.filter_map(|(link, (version, _))| match version {
        FileContents::Link(target) => Some(normalized(&link.with_file_name(target))).filter(|it| !link.starts_with(it)),
        _ => None,
    });
    targets.collect()
}

fn is_worktree_record(git_folder: &Path) -> bool {
    git_folder.parent().is_some_and(|records| records.ends_with("worktrees"))
        && files::is_present(&git_folder.join("commondir"))
}
