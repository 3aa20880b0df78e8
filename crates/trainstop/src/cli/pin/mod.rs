//! `trainstop pin` shows how the upstreams' tool definitions differ from those saved in `trainstop.lock`, and updates
//! that file if the user agrees.

mod summary;

use anyhow::{Result, ensure};
use trainstop_core::Policy;
use trainstop_engine::pins::{self, OfferedTools, PinChange};

pub use self::summary::describe_definition;
use crate::console::options::GlobalOptions;
use crate::console::terminal::{confirm, inline, print_stderr, print_stdout};

#[derive(clap::Args)]
pub struct PinArgs {
    /// Compare only these tools [default: all]
    #[arg(value_name = "TOOL")]
    tools: Vec<String>,
    /// Show each changed definition as a full diff, instead of a summary
    #[arg(long, env = "TRAINSTOP_DIFF", value_parser = clap::builder::FalseyValueParser::new())]
    diff: bool,
    /// Accept the changes without asking
    #[arg(long, short, env = "TRAINSTOP_YES", value_parser = clap::builder::FalseyValueParser::new())]
    yes: bool,
}

pub async fn run(args: &PinArgs, options: &GlobalOptions) -> Result<()> {
    let policy = std::sync::Arc::new(trainstop_engine::load_policy(&options.config)?);
    for name in &args.tools {
        ensure!(policy.tool(name).is_some(), "the policy has no tool named {name:?}");
    }
    let is_wanted = |name: &String| args.tools.is_empty() || args.tools.contains(name);
    let offers = pins::list_offered_tools(&policy, &options.settings()?).await?;
    let changes = pins::changes(&policy, &offers).into_iter().filter(|change| is_wanted(&change.tool));
    let (changes, missing): (Vec<PinChange>, Vec<PinChange>) = changes.partition(|change| change.offered.is_some());

    let is_needed =
        |upstream: &String| policy.tools().iter().any(|tool| tool.upstream == *upstream && is_wanted(&tool.name));
    let down = offers
        .iter()
        .filter(|(name, _)| is_needed(name))
        .filter_map(|(name, offer)| Some(format!("upstream {name} is down: {}", offer.as_ref().err()?)));
    let lacking =
        missing.iter().map(|change| format!("upstream {} has no tool {:?}", change.upstream, change.upstream_name));
    let faults = Vec::from_iter(down.chain(lacking));
    for fault in faults.iter() {
        print_stderr(&format!("warning: {}", inline(fault)));
    }

    if args.diff {
        for change in &changes {
            let verb = if change.pinned.is_some() { "has changed" } else { "has no pin yet" };
            print_stdout(&format!("{} {verb}:\n{}", inline(&change.tool), change.diff()))?;
        }
    } else if !changes.is_empty() {
        print_stdout(&format!("{}\n`trainstop pin --diff` shows these as a full diff.", summary::summarize(&changes)))?;
    }
    for upstream in offers.keys().filter(|_| args.tools.is_empty()) {
        let new = new_tools(&policy, upstream, &offers).join(", ");
        if !new.is_empty() {
            let advice = format!("They stay off until `trainstop add {upstream}` adds them.");
            print_stdout(&inline(&format!("{upstream} has new tools: {new}. {advice}")))?;
        }
    }
    if !changes.is_empty() {
        ensure!(args.yes || confirm("Pin these definitions?")?, "nothing was pinned");
        pins::accept(&policy, &options.config, &changes)?;
        print_stdout("Pinned. If the gate is running, `trainstop reload` puts this in force.")?;
    } else if faults.is_empty() {
        print_stdout("Every tool matches its pin.")?;
    }
    ensure!(faults.is_empty(), "some tools could not be compared with their pins");
    Ok(())
}

/// Returns the tools that `upstream` offers, and that neither the policy nor its lock file has. A tool that the user has
/// deleted from the policy keeps its pin, so it does not count as new.
pub fn new_tools(policy: &Policy, upstream: &str, offers: &OfferedTools) -> Vec<String> {
    let listed = policy.tools();
    let is_known = |name: &String| {
        policy.lock().get(upstream, name).is_some()
            || listed.iter().any(|tool| tool.upstream == upstream && tool.upstream_name == *name)
    };
    let offered = offers.get(upstream).into_iter().flatten().flat_map(|offer| offer.tools.keys());
    offered.filter(|name| !is_known(name)).cloned().collect()
}
