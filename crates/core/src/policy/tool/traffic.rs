//! Registers the tools whose calls are the requests of sandboxed programs: three for each upstream that has `proxy`,
//! two for other hosts, and one for tunnels. A policy may name any of them under `tools`, to add rules or approval terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Route, Tool, ToolEntry};
use crate::base::words::words;
use crate::model::call::is_valid_tool_name;
use crate::model::finding::Verdict;
use crate::model::status::Risk;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::{HoldOrDeny, PolicyFile};
use crate::policy::{ProxyRules, UpstreamConfig};
use crate::values::registry::PackageRegistry;

/// The keys that a policy cannot give to these tools, because the proxy decides what is sent and passes the answer on.
const FIXED_KEYS: [&str; 9] =
    ["name", "request", "command", "env", "sandbox", "schema", "result", "rollback", "promoted_by"];
/// The default time limits of a write and a push, in seconds. They allow for a large upload.
const WRITE_TIMEOUT_SECONDS: u32 = 300;
const PUSH_TIMEOUT_SECONDS: u32 = 600;
/// The number of days for which a reviewer may have the reads from another host, or of the Go modules on one,
/// remembered by default.
const REMEMBER_HOST_DAYS: u32 = 30;

words! {
    /// What a sandboxed program's request does.
    pub enum TrafficKind {
        Read = "read",
        Write = "write",
        Push = "push",
        Tunnel = "tunnel",
    }
}

/// The traffic for which one of the proxy's tools stands.
#[derive(Clone, Debug)]
pub struct ProxyRoute {
    pub kind: TrafficKind,
    /// The rules of the tool's upstream. It is `None` for a tunnel, and for a host that is not an upstream.
    pub upstream: Option<Arc<ProxyRules>>,
}

impl TrafficKind {
    /// Returns the name of the tool for this kind of traffic to an upstream, or with `None`, to any other host.
    pub fn tool_name(self, upstream: Option<&str>) -> String {
        let without_upstream = if self == Self::Tunnel { "sandbox" } else { "other_host" };
        format!("{}_{self}", upstream.unwrap_or(without_upstream))
    }
}

impl Tool {
    pub fn proxy_route(&self) -> Option<&ProxyRoute> {
        if let Route::Proxy(route) = &self.route { Some(route) } else { None }
    }
}

/// Adds the entries of the proxy's tools that the policy needs, merged with what the policy writes for them.
pub(in crate::policy) fn add_entries(
    file: &PolicyFile,
    upstreams: &BTreeMap<String, UpstreamConfig>,
    entries: &mut BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) {
    let mut wanted = Vec::new();
    for (name, rules) in upstreams.iter().filter_map(|(name, upstream)| Some((name, upstream.proxy.as_ref()?))) {
        let key_path = KeyPath::section("upstreams").at(name).at("proxy");
        if !is_valid_tool_name(&TrafficKind::Write.tool_name(Some(name))) || name == "other_host" {
            let message = format!("the names of the proxy's tools cannot start with `{name}`");
            diagnostics.error(&key_path, message, "name the upstream with up to 58 letters, digits, `_` or `-`");
            continue;
        }
        for kind in [TrafficKind::Read, TrafficKind::Write, TrafficKind::Push] {
            wanted.push((ProxyRoute { kind, upstream: Some(rules.clone()) }, Some(name.as_str()), key_path.clone()));
        }
    }
    let of_agent = |name: &String, key| KeyPath::section("agents").at(name).at("sandbox").at(key);
    if let Some((name, _)) = file.agents.iter().find(|(_, it)| it.sandbox.other_hosts == Some(HoldOrDeny::Hold)) {
        for kind in [TrafficKind::Read, TrafficKind::Write] {
            wanted.push((ProxyRoute { kind, upstream: None }, None, of_agent(name, "other_hosts")));
        }
    }
    if let Some((name, _)) = file.agents.iter().find(|(_, agent)| !agent.sandbox.hosts.is_empty()) {
        wanted.push((ProxyRoute { kind: TrafficKind::Tunnel, upstream: None }, None, of_agent(name, "hosts")));
    }

    for (route, upstream, mut key_path) in wanted {
        let name = route.kind.tool_name(upstream);
        let mut written = default_entry(&route, upstream, file);
        if let Some(own) = entries.remove(&name) {
            if report_conflicts(&name, &own, &written, diagnostics) {
                merge(&mut written, own.written);
            }
            key_path = own.key_path;
        }
        let entry = ToolEntry::implied(written, key_path);
        entries.extend(entry.map(|entry| (name, ToolEntry { proxy_route: Some(route), ..entry })));
    }
}

/// Returns the entry that one of the proxy's tools has if the policy does not name it.
fn default_entry(route: &ProxyRoute, upstream: Option<&str>, file: &PolicyFile) -> Value {
    // `json` and `url` are not stored with a call. They are worked out from its other arguments, for the checks.
    let request = ["method", "path", "query", "headers", "body", "json", "mutations"];
    let (title, names) = match (route.kind, upstream) {
        (TrafficKind::Tunnel, _) => ("Connect to {args.origin}".to_owned(), vec!["origin"]),
        (TrafficKind::Push, _) => (
            format!("Push to {{args.repository}} on {}", upstream.unwrap_or_default()),
            vec![
                "repository",
                "options",
                "atomic",
                "updates",
                "commits",
                "commit_count",
                "files",
                "file_count",
                "secret",
            ],
        ),
        (_, Some(upstream)) => (format!("{{args.method}} {{args.path}} on {upstream}"), request.into()),
        (_, None) => ("{args.method} {args.origin}{args.path}".to_owned(), [&request[..], &["origin", "url"]].concat()),
    };
    let properties = Map::from_iter(names.into_iter().map(|name| (name.to_owned(), json!({}))));
    let mut entry = json!({ "title": title, "schema": { "type": "object", "properties": properties } });

    let side_effect = |seconds| json!({ "risk": Risk::External, "approval": { "required": true }, "execution": { "timeout_seconds": seconds } });
    let read = |required| json!({ "risk": Risk::Read, "approval": { "required": required } });
    let terms = match route.kind {
        TrafficKind::Read => read(route.upstream.as_ref().is_none_or(|rules| rules.reads == Verdict::Hold)),
        TrafficKind::Write => side_effect(WRITE_TIMEOUT_SECONDS),
        TrafficKind::Push => side_effect(PUSH_TIMEOUT_SECONDS),
        TrafficKind::Tunnel => read(false),
    };
    merge(&mut entry, terms);
    match (route.kind, upstream) {
        (_, Some(upstream)) => merge(&mut entry, json!({ "upstream": upstream })),
        (TrafficKind::Tunnel, None) => merge(&mut entry, json!({ "audit": { "show": ["origin"] } })),
        (_, None) => merge(&mut entry, json!({ "arguments": { "url": { "kind": "url" } } })),
    }
    let is_asked_by_host = route.upstream.as_ref().is_none_or(|rules| rules.registry == Some(PackageRegistry::Go));
    if route.kind == TrafficKind::Read && is_asked_by_host && file.defaults.approval.remember.is_none() {
        merge(&mut entry, json!({ "approval": { "remember": { "days": REMEMBER_HOST_DAYS } } }));
    }
    entry
}

/// Reports what the policy's own entry for one of the proxy's tools may not say. Returns true if there is nothing.
fn report_conflicts(name: &str, own: &ToolEntry, default: &Value, diagnostics: &mut Diagnostics<'_>) -> bool {
    let errors_before = diagnostics.errors.len();
    let differs = |key: &str| own.written.get(key).is_some_and(|value| Some(value) != default.get(key));
    for key in FIXED_KEYS.into_iter().chain(["upstream"]).filter(|key| differs(key)) {
        let message = format!("`{name}` is a tool of the sandbox's proxy, and cannot be given this `{key}`");
        diagnostics.error(&own.key_path.at(key), message, "remove the key, or give your own tool another name");
    }
    let is_read = default.get("risk") == Some(&json!(Risk::Read));
    if differs("risk") && (is_read || own.file.risk != Risk::Critical) {
        let hint = if is_read { "write read, or remove it" } else { "write external or critical, or remove it" };
        diagnostics.error(&own.key_path.at("risk"), format!("`{name}` cannot have this risk"), hint);
    }
    let execute = [("execute", own.file.approval.execute.is_some() && !name.ends_with("_write"))];
    diagnostics.misplaced_keys(&own.key_path.at("approval"), execute, "where the program must be there for the answer");
    diagnostics.errors.len() == errors_before
}

/// Adds the keys of `more` to `entry`. A section that both have, such as `approval`, is merged key by key.
pub(super) fn merge(entry: &mut Value, more: Value) {
    let (Value::Object(entry), Value::Object(more)) = (entry, more) else { return };
    for (key, value) in more {
        match (entry.get_mut(&key), value) {
            (Some(Value::Object(section)), Value::Object(keys)) => section.extend(keys),
            (_, value) => drop(entry.insert(key, value)),
        }
    }
}
