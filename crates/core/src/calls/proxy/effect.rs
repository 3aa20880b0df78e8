//! Decides whether a request that fits no registered tool is a read. Whatever cannot be shown to be a read is a write.

use super::ProxiedRequest;
use crate::policy::ProxiedUpstream;
use crate::values::git_fetch::is_fetch_request;
use crate::values::graphql::GraphQlOperations;
use crate::values::registry::{RegistryRead, is_npm_audit};
use crate::values::token_request::asks_for_token;
use crate::values::url_path::{is_at_or_below, path_readings};

/// What a request does on its server.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RequestEffect {
    Read,
    /// `mutations` has the names of the GraphQL mutations that the request asks for, if any.
    Write {
        mutations: Vec<String>,
    },
}

/// Returns the effect of a request. `upstream` is `None` for a host that is not an upstream.
pub(super) fn effect_of(upstream: Option<ProxiedUpstream<'_>>, request: &ProxiedRequest) -> RequestEffect {
    let is_plain_read = has_safe_method(request) && request.body.is_empty();
    let Some(upstream) = upstream else {
        return if is_plain_read || is_git_fetch(request) { RequestEffect::Read } else { RequestEffect::write() };
    };
    let path = upstream.path_of(&request.url).unwrap_or_default();
    if let Some(operations) = graphql_operations(upstream, request) {
        // A query makes a read of a POST only at the very path of the API. Another spelling may be another endpoint.
        let is_endpoint =
            upstream.rules.graphql.iter().any(|it| it.trim_end_matches('/') == path.trim_end_matches('/'));
        let is_read =
            operations.is_read() && (is_endpoint || is_plain_read && !is_request_for_token(upstream, request, path));
        return if is_read {
            RequestEffect::Read
        } else {
            RequestEffect::Write { mutations: operations.mutation_names() }
        };
    }

    let query = request.url.query().unwrap_or_default();
    let is_read = if is_plain_read {
        !is_request_for_token(upstream, request, path)
    } else {
        let is_audit = |body| request.method == "POST" && is_npm_audit(path, query, body);
        is_git_fetch(request) || request.body.text().is_some_and(is_audit)
    };
    if is_read { RequestEffect::Read } else { RequestEffect::write() }
}

pub(super) fn has_safe_method(request: &ProxiedRequest) -> bool {
    ["GET", "HEAD", "OPTIONS"].contains(&request.method.as_str())
}

/// Returns what a request asks of the upstream's GraphQL API. Returns `None` if it asks nothing, or if no server would
/// route it there.
pub(super) fn graphql_operations(upstream: ProxiedUpstream<'_>, request: &ProxiedRequest) -> Option<GraphQlOperations> {
    let readings = path_readings(request.url.path());
    let mut endpoints = upstream.rules.graphql.iter().map(|path| [upstream.base_url.path(), path].concat());
    if !endpoints.any(|endpoint| readings.iter().any(|reading| is_at_or_below(reading, &endpoint))) {
        return None;
    }
    let content_type = request.headers.get("content-type").map(String::as_str);
    let query = request.url.query().unwrap_or_default();
    Some(GraphQlOperations::of_request(query, content_type, request.body.text())).filter(|asked| !asked.is_empty())
}

impl RequestEffect {
    fn write() -> Self {
        Self::Write { mutations: Vec::new() }
    }
}

/// A fetch has no query. With one, an endpoint that is not git's could take all its input from there.
fn is_git_fetch(request: &ProxiedRequest) -> bool {
    request.method == "POST"
        && request.url.path().ends_with("/git-upload-pack")
        && request.url.query().is_none()
        && request.media_type() == "application/x-git-upload-pack-request"
        && request.body.text().is_some_and(is_fetch_request)
}

/// A server gives out a token only in return for a credential. On a registry, `/token` is the name of a package.
fn is_request_for_token(upstream: ProxiedUpstream<'_>, request: &ProxiedRequest, path: &str) -> bool {
    let is_of_a_package = || {
        let query = request.url.query().unwrap_or_default();
        let read = upstream.rules.registry.map(|it| it.classify_read(upstream.base_url.path(), path, query));
        read.is_some_and(|read| read != RegistryRead::Unusual)
    };
    upstream.has_credential && asks_for_token(&request.url) && !is_of_a_package()
}
