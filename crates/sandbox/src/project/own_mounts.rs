//! Puts the sandbox's lasting `/tmp` and home folder in place, below the mounts that bubblewrap made there.
//!
//! Bubblewrap could not do this safely. It follows links while it can still reach the whole machine, and an earlier
//! command may have left a link where a mount belongs.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fd::AsFd;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

/// Something that bubblewrap put in the temporary folder which is about to be covered.
enum CarriedEntry {
    Mounted { copy: OwnedFd, is_folder: bool },
    Link(PathBuf),
}

/// Mounts the `staged` folder over `place`, and carries over every mount and link that was below `place`.
pub(super) fn put_in_place(staged: &Path, place: &Path) -> io::Result<()> {
    let mut carried = Vec::new();
    collect(place, place.metadata()?.dev(), &mut carried)?;
    attach(&copy_of_mount(CWD, staged)?, CWD, place)?;
    for (path, entry) in carried {
        let way = Vec::from_iter(path.ancestors().skip(1).take_while(|folder| *folder != place));
        way.into_iter().rev().try_for_each(|folder| make_room(folder, true))?;
        match entry {
            CarriedEntry::Mounted { copy, is_folder } => {
                make_room(&path, is_folder)?;
                attach(&copy, CWD, &path)?;
            }
            CarriedEntry::Link(target) if path.read_link().is_ok_and(|current| current == target) => {}
            CarriedEntry::Link(target) => {
                clear(&path)?;
                symlink(target, &path)?;
            }
        }
    }
    Ok(())
}

/// Returns a mount of `name` and all below it that is not attached anywhere yet. A link is not followed.
pub(super) fn copy_of_mount(folder: impl AsFd, name: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(folder, name, flags | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)?)
}

pub(super) fn attach(mount: &OwnedFd, folder: impl AsFd, name: &Path) -> io::Result<()> {
    Ok(move_mount(mount, "", folder, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn collect(folder: &Path, device: u64, carried: &mut Vec<(PathBuf, CarriedEntry)>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let found = path.symlink_metadata()?;
        if found.dev() != device {
            let copy = copy_of_mount(CWD, &path)?;
            carried.push((path, CarriedEntry::Mounted { copy, is_folder: found.is_dir() }));
        } else if found.is_dir() {
            collect(&path, device, carried)?;
        } else if let Ok(target) = path.read_link() {
            carried.push((path, CarriedEntry::Link(target)));
        }
    }
    Ok(())
}

/// Makes sure that `path` is a real folder or a regular file, whichever is wanted.
fn make_room(path: &Path, is_folder: bool) -> io::Result<()> {
    let fits = || path.symlink_metadata().is_ok_and(|found| if is_folder { found.is_dir() } else { found.is_file() });
    if fits() {
        return Ok(());
    }
    clear(path)?;
    let made = if is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) };
    // Another sandbox of the project may be starting at the same moment.
    made.or_else(|cause| if fits() { Ok(()) } else { Err(cause) })
}

/// Renames whatever is at `path`, since it may be someone's work.
fn clear(path: &Path) -> io::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    fs::rename(path, path.with_added_extension(format!("displaced-{}", found.ino())))
}
