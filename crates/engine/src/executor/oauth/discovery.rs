//! Finds an upstream's authorization server. The upstream names it in its protected resource metadata (RFC 9728), and
//! the server lists its endpoints in metadata of its own (RFC 8414, or OpenID Connect Discovery).

use std::sync::LazyLock;

use regex::Regex;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::{McpTransport, UpstreamServer};
use trainstop_core::state::upstream_sign_in::AddressReach;
use trainstop_mcp::transfer;
use url::Url;

use super::fetcher::{OAuthFetcher, reach_of};
use super::{OFFLINE_SCOPE, quoted};

/// What discovery found out about an upstream.
pub(super) struct DiscoveredServer {
    pub server: ServerMetadata,
    pub resource: String,
    pub reach: AddressReach,
    /// The scopes that the upstream asks for.
    scopes: Vec<String>,
}

/// The fields of an authorization server's metadata that the gate uses.
#[derive(Deserialize)]
pub(super) struct ServerMetadata {
    pub issuer: String,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
    code_challenge_methods_supported: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

/// Returns whether the upstream answers a request without a credential with HTTP 401, and publishes OAuth metadata.
/// Faulty metadata counts, so that the sign-in which follows can say what is wrong with it.
pub async fn asks_for_sign_in(policy: &Policy, upstream: &str) -> bool {
    let Ok((fetcher, url)) = fetcher_for(policy, upstream).await else { return false };
    let Ok(Some(challenge)) = challenge_of(fetcher, url).await else { return false };
    if !matches!(resource_metadata(fetcher, url, &challenge).await, Ok(None)) {
        return true;
    }
    let own = first_document::<ServerMetadata>(fetcher, server_metadata_urls(&with_path(url, ""))).await;
    matches!(own, Ok(Some(_)))
}

/// Finds the authorization server and checks its metadata. `configured` is the issuer that the policy names, if any.
pub(super) async fn discover(
    policy: &Policy,
    upstream: &str,
    configured: Option<&str>,
) -> Result<DiscoveredServer, String> {
    let (mut fetcher, url) = fetcher_for(policy, upstream).await?;
    let challenge = challenge_of(fetcher, url).await?.unwrap_or_default();
    let described = match resource_metadata(fetcher, url, &challenge).await {
        Err(_) if configured.is_some() => None,
        described => described?,
    };
    let named = described.as_ref().and_then(|it| it.authorization_servers.as_ref()?.first()).map(String::as_str);
    // A server from before RFC 9728 is its own authorization server.
    let origin = url.origin().ascii_serialization();
    let issuer = configured.or(named).unwrap_or(&origin);
    let issuer_url = Url::parse(issuer).map_err(|_| format!("its issuer {} is not a URL", quoted(issuer)))?;
    if configured.is_some() {
        fetcher.reach = fetcher.reach.max(reach_of(&issuer_url).await);
    }

    let server: Option<ServerMetadata> = first_document(fetcher, server_metadata_urls(&issuer_url)).await?;
    let server = server.ok_or_else(|| {
        format!("{issuer_url} publishes no OAuth metadata; name the right server as the credential's `issuer`")
    })?;
    if server.issuer.trim_end_matches('/') != issuer.trim_end_matches('/') {
        return Err(format!("the metadata of {issuer_url} describes another issuer, {}", quoted(&server.issuer)));
    }
    // Some OpenID providers support PKCE without saying so. The gate trusts that only of one that the policy names.
    let methods = server.code_challenge_methods_supported.as_ref();
    if !methods.map_or(configured.is_some(), |methods| methods.iter().any(|method| method == "S256")) {
        return Err(format!("{issuer_url} does not say that it supports PKCE with S256"));
    }
    fetcher.check(&server.authorization_endpoint).await?;
    fetcher.check(&server.token_endpoint).await?;

    let asked = parameter(&challenge, "scope").map(|scope| scope.split_whitespace().map(str::to_owned).collect());
    let (resource, listed) = described.map_or_else(|| (canonical(url), None), |it| (it.resource, it.scopes_supported));
    Ok(DiscoveredServer { server, resource, reach: fetcher.reach, scopes: asked.or(listed).unwrap_or_default() })
}

impl DiscoveredServer {
    /// Returns the scopes that the upstream asks for, and the one for a refresh token if the server has such a scope.
    pub fn default_scopes(&self) -> Vec<String> {
        let (mut scopes, offline) = (self.scopes.clone(), OFFLINE_SCOPE.to_owned());
        let is_offered = self.server.scopes_supported.as_ref().is_some_and(|offered| offered.contains(&offline));
        // A request that names no scope gets the server's default ones, and this scope alone would replace those.
        if is_offered && !scopes.is_empty() && !scopes.contains(&offline) {
            scopes.push(offline);
        }
        scopes
    }
}

async fn fetcher_for<'a>(policy: &'a Policy, upstream: &'a str) -> Result<(OAuthFetcher<'a>, &'a Url), String> {
    let address = policy.upstreams().get(upstream).and_then(|config| config.server.address());
    let url = &address.ok_or("it has no URL")?.url;
    Ok((OAuthFetcher { policy, upstream, reach: reach_of(url).await }, url))
}

/// Asks the upstream without a credential. Returns its `WWW-Authenticate` headers if it answers with HTTP 401.
async fn challenge_of(fetcher: OAuthFetcher<'_>, url: &Url) -> Result<Option<String>, String> {
    let config = fetcher.policy.upstreams().get(fetcher.upstream);
    let takes_post =
        config.is_some_and(|it| matches!(it.server, UpstreamServer::McpUrl(_)) && it.transport == McpTransport::Http);
    let ping = json!({ "jsonrpc": "2.0", "id": 0, "method": "ping" }).to_string();
    let request = |client: &reqwest::Client| {
        if takes_post {
            transfer::with_message(client.post(url.clone()), ping)
        } else {
            client.get(url.clone()).header(ACCEPT, "text/event-stream, */*")
        }
    };
    let response = fetcher.open(url, request).await?;
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    Ok((response.status() == StatusCode::UNAUTHORIZED).then(|| Vec::from_iter(headers).join(", ")))
}

/// Returns the value of one parameter of a `WWW-Authenticate` header.
fn parameter(challenge: &str, name: &str) -> Option<String> {
    static PARAMETER: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"([\w-]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^ ,]*))"#).ok());
    let mut all = PARAMETER.as_ref()?.captures_iter(challenge);
    let found = all.find(|found| found.get(1).is_some_and(|own| own.as_str().eq_ignore_ascii_case(name)))?;
    Some(found.get(2).or(found.get(3))?.as_str().replace('\\', "")).filter(|value| !value.is_empty())
}

/// Fetches the upstream's own metadata. It must describe this upstream, because otherwise one server could have the
/// gate fetch, and hand to it, a token for another.
async fn resource_metadata(
    fetcher: OAuthFetcher<'_>,
    url: &Url,
    challenge: &str,
) -> Result<Option<ResourceMetadata>, String> {
    let named = parameter(challenge, "resource_metadata").and_then(|named| url.join(&named).ok());
    let well_known = |path| with_path(url, &format!("/.well-known/oauth-protected-resource{path}"));
    let urls = named.into_iter().chain([url.path().trim_end_matches('/'), ""].map(well_known)).collect();
    let Some(found) = first_document::<ResourceMetadata>(fetcher, urls).await? else { return Ok(None) };
    let as_folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    let covers = |named: Url| named.origin() == url.origin() && as_folder(url).starts_with(&as_folder(&named));
    if !Url::parse(&found.resource).is_ok_and(covers) {
        return Err(format!("its metadata describes another server, {}", quoted(&found.resource)));
    }
    Ok(Some(found))
}

/// Returns the places where an issuer's metadata may be, in the order that MCP prescribes.
fn server_metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    paths.iter().map(|path| with_path(issuer, path)).collect()
}

/// Returns the first of the URLs' documents that exists. An answer that is not a JSON object counts as missing, because
/// many sites answer every path with a page.
async fn first_document<T: DeserializeOwned>(
    fetcher: OAuthFetcher<'_>,
    mut urls: Vec<Url>,
) -> Result<Option<T>, String> {
    urls.dedup();
    for url in urls {
        let (status, body) =
            fetcher.send(&url, |client| client.get(url.clone()).header(ACCEPT, "application/json")).await?;
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        if status.is_success() && serde_json::from_slice(body).is_ok_and(|value: Value| value.is_object()) {
            let unusable =
                |error: serde_json::Error| format!("{url} is not OAuth metadata: {}", quoted(&error.to_string()));
            return serde_json::from_slice(body).map(Some).map_err(unusable);
        }
    }
    Ok(None)
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// Returns the name of an upstream that publishes none: its URL without a query, and without a lone slash.
fn canonical(url: &Url) -> String {
    if url.path() == "/" { url.origin().ascii_serialization() } else { with_path(url, url.path()).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_found_whether_quoted_or_not_and_never_inside_another() {
        let challenge = r#"Basic realm="a, scope=\"x\"", Bearer error=invalid_token, Scope="read write""#;
        assert_eq!(parameter(challenge, "scope").as_deref(), Some("read write"));
        assert_eq!(parameter(challenge, "error").as_deref(), Some("invalid_token"));
        assert_eq!(parameter(challenge, "resource_metadata"), None);
    }

    #[test]
    fn an_issuer_with_a_path_is_looked_for_in_three_places() {
        let urls = server_metadata_urls(&"https://id.example/acme/".parse().unwrap());
        let expected = [
            "/.well-known/oauth-authorization-server/acme",
            "/.well-known/openid-configuration/acme",
            "/acme/.well-known/openid-configuration",
        ];
        assert_eq!(Vec::from_iter(urls.iter().map(Url::path)), expected);
    }
}
