//! Tests `trainstop add`, which puts more MCP servers and tools into an existing policy.

use super::{agent_of, claiming_to_read, entry, init_from};
use crate::rig::*;

fn add_args<'a>(name: &'a str, command: &'a [String]) -> Vec<&'a str> {
    ["add", name, "--"].into_iter().chain(command.iter().map(String::as_str)).collect()
}

#[test]
fn a_second_server_takes_no_tool_from_the_first_and_the_policys_text_is_kept() {
    let (first, second) = (McpMock::desk(Flavour::ModernHttp), McpMock::new(Flavour::LegacyStdio));
    second.offer(claiming_to_read("get_ticket"));
    second.offer(definition("close_ticket"));
    let before = format!("\u{feff}# Mine.\n{}# The end.\n", desk_policy(&first)).replace('\n', "\r\n");
    let gate = Gate::start(&before);
    let output = gate.cli(&add_args("other", &second.command())).succeeds();
    assert_contains(&output.stdout, "trainstop reload");
    let after = gate.read("trainstop.yaml");
    let mut lines = after.split_inclusive('\n');
    assert!(before.split_inclusive('\n').all(|line| lines.any(|kept| kept == line)), "{after}");

    gate.cli(&["reload"]).by("root").succeeds();
    let agent = gate.by("bot");
    agent.call("get_ticket", ticket("first")).is("completed", "auto_allowed");
    agent.call("other_get_ticket", ticket("second")).is("completed", "auto_allowed");
    agent.call("close_ticket", ticket("second")).is_waiting();
    assert_eq!(
        (first.received("get_ticket"), second.received("get_ticket")),
        (vec![ticket("first")], vec![ticket("second")])
    );
    assert_eq!(second.count(), 1);
}

#[test]
fn a_server_at_a_url_joins_sections_that_are_written_in_braces() {
    let (first, second) = (McpMock::desk(Flavour::ModernHttp), McpMock::new(Flavour::ModernHttp));
    second.offer(claiming_to_read("get_page"));
    let sections = format!(
        "defaults: {{ audit: {{ retain_days: 9 }} }}  # Mine.\ncredentials: {{}}\nupstreams: {{ desk: {} }}\n\
         tools:\n    get_ticket: {{ risk: read }}",
        json!({ "mcp": first.entry() })
    );
    let (gate, url) = (Gate::stopped(&base_policy(&sections)), second.entry()["url"].clone());
    gate.cli(&["add", "wiki", text(&url), "--header", "Authorization: Bearer plainwords"]).succeeds();
    assert!(gate.read("trainstop.yaml").contains("# Mine.") && !gate.read("trainstop.yaml").contains("plainwords"));
    gate.serve();
    for tool in ["get_ticket", "get_page"] {
        gate.by("bot").call(tool, ticket("T-1")).is("completed", "auto_allowed");
    }
    assert_eq!((first.count(), second.calls()[0].headers["authorization"].as_str()), (1, "Bearer plainwords"));
}

#[test]
fn the_policy_is_untouched_if_the_addition_fails() {
    let mock = McpMock::desk(Flavour::ModernStdio);
    let (gate, command) = (Gate::stopped(&desk_policy(&mock)), mock.command());
    gate.cli(&add_args("desk", &command)).fails(1, "already has an upstream named desk");
    gate.cli(&add_args("a b", &command)).fails(1, "letters, digits");
    gate.cli(&add_args("caller", &command)).fails(1, "`caller`");
    gate.cli(&["add", "dead", "--", "/bin/sh", "-c", "echo no licence >&2"]).fails(1, "no licence");
    gate.cli(&["add", "nobody"]).fails(1, "no upstream named nobody");
    assert_eq!(gate.read("trainstop.yaml"), desk_policy(&mock));

    gate.write_policy(r#"{ "version": 1, "tools": {} }"#);
    assert_contains(&gate.cli(&add_args("desk", &command)).fails(1, "add the lines above yourself").stdout, "add_note");
    assert_eq!(gate.read("trainstop.yaml"), r#"{ "version": 1, "tools": {} }"#);
}

#[test]
fn new_tools_are_offered_and_those_that_were_removed_or_switched_off_are_not() {
    let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    for name in ["get_note", "get_secret", "get_unwanted"] {
        mock.offer(claiming_to_read(name));
    }
    let notes = entry(&mock, json!({ "disabledTools": ["get_secret"] }));
    init_from(&gate, "client.json", &json!({ "mcpServers": { "notes": notes } })).succeeds();
    gate.write_policy(&gate.read("trainstop.yaml").replace("  get_unwanted:", "  # get_unwanted:"));
    assert_contains(&gate.cli(&["add", "notes"]).succeeds().stdout, "no new tools");

    mock.offer(claiming_to_read("get_more"));
    assert_contains(&gate.cli(&["pin"]).succeeds().stdout, "notes has new tools: get_more.");
    let before = gate.read("trainstop.yaml");
    assert_contains(&gate.cli(&["add", "notes"]).fails(1, "nothing was added").stdout, "Works on a ticket.");
    assert_eq!(gate.read("trainstop.yaml"), before);
    gate.cli(&["add", "notes"]).with_stdin("y\n").succeeds();
    gate.cli(&["add", "notes", "--tool", "get_unwanted", "--yes"]).succeeds();
    gate.serve_with(gate.cli(&["serve", "--locked"]));
    let tools = gate.with_token(&gate.read("state/tokens/agent")).get("/v1/tools");
    assert_eq!(column(&tools["items"], "name"), ["get_more", "get_note", "get_unwanted"]);
}

#[test]
fn a_clients_later_server_joins_the_gate_and_leaves_the_config() {
    let (first, later, gate) =
        (McpMock::desk(Flavour::ModernStdio), McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    later.offer(claiming_to_read("get_page"));
    gate.write("client.json", &json!({ "mcpServers": { "desk": entry(&first, json!({})) } }).to_string());
    gate.cli(&["init", "--from", "client.json", "--update-client"]).succeeds();
    let gated: Value = gate.read("client.json").parse().unwrap();
    let mut config = gated.clone();
    config["mcpServers"]["wiki"] = entry(&later, json!({}));
    gate.write("client.json", &config.to_string());

    gate.cli(&["add", "--from", "client.json", "--update-client"]).succeeds();
    assert_eq!(gate.read("client.json").parse::<Value>().unwrap(), gated);
    agent_of(&gate).call("get_page", ticket("T-1")).is("completed", "auto_allowed");
    assert_eq!((first.count(), later.count()), (0, 1));
}
