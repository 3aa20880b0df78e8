//! Tests git through the sandbox's proxy, with the real `git` on both sides. The tests need bubblewrap and curl.
//!
//! The tests of the `git` crate cover how a push is described, and each way in which sending it can end.

#[path = "../../../git/tests/git/backend.rs"]
mod backend;

use self::backend::{GitBackend, run_script};
use crate::rig::*;

const POLICY: &str = r#"
credentials:
  key: { static: { file: forge.key } }
upstreams:
  forge: { http: { base_url: "$URL" }, credential: key, proxy: { $PROXY } }
"#;
const KEY: &str = "made-up-forge-key";
/// The header for `x-access-token` with [`KEY`] as the password.
const BASIC: &str = "Basic eC1hY2Nlc3MtdG9rZW46bWFkZS11cC1mb3JnZS1rZXk=";
const PUSHES: &str = "POST /app.git/git-receive-pack";
const WITHOUT_APPROVAL: &str = "tools: { forge_push: { approval: { required: false } } }";

/// Defines `commit FILE [TEXT]`, which commits a file with the file's name as the subject.
const HELPERS: &str = r#"commit() { echo "${2:-$1}" > "$1"; git add "$1"
    git -c user.name=Ada -c user.email=ada@example.com commit -qm "$1"; }"#;

/// A gate, and a server whose repository `app.git` has the commits `first` and `second` on `trunk`.
struct Forge {
    gate: Gate,
    backend: GitBackend,
}

impl Forge {
    fn new(proxy: &str, rest: &str) -> Self {
        Self::with_format("sha1", proxy, rest)
    }

    fn with_format(format: &str, proxy: &str, rest: &str) -> Self {
        let gate = Gate::without_policy();
        ["home/notes", "work/readme", "server/readme"].iter().for_each(|name| gate.write(name, ""));
        let script = format!(
            "{HELPERS}; git init -q -b trunk --object-format={format} seed; cd seed
             seq 1000 > long; git add long; commit first; commit second; git clone -q --bare . ../app.git"
        );
        run_script(&gate.path("server"), &script);
        let backend = GitBackend::start(&gate.path("server"));
        gate.write_policy(&base_policy(&(POLICY.replace("$URL", &backend.url).replace("$PROXY", proxy) + rest)));
        gate.write("forge.key", KEY);
        gate.serve();
        Self { gate, backend }
    }

    /// Makes a gate that reaches the server with ssh. The user's git configuration names a stand-in for ssh, which runs
    /// the server's command on this machine. It also has settings that must not affect a push.
    fn over_ssh(format: &str) -> Self {
        let forge = Self::with_format(format, r#"ssh: "git@forge.invalid:""#, WITHOUT_APPROVAL);
        let home = forge.gate.path("").display().to_string();
        forge.gate.write_script("fake-ssh", &format!(r#"cd {home}/server && exec env -i PATH="$PATH" sh -c "$2""#));
        let config =
            format!("[core]\nsshCommand = {home}/fake-ssh\n[ssh]\nvariant = simple\n[push]\npushOption = merge\n");
        forge.gate.write(".gitconfig", &config);
        forge
    }

    fn command(&self, agent: &str, script: &str) -> Command {
        let script = format!("exec 2>&1; URL={}; {HELPERS}\n{script}", self.backend.url);
        let absolute = |name| self.gate.path(name).display().to_string();
        let command = self.gate.cli(&["sandbox", "--", "sh", "-c", &script]).by(agent);
        let command = command.env("TRAINSTOP_CONFIG", &absolute("trainstop.yaml")).env("HOME", &absolute("home"));
        command.in_folder(&self.gate.path("work"))
    }

    /// Runs a script in a clone of the repository, as the agent that never waits. Returns all that it printed.
    fn in_clone(&self, script: &str) -> String {
        self.command("hasty", &format!("[ -d app ] || git clone -q $URL/app.git; cd app\n{script}")).run().stdout
    }

    /// Sends the last request of a push with curl, and so without the read with which git would start.
    fn push_without_git(&self, repository: &str) -> String {
        let line = format!("{} {} refs/heads/side", "1".repeat(40), "0".repeat(40));
        let body = format!("{:04x}{line}\\0 report-status0000", line.len() + 19);
        let script = format!("printf '{body}' | curl -sS --data-binary @- $URL/{repository}/git-receive-pack");
        self.command("hasty", &script).run().stdout
    }

    fn server(&self, script: &str) -> String {
        run_script(&self.gate.path("server/app.git"), script)
    }

    fn tip(&self) -> String {
        self.server("git log -1 --format=%s trunk")
    }

    fn action(&self, status: &str) -> Response {
        self.gate.by("ana").await_action(status)
    }
}

#[test]
fn a_push_waits_with_its_commits_and_files_and_is_sent_once_when_it_is_approved() {
    let forge = Forge::new("", "");
    let told = forge.in_clone("commit third; git push");
    let action = forge.action("waiting_approval");
    assert_contains(&told, &format!("[remote rejected] trunk -> trunk (Not sent yet: action {}", action.id()));
    let push = &action["arguments"];
    assert_eq!([&push["repository"], &push["updates"][0]["kind"]], ["app.git", "fast_forward"]);
    assert_eq!((column(&push["commits"], "subject"), &push["files"]), (vec!["third"], &json!(["third"])));
    assert_eq!(forge.backend.count(PUSHES), 0);

    forge.gate.by("ana").approve(&action);
    assert_contains(&forge.in_clone("git push && git push"), "Everything up-to-date");
    assert_eq!((forge.tip().as_str(), forge.backend.count(PUSHES)), ("third", 1));
    assert_eq!(forge.server("find ../../state/mirrors -path '*/scratch/*'"), "");
}

#[test]
fn a_push_that_is_approved_while_git_waits_succeeds_at_once() {
    let forge = Forge::new("", "");
    forge.in_clone("commit third");
    std::thread::scope(|scope| {
        scope.spawn(|| forge.gate.by("ana").approve(&forge.action("waiting_approval")));
        forge.command("bot", "git -C app push").succeeds();
    });
    assert_eq!(forge.tip(), "third");
}

#[test]
fn git_prints_why_a_push_was_rejected() {
    let forge = Forge::new("", "");
    forge.in_clone("git push -f origin HEAD~:trunk");
    let action = forge.action("waiting_approval");
    let update = &action["arguments"]["updates"][0];
    assert_eq!([&update["kind"], &update["lost_commits"]], [&json!("force"), &json!(1)]);
    forge.gate.by("ana").reject(&action);
    assert_contains(&forge.in_clone("git push -f origin HEAD~:trunk"), "rejected");
    assert_eq!((forge.tip().as_str(), forge.backend.count(PUSHES)), ("second", 0));
}

#[test]
fn a_push_that_the_policy_forbids_does_not_make_the_gate_fetch_the_repository() {
    let forge = Forge::new("writes: deny", "");
    assert_contains(&forge.in_clone("commit third; git push"), "does not let a program in the sandbox change");
    assert!(!forge.gate.path("state/mirrors").exists());
}

#[test]
fn the_gate_fetches_for_a_push_only_what_the_run_may_read() {
    let rule =
        r#"tools: { forge_read: { rules: [{ name: shut, when: "args.path.startsWith('/app')", then: deny }] } }"#;
    for (proxy, rest, words) in [
        ("reads: deny", "", "read from this host"),
        ("reads: hold", "", "waiting for a person's approval"),
        ("registry: go", "", "push with git to this host"),
        ("", rule, "shut"),
    ] {
        let forge = Forge::new(proxy, rest);
        assert_contains(&forge.push_without_git("app.git"), words);
        assert_eq!((forge.backend.count(""), forge.gate.path("state/mirrors").exists()), (0, false));
    }

    let forge = Forge::new("", "");
    assert_contains(&forge.push_without_git("missing.git"), "HTTP 404");
    assert_eq!((forge.backend.count(""), forge.gate.path("state/mirrors").exists()), (1, false));
    assert_contains(&forge.push_without_git("app.git"), "waiting for a person's approval");
}

#[test]
fn the_read_with_which_git_starts_a_push_serves_for_one_fetch_that_no_rule_forbids() {
    let push = "git -C app push $URL/app.git trunk";
    let commit = "git clone -q server/app.git work/app; git -C work/app commit -q --allow-empty -m third";
    let forge = Forge::new("reads: hold", WITHOUT_APPROVAL);
    run_script(&forge.gate.path(""), commit);
    forge.command("hasty", push).run();
    forge.gate.by("ana").approve(&forge.action("waiting_approval"));
    forge.command("hasty", push).succeeds();
    assert_eq!(forge.tip(), "third");
    let requests = forge.backend.count("");
    assert_contains(&forge.push_without_git("app.git"), "waiting for a person's approval");
    assert_eq!(forge.backend.count(""), requests);

    let rule = r#"{ name: no_fetch, when: "args.query == 'service=git-upload-pack'", then: deny }"#;
    let forge = Forge::new("", &format!("tools: {{ forge_read: {{ rules: [{rule}] }} }}"));
    run_script(&forge.gate.path(""), commit);
    assert_contains(&forge.command("hasty", push).run().stdout, "no_fetch");
    assert_eq!(forge.backend.count("upload-pack"), 0);
}

#[test]
fn a_secret_in_a_file_that_a_later_commit_replaces_holds_the_push() {
    let forge = Forge::new("", WITHOUT_APPROVAL);
    forge.in_clone(&format!("commit key ghp_{}; commit key nothing; git push", "a1B2".repeat(9)));
    forge.action("waiting_approval").is_held_for("secret_in_argument");
    assert_eq!(forge.tip(), "second");
}

#[test]
fn a_large_push_from_a_shallow_clone_arrives() {
    let forge = Forge::new("", WITHOUT_APPROVAL);
    let script =
        "git clone -q --depth 1 $URL/app.git && cd app && seq 1001 > long && head -c 3000000 /dev/urandom > noise &&
         git add . && commit third && git push";
    forge.command("hasty", script).succeeds();
    assert_eq!(forge.server("git fsck; git log --format=%s"), "third\nsecond\nfirst");
}

#[test]
fn a_server_that_takes_only_basic_gets_the_token_in_that_form_from_then_on() {
    let forge = Forge::new("", WITHOUT_APPROVAL);
    forge.backend.state.lock().unwrap().required_authorization = Some(BASIC.to_owned());
    forge.in_clone("commit third; git push");
    assert_eq!(forge.tip(), "third");
    let sent =
        Vec::from_iter(forge.backend.state.lock().unwrap().log.iter().map(|(_, header)| header.clone().unwrap()));
    assert_eq!(sent[0], format!("Bearer {KEY}"));
    assert!(sent[1..].iter().all(|header| header == BASIC), "{sent:?}");

    forge.backend.state.lock().unwrap().required_authorization = Some("another".to_owned());
    assert_contains(&forge.in_clone("git fetch"), "did not accept the gate's credential");
}

#[test]
fn the_servers_messages_and_refusals_reach_git_without_the_credential() {
    let forge = Forge::new("", WITHOUT_APPROVAL);
    let hook = format!(r#"echo "seen {KEY} and {BASIC}"; [ "$1" != refs/heads/trunk ]"#);
    forge.gate.write_script("server/app.git/hooks/update", &hook);
    let told = forge.in_clone("commit third; git push origin trunk trunk:side");
    for line in ["remote: seen [secret] and Basic [secret]", "trunk -> trunk (hook declined)", "[new branch]"] {
        assert_contains(&told, line);
    }
    forge.action("failed").is("failed", "tool_error");
    assert_eq!([forge.tip(), forge.server("git log -1 --format=%s side")], ["second", "third"]);
}

#[test]
fn a_push_whose_answer_is_lost_is_unknown_and_git_does_not_report_success() {
    let forge = Forge::new("", WITHOUT_APPROVAL);
    forge.backend.state.lock().unwrap().drops_push_answers = true;
    assert_contains(&forge.in_clone("commit third; git push && echo succeeded"), "may or may not have taken effect");
    forge.action("unknown");
    assert_eq!(forge.backend.count(PUSHES), 1);
}

#[test]
fn a_malformed_or_disguised_push_is_refused_in_words() {
    let forge = Forge::new("", "");
    let post = |path: &str| forge.command("hasty", &format!("curl -sS -d 000dpush-cert '{}{path}'", forge.backend.url));
    assert_contains(&post("/app.git/git-receive-pack").run().stdout, "push certificate");
    for path in ["/app.git/git-receive-pack/", "/app.git/git-receive-pack?a", "/app.git%2FGit-Receive-Pack"] {
        assert_contains(&post(path).run().stdout, "looks like a git push");
    }
    assert_eq!(forge.backend.count(""), 0);
}

#[test]
fn over_ssh_clones_fetches_and_pushes_work_in_both_protocols_and_object_formats() {
    for (format, version) in [("sha1", 0), ("sha256", 2)] {
        let forge = Forge::over_ssh(format);
        let clone = format!("git clone -q --depth 1 -c protocol.version={version} $URL/app.git && git -C app branch");
        assert_eq!(forge.command("hasty", &clone).succeeds().stdout.trim(), "* trunk");
        forge.server("git branch side trunk~");
        let told =
            forge.in_clone("git fetch -q origin side; git log --format=%s FETCH_HEAD; commit third; git push -q");
        assert_eq!([told.trim(), &forge.tip()], ["first", "third"]);
        assert_eq!(forge.backend.count(""), 0);
    }
}

#[test]
fn over_ssh_an_empty_repository_takes_its_first_push_and_a_missing_one_is_reported() {
    let forge = Forge::over_ssh("sha1");
    forge.server("git init -q --bare ../empty.git");
    let script = "git clone -q $URL/empty.git && cd empty && head -c 2000000 /dev/urandom > noise && git add noise &&
        commit first && git push origin HEAD:refs/heads/trunk";
    forge.command("hasty", script).succeeds();
    assert_eq!(forge.server("git -C ../empty.git log --format=%s trunk"), "first");
    assert_contains(
        &forge.command("hasty", "git clone $URL/missing.git").run().stdout,
        "not appear to be a git repository",
    );
}
