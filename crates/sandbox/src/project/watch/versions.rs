//! Remembers the versions of guarded files that the user already had. A sandbox may put such a version in place, as
//! `git checkout` and `git worktree add` do, because it brings in no code of the agent's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use trainstop_core::Digest;

use crate::project::files::{self, FileContents};
use crate::project::git_config;
use crate::project::git_program::{isolated_git, output_of};

/// Only this many versions are read back from the file, and twice as many are kept in memory.
const MAX_VERSIONS: usize = 20_000;
/// The branches that are read are those with the newest commits.
const MAX_BRANCHES: usize = 32;
const LINK_MODE: &str = "120000";

/// Says which file a version belongs to.
#[derive(Clone, Copy)]
pub(in crate::project) struct VersionName<'a> {
    /// The file's path from the guarded name on, such as `.claude/settings.json`.
    pub name: &'a Path,
    /// Whether the file is at the top of the project. What a vendored folder holds is not trusted there.
    pub is_at_top: bool,
}

pub(in crate::project) struct KnownVersions {
    file: PathBuf,
    digests: BTreeSet<String>,
}

/// The files that the newest branches hold at or below some paths.
pub(super) struct BranchFiles {
    git_folder: TempDir,
    /// The mode and the object id of each file, for each branch.
    branches: Vec<BTreeMap<PathBuf, (String, String)>>,
}

impl KnownVersions {
    /// Reads the versions from `file`. Also returns whether the project has never been in a sandbox before.
    pub(super) fn open(file: PathBuf) -> std::io::Result<(Self, bool)> {
        let is_new = !file.exists();
        let text = fs::read_to_string(&file).unwrap_or_default();
        let newest = Vec::from_iter(text.lines().rev().take(MAX_VERSIONS));
        if is_new || newest.len() == MAX_VERSIONS {
            fs::write(&file, String::from_iter(newest.iter().rev().map(|line| format!("{line}\n"))))?;
        }
        Ok((Self { file, digests: newest.into_iter().map(str::to_owned).collect() }, is_new))
    }

    /// Returns whether the user had this version. `None` stands for a branch that lacks the file.
    pub fn contains(&self, name: VersionName<'_>, version: Option<&FileContents>) -> bool {
        digest(name, version).is_some_and(|digest| self.digests.contains(&digest))
    }

    pub(super) fn learn(&mut self, name: VersionName<'_>, version: Option<&FileContents>) {
        for digest in [name, VersionName { is_at_top: false, ..name }].into_iter().filter_map(|it| digest(it, version))
        {
            if self.digests.len() < 2 * MAX_VERSIONS && self.digests.insert(digest.clone()) {
                // If this fails, the version is only set aside needlessly in a later conversation.
                let _ = File::options().append(true).open(&self.file).and_then(|mut file| writeln!(file, "{digest}"));
            }
        }
    }
}

fn digest(VersionName { name, is_at_top }: VersionName<'_>, version: Option<&FileContents>) -> Option<String> {
    let (kind, bytes): (&str, &[u8]) = match version {
        Some(FileContents::Regular { bytes, is_executable }) => {
            (if *is_executable { "program" } else { "file" }, bytes)
        }
        Some(FileContents::Link(target)) => ("link", target.as_os_str().as_bytes()),
        Some(FileContents::Unreadable(_) | FileContents::LargeFolder) => return None,
        None => ("absent", &[]),
    };
    Some(Digest::of_parts([name.as_os_str().as_bytes(), &[u8::from(is_at_top)], kind.as_bytes(), bytes]).to_string())
}

impl BranchFiles {
    /// Lists the files at or below `paths`. Git is given a folder that shares only the repository's refs and objects.
    pub fn list(repository: &Path, paths: &BTreeSet<PathBuf>) -> Option<Self> {
        let git_folder = tempfile::tempdir().ok()?;
        let settings = git_config::parse(&files::read(&repository.join("config"))?.text()?)?;
        let formats = ["extensions.objectformat", "extensions.refstorage"];
        let formats = formats.into_iter().filter_map(|key| Some((key, git_config::value_of(&settings, key)?)));
        let config = git_config::write([("core.repositoryformatversion", "1")].into_iter().chain(formats));
        fs::write(git_folder.path().join("config"), config).ok()?;
        fs::write(git_folder.path().join("HEAD"), "ref: refs/heads/none\n").ok()?;
        for name in ["objects", "refs", "packed-refs", "reftable"] {
            if !repository.join(name).is_symlink() {
                symlink(repository.join(name), git_folder.path().join(name)).ok()?;
            }
        }
        let mut git = isolated_git(git_folder.path())?;
        git.args(["for-each-ref", "--sort=-committerdate", "--format=%(tree)", &format!("--count={MAX_BRANCHES}")]);
        let trees = String::from_utf8(output_of(git.args(["refs/heads", "refs/remotes/origin"]), "")?).ok()?;
        let mut branches = Vec::new();
        for tree in BTreeSet::from_iter(trees.split_whitespace()) {
            let listing =
                output_of(isolated_git(git_folder.path())?.args(["ls-tree", "-rz", tree, "--"]).args(paths), "")?;
            branches.push(listing.split(|byte| *byte == 0).filter_map(parse_tree_entry).collect());
        }
        Some(Self { git_folder, branches })
    }

    pub fn paths(&self) -> BTreeSet<PathBuf> {
        self.branches.iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// Returns each version that some branch has of each file, with `None` if a branch lacks the file.
    pub fn versions(&self) -> Option<Vec<(PathBuf, Option<FileContents>)>> {
        let paths = self.paths();
        let all = paths.iter().flat_map(|path| self.branches.iter().map(move |branch| (path, branch.get(path))));
        let all = BTreeSet::from_iter(all);
        let ids = String::from_iter(all.iter().filter_map(|(_, file)| file.map(|(_, id)| format!("{id}\n"))));
        let output =
            output_of(isolated_git(self.git_folder.path())?.args(["cat-file", "--batch=%(objectsize)"]), &ids)?;
        let (mut rest, mut versions) = (output.as_slice(), Vec::new());
        for (path, file) in all {
            let Some((mode, _)) = file else {
                versions.push((path.clone(), None));
                continue;
            };
            let (header, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
            rest = after;
            // A partial clone may lack the object, and then the header says so in place of a size.
            let Ok(size) = String::from_utf8_lossy(header).trim().parse() else { continue };
            let (bytes, after) = rest.split_at_checked(size)?;
            rest = after.get(1..)?;
            let version = match mode.as_str() {
                LINK_MODE => FileContents::Link(OsStr::from_bytes(bytes).into()),
                _ => FileContents::Regular { bytes: bytes.into(), is_executable: mode.ends_with("755") },
            };
            versions.push((path.clone(), Some(version)));
        }
        Some(versions)
    }
}

/// Parses `MODE blob ID\tPATH`.
fn parse_tree_entry(entry: &[u8]) -> Option<(PathBuf, (String, String))> {
    let (details, path) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
    let (mode, id) = std::str::from_utf8(details).ok()?.split_once(" blob ")?;
    Some((OsStr::from_bytes(path.get(1..)?).into(), (mode.to_owned(), id.to_owned())))
}
