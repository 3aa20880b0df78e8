//! The agents, hosts and people that a policy names, and the validation of their entries.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{AgentFile, PolicyFile, SecretRef, WebhookFile};
use super::program::SandboxRules;
use super::tool::{OUTSIDE_READ_TOOL, OUTSIDE_TOOL, Tool, ToolEntry};
use crate::base::ids::validate_name;

const DEFAULT_HOLD_SECONDS: u32 = 45;
const MAX_HOLD_SECONDS: u32 = 3600;

/// An agent's compiled entry in the policy.
#[derive(Debug)]
pub struct Agent {
    pub token: Option<SecretRef>,
    pub environment: String,
    /// The names of the registered tools that the agent may use, with the globs expanded.
    pub tools: HashSet<String>,
    /// The number of seconds for which the agent's request stays connected while a call waits for a reviewer.
    pub hold_seconds: u32,
    /// The tool whose policy applies to a coding agent's built-in tools that the policy does not name. `None` means
    /// that such tools are denied.
    pub(crate) unlisted: Option<Arc<Tool>>,
    /// Whether a coding agent's commands run in a sandbox, as `confine` says.
    pub is_confined: bool,
    pub sandbox: SandboxRules,
}

/// An application that opens runs for agents and passes on the user's words.
#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// The place where the host's bearer token is kept. Without this key, issue a token with `trainstop token create`.
    pub token: Option<SecretRef>,
    /// The names of the agents for which the host may open runs.
    pub agents: Vec<String>,
    /// The webhook that the gate notifies when an action in one of the host's runs has been decided.
    pub(super) webhook: Option<WebhookFile>,
}

/// A person who may review actions, read the audit record or administer the gate, depending on their roles.
#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Person {
    /// The place where the person's bearer token is kept. Without this key, issue a token with `trainstop token
    /// create`.
    pub token: Option<SecretRef>,
    /// The place where the base32 secret for the person's one-time codes is kept.
    pub totp_secret: Option<SecretRef>,
    /// The person's roles, such as `reviewer`, `auditor`, `admin` or a role that a tool's `approval.reviewer_role`
    /// names.
    #[serde(default)]
    pub roles: Vec<String>,
    /// The person sees and decides only the calls of these tenants. By default the person has every tenant.
    pub tenants: Option<Vec<String>>,
    /// Other names for the person. The person may sign in under an alias, and a host may give an alias as a run's
    /// `user`.
    #[serde(default)]
    pub aliases: Vec<String>,
}

/// Validates the agents, hosts and people, and returns the compiled agents.
pub(super) fn compile(
    file: &PolicyFile,
    tools: &BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) -> BTreeMap<String, Agent> {
    validate_names(file, diagnostics);
    for (name, host) in &file.hosts {
        for (index, agent) in host.agents.iter().enumerate().filter(|(_, agent)| !file.agents.contains_key(*agent)) {
            diagnostics.unknown_name(
                &KeyPath::section("hosts").at(name).at("agents").at(index),
                "agent",
                agent,
                file.agents.keys(),
            );
        }
    }
    let compiled = |(name, written): (&String, _)| {
        (name.clone(), compile_agent(written, &KeyPath::section("agents").at(name), tools, diagnostics))
    };
    file.agents.iter().map(compiled).collect()
}

fn compile_agent(
    file: &AgentFile,
    key_path: &KeyPath,
    registered: &BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) -> Agent {
    let mut tools = HashSet::new();
    for (index, text) in file.tools.iter().enumerate() {
        let key_path = key_path.at("tools").at(index);
        match glob::Pattern::new(text) {
            Err(error) => diagnostics.error(&key_path, format!("`{text}` is not a glob"), error.msg),
            Ok(pattern) if registered.keys().any(|name| pattern.matches(name)) => {
                tools.extend(registered.keys().filter(|name| pattern.matches(name)).cloned());
            }
            Ok(_) if glob::Pattern::escape(text) == *text => {
                diagnostics.unknown_name(&key_path, "tool", text, registered.keys())
            }
            Ok(_) => diagnostics.warn(
                &key_path,
                format!("`{text}` matches no tool"),
                "register the tools, or correct the glob",
            ),
        }
    }
    let hold_seconds = file.hold_seconds.unwrap_or(DEFAULT_HOLD_SECONDS);
    if hold_seconds > MAX_HOLD_SECONDS {
        diagnostics.error(
            &key_path.at("hold_seconds"),
            "`hold_seconds` is out of range",
            format!("give a number from 0 to {MAX_HOLD_SECONDS}"),
        );
    }
    let environment = file.environment.clone().unwrap_or_else(|| "default".to_owned());
    let sandbox = SandboxRules::compile(&file.sandbox, &key_path.at("sandbox"), diagnostics);
    if file.confine {
        tools.extend([OUTSIDE_TOOL, OUTSIDE_READ_TOOL].map(str::to_owned));
    } else {
        diagnostics.misplaced_keys(&key_path.at("sandbox"), file.sandbox.keys_for_confinement(), "without `confine`");
    }
    let (token, is_confined) = (file.token.clone(), file.confine);
    Agent { token, environment, tools, hold_seconds, unlisted: None, is_confined, sandbox }
}

/// Reports names that are invalid or used twice, ignoring case. The audit record identifies each actor by name and a
/// quorum counts names, so a name must belong to only one agent, host or person.
fn validate_names(file: &PolicyFile, diagnostics: &mut Diagnostics<'_>) {
    let mut taken = HashMap::new();
    let agents = file.agents.keys().map(|name| ("agents", name));
    let hosts = file.hosts.keys().map(|name| ("hosts", name));
    for (section, name) in agents.chain(hosts).chain(file.people.keys().map(|name| ("people", name))) {
        let key_path = KeyPath::section(section).at(name);
        if let Err(problem) = validate_name("a name", name) {
            diagnostics.error(&key_path, format!("{name:?} cannot be used as a name"), problem.detail);
        }
        if let Some(other) = taken.insert(name.to_lowercase(), section) {
            diagnostics.error(
                &key_path,
                format!("`{name}` is already a name under `{other}`"),
                "give each agent, host and person its own name",
            );
        }
    }
}
