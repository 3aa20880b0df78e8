//! Tests how the user's gate starts, and how commands find it.

use std::net::TcpListener;

use super::user::{POLICY, User};
use crate::rig::*;

#[test]
fn hooks_that_race_start_one_gate_which_keeps_nothing_of_the_coding_agent() {
    let user = User::with_gate();
    user.write_script("home/.local/bin/notify-send", r#"cat /proc/$PPID/stat > "$HOME/gate-stat""#);
    user.kill_gate();
    let starts = || user.read(&user.in_state("gate.log")).matches("listening on").count();
    let starts_before = starts();
    assert_eq!(at_once(6, |_| user.outcome("TodoWrite", json!({}))), ["runs"; 6]);
    assert_eq!(starts(), starts_before + 1);

    user.ask_to_fetch("a.example");
    eventually("the gate runs a program", || user.read("home/gate-stat").ends_with('\n'));
    let [session, own_session] = [user.read("home/gate-stat"), std::fs::read_to_string("/proc/self/stat").unwrap()]
        .map(|stat| stat.rsplit(')').next().unwrap().split(' ').nth(4).unwrap().to_owned());
    assert_ne!(session, own_session);
}

#[test]
fn the_gate_gets_only_the_variables_that_it_or_its_policy_needs() {
    let user = User::with_gate();
    user.kill_gate();
    let policy =
        user.read(POLICY).replace("people:", "people:\n  other: { roles: [reviewer], token: { env: OWN_TOKEN } }");
    user.write(POLICY, &policy);
    user.run(&["inbox"]).fails(1, "OWN_TOKEN");
    // Reloading reads secrets from the gate's own environment, which shows what that has.
    user.run(&["inbox"]).env("OWN_TOKEN", &token("root")).env("ANTHROPIC_API_KEY", &token("root")).succeeds();
    user.write(POLICY, &policy.replace("OWN_TOKEN", "ANTHROPIC_API_KEY"));
    user.run(&["reload"]).env("ANTHROPIC_API_KEY", &token("root")).fails(1, "ANTHROPIC_API_KEY");
}

#[test]
fn a_gate_that_cannot_start_says_why_and_the_call_is_refused() {
    let user = User::with_gate();
    user.kill_gate();
    let address = user.read(&user.in_state("address"));
    let squatter = TcpListener::bind(address.trim().trim_start_matches("http://").trim_end_matches('/')).unwrap();
    user.hook("TodoWrite", json!({})).fails(2, "To move the gate, run");
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    user.run(&["init", "claude-code", "--url", &format!("http://{free}")]).succeeds();
    assert_contains(&user.run(&["invite", "me"]).succeeds().stdout, &format!("localhost:{}/invite/", free.port()));
    drop(squatter);

    user.kill_gate();
    user.write(POLICY, &user.read(POLICY).replace("confine:", "confined:"));
    user.hook("TodoWrite", json!({})).fails(2, "unknown key `confined`");
}

#[test]
fn commands_find_the_users_gate_unless_they_are_told_of_another() {
    let user = User::with_gate();
    let id = user.ask_to_fetch("a.example");
    assert_contains(&user.run(&["serve"]).succeeds().stdout, "Your gate is running");
    user.kill_gate();
    user.run(&["reject", &id]).in_folder("/".as_ref()).succeeds();
    assert_contains(&user.run(&["audit", "export"]).succeeds().stdout, &id);
    let checked = user.run(&["check"]).succeeds();
    assert_contains(&checked.stdout, &user.full(POLICY));
    assert_eq!(checked.stderr, "");

    user.run(&["inbox", "--url", &user.url()]).fails(1, "no token was given");
    user.run(&["mcp"]).fails(1, "no token was given");
    user.write("app/trainstop.yaml", &base_policy("tools: {}"));
    assert_contains(&user.run(&["check"]).succeeds().stdout, "\ntrainstop.yaml is valid");
    assert_contains(&user.run(&["inbox"]).succeeds().stderr, "the gate of your coding agents");
}

#[test]
fn a_gate_with_a_policy_and_a_state_of_the_users_choice_works_too() {
    let user = User::new();
    let flags = ["--config", "../home/own.yaml", "--state", "../home/state"];
    user.run(&[&["init", "claude-code"][..], &flags].concat()).succeeds();
    user.kill_gate();
    assert_eq!(user.outcome("TodoWrite", json!({})), "runs");
    user.run(&[&["inbox"][..], &flags].concat()).succeeds();
    assert!(user.path("home/state/tokens/me").exists() && !user.path(POLICY).exists());
}

#[test]
fn the_gate_makes_way_for_a_new_program_and_keeps_its_log_short() {
    require_sqlite();
    let user = User::with_gate();
    user.kill_gate();
    // A copy is made by another process, so that no test's child inherits it while it is open for writing.
    let (program, mut start) = (user.full("home/trainstop"), std::process::Command::new("/bin/sh"));
    let script = r#"{ ln "$0" "$1" || cp "$0" "$1"; } && "$1" serve --background"#;
    start.args(["-c", script, env!("CARGO_BIN_EXE_trainstop"), &program]).env_clear().env("HOME", user.full("home"));
    assert!(start.output().unwrap().status.success());

    let log = user.in_state("gate.log");
    user.write(&log, &"An old line.\n".repeat(400_000));
    eventually("the log is moved aside", || user.read(&log).is_empty());
    assert!(user.read(&format!("{log}.1")).starts_with("An old line."));

    user.write_script("home/new", r#"echo "$1" > "$HOME/new-ran""#);
    std::fs::rename(user.path("home/new"), program).unwrap();
    eventually("the new program runs", || user.read("home/new-ran") == "serve\n");
}
