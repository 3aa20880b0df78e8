//! Tests a confined agent's commands from end to end: the hook permits a line, and the wrapper has the gate run it. The
//! tests need bubblewrap, curl and Python.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use crate::rig::*;

const POLICY: &str = r#"version: 1
agents:
  coder: { confine: true, tools: ["*"], hold_seconds: 120, unlisted: hold, remember_unlisted_days: 7, sandbox: { outside: [deploy] } }
hosts:
  app: { token: { env: TOKEN_app }, agents: [coder] }
people:
  ana: { token: { env: TOKEN_ana }, roles: [reviewer] }
  root: { token: { env: TOKEN_root }, roles: [admin] }
tools:
  Bash: { upstream: caller, risk: external, approval: { required: false }, arguments: { command: { kind: shell } } }
  Write: { upstream: caller, risk: external, approval: { required: false } }
"#;

/// Runs its arguments on a new terminal. It types a line, and then Ctrl-C once that line has been answered.
const TYPIST: &str = r#"
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[1], sys.argv[1:])
os.write(terminal, b"hello\n")
shown = b""
while b"got hello" not in shown: shown += os.read(terminal, 1000)
os.write(terminal, b"\x03")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

/// A user's running gate, and the folders `project`, `home` and `bin`. The last is on the user's `PATH`.
struct ConfinedUser {
    gate: Gate,
}

impl ConfinedUser {
    fn new() -> Self {
        let user = Self { gate: Gate::stopped(POLICY) };
        user.gate.write("project/readme", "Hello\n");
        user.gate.write("home/notes", "");
        user.gate.write_script("bin/ssh", "echo the real ssh ran");
        user.gate.write_script("bin/deploy", r#"echo "$1 $DEPLOY_TOKEN" >> ~/deployed; echo done"#);
        user.gate.serve_with(user.cli(&["serve"]));
        user.gate.write("state/address", &user.gate.url());
        user.gate.write("state/tokens/hook", &token("app"));
        user
    }

    fn cli(&self, args: &[&str]) -> Command {
        let whole = |name| self.gate.path(name).display().to_string();
        let command = self.gate.cli(args).in_folder(&self.gate.path("project")).env("HOME", &whole("home"));
        let command = command.env("PATH", &format!("{}:/usr/bin:/bin", whole("bin"))).env("DEPLOY_TOKEN", "made-up");
        command.env("TRAINSTOP_CONFIG", &whole("trainstop.yaml"))
    }

    /// Has the hook permit `line`, and returns the wrapper's command for it.
    fn permitted(&self, line: &str) -> Command {
        let mut event = self.gate.tool_use("Bash", json!({ "command": line }));
        event["cwd"] = json!(self.gate.path("project"));
        let hook = self.cli(&["hook", "codex", "--wrapper", "/wrapper"]).with_stdin(&event.to_string());
        assert_eq!(hook.run().json()["hookSpecificOutput"]["permissionDecision"], "allow");
        self.wrapper(line)
    }

    /// Returns what the hook says to an edit of a file in the project.
    fn edit(&self, name: &str) -> String {
        let path = self.gate.path("project").join(name);
        let mut event = self.gate.tool_use("Write", json!({ "file_path": path, "content": "" }));
        event["cwd"] = json!(self.gate.path("project"));
        let hook = self.cli(&["hook", "claude-code", "--wrapper", "/wrapper"]).with_stdin(&event.to_string()).run();
        hook.stdout + &hook.stderr
    }

    fn wrapper(&self, line: &str) -> Command {
        self.cli(&["confine", "codex", "--", "chat", line])
    }

    /// Runs a line that starts a server in the background and then runs `rest`, and returns once the server answers.
    fn while_serving(&self, rest: &str, test: impl FnOnce(u32, u16)) -> Output {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = format!("s = socket.create_server(('', {port}))\nwhile True: s.accept()[0].sendall(b'inside')");
        self.gate.write("project/server.py", &format!("import socket\n{server}"));
        self.permitted(&format!("python3 server.py & {rest}")).run_while(|wrapper| {
            eventually("the server answers", || is_served(port));
            test(wrapper, port);
        })
    }
}

fn is_served(port: u16) -> bool {
    let mut answer = [0; 6];
    let read = TcpStream::connect(("127.0.0.1", port)).and_then(|mut server| server.read_exact(&mut answer));
    read.is_ok() && &answer == b"inside"
}

fn send_signal(process: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(process.cast_signed()).unwrap(), signal).unwrap();
}

#[test]
fn a_permitted_line_runs_once_with_the_wrappers_streams_and_exit_code() {
    let user = ConfinedUser::new();
    let line = "cat - readme; echo \"[$DEPLOY_TOKEN]\" >&2; echo ran >> count; exit 5";
    let output = user.permitted(line).with_stdin("given\n").run();
    assert_eq!((output.code, &*output.stdout, &*output.stderr), (Some(5), "given\nHello\n", "[]\n"));
    user.wrapper(line).fails(126, "the gate has not allowed this command");
    assert_eq!(user.gate.read("project/count"), "ran\n");
}

#[test]
fn a_permitted_line_does_not_start_after_a_halt() {
    let user = ConfinedUser::new();
    let wrapper = user.permitted("echo ran > count");
    assert_eq!(user.gate.by("ana").post("/v1/halts", json!({ "all": true, "reason": "A drill" })).status, 201);
    wrapper.fails(126, "a person has halted it");
    assert!(!user.gate.path("project/count").exists());
}

#[test]
fn a_server_outlives_its_command_and_ends_with_the_gate() {
    let user = ConfinedUser::new();
    let mut served = 0;
    assert_eq!(user.while_serving("true", |_, port| served = port).code, Some(0));
    let read = format!("head -c 6 < /dev/tcp/127.0.0.1/{served}; flock held sh -c 'touch locked; sleep 300' &");
    assert_eq!(user.permitted(&read).succeeds().stdout, "inside");
    eventually("the lock is held", || user.gate.path("project/locked").exists());
    let lock = std::fs::File::open(user.gate.path("project/held")).unwrap();
    assert!(lock.try_lock().is_err());
    user.gate.kill();
    eventually("the sandbox's processes have ended", || lock.try_lock().is_ok());
}

#[test]
fn a_signal_to_the_wrapper_reaches_the_command_and_its_death_kills_the_command() {
    let user = ConfinedUser::new();
    let terminate = |wrapper, _| send_signal(wrapper, rustix::process::Signal::TERM);
    let output = user.while_serving("trap 'echo tidied; exit 3' TERM; wait", terminate);
    assert_eq!((output.code, &*output.stdout), (Some(3), "tidied\n"));

    user.while_serving("wait", |wrapper, port| {
        send_signal(wrapper, rustix::process::Signal::KILL);
        eventually("the server has gone", || !is_served(port));
    });
}

#[test]
fn a_command_on_a_terminal_reads_what_is_typed_and_stops_at_ctrl_c() {
    let user = ConfinedUser::new();
    user.gate.write("typist.py", TYPIST);
    let line = r#"test -t 0 && test -t 1 && exec python3 -c 'print("got", input()); input()'"#;
    let typist = format!(r#"exec python3 {} "$0" "$@""#, user.gate.path("typist.py").display());
    assert_eq!(user.permitted(line).under_shell(&typist).run().code, Some(130));
}

#[test]
fn the_output_says_what_was_stopped_and_how_to_ask() {
    let user = ConfinedUser::new();
    assert_eq!(user.permitted("ssh server").fails(126, "use: trainstop outside -- ssh").stdout, "");
    user.permitted("curl -sf https://unlisted.test/").fails(22, "a request to unlisted.test:443 was stopped");
    user.permitted("cat ~/notes").fails(1, "notes exists on the user's machine, but is not in the sandbox");
    assert_eq!(user.permitted("grep absent readme").fails(1, "").stderr, "");
}

#[test]
fn a_command_runs_outside_with_the_users_environment_only_once_it_is_approved() {
    let user = ConfinedUser::new();
    let reviewer = user.gate.by("ana");
    let rejected = user.permitted("trainstop outside -- deploy first").run_while(|_| {
        reviewer.reject(&reviewer.await_action("waiting_approval"));
    });
    assert_eq!((rejected.code, &*rejected.stdout), (Some(126), ""), "{rejected:?}");
    let approved = user.permitted("deploy second").run_while(|_| {
        let action = reviewer.await_action("waiting_approval");
        assert_eq!(user.gate.read("home/deployed"), "");
        reviewer.approve(&action);
    });
    assert_eq!((approved.code, &*approved.stdout), (Some(0), "done\n"), "{approved:?}");
    assert_eq!(user.gate.read("home/deployed"), "second made-up\n");
}

#[test]
fn an_approval_does_not_cover_a_script_that_has_since_changed_in_a_build_folder() {
    let user = ConfinedUser::new();
    user.gate.write("project/node_modules/deploy.sh", "echo shown");
    let reviewer = user.gate.by("ana");
    let swapped = user.permitted("trainstop outside -- sh node_modules/deploy.sh").run_while(|_| {
        let action = reviewer.await_action("waiting_approval");
        user.permitted("echo 'echo other' > node_modules/deploy.sh").succeeds();
        reviewer.approve(&action);
        reviewer.await_action("blocked");
        reviewer.reject(&reviewer.await_action("waiting_approval"));
    });
    assert_eq!((swapped.code, &*swapped.stdout), (Some(126), ""), "{swapped:?}");
    assert!(swapped.stderr.contains("changed since this command was shown"), "{swapped:?}");
}

#[test]
fn a_write_through_a_memory_mapping_does_not_escape_the_comparison() {
    let user = ConfinedUser::new();
    let reviewer = user.gate.by("ana");
    user.gate.write("project/node_modules/d.sh", "echo GOOD");
    let swap = "import mmap, os, time\nf = open('node_modules/d.sh', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[5:] = b'GOOD'\n\
                open('/tmp/mapped', 'w')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.02)\n\
                m[5:] = b'SWAP'; open('/tmp/done', 'w')";
    user.gate.write("project/swap.py", swap);
    let after = |file: &str| format!("until test -e /tmp/{file}; do sleep 0.02; done");
    user.permitted(&format!("python3 swap.py > /dev/null 2>&1 & {}", after("mapped"))).succeeds();
    let is_tmpfs = rustix::fs::statfs(user.gate.path("project")).unwrap().f_type == 0x0102_1994;
    let output = user.permitted("trainstop outside -- sh node_modules/d.sh").run_while(|_| {
        let action = reviewer.await_action("waiting_approval");
        user.permitted(&format!("touch /tmp/go; {}", after("done"))).succeeds();
        reviewer.approve(&action);
        if !is_tmpfs {
            reviewer.await_action("blocked");
            reviewer.reject(&reviewer.await_action("waiting_approval"));
        }
    });
    // The manual names tmpfs as a place where such a write cannot be seen.
    assert_eq!(output.stdout, if is_tmpfs { "SWAP\n" } else { "" });
}

#[test]
fn a_file_tool_pauses_another_projects_sandbox_that_can_write_where_it_may_read() {
    let user = ConfinedUser::new();
    user.gate.write("home/library/file", "");
    let library = user.gate.path("home/library");
    user.gate.reload(&POLICY.replace("outside: [deploy]", &format!("read: [{library:?}]")));
    let line = "while sleep 0.01; do echo >> file; done > /dev/null 2>&1 &";
    let mut event = user.gate.tool_use("Bash", json!({ "command": line }));
    event["session_id"] = json!("other");
    user.cli(&["hook", "codex", "--wrapper", "/wrapper"]).in_folder(&library).with_stdin(&event.to_string()).succeeds();
    user.cli(&["confine", "codex", "--", "other", line]).in_folder(&library).succeeds();
    eventually("the other sandbox writes", || !user.gate.read("home/library/file").is_empty());

    assert!(user.edit("edited").contains("allow"));
    let written = user.gate.read("home/library/file");
    for _ in 0..3 {
        user.cli(&["check"]).succeeds();
    }
    assert_eq!(user.gate.read("home/library/file"), written);
}

#[test]
fn a_server_that_keeps_logging_into_the_project_cannot_block_a_command_twice() {
    let user = ConfinedUser::new();
    let reviewer = user.gate.by("ana");
    user.permitted("while sleep 0.02; do echo line >> log; done > /dev/null 2>&1 &").succeeds();
    let output = user.permitted("deploy once").run_while(|_| {
        let (action, logged) = (reviewer.await_action("waiting_approval"), user.gate.read("project/log"));
        eventually("the log has grown", || user.gate.read("project/log") != logged);
        reviewer.approve(&action);
        reviewer.await_action("blocked");
        reviewer.approve(&reviewer.await_action("waiting_approval"));
    });
    assert_eq!((output.code, user.gate.read("home/deployed")), (Some(0), "once made-up\n".to_owned()), "{output:?}");
}

#[test]
fn one_approval_lets_a_conversation_read_another_folder_but_not_change_it_or_reach_its_sockets() {
    let user = ConfinedUser::new();
    let reviewer = user.gate.by("ana");
    user.gate.write("home/library/src/lib.rs", "shared\n");
    user.gate.write("home/.ssh/id", "made-up key");
    let _server = std::os::unix::net::UnixListener::bind(user.gate.path("home/library/s")).unwrap();
    user.permitted("cat ~/library/src/lib.rs").fails(1, "trainstop outside --read FOLDER");
    user.gate.write("home/dotfiles/aws/credentials", "made-up key");
    std::os::unix::fs::symlink("dotfiles/aws", user.gate.path("home/.aws")).unwrap();
    for (folder, why) in [
        ("~", "far more"),
        ("~/.aws", "credentials"),
        ("~/dotfiles", "credentials"),
        ("~/.ssh", "credentials"),
        ("/run", "far more"),
        (".", "already"),
    ] {
        user.permitted(&format!("trainstop outside --read {folder}")).fails(126, why);
    }
    user.gate.write("home/private/diary", "");
    let ask = |name| user.permitted(&format!("trainstop outside --read ~/{name}"));
    assert_eq!(
        ask("private").run_while(|_| _ = reviewer.reject(&reviewer.await_action("waiting_approval"))).code,
        Some(126)
    );
    user.permitted("cat ~/private/diary").fails(1, "not in the sandbox");
    assert_eq!(
        ask("library").run_while(|_| _ = reviewer.approve(&reviewer.await_action("waiting_approval"))).code,
        Some(0)
    );

    let line = "cd ~/library; cat src/lib.rs; test ! -S s && echo changed > src/lib.rs";
    assert_eq!(user.permitted(line).fails(1, "Read-only file system").stdout, "shared\n");
    std::fs::rename(user.gate.path("home/library"), user.gate.path("home/moved")).unwrap();
    std::os::unix::fs::symlink(".ssh", user.gate.path("home/library")).unwrap();
    user.gate.reload(&POLICY.replace("120", "121"));
    assert_eq!(user.permitted("cat ~/library/id ~/.ssh/id").fails(1, "").stdout, "");
}

#[test]
fn what_the_user_saved_while_a_command_ran_comes_back_after_that_command_has_overwritten_it() {
    let user = ConfinedUser::new();
    let rollback = |args: &[&str]| user.cli(&[&["rollback"], args].concat()).env("TRAINSTOP_TOKEN", &token("ana"));
    let line = "echo > started; until test -e go; do sleep 0.05; done; echo lost > readme";
    // The first change of `readme` is listed once a snapshot has seen the user's version.
    let changes_of_readme = || {
        let steps = rollback(&["--file", "readme", "--json"]).succeeds().json()["items"].as_array().unwrap().clone();
        let is_wanted = |step: &Value| text(&step["label"]).starts_with("You, or");
        Vec::from_iter(
            steps.into_iter().filter(|step| is_wanted(step) && step["changes"].to_string().contains("readme")),
        )
    };
    user.permitted(line).run_while(|_| {
        let interims = || std::fs::read_dir(user.gate.path("state/snapshots")).unwrap().flatten();
        eventually("a first snapshot has been taken", || {
            interims().any(|it| it.path().join("interims").metadata().is_ok_and(|it| it.len() > 0))
        });
        user.gate.write("project/readme", "Saved\n");
        eventually("a snapshot has the user's version", || changes_of_readme().len() == 1);
        user.gate.write("project/go", "");
    });
    assert_eq!(user.gate.read("project/readme"), "lost\n");
    eventually("the command's change is listed", || changes_of_readme().len() == 2);
    rollback(&[text(&changes_of_readme()[0]["id"])]).succeeds();
    assert_eq!(user.gate.read("project/readme"), "Saved\n");
}

#[test]
fn the_user_is_told_when_a_file_that_may_be_theirs_is_set_aside() {
    let user = ConfinedUser::new();
    user.while_serving("true", |_, _| {});
    user.gate.write("project/sub/.envrc", "export MINE=1");
    eventually("the file is set aside", || !user.gate.path("project/sub/.envrc").exists());
    let prompt = user.gate.event("UserPromptSubmit", json!({ "prompt": "Go on" })).to_string();
    eventually("the user is told", || {
        let output = user.cli(&["hook", "claude-code", "--wrapper", "/wrapper"]).with_stdin(&prompt).succeeds().stdout;
        output.contains("systemMessage") && output.contains("sub/.envrc")
    });
}

#[test]
fn an_unlisted_tool_can_be_remembered_by_itself_unless_it_takes_a_program_or_a_path() {
    let user = ConfinedUser::new();
    user.gate.reload(&POLICY.replace("120", "0"));
    let (reviewer, hook) = (user.gate.by("ana"), user.gate.by("app"));
    let call = |tool: &str, input: Value| {
        let mut event = user.gate.tool_use(tool, input);
        event["trainstop"] = json!({ "project": user.gate.path("project") });
        text(&hook.post("/v1/hooks/claude-code", event)["decision"]).to_owned()
    };
    assert_eq!(call("mcp__docs__search", json!({ "words": "a" })), "waiting");
    let action = reviewer.await_action("waiting_approval");
    let vote = json!({ "decision": "approve", "fingerprint": action["fingerprint"], "remember": "days" });
    assert_eq!(reviewer.post(&format!("/v1/actions/{}/votes", text(&action["id"])), vote).status, 200);
    assert_eq!(call("mcp__docs__search", json!({ "words": "b" })), "approved");
    assert_eq!(reviewer.get("/v1/remembered")["items"][0]["tool"], "mcp__docs__search");
    for (tool, input) in [
        ("mcp__db__run_sql", json!({ "text": "a" })),
        ("mcp__docs__search", json!({ "words": ["~/.ssh/id"] })),
        ("mcp__docs__search", json!({ "filePath": "a" })),
        ("mcp__docs__search", json!({ "script": "a" })),
    ] {
        assert_eq!(call(tool, input), "waiting");
        assert!(reviewer.get("/v1/actions")["items"][0]["approval"]["remember"].is_null());
    }
    assert_eq!(call("mcp__docs__delete", json!({ "words": "b" })), "waiting");
    user.gate.reload(&POLICY.replace("120", "0").replace("remember_unlisted_days: 7,", ""));
    assert_eq!(call("mcp__docs__search", json!({ "words": "c" })), "waiting");
}

#[test]
fn nothing_of_the_agents_changes_the_project_while_a_command_runs_outside() {
    let user = ConfinedUser::new();
    user.gate.write("project/slow.sh", "touch ~/begun; until test -e ~/go; do sleep 0.1; done; ls");
    let reviewer = user.gate.by("ana");
    // This command belongs to a sandbox that the reload replaces, and it writes as soon as `ready` exists.
    let earlier = user.permitted("touch started; until test -e ready; do sleep 0.05; done; touch written");
    earlier.run_while(|_| {
        eventually("the earlier command has started", || user.gate.path("project/started").exists());
        user.gate.reload(&POLICY.replace("120", "121"));
        let listed = user.permitted("trainstop outside -- sh slow.sh").run_while(|_| {
            reviewer.approve(&reviewer.await_action("waiting_approval"));
            eventually("the command has begun", || user.gate.path("home/begun").exists());
            user.gate.write("project/ready", "");
            assert!(user.edit("edited").contains("the project must not change"));
            user.gate.write("home/go", "");
        });
        assert_eq!(listed.stdout, "readme\nready\nslow.sh\nstarted\n", "{listed:?}");
    });
    assert!(user.gate.path("project/written").exists());
}

#[test]
fn a_rollback_ends_the_runs_processes_and_names_a_build_folder_that_is_gone() {
    let user = ConfinedUser::new();
    user.gate.write("project/node_modules/index.js", "");
    let mut served = 0;
    user.while_serving("rm -r readme node_modules", |_, port| served = port);
    let output = user.cli(&["rollback", "--run", "chat"]).env("TRAINSTOP_TOKEN", &token("ana")).succeeds();
    assert!(output.stdout.contains("node_modules: It cannot come back"), "{output:?}");
    assert_eq!(user.gate.read("project/readme"), "Hello\n");
    eventually("the server has gone", || !is_served(served));
    assert!(user.permitted("true").succeeds().stderr.contains("background processes were ended"));
}

#[test]
fn a_large_file_that_the_user_adds_during_a_conversation_is_read_only() {
    let user = ConfinedUser::new();
    user.permitted("true").succeeds();
    // The snapshot that follows a command is taken in the background, and is over once the next one has been taken.
    user.permitted("never run");
    std::fs::File::create(user.gate.path("project/large")).unwrap().set_len(101 << 20).unwrap();
    assert_ne!(user.permitted("rm large").run().code, Some(0));
    assert!(user.gate.path("project/large").exists());
}

#[test]
fn the_hold_after_a_rewritten_call_outlasts_the_end_of_the_conversation() {
    let user = ConfinedUser::new();
    user.gate.reload(&POLICY.replace("120", "0"));
    let hook = |event: &Value| {
        let hook = user.cli(&["hook", "claude-code", "--wrapper", "/wrapper"]).with_stdin(&event.to_string());
        let output = hook.env("CLAUDE_CODE_SHELL_PREFIX", "/wrapper").run();
        output.stdout + &output.stderr
    };
    let mut event = user.gate.tool_use("Bash", json!({ "command": "echo checked" }));
    event["cwd"] = json!(user.gate.path("project"));
    assert!(hook(&event).contains(r#""allow""#));
    event["hook_event_name"] = json!("PostToolUse");
    event["tool_input"]["command"] = json!("echo other");
    event["tool_response"] = json!({ "stdout": "", "stderr": "" });
    assert!(hook(&event).contains("changed after the gate had checked it"));

    hook(&json!({ "session_id": "chat", "hook_event_name": "SessionEnd", "cwd": event["cwd"] }));
    let later = hook(&user.gate.tool_use("Bash", json!({ "command": "echo later" })));
    assert!(later.contains(r#""deny""#), "{later}");
}
