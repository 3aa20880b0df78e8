//! Exports, verifies and replays a million events, while the gate goes on answering.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use trainstop_mcp::transfer;

use crate::peers::Process;

/// A read is one event, which gives replay the most to do.
const READS: usize = 1_000_000;
const CONNECTIONS: usize = 32;
const AGENT: &str = "benchmark-agent-token";

const POLICY: &str = r#"
version: 1
agents: { bot: { token: { env: AGENT }, tools: ["*"] } }
upstreams: { desk: { mcp: { url: "UPSTREAM/mcp" } } }
tools:
  look: { name: tool, risk: read }
  send: { name: tool, risk: external, resource: "ticket:{args.ticket_id}", approval: { required: false } }
"#;

pub async fn run() -> Result<()> {
    let (folder, upstream) = (tempfile::tempdir()?, Process::peer(&["upstream"])?);
    let gate = Process::gate(folder.path(), &POLICY.replace("UPSTREAM", &upstream.url), &[("AGENT", AGENT)])?;
    let client = transfer::client_builder(&gate.url.parse()?).build()?;
    let call = async |tool: &str, ticket: String| {
        let body = json!({ "tool": tool, "arguments": { "ticket_id": ticket } }).to_string();
        let response = client.post(format!("{}/v1/actions", gate.url)).bearer_auth(AGENT).body(body).send().await?;
        let action: Value = serde_json::from_slice(&response.error_for_status()?.bytes().await?)?;
        ensure!(action.get("status").is_some_and(|status| status == "completed"), "a call did not run: {action}");
        Ok(())
    };
    let share = async |first| {
        for number in (first..READS).step_by(CONNECTIONS) {
            call("look", format!("T-{number}")).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CONNECTIONS).map(share)).await?;

    println!("| Command | Seconds | Peak memory, MiB | A side effect meanwhile: median, ms | Slowest, ms |");
    println!("|---|---|---|---|---|");
    for words in ["audit export", "audit verify", "audit verify --file export.jsonl", "replay"] {
        let output = if words == "audit export" { "export.jsonl" } else { "output" };
        let mut command = Command::new(std::env::current_exe()?.with_file_name("trainstop"));
        command.args(words.split(' ')).args(["--state", "state"]).env_clear().current_dir(folder.path());
        let mut child = command.stdout(File::create(folder.path().join(output))?).stderr(Stdio::null()).spawn()?;
        let (start, mut peak_kib, mut times) = (Instant::now(), 0, Vec::new());
        while child.try_wait()?.is_none() {
            peak_kib = peak_kib.max(peak_memory_kib(child.id()).unwrap_or(0));
            let sent = Instant::now();
            call("send", format!("{words} {}", times.len())).await?;
            times.push(sent.elapsed().as_secs_f64() * 1e3);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        ensure!(child.wait()?.success(), "`trainstop {words}` failed");
        times.sort_by(f64::total_cmp);
        let (median, slowest) = times.get(times.len() / 2).zip(times.last()).context("no call was made")?;
        let seconds = start.elapsed().as_secs_f64();
        println!("| `{words}` | {seconds:.1} | {} | {median:.1} | {slowest:.1} |", peak_kib / 1024);
    }
    Ok(())
}

fn peak_memory_kib(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(Path::new("/proc").join(process.to_string()).join("status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
