//! Decides which tool a sandboxed program's request is a call of: a registered tool whose endpoint it could reach, or
//! else the general tool for reads or for writes.

use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::effect::{RequestEffect, effect_of, has_safe_method};
use super::registered::{RegisteredCall, registered_call};
use super::request::{METHOD_OVERRIDE_FAULT, ProxiedRequest};
use super::{MAX_RECORDED_CHARS, proposal_of};
use crate::base::digest::Digest;
use crate::base::problem::Problem;
use crate::checks::proxy::{host_denial, malformed_finding, violation_finding};
use crate::model::proposal::Proposal;
use crate::model::run::Run;
use crate::model::traffic::{ProxiedBody, RequestArguments, Upload};
use crate::policy::{Policy, TrafficKind};

/// The largest body of a write that is stored and shown as text. A larger body is treated as an upload.
const MAX_SHOWN_BODY_BYTES: usize = 256 << 10;
/// The argument that records a request which a registered tool cannot send. It also keeps that request from counting as
/// a repeat of a sound call with the same arguments.
const REFUSED_REQUEST: &str = "(refused request)";
/// The headers that ask for a part of an answer, or for another encoding of it.
const ENCODING_HEADERS: [&str; 4] = ["accept-charset", "accept-encoding", "if-range", "range"];
/// The headers that differ between programs, and do not change what a write does. The gate sends its own `User-Agent`.
const HABITUAL_HEADERS: [&str; 6] = ["accept-language", "cache-control", "dnt", "pragma", "priority", "user-agent"];

/// A request's body, after the gate has received all of it.
pub struct ReceivedBody {
    /// The bytes, or `None` if there are more than `limits.request_bytes` of them.
    pub bytes: Option<Vec<u8>>,
    /// Whether [`ProxiedRequest::override_scanner`] found its field in a body whose bytes are not given.
    pub overrides_method: bool,
    pub upload: Upload,
}

/// Returns the proposal that records and refuses a request to a host that the agent may not reach. Returns `None` if
/// the request may go on, in which case its body is worth reading.
pub fn refuse_host(policy: &Policy, run: &Run, request: &ProxiedRequest) -> Result<Option<Proposal>, Problem> {
    if policy.proxied_upstream_of(&request.url).is_some() {
        return Ok(None);
    }
    let kind = if has_safe_method(request) { TrafficKind::Read } else { TrafficKind::Write };
    let Some(denial) = host_denial(policy.agent(&run.agent), kind, &request.url) else { return Ok(None) };
    let proposal = proposal_of(kind.tool_name(None), &arguments_of(policy, kind, request.clone()))?;
    Ok(Some(Proposal { refusal: Some(denial), ..proposal }))
}

/// Returns the proposal for a request that is not a git push.
pub fn propose_request(
    policy: &Policy,
    run: &Run,
    head: ProxiedRequest,
    body: ReceivedBody,
) -> Result<Proposal, Problem> {
    let sent_headers = head.headers.clone();
    let plain = body.bytes.and_then(|bytes| decoded(&head, bytes, policy.limits().request_bytes));
    let mut scanner = head.override_scanner();
    scanner.push(plain.as_deref().unwrap_or_default());
    let fault = (body.overrides_method || scanner.is_found()).then_some(METHOD_OVERRIDE_FAULT);
    let mut request = with_body(head, plain, &body.upload);
    let upstream = policy.proxied_upstream_of(&request.url);

    if fault.is_none()
        && let Some(call) = registered_call(policy, run, &request)
    {
        return proposal_of_registered(call, &request);
    }

    let (kind, mutations) = match effect_of(upstream, &request) {
        RequestEffect::Read => (TrafficKind::Read, Vec::new()),
        RequestEffect::Write { mutations } => (TrafficKind::Write, mutations),
    };
    // A write is sent byte for byte. If its body was inflated or is too long to show, it is bound by its digest instead.
    let is_shown = matches!(&request.body, ProxiedBody::Text(text) if text.len() <= MAX_SHOWN_BODY_BYTES);
    if kind == TrafficKind::Write && (!is_shown || request.headers != sent_headers) {
        request = ProxiedRequest { headers: sent_headers, body: ProxiedBody::Upload(body.upload), ..request };
    }
    let arguments = RequestArguments { mutations, ..arguments_of(policy, kind, request) };
    let proposal = proposal_of(kind.tool_name(upstream.map(|upstream| upstream.name)), &arguments)?;
    Ok(Proposal { refusal: fault.map(malformed_finding), ..proposal })
}

pub(super) fn propose_without_body(policy: &Policy, run: &Run, head: ProxiedRequest) -> Result<Proposal, Problem> {
    let upload = Upload { media_type: String::new(), bytes: 0, sha256: Digest::of(b"").to_string(), secret: None };
    propose_request(policy, run, head, ReceivedBody { bytes: Some(Vec::new()), overrides_method: false, upload })
}

/// The gate makes a registered tool's call just as if the agent had asked for the tool by name.
fn proposal_of_registered(call: RegisteredCall, request: &ProxiedRequest) -> Result<Proposal, Problem> {
    let RegisteredCall { tool, mut arguments, violation } = call;
    if violation.is_some() {
        let line = format!("{} {:.MAX_RECORDED_CHARS$}", request.method, request.url.as_str());
        arguments.insert(REFUSED_REQUEST.to_owned(), line.into());
    }
    let proposal = Proposal::new(tool.name.clone(), arguments, None)?.gate_run_only();
    Ok(Proposal { refusal: violation.as_deref().map(violation_finding), ..proposal })
}

/// Undoes the body's `Content-Encoding`, as git's fetches and npm's audits need. Returns `None` if the gate cannot.
fn decoded(head: &ProxiedRequest, bytes: Vec<u8>, max_bytes: usize) -> Option<Vec<u8>> {
    match head.headers.get("content-encoding").map(|name| name.to_ascii_lowercase()).as_deref() {
        None | Some("identity") => Some(bytes),
        Some("gzip" | "x-gzip") => inflate(MultiGzDecoder::new(bytes.as_slice()), max_bytes),
        Some("deflate") => inflate(ZlibDecoder::new(bytes.as_slice()), max_bytes),
        Some(_) => None,
    }
}

/// Gives the request its decoded body if that is text, and the request then loses its `Content-Encoding`. Any other body
/// is given as the upload.
fn with_body(mut request: ProxiedRequest, plain: Option<Vec<u8>>, upload: &Upload) -> ProxiedRequest {
    match plain.and_then(|bytes| String::from_utf8(bytes).ok()).filter(|text| !text.contains('\0')) {
        Some(text) => {
            request.headers.retain(|name, value| name != "content-encoding" || value.eq_ignore_ascii_case("identity"));
            ProxiedRequest { body: ProxiedBody::Text(text), ..request }
        }
        None if upload.bytes == 0 => request,
        None => ProxiedRequest { body: ProxiedBody::Upload(upload.clone()), ..request },
    }
}

fn inflate(decoder: impl Read, max_bytes: usize) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    decoder.take(max_bytes as u64 + 1).read_to_end(&mut plain).ok()?;
    (plain.len() <= max_bytes).then_some(plain)
}

fn arguments_of(policy: &Policy, kind: TrafficKind, request: ProxiedRequest) -> RequestArguments {
    let ProxiedRequest { method, url, mut headers, body } = request;
    let upstream = policy.proxied_upstream_of(&url);
    // The gate must see the whole answer as it is, in order to remove the credential from it or to store it.
    if kind != TrafficKind::Read || upstream.is_some_and(|upstream| upstream.has_credential) {
        headers.retain(|name, _| !ENCODING_HEADERS.contains(&name.replace('_', "-").as_str()));
    }
    // Without these headers, the same write from another program is the same call.
    if kind != TrafficKind::Read {
        headers.retain(|name, value| {
            let is_habit = HABITUAL_HEADERS.contains(&name.as_str()) || name.starts_with("sec-ch-");
            !is_habit && (name != "accept" || value != "*/*")
        });
    }
    RequestArguments {
        origin: upstream.is_none().then(|| url.origin().ascii_serialization()),
        method,
        path: upstream.and_then(|upstream| upstream.path_of(&url)).unwrap_or(url.path()).to_owned(),
        query: url.query().unwrap_or_default().to_owned(),
        headers,
        body,
        mutations: Vec::new(),
    }
}
