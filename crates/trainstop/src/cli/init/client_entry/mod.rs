//! Builds the entry with which an MCP client starts the bridge, in that client's own format. The entry is printed, or
//! with the user's consent, put into the client's config in place of the servers that are now behind the gate.

mod rewrite;

use std::io::IsTerminal;

use anyhow::{Result, anyhow};
use serde_json::{Map, Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::{SecretRef, is_loopback};
use trainstop_engine::tokens::token_file;

use self::rewrite::ConfigEdit;
use super::changes::short_path;
use super::import::client_file::{ClientFile, ListedServer, is_toml, object_at};
use super::import::{ClientApp, ImportedServer, bridge_words};
use super::policy_text::AGENT;
use super::proposed_tools::unique_name;
use crate::console::options::{DEFAULT_URL, GlobalOptions};
use crate::console::terminal::{confirm, inline};

/// The name of the bridge's entry. A coding agent's hook recognizes the gate's tools by it.
const ENTRY_NAME: &str = "trainstop";
/// The time that a client is asked to wait beyond a tool's own timeout, and for the gate to start.
const EXTRA_SECONDS: u64 = 60;

/// The command with which a client starts the bridge.
pub struct BridgeCommand {
    words: Vec<String>,
    token_file: String,
    /// True if the bridge is told the policy, so that it can start the gate.
    pub starts_gate: bool,
    /// The environment variables that the gate needs.
    variables: Vec<String>,
}

/// What became of a client's config.
pub struct ClientStep {
    /// What the user must still do, as a paragraph.
    pub advice: String,
    /// The error, if the user wanted the config changed and that failed.
    pub outcome: Result<()>,
}

impl BridgeCommand {
    pub fn new(policy: &Policy, options: &GlobalOptions) -> Result<Self> {
        let settings = options.settings()?;
        let token_file = token_file(&settings.state, AGENT).display().to_string();
        let program = std::env::current_exe()?.display().to_string();
        let mut words = vec![program, "mcp".to_owned(), "--token-file".to_owned(), token_file.clone()];
        if options.url.as_str() != DEFAULT_URL {
            words.extend(["--url".to_owned(), options.url.to_string()]);
        }
        // A database's URL and a root key are secrets, which must not be put into a client's config.
        let has_own_store = settings.database.is_none() && settings.key.is_none();
        let starts_gate = has_own_store && options.url.scheme() == "http" && is_loopback(&options.url);
        let mut variables = Vec::new();
        if starts_gate {
            let [config, state] = [&settings.config, &settings.state].map(std::path::absolute);
            let [config, state] = [config?, state?].map(|path| path.display().to_string());
            words.extend(["--config".to_owned(), config, "--state".to_owned(), state]);
            variables.extend(policy.secrets().filter_map(variable_of).map(str::to_owned));
            variables.sort();
            variables.dedup();
        }
        Ok(Self { words, token_file, starts_gate, variables })
    }

    /// Returns the advice for a user who named no client.
    pub fn for_any_client(&self, servers: &[ImportedServer]) -> ClientStep {
        let names = inline(&Vec::from_iter(servers.iter().map(|server| server.original_name.as_str())).join(", "));
        let entry = json_text(&["mcpServers"], ENTRY_NAME, &self.entry(ClientApp::Other, servers));
        let advice = format!("Put this in your MCP client's config, in place of its own entry for {names}:\n\n{entry}");
        ClientStep { advice, outcome: Ok(()) }
    }

    /// Puts the bridge in the place of `gated`, which came from `config`, if `may_write` or the user agrees on a
    /// terminal. Otherwise the advice has the entry to paste.
    pub fn replace(
        &self,
        config: &ClientFile,
        gated: &[ImportedServer],
        may_write: bool,
        options: &GlobalOptions,
    ) -> Result<ClientStep> {
        let listed = config.servers();
        let is_gated = |name: &String| gated.iter().any(|server| server.original_name == *name);
        let removed = Vec::from_iter(listed.iter().filter(|server| server.obstacle.is_none() && is_gated(server.name)));
        // The last list is the widest, so every project that loses a server gets the bridge.
        let Some(list) = removed.last().map(|server| server.list.as_slice()) else {
            return Ok(self.for_any_client(gated));
        };
        let present = object_at(&config.content, list).cloned().unwrap_or_default();
        let is_bridge = |entry| bridge_words(entry).is_some_and(|words| words.contains(&self.token_file));
        let bridge = listed.iter().find(|server| server.list == list && is_bridge(server.entry));
        let free_name = || unique_name(ENTRY_NAME.to_owned(), |name| present.contains_key(name));
        let name = bridge.map_or_else(free_name, |bridge| bridge.name.clone());
        let mut entry = self.entry(config.app, gated);
        if let Some(old) = bridge.and_then(|bridge| bridge.entry.as_object()) {
            entry = extended(old, entry);
        }
        let has_bridge = bridge.is_some_and(|bridge| bridge.entry.as_object() == Some(&entry));

        let names = inline(&Vec::from_iter(removed.iter().map(|server| server.name.as_str())).join(", "));
        let path = inline(&short_path(&config.path));
        let by_hand = if has_bridge {
            format!("Take {names} out of {path}, which already has the gate's entry.")
        } else {
            let text = if is_toml(&config.path) { toml_text(&name, &entry) } else { json_text(list, &name, &entry) };
            format!("Put this in {path}, in place of its own entry for {names}:\n\n{text}")
        };
        // A project's server hides the user's server of the same name, which would come to life without it.
        let is_hidden =
            |server: &&ListedServer<'_>| server.obstacle.is_some() && server.list.first() != Some(&"projects");
        if let Some(second) = listed.iter().filter(is_hidden).find(|server| is_gated(server.name)) {
            let why =
                format!("it has a second server called {}, which would then run with no gate", inline(second.name));
            let outcome = if may_write { Err(anyhow!("{path} was not changed, because {why}")) } else { Ok(()) };
            return Ok(ClientStep {
                advice: format!("{by_hand}\n\n   Take care: {why}. Remove that one too."),
                outcome,
            });
        }
        let is_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let question = format!("Replace {names} in {path} with the gate's entry? A copy of the file is kept.");
        if !(may_write || is_terminal && confirm(&question)?) {
            return Ok(ClientStep { advice: by_hand, outcome: Ok(()) });
        }
        let removed = Vec::from_iter(removed.into_iter().chain(bridge.filter(|_| !has_bridge)));
        let edit = ConfigEdit { removed: &removed, list, added: (!has_bridge).then_some((name.as_str(), &entry)) };
        Ok(match edit.apply(&config.path, &options.state()?) {
            Ok(copy) => {
                let copy = inline(&short_path(&copy));
                let done = format!("{path} now reaches {names} through the gate.\n   Its earlier text is in {copy}.");
                ClientStep { advice: format!("Restart your MCP client. {done}"), outcome: Ok(()) }
            }
            Err(error) => {
                ClientStep { advice: by_hand, outcome: Err(error.context(format!("{path} was not changed"))) }
            }
        })
    }

    /// Returns the bridge's entry in the format of `app`.
    fn entry(&self, app: ClientApp, servers: &[ImportedServer]) -> Map<String, Value> {
        let mut entry = Map::new();
        let mut set = |key: &str, value: Value| drop(entry.insert(key.to_owned(), value));
        match app {
            ClientApp::OpenCode => set("type", json!("local")),
            ClientApp::VsCode => set("type", json!("stdio")),
            _ => {}
        }
        if app == ClientApp::OpenCode {
            set("command", json!(self.words));
        } else {
            set("command", json!(self.words.first()));
            set("args", json!(self.words.get(1..)));
        }
        let passed = |before: &str| {
            Value::from_iter(self.variables.iter().map(|name| (name.clone(), format!("{before}{name}}}"))))
        };
        match app {
            _ if self.variables.is_empty() => {}
            ClientApp::Codex => set("env_vars", json!(self.variables)),
            ClientApp::OpenCode => set("environment", passed("{env:")),
            ClientApp::Cursor | ClientApp::VsCode => set("env", passed("${env:")),
            ClientApp::ClaudeCode | ClientApp::Gemini => set("env", passed("${")),
            // These clients have no way to refer to a variable, or none that is known.
            ClientApp::ClaudeDesktop | ClientApp::Zed | ClientApp::Other => {}
        }
        if app == ClientApp::Codex {
            set("startup_timeout_sec", json!(EXTRA_SECONDS));
        }
        let timeouts = servers.iter().filter_map(|server| server.connection.get("timeout_seconds")?.as_u64());
        match (timeouts.max().map(|longest| longest + EXTRA_SECONDS), app) {
            (Some(seconds), ClientApp::Codex) => set("tool_timeout_sec", json!(seconds)),
            (Some(seconds), ClientApp::Zed) => set("timeout", json!(seconds)),
            (Some(seconds), ClientApp::Gemini | ClientApp::OpenCode) => set("timeout", json!(seconds * 1000)),
            _ => {}
        }
        entry
    }
}

/// Returns the bridge's `old` entry with the variables and the longer timeouts that `new` has. The rest stays as the user
/// has it.
fn extended(old: &Map<String, Value>, new: Map<String, Value>) -> Map<String, Value> {
    let mut entry = old.clone();
    for (key, value) in new.into_iter().filter(|(key, _)| !["type", "command", "args"].contains(&key.as_str())) {
        match (entry.entry(key).or_insert(value.clone()), value) {
            (Value::Array(names), Value::Array(more)) => {
                let missing = Vec::from_iter(more.into_iter().filter(|name| !names.contains(name)));
                names.extend(missing);
            }
            (Value::Object(variables), Value::Object(more)) => {
                more.into_iter().for_each(|(name, value)| _ = variables.entry(name).or_insert(value));
            }
            (timeout, longer) if timeout.as_f64() < longer.as_f64() => *timeout = longer,
            _ => {}
        }
    }
    entry
}

/// Returns the name of the environment variable that holds a secret, or `None` if a file holds it.
pub fn variable_of(secret: &SecretRef) -> Option<&str> {
    match secret {
        SecretRef::Env(name) => Some(name),
        SecretRef::File(_) => None,
    }
}

/// Formats the entry as JSON, inside the keys that lead to its list.
fn json_text(list: &[&str], name: &str, entry: &Map<String, Value>) -> String {
    let opening = String::from_iter(list.iter().chain([&name]).map(|key| format!("{{ {}: ", json!(key))));
    let keys = Vec::from_iter(entry.iter().map(|(key, value)| format!("         {}: {value}", json!(key))));
    format!("     {opening}{{\n{}\n     }}{}", keys.join(",\n"), " }".repeat(list.len() + 1))
}

fn toml_text(name: &str, entry: &Map<String, Value>) -> String {
    let keys = rewrite::toml_table(entry).to_string();
    format!("     [mcp_servers.{name}]{}", String::from_iter(keys.lines().map(|line| format!("\n     {line}"))))
}
