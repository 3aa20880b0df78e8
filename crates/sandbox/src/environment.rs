//! Looks up what a child process inherits from the current process: environment variables, and programs on the `PATH`.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The folders whose programs may run outside a sandbox. No earlier sandbox could have written to them.
const TRUSTED_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/local/bin", "/bin", "/nix/store"];

/// Returns whether `real_path`, which has no symbolic links in it, is the system's own program of this name.
pub(crate) fn is_system_program(real_path: &Path, name: &str) -> bool {
    real_path.ends_with(name) && TRUSTED_FOLDERS.iter().any(|folder| real_path.starts_with(folder))
}

/// Returns those of the named variables that are set in this process, with their values.
pub fn inherited_variables(names: &[&str]) -> Vec<(OsString, OsString)> {
    names.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect()
}

/// Returns the location of an executable file. An absolute `program` is used as it is, and any other is searched for in
/// the folders of `path`. Relative entries of `path` are ignored, because they depend on the working folder.
pub fn find_program(program: &Path, path: Option<&OsStr>) -> Option<PathBuf> {
    let is_runnable =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let folders = path.into_iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute());
    folders
        .map(|folder| folder.join(program))
        .chain(program.is_absolute().then(|| program.to_owned()))
        .find(is_runnable)
}
