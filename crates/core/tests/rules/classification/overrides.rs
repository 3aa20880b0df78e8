//! Tests that a request is refused if some framework would find a field in its body that overrides its method.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use trainstop_core::values::method_override::MethodOverrideScanner;

use super::*;

const MULTIPART: &str = "multipart/form-data; boundary=b";
const REFUSED: &str = "forge_write denied/malformed_request";

fn part(header: &str, content: &str) -> String {
    format!("--b\r\n{header}\r\n\r\n{content}\r\n--b--\r\n")
}

/// Asserts what becomes of a POST, and that the search ends the same way if the body arrives one byte at a time.
#[track_caller]
fn assert_outcome(content_type: &str, body: &[u8], expected: &str) {
    let headers = Vec::from_iter(Some(("content-type", content_type)).filter(|_| !content_type.is_empty()));
    let sandbox = Sandbox::with_tools(&[&tool("remove", "method: DELETE, path: /issue", "")]);
    assert_eq!(sandbox.outcome("POST /issue", &headers, body), expected, "{content_type} {}", body.escape_ascii());
    let mut scanner = MethodOverrideScanner::new("POST", content_type);
    body.chunks(1).for_each(|byte| scanner.push(byte));
    assert_eq!(scanner.is_found(), expected == REFUSED, "{content_type} {}", body.escape_ascii());
}

#[test]
fn the_field_is_refused_in_a_form_however_it_is_spelled_or_labelled() {
    let padded = format!("a=\0&{}_method=DELETE", "%20".repeat(100));
    for content_type in [FORM.1, "", "application/x-www-form-urlencoded,text/plain", "multipart/form-data"] {
        for body in
            ["_method=DELETE", "a=1;.method=PUT", "a=1&%5F%4Dethod[]=PUT", "[_method]=PUT", "_method%00a=PUT", &padded]
        {
            assert_outcome(content_type, body.as_bytes(), REFUSED);
        }
    }
}

#[test]
fn the_field_is_refused_in_a_multipart_body() {
    for header in [
        r#"Content-Disposition: form-data; name="_method""#,
        "content-disposition:form-data;\r\n NAME = .method",
        r#"Content-Disposition: form-data; name="a"; name="\_method""#,
        "Content-Disposition: form-data; name*=UTF-8''%5Fmethod",
        "Content-ID: _method",
    ] {
        assert_outcome(MULTIPART, part(header, "DELETE\0").as_bytes(), REFUSED);
    }
}

#[test]
fn the_field_is_refused_in_json_and_in_a_compressed_body() {
    let body = r#"{"a":{"b":["\\","\"}"]},"\u005fmethod" : "DELETE"}"#;
    for content_type in [JSON.1, FORM.1, "text/plain"] {
        assert_outcome(content_type, body.as_bytes(), REFUSED);
    }
    assert_outcome(JSON.1, format!("/**/{body}").as_bytes(), REFUSED);
    assert_outcome(JSON.1, &Vec::from_iter(body.encode_utf16().flat_map(u16::to_le_bytes)), REFUSED);

    let mut packed = ZlibEncoder::new(Vec::new(), Compression::default());
    packed.write_all(body.as_bytes()).unwrap();
    let headers = [JSON, ("content-encoding", "deflate")];
    assert_eq!(Sandbox::with_tools(&[]).outcome("POST /issue", &headers, packed.finish().unwrap()), REFUSED);
}

#[test]
fn a_similar_name_or_a_mention_of_the_field_is_not_refused() {
    let template = "--- a/form.html\r\n<input name=\"_method\"> /a?b&_method=PUT";
    for (content_type, body) in [
        (FORM.1, "payment_method=card&method=a&_methods=b&a[_method]=c&text=_method"),
        (JSON.1, r#"{"text":"_method","link":"/a?b&_method=PUT","form":{"_method":"PUT"},"a\"_method":1}"#),
        (MULTIPART, &part(r#"Content-Disposition: form-data; name="file"; filename="_method""#, template)),
        ("text/html", template),
    ] {
        assert_outcome(content_type, body.as_bytes(), WRITE);
    }
}
