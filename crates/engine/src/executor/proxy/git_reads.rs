//! Answers git's reads: the lists of refs, fetches, and the probe before a push. They go to the upstream over HTTP, or
//! with `proxy.ssh`, are answered from a mirror that the gate keeps up to date over ssh.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde_json::json;
use tokio::time::Instant;
use trainstop_core::Outcome;
use trainstop_core::calls::proxy::GitEndpoint;
use trainstop_core::model::tool_result::result_from_data;
use trainstop_core::model::traffic::{ProxiedBody, RequestArguments};
use trainstop_core::policy::ProxyRules;
use trainstop_git::{GitError, Mirror, ProtocolVersion};
use trainstop_mcp::client::Header;
use trainstop_mcp::timer::ResponseTimer;

use super::exchange::ProxyResponse;
use super::git::{GitUpstream, REFRESH_TIMEOUT, git_headers, mirror_owner, push_response};
use super::git_credential::GitCredential;
use super::{program_has_gone, response};
use crate::executor::credentials::{CredentialProvider, CredentialRequest};
use crate::executor::http::no_response_outcome;
use crate::executor::{Authorization, OutboundCall, SendResult, timed_out};

/// For this long after a mirror was refreshed, the later requests of a fetch are answered without asking the server.
const MIRROR_MAX_AGE: Duration = Duration::from_secs(60);
/// The longest that sending one pack from a mirror may take.
const PACK_TIMEOUT: Duration = Duration::from_secs(3600);

impl GitUpstream {
    /// Sends a read to the server. `request` builds it without the credential, which may have to be tried in two forms.
    pub async fn read_over_http(
        &self,
        outbound: &OutboundCall<'_>,
        request: impl Fn() -> Result<RequestBuilder, Outcome>,
        provider: Option<&CredentialProvider>,
        credential_request: &CredentialRequest<'_>,
    ) -> SendResult {
        let credential = GitCredential::fetch(provider, credential_request).await?;
        let (request, deadline) = (&request, outbound.deadline()?);
        let send = |header: Option<Header>| async move {
            let sending = request()?.headers(header.into_iter().collect()).send();
            let response = ResponseTimer::new(deadline, outbound.memory).run(sending).await.ok_or_else(timed_out)?;
            response.map_err(|error| no_response_outcome(outbound, error))
        };
        let is_unauthorized =
            |result: &Result<Response, _>| result.as_ref().is_ok_and(|it| it.status() == StatusCode::UNAUTHORIZED);
        let response = credential.try_headers(&self.header_choice, send, is_unauthorized).await?;
        // Git would answer a 401 by asking for a password, which a sandbox does not have, and would not say why.
        if provider.is_some() && response.status() == StatusCode::UNAUTHORIZED {
            return Err(Outcome::Refused("The server did not accept the gate's credential. Tell the user.".to_owned()));
        }
        response::stream_read(response, outbound, provider.map(|_| credential.scrubber))
    }

    pub async fn read_from_mirror(
        &self,
        outbound: &OutboundCall<'_>,
        rules: &ProxyRules,
        (endpoint, repository): (GitEndpoint, &str),
        arguments: &RequestArguments,
    ) -> SendResult {
        let exchange = outbound.exchange().ok_or_else(program_has_gone)?;
        // The first copy of a repository takes far longer than a read's usual limit. Only a read that holds a permit
        // must keep to that limit, because its lease would lapse.
        let deadline = match outbound.authorization {
            Authorization::Permit { .. } => outbound.deadline()?,
            Authorization::ReadUntil(_) => Instant::now() + REFRESH_TIMEOUT,
        };
        let version = ProtocolVersion::from_header(arguments.headers.get("git-protocol").map(String::as_str));
        let owner = mirror_owner(&outbound.tool.upstream, &outbound.call.run);
        let whole = |content_type, body| ProxyResponse::whole(StatusCode::OK, git_headers(content_type), body);
        let answer = async {
            let remote = self.remote(rules, repository, None)?;
            Ok::<_, GitError>(match endpoint {
                GitEndpoint::RefsForFetch => {
                    let mirror = self.mirrors.refresh(&owner, &remote, deadline).await?;
                    whole(
                        "application/x-git-upload-pack-advertisement",
                        mirror.advertise_for_fetch(version, deadline).await?,
                    )
                }
                GitEndpoint::RefsForPush => {
                    let mirror = self.mirrors.refresh(&owner, &remote, deadline).await?;
                    whole("application/x-git-receive-pack-advertisement", mirror.advertise_for_push())
                }
                GitEndpoint::Fetch => {
                    let mirror = self.mirrors.recent(&owner, &remote, MIRROR_MAX_AGE, deadline).await?;
                    stream_fetch(mirror, version, &arguments.body)?
                }
                // The only read at this endpoint is the probe, whose answer is empty.
                GitEndpoint::Push => push_response(Vec::new()),
            })
        };
        let response = answer.await.map_err(|error| {
            Outcome::NotSent(outbound.error_sentence(&format!("the repository could not be read over ssh: {error}")))
        })?;
        exchange.set_response(response);
        Ok(result_from_data(json!({ "status": StatusCode::OK.as_u16() }), false))
    }
}

fn stream_fetch(mirror: Mirror, version: ProtocolVersion, body: &ProxiedBody) -> Result<ProxyResponse, GitError> {
    let ProxiedBody::Text(text) = body else { return Err(GitError::Unacceptable("it is not a fetch".to_owned())) };
    let git = mirror.upload_pack(version, text.as_bytes(), Instant::now() + PACK_TIMEOUT)?;
    // The stream owns the mirror, so that the mirror is not removed while git reads it.
    let body = stream::try_unfold((git, mirror), async |(mut git, mirror)| {
        let chunk = git.next_chunk().await.map_err(io::Error::other)?;
        Ok(chunk.map(|chunk| (chunk.into(), (git, mirror))))
    });
    let headers = git_headers("application/x-git-upload-pack-result");
    Ok(ProxyResponse { status: StatusCode::OK, headers, body: body.boxed() })
}
