//! Reads requests from a program's connection, with a limit on every wait.

use std::io::Cursor;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::head::{MAX_HEAD_BYTES, RequestFault, RequestHead};
use super::parser::{BodyPiece, RequestParser};

/// How long a program may take to send a whole head, or the next bytes of a body. Clients' connection pools drop an
/// idle connection sooner, so they do not reuse one that the proxy is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const READ_BYTES: usize = 32 << 10;

pub(super) struct RequestReader<'a> {
    stream: Box<dyn AsyncRead + Send + Unpin + 'a>,
    parser: RequestParser,
}

/// The reason why a body was not read to its end.
pub(super) enum UploadError {
    HungUp,
    Malformed(&'static str),
}

impl<'a> RequestReader<'a> {
    pub fn new(stream: impl AsyncRead + Send + Unpin + 'a) -> Self {
        Self { stream: Box::new(stream), parser: RequestParser::default() }
    }

    /// Returns the next head, or `None` if the connection was closed or stayed idle between requests.
    pub async fn head(&mut self) -> Result<Option<RequestHead>, RequestFault> {
        let reading = async {
            loop {
                let head = self.parser.head()?;
                if head.is_some() || !self.read_more().await {
                    return Ok(head);
                }
            }
        };
        match timeout(IDLE_TIMEOUT, reading).await.unwrap_or(Ok(None))? {
            None if !self.parser.unread.trim_ascii().is_empty() => {
                Err(RequestFault::without_line("it stopped before the end of its headers"))
            }
            head => Ok(head),
        }
    }

    /// Returns the next bytes of the body, or `None` at its end.
    pub async fn body_bytes(&mut self) -> Result<Option<Bytes>, UploadError> {
        loop {
            match self.parser.piece().map_err(UploadError::Malformed)? {
                BodyPiece::Data(bytes) => return Ok(Some(bytes)),
                BodyPiece::End => return Ok(None),
                BodyPiece::Incomplete => match timeout(IDLE_TIMEOUT, self.read_more()).await {
                    Ok(true) => {}
                    Ok(false) => return Err(UploadError::HungUp),
                    Err(_) => return Err(UploadError::Malformed("its body stopped arriving")),
                },
            }
        }
    }

    /// Returns the next byte without consuming it, or `None` if the connection was closed or stayed idle.
    pub async fn peek(&mut self) -> Option<u8> {
        if self.parser.unread.is_empty() {
            timeout(IDLE_TIMEOUT, self.read_more()).await.ok()?;
        }
        self.parser.unread.first().copied()
    }

    /// Completes when the program closes the connection. What it sends meanwhile is kept for the next request. Once a
    /// whole head's worth is waiting, reading stops, and a hang-up shows only when the response is written.
    pub async fn hung_up(&mut self) {
        while self.parser.unread.len() < MAX_HEAD_BYTES {
            if !self.read_more().await {
                return;
            }
        }
        std::future::pending().await
    }

    /// Discards what the program sends until it closes the connection.
    pub async fn discard_rest(&mut self) {
        while self.read_more().await {
            self.parser.unread.clear();
        }
    }

    /// Returns the stream, starting with the bytes that were read but not parsed.
    pub fn into_stream(self) -> impl AsyncRead + Send + Unpin + 'a {
        Cursor::new(self.parser.unread).chain(self.stream)
    }

    /// Returns false if the connection has ended.
    async fn read_more(&mut self) -> bool {
        self.parser.unread.reserve(READ_BYTES);
        self.stream.read_buf(&mut self.parser.unread).await.is_ok_and(|count| count > 0)
    }
}
