//! Tests that `init --from` reads each client's config, with that client's own keys and variables.

use super::{agent_of, claiming_to_read, entry, init_from};
use crate::rig::*;

fn notes(flavour: Flavour) -> McpMock {
    let mock = McpMock::new(flavour);
    mock.offer(claiming_to_read("get_note"));
    mock
}

/// Writes a script that records its folder and arguments in the file `started`, and then runs the mock.
fn write_server(gate: &Gate, script: &str, mock: &McpMock) {
    let start = shlex::try_join(mock.command().iter().map(String::as_str)).unwrap();
    gate.write_script(script, &format!("printf '%s\\n' \"$PWD\" \"$@\" > \"$HOME/started\"\nexec {start}"));
}

#[test]
fn each_client_is_found_by_its_name_and_is_given_an_entry_in_its_own_format() {
    let mock = notes(Flavour::ModernStdio);
    let (words, env) = (mock.command(), json!({ "MODE": "calm" }));
    let usual = json!({ "mcpServers": { "a": entry(&mock, json!({ "env": env })) } }).to_string();
    let (program, args) = (json!(words[0]), json!(words[1..]));
    let codex = format!(
        "model = \"m\"\n[mcp_servers.a]\ncommand = {program}\nargs = {args}\n[mcp_servers.a.env]\nMODE = \"calm\"\n"
    );
    let zed = json!({ "context_servers": { "a": { "command": { "path": program, "args": args, "env": env } } } });
    let opencode = json!({ "mcp": { "a": { "type": "local", "command": words, "environment": env } } });
    let cases = [
        ("claude-code", ".claude.json", usual.clone(), r#"{ "mcpServers": { "trainstop""#),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", usual.clone(), r#"{ "mcpServers""#),
        ("cursor", ".cursor/mcp.json", usual.clone(), r#"{ "mcpServers""#),
        ("gemini", ".gemini/settings.json", usual.clone(), r#"{ "mcpServers""#),
        ("vscode", ".vscode/mcp.json", usual.replace("mcpServers", "servers"), r#"{ "servers": { "trainstop""#),
        ("codex", ".codex/config.toml", codex, "[mcp_servers.trainstop]"),
        ("zed", ".config/zed/settings.json", zed.to_string(), r#"{ "context_servers""#),
        ("opencode", "opencode.jsonc", opencode.to_string(), r#""type": "local""#),
    ];
    for (client, file, config, format) in cases {
        let gate = Gate::without_policy();
        let saved = format!("\u{feff}{}", config.replace('\n', "\r\n"));
        gate.write(file, &saved);
        assert_contains(&gate.cli(&["init", "--from", client]).succeeds().stdout, format);
        assert_contains(&gate.read("trainstop.yaml"), "MODE: \"calm\"");
        assert_eq!(gate.read(file), saved, "{client}'s config was changed unasked");
    }
    Gate::without_policy().cli(&["init", "--from", "cursor"]).fails(1, ".cursor/mcp.json");
    Gate::without_policy().cli(&["init", "--from", "cursr"]).fails(1, "claude-code, claude-desktop");
}

#[test]
fn a_projects_server_gets_its_folder_its_variables_and_its_env_file() {
    let (mock, gate) = (notes(Flavour::ModernStdio), Gate::without_policy());
    write_server(&gate, "app/tools/server", &mock);
    gate.write(
        "app/.env",
        "\u{feff}# Mine\r\nexport READ_ONLY=true\r\nAPI_KEY=\"plainwords\"\r\nMODE=loud\r\nPRICE=5 US$each\r\n",
    );
    let server = json!({
        "command": "./server", "cwd": "${workspaceFolder}/tools", "envFile": "${workspaceFolder}/.env", "gallery": true,
        "args": ["${workspaceFolderBasename}", "${PORT:-8080}", "${input:region}", "--key=${env:MY_KEY}", "${MODE}"],
        "env": { "MODE": "calm", "PIN": "${input:pin-code}" },
    });
    let inputs = json!([{ "id": "region", "default": "north" }, { "id": "pin-code", "password": true }]);
    let config = json!({ "servers": { "a": server }, "inputs": inputs });
    let init = || init_from(&gate, "app/.vscode/mcp.json", &config).env("MY_KEY", "opensesame");
    init().fails(1, "give the answer in the variable TRAINSTOP_INPUT_PIN_CODE");
    let notes = init().env("TRAINSTOP_INPUT_PIN_CODE", "letmein").succeeds().stderr;
    assert_contains(&notes, "not carried over from a: `gallery`");
    assert!(!["plainwords", "opensesame", "letmein"].iter().any(|secret| gate.read("trainstop.yaml").contains(secret)));

    gate.write("started", "");
    agent_of(&gate).call("get_note", ticket("T-1")).is("completed", "auto_allowed");
    let folder = gate.path("app/tools").display().to_string();
    assert_eq!(
        Vec::from_iter(gate.read("started").lines()),
        [&folder, "app", "8080", "north", "--key=opensesame", "${MODE}"]
    );
    let environment = mock.child_environments().pop().unwrap();
    let given = ["READ_ONLY", "API_KEY", "MODE", "PIN", "PRICE"].map(|name| text(&environment[name]));
    assert_eq!(given, ["true", "plainwords", "calm", "letmein", "5 US$each"]);
}

#[test]
fn each_clients_way_of_naming_a_token_and_a_timeout_is_understood() {
    let mock = notes(Flavour::ModernHttp);
    let url = mock.entry()["url"].clone();
    let remote = |header: &str, timeout: u32| json!({ "a": { "url": url, "headers": { "Authorization": header }, "timeout": timeout } });
    let codex = format!("[mcp_servers.a]\nurl = {url}\nbearer_token_env_var = \"KEY\"\ntool_timeout_sec = 599.5\n");
    let cases = [
        ("config.toml", codex),
        (".gemini/settings.json", json!({ "mcpServers": remote("Bearer $KEY", 600_000) }).to_string()),
        (".mcp.json", json!({ "mcpServers": remote("Bearer ${KEY:-none}", 600_000) }).to_string()),
        ("cline.json", json!({ "mcpServers": remote("${env:WHOLE_TOKEN}", 600) }).to_string()),
        ("opencode.json", json!({ "mcp": remote("Bearer {env:KEY}", 600_000) }).to_string()),
        ("opencode.json", json!({ "mcp": remote("Bearer {file:./key}", 600_000) }).to_string()),
        ("settings.json", json!({ "context_servers": remote("Bearer plainwords", 600) }).to_string()),
    ];
    for (file, config) in cases {
        let gate = Gate::without_policy();
        gate.write("key", "plainwords\n");
        gate.write(file, &config);
        gate.cli(&["init", "--from", file]).env("KEY", "plainwords").env("WHOLE_TOKEN", "Bearer plainwords").succeeds();
        assert_contains(&gate.read("trainstop.yaml"), "timeout_seconds: 600\n");
        assert!(!gate.read("trainstop.yaml").contains("plainwords"));
        gate.serve_with(gate.cli(&["serve"]).env("KEY", "plainwords"));
        gate.with_token(&gate.read("state/tokens/agent"))
            .call("get_note", ticket("T-1"))
            .is("completed", "auto_allowed");
        assert_eq!(mock.calls().pop().unwrap().headers["authorization"], "Bearer plainwords", "{config}");
    }
}

#[test]
fn claude_codes_servers_for_this_project_are_imported_and_those_of_others_are_named() {
    let (own, other, gate) = (notes(Flavour::ModernStdio), notes(Flavour::ModernStdio), Gate::without_policy());
    let projects = json!({
        gate.path("").to_str().unwrap(): { "mcpServers": { "db": entry(&own, json!({})) } },
        "/elsewhere": { "mcpServers": { "billing": entry(&other, json!({})) } },
    });
    let config = json!({ "mcpServers": { "db": entry(&other, json!({})) }, "projects": projects });
    let warnings = init_from(&gate, ".claude.json", &config).succeeds().stderr;
    assert_contains(&warnings, "left out billing: it belongs to the project /elsewhere");
    assert_contains(&warnings, "left out db: another server of that name takes its place");
    assert_eq!((own.child_environments().len(), other.child_environments().len()), (1, 0));

    std::fs::remove_file(gate.path("trainstop.yaml")).unwrap();
    let before = gate.read(".claude.json");
    gate.cli(&["init", "--from", ".claude.json", "--update-client"]).fails(1, "would then run with no gate");
    assert_eq!(gate.read(".claude.json"), before);
}

#[test]
fn an_entry_that_cannot_be_carried_over_is_named_and_stops_no_other() {
    let (mock, gate) = (notes(Flavour::ModernHttp), Gate::without_policy());
    let url = mock.entry()["url"].clone();
    let servers = json!({
        "caller": { "url": url },
        "helped": { "url": url, "headersHelper": "./token" },
        "socket": { "type": "ws", "url": url },
        "ftp": { "url": "ftp://127.0.0.1/" },
        "odd_header": { "url": url, "headers": { "a b": "c" } },
        "unset": { "command": "server", "env": { "KEY": "${NOT_SET}" } },
        "editors": { "command": "${config:python.path}" },
        "homeless": { "command": "server", "cwd": "gone" },
        "empty": { "command": [] },
        "text": "server",
    });
    let warnings = init_from(&gate, "client.json", &json!({ "mcpServers": servers })).succeeds().stderr;
    assert_eq!(warnings.matches("left out").count(), 9, "{warnings}");
    agent_of(&gate).call("get_note", ticket("T-1")).is("completed", "auto_allowed");

    let gate = Gate::without_policy();
    gate.write("config.toml", "[mcp_servers.a]\nenv = { KEY = plainwords }\n");
    assert!(!gate.cli(&["init", "--from", "config.toml"]).fails(1, "on line 2").stderr.contains("plainwords"));
}
