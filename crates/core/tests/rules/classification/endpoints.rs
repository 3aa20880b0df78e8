//! Tests which registered tool a request belongs to. No spelling of a tool's endpoint may reach the general tools.

use super::*;

const TEXT: &str = r#"{"text":"Fixed."}"#;

fn comment() -> String {
    tool("comment", r#"method: POST, path: "/issues/{args.id}/comments""#, "id: {}, text: {}")
}

#[test]
fn a_path_that_every_server_reads_alike_is_a_call_of_the_tool() {
    let sandbox = Sandbox::with_tools(&[&comment()]);
    for path in ["/issues/7/comments", "/issues/7/comments/", "//issues/./7/x/../%63omments", "/issues/%37/comments?"] {
        assert_eq!(sandbox.arguments(&format!("POST {path}"), &[JSON], TEXT), json!({ "id": "7", "text": "Fixed." }));
    }
}

#[test]
fn a_path_that_only_some_servers_route_to_the_tool_is_a_violation() {
    let sandbox = Sandbox::with_tools(&[&comment()]);
    let paths = [
        "/Issues/7/COMMENTS",
        "/i%C5%BFsues/7/comments",
        "/issues/7/comments.json",
        "/issues/7/comments.",
        "/issues/7/comments%20",
        "/issues/7/comments%00.png",
        "/issues/7/comments;a=1",
        "/issues/7/comments;a/b",
        "/issues;a/7/comments",
        "/issues/7;a/comments",
        "/issues/;a/7/comments",
        "/issues%2F7%2Fcomments",
        "/issues%5C7/comments",
        "/issues/7%252Fcomments",
        "/issues/7/%2563omments",
        "/issues/7/%252e/comments",
        "/issues/7/comments%3Fa=/b",
    ];
    for path in paths {
        sandbox.assert_violation(&format!("POST {path}"), &[JSON], TEXT, "exactly as `/issues/{id}/comments`");
    }
}

#[test]
fn another_method_or_path_is_left_to_the_general_tools() {
    let sandbox = Sandbox::with_tools(&[&comment()]);
    assert_eq!(sandbox.get("/issues/7/comments"), READ);
    for line in ["PUT /issues/7/comments", "POST /issues/7", "POST /issues/7/comments/1", "POST /issues/7/comments2"] {
        assert_eq!(sandbox.outcome(line, &[JSON], TEXT), WRITE, "{line}");
    }
}

#[test]
fn a_head_meets_the_tool_for_get_and_never_causes_a_side_effect() {
    let look = read_tool("look", r#"method: GET, path: "/files/{args.name}""#, "name: { enum: [a] }");
    let sandbox = Sandbox::with_tools(&[&look, &tool("reboot", "method: GET, path: /reboot", "")]);
    assert_eq!(sandbox.outcome("HEAD /files/a", &[], ""), ran("look"));
    assert_eq!(sandbox.outcome("HEAD /files/b", &[], ""), violates("look"));
    sandbox.assert_violation("HEAD /reboot", &[], "", "Its method must be GET");
    assert_eq!(sandbox.get("/reboot"), ran("reboot"));
}

#[test]
fn a_file_or_a_branch_with_bare_slashes_does_not_get_past_its_tool() {
    let sandbox = Sandbox::with_tools(&[
        &read_tool("file", r#"method: GET, path: "/{args.repo}/contents/{args.path}""#, "repo: {}, path: {}"),
        &read_tool("repo", r#"method: GET, path: "/{args.repo}""#, "repo: {}"),
        &read_tool("commit", r#"method: GET, path: "/{args.repo}/commits/{args.ref}""#, "repo: {}, ref: {}"),
        &tool("lock", r#"method: PUT, path: "/{args.repo}/branches/{args.branch}/lock""#, "repo: {}, branch: {}"),
    ]);
    assert_eq!(sandbox.arguments("GET /app/contents/a%2Fb", &[], ""), json!({ "path": "a/b", "repo": "app" }));
    sandbox.assert_violation("GET /app/contents/secrets/key", &[], "", "each `/` or `;` in a value escaped");
    assert_eq!(sandbox.get("/app/contents/a/"), violates("file"));
    assert_eq!(sandbox.outcome("PUT /app/branches/release/1/lock", &[], ""), violates("lock"));
    assert_eq!([sandbox.get("/app/pulls"), sandbox.get("/app/commits/main/status")], [READ; 2]);
}

#[test]
fn an_argument_of_any_name_can_be_declared_to_hold_slashes() {
    let object = read_tool("object", r#"method: GET, path: "/objects/{args.key}""#, "key: {}");
    assert_eq!(Sandbox::with_tools(&[&object]).get("/objects/a/b"), READ);
    let declared = object.replace("risk: read", "risk: read, arguments: { key: { kind: path, base: / } }");
    let sandbox = Sandbox::with_tools(&[&declared]);
    assert_eq!([sandbox.get("/objects/a/b"), sandbox.get("/objects/a%2Fb")], [violates("object"), ran("object")]);
}

#[test]
fn a_tool_is_found_under_any_upstream_of_the_host() {
    let others = format!(
        "upstreams:\n  web: {{ http: {{ base_url: \"{ORIGIN}\" }}, proxy: {{}} }}\n  \
         plain: {{ http: {{ base_url: \"{ORIGIN}/plain\" }} }}\n  \
         far: {{ http: {{ base_url: \"{ORIGIN}:8443/far\" }}, proxy: {{}} }}\n"
    );
    let of = |upstream: &str| {
        format!("of_{upstream}: {{ risk: read, upstream: {upstream}, request: {{ method: GET, path: /a }} }}")
    };
    let policy = forge_policy("/api/v1/", "", &[&of("forge"), &of("plain"), &of("far")]);
    let sandbox = Sandbox::with(&policy.replace("upstreams:\n", &others));
    assert_eq!(sandbox.get("/api/v1/a"), ran("of_forge"));
    assert_eq!([sandbox.get("/API/v1/a"), sandbox.get("/api%2Fv1/a")], [violates("of_forge"), violates("of_forge")]);
    assert_eq!([sandbox.get("/plain/a"), sandbox.get("/Plain/a")], [ran("of_plain"), violates("of_plain")]);
    for path in ["/a", "/far/a"] {
        assert_eq!(sandbox.get(path), ran("web_read"), "{path}");
    }
}

#[test]
fn the_most_literal_path_wins_even_if_the_request_violates_its_tool() {
    let sandbox = Sandbox::with_tools(&[
        &read_tool("any", r#"method: GET, path: "/pulls/{args.id}""#, "id: {}, q: {}"),
        &read_tool("diff", r#"method: GET, path: "/pulls/{args.id}.diff""#, "id: {}"),
        &read_tool("mine", "method: GET, path: /pulls/mine", ""),
    ]);
    assert_eq!(
        ["/pulls/7", "/pulls/7.diff", "/pulls/mine"].map(|path| sandbox.get(path)),
        ["any", "diff", "mine"].map(ran)
    );
    for path in ["/pulls/mine?q=1", "/pulls/Mine", "/pulls/mine.json"] {
        assert_eq!(sandbox.get(path), violates("mine"), "{path}");
    }
}

#[test]
fn among_tools_at_one_path_the_closest_fit_wins_then_an_available_tool_and_then_the_strictest() {
    let patch = |name, rest: &str, properties| tool(name, &format!("method: PATCH, path: /issue{rest}"), properties);
    let close = patch("close", ", body: { state: closed }", "").replace("required: false", "required: true");
    let policy = forge_policy("", "", &[&close, &patch("edit", "", "state: {}, title: {}")]);
    let outcome = |policy: &str, body| Sandbox::with(policy).outcome("PATCH /issue", &[JSON], body);
    assert_eq!(outcome(&policy, r#"{"state":"closed"}"#), format!("close {HELD}"));
    assert_eq!([outcome(&policy, r#"{"state":"open"}"#), outcome(&policy, "{}")], [ran("edit"), ran("edit")]);
    assert_eq!(outcome(&policy, r#"{"milestone":1}"#), violates("close"));
    let only_edit = policy.replace(r#"tools: ["*"]"#, "tools: [edit, forge_write]");
    assert_eq!(outcome(&only_edit, r#"{"state":"closed"}"#), ran("edit"));
    let neither = policy.replace(r#"tools: ["*"]"#, "tools: [forge_write]");
    assert_eq!(outcome(&neither, r#"{"state":"closed"}"#), "close denied/out_of_scope");
}

#[test]
fn the_gate_never_chooses_between_tools_that_would_add_different_values() {
    let with = |name, public| {
        tool(
            name,
            &format!(r#"method: POST, path: /notes, body: {{ text: "{{args.text}}", public: {public} }}"#),
            "text: {}",
        )
    };
    let sandbox = Sandbox::with_tools(&[&with("note", false), &with("reply", true)]);
    sandbox.assert_violation("POST /notes", &[JSON], TEXT, "equally well");
    assert_eq!(sandbox.outcome("POST /notes", &[JSON], r#"{"text":"a","public":true}"#), ran("reply"));
    assert_eq!(Sandbox::with_tools(&[&with("note", false)]).outcome("POST /notes", &[JSON], TEXT), ran("note"));
}

#[test]
fn a_violation_never_joins_a_waiting_call_that_has_the_same_arguments() {
    let mut sandbox = Sandbox::with_tools(&[&comment().replace("required: false", "required: true")]);
    let waiting = sandbox.send("POST /issues/7/comments", &[JSON], TEXT).action;
    sandbox.rig.vote(waiting.id(), "ann", model::approval::Choice::Approve).unwrap();
    let refused = sandbox.send("POST /issues/7/comments?as=admin", &[JSON], TEXT).action;
    assert_eq!((refused.status, sandbox.rig.sent.len()), (Status::Denied, 0));
    assert_eq!(sandbox.send("POST /issues/7/comments", &[JSON], TEXT).action.id(), waiting.id());
}
