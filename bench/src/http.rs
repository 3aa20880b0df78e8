//! A minimal HTTP/1.1 client, which writes prepared bytes to one kept-alive connection and reads until the response
//! ends. It does as little as possible, because it shares the CPU with the servers being measured.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEADERS: usize = 32;

pub struct Connection {
    stream: TcpStream,
    host: String,
    received: Vec<u8>,
    body: Vec<u8>,
    /// The first `Mcp-Session-Id` that the server sent on this connection.
    pub session: Option<String>,
}

impl Connection {
    pub async fn open(url: &str) -> Result<Self> {
        let host = url.trim_start_matches("http://").to_owned();
        let stream = TcpStream::connect(&host).await.with_context(|| format!("cannot connect to {url}"))?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, host, received: Vec::with_capacity(16 << 10), body: Vec::new(), session: None })
    }

    /// Builds the text of a POST request. Each line in `headers` must end with CRLF.
    pub fn prepare(&self, path: &str, headers: &str, body: &str) -> String {
        format!(
            "POST {path} HTTP/1.1\r\nhost: {}\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\n{headers}content-length: {}\r\n\r\n{body}",
            self.host,
            body.len(),
        )
    }

    pub async fn post(&mut self, path: &str, headers: &str, body: &str) -> Result<&[u8]> {
        self.send(self.prepare(path, headers, body).as_bytes()).await
    }

    pub async fn get(&mut self, path: &str, headers: &str) -> Result<&[u8]> {
        self.send(format!("GET {path} HTTP/1.1\r\nhost: {}\r\n{headers}\r\n", self.host).as_bytes()).await
    }

    /// Sends a prepared request, and returns the response's body. A status other than 2xx is an error.
    pub async fn send(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.stream.write_all(request).await?;
        self.received.clear();
        let status = loop {
            let read = tokio::time::timeout(RESPONSE_TIMEOUT, self.stream.read_buf(&mut self.received)).await;
            ensure!(read.context("no answer came")?? > 0, "{} closed the connection", self.host);
            if let Some(status) = self.parse()? {
                break status;
            }
        };
        ensure!(status / 100 == 2, "{} answered {status}: {}", self.host, String::from_utf8_lossy(&self.body));
        Ok(&self.body)
    }

    /// Parses the bytes received so far. If the response is complete, stores its body in `self.body` and returns its
    /// status.
    fn parse(&mut self) -> Result<Option<u16>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(head_bytes) = head.parse(&self.received)? else { return Ok(None) };
        let header = |name| Some(head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value);
        if let Some(session) = header("mcp-session-id").filter(|_| self.session.is_none()) {
            self.session = Some(str::from_utf8(session)?.to_owned());
        }
        let rest = self.received.get(head_bytes..).unwrap_or_default();
        self.body.clear();
        let is_whole = match header("content-length") {
            Some(length) => {
                let is_whole = rest.len() >= str::from_utf8(length)?.parse()?;
                self.body.extend_from_slice(if is_whole { rest } else { &[] });
                is_whole
            }
            None => join_chunks(rest, &mut self.body)?,
        };
        Ok(head.code.filter(|_| is_whole))
    }
}

pub fn bearer(token: &str) -> String {
    format!("authorization: Bearer {token}\r\n")
}

/// Appends the chunks of a chunked response to `body`, and returns whether the final chunk has arrived.
fn join_chunks(mut rest: &[u8], body: &mut Vec<u8>) -> Result<bool> {
    loop {
        let (start, size) = match httparse::parse_chunk_size(rest) {
            Ok(Status::Complete((start, size))) => (start, usize::try_from(size)?),
            Ok(Status::Partial) => return Ok(false),
            Err(_) => bail!("an answer has neither a length nor chunks"),
        };
        let Some((chunk, after)) = rest.get(start..start + size).zip(rest.get(start + size + 2..)) else {
            return Ok(false);
        };
        if size == 0 {
            return Ok(true);
        }
        body.extend_from_slice(chunk);
        rest = after;
    }
}
