//! Builds the bubblewrap options that lay out the sandbox's file system. The file system starts empty, and contains
//! only what this module mounts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use trainstop_core::policy::LockFile;

use crate::control::ValidatedPath;
use crate::error::SandboxError;
use crate::paths::{OWN_FILES, PROGRAM};
use crate::plan::{ProjectMounts, SandboxPlan};

/// The system folders that every sandbox can read. `/run` and `/var` are left out because they hold other programs'
/// sockets, and a read-only mount does not prevent connecting to a socket.
pub(crate) const SYSTEM_FOLDERS: [&str; 9] =
    ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];
#[cfg(target_os = "linux")]
const O_PATH: i32 = libc::O_PATH;
#[cfg(not(target_os = "linux"))]
const O_PATH: i32 = 0;
const MAX_LINKS: usize = 40;
/// The most entries that a folder may have if they must be mounted one by one. Bubblewrap accepts only 9,000 arguments.
const MAX_ENTRY_MOUNTS: usize = 1000;

/// Says how one path appears inside the sandbox.
#[derive(Clone, Debug, PartialEq)]
enum Mount {
    Readable,
    Writable,
    /// The path is an empty, writable folder that exists only inside the sandbox.
    Scratch,
    Hidden,
    /// The path is a read-only folder that contains only the entries that are mounted in it one by one.
    PerEntry,
    Link(PathBuf),
    /// The path shows this other file, read-only.
    Covered(PathBuf),
    /// The path shows this other folder, and is writable.
    Lent(PathBuf),
}

/// The planned mounts, sorted by real path so that a folder is mounted before its contents.
#[derive(Default)]
struct Mounts {
    by_path: BTreeMap<PathBuf, Mount>,
}

/// The file system of one sandbox, ready to be passed to bubblewrap.
pub(crate) struct MountLayout {
    pub options: Vec<OsString>,
    pub shown: Vec<ValidatedPath>,
    /// The policy file and secret files that are in a writable folder. They lose their protection briefly if they are
    /// replaced.
    pub exposed: Vec<PathBuf>,
    /// The real paths of the system's files that are covered by the sandbox's own.
    pub covered: Vec<PathBuf>,
    /// The real path of `~/.gitconfig`, if a file there would exist only inside the sandbox.
    pub scratch_git_config: Option<PathBuf>,
}

/// Works out the mounts for `plan`. Fails if the sandboxed program could read a secret or change what the gate does.
///
/// `own_files` is the folder of files that the parent makes for this sandbox. Each of `covers` is one of the system's
/// files, and the name of the file in that folder to show in its place.
pub(crate) fn lay_out(
    plan: &SandboxPlan,
    bubblewrap: &Path,
    program: &Path,
    own_files: &Path,
    covers: &[(&Path, &str)],
) -> Result<MountLayout, SandboxError> {
    let mut mounts = Mounts::with_system_folders(plan.home.as_deref());
    let listed = plan
        .read
        .iter()
        .map(|path| (path, Mount::Readable))
        .chain(plan.write.iter().map(|path| (path, Mount::Writable)));
    let mut shown =
        listed.map(|(path, mount)| mounts.mount_listed(path, mount, plan)).collect::<Result<Vec<_>, _>>()?;

    // A missing lock file cannot be mounted read-only, and the sandboxed program could create one. So write an empty
    // one first.
    if !plan.lock.exists() && mounts.is_writable(&real_path(plan.lock.parent().unwrap_or(&plan.lock))?) {
        trainstop_store::replace_file(&plan.lock, &LockFile::default().to_file().text, 0o644)
            .map_err(|cause| SandboxError(format!("cannot write {}: {cause}", plan.lock.display())))?;
    }
    plan.protected.iter().chain(&plan.secrets).try_for_each(|path| mounts.require_not_creatable(path))?;
    for pattern in &plan.included {
        mounts.protect_included(pattern)?;
    }
    let kept = plan.protected.iter().map(PathBuf::as_path).chain([&*plan.lock, bubblewrap]);
    for path in kept {
        mounts.protect(path, Mount::Readable)?;
    }
    plan.hidden
        .iter()
        .chain(&plan.secrets)
        .map(PathBuf::as_path)
        .chain([own_files])
        .try_for_each(|path| mounts.hide(path))?;

    let folder = real_path(&plan.folder)?;
    if mounts.at(&folder) == Some(&Mount::Hidden) {
        return Err("the working folder is inside the gate's state".into());
    }
    shown.retain(|(path, _)| matches!(mounts.at(path), Some(Mount::Readable | Mount::Writable)));
    let guarded = plan.secrets.iter().chain([&plan.config]).filter(|path| !path.is_dir());
    let is_exposed = |path: &&PathBuf| {
        path.parent().and_then(|folder| folder.canonicalize().ok()).is_some_and(|it| mounts.is_writable(&it))
    };
    let exposed = guarded.filter(is_exposed).cloned().collect();

    let mut covered = Vec::new();
    for (system_file, name) in covers {
        if let Some(real) = system_file.canonicalize().ok().filter(|real| mounts.at(real) == Some(&Mount::Readable)) {
            mounts.by_path.insert(real.clone(), Mount::Covered(own_files.join(name)));
            covered.push(real);
        }
    }

    let git_config = plan.home.as_ref().map(|home| home.canonicalize().unwrap_or(home.clone()).join(".gitconfig"));
    let scratch_git_config = git_config.filter(|file| mounts.at(file) == Some(&Mount::Scratch));

    if let Some(project) = &plan.project {
        mounts.add_project_mounts(project);
    }
    let mut options = mounts.into_options();
    if plan.project.is_some() {
        // The first process makes the project's guards with this capability, and keeps it from every command.
        options.extend(["--cap-add", "CAP_SYS_ADMIN"].map(OsString::from));
    }
    let word = OsStr::new;
    let own =
        [word("--ro-bind"), program.as_ref(), word(PROGRAM), word("--ro-bind"), own_files.as_ref(), word(OWN_FILES)];
    let last = ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", "--chdir"].map(word);
    options.extend(own.into_iter().chain(last).chain([folder.as_ref()]).map(OsStr::to_owned));
    Ok(MountLayout { options, shown, exposed, covered, scratch_git_config })
}

impl Mounts {
    fn with_system_folders(home: Option<&Path>) -> Self {
        let mut mounts = Self::default();
        for path in SYSTEM_FOLDERS.map(Path::new).into_iter().filter(|path| path.exists()) {
            mounts.by_path.insert(path.to_owned(), path.read_link().map_or(Mount::Readable, Mount::Link));
        }
        mounts.by_path.extend(["/tmp", "/var/tmp"].map(|path| (path.into(), Mount::Scratch)));
        if let Some(home) = home {
            mounts.put(home, home.canonicalize().unwrap_or(home.to_owned()), Mount::Scratch);
        }
        mounts
    }

    /// Mounts a path that the policy lists. Refuses a path that leads through a symbolic link, or that contains the
    /// whole home folder or the sandbox's sockets.
    fn mount_listed(&mut self, path: &Path, mount: Mount, plan: &SandboxPlan) -> Result<ValidatedPath, SandboxError> {
        // The path is held open while it is validated. The `inside` module later checks that the same inode was
        // mounted.
        let opened = std::fs::File::options()
            .read(true)
            .custom_flags(O_PATH)
            .open(path)
            .map_err(|cause| missing(path, &cause))?;
        let (real, file) = (std::fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))?, opened.metadata()?);
        // An agent could have replaced part of the path with a symbolic link to any of this user's files. So links are
        // followed only in the starting folder, and the rest of the path must resolve to itself.
        let start =
            [&plan.folder, &plan.policy_folder].into_iter().chain(&plan.home).find(|start| path.starts_with(start));
        let start = start.map_or(PathBuf::from_iter(path.components().take(2)), Clone::clone);
        let mut expected = self::real_path(&start)?;
        for step in path.strip_prefix(&start).unwrap_or(path).components() {
            if step == Component::ParentDir {
                expected.pop();
            } else {
                expected.push(step);
            }
        }
        if real != expected {
            let advice = "If that is what you mean, list the real path under `sandbox`";
            return Err(SandboxError(format!(
                "{} leads through a link to {}. {advice}",
                path.display(),
                real.display()
            )));
        }
        let home = plan.home.as_ref().and_then(|home| home.canonicalize().ok());
        if home.is_some_and(|home| home.starts_with(&real)) || Path::new(OWN_FILES).starts_with(&real) {
            let advice = "Work in a project's own folder, and name narrower paths under `sandbox`";
            return Err(SandboxError(format!(
                "{} holds the whole home folder, or the system's sockets. {advice}",
                real.display()
            )));
        }
        self.put(path, real.clone(), mount);
        Ok((real, (file.dev(), file.ino())))
    }

    /// Mounts the `real` path. If `given` is another name for it, this also adds a symbolic link with that name where
    /// possible.
    fn put(&mut self, given: &Path, real: PathBuf, mount: Mount) {
        let is_plain = given.components().all(|part| part != Component::ParentDir);
        let is_free = !self.by_path.keys().any(|other| other.starts_with(given))
            && matches!(self.at(given), None | Some(Mount::Scratch));
        if given != real && is_plain && is_free {
            self.by_path.insert(given.to_owned(), Mount::Link(real.clone()));
        }
        self.by_path.insert(real, mount);
    }

    fn add_project_mounts(&mut self, project: &ProjectMounts) {
        for (given, real) in &project.links {
            if let Some(mount) = self.at(real).filter(|mount| matches!(mount, Mount::Readable | Mount::Writable)) {
                self.put(given, real.clone(), mount.clone());
            }
        }
        for frame in &project.frames {
            if self.at(frame) == Some(&Mount::Scratch) {
                self.by_path.entry(frame.clone()).or_insert(Mount::PerEntry);
            }
        }
        let folders = project.own_folders.iter().map(|(inside, real)| (inside.clone(), Mount::Lent(real.clone())));
        let programs = project.programs.iter().map(|(inside, real)| (inside.clone(), Mount::Covered(real.clone())));
        self.by_path.extend(folders.chain(programs));
    }

    /// Makes the folder of an `include` glob read-only, or fails if it must stay writable. A new file that matched the
    /// glob could add a tool to the policy.
    fn protect_included(&mut self, pattern: &Path) -> Result<(), SandboxError> {
        let Some(fixed) = pattern.ancestors().find(|folder| folder.exists()).filter(|fixed| *fixed != pattern) else {
            return Ok(());
        };
        let (folder, goes_deeper) = (real_path(fixed)?, pattern.parent() != Some(fixed));
        let is_in_reach = |path: &PathBuf| *path == folder || goes_deeper && path.starts_with(&folder);
        if self.by_path.iter().any(|(path, mount)| *mount == Mount::Writable && is_in_reach(path)) {
            let advice = "Keep the included files in a folder of their own";
            return Err(SandboxError(format!(
                "the sandbox could write a file that `include` takes in with the pattern {}. {advice}",
                pattern.display()
            )));
        }
        self.protect(fixed, Mount::Readable)
    }

    /// Hides a path from the sandbox.
    ///
    /// A mount over a file disappears when the file is replaced, as happens when a secret is rotated. So if the file is
    /// in a read-only folder, the folder's other entries are mounted one by one instead, and files that are added later
    /// stay invisible.
    fn hide(&mut self, path: &Path) -> Result<(), SandboxError> {
        let beside = path.parent().and_then(|folder| folder.canonicalize().ok()).zip(path.file_name());
        let places = beside.map(|(folder, name)| folder.join(name)).into_iter().chain(path.canonicalize());
        for place in places.filter(|place| !place.is_dir()) {
            let folder = place.parent().unwrap_or(&place);
            if self.at(folder) == Some(&Mount::Readable) {
                self.mount_per_entry(folder)?;
            }
            if self.at(folder) == Some(&Mount::PerEntry) {
                self.by_path.remove(&place);
            }
        }
        self.protect(path, Mount::Hidden)
    }

    /// Replaces the mount of `folder` with a separate read-only mount for each entry that the folder has now.
    fn mount_per_entry(&mut self, folder: &Path) -> Result<(), SandboxError> {
        for (count, entry) in folder.read_dir()?.enumerate() {
            let path = entry?.path();
            if count == MAX_ENTRY_MOUNTS {
                let advice = "Keep the gate's secrets in a folder of their own";
                return Err(SandboxError(format!(
                    "{} has a secret among more than {MAX_ENTRY_MOUNTS} files. {advice}",
                    folder.display()
                )));
            }
            let mount = path.read_link().map_or(Mount::Readable, Mount::Link);
            self.by_path.entry(path).or_insert(mount);
        }
        self.by_path.insert(folder.to_owned(), Mount::PerEntry);
        Ok(())
    }

    /// Makes a path read-only or hidden if the sandbox would otherwise have more access to it, and prevents it from
    /// being moved.
    fn protect(&mut self, path: &Path, mount: Mount) -> Result<(), SandboxError> {
        self.require_fixed_links(path, MAX_LINKS)?;
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        if mount == Mount::Hidden {
            self.by_path
                .iter_mut()
                .filter(|(other, _)| other.starts_with(&real))
                .for_each(|(_, other)| *other = Mount::Hidden);
        }
        let is_exposed = self.is_writable(&real) || mount == Mount::Hidden && self.at(&real) == Some(&Mount::Readable);
        if is_exposed {
            // A mount point cannot be renamed, so mounting each writable parent folder prevents it from being swapped
            // for another.
            let way = Vec::from_iter(real.ancestors().skip(1).filter(|folder| self.is_writable(folder)));
            self.by_path.extend(way.into_iter().map(|folder| (folder.to_owned(), Mount::Writable)));
            self.by_path.insert(real, mount);
        }
        Ok(())
    }

    /// Fails if `path` does not exist and the sandboxed program could create it.
    fn require_not_creatable(&self, path: &Path) -> Result<(), SandboxError> {
        let nearest = path.ancestors().find_map(|above| above.canonicalize().ok());
        if !path.exists() && nearest.is_some_and(|folder| self.is_writable(&folder)) {
            let advice = "Create it first, or keep it outside the working folder";
            return Err(SandboxError(format!(
                "the gate relies on {}, which is not there and could be created from inside the sandbox. {advice}",
                path.display()
            )));
        }
        Ok(())
    }

    /// Fails if `path` leads through a symbolic link in a writable folder. A link cannot be made read-only, so the
    /// sandboxed program could point it anywhere.
    fn require_fixed_links(&self, path: &Path, links_left: usize) -> Result<(), SandboxError> {
        for (link, target) in path.ancestors().filter_map(|step| Some((step, step.read_link().ok()?))) {
            let folder = real_path(link.parent().unwrap_or(link))?;
            if self.is_writable(&folder) || links_left == 0 {
                let advice = "Name the real file, or move the link out of the working folder";
                return Err(SandboxError(format!(
                    "the gate relies on the link {}, which could be changed. {advice}",
                    link.display()
                )));
            }
            self.require_fixed_links(&folder.join(target), links_left - 1)?;
        }
        Ok(())
    }

    /// Returns the mount that applies to `path`, which is that of the path itself or of its nearest mounted parent.
    fn at(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|above| self.by_path.get(above))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.at(path) == Some(&Mount::Writable)
    }

    fn into_options(self) -> Vec<OsString> {
        let mut options = Vec::new();
        for (path, mount) in &self.by_path {
            let (option, source) = match mount {
                Mount::Readable => ("--ro-bind", Some(path.as_path())),
                Mount::Writable => ("--bind", Some(path.as_path())),
                Mount::Link(target) => ("--symlink", Some(target.as_path())),
                Mount::Covered(file) => ("--ro-bind", Some(file.as_path())),
                Mount::Lent(folder) => ("--bind", Some(folder.as_path())),
                Mount::Hidden if !path.is_dir() => ("--ro-bind", Some(Path::new("/dev/null"))),
                Mount::Hidden | Mount::Scratch | Mount::PerEntry => ("--tmpfs", None),
            };
            options.extend([Path::new(option)].into_iter().chain(source).chain([path.as_path()]).map(OsString::from));
        }
        let frames = self.by_path.into_iter().filter(|(_, mount)| *mount == Mount::PerEntry);
        options.extend(frames.flat_map(|(path, _)| ["--remount-ro".into(), path.into()]));
        options
    }
}

fn real_path(path: &Path) -> Result<PathBuf, SandboxError> {
    path.canonicalize().map_err(|cause| missing(path, &cause))
}

fn missing(path: &Path, cause: &std::io::Error) -> SandboxError {
    SandboxError(format!("cannot find {}: {cause}", path.display()))
}
