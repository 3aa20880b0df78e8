//! Works out which servers and tools the user has disabled in an MCP client. Each client uses different keys for this.
//!
//! If two settings disagree, the one that disables wins. If a setting cannot be understood, its server is not imported.

use anyhow::{Context, Result, bail, ensure};
use glob::Pattern;
use serde_json::Value;

use super::client_file::object_at;
use super::settings_files::ClientSettings;
use crate::cli::init::proposed_tools::plain_name;

// The next four lists name keys of a server's own entry. Keys are compared ignoring case, `_` and `-`.
const OFF_IF_TRUE: &[&str] = &["disabled", "disable"];
const OFF_IF_FALSE: &[&str] = &["enabled", "enable", "active", "isactive"];
const TOOLS_OFF: &[&str] = &["disabledtools", "excludetools", "excludedtools", "blockedtools", "deniedtools"];
const ONLY_TOOLS_ON: &[&str] = &["enabledtools", "includetools", "includedtools", "allowedtools"];

// The remaining constants are JSON pointers into a client's settings files.
const SERVERS_OFF: &[&str] = &[
    "/mcp/excluded",
    "/excludeMCPServers",
    "/disabledMcpServers",
    "/disabledMcpjsonServers",
    "/deniedMcpServers",
    "/disabledServers",
];
/// The lists of allowed servers for which an empty list means no restriction, as in Gemini CLI. Claude Code's list is a
/// separate constant, because there an empty list allows no server.
const ONLY_SERVERS_ON_UNLESS_EMPTY: &[&str] = &["/mcp/allowed", "/allowMCPServers"];
const ONLY_SERVERS_ON: &str = "/allowedMcpServers";
/// The lists of disabled tools that apply to all servers. A tool may be named with or without its server's prefix.
const ANY_SERVERS_TOOLS_OFF: &[&str] = &["/tools/exclude", "/excludeTools", "/disabledTools"];
/// Claude Code's list of denied tools. An MCP tool appears in it as `mcp__SERVER__TOOL`, and other names refer to
/// Claude Code's built-in tools.
const DENIED_PERMISSIONS: &str = "/permissions/deny";

/// The rules that say which tools of one server the user has enabled.
#[derive(Default)]
pub struct ToolFilter {
    /// The prefixes that clients put before the names of this server's tools, such as `mcp__SERVER__`.
    prefixes: Vec<String>,
    disabled: Vec<String>,
    /// The allowlists of tools. A tool is enabled only if it is on every one of these lists.
    allowlists: Vec<Vec<String>>,
}

impl ToolFilter {
    pub fn is_enabled(&self, tool: &str) -> bool {
        let prefixed = self.prefixes.iter().flat_map(|prefix| [tool, &plain_name(tool)].map(|it| prefix.clone() + it));
        let names = Vec::from_iter(prefixed.chain([tool.to_owned()]));
        // Some clients let a rule name arguments, as in `tool(a)`. Such a rule is applied to the whole tool.
        let names_it = |rule: &String| {
            let pattern = rule.split_once('(').map_or(rule.as_str(), |(name, _)| name);
            rule == tool || names.iter().any(|name| matches_pattern(pattern.trim(), name))
        };
        !self.disabled.iter().any(names_it) && self.allowlists.iter().all(|list| list.iter().any(names_it))
    }

    fn add_entry(&mut self, entry: &Value) -> Result<()> {
        for (key, value) in entry.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let unclear = || format!("its `{key}` is not understood, and may switch something off");
            match comparable(key).as_str() {
                word if OFF_IF_TRUE.contains(&word) => ensure!(!flag(value).with_context(unclear)?, "it is disabled"),
                word if OFF_IF_FALSE.contains(&word) => ensure!(flag(value).with_context(unclear)?, "it is disabled"),
                word if TOOLS_OFF.contains(&word) => self.disabled.extend(names(value).with_context(unclear)?),
                word if ONLY_TOOLS_ON.contains(&word) => self.allowlists.push(names(value).with_context(unclear)?),
                "tools" => self.add_tools_key(value).with_context(unclear)?,
                "toolconfiguration" => self.add_entry(value)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds the rules from an entry's `tools` key. The value may be a list of enabled tools, an object with `include`
    /// and `exclude` lists, or a map from each tool to a boolean. Returns `None` for any other shape.
    fn add_tools_key(&mut self, tools: &Value) -> Option<()> {
        let Some(fields) = tools.as_object() else {
            self.allowlists.push(names(tools)?);
            return Some(());
        };
        for (key, value) in fields {
            match key.as_str() {
                "include" => self.allowlists.push(names(value)?),
                "exclude" => self.disabled.extend(names(value)?),
                // Codex says here when it asks about a tool, which switches nothing off.
                _ if value.get("approval_mode").is_some() && value.get("enabled").is_none() => {}
                tool if !flag(value.get("enabled").unwrap_or(value))? => self.disabled.push(tool.to_owned()),
                _ => {}
            }
        }
        Some(())
    }

    fn add_settings(&mut self, server: &str, settings: &ClientSettings) -> Result<()> {
        let names_at = |place| match setting_at(settings, place) {
            Some(list) => names(list).with_context(|| not_a_list_message(settings, place)),
            None => Ok(Vec::new()),
        };
        for place in ANY_SERVERS_TOOLS_OFF {
            self.disabled.extend(names_at(place)?);
        }
        for rule in names_at(DENIED_PERMISSIONS)?.into_iter().filter(|rule| rule.starts_with("mcp_")) {
            let is_whole_server =
                [server, &plain_name(server)].iter().any(|name| matches_pattern(&rule, &format!("mcp__{name}")));
            ensure!(!is_whole_server, "it is switched off by {}", describe(settings, DENIED_PERMISSIONS));
            self.disabled.push(rule);
        }
        self.add_maps(server, &settings.content);
        Ok(())
    }

    /// Adds the rules of OpenCode and Zed, which map each tool's name to its state.
    fn add_maps(&mut self, server: &str, settings: &Value) {
        let profile = settings.pointer("/agent/default_profile").and_then(Value::as_str).unwrap_or("write");
        let of_profile = ["agent", "profiles", profile, "context_servers", server, "tools"];
        let maps: [(&[&str], String); 4] = [
            (&["tools"], format!("{server}_")),
            (&["permission"], format!("{server}_")),
            (&["agent", "tool_permissions", "tools"], format!("mcp:{server}:")),
            (&of_profile, String::new()),
        ];
        for (keys, prefix) in maps {
            let states = object_at(settings, keys).into_iter().flatten();
            let off = states.filter(|(_, state)| **state == false || state.get("default").unwrap_or(state) == "deny");
            // A name with no prefix and no `*` is one of the client's own tools.
            let own = |name: &str| name.strip_prefix(&prefix).or(name.contains('*').then_some(name)).map(str::to_owned);
            self.disabled.extend(off.filter_map(|(name, _)| own(name)));
        }
    }
}

/// Returns whether `key`, in a server's entry, is one that [`tool_filter`] reads.
pub fn is_switch(key: &str) -> bool {
    let lists = [OFF_IF_TRUE, OFF_IF_FALSE, TOOLS_OFF, ONLY_TOOLS_ON, &["tools", "toolconfiguration"]];
    lists.iter().any(|list| list.contains(&comparable(key).as_str()))
}

fn comparable(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

/// Returns the filter for a server's tools. If the whole server is disabled, returns an error that names the setting.
pub fn tool_filter(server: &str, entry: &Value, all_settings: &[ClientSettings]) -> Result<ToolFilter> {
    let spellings = [server.to_owned(), plain_name(server)];
    let prefixes = spellings
        .iter()
        .flat_map(|it| [format!("mcp__{it}__"), format!("mcp_{it}_"), format!("{it}__"), format!("{it}_")]);
    let mut filter = ToolFilter { prefixes: prefixes.collect(), ..ToolFilter::default() };
    filter.add_entry(entry)?;
    for settings in all_settings {
        ensure_server_is_on(server, entry, settings)?;
        filter.add_settings(server, settings)?;
    }
    Ok(filter)
}

fn ensure_server_is_on(server: &str, entry: &Value, settings: &ClientSettings) -> Result<()> {
    let is_listed = |place| match setting_at(settings, place) {
        None => Ok(None),
        Some(Value::Array(list)) if list.is_empty() && place != ONLY_SERVERS_ON => Ok(None),
        Some(Value::Array(list)) => Ok(Some(list.iter().any(|item| refers_to_server(item, server, entry)))),
        Some(_) => bail!(not_a_list_message(settings, place)),
    };
    for place in SERVERS_OFF {
        ensure!(is_listed(place)? != Some(true), "it is switched off by {}", describe(settings, place));
    }
    for place in ONLY_SERVERS_ON_UNLESS_EMPTY.iter().chain(&[ONLY_SERVERS_ON]) {
        ensure!(is_listed(place)? != Some(false), "it is not among {}", describe(settings, place));
    }
    Ok(())
}

/// Returns whether `item`, from a list of servers, refers to `server`. An item is a name or, in Claude Code, an object
/// with a name, a command or a URL.
fn refers_to_server(item: &Value, server: &str, entry: &Value) -> bool {
    let name = item.get("serverName").unwrap_or(item).as_str();
    let urls = item.get("serverUrl").and_then(Value::as_str).zip(entry.get("url").and_then(Value::as_str));
    let args = entry.get("args").and_then(Value::as_array).into_iter().flatten();
    let command = item.get("serverCommand").and_then(Value::as_array);
    name.is_some_and(|name| matches_pattern(&name.trim().to_lowercase(), &server.trim().to_lowercase()))
        || urls.is_some_and(|(pattern, url)| matches_pattern(pattern, url))
        || command.is_some_and(|command| command.iter().eq(entry.get("command").into_iter().chain(args)))
}

/// Returns whether `name` matches `pattern`, in which `*` matches any text and no other character is special.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let mut glob = Vec::from_iter(pattern.split('*').map(Pattern::escape)).join("*");
    while glob.contains("**") {
        glob = glob.replace("**", "*");
    }
    Pattern::new(&glob).is_ok_and(|glob| glob.matches(name))
}

fn flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
}

/// Reads a JSON array of names, or a string of comma-separated names. Returns `None` for any other value.
fn names(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::String(text) => Some(text.split(',').map(|name| name.trim().to_owned()).collect()),
        Value::Array(items) => items.iter().map(|item| Some(item.as_str()?.to_owned())).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::Object(_) => None,
    }
}

fn setting_at<'a>(settings: &'a ClientSettings, place: &str) -> Option<&'a Value> {
    settings.content.pointer(place).filter(|value| !value.is_null())
}

fn describe(settings: &ClientSettings, place: &str) -> String {
    format!("`{}` in {}", place.trim_start_matches('/').replace('/', "."), settings.path.display())
}

fn not_a_list_message(settings: &ClientSettings, place: &str) -> String {
    format!("{} is not a list of names, and may switch something off", describe(settings, place))
}
