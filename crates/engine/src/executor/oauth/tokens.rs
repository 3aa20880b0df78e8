//! Exchanges an authorization code for tokens, refreshes them, and revokes them. No error quotes more of a server's
//! answer than its error code, because the rest could repeat a token.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use oauth2::basic::{BasicClient, BasicErrorResponseType, BasicRequestTokenError, BasicTokenResponse, BasicTokenType};
use oauth2::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, TokenResponse, TokenUrl,
};
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};
use trainstop_core::access::upstream_sign_ins::SignInTarget;
use trainstop_core::state::upstream_sign_in::{
    PendingSignIn, SecretText, SignInGrant, SignInTokens, SignInVersion, UpstreamSignIn,
};
use trainstop_core::{Digest, Policy, Timestamp};
use trainstop_store::now;

use super::fetcher::OAuthFetcher;
use crate::config::{outbound, secrets};

/// How long before its expiry a token is refreshed. A token with a short lifetime is refreshed halfway through.
const REFRESH_MARGIN_MS: i64 = 60_000;
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_ERROR_CODE_BYTES: usize = 30;

type TokenClient = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// The token and revocation endpoints of one sign-in.
#[derive(Clone, Copy)]
pub(crate) struct TokenEndpoint<'a> {
    pub policy: &'a Arc<Policy>,
    pub grant: &'a SignInGrant,
}

/// Sends the requests that the `oauth2` crate builds. It owns its values, because that crate's futures are otherwise not
/// `Send`.
struct TokenTransport {
    policy: Arc<Policy>,
    grant: SignInGrant,
}

/// The reason why the server gave no tokens.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenFailure {
    /// The server no longer accepts the code or the refresh token, so only a new sign-in helps.
    #[error("{0}")]
    Refused(String),
    /// The same request may work later, or after the operator has corrected the client's secret.
    #[error("{0}")]
    Failed(String),
}

impl<'a> TokenEndpoint<'a> {
    /// Finishes a sign-in with the code that the browser brought back.
    pub async fn exchange(self, pending: &PendingSignIn, code: &SecretText) -> Result<UpstreamSignIn, TokenFailure> {
        let client = self.client()?.set_redirect_uri(RedirectUrl::from_url(pending.redirect_url.clone()));
        let (asked_at, transport) = (now(), self.transport());
        let request = client
            .exchange_code(AuthorizationCode::new(code.expose().to_owned()))
            .set_pkce_verifier(PkceCodeVerifier::new(pending.verifier.expose().to_owned()))
            .add_extra_param("resource", &self.grant.resource);
        let tokens = self.read(request.request_async(&transport).await, asked_at)?;
        let version = SignInVersion { serial: Digest::of(rand::random::<[u8; 32]>()), refreshes: 0 };
        Ok(UpstreamSignIn { grant: self.grant.clone(), version, tokens, lease: None })
    }

    pub async fn refresh(self, token: &SecretText) -> Result<SignInTokens, TokenFailure> {
        let (client, token) = (self.client()?, RefreshToken::new(token.expose().to_owned()));
        let (asked_at, transport) = (now(), self.transport());
        let request = client.exchange_refresh_token(&token).add_extra_param("resource", &self.grant.resource);
        self.read(request.request_async(&transport).await, asked_at)
    }

    /// Asks the server to revoke the tokens (RFC 7009). The error says why they may still be valid.
    pub async fn revoke(self, tokens: &SignInTokens) -> Result<(), String> {
        let SignInGrant { issuer, revocation_url, client, .. } = self.grant;
        let url = revocation_url.as_ref().ok_or_else(|| format!("{issuer} offers no way to revoke a token"))?;
        let secret = self.client_secret()?;
        let revoke = async |token: &SecretText, kind| {
            let mut fields = vec![("token", token.expose()), ("token_type_hint", kind)];
            let basic = secret.as_ref().filter(|_| client.uses_basic).map(|secret| (client.id.as_str(), secret));
            if basic.is_none() {
                fields.push(("client_id", &client.id));
                fields.extend(secret.as_ref().map(|secret| ("client_secret", secret.expose_secret())));
            }
            let (status, _) =
                self.fetcher().send(url, |http| outbound::token_request(http, url, &fields, basic)).await?;
            if status.is_success() { Ok(()) } else { Err(format!("{issuer} answered HTTP {}", status.as_u16())) }
        };
        let Some(refresh) = &tokens.refresh else { return revoke(&tokens.access, "access_token").await };
        let revoked = revoke(refresh, "refresh_token").await;
        // Many servers cannot revoke an access token, which soon expires anyway.
        drop(revoke(&tokens.access, "access_token").await);
        revoked
    }

    fn client(self) -> Result<TokenClient, TokenFailure> {
        let SignInGrant { client, token_url, .. } = self.grant;
        let oauth = BasicClient::new(ClientId::new(client.id.clone()))
            .set_token_uri(TokenUrl::from_url(token_url.clone()))
            .set_auth_type(if client.uses_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        Ok(match self.client_secret().map_err(TokenFailure::Failed)? {
            Some(secret) => oauth.set_client_secret(ClientSecret::new(secret.expose_secret().to_owned())),
            None => oauth,
        })
    }

    /// Returns the client's secret. The policy's secret is used only while the policy still names the same client.
    fn client_secret(self) -> Result<Option<SecretString>, String> {
        match self.target().and_then(|target| target.rules.client_secret) {
            Some(secret) => secrets::read(&secret, self.policy.folder()).map(Some),
            None => Ok(self.grant.client.secret.as_ref().map(|secret| secret.expose().into())),
        }
    }

    fn target(self) -> Option<SignInTarget> {
        let (upstream, credential) = (&self.grant.upstream, &self.grant.slot.credential);
        let others = self.policy.upstreams().keys().filter(|name| *name != upstream);
        // The upstream may have been renamed since the sign-in.
        let mut targets =
            [upstream].into_iter().chain(others).filter_map(|it| SignInTarget::of(self.policy, it, credential));
        targets.find(|target| target.matches(self.grant))
    }

    fn fetcher(self) -> OAuthFetcher<'a> {
        OAuthFetcher { policy: self.policy, upstream: &self.grant.upstream, reach: self.grant.reach }
    }

    fn transport(self) -> TokenTransport {
        TokenTransport { policy: self.policy.clone(), grant: self.grant.clone() }
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, TokenFailure> {
        let ((head, body), url) = (request.into_parts(), &self.grant.token_url);
        let post = |client: &reqwest::Client| client.post(url.clone()).headers(head.headers).body(body);
        let (status, body) = self.fetcher().send(url, post).await.map_err(TokenFailure::Failed)?;
        let answer = serde_json::from_slice(&body).ok().and_then(|fields| standard_answer(status, &fields));
        let unusable = || format!("{} answered HTTP {}, with no token", self.grant.issuer, status.as_u16());
        let (status, answer) = answer.ok_or_else(|| TokenFailure::Failed(unusable()))?;
        let mut response = HttpResponse::new(answer.to_string().into_bytes());
        *response.status_mut() = status;
        Ok(response)
    }

    fn read(
        self,
        answer: Result<BasicTokenResponse, BasicRequestTokenError<TokenFailure>>,
        issued_at: Timestamp,
    ) -> Result<SignInTokens, TokenFailure> {
        let unusable = || TokenFailure::Failed(format!("{} answered with no usable bearer token", self.grant.issuer));
        let answer = answer.map_err(|error| match error {
            RequestTokenError::ServerResponse(error) => self.refusal(error.error()),
            RequestTokenError::Request(failure) => failure,
            RequestTokenError::Parse(..) | RequestTokenError::Other(_) => unusable(),
        })?;
        let access = answer.access_token().secret();
        let refresh = answer.refresh_token().map(RefreshToken::secret).filter(|token| !token.is_empty());
        let fits = |token: &String| (1..=MAX_TOKEN_BYTES).contains(&token.len());
        if *answer.token_type() != BasicTokenType::Bearer || !fits(access) || !refresh.is_none_or(fits) {
            return Err(unusable());
        }
        let lifetime_ms = answer.expires_in().map(|time| i64::try_from(time.as_millis()).unwrap_or(i64::MAX));
        Ok(SignInTokens {
            access: access.clone().into(),
            refresh: refresh.cloned().map(Into::into),
            issued_at,
            refresh_at: lifetime_ms.map(|life| issued_at.plus_millis(life - REFRESH_MARGIN_MS.min(life / 2))),
            expires_at: lifetime_ms.map(|life| issued_at.plus_millis(life)),
            replace_rejected: false,
        })
    }

    fn refusal(self, error: &BasicErrorResponseType) -> TokenFailure {
        let code: &str = error.as_ref();
        let is_a_code =
            code.len() <= MAX_ERROR_CODE_BYTES && code.chars().all(|it| it.is_ascii_lowercase() || it == '_');
        let why = format!("{} answered {}", self.grant.issuer, if is_a_code { code } else { "with an error" });
        let is_preregistered = self.target().is_some_and(|target| target.rules.client_id.is_some());
        match code {
            "invalid_client" | "unauthorized_client" if is_preregistered => {
                TokenFailure::Failed(format!("{why}; check the credential's `client_id` and `client_secret`"))
            }
            // `bad_refresh_token` is GitHub's word for `invalid_grant`.
            "invalid_grant" | "bad_refresh_token" | "invalid_client" | "unauthorized_client" => {
                TokenFailure::Refused(why)
            }
            _ => TokenFailure::Failed(why),
        }
    }
}

impl<'c> AsyncHttpClient<'c> for TokenTransport {
    type Error = TokenFailure;
    type Future = BoxFuture<'c, Result<HttpResponse, TokenFailure>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(TokenEndpoint { policy: &self.policy, grant: &self.grant }.send(request))
    }
}

/// Rewrites a token endpoint's answer as RFC 6749 has it. Servers send errors with HTTP 200, give a lifetime as text or
/// as 0 for none, and leave out the token's type.
fn standard_answer(status: StatusCode, fields: &Map<String, Value>) -> Option<(StatusCode, Value)> {
    let Some(access) = fields.get("access_token").filter(|token| status.is_success() && token.is_string()) else {
        let error = fields.get("error")?.as_str().filter(|_| !status.is_server_error())?;
        return Some((StatusCode::BAD_REQUEST, json!({ "error": error })));
    };
    let lifetime =
        fields.get("expires_in").and_then(|seconds| seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok()));
    let answer = json!({
        "access_token": access,
        "token_type": fields.get("token_type").and_then(Value::as_str).unwrap_or("bearer"),
        "refresh_token": fields.get("refresh_token"),
        "expires_in": lifetime.filter(|seconds| *seconds >= 1.0).map(|seconds| seconds as u64),
    });
    Some((StatusCode::OK, answer))
}
