//! Plays Claude Code's part. It runs the hook and the wrapper that `trainstop init claude-code` has put in the settings
//! of a scratch home folder.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

const CONVERSATION: &str = "bench";

/// A user with one project, and a gate that is stopped when this value is dropped.
pub struct ScriptedHost {
    home: TempDir,
    pub project: PathBuf,
    settings: Value,
    calls: usize,
}

/// The time that each part of one confined command took.
pub struct CommandTimes {
    pub hook_before: Duration,
    pub wrapper: Duration,
    /// Claude Code runs the hook after the call, and again after the call's batch. It does not wait for an `async` one.
    pub hooks_after: Duration,
}

impl ScriptedHost {
    /// Makes an empty project, and sets up a gate whose sandbox may also read the folders in `readable`.
    pub fn new(readable: &[&Path]) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut host = Self { project: home.path().join("project"), home, settings: Value::Null, calls: 0 };
        fs::create_dir(&host.project)?;
        host.git(&["init", "--quiet"])?;
        host.trainstop(&["init", "claude-code", "--yes"])?;
        host.settings = serde_json::from_slice(&fs::read(host.home.path().join(".claude/settings.json"))?)?;
        if !readable.is_empty() {
            let file = host.home.path().join(".config/trainstop/trainstop.yaml");
            let items = String::from_iter(readable.iter().map(|folder| format!("        - {}\n", json!(folder))));
            fs::write(&file, fs::read_to_string(&file)?.replacen(" read:\n", &format!(" read:\n{items}"), 1))?;
            host.trainstop(&["reload"])?;
        }
        Ok(host)
    }

    /// Commits the project's files and starts the conversation. Returns the time until a first command has run.
    pub fn begin(&mut self) -> Result<Duration> {
        self.git(&["add", "--all"])?;
        self.git(&["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "gc.auto=0", "commit", "-qmStart"])?;
        self.git(&["repack", "-adq"])?;
        let (starting, _) = self.run_hook("SessionStart", json!({ "source": "startup" }))?;
        // The command fails unless it is confined.
        Ok(starting + self.run_confined("test ! -e ~/.claude/settings.json")?.total())
    }

    /// Runs a line as Claude Code does when trainstop is not installed.
    pub fn run_directly(&self, line: &str) -> Result<Duration> {
        Ok(time(self.command("/bin/bash").args(["-c", &self.script_for(line)]), "")?.0)
    }

    pub fn run_confined(&mut self, line: &str) -> Result<CommandTimes> {
        self.calls += 1;
        let call = |response: Value| {
            let id = format!("use-{}", self.calls);
            json!({ "tool_name": "Bash", "tool_input": { "command": line }, "tool_use_id": id, "tool_response": response })
        };
        let (hook_before, verdict) = self.run_hook("PreToolUse", call(Value::Null))?;
        ensure!(verdict.contains(r#""allow""#), "the hook did not allow `{line}`: {verdict}");
        let (wrapper, printed) = time(self.command(self.wrapper()?).arg(self.script_for(line)), "")?;
        let ended = call(json!({ "stdout": printed, "stderr": "", "interrupted": false }));
        let (after_call, _) = self.run_hook("PostToolUse", ended.clone())?;
        let (after_batch, _) = self.run_hook("PostToolBatch", json!({ "tool_calls": [ended] }))?;
        Ok(CommandTimes { hook_before, wrapper, hooks_after: after_call + after_batch })
    }

    fn run_hook(&self, name: &str, mut event: Value) -> Result<(Duration, String)> {
        let hook = self.settings.pointer(&format!("/hooks/{name}/0/hooks/0")).context("the hook is not installed")?;
        let program = hook.get("command").and_then(Value::as_str).context("the hook has no command")?;
        let args = hook.get("args").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let common =
            [("hook_event_name", json!(name)), ("session_id", json!(CONVERSATION)), ("cwd", json!(self.project))];
        event.as_object_mut().context("the event is no object")?.extend(common.map(|(key, it)| (key.to_owned(), it)));
        let mut command = self.command(program);
        command.args(args).env("CLAUDE_PROJECT_DIR", &self.project).env("CLAUDE_CODE_SHELL_PREFIX", self.wrapper()?);
        let (time, output) = time(&mut command, &event.to_string())?;
        Ok((if hook.get("async") == Some(&json!(true)) { Duration::ZERO } else { time }, output))
    }

    fn wrapper(&self) -> Result<&str> {
        let prefix = self.settings.pointer("/env/CLAUDE_CODE_SHELL_PREFIX");
        prefix.and_then(Value::as_str).context("no wrapper is installed; this benchmark needs a working sandbox")
    }

    /// Wraps a line as Claude Code does. The line must have no single quote.
    fn script_for(&self, line: &str) -> String {
        format!("eval '{line}' < /dev/null && pwd -P >| '{}'", self.home.path().join("cwd").display())
    }

    fn git(&self, args: &[&str]) -> Result<()> {
        time(self.command("git").args(args), "").map(drop)
    }

    fn trainstop(&self, args: &[&str]) -> Result<()> {
        time(self.command(std::env::current_exe()?.with_file_name("trainstop")).args(args), "").map(drop)
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.project).env_clear().env("HOME", self.home.path());
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("CLAUDE_CODE_SESSION_ID", CONVERSATION);
        command
    }
}

impl Drop for ScriptedHost {
    fn drop(&mut self) {
        if let Err(error) = self.trainstop(&["init", "claude-code", "--remove", "--yes"]) {
            eprintln!("The gate may still be running: {error:#}");
        }
    }
}

impl CommandTimes {
    pub fn total(&self) -> Duration {
        self.hook_before + self.wrapper + self.hooks_after
    }
}

/// Runs a program that must succeed, and returns how long it took and what it printed.
fn time(command: &mut Command, input: &str) -> Result<(Duration, String)> {
    let start = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let (output, time) = (child.wait_with_output()?, start.elapsed());
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok((time, String::from_utf8(output.stdout)?))
}
