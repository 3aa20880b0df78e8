//! Brings what is known of a project up to date by reading each file's metadata, and marks what has to be stored again.
//! A folder is listed only if it has changed, and a large project is scanned by several threads.

use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::FileType;
use trainstop_core::values::build_folders::{BUILD_FOLDER_MARKERS, is_build_folder_name, is_tool_folder_name};

use crate::error::SnapshotError;
use crate::folder::{FileStamp, OpenFolder, TO_READ, is_forbidden, is_replaced};
use crate::ignore::{IgnoreRules, MAX_IGNORE_BYTES};
use crate::limits::SnapshotLimits;
use crate::node::{ParsedFile, SeenContent, SeenFolder, SeenNode, load_of};
use crate::output::holds_little;
use crate::tracked::{WantedPaths, git_folder_of, index_stamp, tracked_in_build_folders};
use crate::tree::EntryKind;

/// A folder that lies deeper than this is left out.
const MAX_DEPTH: usize = 100;
const MAX_THREADS: usize = 4;
/// The number of files for which another thread is worth starting.
const FILES_FOR_A_THREAD: u64 = 4000;
const TIMEOUT: Duration = Duration::from_secs(60);
static NOTHING_TRACKED: WantedPaths = WantedPaths::new();

/// One pass over a project.
pub(crate) struct ProjectScan<'a> {
    roots: &'a [PathBuf],
    /// The paths to keep even if they are in a build folder and git does not track them.
    wanted: &'a WantedPaths,
    limits: &'a SnapshotLimits,
    started_at: SystemTime,
    deadline: Instant,
    spare_threads: AtomicUsize,
}

/// A folder whose entries are being scanned.
#[derive(Clone, Copy)]
struct ScanPlace<'a> {
    open: &'a OpenFolder,
    path: &'a Path,
    depth: usize,
    is_in_git_folder: bool,
    is_build_folder: bool,
    /// What the nearest repository tracks in build folders, or `None` if that cannot be known.
    tracked: Option<&'a WantedPaths>,
    ignore_rules: Option<&'a IgnoreRules>,
    /// The folder above, unless this folder is the top of a repository or of the project.
    above: Option<&'a ScanPlace<'a>>,
}

impl<'a> ProjectScan<'a> {
    pub fn new(roots: &'a [PathBuf], wanted: &'a WantedPaths, limits: &'a SnapshotLimits) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let (started_at, deadline) = (SystemTime::now(), Instant::now() + TIMEOUT);
        Self { roots, wanted, limits, started_at, deadline, spare_threads: AtomicUsize::new(threads - 1) }
    }

    /// Scans a root, which is in the folder at `parent`. After an error, the caller must discard `root`.
    pub fn root(&self, parent: &Path, root: &mut SeenNode) -> Result<(), SnapshotError> {
        let open = match OpenFolder::at(parent) {
            Err(error) if is_replaced(error) => {
                root.replace(SeenContent::Nothing);
                return Ok(());
            }
            opened => opened?,
        };
        let place = ScanPlace {
            open: &open,
            path: parent,
            depth: 0,
            is_in_git_folder: false,
            is_build_folder: false,
            tracked: Some(&NOTHING_TRACKED),
            ignore_rules: None,
            above: None,
        };
        self.node(&place, root).map(drop)
    }

    /// Returns whether the node has changed.
    fn node(&self, place: &ScanPlace<'_>, node: &mut SeenNode) -> Result<bool, SnapshotError> {
        let stamp = match place.open.stamp_of(&node.name) {
            Ok(Some(stamp)) => stamp,
            Ok(None) => return Ok(set_unread(node, SeenContent::Nothing)),
            Err(error) if is_forbidden(error) => return Ok(set_unread(node, SeenContent::LeftOut)),
            Err(error) => return Err(error.into()),
        };
        let (is_same, old_permissions) = (node.is_settled && node.stamp == stamp, node.stamp.permissions());
        node.stamp = stamp;
        node.is_settled = is_same || stamp.is_settled(self.started_at);
        let content = match (stamp.file_type(), &node.content) {
            (_, SeenContent::File | SeenContent::Link | SeenContent::LeftOut) if is_same => return Ok(false),
            (FileType::Directory, _) => {
                return Ok(self.folder(place, node, is_same)? || old_permissions != stamp.permissions());
            }
            (FileType::RegularFile, _) if stamp.bytes > self.limits.bytes_for(&node.name, place.is_in_git_folder) => {
                SeenContent::LeftOut
            }
            (FileType::RegularFile, _) => SeenContent::File,
            (FileType::Symlink, _) => SeenContent::Link,
            _ => return Ok(set_unread(node, SeenContent::Nothing)),
        };
        node.replace(content);
        Ok(true)
    }

    fn folder(&self, above: &ScanPlace<'_>, node: &mut SeenNode, is_same: bool) -> Result<bool, SnapshotError> {
        if Instant::now() > self.deadline {
            return Err(SnapshotError::TimedOut);
        }
        let open = match above.open.folder(&node.name, &node.stamp, TO_READ) {
            Ok(open) if above.depth < MAX_DEPTH => open,
            Err(error) if is_replaced(error) => return Ok(set_unread(node, SeenContent::Nothing)),
            Err(error) if !is_forbidden(error) => return Err(error.into()),
            Ok(_) | Err(_) => return Ok(set_unread(node, SeenContent::LeftOut)),
        };
        let (mut folder, is_new) = match std::mem::replace(&mut node.content, SeenContent::Nothing) {
            SeenContent::Folder(folder) => (folder, false),
            _ => (Box::new(SeenFolder::new()), true),
        };
        let path = above.path.join(&node.name);
        let kind = self.kind_of(above, &open, &path, &node.name);
        let mut has_changed = is_new || kind != folder.kind;
        if kind == EntryKind::BuildFolder {
            has_changed |= folder.set_names(self.wanted_names(above, &path));
        } else if has_changed || !is_same {
            match open.names(self.limits.project_files.try_into().unwrap_or(usize::MAX)) {
                Ok(Some(names)) => has_changed |= folder.set_names(names),
                Ok(None) => return self.give_up_on(above, node),
                Err(error) if is_replaced(error) => return Ok(set_unread(node, SeenContent::Nothing) || !is_new),
                Err(error) => return Err(error.into()),
            }
        }
        folder.kind = kind;

        let (is_repository, has_rules) = (folder.has(".git"), folder.has(".gitignore"));
        let SeenFolder { nodes, ignore_rules, tracked, .. } = &mut *folder;
        let place = ScanPlace {
            open: &open,
            path: &path,
            depth: above.depth + 1,
            is_in_git_folder: above.is_in_git_folder || kind == EntryKind::GitFolder,
            is_build_folder: kind == EntryKind::BuildFolder,
            tracked: if is_repository { self.tracked_by(&open, &path, tracked) } else { above.tracked },
            ignore_rules: has_rules.then(|| self.ignore_rules_in(&open, ignore_rules)),
            above: Some(above).filter(|_| !is_repository),
        };
        if is_new {
            // A new folder is abandoned as soon as it is known to be too large, since it may hold millions of files.
            let mut files = 0;
            for child in nodes {
                self.node(&place, child)?;
                files += child.load().files;
                if files > self.limits.project_files && above.depth > 0 {
                    return self.give_up_on(above, node);
                }
            }
        } else {
            has_changed |= self.nodes(&place, nodes)?;
        }
        folder.add_up_load();
        node.content = SeenContent::Folder(folder);
        node.id = node.id.filter(|_| !has_changed);
        Ok(has_changed)
    }

    fn give_up_on(&self, above: &ScanPlace<'_>, node: &mut SeenNode) -> Result<bool, SnapshotError> {
        node.replace(SeenContent::LeftOut);
        if above.depth == 0 { Err(SnapshotError::TooLarge) } else { Ok(true) }
    }

    /// Scans a folder's entries. If they were many at the last scan, about half of them go to another thread.
    fn nodes(&self, place: &ScanPlace<'_>, nodes: &mut [SeenNode]) -> Result<bool, SnapshotError> {
        let Some(middle) = self.take_thread_for(nodes) else {
            return nodes.iter_mut().try_fold(false, |has_changed, node| Ok(self.node(place, node)? || has_changed));
        };
        let (first, second) = nodes.split_at_mut(middle);
        std::thread::scope(|scope| {
            let other = std::thread::Builder::new().spawn_scoped(scope, || {
                let result = self.nodes(place, second);
                self.spare_threads.fetch_add(1, Ordering::Relaxed);
                result
            })?;
            let has_changed = self.nodes(place, first)?;
            Ok(other.join().map_err(|_| std::io::Error::other("a thread of the scan failed"))?? || has_changed)
        })
    }

    /// Takes a spare thread if both halves of `nodes` would be large. Returns where the second half starts.
    fn take_thread_for(&self, nodes: &[SeenNode]) -> Option<usize> {
        if self.spare_threads.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let (total, mut before) = (load_of(nodes).files, 0);
        let smaller_halves = nodes.iter().map(|node| {
            before += node.load().files;
            before.min(total - before)
        });
        let (last, files) = smaller_halves.enumerate().max_by_key(|(_, files)| *files)?;
        let take = |spare: usize| spare.checked_sub(1).filter(|_| files >= FILES_FOR_A_THREAD);
        self.spare_threads.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok().map(|_| last + 1)
    }

    fn kind_of(&self, above: &ScanPlace<'_>, open: &OpenFolder, path: &Path, name: &OsStr) -> EntryKind {
        let name = name.as_bytes();
        let may_be_git = above.is_in_git_folder || name.ends_with(b".git") || name == b".bare";
        if name == b".git" || may_be_git && open.has("HEAD") && (open.has("objects") || open.has("commondir")) {
            return EntryKind::GitFolder;
        }
        let may_be_build = above.is_build_folder || !above.is_in_git_folder && is_build_folder_name(name);
        // Git tracks a folder itself only if it is a submodule.
        let is_wanted = || self.wanted.contains(path) || above.tracked.is_none_or(|tracked| tracked.contains(path));
        if !may_be_build || is_wanted() || open.has(".git") {
            return EntryKind::Folder;
        }
        let is_marked = || BUILD_FOLDER_MARKERS.iter().any(|marker| open.has(marker));
        if above.is_build_folder || is_tool_folder_name(name) || is_marked() {
            EntryKind::BuildFolder
        } else if !above.ignores(path) {
            EntryKind::Folder
        } else if holds_little(open) {
            EntryKind::OutputFolder
        } else {
            EntryKind::BuildFolder
        }
    }

    /// Returns the sorted names in a build folder that lead to something which must be kept.
    fn wanted_names(&self, above: &ScanPlace<'_>, folder: &Path) -> Vec<OsString> {
        let below = above.tracked.into_iter().chain([self.wanted]).flat_map(|paths| {
            let after = paths.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
            after.map_while(|path| path.strip_prefix(folder).ok()?.iter().next())
        });
        let mut names = Vec::from_iter(below);
        names.sort();
        names.dedup();
        names.into_iter().map(OsStr::to_owned).collect()
    }

    fn tracked_by<'b>(
        &self,
        tree: &OpenFolder,
        path: &Path,
        known: &'b mut ParsedFile<Option<WantedPaths>>,
    ) -> Option<&'b WantedPaths> {
        let git_folder = git_folder_of(tree, path, self.roots)?;
        self.parsed(known, index_stamp(&git_folder), || tracked_in_build_folders(&git_folder, path)).as_ref()
    }

    fn ignore_rules_in<'b>(&self, open: &OpenFolder, known: &'b mut ParsedFile<IgnoreRules>) -> &'b IgnoreRules {
        let name = OsStr::new(".gitignore");
        let parse = || IgnoreRules::parse(&open.read(name, MAX_IGNORE_BYTES).unwrap_or_default());
        self.parsed(known, open.stamp_of(name).ok().flatten(), parse)
    }

    /// Returns what was made of a file, and first makes it again if the file may have changed.
    fn parsed<'b, T>(
        &self,
        known: &'b mut ParsedFile<T>,
        stamp: Option<FileStamp>,
        parse: impl FnOnce() -> T,
    ) -> &'b T {
        if stamp.is_none() || known.stamp != stamp {
            *known = ParsedFile { stamp: stamp.filter(|stamp| stamp.is_settled(self.started_at)), value: parse() };
        }
        &known.value
    }
}

impl ScanPlace<'_> {
    /// Returns whether git ignores a folder in this one. The nearest `.gitignore` that mentions the folder decides.
    fn ignores(&self, folder: &Path) -> bool {
        let mut places = std::iter::successors(Some(self), |place| place.above);
        places.find_map(|place| place.ignore_rules?.ignores(folder.strip_prefix(place.path).ok()?)) == Some(true)
    }
}

/// Records that a node has no content to store, and that it must be looked at again. Returns whether that is news.
fn set_unread(node: &mut SeenNode, content: SeenContent) -> bool {
    node.is_settled = false;
    let is_news = std::mem::discriminant(&node.content) != std::mem::discriminant(&content);
    if is_news {
        node.replace(content);
    }
    is_news
}
