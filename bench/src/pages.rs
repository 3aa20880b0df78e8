//! Times the reviewer's pages, on a store with a long history and a full inbox.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use reqwest::header::{COOKIE, ORIGIN, SET_COOKIE};
use serde_json::{Value, json};
use trainstop_mcp::transfer;

use crate::peers::Process;

const PAST: usize = 100_000;
const WAITING: usize = 1_000;
const CALLS_PER_RUN: usize = 100;
const CONNECTIONS: usize = 20;
const LOADS: usize = 21;
const HOST: &str = "benchmark-host-token";
const REVIEWER: &str = "benchmark-reviewer-token";

const POLICY: &str = r#"
version: 1
agents: { bot: { tools: ["*"] } }
hosts: { app: { token: { env: HOST }, agents: [bot] } }
people: { lead: { token: { env: REVIEWER }, roles: [reviewer] } }
upstreams: { desk: { mcp: { url: "UPSTREAM/mcp" } } }
tools:
  look: { name: tool, risk: read }
  send: { name: tool, risk: external, title: "Answer {args.ticket_id}", resource: "ticket:{args.ticket_id}" }
"#;

pub async fn run() -> Result<()> {
    let (folder, upstream) = (tempfile::tempdir()?, Process::peer(&["upstream"])?);
    let gate = Process::gate(
        folder.path(),
        &POLICY.replace("UPSTREAM", &upstream.url),
        &[("HOST", HOST), ("REVIEWER", REVIEWER)],
    )?;
    let (client, url) = (transfer::client_builder(&gate.url.parse()?).build()?, &gate.url);
    let post = async |token: &str, path: &str, body: Value| -> Result<Value> {
        let response = client.post(format!("{url}{path}")).bearer_auth(token).body(body.to_string()).send().await?;
        Ok(serde_json::from_slice(&response.error_for_status()?.bytes().await?)?)
    };
    let fill = async |tool: &str, runs: &mut dyn Iterator<Item = usize>| {
        let mut last = Value::Null;
        for run in runs {
            let opened = post(
                HOST,
                "/v1/runs",
                json!({ "agent": "bot", "run_id": format!("{tool}-{run}"), "task": "Answer the late orders." }),
            )
            .await?;
            let token = opened.get("token").and_then(Value::as_str).context("no token")?;
            for call in 0..CALLS_PER_RUN {
                let arguments = json!({ "ticket_id": format!("T-{run}-{call}"), "message": "Your parcel left our warehouse on Tuesday. ".repeat(4) });
                last = post(token, "/v1/actions", json!({ "tool": tool, "arguments": arguments })).await?;
            }
        }
        anyhow::Ok(last)
    };
    let share = async |first| fill("look", &mut (first..PAST / CALLS_PER_RUN).step_by(CONNECTIONS)).await;
    try_join_all((0..CONNECTIONS).map(share)).await?;
    let held = fill("send", &mut (0..WAITING / CALLS_PER_RUN)).await?;
    let card = format!("/actions/{}", held.get("id").and_then(Value::as_str).context("no action")?);

    let signed_in =
        client.post(format!("{url}/signin/token")).header(ORIGIN, url).body(format!("token={REVIEWER}")).send().await?;
    let cookie =
        signed_in.headers().get(SET_COOKIE).context("no cookie")?.to_str()?.split(';').next().unwrap_or_default();
    let pages = [
        ("The inbox", "/"),
        ("A card", &card),
        ("The oldest run, of 100 calls", "/runs/look-0"),
        ("History", "/history"),
        ("History, by a status that none has", "/history?status=failed"),
        ("History, by text that none has", "/history?q=nowhere"),
        ("Policy", "/policy"),
    ];
    println!("| Page | Median, ms | Slowest, ms |\n|---|---|---|");
    for (name, path) in pages {
        let mut times = Vec::new();
        for _ in 0..LOADS {
            let start = Instant::now();
            let page = client
                .get(format!("{url}{path}"))
                .header(COOKIE, cookie)
                .send()
                .await?
                .error_for_status()?
                .text()
                .await?;
            times.push(start.elapsed());
            ensure!(page.contains(&format!(">{WAITING}<")), "{path} does not count {WAITING} waiting");
        }
        times.sort();
        let [median, slowest] =
            [LOADS / 2, LOADS - 1].map(|rank| times.get(rank).map_or(0.0, |time| time.as_secs_f64() * 1e3));
        println!("| {name} | {median:.1} | {slowest:.1} |");
    }
    Ok(())
}
