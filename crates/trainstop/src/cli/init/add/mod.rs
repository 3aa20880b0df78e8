//! `trainstop add` adds an upstream and its tools to an existing policy, or the new tools of an upstream that the policy
//! already has.

mod addition;
mod openapi;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use trainstop_engine::pins::{self, OfferedTools, UpstreamOffer};
use trainstop_engine::tokens::token_file;

use self::addition::PolicyAddition;
use super::client_entry::BridgeCommand;
use super::discovery::{DiscoveredServers, ServerProbe};
use super::import::client_file::ClientFile;
use super::import::{self, ChildEntry, EntryTarget, ImportedServer, RemoteEntry, UpstreamEntries};
use super::packs::GateOwnFiles;
use super::policy_draft::PolicyDraft;
use super::policy_text::{self, AGENT};
use super::proposed_tools::{self, ProposedTool, plain_name};
use crate::cli::pin::{describe_definition, new_tools};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{confirm, inline, print_stdout};

#[derive(clap::Args)]
pub struct AddArgs {
    /// The upstream's name in the policy. With nothing else, the new tools of that upstream are offered
    #[arg(required_unless_present = "from")]
    name: Option<String>,
    /// The URL of an MCP server, or with --openapi, of the API
    #[arg(value_name = "URL", conflicts_with = "command")]
    address: Option<String>,
    /// Add the servers of an MCP client. Give the path of its config, or a name such as `cursor`
    #[arg(long, value_name = "CLIENT", conflicts_with_all = ["name", "command", "openapi", "tools"])]
    from: Option<PathBuf>,
    /// With --from, take the added servers out of the client's config without asking. A copy is kept
    #[arg(long, requires = "from", conflicts_with = "name")]
    update_client: bool,
    /// Add operations of the HTTP API that this OpenAPI or Swagger file describes
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    openapi: Option<PathBuf>,
    /// Add only these tools or operations. `*` matches any text
    #[arg(long = "tool", value_name = "NAME", value_delimiter = ',')]
    tools: Vec<String>,
    /// A header for the MCP server at the URL. `${VARIABLE}` in its value refers to a variable
    #[arg(long = "header", value_name = "NAME: VALUE", requires = "address", conflicts_with_all = ["openapi", "command"])]
    headers: Vec<String>,
    /// An environment variable for the command. `${VARIABLE}` in its value refers to a variable
    #[arg(long, value_name = "NAME=VALUE", requires = "command", conflicts_with = "address")]
    env: Vec<String>,
    /// Add an upstream's new tools without asking
    #[arg(long, short)]
    yes: bool,
    /// The command that starts an MCP server
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(args: &AddArgs, options: &GlobalOptions) -> Result<()> {
    let draft = PolicyDraft::read(&options.config)?;
    let Some(name) = &args.name else { return add_from_client(args, draft, options).await };
    if args.address.is_none() && args.command.is_empty() && args.openapi.is_none() {
        return add_new_tools(name, args, draft, options).await;
    }
    let is_known = draft.policy.upstreams().contains_key(name);
    ensure!(is_known || plain_name(name) == *name, "an upstream's name is 1 to 64 letters, digits, `_` or `-`");
    if let Some(file) = &args.openapi {
        return openapi::addition(name, file, args, &draft, &options.state()?)?.write(draft, options);
    }
    ensure!(!is_known, "the policy already has an upstream named {name}; `trainstop add {name}` offers its new tools");
    ensure!(!upstream_names(&draft).contains(name), "the policy has a credential named {name}; choose another name");
    let target = match &args.address {
        Some(url) => {
            let headers = pairs(&args.headers, ':').context("write --header as 'NAME: VALUE'")?;
            EntryTarget::Remote(RemoteEntry { url: url.clone(), headers, is_sse: false })
        }
        None => {
            let env = pairs(&args.env, '=').context("write --env as NAME=VALUE")?;
            EntryTarget::Child(ChildEntry { command: args.command.clone(), env, ..ChildEntry::default() })
        }
    };
    let server = import::from_target(name, &target, std::env::current_dir()?, &options.settings()?);
    let server = server.with_context(|| format!("cannot add {name}"))?;
    add_servers(vec![server], &args.tools, draft, options).await.map(drop)
}

async fn add_from_client(args: &AddArgs, draft: PolicyDraft, options: &GlobalOptions) -> Result<()> {
    super::own_program::require_lasting_path()?;
    let (config, settings) = (ClientFile::find(args.from.as_ref().context("name an upstream")?)?, options.settings()?);
    let servers = import::from_client(&config, &settings, &upstream_names(&draft))?;
    let found = add_servers(servers, &[], draft, options).await?;
    if !token_file(&settings.state, AGENT).exists() {
        let advice = "Then replace these servers in your client's config with `trainstop mcp --token-file FILE`, where \
                      the file holds an agent's token.";
        print_stdout(advice)?;
        ensure!(!args.update_client, "the client's config was not changed, because no agent's token is stored");
        return Ok(());
    }
    let bridge = BridgeCommand::new(&trainstop_engine::load_policy(&options.config)?, options)?;
    let step = bridge.replace(&config, &found.servers, args.update_client, options)?;
    print_stdout(&step.advice)?;
    step.outcome
}

/// Adds new upstreams, with all of their tools, or with those that `wanted` names.
async fn add_servers(
    servers: Vec<ImportedServer>,
    wanted: &[String],
    draft: PolicyDraft,
    options: &GlobalOptions,
) -> Result<DiscoveredServers> {
    let probe = ServerProbe { settings: &options.settings()?, network: draft.written.get("network") };
    let mut found = probe.discover(servers).await?;
    keep_wanted(&mut found.offers, wanted)?;
    let mut addition = tool_addition(&found.offers, &propose(&found.offers, &found.servers, &draft, options)?);
    for server in &found.servers {
        addition.add_upstream(
            &server.name,
            &policy_text::upstream_entry(server),
            server.connection.credential.as_ref(),
        );
    }
    found.print_switched_off()?;
    addition.write(draft, options)?;
    found.pin_switched_off(&options.config)?;
    Ok(found)
}

/// Offers the tools that an upstream has gained since it was added.
async fn add_new_tools(name: &str, args: &AddArgs, draft: PolicyDraft, options: &GlobalOptions) -> Result<()> {
    let unknown = || format!("the policy has no upstream named {name}; to add one, give its URL, or `-- COMMAND`");
    let written = draft.written.get("upstreams").and_then(|upstreams| upstreams.get(name)).with_context(unknown)?;
    let mcp =
        written.get("mcp").with_context(|| format!("{name} is an HTTP API; add its operations with --openapi"))?;
    let policy = Arc::new(trainstop_engine::load_policy(&options.config)?);
    let mut offers = pins::list_offered_tools(&policy, &options.settings()?).await?;
    offers.retain(|upstream, _| upstream == name);
    let new = new_tools(&policy, name, &offers);
    let offer = offers.get_mut(name).with_context(unknown)?;
    let tools = &mut offer.as_mut().map_err(|why| anyhow!("upstream {name} is down: {why}"))?.tools;
    // A tool that the user has removed or switched off comes back only if --tool names it.
    let is_listed = |tool: &String| policy.tools().iter().any(|it| it.upstream == name && it.upstream_name == *tool);
    tools.retain(|tool, _| new.contains(tool) || args.tools.contains(tool) && !is_listed(tool));
    keep_wanted(&mut offers, &args.tools)?;

    let keys = ["command", "url", "cwd", "env"].into_iter().filter_map(|key| Some((key, mcp.get(key)?.clone())));
    let servers = [ImportedServer::new(name, UpstreamEntries { mcp: keys.collect(), credential: None })];
    let proposed = propose(&offers, &servers, &draft, options)?;
    if proposed.is_empty() {
        return Ok(print_stdout(&inline(&format!("{name} offers no new tools.")))?);
    }
    for tool in &proposed {
        print_stdout(&format!("{} is new, as {}:\n{}", tool.name, tool.risk, describe_definition(&tool.definition)))?;
    }
    ensure!(args.yes || confirm("Add these tools?")?, "nothing was added; name the ones that you want with --tool");
    tool_addition(&offers, &proposed).write(draft, options)
}

fn propose(
    offers: &OfferedTools,
    servers: &[ImportedServer],
    draft: &PolicyDraft,
    options: &GlobalOptions,
) -> Result<Vec<ProposedTool>> {
    Ok(proposed_tools::propose(offers, servers, &tool_names(draft), &GateOwnFiles::of(options)?))
}

fn tool_addition(offers: &OfferedTools, proposed: &[ProposedTool]) -> PolicyAddition {
    let tools = proposed.iter().map(|tool| policy_text::tool_entry(tool, true)).collect();
    PolicyAddition { tools, offers: offers.clone(), ..PolicyAddition::default() }
}

/// Removes the tools that `wanted` does not name, unless it is empty. It is an error if a name matches no tool.
fn keep_wanted(offers: &mut OfferedTools, wanted: &[String]) -> Result<()> {
    for UpstreamOffer { tools, .. } in offers.values_mut().flatten().filter(|_| !wanted.is_empty()) {
        for pattern in wanted {
            let is_found = tools.keys().any(|tool| import::matches_pattern(pattern, tool));
            ensure!(is_found, "the server offers no tool named {pattern:?} that the policy lacks");
        }
        tools.retain(|tool, _| wanted.iter().any(|pattern| import::matches_pattern(pattern, tool)));
    }
    Ok(())
}

fn tool_names(draft: &PolicyDraft) -> HashSet<String> {
    draft.policy.tools().into_iter().map(|tool| tool.name.clone()).collect()
}

/// Returns the names that a new upstream cannot have. Its credential gets the same name, so credentials count too.
fn upstream_names(draft: &PolicyDraft) -> HashSet<String> {
    let section = |name| draft.written.get(name).and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
    section("upstreams").chain(section("credentials")).cloned().collect()
}

fn pairs(options: &[String], divider: char) -> Option<BTreeMap<String, String>> {
    options.iter().map(|it| it.split_once(divider).map(|(name, value)| (name.trim().into(), value.into()))).collect()
}
