//! Finds the Unix sockets in a folder that is to be readable. A read-only mount does not keep a command from connecting
//! to a socket, or from writing to a named pipe, so both are hidden.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_SOCKETS: usize = 100;

/// Returns the sockets below a folder, or `None` if it has too many entries or sockets.
pub fn sockets_in(top: &Path) -> Option<Vec<PathBuf>> {
    let (mut folders, mut sockets, mut entries_left) = (vec![top.to_owned()], Vec::new(), MAX_ENTRIES);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            entries_left = entries_left.checked_sub(1)?;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if kind.is_socket() || kind.is_fifo() => sockets.push(entry.path()),
                _ => {}
            }
        }
    }
    (sockets.len() <= MAX_SOCKETS).then_some(sockets)
}
