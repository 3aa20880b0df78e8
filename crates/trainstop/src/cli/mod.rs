//! The command line. This file lists the commands, calls the module that implements each, and turns errors into exit
//! codes.
//!
//! To add a command, first write a module in this folder with a `clap::Args` struct and a `run` function. `doctor.rs` is a
//! short example that works on local files, and `remembered.rs` is one that calls a running gate. Then add a variant to
//! `CliCommand`, whose doc comment becomes the `--help` text, and an arm to `run` below. Finally, describe the command
//! in `docs/cli.md`.
//!
//! Print through `console::terminal`, which escapes untrusted text, and print JSON if `options.json` is set.

mod audit;
mod bridge;
mod card;
mod card_change;
mod card_traffic;
pub mod check;
mod check_state;
mod completions;
mod demo;
mod doctor;
mod erase;
mod export;
mod halt;
mod init;
mod login;
mod maintenance;
mod notice;
mod outside;
mod pin;
mod reload;
mod remembered;
mod replay;
mod review;
mod rollback;
mod sandbox;
mod scenario;
mod serve;
mod stats;
mod suggest;
mod test;
mod token;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use trainstop_core::policy::InvalidPolicy;
use trainstop_engine::SetupError;

use crate::console::options::GlobalOptions;
use crate::console::terminal;

/// A gate between an AI agent and its tools. Each call is checked, approved where the policy says so, and made once.
#[derive(Parser)]
#[command(name = "trainstop", version)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    #[command(flatten)]
    options: GlobalOptions,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run a demo in which the real gate checks a scripted agent's calls to a small help desk
    Demo,
    /// Run the demo's help desk as an MCP server on standard input and output
    #[command(hide = true)]
    DemoDesk,
    /// Write a first policy for your MCP servers or your coding agent, and say what to do next
    Init(init::InitArgs),
    /// Add an MCP server or an HTTP API to the policy, or the tools that a server has gained
    Add(init::add::AddArgs),
    /// Validate the policy, and show what it allows
    Check(check::CheckArgs),
    /// Test the policy against scenario files, without calling any tool
    Test(test::TestArgs),
    /// Run the gate
    Serve(serve::ServeArgs),
    /// Connect an MCP client's standard input and output to the gate. With --config, start the gate if need be
    Mcp {
        /// The id of the conversation whose run the calls belong to. It is used only with a host's token
        #[arg(long, env = "TRAINSTOP_CONVERSATION", value_name = "ID")]
        conversation: Option<String>,
    },
    /// Act as a coding agent's hook: ask the gate about the event on standard input
    Hook(crate::hook::HookArgs),
    /// Act as a coding agent's shell: have the gate run one command in the conversation's sandbox
    Confine(crate::hook::wrapper::ConfineArgs),
    /// Show a waiting question in Claude Code. `trainstop init claude-code` sets this up
    #[command(subcommand)]
    Notice(notice::NoticeCommand),
    /// Run an agent in a sandbox whose only way out is the gate
    Sandbox(sandbox::SandboxArgs),
    /// Run as the first process inside a sandbox
    #[cfg(target_os = "linux")]
    #[command(hide = true, name = trainstop_sandbox::INSIDE_COMMAND)]
    SandboxInside,
    /// Run as the first process inside a coding agent's sandbox
    #[cfg(target_os = "linux")]
    #[command(hide = true, name = trainstop_sandbox::commands::FIRST_PROCESS_COMMAND)]
    SandboxCommands,
    /// From inside a coding agent's sandbox, ask to run one command outside it, or to read another folder
    Outside(outside::OutsideArgs),
    /// Check the upstreams, credentials, pins, file modes and sandbox, and what an agent under this account could read
    Doctor,
    #[command(flatten)]
    Review(review::ReviewCommand),
    /// Stop the calls of an agent, a run, a tenant or a tool, or all calls. With no option, list the halts
    Halt(halt::HaltArgs),
    /// Close a user's runs, and erase their payloads, words and name. This cannot be undone
    Erase(erase::EraseArgs),
    /// List the approvals that the gate remembers, or end one
    Remembered(remembered::RememberedArgs),
    /// Undo one action or a whole run, or put a coding agent's project back
    Rollback(rollback::RollbackArgs),
    #[command(flatten)]
    Standing(check_state::CheckStateCommand),
    /// Make the running gate read its policy file again
    Reload(reload::ReloadArgs),
    /// Show how the upstreams' tool definitions differ from trainstop.lock, and offer to accept the changes
    Pin(pin::PinArgs),
    /// Sign the gate in to an upstream, through your browser
    Login(login::LoginArgs),
    /// Sign the gate out of an upstream, and have its tokens revoked
    Logout(login::LogoutArgs),
    /// Issue or revoke the token of an agent, a host or a person
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Print a one-time link with which a person signs in to the inbox and creates a passkey
    Invite(token::InviteArgs),
    /// Show each check's false alarms, how reviewers decide, and suggested changes to the policy
    Stats,
    /// Record whether a denied, sampled or observed action should have run
    Label(stats::LabelArgs),
    /// Draft changes to the policy from the observed and judged calls, and show them as a diff
    Suggest(suggest::SuggestArgs),
    /// Show which recorded verdicts would differ under the policy in --config. Nothing is changed
    Replay(replay::ReplayArgs),
    /// Copy the store to a new file. The gate may keep running
    Backup { file: std::path::PathBuf },
    /// Encrypt the store with a new root key. The gate must be stopped
    RotateKey,
    /// Move the store from SQLite to the empty database that --database names
    Migrate,
    /// Export or verify the audit record
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let Cli { command, mut options } = Cli::parse();
    choose_gate(&command, &mut options);
    let runtime = match command {
        CliCommand::Hook(args) => return crate::hook::main(args, options),
        CliCommand::Confine(args) => return crate::hook::wrapper::main(&args, &options),
        CliCommand::Serve(_) => serve::runtime(),
        _ => tokio::runtime::Builder::new_current_thread().enable_all().build(),
    };
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(command, &options))) {
        Ok(()) => ExitCode::SUCCESS,
        // A program that reads the output, such as `head`, has closed the pipe. 141 is the usual exit code for SIGPIPE.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(141)
        }
        Err(error) => match error.downcast_ref() {
            Some(sandbox::CommandFailed(code)) => ExitCode::from(*code),
            None => report_error(&error, &options),
        },
    }
}

/// Points a command at the user's gate, where that is what the user means.
fn choose_gate(command: &CliCommand, options: &mut GlobalOptions) {
    use CliCommand as Cli;
    match command {
        Cli::Reload(args) if args.pid.is_some() => options.prefer_user_policy(),
        Cli::Review(_) | Cli::Remembered(_) | Cli::Rollback(_) | Cli::Standing(_) | Cli::Reload(_) => {
            options.prefer_user_gate();
        }
        Cli::Erase(_) | Cli::Halt(_) | Cli::Stats | Cli::Label(_) => options.prefer_user_gate(),
        Cli::Check(_) | Cli::Doctor | Cli::Audit(_) | Cli::Invite(_) | Cli::Token(_) | Cli::Serve(_) => {
            options.prefer_user_policy();
        }
        Cli::Login(_) | Cli::Logout(_) | Cli::Suggest(_) => options.prefer_user_policy(),
        Cli::Add(_) | Cli::Pin(_) | Cli::Backup { .. } | Cli::RotateKey => options.prefer_user_policy(),
        // The other commands act for an agent, which must never be given the user's token, or use no gate.
        _ => {}
    }
}

async fn run(command: CliCommand, options: &GlobalOptions) -> anyhow::Result<()> {
    match command {
        CliCommand::Demo => demo::run().await,
        CliCommand::DemoDesk => demo::help_desk::serve(),
        CliCommand::Init(args) => init::run(args, options).await,
        CliCommand::Add(args) => init::add::run(&args, options).await,
        CliCommand::Check(args) => check::run(&args, options),
        CliCommand::Test(args) => test::run(&args, options),
        CliCommand::Standing(command) => check_state::run(command, options).await,
        CliCommand::Serve(args) => serve::run(&args, options).await,
        CliCommand::Mcp { conversation } => bridge::run(options, conversation).await,
        CliCommand::Hook(_) | CliCommand::Confine(_) => anyhow::bail!("the hook and the wrapper are started by `main`"),
        CliCommand::Notice(command) => notice::run(command, options),
        CliCommand::Review(command) => review::run(command, options).await,
        CliCommand::Halt(args) => halt::run(args, options).await,
        CliCommand::Erase(args) => erase::run(args, options).await,
        CliCommand::Remembered(args) => remembered::run(args, options).await,
        CliCommand::Rollback(args) => rollback::run(args, options).await,
        CliCommand::Sandbox(args) => sandbox::run(&args, options).await,
        #[cfg(target_os = "linux")]
        CliCommand::SandboxInside => Ok(trainstop_sandbox::inside::run()?),
        #[cfg(target_os = "linux")]
        CliCommand::SandboxCommands => Ok(trainstop_sandbox::commands::first_process::run()?),
        CliCommand::Outside(args) => outside::run(args),
        CliCommand::Doctor => doctor::run(options).await,
        CliCommand::Reload(args) => reload::run(&args, options).await,
        CliCommand::Pin(args) => pin::run(&args, options).await,
        CliCommand::Login(args) => login::log_in(&args, options).await,
        CliCommand::Logout(args) => login::log_out(&args, options).await,
        CliCommand::Token(command) => token::run(command, options).await,
        CliCommand::Invite(args) => token::invite(&args, options).await,
        CliCommand::Audit(command) => audit::run(command, options).await,
        CliCommand::Stats => stats::run(options).await,
        CliCommand::Label(args) => stats::label(&args, options).await,
        CliCommand::Suggest(args) => suggest::run(&args, options),
        CliCommand::Replay(args) => replay::run(&args, options),
        CliCommand::Backup { file } => maintenance::back_up(&file, options),
        CliCommand::Completions { shell } => completions::run(shell),
        CliCommand::Migrate => maintenance::migrate(options),
        CliCommand::RotateKey => maintenance::rotate_key(options),
    }
}

/// Prints `error` and returns the exit code: 2 if a policy or another input file cannot be loaded, and 1 otherwise.
fn report_error(error: &anyhow::Error, options: &GlobalOptions) -> ExitCode {
    match error.downcast_ref() {
        Some(SetupError::Policy(InvalidPolicy(errors))) => {
            for error in errors.iter() {
                terminal::print_diagnostic("error", error);
            }
            return ExitCode::from(2);
        }
        Some(SetupError::File { verb: "read", path, .. }) if *path == options.config => {
            terminal::print_stderr(&format!(
                "error: {error}\n  hint: name the policy with --config, or write one with `trainstop init`"
            ));
            return ExitCode::from(2);
        }
        Some(SetupError::File { verb: "read", .. }) => {
            terminal::print_stderr(&format!("error: {error}"));
            return ExitCode::from(2);
        }
        _ => terminal::print_stderr(&format!("error: {error:#}")),
    }
    ExitCode::FAILURE
}
