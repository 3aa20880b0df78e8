//! Tests a confined agent's commands from end to end: the hook permits a line, and the wrapper has the gate run it. The
//! tests need bubblewrap, curl and Python.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use crate::rig::*;

const POLICY: &str = r#"version: 1
agents:
  coder: { confine: true, tools: ["*"], hold_seconds: 120, sandbox: { outside: [deploy] } }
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
    });
    assert_eq!((swapped.code, &*swapped.stdout), (Some(126), ""), "{swapped:?}");
    assert!(swapped.stderr.contains("files changed after it was shown"), "{swapped:?}");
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
