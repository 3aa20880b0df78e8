//! Finds and reads an MCP client's config file, and lists the servers in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use jsonc_parser::ParseOptions;
use serde_json::{Map, Value};

use super::clients::{ClientApp, project_of};
use crate::console::terminal::{inline, print_stderr};

/// The keys under which a config can have its map of servers.
const SERVER_LISTS: &[&[&str]] = &[
    &["mcpServers"],
    &["servers"],
    &["mcp_servers"],
    &["context_servers"],
    &["mcp", "servers"],
    &["mcp", "mcpServers"],
    &["settings", "mcp", "servers"],
    &["customizations", "vscode", "mcp", "servers"],
    &["amp.mcpServers"],
];
/// The keys of which a server's entry has at least one.
const ENTRY_KEYS: [&str; 4] = ["command", "url", "type", "enabled"];

/// An MCP client's parsed config file.
pub struct ClientFile {
    pub path: PathBuf,
    pub content: Value,
    pub app: ClientApp,
    /// The folder in which the client starts the servers.
    pub project: PathBuf,
    /// The key of that folder under Claude Code's `projects`, if it has one.
    project_key: Option<String>,
}

/// One server in a client's config.
pub struct ListedServer<'a> {
    pub name: &'a String,
    pub entry: &'a Value,
    /// The keys that lead to the map which has this server.
    pub list: Vec<&'a str>,
    /// The reason why the server's place in the config keeps it from being imported.
    pub obstacle: Option<String>,
}

impl ClientFile {
    /// Reads the config that `--from` names, which is a file or the name of a client.
    pub fn find(source: &Path) -> Result<Self> {
        let name = source.to_string_lossy();
        let Some(app) = ClientApp::from_str(&name, true).ok().filter(|_| !source.is_file()) else {
            let names = ClientApp::names().join(", ");
            ensure!(source.is_file() || name.contains(['.', '/']), "`{name}` is neither a file nor one of {names}");
            return Self::read(source);
        };
        let mut usual = app.usual_files(&std::env::current_dir()?);
        usual.dedup();
        let files = usual.iter().filter(|path| path.exists()).map(|path| Self::read(path)).collect::<Result<Vec<_>>>();
        let mut files = files?;
        files.retain(|file| !file.servers().is_empty());
        files.sort_by_key(|file| file.servers().iter().all(|server| server.obstacle.is_some()));
        let mut files = files.into_iter();
        let Some(file) = files.next() else {
            let looked_at = Vec::from_iter(usual.iter().map(|path| path.display().to_string())).join(", ");
            bail!("{name} has no MCP servers in {looked_at}; give --from the path of its config");
        };
        print_stderr(&inline(&format!("Reading {}.", file.path.display())));
        for other in files.filter(|other| other.path != file.path) {
            let path = other.path.display();
            print_stderr(&inline(&format!("note: {path} has servers too. `trainstop add --from {path}` adds them.")));
        }
        Ok(Self { app, ..file })
    }

    fn read(path: &Path) -> Result<Self> {
        let content = read_settings(path)?;
        let (path, here) = (std::path::absolute(path)?, std::env::current_dir()?);
        let project_key = own_project(&content, &here);
        let project = project_key.as_deref().map(Path::new).filter(|folder| folder.is_dir()).or(project_of(&path));
        let project = project.unwrap_or(&here).to_owned();
        Ok(Self { app: ClientApp::of(&path, &content), path, content, project, project_key })
    }

    /// Returns every server in the config.
    pub fn servers(&self) -> Vec<ListedServer<'_>> {
        let mut servers = Vec::new();
        // A project's own server comes first, because Claude Code prefers it to the user's server of the same name.
        for (folder, _) in projects_in(&self.content) {
            let obstacle = (self.project_key.as_ref() != Some(folder))
                .then(|| format!("it belongs to the project {folder}; import it from that folder"));
            self.add_list(vec!["projects", folder, "mcpServers"], obstacle, |_, _| true, &mut servers);
        }
        for list in SERVER_LISTS {
            self.add_list(list.to_vec(), None, |_, _| true, &mut servers);
        }
        // OpenCode has its servers directly under `mcp`, where other clients have settings.
        let is_entry = |name: &str, entry: &Value| {
            !["servers", "mcpServers"].contains(&name) && ENTRY_KEYS.iter().any(|key| entry.get(key).is_some())
        };
        self.add_list(vec!["mcp"], None, is_entry, &mut servers);
        // A Claude Code plugin's file may be nothing but the map of servers.
        if servers.is_empty() && self.path.ends_with(".mcp.json") {
            self.add_list(Vec::new(), None, is_entry, &mut servers);
        }
        servers
    }

    fn add_list<'a>(
        &'a self,
        list: Vec<&'a str>,
        obstacle: Option<String>,
        is_entry: impl Fn(&str, &Value) -> bool,
        servers: &mut Vec<ListedServer<'a>>,
    ) {
        let entries = object_at(&self.content, &list).into_iter().flatten();
        for (name, entry) in entries.filter(|(name, entry)| is_entry(name, entry)) {
            let is_second = servers.iter().any(|server| server.name == name && server.obstacle.is_none());
            let repeated = is_second.then(|| "another server of that name takes its place".to_owned());
            servers.push(ListedServer { name, entry, list: list.clone(), obstacle: obstacle.clone().or(repeated) });
        }
    }
}

/// Reads a client's config or settings file.
pub fn read_settings(path: &Path) -> Result<Value> {
    parse_settings(path, &trainstop_engine::read_file(path)?.text)
}

/// Parses the text of the file at `path`, which is TOML if its name says so, and otherwise JSON.
pub fn parse_settings(path: &Path, text: &str) -> Result<Value> {
    if is_toml(path) {
        // The parser's full message is not used, because it quotes the line, which may hold a secret.
        return toml_edit::de::from_str(text).map_err(|error: toml_edit::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            anyhow!("cannot read {} as TOML: {} on line {line}", path.display(), error.message())
        });
    }
    jsonc_parser::parse_to_serde_value(text, &json_options())
        .with_context(|| format!("cannot read {} as JSON", path.display()))
}

pub fn is_toml(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().contains(".toml"))
}

/// Editors allow comments and trailing commas in their MCP configuration files, so the parser accepts both.
pub fn json_options() -> ParseOptions {
    ParseOptions { allow_non_finite_numbers: false, ..ParseOptions::default() }
}

pub fn object_at<'a>(content: &'a Value, keys: &[&str]) -> Option<&'a Map<String, Value>> {
    keys.iter().try_fold(content, |value, key| value.get(key))?.as_object()
}

/// Returns the settings that Claude Code keeps for each project, by the project's folder.
pub fn projects_in(content: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object_at(content, &["projects"]).into_iter().flatten()
}

/// Resolves the symbolic links in `path`, if it exists.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Chooses the Claude Code project whose servers are imported: the one that holds the current folder, or else the one
/// that has all of the file's servers.
fn own_project(content: &Value, here: &Path) -> Option<String> {
    let has_servers = |settings: &Value| object_at(settings, &["mcpServers"]).is_some_and(|list| !list.is_empty());
    let folders = Vec::from_iter(projects_in(content).filter(|(_, it)| has_servers(it)).map(|(folder, _)| folder));
    let around = folders.iter().filter(|folder| real_path(here).starts_with(real_path(Path::new(folder))));
    let only = folders.first().filter(|_| folders.len() == 1 && !has_servers(content));
    around.max_by_key(|folder| folder.len()).or(only).map(|folder| folder.to_string())
}
