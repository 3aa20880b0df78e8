//! Tests how the user learns of a question, and answers it from a second terminal.

use super::user::{CLAUDE, User};
use crate::rig::*;

const KEYS: &str = "[q] quit";

fn status_of(user: &User, id: &str) -> Value {
    user.run(&["show", id, "--json"]).succeeds().json()["status"].clone()
}

#[test]
fn the_status_line_is_the_users_own_until_a_question_waits() {
    let user = User::new();
    user.write(CLAUDE, r#"{ "statusLine": { "type": "command", "command": "printf '\\033[2m%s' \"$(cat)\"" } }"#);
    user.run(&["init", "claude-code"]).succeeds();
    user.edit_policy("hold_seconds: 110", "hold_seconds: 0");
    let words = shlex::split(text(&user.json(CLAUDE)["statusLine"]["command"])).unwrap();
    let args = Vec::from_iter(words[1..].iter().map(String::as_str));
    let line = || user.run(&args).with_stdin("mine").succeeds().stdout;
    assert_eq!(line(), "\x1b[2mmine");

    let id = user.ask_to_fetch("a.example");
    eventually("the link shows", || line().ends_with(&format!("/actions/{id}\n")));
    assert!(line().starts_with("\x1b[2mmine\n") && line().contains("WebFetch waits"), "{:?}", line());
    user.run(&["reject", &id]).succeeds();
    eventually("the link is gone", || line() == "\x1b[2mmine");

    let id = user.ask_to_fetch("b.example");
    eventually("the link shows", || line().contains(&id));
    user.kill_gate();
    assert_eq!((line().as_str(), user.gate_pid()), ("\x1b[2mmine", None));
}

#[test]
fn a_question_is_announced_to_the_terminal_and_once_to_the_desktop() {
    let user = User::new();
    user.write_script("home/.local/bin/notify-send", r#"echo "$@" >> "$HOME/notices""#);
    user.run(&["init", "claude-code"]).succeeds();
    user.edit_policy("hold_seconds: 110", "hold_seconds: 0");
    let answer = |name, fields| user.run(&["notice", "terminal"]).with_stdin(&user.event(name, fields).to_string());
    let started = answer("SessionStart", json!({})).succeeds().json();
    let watched = text(&started["hookSpecificOutput"]["watchPaths"][0]);

    let first = user.ask_to_fetch("a.example");
    assert_eq!(user.ask_to_fetch("a.example"), first);
    eventually("the watched file changes", || user.read(watched) == first);
    let rung = answer("FileChanged", json!({ "file_path": watched })).succeeds().json();
    assert!(text(&rung["terminalSequence"]).starts_with("\x1b]9;trainstop: WebFetch waits"), "{rung}");
    assert_contains(text(&rung["terminalSequence"]), &first);
    assert_eq!(answer("FileChanged", json!({ "file_path": "/other" })).succeeds().stdout, "");

    let second = user.ask_to_fetch("b.example");
    eventually("the desktop is told", || user.read("home/notices").contains(&second));
    assert_eq!(user.read("home/notices").matches(&first).count(), 1);
    assert!(!user.read("home/notices").contains("a.example"));
}

#[test]
fn a_key_decides_the_card_that_is_shown_and_no_other() {
    let user = User::with_gate();
    let (first, second) = (user.ask_to_fetch("a.example"), user.ask_to_fetch("b.example"));
    let mut terminal = user.run(&["inbox", "--watch"]).on_terminal();
    terminal.press("a");
    assert_contains(&terminal.await_text(KEYS), "https://a.example/");
    terminal.press("n");
    terminal.await_text("Note for the agent:");
    assert_eq!(status_of(&user, &first), "waiting_approval");
    terminal.press("Not that site.\n");
    terminal.await_text(KEYS);
    terminal.press("d");
    terminal.await_text("Denied.");
    assert_contains(&user.run(&["show", &first]).succeeds().stdout, "Not that site.");

    assert_contains(&terminal.await_text(KEYS), "[l] approve, and remember that for 30 days");
    assert_eq!(status_of(&user, &second), "waiting_approval");
    terminal.press("l");
    terminal.await_text("Approved, and remembered");
    assert_eq!(user.outcome("WebFetch", json!({ "url": "https://b.example/more" })), "runs");

    let third = user.ask_to_fetch("c.example");
    terminal.await_text(KEYS);
    user.run(&["reject", &third]).succeeds();
    terminal.await_text("decided elsewhere, by me");
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), Some(0));
    user.run(&["inbox", "--watch"]).fails(1, "needs a terminal");
}

#[test]
fn a_card_that_expires_says_so() {
    let user = User::with_gate();
    user.edit_policy("defaults:\n", "defaults:\n  approval: { ttl_seconds: 8 }\n");
    let mut terminal = user.run(&["inbox", "--watch"]).on_terminal();
    terminal.await_text("Waiting for a question.");
    assert_eq!(user.outcome("WebFetch", json!({ "url": "https://a.example/" })), "waits");
    terminal.await_text("This request has expired.");
}
