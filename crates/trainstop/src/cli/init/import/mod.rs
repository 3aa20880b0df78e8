//! Finds the MCP servers that `trainstop init` and `trainstop add` should put behind the gate, in a client's config or
//! on the command line.

pub mod client_file;
mod clients;
mod connection;
mod disabled;
mod env_file;
mod secret_files;
mod secret_shapes;
mod server_entry;
mod settings_files;
mod variables;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use trainstop_engine::Settings;

use self::client_file::{ClientFile, ListedServer};
pub use self::clients::ClientApp;
use self::connection::ConnectionWriter;
pub use self::connection::UpstreamEntries;
pub use self::disabled::{ToolFilter, matches_pattern};
pub use self::secret_files::SecretFiles;
use self::secret_shapes::secret_part;
use self::server_entry::ServerEntry;
pub use self::server_entry::{ChildEntry, EntryTarget, RemoteEntry};
use self::settings_files::ClientSettings;
use self::variables::ClientVariables;
pub use self::variables::variable_name;
use super::proposed_tools::{plain_name, unique_name};
use crate::console::terminal::{inline, print_stderr};

/// The commands that only launch another program. They are skipped when a server is named after its command.
const LAUNCHERS: &[&str] =
    &["npx", "bunx", "uvx", "uv", "run", "pipx", "node", "python", "python3", "deno", "env", "sh", "bash"];
/// The name that no upstream may have.
const RESERVED_NAME: &str = "caller";
const MAX_SERVERS: usize = 500;

/// An MCP server that will be written into the policy as an upstream.
pub struct ImportedServer {
    /// The server's name in the policy.
    pub name: String,
    /// The name by which the user knows the server, from their client's config or from the server's command.
    pub original_name: String,
    pub connection: UpstreamEntries,
    pub tool_filter: ToolFilter,
    /// The tools that the server offers and that the user had disabled. The list is empty until the server has been
    /// asked for its tools.
    pub switched_off: Vec<String>,
}

impl ImportedServer {
    pub fn new(name: &str, connection: UpstreamEntries) -> Self {
        let (name, original_name) = (name.to_owned(), name.to_owned());
        Self { name, original_name, connection, tool_filter: ToolFilter::default(), switched_off: Vec::new() }
    }
}

/// Imports the servers of a client's config, and writes their secrets to files in the state folder. A server that is
/// disabled, that the gate cannot connect to in the same way, or whose name is in `taken`, is left out with a warning.
pub fn from_client(config: &ClientFile, settings: &Settings, taken: &HashSet<String>) -> Result<Vec<ImportedServer>> {
    let (listed, path) = (config.servers(), config.path.display());
    ensure!(!listed.is_empty(), "{path} lists no MCP servers, under `mcpServers` or under another client's key");
    ensure!(listed.len() <= MAX_SERVERS, "{path} lists more than {MAX_SERVERS} servers");
    let (switches, variables) = (ClientSettings::around(config)?, ClientVariables::of(config));
    let policy_folder = policy_folder(settings)?;
    let import = |server: &ListedServer<'_>, name: String| {
        if let Some(obstacle) = &server.obstacle {
            return Err(anyhow!("{obstacle}"));
        }
        ensure!(bridge_words(server.entry).is_none(), "it is the gate itself");
        ensure!(!taken.contains(&name), "the policy already has an upstream or a credential named {name}");
        let tool_filter = disabled::tool_filter(server.name, server.entry, &switches)?;
        let entry = ServerEntry::parse(server.entry, config.app)?;
        let files = SecretFiles::for_server(&name, &settings.state);
        let writer = ConnectionWriter { variables: &variables, files, policy_folder: &policy_folder };
        let mut connection = writer.entries(&entry.target)?;
        let zeds_default = config.content.get("context_server_timeout").cloned();
        let timeout = entry.timeout_seconds.map(Value::from).or(zeds_default);
        connection.mcp.extend(timeout.map(|seconds| ("timeout_seconds", seconds)));
        if !entry.unused.is_empty() {
            let keys = entry.unused.join("`, `");
            print_stderr(&inline(&format!("note: not carried over from {}: `{keys}`", server.name)));
        }
        Ok(ImportedServer { original_name: server.name.clone(), tool_filter, ..ImportedServer::new(&name, connection) })
    };
    let mut servers = Vec::new();
    for server in &listed {
        match import(server, free_name(server.name, &servers)) {
            Ok(imported) => servers.push(imported),
            Err(why) => warn_left_out(server.name, &format!("{why:#}")),
        }
    }
    Ok(servers)
}

/// Imports a server that is named on the command line. If it is a program, it will start in `folder`.
pub fn from_target(name: &str, target: &EntryTarget, folder: PathBuf, settings: &Settings) -> Result<ImportedServer> {
    let (variables, files) =
        (ClientVariables::for_command_line(folder), SecretFiles::for_server(name, &settings.state));
    let writer = ConnectionWriter { variables: &variables, files, policy_folder: &policy_folder(settings)? };
    Ok(ImportedServer::new(name, writer.entries(target)?))
}

/// Adds the server that `command` starts to `servers`, under a name taken from the command.
pub fn add_command(servers: &mut Vec<ImportedServer>, command: &[String], settings: &Settings) -> Result<()> {
    let original_name = name_from_command(command).unwrap_or("server").to_owned();
    let name = free_name(original_name.trim_start_matches("mcp-").trim_start_matches("server-"), servers);
    let target = EntryTarget::Child(ChildEntry { command: command.to_vec(), ..ChildEntry::default() });
    servers.push(ImportedServer { original_name, ..from_target(&name, &target, policy_folder(settings)?, settings)? });
    Ok(())
}

/// Returns the words of the command in a client's entry, if that command is trainstop's bridge.
pub fn bridge_words(entry: &Value) -> Option<Vec<String>> {
    let EntryTarget::Child(ChildEntry { command, .. }) = ServerEntry::parse(entry, ClientApp::Other).ok()?.target
    else {
        return None;
    };
    let [program, verb, ..] = command.as_slice() else { return None };
    let is_this_program =
        Path::new(program).ends_with("trainstop") || std::env::current_exe().is_ok_and(|own| own == Path::new(program));
    (is_this_program && verb == "mcp").then_some(command)
}

pub fn warn_left_out(name: &str, why: &str) {
    print_stderr(&format!("warning: left out {}: {}", inline(name), inline(why)));
}

fn free_name(wanted: &str, servers: &[ImportedServer]) -> String {
    unique_name(plain_name(wanted), |name| name == RESERVED_NAME || servers.iter().any(|server| server.name == name))
}

fn policy_folder(settings: &Settings) -> Result<PathBuf> {
    Ok(std::path::absolute(&settings.config)?.parent().map(Path::to_owned).unwrap_or_default())
}

/// Chooses a name for a server from its command: the first word that is not an option, a secret or a launcher.
fn name_from_command(command: &[String]) -> Option<&str> {
    let words = command.iter().map(String::as_str);
    let candidates = [""].into_iter().chain(words.clone()).zip(words).filter(|(previous, word)| {
        !word.starts_with('-') && !word.contains('=') && secret_part(previous, word).is_none()
    });
    candidates
        .filter_map(|(_, word)| Path::new(word).file_stem()?.to_str()?.split('@').next())
        .find(|stem| !stem.is_empty() && !LAUNCHERS.contains(stem))
}
