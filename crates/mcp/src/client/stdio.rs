//! The client side of MCP's stdio transport. Concurrent requests share the child's standard input and output, and
//! responses are matched to requests by id.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::child::{LaunchSpec, SupervisedChild};
use super::pending::{PendingRequests, not_running};
use super::watchdog::Watchdog;
use super::{ConnectionSignals, McpFailure, PreparedRequest};
use crate::error::TransferError;
use crate::lines::{self, FramedLine};
use crate::memory::ResponseMemory;
use crate::message::{self, ServerMessage};
use crate::timer::ResponseTimer;

const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BACKGROUND_SENDS: usize = 64;

/// A connection to an MCP server that runs as a child process. Clones share the child's pipes.
#[derive(Clone)]
pub(super) struct StdioTransport(Arc<Pipes>);

struct Pipes {
    child: SupervisedChild,
    /// The child's standard input. It is dropped when the connection closes, which asks the child to exit.
    stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    background: Arc<Semaphore>,
    pending: PendingRequests,
}

impl StdioTransport {
    pub fn start(
        launch: &LaunchSpec,
        max_bytes: usize,
        signals: Arc<ConnectionSignals>,
        memory: ResponseMemory,
    ) -> Result<Self, McpFailure> {
        let (child, stdin, stdout) = SupervisedChild::spawn(launch, signals.clone())
            .map_err(|error| McpFailure::NotSent(format!("cannot start {}: {error}", launch.program.display())))?;
        let (background, pending) =
            (Semaphore::new(MAX_BACKGROUND_SENDS).into(), PendingRequests::new(signals, memory));
        let stdio = Self(Arc::new(Pipes { child, stdin: Some(stdin).into(), background, pending }));
        tokio::spawn(stdio.clone().read(stdout, max_bytes));
        let closer = stdio.clone();
        tokio::spawn(async move {
            closer.0.pending.signals.closed().await;
            closer.0.stdin.lock().await.take();
        });
        Ok(stdio)
    }

    pub fn child(&self) -> &SupervisedChild {
        &self.0.child
    }

    pub fn watchdog(&self) -> &Watchdog {
        &self.0.pending.watchdog
    }

    /// Sends a request once, and returns the JSON-RPC response to it.
    pub async fn exchange(&self, request: PreparedRequest) -> Result<ServerMessage, McpFailure> {
        self.0.pending.exchange(request, |request| self.send(request.body, request.deadline)).await
    }

    /// Writes one message to the child. The failure says whether any part of the message was written.
    pub async fn send(&self, mut line: Vec<u8>, deadline: Instant) -> Result<(), McpFailure> {
        line.push(b'\n');
        let not_reading = |_| McpFailure::NotSent("the server is not reading its input".to_owned());
        let mut slot = timeout_at(deadline, self.0.stdin.lock()).await.map_err(not_reading)?;
        let stdin = slot.as_mut().ok_or_else(not_running)?;
        let Ok(written) = timeout_at(deadline, stdin.write(&line)).await.map_err(not_reading)? else {
            self.0.pending.signals.close();
            return Err(not_running());
        };
        // A partial line would corrupt the next message, so the pipe is put back only after the whole line is written.
        // If this future is dropped before that, the pipe closes, and the child has to be restarted.
        let Some(mut stdin) = slot.take() else { return Ok(()) };
        let rest = stdin.write_all(line.split_at(written).1);
        if !matches!(ResponseTimer::new(deadline, &self.0.pending.memory).run(rest).await, Some(Ok(()))) {
            self.0.pending.signals.close();
            return Err(McpFailure::Doubtful("the server stopped reading in the middle of the request".to_owned()));
        }
        *slot = Some(stdin);
        Ok(())
    }

    pub fn send_in_background(&self, message: &Value) {
        self.background_send(message).map(tokio::spawn);
    }

    /// Answers a request of the server's. The answer takes its place in the queue for the pipe now, so that no later call
    /// overtakes it.
    fn answer(&self, answer: &Value) {
        if let Some(mut sending) = self.background_send(answer).map(Box::pin)
            && sending.as_mut().now_or_never().is_none()
        {
            tokio::spawn(sending);
        }
    }

    /// Returns the work of sending a message that nobody waits for, or `None` if too many are waiting already.
    fn background_send(&self, message: &Value) -> Option<impl Future<Output = ()> + use<>> {
        let turn = self.0.background.clone().try_acquire_owned().ok()?;
        let (stdio, line) = (self.clone(), message.to_string().into_bytes());
        Some(async move { drop((stdio.send(line, Instant::now() + BACKGROUND_TIMEOUT).await, turn)) })
    }

    /// Reads the child's output until it ends, and delivers each message.
    async fn read(self, stdout: ChildStdout, max_bytes: usize) {
        let mut stdout = BufReader::with_capacity(64 << 10, stdout);
        let memory = &self.0.pending.memory;
        while let Ok(Some(line)) = lines::read(&mut stdout, max_bytes, memory).await {
            match line {
                FramedLine::Whole(bytes) if bytes.trim_ascii_start().starts_with(b"{") => {
                    match message::parse(&bytes, memory).await {
                        Ok(message) => {
                            drop(bytes);
                            if let Some(answer) = self.0.pending.deliver(message) {
                                self.answer(&answer);
                            }
                        }
                        Err(error) => self.0.pending.fail_matching_request(&bytes, error),
                    }
                }
                // A line that is not JSON is ignored. Some servers print banners and logs to standard output, although
                // they should not.
                FramedLine::Whole(_) => {}
                FramedLine::TooLong(edges) => {
                    self.0.pending.fail_matching_request(&edges, TransferError::TooLarge(max_bytes))
                }
            }
            memory.release();
        }
        self.0.pending.end();
    }
}
