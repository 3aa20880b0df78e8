//! Finds the project around the folder in which a conversation starts.
//!
//! An earlier conversation may have written any file in the project, including the `.git` files that say where a
//! repository is. So such a file counts only if the place that it names links back to it.

use std::path::{Path, PathBuf};

use super::files::{self, is_present, is_real_folder};
use super::git_config;
use crate::error::SandboxError;

/// The folders that are never a project, nor is any folder above them.
const SHARED_FOLDERS: [&str; 12] = [
    "/tmp",
    "/var/tmp",
    "/home",
    "/usr/local",
    "/usr/bin",
    "/usr/lib",
    "/etc",
    "/opt",
    "/run",
    "/dev",
    "/proc",
    "/sys",
];
const MAX_WORKTREES: usize = 100;

/// The folders in which a conversation may write. All its paths are real.
#[derive(Clone, Debug)]
pub struct Project {
    pub(super) start: PathBuf,
    /// The user's home folder, as their environment names it.
    pub(super) home: PathBuf,
    pub(super) real_home: PathBuf,
    pub(super) root: Option<PathBuf>,
    /// The top of the working tree that holds `start`. It differs from `root` in a linked worktree.
    pub(super) checkout: Option<PathBuf>,
    /// The linked worktrees that lie outside `root`.
    pub(super) worktrees: Vec<PathBuf>,
    /// The other folders that a sandbox can write to. A link back from one of them proves nothing.
    pub(super) also_writable: Vec<PathBuf>,
}

impl Project {
    pub fn find(start: &Path) -> Result<Self, SandboxError> {
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        Self::find_for_home(start, &home.ok_or("the HOME variable does not name a home folder")?)
    }

    /// Works like [`Self::find`], for a user whose home folder is `home`.
    pub fn find_for_home(start: &Path, home: &Path) -> Result<Self, SandboxError> {
        let real = |path: &Path| {
            path.canonicalize().map_err(|cause| SandboxError(format!("cannot find {}: {cause}", path.display())))
        };
        let (start, real_home) = (real(start)?, real(home)?);
        let is_allowed = |folder: &Path| may_be_project(folder, &real_home);
        let checkout =
            checkout_around(&start, &is_allowed).or(is_allowed(&start).then_some(&start)).map(Path::to_owned);
        let main = checkout.as_deref().and_then(main_of_worktree).filter(|main| is_allowed(main));
        let root = main.or(checkout.clone());
        let (worktrees, also_writable) = Default::default();
        Ok(Self { start, home: home.to_owned(), real_home, root, checkout, worktrees, also_writable }.refreshed())
    }

    /// Returns the same project, with the linked worktrees that it has now.
    pub fn refreshed(&self) -> Self {
        let records = self.git_folder().map(|folder| folder.join("worktrees"));
        let listed = records.iter().flat_map(|records| worktrees_in(records)).filter_map(|(_, worktree)| worktree);
        let listed = listed.filter(|worktree| !self.is_also_writable(worktree));
        let own = self.checkout.clone().filter(|checkout| checkout.exists());
        let mut worktrees = Vec::from_iter(own.into_iter().chain(listed.take(MAX_WORKTREES)));
        let is_in_root = |worktree: &Path| self.root.as_ref().is_some_and(|root| worktree.starts_with(root));
        worktrees.retain(|worktree| may_be_project(worktree, &self.real_home) && !is_in_root(worktree));
        worktrees.sort();
        worktrees.dedup_by(|inner, outer| inner.starts_with(outer));
        Self { worktrees, ..self.clone() }
    }

    /// Returns the top of the main working tree, or the repository itself if it is bare. Returns `None` in the home
    /// folder or above it, where nothing is writable.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// Returns the writable folders: the root, and the linked worktrees outside it.
    pub fn roots(&self) -> Vec<PathBuf> {
        self.root.iter().chain(&self.worktrees).cloned().collect()
    }

    /// Returns the real path of the user's home folder.
    pub fn real_home(&self) -> &Path {
        &self.real_home
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        self.root.iter().chain(&self.worktrees).any(|root| path.starts_with(root))
    }

    pub(super) fn is_also_writable(&self, path: &Path) -> bool {
        self.also_writable.iter().any(|folder| path.starts_with(folder))
    }

    /// Returns the folder that holds the project's objects and config, if the project has a repository by now.
    pub(super) fn git_folder(&self) -> Option<PathBuf> {
        let root = self.root.as_ref()?;
        let is_bare = || self.checkout.as_ref() != Some(root) && is_repository(root);
        Some(root.join(".git")).filter(|folder| is_real_folder(folder)).or_else(|| is_bare().then(|| root.clone()))
    }
}

/// Returns each record in a repository's `worktrees` folder, with its worktree if that exists and links back.
pub(super) fn worktrees_in(records: &Path) -> impl Iterator<Item = (PathBuf, Option<PathBuf>)> {
    files::list(records).unwrap_or_default().into_iter().map(|(name, _)| {
        let record = records.join(name);
        let worktree = named_path(&record.join("gitdir"), "").and_then(|file| Some(file.parent()?.to_owned()));
        let worktree = worktree.filter(|worktree| git_folder_named_in(worktree).as_ref() == Some(&record));
        (record, worktree)
    })
}

/// Returns the real path of the git folder that the `.git` file in `folder` names.
pub(super) fn git_folder_named_in(folder: &Path) -> Option<PathBuf> {
    named_path(&folder.join(".git"), "gitdir: ")
}

fn may_be_project(folder: &Path, home: &Path) -> bool {
    !home.starts_with(folder) && !SHARED_FOLDERS.iter().any(|shared| Path::new(shared).starts_with(folder))
}

/// Returns the top of the working tree around `start`. For a submodule, that is the top of its superproject.
fn checkout_around<'a>(start: &'a Path, is_allowed: &impl Fn(&Path) -> bool) -> Option<&'a Path> {
    let mut tops = start.ancestors().take_while(|it| is_allowed(it)).filter(|it| is_present(&it.join(".git")));
    let mut checkout = tops.next()?;
    for above in tops {
        if !is_submodule(checkout, above) {
            break;
        }
        checkout = above;
    }
    Some(checkout)
}

fn is_submodule(folder: &Path, superproject: &Path) -> bool {
    let outer = git_folder_named_in(superproject).unwrap_or_else(|| superproject.join(".git"));
    let module = git_folder_named_in(folder).filter(|module| module.starts_with(outer.join("modules")));
    let linked_back = module.filter(|module| !module.starts_with(folder)).and_then(|module| {
        let settings = git_config::parse(&files::read(&module.join("config"))?.text()?)?;
        module.join(git_config::value_of(&settings, "core.worktree")?).canonicalize().ok()
    });
    linked_back.is_some_and(|linked| linked == folder)
}

/// Returns the root of the project of which `folder` is a linked worktree.
fn main_of_worktree(folder: &Path) -> Option<PathBuf> {
    let record = git_folder_named_in(folder).filter(|record| !record.starts_with(folder))?;
    let repository = record.parent().filter(|records| records.ends_with("worktrees"))?.parent()?;
    if named_path(&record.join("gitdir"), "")? != folder.join(".git") || !is_repository(repository) {
        return None;
    }
    Some(if repository.ends_with(".git") { repository.parent()? } else { repository }.to_owned())
}

fn is_repository(folder: &Path) -> bool {
    is_present(&folder.join("HEAD")) && is_real_folder(&folder.join("objects"))
}

/// Returns the real path that a file of one line names after `prefix`.
fn named_path(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = files::read(file)?.text()?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n'])).canonicalize().ok()
}
