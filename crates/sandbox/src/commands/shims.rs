//! Writes the shims, which are small scripts that come first on a command's `PATH` and stand in for programs that cannot
//! work in a sandbox.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::environment::find_program;
use crate::paths::{OWN_FILES, PROGRAM, SHIMS_FOLDER};

/// The programs whose shims only explain, each with what it lacks in a sandbox.
const EXPLAINED: [(&str, &str); 5] = [
    ("docker", "the connection to Docker"),
    ("podman", "the right to start containers"),
    ("scp", "the keys and the network that it needs"),
    ("ssh", "the keys and the network that it needs"),
    ("sudo", "the rights of another user"),
];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Writes the shims into a sandbox's folder of own files. Those of `outside_programs` ask to run the program outside.
pub(super) fn write(own_files: &Path, outside_programs: &[String]) -> io::Result<()> {
    let folder = own_files.join(SHIMS_FOLDER);
    std::fs::create_dir(&folder)?;
    let write_script = |name: &str, body: String| {
        let mut options = std::fs::File::options();
        let mut file = options.write(true).create(true).truncate(true).mode(0o755).open(folder.join(name))?;
        writeln!(file, "#!/bin/sh\n{body}")
    };
    // A program that is not installed gets no shim, so that a script which looks for it learns the truth.
    let path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    for (name, lack) in EXPLAINED.into_iter().filter(|(name, _)| find_program(name.as_ref(), Some(&path)).is_some()) {
        let stopped = format!("trainstop: {name} was not run, because the sandbox does not have {lack}.");
        let advice = format!("To ask the user to run it outside, use: trainstop outside -- {name} ARGUMENTS");
        write_script(name, format!("echo '{stopped} {advice}' >&2\nexit 126"))?;
    }
    for name in outside_programs {
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(io::Error::other(format!("`sandbox.outside` lists {name:?}, which is not a program's name")));
        }
        let quoted = shlex::try_quote(name).map_err(io::Error::other)?;
        write_script(name, format!("exec {PROGRAM} outside -- {quoted} \"$@\""))?;
    }
    Ok(())
}

pub(super) fn add_to_path(env: &mut Vec<(OsString, OsString)>) {
    let given = env.iter().rfind(|(name, _)| name == "PATH").map_or(DEFAULT_PATH.into(), |(_, path)| path.clone());
    let mut path = OsString::from(format!("{OWN_FILES}/{SHIMS_FOLDER}:"));
    path.push(given);
    env.retain(|(name, _)| name != "PATH");
    env.push(("PATH".into(), path));
}
