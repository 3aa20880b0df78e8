//! Inspects one guarded file or folder, which this module calls an entry.

use std::path::Path;

use rustix::fs::FileType;
use trainstop_core::values::guarded_files::{GUARDED_PATHS, HOST_WORKTREES};

use super::aside::{SuspectFile, SuspectRemedy};
use super::blame::ChangeBlame;
use super::versions::{KnownVersions, VersionName};
use crate::project::files::{self, FileContents, FileTree};

pub(super) struct EntryInspection<'a> {
    pub entry: &'a Path,
    pub is_at_top: bool,
    pub earlier: &'a FileTree,
    pub blame: &'a ChangeBlame<'a>,
}

impl EntryInspection<'_> {
    /// Returns the entry's files as they are once the suspects have been set aside.
    pub fn inspect(&self, known: &mut KnownVersions, suspects: &mut Vec<SuspectFile>) -> FileTree {
        let mut accepted = FileTree::new();
        for (path, (version, stamp)) in read_entry(self.entry, self.earlier) {
            let earlier = self.earlier.get(&path).map(|(earlier, _)| earlier);
            let name = VersionName { name: name_in_entry(self.entry, &path), is_at_top: self.is_at_top };
            if earlier != Some(&version) && !known.contains(name, Some(&version)) {
                if self.blame.suspects(&path) {
                    let replaced = self.earlier.iter().filter(|(old, _)| old.starts_with(&path));
                    let replaced = Vec::from_iter(replaced.map(|(old, (version, _))| (old.clone(), version.clone())));
                    accepted.extend(replaced.iter().map(|(old, version)| (old.clone(), (version.clone(), None))));
                    // An empty file runs nothing, and git may be about to fill it.
                    let is_empty = matches!(&version, FileContents::Regular { bytes, .. } if bytes.is_empty());
                    if !(is_empty && (replaced.is_empty() || self.blame.is_command_running())) {
                        suspects.push(SuspectFile { path, version, remedy: SuspectRemedy::Remove(replaced) });
                    }
                    continue;
                }
                known.learn(name, Some(&version));
            }
            accepted.insert(path, (version, stamp));
        }
        accepted
    }
}

/// Reads an entry, without git's sample hooks and the worktrees that Claude Code keeps in its folder.
fn read_entry(entry: &Path, earlier: &FileTree) -> FileTree {
    let is_hooks = entry.ends_with("hooks");
    let worktrees = entry.ends_with(HOST_WORKTREES[0]).then(|| entry.join(HOST_WORKTREES[1]));
    files::read_tree(entry, earlier, |path, kind| match kind {
        FileType::Directory => worktrees.as_deref() == Some(path),
        _ => is_hooks && path.extension().is_some_and(|extension| extension == "sample"),
    })
}

/// Returns the folder in which an entry's guarded name starts, such as the project's root for `.github/hooks`.
pub(super) fn holder_of(entry: &Path) -> &Path {
    let has_two_parts = GUARDED_PATHS.iter().any(|guarded| guarded.contains('/') && entry.ends_with(guarded));
    entry.ancestors().nth(if has_two_parts { 2 } else { 1 }).unwrap_or(entry)
}

pub(in crate::project) fn name_in_entry<'a>(entry: &Path, path: &'a Path) -> &'a Path {
    path.strip_prefix(holder_of(entry)).unwrap_or(path)
}
