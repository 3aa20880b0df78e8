//! Tests that the servers and tools that a user disabled in an MCP client stay disabled in the policy that `init`
//! writes.

use super::{agent_of, claiming_to_read, entry, init_from};
use crate::rig::*;

fn notes() -> McpMock {
    let mock = McpMock::new(Flavour::ModernStdio);
    for name in ["get_note", "get_secret"] {
        mock.offer(claiming_to_read(name));
    }
    mock
}

#[track_caller]
fn assert_only_get_note_is_on(gate: &Gate, mock: &McpMock) {
    let agent = agent_of(gate);
    assert_eq!(column(&agent.get("/v1/tools")["items"], "name"), ["get_note"], "{}", gate.read("trainstop.yaml"));
    assert_eq!(agent.call("get_secret", ticket("T-1"))["status"], "denied");
    assert_eq!(mock.count(), 0);
}

#[test]
fn a_tool_that_its_servers_entry_switches_off_stays_off() {
    let spellings = [
        json!({ "disabledTools": ["get_secret"] }),
        json!({ "disabled_tools": ["*_secret"] }),
        json!({ "excludeTools": ["get_secret"], "includeTools": ["get_note", "get_secret"] }),
        json!({ "includeTools": ["get_note(id)"] }),
        json!({ "enabled_tools": ["get_note"] }),
        json!({ "tools": ["get_note"] }),
        json!({ "tools": { "exclude": "get_secret" } }),
        json!({ "tools": { "get_note": true, "get_secret": false } }),
    ];
    for keys in spellings {
        let (mock, gate) = (notes(), Gate::without_policy());
        let output =
            init_from(&gate, "client.json", &json!({ "mcpServers": { "notes": entry(&mock, keys) } })).succeeds();
        assert_contains(&output.stdout, "Switched off for notes, as in your client: get_secret.");
        assert_only_get_note_is_on(&gate, &mock);
    }
}

#[test]
fn a_tool_that_the_clients_settings_switch_off_stays_off() {
    let denied = json!({ "permissions": { "deny": ["Bash(rm *)", "get_note", "mcp__my_notes__get_secret"] } });
    let cases = [
        (".mcp.json", ".claude/settings.local.json", denied),
        (
            "app/.gemini/settings.json",
            ".gemini/settings.json",
            json!({ "tools": { "exclude": ["mcp_my.notes_get_secret"] } }),
        ),
        ("app/.gemini/settings.json", ".gemini/settings.json", json!({ "excludeTools": ["get_secret"] })),
        ("client.json", "client.json", json!({ "tools": { "my.notes_get_sec*": false, "get_note": false } })),
        ("client.json", "client.json", json!({ "permission": { "my.notes_get_secret": "deny" } })),
        (
            "client.json",
            "client.json",
            json!({ "agent": { "tool_permissions": { "tools": { "mcp:my.notes:get_secret": { "default": "deny" } } } } }),
        ),
    ];
    for (config, file, settings) in cases {
        let (mock, gate) = (notes(), Gate::without_policy());
        gate.write(file, &settings.to_string());
        let mut content = if config == file { settings } else { json!({}) };
        content["mcpServers"] = json!({ "my.notes": entry(&mock, json!({})) });
        init_from(&gate, config, &content).succeeds();
        assert_only_get_note_is_on(&gate, &mock);
    }
}

#[test]
fn a_server_that_its_entry_switches_off_or_may_switch_off_is_never_started() {
    let (on, off, gate) = (notes(), notes(), Gate::without_policy());
    let servers = json!({
        "on": entry(&on, json!({ "disabled": false, "enabled": true, "tools": ["*"], "disabledTools": [] })),
        "a": entry(&off, json!({ "disabled": true })),
        "b": entry(&off, json!({ "enabled": false })),
        "c": entry(&off, json!({ "isActive": false })),
        "d": entry(&off, json!({ "disabled": "true" })),
        "e": entry(&off, json!({ "enabled": "on Mondays" })),
        "f": entry(&off, json!({ "disabledTools": { "get_secret": 1 } })),
    });
    let warnings = init_from(&gate, "client.json", &json!({ "mcpServers": servers })).succeeds().stderr;
    assert_eq!((warnings.matches("left out").count(), off.child_environments().len()), (6, 0), "{warnings}");
    assert_eq!(column(&agent_of(&gate).get("/v1/tools")["items"], "name"), ["get_note", "get_secret"]);
}

#[test]
fn a_server_that_the_clients_settings_switch_off_is_never_started() {
    let (gemini, claude) = (".gemini/settings.json", ".claude/settings.json");
    let cases = [
        ("client.json", "client.json", json!({ "mcp": { "excluded": ["OFF"], "allowed": [] } })),
        ("client.json", "client.json", json!({ "mcp": { "allowed": ["on"] } })),
        ("client.json", "client.json", json!({ "excludeMCPServers": ["off"] })),
        (gemini, ".gemini/mcp-server-enablement.json", json!({ "off": { "enabled": false } })),
        (".mcp.json", claude, json!({ "disabledMcpjsonServers": ["off"] })),
        (".mcp.json", claude, json!({ "deniedMcpServers": [{ "serverName": "off" }] })),
        (".mcp.json", claude, json!({ "allowedMcpServers": [{ "serverName": "on" }] })),
        (".mcp.json", claude, json!({ "permissions": { "deny": ["mcp__off"] } })),
        (".claude.json", ".claude.json", json!({ "projects": { "/elsewhere": { "disabledMcpServers": ["off"] } } })),
    ];
    for (config, file, settings) in cases {
        let (on, off, gate) = (notes(), notes(), Gate::without_policy());
        gate.write(file, &settings.to_string());
        let mut content = if config == file { settings.clone() } else { json!({}) };
        content["mcpServers"] = json!({ "on": entry(&on, json!({})), "off": entry(&off, json!({})) });
        let warnings = init_from(&gate, config, &content).succeeds().stderr;
        assert_contains(&warnings, "left out off");
        assert_contains(&warnings, file);
        assert_eq!((on.child_environments().len(), off.child_environments().len()), (1, 0), "{settings}");
    }
}

#[test]
fn a_projects_servers_follow_that_projects_switches_and_no_others() {
    let (on, off, gate) = (notes(), notes(), Gate::without_policy());
    let projects = json!({
        gate.path("app").to_str().unwrap(): { "disabledMcpjsonServers": ["off"] },
        "/elsewhere": { "disabledMcpjsonServers": ["on"] },
    });
    gate.write(".claude.json", &json!({ "projects": projects }).to_string());
    let servers = json!({ "on": entry(&on, json!({})), "off": entry(&off, json!({})) });
    init_from(&gate, "app/.mcp.json", &json!({ "mcpServers": servers })).succeeds();
    assert_eq!((on.child_environments().len(), off.child_environments().len()), (1, 0));
}

#[test]
fn nothing_is_written_if_every_tool_is_off_or_the_switches_cannot_be_read() {
    let (mock, gate) = (notes(), Gate::without_policy());
    let config = json!({ "mcpServers": { "notes": entry(&mock, json!({ "tools": [] })) } });
    init_from(&gate, ".mcp.json", &config).fails(1, "all of its tools are switched off");
    gate.write(".claude/settings.json", "{ \"permissions\": ");
    init_from(&gate, ".mcp.json", &config).fails(1, ".claude/settings.json");
    assert!(!gate.path("trainstop.yaml").exists());
}
