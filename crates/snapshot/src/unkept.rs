//! Detects a change in the files that no snapshot holds. It reads only their metadata, since they can be very large.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use trainstop_core::Digest;
use trainstop_core::values::build_folders::is_build_folder_name;

use crate::folder::flush_file_system;

/// Writes all that is pending on the file systems of `folders` to the disk. A process that has mapped a file into memory
/// can change a pending page without a trace. After this call, its next write sets the file's change time again.
pub fn expose_mapped_writes(folders: &[PathBuf]) -> io::Result<()> {
    let mut devices = HashSet::new();
    for folder in folders.iter().filter(|path| path.is_dir()).filter_map(|folder| File::open(folder).ok()) {
        if devices.insert(folder.metadata()?.dev()) {
            flush_file_system(folder)?;
        }
    }
    Ok(())
}

/// Returns a digest that changes whenever a file does in a build folder below `roots`, or at or below a path in `unkept`.
/// It fails if a folder of the user's own cannot be listed, because a process could still overwrite the files in it.
pub fn digest_of_unkept(roots: &[PathBuf], unkept: &[PathBuf]) -> io::Result<Digest> {
    let mut folders = Vec::from_iter(roots.iter().map(|root| (root.clone(), false)));
    let mut stamps = Vec::new();
    for path in unkept {
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => folders.push((path.clone(), true)),
            _ => stamps.extend(stamp_of(path)),
        }
    }
    while let Some((folder, is_unkept)) = folders.pop() {
        let entries = match folder.read_dir() {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound || is_another_accounts(&folder) => continue,
            Err(error) => return Err(io::Error::other(format!("{folder:?} cannot be listed: {error}"))),
        };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push((entry.path(), is_unkept || is_build_folder_name(entry.file_name().as_bytes())));
            } else if is_unkept {
                stamps.extend(stamp_of(&entry.path()));
            }
        }
    }
    stamps.sort_unstable();
    Ok(Digest::of_parts(stamps))
}

fn is_another_accounts(folder: &Path) -> bool {
    folder.symlink_metadata().is_ok_and(|found| found.uid() != rustix::process::geteuid().as_raw())
}

/// A write sets a file's change time, and no process can set that time back.
fn stamp_of(path: &Path) -> Option<Digest> {
    let file = path.symlink_metadata().ok()?;
    let numbers = format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    Some(Digest::of_parts([path.as_os_str().as_bytes(), numbers.as_bytes()]))
}
