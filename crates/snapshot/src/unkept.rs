//! Detects a change in the files that no snapshot holds. It reads only their metadata, since they can be very large.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use trainstop_core::Digest;
use trainstop_core::values::build_folders::is_build_folder_name;

/// Returns a digest that changes whenever a file does in a build folder below `roots`, or at or below a path in `unkept`.
pub fn digest_of_unkept(roots: &[PathBuf], unkept: &[PathBuf]) -> Digest {
    let mut folders = Vec::from_iter(roots.iter().map(|root| (root.clone(), false)));
    let mut stamps = Vec::new();
    for path in unkept {
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => folders.push((path.clone(), true)),
            _ => stamps.extend(stamp_of(path)),
        }
    }
    while let Some((folder, is_unkept)) = folders.pop() {
        let Ok(entries) = folder.read_dir() else {
            // To write in a folder that it cannot list, a process must at least change the folder.
            stamps.extend(stamp_of(&folder));
            continue;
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
    Digest::of_parts(stamps)
}

/// Every write sets a file's change time, and no process can set that time back.
fn stamp_of(path: &Path) -> Option<Digest> {
    let file = path.symlink_metadata().ok()?;
    let numbers = format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    Some(Digest::of_parts([path.as_os_str().as_bytes(), numbers.as_bytes()]))
}
