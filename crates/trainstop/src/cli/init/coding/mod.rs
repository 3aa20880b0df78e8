//! `trainstop init claude-code` and `trainstop init codex` set up the user's gate, and put the hooks through which the
//! coding agent asks it into the user's own settings. Every change is worked out and shown before any is made.

mod first_policy;
mod gate_setup;
mod hosts;
mod registries;
mod remotes;
mod service;
mod settings;
mod survey;
mod upgrade;
mod upstreams;

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use trainstop_core::access::agents::sole_agent_of;
use trainstop_engine::tokens;
use trainstop_sandbox::project::Project;

use self::gate_setup::GateSetup;
use self::hosts::HostInstallation;
use self::service::GateService;
use self::upgrade::EarlierSetup;
use super::changes::{PlannedFile, short_path};
use super::policy_draft::PolicyDraft;
use crate::console::options::GlobalOptions;
use crate::console::terminal::{confirm, inline, print_stderr, print_stdout};
use crate::console::user_gate::{HOOK, PERSON, UserGate};
use crate::hook::CodingAgent;

const CODEX_TRUST: &str = "Start `codex` in any project, and trust the hooks when it asks, or under /hooks. Until you \
    have, Codex skips them and NOTHING IS GATED, in `codex exec` too. Only Codex's own sandbox then applies, and it lets \
    commands read your whole home folder, with your keys and the gate's tokens.";

/// The options of `init` that apply only to a coding agent.
#[derive(clap::Args)]
pub struct CodingInitArgs {
    /// With a coding agent, keep the gate running as a systemd user service, instead of starting it on demand
    #[arg(long, requires = "host", conflicts_with_all = ["from", "command", "remove"])]
    service: bool,
    /// With a coding agent, take out what `init` added to its settings. The policy, record and snapshots are kept
    #[arg(long, requires = "host", conflicts_with_all = ["from", "command"])]
    pub(super) remove: bool,
    /// With a coding agent, do not ask, and accept the hosts that the project's own files name
    #[arg(long, requires = "host", conflicts_with_all = ["from", "command"])]
    yes: bool,
}

pub async fn run(host: CodingAgent, args: &CodingInitArgs, options: &GlobalOptions) -> Result<()> {
    if args.remove { remove(host, args, options) } else { install(host, args, options).await }
}

async fn install(host: CodingAgent, args: &CodingInitArgs, options: &GlobalOptions) -> Result<()> {
    let folder = std::env::current_dir()?;
    let project = Project::find(&folder)?;
    let setup = GateSetup::choose(options, project.root())?;
    let gate = &setup.gate;
    let installation = HostInstallation::read(host, gate)?;
    let sandbox_fault = survey::sandbox_fault(gate).await?;
    let has_sandbox = sandbox_fault.is_none();

    let mut draft = open_policy(gate, has_sandbox)?;
    let mut notes = survey::add_findings(&mut draft, &project, args.yes || std::io::stdin().is_terminal()).await?;
    let earlier = find_earlier_setup(host, &folder, &project)?;
    notes.extend(earlier.iter().flat_map(|earlier| earlier.carry_over(&mut draft)));
    notes.extend(draft.failures.iter().map(|failure| inline(failure)).chain(sandbox_fault.into_iter().flatten()));

    let (policy, wrapper, host_files) = (draft.planned(), installation.wrapper()?, installation.install(has_sandbox)?);
    let is_first_host = wrapper.is_new() && !hosts::is_installed(hosts::other_than(host), gate);
    let is_other_program = wrapper.is_change() && !wrapper.is_new();
    let service = Some(GateService::of(&gate.state)?);
    let service = service.filter(|service| args.service || service.is_installed() && is_other_program);
    let earlier_service = earlier.as_ref().and_then(|earlier| earlier.service.as_ref());
    let later_files = Vec::from_iter(host_files.iter().chain(earlier.as_ref().map(|earlier| &earlier.settings)));
    let mut steps = describe([&policy, &wrapper].into_iter().chain(later_files.iter().copied()));
    steps.extend(service.iter().map(|service| format!("Keep the gate running as the user service {}.", service.name)));
    steps.extend(earlier_service.map(|service| format!("Stop and remove the project's service, {}.", service.name)));
    if let Some(file) = installation.hooks_disabled_by(&folder) {
        let file = inline(&file.display().to_string());
        print_stderr(&format!("warning: {file} has `disableAllHooks`. No tool is checked until that is gone."));
    }
    show_and_confirm(&steps, &notes, args)?;

    // The hooks go in only once the gate runs, because they refuse every call while it cannot.
    policy.apply()?;
    setup.start(service.as_ref(), is_other_program, has_sandbox).await?;
    [&wrapper].into_iter().chain(later_files).try_for_each(PlannedFile::apply)?;
    print_next_steps(host, &setup, has_sandbox, is_first_host).await?;
    earlier_service.map_or(Ok(()), GateService::remove)
}

fn remove(host: CodingAgent, args: &CodingInitArgs, options: &GlobalOptions) -> Result<()> {
    let folder = std::env::current_dir()?;
    let earlier = find_earlier_setup(host, &folder, &Project::find(&folder)?)?;
    let config = options.user_config().context("there is no home folder; name the policy with --config")?;
    // If the user has deleted the gate's own files, the hooks must still come out.
    let missing = || UserGate { state: config.with_file_name("state"), config, url: options.url.clone() };
    let gate = options.user_gate().unwrap_or_else(missing);
    let files = HostInstallation::read(host, &gate)?.remove()?;
    let files = Vec::from_iter(files.iter().chain(earlier.as_ref().map(|earlier| &earlier.settings)));

    let is_unused = !hosts::is_installed(hosts::other_than(host), &gate);
    let own_service = Some(GateService::of(&gate.state)?).filter(|service| is_unused && service.is_installed());
    let services = Vec::from_iter(own_service.iter().chain(earlier.iter().flat_map(|earlier| &earlier.service)));
    let mut steps = describe(files.iter().copied());
    steps.extend(services.iter().map(|service| format!("Stop and remove the service {}.", service.name)));
    steps.extend((is_unused && gate.is_running()).then(|| "Stop the gate, which no coding agent uses now.".to_owned()));
    show_and_confirm(&steps, &[], args)?;

    files.into_iter().try_for_each(PlannedFile::apply)?;
    services.into_iter().try_for_each(GateService::remove)?;
    if is_unused {
        gate.stop()?;
    }
    if steps.is_empty() || !gate.state.exists() {
        return Ok(());
    }
    let [config, state] = [&gate.config, &gate.state].map(|path| inline(&short_path(path)));
    Ok(print_stdout(&format!(
        "Done. Restart the coding agent if it is running.\nThe policy is kept at {config}, and the record and the \
         snapshots in {state}."
    ))?)
}

fn open_policy(gate: &UserGate, has_sandbox: bool) -> Result<PolicyDraft> {
    let mut draft = first_policy::open(gate, has_sandbox)?;
    let agent = sole_agent_of(&draft.policy, HOOK).ok().and_then(|name| draft.policy.agent(name));
    ensure!(
        agent.is_some_and(|agent| agent.is_confined) && draft.policy.person(PERSON).is_some(),
        "{} needs a host `{HOOK}` whose one agent has `confine: true`, and a person `{PERSON}`. To have a new policy \
         written, leave out --config and TRAINSTOP_CONFIG, or name a new file",
        gate.config.display()
    );
    if draft.is_new() && has_sandbox {
        draft.points.push("Run commands in a sandbox, unasked. A push, or anything else that leaves it, asks.".into());
    }
    Ok(draft)
}

/// Looks for a project's own gate in the current folder, and then at the top of the project.
fn find_earlier_setup(host: CodingAgent, folder: &Path, project: &Project) -> Result<Option<EarlierSetup>> {
    let Some(root) = project.root() else { return Ok(None) };
    [folder, root].into_iter().find_map(|folder| EarlierSetup::find(host, folder).transpose()).transpose()
}

fn describe<'a>(files: impl Iterator<Item = &'a PlannedFile>) -> Vec<String> {
    files.filter(|file| file.is_change()).map(PlannedFile::describe).collect()
}

/// Prints what will change and what the user should know. On a terminal, it then asks whether to go on.
fn show_and_confirm(steps: &[String], notes: &[String], args: &CodingInitArgs) -> Result<()> {
    let plan = if steps.is_empty() { "Nothing needs to change.".to_owned() } else { steps.join("\n") };
    for paragraph in [&plan].into_iter().chain(notes) {
        print_stdout(&format!("{paragraph}\n"))?;
    }
    let is_asked = !steps.is_empty() && !args.yes && std::io::stdin().is_terminal();
    ensure!(!is_asked || confirm("Make these changes?")?, "nothing was changed");
    Ok(())
}

async fn print_next_steps(host: CodingAgent, setup: &GateSetup, has_sandbox: bool, is_first_host: bool) -> Result<()> {
    let start = match host {
        CodingAgent::ClaudeCode => "Start `claude` in any project.",
        CodingAgent::Codex => CODEX_TRUST,
    };
    let in_terminal = if has_sandbox { "run `trainstop inbox --watch` in a second terminal, or " } else { "" };
    let inbox = if is_first_host {
        let link = tokens::invite(&setup.settings, PERSON, false, &setup.gate.url).await?;
        format!("use your inbox. This link makes its passkey, once, within 24 hours:\n\n  {}", link.expose_secret())
    } else {
        format!("open {}. If you have no passkey for it, run `trainstop invite {PERSON}`.", setup.gate.pages_url())
    };
    Ok(print_stdout(&format!("{start}\nThe gate starts by itself. To answer its questions, {in_terminal}{inbox}"))?)
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))
}
