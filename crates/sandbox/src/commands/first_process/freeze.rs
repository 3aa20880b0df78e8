//! Stops every other process in the sandbox, by attaching to each of its threads as a debugger does.
//!
//! Unlike `SIGSTOP`, such a stop is not ended by `SIGCONT`, and a parent is not told of it, so job control sees nothing.
//! Unlike a cgroup's freezer, it needs no help from the system. One thread does the attaching, and the kernel lets all of
//! its tracees go on, with their pending signals, when that thread exits.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::{Pid, gettid};

/// How long the processes may take to stop. A thread stops only when it has finished its current system call.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the attaching thread may take to notice a timeout, or to exit.
const TRACER_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_micros(200);
/// Where in the kernel a thread waits for the child that it made with `vfork`. The names differ between kernels.
const VFORK_WAITS: [&str; 3] = ["kernel_clone", "wait_for_vfork_done", "_do_fork"];

/// Keeps the processes stopped until it is dropped.
pub(super) struct FrozenProcesses {
    /// The attaching thread exits when this is dropped.
    release: Option<mpsc::Sender<()>>,
    tracer: Pid,
}

impl FrozenProcesses {
    pub fn freeze() -> io::Result<Self> {
        let ((named, name), (finished, outcome)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let (release, released) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            if named.send(gettid()).is_ok() && finished.send(stop_all()).is_ok() {
                let _: Result<(), _> = released.recv();
            }
        })?;
        let frozen = Self { release: Some(release), tracer: name.recv().map_err(io::Error::other)? };
        // Attaching blocks if the process is in `execve`, and waits there for a traced thread to be reaped. Giving up
        // lets the caller reap it.
        outcome.recv_timeout(FREEZE_TIMEOUT + TRACER_TIMEOUT).map_err(|_| too_slow())??;
        Ok(frozen)
    }
}

impl Drop for FrozenProcesses {
    fn drop(&mut self) {
        self.release = None;
        // Joining the thread would return before the kernel has released its tracees.
        let (thread, started) = (PathBuf::from(format!("/proc/1/task/{}", self.tracer)), Instant::now());
        while thread.exists() && started.elapsed() < TRACER_TIMEOUT {
            std::thread::sleep(RETRY_INTERVAL);
        }
    }
}

/// Returns once two rounds in a row have found every thread stopped, with no new one made meanwhile. A single round could
/// miss a process that keeps forking and exiting.
fn stop_all() -> io::Result<()> {
    let (started, mut quiet_rounds) = (Instant::now(), 0);
    while quiet_rounds < 2 {
        let newest = newest_id()?;
        if stop_each()? && newest == newest_id()? {
            quiet_rounds += 1;
        } else if started.elapsed() < FREEZE_TIMEOUT {
            quiet_rounds = 0;
            std::thread::sleep(RETRY_INTERVAL);
        } else {
            return Err(too_slow());
        }
    }
    Ok(())
}

/// Asks each thread to stop, and returns whether all of them had already stopped.
fn stop_each() -> io::Result<bool> {
    let mut is_quiet = true;
    for (_, process) in numbered_entries(Path::new("/proc"))?.into_iter().filter(|(id, _)| id.as_raw() != 1) {
        let threads = numbered_entries(&process.join("task")).unwrap_or_default();
        is_quiet &= !threads.is_empty();
        for (id, folder) in threads {
            is_quiet &= stop_thread(id, &folder)?;
        }
    }
    Ok(is_quiet)
}

fn stop_thread(id: Pid, folder: &Path) -> io::Result<bool> {
    let Ok(status) = fs::read(folder.join("status")) else { return Ok(false) };
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.split('\n').find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let state = field("State:").chars().next();
    if matches!(state, Some('Z' | 'X')) {
        return Ok(true);
    }
    match field("TracerPid:").parse().map(Pid::from_raw) {
        // A thread that waits for its `vfork` child cannot stop, but neither can it go on without stopping.
        Ok(tracer) if tracer == gettid() => Ok(state == Some('t') || state == Some('D') && waits_for_vfork(folder)),
        Ok(tracer) if tracer.as_raw() != 0 => {
            Err(io::Error::other("a process in the sandbox cannot be paused, because a debugger is attached to it"))
        }
        _ => {
            // This fails if the thread is exiting. If it fails for another reason, the pause runs out of time.
            let _ = ptrace::seize(id, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(id));
            Ok(false)
        }
    }
}

fn waits_for_vfork(folder: &Path) -> bool {
    fs::read_to_string(folder.join("wchan")).is_ok_and(|place| VFORK_WAITS.contains(&place.as_str()))
}

fn numbered_entries(folder: &Path) -> io::Result<Vec<(Pid, PathBuf)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(number) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
            entries.push((Pid::from_raw(number), entry.path()));
        }
    }
    Ok(entries)
}

/// Returns the id that was last given to a process or thread in the sandbox.
fn newest_id() -> io::Result<Option<String>> {
    Ok(fs::read_to_string("/proc/loadavg")?.split_whitespace().next_back().map(str::to_owned))
}

fn too_slow() -> io::Error {
    io::Error::other("a process in the sandbox could not be paused in time")
}
