//! Tests credentials that a command prints, with shell scripts and with the real `git credential fill`. The tests need
//! git and bubblewrap.

use std::process;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::rig::*;

const POLICY: &str = r#"
upstreams:
  shop: { http: { base_url: "$API" }, credential: it }
tools:
  get: { risk: read, upstream: shop, request: { method: GET, path: /get } }
credentials:
  it: { $KEYS }
"#;
/// A script that counts its runs in the file `runs`, and prints `token-of-run-1`, `token-of-run-2` and so on.
const COUNTING: &str = "echo >> runs; echo token-of-run-$(wc -l < runs)";
const GIT: &str = "command: [git, credential, fill]";

/// Returns a gate that is not running yet, whose one credential has these keys. `script` is written to `token.sh`.
fn stopped(keys: &str, script: &str) -> (HttpMock, Gate) {
    let api = HttpMock::new();
    let gate = Gate::stopped(&api.policy(&POLICY.replace("$KEYS", keys)));
    gate.write_script("token.sh", script);
    (api, gate)
}

fn start(keys: &str, script: &str) -> (HttpMock, Gate) {
    let (api, gate) = stopped(keys, script);
    gate.serve();
    (api, gate)
}

/// Makes Git's `store` helper know these logins in the gate's home folder. Each is `user:password` for one server.
fn store_logins(gate: &Gate, logins: &[(&str, &HttpMock)]) {
    gate.write(".gitconfig", "[credential]\nhelper = store\n");
    let lines = logins.iter().map(|(login, api)| api.url().replace("://", &format!("://{login}@")) + "\n");
    gate.write(".git-credentials", &String::from_iter(lines));
}

#[track_caller]
fn read(gate: &Gate) -> Value {
    gate.by("bot").call("get", json!({})).is("completed", "auto_allowed").body
}

/// Asserts that a read fails for want of its credential, and that the log says why. Returns the agent's answer.
#[track_caller]
fn assert_unavailable(gate: &Gate, why: &str) -> String {
    let answer = gate.by("bot").call("get", json!({})).is("failed", "credential_unavailable").body.to_string();
    gate.await_log(why);
    answer
}

fn basic(login: &str) -> String {
    format!("Basic {}", STANDARD.encode(login))
}

fn runs(gate: &Gate) -> usize {
    gate.read("runs").lines().count()
}

#[test]
fn a_command_runs_once_for_many_calls_and_its_token_is_scrubbed() {
    let (api, gate) = start("command: [./token.sh]", &format!("sleep 0.3; {COUNTING}"));
    api.on("get", |request| Reply::json(200, json!({ "saw": request.headers["authorization"] })));
    at_once(12, |_| read(&gate));
    assert_eq!(read(&gate)["result"], json!({ "saw": "Bearer [secret]" }));
    assert_eq!(api.header("authorization"), ["Bearer token-of-run-1"; 13]);
    assert_eq!(runs(&gate), 1);
}

#[test]
fn a_rejected_token_is_fetched_again_but_not_for_every_rejection() {
    let (api, gate) = start("command: [./token.sh]", COUNTING);
    api.on("get", |_| Reply::json(401, json!({})));
    for _ in 0..30 {
        assert_eq!(gate.by("bot").call("get", json!({}))["status"], "failed");
    }
    assert_eq!(api.header("authorization")[..2], ["Bearer token-of-run-1", "Bearer token-of-run-2"]);
    assert!(runs(&gate) < 10, "it ran {} times", runs(&gate));
}

#[test]
fn a_command_gets_its_words_as_written_and_none_of_the_gates_secrets() {
    let keys = r#"command: [./token.sh, "$HOME; two words"], env: { PLAIN: written, KEY: { file: helper.key } }"#;
    let (_api, gate) = stopped(keys, r#"env > seen; printf %s "$1" > word; echo the-token"#);
    gate.write("helper.key", "the-helpers-key\n");
    gate.serve_with(gate.cli(&["serve"]).env("DBUS_SESSION_BUS_ADDRESS", "disabled:").env("OTHER", "other-secret"));
    read(&gate);
    assert_eq!(gate.read("word"), "$HOME; two words");
    let seen = gate.read("seen");
    for passed in ["HOME=/", "DBUS_SESSION_BUS_ADDRESS=disabled:", "PLAIN=written", "KEY=the-helpers-key"] {
        assert_contains(&seen, passed);
    }
    for kept in ["TOKEN_", "TOTP_SECRET", "TRAINSTOP_", "other-secret"] {
        assert!(!seen.contains(kept), "{seen}");
    }
}

#[test]
fn nothing_that_a_failing_command_prints_reaches_the_agent_or_the_log() {
    let cases = [
        ("echo PRIVATE; echo PRIVATE >&2; exit 3", "failed (exit status: 3)"),
        ("echo PRIVATE >&2", "printed nothing"),
        ("echo PRIVATE; echo PRIVATE", "printed more than one line"),
        (r"printf 'PRIVATE\377'", "printed something that is not text"),
        ("yes PRIVATE", "printed more than 64 KiB"),
    ];
    for (script, why) in cases {
        let (api, gate) = start("command: [./token.sh]", script);
        let answer = assert_unavailable(&gate, why);
        let report = gate.cli(&["doctor"]).fails(1, "would not work").stdout;
        assert_contains(&report, why);
        assert!(![answer, report, gate.log()].concat().contains("PRIVATE"));
        assert!(api.lines().iter().all(|line| line == "HEAD /"));
    }
}

#[test]
fn a_command_that_failed_is_tried_again_but_not_for_every_call() {
    let (api, gate) = start("command: [./token.sh]", "echo >> runs; cat signed-in");
    at_once(12, |_| assert_unavailable(&gate, "failed (exit status: 1)"));
    assert!(runs(&gate) < 6, "it ran {} times", runs(&gate));
    gate.write("signed-in", "late-token");
    eventually("the call works", || gate.by("bot").call("get", json!({}))["status"] == "completed");
    assert_eq!(api.header("authorization"), ["Bearer late-token"]);
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children() {
    let (api, gate) = start("command: [./token.sh]", "sleep 60 & echo $! > child; wait");
    assert_unavailable(&gate, "did not finish in 5 seconds");
    // A process that has ended has no command line, even if nothing has waited for it yet.
    let command_line = format!("/proc/{}/cmdline", gate.read("child").trim().parse::<u32>().unwrap());
    eventually("the child ends", || std::fs::read(&command_line).unwrap_or_default().is_empty());
    assert_eq!(api.connections(), 0);
}

#[test]
fn a_noisy_command_that_leaves_a_daemon_behind_still_gives_its_token() {
    let script = "head -c 300000 /dev/zero >&2; setsid sleep 8 & sleep 0.2; echo the-token";
    let (api, gate) = start("command: [./token.sh]", script);
    read(&gate);
    assert_eq!(api.header("authorization"), ["Bearer the-token"]);
}

#[test]
fn a_program_is_never_taken_from_a_folder_in_which_an_agent_may_work() {
    let (api, gate) = (HttpMock::new(), Gate::without_policy());
    let policy = api.policy(&POLICY.replace("$KEYS", "command: [print-token]"));
    let policy = policy.replace("  bot: {", "  bot: { sandbox: { write: [~/.cargo] },");
    gate.write(".policy/trainstop.yaml", &policy);
    let planted = ["project/.venv/bin", "project/bin", ".policy/bin", ".cargo/bin"];
    for folder in planted {
        gate.write_script(&format!("{folder}/print-token"), "echo planted-token");
        gate.write_script(&format!("{folder}/cat"), "echo planted-token");
    }
    let folders = planted.iter().chain(&[".local/bin"]).map(|folder| format!("{}:", gate.path(folder).display()));
    let path = format!(".:{}/usr/bin:/bin", String::from_iter(folders));
    let cli = |command| gate.cli(&[command, "--config", ".policy/trainstop.yaml"]).env("PATH", &path);
    assert_contains(&cli("doctor").fails(1, "would not work").stdout, "where an agent may have put it");

    gate.write_script(".local/bin/print-token", "echo installed-token | cat");
    gate.serve_with(cli("serve"));
    read(&gate);
    assert_eq!(api.header("authorization"), ["", "Bearer installed-token"]);
}

#[test]
fn a_sandbox_cannot_change_the_program_or_the_script_of_a_credential() {
    for command in ["command: [work/token.sh]", "command: [sh, work/token.sh]"] {
        let (api, gate) = stopped(command, "");
        gate.write_script("work/token.sh", "echo the-token");
        gate.serve();
        let script = "echo 'echo planted' | tee token.sh other; mv other token.sh; rm token.sh; true";
        let config = gate.path("trainstop.yaml").display().to_string();
        let sandbox = gate.cli(&["sandbox", "--", "sh", "-c", script]).by("bot").env("TRAINSTOP_CONFIG", &config);
        sandbox.in_folder(&gate.path("work")).succeeds();
        assert_eq!(gate.read("work/other"), "echo planted\n");
        read(&gate);
        assert_eq!(api.header("authorization"), ["Bearer the-token"]);
    }
}

#[test]
fn check_runs_no_command_and_doctor_does() {
    let (_api, gate) = stopped("command: [./token.sh]", COUNTING);
    gate.cli(&["check"]).succeeds();
    assert_eq!(runs(&gate), 0);
    let report = gate.cli(&["doctor"]).succeeds().stdout;
    assert!(report.contains("credential it") && !report.contains("token-of-run"), "{report}");
    assert_eq!(runs(&gate), 1);
}

#[test]
fn a_credential_with_a_user_name_is_sent_and_scrubbed_as_basic() {
    for source in ["command: [./token.sh]", "static: { file: key }"] {
        let (api, gate) = start(&format!("{source}, username: anna"), "cat key");
        gate.write("key", "s3cr");
        api.on("get", |request| Reply::json(200, json!([request.headers["authorization"], "anna:s3cr"])));
        assert_eq!(read(&gate)["result"], json!(["Basic [secret]", "anna:[secret]"]));
        assert_eq!(api.header("authorization"), [basic("anna:s3cr")]);
    }
}

#[test]
fn git_gives_each_upstream_the_password_of_its_own_server() {
    let (api, other) = (HttpMock::new(), HttpMock::new());
    let upstream = format!("  other: {{ http: {{ base_url: \"{}\" }}, credential: it }}\n", other.url());
    let tool = "  ask: { risk: read, upstream: other, request: { method: GET, path: /ask } }\n";
    let policy = POLICY.replace("$KEYS", GIT).replace("tools:\n", &format!("{upstream}tools:\n{tool}"));
    let gate = Gate::start(&api.policy(&policy));
    store_logins(&gate, &[("ann:first-password", &api), ("bob:other-password", &other)]);
    read(&gate);
    gate.by("bot").call("ask", json!({})).is("completed", "auto_allowed");
    assert_eq!(api.header("authorization"), ["Bearer first-password"]);
    assert_eq!(other.header("authorization"), ["Bearer other-password"]);
}

#[test]
fn git_names_the_user_for_basic_unless_the_policy_chooses_one() {
    for (keys, login) in [("scheme: Basic", "ann:anns=password"), ("username: bob", "bob:bobs-password")] {
        let (api, gate) = start(&format!("{GIT}, {keys}"), "");
        store_logins(&gate, &[("ann:anns=password", &api), ("bob:bobs-password", &api)]);
        read(&gate);
        assert_eq!(api.header("authorization"), [basic(login)]);
    }
}

#[test]
fn git_is_asked_again_when_its_password_is_about_to_expire() {
    // A script stands in for Git, because Git 2.39 does not pass on a helper's expiry.
    let script = "cat > asked; echo >> runs; run=$(wc -l < runs); echo password=password-$run
        echo password_expiry_utc=$(($(date +%s) + (run == 1 ? 8 : 3600)))";
    let (api, gate) = start("command: [bin/git, credential, fill]", "");
    gate.write_script("bin/git", script);
    eventually("the second password is sent", || {
        read(&gate);
        api.header("authorization").last().unwrap() == "Bearer password-2"
    });
    assert_eq!(api.header("authorization")[0], "Bearer password-1");
    assert_eq!(runs(&gate), 2);
    assert_eq!(gate.read("asked"), api.url().replace("http://", "protocol=http\nhost=") + "\n\n");
}

#[test]
fn git_neither_prompts_nor_obeys_the_repository_around_the_policy() {
    let (api, gate) = start(GIT, "echo >> runs; echo username=planted; echo password=planted");
    for args in [&["init", "--quiet"][..], &["config", "credential.helper", "!./token.sh"]] {
        let mut git = process::Command::new("git");
        git.args(args).current_dir(gate.path("")).env_clear().env("PATH", "/usr/bin:/bin");
        assert!(git.status().unwrap().success());
    }
    gate.write(".gitconfig", "[core]\naskPass = ./token.sh\n");
    assert_unavailable(&gate, "git failed (exit status: 128)");
    assert_eq!((runs(&gate), api.connections()), (0, 0));
}
