//! Works out what a restore has to change, from a snapshot of the project as it is and the snapshot to restore.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::RawMode;
use trainstop_core::values::restored_files::{FileGuard, guard_of, is_harmless};

use crate::error::SnapshotError;
use crate::objects::{ObjectStore, SnapshotId};
use crate::tracked::WantedPaths;
use crate::tree::{EntryKind, FolderListing, TreeEntry, differences, listing_of, read_tree, root_named};

/// What is added to the name of a guarded file that comes back in a form which nothing runs.
const INERT_SUFFIX: &str = ".restored";
const MAX_GUARDED_BYTES: u64 = 1 << 20;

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
    /// The path was a build folder, which no snapshot keeps, and it is now gone.
    BuildFolderGone,
    /// The path is newer than the snapshot, but it is too large to keep, so it is not removed.
    TooLargeToRemove,
    /// What was at the path could not be kept in a snapshot, so it was moved to this other path.
    MovedAside(PathBuf),
    /// The path could not be restored, for this reason.
    Failed(String),
}

impl RestoreNote {
    pub fn is_failure(&self) -> bool {
        matches!(self.kind, RestoreNoteKind::Failed(_))
    }
}

pub(crate) enum RestoreOperation {
    /// Writes a file or a link. `replaces` is what the project's last snapshot has there.
    Write {
        entry: TreeEntry,
        replaces: Option<SnapshotId>,
        /// Whether the file is probably a build's output, which must not look newer than its sources.
        is_output: bool,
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
    is_in_output_folder: bool,
}

struct RestorePlanner<'a> {
    objects: &'a ObjectStore,
    roots: Vec<PathBuf>,
    trusted: FolderListing,
    plan: RestorePlan,
}

/// Plans the way from `now` to `then`. A file that runs outside the sandbox comes back as it was only if it is harmless,
/// or if it was the same in `trusted`, which is a snapshot from before the agent began.
pub(crate) fn plan_restore(
    objects: &ObjectStore,
    [now, then, trusted]: [SnapshotId; 3],
) -> Result<RestorePlan, SnapshotError> {
    let (now, then, trusted) =
        (read_tree(objects, now)?, read_tree(objects, then)?, read_tree(objects, trusted).unwrap_or_default());
    let roots = then.keys().map(|name| root_named(name)).collect();
    let mut planner = RestorePlanner { objects, roots, trusted, plan: RestorePlan::default() };
    for (name, now, then) in differences(&now, &then) {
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
            // Nobody misses a tool's cache, and Python alone makes one in every folder.
            if now.is_none() && !path.file_name().unwrap_or_default().to_string_lossy().contains("cache") {
                self.note(path, RestoreNoteKind::BuildFolderGone);
            }
            return Ok(());
        }
        if !is_folder_now {
            if now.is_some() && guard_of(path, &self.roots, above.git_folder) != FileGuard::Ordinary {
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
            is_in_output_folder: is(then, EntryKind::OutputFolder) || above.is_in_output_folder,
        };
        for (name, now, then) in differences(&present, &past) {
            self.entry(&path.join(name), now, then, place)?;
        }
        match then {
            None if is(now, EntryKind::BuildFolder) && present.is_empty() => {}
            // Removing a sandbox's empty placeholder would detach the mount that keeps it read-only.
            None if path.ends_with(".git")
                && path.parent().is_some_and(|parent| self.roots.iter().any(|root| root == parent)) => {}
            None if guard_of(path, &self.roots, above.git_folder) == FileGuard::UsersOwn => {}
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
        match (guard_of(path, &self.roots, place.git_folder), now, then) {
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
            (FileGuard::UsersOwn, None, Some(then)) if place.is_lost || place.git_folder.is_none() => {
                self.bring_back_guarded(path, then, place)
            }
            (FileGuard::Suspect, None, Some(then)) => self.bring_back_guarded(path, then, place),
            // An empty file is most likely a placeholder, which a sandbox makes so that the name cannot be taken.
            (_, Some(only), None) | (_, None, Some(only)) if self.objects.read(only.id, 0).is_ok() => {}
            _ => self.note(path, RestoreNoteKind::Guarded),
        }
        Ok(())
    }

    fn bring_back_guarded(&mut self, path: &Path, entry: TreeEntry, place: PlanPlace<'_>) {
        let content = || self.objects.read(entry.id, MAX_GUARDED_BYTES).ok().filter(|_| entry.kind == EntryKind::File);
        if self.trusted_entry(path) == Some(entry) || content().is_some_and(|it| is_harmless(path, &it, &self.roots)) {
            return self.write(path, entry, None, place);
        }
        let mut inert = path.to_owned();
        inert.as_mut_os_string().push(INERT_SUFFIX);
        // A link comes back as a file that holds its target.
        self.write(&inert, TreeEntry { kind: EntryKind::File, permissions: 0o600, ..entry }, None, place);
        self.note(path, RestoreNoteKind::Inert(inert));
    }

    fn trusted_entry(&self, path: &Path) -> Option<TreeEntry> {
        let mut roots = self.trusted.iter();
        let (rest, root) = roots.find_map(|(name, root)| Some((path.strip_prefix(root_named(name)).ok()?, *root)))?;
        rest.iter().try_fold(root, |folder, name| listing_of(self.objects, Some(folder)).ok()?.remove(name))
    }

    fn write(&mut self, path: &Path, entry: TreeEntry, replaces: Option<SnapshotId>, place: PlanPlace<'_>) {
        if place.is_in_build_folder && replaces.is_none() {
            self.plan.unseen.insert(path.to_owned());
        }
        self.push(path, RestoreOperation::Write { entry, replaces, is_output: place.is_in_output_folder });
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
