//! Runs the system's `git` so that nothing which an agent wrote can steer it.
//!
//! Git runs code that its configuration names: hooks, filters, `core.fsmonitor` and more. So a command never searches
//! for a repository, starts from an empty environment, and reads no configuration but that of the git folder which the
//! caller names. That folder must be one that the gate made. A command has a deadline and a limit on its output, and it
//! is killed with all its children if it is dropped before it ends.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::GitError;

const MAX_STDOUT_BYTES: usize = 64 << 20;
/// How much of the end of standard error is kept.
const MAX_STDERR_BYTES: usize = 32 << 10;
const MAX_QUOTED_CHARS: usize = 500;
const READ_BYTES: usize = 64 << 10;
/// How long to keep reading standard error after git has exited. A shared ssh connection can keep the pipe open.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// The settings of every command. They are given as arguments, which outrank every configuration file.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.attributesFile=/dev/null",
    "core.commitGraph=false",
    "credential.helper=",
    "gc.auto=0",
    "maintenance.auto=false",
    "color.ui=false",
    "color.remote=false",
    "color.transport=false",
];

const VARIABLES: &[(&str, &str)] = &[
    ("LC_ALL", "C"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // A replace ref or a graft would let history look different from what it is.
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_GRAFT_FILE", "/dev/null/none"),
    // No transport works until a caller names one.
    ("GIT_ALLOW_PROTOCOL", ""),
];

/// One run of `git`, before it starts.
pub struct GitCommand {
    command: Command,
    input: Option<Vec<u8>>,
    max_memory_bytes: Option<u64>,
    deadline: Instant,
}

/// A run of `git` whose output is being read. Dropping it kills the process and its children.
pub struct RunningGit {
    child: Child,
    stdout: ChildStdout,
    stderr: watch::Receiver<Vec<u8>>,
    /// The tasks that write standard input and read standard error.
    pipes: JoinSet<()>,
    deadline: Instant,
}

/// What a finished run of `git` wrote.
pub struct GitOutput {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    /// The end of standard error.
    pub stderr: String,
}

impl GitCommand {
    /// Prepares a command on the repository at `git_dir`, which must be an absolute path.
    pub fn new(git_dir: &Path, deadline: Instant) -> Self {
        let mut command = Command::new("git");
        command.env_clear().envs(VARIABLES.iter().copied()).env("GIT_DIR", git_dir).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        SETTINGS
            .iter()
            .fold(Self { command, input: None, max_memory_bytes: None, deadline }, |git, setting| git.setting(setting))
            .inherit("PATH")
    }

    /// Prepares a command that needs no repository.
    pub fn without_repository(deadline: Instant) -> Self {
        Self::new(Path::new("/dev/null"), deadline)
    }

    /// Adds a setting such as `pack.threads=1`. Other accounts can see it, and it must come before the arguments.
    pub fn setting(self, setting: impl AsRef<OsStr>) -> Self {
        self.args([OsStr::new("-c"), setting.as_ref()])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives a variable the value that it has in this process, or removes it if it has none here.
    pub fn inherit(mut self, name: &str) -> Self {
        match std::env::var_os(name) {
            Some(value) => self.command.env(name, value),
            None => self.command.env_remove(name),
        };
        self
    }

    /// Limits the memory that git may allocate, on Linux. Git fails with "Out of memory" if it needs more.
    pub fn limit_memory(self, bytes: u64) -> Self {
        Self { max_memory_bytes: Some(bytes), ..self }
    }

    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.command.stdin(Stdio::piped());
        self.input = Some(bytes.into());
        self
    }

    /// Gives git the rest of a file, from its current position, as standard input.
    pub fn input_file(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    pub fn spawn(mut self) -> Result<RunningGit, GitError> {
        let mut child = self.command.spawn().map_err(GitError::NotStarted)?;
        if let Some((process, bytes)) = pid_of(&child).zip(self.max_memory_bytes) {
            limit_memory(process, bytes);
        }
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or_else(GitError::unexpected_output)?;
        let mut pipes = JoinSet::new();
        if let Some((mut stdin, input)) = child.stdin.take().zip(self.input) {
            // A write fails only if git has stopped reading, and then its exit status tells why.
            pipes.spawn(async move { drop(stdin.write_all(&input).await) });
        }
        let (sender, receiver) = watch::channel(Vec::new());
        pipes.spawn(keep_end(stderr, sender));
        Ok(RunningGit { child, stdout, stderr: receiver, pipes, deadline: self.deadline })
    }

    /// Runs the command to its end, whatever its exit status.
    pub async fn output(self) -> Result<GitOutput, GitError> {
        let (mut running, mut stdout) = (self.spawn()?, Vec::new());
        while running.read_into(&mut stdout).await? {
            if stdout.len() > MAX_STDOUT_BYTES {
                return Err(GitError::TooMuchOutput);
            }
        }
        Ok(GitOutput { stdout, ..running.wait().await? })
    }

    /// Runs the command, and returns its standard output if it succeeded.
    pub async fn run(self) -> Result<Vec<u8>, GitError> {
        self.output().await?.into_stdout()
    }

    /// Does the same as [`Self::run`], for output that is text.
    pub async fn text(self) -> Result<String, GitError> {
        Ok(String::from_utf8_lossy(&self.run().await?).into_owned())
    }
}

impl RunningGit {
    /// Returns the next piece of standard output, or `None` once git has ended with success.
    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, GitError> {
        let mut chunk = Vec::new();
        if self.read_into(&mut chunk).await? {
            return Ok(Some(chunk));
        }
        self.wait().await?.into_stdout().map(|_| None)
    }

    /// Appends some of standard output to `buffer`. Returns false if the output has ended.
    async fn read_into(&mut self, buffer: &mut Vec<u8>) -> Result<bool, GitError> {
        // A timeout alone never fires while output is ready.
        if Instant::now() >= self.deadline {
            return Err(GitError::TimedOut);
        }
        buffer.reserve(READ_BYTES);
        Ok(timeout_at(self.deadline, self.stdout.read_buf(buffer)).await.map_err(|_| GitError::TimedOut)?? > 0)
    }

    async fn wait(&mut self) -> Result<GitOutput, GitError> {
        let status = timeout_at(self.deadline, self.child.wait()).await.map_err(|_| GitError::TimedOut)??;
        let _ = timeout(STDERR_DRAIN_TIMEOUT, async { while self.pipes.join_next().await.is_some() {} }).await;
        let stderr = String::from_utf8_lossy(&self.stderr.borrow()).into_owned();
        Ok(GitOutput { status, stdout: Vec::new(), stderr })
    }
}

impl Drop for RunningGit {
    fn drop(&mut self) {
        // A child has an id only until it has been waited for, so this never signals a group that reuses the number.
        if let Some(group) = pid_of(&self.child) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl GitOutput {
    pub fn into_stdout(self) -> Result<Vec<u8>, GitError> {
        if self.status.success() { Ok(self.stdout) } else { Err(GitError::Failed(self.complaint())) }
    }

    /// Returns the last lines of standard error as one line of bounded length. No line is cut, because a part of a
    /// credential could no longer be recognized and removed.
    pub fn complaint(&self) -> String {
        let (mut kept, mut room) = (Vec::new(), MAX_QUOTED_CHARS);
        for line in self.stderr.lines().rev().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(left) = room.checked_sub(line.chars().count()) {
                kept.insert(0, line.trim_start_matches("fatal: ").trim_start_matches("error: ").trim_end_matches('.'));
                room = left;
            }
        }
        if kept.is_empty() { format!("it ended with {}", self.status) } else { kept.join("; ") }
    }
}

fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Limits a process's heap. The packs that git maps into memory do not count.
#[cfg(target_os = "linux")]
fn limit_memory(process: Pid, bytes: u64) {
    use rustix::process::{Resource, Rlimit, prlimit};
    // This fails only if the process has ended, or already has a lower limit.
    let _ = prlimit(Some(process), Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) });
}

/// Only Linux can limit another process, and only Linux has the sandbox from which pushes come.
#[cfg(not(target_os = "linux"))]
fn limit_memory(_: Pid, _: u64) {}

/// Reads standard error until it closes, and keeps as many of its last lines as fit the limit.
async fn keep_end(mut stderr: ChildStderr, kept: watch::Sender<Vec<u8>>) {
    let (mut chunk, mut is_in_dropped_line) = (Vec::with_capacity(READ_BYTES), false);
    while matches!(stderr.read_buf(&mut chunk).await, Ok(1..)) {
        kept.send_modify(|kept| {
            kept.append(&mut chunk);
            let excess = kept.len().saturating_sub(MAX_STDERR_BYTES);
            if excess > 0 || is_in_dropped_line {
                let line_end = kept.iter().skip(excess).position(|byte| *byte == b'\n');
                is_in_dropped_line = line_end.is_none();
                kept.drain(..line_end.map_or(kept.len(), |end| excess + end + 1));
            }
        });
    }
}
