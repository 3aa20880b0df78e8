//! Implements the protocol between the process that creates a sandbox and the first process inside it. Each message is
//! one line of JSON.
//!
//! 1. The creator sends a [`SetupRequest`], and the first process answers with a new socket for each address in it.
//! 2. The creator listens on those sockets. They belong to the sandbox's network, so the proxy accepts the programs'
//!    connections itself, and nothing inside copies bytes. The creator owns that network, so it may also bind a port
//!    below 1024 there, and nothing inside needs a capability.
//! 3. The creator sends the [`StartRequest`], or the reason why it cannot. The first process reports the [`CommandExit`].
//!
//! The control socket accepts only one connection, which is made before the command starts. The command therefore
//! cannot forge a report.

use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

const EXIT_REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPORT_BYTES: u64 = 1 << 20;
const LISTEN_BACKLOG: u32 = 1024;
/// A received socket must not be inherited by another child that the creator starts.
#[cfg(target_os = "linux")]
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

/// What the first process needs to know about the sandbox, whatever command it runs.
#[derive(Serialize, Deserialize)]
pub(crate) struct SetupRequest {
    /// The addresses on which the creator will listen.
    pub addresses: Vec<SocketAddr>,
    pub shown: Vec<ValidatedPath>,
    /// The mounts that protect nothing, so that the sandbox may go on if one is lost.
    pub unguarded: Vec<PathBuf>,
    /// The files to create, with their contents. They exist only inside, and the command may change them.
    pub scratch_files: Vec<(PathBuf, String)>,
}

/// The command that the sandbox's first process must run.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartRequest {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

/// A path that the policy lists, with the device and inode numbers that it had when it was validated.
pub(crate) type ValidatedPath = (PathBuf, (u64, u64));

/// Says how a command ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommandExit {
    /// The command never ran.
    NotStarted(String),
    Exited(i32),
    Signalled(i32),
    /// The sandbox was stopped while the command was running, for the given reason.
    Aborted(String),
}

impl CommandExit {
    /// Returns the exit code that a shell would report.
    pub fn code(&self) -> u8 {
        let code = match self {
            Self::Exited(code) => *code,
            Self::Signalled(signal) => signal.saturating_add(128),
            Self::NotStarted(_) | Self::Aborted(_) => 126,
        };
        code.try_into().unwrap_or(u8::MAX)
    }
}

/// The creator's end of the control socket.
pub(crate) struct ControlSocket {
    /// This receives a message just before the command is sent.
    started: oneshot::Receiver<()>,
    exchange: AbortOnDropHandle<io::Result<CommandExit>>,
}

impl ControlSocket {
    /// Starts to wait for the first process. `on_listening` gets the outcome of listening on each of the setup's
    /// addresses, and the command runs only if it succeeds.
    pub fn start(
        socket: &Path,
        setup: SetupRequest,
        on_listening: impl FnOnce(Vec<io::Result<TcpListener>>) -> Result<(), String> + Send + 'static,
        command: StartRequest,
    ) -> io::Result<Self> {
        let listener = UnixListener::bind(socket)?;
        let (starting, started) = oneshot::channel();
        let exchange = tokio::spawn(async move {
            let (mut inside, _) = listener.accept().await?;
            drop(listener);
            inside.write_all(&encode_line(&setup)?).await?;
            let mut listeners = Vec::new();
            for address in setup.addresses {
                listeners.push(listen(receive_socket(&inside).await?, address));
            }
            let command = on_listening(listeners).map(|()| command);
            starting.send(()).map_err(|()| io::ErrorKind::BrokenPipe)?;
            inside.write_all(&encode_line(&command)?).await?;
            let mut ending = Vec::new();
            inside.take(MAX_REPORT_BYTES).read_to_end(&mut ending).await?;
            Ok(serde_json::from_slice(&ending)?)
        });
        Ok(Self { started, exchange: AbortOnDropHandle::new(exchange) })
    }

    /// Returns how the command ended. Call this only after bubblewrap has exited.
    pub async fn command_exit(mut self) -> CommandExit {
        if self.started.try_recv().is_err() {
            return CommandExit::NotStarted("bubblewrap could not set the sandbox up".to_owned());
        }
        match tokio::time::timeout(EXIT_REPORT_TIMEOUT, self.exchange).await {
            Ok(Ok(Ok(ending))) => ending,
            _ => CommandExit::Aborted("the sandbox was killed".to_owned()),
        }
    }
}

pub(crate) fn encode_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Receives one byte, and the socket that came with it. None comes if the sandbox lacks that kind of address.
async fn receive_socket(inside: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        if recvmsg(inside, &mut [IoSliceMut::new(&mut [0])], &mut attached, RECEIVE_FLAGS)?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let socket = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        Ok(socket)
    };
    inside.async_io(Interest::READABLE, receive).await
}

pub(crate) fn listen(socket: Option<OwnedFd>, address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpSocket::from_std_stream(socket.ok_or(io::ErrorKind::AddrNotAvailable)?.into());
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}
