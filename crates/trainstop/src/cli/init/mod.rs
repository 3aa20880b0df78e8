//! `trainstop init` asks MCP servers for their tools. It then writes a first policy, `trainstop.lock`, and one token
//! each for the agent and the user. The `coding` module handles `init` for a coding agent, and `add` extends a policy
//! that exists.

pub mod add;
pub mod changes;
mod client_entry;
mod coding;
mod discovery;
mod import;
mod kinds;
mod own_program;
mod packs;
mod policy_draft;
mod policy_text;
mod proposed_tools;
mod reads;

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use trainstop_core::Policy;
use trainstop_core::policy::PolicySource;
use trainstop_engine::{Settings, SetupError, pins, tokens};
use trainstop_store::{create_private_folder, write_private};

use self::client_entry::BridgeCommand;
use self::discovery::ServerProbe;
use self::import::client_file::ClientFile;
use self::policy_text::{AGENT, PERSON};
use super::check::tool_table;
use crate::console::options::{DEFAULT_URL, GlobalOptions};
use crate::console::terminal::print_stdout;
use crate::hook::CodingAgent;

#[derive(clap::Args)]
#[group(required = true, multiple = true, args = ["host", "from", "command"])]
pub struct InitArgs {
    /// The coding agent to confine, in every project
    #[arg(conflicts_with_all = ["from", "command"])]
    host: Option<CodingAgent>,
    #[command(flatten)]
    coding: coding::CodingInitArgs,
    /// The MCP client whose servers are put behind the gate: the path of its config, or one of claude-code,
    /// claude-desktop, codex, cursor, gemini, opencode, vscode and zed
    #[arg(long, env = "TRAINSTOP_FROM", value_name = "CLIENT")]
    from: Option<PathBuf>,
    /// With --from, replace those servers in the client's config with the gate's entry, without asking. A copy is kept
    #[arg(long, requires = "from", conflicts_with_all = ["host", "command"])]
    update_client: bool,
    /// The command that starts an MCP server
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(args: InitArgs, options: &GlobalOptions) -> Result<()> {
    if !args.coding.remove {
        own_program::require_lasting_path()?;
    }
    if let Some(host) = args.host {
        return coding::run(host, &args.coding, options).await;
    }
    let (settings, config) = (options.settings()?, &options.config);
    ensure!(!config.exists(), "{} is there already; edit it, or name a new file with --config", config.display());
    let client = args.from.as_deref().map(ClientFile::find).transpose()?;
    let imported = client.as_ref().map(|client| import::from_client(client, &settings, &HashSet::new()));
    let mut servers = imported.transpose()?.unwrap_or_default();
    if !args.command.is_empty() {
        import::add_command(&mut servers, &args.command, &settings)?;
    }
    let mut found = ServerProbe { settings: &settings, network: None }.discover(servers).await?;

    let tools =
        proposed_tools::propose(&found.offers, &found.servers, &HashSet::new(), &packs::GateOwnFiles::of(options)?);
    let text = policy_text::render(&found.servers, &tools);
    let policy = compile(config, &text)?;
    create(config, &text)?;
    let finished = async {
        // Only missing pins are added, because another policy in this folder may keep its pins in the same lock file.
        pins::add_missing(&policy, config, &found.offers)?;
        found.pin_switched_off(config)?;
        issue_token_file(&settings, AGENT).await?;
        anyhow::Ok((
            issue_token_file(&settings, PERSON).await?,
            tokens::invite(&settings, PERSON, false, &options.url).await?,
        ))
    };
    // On failure the policy file is removed, because `init` refuses to run again while that file exists.
    let (own_token, link) = finished.await.inspect_err(|_| drop(std::fs::remove_file(config)))?;

    print_stdout(&format!("Wrote {} and trainstop.lock.\n\n{}\n", config.display(), tool_table(&policy)))?;
    found.print_switched_off()?;
    print_stdout(
        "Look the policy over. A tool marked `read` runs with nobody asked, and one that you delete from it is off.\n\
         Whatever looked like a key or a password was kept out of it, in the state folder. Check that none is left\n\
         before you share the policy.\n",
    )?;
    let bridge = BridgeCommand::new(&policy, options)?;
    let step = match client.filter(|_| args.command.is_empty()) {
        Some(client) => bridge.replace(&client, &found.servers, args.update_client, options)?,
        None => bridge.for_any_client(&found.servers),
    };
    print_next_steps(options, &bridge, &step.advice, &own_token, link.expose_secret())?;
    step.outcome
}

fn compile(config: &Path, text: &str) -> Result<Policy, SetupError> {
    trainstop_engine::compile_policy(PolicySource::new(config.display().to_string(), text), config)
}

fn create(config: &Path, text: &str) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).open(config);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", config.display()))
}

/// Issues a token for `name`, writes it to a private file in the state folder, and returns the path of that file.
async fn issue_token_file(settings: &Settings, name: &str) -> Result<String> {
    let (token, file) = (tokens::create(settings, name).await?, tokens::token_file(&settings.state, name));
    file.parent().map(create_private_folder).transpose()?;
    write_private(&file, &format!("{}\n", token.expose_secret()))?;
    Ok(file.display().to_string())
}

fn print_next_steps(
    options: &GlobalOptions,
    bridge: &BridgeCommand,
    client_step: &str,
    own_token: &str,
    link: &str,
) -> Result<()> {
    let serve = options.serve_command()?;
    let start = if bridge.starts_gate {
        "Start the gate, or let your client start it when it connects"
    } else {
        "Start the gate"
    };
    // Without the URL, these commands would go to the gate of another policy.
    let url = Some(options.url.as_str()).filter(|url| *url != DEFAULT_URL).map(shlex::try_quote).transpose()?;
    let [flag, variable] = [" --url ", " TRAINSTOP_URL="]
        .map(|before| url.as_ref().map(|url| format!("{before}{url}")).unwrap_or_default());
    Ok(print_stdout(&format!(
        r#"1. {start}:

     {serve}

2. {client_step}

3. Open your inbox. The link works once, within 24 hours; `trainstop invite {PERSON}{flag}` makes another.

     {link}

   Or review the agent's requests from a terminal of your own:

     export TRAINSTOP_TOKEN_FILE={}{variable}
     trainstop inbox
     trainstop approve ID

An agent that has a shell under your account could read that token. To rule that out, start it with
`trainstop sandbox`."#,
        shlex::try_quote(own_token)?,
    ))?)
}
