//! Sends the requests that programs in a sandbox have made, and gives each program the server's own response.

mod exchange;
mod git;
mod git_credential;
mod git_reads;
mod public_resolver;
mod response;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::CONTENT_LENGTH;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use trainstop_core::calls::proxy::GitEndpoint;
use trainstop_core::model::traffic::{ProxiedBody, RequestArguments};
use trainstop_core::policy::{Diagnostic, KeyPath, ProxyRoute, ServerAddress, TrafficKind};
use trainstop_core::values::git_lfs::is_lfs_path;
use trainstop_core::{Outcome, Policy};
use trainstop_mcp::timer::ResponseTimer;
use trainstop_mcp::transfer;
use url::{Position, Url};

use self::git::GitUpstream;
use self::git_credential::GitCredential;
use self::public_resolver::PublicResolver;
use super::credentials::{CredentialProvider, CredentialRequest};
use super::http::no_response_outcome;
use super::scrub::Scrubber;
use super::{OutboundCall, SendResult, timed_out};
use crate::config::outbound;

pub use self::exchange::ProxyResponse;
pub(crate) use self::exchange::{ExaminedPush, ProxyExchange, SpooledUpload};
pub(crate) use self::git::push_response;
pub(super) use self::response::share_with_program;
pub(crate) use self::response::stored_response;

/// How long a connection is kept for the next read. Many servers close an idle connection after five seconds.
const KEEP_CONNECTION: Duration = Duration::from_secs(4);

/// The HTTP clients with which the requests to one upstream, or to all other hosts, are sent.
pub(super) struct ProxyClients {
    /// The client for reads, which keeps its connections.
    reads: Client,
    /// The client for writes. It drops an idle connection at once, because the outcome of a write would be unknown if
    /// the server closed the connection just as the write was sent.
    writes: Client,
    /// The means to run git against the upstream. Other hosts have none.
    git: Option<GitUpstream>,
    /// Whether a host's name must be checked before each request, because an outgoing proxy looks it up for the client.
    checks_names: bool,
}

impl ProxyClients {
    pub fn for_upstream(
        policy: &Policy,
        address: &ServerAddress,
        has_credential: bool,
        state: &Path,
    ) -> Result<Self, Diagnostic> {
        // A compressed response is inflated only if it must be searched for the credential.
        let builder = || transfer::client_builder(&address.url);
        let reads = builder().gzip(has_credential).deflate(has_credential).pool_idle_timeout(KEEP_CONNECTION);
        let (reads, _) = outbound::client_from(reads, policy, address)?;
        let (writes, ca) = outbound::client_from(builder(), policy, address)?;
        let proxy = outbound::outgoing_proxy(policy)?.filter(|(_, rules)| rules.carries(&address.url));
        Ok(Self {
            reads,
            writes,
            git: Some(GitUpstream::new(state, ca, proxy.map(|(url, _)| url))),
            checks_names: false,
        })
    }

    /// Builds the clients for hosts that are not upstreams. They never connect to a private address.
    pub fn for_other_hosts(policy: &Policy, key_path: &KeyPath) -> Result<Self, Diagnostic> {
        let proxy_host = outbound::outgoing_proxy(policy)?.and_then(|(url, _)| url.host_str().map(str::to_owned));
        let (checks_names, resolver) = (proxy_host.is_some(), Arc::new(PublicResolver { proxy_host }));
        let build = |builder: reqwest::ClientBuilder| {
            outbound::with_proxy(builder, policy)?.dns_resolver(resolver.clone()).build().map_err(|error| {
                let message = format!("TLS cannot be set up: {}", transfer::cause(error));
                policy.source().diagnose(key_path, message, "install the system's certificates")
            })
        };
        let reads = transfer::tls_client_builder().no_gzip().no_deflate().pool_idle_timeout(KEEP_CONNECTION);
        Ok(Self { reads: build(reads)?, writes: build(transfer::tls_client_builder())?, git: None, checks_names })
    }

    pub async fn send(
        &self,
        outbound: &OutboundCall<'_>,
        route: &ProxyRoute,
        credential: Option<&CredentialProvider>,
    ) -> SendResult {
        let git = self.git.as_ref().zip(route.upstream.as_deref());
        if let Some((git, rules)) = git.filter(|_| route.kind == TrafficKind::Push) {
            return git.push(outbound, rules, credential).await;
        }
        let arguments = RequestArguments::deserialize(outbound.arguments()?).map_err(|_| Outcome::unreachable())?;
        let is_read = route.kind == TrafficKind::Read;
        if is_read && outbound.exchange().is_none() {
            return Err(program_has_gone());
        }
        let url = url_of(route, &arguments).ok_or_else(Outcome::unreachable)?;
        if self.checks_names {
            public_resolver::require_public(&url).await?;
        }
        let credential_request = CredentialRequest {
            target: Some((&arguments.method, &url[Position::BeforePath..])),
            body: if let ProxiedBody::Text(text) = &arguments.body { Some(text.as_bytes()) } else { None },
            ..outbound.credential_request()
        };
        let git_read = GitEndpoint::of(&arguments.method, &arguments.path, &arguments.query).filter(|_| is_read);
        if let Some(((git, rules), endpoint)) = git.zip(git_read).filter(|((_, rules), _)| rules.ssh.is_some()) {
            return git.read_from_mirror(outbound, rules, endpoint, &arguments).await;
        }
        let for_git = git.map(|(git, _)| git).filter(|_| git_read.is_some() || is_lfs_path(url.path()));
        if let Some(git) = for_git.filter(|_| is_read) {
            let request = || request_of(&self.reads, url.clone(), &arguments, outbound);
            return git.read_over_http(outbound, request, credential, &credential_request).await;
        }
        let mut scrubber = Scrubber::default();
        let authorization = match for_git {
            // A write is sent only once, so it gets the form of the credential that git's reads have found to work.
            Some(git) => {
                let credential = GitCredential::fetch(credential, &credential_request).await?;
                let header = credential.likelier_header(&git.header_choice);
                scrubber = credential.scrubber;
                header
            }
            None => outbound.authorize(credential, &credential_request, &mut scrubber).await?,
        };

        let client = if is_read { &self.reads } else { &self.writes };
        let request =
            request_of(client, url.clone(), &arguments, outbound)?.headers(authorization.into_iter().collect());
        let mut timer = ResponseTimer::new(outbound.deadline()?, outbound.memory);
        let response = timer.run(request.send()).await.ok_or_else(timed_out)?.map_err(|error| {
            public_resolver::refusal_in(&error).unwrap_or_else(|| no_response_outcome(outbound, error))
        })?;
        if let (Some(credential), StatusCode::UNAUTHORIZED) = (credential, response.status()) {
            credential.clear_cache();
        }

        let scrubber = credential.map(|_| scrubber);
        if is_read {
            return response::stream_read(response, outbound, scrubber);
        }
        let is_graphql = !arguments.mutations.is_empty();
        response::store_write(response, outbound, scrubber, is_graphql, &mut timer).await
    }
}

/// Returns the outcome of a call that cannot be sent without the program's open request. It keeps an approval valid.
fn program_has_gone() -> Outcome {
    Outcome::NotSent("Only the program that made the request can have it sent.".to_owned())
}

fn url_of(route: &ProxyRoute, arguments: &RequestArguments) -> Option<Url> {
    let mut url = match &route.upstream {
        Some(rules) => rules.base_url.clone(),
        None => Url::parse(arguments.origin.as_ref()?).ok()?,
    };
    url.set_path(&[url.path().trim_end_matches('/'), &arguments.path].concat());
    url.set_query(Some(arguments.query.as_str()).filter(|query| !query.is_empty()));
    Some(url)
}

fn request_of(
    client: &Client,
    url: Url,
    arguments: &RequestArguments,
    outbound: &OutboundCall<'_>,
) -> Result<RequestBuilder, Outcome> {
    let method = Method::from_bytes(arguments.method.as_bytes()).map_err(|_| Outcome::unreachable())?;
    // Some servers refuse a POST, PUT or PATCH that does not state its length, even if it has no body.
    let states_length = [Method::POST, Method::PUT, Method::PATCH].contains(&method);
    let request =
        arguments.headers.iter().fold(client.request(method, url), |it, (name, value)| it.header(name, value));
    Ok(match &arguments.body {
        ProxiedBody::Text(text) if text.is_empty() && !states_length => request,
        ProxiedBody::Text(text) => request.header(CONTENT_LENGTH, text.len()).body(text.clone()),
        ProxiedBody::Upload(upload) => {
            let body =
                outbound.exchange().and_then(|exchange| exchange.body_of(upload)).ok_or_else(program_has_gone)?;
            request.header(CONTENT_LENGTH, upload.bytes).body(body)
        }
    })
}
