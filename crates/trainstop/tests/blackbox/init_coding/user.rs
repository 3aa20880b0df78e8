//! A user with a scratch home folder and one project, whose gate is stopped when the test ends.

use std::ops::Deref;
use std::process;

use crate::rig::*;

pub const POLICY: &str = "home/.config/trainstop/trainstop.yaml";
pub const CLAUDE: &str = "home/.claude/settings.json";
pub const CODEX: &str = "home/.codex/hooks.json";

pub struct User {
    folder: Gate,
}

impl Deref for User {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.folder
    }
}

impl User {
    pub fn new() -> Self {
        let folder = Gate::without_policy();
        folder.write("home/.gitconfig", "[user]\nname = Me\nemail = me@example.com\n");
        folder.write("app/README.md", "An app.\n");
        Self { folder }
    }

    /// Returns a user who has run `init claude-code`. A held call is refused at once, and goes on waiting in the inbox.
    pub fn with_gate() -> Self {
        let user = Self::new();
        user.run(&["init", "claude-code"]).succeeds();
        user.edit_policy("hold_seconds: 110", "hold_seconds: 0");
        user
    }

    /// Returns a command that the user runs in the project, with none of trainstop's variables.
    pub fn run(&self, args: &[&str]) -> Command {
        let command = self.cli(args).in_folder(&self.path("app")).env("HOME", &self.full("home"));
        let command = command.env("PATH", &format!("{}:/usr/bin:/bin", self.full("home/.local/bin")));
        let command = command.env("GIT_CONFIG_NOSYSTEM", "1");
        ["TRAINSTOP_STATE", "TRAINSTOP_URL", "TRAINSTOP_LISTEN"].iter().fold(command, |it, name| it.without_env(name))
    }

    pub fn edit_policy(&self, old: &str, new: &str) {
        assert_contains(&self.read(POLICY), old);
        self.write(POLICY, &self.read(POLICY).replacen(old, new, 1));
        self.run(&["reload"]).succeeds();
    }

    /// Returns the hook that Claude Code's settings have, ready to be asked about a call.
    pub fn hook(&self, tool: &str, input: Value) -> Command {
        let settings = self.json(CLAUDE);
        let hook = &settings["hooks"]["PreToolUse"].as_array().unwrap().last().unwrap()["hooks"][0];
        let mut event = self.tool_use(tool, input);
        event["cwd"] = self.full("app").into();
        let hook = self.run(&Vec::from_iter(hook["args"].as_array().unwrap().iter().map(text)));
        let hook = hook.env("CLAUDE_CODE_SHELL_PREFIX", text(&settings["env"]["CLAUDE_CODE_SHELL_PREFIX"]));
        hook.env("CLAUDE_PROJECT_DIR", &self.full("app")).with_stdin(&event.to_string())
    }

    /// Returns `runs`, `waits` or `denied`.
    pub fn outcome(&self, tool: &str, input: Value) -> &'static str {
        match self.hook(tool, input).run().decision() {
            (decision, _) if decision != "deny" => "runs",
            (_, reason) if reason.contains("waiting for a person") => "waits",
            _ => "denied",
        }
    }

    /// Makes the agent ask to fetch from `host`, and returns the id of the action that then waits.
    pub fn ask_to_fetch(&self, host: &str) -> String {
        assert_eq!(self.outcome("WebFetch", json!({ "url": format!("https://{host}/") })), "waits");
        let inbox = self.run(&["inbox", "--json"]).succeeds().json();
        text(&inbox["items"].as_array().unwrap().last().unwrap()["id"]).to_owned()
    }

    pub fn json(&self, file: &str) -> Value {
        self.read(file).parse().unwrap()
    }

    pub fn full(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }

    /// Returns the full path of a file in the gate's state folder.
    pub fn in_state(&self, name: &str) -> String {
        let mut found = glob::glob(&self.full("home/**/gate.pid")).unwrap().flatten();
        found.next().map(|file| file.with_file_name(name).to_str().unwrap().to_owned()).unwrap_or_default()
    }

    /// Returns the process id of the gate, if it is running.
    pub fn gate_pid(&self) -> Option<String> {
        let file = std::fs::File::open(self.in_state("gate.pid")).ok()?;
        file.try_lock_shared().is_err().then(|| self.read(&self.in_state("gate.pid")).trim().to_owned())
    }

    pub fn kill_gate(&self) {
        if let Some(pid) = self.gate_pid() {
            process::Command::new("/bin/sh").args(["-c", r#"kill -KILL "$0""#, &pid]).status().unwrap();
            eventually("the gate has ended", || self.gate_pid().is_none());
        }
    }

    pub fn git(&self, folder: &str, args: &[&str]) {
        std::fs::create_dir_all(self.path(folder)).unwrap();
        let mut git = process::Command::new("git");
        git.args(args).current_dir(self.path(folder)).env("HOME", self.path("home"));
        assert!(git.output().unwrap().status.success());
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The user's gate's log:\n{}", self.read(&self.in_state("gate.log")));
        }
        self.kill_gate();
    }
}
