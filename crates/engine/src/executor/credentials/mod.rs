//! Fetches the credentials that upstreams require. A token is fetched when a call needs it, and is cached until shortly
//! before it expires.

mod command;
mod grant;
mod header;
mod oauth2;
mod sign_in;
mod upstream;
mod vault;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use trainstop_core::policy::{self, CredentialCommand, CredentialScheme, CredentialSource, Diagnostic, SecretRef};
use trainstop_core::{Digest, Outcome};
use trainstop_mcp::client::{ConnectionCredential, Header};
use trainstop_mcp::transfer;
use url::Url;

use self::command::CommandIssuer;
pub(super) use self::grant::CredentialRequest;
pub use self::grant::GrantKey;
pub(super) use self::header::TokenHeader;
use self::sign_in::SignInTokenSource;
pub(crate) use self::sign_in::change_sign_in;
pub(super) use self::upstream::UpstreamCredentials;
use super::ExecutorBuilder;
use super::scrub::Scrubber;
use crate::config::secrets;

/// How long to wait for the server or command that issues a token. This is half of a permit's lifetime, so that a slow issuer is
/// reported as a missing credential and not as an expired permit.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// The number of a credential's most recent tokens that are removed from every response, besides the call's own token.
const RECENT_TOKENS: usize = 8;
/// How long before its expiry a token is dropped from the cache. A token with a short lifetime is dropped halfway
/// through.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);

/// Supplies the tokens for one credential in the policy, or for one sign-in of a credential that has `sign_in`.
pub(super) struct CredentialProvider {
    pub name: String,
    config: policy::Credential,
    folder: std::path::PathBuf,
    /// The HTTP client for the OAuth or Vault server that issues the tokens. Other kinds of credential have no client.
    client: Option<reqwest::Client>,
    grants: Option<Arc<GrantKey>>,
    command: Option<CommandIssuer>,
    sign_in: Option<SignInTokenSource>,
    /// The cached token for each scope. The first caller that finds no valid token fetches one while the other callers
    /// wait.
    cache: Mutex<HashMap<Option<String>, Arc<tokio::sync::Mutex<CachedToken>>>>,
    /// The most recently fetched tokens, newest first, each with its form in Basic authentication if it has one. They
    /// are kept so that they can be removed from responses.
    recent: Mutex<VecDeque<(SecretString, Option<SecretString>)>>,
}

/// The reason why there is no token. It never contains a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialError {
    /// Someone must sign in. The text says who, and is meant for the agent as well as the operator.
    #[error("{0}")]
    SignInRequired(String),
    /// The text is meant only for the operator.
    #[error("{0}")]
    Unavailable(String),
}

/// A token as an OAuth or Vault server returned it.
struct IssuedToken {
    token: SecretString,
    /// How long the token is valid. A token with no stated lifetime is used only once.
    lifetime: Option<Duration>,
}

/// The state of the token cache for one scope.
#[derive(Default)]
enum CachedToken {
    #[default]
    Nothing,
    /// A token that may be used until the given time, which is checked on two clocks. The monotonic clock stops while
    /// the machine sleeps, and the system clock can be set back.
    Token(SecretString, Instant, SystemTime),
    /// The issuer states no lifetime for its tokens, so they are not cached, and callers need not wait for each other.
    Uncacheable,
}

impl CredentialProvider {
    /// Makes the provider of a credential that is sent to `server`.
    fn new(
        name: &str,
        config: &policy::Credential,
        server: &Url,
        setup: &ExecutorBuilder<'_>,
    ) -> Result<Self, Diagnostic> {
        Ok(Self {
            name: name.to_owned(),
            config: config.clone(),
            folder: setup.policy.folder().to_owned(),
            client: config.address().map(|address| setup.http_client(address)).transpose()?,
            grants: setup.grants.cloned(),
            command: CommandIssuer::new(config, server, setup.policy),
            sign_in: None,
            cache: Mutex::default(),
            recent: Mutex::default(),
        })
    }

    fn for_sign_in(config: &policy::Credential, source: SignInTokenSource) -> Self {
        Self {
            name: source.slot.credential.clone(),
            config: config.clone(),
            folder: source.stored.flow.policy.folder().to_owned(),
            client: None,
            grants: None,
            command: None,
            sign_in: Some(source),
            cache: Mutex::default(),
            recent: Mutex::default(),
        }
    }

    /// Returns a token for the given request.
    pub async fn fetch(&self, credential_request: &CredentialRequest<'_>) -> Result<TokenHeader, CredentialError> {
        let mut git_username = None;
        let token = match &self.config.issuer {
            CredentialSource::Static(secret) => self.secret(secret)?,
            CredentialSource::Grant { audience } => self
                .grants
                .as_ref()
                .ok_or("the gate's key for signing grants is not loaded")?
                .sign(audience, credential_request)?,
            CredentialSource::OAuth2(oauth) => {
                self.cached(credential_request.scope, oauth2::fetch(self, oauth, credential_request.scope)).await?
            }
            CredentialSource::Vault(vault) => {
                self.cached(credential_request.scope, vault::fetch(self, vault, credential_request.scope)).await?
            }
            CredentialSource::Command(_) => {
                let printed = self.command.as_ref().ok_or("it has no command")?.fetch().await?;
                git_username = printed.username;
                printed.token
            }
            CredentialSource::SignIn(_) => {
                let tokens = self.sign_in.as_ref().ok_or("the store of sign-ins is not open")?.fetch().await?;
                // An upstream that is its own authorization server knows the refresh token too.
                if let Some(refresh) = tokens.refresh {
                    self.remember(&refresh.expose().into(), None);
                }
                tokens.access.expose().into()
            }
        };
        let fetched = TokenHeader::new(&self.config, token, git_username.as_deref())?;
        // A grant for one call is useless for any other call, and there are too many such grants to scrub them all.
        if credential_request.call.is_none() || !matches!(self.config.issuer, CredentialSource::Grant { .. }) {
            self.remember(&fetched.token, fetched.basic.as_ref());
        }
        Ok(fetched)
    }

    /// Returns true if the tokens depend on the server, as Git's passwords do. No other upstream may then use them.
    pub fn is_for_one_server(&self) -> bool {
        self.config.command().is_some_and(CredentialCommand::is_git_credential_fill)
    }

    /// Returns the serial of the sign-in that the tokens come from, if they come from one.
    pub fn sign_in_serial(&self) -> Option<Digest> {
        self.sign_in.as_ref().map(|source| source.serial)
    }

    /// Returns true if the tokens come from the sign-in of a host's user.
    pub fn is_for_one_user(&self) -> bool {
        self.sign_in.as_ref().is_some_and(|source| source.slot.user.is_some())
    }

    /// Clears the cache, so that the next call fetches a new token. Call this when the upstream has rejected a token.
    pub fn clear_cache(&self) {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner).clear();
        if let Some(command) = &self.command {
            command.note_rejected();
        }
    }

    /// Adds this credential's recent tokens to `scrubber`.
    pub fn add_recent_tokens_to(&self, scrubber: &mut Scrubber) {
        for (token, basic) in self.recent.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            scrubber.add(token);
            if let Some(basic) = basic {
                scrubber.add(basic);
            }
        }
    }

    /// Reads a secret. It is read again on every use, so that its file can be rotated while the gate runs.
    fn secret(&self, secret: &SecretRef) -> Result<SecretString, String> {
        secrets::read(secret, &self.folder)
    }

    /// Returns the cached token for `scope`. If there is no valid token, this awaits `fetch` and caches the result.
    async fn cached(
        &self,
        scope: Option<&str>,
        fetch: impl Future<Output = Result<IssuedToken, String>>,
    ) -> Result<SecretString, String> {
        let slot = self
            .cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(scope.map(str::to_owned))
            .or_default()
            .clone();
        let fetching = async {
            let mut cached = slot.lock().await;
            let (instant, time) = (Instant::now(), SystemTime::now());
            match &*cached {
                CachedToken::Token(token, last_instant, last_time) if instant < *last_instant && time < *last_time => {
                    return Ok(token.clone());
                }
                CachedToken::Uncacheable => {
                    drop(cached);
                    return fetch.await.map(|issued| issued.token);
                }
                CachedToken::Token(..) | CachedToken::Nothing => {}
            }
            let IssuedToken { token, lifetime: life } = fetch.await?;
            let kept = life.map(usable_part_of);
            *cached = kept.map_or(CachedToken::Uncacheable, |kept| {
                CachedToken::Token(token.clone(), instant + kept, time + kept)
            });
            Ok(token)
        };
        timeout(FETCH_TIMEOUT, fetching).await.map_err(|_| "its issuer did not answer in time".to_owned())?
    }

    fn remember(&self, token: &SecretString, basic: Option<&SecretString>) {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|(known, _)| known.expose_secret() != token.expose_secret());
        recent.push_front((token.clone(), basic.cloned()));
        recent.truncate(RECENT_TOKENS);
    }

    /// Sends a request to the token issuer, and returns the response's status and JSON body. Errors never quote the
    /// body, because it could contain a secret.
    async fn send_to_issuer(
        &self,
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<(u16, Value), String> {
        let request = request(self.client.as_ref().ok_or("it has no issuer")?);
        let response = request
            .send()
            .await
            .map_err(|error| format!("its issuer cannot be reached: {}", transfer::cause(error)))?;
        let status = response.status().as_u16();
        let body = transfer::body(response, MAX_RESPONSE_BYTES)
            .await
            .map_err(|_| "its issuer's answer is too large, or was cut short")?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

/// Authorizes the requests of an MCP connection that are not tool calls, such as the handshake and `tools/list`.
impl ConnectionCredential for CredentialProvider {
    fn header(&self) -> BoxFuture<'_, Result<Header, String>> {
        let fetched = async { self.fetch(&CredentialRequest::default()).await };
        fetched
            .map(|ticket| {
                ticket
                    .map(|ticket| ticket.header)
                    .map_err(|why| format!("the credential {} could not be fetched: {why}", self.name))
            })
            .boxed()
    }

    fn is_reusable(&self) -> bool {
        !matches!(self.config.issuer, CredentialSource::Grant { .. })
    }

    fn note_unauthorized(&self, sent: &HeaderMap) {
        self.clear_cache();
        if let (Some(source), CredentialScheme::Prefix(prefix)) = (&self.sign_in, &self.config.scheme)
            && let Some(token) =
                sent.get(&self.config.header).and_then(|value| value.to_str().ok()?.strip_prefix(prefix))
        {
            source.note_rejected(token);
        }
    }
}

impl CredentialError {
    /// Returns the outcome of a call that was not sent for this reason, and logs what only the operator may learn.
    pub fn into_outcome(self, credential: &str, tool: &str) -> Outcome {
        match self {
            Self::SignInRequired(what_to_do) => Outcome::SignInRequired(what_to_do),
            Self::Unavailable(why) => {
                tracing::warn!("the credential {credential} could not be fetched for {tool}: {why}");
                Outcome::NoCredential
            }
        }
    }
}

impl From<String> for CredentialError {
    fn from(why: String) -> Self {
        Self::Unavailable(why)
    }
}

impl From<&str> for CredentialError {
    fn from(why: &str) -> Self {
        Self::Unavailable(why.to_owned())
    }
}

/// Returns how long a token with this lifetime is used.
fn usable_part_of(lifetime: Duration) -> Duration {
    lifetime - EXPIRY_MARGIN.min(lifetime / 2)
}

/// Parses a token's lifetime in seconds, which some servers send as a string. The result is capped at one day.
fn parse_lifetime(seconds: Option<&Value>) -> Option<Duration> {
    let seconds = seconds.and_then(|seconds| seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok()));
    seconds.filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds.min(24 * 60 * 60)))
}
