//! Generates the YAML text of the first policy that `trainstop init` writes for a set of MCP servers.

use serde_json::json;
use trainstop_core::Risk;

use super::import::ImportedServer;
use super::kinds;
use super::proposed_tools::{ProposedCover, ProposedTool};
use crate::console::client::text_at;
use crate::console::terminal::inline;
use crate::policy_edit::flow::{yaml_flow, yaml_name};
use crate::text::truncate_with_ellipsis;

pub const AGENT: &str = "agent";
pub const PERSON: &str = "me";
/// The retention section of every policy that `init` writes. It keeps a store from holding payloads forever by default.
pub const RETENTION: &str = "\
defaults:
  # After this many days a call's arguments and result are erased. The record of who did what and when is kept.
  audit: { retain_days: 90 }";

/// Returns the text of a policy that has `servers` as its upstreams and lists `tools`.
pub fn render(servers: &[ImportedServer], tools: &[ProposedTool]) -> String {
    let upstreams: String = servers.iter().map(upstream_entry).collect();
    let credential = |server: &ImportedServer| {
        Some(format!("  {}: {}\n", yaml_name(&server.name), yaml_flow(server.connection.credential.as_ref()?)))
    };
    let credentials =
        Some(String::from_iter(servers.iter().filter_map(credential))).filter(|entries| !entries.is_empty());
    let credentials = credentials.map_or(String::new(), |entries| format!("credentials:\n{entries}"));
    let entries = |are_reads: bool| {
        let chosen = tools.iter().filter(|tool| (tool.risk == Risk::Read) == are_reads);
        String::from_iter(chosen.map(|tool| tool_entry(tool, servers.len() > 1)))
    };
    let (reads, others) = (entries(true), entries(false));
    format!(
        r#"# This policy says what the agent may do. After an edit, run `trainstop check`, then `trainstop reload`.
version: 1

{RETENTION}
  # When you approve a call, you may have the approval remembered for its `resource` and its typed `arguments`.
  approval: {{ remember: {{ days: 30 }} }}

agents:
  {AGENT}:
    tools: ["*"]
    hold_seconds: 45  # A call waits this long for you. Then the agent is told, and you can still approve it later.

people:
  {PERSON}: {{ roles: [reviewer, admin] }}

{credentials}upstreams:
{upstreams}
# The agent can use only the tools listed here. Commented-out `arguments` and `labels` are guesses from the schemas.
# If you uncomment them and set `approval: {{ required: false }}`, a call waits only if one of those arguments came from
# neither the user nor a trusted record. Label a result field `record` only if no outsider can write to it.
tools:
  # A `read` tool runs with no approval. These tools are known to only read, or claim to and look it. Check them.
{reads}
  # These tools wait for a reviewer: always, or with `required: false` whenever an argument is not on its `allow` list.
  # Change a tool to `read` only if it changes and sends nothing. You may have one approval remembered for all the calls
  # of a `whole_tool`, or of every tool in a `group`, within its `folders` and `statements`. That lasts for the rest of
  # a run, which is a day if there is no host, or for its `days`. A group covers no path to a dot-file, and no home folder.
{others}"#
    )
}

/// Returns the lines for `server` under `upstreams:`.
pub fn upstream_entry(server: &ImportedServer) -> String {
    let keys: String =
        server.connection.mcp.iter().map(|(key, value)| format!("      {key}: {}\n", yaml_flow(value))).collect();
    let name = yaml_name(&server.name);
    let credential =
        server.connection.credential.as_ref().map_or(String::new(), |_| format!("    credential: {name}\n"));
    let note = match server.switched_off.as_slice() {
        [] => String::new(),
        tools => format!("    # Switched off in your client, and so not listed below: {}\n", inline(&tools.join(", "))),
    };
    format!("  {name}:\n{note}    mcp:\n{keys}{credential}")
}

/// Returns the lines for `tool` under `tools:`. A policy with several upstreams needs `names_upstream`.
pub fn tool_entry(tool: &ProposedTool, names_upstream: bool) -> String {
    let mut keys = vec![format!("risk: {}", tool.risk)];
    keys.extend(names_upstream.then(|| format!("upstream: {}", yaml_name(&tool.upstream))));
    keys.extend((tool.name != tool.upstream_name).then(|| format!("name: {}", yaml_flow(&json!(tool.upstream_name)))));
    let description = text_at(&tool.definition, "/description").trim();
    let gist = description.split(['\n', '\r']).next().and_then(|line| line.split(". ").next()).unwrap_or_default();
    let comment =
        if gist.is_empty() { String::new() } else { format!("  # {}", inline(&truncate_with_ellipsis(gist, 60))) };

    let name = yaml_name(&tool.name);
    let on_one_line = |keys: &[String]| format!("  {name}: {{ {} }}{comment}\n", keys.join(", "));
    let on_several_lines = |lines: &[String]| format!("  {name}:{comment}\n    {}\n", lines.join("\n    "));
    match tool.pack_lines.as_deref() {
        Some([]) => return on_one_line(&keys),
        Some(lines) => return on_several_lines(&[keys.as_slice(), lines].concat()),
        None => {}
    }

    match tool.proposed_cover() {
        ProposedCover::Nothing => {}
        ProposedCover::SamePath(argument) => keys.push(format!("resource: \"path:{{args.{argument}}}\"")),
        ProposedCover::WholeTool => keys.push("approval: { remember: { whole_tool: true } }".to_owned()),
    }
    let suggested = |headings: &[&str], entries: Vec<(String, String)>| {
        let headings = headings
            .iter()
            .filter(|_| !entries.is_empty())
            .enumerate()
            .map(|(depth, key)| format!("{}{key}:", "  ".repeat(depth)));
        let headings = Vec::from_iter(headings);
        let indent = "  ".repeat(headings.len());
        let entries = entries.iter().map(|(key, entry)| format!("{indent}{}: {entry}", yaml_name(key)));
        Vec::from_iter(headings.into_iter().chain(entries).map(|line| format!("# {line}")))
    };
    let arguments = if tool.risk == Risk::Read { Vec::new() } else { kinds::arguments(&tool.definition) };
    let suggestions =
        [suggested(&["arguments"], arguments), suggested(&["result", "labels"], kinds::labels(&tool.definition))]
            .concat();
    if suggestions.is_empty() { on_one_line(&keys) } else { on_several_lines(&[keys, suggestions].concat()) }
}
