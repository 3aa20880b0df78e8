//! Starts bubblewrap for a command sandbox, and keeps it until the sandbox is dropped.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::oneshot;

use crate::paths::PROGRAM;

/// The hidden `trainstop` subcommand that runs the first process of a command sandbox.
pub const FIRST_PROCESS_COMMAND: &str = "sandbox-commands";
/// How often, and how many times, to look whether the sandbox has ended by itself before killing it.
const EXIT_POLL: (Duration, u32) = (Duration::from_millis(10), 500);
const MAX_COMPLAINT_BYTES: usize = 2000;

/// The handle on bubblewrap's process. Dropping it kills the process, unless that soon exits by itself.
pub(super) struct BubblewrapProcess {
    stderr: File,
    _kept: mpsc::Sender<()>,
}

impl BubblewrapProcess {
    /// Starts the sandbox, and returns it with the socket to its first process. `after_exit` runs once the handle has
    /// been dropped and the process has gone.
    pub async fn start(
        bubblewrap: &Path,
        options: Vec<OsString>,
        after_exit: impl FnOnce() + Send + 'static,
    ) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let stderr = tempfile::tempfile()?;
        let mut command = Command::new(bubblewrap);
        command.args(options).args(["--new-session", "--", PROGRAM, FIRST_PROCESS_COMMAND]);
        command.env_clear().current_dir("/").process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(stderr.try_clone()?);

        let ((started, outcome), (kept, dropped)) = (oneshot::channel(), mpsc::channel());
        // `--die-with-parent` takes effect when the thread that started bubblewrap exits. A runtime's thread may exit at
        // any time, so the sandbox gets a thread of its own.
        std::thread::Builder::new().name("sandbox".into()).spawn(move || {
            let spawned = command.spawn();
            drop(command);
            match spawned {
                Ok(child) => {
                    drop(started.send(Ok(())));
                    let _: Result<(), _> = dropped.recv();
                    reap(child);
                    after_exit();
                }
                Err(cause) => drop(started.send(Err(cause))),
            }
        })?;
        outcome.await.map_err(io::Error::other)??;
        Ok((Self { stderr, _kept: kept }, UnixStream::from_std(ours)?))
    }

    /// Returns the start of what bubblewrap and the first process have printed.
    pub fn complaint(&self) -> String {
        let mut text = vec![0; MAX_COMPLAINT_BYTES];
        let length = self.stderr.read_at(&mut text, 0).unwrap_or_default();
        text.truncate(length);
        String::from_utf8_lossy(&text).trim().to_owned()
    }
}

fn reap(mut child: Child) {
    let (interval, times) = EXIT_POLL;
    for _ in 0..times {
        if !matches!(child.try_wait(), Ok(None)) {
            return;
        }
        std::thread::sleep(interval);
    }
    drop(child.kill().and_then(|()| child.wait()));
}
