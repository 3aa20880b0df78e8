//! `trainstop serve` opens the gate and serves it. SIGHUP reloads the policy, and SIGTERM or SIGINT stops the gate once
//! the calls in flight have finished.

mod background;
mod upkeep;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use trainstop_engine::{ConfinementPlaces, Gate, Settings, StartOptions, store_location};

pub use self::background::gate_environment;
use self::upkeep::OwnProgram;
use super::{notice, reload};
use crate::console::options::{GlobalOptions, has_flag};
use crate::console::terminal::{print_stdout, start_log};
use crate::console::user_gate::UserGate;
use crate::server;
use crate::span_export::SpanExport;

const DEFAULT_LISTEN: &str = "127.0.0.1:7411";
const BACKLOG: u32 = 1024;
/// The size of each thread's stack, of which only the used part takes memory. Unoptimised code keeps many copies of a
/// future on the stack, and sending an approved push needs a little more than the default of 2 MiB.
const THREAD_STACK_BYTES: usize = 8 << 20;
/// The most threads that the runtime starts for blocking work. Each thread has a stack and may open a connection to
/// SQLite, so this limit bounds both memory and connections.
const MAX_BLOCKING_THREADS: usize = 64;
/// The time for which an idle thread is kept, which is in effect forever. A sandboxed child process is killed when the
/// thread that started it ends, so idle threads must not end.
const THREAD_KEEP_ALIVE: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to listen on [default: 127.0.0.1:7411, or the address that `init` chose for your coding agents' gate]
    #[arg(long, env = "TRAINSTOP_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Start the gate as a process of its own, as a coding agent's hook and the bridge do, and return once it is listening
    #[arg(long)]
    background: bool,
    /// Stop the gate that was started in the background for this policy. It starts again when it is next needed
    #[arg(long, conflicts_with_all = ["background", "on_demand"])]
    stop: bool,
    /// Run as the process that --background starts for a policy of MCP servers
    #[arg(long, hide = true)]
    on_demand: bool,
    /// Refuse a policy that has unpinned tools, and never write trainstop.lock
    #[arg(long, env = "TRAINSTOP_LOCKED", value_parser = clap::builder::FalseyValueParser::new())]
    locked: bool,
    /// Declare that the store was restored from a backup. Its unfinished actions may have run since, so they become
    /// unknown
    #[arg(long, env = "TRAINSTOP_RESTORED", value_parser = clap::builder::FalseyValueParser::new())]
    restored: bool,
    /// Publish the policy file only if the policy with this digest is in force, and then even if the file is an old
    /// one. With another policy in force, refuse to start, unless that policy is the file
    #[arg(long, env = "TRAINSTOP_EXPECT", value_name = "DIGEST", value_parser = reload::parse_digest)]
    expect: Option<String>,
}

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_keep_alive(THREAD_KEEP_ALIVE)
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build()
}

pub async fn run(args: &ServeArgs, options: &GlobalOptions) -> Result<()> {
    if args.stop {
        let gate = UserGate { config: options.config.clone(), state: options.state()?, url: options.url.clone() };
        let said =
            if gate.is_running() { "The gate has stopped." } else { "No gate runs in the background for this policy." };
        gate.stop()?;
        return Ok(print_stdout(said)?);
    }
    ensure!(args.expect.is_none() || !args.background, "--background cannot be combined with --expect");
    let user_gate = options.state().ok().and_then(|state| UserGate::at(&options.config, state));
    let Some(user_gate) = user_gate else {
        let address = args.listen.as_deref().unwrap_or(DEFAULT_LISTEN);
        if args.background || args.on_demand {
            return serve_on_demand(args, address, options).await;
        }
        return serve(args, address, options, None).await;
    };
    let claim =
        if args.background { background::start(&user_gate, None).map(|()| None)? } else { user_gate.claim()? };
    let Some(_claim) = claim else {
        let url = user_gate.pages_url();
        return Ok(print_stdout(&format!("Your gate is running at {url}. It starts by itself when it is needed."))?);
    };
    let own_address = user_gate.url.socket_addrs(|| None)?.first().map(ToString::to_string);
    let address = args.listen.clone().or(own_address).context("the gate's address names no host")?;
    serve(args, &address, options, Some(&user_gate)).await
}

/// Starts a gate that is not the coding agents' in the background, or runs as the process that was started.
async fn serve_on_demand(args: &ServeArgs, address: &str, options: &GlobalOptions) -> Result<()> {
    let is_plain = !args.locked && !args.restored && !has_flag("--database");
    ensure!(is_plain, "--background cannot be combined with --locked, --restored or --database");
    let url: url::Url = format!("http://{address}/").parse().context("--listen is not HOST:PORT")?;
    ensure!(url.port() != Some(0), "--background needs a fixed port in --listen");
    let gate = UserGate { config: std::path::absolute(&options.config)?, state: options.state()?, url };
    trainstop_store::create_private_folder(&gate.state)?;
    let claim = if args.background { background::start(&gate, Some(address)).map(|()| None)? } else { gate.claim()? };
    let Some(_claim) = claim else {
        return Ok(print_stdout(&format!("The gate is running at {}.", gate.pages_url()))?);
    };
    serve(args, address, options, Some(&gate)).await
}

async fn serve(args: &ServeArgs, address: &str, options: &GlobalOptions, user_gate: Option<&UserGate>) -> Result<()> {
    start_log(options.json);
    let program = user_gate.map(|_| OwnProgram::find()).transpose()?;
    // The process is made non-dumpable. Otherwise a child, or any other process of this account, could read the gate's
    // secrets from its environment.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let (mut hang_up, mut terminate) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let mut interrupt = signal(SignalKind::interrupt())?;

    let settings = Settings { locked: args.locked, ..options.settings()? };
    let location = store_location(&settings);
    let gate =
        Gate::start(settings, StartOptions { is_restored: args.restored, expected: args.expect.clone() }).await?;
    let span_export = SpanExport::start(&gate);
    let listener = match listen(address).await {
        Ok(listener) => listener,
        Err(error) => {
            gate.stop().await;
            let advice =
                "To move the gate, run `trainstop init claude-code` or `codex` with --url http://127.0.0.1:PORT";
            return Err(match user_gate.filter(|_| !args.on_demand) {
                Some(_) => anyhow!("cannot listen on {address}: {error}. {advice}"),
                None => anyhow!("cannot listen on {address}: {error}"),
            });
        }
    };
    options.note_listening(listener.local_addr()?);
    let scheme = if gate.policy().tls().is_some() { "https" } else { "http" };
    tracing::info!("listening on {scheme}://{}, with state in {location}", listener.local_addr()?);

    let reloader = gate.clone();
    tokio::spawn(async move {
        while hang_up.recv().await.is_some() {
            reload::on_signal(&reloader).await;
        }
    });
    let _listing = user_gate
        .filter(|_| !args.on_demand)
        .map(|own| AbortOnDropHandle::new(tokio::spawn(notice::keep_list(gate.clone(), own.clone()))));
    let (mut is_outdated, watched) = (false, gate.clone());
    let outdated = async {
        match program.as_ref().zip(user_gate) {
            Some((program, own)) => program.wait_until_outdated(&own.log_file(), || watched.is_confining()).await,
            None => std::future::pending().await,
        }
        tracing::info!("the program has been replaced or removed");
    };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = outdated => is_outdated = true,
        }
        tracing::info!("stopping once the calls in flight have finished");
    };
    let places = ConfinementPlaces { own_folder: options.state()?.join("sandboxes"), hidden: options.secret_paths()? };
    server::serve(gate, listener, Some(places), stop).await?;
    drop(span_export);
    program.filter(|_| is_outdated).map_or(Ok(()), |program| program.start_again())
}

/// Listens on the first socket address that `address` resolves to and that can be bound. The socket is built by hand to
/// set a larger backlog, because a burst of callers would overflow the usual 128.
async fn listen(address: &str) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let mut bound = Err(io::Error::other("the name has no address"));
    for address in lookup_host(address).await? {
        bound = bound.or_else(|_| bind(address));
    }
    bound
}
