//! Reads the policy from disk: the main file, the files that it includes, and the lock file beside it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trainstop_core::Policy;
use trainstop_core::policy::{KeyPath, LockFile, PolicySource, SourceFile};

use super::machine::LocalMachine;
use crate::error::SetupError;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads and compiles the policy whose main file is `config`. It reads no secret and contacts no upstream.
pub fn load_policy(config: &Path) -> Result<Policy, SetupError> {
    compile_policy(read_source(config)?, config)
}

/// Compiles a policy whose file is, or will be, `config`.
pub fn compile_policy(source: PolicySource, config: &Path) -> Result<Policy, SetupError> {
    let folder =
        folder_of(config).map_err(|cause| SetupError::File { verb: "find", path: config.to_owned(), cause })?;
    Ok(Policy::compile(source, Arc::new(LocalMachine { folder }))?)
}

/// Reads the main policy file, its lock file, and every file that its `include` patterns match.
pub(crate) fn read_source(config: &Path) -> Result<PolicySource, SetupError> {
    let mut source = PolicySource { main: read_file(config)?, included: Vec::new(), lock: read_lock(config)? };
    let folder = config.parent().unwrap_or(Path::new(""));
    let mut paths = BTreeSet::new();
    for (index, pattern) in source.include_patterns()?.iter().enumerate() {
        let fault = |message: String| {
            source.diagnose(&KeyPath::section("include").at(index), message, "a path is relative to this file")
        };
        let full = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        // Wildcards skip hidden files, because editors leave hidden copies beside the files that they have open.
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&full.to_string_lossy(), options)
            .map_err(|error| fault(format!("`{pattern}` is not a glob: {}", error.msg)))?;
        let matches = matches.collect::<Result<Vec<_>, _>>().map_err(|error| fault(error.to_string()))?;
        if matches.is_empty() && !full.parent().is_some_and(|folder| folder.is_dir() && pattern.contains('*')) {
            return Err(fault(format!("`{pattern}` matches no file")).into());
        }
        paths.extend(matches);
    }
    source.included = paths.iter().map(|path| read_file(path)).collect::<Result<_, _>>()?;
    Ok(source)
}

/// Reads the lock file beside the policy file `config`. Returns `None` if there is no lock file.
pub(crate) fn read_lock(config: &Path) -> Result<Option<SourceFile>, SetupError> {
    match read_file(&lock_path(config)) {
        Err(SetupError::File { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn write_lock(config: &Path, lock: &LockFile) -> Result<(), SetupError> {
    let path = lock_path(config);
    trainstop_store::replace_file(&path, &lock.to_file().text, 0o644).map_err(|cause| SetupError::File {
        verb: "write",
        path: path.clone(),
        cause,
    })
}

/// Returns the absolute path of the folder that the policy's paths are relative to.
fn folder_of(config: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(config)?.parent().map(Path::to_owned).unwrap_or_default())
}

fn lock_path(config: &Path) -> PathBuf {
    config.with_file_name(LockFile::FILE_NAME)
}

/// Reads a UTF-8 file of at most [`MAX_FILE_BYTES`], and removes any byte order mark.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads a text file, and keeps its path with it for use in error messages.
pub fn read_file(path: &Path) -> Result<SourceFile, SetupError> {
    let text = read_text(path).map_err(|cause| SetupError::File { verb: "read", path: path.to_owned(), cause })?;
    Ok(SourceFile { name: path.display().to_string(), text })
}
