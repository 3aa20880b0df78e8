//! Passes on the headers with which an HTTP API says that a response is one page of several.
//!
//! The headers go in a text block of their own, after the body. The result's data therefore stays exactly the body, and
//! the block counts as untrusted text, like anything else that a tool says outside its data.

use reqwest::header::{HeaderMap, LINK};
use serde_json::{Value, json};
use trainstop_core::policy::Tool;

use super::scrub::Scrubber;

/// The paging headers of common APIs, apart from `Link`. Each may also come with the prefix `x-`.
const NAMES: [&str; 25] = [
    "content-range",
    "continuation-token",
    "current-page",
    "cursor",
    "has-more",
    "hasmore",
    "ms-continuation",
    "next-cursor",
    "next-page",
    "next-page-token",
    "next-range",
    "page",
    "page-count",
    "page-size",
    "pagecount",
    "per-page",
    "perpage",
    "prev-cursor",
    "prev-page",
    "total",
    "total-count",
    "total-pages",
    "total-results",
    "wp-total",
    "wp-totalpages",
];
const PAGE_RELATIONS: [&str; 5] = ["next", "prev", "previous", "first", "last"];
const MAX_BYTES: usize = 16 << 10;

/// Returns the text that tells an agent of a response's paging headers, or `None` if the response has none.
pub(super) fn describe(headers: &HeaderMap, tool: &Tool, scrubber: &Scrubber) -> Option<String> {
    let mut lines = String::new();
    for (name, value) in headers {
        let short_name = name.as_str().strip_prefix("x-").unwrap_or(name.as_str());
        let is_paging = NAMES.contains(&short_name)
            || short_name.starts_with("pagination")
            || name == LINK && leads_to_a_page(&String::from_utf8_lossy(value.as_bytes()));
        if is_paging && !value.is_empty() {
            let line = scrubber.bytes([name.as_str().as_bytes(), b": ", value.as_bytes()].concat());
            lines.push('\n');
            lines.push_str(&String::from_utf8_lossy(&line));
        }
    }
    if lines.is_empty() {
        return None;
    }
    // A cursor can repeat a field that the guard removes, and a total can count other tenants' records.
    Some(if tool.guard.hides_upstream_messages() {
        "The gate withheld this response's paging headers, which it cannot check. There may be more pages.".to_owned()
    } else if lines.len() > MAX_BYTES {
        "This response's paging headers are too long to pass on. There may be more pages.".to_owned()
    } else {
        format!("Paging headers:{lines}")
    })
}

/// Adds `text` to a result as its last block.
pub(super) fn append(result: &mut Value, text: &str) {
    let Some(Value::Array(blocks)) = result.get_mut("content") else { return };
    // The first block is read as the result's data, which must stay null if the response had no body.
    if blocks.is_empty() {
        blocks.push(json!({ "type": "text", "text": "null" }));
    }
    blocks.push(json!({ "type": "text", "text": text }));
}

/// Returns whether a `Link` header names another page. Web servers also use that header for fonts and style sheets.
fn leads_to_a_page(link: &str) -> bool {
    let parameters = link.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
    let relations = parameters.filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
    relations
        .flat_map(|(_, relations)| relations.split([' ', '"', '\'']))
        .any(|relation| PAGE_RELATIONS.iter().any(|known| relation.eq_ignore_ascii_case(known)))
}
