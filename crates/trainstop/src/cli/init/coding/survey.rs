//! Looks at the machine and the project, adds to the policy what work there needs, and notes what the user should know.

use std::path::Path;

use anyhow::{Context, Result};
use trainstop_core::access::agents::sole_agent_of;
use trainstop_sandbox::project::{Project, find_toolchains};
use trainstop_sandbox::{Sandbox, SandboxPlan};

use super::registries;
use super::remotes::UserPrograms;
use super::upstreams::{FoundServer, ServerRole};
use crate::cli::init::changes::short_path;
use crate::cli::init::compile;
use crate::cli::init::policy_draft::PolicyDraft;
use crate::console::terminal::inline;
use crate::console::user_gate::{HOOK, UserGate};

const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_FIX: &str =
    "On Ubuntu, AppArmor keeps bubblewrap from working. To let it work, run these commands, and \
    then this one again:

  echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser --replace /etc/apparmor.d/bwrap";
const MAX_LISTED_PATHS: usize = 10;

/// Tries to start a sandbox. If none works, returns paragraphs that say why, and what follows from that.
pub async fn sandbox_fault(gate: &UserGate) -> Result<Option<Vec<String>>> {
    let cause = if cfg!(target_os = "linux") {
        let folder = tempfile::tempdir()?;
        let (config, text) =
            (folder.path().join("policy/trainstop.yaml"), "version: 1\nagents: { trial: { tools: [] } }");
        let (policy, work) = (compile(&config, text)?, folder.path().join("work"));
        std::fs::create_dir(&work)?;
        std::fs::create_dir(policy.folder())?;
        std::fs::write(&config, text)?;
        let rules = &policy.agent("trial").context("the trial policy has no agent")?.sandbox;
        match Sandbox::probe(&SandboxPlan::for_agent(&policy, Vec::new(), rules, work, gate.url.clone())).await {
            Ok(_) => return Ok(None),
            Err(error) => inline(&error.0),
        }
    } else {
        "it needs Linux".to_owned()
    };
    let mut paragraphs = vec![format!(
        "NO SANDBOX WORKS HERE: {cause}.\nAlmost every command will therefore wait for you, and will run unconfined once \
         you approve it. No token that can approve is stored, because such a command could read it. You approve in the \
         inbox, with a passkey."
    )];
    if std::fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|switch| switch.trim() == "1") {
        paragraphs.push(APPARMOR_FIX.to_owned());
    }
    Ok(Some(paragraphs))
}

/// Adds the toolchains, remotes and registries to the policy, and returns paragraphs for the user. A host that only a
/// file of the project names is added only if `is_confirmed`, which says that the user agrees to what is shown.
pub async fn add_findings(draft: &mut PolicyDraft, project: &Project, is_confirmed: bool) -> Result<Vec<String>> {
    let home = std::env::home_dir().context("there is no home folder")?;
    let (programs, mut notes) = (UserPrograms::of(&draft.policy), Vec::new());
    add_toolchains(draft, &home, project)?;

    let registries = registries::find(&home, project.root());
    let mut public = programs.github_servers().await;
    public.extend(registries.public);
    draft.add_if_valid(|draft| add_public_servers(draft, public));
    for server in programs.remote_servers(project.root()).await.iter().chain(&registries.configured) {
        let is_missing = server.is_missing_from(draft);
        match &server.named_by {
            Some(file) if is_missing && !is_confirmed => notes.push(inline(&format!(
                "{} was left out, because only the project's {file} names it, and an agent may have written that. To \
                 add it, run this on a terminal, or with --yes.",
                server.base_url
            ))),
            _ => draft.add_if_valid(|draft| server.add_to(draft)),
        }
        if is_missing && registries.with_login.contains(&server.base_url) {
            let advice = "Its login was not copied. If it needs one, give its upstream in the policy a `credential`.";
            notes.push(inline(&format!("You log in to {}. {advice}", server.base_url)));
        }
    }

    if !programs.has_git_identity().await {
        notes.push(
            "Git has no name and email address for you, so commits will fail unless a repository sets its own. Set them \
             with `git config --global user.name NAME` and `git config --global user.email ADDRESS`."
                .to_owned(),
        );
    }
    notes.extend(too_large_note(project));
    Ok(notes)
}

/// Adds the servers that every project may need. One that the user has deleted from the policy is not put back.
fn add_public_servers(draft: &mut PolicyDraft, mut servers: Vec<FoundServer>) {
    servers.retain(|server| draft.is_new() || !server.is_missing_from(draft));
    for server in servers {
        let shown = draft.points.len();
        server.add_to(draft);
        if matches!(server.role, ServerRole::Downloads(_)) {
            draft.points.truncate(shown);
        }
    }
    if draft.is_new() {
        draft.points.push("Download from GitHub, npm, PyPI, crates.io, Go's proxy and other public registries.".into());
    }
}

fn add_toolchains(draft: &mut PolicyDraft, home: &Path, project: &Project) -> Result<()> {
    let agent = sole_agent_of(&draft.policy, HOOK)?.to_owned();
    // A folder in the project may be a link that an agent made, so it says nothing about the user's toolchains.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_outside = |path: &Path| !project.roots().iter().any(|root| path.starts_with(root));
    let path = std::env::join_paths(std::env::split_paths(&path).filter(|folder| is_outside(folder)))?;
    let found = find_toolchains(&path, home).into_iter().filter(|path| is_outside(path)).map(|path| short_path(&path));
    draft.add_if_valid(|draft| {
        let added = Vec::from_iter(found.filter(|path| draft.add_item(&["agents", &agent, "sandbox", "read"], path)));
        if !added.is_empty() {
            draft.points.push(format!("Let commands read your toolchains: {}.", added.join(", ")));
        }
    });
    Ok(())
}

fn too_large_note(project: &Project) -> Option<String> {
    project.root()?;
    let paths = match trainstop_snapshot::too_large(&project.roots()) {
        Ok(paths) => Some(paths).filter(|paths| !paths.is_empty())?,
        Err(error) => {
            return Some(inline(&format!("This project can have no snapshots, so changes will ask: {error}")));
        }
    };
    let lines = paths.iter().take(MAX_LISTED_PATHS).map(|path| format!("\n  {}", inline(&short_path(path))));
    let more = paths.len().checked_sub(MAX_LISTED_PATHS + 1).map(|more| format!("\n  and {} more", more + 1));
    Some(format!(
        "These are too large to keep in snapshots, so the agent can only read them:{}",
        String::from_iter(lines.chain(more))
    ))
}
