//! Finds the guarded files and the git repositories in a project, by their names. A folder is read again only if it has
//! changed, so a scan costs about one `stat` for each folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use trainstop_core::values::build_folders::{BUILD_FOLDER_MARKERS, is_build_folder_name, is_tool_folder_name};
use trainstop_core::values::guarded_files::{GUARDED_PATHS, HOST_WORKTREES, is_guarded_name};

use crate::project::files::{self, ChangeStamp};

/// If the bulk folders hold no more folders than this, every scan is complete.
const FEW_FOLDERS: usize = 400;
const COMPLETE_SCAN_INTERVAL: Duration = Duration::from_secs(30);

/// What a scan found, by whole paths.
#[derive(Clone, Default)]
pub(super) struct ScanFindings {
    /// The guarded files and folders, other than git's.
    pub entries: Vec<PathBuf>,
    /// The folders that git would take for a repository, whatever their names.
    pub git_folders: Vec<PathBuf>,
    /// The files and links that are called `.git`.
    pub pointers: Vec<PathBuf>,
    /// The links inside a `.git` folder.
    pub links: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct ProjectScanner {
    roots: BTreeMap<PathBuf, ScannedFolder>,
    last_complete: Option<Instant>,
    bulk_folder_count: usize,
    /// The index of each repository, as the last scan saw it.
    indexes: Vec<(PathBuf, Option<ChangeStamp>)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct FolderZone {
    /// The folder is, or is in, a *bulk folder*: a build folder or git's objects. Most scans go no deeper there than
    /// the first folder that has not changed.
    is_bulk: bool,
    /// Only repositories are looked for. Packages come with editors' settings that nobody opens.
    is_quiet: bool,
    is_in_git_folder: bool,
}

struct ScannedFolder {
    path: PathBuf,
    zone: FolderZone,
    stamp: Option<ChangeStamp>,
    subfolders: Vec<ScannedFolder>,
    own_findings: Option<Box<ScanFindings>>,
    leads_to_findings: bool,
}

struct ScanPass {
    is_complete: bool,
    bulk_folder_count: usize,
    findings: ScanFindings,
}

impl ProjectScanner {
    /// Returns the findings, and whether the scan looked into every bulk folder.
    pub fn scan(&mut self, roots: &[&PathBuf], must_be_complete: bool) -> (ScanFindings, bool) {
        // Git enters a nested repository by itself only if an index lists it, so a changed index calls for a full scan.
        let is_complete = must_be_complete
            || self.bulk_folder_count <= FEW_FOLDERS
            || self.last_complete.is_none_or(|time| time.elapsed() > COMPLETE_SCAN_INTERVAL)
            || self.indexes.iter().any(|(index, stamp)| stamp_of(index) != *stamp);
        if is_complete {
            self.indexes.iter_mut().for_each(|(index, stamp)| *stamp = stamp_of(index));
        }
        let mut pass = ScanPass { is_complete, bulk_folder_count: 0, findings: ScanFindings::default() };
        for root in roots {
            let zone = FolderZone::default();
            self.roots
                .entry((*root).clone())
                .or_insert_with(|| ScannedFolder::new((*root).clone(), zone))
                .visit(&mut pass);
        }
        if is_complete {
            self.last_complete = Some(Instant::now());
            self.bulk_folder_count = pass.bulk_folder_count;
        }
        let earlier = BTreeMap::from_iter(self.indexes.drain(..));
        let indexes = pass.findings.git_folders.iter().map(|folder| folder.join("index"));
        self.indexes.extend(indexes.map(|index| (index.clone(), earlier.get(&index).copied().flatten())));
        (pass.findings, is_complete)
    }
}

/// Returns whether a path is one that an incomplete scan may miss.
pub(super) fn is_in_bulk_folder(path: &Path) -> bool {
    path.iter().any(|name| name == "objects" || is_build_folder_name(name.as_bytes()))
}

impl ScannedFolder {
    fn new(path: PathBuf, zone: FolderZone) -> Self {
        Self { path, zone, stamp: None, subfolders: Vec::new(), own_findings: None, leads_to_findings: false }
    }

    fn visit(&mut self, pass: &mut ScanPass) {
        let stamp = stamp_of(&self.path);
        let has_changed = stamp.is_none() || stamp != self.stamp;
        if has_changed {
            self.stamp = stamp.and_then(ChangeStamp::settled);
            self.read();
        }
        pass.bulk_folder_count += usize::from(self.zone.is_bulk);
        self.leads_to_findings = self.own_findings.is_some();
        if let Some(own) = &self.own_findings {
            pass.findings.entries.extend_from_slice(&own.entries);
            pass.findings.git_folders.extend_from_slice(&own.git_folders);
            pass.findings.pointers.extend_from_slice(&own.pointers);
            pass.findings.links.extend_from_slice(&own.links);
        }
        let visits_all = has_changed || pass.is_complete || !self.zone.is_bulk;
        for subfolder in &mut self.subfolders {
            if visits_all || subfolder.leads_to_findings {
                subfolder.visit(pass);
                self.leads_to_findings |= subfolder.leads_to_findings;
            }
        }
    }

    fn read(&mut self) {
        let entries = files::list(&self.path).unwrap_or_else(|_| {
            self.stamp = None;
            Vec::new()
        });
        let has = |wanted: &str| entries.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let own_name = self.path.file_name().unwrap_or_default();
        let mut found = ScanFindings::default();
        if own_name.eq_ignore_ascii_case(".git") || has("HEAD") && (has("commondir") || has("objects") && has("refs")) {
            found.git_folders.push(self.path.clone());
        }
        let mut zone = self.zone;
        zone.is_quiet |=
            is_build_folder_name(own_name.as_bytes()) && zone.is_bulk && BUILD_FOLDER_MARKERS.iter().any(|it| has(it));

        let by_name = |folder: ScannedFolder| (folder.path.file_name().unwrap_or_default().to_owned(), folder);
        let mut earlier = BTreeMap::<OsString, _>::from_iter(self.subfolders.drain(..).map(by_name));
        for (name, kind) in &entries {
            let is_git = name.eq_ignore_ascii_case(".git");
            let is_guarded = !zone.is_quiet && !is_git && is_guarded_entry(own_name, name, *kind);
            if is_guarded {
                found.entries.push(self.path.join(name));
            }
            if *kind == FileType::Directory {
                let zone = zone.below(own_name, name, is_guarded);
                let known = earlier.remove(name).filter(|folder| folder.zone == zone);
                self.subfolders.push(known.unwrap_or_else(|| Self::new(self.path.join(name), zone)));
            } else if is_git {
                found.pointers.push(self.path.join(name));
            } else if *kind == FileType::Symlink && zone.is_in_git_folder {
                found.links.push(self.path.join(name));
            }
        }
        let is_empty =
            [&found.entries, &found.git_folders, &found.pointers, &found.links].iter().all(|it| it.is_empty());
        self.own_findings = (!is_empty).then(|| Box::new(found));
    }
}

impl FolderZone {
    /// Returns the zone of the subfolder `name`, in a folder of this zone that is called `own_name`.
    fn below(self, own_name: &OsStr, name: &OsStr, is_guarded: bool) -> Self {
        if [own_name, name] == HOST_WORKTREES && !self.is_bulk && !self.is_in_git_folder {
            return Self::default();
        }
        let is_git = name.eq_ignore_ascii_case(".git");
        let is_bulk = if self.is_in_git_folder { name == "objects" } else { is_build_folder_name(name.as_bytes()) };
        Self {
            is_bulk: self.is_bulk && !is_git || is_bulk,
            is_quiet: self.is_quiet || is_guarded || is_git || is_tool_folder_name(name.as_bytes()),
            is_in_git_folder: self.is_in_git_folder || is_git,
        }
    }
}

/// Returns whether an entry is guarded. So is a link that stands in for a folder such as `.github`, which holds one.
fn is_guarded_entry(folder: &OsStr, name: &OsStr, kind: FileType) -> bool {
    let holds_one = || GUARDED_PATHS.iter().any(|path| Path::new(path).starts_with(name.to_ascii_lowercase()));
    is_guarded_name(folder.as_bytes(), name.as_bytes()) || kind == FileType::Symlink && holds_one()
}

fn stamp_of(path: &Path) -> Option<ChangeStamp> {
    path.symlink_metadata().ok().map(|found| ChangeStamp::of(&found))
}
