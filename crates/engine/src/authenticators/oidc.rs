//! Implements OpenID Connect's authorization code flow with PKCE. It returns a person's validated claims, and leaves it
//! to the core crate to decide what the claims allow.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::OnceCell;
use trainstop_core::Digest;
use trainstop_core::policy::{Diagnostic, KeyPath, Oidc};
use trainstop_core::state::sign_in::SESSION_SECONDS;
use url::Url;

use super::jwt::{self, fetch_json};
use crate::config::outbound;
use crate::config::secrets::SecretReader;

/// The issuers that cannot be made to authenticate a person again. Google supports neither `prompt=login` nor `max_age`.
const ISSUERS_WITHOUT_STEP_UP: [&str; 1] = ["https://accounts.google.com"];
/// How far the provider's clock may be behind the gate's.
const CLOCK_SKEW_SECONDS: i64 = 60;

/// The reason why a person is sent to the OpenID provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OidcPurpose {
    /// The provider may sign the person in with the session that they have there.
    SignIn,
    /// The provider must authenticate the person again, at a level that the policy accepts as strong.
    StepUp,
    /// The provider must let the person choose an account, even if they have a session there.
    SwitchAccount,
}

/// A client of the OpenID provider through which people sign in.
pub(crate) struct OidcProvider {
    client: reqwest::Client,
    /// The gate's client secret at the provider.
    secret: SecretString,
    /// The provider's endpoints, which are discovered at the first sign-in.
    endpoints: OnceCell<OidcEndpoints>,
}

/// The fields that the gate uses from the provider's discovery document.
#[derive(Deserialize)]
struct OidcEndpoints {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
}

/// The state of an OpenID sign-in that has begun. The browser keeps it, encrypted, while the person is at the provider.
#[derive(Serialize, Deserialize)]
pub(crate) struct PendingOidcSignIn {
    /// The random `state` parameter, which the provider must send back unchanged.
    pub state: String,
    nonce: String,
    /// The PKCE code verifier.
    verifier: String,
    redirect_uri: String,
    /// The page to which the person returns after signing in.
    pub back: String,
    /// If the sign-in is a step-up, the time at which it began, in seconds since 1970.
    #[serde(default)]
    pub step_up_at: Option<i64>,
}

/// The response of the provider's token endpoint.
#[derive(Deserialize)]
struct OidcTokens {
    id_token: String,
    access_token: String,
}

impl PendingOidcSignIn {
    /// Returns whether this was a step-up, and the claims do not show that the provider authenticated the person again.
    pub fn is_step_up_ignored(&self, claims: &Value) -> bool {
        let authenticated_at = claims.get("auth_time").and_then(Value::as_i64);
        self.step_up_at.is_some_and(|asked_at| authenticated_at.is_none_or(|at| at < asked_at - CLOCK_SKEW_SECONDS))
    }
}

impl OidcProvider {
    /// Returns false if the issuer is known to be unable to authenticate a person again.
    pub fn may_support_step_up(issuer: &str) -> bool {
        !ISSUERS_WITHOUT_STEP_UP.contains(&issuer.trim_end_matches('/'))
    }

    pub fn new(oidc: &Oidc, secrets: &SecretReader<'_>) -> Result<Self, Diagnostic> {
        let secret =
            secrets.fetch(&oidc.client_secret, &KeyPath::section("identity").at("oidc").at("client_secret"))?;
        Ok(Self { client: outbound::client(secrets.policy, &oidc.address)?.0, secret, endpoints: OnceCell::new() })
    }

    /// Begins a sign-in. Returns the provider's URL to redirect the browser to, and the state that finishes the
    /// sign-in.
    pub async fn begin(
        &self,
        oidc: &Oidc,
        redirect_uri: String,
        back: String,
        purpose: OidcPurpose,
    ) -> Result<(Url, PendingOidcSignIn), String> {
        let is_step_up = purpose == OidcPurpose::StepUp;
        let prompt = match purpose {
            OidcPurpose::SignIn => None,
            // Some providers refuse `select_account`, so it is sent only to those that have no `login`.
            OidcPurpose::SwitchAccount if !Self::may_support_step_up(&oidc.issuer) => Some("select_account"),
            OidcPurpose::StepUp | OidcPurpose::SwitchAccount => Some("login"),
        };
        let random = || URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let step_up_at = is_step_up.then(|| trainstop_store::now().millis() / 1000);
        let pending =
            PendingOidcSignIn { state: random(), nonce: random(), verifier: random(), redirect_uri, back, step_up_at };
        let mut url = self.endpoints(oidc).await?.authorization_endpoint.clone();
        let (challenge, levels) = (URL_SAFE_NO_PAD.encode(Digest::of(&pending.verifier)), oidc.acr.join(" "));
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &oidc.client_id),
                ("redirect_uri", &pending.redirect_uri),
                ("scope", &oidc.scope),
            ])
            .extend_pairs([
                ("state", pending.state.as_str()),
                ("nonce", &pending.nonce),
                ("code_challenge", &challenge),
                ("code_challenge_method", "S256"),
            ])
            // Asking for any `max_age` obliges the provider to say when the person signed in.
            .append_pair("max_age", &if is_step_up { 0 } else { SESSION_SECONDS }.to_string())
            .extend_pairs(prompt.map(|prompt| ("prompt", prompt)))
            .extend_pairs((is_step_up && !levels.is_empty()).then_some(("acr_values", &levels)));
        Ok((url, pending))
    }

    /// Exchanges the authorization `code` for an ID token, validates that token, and returns the person's claims.
    pub async fn finish(&self, oidc: &Oidc, pending: &PendingOidcSignIn, code: &str) -> Result<Value, String> {
        let endpoints = self.endpoints(oidc).await?;
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &pending.redirect_uri),
            ("code_verifier", &pending.verifier),
        ];
        let exchange = outbound::token_request(
            &self.client,
            &endpoints.token_endpoint,
            &fields,
            Some((&oidc.client_id, &self.secret)),
        );
        let tokens: OidcTokens = fetch_json("its token endpoint", exchange).await?;

        let keys = fetch_json("its keys", self.client.get(endpoints.jwks_uri.clone())).await?;
        let header = jsonwebtoken::decode_header(&tokens.id_token).map_err(|_| "its ID token is not a signed JWT")?;
        let validation = jwt::validation_rules(&header, &oidc.issuer, std::slice::from_ref(&oidc.client_id));
        let mut claims = jwt::validate(&tokens.id_token, &header, &keys, &validation)
            .map_err(|why| format!("its ID token is not valid: {why}"))?;
        if claims.get("nonce").is_none_or(|nonce| *nonce != pending.nonce)
            || claims.get("azp").is_some_and(|party| *party != oidc.client_id)
        {
            return Err("its ID token is for another sign-in".to_owned());
        }
        // Many providers leave email addresses and groups out of the ID token, so those claims are fetched separately.
        // How and when the person signed in is taken only from the ID token.
        if let Some(url) = &endpoints.userinfo_endpoint {
            let mut more: Map<String, Value> =
                fetch_json("its user information", self.client.get(url.clone()).bearer_auth(&tokens.access_token))
                    .await?;
            if more.get("sub") != claims.get("sub") {
                return Err("its user information is someone else's".to_owned());
            }
            let is_same_address = claims.get("email").is_none_or(|email| more.get("email") == Some(email));
            more.retain(|name, _| {
                !claims.contains_key(name)
                    && !["acr", "auth_time"].contains(&name.as_str())
                    && (!Oidc::is_email_verified_claim(name) || is_same_address)
            });
            claims.extend(more);
        }
        Ok(claims.into())
    }

    /// Returns the provider's endpoints. The first successful call discovers and validates them.
    async fn endpoints(&self, oidc: &Oidc) -> Result<&OidcEndpoints, String> {
        let discover = async || {
            let url = format!("{}/.well-known/openid-configuration", oidc.issuer.trim_end_matches('/'));
            let found: OidcEndpoints = fetch_json("its configuration", self.client.get(url)).await?;
            jwt::require_issuer(&found.issuer, &oidc.issuer)?;
            let required = [
                ("authorization_endpoint", &found.authorization_endpoint),
                ("token_endpoint", &found.token_endpoint),
                ("jwks_uri", &found.jwks_uri),
            ];
            for (name, url) in
                required.into_iter().chain(found.userinfo_endpoint.iter().map(|url| ("userinfo_endpoint", url)))
            {
                jwt::require_tls(name, url, &oidc.address.url)?;
            }
            Ok(found)
        };
        self.endpoints.get_or_try_init(discover).await
    }
}

#[cfg(test)]
mod tests {
    use super::OidcProvider;

    #[test]
    fn google_is_never_asked_for_a_step_up() {
        assert!(!OidcProvider::may_support_step_up("https://accounts.google.com"));
        assert!(OidcProvider::may_support_step_up("https://id.example.com"));
    }
}
