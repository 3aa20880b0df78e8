//! `trainstop serve`, with its signals, and `trainstop reload`.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use trainstop_gate::{Gate, Settings};

use super::client::items;
use super::options::Options;
use super::terminal::{complain, say, say_json, start_log};
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, env = "TRAINSTOP_LISTEN", default_value = "127.0.0.1:7411", value_name = "HOST:PORT")]
    listen: String,
    /// Refuse a policy that has unpinned tools, and never write trainstop.lock
    #[arg(long, env = "TRAINSTOP_LOCKED", value_parser = clap::builder::FalseyValueParser::new())]
    locked: bool,
    /// The store is a backup: whatever is open in it may have run since, and becomes unknown
    #[arg(long, env = "TRAINSTOP_RESTORED", value_parser = clap::builder::FalseyValueParser::new())]
    restored: bool,
}

pub async fn run(args: &Args, options: &Options) -> Result<()> {
    start_log(options.json);
    // Otherwise a child, or any process of this account, could read the gate's secrets out of its environment.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let (mut hang_up, mut terminate) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let mut interrupt = signal(SignalKind::interrupt())?;

    let settings = Settings { locked: args.locked, ..options.settings()? };
    let location = settings.location();
    let gate = if args.restored { Gate::open_restored(settings).await } else { Gate::open(settings).await }?;
    let listener = match TcpListener::bind(&args.listen).await {
        Ok(listener) => listener,
        Err(error) => {
            gate.stop().await;
            return Err(error).with_context(|| format!("cannot listen on {}", args.listen));
        }
    };
    let scheme = if gate.policy().tls().is_some() { "https" } else { "http" };
    tracing::info!("listening on {scheme}://{}, with state in {location}", listener.local_addr()?);

    let reloader = gate.clone();
    tokio::spawn(async move {
        while hang_up.recv().await.is_some() {
            if let Err(problem) = reloader.reload(None).await {
                tracing::error!("the old policy stays in force: {:?}", problem.detail);
            }
        }
    });
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping once the calls in flight have finished");
    };
    server::serve(gate, listener, stop).await
}

pub async fn reload(options: &Options) -> Result<()> {
    let reloaded = options.client()?.post("/v1/policy/reload", &json!({})).await?;
    if options.json {
        return Ok(say_json(&reloaded)?);
    }
    items(&reloaded, "/warnings")
        .iter()
        .filter_map(Value::as_str)
        .for_each(|warning| complain(&format!("warning: {warning}")));
    Ok(say("The policy was reloaded.")?)
}
