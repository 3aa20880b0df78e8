//! Reaches the git repositories of an upstream: it refreshes their mirrors, and sends the pushes that are permitted.

use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use trainstop_core::calls::proxy::{PushFailure, PushTarget};
use trainstop_core::model::tool_result::result_from_data;
use trainstop_core::model::traffic::PushArguments;
use trainstop_core::policy::ProxyRules;
use trainstop_core::{Outcome, Run};
use trainstop_git::{GitError, GitRemote, Mirror, Mirrors, PushOutcome, PushReceipt, PushRequest, RefName, RefStatus};
use trainstop_mcp::client::Header;

use super::exchange::ProxyResponse;
use super::git_credential::{GitCredential, HeaderChoice};
use super::program_has_gone;
use crate::executor::credentials::{CredentialProvider, CredentialRequest};
use crate::executor::scrub::Scrubber;
use crate::executor::{BackendKind, Executor, OutboundCall, SendResult};

/// The longest that bringing a mirror up to date may take. The first time, it copies the whole repository.
pub(super) const REFRESH_TIMEOUT: Duration = Duration::from_secs(600);

/// What the gate needs in order to run git against one upstream.
pub(super) struct GitUpstream {
    pub mirrors: Mirrors,
    /// The text of the upstream's `ca` file.
    ca: Option<String>,
    outgoing_proxy: Option<url::Url>,
    pub header_choice: HeaderChoice,
}

impl Executor {
    /// Brings the mirror of a push's repository up to date. The caller must first have had this checked as a read.
    pub async fn mirror_for_push(&self, target: &PushTarget<'_>, run: &Run) -> Result<Mirror, PushFailure> {
        let no_credential = |_| PushFailure::NoMirror("it could not get a credential".to_owned());
        let rules = target.upstream.rules;
        // The policy may have been reloaded since the request was read. A credential must go only to its own server.
        let found = self.backend(target.tool).and_then(|backend| match &backend.kind {
            BackendKind::Http(upstream) if upstream.base_url == rules.base_url => {
                Some((backend, upstream.proxy.as_ref()?.git.as_ref()?))
            }
            _ => None,
        });
        let (backend, git) = found.ok_or_else(|| PushFailure::NoMirror("the policy has changed".to_owned()))?;
        let provider = self
            .credential(backend, run)
            .map_err(|_| no_credential(Outcome::NoCredential))?
            .filter(|_| rules.ssh.is_none());
        let request = CredentialRequest { scope: target.tool.credential_scope.as_deref(), ..Default::default() };
        let credential = GitCredential::fetch(provider.as_deref(), &request).await.map_err(no_credential)?;

        let (owner, deadline) = (mirror_owner(target.upstream.name, run), Instant::now() + REFRESH_TIMEOUT);
        let refresh = |header| async move {
            git.mirrors.refresh(&owner, &git.remote(rules, &target.repository, header)?, deadline).await
        };
        let is_unauthorized = |result: &_| matches!(result, Err(GitError::Unauthorized));
        credential.try_headers(&git.header_choice, refresh, is_unauthorized).await.map_err(|error| {
            let clause = credential.scrubber.text(error.to_string());
            tracing::warn!("a repository of upstream {} cannot be fetched: {clause:?}", target.upstream.name);
            PushFailure::NoMirror(clause)
        })
    }
}

impl GitUpstream {
    pub fn new(state: &Path, ca: Option<String>, outgoing_proxy: Option<url::Url>) -> Self {
        Self {
            mirrors: Mirrors::new(state.join("mirrors")),
            ca,
            outgoing_proxy,
            header_choice: HeaderChoice::default(),
        }
    }

    /// Sends the push that the program's open request holds, but only if it is the push that the call describes.
    pub async fn push(
        &self,
        outbound: &OutboundCall<'_>,
        rules: &ProxyRules,
        provider: Option<&CredentialProvider>,
    ) -> SendResult {
        let permitted = PushArguments::deserialize(outbound.arguments()?).map_err(|_| Outcome::unreachable())?;
        let exchange = outbound.exchange().ok_or_else(program_has_gone)?;
        let quarantine = exchange.quarantine_of(&permitted).ok_or_else(program_has_gone)?;
        let provider = provider.filter(|_| rules.ssh.is_none());
        let credential = GitCredential::fetch(provider, &outbound.credential_request()).await?;

        let (repository, deadline) = (&permitted.repository, outbound.deadline()?);
        let send = |header| async move {
            match self.remote(rules, repository, header) {
                Ok(remote) => quarantine.send(&remote, deadline).await,
                Err(error) => PushReceipt { outcome: PushOutcome::NotSent(error), messages: Vec::new() },
            }
        };
        // The other header is tried only if the server refused the first before any command was sent.
        let is_unauthorized = |it: &PushReceipt| matches!(it.outcome, PushOutcome::NotSent(GitError::Unauthorized));
        let receipt = credential.try_headers(&self.header_choice, send, is_unauthorized).await;
        conclude(receipt, quarantine.request(), outbound, &credential.scrubber)
    }

    pub fn remote(&self, rules: &ProxyRules, repository: &str, header: Option<Header>) -> Result<GitRemote, GitError> {
        if let Some(prefix) = &rules.ssh {
            return GitRemote::ssh(prefix, repository);
        }
        let url = format!("{}/{repository}", rules.base_url.as_str().trim_end_matches('/'));
        let mut remote = GitRemote::http(&url, self.ca.as_deref())?;
        if let Some(proxy) = &self.outgoing_proxy {
            remote.set_proxy(proxy.as_str());
        }
        if let Some((name, value)) = header {
            remote.set_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        }
        Ok(remote)
    }
}

/// Returns the names that keep mirrors apart. Tenants never share one, because their credentials may see different refs.
pub(super) fn mirror_owner<'a>(upstream: &'a str, run: &'a Run) -> [&'a str; 2] {
    [upstream, run.tenant.as_deref().unwrap_or_default()]
}

/// Returns the headers of a response in git's protocol.
pub(super) fn git_headers(content_type: &'static str) -> HeaderMap {
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache")];
    headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

pub(crate) fn push_response(report: Vec<u8>) -> ProxyResponse {
    ProxyResponse::whole(StatusCode::OK, git_headers("application/x-git-receive-pack-result"), report)
}

/// Gives the program the server's report if there is one, and returns the call's result.
fn conclude(
    receipt: PushReceipt,
    request: &PushRequest,
    outbound: &OutboundCall<'_>,
    scrubber: &Scrubber,
) -> SendResult {
    let sentence = |clause: String| outbound.error_sentence(&scrubber.text(clause));
    let statuses = match receipt.outcome {
        PushOutcome::Accepted => request.commands.iter().map(|it| (it.name.clone(), RefStatus::Updated)).collect(),
        PushOutcome::Refused(statuses) => statuses,
        PushOutcome::NotSent(error) => return Err(Outcome::NotSent(sentence(error.to_string()))),
        PushOutcome::Unknown(error) => return Err(Outcome::Unknown(sentence(error.to_string()))),
    };
    let status_of = |name: &RefName| match statuses.get(name) {
        Some(RefStatus::Updated) => RefStatus::Updated,
        Some(RefStatus::Refused(why)) => RefStatus::Refused(scrubber.text(why.clone())),
        None => RefStatus::Refused("the server did not report on this ref".to_owned()),
    };
    let messages = Vec::from_iter(receipt.messages.into_iter().map(|message| scrubber.text(message)));
    if let Some((exchange, report)) = outbound.exchange().zip(request.report(status_of, &messages)) {
        exchange.set_response(push_response(report));
    }

    let (mut updated, mut refused) = (Vec::new(), serde_json::Map::new());
    for name in request.commands.iter().map(|command| &command.name) {
        match status_of(name) {
            RefStatus::Updated => updated.push(name.as_str()),
            RefStatus::Refused(why) => drop(refused.insert(name.to_string(), why.into())),
        }
    }
    if updated.is_empty() {
        let why = refused.values().find_map(|why| why.as_str()).unwrap_or_default();
        return Err(Outcome::Refused(sentence(format!("the push was refused: {why}"))));
    }
    // A push that updated only some refs has had an effect, so it is a tool's error and not a refusal.
    let is_partial = !refused.is_empty();
    Ok(result_from_data(json!({ "updated": updated, "refused": refused, "messages": messages }), is_partial))
}
