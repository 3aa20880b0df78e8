//! Tests when a GraphQL request is a read, which mutations a write names, and which requests a GraphQL tool claims.

use trainstop_core::values::graphql::has_wholly_failed;

use super::*;

const DOCUMENT: (&str, &str) = ("content-type", "application/graphql");

fn json_of(document: &str) -> String {
    json!({ "query": document }).to_string()
}

fn mutations(line: &str, headers: &[(&str, &str)], body: &str) -> Value {
    let sandbox = Sandbox::with_tools(&[]);
    assert_eq!(sandbox.outcome(line, headers, body), WRITE, "{line} {body}");
    sandbox.arguments(line, headers, body)["mutations"].take()
}

#[test]
fn queries_and_fragments_are_a_read_however_they_are_sent() {
    let sandbox = Sandbox::with_tools(&[]);
    // The first three are written as `gh` writes its queries.
    let documents = [
        "query List($endCursor:String$name:String!$perPage:Int!){repository(name: $name){releases(first: $perPage, orderBy: {field: CREATED_AT}){nodes{name}}}}",
        "fragment pr on PullRequest{number,author{login,...on User{name}}}\n\t\tquery Status($n: Int = 10, $s: [State!] = OPEN) {\n\t\tmine: search(first: $n) { ...pr }}",
        "query PullRequest_fields{PullRequest: __type(name: \"PullRequest\"){fields(includeDeprecated: true){name}}}",
        "# This is not a mutation.\r\n{ mutation: search(query: \"mutation { a }\") { __schema { mutationType { name } } } }",
        "query A { ...Top } query B { b(text: \"\"\"a \"quoted\" word\"\"\") } fragment Top on Query { a ...Top }",
    ];
    for document in documents {
        let request = json!({ "query": document, "variables": { "a": "mutation" }, "operationName": null }).to_string();
        let form: String = url::form_urlencoded::Serializer::new(String::new()).append_pair("query", document).finish();
        let outcomes = [
            sandbox.outcome("POST /graphql", &[("content-type", "application/json; charset=UTF-8")], &request),
            sandbox.outcome("POST /api/graphql", &[FORM], &request),
            sandbox.outcome("POST /graphql/", &[JSON], format!("[{request},{request}]")),
            sandbox.outcome("PUT /graphql", &[DOCUMENT], document),
            sandbox.outcome("POST /graphql", &[FORM], &form),
            sandbox.get(&format!("/graphql?{form}&variables=%7B%7D")),
        ];
        assert_eq!(outcomes, [READ; 6], "{document}");
    }
    assert_eq!(sandbox.get("/graphql"), READ);
}

#[test]
fn a_write_names_its_mutations_by_their_fields_and_not_their_aliases() {
    let document = "query A { a } mutation B { addStar: deleteRepository { id } ...M ... on Mutation { merge } } \
                    fragment M on Mutation { ...N } fragment N on Mutation { close ...M }";
    assert_eq!(mutations("POST /graphql", &[JSON], &json_of(document)), json!(["close", "deleteRepository", "merge"]));
}

#[test]
fn a_mutation_is_found_wherever_a_server_could_look_for_it() {
    let (query, mutation) = (json_of("{a}"), json_of("mutation{drop}"));
    let cases = [
        ("GET /graphql?query=mutation{drop}", JSON, String::new()),
        ("GET /GraphQL.json?query=mutation{drop}", JSON, String::new()),
        ("GET /api%2Fgraphql/v2?%71uery=mutation{drop}", JSON, String::new()),
        ("GET /graphql?query={a}&query=mutation{drop}", JSON, String::new()),
        ("GET /graphql?query={a}%23;query=mutation{drop}", JSON, String::new()),
        ("GET /graphql?query={a}", JSON, mutation.clone()),
        ("POST /graphql?query=mutation{drop}", JSON, query.clone()),
        ("POST /graphql", JSON, format!("[{query},{mutation}]")),
        ("POST /graphql", DOCUMENT, "mutation{drop}".to_owned()),
        ("POST /graphql", FORM, "query=mutation%7Bdrop%7D".to_owned()),
        ("POST /graphql", FORM, json_of("{a} #&query=mutation{drop}&")),
        ("POST /graphql", ("content-type", "text/xml"), mutation),
    ];
    for (line, content_type, body) in cases {
        let names = mutations(line, &[content_type], &body);
        assert!(names.as_array().unwrap().contains(&json!("drop")), "{line} {body}: {names}");
    }
}

#[test]
fn what_the_gate_cannot_read_whole_is_a_write_with_an_unknown_mutation() {
    let bodies = [
        r#"{"query":"{a}","id":"7"}"#.to_owned(),
        r#"{"query":"{a}","Query":"mutation{b}"}"#.to_owned(),
        r#"{"query":"mutation{b}","query":"{a}"}"#.to_owned(),
        r#"{"query":"{a}","extensions":{"persistedQuery":{"sha256Hash":"ab"}}}"#.to_owned(),
        r#"{"operationName":"Stored"}"#.to_owned(),
        r#"{"query":["{a}"]}"#.to_owned(),
        "[]".to_owned(),
        format!("[{}]", vec![json_of("{a}"); 101].join(",")),
        json_of(""),
        json_of("{a"),
        json_of("{ ...Stored }"),
        json_of("{a} subscription {b}"),
        json_of("{a} type B { c: Int }"),
        json_of("{a} mutation { ...M } fragment M on Mutation { ...M }"),
        json_of("{a} #\u{2028}mutation {b}"),
        json_of("{a(t: \"\"\"x\")} mutation {b(t: \"y\"\"\")}"),
        json_of(&format!("{}a{}", "{a".repeat(5000), "}".repeat(5000))),
        json_of(&format!("{{a(t: {}1{})}}", "[".repeat(5000), "]".repeat(5000))),
        json_of(&format!("{{{}}}", "a ".repeat(30_000))),
    ];
    for body in bodies {
        assert_eq!(mutations("POST /graphql", &[JSON], &body), json!(["(unknown)"]), "{body:.80}");
    }
    for content_type in ["application/json; charset=utf-7", "multipart/form-data; boundary=b"] {
        assert_eq!(
            mutations("POST /graphql", &[("content-type", content_type)], &json_of("{a}")),
            json!(["(unknown)"])
        );
    }
    assert_eq!(mutations("GET /graphql?documentId=7", &[], ""), json!(["(unknown)"]));
}

#[test]
fn a_query_makes_a_read_of_a_post_only_at_the_graphql_path() {
    let sandbox = Sandbox::with(&forge_policy("/v4", "graphql: /query", &[]));
    assert_eq!(sandbox.outcome("POST /v4/query", &[JSON], json_of("{a}")), READ);
    for path in ["/v4/graphql", "/v4/Query", "/v4/query/saved", "/v4/searches/query"] {
        assert_eq!(sandbox.outcome(&format!("POST {path}"), &[JSON], json_of("{a}")), WRITE, "{path}");
    }
}

#[test]
fn a_tool_with_a_fixed_document_claims_every_request_for_its_fields_and_no_other() {
    let document = "mutation($id: ID!) { closeIssue(id: $id) { id } }";
    let template = document.replace('{', "{{").replace('}', "}}");
    let body = format!(r#"body: {{ query: "{template}", variables: {{ id: "{{args.id}}" }} }}"#);
    let sandbox = Sandbox::with_tools(&[&tool("close", &format!("method: POST, path: /graphql, {body}"), "id: {}")]);
    let own = json!({ "query": document, "variables": { "id": "I_1" } }).to_string();
    assert_eq!(sandbox.arguments("POST /graphql", &[JSON], &own), json!({ "id": "I_1" }));

    assert_eq!(sandbox.outcome("POST /graphql", &[JSON], json_of("{ closeIssue viewer { login } }")), READ);
    assert_eq!(sandbox.outcome("POST /graphql", &[JSON], json_of("mutation { addStar }")), WRITE);
    let others = [
        ("POST /graphql", json_of("mutation { addStar: closeIssue(id: 2) { id } }")),
        ("POST /graphql", json_of("mutation { addStar ...M } fragment M on Mutation { closeIssue }")),
        ("POST /graphql", format!("[{own}]")),
        ("POST /graphql", r#"{"id":"stored"}"#.to_owned()),
        ("POST /api/graphql", own.clone()),
        ("PUT /graphql", own),
        ("GET /graphql?query=mutation{closeIssue}", String::new()),
    ];
    for (line, body) in others {
        assert_eq!(sandbox.outcome(line, &[JSON], &body), violates("close"), "{line} {body}");
    }
}

#[test]
fn a_tool_whose_caller_chooses_the_document_or_a_field_claims_every_graphql_request() {
    for (template, argument) in [("{args.text}", "{ viewer }"), ("{{ {args.text} }}", "viewer")] {
        let request = format!(r#"method: POST, path: /graphql, body: {{ query: "{template}" }}"#);
        let sandbox = Sandbox::with_tools(&[&tool("ask", &request, "text: {}")]);
        assert_eq!(sandbox.arguments("POST /graphql", &[JSON], &json_of("{ viewer }")), json!({ "text": argument }));
        assert_eq!(sandbox.get("/graphql?query={other}"), violates("ask"));
    }
}

#[test]
fn the_base_url_may_be_the_endpoint_and_the_policy_may_give_the_whole_path() {
    for (base, proxy, path) in [
        ("/graphql", "", "/graphql"),
        ("/v1/graphql/", "", "/v1/graphql"),
        ("/v4", "graphql: /v4/query", "/v4/query"),
        ("/v4", "graphql: /", "/v4"),
    ] {
        let sandbox = Sandbox::with(&forge_policy(base, proxy, &[]));
        assert_eq!(sandbox.outcome(&format!("POST {path}"), &[JSON], json_of("{a}")), READ, "{path}");
        assert_eq!(sandbox.get(&format!("{path}?query=mutation{{drop}}")), WRITE, "{path}");
    }
}

#[test]
fn a_mutation_is_a_write_at_any_path_that_ends_in_graphql() {
    let sandbox = Sandbox::with(&forge_policy("", "graphql: /query", &[]));
    for target in ["/a/graphql?query=mutation{drop}", "/a/GraphQL.php/?x;%71uery=mutation{drop}", "/a/graphql?doc_id=7"]
    {
        assert_eq!(sandbox.get(target), WRITE, "{target}");
    }
    assert_eq!(sandbox.arguments("POST /a/graphql", &[JSON], &json_of("mutation{drop}"))["mutations"], json!(["drop"]));
    assert_eq!([sandbox.get("/a/graphql?query={a}"), sandbox.get("/contents/graphql?ref=main")], [READ; 2]);
}

#[test]
fn an_answer_is_a_failure_only_if_every_request_has_errors_and_no_result() {
    for (answer, has_failed) in [
        (r#"{"errors":[{}]}"#, true),
        (r#"{"data":{"pay":null},"errors":[{}]}"#, true),
        (r#" [{"errors":[{}]},{"data":null,"errors":[{}]}]"#, true),
        (r#"{"data":{"pay":{"id":1},"note":null},"errors":[{}]}"#, false),
        (r#"[{"errors":[{}]},{"data":{"pay":true}}]"#, false),
        (r#"{"data":{"pay":null},"errors":[]}"#, false),
        ("[]", false),
    ] {
        assert_eq!(has_wholly_failed(answer.as_bytes()), has_failed, "{answer}");
    }
}
