//! Reads a file on the gate's own machine, for the preview of a call that a coding agent makes itself.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;
use trainstop_core::Policy;
use trainstop_core::calls::preview::LocalFile;
use trainstop_core::model::preview::MAX_PREVIEW_BYTES;
use trainstop_sandbox::project::open_regular_file;
use trainstop_sandbox::secret_files;

use super::launcher::{MIN_SECRET_BYTES, read_gate_keys};

/// The folders whose files describe running programs and devices. They can hold any program's environment.
const SYSTEM_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Reads the file at `path`, whose symbolic links must have been resolved. `state` is the gate's state folder.
pub(crate) fn read_local_file(path: &Path, policy: &Policy, state: &Path) -> LocalFile {
    let is_within = |place: PathBuf| path.starts_with(place.canonicalize().unwrap_or(place));
    if secret_files(policy).chain([state.to_owned()]).any(is_within) {
        return LocalFile::Secret;
    }
    if SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
        return LocalFile::NotAFile;
    }
    let file = match open_regular_file(path) {
        Ok(Some(file)) => file,
        Ok(None) => return LocalFile::NotAFile,
        Err(error) if error.kind() == ErrorKind::NotFound => return LocalFile::Missing,
        Err(_) => return LocalFile::Unreadable,
    };
    let mut bytes = Vec::new();
    if file.take(MAX_PREVIEW_BYTES as u64 + 1).read_to_end(&mut bytes).is_err() {
        return LocalFile::Unreadable;
    }
    // A copy of a key, or a hard link to its file, can have any path.
    let holds = |key: &str| key.len() >= MIN_SECRET_BYTES && memchr::memmem::find(&bytes, key.as_bytes()).is_some();
    if read_gate_keys(policy, state).iter().any(|key| holds(key.expose_secret())) {
        return LocalFile::Secret;
    }
    LocalFile::Content(bytes)
}
