//! Tests `trainstop init claude-code` and `trainstop init codex`. Ordinary work must run without approval, and the
//! user's existing settings must be kept.

#![cfg(target_os = "linux")]

mod earlier_setup;
mod findings;
mod on_demand;
mod questions;
mod user;

use self::user::{CLAUDE, CODEX, POLICY, User};
use crate::rig::*;

#[test]
fn a_write_that_waits_has_a_preview_unless_its_file_holds_a_secret() {
    let user = User::with_gate();
    let write = |name: &str| user.outcome("Write", json!({ "file_path": user.full(name), "content": "New" }));
    let ask = |name: &str, content: &str| {
        user.write(name, content);
        assert_eq!(write(name), "waits");
        let waiting = user.run(&["inbox", "--json"]).succeeds().json();
        let id = text(&waiting["items"][0]["id"]).to_owned();
        let shown = user.run(&["show", &id, "--json"]).succeeds().json();
        user.run(&["approve", &id]).with_stdin("y\n").succeeds();
        shown["preview"].clone()
    };
    assert_eq!(ask("notes/plan.md", "Old"), json!({ "kind": "text", "text": "Old" }));
    user.write("notes/plan.md", "Changed");
    assert_eq!(write("notes/plan.md"), "denied");
    assert_eq!(ask("notes/other.md", "Old")["text"], "Old");
    assert_eq!(write("notes/other.md"), "runs");
    let credentials = format!("aws_secret_access_key = {}", "Ab3x".repeat(10));
    assert_eq!(ask("home/.aws/credentials", &credentials)["kind"], "unavailable");
    assert_eq!(write("home/.aws/credentials"), "runs");
}

#[test]
fn work_inside_the_project_runs_unasked_and_what_leaves_it_waits() {
    let user = User::with_gate();
    let (file, outside) = (user.full("app/README.md"), user.full("notes/plan.md"));
    let patch = |path: &str| json!({ "command": format!("*** Begin Patch\n*** Add File: {path}\n+a\n*** End Patch") });
    let skill = "home/.agents/skills/review/SKILL.md";
    user.write(skill, "");
    let cases = [
        ("runs", "Bash", json!({ "command": "rm -r src; for a in $(ls); do ./$a > out; done" })),
        ("runs", "Monitor", json!({ "command": "tail -f out" })),
        ("runs", "Write", json!({ "file_path": file, "content": format!("ghp_{}", "Ab3".repeat(12)) })),
        ("runs", "Write", json!({ "file_path": "/tmp/scratch.py", "content": "" })),
        ("runs", "NotebookEdit", json!({ "notebook_path": user.full("app/a.ipynb") })),
        ("runs", "apply_patch", patch("src/a.rs")),
        ("runs", "Read", json!({ "file_path": file })),
        ("runs", "Grep", json!({ "pattern": "a" })),
        ("runs", "WebSearch", json!({ "query": "a" })),
        ("runs", "Agent", json!({ "isolation": "worktree" })),
        ("runs", "EnterWorktree", json!({ "name": "topic" })),
        ("runs", "Read", json!({ "file_path": user.full(skill) })),
        ("runs", "WebFetch", json!({ "url": "https://code.claude.com/docs/en/hooks" })),
        ("waits", "Write", json!({ "file_path": user.full(skill) })),
        ("waits", "WebFetch", json!({ "url": "https://someone.github.com.example/" })),
        ("waits", "Agent", json!({ "isolation": "remote" })),
        ("waits", "Workflow", json!({ "scriptPath": outside })),
        ("waits", "Write", json!({ "file_path": user.full("app/.claude/settings.json") })),
        ("waits", "Write", json!({ "file_path": user.full(POLICY) })),
        ("waits", "Read", json!({ "file_path": user.full("home/.ssh/id_ed25519") })),
        ("waits", "WebFetch", json!({ "url": "https://a.example/" })),
        ("waits", "CronCreate", json!({})),
        ("denied", "Read", json!({ "file_path": user.in_state("tokens/me") })),
        ("denied", "Monitor", json!({ "command": "trainstop token create me" })),
    ];
    let wrong =
        Vec::from_iter(cases.iter().filter(|(expected, tool, input)| user.outcome(tool, input.clone()) != *expected));
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_contains(&user.read(POLICY), "\n  audit: { retain_days: 90 }\n");
}

#[test]
fn a_folder_outside_the_project_can_be_remembered_for_each_file_tool() {
    let user = User::with_gate();
    // The user's own folder will not do, because nothing below a dot-folder is remembered.
    let notes = tempfile::Builder::new().prefix("notes").tempdir().unwrap();
    for name in ["a.md", "b.md"] {
        std::fs::write(notes.path().join(name), "").unwrap();
    }
    for (tool, argument) in [("Read", "file_path"), ("Write", "file_path"), ("view_image", "path")] {
        let ask = |name: &str| user.outcome(tool, json!({ argument: notes.path().join(name) }));
        assert_eq!(ask("a.md"), "waits", "{tool}");
        let waiting = &user.run(&["inbox", "--json"]).succeeds().json()["items"][0];
        let (id, fingerprint) = (text(&waiting["id"]), text(&waiting["fingerprint"]));
        user.run(&["approve", id, "--fingerprint", fingerprint, "--remember", "days"]).succeeds();
        assert_eq!(ask("b.md"), "runs", "{tool}");
    }
}

#[test]
fn where_no_sandbox_works_commands_wait_and_no_token_can_vote() {
    let user = User::new();
    user.write_script("broken-bwrap", "echo 'no namespaces' >&2; exit 1");
    let init = || user.run(&["init", "claude-code"]).env("TRAINSTOP_BUBBLEWRAP", &user.full("broken-bwrap"));
    let said = init().succeeds().stdout;
    for part in ["NO SANDBOX WORKS HERE", "no namespaces", "/invite/"] {
        assert_contains(&said, part);
    }
    assert!(user.json(CLAUDE)["sandbox"].is_null());
    user.edit_policy("hold_seconds: 110", "hold_seconds: 0");
    assert_eq!(user.run(&["check"]).succeeds().stderr, "");
    user.run(&["inbox"]).fails(1, "Use the inbox at http://localhost:");
    for (command, expected) in [("pwd", "runs"), ("make test", "waits"), ("cat ~/.ssh/id_ed25519", "waits")] {
        assert_eq!(user.outcome("Bash", json!({ "command": command })), expected, "{command}");
    }

    user.run(&["init", "claude-code"]).succeeds();
    user.write("kept-token", &user.read(&user.in_state("tokens/me")));
    init().succeeds();
    let url = user.read(&user.in_state("address"));
    user.run(&["inbox", "--url", url.trim(), "--token-file", &user.full("kept-token")]).fails(1, "unauthenticated");
}

#[test]
fn the_users_settings_are_kept_and_remove_gives_back_their_very_bytes() {
    let user = User::new();
    let own = json!({ "matcher": "Bash", "hooks": [{ "type": "command", "command": "lint hook claude-code" }] });
    let replaced =
        r#""env": { "CLAUDE_CODE_SHELL_PREFIX": "log" }, "statusLine": { "command": "it's", "refreshInterval": 9 }"#;
    let before =
        format!("{{\n\t\"z\": 1.50,\n\t\"hooks\": {{ \"PreToolUse\": [{own}] }}, {replaced},\n\t\"a\": \"é\\n\"\n}}");
    let before = format!("\u{feff}{}", before.replace('\n', "\r\n"));
    user.write("home/dotfiles/claude.json", &before);
    std::fs::create_dir(user.path("home/.claude")).unwrap();
    std::os::unix::fs::symlink("../dotfiles/claude.json", user.path(CLAUDE)).unwrap();
    assert_contains(&user.run(&["init", "claude-code"]).succeeds().stdout, "REPLACES your CLAUDE_CODE_SHELL_PREFIX");

    let (after, policy) = (user.read("home/dotfiles/claude.json"), user.read(POLICY));
    assert!(after.starts_with("{\r\n\t\"z\": 1.50,\r\n\t\"hooks\"") && after.contains("\"a\": \"é\\n\""), "{after}");
    let groups = user.json(CLAUDE)["hooks"]["PreToolUse"].clone();
    assert_eq!((&groups[0], &groups[1]["hooks"][0]["onFailure"]), (&own, &json!("block")));
    assert_contains(&user.run(&["init", "claude-code"]).succeeds().stdout, "Nothing needs to change.");
    assert_eq!((user.read(CLAUDE), user.read(POLICY)), (after, policy));

    user.run(&["init", "claude-code", "--remove"]).succeeds();
    assert_eq!(user.read("home/dotfiles/claude.json"), before);
}

#[test]
fn remove_keeps_later_edits_and_stops_the_gate_with_the_last_host() {
    let user = User::with_gate();
    user.run(&["init", "codex"]).succeeds();
    let mut settings = user.json(CLAUDE);
    settings["env"]["MINE"] = "1".into();
    user.write(CLAUDE, &settings.to_string());
    user.run(&["init", "claude-code"]).succeeds();

    user.run(&["init", "claude-code", "--remove"]).succeeds();
    assert_eq!(user.json(CLAUDE), json!({ "env": { "MINE": "1" } }));
    assert!(user.gate_pid().is_some());
    user.run(&["init", "codex", "--remove"]).succeeds();
    assert_eq!(user.gate_pid(), None);
    for added in [CODEX, "home/.codex/rules/trainstop.rules", "home/.config/trainstop/codex-shell"] {
        assert!(!user.path(added).exists(), "{added}");
    }
    user.run(&["audit", "verify"]).succeeds();
    assert_contains(&user.run(&["init", "codex", "--remove"]).succeeds().stdout, "Nothing needs to change.");
}

#[test]
fn codexs_hook_asks_the_gate_and_refuses_if_the_program_is_gone() {
    let user = User::new();
    user.run(&["init", "codex"]).succeeds();
    let command = text(&user.json(CODEX)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]).to_owned();
    let exit_code = |command: &str| {
        user.write("event", &user.tool_use("update_plan", json!({})).to_string());
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", command]).env_clear().env("HOME", user.path("home")).current_dir(user.path("app"));
        shell.stdin(std::fs::File::open(user.path("event")).unwrap()).output().unwrap().status.code()
    };
    assert_eq!((exit_code(&command), exit_code(&format!("/gone{command}"))), (Some(0), Some(2)));
}

#[test]
fn init_warns_of_the_settings_that_turn_the_hooks_off() {
    let user = User::new();
    let warnings = || user.run(&["init", "claude-code"]).env("CLAUDE_CONFIG_DIR", &user.full("own")).succeeds().stderr;
    for file in ["own/settings.json", "app/.claude/settings.json", "app/.claude/settings.local.json"] {
        user.write(file, r#"{ "disableAllHooks": true }"#);
        assert_contains(&warnings(), &format!("{file} has `disableAllHooks`"));
        user.write(file, r#"{ "disableAllHooks": false }"#);
        assert_eq!(warnings(), "");
    }
}

#[test]
fn init_writes_nothing_where_it_would_lose_or_expose_something() {
    let user = User::new();
    user.run(&["init", "codex", "--config", "trainstop.yaml"]).fails(1, "is inside this project");
    user.run(&["init", "codex", "--state", "state"]).fails(1, "is inside this project");
    user.run(&["init", "codex", "--url", &user.url()]).fails(1, "is in use");
    for (text, cause) in
        [("{ // mine\n}", "not plain JSON"), (r#"{"a":1,"a":2}"#, "duplicate"), (r#"{"hooks":[]}"#, "no list")]
    {
        user.write(CLAUDE, text);
        user.run(&["init", "claude-code"]).fails(1, cause);
        assert_eq!((user.read(CLAUDE), user.read(POLICY)), (text.to_owned(), String::new()));
    }
    user.write(POLICY, &base_policy("tools: { Read: { upstream: caller, risk: read } }"));
    user.run(&["init", "codex"]).fails(1, "needs a host `hook`");
    assert!(!user.path("home/.codex").exists());
}

#[test]
fn the_service_serves_the_users_policy_and_goes_with_the_last_host() {
    let user = User::new();
    let init = |flag| user.run(&["init", "codex", flag, "--config", &user.full("home/100% $a.yaml")]);
    user.write_script("home/.local/bin/systemctl", "echo 'no user bus' >&2; exit 1");
    init("--service").fails(1, "no user bus");

    user.write_script("home/.local/bin/systemctl", r#"echo "$@" >> "$HOME/calls""#);
    let said = init("--service").succeeds().stdout;
    assert_contains(&said, "/invite/");
    let name = said.split_whitespace().find(|word| word.starts_with("trainstop-")).unwrap().trim_end_matches('.');
    assert_eq!(user.read("home/calls"), format!("--user daemon-reload\n--user enable {name}\n--user restart {name}\n"));
    let unit = format!("home/.config/systemd/user/{name}");
    assert_contains(
        &user.read(&unit),
        &format!(r#"serve "--config" "{}" "--state""#, user.full("home/100%% $$a.yaml")),
    );
    init("--remove").succeeds();
    assert!(!user.path(&unit).exists());
}
