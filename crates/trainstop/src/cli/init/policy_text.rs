//! The text of a first policy.

use serde_json::{Value, json};
use trainstop_core::Risk;

use super::import::Server;
use super::tiers::Proposed;
use crate::cli::terminal::{abridge, inline};

pub const AGENT: &str = "agent";
pub const PERSON: &str = "me";

pub fn write(servers: &[Server], tools: &[Proposed]) -> String {
    let upstreams: String = servers.iter().map(upstream).collect();
    let credential =
        |server: &Server| Some(format!("  {}: {}\n", word(&server.name), flow(server.credential.as_ref()?)));
    let credentials =
        Some(String::from_iter(servers.iter().filter_map(credential))).filter(|entries| !entries.is_empty());
    let credentials = credentials.map_or(String::new(), |entries| format!("credentials:\n{entries}"));
    let of_risk = |risk| {
        tools.iter().filter(|tool| tool.risk == risk).map(|tool| entry(tool, servers.len() > 1)).collect::<String>()
    };
    let (reads, others) = (of_risk(Risk::Read), of_risk(Risk::External));
    format!(
        r#"# What the agent may do. After an edit, run `trainstop check`, then `trainstop reload`.
version: 1

agents:
  {AGENT}:
    tools: ["*"]
    hold_seconds: 45  # how long a call waits for you; after that the request stays open, and the agent is told

people:
  {PERSON}: {{ roles: [reviewer, admin] }}

{credentials}upstreams:
{upstreams}
# A tool that is not listed here does not exist for the agent.
tools:
  # `read` runs unasked. These call themselves read-only, and their names and arguments agree. Check that they are.
{reads}
  # `external` waits for a reviewer every time. Change one to `read` only if it can alter and send nothing.
{others}"#
    )
}

fn upstream(server: &Server) -> String {
    let keys: String = server.mcp.iter().map(|(key, value)| format!("      {key}: {}\n", flow(value))).collect();
    let name = word(&server.name);
    let credential = server.credential.as_ref().map_or(String::new(), |_| format!("    credential: {name}\n"));
    format!("  {name}:\n    mcp:\n{keys}{credential}")
}

fn entry(tool: &Proposed, names_upstream: bool) -> String {
    let upstream = if names_upstream { format!(", upstream: {}", word(&tool.upstream)) } else { String::new() };
    let name = if tool.name == tool.upstream_name {
        String::new()
    } else {
        format!(", name: {}", flow(&json!(tool.upstream_name)))
    };
    let gist =
        tool.description.trim().split(['\n', '\r']).next().and_then(|line| line.split(". ").next()).unwrap_or_default();
    let comment = if gist.is_empty() { String::new() } else { format!("  # {}", inline(&abridge(gist, 60))) };
    format!("  {}: {{ risk: {}{upstream}{name} }}{comment}\n", word(&tool.name), tool.risk)
}

/// JSON is YAML, so this is safe whatever the text holds.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(fields) => {
            format!(
                "{{ {} }}",
                Vec::from_iter(fields.iter().map(|(key, value)| format!("{}: {}", word(key), flow(value)))).join(", ")
            )
        }
        scalar => inline(&scalar.to_string()),
    }
}

/// A name, in quotes if YAML could take it for anything else.
fn word(name: &str) -> String {
    let is_plain =
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && super::tiers::plain_name(name) == name;
    let is_reserved =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&name.to_lowercase().as_str());
    if is_plain && !is_reserved { name.to_owned() } else { flow(&json!(name)) }
}
