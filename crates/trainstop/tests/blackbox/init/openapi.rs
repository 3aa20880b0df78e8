//! Tests `trainstop add --openapi`, which writes HTTP tools from an API's description.

use crate::rig::*;

const SHOP: &str = r##"
openapi: 3.0.3
servers: [{ url: "https://{region}.example.com/v2", variables: { region: { default: north } } }]
security: [{ password: [] }, { key: [] }]
paths:
  /orders/{id}:
    parameters: [{ name: id, in: path, required: true, schema: { type: integer, format: int64 } }]
    get:
      operationId: getOrder
      parameters:
        - { name: "page[size]", in: query, schema: { type: integer, minimum: 0, exclusiveMinimum: true } }
        - { name: tags, in: query, explode: false, schema: { type: array, items: { type: string } } }
      responses: { 200: { description: It. } }
    patch:
      operationId: editOrder
      summary: "Edit an order {at once}\ntools: {}"
      requestBody: { content: { application/json: { schema: { $ref: "#/components/schemas/Order" } } } }
  /orders/{id}/cancel:
    get: { operationId: orderAction }
  /reports:
    get: { operationId: runReport }
    post: { operationId: searchReports }
    put: { operationId: uploadReport, requestBody: { content: { multipart/form-data: {} } } }
    delete: { operationId: elsewhere, parameters: [{ $ref: "other.yaml#/id" }] }
components:
  securitySchemes:
    password: { type: http, scheme: basic }
    key: { type: apiKey, in: header, name: X-Key }
  schemas:
    Order:
      allOf:
        - { type: object, required: [id, made], properties: { id: { type: string }, made: { readOnly: true } } }
        - properties:
            note: { type: string, nullable: true, example: Hello }
            parent: { $ref: "#/components/schemas/Order" }
"##;

fn gate_with(description: &str) -> Gate {
    let gate = Gate::stopped(&base_policy(""));
    gate.write("api", description);
    gate
}

#[test]
fn the_picked_operations_become_tools_that_send_what_the_api_describes() {
    let (api, gate) = (HttpMock::new(), gate_with(SHOP));
    gate.cli(&["add", "shop", &api.url(), "--openapi", "api", "--tool", "get_order,editOrder"]).succeeds();
    assert_eq!(gate.cli(&["check"]).succeeds().stderr, "");
    gate.serve_with(gate.cli(&["serve"]).env("SHOP_TOKEN", "plainwords"));
    let agent = gate.by("bot");
    assert_eq!(column(&agent.get("/v1/tools")["items"], "name"), ["edit_order", "get_order"]);

    agent.call("get_order", json!({ "id": 7, "page_size_": 0 })).is("denied", "schema_violation");
    agent.call("get_order", json!({ "id": 7, "page_size_": 5, "tags": "a,b" })).is("completed", "auto_allowed");
    let edit = agent.call("edit_order", json!({ "path_id": 7, "id": "new", "note": null })).is_waiting();
    assert_eq!(gate.by("ana").show(&edit)["resource"], "shop:orders/7");
    assert_contains(&gate.cli(&["show", edit.id()]).by("ana").succeeds().stdout, "Edit an order {at once}: 7");
    gate.by("ana").approve(&edit);
    agent.resume(&edit).is("completed", "approved");
    assert_eq!(api.lines(), ["GET /v2/orders/7?page%5Bsize%5D=5&tags=a%2Cb", "PATCH /v2/orders/7"]);
    assert_eq!(api.requests()[1].body.parse::<Value>().unwrap(), json!({ "id": "new", "note": null }));
    assert_eq!(api.header("x-key"), ["plainwords"; 2]);
}

#[test]
fn a_gate_that_init_set_up_gets_an_apis_token_from_a_file() {
    for is_in_variable in [true, false] {
        let (api, mock, gate) = (HttpMock::new(), McpMock::desk(Flavour::ModernHttp), Gate::without_policy());
        gate.write("client.json", &json!({ "mcpServers": { "desk": mock.entry() } }).to_string());
        gate.cli(&["init", "--from", "client.json"]).succeeds();
        gate.write("api", SHOP);
        let add = gate.cli(&["add", "shop", &api.url(), "--openapi", "api", "--tool", "get_order"]);
        let added = if is_in_variable { add.env("SHOP_TOKEN", "plainwords") } else { add }.succeeds();
        assert_contains(&added.stderr, "state/secrets/shop/SHOP_TOKEN");
        gate.serve();
        if !is_in_variable {
            gate.write("state/secrets/shop/SHOP_TOKEN", "plainwords\n");
        }
        gate.with_token(&gate.read("state/tokens/agent"))
            .call("get_order", json!({ "id": 7 }))
            .is("completed", "auto_allowed");
        assert_eq!(api.header("x-key"), ["plainwords"]);
    }
}

#[test]
fn only_a_get_that_shows_no_write_is_a_read_and_what_cannot_be_sent_is_named() {
    let gate = gate_with(SHOP);
    let output = gate.cli(&["add", "shop", "--openapi", "api", "--tool", "*"]).succeeds();
    assert_contains(&output.row("get_order"), "get_order read");
    for tool in ["edit_order", "order_action", "run_report", "search_reports"] {
        assert_contains(&output.row(tool), "external reviewer");
    }
    assert_contains(&output.stderr, "left out upload_report: its body is multipart/form-data");
    assert_contains(&output.stderr, "left out elsewhere: it refers to other.yaml#/id");
    assert_contains(&gate.read("trainstop.yaml"), "https://north.example.com/v2");
}

#[test]
fn operations_are_listed_until_some_are_picked_and_more_can_follow() {
    let gate = gate_with(SHOP);
    let listed = gate.cli(&["add", "shop", "--openapi", "api"]).fails(1, "--tool");
    assert_contains(&listed.row("get_order"), "GET /orders/{id}");
    gate.cli(&["add", "shop", "--openapi", "api", "--tool", "get_odrer"]).fails(1, "get_odrer");
    gate.cli(&["add", "shop", "--openapi", "trainstop.yaml"]).fails(1, "does not describe an API");
    assert_eq!(gate.read("trainstop.yaml"), base_policy(""));

    let mut terminal = gate.cli(&["add", "shop", "--openapi", "api"]).on_terminal();
    terminal.await_text("Which operations?");
    terminal.press("get_*\n");
    assert_eq!(terminal.exit_code(), Some(0));
    gate.cli(&["add", "shop", "--openapi", "api", "--tool", "* /orders/{id}"]).succeeds();
    let tools = gate.cli(&["check", "--json"]).succeeds().json();
    assert_eq!(column(&tools["tools"], "name"), ["edit_order", "get_order"]);
}

#[test]
fn a_swagger_form_is_sent_as_a_form() {
    let field = json!({ "name": "text", "in": "formData", "type": "string", "required": true });
    let swagger =
        json!({ "swagger": "2.0", "basePath": "/api", "paths": { "/notes": { "post": { "parameters": [field] } } } });
    let (api, gate) = (HttpMock::new(), gate_with(&format!("\u{feff}{swagger}")));
    gate.cli(&["add", "notes", "--openapi", "api", "--tool", "*"]).fails(1, "give its URL");
    gate.cli(&["add", "notes", &api.url(), "--openapi", "api", "--tool", "*"]).succeeds();
    gate.serve();
    let action = gate.by("bot").call("post_notes", json!({ "text": "a b" })).is_waiting();
    gate.by("ana").approve(&action);
    gate.by("bot").resume(&action).is("completed", "approved");
    assert_eq!((api.lines(), api.requests()[0].body.as_str()), (vec!["POST /api/notes".to_owned()], "text=a%20b"));
}
