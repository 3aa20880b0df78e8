//! The sandbox's file system, as bubblewrap's options. It starts empty, and has only what is put in it here.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use trainstop_core::policy::Lock;

use super::{PROGRAM, Plan, SOCKET, Unconfinable};
use crate::files;

/// Not /run or /var, which have other programs' sockets: a read-only mount does not keep one from being connected to.
const SYSTEM: [&str; 9] = ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
enum Mount {
    Readable,
    Writable,
    /// An empty folder of the sandbox's own.
    Scratch,
    Hidden,
    Link(PathBuf),
}

/// By real path, so a folder comes before whatever is in it.
#[derive(Default)]
struct Mounts(BTreeMap<PathBuf, Mount>);

/// Gives the working folder's real path too.
pub(super) fn options(plan: &Plan, bubblewrap: &Path, socket: &Path) -> Result<(Vec<OsString>, PathBuf), Unconfinable> {
    let mut mounts = Mounts::of_the_system(plan.home.as_deref());
    plan.read.iter().try_for_each(|path| mounts.show(path, Mount::Readable, plan))?;
    plan.write.iter().try_for_each(|path| mounts.show(path, Mount::Writable, plan))?;

    // What is not there cannot be made read-only, and could be planted.
    if !plan.lock.exists() && mounts.is_writable(&real(plan.lock.parent().unwrap_or(&plan.lock))?) {
        files::write_lock(&plan.lock, &Lock::default()).map_err(|error| Unconfinable(error.to_string()))?;
    }
    plan.included.iter().try_for_each(|pattern| mounts.keep_matches(pattern))?;
    let kept = plan.kept.iter().map(PathBuf::as_path).chain([&*plan.lock, bubblewrap]);
    kept.into_iter().try_for_each(|path| mounts.guard(path, Mount::Readable))?;
    plan.hidden.iter().map(PathBuf::as_path).chain([socket]).try_for_each(|path| mounts.guard(path, Mount::Hidden))?;

    let (folder, program) = (real(&plan.folder)?, std::env::current_exe()?);
    if mounts.at(&folder) == Some(&Mount::Hidden) {
        return Err("the working folder is inside the gate's state".into());
    }
    let mut options = mounts.into_options();
    let word = OsStr::new;
    let own = [word("--ro-bind"), program.as_ref(), word(PROGRAM), word("--ro-bind"), socket.as_ref(), word(SOCKET)];
    let last = ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", "--chdir"].map(word);
    options.extend(own.into_iter().chain(last).chain([folder.as_ref()]).map(OsStr::to_owned));
    Ok((options, folder))
}

impl Mounts {
    fn of_the_system(home: Option<&Path>) -> Self {
        let mut mounts = Self::default();
        for path in SYSTEM.map(Path::new).into_iter().filter(|path| path.exists()) {
            mounts.0.insert(path.to_owned(), path.read_link().map_or(Mount::Readable, Mount::Link));
        }
        mounts.0.extend(["/tmp", "/var/tmp"].map(|path| (path.into(), Mount::Scratch)));
        if let Some(home) = home {
            mounts.put(home, home.canonicalize().unwrap_or(home.to_owned()), Mount::Scratch);
        }
        mounts
    }

    fn show(&mut self, path: &Path, mount: Mount, plan: &Plan) -> Result<(), Unconfinable> {
        let real = real(path)?;
        let home = plan.home.as_ref().and_then(|home| home.canonicalize().ok());
        if home.is_some_and(|home| home.starts_with(&real)) || Path::new(SOCKET).starts_with(&real) {
            let advice = "Work in a project's own folder, and name narrower paths under `sandbox`";
            return Err(Unconfinable(format!(
                "{} holds the whole home folder, or the system's sockets. {advice}",
                real.display()
            )));
        }
        self.put(path, real, mount);
        Ok(())
    }

    /// Mounts the real path, and has the name that was given lead to it.
    fn put(&mut self, given: &Path, real: PathBuf, mount: Mount) {
        let is_plain = given.components().all(|part| part != std::path::Component::ParentDir);
        let is_free = !self.0.keys().any(|other| other.starts_with(given))
            && matches!(self.at(given), None | Some(Mount::Scratch));
        if given != real && is_plain && is_free {
            self.0.insert(given.to_owned(), Mount::Link(real.clone()));
        }
        self.0.insert(real, mount);
    }

    /// A new file that fits a glob under `include` would be a new tool.
    fn keep_matches(&mut self, pattern: &Path) -> Result<(), Unconfinable> {
        let Some(fixed) = pattern.ancestors().find(|folder| folder.exists()).filter(|fixed| *fixed != pattern) else {
            return Ok(());
        };
        let (folder, goes_deeper) = (real(fixed)?, pattern.parent() != Some(fixed));
        let is_in_reach = |path: &PathBuf| *path == folder || goes_deeper && path.starts_with(&folder);
        if self.0.iter().any(|(path, mount)| *mount == Mount::Writable && is_in_reach(path)) {
            let advice = "Keep the included files in a folder of their own";
            return Err(Unconfinable(format!(
                "a file that `include` takes in as {} could be written. {advice}",
                pattern.display()
            )));
        }
        self.guard(fixed, Mount::Readable)
    }

    /// Makes a path read-only or hidden, if it would otherwise be more than that, and keeps it where it is.
    fn guard(&mut self, path: &Path, mount: Mount) -> Result<(), Unconfinable> {
        self.require_fixed_links(path, MAX_LINKS)?;
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        if mount == Mount::Hidden {
            self.0
                .iter_mut()
                .filter(|(other, _)| other.starts_with(&real))
                .for_each(|(_, other)| *other = Mount::Hidden);
        }
        let is_exposed = self.is_writable(&real) || mount == Mount::Hidden && self.at(&real) == Some(&Mount::Readable);
        if is_exposed {
            // A mount point cannot be renamed, so no folder on the way can be swapped for another.
            let way = Vec::from_iter(real.ancestors().skip(1).filter(|folder| self.is_writable(folder)));
            self.0.extend(way.into_iter().map(|folder| (folder.to_owned(), Mount::Writable)));
            self.0.insert(real, mount);
        }
        Ok(())
    }

    /// A link cannot be made read-only, so one in a writable folder could be turned to point anywhere.
    fn require_fixed_links(&self, path: &Path, links_left: usize) -> Result<(), Unconfinable> {
        for (link, target) in path.ancestors().filter_map(|step| Some((step, step.read_link().ok()?))) {
            let folder = real(link.parent().unwrap_or(link))?;
            if self.is_writable(&folder) || links_left == 0 {
                let advice = "Name the real file, or move the link out of the working folder";
                return Err(Unconfinable(format!(
                    "the gate relies on the link {}, which could be changed. {advice}",
                    link.display()
                )));
            }
            self.require_fixed_links(&folder.join(target), links_left - 1)?;
        }
        Ok(())
    }

    fn at(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|above| self.0.get(above))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.at(path) == Some(&Mount::Writable)
    }

    fn into_options(self) -> Vec<OsString> {
        let mut options = Vec::new();
        for (path, mount) in &self.0 {
            let (option, source) = match mount {
                Mount::Readable => ("--ro-bind", Some(path.as_path())),
                Mount::Writable => ("--bind", Some(path.as_path())),
                Mount::Link(target) => ("--symlink", Some(target.as_path())),
                Mount::Hidden if !path.is_dir() => ("--ro-bind", Some(Path::new("/dev/null"))),
                Mount::Hidden | Mount::Scratch => ("--tmpfs", None),
            };
            options.extend([Path::new(option)].into_iter().chain(source).chain([path.as_path()]).map(OsString::from));
        }
        options
    }
}

fn real(path: &Path) -> Result<PathBuf, Unconfinable> {
    path.canonicalize().map_err(|cause| Unconfinable(format!("cannot find {}: {cause}", path.display())))
}
