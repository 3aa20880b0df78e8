//! Keeps a sandbox's private copy of a guarded folder, such as `.claude` or `.husky`.
//!
//! Were the folder read-only, `git checkout` would switch branches and leave the folder's files behind. With a copy,
//! the checkout is whole. A version that the user already had returns to the project, and any other stays in the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use trainstop_core::values::guarded_files::HOST_WORKTREES;

use super::files::{self, FileContents, FileTree};
use super::watch::{KnownVersions, SuspectFile, SuspectRemedy, VersionName, name_in_entry};

pub(super) struct FolderCopy {
    real: PathBuf,
    copy: PathBuf,
    copied_files: FileTree,
    /// The real files that the copy was last given, by their real paths.
    given: BTreeMap<PathBuf, FileContents>,
    /// The changes that stay in the copy, and that the agent has been told about. `None` is a removal.
    noted: BTreeMap<PathBuf, Option<FileContents>>,
}

/// The changes that one reconciliation found, and that stay in the copy.
#[derive(Default)]
pub(super) struct PrivateChanges {
    pub written: Vec<SuspectFile>,
    pub removed: Vec<PathBuf>,
}

impl FolderCopy {
    pub fn new(real: &Path, copies: &Path, number: usize) -> io::Result<Self> {
        let copy = copies.join(number.to_string());
        // The real folder of worktrees is mounted in the copy, and needs a place there.
        files::make_folders(&if real.ends_with(HOST_WORKTREES[0]) {
            copy.join(HOST_WORKTREES[1])
        } else {
            copy.clone()
        })?;
        let (copied_files, given, noted) = Default::default();
        Ok(Self { real: real.to_owned(), copy, copied_files, given, noted })
    }

    pub fn reconcile(
        &mut self,
        real: &FileTree,
        known: &KnownVersions,
        changes: &mut PrivateChanges,
    ) -> io::Result<()> {
        self.copied_files = files::read_tree(&self.copy, &self.copied_files, |_: &Path, _: FileType| false);
        if self.copied_files.contains_key(&self.copy) {
            return Err(io::Error::other("it holds too much to be compared, and none of it reaches the project"));
        }
        let real_path_of = |path: &Path| Some(self.real.join(path.strip_prefix(&self.copy).ok()?));
        let own = self.copied_files.iter().filter_map(|(path, (version, _))| Some((real_path_of(path)?, version)));
        let own = BTreeMap::from_iter(own);
        let mut outcome = Ok(());
        for path in BTreeSet::from_iter(real.keys().chain(own.keys()).chain(self.given.keys()).cloned()) {
            let (outside, inside) = (real.get(&path).map(|(version, _)| version), own.get(&path).copied());
            let given = self.given.get(&path);
            let name = VersionName { name: name_in_entry(&self.real, &path), is_at_top: true };
            let step = if outside == inside {
                Ok(outside)
            } else if outside != given {
                // The user's change counts. One that the sandbox made too is saved first.
                if let Some(version) = inside.filter(|_| inside != given && !self.noted.contains_key(&path)) {
                    changes.written.push(SuspectFile {
                        path: path.clone(),
                        version: version.clone(),
                        remedy: SuspectRemedy::Leave,
                    });
                }
                put(&self.copy.join(path.strip_prefix(&self.real).unwrap_or(&path)), outside).map(|()| outside)
            } else if known.contains(name, inside) {
                put(&path, inside).map(|()| inside)
            } else {
                if self.noted.insert(path.clone(), inside.cloned()).is_none_or(|noted| noted.as_ref() != inside) {
                    match inside.cloned() {
                        Some(version) => {
                            changes.written.push(SuspectFile { path, version, remedy: SuspectRemedy::Leave })
                        }
                        None => changes.removed.push(path),
                    }
                }
                continue;
            };
            self.noted.remove(&path);
            match step {
                Ok(Some(version)) => drop(self.given.insert(path, version.clone())),
                Ok(None) => drop(self.given.remove(&path)),
                Err(cause) => outcome = Err(cause),
            }
        }
        outcome
    }
}

fn put(path: &Path, version: Option<&FileContents>) -> io::Result<()> {
    version.map_or_else(|| files::remove(path), |version| files::replace(path, version))
}
