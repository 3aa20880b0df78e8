//! Tests how a registered tool's arguments are found in a request, and that nothing in the request is lost or changed.

use super::*;

fn sandbox(request: &str, properties: &str) -> Sandbox {
    Sandbox::with_tools(&[&tool("it", request, properties)])
}

#[test]
fn the_tools_rules_apply_to_the_arguments_and_the_tools_own_call_is_sent() {
    let rule = r#"rules: [{ name: shouting, when: "args.text.contains('!')", then: deny }], request"#;
    let entry = tool("comment", r#"method: POST, path: "/issues/{args.id}""#, "id: {}, text: {}");
    let mut sandbox = Sandbox::with_tools(&[&entry.replace("request", rule)]);
    assert_eq!(sandbox.send("POST /issues/7", &[FORM], r#"{"text":"Fixed\u0021"}"#).action.reason, Reason::RuleMatched);
    sandbox.send("POST /issues/7", &[FORM], r#"{"text":"a=b&c"}"#);
    assert_eq!(sandbox.rig.sent, [("comment".to_owned(), json!({ "id": "7", "text": "a=b&c" }))]);
}

#[test]
fn whatever_the_tool_does_not_name_is_a_violation_even_for_a_read() {
    let search = read_tool("search", "method: GET, path: /search", "q: {}");
    let note = tool("note", r#"method: POST, path: /notes, body: { note: { text: "{args.text}" } }"#, "text: {}");
    let sandbox = Sandbox::with_tools(&[&search, &note]);
    sandbox.assert_violation("GET /search?q=a&sudo=root", &[], "", "does not name the query parameter `sudo`");
    sandbox.assert_violation("GET /search?q=a", &[("Sudo", "root")], "", "does not name the header `sudo`");
    sandbox.assert_violation("GET /search", &[JSON], r#"{"q":"a"}"#, "does not name the body field `q`");
    sandbox.assert_violation("POST /notes?text=a", &[], "", "does not name the query parameter `text`");
    sandbox.assert_violation("POST /notes", &[JSON], r#"{"note":{"text":"a","by":1}}"#, "body field `note.by`");
    let own = [("User-Agent", "curl"), ("Accept", "*/*"), ("Accept-Language", "en"), ("Authorization", "x"), JSON];
    assert_eq!(sandbox.outcome("GET /search?q=a", &own, ""), ran("search"));
}

#[test]
fn a_body_that_cannot_be_read_in_exactly_one_way_is_a_violation() {
    let json = sandbox("method: POST, path: /a", "text: {}");
    json.assert_violation("POST /a", &[JSON], r#"{"text":"a","text":"b"}"#, "duplicate key");
    json.assert_violation("POST /a", &[JSON], r#"{"text":"a"} {"text":"b"}"#, "cannot be read as JSON");
    json.assert_violation("POST /a", &[FORM], "text=a", "cannot be read as JSON");
    json.assert_violation("POST /a", &[JSON], r#"[{"text":"a"}]"#, "Its body is not what the tool sends");
    json.assert_violation("POST /a", &[JSON], b"\xff", "must be text");
    json.assert_violation("POST /a", &[JSON, ("content-encoding", "br")], "{}", "must be text");
    let form = sandbox("method: POST, path: /a, encoding: form", "text: {}");
    form.assert_violation("POST /a", &[JSON], r#"{"text":"a"}"#, "must be a form");
    form.assert_violation("POST /a", &[FORM], "text=%FF", "not UTF-8");
    form.assert_violation("POST /a", &[FORM], "text=a&text[b]=c", "both a value and fields");
}

#[test]
fn a_number_in_json_keeps_every_digit() {
    let body = r#"{"amount":12345678901234567890123.000000000000000000010}"#;
    assert_eq!(sandbox("method: POST, path: /a", "amount: {}").arguments("POST /a", &[JSON], body).to_string(), body);
}

#[test]
fn text_gets_the_type_that_the_schema_asks_for() {
    let cases = [
        ("{ type: integer }", "v=7", "7"),
        ("{ type: number }", "v=10.50", "10.50"),
        ("{ type: string }", "v=7", r#""7""#),
        ("{}", "v=true", r#""true""#),
        ("{ type: [string, number] }", "v=7", "7"),
        ("{ type: [string, number] }", "v=1.10", r#""1.10""#),
        ("{ anyOf: [{ type: boolean }, { enum: [all] }] }", "v=false", "false"),
        ("{ enum: [1, 2] }", "v=2", "2"),
        ("{ $ref: '#/properties/n' }", "v=7", "7"),
        ("{ type: array, items: { type: integer } }", "v=1", "[1]"),
        ("{ type: array }", "v=a+b&v=%26", r#"["a b","&"]"#),
    ];
    for (schema, query, expected) in cases {
        let sandbox = sandbox("method: GET, path: /a", &format!("v: {schema}, n: {{ type: integer }}"));
        assert_eq!(sandbox.arguments(&format!("GET /a?{query}"), &[], "")["v"].to_string(), expected, "{schema}");
    }
    let sandbox = sandbox("method: GET, path: /a", "n: { type: integer }, any: {}");
    for query in ["n=007", "n=+7", "n=0x7", "n=7.5", "n="] {
        assert_eq!(sandbox.get(&format!("/a?{query}")), violates("it"), "{query}");
    }
    sandbox.assert_violation("GET /a?any=1&any=1", &[], "", "`any` is not a list");
}

#[test]
fn a_form_gives_nested_values_and_lists_in_each_usual_spelling() {
    let properties = "tags: { type: array }, card: { properties: { month: { type: integer } } }";
    let sandbox = sandbox("method: POST, path: /a, encoding: form", properties);
    for tags in ["tags[0]=a&tags[1]=b", "tags[]=a&tags[]=b", "tags=a&tags=b", "tags%5B1%5D=b&tags%5B0%5D=a"] {
        let arguments = sandbox.arguments("POST /a", &[FORM], &format!("{tags}&card[month]=12&card[name]=5"));
        assert_eq!(arguments, json!({ "card": { "month": 12, "name": "5" }, "tags": ["a", "b"] }));
    }
}

#[test]
fn placeholders_are_found_around_literal_text_and_at_nested_paths() {
    let request = r#"method: PUT, path: "/v{args.version}/{args.range.from}...{args.range.to}:diff",
        headers: { If-Match: "W/{args.tag}" }, query: { fields: [id, "{args.field}"] },
        body: { title: "Re: {args.title}", first: "{args.people.0.name}", fixed: 1 }"#;
    let properties = "version: { type: integer }, range: {}, tag: {}, field: {}, title: {}, people: { type: array }";
    let sandbox = sandbox(&request.replace("\n       ", ""), properties);
    let body = r#"{"title":"Re: Re: a","first":"Ann","fixed":1.0}"#;
    assert_eq!(
        sandbox.arguments("PUT /v2/a.b...c%2Fd:diff?fields=id&fields=x", &[("if-match", "W/7")], body),
        json!({ "version": 2, "range": { "from": "a.b", "to": "c/d" }, "tag": "7", "field": "x", "title": "Re: a", "people": [{ "name": "Ann" }] })
    );
    sandbox.assert_violation("PUT /v2/a...b...c:diff", &[("if-match", "W/7")], body, "in more than one way");
    sandbox.assert_violation("PUT /v2/a...b:diff", &[("if-match", "7")], body, "header `if-match` is not what");
    sandbox.assert_violation("PUT /v2/a...b:diff", &[], body, "`tag` must be given");
    let changed = body.replace("1.0", "2");
    sandbox.assert_violation("PUT /v2/a...b:diff", &[("if-match", "W/7")], changed, "body field `fixed` is not what");
}

#[test]
fn an_argument_that_is_given_twice_must_agree() {
    let sandbox = sandbox(
        r#"method: PUT, path: "/a/{args.id}", query: { id: "{args.id}" }, body: { id: "{args.id}" }"#,
        "id: {}",
    );
    assert_eq!(sandbox.arguments("PUT /a/7?id=7", &[JSON], r#"{"id":7}"#), json!({ "id": 7 }));
    for (target, body) in [("/a/7", r#"{"id":8}"#), ("/a/7?id=8", "{}"), ("/a/7", r#"{"id":null}"#)] {
        assert_eq!(sandbox.outcome(&format!("PUT {target}"), &[JSON], body), violates("it"), "{target} {body}");
    }
}

#[test]
fn a_placeholder_of_the_run_must_have_the_runs_own_value() {
    let sandbox = sandbox(r#"method: GET, path: "/orgs/{run.tenant}", query: { user: "{run.user}" }"#, "");
    assert_eq!([sandbox.get("/orgs/acme?user=customer"), sandbox.get("/orgs/acme")], [ran("it"), ran("it")]);
    for target in ["/orgs/other", "/orgs/ACME", "/orgs/acme?user=root", "/orgs/acme?user=customer&user=root"] {
        assert_eq!(sandbox.get(target), violates("it"), "{target}");
    }
}
