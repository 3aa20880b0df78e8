//! The `proxy` check: the policy must let a sandboxed program send this kind of request to this host, and the gate must
//! be able to read the parts of the request that the tool's rules are about. No override lifts this check.

use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use super::scope::may_use;
use super::{Objection, abridged};
use crate::base::json;
use crate::model::finding::{Finding, Verdict};
use crate::model::run::Run;
use crate::model::status::Reason;
use crate::model::traffic::{PushArguments, Upload};
use crate::policy::{Agent, HoldOrDeny, ProxyRoute, ProxyRules, Tool, TrafficKind, is_loopback};
use crate::values::ip_address::is_private_address;
use crate::values::registry::{PackageRegistry, RegistryRead, is_npm_audit};

pub(crate) const NAME: &str = "proxy";
/// The character sets in which the punctuation, letters and digits of JSON are the bytes that they are in UTF-8.
const CHARSETS_LIKE_ASCII: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];

/// Returns the finding for a call of one of the proxy's tools. A call of any other tool gets no finding.
pub(super) fn finding(agent: Option<&Agent>, tool: &Tool, arguments: &Value) -> Option<Finding> {
    let route = tool.proxy_route()?;
    let result = check_destination(agent, route, arguments)
        .and_then(|()| check_content(tool, route.kind, arguments))
        .and_then(|()| check_registry(route, arguments));
    Some(Finding::new(NAME, result))
}

/// Returns the denial of a request that the gate will not send whatever the policy says. `fault` is a clause about the
/// request, such as "it asks to switch to another protocol".
pub(crate) fn malformed_finding(fault: &str) -> Finding {
    let message = format!("trainstop's sandbox refused the request, because {}.", abridged(fault));
    Finding::new(NAME, Err(Objection::deny(Reason::MalformedRequest, message)))
}

/// Returns the denial of a request that fits a registered tool, but also carries something that the tool does not name.
pub(crate) fn violation_finding(message: &str) -> Finding {
    Finding::new("schema", Err(Objection::deny(Reason::SchemaViolation, message)))
}

/// Returns the denial of a tunnel or a request to a host that is not an upstream, if the agent may not reach that host.
pub(crate) fn host_denial(agent: Option<&Agent>, kind: TrafficKind, url: &Url) -> Option<Finding> {
    check_host(agent, kind, url).err().map(|objection| Finding::new(NAME, Err(objection)))
}

/// Returns the denial of a push that the run may not make, whatever the push holds.
pub(crate) fn push_denial(agent: Option<&Agent>, run: &Run, tool: &Tool, rules: &ProxyRules) -> Option<Finding> {
    if let Some(Err(objection)) = agent.map(|agent| may_use(agent, run, tool, &tool.name)) {
        return Some(Finding::new("scope", Err(objection)));
    }
    check_upstream(rules, TrafficKind::Push).err().map(|objection| Finding::new(NAME, Err(objection)))
}

/// Returns the denial of a push or a request that the gate could not examine.
pub(crate) fn refusal_finding(reason: Reason, message: String) -> Finding {
    Finding::new(NAME, Err(Objection::deny(reason, message)))
}

/// Returns the kind of well-known secret that the gate found in an upload or a push, with the argument to blame.
pub(super) fn secret_in_content(tool: &Tool, arguments: &Value) -> Option<(&'static str, String)> {
    match tool.proxy_route()?.kind {
        TrafficKind::Push => Some(("commits", arguments.get("secret")?.as_str()?.to_owned())),
        TrafficKind::Read | TrafficKind::Write | TrafficKind::Tunnel => Some(("body", upload_in(arguments)?.secret?)),
    }
}

/// Returns whether the call sends content that is not in its arguments, as an upload and a push do.
pub(super) fn has_content_elsewhere(tool: &Tool, arguments: &Value) -> bool {
    tool.proxy_route().is_some_and(|route| route.kind == TrafficKind::Push || upload_in(arguments).is_some())
}

/// Classifies a read from an upstream that is a package registry. Returns `None` for any other call.
pub(super) fn registry_read(route: &ProxyRoute, arguments: &Value) -> Option<RegistryRead> {
    let rules = route.upstream.as_ref().filter(|_| route.kind == TrafficKind::Read)?;
    let registry = rules.registry?;
    let [path, query, body] = ["path", "query", "body"].map(|name| arguments.get(name).and_then(Value::as_str));
    Some(match (path, query, body) {
        (Some(path), Some(query), Some("")) => registry.classify_read(rules.base_url.path(), path, query),
        (Some(path), Some(query), Some(body))
            if registry == PackageRegistry::Npm && is_npm_audit(path, query, body) =>
        {
            RegistryRead::Usual
        }
        _ => RegistryRead::Unusual,
    })
}

fn check_destination(agent: Option<&Agent>, route: &ProxyRoute, arguments: &Value) -> Result<(), Objection> {
    if let Some(rules) = &route.upstream {
        return check_upstream(rules, route.kind);
    }
    let origin = arguments.get("origin").and_then(Value::as_str).and_then(|origin| Url::parse(origin).ok());
    let origin = origin.ok_or_else(|| Objection::deny(Reason::SchemaViolation, "`origin` is not a URL."))?;
    check_host(agent, route.kind, &origin)
}

fn check_upstream(rules: &ProxyRules, kind: TrafficKind) -> Result<(), Objection> {
    let what = match kind {
        TrafficKind::Read if rules.reads == Verdict::Deny => "read from",
        TrafficKind::Write | TrafficKind::Push if rules.writes == HoldOrDeny::Deny => "change anything on",
        // To examine a push, the gate would fetch a path of the program's choice, which no install needs.
        TrafficKind::Push if rules.registry.is_some() => "push with git to",
        TrafficKind::Read | TrafficKind::Write | TrafficKind::Push | TrafficKind::Tunnel => return Ok(()),
    };
    let message = format!("The policy does not let a program in the sandbox {what} this host. Tell the user.");
    Err(Objection::deny(Reason::OutOfScope, message))
}

fn check_host(agent: Option<&Agent>, kind: TrafficKind, url: &Url) -> Result<(), Objection> {
    let is_private = match url.host() {
        Some(Host::Ipv4(address)) => is_private_address(address.into()),
        Some(Host::Ipv6(address)) => is_private_address(address.into()),
        // The executor refuses any other name that leads to a private address. The name is not looked up before a
        // reviewer has seen it, because the lookup itself could carry data out.
        Some(Host::Domain(_)) | None => is_loopback(url),
    };
    let why = match agent.map(|agent| &agent.sandbox) {
        Some(sandbox) if kind == TrafficKind::Tunnel && sandbox.hosts.contains(url) => return Ok(()),
        Some(sandbox) if kind != TrafficKind::Tunnel && sandbox.holds_other_hosts && !is_private => return Ok(()),
        Some(sandbox) if kind != TrafficKind::Tunnel && sandbox.holds_other_hosts => {
            "it is a private address, and the policy does not list it under `sandbox.hosts`"
        }
        Some(_) | None => "the policy does not list it under `sandbox.hosts`",
    };
    let (host, port) = (abridged(url.host_str().unwrap_or_default()), url.port_or_known_default().unwrap_or_default());
    let message = format!("trainstop's sandbox refused {host}:{port}: {why}. Tell the user if you need it.");
    Err(Objection::deny(Reason::DestinationNotAllowed, message))
}

/// Holds a call whose arguments leave something out, if the tool has rules. Otherwise a program could get past a rule
/// by making its request too large for the rule to see.
fn check_content(tool: &Tool, kind: TrafficKind, arguments: &Value) -> Result<(), Objection> {
    if tool.rules.is_empty() && tool.verifiers.is_empty() && !tool.arguments.iter().any(|it| it.has_lists()) {
        return Ok(());
    }
    let is_abridged =
        |push: PushArguments| push.commits.len() < push.commit_count || push.files.len() < push.file_count;
    let message = match kind {
        TrafficKind::Push if PushArguments::deserialize(arguments).is_ok_and(is_abridged) => {
            "The push has more commits or files than the gate lists, so the tool's rules have not seen them all."
        }
        _ if upload_in(arguments).is_some() => {
            "The body is large or is not text, so the tool's rules have not seen it."
        }
        _ if has_unparsed_json(arguments) => {
            "The body looks like JSON, but a server could read it in more than one way, so the tool's rules have not seen it."
        }
        _ => return Ok(()),
    };
    Err(Objection::hold(Reason::UncheckedBody, message))
}

/// Holds a read from a package registry that no install needs, or that the registry would pass on to a stranger.
fn check_registry(route: &ProxyRoute, arguments: &Value) -> Result<(), Objection> {
    let message = match registry_read(route, arguments) {
        None | Some(RegistryRead::Usual) => return Ok(()),
        Some(RegistryRead::Unusual) => {
            "This is not a read that an install makes from such a registry, and its URL could carry data out."
                .to_owned()
        }
        Some(RegistryRead::OfModuleOn(host)) => format!(
            "The registry would ask `{}` for this module. That host is not well known, and would see the module's path.",
            abridged(&host)
        ),
    };
    Err(Objection::hold(Reason::DestinationNotAllowed, message))
}

fn upload_in(arguments: &Value) -> Option<Upload> {
    Upload::deserialize(arguments.get("body").filter(|body| body.is_object())?).ok()
}

/// Returns whether a server could find JSON in the body that the rules have not been given. Some servers skip comments,
/// and some read the body in the character set that it declares.
fn has_unparsed_json(arguments: &Value) -> bool {
    let body = arguments.get("body").and_then(Value::as_str).unwrap_or_default();
    let body = body.trim_start_matches('\u{feff}').trim();
    let content_type = arguments.pointer("/headers/content-type").and_then(Value::as_str).unwrap_or_default();
    let content_type = content_type.to_ascii_lowercase().replace([' ', '\t', '"'], "");
    let mut charsets = content_type.split(';').filter_map(|parameter| parameter.strip_prefix("charset="));
    let is_scalar = || json::parse(body.as_bytes(), 0).is_ok();
    let is_for_json = ["{", "[", "/*", "//"].iter().any(|start| body.starts_with(start))
        || content_type.contains("json") && !body.is_empty() && !is_scalar();
    is_for_json && (arguments.get("json").is_none() || charsets.any(|name| !CHARSETS_LIKE_ASCII.contains(&name)))
}
