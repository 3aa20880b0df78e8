//! Writes responses to a program's connection.

use std::io;
use std::time::Duration;

use axum::http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::time::timeout;

use super::head::RequestHead;

/// How long a program may leave a response unread. It is long because a pager or a slow pipe may be reading.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REASON_CHARS: usize = 400;

/// A response for a program. If `headers` has a `Content-Length`, the body must have that length.
pub(crate) struct ProgramResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The words after the status, if they are not the usual ones.
    reason: Option<String>,
    body: BoxStream<'static, io::Result<Bytes>>,
}

impl ProgramResponse {
    /// Returns a response that streams the body of `source`.
    pub fn streaming(status: StatusCode, headers: HeaderMap, source: reqwest::Response) -> Self {
        Self { status, headers, reason: None, body: source.bytes_stream().map_err(io::Error::other).boxed() }
    }

    pub fn whole(status: StatusCode, content_type: &'static str, body: String) -> Self {
        let headers = [(CONTENT_TYPE, HeaderValue::from_static(content_type)), (CONTENT_LENGTH, body.len().into())];
        let body = stream::iter([Ok(body.into())]).boxed();
        Self { status, headers: HeaderMap::from_iter(headers), reason: None, body }
    }

    /// Sets the words after the status, which are all that some programs print. Characters that cannot stand there are
    /// replaced.
    pub fn with_reason(self, reason: &str) -> Self {
        let printable = |character: char| if character.is_ascii_graphic() { character } else { ' ' };
        Self { reason: Some(reason.chars().take(MAX_REASON_CHARS).map(printable).collect()), ..self }
    }
}

pub(super) struct ResponseWriter<'a> {
    stream: BufWriter<Box<dyn AsyncWrite + Send + Unpin + 'a>>,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(stream: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        Self { stream: BufWriter::new(Box::new(stream)) }
    }

    /// Writes the response to `request`, which is `None` if the request could not be read. If this fails, the response
    /// is incomplete, and the caller must reset the connection.
    pub async fn send(
        &mut self,
        mut response: ProgramResponse,
        request: Option<&RequestHead>,
        keeps_alive: bool,
    ) -> io::Result<()> {
        let has_body = request.is_none_or(|head| head.line.method != Method::HEAD)
            && ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&response.status);
        let length = response.headers.remove(CONTENT_LENGTH).and_then(|text| text.to_str().ok()?.parse::<u64>().ok());
        let is_chunked = has_body && length.is_none() && request.is_some_and(|head| !head.is_http_1_0);
        let framing = [
            (CONTENT_LENGTH, length.map(HeaderValue::from)),
            (TRANSFER_ENCODING, is_chunked.then_some(HeaderValue::from_static("chunked"))),
            (CONNECTION, (!keeps_alive).then_some(HeaderValue::from_static("close"))),
        ];
        for (name, value) in framing {
            response.headers.remove(&name);
            response.headers.extend(value.map(|value| (name, value)));
        }
        self.write(&encode_head(&response)).await?;
        if has_body {
            self.write_body(response.body, length, is_chunked).await?;
        }
        self.flush().await
    }

    /// Writes a response that has no headers and no body, such as `100 Continue`.
    pub async fn send_status(&mut self, status: StatusCode) -> io::Result<()> {
        self.write(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
        self.flush().await
    }

    pub async fn shut_down(&mut self) -> io::Result<()> {
        self.stream.shutdown().await
    }

    pub fn into_stream(self) -> impl AsyncWrite + Send + Unpin + 'a {
        self.stream.into_inner()
    }

    async fn write_body(
        &mut self,
        mut body: BoxStream<'static, io::Result<Bytes>>,
        length: Option<u64>,
        is_chunked: bool,
    ) -> io::Result<()> {
        let mut written = 0;
        while let Some(bytes) = self.next_bytes(&mut body).await? {
            written += bytes.len() as u64;
            if length.is_some_and(|length| written > length) {
                return Err(io::Error::other("the body is longer than its Content-Length"));
            }
            if !is_chunked {
                self.write(&bytes).await?;
            } else if !bytes.is_empty() {
                self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), &bytes, b"\r\n"].concat()).await?;
            }
        }
        if length.is_some_and(|length| written < length) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.write(if is_chunked { b"0\r\n\r\n" } else { b"" }).await
    }

    /// Returns the next bytes of a body. Before it waits or fails, it sends what has been written so far.
    async fn next_bytes(&mut self, body: &mut BoxStream<'static, io::Result<Bytes>>) -> io::Result<Option<Bytes>> {
        match body.try_next().now_or_never() {
            Some(Ok(next)) => Ok(next),
            Some(Err(error)) => self.flush().await.and(Err(error)),
            None => {
                self.flush().await?;
                body.try_next().await
            }
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        timeout(WRITE_TIMEOUT, self.stream.write_all(bytes)).await?
    }

    async fn flush(&mut self) -> io::Result<()> {
        timeout(WRITE_TIMEOUT, self.stream.flush()).await?
    }
}

fn encode_head(ProgramResponse { status, headers, reason, .. }: &ProgramResponse) -> Vec<u8> {
    let reason = reason.as_deref().or(status.canonical_reason()).unwrap_or_default();
    let mut head = format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).into_bytes();
    for (name, value) in headers {
        for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
            head.extend_from_slice(part);
        }
    }
    head.extend_from_slice(b"\r\n");
    head
}
