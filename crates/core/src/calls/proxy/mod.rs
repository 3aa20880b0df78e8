//! Turns a request that a program in a sandbox has made into a proposal.
//!
//! `request` checks the request's head and puts it in a normal form, which is what the gate checks, shows and sends.
//! `classify` then says which tool the request is a call of. A request that cannot be sent also becomes a proposal, one
//! that carries its own denial, so that every refusal is on the record.

mod classify;
mod effect;
mod git;
mod registered;
mod request;

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

use crate::base::digest::Digest;
use crate::base::json;
use crate::base::problem::{Problem, ProblemKind};
use crate::checks::proxy::{host_denial, malformed_finding, refusal_finding};
use crate::model::call::Runner;
use crate::model::finding::Finding;
use crate::model::proposal::Proposal;
use crate::model::run::Run;
use crate::model::status::Reason;
use crate::policy::{Policy, Tool, TrafficKind};

pub use self::classify::{ReceivedBody, propose_request, refuse_host};
pub use self::git::{GitEndpoint, PushFailure, PushTarget, RefsRead};
pub use self::registered::{RegisteredCall, registered_call};
pub use self::request::{ProxiedRequest, RawRequest};

/// The name under which a request is recorded if it is refused unread. No policy has a tool for such requests.
const UNREAD_REQUEST_TOOL: &str = "sandbox_request";
/// The number of characters of a refused request's method and URL that are recorded.
const MAX_RECORDED_CHARS: usize = 1000;

/// Returns the proposal that records and refuses a malformed request. `fault` is a clause that says what is wrong.
pub fn refuse_request(request: &RawRequest, fault: &str) -> Result<Proposal, Problem> {
    refuse_unread(request, malformed_finding(fault))
}

/// Returns the proposal that records a request for whose body the gate has no room at the moment.
pub fn refuse_for_now(request: &RawRequest, message: &str) -> Result<Proposal, Problem> {
    refuse_unread(request, refusal_finding(Reason::ResourceBusy, message.to_owned()))
}

/// Returns the proposal for a tunnel, which is a connection whose traffic the gate does not see.
pub fn propose_tunnel(policy: &Policy, run: &Run, url: &Url) -> Result<Proposal, Problem> {
    let kind = TrafficKind::Tunnel;
    let proposal = proposal_of(kind.tool_name(None), &json!({ "origin": url.origin().ascii_serialization() }))?;
    // The sandbox asks for such a tunnel only if the upstream was given `proxy` after the sandbox had started.
    let is_upstream = policy.proxied_upstreams().any(|upstream| upstream.base_url.origin() == url.origin());
    let bypass = is_upstream.then(|| malformed_finding("its host is now an upstream. Start the sandbox again"));
    Ok(Proposal { refusal: bypass.or_else(|| host_denial(policy.agent(&run.agent), kind, url)), ..proposal })
}

/// Returns whether the proposal's body is an upload, whose bytes must come from the program's open request.
pub fn sends_upload(proposal: &Proposal) -> bool {
    proposal.runner == Runner::Proxy && proposal.arguments.get("body").is_some_and(Value::is_object)
}

/// Adds the arguments that the checks can read, but that are not stored because the others imply them. `json` is the
/// parsed body, if the body is JSON. `url` is the whole URL of a request to another host. `mutations` is an empty list
/// for a request that has none.
pub(super) fn with_derived_arguments(arguments: &Arc<Value>, max_depth: usize) -> Arc<Value> {
    let text = |name| arguments.get(name).and_then(Value::as_str);
    let body = text("body").filter(|body| body.trim_start().starts_with(['{', '[']));
    let parsed = body.and_then(|body| json::parse(body.as_bytes(), max_depth).ok());
    let url = text("origin").zip(text("path")).map(|(origin, path)| match text("query") {
        None | Some("") => format!("{origin}{path}"),
        Some(query) => format!("{origin}{path}?{query}"),
    });
    let no_mutations = text("method").filter(|_| arguments.get("mutations").is_none()).map(|_| json!([]));
    let mut all = arguments.clone();
    for (name, value) in [("json", parsed), ("url", url.map(Value::from)), ("mutations", no_mutations)] {
        if let Some(value) = value
            && let Value::Object(fields) = Arc::make_mut(&mut all)
        {
            fields.insert(name.to_owned(), value);
        }
    }
    all
}

/// Returns the digest of a write without its headers, or `None` for any other call. JSON counts by its value, since each
/// program lays it out in its own way. `arguments` must include the derived ones.
pub(super) fn digest_without_headers(tool: &Tool, arguments: &Value) -> Option<Digest> {
    tool.proxy_route().filter(|route| route.kind == TrafficKind::Write)?;
    let body = match (arguments.get("json"), arguments.get("body")?) {
        (Some(parsed), _) => {
            let mut sorted = parsed.clone();
            sorted.sort_all_objects();
            json::digest_by_value(&sorted).to_string()
        }
        (None, Value::String(text)) => Digest::of(text.as_bytes()).to_string(),
        (None, upload) => upload.get("sha256")?.as_str()?.to_owned(),
    };
    let [origin, method, path, query] = ["origin", "method", "path", "query"]
        .map(|name| arguments.get(name).and_then(Value::as_str).unwrap_or_default());
    Some(Digest::of_parts([tool.name.as_str(), origin, method, path, query, &body]))
}

fn refuse_unread(request: &RawRequest, denial: Finding) -> Result<Proposal, Problem> {
    let [method, url] = [&request.method, &request.url].map(|text| format!("{text:.MAX_RECORDED_CHARS$}"));
    let proposal = proposal_of(UNREAD_REQUEST_TOOL.to_owned(), &json!({ "method": method, "url": url }))?;
    Ok(Proposal { refusal: Some(denial), ..proposal })
}

fn proposal_of(tool: String, arguments: &impl Serialize) -> Result<Proposal, Problem> {
    let Ok(Value::Object(arguments)) = serde_json::to_value(arguments) else {
        return Err(ProblemKind::InvalidRequest.because("The request cannot be written as a call's arguments."));
    };
    Proposal::new(tool, arguments, None).map(Proposal::for_proxy)
}
