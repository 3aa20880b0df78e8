//! Times whole calls. The contenders take turns in short rounds, so that a noisy moment falls on all of them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use trainstop_mcp::transfer;

use crate::peers::Process;

const ROUNDS: usize = 10;
const CALLS_PER_ROUND: usize = 320;
const CONNECTIONS: usize = 16;
const AGENT: &str = "benchmark-agent-token";
const REVIEWER: &str = "benchmark-reviewer-token";

const POLICY: &str = r#"
version: 1
agents: { bot: { token: { env: AGENT }, tools: ["*"] } }
people: { lead: { token: { env: REVIEWER }, roles: [reviewer] } }
upstreams: { desk: { mcp: { url: "UPSTREAM/mcp" } } }
tools:
  look: { name: tool, risk: read }
  close: { name: tool, risk: external, resource: "ticket:{args.ticket_id}", approval: { required: false } }
  send: { name: tool, risk: external, resource: "ticket:{args.ticket_id}" }
"#;

struct Contender<'a> {
    name: &'a str,
    url: &'a str,
    tool: &'a str,
    latencies: Vec<Duration>,
    loaded_time: Duration,
}

struct Load {
    client: reqwest::Client,
    serial: AtomicU64,
}

pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let upstream = Process::peer(&["upstream"])?;
    let bare = Process::peer(&["relay", &upstream.url])?;
    let durable = Process::peer(&["relay", &upstream.url, &folder.path().join("relay.db").to_string_lossy()])?;
    let gate = Process::gate(
        folder.path(),
        &POLICY.replace("UPSTREAM", &upstream.url),
        &[("AGENT", AGENT), ("REVIEWER", REVIEWER)],
    )?;

    let mut contenders = [
        ("The upstream, with nothing between", &upstream, "tool"),
        ("A bare relay", &bare, "tool"),
        ("That relay with two SQLite commits", &durable, "tool"),
        ("trainstop: a read", &gate, "look"),
        ("trainstop: a side effect", &gate, "close"),
        ("trainstop: propose, approve, resume", &gate, "send"),
    ]
    .map(|(name, server, tool)| Contender {
        name,
        url: &server.url,
        tool,
        latencies: Vec::new(),
        loaded_time: Duration::ZERO,
    });
    let load = Load { client: transfer::client_builder(&gate.url.parse()?).build()?, serial: AtomicU64::new(0) };
    for contender in &contenders {
        load.series(contender, CALLS_PER_ROUND).await?;
    }
    for _ in 0..ROUNDS {
        for contender in &mut contenders {
            contender.latencies.extend(load.series(contender, CALLS_PER_ROUND).await?);
            let start = Instant::now();
            try_join_all((0..CONNECTIONS).map(|_| load.series(contender, CALLS_PER_ROUND / CONNECTIONS))).await?;
            contender.loaded_time += start.elapsed();
        }
    }

    println!("| | p50, ms | p99, ms | Calls/s at {CONNECTIONS} connections |\n|---|---|---|---|");
    for Contender { name, mut latencies, loaded_time, .. } in contenders {
        latencies.sort();
        let [p50, p99] = [50, 99]
            .map(|percent| latencies.get(latencies.len() * percent / 100).map_or(0.0, |time| time.as_secs_f64() * 1e3));
        println!("| {name} | {p50:.2} | {p99:.2} | {:.0} |", latencies.len() as f64 / loaded_time.as_secs_f64());
    }
    Ok(())
}

impl Load {
    async fn series(&self, contender: &Contender<'_>, calls: usize) -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        for _ in 0..calls {
            // Each call is on a ticket of its own, so that none is answered as a repeat.
            let ticket = format!("T-{}", self.serial.fetch_add(1, Ordering::Relaxed));
            let arguments =
                json!({ "ticket_id": ticket, "message": "Your parcel left our warehouse on Tuesday. ".repeat(4) });
            let start = Instant::now();
            if contender.tool == "send" {
                self.approved(contender, arguments).await?
            } else {
                self.direct(contender, arguments).await?
            }
            latencies.push(start.elapsed());
        }
        Ok(latencies)
    }

    async fn direct(&self, Contender { url, tool, .. }: &Contender<'_>, arguments: Value) -> Result<()> {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool, "arguments": arguments } });
        let answer = self.post(&format!("{url}/mcp"), AGENT, &call).await?;
        ensure!(answer.pointer("/result/structuredContent/ok").is_some(), "the call did not run: {answer}");
        Ok(())
    }

    async fn approved(&self, Contender { url, tool, .. }: &Contender<'_>, arguments: Value) -> Result<()> {
        let held =
            self.post(&format!("{url}/v1/actions"), AGENT, &json!({ "tool": tool, "arguments": arguments })).await?;
        let action = format!("{url}/v1/actions/{}", held.get("id").and_then(Value::as_str).context("no action")?);
        self.post(
            &format!("{action}/votes"),
            REVIEWER,
            &json!({ "decision": "approve", "fingerprint": held.get("fingerprint") }),
        )
        .await?;
        let answer = self.post(&format!("{action}/resume"), AGENT, &json!({})).await?;
        ensure!(answer.pointer("/result/ok").is_some(), "the call did not run: {answer}");
        Ok(())
    }

    async fn post(&self, url: &str, token: &str, body: &Value) -> Result<Value> {
        let response =
            transfer::with_message(self.client.post(url).bearer_auth(token), body.to_string()).send().await?;
        Ok(serde_json::from_slice(&response.bytes().await?)?)
    }
}
