//! Runs the exchange of one request and its response on a program's connection, streaming both at once.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::stream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::head::{BodyFraming, RequestFault, RequestHead};
use super::reader::{RequestReader, UploadError};
use super::response::{ProgramResponse, ResponseWriter};

/// How long the proxy goes on reading after its last response. Many programs read nothing until they have sent their
/// whole body, and would see only a broken connection if it were closed sooner.
const LINGER_TIMEOUT: Duration = Duration::from_secs(60);
/// The most pieces of a body that may wait between the program and the next server.
const UPLOAD_QUEUE_PIECES: usize = 2;

/// A connection from a sandboxed program, either plain or inside TLS.
pub(crate) struct ProgramConnection<'a> {
    reader: RequestReader<'a>,
    writer: ResponseWriter<'a>,
}

/// Says why a connection serves no more requests, and so how it must end.
pub(crate) enum ConnectionEnd {
    /// Every response is complete.
    Finished,
    /// The program hung up, or a response was cut short. The connection must be reset, because a program may take an
    /// orderly close for the end of the body.
    Broken,
    /// A request cannot be used, and has not been answered yet.
    Fault(RequestFault),
}

impl<'a> ProgramConnection<'a> {
    pub fn new(reader: impl AsyncRead + Send + Unpin + 'a, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        Self { reader: RequestReader::new(reader), writer: ResponseWriter::new(writer) }
    }

    pub async fn next_head(&mut self) -> Result<RequestHead, ConnectionEnd> {
        self.reader.head().await.map_err(ConnectionEnd::Fault)?.ok_or(ConnectionEnd::Finished)
    }

    /// Returns the next byte without consuming it, or `None` if the connection was closed or stayed idle.
    pub async fn peek(&mut self) -> Option<u8> {
        self.reader.peek().await
    }

    /// Gives the request's body, if it has one, to `respond`, and sends the response. It succeeds if the connection can
    /// take another request.
    ///
    /// If the program hangs up, the future of `respond` is dropped, which ends the request to the next server.
    pub async fn exchange<F: Future<Output = ProgramResponse>>(
        &mut self,
        head: &RequestHead,
        respond: impl FnOnce(Option<reqwest::Body>) -> F,
    ) -> Result<(), ConnectionEnd> {
        let has_body = head.framing != BodyFraming::Length(0);
        if has_body && head.expects_continue && !head.is_http_1_0 {
            self.writer.send_status(StatusCode::CONTINUE).await?;
        }
        let (sender, receiver) = mpsc::channel(UPLOAD_QUEUE_PIECES);
        let response = respond(has_body.then(|| upload_body(receiver)));
        let (is_uploaded, is_answered) = (AtomicBool::new(!has_body), AtomicBool::new(false));
        let reading = async {
            while !is_uploaded.load(Ordering::Relaxed) {
                let bytes = self.reader.body_bytes().await?;
                is_uploaded.store(bytes.is_none(), Ordering::Relaxed);
                // If the next server has stopped reading, the rest of the body is discarded.
                drop(sender.send(bytes).await);
            }
            self.reader.hung_up().await;
            Ok(())
        };
        let answering = async {
            let response = response.await;
            is_answered.store(true, Ordering::Relaxed);
            let keeps_alive = head.keeps_alive && is_uploaded.load(Ordering::Relaxed);
            self.writer.send(response, Some(head), keeps_alive).await?;
            if keeps_alive { Ok(()) } else { Err(ConnectionEnd::Finished) }
        };
        tokio::select! {
            answered = answering => answered,
            read = reading => match read {
                Err(UploadError::Malformed(clause)) if !is_answered.load(Ordering::Relaxed) => {
                    Err(ConnectionEnd::Fault(RequestFault::of(&head.line, clause)))
                }
                Ok(()) | Err(UploadError::Malformed(_) | UploadError::HungUp) => Err(ConnectionEnd::Broken),
            },
        }
    }

    /// Runs `work`, unless the program hangs up first.
    pub async fn while_open<T>(&mut self, work: impl Future<Output = T>) -> Result<T, ConnectionEnd> {
        tokio::select! {
            done = work => Ok(done),
            () = self.reader.hung_up() => Err(ConnectionEnd::Broken),
        }
    }

    /// Tells the program that its `CONNECT` has succeeded.
    pub async fn accept_tunnel(&mut self) -> io::Result<()> {
        self.writer.send_status(StatusCode::OK).await
    }

    /// Sends a response that says the connection will close.
    pub async fn send_last(&mut self, response: ProgramResponse) -> io::Result<()> {
        self.writer.send(response, None, false).await
    }

    /// Closes the connection in such a way that a program that is still sending can read the last response.
    pub async fn close(mut self) {
        let closing = async {
            if self.writer.shut_down().await.is_ok() {
                self.reader.discard_rest().await;
            }
        };
        drop(timeout(LINGER_TIMEOUT, closing).await);
    }

    /// Returns the rest of the connection as plain bytes, for a tunnel or for TLS.
    pub fn into_stream(self) -> impl AsyncRead + AsyncWrite + Send + Unpin + 'a {
        tokio::io::join(self.reader.into_stream(), self.writer.into_stream())
    }
}

impl From<io::Error> for ConnectionEnd {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

/// Returns a body that ends at the first `None` in the queue. If the queue closes before that, the body fails, so that
/// the next server never takes a part of a body for the whole.
fn upload_body(mut queue: mpsc::Receiver<Option<Bytes>>) -> reqwest::Body {
    reqwest::Body::wrap_stream(stream::poll_fn(move |context| {
        queue.poll_recv(context).map(|next| next.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof)).transpose())
    }))
}
