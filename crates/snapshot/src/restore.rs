//! Carries out the plan of a restore. It never writes through a link or into an existing file, and it removes or replaces
//! a file only if the store has that file's exact content. Anything else that is in the way is moved aside.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, fchmod, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use crate::error::SnapshotError;
use crate::folder::{FileStamp, OpenFolder, TO_CHANGE, TO_READ, flush_file_system};
use crate::objects::{MAX_SINGLE_FLUSHES, ObjectKind, ObjectStore, SnapshotId, id_of};
use crate::plan::{RestoreNote, RestoreNoteKind, RestoreOperation, RestorePlan};
use crate::tree::{EntryKind, TreeEntry};

/// The name under which a file is written before it takes its place.
const DRAFT: &str = ".trainstop-restoring";
const ASIDE_SUFFIX: &str = ".before-restore";
const MAX_ASIDE_NAMES: usize = 100;
/// A restored output is dated in the year 2000, so that `make` builds it again. Zip files cannot hold a much older date.
const OUTPUT_TIME: Duration = Duration::from_secs(946_684_800);
const MAX_LINK_BYTES: u64 = 4096;
/// No snapshot holds a file as large as this, so it is not worth reading.
const MAX_COMPARED_BYTES: u64 = 4 << 30;

/// Applies every operation, even after one has failed. Returns the plan's notes and those of the work itself.
pub(crate) fn apply(objects: &ObjectStore, roots: &[PathBuf], plan: RestorePlan) -> Vec<RestoreNote> {
    let flushes_each = plan.operations.len() <= MAX_SINGLE_FLUSHES;
    let (writer, mut notes) = (ProjectWriter { objects, flushes_each }, plan.notes);
    for root in roots {
        let mut trail = FolderTrail { root, folders: Vec::new() };
        for (path, operation) in plan.operations.iter().filter(|(path, _)| path.starts_with(root)) {
            let applied = trail.parent_of(path).and_then(|(folder, name)| writer.apply(folder, name, operation));
            let kind = match applied {
                Ok(None) => continue,
                Ok(Some(aside)) => RestoreNoteKind::MovedAside(path.with_file_name(aside)),
                Err(SnapshotError::Io(error)) => RestoreNoteKind::Failed(error.to_string()),
                Err(error) => RestoreNoteKind::Failed(error.to_string()),
            };
            notes.push(RestoreNote { path: path.clone(), kind });
        }
        if !flushes_each && let Ok((parent, name)) = trail.parent_of(root) {
            let _ = open_folder(parent, name, TO_READ).map(flush_file_system);
        }
    }
    notes
}

/// The open folders from the one above a root down to the last that was needed.
struct FolderTrail<'a> {
    root: &'a Path,
    folders: Vec<(PathBuf, OpenFolder)>,
}

impl FolderTrail<'_> {
    /// Opens the folder that holds `path`, and closes those that are not above `path`.
    fn parent_of<'b>(&mut self, path: &'b Path) -> Result<(&OpenFolder, &'b OsStr), SnapshotError> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        while self.folders.pop_if(|(open, _)| !parent.starts_with(open)).is_some() {}
        if self.folders.is_empty() {
            let above = self.root.parent().ok_or(Errno::INVAL)?;
            self.folders.push((above.to_owned(), OpenFolder::make_at(above)?));
        }
        while let Some((open, folder)) = self.folders.last()
            && let Some(next) = parent.strip_prefix(open).ok().and_then(|rest| rest.iter().next())
        {
            self.folders.push((open.join(next), open_folder(folder, next, TO_CHANGE)?));
        }
        Ok((&self.folders.last().ok_or(Errno::INVAL)?.1, name))
    }
}

struct ProjectWriter<'a> {
    objects: &'a ObjectStore,
    flushes_each: bool,
}

impl ProjectWriter<'_> {
    /// Returns the new name of whatever had to be moved aside.
    fn apply(
        &self,
        folder: &OpenFolder,
        name: &OsStr,
        operation: &RestoreOperation,
    ) -> Result<Option<OsString>, SnapshotError> {
        match (operation, folder.stamp_of(name)?) {
            (RestoreOperation::Write { entry, replaces, is_output }, _) => {
                let written = self.write(folder, name, entry, *replaces, *is_output);
                return written.inspect_err(|_| _ = unlinkat(folder, DRAFT, AtFlags::empty()));
            }
            (RestoreOperation::Remove(id), Some(stamp)) if holds(folder, name, &stamp, &[Some(*id)]) => {
                unlinkat(folder, name, AtFlags::empty())?;
            }
            (RestoreOperation::Remove(_), Some(_)) => return Err(io::Error::other("it has just changed").into()),
            (RestoreOperation::Remove(_) | RestoreOperation::RemoveFolder, None) => {}
            (RestoreOperation::RemoveFolder, Some(_)) => match unlinkat(folder, name, AtFlags::REMOVEDIR) {
                // The folder still holds something that a restore leaves alone, or a sandbox has it mounted.
                Ok(()) | Err(Errno::NOTEMPTY | Errno::EXIST | Errno::BUSY) => {}
                Err(error) => return Err(error.into()),
            },
            // A folder that was too large to keep is filled in, and what else it holds is left alone.
            (RestoreOperation::MakeFolder, Some(stamp)) if stamp.file_type() == FileType::Directory => {}
            (RestoreOperation::MakeFolder, in_the_way) => {
                let aside = in_the_way.map(|_| move_aside(folder, name)).transpose()?;
                mkdirat(folder, name, Mode::RWXU)?;
                return Ok(aside);
            }
            (RestoreOperation::SetFolderPermissions(permissions), _) => {
                open_folder(folder, name, TO_READ)?.set_permissions(*permissions)?;
            }
        }
        Ok(None)
    }

    fn write(
        &self,
        folder: &OpenFolder,
        name: &OsStr,
        entry: &TreeEntry,
        replaces: Option<SnapshotId>,
        is_output: bool,
    ) -> Result<Option<OsString>, SnapshotError> {
        // A restore that crashed may have left its draft behind.
        let _ = unlinkat(folder, DRAFT, AtFlags::empty());
        if entry.kind == EntryKind::Link {
            symlinkat(self.objects.read(entry.id, MAX_LINK_BYTES)?, folder, DRAFT)?;
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut draft = File::from(openat(folder, DRAFT, flags, Mode::RUSR | Mode::WUSR)?);
            self.objects.copy(entry.id, u64::MAX, &mut draft)?;
            fchmod(&draft, Mode::from_raw_mode(entry.permissions))?;
            if is_output {
                draft.set_modified(SystemTime::UNIX_EPOCH + OUTPUT_TIME)?;
            }
            if self.flushes_each {
                draft.sync_all()?;
            }
        }
        let unkept = folder.stamp_of(name)?.filter(|stamp| !holds(folder, name, stamp, &[replaces, Some(entry.id)]));
        let aside = unkept.map(|_| move_aside(folder, name)).transpose()?;
        renameat(folder, DRAFT, folder, name)?;
        Ok(aside)
    }
}

fn open_folder(parent: &OpenFolder, name: &OsStr, needed: Mode) -> Result<OpenFolder, Errno> {
    parent.folder(name, &parent.stamp_of(name)?.ok_or(Errno::NOENT)?, needed)
}

/// Returns whether nothing is lost with an entry, because its content is one of `kept` or because it has none.
fn holds(folder: &OpenFolder, name: &OsStr, stamp: &FileStamp, kept: &[Option<SnapshotId>]) -> bool {
    let id = match stamp.file_type() {
        FileType::Directory => None,
        FileType::RegularFile if stamp.bytes > MAX_COMPARED_BYTES => None,
        FileType::RegularFile => {
            folder.file(name).ok().and_then(|(mut file, stamp)| id_of(ObjectKind::Blob, &mut file, stamp.bytes).ok())
        }
        FileType::Symlink => {
            let target = folder.link_target(name).ok();
            target.and_then(|target| id_of(ObjectKind::Blob, &mut target.as_slice(), target.len() as u64).ok())
        }
        _ => return true,
    };
    id.is_some() && kept.contains(&id)
}

fn move_aside(folder: &OpenFolder, name: &OsStr) -> Result<OsString, Errno> {
    for number in 1..=MAX_ASIDE_NAMES {
        let mut aside = name.to_owned();
        aside.push(if number == 1 { ASIDE_SUFFIX.to_owned() } else { format!("{ASIDE_SUFFIX}-{number}") });
        if folder.stamp_of(&aside)?.is_none() {
            renameat(folder, name, folder, &aside)?;
            return Ok(aside);
        }
    }
    Err(Errno::EXIST)
}
