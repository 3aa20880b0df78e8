//! Tests the entry that `init` writes into a client's config, and that the bridge in it starts the gate.

use std::net::TcpListener;

use super::{claiming_to_read, entry};
use crate::rig::*;

/// Returns a command that uses the store and the key in the state folder, as a gate that starts on demand does.
fn local_cli(gate: &Gate, args: &[&str]) -> Command {
    gate.cli(args).without_env("TRAINSTOP_DATABASE").without_env("TRAINSTOP_KEY")
}

/// Stops the gate that a bridge started, which is no child of the test.
struct StartedGate<'a>(&'a Gate);

impl StartedGate<'_> {
    fn stop(&self) {
        self.0.cli(&["serve", "--stop"]).succeeds();
    }
}

impl Drop for StartedGate<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
fn only_the_gated_servers_are_replaced_and_the_rest_of_the_file_is_kept() {
    let mock = McpMock::desk(Flavour::ModernStdio);
    let (desk, words) = (entry(&mock, json!({})), mock.command());
    let json = format!(
        "// Top\n{{\n  \"vim_mode\": true, // Side\n  \"context_servers\": {{\n    // Above\n    \"desk\": {desk},\n    \
         \"broken\": {{ \"command\": \"./gone\" }},\n  }},\n}}\n"
    );
    let toml = format!(
        "# Top\nvim_mode = true # Side\n\n# Above\n[mcp_servers.desk]\ncommand = {}\nargs = {}\n\n\
         [mcp_servers.desk.env]\nMODE = \"calm\"\n\n[mcp_servers.broken]\ncommand = \"./gone\"\n",
        json!(words[0]),
        json!(words[1..])
    );
    for (file, config) in [("settings.json", json), ("config.toml", toml)] {
        let (gate, config) = (Gate::without_policy(), config.replace('\n', "\r\n"));
        gate.write(file, &config);
        gate.cli(&["init", "--from", file, "--update-client"]).succeeds();
        let after = gate.read(file);
        for kept in ["Top\r\n", "vim_mode", "Side\r\n", "Above\r\n", "./gone", "trainstop", "state/tokens/agent"] {
            assert_contains(&after, kept);
        }
        assert!(!after.contains("desk") && !after.replace("\r\n", "").contains('\n'), "{after}");
        assert_eq!(gate.read(&format!("state/client-configs/{file}")), config);
        // The new file can be read, and its entry is recognized.
        gate.cli(&["add", "--from", file]).fails(1, "left out trainstop: it is the gate itself");
    }
}

#[test]
fn a_later_servers_variable_is_added_to_the_entry_that_is_there() {
    let mock = McpMock::desk(Flavour::ModernStdio);
    let (command, args) = (json!(mock.command()[0]), json!(mock.command()[1..]));
    let toml =
        |name| format!("\n[mcp_servers.{name}]\ncommand = {command}\nargs = {args}\nenv_vars = [\"{name}_KEY\"]\n");
    let gate = Gate::without_policy();
    let run = |verb, file| {
        local_cli(&gate, &[verb, "--from", file, "--update-client"])
            .env("ONE_KEY", "made-up")
            .env("TWO_KEY", "made-up")
            .succeeds();
        gate.read(file)
    };
    gate.write("config.toml", &toml("ONE"));
    let own_keys = run("init", "config.toml") + "required = true\nenv = { MODE = \"calm\" }\n";
    gate.write("config.toml", &(own_keys + &toml("TWO")));
    let after = run("add", "config.toml");
    for kept in [r#"env_vars = ["ONE_KEY", "TWO_KEY"]"#, "required = true", r#"MODE = "calm""#] {
        assert_contains(&after, kept);
    }
    assert_eq!(after.matches("[mcp_servers.").count(), 1, "{after}");

    let server = |name: &str| entry(&mock, json!({ "env": { "API_KEY": format!("${{env:{name}_KEY}}") } }));
    std::fs::remove_file(gate.path("trainstop.yaml")).unwrap();
    gate.write(".cursor/mcp.json", &json!({ "mcpServers": { "one": server("ONE") } }).to_string());
    let mut config: Value = run("init", ".cursor/mcp.json").parse().unwrap();
    config["mcpServers"]["two"] = server("TWO");
    gate.write(".cursor/mcp.json", &config.to_string());
    let servers = run("add", ".cursor/mcp.json").parse::<Value>().unwrap()["mcpServers"].clone();
    assert_eq!(servers["trainstop"]["env"], json!({ "ONE_KEY": "${env:ONE_KEY}", "TWO_KEY": "${env:TWO_KEY}" }));
    assert_eq!(servers.as_object().unwrap().len(), 1);
}

#[test]
fn on_a_terminal_the_config_is_changed_only_after_a_yes() {
    let mock = McpMock::desk(Flavour::ModernStdio);
    for (answer, is_changed) in [("\n", false), ("y\n", true)] {
        let gate = Gate::without_policy();
        gate.write("client.json", &json!({ "mcpServers": { "desk": entry(&mock, json!({})) } }).to_string());
        let mut terminal = gate.cli(&["init", "--from", "client.json"]).on_terminal();
        terminal.await_text("[y/N]");
        terminal.press(answer);
        assert_eq!(terminal.exit_code(), Some(0));
        assert_eq!(gate.read("client.json").contains("\"trainstop\""), is_changed);
    }
}

#[test]
fn the_written_entry_starts_the_gate_whenever_it_is_down() {
    let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    mock.offer(claiming_to_read("get_ticket"));
    let url = format!("http://{}/", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let desk = entry(&mock, json!({ "env": { "API_KEY": "${env:DESK_KEY}" } }));
    gate.write(".cursor/mcp.json", &json!({ "mcpServers": { "desk": desk } }).to_string());
    let init = local_cli(&gate, &["init", "--from", "cursor", "--update-client", "--url", &url]);
    init.env("DESK_KEY", "plainwords").succeeds();
    let written = &gate.read(".cursor/mcp.json").parse::<Value>().unwrap()["mcpServers"]["trainstop"];
    assert_eq!(written["env"], json!({ "DESK_KEY": "${env:DESK_KEY}" }));

    let args = Vec::from_iter(written["args"].as_array().unwrap().iter().map(text));
    let client = || local_cli(&gate, &args).without_env("TRAINSTOP_STATE").in_folder("/".as_ref());
    let (started, call) = (StartedGate(&gate), Generation::Legacy.call(1, "get_ticket", ticket("T-1")));
    assert_contains(text(&client().into_bridge().ask(&call)["error"]["message"]), "DESK_KEY");

    let mut bridges = [(); 2].map(|()| client().env("DESK_KEY", "plainwords").into_bridge());
    bridges.iter_mut().for_each(|bridge| bridge.send(&call));
    bridges.iter().for_each(|bridge| assert_eq!(verdict(&bridge.response()).0, "completed"));
    started.stop();
    assert_eq!(verdict(&bridges[0].ask(&call)).0, "completed");
    assert_eq!((mock.count(), gate.read("state/gate.log").matches("listening on").count()), (3, 2));
}
