//! Fuzzes the parser with which a sandbox's proxy reads a program's requests.

use trainstop_sandbox::http1::{BodyFraming, BodyPiece, RequestFault, RequestHead, RequestParser};

use super::Target;

/// The input is what a program sends on one connection.
pub const HTTP_REQUEST: Target = Target {
    name: "http_request",
    check: http_request,
    seeds: &[
        "GET /a%2Fb?q=é HTTP/1.1\r\nHost: a.example\r\n\r\nPOST http://[::1]:81?x HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n2;a=b\r\nhi\r\nA\r\n0123456789\r\n0\r\n\r\n",
        "CONNECT a.example:443 HTTP/1.1\r\nConnection: keep-alive, close\r\n\r\n",
        "POST / HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "GET https://user@a.example\\b/#c HTTP/1.1\r\nA: b\r\n c\r\n\r\n",
    ],
};

/// The complete requests on a connection with their bodies, and the clause of the fault that ended it, if any.
type ParsedConnection = (Vec<(RequestHead, Vec<u8>)>, Option<&'static str>);

/// Asserts that the requests do not depend on how the bytes arrive, that each has one framing which its body obeys, and
/// that no target can change the origin that it is appended to.
fn http_request(input: &[u8]) {
    let whole = parse(input, input.len().max(1));
    for step in [1, 7] {
        let (requests, fault) = parse(input, step);
        assert_eq!((&requests, fault.is_some()), (&whole.0, whole.1.is_some()));
    }
    for (RequestHead { line, headers, framing, .. }, body) in whole.0 {
        let [lengths, codings] =
            ["content-length", "transfer-encoding"].map(|name| headers.get_all(name).iter().count());
        assert!(lengths + codings <= 1);
        assert_eq!(framing, if codings == 1 { BodyFraming::Chunked } else { BodyFraming::Length(body.len() as u64) });
        assert!(line.path.starts_with('/') && line.path.bytes().all(|byte| byte.is_ascii_graphic()), "{line:?}");
        let origin = line.origin.unwrap_or("https://a.example".parse().unwrap());
        assert_eq!(origin.as_str(), format!("{}/", origin.origin().ascii_serialization()));
        let url = url::Url::parse(&format!("{}{}", origin.origin().ascii_serialization(), line.path)).unwrap();
        assert_eq!((url.origin(), url.fragment()), (origin.origin(), None));
    }
}

/// Gives the input to a parser `step` bytes at a time.
fn parse(input: &[u8], step: usize) -> ParsedConnection {
    let (mut parser, mut requests, mut open) = (RequestParser::default(), Vec::new(), None);
    for bytes in input.chunks(step) {
        parser.unread.extend_from_slice(bytes);
        loop {
            let Some((_, body)) = &mut open else {
                match parser.head() {
                    Ok(Some(head)) => open = Some((head, Vec::new())),
                    Ok(None) => break,
                    Err(RequestFault { clause, .. }) => return (requests, Some(clause)),
                }
                continue;
            };
            match parser.piece() {
                Ok(BodyPiece::Data(data)) => body.extend_from_slice(&data),
                Ok(BodyPiece::End) => requests.extend(open.take()),
                Ok(BodyPiece::Incomplete) => break,
                Err(clause) => return (requests, Some(clause)),
            }
        }
    }
    (requests, None)
}
