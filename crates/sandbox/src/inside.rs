//! Implements the first process (PID 1) inside the sandbox. It blocks dangerous system calls, makes the sockets on which
//! the proxy listens, and starts the command. When this process exits, the kernel kills every other process in the
//! sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sendmsg, socket_with,
};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, wait};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::de::DeserializeOwned;

use crate::control::{CommandExit, SetupRequest, StartRequest, ValidatedPath, encode_line};
use crate::paths::{CONTROL_SOCKET, OWN_FILES};

/// The first descriptor after the standard streams.
const FIRST_EXTRA_DESCRIPTOR: i32 = 3;
pub(crate) const MOUNTS: &str = "/proc/self/mountinfo";
/// How often the list of mounts is read again. The kernel announces a removed mount, but not a mount whose file is
/// renamed.
const MOUNTS_INTERVAL: Duration = Duration::from_millis(100);

/// Receives the command over the control socket, runs it, and reports how it ended.
pub fn run() -> io::Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("this command is for `trainstop sandbox` to run"));
    }
    let control = UnixStream::connect(Path::new(OWN_FILES).join(CONTROL_SOCKET))?;
    let mut requests = BufReader::new(&control);
    let setup: SetupRequest = read_line(&mut requests)?;
    for address in &setup.addresses {
        send_socket(&control, address)?;
    }
    let command: Result<StartRequest, String> = read_line(&mut requests)?;
    let ending = match command.map_err(io::Error::other).and_then(|command| start(&setup, command)) {
        Ok(endings) => {
            endings.recv().unwrap_or_else(|_| Err(io::Error::other("the command's exit status could not be read")))
        }
        Err(why) => Ok(CommandExit::NotStarted(why.to_string())),
    };
    let ending = ending.unwrap_or_else(|why| CommandExit::Aborted(why.to_string()));
    (&control).write_all(&encode_line(&ending)?)?;
    // The reason is also returned as an error, for a parent that sees only this process's output, as the gate does for
    // an MCP server.
    if let CommandExit::NotStarted(why) | CommandExit::Aborted(why) = ending {
        Err(io::Error::other(why))
    } else {
        Ok(())
    }
}

fn read_line<T: DeserializeOwned>(requests: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    requests.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Sends one byte, with a new socket that suits `address` if the kernel has that kind. This process keeps no copy.
fn send_socket(control: &UnixStream, address: &SocketAddr) -> io::Result<()> {
    let socket = new_socket(address.is_ipv6());
    let sockets = Vec::from_iter(socket.as_ref().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&sockets));
    sendmsg(control, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
    Ok(())
}

/// Makes a TCP socket in the sandbox's network, if the kernel has that kind.
pub(crate) fn new_socket(is_ipv6: bool) -> Option<OwnedFd> {
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None).ok()
}

/// Does what must be done before any command starts, and returns the mount points that must stay.
pub(crate) fn lock_down(
    SetupRequest { shown, unguarded, scratch_files, .. }: &SetupRequest,
) -> io::Result<BTreeSet<String>> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    seccompiler::apply_filter_all_threads(&seccomp_filter().map_err(io::Error::other)?).map_err(io::Error::other)?;
    let is_swapped =
        |(path, judged): &&ValidatedPath| path.metadata().map_or(true, |file| (file.dev(), file.ino()) != *judged);
    if let Some((path, _)) = shown.iter().find(is_swapped) {
        return Err(io::Error::other(format!("{} changed while the sandbox was being set up", path.display())));
    }
    for (path, contents) in scratch_files {
        File::create_new(path)?.write_all(contents.as_bytes())?;
    }
    let mut mounted = mount_points()?;
    mounted.retain(|point| !unguarded.iter().any(|path| path == Path::new(point)));
    // Bubblewrap passes on every descriptor that the user's shell left open, and one may lead out of the sandbox.
    close_fds::set_fds_cloexec(FIRST_EXTRA_DESCRIPTOR, &[]);
    Ok(mounted)
}

/// Starts the command. The first message on the returned channel says how it ended: either it exited, or a protective
/// mount was lost.
fn start(
    setup: &SetupRequest,
    StartRequest { program, args, env }: StartRequest,
) -> io::Result<mpsc::Receiver<io::Result<CommandExit>>> {
    let mounted = lock_down(setup)?;
    let child = Command::new(&program).args(args).envs(env).spawn().map_err(|cause| {
        let hint = "If it is outside /usr and the working folder, add its folder under `sandbox.read`";
        io::Error::other(format!("cannot start {} in the sandbox: {cause}. {hint}", program.display()))
    })?;

    let (ended, endings) = mpsc::sync_channel(2);
    let aborted = ended.clone();
    std::thread::spawn(move || ended.send(reap_until(Pid::from_child(&child))));
    std::thread::spawn(move || {
        let why = "was replaced from outside, and the sandbox could no longer guard it. Start the sandbox again";
        aborted.send(wait_for_lost_mount(&mounted).map(|lost| CommandExit::Aborted(format!("{lost} {why}"))))
    });
    Ok(endings)
}

/// Builds the seccomp filter. The command shares the user's terminal and session, so the filter stops it from injecting
/// input into the terminal and from using the session's keyring.
fn seccomp_filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let request =
        |code| SeccompRule::new(vec![SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, code)?]);
    let mut refused =
        BTreeMap::from([libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key].map(|call| (call, Vec::new())));
    refused.insert(libc::SYS_ioctl, vec![request(libc::TIOCSTI as _)?, request(libc::TIOCLINUX as _)?]);
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI has its own numbers, with bit 30 set, for `ioctl` and the three keyring calls.
        refused.extend([514, 248, 249, 250].map(|call| (call | 0x4000_0000, Vec::new())));
    }
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    SeccompFilter::new(refused, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Waits for `command` to exit. As PID 1, this process inherits every orphaned process, so it reaps those too.
fn reap_until(command: Pid) -> io::Result<CommandExit> {
    loop {
        if let Some((_, status)) = retry_on_intr(|| wait(WaitOptions::empty()))?.filter(|(pid, _)| *pid == command) {
            let signalled = || CommandExit::Signalled(status.terminating_signal().unwrap_or_default());
            return Ok(status.exit_status().map_or_else(signalled, CommandExit::Exited));
        }
    }
}

/// Blocks until one of the `mounted` paths is no longer a mount point, and returns that path. This happens when an
/// editor outside the sandbox saves a file by replacing it, which leaves the new file unprotected.
fn wait_for_lost_mount(mounted: &BTreeSet<String>) -> io::Result<String> {
    let changes = File::open(MOUNTS)?;
    loop {
        if let Some(lost) = mounted.difference(&mount_points()?).next() {
            return Ok(lost.replace("\\040", " "));
        }
        retry_on_intr(|| poll(&mut [PollFd::new(&changes, PollFlags::PRI)], MOUNTS_INTERVAL.try_into().ok().as_ref()))?;
    }
}

pub(crate) fn mount_points() -> io::Result<BTreeSet<String>> {
    Ok(String::from_utf8_lossy(&fs::read(MOUNTS)?)
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .map(str::to_owned)
        .collect())
}
