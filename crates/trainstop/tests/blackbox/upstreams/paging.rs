//! Tests that an HTTP tool's paging headers reach the agent beside the result's data, and leak nothing.

use crate::rig::*;

const POLICY: &str = r#"
credentials:
  key: { static: { env: TOKEN_app } }
upstreams:
  shop: { http: { base_url: "$API" }, credential: key }
tools:
  list: { risk: read, request: { method: GET, path: /x } }
  list_own: { risk: read, request: { method: GET, path: /x }, result: { tenant: "$[*].org" } }
  list_some: { risk: read, request: { method: GET, path: /x }, result: { drop: ["$[*].email"] } }
  list_keys:
    risk: read
    request: { method: GET, path: /x }
    result: { labels: { "$[*].email": { label: secret } } }
"#;
const NEXT: &str = r#"link: </x?after=bob@example.com>; rel="next""#;
const BODY: &str = r#"[{"org":"acme","email":"ann@example.com"}]"#;

fn start(headers: &[&str], body: &str) -> (HttpMock, Gate) {
    let api = HttpMock::new();
    api.replies("x", &[Reply::bytes(200, headers, body.as_bytes())]);
    let gate = Gate::start(&api.policy(POLICY));
    (api, gate)
}

#[test]
fn paging_headers_follow_the_data_over_the_api_and_mcp() {
    let (api, gate) = start(&[], "");
    let headers = [NEXT, "X-Total-Count: 57", "X-Pagination-Page-Count: 3", "Set-Cookie: id=1", "X-Request-Id: 9"];
    let said = format!("Paging headers:\n{NEXT}\nx-total-count: 57\nx-pagination-page-count: 3");
    for (body, data) in [("[1]", json!([1])), (r#"{"a":1}"#, json!({ "a": 1 })), ("hi", json!("hi")), ("", Value::Null)]
    {
        api.replies("x", &[Reply::bytes(200, &headers, body.as_bytes())]);
        let action = gate.by("bot").call("list", json!({}));
        assert_eq!((&action["result"], text(&action["content"][1]["text"])), (&data, said.as_str()));
        for generation in [Generation::Legacy, Generation::Modern] {
            let answer = McpClient::connect(gate.by("bot"), generation).call("list", json!({}));
            assert_eq!(answer["result"]["content"], action["content"]);
            assert_eq!(answer["result"].get("structuredContent"), data.is_object().then_some(&data));
        }
    }
}

#[test]
fn a_response_with_no_other_pages_has_only_its_body() {
    let (_api, gate) = start(&["link: </next.css>; rel=preload; title=next", "x-next-page: "], BODY);
    assert_eq!(column(&gate.by("bot").call("list", json!({}))["content"], "text"), [BODY]);
}

#[test]
fn paging_headers_lose_the_credential_and_are_bounded() {
    let (api, gate) = start(&[&format!("link: </x?page=2&key={}>; REL=Next", token("app"))], BODY);
    let said = || gate.by("bot").call("list", json!({}))["content"][1]["text"].clone();
    assert_eq!(said(), "Paging headers:\nlink: </x?page=2&key=[secret]>; REL=Next");
    api.replies("x", &[Reply::bytes(200, &[&format!("x-next-cursor: {}", "c".repeat(17 << 10))], b"[]")]);
    assert_contains(text(&said()), "too long to pass on");
}

#[test]
fn a_result_guard_withholds_paging_headers_and_says_so() {
    let (_api, gate) = start(&[NEXT, "x-total-count: 57"], BODY);
    let run = gate.run(json!({ "tenant": "acme" }));
    for tool in ["list_own", "list_some", "list_keys"] {
        let action = run.call(tool, json!({}));
        assert_eq!(action["result"][0]["org"], "acme");
        let said = column(&action["content"], "text").join("\n");
        assert_contains(&said, "The gate withheld");
        assert!(!said.contains("bob@") && !said.contains("57"), "{said}");
    }
}
