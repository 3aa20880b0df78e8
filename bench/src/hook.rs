//! Times `trainstop hook` as a coding agent experiences it, from process start to exit, under a policy that does not
//! confine the agent, and has a long list of allowed commands.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::processes::Process;

const POLICY: &str = include_str!("../../crates/trainstop/src/cli/init/coding/earlier_policy.yaml");
const CALLS: usize = 500;

pub fn run() -> Result<()> {
    let (folder, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let program = std::env::current_exe()?.with_file_name("trainstop");
    let trainstop = |args: &[&str]| {
        let mut command = Command::new(&program);
        command.args(args).current_dir(&folder).env_clear().env("HOME", home.path());
        command
    };
    std::fs::write(folder.path().join("trainstop.yaml"), POLICY)?;
    let token = trainstop(&["token", "create", "hook", "--state", "state"]).output()?;
    ensure!(token.status.success(), "no token was issued: {}", String::from_utf8_lossy(&token.stderr));
    std::fs::write(folder.path().join("token"), token.stdout)?;
    let gate = Process::gate(folder.path(), POLICY, &[])?;
    let hook = ["hook", "claude-code", "--token-file", "token", "--url", &gate.url];

    let code = "    let total = prices.iter().sum::<u64>();\n".repeat(100);
    let calls = [
        ("Bash", json!({ "command": "cargo test --workspace 2>&1 | tail -20 && git status --short" })),
        ("Read", json!({ "file_path": folder.path().join("src/main.rs") })),
        ("Write", json!({ "file_path": folder.path().join("src/main.rs"), "content": code })),
    ];
    println!("| Hook call | Median, ms | 99th percentile, ms |\n|---|---|---|");
    for (tool, input) in calls {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for call in 0..CALLS {
            let event = |name: &str, response: Option<&str>| {
                json!({
                    "session_id": tool, "cwd": folder.path(), "hook_event_name": name, "tool_name": tool,
                    "tool_input": input, "tool_use_id": format!("use-{call}"), "tool_response": response,
                })
            };
            before.push(time(trainstop(&hook), &event("PreToolUse", None))?);
            after.push(time(trainstop(&hook), &event("PostToolUse", Some(&code)))?);
        }
        print_row(&format!("Before `{tool}`"), before);
        print_row(&format!("After `{tool}`, with a 4 kB result"), after);
    }
    Ok(())
}

fn time(mut hook: Command, event: &Value) -> Result<Duration> {
    let (event, start) = (event.to_string(), Instant::now());
    let mut child = hook.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(event.as_bytes())?;
    let (output, time) = (child.wait_with_output()?, start.elapsed());
    ensure!(output.status.success() && output.stdout.is_empty(), "the hook refused: {output:?}");
    Ok(time)
}

fn print_row(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, slow] =
        [CALLS / 2, CALLS * 99 / 100].map(|rank| times.get(rank).map_or(0.0, |time| time.as_secs_f64() * 1e3));
    println!("| {name} | {median:.1} | {slow:.1} |");
}
