//! Tests `trainstop sandbox`, and the sandbox around the gate's child processes. The tests need bubblewrap and curl.
//!
//! The sandboxed scripts touch only files and servers that the test created. The test inspects those afterwards from
//! outside the sandbox.

use std::fs;

use crate::rig::*;

const POLICY: &str = r#"
credentials:
  key: { static: { file: api.key } }
upstreams:
  api: { http: { base_url: "$API" }, credential: key }
tools:
  get: { risk: read, request: { method: GET, path: /get } }
"#;
const OUTSIDE: &str = "gated";
const INSIDE: &str = "work/conf/gated";

/// A running gate whose policy and state are in the folder `place`. The test also has the folders `work` and `home`.
struct SandboxFixture {
    api: HttpMock,
    gate: Gate,
    place: &'static str,
}

impl SandboxFixture {
    /// Starts the gate, with `rules` as the agent's `sandbox` settings.
    fn new(place: &'static str, rules: &str) -> Self {
        let site = Self { api: HttpMock::new(), gate: Gate::without_policy(), place };
        let policy = site.api.policy(POLICY).replace("  bot: {", &format!("  bot: {{ sandbox: {{ {rules} }},"));
        site.gate.write(&site.beside("trainstop.yaml"), &(policy + "include: [tools/*.yaml]\n"));
        site.gate.write(&site.beside("tools/run.yaml"), "tool: run\nrisk: external\ncommand: [bin/run]\n");
        site.gate.write_script(&site.beside("bin/run"), "true");
        site.gate.write(&site.beside("api.key"), "PRIVATE-key");
        site.gate.write("home/notes", "PRIVATE-notes");
        site.gate.write("work/readme", "Hello\n");
        site.gate.serve_with(site.cli(&["serve"]));
        site
    }

    fn beside(&self, name: &str) -> String {
        format!("{}/{name}", self.place)
    }

    fn absolute(&self, name: &str) -> String {
        self.gate.path(name).display().to_string()
    }

    fn cli(&self, args: &[&str]) -> Command {
        let command = self.gate.cli(args).in_folder(&self.gate.path("work")).env("HOME", &self.absolute("home"));
        let command = command.env("TRAINSTOP_CONFIG", &self.absolute(&self.beside("trainstop.yaml")));
        command.env("TRAINSTOP_STATE", &self.absolute(&self.beside("state")))
    }

    fn sh(&self, script: &str) -> Command {
        self.cli(&["sandbox", "--", "sh", "-c", script]).by("bot")
    }

    #[track_caller]
    fn assert_refuses(&self, change: impl FnOnce(Command) -> Command, why: &str) {
        assert_eq!(change(self.sh("echo ran")).fails(1, why).stdout, "");
    }
}

#[test]
fn only_the_working_folder_and_the_listed_paths_are_there_and_only_some_can_be_written() {
    let site = SandboxFixture::new(OUTSIDE, "read: [~/shown], write: [../cache]");
    ["home/shown/file", "cache/file", "other/file"].iter().for_each(|name| site.gate.write(name, &format!("{name}\n")));
    let script = "cat readme ~/shown/file ../cache/file ../other/file ~/notes ../gated/api.key; ls ../gated/state
        for file in readme ~/shown/file ../cache/file ../other/file ~/notes ~/new; do echo changed | tee $file >&2; done";
    assert_eq!(site.sh(script).succeeds().stdout, "Hello\nhome/shown/file\ncache/file\n");
    let files = ["work/readme", "cache/file", "home/shown/file", "other/file", "home/notes", "home/new"];
    let expected = ["changed\n", "changed\n", "home/shown/file\n", "other/file\n", "PRIVATE-notes", ""];
    assert_eq!(files.map(|name| site.gate.read(name)), expected);
}

#[test]
fn the_state_the_secret_files_and_the_token_file_are_hidden_even_in_the_working_folder() {
    require_sqlite();
    let site = SandboxFixture::new(INSIDE, "");
    site.gate.write("work/bot.token", &token("bot"));
    assert!(site.gate.path(&site.beside("state/key")).exists());
    let script = "cat readme bot.token; cd conf/gated; cat api.key; ls -A state
        echo planted | tee api.key state/key >&2; mv api.key moved; mv state moved; cat moved; true";
    let sandboxed = site.cli(&["sandbox", "--token-file", "bot.token", "--", "sh", "-c", script]);
    assert_eq!(sandboxed.succeeds().stdout, "Hello\n");
    assert_eq!(site.gate.read(&site.beside("api.key")), "PRIVATE-key");
    assert!(!site.gate.read(&site.beside("state/key")).contains("planted"));
    assert!(!site.gate.path(&site.beside("moved")).exists());
}

#[test]
fn what_decides_the_gates_behaviour_cannot_be_edited_or_swapped_from_inside() {
    let site = SandboxFixture::new(INSIDE, "");
    // The first run creates the missing lock file, so that a sandboxed command cannot create a false one.
    site.sh("true").succeeds();
    let kept = ["trainstop.yaml", "trainstop.lock", "tools/run.yaml", "bin/run"];
    let contents = || kept.map(|name| fs::read_to_string(site.gate.path(&site.beside(name))).unwrap());
    let before = contents();
    let script = format!(
        r#"attempt() {{ sh -c "$1" && echo "$1"; }}
        attempt 'touch conf/gated/allowed'
        for file in {}; do
            file=conf/gated/$file
            attempt "echo >> $file"; attempt "rm $file"; attempt "cp readme new && mv new $file"; attempt "ln $file link"
        done
        attempt 'touch conf/gated/tools/new.yaml'
        for folder in conf/gated/tools conf/gated/bin conf/gated conf; do attempt "mv $folder $folder.old"; done
        true"#,
        kept.join(" ")
    );
    assert_eq!(site.sh(&script).succeeds().stdout, "touch conf/gated/allowed\n");
    assert_eq!(contents(), before);
}

#[test]
fn a_program_or_a_secret_file_that_is_not_there_yet_cannot_be_planted() {
    let site = SandboxFixture::new(INSIDE, "");
    let planted = ["bin/run", "api.key"].map(|name| {
        let file = site.beside(name);
        fs::remove_file(site.gate.path(&file)).unwrap();
        // The exit code is ignored, because the sandbox may either protect the path or refuse to start.
        site.sh(&format!("echo planted > conf/gated/{name}")).run();
        let content = site.gate.read(&file);
        site.gate.write(&file, "Back");
        content
    });
    assert_eq!(planted, ["", ""]);
}

#[test]
fn a_policy_that_is_replaced_from_outside_ends_the_sandbox() {
    let site = SandboxFixture::new(INSIDE, "");
    let policy = site.beside("trainstop.yaml");
    std::thread::scope(|scope| {
        scope.spawn(|| site.sh("touch started; sleep 60").fails(1, "trainstop.yaml was replaced from outside"));
        eventually("the command has started", || site.gate.path("work/started").exists());
        site.gate.write("saved", &site.gate.read(&policy));
        fs::rename(site.gate.path("saved"), site.gate.path(&policy)).unwrap();
    });
}

#[test]
fn a_layout_that_cannot_be_guarded_is_refused() {
    require_sqlite();
    let site = SandboxFixture::new(OUTSIDE, "");
    site.assert_refuses(|sh| sh.env("HOME", &site.absolute("work")), "the whole home folder");
    site.assert_refuses(|sh| sh.in_folder(&site.gate.path("gated/state")), "inside the gate's state");
    site.assert_refuses(|sh| sh.in_folder(&site.gate.path("gated/tools")), "`include` takes in");
    std::os::unix::fs::symlink("../gated", site.gate.path("work/link")).unwrap();
    site.assert_refuses(|sh| sh.env("TRAINSTOP_CONFIG", "link/trainstop.yaml"), "which could be changed");
}

#[test]
fn a_listed_path_that_leads_through_a_link_is_refused() {
    for rules in ["read: [../work/link]", "write: [../work/link/inner]"] {
        let site = SandboxFixture::new(OUTSIDE, rules);
        site.gate.write("other/inner/file", "PRIVATE");
        std::os::unix::fs::symlink("../other", site.gate.path("work/link")).unwrap();
        site.assert_refuses(|sh| sh, "leads through a link");
    }
}

#[test]
fn it_is_the_running_gates_state_and_policy_that_are_guarded_whatever_the_flags_say() {
    require_sqlite();
    let site = SandboxFixture::new(INSIDE, "");
    assert!(site.gate.path(&site.beside("state/key")).exists());
    let unflagged = site.sh("cat readme; ls -A conf/gated/state").without_env("TRAINSTOP_STATE");
    assert_eq!(unflagged.succeeds().stdout, "Hello\n");
    site.gate.write("other.yaml", &base_policy(""));
    site.assert_refuses(|sh| sh.env("TRAINSTOP_CONFIG", &site.absolute("other.yaml")), "name it with --config");
}

#[test]
fn the_environment_is_clean_but_for_the_agents_own_token_and_what_the_policy_adds() {
    let site = SandboxFixture::new(OUTSIDE, "env: { PLAIN: written, MODEL_KEY: { env: OUTER_KEY } }");
    let env = site.cli(&["sandbox", "--", "env"]).by("bot").env("OUTER_KEY", "the-model-key").env("LANG", "C");
    let printed = env.succeeds().stdout;
    let is_for_the_proxy = |line: &&str| line.starts_with("GIT_") || line.ends_with("/ca-bundle.pem");
    let names = printed.lines().filter(|line| !is_for_the_proxy(line)).filter_map(|line| line.split('=').next());
    let mut names = Vec::from_iter(names.filter(|name| !name.to_lowercase().ends_with("_proxy") && *name != "PWD"));
    names.sort_unstable();
    assert_eq!(names, ["HOME", "LANG", "MODEL_KEY", "PATH", "PLAIN", "TRAINSTOP_TOKEN", "TRAINSTOP_URL"]);
    for line in ["MODEL_KEY=the-model-key", "PLAIN=written", &format!("TRAINSTOP_TOKEN={}", token("bot"))] {
        assert_contains(&printed, line);
    }
}

#[test]
fn no_token_but_an_agents_or_a_runs_goes_inside() {
    let site = SandboxFixture::new(OUTSIDE, "");
    for name in ["ana", "root", "app", "nobody"] {
        site.assert_refuses(|sh| sh.by(name), "an agent's or a run's token");
    }
    let run = site.gate.run(json!({}));
    assert_eq!(site.sh("echo $TRAINSTOP_TOKEN").env("TRAINSTOP_TOKEN", &run.token).succeeds().stdout.trim(), run.token);
    site.gate.stop();
    site.assert_refuses(|sh| sh, "a running gate");
}

#[test]
fn a_tool_is_reached_through_the_gate_and_no_other_way() {
    let site = SandboxFixture::new(OUTSIDE, "");
    let script = format!(
        r#"for way in "" --proxytunnel "--noproxy 127.0.0.1"; do
            curl -fsS -o answer $way $TRAINSTOP_URL/v1/actions -H "authorization: Bearer $TRAINSTOP_TOKEN" \
                -H 'content-type: application/json' -d '{{"tool":"get","arguments":{{}}}}' && echo gate
            curl -fsS $way {}/direct && echo direct
        done; true"#,
        site.api.url()
    );
    let output = site.sh(&script).succeeds();
    assert_eq!(output.stdout, "gate\ngate\ngate\n", "{output:?}");
    assert_eq!(site.api.lines(), ["GET /get"; 3]);
    assert_eq!(site.api.header("authorization"), ["Bearer PRIVATE-key"; 3]);
}

#[test]
fn a_listed_host_is_reached_and_any_other_is_refused_and_logged() {
    let (listed, unlisted) = (HttpMock::new(), HttpMock::new());
    let site = SandboxFixture::new(OUTSIDE, &format!(r#"hosts: ["{}"]"#, listed.address));
    let (good, bad) = (listed.url(), unlisted.url());
    listed.replies("moved", &[Reply::RawThenClose(format!("HTTP/1.1 302 Mock\r\nlocation: {bad}/\r\n\r\n"))]);
    let script = format!(
        "curl -fsS {good}/plain -d one; curl -fsS --proxytunnel {good}/tunnel -d two
        curl -fsS {bad}; curl -fsS --proxytunnel {bad}; curl -fsSL {good}/moved; true"
    );
    let output = site.sh(&script).succeeds();
    assert_eq!(output.stdout, r#"{"ok":true}"#.repeat(2), "{output:?}");
    let heard = Vec::from_iter(listed.requests().iter().map(|request| format!("{} {}", request.line, request.body)));
    assert_eq!(heard, ["POST /plain one", "POST /tunnel two", "GET /moved "]);
    assert_eq!(output.stderr.matches(&format!("stopped a request to {}", unlisted.address)).count(), 3);
    // The list of allowed hosts applies only to that agent. Another agent's sandbox has its own loopback interface,
    // where nothing listens, and the proxy refuses its requests.
    site.sh(&format!("curl -fsS {good}")).by("reader").fails(7, "");
    site.sh(&format!("curl -fsS --noproxy '' {good}")).by("reader").fails(22, "stopped a request");
    assert_eq!((listed.lines().len(), unlisted.connections()), (3, 0));
}

#[test]
fn without_a_working_bubblewrap_nothing_runs() {
    let site = SandboxFixture::new(OUTSIDE, "");
    site.assert_refuses(|sh| sh.env("PATH", &site.absolute("nothing")), "bubblewrap is not installed");
    site.gate.write_script("work/bwrap", "echo ran");
    site.assert_refuses(|sh| sh.env("PATH", ".:"), "bubblewrap is not installed");
    site.gate
        .write_script("broken/bwrap", &format!(": > {}; echo no user namespaces >&2; exit 1", site.absolute("tried")));
    let path = format!("{}:/usr/bin:/bin", site.absolute("broken"));
    site.assert_refuses(|sh| sh.env("PATH", &path), "is not the system's");
    assert!(!site.gate.path("tried").exists());
    site.assert_refuses(|sh| sh.env("TRAINSTOP_BUBBLEWRAP", "bwrap"), "not the whole path of a program");
    let named = site.absolute("broken/bwrap");
    site.assert_refuses(|sh| sh.env("TRAINSTOP_BUBBLEWRAP", &named), "cannot work here (no user namespaces)");
    assert!(site.gate.path("tried").exists());
}

#[test]
fn the_command_has_the_callers_streams_and_gives_its_exit_code() {
    let site = SandboxFixture::new(OUTSIDE, "");
    let output = site.sh("cat; trainstop --version >&2; exit 42").with_stdin("typed").fails(42, "trainstop ");
    assert_eq!(output.stdout, "typed");
    site.sh("kill -TERM $$").fails(143, "");
    site.cli(&["sandbox", "--", "./missing"]).by("bot").fails(1, "cannot start ./missing");
}

/// A shell script that acts as an MCP server. Its only tool runs `./probe`.
const SERVER: &str = r#"while read -r line; do
  id=$(echo "$line" | sed -nE 's/.*"id":("[^"]*"|[0-9]+).*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"probe","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) ./probe >&2; answer='"result":{"content":[]}' ;;
    *) answer='"error":{"code":-32601,"message":"No such method"}' ;;
  esac
  [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$answer}"
done"#;

const COMMAND_TOOL: &str = "tools:\n  probe: { risk: read, command: [./probe], sandbox: $RULES }";
const MCP_CHILD: &str =
    "upstreams:\n  child: { mcp: { command: [./server], sandbox: $RULES } }\ntools:\n  probe: { risk: read }";

/// Returns a stopped gate whose `probe` tool runs `script` in a sandbox with these `rules`.
fn child_gate(tools: &str, rules: &str, script: &str) -> Gate {
    let secret = "credentials:\n  key: { static: { file: api.key } }\n";
    let gate = Gate::stopped(&(base_policy(&tools.replace("$RULES", rules)) + secret));
    gate.write_script("server", SERVER);
    gate.write_script("probe", script);
    ["api.key", "readme", "out/seen"].iter().for_each(|name| gate.write(name, &format!("{name}\n")));
    gate
}

test_each!(a_sandboxed_child_has_only_what_its_rules_list: command_tool = super::COMMAND_TOOL, mcp = super::MCP_CHILD);
fn a_sandboxed_child_has_only_what_its_rules_list(tools: &str) {
    let (listed, unlisted, home) = (HttpMock::new(), HttpMock::new(), tempfile::tempdir().unwrap());
    let (good, bad) = (listed.url(), unlisted.url());
    let script = format!(
        r#"exec > out/seen; cat readme api.key; ls -A state; touch planted; curl -fsS {good}/listed
        curl -fsS {bad}; curl -fsS --noproxy 127.0.0.1 {bad}; curl -fsS "$(cat gate.url)/healthz" && echo gate; true"#
    );
    let gate = child_gate(tools, &format!(r#"{{ write: [out], hosts: ["{}"] }}"#, listed.address), &script);
    gate.serve_with(gate.cli(&["serve"]).env("HOME", home.path().to_str().unwrap()));
    gate.write("gate.url", &gate.url());
    gate.by("bot").call("probe", json!({})).is("completed", "auto_allowed");
    assert_eq!(gate.read("out/seen"), "readme\n{\"ok\":true}");
    assert!(!gate.path("planted").exists());
    assert_eq!((listed.lines().len(), unlisted.connections()), (1, 0));
    gate.await_log(&format!("refused a connection to {}", unlisted.address));
}

test_each!(a_child_is_never_run_without_its_sandbox: command_tool = super::COMMAND_TOOL, mcp = super::MCP_CHILD);
fn a_child_is_never_run_without_its_sandbox(tools: &str) {
    let (gate, home) = (child_gate(tools, "{}", ": > ran"), tempfile::tempdir().unwrap());
    gate.write_script("server", ": > ran");
    gate.serve_with(gate.cli(&["serve"]).env("HOME", home.path().to_str().unwrap()).env("PATH", ""));
    assert_ne!(gate.by("bot").call("probe", json!({}))["status"], "completed");
    gate.await_log("bubblewrap is not installed");
    assert!(!gate.path("ran").exists());
}

#[test]
fn a_secret_that_is_rotated_in_a_read_only_folder_stays_hidden_from_a_running_command() {
    let script = "touch out/started; until [ -e out/rotated ]; do sleep 0.05; done; cat readme api.key new.key; true";
    let (gate, home) = (child_gate(COMMAND_TOOL, "{ write: [out] }", script), tempfile::tempdir().unwrap());
    gate.serve_with(gate.cli(&["serve"]).env("HOME", home.path().to_str().unwrap()));
    let call = gate.by("bot").begin_call("probe", json!({}));
    eventually("the command has started", || gate.path("out/started").exists());
    gate.write("new.key", "PRIVATE-rotated");
    fs::rename(gate.path("new.key"), gate.path("api.key")).unwrap();
    gate.write("out/rotated", "");
    assert_eq!(call.response().is("completed", "auto_allowed")["result"]["stdout"], "readme\n");
}

#[test]
fn a_sandboxed_command_that_is_killed_is_in_doubt_and_one_that_is_missing_was_never_run() {
    let tool = r#"tools:
  probe: { risk: external, approval: { required: false }, command: [./probe, "--", "{args.end}"], sandbox: $RULES }"#;
    let script = r#"echo "$2" >> out/log; [ "$2" = signal ] && kill -KILL $$; exit 137"#;
    let (gate, home) = (child_gate(tool, "{ write: [out] }", script), tempfile::tempdir().unwrap());
    gate.serve_with(gate.cli(&["serve"]).env("HOME", home.path().to_str().unwrap()));
    let call = |end: &str| gate.by("bot").call("probe", json!({ "end": end }));
    // Bubblewrap exits with the same code in both of these cases, but the gate must tell them apart.
    call("exit").is("failed", "tool_error");
    call("signal").is("unknown", "outcome_unknown");
    fs::remove_file(gate.path("probe")).unwrap();
    call("missing").is("failed", "upstream_unreachable");
    assert_eq!(gate.read("out/log"), "exit\nsignal\n");
}
