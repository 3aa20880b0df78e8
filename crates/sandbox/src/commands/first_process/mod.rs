//! Implements the first process (PID 1) of a command sandbox, which carries out the gate's orders.
//!
//! Commands run as the same user, but cannot act for it. The kernel delivers no signal from inside to a first process
//! that has no handler. It is not dumpable, so they cannot trace it or open its descriptors, and its socket has no name.

mod filter;
mod freeze;
mod listening;
mod shell;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{WaitOptions, wait};

use self::freeze::FrozenProcesses;
use self::shell::StartedShell;
use super::frames;
use super::messages::{
    ExaminedPath, FirstProcessSetup, OrderId, OrderReply, SandboxOrder, SandboxReport, ShellRequest,
};
use crate::control::CommandExit;
use crate::inside::{self, MOUNTS};
use crate::project::GuardKeeper;

/// How often the listening sockets and the mounts are read while any process runs.
const SURVEY_INTERVAL: Duration = Duration::from_millis(200);

struct FirstProcess {
    gate: UnixStream,
    keeper: GuardKeeper,
    /// The mount points that must stay, because nothing renews them.
    mounted: BTreeSet<String>,
    running: BTreeMap<OrderId, StartedShell>,
    /// The commands that start when the pause ends. The gate limits their number.
    deferred: BTreeMap<OrderId, (ShellRequest, Vec<OwnedFd>)>,
    /// The orders to pause that are in force.
    pauses: BTreeSet<OrderId>,
    /// This is `None` during a pause only if there was no process to stop.
    frozen: Option<FrozenProcesses>,
    has_processes: bool,
    listening: Vec<SocketAddr>,
    last_survey: Instant,
}

/// Carries out orders until the gate closes its socket. The process must have no other thread yet.
pub fn run() -> io::Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("this command is for the gate to run"));
    }
    let gate = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (FirstProcessSetup { request, own_folders }, _) = frames::receive_blocking(&gate)?;
    // The signal is blocked before any thread starts, so that every thread leaves it for the descriptor.
    let child_signal = SigSet::from(Signal::SIGCHLD);
    child_signal.thread_block()?;
    let exits = SignalFd::with_flags(&child_signal, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let keeper = GuardKeeper::start(&own_folders).map_err(io::Error::other)?;
    let mounted = inside::lock_down(&request)?;
    filter::apply()?;

    let mut process = FirstProcess {
        gate,
        keeper,
        mounted,
        running: BTreeMap::new(),
        deferred: BTreeMap::new(),
        pauses: BTreeSet::new(),
        frozen: None,
        has_processes: false,
        listening: Vec::new(),
        last_survey: Instant::now(),
    };
    let Err(ending) = process.serve(&exits);
    // Stopped processes would run for a moment as this one exits, so they are killed first.
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), Signal::SIGKILL);
    process.report(&SandboxReport::Ending(ending.to_string()))
}

impl FirstProcess {
    fn serve(&mut self, exits: &SignalFd) -> io::Result<std::convert::Infallible> {
        let mounts = File::open(MOUNTS)?;
        loop {
            let patience = SURVEY_INTERVAL.try_into().ok().filter(|_| self.has_processes);
            let mut awaited = [
                PollFd::new(&self.gate, PollFlags::IN),
                PollFd::new(&mounts, PollFlags::PRI),
                PollFd::new(exits, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut awaited, patience.as_ref()))?;
            let [has_order, has_mount_changed, _] = awaited.map(|it| !it.revents().is_empty());
            while exits.read_signal()?.is_some() {}
            if has_mount_changed {
                self.require_mounts()?;
            }
            if has_order {
                let ((id, order), descriptors) = frames::receive_blocking(&self.gate)?;
                self.obey(id, order, descriptors)?;
            }
            // Waiting for children would also consume the stops of frozen processes, and lose their pending signals.
            if self.pauses.is_empty() {
                self.frozen = None;
                self.start_deferred()?;
                self.reap()?;
            }
            if self.has_processes && self.last_survey.elapsed() >= SURVEY_INTERVAL {
                self.require_mounts()?;
                self.survey_ports()?;
            }
        }
    }

    fn obey(&mut self, id: OrderId, order: SandboxOrder, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        match order {
            SandboxOrder::Run(request) => drop(self.deferred.insert(id, (request, descriptors))),
            SandboxOrder::Signal { command, signal } => {
                if let Some(shell) = self.running.get(&command) {
                    shell.signal(signal);
                } else if signal != Signal::SIGWINCH as i32 && self.deferred.remove(&command).is_some() {
                    self.reply(command, OrderReply::Ended { exit: CommandExit::Signalled(signal), folder: None })?;
                }
            }
            SandboxOrder::Pause => {
                let reply =
                    self.pause(id).map_or_else(|why| OrderReply::Failed(why.to_string()), |()| OrderReply::Done);
                self.reply(id, reply)?;
            }
            SandboxOrder::Resume(pause) => drop(self.pauses.remove(&pause)),
            SandboxOrder::Socket { is_ipv6 } => {
                let socket = inside::new_socket(is_ipv6);
                let report = SandboxReport::Reply(id, OrderReply::Done);
                frames::send_blocking(&self.gate, &report, socket.as_ref().map(AsFd::as_fd).as_slice())?;
            }
            SandboxOrder::Examine(paths) => {
                self.reply(id, OrderReply::Examined(paths.iter().map(|path| examine(path)).collect()))?;
            }
        }
        Ok(())
    }

    fn pause(&mut self, id: OrderId) -> io::Result<()> {
        if self.pauses.is_empty() && self.has_processes {
            self.frozen = Some(FrozenProcesses::freeze()?);
        }
        self.pauses.insert(id);
        Ok(())
    }

    fn start_deferred(&mut self) -> io::Result<()> {
        while let Some((id, (mut request, streams))) = self.deferred.pop_first() {
            self.require_mounts()?;
            let guarded = self.keeper.renew(std::mem::take(&mut request.guards)).map_err(io::Error::other);
            // The gate hears of the process first, so it never takes the sandbox to be empty while one exists.
            self.set_has_processes(true)?;
            match guarded.and_then(|()| StartedShell::start(&request, streams)) {
                Ok(shell) => drop(self.running.insert(id, shell)),
                Err(why) => {
                    self.reap()?;
                    self.reply(id, OrderReply::Ended { exit: CommandExit::NotStarted(why.to_string()), folder: None })?;
                }
            }
        }
        Ok(())
    }

    /// Reaps the processes that have exited, which include every orphan, and reports the commands among them.
    fn reap(&mut self) -> io::Result<()> {
        let mut ended = Vec::new();
        let has_processes = loop {
            let (pid, status) = match retry_on_intr(|| wait(WaitOptions::NOHANG)) {
                Ok(Some(exited)) => exited,
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(cause) => return Err(cause.into()),
            };
            let signalled = status.terminating_signal().map(CommandExit::Signalled);
            let Some(exit) = status.exit_status().map(CommandExit::Exited).or(signalled) else { continue };
            if let Some((id, shell)) = self.running.extract_if(.., |_, shell| shell.pid == pid).next() {
                ended.push((id, OrderReply::Ended { exit, folder: shell.final_folder() }));
            }
        };
        let has_changed = !ended.is_empty() || has_processes != self.has_processes;
        self.set_has_processes(has_processes)?;
        // A server that a command started is then published by the time the command is seen to end.
        if has_changed {
            self.survey_ports()?;
        }
        ended.into_iter().try_for_each(|(id, reply)| self.reply(id, reply))
    }

    fn set_has_processes(&mut self, has_processes: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.has_processes, has_processes) == has_processes {
            return Ok(());
        }
        self.report(&SandboxReport::HasProcesses(has_processes))
    }

    fn survey_ports(&mut self) -> io::Result<()> {
        self.last_survey = Instant::now();
        let listening = if self.has_processes { listening::addresses() } else { Vec::new() };
        if listening == self.listening {
            return Ok(());
        }
        self.listening.clone_from(&listening);
        self.report(&SandboxReport::Listening(listening))
    }

    /// Fails if a mount has been lost and something else has taken its place.
    fn require_mounts(&self) -> io::Result<()> {
        let present = inside::mount_points()?;
        let mut lost = self.mounted.difference(&present).map(|point| point.replace("\\040", " "));
        match lost.find(|point| Path::new(point).symlink_metadata().is_ok()) {
            Some(point) => Err(io::Error::other(format!("{point} was replaced from outside"))),
            None => Ok(()),
        }
    }

    fn reply(&self, id: OrderId, reply: OrderReply) -> io::Result<()> {
        self.report(&SandboxReport::Reply(id, reply))
    }

    fn report(&self, report: &SandboxReport) -> io::Result<()> {
        frames::send_blocking(&self.gate, report, &[])
    }
}

fn examine(path: &Path) -> ExaminedPath {
    let first_absent = path.ancestors().take_while(|step| step.symlink_metadata().is_err()).last();
    let present = first_absent.and_then(Path::parent).unwrap_or(path);
    let is_read_only = statvfs(present).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
    ExaminedPath { first_absent: first_absent.map(Path::to_owned), is_read_only }
}
