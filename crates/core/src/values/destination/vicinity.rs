//! Finds the host of a URL, the folder of a file and the project of a working folder. A remembered approval covers
//! those, and not only the one value.

use std::path::{Component, Path};

use super::{Destination, DestinationList, Machine, PathBase};
use crate::values::guarded_files::is_guarded;

/// The folders that hold people's home folders, on Linux and macOS.
const HOME_PARENTS: [&str; 4] = ["/home", "/Users", "/var/home", "/usr/home"];
/// The home folders of the superuser.
const ROOT_HOMES: [&str; 3] = ["/root", "/var/root", "/private/var/root"];

impl Destination {
    /// Returns the one way in which a receiver can understand the value, or `None` if there are several.
    pub fn sole_interpretation(&self) -> Option<&str> {
        match self.interpretations.as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Returns each way in which a receiver can understand the value.
    pub(crate) fn interpretations(&self) -> &[String] {
        &self.interpretations
    }

    /// Returns a URL's host name, with its port unless that is the default, and with its scheme unless that is `http`
    /// or `https`. Returns `None` for a link that has no host name.
    pub fn host(&self) -> Option<String> {
        let origin = self.origin.as_ref()?.pattern("");
        let host = origin.strip_prefix("https://").or(origin.strip_prefix("http://")).unwrap_or(&origin);
        (!host.is_empty() && !host.ends_with("://")).then(|| host.to_owned())
    }

    /// Returns the real folder of an ordinary file. Returns `None` for a folder, for a dot-file, for a file below a
    /// dot-folder, and for a file in a home folder or in a folder above one.
    pub fn folder_of_ordinary_file(&self, base: &PathBase) -> Option<String> {
        let file = Path::new(self.sole_interpretation()?);
        let folder = file.parent()?;
        // The policy's author chose the base, so only the names below it count.
        let below_base = base.base.as_ref().and_then(|base| file.strip_prefix(base).ok()).unwrap_or(file);
        if self.is_hidden(below_base) || is_home_or_above(folder, &*base.machine) || base.machine.is_folder(file) {
            return None;
        }
        folder.to_str().map(str::to_owned)
    }

    /// Returns the real path, unless it is a dot-file, is below a dot-folder, or is a file that other programs run by
    /// themselves. If `folder` is given, the path must be that folder or below it, and only the names below it count.
    pub(crate) fn ordinary_path(&self, folder: Option<&str>, machine: &dyn Machine) -> Option<&str> {
        let real = self.sole_interpretation()?;
        let below = Path::new(real).strip_prefix(folder.unwrap_or("/")).ok()?;
        (!self.is_hidden(below) && !is_guarded(below) && !is_tooling(real.as_ref(), below, machine)).then_some(real)
    }

    /// Returns whether a name in `real_names`, or the last name of the path as it was written, starts with a dot.
    fn is_hidden(&self, real_names: &Path) -> bool {
        // The lookalikes include the path as it was written, which may be a dot-file that links to an ordinary file.
        let written_names = self.lookalikes.iter().filter_map(|path| Path::new(path).components().next_back());
        real_names.components().chain(written_names).any(starts_with_dot)
    }
}

impl DestinationList {
    /// Returns whether one of the list's `!` patterns takes the destination out of the list.
    pub fn excludes(&self, destination: &Destination) -> bool {
        self.exceptions.as_ref().is_some_and(|exceptions| exceptions.contains(destination))
    }
}

/// Returns the project that a working folder belongs to. That is the root of the git repository around it, unless the
/// root is a home folder or above one. With no such root, the working folder is a project of its own.
pub(crate) fn project_of(working_folder: &str, machine: &dyn Machine) -> String {
    let real =
        Some(Path::new(working_folder)).filter(|path| path.is_absolute()).map(|path| machine.resolve_links(path));
    let Some(Ok(real)) = real else { return working_folder.to_owned() };
    let root = real.ancestors().find(|folder| machine.exists(&folder.join(".git")));
    let project = root.filter(|root| !is_home_or_above(root, machine)).unwrap_or(&real);
    project.to_str().unwrap_or(working_folder).to_owned()
}

/// Returns the real path of a folder that the policy names, unless it is a home folder or above one. No remembered
/// approval may cover such a folder.
pub(crate) fn coverable_folder(folder: &Path, machine: &dyn Machine) -> Option<String> {
    let real = machine.resolve_links(&machine.folder().join(folder)).ok()?;
    real.to_str().filter(|_| !is_home_or_above(&real, machine)).map(str::to_owned)
}

/// Returns whether the path, which is `below` a covered folder, is part of an installed program or of a bare repository.
/// The gate may start a server from such a program, and `npx` looks for one in `package.json`. Any folder with a
/// file `HEAD` can be a repository, and its `config` can name a command for git to run.
fn is_tooling(path: &Path, below: &Path, machine: &dyn Machine) -> bool {
    let has_file = |folder: &Path, name| machine.exists(&folder.join(name)) && !machine.is_folder(&folder.join(name));
    let mut folders = path.ancestors().skip(1).take(below.iter().count());
    path.file_name().is_some_and(|name| ["HEAD", "package.json"].iter().any(|it| name.eq_ignore_ascii_case(it)))
        || below.iter().any(|name| name.eq_ignore_ascii_case("node_modules"))
        || folders.any(|folder| has_file(folder, "HEAD") || has_file(folder, "pyvenv.cfg"))
}

fn starts_with_dot(name: Component<'_>) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b".")
}

/// Returns whether `folder` is or contains a home folder: that of the gate's own account, or one in a usual place.
fn is_home_or_above(folder: &Path, machine: &dyn Machine) -> bool {
    let is_usual_home = folder.parent().is_some_and(|parent| HOME_PARENTS.map(Path::new).contains(&parent));
    is_usual_home
        || HOME_PARENTS.iter().chain(&ROOT_HOMES).any(|known| Path::new(known).starts_with(folder))
        || machine.home().is_some_and(|home| home.starts_with(folder))
}
