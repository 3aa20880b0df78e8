//! Tests a project that an earlier version of `init` gave a gate of its own. It works as before until it is upgraded.

use super::user::{POLICY, User};
use crate::rig::*;

const CLAUDE: &str = ".claude/settings.local.json";

fn earlier_policy() -> String {
    let last_path = "          - \"!./**/.git\"\n";
    let own_files = ["trainstop.yaml", "trainstop.lock", "state"].map(|name| format!("          - \"!./{name}\"\n"));
    let template = include_str!("../../../src/cli/init/coding/earlier_policy.yaml");
    template.replace(last_path, &(last_path.to_owned() + &own_files.concat()))
}

/// Starts the gate of such a project. It refuses a held call immediately instead of waiting for a reviewer.
fn project() -> Gate {
    let gate = Gate::stopped(&earlier_policy().replace("hold_seconds: 120", "hold_seconds: 0"));
    gate.write("state/tokens/hook", &gate.cli(&["token", "create", "hook"]).succeeds().stdout);
    gate.serve();
    gate
}

/// Returns a user whose project has this policy, and hooks for Claude Code beside one setting of the user's own.
fn user_with_project(policy: &str) -> User {
    let user = User::new();
    let command = format!("/bin/trainstop hook claude-code --token-file {} || exit 2", user.full("old/tokens/hook"));
    let hooks = json!({ "PreToolUse": [{ "hooks": [{ "type": "command", "command": command }] }] });
    user.write(&format!("app/{CLAUDE}"), &json!({ "model": "mine", "hooks": hooks }).to_string());
    user.write("app/trainstop.yaml", &policy.replace("          - \"!./state\"\n", ""));
    user
}

#[test]
fn an_upgrade_takes_out_the_hooks_and_the_service_and_keeps_the_denials() {
    let policy = earlier_policy()
        .replace("never: [", "never: [terraform destroy, ")
        .replace("kind: path\n", "kind: path\n        never: [./vault]\n")
        .replace("basename, ", "basename, bazel, ")
        .replace("unlisted: hold", "unlisted: deny");
    let user = user_with_project(&policy);
    let unit = format!("trainstop-{:.12}.service", trainstop_core::Digest::of(user.full("old")).to_string());
    user.write(&format!("home/.config/systemd/user/{unit}"), "[Service]\n");
    user.write_script("home/.local/bin/systemctl", r#"echo "$@" >> "$HOME/calls""#);
    let said = user.run(&["init", "claude-code"]).succeeds().stdout;

    assert_eq!(user.json(&format!("app/{CLAUDE}")), json!({ "model": "mine" }));
    assert_eq!(user.read("home/calls"), format!("--user disable --now {unit}\n--user daemon-reload\n"));
    assert!(!user.path(&format!("home/.config/systemd/user/{unit}")).exists());
    assert_contains(&said, "no longer apply:\n  agents.coder.unlisted: you set it to \"deny\"\n");
    assert_contains(&said, "command.allow: you added \"bazel\"\n\n");
    assert_eq!(user.outcome("Monitor", json!({ "command": "terraform destroy" })), "denied");
    assert_eq!(user.outcome("Write", json!({ "file_path": user.full("app/vault/key") })), "denied");
}

#[test]
fn an_unedited_policy_has_nothing_to_carry_over() {
    let user = user_with_project(&earlier_policy());
    let said = user.run(&["init", "claude-code"]).succeeds().stdout;
    assert!(!said.contains("NOT carried") && !said.contains("Keep denying"), "{said}");
    assert!(user.path(POLICY).exists() && user.path("app/trainstop.yaml").exists());
}

fn hook_outcome(gate: &Gate, event: &Value) -> &'static str {
    let hook = gate.cli(&["hook", "codex", "--token-file", "state/tokens/hook"]).with_stdin(&event.to_string());
    match hook.run().decision() {
        (decision, _) if decision == "pass" => "runs",
        (_, reason) if reason.contains("waiting for a person") => "waits",
        _ => "denied",
    }
}

#[track_caller]
fn assert_hook_outcomes(gate: &Gate, event: impl Fn(&str) -> Value, groups: &[(&str, &[&str])]) {
    let cases = groups.iter().flat_map(|(expected, values)| values.iter().map(move |value| (*expected, *value)));
    let wrong = Vec::from_iter(cases.filter(|(expected, value)| hook_outcome(gate, &event(value)) != *expected));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn reading_building_and_testing_run_unasked_and_other_commands_wait() {
    let gate = project();
    let ordinary = [
        "ls -la && cat README.md | head -40",
        "rg -n 'fn main' --glob '*.rs' src",
        "grep -rn \"TODO\\|FIXME\" . | sort | uniq -c | sort -rn",
        "find . -name '*.py' -not -path './.venv/*' | wc -l",
        "nl -ba src/main.rs | sed -n '1,120p'",
        "printf '%s\\n' ---; test -f Cargo.toml && pwd",
        "git status --short; git diff HEAD~1 --stat; git log --oneline -5",
        "git add -A && git commit -m 'Fix the parser'",
        "cd api && cargo test --workspace 2>&1 | tail -20",
        "npm run build && npm test -- --watch=false",
        "python3 -m pytest -q tests/test_a.py::test_b",
        "go test -count=1 -cover -short -timeout 60s ./...",
        "git commit -m \"$(cat <<'EOF'\nfix(parser): don't drop `a`\n\nIt did (twice).\nEOF\n)\" && git status",
        "git --no-pager log -3; git -C api status; git stash list; git branch -vv; git merge-base main HEAD",
        "git checkout -b topic",
        "[ -f a ] && git ls-files | xargs wc -l",
        "make test",
    ];
    let others = [
        "git push",
        "git branch -D main",
        "git checkout -- trainstop.yaml",
        "git diff --output=trainstop.yaml",
        "rm -r src",
        "curl https://x.example",
        "npm install left-pad",
        "npm run deploy",
        "make test deploy",
        "cargo publish",
        "python3 -c 'print(1)'",
        "echo > trainstop.yaml",
        "sed -i d trainstop.yaml",
        "sort -o trainstop.yaml a",
        "uniq a trainstop.yaml",
        "find .claude -delete",
        "rg --pre sh a",
        "git blame --output=trainstop.yaml a",
        "git commit --no-verify -m a",
        "go test -o trainstop.yaml",
        "go test -coverprofile=trainstop.yaml",
        "pytest --junitxml=trainstop.yaml",
        "pytest --pastebin=all",
        "ruff check -o trainstop.yaml",
        "mypy --install-types",
        "tsc --outFile trainstop.yaml a.ts",
        "dotnet build -t:Publish",
    ];
    let own_review = ["trainstop token create me", "sh -c 'trainstop invite me'"];
    let bash = |command: &str| gate.tool_use("Bash", json!({ "command": command }));
    assert_hook_outcomes(&gate, bash, &[("runs", &ordinary), ("waits", &others), ("denied", &own_review)]);

    let mut elsewhere = gate.tool_use("Bash", json!({ "command": "make", "cwd": gate.path("") }));
    elsewhere["cwd"] = "/usr".into();
    assert_eq!(hook_outcome(&gate, &elsewhere), "waits");
    assert_hook_outcomes(
        &gate,
        |tool| gate.tool_use(tool, json!({})),
        &[("runs", &["Read", "Grep"]), ("waits", &["WebFetch", "Bash", "Write", "NotebookEdit"])],
    );
}

#[test]
fn a_line_that_could_change_to_a_folder_outside_the_project_waits() {
    let gate = project();
    std::os::unix::fs::symlink("/usr", gate.path("link")).unwrap();
    let from_the_root = format!("cd '{}' && make", gate.path("api").display());
    let inside = [
        &from_the_root,
        "cd api; make",
        "cd api && make | tail && cd ../web && make && cd ..",
        "cd api && (cd ../web && make)",
        "echo cd ..",
    ];
    let outside = [
        "cd ../other && git add -A && git commit -m a",
        "cd /usr && make",
        "cd link && make",
        "cd api && cd ../.. && make",
        "cd && make",
        "cd - && make",
        "cd ~/other && make",
        "cd $OLDPWD && make",
        "cd api; cd ..; make",
        "(cd api) && cd .. && make",
        "cd api || cd .. && make",
        "ls || cd api && cd .. && make",
        "! cd api && cd .. && make",
        "ls | cd api && cd .. && make",
        "cd api/src && while cd ..; do make; done",
    ];
    let bash = |command: &str| gate.tool_use("Bash", json!({ "command": command, "cd": ["."] }));
    assert_hook_outcomes(&gate, bash, &[("runs", &inside), ("waits", &outside)]);
}

#[test]
fn an_edit_runs_unasked_unless_it_is_outside_the_project_or_to_the_gates_own_files() {
    let gate = project();
    std::os::unix::fs::symlink("trainstop.yaml", gate.path("link.txt")).unwrap();
    let inside = ["src/main.rs", ".gitignore", "docs/trainstop.yaml.md"];
    let guarded = [
        "trainstop.yaml",
        "Trainstop.YAML",
        "src/../trainstop.yaml",
        "link.txt",
        "trainstop.lock",
        CLAUDE,
        ".codex/hooks.json",
        ".mcp.json",
        "api/.claude/settings.json",
        "api/.codex/config.toml",
        "api/.mcp.json",
        ".git/config",
        "state/tokens/hook",
        "../elsewhere",
    ];
    let groups = [("runs", &inside[..]), ("waits", &guarded)];
    for (tool, argument) in [("Edit", "file_path"), ("Write", "file_path"), ("NotebookEdit", "notebook_path")] {
        assert_hook_outcomes(&gate, |name| gate.tool_use(tool, json!({ argument: gate.path(name) })), &groups);
    }
    let patch = |headings: String| {
        let text = format!("*** Begin Patch\n*** Add File: a\n+a\n{headings}\n*** End Patch");
        gate.tool_use("apply_patch", json!({ "command": text, "paths": ["a"] }))
    };
    for heading in ["*** Update File:", "  *** Delete File:", "*** Update File: b\n*** Move to:"] {
        assert_hook_outcomes(&gate, |name| patch(format!("{heading} {name}")), &groups);
    }
    assert_hook_outcomes(&gate, |name| patch(format!("*** Add File: {name}")), &[("denied", &["~/a", " /a"])]);
    let mut from_inside = patch(String::new());
    from_inside["cwd"] = json!(gate.path(".codex"));
    assert_eq!(hook_outcome(&gate, &from_inside), "waits");
}
