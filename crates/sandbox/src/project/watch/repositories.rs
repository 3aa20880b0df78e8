//! Inspects what git itself would run in each repository of a project: its config, a rebase that is under way, and the
//! files and links that would make git use another folder, which no inspection covers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use trainstop_core::values::git_settings::{is_harmless_setting, runs_a_program};
use trainstop_core::values::guarded_files::is_guarded;

use super::aside::{SuspectFile, SuspectRemedy};
use super::blame::ChangeBlame;
use super::scan::ScanFindings;
use crate::project::files::{self, FileContents, FolderIdentity, normalized};
use crate::project::git_config::{self, GitSetting};
use crate::project::secrets::public_git_setting;

pub(super) const CONFIG_NAMES: [&str; 2] = ["config", "config.worktree"];
const REBASE_TODO: &str = "rebase-merge/git-rebase-todo";
/// The files that name a merge strategy. Git runs `git-merge-NAME`, which is a relative path if the name has a slash.
const STRATEGY_FILES: [&str; 2] = ["rebase-merge/strategy", "sequencer/opts"];

/// The state of git's files after the last inspection.
#[derive(Default)]
pub(in crate::project) struct WatchedRepositories {
    pub configs: BTreeMap<PathBuf, WatchedConfig>,
    /// The other files, each with the real path that it led to.
    others: BTreeMap<PathBuf, (FileContents, Option<PathBuf>)>,
}

#[derive(Clone)]
pub(in crate::project) struct WatchedConfig {
    pub version: FileContents,
    pub settings: Vec<GitSetting>,
    pub has_secret: bool,
    folder: Option<FolderIdentity>,
}

pub(super) struct RepositoryInspection<'a> {
    pub earlier: &'a WatchedRepositories,
    pub blame: &'a ChangeBlame<'a>,
    pub roots: &'a [&'a PathBuf],
    pub now: WatchedRepositories,
    pub suspects: Vec<SuspectFile>,
}

impl WatchedConfig {
    pub fn new(path: &Path, version: FileContents) -> Self {
        let settings = version.text().and_then(|text| git_config::parse(&text)).unwrap_or_default();
        let is_secret = |GitSetting { key, value, .. }: &GitSetting| {
            let is_only_a_helper = key.starts_with("credential.") && !value.starts_with('!');
            !is_only_a_helper
                && public_git_setting(key, value).is_none_or(|public| (&public.0, &public.1) != (key, value))
        };
        let has_secret = settings.iter().any(is_secret);
        Self { version, settings, has_secret, folder: path.parent().and_then(files::identity) }
    }
}

impl RepositoryInspection<'_> {
    pub fn inspect(&mut self, findings: &ScanFindings) {
        let git_folders = BTreeSet::from_iter(findings.git_folders.iter().map(PathBuf::as_path));
        for folder in &findings.git_folders {
            for name in CONFIG_NAMES {
                self.inspect_config(folder.join(name));
            }
            // Only a worktree's record has a `commondir`, and that names the repository which holds the record.
            let holder = folder.parent().filter(|records| records.ends_with("worktrees")).and_then(Path::parent);
            self.inspect_pointer(folder.join("commondir"), "", |target| {
                Some(target) == holder && git_folders.contains(target)
            });
            self.inspect_rebase(folder);
        }
        let roots = self.roots;
        for pointer in &findings.pointers {
            self.inspect_pointer(pointer.clone(), "gitdir: ", |target| {
                roots.iter().any(|root| target.starts_with(root))
            });
        }
        // Git writes through a link, as it does to `COMMIT_EDITMSG`. Hooks and configs have their own inspections.
        let is_inspected = |link: &&PathBuf| {
            let is_hooks =
                |path: &Path| path.ends_with("hooks") && path.parent().is_some_and(|it| git_folders.contains(it));
            self.now.configs.contains_key(*link) || link.ancestors().any(is_hooks)
        };
        for link in Vec::from_iter(findings.links.iter().filter(|link| !is_inspected(link))) {
            self.inspect_pointer(link.clone(), "", |_| false);
        }
    }

    fn inspect_config(&mut self, path: PathBuf) {
        let Some(version) = files::read(&path) else { return };
        let at_path = self.earlier.configs.get(&path);
        if let Some(unchanged) = at_path.filter(|earlier| earlier.version == version) {
            self.now.configs.insert(path, unchanged.clone());
            return;
        }
        let mut config = WatchedConfig::new(&path, version);
        let is_moved = |(old, earlier): &(&PathBuf, &WatchedConfig)| {
            earlier.folder == config.folder && old.file_name() == path.file_name()
        };
        let earlier = at_path.or_else(|| self.earlier.configs.iter().find(is_moved).map(|(_, earlier)| earlier));
        let (is_suspect, could_have_raced) = (self.blame.suspects(&path), self.blame.could_have_raced(&path));
        let is_refused = |setting: &GitSetting| {
            let is_new = earlier.is_none_or(|earlier| !earlier.settings.iter().any(|old| old.is_same_as(setting)));
            let is_dangerous = match is_suspect {
                true => !is_harmless_setting(&setting.key, &setting.value),
                false => could_have_raced && runs_a_program(&setting.key, &setting.value),
            };
            is_new && is_dangerous && !self.is_submodules_worktree(&path, setting)
        };
        let text = config.version.text();
        let remedy = match text.as_ref().and_then(|text| git_config::without(text, is_refused)) {
            Some(cleaned) if Some(&cleaned) == text.as_ref() => None,
            Some(cleaned) => Some((FileContents::of_text(&cleaned), SuspectRemedy::Rewrite(cleaned))),
            None if !is_suspect => None,
            None => {
                let restored = earlier.map_or(FileContents::of_text(""), |earlier| earlier.version.clone());
                Some((restored.clone(), SuspectRemedy::Remove(vec![(path.clone(), restored)])))
            }
        };
        if let Some((remedied, remedy)) = remedy {
            self.suspects.push(SuspectFile { path: path.clone(), version: config.version, remedy });
            config = WatchedConfig::new(&path, remedied);
        }
        self.now.configs.insert(path, config);
    }

    /// Returns whether a setting is the one by which a submodule's repository names its folder in the project.
    fn is_submodules_worktree(&self, config: &Path, setting: &GitSetting) -> bool {
        let worktree = normalized(&config.with_file_name(&setting.value));
        setting.key == "core.worktree"
            && config.iter().any(|name| name == "modules")
            && self.roots.iter().any(|root| worktree.strip_prefix(root).is_ok_and(|rest| !is_guarded(rest)))
    }

    /// Inspects a link, or a file that names a path after `prefix`.
    fn inspect_pointer(&mut self, path: PathBuf, prefix: &str, is_allowed: impl Fn(&Path) -> bool) {
        if self.now.others.contains_key(&path) || self.suspects.iter().any(|suspect| suspect.path == path) {
            return;
        }
        let Some(version) = files::read(&path) else { return };
        let named = match &version {
            FileContents::Link(target) => Some(target.clone()),
            FileContents::Regular { bytes, .. } if bytes.is_empty() || !bytes.starts_with(prefix.as_bytes()) => return,
            other => {
                other.text().and_then(|text| Some(text.get(prefix.len()..)?.trim_end_matches(['\r', '\n']).into()))
            }
        };
        let named = named.zip(path.parent()).map(|(named, folder)| folder.join(named));
        let target = named.as_ref().and_then(|named| named.canonicalize().ok());
        // A path through a link, such as `/proc/self/cwd`, may lead elsewhere for git than it does for the gate.
        let is_direct = named.map(|named| normalized(&named)) == target;
        let earlier = self.earlier.others.get(&path);
        let is_unchanged =
            earlier.is_some_and(|(old, old_target)| *old == version && (target.is_none() || target == *old_target));
        // A guard keeps the file itself from changing, but not the folders on the way to its target.
        let is_redirected = earlier.is_some_and(|(old, _)| *old == version) && self.blame.could_have_raced(&path);
        let is_users = is_unchanged || !is_redirected && !self.blame.suspects(&path);
        if is_users || is_direct && target.as_deref().is_some_and(is_allowed) {
            let target = target.or_else(|| earlier.and_then(|(_, old_target)| old_target.clone()));
            self.now.others.insert(path, (version, target));
            return;
        }
        let restored = earlier.filter(|(old, _)| *old != version);
        self.now.others.extend(restored.map(|restored| (path.clone(), restored.clone())));
        let remedy = SuspectRemedy::Remove(Vec::from_iter(restored.map(|(old, _)| (path.clone(), old.clone()))));
        self.suspects.push(SuspectFile { path, version, remedy });
    }

    /// Takes the new lines that run a program out of the files of a rebase or a cherry-pick that has stopped.
    fn inspect_rebase(&mut self, folder: &Path) {
        for name in STRATEGY_FILES.into_iter().chain([REBASE_TODO]) {
            let path = folder.join(name);
            let Some(version) = files::read(&path) else { continue };
            let earlier = self.earlier.others.get(&path);
            if !self.blame.suspects(&path) {
                self.now.others.insert(path, (version, None));
                continue;
            }
            self.now.others.extend(earlier.map(|earlier| (path.clone(), earlier.clone())));
            // `git rebase --exec` may be running its lines at this moment, which it does inside the sandbox.
            if self.blame.is_command_running() {
                continue;
            }
            let users_text = earlier.and_then(|(old, _)| old.text()).unwrap_or_default();
            let is_refused = |line: &str| {
                let first_word = line.split_whitespace().next().unwrap_or_default();
                let runs = if name == REBASE_TODO {
                    first_word == "x" || first_word.starts_with("exec")
                } else {
                    line.contains('/')
                };
                runs && !users_text.lines().any(|old| old == line)
            };
            // With `break` in its place, the rebase stops where the program would have run, and does not seem to pass.
            let replacement = if name == REBASE_TODO { "break\n" } else { "" };
            let remedy = match version.text() {
                Some(text) if !text.lines().any(is_refused) => continue,
                Some(text) => SuspectRemedy::Rewrite(String::from_iter(
                    text.lines()
                        .map(|line| if is_refused(line) { replacement.to_owned() } else { format!("{line}\n") }),
                )),
                None => SuspectRemedy::Remove(Vec::new()),
            };
            self.suspects.push(SuspectFile { path, version, remedy });
        }
    }
}
