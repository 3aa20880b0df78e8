//! Finds the registered HTTP tool that a sandboxed program's request is a call of.
//!
//! A request that a server could route to a tool's endpoint always belongs to that tool. It is a call of the tool if the
//! tool can send all of it unchanged, and otherwise a `schema_violation`. It never falls through to the upstream's
//! general tools, whose checks may be laxer.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Map, Value};
use url::Url;

use super::ProxiedRequest;
use super::effect::graphql_operations;
use crate::checks::scope::may_use;
use crate::model::run::Run;
use crate::model::status::Risk;
use crate::policy::request::RequestTemplate;
use crate::policy::request::inverse::{RequestFit, SentRequest};
use crate::policy::{ArgumentRules, Bindings, Policy, Tool};
use crate::values::destination::ValueKind;
use crate::values::url_path::path_readings;

/// The call of a registered tool that a request stands for.
#[derive(Debug)]
pub struct RegisteredCall {
    pub tool: Arc<Tool>,
    /// The call's arguments. If there is a violation, they are those that could be found.
    pub arguments: Map<String, Value>,
    /// The message of the `schema_violation`, if the tool cannot send what the program sent.
    pub violation: Option<String>,
}

/// A tool at whose endpoint a request could arrive.
struct ToolAtEndpoint<'a> {
    tool: &'a Arc<Tool>,
    template: &'a RequestTemplate,
    /// The `base_url` of the tool's upstream.
    base_url: &'a Url,
}

/// What a request would be as a call of one tool.
struct PossibleCall<'a> {
    tool: &'a Arc<Tool>,
    arguments: Value,
    fit: Result<RequestFit, String>,
    is_available: bool,
    is_valid: bool,
}

/// Returns the call that `request` stands for, or `None` if the request cannot reach any registered tool's endpoint.
///
/// If several tools fit, the one with the most literal path is chosen, as a server would choose. Among those, the order
/// of preference is the closest fit, a tool that the run may use, a schema that takes the arguments, and the strictest.
pub fn registered_call(policy: &Policy, run: &Run, request: &ProxiedRequest) -> Option<RegisteredCall> {
    let tools = tools_at_endpoint(policy, request);
    let literalness = |found: &ToolAtEndpoint<'_>| found.template.literalness(found.base_url.path());
    let most_literal = tools.iter().map(literalness).max()?;
    let tools = tools.iter().filter(|found| literalness(found) == most_literal);
    let mut calls = Vec::from_iter(tools.map(|found| possible_call(policy, run, request, found)));
    calls.sort_by_key(|call| {
        let strictness = (call.tool.risk, call.tool.approval_required, call.tool.approval.quorum);
        (call.standing(), strictness, Reverse(&call.tool.name))
    });

    let best = calls.pop()?;
    let rival = calls.last().filter(|other| other.standing() == best.standing());
    let fault = match (best.fit, rival) {
        (Err(fault), _) => Some(fault),
        // Each tool would add values of its own, so the gate would be choosing what the request does.
        (Ok(RequestFit::WithAdditions), Some(other)) => {
            Some(format!("It fits `{}` equally well. Give the values that tell the two apart.", other.tool.name))
        }
        (Ok(RequestFit::WithAdditions | RequestFit::Same), _) => None,
    };
    let name = &best.tool.name;
    Some(RegisteredCall {
        violation: fault.map(|fault| format!("This request counts as a call of the tool `{name}`. {fault}")),
        arguments: if let Value::Object(arguments) = best.arguments { arguments } else { Map::new() },
        tool: best.tool.clone(),
    })
}

impl PossibleCall<'_> {
    /// Returns how good a match the call is. A greater value is better.
    fn standing(&self) -> (Option<RequestFit>, bool, bool) {
        (self.fit.as_ref().ok().copied(), self.is_available, self.is_valid)
    }
}

/// Searches the tools of every HTTP upstream on the request's host, and not only of the upstream whose `base_url` the
/// request is under. A server may not care how that part of the path is spelled either, and it does not know which of
/// the upstreams has `proxy`.
fn tools_at_endpoint<'a>(policy: &'a Policy, request: &ProxiedRequest) -> Vec<ToolAtEndpoint<'a>> {
    let proxied = Vec::from_iter(policy.proxied_upstreams().filter(|it| it.base_url.origin() == request.url.origin()));
    if proxied.is_empty() {
        return Vec::new();
    }
    let readings = path_readings(request.url.path());
    let graphql_apis = Vec::from_iter(proxied.into_iter().filter_map(|upstream| {
        graphql_operations(upstream, request).map(|operations| (Vec::from_iter(upstream.graphql_paths()), operations))
    }));
    let mut found = Vec::new();
    for (upstream, base_url) in policy.http_upstreams_at(&request.url) {
        for (tool, template) in policy.http_tools_of(upstream) {
            let is_tools_path = |path: &String| template.has_path(base_url.path(), path);
            let is_at_endpoint = match graphql_apis.iter().find(|(paths, _)| paths.iter().any(is_tools_path)) {
                // All of a GraphQL API is behind one path and any method, so there the top-level fields are the endpoints.
                Some((_, operations)) => operations.may_overlap(&template.graphql_operations()),
                None => {
                    template.takes_method(&request.method)
                        && template.takes_path(base_url.path(), &readings, |path| holds_slashes(tool, path))
                }
            };
            found.extend(is_at_endpoint.then_some(ToolAtEndpoint { tool, template, base_url }));
        }
    }
    found
}

fn possible_call<'a>(
    policy: &Policy,
    run: &Run,
    request: &ProxiedRequest,
    ToolAtEndpoint { tool, template, base_url }: &ToolAtEndpoint<'a>,
) -> PossibleCall<'a> {
    let agent = policy.agent(&run.agent);
    let is_available = agent.is_some_and(|agent| may_use(agent, run, tool, &tool.name).is_ok());
    let Some(schema) = &tool.schema else {
        let fit = Err("The tool has no schema.".to_owned());
        return PossibleCall { tool, arguments: Value::Null, fit, is_available, is_valid: false };
    };
    let max_depth = policy.limits().json_depth;
    let sent = SentRequest { url: &request.url, headers: &request.headers, body: request.body.text(), max_depth };
    let bindings = Bindings::new(&Value::Null, run, agent.map_or("", |agent| &agent.environment));
    let mut call = template.recover(sent, base_url, schema, bindings);

    // The gate answers a HEAD with the tool's GET. A program that sends HEAD does not mean to cause a side effect.
    let is_head_of_a_read = tool.risk == Risk::Read && template.takes_method(&request.method);
    if request.method != template.method.as_str() && !is_head_of_a_read {
        call.fit = Err(format!("Its method must be {}.", template.method));
    }
    let is_valid = schema.validator.as_ref().is_ok_and(|validator| validator.is_valid(&call.arguments));
    PossibleCall { tool, arguments: call.arguments, fit: call.fit, is_available, is_valid }
}

/// Returns whether a server could let an argument in the path hold unescaped slashes, as `contents/{path}` does on a
/// forge. If every argument were taken to, `/repos/{owner}/{name}` would claim everything below it. Only the policy's
/// author knows the server's routes, and says so with `kind: path`. The usual names count even if they do not.
fn holds_slashes(tool: &Tool, dotted_path: &str) -> bool {
    let top_level = dotted_path.split('.').next().unwrap_or_default();
    let is_declared =
        |rules: &ArgumentRules| rules.kind == ValueKind::Path && ArgumentRules::top_level_of(&rules.name) == top_level;
    let name = dotted_path.to_ascii_lowercase();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    // Forges have many reads below a ref, such as `commits/{ref}/status`, which the tool for `commits/{ref}` is not for.
    ends_with_any(&["path", "file", "filename"])
        || tool.risk != Risk::Read && ends_with_any(&["ref", "branch", "tag"])
        || tool.arguments.iter().any(is_declared)
}
