//! Parses the head of a request, which is its first line and its headers, and works out where the body ends.

use axum::http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use url::Url;

/// The limits on a head. They are below the gate's own, to leave room for what the proxy adds.
pub(super) const MAX_HEAD_BYTES: usize = 24 << 10;
const MAX_HEADERS: usize = 80;
const MAX_TARGET_BYTES: usize = 16 << 10;
const MAX_METHOD_BYTES: usize = 32;
const MAX_HOST_BYTES: usize = 254;
const TOO_LARGE: &str = "its headers are larger than 24 KiB";

/// What a request's first line asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestLine {
    pub method: Method,
    /// The scheme, host and port, if the line names them. A `CONNECT` names no scheme, and gets `http` for port 80 and
    /// `https` for any other.
    pub origin: Option<Url>,
    /// The path and query as the program wrote them, with characters outside ASCII percent-encoded.
    pub path: String,
}

/// A request's first line and headers.
#[derive(Debug, PartialEq)]
pub struct RequestHead {
    pub line: RequestLine,
    pub headers: HeaderMap,
    pub framing: BodyFraming,
    /// Whether the program speaks HTTP/1.0, and so cannot read a chunked response.
    pub is_http_1_0: bool,
    pub keeps_alive: bool,
    /// Whether the program waits for `100 Continue` before it sends the body. `headers` then has no `Expect`.
    pub expects_continue: bool,
}

/// Says how the end of a request's body is marked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyFraming {
    Length(u64),
    Chunked,
}

/// The reason why a request cannot be used.
#[derive(Debug, PartialEq)]
pub struct RequestFault {
    /// The request's first line, if that much could be read.
    pub line: Option<Box<RequestLine>>,
    /// Completes the sentence "The request was refused because…".
    pub clause: &'static str,
}

impl RequestFault {
    pub(crate) fn of(line: &RequestLine, clause: &'static str) -> Self {
        Self { line: Some(line.clone().into()), clause }
    }

    pub(crate) fn without_line(clause: &'static str) -> Self {
        Self { line: None, clause }
    }
}

/// Returns the head at the start of `bytes` and its length, or `None` if more bytes are needed.
pub(super) fn parse(bytes: &[u8]) -> Result<Option<(RequestHead, usize)>, RequestFault> {
    let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut slots);
    let parsed = request.parse(bytes.get(..MAX_HEAD_BYTES).unwrap_or(bytes));
    if parsed.is_ok_and(|status| status.is_partial()) && bytes.len() < MAX_HEAD_BYTES {
        return Ok(None);
    }
    let (Some(method), Some(target), Some(version)) = (request.method, request.path, request.version) else {
        let clause = if parsed.is_ok() { TOO_LARGE } else { "it is not an HTTP/1.1 request" };
        return Err(RequestFault::without_line(clause));
    };
    let line = parse_line(method, target).map_err(RequestFault::without_line)?;
    let fault = |clause| RequestFault::of(&line, clause);
    let length = match parsed {
        // Percent-encoding can make the path longer than it was written.
        Ok(httparse::Status::Complete(length)) if length + line.path.len() <= MAX_HEAD_BYTES + target.len() => length,
        Ok(_) => return Err(fault(TOO_LARGE)),
        Err(httparse::Error::TooManyHeaders) => return Err(fault("it has more than 80 headers")),
        Err(_) => return Err(fault("one of its headers is malformed, or folded over two lines")),
    };
    let mut headers = header_map(request.headers).ok_or_else(|| fault("one of its headers is malformed"))?;
    let is_http_1_0 = version == 0;
    let framing = framing(&headers, is_http_1_0).map_err(fault)?;
    if line.method == Method::CONNECT && framing != BodyFraming::Length(0) {
        return Err(fault("it is a CONNECT with a body"));
    }
    let keeps_alive = !is_http_1_0 && !has_token(&headers, CONNECTION, "close");
    let expects_continue = has_token(&headers, EXPECT, "100-continue") && headers.remove(EXPECT).is_some();
    Ok(Some((RequestHead { line, headers, framing, is_http_1_0, keeps_alive, expects_continue }, length)))
}

fn parse_line(method: &str, target: &str) -> Result<RequestLine, &'static str> {
    let malformed = "its target is not a path, or an http or https URL with no user name or fragment";
    let method = Some(method).filter(|name| name.len() <= MAX_METHOD_BYTES).and_then(|name| name.parse().ok());
    let method: Method = method.ok_or("its method is malformed")?;
    let (origin, path) = if method == Method::CONNECT {
        (Some(tunnel_origin(target).ok_or("its target is not a host and a port")?), "")
    } else if target.starts_with('/') {
        (None, target)
    } else {
        let (scheme, rest) = target.split_once("://").ok_or(malformed)?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        (Some(parse_origin(scheme, authority).ok_or(malformed)?), path)
    };
    if path.contains('#') {
        return Err(malformed);
    }
    let slash = if path.starts_with('/') { "" } else { "/" };
    let path = format!("{slash}{}", utf8_percent_encode(path, CONTROLS));
    if path.len() > MAX_TARGET_BYTES {
        return Err("its URL is longer than 16 KiB");
    }
    Ok(RequestLine { method, origin, path })
}

fn tunnel_origin(authority: &str) -> Option<Url> {
    let port: u16 = authority.rsplit_once(':')?.1.parse().ok()?;
    parse_origin(if port == 80 { "http" } else { "https" }, authority)
}

fn parse_origin(scheme: &str, authority: &str) -> Option<Url> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    if !is_http || !authority.bytes().all(is_plain) {
        return None;
    }
    let origin = Url::parse(&format!("{scheme}://{authority}")).ok()?;
    (origin.host_str()?.len() <= MAX_HOST_BYTES).then_some(origin)
}

fn header_map(parsed: &[httparse::Header<'_>]) -> Option<HeaderMap> {
    let mut headers = HeaderMap::with_capacity(parsed.len());
    for header in parsed {
        headers.append(HeaderName::try_from(header.name).ok()?, HeaderValue::from_bytes(header.value).ok()?);
    }
    Some(headers)
}

/// Accepts only the framings that every server reads in the same way: one length in digits, or `chunked` alone.
fn framing(headers: &HeaderMap, is_http_1_0: bool) -> Result<BodyFraming, &'static str> {
    let [lengths, codings] = [CONTENT_LENGTH, TRANSFER_ENCODING].map(|name| Vec::from_iter(headers.get_all(name)));
    match (lengths.as_slice(), codings.as_slice()) {
        ([], []) => Ok(BodyFraming::Length(0)),
        ([length], []) => {
            let digits = length.to_str().ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
            let length = digits.and_then(|digits| digits.parse::<i64>().ok());
            Ok(BodyFraming::Length(length.ok_or("its Content-Length is not a number")?.cast_unsigned()))
        }
        (_, []) => Err("it has more than one Content-Length"),
        ([], _) if is_http_1_0 => Err("it has a Transfer-Encoding, which HTTP/1.0 does not allow"),
        ([], [coding]) if coding.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(BodyFraming::Chunked),
        ([], _) => Err("it has a Transfer-Encoding other than chunked"),
        _ => Err("it has both Content-Length and Transfer-Encoding"),
    }
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let mut listed = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    listed.any(|item| item.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
}
