//! Finds the programs that print credentials. They run outside any sandbox and with the user's keys, so an agent must
//! not be able to change them, or to put another program in their place.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use trainstop_core::Policy;
use trainstop_core::policy::{CredentialCommand, PlainOrSecret};

use crate::environment::find_program;

/// The folders in whose `bin` or `sbin` programs are installed.
const PREFIXES: [&str; 7] =
    ["/", "/usr", "/usr/local", "/snap", "/home/linuxbrew/.linuxbrew", "/run/current-system/sw", "/run/wrappers"];
/// The folders whose every entry is such a prefix, as `/opt/homebrew` is.
const FOLDERS_OF_PREFIXES: [&str; 3] = ["/opt", "/nix/store", "/etc/profiles/per-user"];

/// Returns the `PATH` of a credential's command, unless its `env` sets another. These are the entries of this process's
/// `PATH` in which programs are commonly installed, without any that the policy shows to be in an agent's reach.
///
/// The gate cannot know in which folder an agent will be started, so it cannot merely leave out the entries in that
/// folder, such as `.venv/bin` or `node_modules/.bin`.
pub fn credential_search_path(policy: &Policy) -> OsString {
    let home = std::env::home_dir();
    let agents = policy.agent_names().filter_map(|name| policy.agent(name)).map(|agent| &agent.sandbox);
    let written = agents.chain(policy.programs().flat_map(|program| &program.sandbox)).flat_map(|rules| &rules.write);
    let writable = written.map(|path| match (Path::new(path).strip_prefix("~"), &home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => policy.folder().join(path),
    });
    // No sandbox can write to a folder that holds the whole home folder.
    let real_home = home.as_deref().map_or_else(|| "/".into(), resolved);
    let in_reach = writable.chain([policy.folder().to_owned()]).map(|folder| resolved(&folder));
    let in_reach = Vec::from_iter(in_reach.filter(|folder| !real_home.starts_with(folder)));

    let path = std::env::var_os("PATH").unwrap_or_default();
    let entries = std::env::split_paths(&path)
        .filter(|entry| is_for_installed_programs(entry, home.as_deref()))
        .filter(|entry| !in_reach.iter().any(|folder| resolved(entry).starts_with(folder)));
    // An empty `PATH` would stand for the working folder.
    std::env::join_paths(entries).ok().filter(|path| !path.is_empty()).unwrap_or_else(|| "/usr/bin:/bin".into())
}

/// Returns the location of the command's program, or a clause that says why there is none. `search_path` is the result
/// of [`credential_search_path`], and `folder` is the policy's folder.
pub fn find_credential_program(
    command: &CredentialCommand,
    search_path: &OsStr,
    folder: &Path,
) -> Result<PathBuf, String> {
    let name = &command.program.name;
    let written_path = command.program.env.iter().find_map(|variable| match &variable.value {
        PlainOrSecret::Plain(path) if variable.name == "PATH" => Some(OsStr::new(path)),
        PlainOrSecret::Plain(_) | PlainOrSecret::Secret(_) => None,
    });
    let program = if name.contains('/') { folder.join(name) } else { name.into() };
    find_program(&program, written_path.or(Some(search_path))).ok_or_else(|| {
        match find_program(&program, std::env::var_os("PATH").as_deref()) {
            Some(found) => format!(
                "{name} is found only at {}, where an agent may have put it. If you trust it, write that path in `command`",
                found.display()
            ),
            None => format!("there is no program {}", program.display()),
        }
    })
}

/// Returns the programs of the policy's credentials, and the files that their arguments name, such as a script.
pub(crate) fn credential_files(policy: &Policy) -> Vec<PathBuf> {
    let (search_path, mut files) = (credential_search_path(policy), Vec::new());
    for command in policy.credential_commands() {
        let program = find_credential_program(command, &search_path, policy.folder());
        files.extend(program.ok().and_then(|program| program.canonicalize().ok()));
        files.extend(command.args.iter().map(|arg| policy.folder().join(arg)).filter(|file| file.is_file()));
    }
    files
}

/// Returns true for a folder such as `/usr/bin`, `/opt/homebrew/bin`, `~/bin` or `~/.local/bin`.
fn is_for_installed_programs(entry: &Path, home: Option<&Path>) -> bool {
    let Some(prefix) = entry.parent().filter(|_| entry.ends_with("bin") || entry.ends_with("sbin")) else {
        return false;
    };
    let is_of_the_user = home
        .and_then(|home| prefix.strip_prefix(home).ok()?.to_str())
        .is_some_and(|name| ["", "go"].contains(&name) || name.starts_with('.') && !name.contains('/') && name != "..");
    is_of_the_user
        || PREFIXES.map(Path::new).contains(&prefix)
        || prefix.parent().is_some_and(|above| FOLDERS_OF_PREFIXES.map(Path::new).contains(&above))
}

/// Resolves the symbolic links in as much of `path` as exists.
fn resolved(path: &Path) -> PathBuf {
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}
