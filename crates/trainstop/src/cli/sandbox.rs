//! `trainstop sandbox`: runs an agent whose only way out is the gate.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result};
use trainstop_gate::sandbox::{Plan, Sandbox};

use super::client::text;
use super::options::Options;
use super::terminal::start_log;

#[derive(clap::Args)]
pub struct Args {
    /// The agent's command
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[cfg(target_os = "linux")]
#[derive(clap::Args)]
pub struct InsideArgs {
    port: u16,
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The command has failed, and has said why itself.
#[derive(Debug)]
pub struct Exited(pub u8);

pub async fn run(args: &Args, options: &Options) -> Result<()> {
    start_log();
    let policy = trainstop_gate::load_policy(&options.config)?;
    // The token goes inside, so a person's or a host's must get no further than this.
    let listed = options
        .client()?
        .get("/v1/tools")
        .await
        .context("a sandbox needs a running gate, and an agent's or a run's token")?;
    let name = text(&listed, "/agent");
    let agent = policy
        .agent(name)
        .with_context(|| format!("the token is {name}'s, and {} has no such agent", options.config.display()))?;

    let plan = Plan::for_agent(
        &policy,
        options.secret_places()?,
        &agent.sandbox,
        std::env::current_dir()?,
        options.url.clone(),
    );
    let sandbox = Sandbox::prepare(&plan).await?;
    let status = sandbox.wrap_agent(&args.command, &policy, agent, &options.token()?)?.command().status().await?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    exit_with(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
}

#[cfg(target_os = "linux")]
pub async fn run_inside(InsideArgs { port, command }: &InsideArgs) -> Result<()> {
    exit_with(trainstop_gate::sandbox::inside::run(*port, command).await?)
}

fn exit_with(code: u8) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Exited(code).into()) }
}

impl std::fmt::Display for Exited {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the command exited with {}", self.0)
    }
}

impl std::error::Error for Exited {}
