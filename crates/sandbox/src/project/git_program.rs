//! Runs the system's git outside the sandbox, for the few things that only git can read.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::environment::{find_program, is_system_program};

const TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// Prepares git with an empty environment. A git that a sandbox could have put on the `PATH` is never used.
pub(super) fn system_git() -> Option<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/bin")]);
    let candidates = folders.filter_map(|folder| find_program("git".as_ref(), Some(folder.as_ref())));
    let git = candidates.filter_map(|file| file.canonicalize().ok()).find(|file| is_system_program(file, "git"))?;
    let mut command = Command::new(git);
    command.env_clear().current_dir("/").arg("--no-pager");
    Some(command)
}

/// Prepares git on a git folder that the gate made, so that it reads no other config.
pub(super) fn isolated_git(git_folder: &Path) -> Option<Command> {
    let mut command = system_git()?;
    command.env("GIT_DIR", git_folder).env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
    command.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_LITERAL_PATHSPECS", "1");
    Some(command)
}

/// Returns the output of a command that succeeds in time.
pub(super) fn output_of(command: &mut Command, input: &str) -> Option<Vec<u8>> {
    let (mut stdin, mut stdout) = (tempfile::tempfile().ok()?, tempfile::tempfile().ok()?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).ok()?;
    let mut child = command.stdin(stdin).stdout(stdout.try_clone().ok()?).stderr(Stdio::null()).spawn().ok()?;
    let deadline = Instant::now() + TIMEOUT;
    let status = loop {
        let has_room = stdout.metadata().is_ok_and(|file| file.len() <= MAX_OUTPUT_BYTES);
        match child.try_wait() {
            Ok(Some(status)) => break status,
            Ok(None) if has_room && Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
            _ => break child.kill().and_then(|()| child.wait()).ok()?,
        }
    };
    let mut output = Vec::new();
    stdout.rewind().and_then(|()| stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output)).ok()?;
    status.success().then_some(output)
}
