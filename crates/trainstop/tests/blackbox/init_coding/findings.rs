//! Tests what `init` finds on the machine and in the project, and puts into the policy.

use super::user::{POLICY, User};
use crate::rig::*;

const SECRET: &str = "madeup0secret0madeup0secret";

/// Returns the line of the policy that has this text.
#[track_caller]
fn line_with(user: &User, part: &str) -> String {
    let policy = user.read(POLICY);
    policy.lines().find(|line| line.contains(part)).unwrap_or_else(|| panic!("no {part} in:\n{policy}")).to_owned()
}

fn add_remotes(user: &User, folder: &str, urls: &[&str]) {
    user.git(folder, &["init"]);
    for (number, url) in urls.iter().enumerate() {
        user.git(folder, &["remote", "add", &format!("remote{number}"), url]);
    }
}

#[test]
fn each_remote_becomes_an_upstream_with_the_login_for_its_own_host() {
    let user = User::new();
    user.write_script("home/.local/bin/gh", &format!(r#"[ "$4" = github.com ] && echo {SECRET}"#));
    user.git("home", &["config", "--global", "credential.helper", "store"]);
    user.write("home/.git-credentials", &format!("https://me:{SECRET}@git.example\n"));
    let with_token = format!("https://me:{SECRET}@other.example/team/app");
    let remotes = ["git@github.com:o/r.git", "https://git.example/r", &with_token, "ssh://me@ssh.example:2222/team/r"];
    add_remotes(&user, "app", &remotes);
    let said = user.run(&["init", "claude-code", "--yes"]).succeeds().stdout;

    assert_contains(&line_with(&user, "\"https://github.com\""), r#"credential: "gh""#);
    assert_contains(&line_with(&user, "https://api.github.com"), "GH_TOKEN");
    assert_contains(&line_with(&user, "https://git.example"), r#"credential: "git""#);
    assert!(!line_with(&user, "https://other.example").contains("credential"));
    assert_contains(&line_with(&user, "https://ssh.example/team"), "ssh://me@ssh.example:2222/team/");
    assert_contains(&line_with(&user, "git_example_push"), "remember");
    assert!(!(user.read(POLICY) + &said).contains(SECRET));
    assert_eq!(user.run(&["check"]).succeeds().stderr, "");
}

#[test]
fn with_no_login_github_is_reached_with_no_credential_until_a_later_init_finds_one() {
    let user = User::new();
    user.write_script("home/.local/bin/gh", "exit 1");
    add_remotes(&user, "app", &["git@github.com:team/r.git"]);
    user.run(&["init", "codex"]).succeeds();
    assert!(!line_with(&user, "\"https://github.com\"").contains("credential"));
    assert_contains(&line_with(&user, "https://github.com/team"), "git@github.com:team/");

    user.write_script("home/.local/bin/gh", &format!("echo {SECRET}"));
    user.run(&["init", "codex"]).succeeds();
    assert_contains(&line_with(&user, "\"https://github.com\""), r#"credential: "gh""#);
}

#[test]
fn a_host_that_only_the_project_names_is_added_only_once_the_user_has_seen_it() {
    let user = User::new();
    add_remotes(&user, "app", &["git@planted.example:o/r.git"]);
    user.write("app/.npmrc", "@o:registry=https://registry.planted.example/\n");
    assert_contains(&user.run(&["init", "claude-code"]).succeeds().stdout, "planted.example/o was left out");
    for (answer, code) in [("n\n", 1), ("y\n", 0)] {
        assert!(!user.read(POLICY).contains("planted"));
        let mut terminal = user.run(&["init", "claude-code"]).on_terminal();
        assert_contains(&terminal.await_text("[y/N]"), "CHECK THIS HOST: it comes from the project's .npmrc");
        terminal.press(answer);
        assert_eq!(terminal.exit_code(), Some(code));
    }
    assert_contains(&line_with(&user, "https://registry.planted.example"), r#"writes: "deny""#);
}

#[test]
fn configured_registries_are_read_only_upstreams_with_their_authorities_and_no_secret() {
    let user = User::new();
    let system_files = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
    user.write("home/own.pem", &system_files.map(|file| user.read(file)).concat());
    let authorities = &user.full("home/own.pem");
    let npmrc =
        format!("registry=https://npm.example/all/\n//npm.example/all/:_authToken={SECRET}\ncafile={authorities}");
    user.write("home/.npmrc", &npmrc);
    let indexes = format!("https://me:{SECRET}@pip.example/simple\n  https://two.example/{SECRET}/simple\n");
    user.write("home/.config/pip/pip.conf", &format!("[global]\nextra-index-url =\n  {indexes}"));
    user.write("home/.cargo/config.toml", "[source.mirror]\nregistry = \"sparse+https://cargo.example/index/\"\n");
    let init = user.run(&["init", "claude-code"]).env("GOPROXY", "https://go.example/mods,direct");
    assert_contains(&init.succeeds().stdout, "You log in to https://pip.example.");

    let expected =
        [("npm.example/all", "npm"), ("pip.example", "pypi"), ("cargo.example", "cargo"), ("go.example/mods", "go")];
    for (address, kind) in expected.into_iter().chain([("registry.npmjs.org", "npm"), ("pypi.org", "pypi")]) {
        let line = line_with(&user, &format!("\"https://{address}\""));
        assert_contains(&line, &format!(r#"writes: "deny", registry: "{kind}""#));
        assert_eq!(line.contains(authorities), kind == "npm", "{line}");
    }
    assert!(!user.read(POLICY).contains(SECRET));
}

#[test]
fn a_second_project_adds_to_the_policy_and_keeps_every_edit() {
    let user = User::with_gate();
    user.edit_policy("upstreams:\n", "upstreams:  # Mine.\n");
    user.edit_policy(&(line_with(&user, "rubygems_index") + "\n"), "  # I do not use this one.\n");
    let (before, token) = (user.read(POLICY), user.read(&user.in_state("tokens/me")));
    add_remotes(&user, "second", &["https://gitlab.com/o/r"]);
    user.write_script("home/.cargo/bin/cargo", "true");
    let init = user.run(&["init", "claude-code"]).in_folder(&user.path("second"));
    init.env("PATH", &format!("{}:/usr/bin", user.full("home/.cargo/bin"))).succeeds();

    let after = user.read(POLICY);
    let added = Vec::from_iter(after.lines().filter(|line| !before.contains(line)));
    assert!(added.len() == 3 && added[0].ends_with(r#"- "~/.cargo/bin""#), "{added:#?}");
    let kept = Vec::from_iter(after.lines().filter(|line| !added.contains(line)));
    assert_eq!(kept, Vec::from_iter(before.lines()));
    assert_eq!(user.read(&user.in_state("tokens/me")), token);
    assert_eq!(user.outcome("Read", json!({ "file_path": user.full("home/.cargo/bin/cargo") })), "runs");
}

#[test]
fn init_says_what_is_missing_or_too_large() {
    let user = User::new();
    user.write("home/.gitconfig", "");
    std::fs::File::create(user.path("app/model.bin")).unwrap().set_len(8 << 30).unwrap();
    let said = user.run(&["init", "codex"]).succeeds().stdout;
    for part in ["Git has no name", "too large to keep", "model.bin", "read your whole home folder"] {
        assert_contains(&said, part);
    }
}
