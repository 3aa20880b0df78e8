//! `trainstop init` asks MCP servers for their tools. It then writes a first policy, `trainstop.lock`, and one token
//! each for the agent and the user. The `coding` module handles `init` for a coding agent.

mod coding;
mod import;
mod kinds;
mod policy_text;
mod proposed_tools;

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde_json::json;
use trainstop_core::Policy;
use trainstop_core::policy::PolicySource;
use trainstop_engine::{Settings, SetupError, pins, tokens};
use trainstop_store::{create_private_folder, write_private};

use self::import::ImportedServer;
use self::policy_text::{AGENT, PERSON};
use super::check::tool_table;
use crate::console::options::{DEFAULT_URL, GlobalOptions};
use crate::console::terminal::{inline, print_stderr, print_stdout};
use crate::hook::CodingAgent;

#[derive(clap::Args)]
#[group(required = true, multiple = true, args = ["host", "from", "command"])]
pub struct InitArgs {
    /// The coding agent to confine, in every project
    #[arg(conflicts_with_all = ["from", "command"])]
    host: Option<CodingAgent>,
    #[command(flatten)]
    coding: coding::CodingInitArgs,
    /// The JSON config file of an MCP client. Its servers are put behind the gate
    #[arg(long, env = "TRAINSTOP_FROM", value_name = "CLIENT.json")]
    from: Option<PathBuf>,
    /// The command that starts an MCP server
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(args: InitArgs, options: &GlobalOptions) -> Result<()> {
    if let Some(host) = args.host {
        return coding::run(host, &args.coding, options).await;
    }
    let (settings, config) = (options.settings()?, &options.config);
    ensure!(!config.exists(), "{} is there already; edit it, or name a new file with --config", config.display());
    let mut servers =
        args.from.as_deref().map(|path| import::from_client(path, &settings.state)).transpose()?.unwrap_or_default();
    if !args.command.is_empty() {
        import::add_command(&mut servers, &args.command, &settings.state)?;
    }
    ensure!(!servers.is_empty(), "there is no MCP server to put behind the gate");

    print_stderr("Asking each server for its tools…");
    let mut offers =
        pins::list_offered_tools(&compile(config, &policy_text::render(&servers, &[]))?.into(), &settings).await?;
    servers.retain_mut(|server| {
        let kept = remove_disabled_tools(server, &mut offers);
        kept.inspect_err(|why| import::warn_left_out(&server.original_name, why)).is_ok()
    });
    ensure!(!servers.is_empty(), "no server is left, so nothing was written");

    let text = policy_text::render(&servers, &proposed_tools::propose(&offers, &servers, &HashSet::new()));
    let policy = compile(config, &text)?;
    create(config, &text)?;
    let finished = async {
        // Only missing pins are added, because another policy in this folder may keep its pins in the same lock file.
        pins::add_missing(&policy, config, &offers)?;
        anyhow::Ok((
            issue_token_file(&settings, AGENT).await?,
            issue_token_file(&settings, PERSON).await?,
            tokens::invite(&settings, PERSON, false, &options.url).await?,
        ))
    };
    // On failure the policy file is removed, because `init` refuses to run again while that file exists.
    let (agent_token, own_token, link) = finished.await.inspect_err(|_| drop(std::fs::remove_file(config)))?;

    print_stdout(&format!("Wrote {} and trainstop.lock.\n\n{}\n", config.display(), tool_table(&policy)))?;
    for ImportedServer { original_name, switched_off, .. } in
        servers.iter().filter(|server| !server.switched_off.is_empty())
    {
        print_stdout(&inline(&format!(
            "Switched off for {original_name}, as in your client: {}.",
            switched_off.join(", ")
        )))?;
    }
    print_stdout(
        "Look the policy over. A tool marked `read` runs with nobody asked, and one that you delete from it is off.\n\
         Whatever looked like a key or a password was kept out of it, in the state folder. Check that none is left\n\
         before you share the policy.\n",
    )?;
    print_next_steps(options, &servers, &agent_token, &own_token, link.expose_secret())
}

/// Removes from `offers` the tools of `server` that the user had disabled in their client. Returns an error with the
/// reason if the server did not answer, or if all of its tools are disabled.
fn remove_disabled_tools(server: &mut ImportedServer, offers: &mut pins::OfferedTools) -> Result<(), String> {
    let Some(offer) = offers.get_mut(&server.name) else { return Ok(()) };
    let tools = &mut offer.as_mut().map_err(|why| why.clone())?.tools;
    server.switched_off = tools.keys().filter(|tool| !server.tool_filter.is_enabled(tool)).cloned().collect();
    tools.retain(|tool, _| server.tool_filter.is_enabled(tool));
    if tools.is_empty() && !server.switched_off.is_empty() {
        return Err("all of its tools are switched off".to_owned());
    }
    Ok(())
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
    servers: &[ImportedServer],
    agent_token: &str,
    own_token: &str,
    link: &str,
) -> Result<()> {
    let mut args = vec!["mcp", "--token-file", agent_token];
    if options.url.as_str() != DEFAULT_URL {
        args.extend(["--url", options.url.as_str()]);
    }
    let (program, args) = (json!(std::env::current_exe()?.display().to_string()), json!(args));
    let serve = options.serve_command()?;
    let replaced = Vec::from_iter(servers.iter().map(|server| server.original_name.as_str())).join(", ");
    Ok(print_stdout(&format!(
        r#"1. Start the gate:

     {serve}

2. Put this in your MCP client's config, in place of its own entry for {}:

     {{ "mcpServers": {{ "trainstop": {{
         "command": {program},
         "args": {args}
     }} }} }}

3. Open your inbox. The link works once, within 24 hours; `trainstop invite {PERSON}` makes another.

     {link}

   Or review the agent's requests from a terminal of your own:

     export TRAINSTOP_TOKEN_FILE={}
     trainstop inbox
     trainstop approve ID

An agent that has a shell under your account could read that token. To rule that out, start it with
`trainstop sandbox`."#,
        inline(&replaced),
        shlex::try_quote(own_token)?,
    ))?)
}
