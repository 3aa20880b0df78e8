//! Reads a file on the gate's own machine, for the preview of a call that a coding agent makes itself.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;
use trainstop_core::calls::preview::LocalFile;
use trainstop_core::model::preview::MAX_PREVIEW_BYTES;
use trainstop_core::{Digest, Policy};
use trainstop_sandbox::project::open_regular_file;
use trainstop_sandbox::secret_files;

use super::launcher::{MIN_SECRET_BYTES, read_gate_keys};

/// The folders whose files describe running programs and devices. They can hold any program's environment.
const SYSTEM_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// The size of the largest file whose content is compared at the dispatch.
const MAX_COMPARED_BYTES: u64 = 32 << 20;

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
    if (&file).take(MAX_PREVIEW_BYTES as u64 + 1).read_to_end(&mut bytes).is_err() {
        return LocalFile::Unreadable;
    }
    if bytes.len() > MAX_PREVIEW_BYTES {
        return digest_of_large(&file, bytes).map_or(LocalFile::Unreadable, LocalFile::Large);
    }
    // A copy of a key, or a hard link to its file, can have any path.
    let holds = |key: &str| key.len() >= MIN_SECRET_BYTES && memchr::memmem::find(&bytes, key.as_bytes()).is_some();
    if read_gate_keys(policy, state).iter().any(|key| holds(key.expose_secret())) {
        return LocalFile::Secret;
    }
    LocalFile::Content(bytes)
}

/// Returns a digest of a large file, of which `chunk` has been read already. A file that is too large to read is
/// described by its length and the time of its last change.
fn digest_of_large(file: &File, mut chunk: Vec<u8>) -> io::Result<Digest> {
    let metadata = file.metadata()?;
    if metadata.len() > MAX_COMPARED_BYTES {
        return Ok(Digest::of(format!("{} {:?}", metadata.len(), metadata.modified()?)));
    }
    let (mut digest, mut rest) = (Digest::default(), file.take(MAX_COMPARED_BYTES));
    while !chunk.is_empty() {
        digest = Digest::of_parts([digest.as_ref(), chunk.as_slice()]);
        chunk.clear();
        rest.by_ref().take(MAX_PREVIEW_BYTES as u64).read_to_end(&mut chunk)?;
    }
    Ok(digest)
}
