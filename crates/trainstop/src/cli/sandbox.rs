//! `trainstop sandbox` runs an agent in a sandbox whose only way out is the gate.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use trainstop_engine::sandbox_variables;
use trainstop_sandbox::{CommandExit, Sandbox, SandboxPlan, agent_launch, exposure_warning};

use crate::console::client::text_at;
use crate::console::options::GlobalOptions;
use crate::console::terminal::{print_stderr, start_log};

#[derive(clap::Args)]
pub struct SandboxArgs {
    /// The command that starts the agent
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The error for a sandboxed command that failed, with its exit code. The command has printed its own message, so
/// `trainstop` exits with the same code and prints nothing more.
#[derive(Debug)]
pub struct CommandFailed(pub u8);

pub async fn run(args: &SandboxArgs, options: &GlobalOptions) -> Result<()> {
    start_log(options.json);
    let policy = trainstop_engine::load_policy(&options.config)?;
    // The token is passed into the sandbox, so it must not be a person's or a host's. This request fails for such
    // tokens.
    let served = options
        .client()?
        .get("/v1/sandbox")
        .await
        .context("a sandbox needs a running gate, and an agent's or a run's token")?;
    let [name, config, state] = ["/agent", "/config", "/state"].map(|pointer| text_at(&served, pointer));
    // The policy paths are compared only if the gate's path exists here, because the gate may be on another machine.
    if let Ok(config) = Path::new(config).canonicalize() {
        ensure!(
            config == options.config.canonicalize()?,
            "the gate's policy is {}; name it with --config",
            config.display()
        );
    }
    let agent = policy
        .agent(name)
        .with_context(|| format!("the token is {name}'s, and {} has no such agent", options.config.display()))?;

    let hidden = [options.secret_paths()?, vec![state.into()]].concat();
    let plan = SandboxPlan::for_agent(&policy, hidden, &agent.sandbox, std::env::current_dir()?, options.url.clone());
    for file in Sandbox::probe(&plan).await?.iter() {
        print_stderr(&format!("warning: {}.", exposure_warning(file)));
    }
    let token = options.token()?;
    let launch = agent_launch(&args.command, &plan, &token, sandbox_variables(&policy, agent)?);
    let (launch, sandbox) = Sandbox::prepare_for_agent(&plan, launch, &token).await?;
    launch.command().status().await?;
    let code = match sandbox.command_exit().await {
        CommandExit::Exited(0) => return Ok(()),
        CommandExit::Exited(code) => code,
        CommandExit::Signalled(signal) => 128 + signal,
        // The sandbox's first process has already printed the cause.
        CommandExit::NotStarted(_) | CommandExit::Aborted(_) => 1,
    };
    Err(CommandFailed(code.try_into().unwrap_or(u8::MAX)).into())
}

impl std::fmt::Display for CommandFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the command exited with {}", self.0)
    }
}

impl std::error::Error for CommandFailed {}
