//! Defines the table of paths that a coding agent's sandbox contains. The agent's own file tools run outside the
//! sandbox, so their paths are judged by the same table.

use std::path::{Path, PathBuf};

/// The paths that exist for one conversation. A path that is below none of them is absent from the sandbox.
#[derive(Clone, Debug, Default)]
pub struct ProjectView {
    pub paths: Vec<ViewedPath>,
}

/// A file, or a folder with everything below it that has no entry of its own.
#[derive(Clone, Debug)]
pub struct ViewedPath {
    /// The path that commands in the sandbox use.
    pub inside: PathBuf,
    /// The real path, with no symbolic links. It differs from `inside` only for [`PathAccess::Own`].
    pub outside: PathBuf,
    pub access: PathAccess,
}

/// What an agent may do with a path without a reviewer. The values are ordered from the most to the least permissive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathAccess {
    /// The path is writable, and snapshots keep it.
    Project,
    /// The path is writable because the policy lists it, or because it holds the coding agent's own notes.
    Granted,
    /// The path is the sandbox's own `/tmp` or home folder.
    Own,
    Readable,
    /// The path is readable, and an approval to change it is never remembered, because it runs later outside.
    Guarded,
    /// The path holds secrets or the gate's own files.
    Hidden,
}

impl ViewedPath {
    /// Returns the entry of a path that is the same inside and outside the sandbox.
    pub fn shared(path: impl Into<PathBuf>, access: PathAccess) -> Self {
        let path = path.into();
        Self { inside: path.clone(), outside: path, access }
    }
}

impl ProjectView {
    /// Returns the entry that applies to a real path. Of two entries for the same path, the stricter applies.
    pub fn entry_of(&self, real: &Path) -> Option<&ViewedPath> {
        let above = self.paths.iter().filter(|entry| real.starts_with(&entry.outside));
        above.max_by_key(|entry| (entry.outside.as_os_str().len(), entry.access))
    }

    /// Returns where a path really is, if commands in the sandbox find it in their own `/tmp` or home folder.
    pub fn own_place_of(&self, inside: &Path) -> Option<PathBuf> {
        let above = self.paths.iter().filter(|entry| inside.starts_with(&entry.inside));
        let entry = above.max_by_key(|entry| (entry.inside.as_os_str().len(), entry.access))?;
        let rest = inside.strip_prefix(&entry.inside).ok()?;
        (entry.access == PathAccess::Own).then(|| entry.outside.join(rest).components().collect())
    }

    /// Returns whether the sandbox shows any of the real machine's paths below this folder, as it does in the home folder.
    pub fn shows_something_in(&self, inside: &Path) -> bool {
        self.paths.iter().any(|entry| entry.access != PathAccess::Own && entry.inside.starts_with(inside))
    }

    /// Returns whether anything below a real folder is hidden.
    pub fn hides_something_in(&self, real: &Path) -> bool {
        // Search tools skip git's own folder, where the config is hidden if it holds a token.
        let is_searched = |rest: &Path| !rest.components().any(|name| name.as_os_str() == ".git");
        let mut hidden = self.paths.iter().filter(|entry| entry.access == PathAccess::Hidden);
        hidden.any(|entry| entry.outside.strip_prefix(real).is_ok_and(is_searched))
    }
}
