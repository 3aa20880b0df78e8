//! Counts the connections that the gate opens to a TLS upstream for an agent that pauses between its calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;

use crate::agent::{Agent, Call};
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile_ms};
use crate::processes::Process;
use crate::tls::TlsServer;
use crate::{desk, servers};

const PAUSE: Duration = Duration::from_secs(2);
/// Node.js and uvicorn, which run most MCP servers, close an idle connection after this long.
const SERVER_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(calls: usize) -> Result<Vec<Goal>> {
    let folder = tempfile::tempdir()?;
    let mut server = TlsServer::bind(&folder.path().join("ca.pem")).await?;
    server.idle_timeout = Some(SERVER_IDLE_TIMEOUT);
    let policy = desk::policy(&server.url).replace(r#"/mcp" }"#, r#"/mcp", ca: ca.pem }"#);
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    tokio::spawn(server.serve(servers::upstream_routes(), move || {
        counter.fetch_add(1, Ordering::Relaxed);
    }));

    desk::write_tokens(folder.path())?;
    // The upstream runs on this thread, and has to answer while the gate starts.
    let path = folder.path().to_owned();
    let gate = tokio::task::spawn_blocking(move || Process::gate(&path, &policy, &[])).await??;
    let mut agent = Agent::connect(&gate.url, Call::SideEffect).await?;
    let (at_start, mut times) = (connections.load(Ordering::Relaxed), Vec::new());
    for _ in 0..calls {
        tokio::time::sleep(PAUSE).await;
        times.push(agent.call().await?);
    }
    let opened = connections.load(Ordering::Relaxed) - at_start;
    println!("| Side effects, 2 s apart | New connections | p50, ms |\n|---|---|---|");
    println!("| {calls} | {opened} | {:.2} |\n", percentile_ms(&times, 50));
    Ok(vec![Goal::amount(&format!("New connections for {calls} calls, 2 s apart"), opened as f64, "", AtMost(5.0))])
}
