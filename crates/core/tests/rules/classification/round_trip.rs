//! A property test of a tool's `request` and its inverse. The inputs are generated from a fixed seed.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use trainstop_core::policy::{Bindings, Route};

use super::*;

const PROPERTIES: &str = "s: { type: string }, t: { type: string }, n: { type: number }, b: { type: boolean }, \
    l: { type: array, items: { type: string } }, o: { type: object, properties: { k: { type: integer } } }";
const PATHS: [&str; 5] =
    ["/a", "/a/{args.s}/b/", "/a/{args.n}/x{args.s}.y", "/{run.tenant}/{args.o.k}", "/a%20b/{args.b}@{args.t}"];
const QUERIES: [&str; 4] = [
    "",
    r#"q: "{args.t}", v: 2"#,
    r#"tag: "{args.l}", n: "{args.n}""#,
    r#""a[b]": [x, "{args.s}"], by: "is:{args.t}""#,
];
const HEADERS: [&str; 2] = ["", r#"X-Count: "{args.n}", X-Version: 3"#];
const METHODS: [&str; 7] = [
    "method: GET",
    "method: DELETE",
    "method: POST",
    "method: POST, encoding: form",
    r#"method: PUT, body: { a: { b: "{args.s}", c: ["{args.n}", 1] }, l: "{args.l}", o: "{args.o}", f: "{args.b}" }"#,
    r#"method: PUT, encoding: form, body: { "m[t]": "{args.t}", l: "{args.l}", o: "{args.o}", by: "{run.user}" }"#,
    r#"method: PATCH, body: "{args.o}""#,
];

fn arguments() -> impl Strategy<Value = Value> {
    let text = || prop_oneof![3 => "[a-bA7 é%/;&=+?#.\\[\\]{}\"\n]{0,6}", 1 => select(&["7", "1.50", "true", "null", "%2F"][..]).prop_map(String::from)];
    let number =
        select(&["0", "-7", "2.5", "123456789012345678901234567890.000000000000000000001"][..]).prop_map(exact);
    let object = (0..100_u8, text()).prop_map(|(k, name)| json!({ "k": k, "name": name }));
    let values = (text(), text(), number, any::<bool>(), prop::collection::vec(text(), 1..3), object);
    (values, prop::array::uniform6(prop::bool::weighted(0.8))).prop_map(|((s, t, n, b, l, o), are_given)| {
        let all = [("b", json!(b)), ("l", json!(l)), ("n", n), ("o", o), ("s", json!(s)), ("t", json!(t))];
        all.into_iter().zip(are_given).filter(|(_, is_given)| *is_given).map(|(argument, _)| argument).collect()
    })
}

/// A request's first line, its headers and its body.
type RequestText = (String, Vec<(String, String)>, String);

fn render(sandbox: &Sandbox, arguments: &Value) -> Option<RequestText> {
    let Route::Http(template) = &sandbox.rig.policy.tool("it").unwrap().route else { panic!() };
    let request = template.render(Bindings::new(arguments, &sandbox.run, "test")).ok()?;
    let url = request.url(&format!("{ORIGIN}/v1").parse().unwrap());
    let line = format!("{} {}", request.method, url.as_str().strip_prefix(ORIGIN).unwrap());
    Some((line, request.headers, request.body.unwrap_or_default()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_that_a_tool_renders_is_a_call_that_renders_the_same_request(
        (method, path, query, headers) in (select(&METHODS[..]), select(&PATHS[..]), select(&QUERIES[..]), select(&HEADERS[..])),
        arguments in arguments(),
    ) {
        let request = format!(r#"{method}, path: "{path}", query: {{ {query} }}, headers: {{ {headers} }}"#);
        let sandbox = Sandbox::with(&forge_policy("/v1", "", &[&tool("it", &request, PROPERTIES)]));
        let rendered = render(&sandbox, &arguments);
        // The proxy refuses a path that could hide `..` before it looks for a tool.
        prop_assume!(rendered.as_ref().is_some_and(|(line, ..)| !line.contains("..")));
        let (line, headers, body) = rendered.clone().unwrap();
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        prop_assert_eq!(sandbox.outcome(&line, &headers, &body), ran("it"), "{}", line);
        prop_assert_eq!(render(&sandbox, &sandbox.arguments(&line, &headers, &body)), rendered);
    }
}
