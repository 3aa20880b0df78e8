//! Implements both ends of the protocol of `trainstop outside`, with which a confined command asks to run a command
//! unconfined, or to read a folder. Any process in the sandbox can connect, so the gate trusts nothing that it reads here.
//!
//! The asker sends one frame, and then nothing. The gate sends any number of lines to show, and then the answer.

use std::io;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::frames;
use super::unconfined::OutsideOutput;
use crate::paths::{OUTSIDE_SOCKET, OWN_FILES};

/// The most askers in one sandbox that are served at once. Further ones wait.
pub(super) const MAX_ASKERS: usize = 8;
const MAX_REQUEST_BYTES: usize = 256 << 10;
const MAX_QUEUED_LINES: usize = 8;
/// How long an asker may take to send its request. It is long because the sandbox may be paused in between.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

/// A request for something outside the sandbox. Dropping it without an answer refuses it.
pub struct OutsideRequest {
    pub purpose: OutsidePurpose,
    /// The absolute path of the folder in which to run the command, or of the folder to read.
    pub folder: PathBuf,
    hang_up: CancellationToken,
    lines: mpsc::Sender<String>,
    answer: oneshot::Sender<OutsideAnswer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutsidePurpose {
    /// The program and its arguments. The list is never empty.
    Run(Vec<String>),
    Read,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum OutsideAnswer {
    Ran(OutsideOutput),
    /// Later commands can read the folder.
    Readable,
    /// The command was not run, for this reason.
    Refused(String),
}

#[derive(Serialize, Deserialize)]
struct AskerFrame {
    purpose: OutsidePurpose,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
enum FrameForAsker {
    Line(String),
    Answer(OutsideAnswer),
}

impl OutsideRequest {
    /// Waits until the asker has gone, or the sandbox has.
    pub async fn hung_up(&self) {
        self.hang_up.cancelled().await;
    }

    pub fn has_hung_up(&self) -> bool {
        self.hang_up.is_cancelled()
    }

    /// Shows a line on the asker's standard error. The line is dropped if the asker is far behind.
    pub fn tell(&self, line: &str) {
        drop(self.lines.try_send(line.to_owned()));
    }

    /// Sends the answer. This does not wait for the asker, which may be paused.
    pub fn answer(self, answer: OutsideAnswer) {
        drop(self.answer.send(answer));
    }
}

/// Asks the gate from inside a sandbox. Blocks until the answer, and returns `None` if this process is not in a command
/// sandbox.
pub fn ask_for_outside(
    purpose: OutsidePurpose,
    folder: PathBuf,
    mut show: impl FnMut(&str),
) -> io::Result<Option<OutsideAnswer>> {
    let gate = match BlockingStream::connect(Path::new(OWN_FILES).join(OUTSIDE_SOCKET)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        connected => connected?,
    };
    let request = AskerFrame { purpose, folder };
    if frames::encode(&request)?.len() > MAX_REQUEST_BYTES {
        return Err(io::Error::other(format!("the command is longer than {MAX_REQUEST_BYTES} bytes")));
    }
    frames::send_blocking(&gate, &request, &[])?;
    loop {
        match frames::receive_blocking(&gate)?.0 {
            FrameForAsker::Line(line) => show(&line),
            FrameForAsker::Answer(answer) => return Ok(Some(answer)),
        }
    }
}

/// Accepts askers until the future is dropped.
pub(super) async fn serve(mut listener: UnixListener, requests: mpsc::Sender<OutsideRequest>) {
    let mut askers = JoinSet::new();
    loop {
        if askers.len() >= MAX_ASKERS {
            askers.join_next().await;
        }
        let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
        askers.spawn(serve_asker(socket, requests.clone()));
    }
}

async fn serve_asker(mut socket: UnixStream, requests: mpsc::Sender<OutsideRequest>) -> io::Result<()> {
    let (AskerFrame { purpose, folder }, _) =
        timeout(REQUEST_TIMEOUT, frames::receive(&socket, MAX_REQUEST_BYTES)).await??;
    if purpose == OutsidePurpose::Run(Vec::new()) || !folder.is_absolute() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let ((lines, mut told), (answer, mut answered)) = (mpsc::channel(MAX_QUEUED_LINES), oneshot::channel());
    let hang_up = CancellationToken::new();
    let _hangs_up_on_return = hang_up.clone().drop_guard();
    // If nothing receives the request, it is dropped, and so refused below.
    drop(requests.send(OutsideRequest { purpose, folder, hang_up, lines, answer }).await);
    loop {
        let frame = tokio::select! {
            biased;
            Some(line) = told.recv() => FrameForAsker::Line(line),
            answer = &mut answered => {
                let dropped = |_| OutsideAnswer::Refused("The gate dropped the request without an answer.".to_owned());
                FrameForAsker::Answer(answer.unwrap_or_else(dropped))
            }
            _ = socket.read_u8() => return Ok(()),
        };
        frames::send(&socket, &frames::encode(&frame)?, &[]).await?;
        if matches!(frame, FrameForAsker::Answer(_)) {
            return Ok(());
        }
    }
}
