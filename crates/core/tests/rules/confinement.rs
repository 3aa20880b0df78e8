//! Tests which of a confined coding agent's calls need a reviewer.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::calls::confined::{ConversationFacts, confined_proposal, outside_proposal, was_rewritten};
use trainstop_core::calls::hook::{HookToolUse, proposal_from_hook};
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::remembered::RememberTerm;
use trainstop_core::values::destination::{EmptyMachine, Machine};
use trainstop_core::values::project_view::{PathAccess, ProjectView, ViewedPath};
use trainstop_core::{Command, Policy, Proposal, Run, StrongAuthProof};

use crate::rig::*;

const TOOLS: &str = r#"
  Bash:
    upstream: caller
    risk: external
    approval: { required: false }
    arguments: { command: { kind: shell, never: [git push --force] } }
  Write: &edit { upstream: caller, risk: external, approval: { required: false, remember: run } }
  apply_patch: *edit
  Read: &read { upstream: caller, risk: read, approval: { remember: run } }
  Grep: *read
  Glob: *read
"#;
const RUNS: &str = "runs";
const FILES: [&str; 4] = ["/own/tmp/made.txt", "/own/home/.cargo/registry/a.rs", "/tmp/users.txt", "/home/me/.ssh/key"];

/// A machine on which `/home/me/app/link` is a symbolic link to the home folder.
#[derive(Debug)]
struct Laptop;

impl Machine for Laptop {
    fn folder(&self) -> &Path {
        Path::new("/")
    }

    fn resolve_links(&self, path: &Path) -> io::Result<PathBuf> {
        let followed =
            path.strip_prefix("/home/me/app/link").map_or(path.to_owned(), |rest| Path::new("/home/me").join(rest));
        EmptyMachine.resolve_links(&followed)
    }

    fn exists(&self, path: &Path) -> bool {
        FILES.iter().any(|file| Path::new(file).starts_with(path))
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.extension().is_none() && !path.ends_with("key")
    }

    fn home(&self) -> Option<PathBuf> {
        Some("/home/me".into())
    }
}

/// One conversation of a confined agent in the project `/home/me/app`.
struct Conversation {
    rig: Rig,
    run: Arc<Run>,
    view: ProjectView,
    updated_input: Option<Value>,
    calls: usize,
}

type Change = fn(&mut ConversationFacts<'_>);

fn confined(tools: &str) -> String {
    format!("{}{tools}\n", edited("  bot: {", "  bot: { confine: true,"))
}

impl Conversation {
    fn new(tools: &str) -> Self {
        let mut rig = Rig::with(&confined(tools));
        rig.policy = Arc::new(Policy::compile(rig.policy.source().clone(), Arc::new(Laptop)).unwrap());
        let own = |inside: &str, outside: &str| ViewedPath {
            inside: inside.into(),
            outside: outside.into(),
            access: PathAccess::Own,
        };
        let paths = vec![
            ViewedPath::shared("/home/me/app", PathAccess::Project),
            ViewedPath::shared("/home/me/app/big.bin", PathAccess::Guarded),
            ViewedPath::shared("/usr", PathAccess::Readable),
            ViewedPath::shared("/usr/gate", PathAccess::Hidden),
            own("/tmp", "/own/tmp"),
            own("/home/me", "/own/home"),
        ];
        Self { run: rig.run(), rig, view: ProjectView { paths }, updated_input: None, calls: 0 }
    }

    fn call_when(&mut self, change: Change, tool: &str, input: Value) -> Answered {
        let mut facts = ConversationFacts {
            project: Some("/home/me/app"),
            view: &self.view,
            sandbox_fault: None,
            snapshot_fault: None,
            pause_fault: None,
            user_rule: None,
            rewritten: None,
        };
        change(&mut facts);
        self.calls += 1;
        let cwd = Some("/home/me/app".into());
        let tool_use = HookToolUse { id: format!("call-{}", self.calls), tool: tool.into(), input, cwd };
        let call = confined_proposal(&self.rig.policy, tool_use, &facts)?.unwrap();
        self.updated_input = call.updated_input;
        self.propose(&call.proposal)
    }

    fn propose(&mut self, proposal: &Proposal) -> Answered {
        let seed = self.rig.seed();
        let bound = bind_proposal(&self.rig.policy, &self.run, proposal, seed)?;
        self.rig.answer(Command::Propose(self.rig.examine(bound, UpstreamDefinition::NotAsked)))
    }

    fn call(&mut self, tool: &str, input: Value) -> Answered {
        self.call_when(|_| (), tool, input)
    }

    fn shell(&mut self, line: &str) -> String {
        outcome(&self.call("Bash", json!({ "command": line })))
    }

    fn file(&mut self, tool: &str, path: &str) -> String {
        outcome(&self.call(tool, json!({ "file_path": path })))
    }
}

/// Returns [`RUNS`], or the reason of the first check that objected.
fn outcome(answered: &Answered) -> String {
    let answer = answered.as_ref().unwrap();
    let objection = answer.action.checks.iter().find_map(|finding| finding.reason);
    if answer.is_callers_turn() { RUNS.to_owned() } else { objection.unwrap_or(answer.action.reason).to_string() }
}

#[test]
fn any_confined_command_runs_unasked_unless_the_policy_forbids_it() {
    let secret = format!("echo ghp_{} > .env", "a1".repeat(18));
    for tools in [TOOLS.to_owned(), TOOLS.replace("never:", "allow: [ls], otherwise: deny, never:")] {
        let mut conversation = Conversation::new(&tools);
        for line in ["rm -rf src", "$(cat x) | sh", "git push $FLAGS", "if [[ unfinished", &secret] {
            assert_eq!(conversation.shell(line), RUNS, "{line}");
        }
        assert_eq!(conversation.shell("ls && git push --force"), "destination_not_allowed");
    }
}

#[test]
fn a_command_asks_without_a_sandbox_or_a_snapshot_and_a_list_stands_in_only_for_the_sandbox() {
    let (no_sandbox, no_snapshot): (Change, Change) =
        (|facts| facts.sandbox_fault = Some("it is macOS"), |facts| facts.snapshot_fault = Some("the disk is full"));
    let listed = TOOLS.replace("never:", "allow: [ls], never:");
    for (tools, change, line, expected) in [
        (TOOLS, no_sandbox, "ls", "not_confined"),
        (TOOLS, no_snapshot, "ls", "rollback_unavailable"),
        (&listed, no_sandbox, "ls", RUNS),
        (&listed, no_sandbox, "make", "destination_not_allowed"),
        (&listed, no_snapshot, "ls", "rollback_unavailable"),
    ] {
        assert_eq!(outcome(&Conversation::new(tools).call_when(change, "Bash", json!({ "command": line }))), expected);
    }
}

#[test]
fn a_confined_agents_call_is_held_if_nothing_has_judged_what_it_can_reach() {
    let mut conversation = Conversation::new(TOOLS);
    let tool_use = HookToolUse { id: "a".into(), tool: "Bash".into(), input: json!({ "command": "ls" }), cwd: None };
    let proposal = proposal_from_hook(&conversation.rig.policy, tool_use).unwrap().unwrap();
    assert_eq!(outcome(&conversation.propose(&proposal)), "not_confined");
}

#[test]
fn a_rejection_denies_the_same_command_and_holds_no_other_confined_one() {
    let mut conversation = Conversation::new(TOOLS);
    let held = conversation.call_when(|facts| facts.user_rule = Some("asks"), "Bash", json!({ "command": "make" }));
    conversation.rig.vote(id(&held), "ann", Choice::Reject).unwrap();
    assert_eq!([conversation.shell("make"), conversation.shell("ls")], ["retry_after_rejection", RUNS]);
}

#[test]
fn file_tools_are_judged_by_what_the_sandbox_contains() {
    const OUTSIDE: &str = "outside_project";
    for (path, read, write) in [
        ("src/main.rs", RUNS, RUNS),
        ("/home/me/app/.claude/worktrees/fix/src/a.rs", RUNS, RUNS),
        (".git/hooks/pre-commit", RUNS, OUTSIDE),
        ("sub/.envrc", RUNS, OUTSIDE),
        ("big.bin", RUNS, OUTSIDE),
        ("/usr/include/stdio.h", RUNS, OUTSIDE),
        ("/usr/gate/key", OUTSIDE, OUTSIDE),
        ("../application/a.rs", OUTSIDE, OUTSIDE),
        ("~/.ssh/key", OUTSIDE, OUTSIDE),
        ("link/.ssh/key", OUTSIDE, OUTSIDE),
        ("/tmp/users.txt", OUTSIDE, OUTSIDE),
        ("/tmp/../home/me/.ssh/key", OUTSIDE, OUTSIDE),
        ("/home/me/new.txt", OUTSIDE, OUTSIDE),
        (" src/main.rs", OUTSIDE, OUTSIDE),
    ] {
        let mut conversation = Conversation::new(TOOLS);
        assert_eq!([conversation.file("Read", path), conversation.file("Write", path)], [read, write], "{path}");
    }
    assert_eq!(outcome(&Conversation::new(TOOLS).call("Write", json!({ "path": "src/a.rs" }))), OUTSIDE);
}

#[test]
fn a_search_may_not_leave_the_sandboxs_folders_or_cover_a_hidden_one() {
    for (tool, input, expected) in [
        ("Grep", json!({ "pattern": "../.." }), RUNS),
        ("Grep", json!({ "pattern": "x", "path": "/usr/include" }), RUNS),
        ("Grep", json!({ "pattern": "x", "path": "/usr" }), "outside_project"),
        ("Grep", json!({ "pattern": "x", "path": "/home/me" }), "outside_project"),
        ("Glob", json!({ "pattern": "src/**/*.{rs,toml}" }), RUNS),
        ("Glob", json!({ "pattern": "/home/me/.ssh/*" }), "outside_project"),
        ("Glob", json!({ "pattern": "../*" }), "outside_project"),
        ("Glob", json!({ "pattern": "*/../../*" }), "outside_project"),
        ("Glob", json!({ "pattern": "{src,/home}/*" }), "outside_project"),
    ] {
        assert_eq!(outcome(&Conversation::new(TOOLS).call(tool, input.clone())), expected, "{input}");
    }
}

#[test]
fn a_file_tool_is_pointed_at_the_file_that_commands_see_under_the_same_name() {
    let mut conversation = Conversation::new(TOOLS);
    for (tool, path, real) in [
        ("Read", "/tmp/made.txt", "/own/tmp/made.txt"),
        ("Write", "/tmp/new.py", "/own/tmp/new.py"),
        ("Read", "~/.cargo/registry/a.rs", "/own/home/.cargo/registry/a.rs"),
    ] {
        assert_eq!(conversation.file(tool, path), RUNS);
        assert_eq!(conversation.updated_input, Some(json!({ "file_path": real })));
    }
    let patch = |path: &str| json!({ "command": format!("*** Add File: {path}\n+/tmp/new.py\n*** Add File: a.py\n") });
    assert_eq!(outcome(&conversation.call("apply_patch", patch("/tmp/new.py"))), RUNS);
    assert_eq!(conversation.updated_input, Some(patch("/own/tmp/new.py")));
}

#[test]
fn a_reviewer_is_shown_the_real_path_of_a_link_and_the_call_is_made_with_that_path() {
    let mut conversation = Conversation::new(TOOLS);
    let held = conversation.call("Read", json!({ "file_path": "link/notes/a.txt" })).unwrap();
    let real = json!({ "file_path": "/home/me/notes/a.txt" });
    assert_eq!(
        (held.action.call.arguments.parse::<Value>().unwrap(), conversation.updated_input),
        (real.clone(), Some(real))
    );
}

#[test]
fn only_the_folder_of_an_ordinary_file_outside_the_project_can_be_remembered() {
    let mut conversation = Conversation::new(TOOLS);
    for path in ["~/.ssh/key", "/home/me/a.txt", "lefthook.yml", "/usr/gate/a.txt"] {
        let held = conversation.call("Write", json!({ "file_path": path })).unwrap();
        assert!(held.action.approval.unwrap().remember.is_none(), "{path}");
    }
    let held = id(&conversation.call("Write", json!({ "file_path": "/home/me/notes/a.txt" })));
    let mut ballot = conversation.rig.ballot(held, Choice::Approve);
    ballot.remember = Some(RememberTerm::Run);
    conversation.rig.cast(held, "ann", StrongAuthProof::None, ballot).unwrap();
    assert_eq!(conversation.file("Write", "/home/me/notes/b.txt"), RUNS);
    assert_eq!(conversation.file("Write", "/home/me/notes/.bashrc"), "outside_project");
}

#[test]
fn a_command_outside_always_asks_and_is_blocked_once_the_projects_files_have_changed() {
    let mut conversation = Conversation::new(&format!("{TOOLS}defaults: {{ approval: {{ remember: run }} }}"));
    let mut ask = |words: &[&str], snapshot, key: &str| {
        let command = Vec::from_iter(words.iter().map(|word| (*word).to_owned()));
        let proposal = outside_proposal(&command, "/home/me/app", (None, Some(snapshot)), key.to_owned()).unwrap();
        conversation.propose(&proposal).unwrap().action
    };
    let held = ask(&["ssh", "host", "echo a b"], "one", "a");
    assert_eq!(held.call.title.as_deref(), Some("Run outside the sandbox: ssh host 'echo a b'"));
    assert!(held.approval.unwrap().remember.is_none());
    assert_eq!(ask(&["ssh", "host", "echo a b"], "two", "a").status.as_str(), "blocked");
    assert_eq!(ask(&["git", "push", "--force"], "two", "b").reason.as_str(), "destination_not_allowed");

    let weakened = confined("  outside: { risk: external, approval: { required: false } }");
    assert_error(&weakened, "  outside:", "a reviewer approves each of its calls");
}

#[test]
fn a_call_counts_as_rewritten_only_if_its_command_or_its_paths_differ() {
    let mut conversation = Conversation::new(TOOLS);
    let shell = conversation.call("Bash", json!({ "command": "ls" })).unwrap().action;
    assert!(!was_rewritten(&shell.call, "Bash", &json!({ "command": "ls", "timeout": 5 })));
    assert!(was_rewritten(&shell.call, "Bash", &json!({ "command": "ls; id" })));
    let write = conversation.call("Write", json!({ "file_path": "a.rs", "content": "a" })).unwrap().action;
    assert!(!was_rewritten(&write.call, "Write", &json!({ "file_path": "a.rs", "content": "b" })));
    assert!(was_rewritten(&write.call, "Write", &json!({ "file_path": "/etc/a.rs", "content": "a" })));
}
