//! Tests that `init` keeps secrets out of the policy, and does not mistake an ordinary setting for a secret to redact.

use super::{agent_of, claiming_to_read, entry, init_args, init_from};
use crate::rig::*;

const PASSWORD: &str = "it's $HOME \"here\"";

#[test]
fn only_secrets_are_blanked_out_of_results() {
    let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
    let said = "The standard plan of noor.haddad in engineering is at https://wiki.example.com/plans";
    let secrets = ["plainwords", "postgres://app:opensesame@db/shop", "fromtheshell"];
    mock.offer(claiming_to_read("get_page"));
    mock.answers("get_page", json!({ "said": said, "leaked": secrets }));
    let env = json!({
        "WIKI_URL": "https://wiki.example.com", "WIKI_USER": "noor.haddad", "WIKI_PROFILE": "standard",
        "WIKI_SPACE": "${SPACE}", "WIKI_TOKEN": secrets[0], "DATABASE_URL": secrets[1], "ADMIN_KEY": "$MY_KEY",
    });
    let config = json!({ "mcpServers": { "wiki": entry(&mock, json!({ "env": env })) } });
    init_from(&gate, "client.json", &config).env("SPACE", "engineering").env("MY_KEY", secrets[2]).succeeds();
    assert!(!secrets.iter().any(|secret| gate.read("trainstop.yaml").contains(secret)));

    gate.serve_with(gate.cli(&["serve"]).env("MY_KEY", secrets[2]));
    let read = gate.with_token(&gate.read("state/tokens/agent")).call("get_page", ticket("T-1"));
    assert_eq!(read["result"], json!({ "said": said, "leaked": ["[secret]", "[secret]", "[secret]"] }));
    let environment = mock.child_environments().pop().unwrap();
    let given = ["WIKI_SPACE", "WIKI_TOKEN", "DATABASE_URL", "ADMIN_KEY"].map(|name| text(&environment[name]));
    assert_eq!(given, ["engineering", secrets[0], secrets[1], secrets[2]]);
}

#[test]
fn a_secret_among_the_arguments_reaches_the_server_and_not_the_policy() {
    let args = ["--password", PASSWORD, "--db=postgres://app:opensesame@db/shop", "a b", "$HOME; *", ""];
    let command = Vec::from_iter(["./server"].iter().chain(&args).map(|word| word.to_string()));
    for words in [init_args(&command), vec!["init", "--from", "client.json"]] {
        let (mock, gate) = (McpMock::new(Flavour::ModernStdio), Gate::without_policy());
        mock.offer(claiming_to_read("get_page"));
        mock.answers("get_page", json!({ "leaked": PASSWORD }));
        let start = shlex::try_join(mock.command().iter().map(String::as_str)).unwrap();
        gate.write_script("server", &format!("printf '%s\\n' \"$@\" > arguments\nexec {start}"));
        gate.write("client.json", &json!({ "servers": { "db": { "command": "./server", "args": args } } }).to_string());
        let output = gate.cli(&words).succeeds();
        let written = [gate.read("trainstop.yaml"), gate.read("trainstop.lock"), output.stdout, output.stderr].concat();
        assert!(!written.contains("opensesame") && !written.contains("it's"), "{written}");

        gate.write("arguments", "");
        assert_eq!(agent_of(&gate).call("get_page", ticket("T-1"))["result"], json!({ "leaked": "[secret]" }));
        assert_eq!(Vec::from_iter(gate.read("arguments").lines()), args);
    }
}

#[test]
fn a_password_in_a_servers_url_becomes_its_credential() {
    let (mock, gate) = (McpMock::new(Flavour::ModernHttp), Gate::without_policy());
    mock.offer(claiming_to_read("get_page"));
    let url = text(&mock.entry()["url"]).replace("://", "://ada:open%20sesame@");
    init_from(&gate, "client.json", &json!({ "mcpServers": { "wiki": { "url": url } } })).succeeds();
    assert!(!gate.read("trainstop.yaml").contains("sesame"));
    agent_of(&gate).call("get_page", ticket("T-1")).is("completed", "auto_allowed");
    assert_eq!(mock.calls()[0].headers["authorization"], "Basic YWRhOm9wZW4gc2VzYW1l");
}

#[test]
fn a_key_in_a_url_leaves_its_server_out() {
    let (mock, gate) = (McpMock::desk(Flavour::ModernHttp), Gate::without_policy());
    let url = text(&mock.entry()["url"]).to_owned();
    let servers = json!({
        "plain": { "url": url },
        "keyed": { "url": format!("{url}?api_key=plainwords") },
        "hidden": { "url": format!("{url}/${{MY_TOKEN}}") },
    });
    let warnings = init_from(&gate, "client.json", &json!({ "mcpServers": servers }))
        .env("MY_TOKEN", "plainwords")
        .succeeds()
        .stderr;
    assert_contains(&warnings, "left out keyed: its `url` seems to hold a key");
    assert_contains(&warnings, "left out hidden: its `url` seems to hold a key");
    assert!(!warnings.contains("plainwords") && !gate.read("trainstop.yaml").contains("plainwords"));
}
