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

use crate::base::json;
use crate::base::problem::{Problem, ProblemKind};
use crate::checks::proxy::{host_denial, malformed_finding};
use crate::model::call::Runner;
use crate::model::proposal::Proposal;
use crate::model::run::Run;
use crate::policy::{Policy, TrafficKind};

pub use self::classify::{ReceivedBody, propose_request, refuse_host};
pub use self::git::{GitEndpoint, PushFailure, PushTarget};
pub use self::registered::{RegisteredCall, registered_call};
pub use self::request::{ProxiedRequest, RawRequest};

/// The name under which a malformed request is recorded. No policy has a tool for such requests.
const MALFORMED_TOOL: &str = "sandbox_request";
/// The number of characters of a refused request's method and URL that are recorded.
const MAX_RECORDED_CHARS: usize = 1000;

/// Returns the proposal that records and refuses a malformed request. `fault` is a clause that says what is wrong.
pub fn refuse_request(request: &RawRequest, fault: &str) -> Result<Proposal, Problem> {
    let [method, url] = [&request.method, &request.url].map(|text| format!("{text:.MAX_RECORDED_CHARS$}"));
    let proposal = proposal_of(MALFORMED_TOOL.to_owned(), &json!({ "method": method, "url": url }))?;
    Ok(Proposal { refusal: Some(malformed_finding(fault)), ..proposal })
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
/// parsed body, if the body is JSON. `url` is the whole URL of a request to another host.
pub(super) fn with_derived_arguments(arguments: &Arc<Value>, max_depth: usize) -> Arc<Value> {
    let text = |name| arguments.get(name).and_then(Value::as_str);
    let body = text("body").filter(|body| body.trim_start().starts_with(['{', '[']));
    let parsed = body.and_then(|body| json::parse(body.as_bytes(), max_depth).ok());
    let url = text("origin").zip(text("path")).map(|(origin, path)| match text("query") {
        None | Some("") => format!("{origin}{path}"),
        Some(query) => format!("{origin}{path}?{query}"),
    });
    let mut all = arguments.clone();
    for (name, value) in [("json", parsed), ("url", url.map(Value::from))] {
        if let Some(value) = value
            && let Value::Object(fields) = Arc::make_mut(&mut all)
        {
            fields.insert(name.to_owned(), value);
        }
    }
    all
}

fn proposal_of(tool: String, arguments: &impl Serialize) -> Result<Proposal, Problem> {
    let Ok(Value::Object(arguments)) = serde_json::to_value(arguments) else {
        return Err(ProblemKind::InvalidRequest.because("The request cannot be written as a call's arguments."));
    };
    Proposal::new(tool, arguments, None).map(Proposal::for_proxy)
}
