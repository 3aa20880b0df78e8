//! Lists what differs between two snapshots, for a person to read. Git's own files are summed up as moved refs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use trainstop_core::values::restored_files::is_placeholder;

use crate::error::SnapshotError;
use crate::objects::{ObjectStore, SnapshotId};
use crate::refs::{MovedRef, moved_refs};
use crate::tree::{EntryKind, TreeEntry, differences, listing_of, read_tree, root_named};

/// The most files, and the most refs, that are listed.
const MAX_LISTED: usize = 1000;
/// The entries of a git folder that change with nearly every command of git's, and tell a person nothing.
const GIT_BOOKKEEPING: [&str; 10] = [
    "AUTO_MERGE",
    "COMMIT_EDITMSG",
    "branches",
    "description",
    "info",
    "logs",
    "objects",
    "packed-refs",
    "refs",
    "rr-cache",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProjectChanges {
    /// The first thousand files that differ. A folder is listed only if it is empty, or if its permissions differ.
    pub files: Vec<FileChange>,
    pub file_count: usize,
    pub refs: Vec<MovedRef>,
    pub ref_count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: PathBuf,
    pub kind: FileChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileChangeKind {
    Added,
    Changed,
    Removed,
}

/// Compares two snapshots. Only the paths for which `is_listed` is true are listed and counted.
pub(crate) fn compare(
    objects: &ObjectStore,
    [from, to]: [SnapshotId; 2],
    is_listed: &dyn Fn(&Path) -> bool,
) -> Result<ProjectChanges, SnapshotError> {
    let mut comparison = SnapshotComparison { objects, is_listed, changes: ProjectChanges::default() };
    for (name, from, to) in differences(&read_tree(objects, from)?, &read_tree(objects, to)?) {
        comparison.entry(&root_named(name), from, to)?;
    }
    Ok(comparison.changes)
}

struct SnapshotComparison<'a> {
    objects: &'a ObjectStore,
    is_listed: &'a dyn Fn(&Path) -> bool,
    changes: ProjectChanges,
}

impl SnapshotComparison<'_> {
    fn entry(&mut self, path: &Path, from: Option<TreeEntry>, to: Option<TreeEntry>) -> Result<(), SnapshotError> {
        let is = |entry: Option<TreeEntry>, kind| entry.is_some_and(|entry| entry.kind == kind);
        if is(from, EntryKind::LeftOut) || is(to, EntryKind::LeftOut) {
            self.add(path, from, to);
            return Ok(());
        }
        let (before, after) = (listing_of(self.objects, from)?, listing_of(self.objects, to)?);
        let is_itself_listed = |entry: &TreeEntry| {
            !entry.is_folder()
                || entry.kind != EntryKind::BuildFolder
                    && before.is_empty()
                    && after.is_empty()
                    && !is_placeholder(path)
        };
        match from.zip(to).filter(|(from, to)| from.is_folder() && to.is_folder()) {
            // A folder that has grown too large to keep, or shrunk again, may have changed in any way.
            Some((one, other))
                if one.kind != other.kind && [one.kind, other.kind].contains(&EntryKind::OutputFolder) =>
            {
                self.add(path, from, to);
            }
            Some((one, other)) if one.permissions == other.permissions => {}
            Some(_) => self.add(path, from, to),
            None => self.add(path, from.filter(is_itself_listed), to.filter(is_itself_listed)),
        }

        let is_git = is(from, EntryKind::GitFolder) || is(to, EntryKind::GitFolder);
        if is_git {
            let moved = moved_refs(self.objects, path, [&before, &after])?;
            self.changes.ref_count += moved.len();
            self.changes.refs.extend(moved.into_iter().take(MAX_LISTED - self.changes.refs.len()));
        }
        // If only one side is a build folder, a name that it lacks may simply not have been kept.
        let is_unknown = |side, other, entry: Option<TreeEntry>| {
            entry.is_none()
                && is(side, EntryKind::BuildFolder)
                && (is(other, EntryKind::Folder) || is(other, EntryKind::OutputFolder))
        };
        for (name, old, new) in differences(&before, &after) {
            if is_git && name == "logs" {
                self.stashes(path, old, new)?;
            } else if !(is_git && is_bookkeeping(name) || is_unknown(from, to, old) || is_unknown(to, from, new)) {
                self.entry(&path.join(name), old, new)?;
            }
        }
        Ok(())
    }

    /// Lists the reflog that holds git's stashes, because dropping an older stash moves no ref.
    fn stashes(&mut self, git: &Path, from: Option<TreeEntry>, to: Option<TreeEntry>) -> Result<(), SnapshotError> {
        let stash_log = |logs| {
            let child =
                |folder, name| Ok::<_, SnapshotError>(listing_of(self.objects, folder)?.remove(OsStr::new(name)));
            child(child(logs, "refs")?, "stash")
        };
        let (from, to) = (stash_log(from)?, stash_log(to)?);
        self.add(&git.join("logs/refs/stash"), from, to);
        Ok(())
    }

    fn add(&mut self, path: &Path, from: Option<TreeEntry>, to: Option<TreeEntry>) {
        let kind = match (from, to) {
            _ if from == to || !(self.is_listed)(path) => return,
            (None, _) => FileChangeKind::Added,
            (_, None) => FileChangeKind::Removed,
            (Some(_), Some(_)) => FileChangeKind::Changed,
        };
        self.changes.file_count += 1;
        if self.changes.files.len() < MAX_LISTED {
            self.changes.files.push(FileChange { path: path.to_owned(), kind });
        }
    }
}

fn is_bookkeeping(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b"HEAD") || GIT_BOOKKEEPING.iter().any(|known| name == *known)
}
