//! `trainstop reload` asks a running gate to read its policy again, through the API or with SIGHUP. This file also
//! contains the gate's handler for that signal.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use trainstop_engine::{Gate, load_policy};
use trainstop_store::{create_private_folder, write_private};

use crate::api::policy::ReloadResponse;
use crate::console::client::{items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{inline, print_json, print_stderr, print_stdout};

/// The name of the file in the state folder through which the gate answers a SIGHUP. A signal cannot carry a response,
/// so the command creates this file empty, and the gate writes the result of the reload into it.
const ANSWER_FILE: &str = "reload.json";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct ReloadArgs {
    /// Send SIGHUP to the gate with this process id, and wait for its answer. This needs the gate's --state, but no
    /// token
    #[arg(long, env = "TRAINSTOP_PID", value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
    /// Publish the file only if the policy with this digest is in force, and then even if the file is an old one
    #[arg(long, value_name = "DIGEST", value_parser = parse_digest, conflicts_with = "pid")]
    pub expect: Option<String>,
}

/// Checks the form of the value of `--expect`.
pub fn parse_digest(text: &str) -> Result<String> {
    let is_digest = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(is_digest, "a digest has 64 hexadecimal digits; `GET /v1/policy` gives the one in force");
    Ok(text.to_owned())
}

pub async fn run(args: &ReloadArgs, options: &GlobalOptions) -> Result<()> {
    // A signal needs no token, and where no sandbox works the user has none stored.
    let own_pid = options.own_gate().map(|gate| gate.start_if_stopped().map(|_| gate.pid())).transpose()?.flatten();
    // A signal cannot carry the expected digest.
    let reloaded = match args.pid.and_then(Pid::from_raw).or(own_pid).filter(|_| args.expect.is_none()) {
        Some(pid) => reload_by_signal(pid, &options.state()?).await?,
        None => {
            let body = args.expect.as_ref().map_or_else(|| json!({}), |digest| json!({ "expect": digest }));
            options.client()?.post("/v1/policy/reload", &body).await?
        }
    };
    let read = inline(text_at(&reloaded, "/config"));
    if reloaded.get("drifted") == Some(&Value::Bool(true)) {
        if options.json {
            print_json(&reloaded)?;
        }
        bail!(
            "the secrets were read again, but {read} was not published. {}",
            inline(text_at(&reloaded, "/warnings/0"))
        );
    }
    if !is_reloaded_policy(&options.config, &reloaded) {
        let mismatch = format!(
            "{} is not in force. The gate reads only the file that it was started with, and has reloaded {read}, which differs",
            options.config.display()
        );
        ensure!(!options.has_explicit_config(), mismatch);
        if options.config.exists() {
            print_stderr(&format!("warning: {mismatch}"));
        }
    }
    if options.json {
        return Ok(print_json(&reloaded)?);
    }
    for warning in items_at(&reloaded, "/warnings").iter().filter_map(Value::as_str) {
        print_stderr(&format!("warning: {warning}"));
    }
    Ok(print_stdout(&format!("The policy was reloaded from {read}."))?)
}

/// Reloads the policy after a SIGHUP. If `trainstop reload --pid` sent the signal and is waiting, writes the result to
/// the answer file.
pub async fn on_signal(gate: &Gate) {
    let file = gate.settings().state.join(ANSWER_FILE);
    let is_awaited = file.metadata().is_ok_and(|file| file.len() == 0);
    let answer = match gate.reload_expecting(None, None).await {
        Ok(outcome) => json!(ReloadResponse::new(gate, &outcome, Vec::new())),
        Err(problem) => {
            tracing::error!("the old policy stays in force: {:?}", problem.detail);
            json!({ "error": problem.detail })
        }
    };
    if is_awaited && let Err(error) = write_private(&file, &answer.to_string()) {
        tracing::error!("the command that asked for the reload cannot be answered: {error}");
    }
}

/// Makes the gate with this process id reload its policy, and returns the gate's answer.
pub async fn reload_by_signal(pid: Pid, state: &Path) -> Result<Value> {
    let file = state.join(ANSWER_FILE);
    create_private_folder(state)?;
    write_private(&file, "")?;
    let answer = signal_and_wait(pid, &file).await;
    drop(fs::remove_file(&file));
    let answer = answer?;
    ensure!(answer.get("error").is_none(), "the old policy stays in force: {}", text_at(&answer, "/error"));
    Ok(answer)
}

async fn signal_and_wait(pid: Pid, file: &Path) -> Result<Value> {
    kill_process(pid, Signal::HUP).with_context(|| format!("cannot signal process {}", pid.as_raw_nonzero()))?;
    let waiting = async {
        loop {
            let answer = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            if !answer.is_empty() {
                return Ok(serde_json::from_slice(&answer)?);
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let unanswered = |_| anyhow!("the gate did not answer in {ANSWER_TIMEOUT:?}; check --state, and see its log");
    timeout(ANSWER_TIMEOUT, waiting).await.map_err(unanswered)?
}

/// Returns whether the policy that the gate reloaded is the file `config`. The gate may be on another machine, so the
/// digests of the contents are compared. If this account cannot load the policy, the paths are compared instead.
fn is_reloaded_policy(config: &Path, reloaded: &Value) -> bool {
    match load_policy(config) {
        Ok(policy) => policy.source().text_digest().to_string() == text_at(reloaded, "/file_digest"),
        Err(_) => std::path::absolute(config).is_ok_and(|path| path == Path::new(text_at(reloaded, "/config"))),
    }
}
