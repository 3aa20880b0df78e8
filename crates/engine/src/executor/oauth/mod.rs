//! The client side of MCP's authorization flow: finding an upstream's authorization server (`discovery`), getting a
//! client id there (`registration`), and fetching, refreshing and revoking tokens (`tokens`). Nothing here is stored.

mod discovery;
mod fetcher;
mod registration;
mod tokens;

use std::sync::Arc;

use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, RedirectUrl, Scope};
use secrecy::{ExposeSecret, SecretString};
use trainstop_core::access::upstream_sign_ins::SignInTarget;
use trainstop_core::state::sign_in::CEREMONY_SECONDS;
use trainstop_core::state::upstream_sign_in::{PendingSignIn, SecretText, SignInGrant, SignInSlot};
use trainstop_core::{Digest, Policy};
use trainstop_store::now;
use url::Url;

pub use self::discovery::asks_for_sign_in;
use self::registration::RegisteredClients;
pub(crate) use self::registration::{CALLBACK_PATH, DOCUMENT_PATH, client_document};
pub use self::registration::{LOGIN_PATH, LOGIN_PORT};
pub(crate) use self::tokens::{TokenEndpoint, TokenFailure};

/// The scope with which an OpenID provider is asked for a refresh token.
const OFFLINE_SCOPE: &str = "offline_access";
const MAX_QUOTED_CHARS: usize = 300;
const MAX_CODE_BYTES: usize = 8 << 10;

/// Begins sign-ins to one upstream with one credential.
pub(crate) struct SignInFlow {
    pub policy: Arc<Policy>,
    pub target: SignInTarget,
    registered: RegisteredClients,
}

/// The parameters with which an authorization server sends the browser back.
#[derive(Default)]
pub struct CallbackQuery {
    pub(crate) state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

impl SignInFlow {
    pub fn new(policy: &Arc<Policy>, target: SignInTarget) -> Self {
        Self { policy: policy.clone(), target, registered: RegisteredClients::default() }
    }

    /// Returns the link that the person opens, and what must be kept until the browser comes to `redirect_url` with
    /// `state`. The error is a clause about the cause, and holds no secret.
    pub async fn begin(
        &self,
        slot: SignInSlot,
        redirect_url: Url,
        state: &SecretString,
    ) -> Result<(Url, PendingSignIn), String> {
        let SignInTarget { upstream, rules, .. } = &self.target;
        let found = discovery::discover(&self.policy, upstream, rules.issuer.as_deref()).await?;
        let scopes = rules.scopes.clone().unwrap_or_else(|| found.default_scopes());
        let client = registration::choose_client(self, &found, &redirect_url, &scopes).await?;

        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let oauth = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(found.server.authorization_endpoint))
            .set_redirect_uri(RedirectUrl::from_url(redirect_url.clone()));
        let mut request = oauth
            .authorize_url(|| CsrfToken::new(state.expose_secret().to_owned()))
            .set_pkce_challenge(challenge)
            .add_extra_param("resource", found.resource.clone());
        // An OpenID provider ignores this scope unless it is also told to ask for consent.
        if scopes.iter().any(|scope| scope == OFFLINE_SCOPE) {
            request = request.add_extra_param("prompt", "consent");
        }
        let (link, _) = request.add_scopes(scopes.into_iter().map(Scope::new)).url();

        let grant = SignInGrant {
            slot,
            upstream: upstream.clone(),
            terms: rules.terms(),
            issuer: found.server.issuer,
            token_url: found.server.token_endpoint,
            revocation_url: found.server.revocation_endpoint,
            resource: found.resource,
            reach: found.reach,
            client,
        };
        let pending = PendingSignIn {
            step: Digest::of(state.expose_secret()),
            grant,
            expects_iss: found.server.authorization_response_iss_parameter_supported == Some(true),
            redirect_url,
            verifier: verifier.into_secret().into(),
            return_url: None,
            code: None,
            expires_at: now().plus_seconds(CEREMONY_SECONDS),
        };
        Ok((link, pending))
    }

    /// Makes the next sign-in register a new client. Call this when the server may have forgotten the present one.
    pub fn forget_client(&self) {
        self.registered.clear();
    }
}

impl CallbackQuery {
    /// Parses a query string. One that repeats a parameter is treated as empty, and so belongs to no sign-in.
    pub fn parse(query: &str) -> Self {
        let (mut parsed, mut state) = (Self::default(), None);
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let field = match &*name {
                "state" => &mut state,
                "code" => &mut parsed.code,
                "iss" => &mut parsed.iss,
                "error" => &mut parsed.error,
                "error_description" => &mut parsed.error_description,
                _ => continue,
            };
            if field.replace(value.into_owned()).is_some() {
                return Self::default();
            }
        }
        Self { state: state.unwrap_or_default(), ..parsed }
    }

    /// Returns the authorization code, if the answer has one and comes from the server that `pending` was begun with.
    pub(crate) fn code_for(&self, pending: &PendingSignIn) -> Result<SecretText, String> {
        let issuer = &pending.grant.issuer;
        match &self.iss {
            Some(named) if named != issuer => {
                return Err(format!("the answer comes from {}, and not from {issuer}", quoted(named)));
            }
            None if pending.expects_iss => return Err(format!("the answer does not say that it comes from {issuer}")),
            Some(_) | None => {}
        }
        if let Some(error) = &self.error {
            let description = self.error_description.as_ref().map_or(String::new(), |text| format!(": {text}"));
            return Err(format!("the authorization server answered {}", quoted(&format!("{error}{description}"))));
        }
        let code = self.code.clone().filter(|code| (1..=MAX_CODE_BYTES).contains(&code.len()));
        code.map(SecretText::from).ok_or_else(|| "the answer has no authorization code".to_owned())
    }
}

/// Quotes the start of a server's text on one line.
fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.trim().chars().take(MAX_QUOTED_CHARS)))
}
