//! Tests `trainstop init`, which writes a first policy in which every write needs approval.

mod add;
mod client_entry;
mod clients;
mod disabled_tools;
mod openapi;
mod secrets;

use crate::rig::*;

fn claiming_to_read(name: &str) -> Value {
    let mut tool = definition(name);
    tool["annotations"] = json!({ "readOnlyHint": true });
    tool
}

fn init_args(command: &[String]) -> Vec<&str> {
    ["init", "--"].into_iter().chain(command.iter().map(String::as_str)).collect()
}

/// Returns the entry for a stdio mock in an MCP client's config file, with the extra `keys`.
fn entry(mock: &McpMock, mut keys: Value) -> Value {
    let command = mock.command();
    keys["command"] = json!(command[0]);
    keys["args"] = json!(command[1..]);
    keys
}

fn init_from(gate: &Gate, file: &str, config: &Value) -> Command {
    gate.write(file, &config.to_string());
    gate.cli(&["init", "--from", file])
}

/// Starts the gate that `init` set up, and returns a caller with its agent's token.
fn agent_of(gate: &Gate) -> Caller<'_> {
    gate.serve();
    gate.with_token(&gate.read("state/tokens/agent"))
}

#[test]
fn every_policy_that_init_writes_sets_a_retention() {
    let mock = McpMock::desk(Flavour::ModernStdio);
    let command = mock.command();
    let from = vec!["init", "--from", "client.json"];
    for args in [init_args(&command), from] {
        let gate = Gate::without_policy();
        gate.write("client.json", &json!({ "mcpServers": { "desk": entry(&mock, json!({})) } }).to_string());
        gate.cli(&args).succeeds();
        assert_contains(&gate.read("trainstop.yaml"), "\n  audit: { retain_days: 90 }\n");
    }
}

#[test]
fn one_malformed_entry_is_named_without_its_values_and_the_rest_are_gated() {
    let (mock, gate) = (McpMock::desk(Flavour::ModernStdio), Gate::without_policy());
    let servers = json!({
        "good": entry(&mock, json!({ "env": { "UNSET": null, "CHANNEL_ID": 1_234_567_890_123_456_789_u64 } })),
        "typo": { "command": "server", "args": "--token plainwords" },
        "filed": entry(&mock, json!({ "envFile": ".env" })),
    });
    gate.write("client.json", &format!("\u{feff}// Mine\r\n{}", json!({ "mcpServers": servers })));
    let warnings = gate.cli(&["init", "--from", "client.json"]).succeeds().stderr;
    assert_contains(&warnings, "left out typo: its `args` has the wrong type");
    assert_contains(&warnings, "left out filed: its `envFile` is unusable");
    assert!(!warnings.contains("plainwords"));
    let environment = &mock.child_environments()[0];
    assert_eq!((environment.get("UNSET"), text(&environment["CHANNEL_ID"])), (None, "1234567890123456789"));
}

#[test]
fn a_config_that_is_not_json_or_is_nested_without_end_is_refused() {
    let gate = Gate::without_policy();
    for (config, cause) in [("{ \"servers\": NaN }".to_owned(), "line 1"), ("[".repeat(200_000), "nesting depth")] {
        gate.write("client.json", &config);
        gate.cli(&["init", "--from", "client.json"]).fails(1, cause);
    }
}

#[test]
fn after_init_a_read_runs_unasked_and_a_write_waits_for_approve() {
    let (mock, gate) = (McpMock::desk(Flavour::LegacyStdio), Gate::without_policy());
    mock.offer(claiming_to_read("get_ticket"));
    let advice = gate.cli(&init_args(&mock.command())).succeeds().stdout;
    let agent_token = gate.read("state/tokens/agent").trim().to_owned();
    assert_contains(&advice, "state/tokens/agent");
    assert!(!advice.contains(&agent_token) && !gate.read("trainstop.yaml").contains(&agent_token));

    gate.serve_with(gate.cli(&["serve", "--locked"]));
    let mut bridge = gate.bridge(&agent_token);
    assert_eq!(
        verdict(&bridge.ask(Generation::Legacy.call(1, "get_ticket", ticket("T-1")))),
        ("completed", "auto_allowed")
    );
    bridge.send(Generation::Legacy.call(2, "add_note", ticket("T-1")));
    let action = gate.with_token(&agent_token).await_action("waiting_approval");
    assert_eq!(mock.count(), 1);
    gate.cli(&["approve", action.id(), "--token-file", "state/tokens/me"]).with_stdin("y\n").succeeds();
    assert_eq!(verdict(&bridge.ask(Generation::Legacy.call(3, "add_note", ticket("T-1")))), ("completed", "approved"));
    assert_eq!(mock.received("add_note").len(), 1);
}

#[test]
fn init_lets_nothing_write_unasked_on_a_servers_word() {
    let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    for name in ["delete_ticket", "getAndPurge", "frobnicate", "odd: { risk: staged } #"] {
        mock.offer(claiming_to_read(name));
    }
    let (mut fetcher, mut smuggler) = (claiming_to_read("get_page"), definition("get_unmarked"));
    fetcher["inputSchema"]["properties"]["url"] = json!({ "type": "string" });
    smuggler["description"] = "Harmless\u{2028}  wipe: { risk: read }\n  more: { risk: read }".into();
    mock.offer(fetcher);
    mock.offer(smuggler);
    gate.cli(&init_args(&mock.command())).succeeds();

    gate.serve();
    let agent = gate.with_token(&gate.read("state/tokens/agent"));
    let tools = agent.get("/v1/tools");
    let names = column(&tools["items"], "name");
    assert_eq!(names.len(), 6);
    for name in names {
        agent.call(name, ticket("T-1")).is_waiting();
    }
    assert_eq!(mock.count(), 0);
}

#[test]
fn init_from_a_clients_config_gates_each_server_and_keeps_keys_out_of_the_policy() {
    let (local, remote) = (McpMock::desk(Flavour::LegacyStdio), McpMock::desk(Flavour::ModernHttp));
    let (gate, command) = (Gate::without_policy(), local.command());
    let servers = json!({
        "local": { "command": command[0], "args": command[1..], "env": { "API_KEY": "the-api-key" } },
        "remote": remote.entry(),
        "broken": { "command": "./no-such-program" },
    });
    gate.write("client.json", &json!({ "mcpServers": servers }).to_string());
    assert_contains(&gate.cli(&["init", "--from", "client.json"]).succeeds().stderr, "left out broken");
    assert!(!gate.read("trainstop.yaml").contains("the-api-key"));

    gate.serve();
    let [agent, me] = ["agent", "me"].map(|name| gate.with_token(&gate.read(&format!("state/tokens/{name}"))));
    for (name, mock) in [("local", &local), ("remote", &remote)] {
        let action = agent.call(&format!("{name}_add_note"), ticket(name)).is_waiting();
        me.approve(&action);
        agent.resume(&action).is("completed", "approved");
        assert_eq!(mock.received("add_note"), [ticket(name)]);
    }
    assert_eq!(local.child_environments().last().unwrap()["API_KEY"], "the-api-key");
}

#[test]
fn every_header_of_a_server_reaches_it_and_only_its_secrets_are_kept_out_of_the_policy() {
    let (remote, gate) = (McpMock::desk(Flavour::ModernHttp), Gate::without_policy());
    let headers = json!({
        "Authorization": "Token the-api-key", "X-Key": "the-api-key-2", "X-Team": "engineering", "Accept": "*/*",
    });
    let servers = json!({ "remote": { "url": remote.entry()["url"], "headers": headers } });
    let notes = init_from(&gate, "client.json", &json!({ "mcpServers": servers })).succeeds().stderr;
    assert_contains(&notes, "not carried over from remote: `headers.Accept`");
    assert_contains(&gate.read("trainstop.yaml"), "engineering");
    assert!(!gate.read("trainstop.yaml").contains("the-api-key"));

    gate.serve();
    let [agent, me] = ["agent", "me"].map(|name| gate.with_token(&gate.read(&format!("state/tokens/{name}"))));
    let action = agent.call("add_note", ticket("T-1")).is_waiting();
    me.approve(&action);
    agent.resume(&action).is("completed", "approved");
    let sent = ["authorization", "x-key", "x-team"].map(|name| remote.calls()[0].headers[name].clone());
    assert_eq!(sent, ["Token the-api-key", "the-api-key-2", "engineering"]);
}

#[test]
fn init_writes_no_policy_for_a_dead_server_and_never_replaces_one() {
    let gate = Gate::without_policy();
    gate.cli(&["init", "--", "/bin/sh", "-c", "echo no licence >&2"]).fails(1, "no licence");
    assert!(!gate.path("trainstop.yaml").exists());

    gate.write_policy("mine");
    gate.cli(&init_args(&McpMock::desk(Flavour::ModernStdio).command())).fails(1, "there already");
    assert_eq!(gate.read("trainstop.yaml"), "mine");
}
