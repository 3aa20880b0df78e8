//! Tests that `/openapi.json` lists every route, and matches the requests and responses that each route really uses.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::api_docs::page;
use crate::rig::*;

const POLICY: &str = r#"
public_url: https://gate.test
identity: { agents: { issuer: "$API" } }
review: { sample: 1 }
credentials: { account: { sign_in: { per: user } } }
upstreams:
  desk: { http: { base_url: "$API" } }
  notes: { mcp: { url: "$NOTES/mcp" }, credential: account }
budgets: { money: { limit: 10, per: agent } }
workflows:
  order: { per: run, initial: new, states: { new: [paid], paid: [] } }
tools:
  look: { upstream: desk, risk: read, request: { method: GET, path: /look } }
  set:
    upstream: desk
    risk: reversible
    resource: "light:1"
    request: { method: POST, path: /set }
    rollback: { before: { tool: look }, tool: reset, window_seconds: 3600 }
  reset: { upstream: desk, risk: external, resource: "light:1", request: { method: POST, path: /reset } }
  lose: { upstream: desk, risk: external, request: { method: POST, path: /lose }, approval: { required: false } }
  pay:
    upstream: caller
    risk: external
    cost: { money: "{args.amount}" }
    workflow: { name: order, to: paid }
    arguments: { amount: { kind: amount, from: [user] } }
  keep: { upstream: caller, risk: external, resource: "box:1", approval: { remember: run } }
  send: { upstream: caller, risk: external }
"#;

/// Makes `auditor` an admin too, because one admin has too few TOTP codes for all the operations that use one up.
const SECOND_ADMIN: &str = "roles: [admin], totp_secret: { env: TOTP_SECRET }";

/// A client that calls operations by `operationId`, and validates each request and response against the OpenAPI
/// document.
struct ValidatingClient<'a> {
    gate: &'a Gate,
    document: Value,
    succeeded: RefCell<BTreeSet<String>>,
}

/// Returns each operation in the document as `METHOD /path`, with its OpenAPI definition.
fn operations(document: &Value) -> Vec<(String, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let each = paths.flat_map(|(path, item)| item.as_object().unwrap().iter().map(move |it| (path, it)));
    each.map(|(path, (method, operation))| (format!("{} {path}", method.to_uppercase()), operation)).collect()
}

impl ValidatingClient<'_> {
    /// Calls the operation `name`. `rest` is the value of the path parameter, optionally followed by `?` and a query.
    #[track_caller]
    fn call(&self, caller: &Caller, name: &str, rest: &str, body: Value) -> Response {
        let (route, operation) = operations(&self.document).into_iter().find(|it| it.1["operationId"] == name).unwrap();
        let ((method, path), (parameter, query)) =
            (route.split_once(' ').unwrap(), rest.split_once('?').unwrap_or((rest, "")));
        let segments = path.split('/').map(|segment| if segment.starts_with('{') { parameter } else { segment });
        let url = format!("{}?{query}", Vec::from_iter(segments).join("/"));
        let needs_token = self.gate.with_token("").send(method, &url, Headers::new(), b"").response().status == 401;
        assert_eq!(needs_token, operation["security"] != json!([]), "{route}");

        if method == "POST" {
            self.require_fit(&operation["requestBody"]["content"]["application/json"], &body);
        }
        let answer = if method == "POST" { caller.post(&url, body) } else { caller.get(&url) };
        assert!(answer.status < 300, "{route}: {}", answer.body);
        let media_type = answer.headers["content-type"].split(';').next().unwrap();
        self.require_fit(&operation["responses"][answer.status.to_string()]["content"][media_type], &answer.body);
        self.succeeded.borrow_mut().insert(route);
        answer
    }

    #[track_caller]
    fn require_fit(&self, content: &Value, value: &Value) {
        let mut schema = json!({ "allOf": [content["schema"]], "components": self.document["components"] });
        // The document allows extra fields, because a response may gain fields later. The test forbids them, so that
        // every field that exists today has to be documented.
        schema["unevaluatedProperties"] = content["schema"]["$ref"].is_null().into();
        let fits = jsonschema::validator_for(&schema).unwrap().validate(value).map_err(|error| error.to_string());
        assert_eq!(fits, Ok(()), "{value} is not {content}");
    }
}

#[test]
fn the_document_and_the_manual_list_the_same_routes() {
    let document = Gate::start(&base_policy("")).with_token("").get("/openapi.json").body;
    let manual = page();
    let rows = manual.lines().filter(|line| line.starts_with("| `GET /") || line.starts_with("| `POST /"));
    let listed = BTreeSet::from_iter(rows.map(|row| row.split(['`', '?']).nth(1).unwrap().to_owned()));
    assert_eq!(listed, operations(&document).into_iter().map(|(route, _)| route).collect());
}

#[test]
fn no_route_is_added_beside_the_table() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = std::fs::read_dir(source.join("api")).unwrap().map(|entry| entry.unwrap().path());
    let code =
        String::from_iter(files.chain([source.join("server.rs")]).map(|it| std::fs::read_to_string(it).unwrap()));
    let paths = code.split(".route(").skip(1).map(|rest| rest.split(',').next().unwrap().trim());
    assert_eq!(Vec::from_iter(paths), ["route.path", r#""/v1/sandbox/requests""#, r#""/mcp""#, r#""/mcp/""#]);
}

#[test]
fn every_operation_takes_and_gives_what_the_document_says() {
    let api = HttpMock::new();
    api.replies("lose", &[Reply::status(500)]);
    let notes = OAuthMock::new();
    let gate = Gate::start(
        &api.policy(&POLICY.replace("$NOTES", &notes.http.url())).replace("roles: [auditor]", SECOND_ADMIN),
    );
    let (anyone, app, ana, root) = (gate.with_token(""), gate.by("app"), gate.by("ana"), gate.by("root"));
    let walk =
        ValidatingClient { gate: &gate, document: anyone.get("/openapi.json").body, succeeded: RefCell::default() };
    let none = || json!({});

    let facts = json!([{ "kind": "email", "value": "a@shop.example" }]);
    let run = walk.call(&app, "openRun", "", json!({ "agent": "bot", "run_id": "chat", "facts": facts }));
    walk.call(&app, "addInput", "chat", json!({ "text": "Pay 4" }));
    let event = json!({ "session_id": "chat", "hook_event_name": "Stop", "cwd": "/" });
    walk.call(&app, "hearHook", "codex?wait_seconds=1", event);

    let bot = gate.with_token(text(&run["token"]));
    let propose =
        |tool: &str, arguments| walk.call(&bot, "propose", "", json!({ "tool": tool, "arguments": arguments }));
    let vote = |action: &Response, decision: &str| {
        walk.call(&ana, "vote", action.id(), json!({ "decision": decision, "fingerprint": action["fingerprint"] }))
    };
    let payment = propose("pay", json!({ "amount": 4 })).is_waiting();
    vote(&payment, "approve");
    walk.call(&bot, "resume", payment.id(), json!({ "wait_seconds": 0.5 })).is("executing", "approved");
    walk.call(&bot, "report", payment.id(), json!({ "result": [1] })).is("completed", "approved");
    walk.call(&bot, "cancel", propose("send", json!({ "n": 1 })).id(), none());
    let kept = propose("keep", none());
    let ballot = json!({ "decision": "approve", "fingerprint": kept["fingerprint"], "remember": "run" });
    walk.call(&ana, "vote", kept.id(), ballot);
    let remembered = walk.call(&ana, "listRemembered", "?cursor=", none());
    walk.call(&ana, "endRemembered", text(&remembered["items"][0]["id"]), none());
    let rejected = vote(&propose("send", json!({ "n": 2 })), "reject");
    walk.call(&ana, "reopen", rejected.id(), none());
    let lost = propose("lose", none()).is("unknown", "outcome_unknown");
    walk.call(&ana, "resolve", lost.id(), json!({ "outcome": "completed", "note": "I looked" }));
    let set = propose("set", none());
    assert_ne!(walk.call(&ana, "listSamples", "", none())["items"], json!([]));
    walk.call(&ana, "label", set.id(), json!({ "legitimate": true }));
    walk.call(&ana, "rollBack", set.id(), none());
    walk.call(&ana, "getAction", set.id(), none()).is("rolled_back", "rolled_back");
    walk.call(&ana, "listSteps", "?folder=/project", none());
    walk.call(&ana, "previewRestore", "?run=chat", none());
    walk.call(&ana, "rollBackRun", "chat", none());

    let lift = json!({ "check": "budget", "tool": "pay", "reason": "A recall", "ttl_seconds": 600, "totp": totp(0) });
    let lifted = walk.call(&root, "beginOverride", "", lift);
    for name in ["listActions", "getStats", "listSuggestions", "listBudgets", "listOverrides"] {
        walk.call(&ana, name, "", none());
    }
    let halt = walk.call(&ana, "beginHalt", "", json!({ "tool": "pay", "reason": "A drill" }));
    walk.call(&ana, "listHalts", "", none());
    walk.call(&root, "endHalt", halt.id(), none());
    walk.call(&root, "endOverride", lifted.id(), none());
    walk.call(&ana, "getWorkflow", "order?run_id=chat", none());
    let correction = json!({ "state": "new", "reason": "It bounced", "totp": totp(1) });
    walk.call(&root, "correctWorkflow", "order?run_id=chat", correction);
    walk.call(&ana, "getPolicy", "", none());
    walk.call(&root, "reloadPolicy", "", none());
    walk.call(&root, "getMetrics", "", none());
    walk.call(&bot, "listTools", "", none());
    walk.call(&bot, "getSandbox", "", none());
    walk.call(&bot, "openTunnel", "", json!({ "url": "https://example.com" }));
    gate.run(json!({ "run_id": "signing", "user": "ann" }));
    let begin = json!({ "upstream": "notes", "return_url": "https://app.test/" });
    let code = notes.code_for(&gate, &walk.call(&app, "beginSignIn", "signing", begin), "ann");
    walk.call(&app, "confirmSignIn", "", json!({ "code": code, "user": "ann" }));
    walk.call(&app, "endSignIn", "", json!({ "upstream": "notes", "user": "ann" }));
    walk.call(&root, "previewErasure", "?user=ann", none());
    walk.call(&gate.by("auditor"), "eraseUser", "", json!({ "user": "ann", "totp": totp(0) }));
    walk.call(&app, "closeRun", "chat", none());
    let all = operations(&walk.document);
    for (_, operation) in all.iter().filter(|(_, operation)| operation["tags"] == json!(["anyone"])) {
        walk.call(&anyone, text(&operation["operationId"]), "", none());
    }
    assert_eq!(*walk.succeeded.borrow(), all.into_iter().map(|(route, _)| route).collect());
}
