//! Decides whether a request that fits no registered tool is a read. Whatever cannot be shown to be a read is a write.

use super::ProxiedRequest;
use crate::policy::ProxiedUpstream;
use crate::values::git_fetch::is_fetch_request;
use crate::values::git_lfs::{LFS_MEDIA_TYPE, is_lfs_read};
use crate::values::graphql::{GraphQlOperations, could_name_a_document};
use crate::values::registry::{PackageRegistry, RegistryRead, has_shape_of_npm_audit, is_npm_audit};
use crate::values::token_request::asks_for_token;
use crate::values::url_path::{is_at_or_below, path_readings, without_format};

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
    let is_plain_read = has_safe_method(request)
        && request.body.is_empty()
        && !upstream.is_some_and(|upstream| is_request_for_token(upstream, request));
    let at_endpoint = upstream.and_then(|upstream| graphql_operations(upstream, request));
    if let Some(operations) = at_endpoint.or_else(|| graphql_operations_elsewhere(request)) {
        // A query makes a read of a POST only at the very path of the API. Another spelling may be another endpoint.
        let is_endpoint = |upstream: ProxiedUpstream<'_>| {
            upstream.graphql_paths().any(|path| path == request.url.path().trim_end_matches('/'))
        };
        return if operations.is_read() && (is_plain_read || upstream.is_some_and(is_endpoint)) {
            RequestEffect::Read
        } else {
            RequestEffect::Write { mutations: operations.mutation_names() }
        };
    }
    let is_read = is_plain_read || is_read_by_git(request) || upstream.is_some_and(|it| is_audit(it, request));
    if is_read { RequestEffect::Read } else { RequestEffect::Write { mutations: Vec::new() } }
}

pub(super) fn has_safe_method(request: &ProxiedRequest) -> bool {
    ["GET", "HEAD", "OPTIONS"].contains(&request.method.as_str())
}

/// Returns what a request asks of the upstream's GraphQL API. Returns `None` if it asks nothing, or if no server would
/// route it there.
pub(super) fn graphql_operations(upstream: ProxiedUpstream<'_>, request: &ProxiedRequest) -> Option<GraphQlOperations> {
    let readings = path_readings(request.url.path());
    // An endpoint may also be above `base_url`, as `/graphql` is above `/graphql/v2`.
    let above = upstream.rules.graphql.iter().filter(|path| !path.is_empty()).cloned();
    let mut endpoints = upstream.graphql_paths().chain(above);
    if !endpoints.any(|endpoint| readings.iter().any(|reading| is_at_or_below(reading, &endpoint))) {
        return None;
    }
    operations_in(request)
}

/// Returns what a request would ask of a GraphQL API that the policy does not name, if its path ends in `graphql`. A
/// folder may have that name too, so a GET counts only if its query could name a document.
fn graphql_operations_elsewhere(request: &ProxiedRequest) -> Option<GraphQlOperations> {
    let could_ask = !request.body.is_empty() || request.url.query().is_some_and(could_name_a_document);
    let is_named = |last: &String| last == "graphql" || without_format(last) == Some("graphql");
    let has_name = || path_readings(request.url.path()).iter().any(|reading| reading.last().is_some_and(is_named));
    if could_ask && has_name() { operations_in(request) } else { None }
}

fn operations_in(request: &ProxiedRequest) -> Option<GraphQlOperations> {
    let content_type = request.headers.get("content-type").map(String::as_str);
    let query = request.url.query().unwrap_or_default();
    Some(GraphQlOperations::of_request(query, content_type, request.body.text())).filter(|asked| !asked.is_empty())
}

/// Recognizes git's fetch, and the reads of Git LFS. They have no query. With one, an endpoint that is not git's could
/// take all its input from there.
fn is_read_by_git(request: &ProxiedRequest) -> bool {
    let Some(body) = request.body.text().filter(|_| request.method == "POST" && request.url.query().is_none()) else {
        return false;
    };
    let path = request.url.path();
    match request.media_type().as_str() {
        "application/x-git-upload-pack-request" => path.ends_with("/git-upload-pack") && is_fetch_request(body),
        LFS_MEDIA_TYPE => is_lfs_read(path, body),
        _ => false,
    }
}

/// On a server that is not known to be npm's registry, the path alone does not show that a POST is an audit.
fn is_audit(upstream: ProxiedUpstream<'_>, request: &ProxiedRequest) -> bool {
    let Some(body) = request.body.text().filter(|_| request.method == "POST") else { return false };
    let (path, query) = (upstream.path_of(&request.url).unwrap_or_default(), request.url.query().unwrap_or_default());
    match upstream.rules.registry {
        Some(registry) => registry == PackageRegistry::Npm && is_npm_audit(path, query, body),
        None => is_npm_audit(path, query, body) && has_shape_of_npm_audit(path, body),
    }
}

/// A server gives out a token only in return for a credential. On a registry, `/token` is the name of a package.
fn is_request_for_token(upstream: ProxiedUpstream<'_>, request: &ProxiedRequest) -> bool {
    let is_of_a_package = || {
        let (path, query) = (upstream.path_of(&request.url).unwrap_or_default(), request.url.query());
        let classify =
            |it: PackageRegistry| it.classify_read(upstream.base_url.path(), path, query.unwrap_or_default());
        upstream.rules.registry.map(classify).is_some_and(|read| read != RegistryRead::Unusual)
    };
    upstream.has_credential && asks_for_token(&request.url) && !is_of_a_package()
}
