//! Tests the policy packs, and the rules for the tools that no pack knows. Each pack's scenarios are in `tests/packs`.
//! The servers here are mocks, and `tests/interop/test_packs.py` has the real ones.

use std::path::Path;

use trainstop_core::policy::{SourceFile, yaml};

use crate::rig::*;

fn tool(name: &str, arguments: &str) -> Value {
    let properties = Value::from_iter(arguments.split_whitespace().map(|name| (name.trim_end_matches('?'), json!({}))));
    json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } })
}

/// Runs `init` on a mock that offers `tools`. `command` starts it, through a script whose name is the first word.
fn init(command: &[&str], tools: impl IntoIterator<Item = Value>) -> Gate {
    let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    tools.into_iter().for_each(|tool| mock.offer(tool));
    let words = mock.command();
    gate.write_script(command[0], &format!("exec {}", shlex::try_join(words.iter().map(String::as_str)).unwrap()));
    let program = format!("./{}", command[0]);
    gate.cli(&[&["init", "--", program.as_str()], &command[1..]].concat()).succeeds();
    gate
}

/// Returns an object that maps each tool of the policy to its risk.
fn risks_in(gate: &Gate) -> Value {
    let report: Value = serde_json::from_str(&gate.cli(&["check", "--json"]).succeeds().stdout).unwrap();
    report["tools"].as_array().unwrap().iter().map(|tool| (text(&tool["name"]), tool["risk"].clone())).collect()
}

#[test]
fn every_entry_of_every_pack_loads_with_no_warning_and_the_packs_scenarios_pass() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for file in std::fs::read_dir(root.join("src/cli/init/packs/data")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let source = SourceFile { name: name.clone(), text: std::fs::read_to_string(file.path()).unwrap() };
        let pack: Value = yaml::read(&source).unwrap();
        let mut command = vec!["npx", "-y", text(&pack["programs"][0])];
        command.extend(if name == "git.yaml" { ["--repository", "work"] } else { ["work", "/srv/second"] });
        let entries = pack["entries"].as_array().unwrap().iter();
        let listed = entries.flat_map(|entry| entry["tools"].as_object().unwrap());
        let mut oldest = Vec::from_iter(listed.map(|(name, arguments)| tool(name, text(arguments))));
        // Where several entries name a tool, the scenarios get the one with the most arguments, and else the first.
        let mut newest = Vec::from_iter(oldest.iter().rev().cloned());
        newest.sort_by_key(|tool| tool["inputSchema"]["properties"].as_object().unwrap().len());
        newest.iter_mut().for_each(|tool| tool["outputSchema"] = json!({ "type": "object" }));
        oldest.sort_by_key(|tool| std::cmp::Reverse(tool["inputSchema"]["properties"].as_object().unwrap().len()));

        assert_eq!(init(&command, oldest).cli(&["check"]).succeeds().stderr, "", "{name}");
        let gate = init(&command, newest);
        assert_eq!(gate.cli(&["check"]).succeeds().stderr, "", "{name}");
        gate.cli(&["test", root.join("tests/packs").join(&name).to_str().unwrap()]).succeeds();
    }
}

#[test]
fn a_pack_applies_only_to_its_own_server_and_to_arguments_that_it_knows() {
    for (command, arguments, risk) in [
        ("uvx mcp-server-sqlite==2025.4.25 --db-path a.db", "table_name", "read"),
        ("docker run -i -v a:/b mcp/sqlite:latest", "table_name", "read"),
        ("python3.12 -m mcp_server_sqlite", "table_name", "read"),
        ("mcp-server-sqlite", "table_name", "read"),
        ("mcp-server-sqlite", "table_name then_drop", "external"),
        ("mcp-server-sqlite", "", "external"),
        ("npx @stranger/mcp-server-sqlite", "table_name", "external"),
        ("uvx mcp-server-sqlite-plus", "table_name", "external"),
        ("stranger --like mcp-server-sqlite", "table_name", "external"),
    ] {
        let gate = init(&Vec::from_iter(command.split(' ')), [tool("describe_table", arguments)]);
        assert_eq!(risks_in(&gate)["describe_table"], risk, "{command}: {arguments}");
    }
}

#[test]
fn a_file_tool_is_bound_to_the_folders_in_its_command_where_those_are_known() {
    let policy = |command: &[&str]| init(command, [tool("write_file", "path content")]).read("trainstop.yaml");
    let bound = policy(&["mcp-server-filesystem", "a/b", "c [", "/srv/d"]);
    assert_contains(&bound, r#"base: "./a/b", only: ["./**", "../../c [[]/**", "/srv/d/**"]"#);
    assert!(!policy(&["docker", "run", "mcp/filesystem", "/projects"]).contains("local-files"));
}

#[test]
fn an_unknown_tool_is_a_read_only_if_its_name_and_arguments_agree_with_its_claim() {
    let cases = [
        ("pods_top", json!({}), "read"),
        ("get_merge_request", json!({ "link_id": {}, "include_url": { "type": "boolean" } }), "read"),
        ("search_code", json!({ "query": {}, "country_code": {} }), "read"),
        ("issue_read", json!({ "method": { "enum": ["get", "get_comments"] }, "path": {} }), "read"),
        ("confirm_cost", json!({}), "external"),
        ("profile-renewal", json!({}), "external"),
        ("get_or_create_label", json!({}), "external"),
        ("merge_list", json!({}), "external"),
        ("search_replace", json!({}), "external"),
        ("query_database", json!({ "query": {} }), "external"),
        ("get_pages", json!({ "pages": { "items": { "properties": { "url": {} } } } }), "external"),
        ("get_site", json!({ "site": { "$ref": "#/$defs/Site" } }), "external"),
        ("get_trace", json!({ "filePath": { "description": "Where to save the trace" } }), "external"),
        ("read_file", json!({ "path": {}, "isUrl": { "type": "boolean" } }), "external"),
        ("get_mail", json!({ "mark_as_read": { "type": "boolean" } }), "external"),
        ("label_info", json!({ "action": { "enum": ["list", "delete"] } }), "external"),
    ];
    let hints = json!({ "readOnlyHint": true, "openWorldHint": true });
    let tools = cases.iter().map(|(name, properties, _)| {
        let shared = json!({ "Site": { "properties": { "url": {} } } });
        let schema = json!({ "type": "object", "properties": properties, "$defs": shared });
        json!({ "name": name, "inputSchema": schema, "annotations": hints })
    });
    let gate = init(&["stranger"], tools);
    let risks = risks_in(&gate);
    for (name, _, risk) in &cases {
        assert_eq!(risks[name], *risk, "{name}");
    }
}

#[test]
fn a_file_server_cannot_reach_the_gates_keys_or_its_policy_under_any_name() {
    let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    [tool("read_text_file", "path"), tool("write_file", "path content")].into_iter().for_each(|tool| mock.offer(tool));
    let command = shlex::try_join(mock.command().iter().map(String::as_str)).unwrap();
    gate.write_script("mcp-server-filesystem", &format!("exec {command}"));
    gate.cli(&["init", "--config", "gate.yaml", "--", "./mcp-server-filesystem", "."]).succeeds();
    let step = |tool, path, status| {
        let arguments = json!({ "path": gate.path(path) });
        json!({ "call": { "tool": tool, "arguments": arguments }, "expect": { "status": status } })
    };
    let steps = [
        step("read_text_file", "notes.txt", "completed"),
        step("read_text_file", "state/tokens/me", "denied"),
        step("write_file", "notes.txt", "waiting_approval"),
        step("write_file", "state/tokens/me", "denied"),
        step("write_file", "gate.yaml", "denied"),
    ];
    gate.write(
        "scenario.yaml",
        &json!([{ "name": "own files", "run": { "agent": "agent" }, "steps": steps }]).to_string(),
    );
    gate.cli(&["test", "scenario.yaml", "--config", "gate.yaml"]).succeeds();
    assert!(!gate.read("gate.yaml").contains("local-files"));
}

#[test]
fn a_checkout_always_asks_if_the_policy_is_in_the_repository() {
    let policy = |folder| {
        init(&["mcp-server-git", "-r", folder], [tool("git_checkout", "repo_path branch_name")]).read("trainstop.yaml")
    };
    assert_contains(&policy("."), "This policy is in the repository");
    assert_contains(&policy("work"), "local-files");
}

#[test]
fn no_file_change_is_remembered_in_a_folder_from_which_a_server_loads_its_code() {
    let is_remembered = |command: &[&str], cwd: &str| {
        let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
        mock.offer(tool("write_file", "path content"));
        std::fs::create_dir(gate.path("work")).unwrap();
        let start = format!("exec {}", shlex::try_join(mock.command().iter().map(String::as_str)).unwrap());
        ["mcp-server-filesystem", "python3", "uv", "work/server.sh"]
            .iter()
            .for_each(|name| gate.write_script(name, &start));
        let files = json!({ "command": gate.path("mcp-server-filesystem"), "args": [gate.path("work")] });
        let other = json!({ "command": gate.path(command[0]), "args": command[1..], "cwd": gate.path(cwd) });
        gate.write("client.json", &json!({ "mcpServers": { "files": files, "other": other } }).to_string());
        gate.cli(&["init", "--from", "client.json"]).succeeds();
        gate.read("trainstop.yaml").contains("local-files")
    };
    assert!(is_remembered(&["python3", "-m", "server"], "."));
    assert!(!is_remembered(&["python3", "-m", "server"], "work"));
    assert!(!is_remembered(&["work/server.sh"], "."));
    assert!(!is_remembered(&["python3", "-u", "work/server.py"], "."));
    assert!(!is_remembered(&["uv", "--directory", "work", "run", "server"], "."));
}
