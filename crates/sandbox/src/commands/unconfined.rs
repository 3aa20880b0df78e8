//! Runs a command outside the sandbox, after a person has approved it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use trainstop_core::values::project_view::{PathAccess, ProjectView};
use trainstop_mcp::client::LaunchSpec;

use super::frames::as_base64;
use crate::control::CommandExit;
use crate::environment::find_program;

/// This many bytes are kept from the start of each stream, and as many from its end.
const KEPT_BYTES: usize = 512 << 10;
/// How long output is still read after the program has exited. A process that it left may keep the pipes open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_LINKS: usize = 40;

/// What a command did outside the sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct OutsideOutput {
    /// This is `Aborted` if the command was killed at its time limit.
    pub exit: CommandExit,
    #[serde(with = "as_base64")]
    pub stdout: Vec<u8>,
    #[serde(with = "as_base64")]
    pub stderr: Vec<u8>,
    /// How many bytes were left out of the middle of the two streams.
    pub omitted_bytes: u64,
}

/// The start and the end of a stream.
#[derive(Default)]
struct KeptOutput {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted_bytes: u64,
}

/// Runs `command` unconfined, with no standard input. Its process group is killed when it exits, at the time limit, or
/// when the future is dropped.
///
/// The folders that `view` lets the agent write are taken off the `PATH`. A program of the agent's therefore runs only if
/// the command names it by its path.
pub async fn run_outside(
    command: &[String],
    folder: &Path,
    env: &[(OsString, OsString)],
    view: &ProjectView,
    time_limit: Duration,
) -> OutsideOutput {
    let (mut stdout, mut stderr) = (KeptOutput::default(), KeptOutput::default());
    let exit = match launch_of(command, folder, env, view) {
        Ok(launch) => run(&launch, time_limit, &mut stdout, &mut stderr).await,
        Err(cause) => CommandExit::NotStarted(cause.to_string()),
    };
    let omitted_bytes = stdout.omitted_bytes + stderr.omitted_bytes;
    OutsideOutput { exit, stdout: stdout.into_bytes(), stderr: stderr.into_bytes(), omitted_bytes }
}

fn launch_of(
    command: &[String],
    folder: &Path,
    env: &[(OsString, OsString)],
    view: &ProjectView,
) -> io::Result<LaunchSpec> {
    let (name, args) = command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let given = env.iter().rfind(|(name, _)| name == "PATH").map_or("/usr/bin:/bin".into(), |(_, path)| path.clone());
    let is_safe = |path: &PathBuf| path.is_absolute() && !is_within_reach(path, view, MAX_LINKS);
    let folders = Vec::from_iter(std::env::split_paths(&given).filter(is_safe));
    let program = if name.contains('/') {
        folder.join(name)
    } else {
        let found = folders.iter().filter_map(|folder| find_program(&folder.join(name), None)).find(is_safe);
        let advice = "Folders that the sandbox can write are not searched, so name a program there by its path";
        found.ok_or_else(|| io::Error::other(format!("{name} is not on the PATH. {advice}")))?
    };
    // An empty PATH would stand for the current folder.
    let folders = if folders.is_empty() { vec!["/usr/bin".into()] } else { folders };
    let own =
        [("PATH".into(), std::env::join_paths(folders).map_err(io::Error::other)?), ("PWD".into(), folder.into())];
    let env = env.iter().cloned().chain(own).collect();
    Ok(LaunchSpec { program, args: args.iter().map(Into::into).collect(), env, folder: folder.to_owned() })
}

/// Returns whether the agent can change what `path` leads to, at any step or through any link on the way.
fn is_within_reach(path: &Path, view: &ProjectView, links_left: usize) -> bool {
    let is_writable = |real: &Path| view.entry_of(real).is_some_and(|entry| entry.access <= PathAccess::Own);
    path.ancestors().any(|step| {
        let folder = step.parent().and_then(|folder| folder.canonicalize().ok());
        let Some((folder, name)) = folder.zip(step.file_name()) else { return false };
        let leads_within = |target| links_left == 0 || is_within_reach(&folder.join(target), view, links_left - 1);
        is_writable(&folder.join(name)) || step.read_link().is_ok_and(leads_within)
    })
}

async fn run(
    launch: &LaunchSpec,
    time_limit: Duration,
    stdout: &mut KeptOutput,
    stderr: &mut KeptOutput,
) -> CommandExit {
    let (mut child, _group) = match launch.spawn() {
        Ok(spawned) => spawned,
        Err(cause) => return CommandExit::NotStarted(format!("cannot start {}: {cause}", launch.program.display())),
    };
    drop(child.stdin.take());
    let (out, err) = (child.stdout.take(), child.stderr.take());
    let mut reading = std::pin::pin!(async { tokio::join!(stdout.read(out), stderr.read(err)) });
    let finish = async {
        tokio::select! {
            _ = &mut reading => child.wait().await,
            status = child.wait() => {
                drop(timeout(DRAIN_TIMEOUT, reading).await);
                status
            }
        }
    };
    match timeout(time_limit, finish).await {
        Ok(Ok(status)) => {
            status.code().map_or(CommandExit::Signalled(status.signal().unwrap_or_default()), CommandExit::Exited)
        }
        Ok(Err(cause)) => CommandExit::Aborted(format!("its exit status could not be read: {cause}")),
        Err(_) => CommandExit::Aborted(format!("it was still running after {time_limit:?}, and was killed")),
    }
}

impl KeptOutput {
    async fn read(&mut self, stream: Option<impl AsyncRead + Unpin>) {
        let Some(mut stream) = stream else { return };
        let mut chunk = Vec::with_capacity(64 << 10);
        while stream.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
            let (head, tail) = chunk.split_at(chunk.len().min(KEPT_BYTES - self.head.len()));
            self.head.extend_from_slice(head);
            self.tail.extend(tail);
            let excess = self.tail.len().saturating_sub(KEPT_BYTES);
            self.tail.drain(..excess);
            self.omitted_bytes += excess as u64;
            chunk.clear();
        }
    }

    fn into_bytes(mut self) -> Vec<u8> {
        if self.omitted_bytes > 0 {
            self.head.extend(format!("\n[trainstop left out {} bytes here.]\n", self.omitted_bytes).bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}
