//! Tests the view of a proxied call that the reviewer's cards show. It must never leave out an argument.

use trainstop_core::report::traffic_view::{BodyView, RequestView, TrafficView};

use super::*;

fn view_of(line: &str, headers: &[(&str, &str)], body: &str) -> RequestView {
    let call = Sandbox::with(&forge_policy("/v1/", "", &[])).send(line, headers, body).action.call;
    match TrafficView::of(call.base_url.as_deref(), &call.arguments.parse().unwrap()) {
        Some(TrafficView::Request(request)) => request,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_request_has_its_whole_url_and_a_long_header_is_never_ordinary() {
    let view = view_of("PUT /v1/a%2Fb?q=a+b", &[("git-protocol", "version=2"), ("accept", &"a".repeat(200))], "");
    assert_eq!(view.url, format!("{ORIGIN}/v1/a%2Fb?q=a+b"));
    assert_eq!(view.parameters, [("q".to_owned(), "a b".to_owned())]);
    assert_eq!([&view.headers[0].0, &view.ordinary_headers[0].0], ["accept", "git-protocol"]);
}

#[test]
fn a_body_is_laid_out_only_if_nothing_in_it_is_lost() {
    assert!(matches!(view_of("POST /v1/a", &[FORM], r#"{"a":"b=c"}"#).body, BodyView::Json { .. }));
    assert!(
        matches!(view_of("POST /v1/a", &[FORM], "a=1&a=2").body, BodyView::Form { fields, .. } if fields.len() == 2)
    );
    for body in [r#"{"a":"=","a":2}"#, r#"{"a":1} {"a":2}"#, "a=%FF", "a+b"] {
        assert!(matches!(view_of("POST /v1/a", &[FORM], body).body, BodyView::Text(text) if text == body), "{body}");
    }
}

#[test]
fn a_graphql_request_that_the_gate_cannot_read_whole_has_a_warning() {
    let view = view_of("POST /v1/graphql", &[JSON], r#"{"query":"mutation{star}","id":"stored"}"#);
    assert_eq!(view.mutations, ["star"]);
    assert!(TrafficView::Request(view).warnings()[0].contains("may do more"));
}

#[test]
fn arguments_that_the_view_has_no_place_for_get_no_view() {
    let mut arguments = json!({ "method": "PUT", "path": "/a", "query": "", "headers": {}, "body": "" });
    assert!(TrafficView::of(Some(ORIGIN), &arguments).is_some());
    arguments["more"] = json!(1);
    assert!(TrafficView::of(Some(ORIGIN), &arguments).is_none());
    assert!(TrafficView::of(Some(ORIGIN), &json!({ "repository": "app.git" })).is_none());
}
