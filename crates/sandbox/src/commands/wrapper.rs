//! Implements both ends of the protocol between the gate and the wrapper, which a coding agent runs in place of a shell.
//!
//! 1. The wrapper sends one frame with a [`WrapperRequest`] and its three streams.
//! 2. It then sends one byte for each signal that it gets, which is the signal's number.
//! 3. The gate sends one frame with the [`WrapperAnswer`].

use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::frames::{self, MAX_FRAME_BYTES, as_environment};
use super::running::CommandEnd;

/// How long the wrapper may take to send its request, and to take the answer.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(10);

/// A command that a coding agent wants to run.
#[derive(Serialize, Deserialize)]
pub struct WrapperRequest {
    /// The name of the coding agent's program.
    pub host: String,
    pub token: String,
    pub conversation: String,
    pub line: String,
    pub shell: PathBuf,
    pub folder: PathBuf,
    #[serde(with = "as_environment")]
    pub env: Vec<(OsString, OsString)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WrapperAnswer {
    Ended(CommandEnd),
    /// The command was not run, for this reason.
    Refused(String),
    /// No sandbox works here and a person approved the line, so the wrapper must run it itself.
    RunUnconfined,
}

/// The gate's end of a wrapper's connection.
pub struct WrapperConnection {
    socket: UnixStream,
}

impl WrapperConnection {
    /// Reads the request and the streams of a wrapper that has just connected. Fails if another user runs it.
    pub async fn accept(socket: UnixStream) -> io::Result<(Self, WrapperRequest, [OwnedFd; 3])> {
        require_own_user(socket.peer_cred()?.uid())?;
        let (request, streams) = timeout(TRANSFER_TIMEOUT, frames::receive(&socket, MAX_FRAME_BYTES)).await??;
        let streams = streams.try_into().map_err(|_| io::Error::other("the wrapper did not send three streams"))?;
        Ok((Self { socket }, request, streams))
    }

    /// Waits for the next signal that the wrapper gets, or returns `None` if it has hung up. Dropping the future loses
    /// nothing.
    pub async fn next_signal(&mut self) -> Option<i32> {
        self.socket.read_u8().await.ok().map(i32::from)
    }

    /// Sends the answer. Nothing happens if the wrapper has gone.
    pub async fn answer(self, answer: &WrapperAnswer) {
        let send = async { frames::send(&self.socket, &frames::encode(answer)?, &[]).await };
        drop(timeout(TRANSFER_TIMEOUT, send).await);
    }
}

/// Gives a command to the gate that listens on `socket`, and blocks until it answers. Meanwhile the signals that would
/// stop this process go to the command instead, provided that the process has no other thread.
///
/// An error of the kind `NotFound` or `ConnectionRefused` means that no gate listens, and that nothing was sent.
pub fn send_to_gate(socket: &Path, request: &WrapperRequest, streams: [BorrowedFd; 3]) -> io::Result<WrapperAnswer> {
    let gate = BlockingStream::connect(socket)?;
    let owner = socket.metadata().map(|file| std::os::unix::fs::MetadataExt::uid(&file));
    // In Claude Code's own sandbox the gate has no process id, so its credentials cannot be read.
    #[cfg(target_os = "linux")]
    let owner = rustix::net::sockopt::socket_peercred(&gate).map(|peer| peer.uid.as_raw()).or(owner);
    require_own_user(owner?)?;
    gate.set_write_timeout(Some(TRANSFER_TIMEOUT))?;
    frames::send_blocking(&gate, request, &streams)?;
    // Other systems have no sandbox, and so no running command to pass a signal to.
    #[cfg(target_os = "linux")]
    forward_signals_until_answer(&gate)?;
    let lost = |cause| io::Error::other(format!("the connection to the gate was lost ({cause})"));
    Ok(frames::receive_blocking(&gate).map_err(lost)?.0)
}

#[cfg(target_os = "linux")]
fn forward_signals_until_answer(mut gate: &BlockingStream) -> io::Result<()> {
    use std::io::Write;

    use nix::sys::signal::{SigSet, SigmaskHow, Signal};
    use nix::sys::signalfd::{SfdFlags, SignalFd};
    use rustix::event::{PollFd, PollFlags, poll};

    let forwarded = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGWINCH];
    let forwarded = SigSet::from_iter(forwarded);
    let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let former_mask = forwarded.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    loop {
        let mut awaited = [
            PollFd::from_borrowed_fd(std::os::fd::AsFd::as_fd(gate), PollFlags::IN),
            PollFd::new(&signals, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut awaited, None))?;
        let [answer, _] = &awaited;
        if !answer.revents().is_empty() {
            return Ok(former_mask.thread_set_mask()?);
        }
        if let Some(number) = signals.read_signal()?.and_then(|signal| u8::try_from(signal.ssi_signo).ok()) {
            // This fails if the gate has just answered and closed the socket, which the next round finds.
            drop(gate.write_all(&[number]));
        }
    }
}

fn require_own_user(peer: u32) -> io::Result<()> {
    if peer == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other end of the socket belongs to another user"))
}
