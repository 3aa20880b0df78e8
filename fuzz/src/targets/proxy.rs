//! Fuzzes the rules that say what a sandboxed program's request is: a registered tool's call, a read or a write.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::calls::proxy::{ProxiedRequest, RawRequest, registered_call};
use trainstop_core::model::traffic::ProxiedBody;
use trainstop_core::policy::{Bindings, Route};
use trainstop_core::values::git_fetch::is_fetch_request;
use trainstop_core::values::graphql::GraphQlOperations;
use trainstop_core::values::registry::{PackageRegistry, RegistryRead};
use trainstop_core::values::token_request::asks_for_token;
use url::{Url, form_urlencoded};

use super::Target;
use super::rig::{cast, halves, standing};

const ORIGIN: &str = "https://forge.example";

/// The input's first line is a path with a query, and the rest is the body of a POST.
pub const REGISTERED: Target = Target {
    name: "registered",
    check: registered,
    seeds: &[
        "/v1/issues/7/comments?tag=a&tag=b+c\n{\"note\":{\"text\":\"Re: é\",\"size\":1.50}}",
        "/v1/Issues/a%2Fb;c/comments.json\n{}",
        "/v1/compare/a...b%20c/\namount=10.50&card[month]=12&tags[]=a&tags[]=b",
    ],
};

pub const GRAPHQL: Target = Target {
    name: "graphql",
    check: graphql,
    seeds: &[
        "query A($a: [Int!] = [1] $b: B) @c { d: e(f: {g: \"h\\\"\"}) { ...I ... on J { k } } } fragment I on J { l } # m",
        "{ a(b: \"\"\"c \\\"\"\" d\"\"\") } mutation { e: f(g: -1.5e3) ...H } fragment H on M { i }",
        "{ search(text: \"a&query=b;c\") }",
    ],
};

pub const GIT_FETCH: Target = Target {
    name: "git_fetch",
    check: git_fetch,
    seeds: &[
        "0014command=ls-refs\n0014agent=git/2.47.300010009peel\n001bref-prefix refs/heads/\n0000",
        "0011command=fetch0001000cdeepen 10032want 70bcd923a70e82b7fa8217ed94f7837c9beefbdf\n0009done\n0000",
        "003cwant 70bcd923a70e82b7fa8217ed94f7837c9beefbdf ofs-delta\n0014filter blob:none00000009done\n",
    ],
};

pub const READ_PATH: Target = Target {
    name: "read_path",
    check: read_path,
    seeds: &[
        "/github.com/%21ann/lib/@v/v1.0.0.info",
        "/sumdb/sum.golang.org/lookup/stranger.example/a@v1.0.0",
        "/@my%2flib/-/lib-1.0.0.tgz",
        "/api/v1/repos/a/b/contents%2Fc;d/token.json",
    ],
};

/// Asserts that a request at a tool's endpoint always belongs to a tool. Also asserts that, unless the request is a
/// violation, the tool sends the same path and every piece of text that the request had in its query and its body.
fn registered(input: &[u8]) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| {
        cast(
            r#"upstreams: { forge: { http: { base_url: "https://forge.example/v1" }, proxy: {} } }
tools:
  comment:
    risk: external
    schema: { properties: { id: {}, tags: { type: array }, text: {}, size: {} } }
    request:
      method: POST
      path: /issues/{args.id}/comments
      query: { tag: "{args.tags}" }
      body: { note: { text: "Re: {args.text}", size: "{args.size}" } }
  compare:
    risk: external
    schema: { properties: { from: {}, to: {}, amount: { type: number }, card: { type: object }, tags: { type: array } } }
    request: { method: POST, path: "/compare/{args.from}...{args.to}/", encoding: form }"#,
        )
        .unwrap()
    });
    let text = String::from_utf8_lossy(input);
    let (target, body) = halves(&text);
    let raw = RawRequest { method: "POST".into(), url: format!("{ORIGIN}/{target}"), headers: Vec::new(), fault: None };
    let Ok(head) = ProxiedRequest::parse(&POLICY, &raw) else { return };
    let request = ProxiedRequest { body: ProxiedBody::Text(body.to_owned()), ..head };
    let Some(call) = registered_call(&POLICY, &standing(), &request) else {
        let path = segments_of(&request.url).join("/").to_lowercase();
        return assert!(
            !matches!(path.split('/').collect::<Vec<_>>()[..], ["v1", "issues", id, "comments"] if id.starts_with(char::is_alphanumeric))
        );
    };
    if call.violation.is_some() {
        return;
    }

    let Route::Http(template) = &call.tool.route else { panic!("it is an HTTP tool") };
    let rendered = template.render(Bindings::new(&call.arguments.into(), &standing(), "test")).unwrap();
    let url = rendered.url(&format!("{ORIGIN}/v1").parse().unwrap());
    assert_eq!(segments_of(&url), segments_of(&request.url));
    assert_eq!(Vec::from_iter(url.query_pairs()), Vec::from_iter(request.url.query_pairs()));
    let rendered_body = rendered.body.unwrap();
    if call.tool.name == "comment" {
        let parse = |text: &str| serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).unwrap();
        assert_eq!(parse(&rendered_body), parse(body));
    } else {
        let texts = |form: &str| {
            let values = form_urlencoded::parse(form.as_bytes()).map(|(_, value)| value.into_owned());
            let values = Vec::from_iter(values);
            (values.len(), BTreeSet::from_iter(values.into_iter().filter(|value| value.parse::<f64>().is_err())))
        };
        assert_eq!(texts(&rendered_body), texts(body));
    }
}

fn segments_of(url: &Url) -> Vec<String> {
    let segments = url.path().split('/').filter(|segment| !segment.is_empty());
    segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect()
}

/// Asserts that a document means the same however it is sent, and that it cannot hide a mutation that comes after it.
fn graphql(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let operations = GraphQlOperations::of_document(&text);
    let body = json!({ "query": text }).to_string();
    let form = form_urlencoded::Serializer::new(String::new()).append_pair("query", &text).finish();
    assert_eq!(GraphQlOperations::of_request("", Some("application/json"), Some(&body)), operations);
    assert_eq!(GraphQlOperations::of_request(&form, None, Some("")), operations);
    assert!(!operations.is_empty());

    let longer = GraphQlOperations::of_document(&format!("{text}\nmutation {{ alias: drop }}"));
    // After a document that is cut short, such as `query`, the word `mutation` can rightly be a name.
    assert!(operations.is_incomplete || longer.mutations.contains("drop"));
    // JSON that is labelled as a form is a read only if a server that believes the label finds no document in it.
    if GraphQlOperations::of_request("", Some("application/x-www-form-urlencoded"), Some(&body)).is_read() {
        assert!(form_urlencoded::parse(body.as_bytes()).all(|(key, value)| key != "query" || value.is_empty()));
    }
}

/// Asserts that a fetch is no JSON, gives a form no field of its choice, and can have nothing added to it.
fn git_fetch(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if is_fetch_request(&text) {
        assert!(serde_json::from_str::<Value>(&text).is_err());
        assert!(form_urlencoded::parse(input).skip(1).all(|(_, value)| value.is_empty()));
        assert!(["a", "\n", "0009push\n", "0001"].iter().all(|more| !is_fetch_request(&format!("{text}{more}"))));
    }
}

/// Asserts that a read which a registry passes has only plain characters, and that a query makes it unusual.
fn read_path(input: &[u8]) {
    let Ok(url) = Url::parse(&format!("{ORIGIN}/{}", String::from_utf8_lossy(input).trim_start_matches('/'))) else {
        return;
    };
    // The answer does not matter here, only that there is one.
    let _ = asks_for_token(&url);
    for registry in PackageRegistry::ALL {
        if registry.classify_read("", url.path(), "") != RegistryRead::Unusual {
            assert!(
                percent_decode_str(url.path()).all(|byte| byte.is_ascii_alphanumeric() || b"/@-._~+!".contains(&byte))
            );
        }
        assert_eq!(registry.classify_read("", url.path(), "a=b"), RegistryRead::Unusual);
    }
}
