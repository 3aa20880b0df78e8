//! Works out what a restore has to change, from a snapshot of the project as it is and the snapshot to restore.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::RawMode;

use crate::error::SnapshotError;
use crate::objects::{ObjectStore, SnapshotId};
use crate::tracked::WantedPaths;
use crate::tree::{EntryKind, FolderListing, TreeEntry, differences, listing_of, read_tree, root_named};

/// What is added to the name of a guarded file that comes back in a form which nothing runs.
const INERT_SUFFIX: &str = ".restored";
const MAX_GUARDED_BYTES: u64 = 1 << 20;

/// Tells a restore which files run later outside the sandbox.
pub trait RestoreRules {
    /// Classifies a file or a link. `git_folder` is the nearest folder above it that git could take for a repository.
    fn guard_of(&self, path: &Path, git_folder: Option<&Path>) -> FileGuard;

    /// Returns whether a [`FileGuard::Suspect`] file with this content runs nothing.
    fn is_harmless(&self, path: &Path, content: &[u8]) -> bool;
}

/// How a restore treats a file. A guarded file that exists is never overwritten, since it may hold the user's own change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileGuard {
    Ordinary,
    /// No agent can have written the file. It is never removed, and it comes back only if its whole folder was lost.
    UsersOwn,
    /// An agent may have written the file. It is removed only with its folder. Unless it is harmless, it comes back
    /// under another name.
    Suspect,
}

/// A path that a restore does not make exactly what it was, or at which it does something more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestoreNote {
    pub path: PathBuf,
    pub kind: RestoreNoteKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RestoreNoteKind {
    /// The file runs outside the sandbox, so it stays as it is now.
    Guarded,
    /// The file would run outside the sandbox, so it comes back at this other path.
    Inert(PathBuf),
    /// The snapshot left the path out, and it is now gone.
    NeverKept,
    /// The path is newer than the snapshot, but it is too large to keep, so it is not removed.
    TooLargeToRemove,
    /// What was at the path could not be kept in a snapshot, so it was moved to this other path.
    MovedAside(PathBuf),
    /// The path could not be restored, for this reason.
    Failed(String),
}

pub(crate) enum RestoreOperation {
    /// Writes a file or a link. `replaces` is what the project's last snapshot has there.
    Write {
        entry: TreeEntry,
        replaces: Option<SnapshotId>,
    },
    Remove(SnapshotId),
    MakeFolder,
    /// Removes a folder if it is empty.
    RemoveFolder,
    SetFolderPermissions(RawMode),
}

#[derive(Default)]
pub(crate) struct RestorePlan {
    /// What to do, in order.
    pub operations: Vec<(PathBuf, RestoreOperation)>,
    pub notes: Vec<RestoreNote>,
    /// The files to be written in build folders, where the last snapshot may have missed what they replace.
    pub unseen: WantedPaths,
}

/// What the folders above an entry mean for it.
#[derive(Clone, Copy, Default)]
struct PlanPlace<'a> {
    git_folder: Option<&'a Path>,
    /// Whether the entry's folder is now missing or empty.
    is_lost: bool,
    /// Whether the entry's folder is to be removed.
    is_doomed: bool,
    /// Whether the entry stays even if the snapshot lacks it.
    keeps_extras: bool,
    is_in_build_folder: bool,
}

struct RestorePlanner<'a> {
    objects: &'a ObjectStore,
    rules: &'a dyn RestoreRules,
    plan: RestorePlan,
}

pub(crate) fn plan_restore(
    objects: &ObjectStore,
    [now, then]: [SnapshotId; 2],
    rules: &dyn RestoreRules,
) -> Result<RestorePlan, SnapshotError> {
    let mut planner = RestorePlanner { objects, rules, plan: RestorePlan::default() };
    for (name, now, then) in differences(&read_tree(objects, now)?, &read_tree(objects, then)?) {
        planner.entry(&root_named(name), now, then, PlanPlace { keeps_extras: true, ..PlanPlace::default() })?;
    }
    Ok(planner.plan)
}

impl RestorePlanner<'_> {
    fn entry(
        &mut self,
        path: &Path,
        now: Option<TreeEntry>,
        then: Option<TreeEntry>,
        place: PlanPlace<'_>,
    ) -> Result<(), SnapshotError> {
        match (now, then) {
            (_, None) if place.keeps_extras => {}
            (None, Some(then)) if then.kind == EntryKind::LeftOut => self.note(path, RestoreNoteKind::NeverKept),
            (Some(_), Some(then)) if then.kind == EntryKind::LeftOut => {}
            (Some(now), None) if now.kind == EntryKind::LeftOut => self.note(path, RestoreNoteKind::TooLargeToRemove),
            (Some(now), None) if now.is_folder() => self.folder(path, Some(now), None, place)?,
            (_, Some(then)) if then.is_folder() => self.folder(path, now, Some(then), place)?,
            _ => self.file(path, now, then, place)?,
        }
        Ok(())
    }

    /// Plans for a path that the snapshot has as a folder, or that is a folder now and must go.
    fn folder(
        &mut self,
        path: &Path,
        now: Option<TreeEntry>,
        then: Option<TreeEntry>,
        above: PlanPlace<'_>,
    ) -> Result<(), SnapshotError> {
        let (present, past) = (listing_of(self.objects, now)?, listing_of(self.objects, then)?);
        let is = |entry: Option<TreeEntry>, kind| entry.is_some_and(|entry| entry.kind == kind);
        let is_folder_now = now.is_some_and(|now| now.is_folder());
        if is(then, EntryKind::BuildFolder) && past.is_empty() && !is(now, EntryKind::BuildFolder) {
            return Ok(());
        }
        if !is_folder_now {
            if now.is_some() && self.rules.guard_of(path, above.git_folder) != FileGuard::Ordinary {
                self.note(path, RestoreNoteKind::Guarded);
                return Ok(());
            }
            let file = now.filter(|now| now.kind != EntryKind::LeftOut);
            self.plan.operations.extend(file.map(|file| (path.to_owned(), RestoreOperation::Remove(file.id))));
            self.push(path, RestoreOperation::MakeFolder);
        }

        let is_git = is(now, EntryKind::GitFolder) || is(then, EntryKind::GitFolder);
        let is_git = is_git || looks_like_git_folder(&present) || looks_like_git_folder(&past);
        // Git's objects are only ever added. A later pack may be the only copy of an old object that was too large to keep.
        let holds_objects = above.git_folder.is_some_and(|git| {
            let objects = git.join("objects");
            path.starts_with(&objects) && !path.starts_with(objects.join("info"))
        });
        let place = PlanPlace {
            git_folder: if is_git { Some(path) } else { above.git_folder },
            is_lost: present.is_empty(),
            is_doomed: then.is_none(),
            keeps_extras: is(then, EntryKind::BuildFolder) || holds_objects && then.is_some(),
            is_in_build_folder: is(now, EntryKind::BuildFolder) || above.is_in_build_folder && now.is_none(),
        };
        for (name, now, then) in differences(&present, &past) {
            self.entry(&path.join(name), now, then, place)?;
        }
        match then {
            None if is(now, EntryKind::BuildFolder) && present.is_empty() => {}
            None => self.push(path, RestoreOperation::RemoveFolder),
            Some(then) if is_folder_now && now.is_some_and(|now| now.permissions == then.permissions) => {}
            Some(then) => self.push(path, RestoreOperation::SetFolderPermissions(then.permissions)),
        }
        Ok(())
    }

    /// Plans for a path that the snapshot has as a file or a link, or that is one now and must go.
    fn file(
        &mut self,
        path: &Path,
        now: Option<TreeEntry>,
        then: Option<TreeEntry>,
        place: PlanPlace<'_>,
    ) -> Result<(), SnapshotError> {
        match (self.rules.guard_of(path, place.git_folder), now, then) {
            // A lock that git held when the snapshot was taken would stop every later command of git's.
            (_, None, Some(_)) if is_git_lock(path, place) => {}
            (FileGuard::Ordinary, _, Some(then)) => {
                if now.is_some_and(|now| now.is_folder()) {
                    self.folder(path, now, None, place)?;
                }
                self.write(path, then, now.map(|now| now.id), place);
            }
            (FileGuard::Ordinary, Some(now), None) => self.push(path, RestoreOperation::Remove(now.id)),
            (FileGuard::Suspect, Some(now), None) if place.is_doomed => {
                self.push(path, RestoreOperation::Remove(now.id))
            }
            (FileGuard::UsersOwn, None, Some(then)) if place.is_lost => self.write(path, then, None, place),
            (FileGuard::Suspect, None, Some(then)) if then.kind == EntryKind::File => {
                let content = self.objects.read(then.id, MAX_GUARDED_BYTES);
                if content.is_ok_and(|content| self.rules.is_harmless(path, &content)) {
                    self.write(path, then, None, place);
                } else {
                    let mut inert = path.to_owned();
                    inert.as_mut_os_string().push(INERT_SUFFIX);
                    self.write(&inert, TreeEntry { permissions: then.permissions & 0o666, ..then }, None, place);
                    self.note(path, RestoreNoteKind::Inert(inert));
                }
            }
            // An empty file is most likely a placeholder, which a sandbox makes so that the name cannot be taken.
            (_, Some(only), None) | (_, None, Some(only)) if self.objects.read(only.id, 0).is_ok() => {}
            _ => self.note(path, RestoreNoteKind::Guarded),
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, entry: TreeEntry, replaces: Option<SnapshotId>, place: PlanPlace<'_>) {
        if place.is_in_build_folder && replaces.is_none() {
            self.plan.unseen.insert(path.to_owned());
        }
        self.push(path, RestoreOperation::Write { entry, replaces });
    }

    fn push(&mut self, path: &Path, operation: RestoreOperation) {
        self.plan.operations.push((path.to_owned(), operation));
    }

    fn note(&mut self, path: &Path, kind: RestoreNoteKind) {
        self.plan.notes.push(RestoreNote { path: path.to_owned(), kind });
    }
}

fn looks_like_git_folder(listing: &FolderListing) -> bool {
    let has = |name| listing.contains_key(OsStr::new(name));
    has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

/// Returns whether a path is one of git's lock files. A working tree that only looks like a git folder, and may hold a
/// `Cargo.lock`, does not count.
fn is_git_lock(path: &Path, place: PlanPlace<'_>) -> bool {
    let is_in_git =
        place.git_folder.is_some_and(|git| git.iter().any(|name| name.as_encoded_bytes().ends_with(b".git")));
    is_in_git && path.extension().is_some_and(|extension| extension == "lock")
}
