//! Policy packs: reviewed policy entries for the tools of well-known MCP servers. The packs are the YAML files in
//! `data`, and `docs/packs.md` describes their keys.

mod launch;
mod own_files;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};
use trainstop_core::Risk;
use trainstop_core::policy::{Pin, SourceFile, yaml};
use url::Url;

use self::launch::{ServerLaunch, code_places, patterns_within, setting};
pub use self::own_files::GateOwnFiles;
use super::import::ImportedServer;
use crate::policy_edit::flow::yaml_flow;

const SOURCES: [&str; 9] = [
    include_str!("data/fetch.yaml"),
    include_str!("data/filesystem.yaml"),
    include_str!("data/git.yaml"),
    include_str!("data/github.yaml"),
    include_str!("data/memory.yaml"),
    include_str!("data/playwright.yaml"),
    include_str!("data/postgres-mcp.yaml"),
    include_str!("data/postgres.yaml"),
    include_str!("data/sqlite.yaml"),
];

/// The packs. One that does not parse would be left out, and its scenarios would then fail.
static PACKS: LazyLock<Vec<PolicyPack>> = LazyLock::new(|| {
    let parse = |text: &&str| yaml::read(&SourceFile { name: String::new(), text: (*text).to_owned() }).ok();
    SOURCES.iter().filter_map(parse).collect()
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyPack {
    /// The names of the server's packages, images and executables.
    programs: Vec<String>,
    /// The hosts at which the server's maker runs it.
    #[serde(default)]
    hosts: Vec<String>,
    /// Whether the server's arguments are the folders that it works in.
    #[serde(default)]
    folders_are_arguments: bool,
    /// The options that name the folder that the server works in.
    #[serde(default)]
    folder_options: Vec<String>,
    /// A tool gets the first entry that fits it.
    entries: Vec<PackEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PackEntry {
    risk: Risk,
    /// Maps each tool's name to the names of its arguments. A name that ends in `?` is absent from some releases.
    tools: BTreeMap<String, String>,
    #[serde(default)]
    titles: BTreeMap<String, String>,
    #[serde(default)]
    needs: PackNeeds,
    /// The rest of the tool's policy entry, as text, so that its comments reach the user's file.
    #[serde(default)]
    keys: String,
}

/// What an entry relies on, besides the tool's arguments.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PackNeeds {
    /// The server's folders must be known.
    folders: bool,
    /// The gate's keys and tokens must be within the server's folders, or must not be.
    reaches_secrets: Option<bool>,
    /// The policy must be within the server's folders.
    reaches_policy: bool,
    /// The tool must declare the structure of its result.
    output_schema: bool,
    /// The pack must fit these other tools of the server too.
    tools: Vec<String>,
}

/// What a pack says about one tool.
pub struct PackedTool {
    pub risk: Risk,
    /// The lines of the tool's policy entry, other than `risk`, `upstream` and `name`.
    pub lines: Vec<String>,
}

/// A server that a pack knows, with the values of the pack's placeholders.
pub struct PackedServer<'a> {
    pack: &'static PolicyPack,
    tools: &'a BTreeMap<String, Pin>,
    values: BTreeMap<String, Value>,
    reaches_secrets: bool,
    reaches_policy: bool,
}

impl<'a> PackedServer<'a> {
    /// Returns `None` unless the server's command or URL shows it to be one that has a pack. `tools` are its tools,
    /// `names` maps their names to those in the policy, and `all_servers` are the servers that are added with it.
    pub fn recognize(
        server: &ImportedServer,
        tools: &'a BTreeMap<String, Pin>,
        names: &BTreeMap<&String, String>,
        all_servers: &[ImportedServer],
        own_files: &GateOwnFiles,
    ) -> Option<Self> {
        let pack = PACKS.iter().find(|pack| pack.is_for(server))?;
        let mut folders = pack.folders_of(server);
        if folders.is_empty() && !pack.folder_options.is_empty() {
            // A git server that is not tied to one repository is taken to work where the agent's files are.
            let of_server = |other| Some(PACKS.iter().find(|pack| pack.is_for(other))?.folders_of(other));
            folders = all_servers.iter().filter_map(of_server).flatten().collect();
        }
        let mut values = BTreeMap::from_iter(names.iter().map(|(tool, name)| ((*tool).clone(), json!(name))));
        let cwd = ServerLaunch::of(server).map_or(".".into(), |launch| launch.cwd);
        let text = |path: &PathBuf| json!(path.to_string_lossy());
        let secrets = own_files.secrets_within(&folders);
        let (reaches_secrets, reaches_policy) = (!secrets.is_empty(), own_files.is_policy_within(&folders));
        // Tools that can move, copy or stage files have many ways to show one. So where they can reach the gate's keys,
        // a person sees each of their changes.
        // So does a person where a change could become a server's code at its next start.
        let code = Vec::from_iter(all_servers.iter().flat_map(code_places));
        let is_unsafe_to_remember = reaches_secrets || own_files.is_any_within(&code, &folders);
        let group = json!({ "days": 7, "group": "local-files", "folders": Vec::from_iter(folders.iter().map(text)) });
        let own = [
            ("local_files", if is_unsafe_to_remember { json!("never") } else { group }),
            ("own_files", own_files.names().iter().chain(&secrets).map(String::as_str).collect()),
            ("secrets", json!(secrets)),
            ("upstream", json!(server.name)),
            ("cwd", text(&cwd)),
            ("base", folders.first().map(text).unwrap_or_default()),
            ("within", json!(patterns_within(&folders))),
        ];
        values.extend(own.map(|(placeholder, value)| (placeholder.to_owned(), value)));
        Some(Self { pack, tools, values, reaches_secrets, reaches_policy })
    }

    /// Returns what the pack says about a tool, or `None` if it does not recognize the tool and all of its arguments.
    pub fn tool(&self, name: &str) -> Option<PackedTool> {
        let entry = self.entry_for(name)?;
        let title = entry.titles.get(name).map(|title| format!("title: {}", yaml_flow(&json!(title))));
        let keys = entry.keys.lines().map(|line| self.fill_in(line));
        Some(PackedTool { risk: entry.risk, lines: title.map(Some).into_iter().chain(keys).collect::<Option<_>>()? })
    }

    fn entry_for(&self, name: &str) -> Option<&'static PackEntry> {
        let definition = &self.tools.get(name)?.definition;
        self.pack.entries.iter().find(|PackEntry { tools, needs, .. }| {
            tools.get(name).is_some_and(|arguments| has_arguments(definition, arguments))
                && (!needs.folders || self.values.get("within").is_some_and(Value::is_array))
                && needs.reaches_secrets.is_none_or(|needed| needed == self.reaches_secrets)
                && (!needs.reaches_policy || self.reaches_policy)
                && (!needs.output_schema || definition.get("outputSchema").is_some())
                && needs.tools.iter().all(|other| self.entry_for(other).is_some())
        })
    }

    /// Replaces each `${NAME}` in a line. Returns `None` if one has no value.
    fn fill_in(&self, line: &str) -> Option<String> {
        let mut parts = line.split("${");
        let mut filled = parts.next()?.to_owned();
        for part in parts {
            let (placeholder, rest) = part.split_once('}')?;
            filled += &yaml_flow(self.values.get(placeholder)?);
            filled += rest;
        }
        Some(filled)
    }
}

impl PolicyPack {
    fn is_for(&self, server: &ImportedServer) -> bool {
        let url = setting(server, "url").and_then(Value::as_str).and_then(|url| Url::parse(url).ok());
        url.is_some_and(|url| url.scheme() == "https" && self.hosts.iter().any(|host| url.host_str() == Some(host)))
            || ServerLaunch::of(server).is_some_and(|launch| self.programs.iter().any(|name| launch.starts(name)))
    }

    fn folders_of(&self, server: &ImportedServer) -> Vec<PathBuf> {
        match ServerLaunch::of(server) {
            Some(launch) if self.folders_are_arguments => launch.folder_arguments(),
            Some(launch) => launch.folders_after(&self.folder_options),
            None => Vec::new(),
        }
    }
}

/// Returns whether a tool has no argument but the `known` ones, and lacks only those that end in `?`.
fn has_arguments(definition: &Value, known: &str) -> bool {
    let properties = definition.pointer("/inputSchema/properties").and_then(Value::as_object);
    let offered = Vec::from_iter(properties.into_iter().flatten().map(|(name, _)| name.as_str()));
    offered.iter().all(|name| known.split_whitespace().any(|known| known.trim_end_matches('?') == *name))
        && known.split_whitespace().all(|name| name.ends_with('?') || offered.contains(&name))
}
