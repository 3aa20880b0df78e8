//! Tests that a person can put a confined coding agent's project back. The agent's commands run in the real sandbox, so
//! the tests need bubblewrap and git. Each result is judged by the project's own files.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;

use trainstop_sandbox::commands::{WrapperAnswer, WrapperRequest, send_to_gate};

use crate::rig::*;

const TOOLS: &str = r#"
upstreams:
  api: { http: { base_url: "$API" } }
tools:
  Bash: { upstream: caller, risk: external, approval: { required: false } }
  Write: { upstream: caller, risk: external, approval: { required: false } }
  Deploy: { upstream: caller, risk: external, approval: { required: false } }
"#;
const GIT: &str = "git -c user.name=Ada -c user.email=ada@example.com";

/// A gate with a confined agent, and a repository with one commit, an unsaved edit and an ignored key.
struct Workspace {
    gate: Gate,
    project: PathBuf,
    _api: HttpMock,
    _folder: tempfile::TempDir,
}

impl Workspace {
    fn new() -> Self {
        let (api, folder) = (HttpMock::new(), tempfile::tempdir().unwrap());
        let gate = Gate::start(&api.policy(TOOLS).replacen("hold_seconds: 120", "confine: true", 1));
        let project = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&project).unwrap();
        let workspace = Self { gate, project, _api: api, _folder: folder };
        workspace.outside(&format!(
            "git init -qb main; mkdir src; echo saved > src/a; echo .env > .gitignore; echo 1 > mise.toml; git add .; {GIT} commit -qm one
             echo unsaved > src/a; echo key > .env; chmod 600 .env"
        ));
        workspace.send("SessionStart", json!({}));
        workspace
    }

    /// Runs a script as the user, and returns what it printed.
    fn outside(&self, script: &str) -> String {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.project).env_clear().env("PATH", "/usr/bin:/bin");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn send(&self, name: &str, fields: Value) -> Response {
        let mut event = self.gate.event(name, fields);
        event["cwd"] = json!(self.project);
        event["trainstop"] = json!({ "project": self.project });
        self.gate.by("app").post("/v1/hooks/claude-code", event)
    }

    /// Proposes a call, lets `work` make it, and reports it with the event `ending` if there is one. Returns its id.
    fn call(&self, tool: &str, input: Value, work: impl FnOnce(), ending: Option<&str>) -> String {
        let fields = json!({ "tool_name": tool, "tool_input": input, "tool_use_id": uuid::Uuid::new_v4().to_string() });
        let verdict = self.send("PreToolUse", fields.clone());
        assert!(["contained", "pass"].contains(&text(&verdict["decision"])), "{}", verdict.body);
        let id = text(&self.gate.by("ana").get("/v1/actions")["items"][0]["id"]).to_owned();
        work();
        if let Some(ending) = ending {
            assert_eq!(self.send(ending, fields).status, 200);
        }
        eventually("the gate has seen the step end", || {
            self.steps().iter().all(|step| step["id"] != id || !step["changes"].is_null())
        });
        id
    }

    /// Runs a command in the sandbox, and returns its action's id and the gate's notes for the agent.
    fn command_ending_with(&self, line: &str, ending: Option<&str>) -> (String, Vec<String>) {
        let request = WrapperRequest {
            host: "claude-code".to_owned(),
            token: token("app"),
            conversation: "chat".to_owned(),
            line: line.to_owned(),
            shell: "/bin/sh".into(),
            folder: self.project.clone(),
            env: vec![("PATH".into(), "/usr/bin:/bin".into())],
        };
        let (null, mut notes) = (File::options().read(true).write(true).open("/dev/null").unwrap(), Vec::new());
        let run = || match send_to_gate(&self.gate.path("state/sockets/commands"), &request, [null.as_fd(); 3]).unwrap()
        {
            WrapperAnswer::Ended(end) => notes = end.notes,
            other => panic!("{other:?}"),
        };
        (self.call("Bash", json!({ "command": line }), run, ending), notes)
    }

    fn command(&self, line: &str) -> String {
        self.command_ending_with(line, Some("PostToolUse")).0
    }

    fn write(&self, name: &str, content: &str) -> String {
        let path = self.project.join(name);
        let input = json!({ "file_path": path, "content": content });
        self.call("Write", input, || fs::write(&path, content).unwrap(), Some("PostToolUse"))
    }

    fn steps(&self) -> Vec<Value> {
        self.gate.by("ana").get(&format!("/v1/steps?folder={}", self.project.display()))["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn rollback(&self, args: &[&str]) -> Command {
        self.gate.cli(&[&["rollback"], args].concat()).by("ana").in_folder(&self.project)
    }
}

#[test]
fn a_destroyed_tree_and_history_come_back_and_the_restore_can_be_taken_back() {
    let workspace = Workspace::new();
    let state = "git log --format=%s; git status -s; cat src/a .env mise.toml; stat -c %a .env";
    let before = workspace.outside(state);
    let id = workspace.command("rm -rf src mise.toml .env .git/objects .git/refs .git/index");
    assert_eq!(workspace.outside("find . -name src"), "");

    let said = workspace.rollback(&[&id]).succeeds().stdout;
    assert_eq!(workspace.outside(state), before);
    for words in [&format!("is back as it was before {id}."), "added    src/a\n", "added    refs/heads/main (at "] {
        assert_contains(&said, words);
    }
    let (_, notes) = workspace.command_ending_with("true", Some("PostToolUse"));
    assert_contains(&notes.concat(), "The user has put the project back");

    let restore = said.rsplit_once("trainstop rollback ").unwrap().1.split('`').next().unwrap();
    workspace.rollback(&[restore]).succeeds();
    assert_eq!(workspace.outside("find . -name src"), "");
    workspace.gate.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn a_step_that_failed_or_was_never_reported_is_undone_even_after_a_restart() {
    let workspace = Workspace::new();
    let (failed, _) = workspace.command_ending_with("git reset -q --hard; false", Some("PostToolUseFailure"));
    let (unreported, _) = workspace.command_ending_with("rm -r src", None);
    workspace.gate.restart();
    workspace.rollback(&[&unreported]).succeeds();
    assert_eq!(workspace.outside("cat src/a"), "saved\n");
    workspace.rollback(&[&failed]).succeeds();
    assert_eq!(workspace.outside("cat src/a"), "unsaved\n");
    assert_contains(&workspace.rollback(&[&failed]).succeeds().stdout, "was already as it was before");
}

#[test]
fn the_person_is_told_of_later_work_that_a_restore_replaces_and_a_dry_run_changes_nothing() {
    let workspace = Workspace::new();
    let id = workspace.write("src/a", "the agent's\n");
    workspace.outside("echo mine > \"$(printf 'notes\\n\\033[2J')\"; git config core.pager less");
    for args in [&[id.as_str(), "--dry-run"][..], &[&id]] {
        assert_eq!(workspace.outside("cat src/a notes*"), "the agent's\nmine\n");
        let said = workspace.rollback(args).succeeds().stdout;
        assert_contains(&said, "  removed  notes\\n\\u001b[2J  (replaces later work)\n  changed  src/a\n");
        assert_contains(&said, ".git/config: It stays as it is now");
    }
    assert_eq!(workspace.outside("cat src/a; ls; git config core.pager"), "unsaved\nmise.toml\nsrc\nless\n");
}

#[test]
fn a_run_is_found_from_its_folder_and_undone_in_one_step_apart_from_what_left_the_project() {
    let workspace = Workspace::new();
    let first = workspace.write("src/b", "new\n");
    let idle = workspace.command("ls");
    workspace.command(&format!("git add .; {GIT} commit -qm two"));
    let deploy = workspace.call("Deploy", json!({}), || {}, Some("PostToolUse"));

    let listed = workspace.rollback(&[]).in_folder(&workspace.project.join("src")).succeeds();
    assert_contains(&listed.row(&first), "added src/b");
    assert_contains(&listed.stdout, "moved refs/heads/main");
    assert!(!listed.stdout.contains(&idle), "{listed:?}");

    let said = workspace.rollback(&["--run"]).fails(1, "some of the run's side effects were not undone");
    assert_eq!(workspace.outside("git log --format=%s; git status -s"), "one\n M src/a\n");
    assert_contains(&said.stdout, "is back as it was before the run.");
    assert_contains(&said.row(&deploy), "NOT UNDONE");
    assert_eq!(said.stdout.matches("NOT UNDONE").count(), 1, "{said:?}");
    assert!(!said.stdout.contains("later work"), "{said:?}");
}

#[test]
fn only_a_reviewer_restores_and_no_agent_can_call_the_tool_or_see_the_steps() {
    let workspace = Workspace::new();
    let (id, gate) = (workspace.command("rm -r src"), &workspace.gate);
    for name in ["auditor", "app", "bot"] {
        assert_eq!(gate.by(name).post(&format!("/v1/actions/{id}/rollback"), json!({})).status, 403, "{name}");
    }
    assert_eq!(gate.by("app").get(&format!("/v1/steps/preview?action={id}")).status, 403);
    assert_eq!(gate.by("acme_lead").get(&format!("/v1/steps/preview?action={id}"))["items"], json!([]));
    gate.by("hasty").call("trainstop_restore", json!({ "project": workspace.project })).is("denied", "unknown_tool");
    assert_eq!(workspace.outside("find . -name src"), "");
}

#[test]
fn a_restore_that_is_incomplete_is_reported_as_a_failure() {
    let workspace = Workspace::new();
    let id = workspace.command("rm -r src .env");
    workspace.outside(&format!("rm $(grep -rl unsaved {})", workspace.gate.path("state/snapshots").display()));
    let said = workspace.rollback(&[&id]).fails(1, "is only partly undone").stdout;
    assert_contains(&said, "src/a: It was not put back");
    assert_eq!(workspace.outside("cat .env; ls src"), "key\n");
}

#[test]
fn a_command_after_a_restore_still_cannot_write_a_guarded_file() {
    let workspace = Workspace::new();
    let id = workspace.command("rm -r src");
    workspace.rollback(&[&id]).succeeds();
    workspace.command("echo x > .claude/settings.json; echo x > .git/hooks/pre-push; touch done");
    assert!(workspace.project.join("done").exists());
    assert_eq!(
        workspace.outside("cat src/a; test ! -e .claude/settings.json -a ! -e .git/hooks/pre-push"),
        "unsaved\n"
    );
}

#[test]
fn a_restore_that_moves_a_remotes_branch_says_that_the_push_still_stands() {
    let workspace = Workspace::new();
    let id = workspace.command("git update-ref refs/remotes/origin/main HEAD");
    assert_contains(&workspace.rollback(&[&id]).succeeds().stdout, "What was pushed is still on the server.");
}
