//! The parts of the policy file that say how people and agents sign in, and how the gate sends notices.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{PlainOrSecret, SecretRef};

/// The identity providers through which people and agents can authenticate.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdentityFile {
    pub oidc: Option<OidcFile>,
    pub agents: Option<AgentIssuerFile>,
}

/// An OAuth server that issues JWT access tokens to agents. A token authenticates the agent whose `subject` equals the
/// token's `sub`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentIssuerFile {
    /// The server's issuer URL, exactly as it appears in the `iss` claim of its tokens.
    pub issuer: String,
    /// The path of a PEM file with the certificate authorities to trust for this server, instead of the system's.
    pub ca: Option<String>,
    /// The value that a token's `aud` claim must contain. By default the gate accepts `public_url`, with or without
    /// `/mcp` after it.
    pub audience: Option<String>,
}

/// An OpenID Connect provider through which people sign in.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcFile {
    /// The provider's issuer URL, exactly as it appears in the `iss` claim of its tokens.
    pub issuer: String,
    /// The path of a PEM file with the certificate authorities to trust for this provider, instead of the system's.
    pub ca: Option<String>,
    pub client_id: String,
    pub client_secret: SecretRef,
    /// The name of the claim that lists a person's roles. Without this key, only the people under `people` can sign in.
    pub roles_claim: Option<String>,
    /// The name of the claim that lists a person's tenants, for a person whose tenants the policy does not list. If
    /// this key is left out and anyone under `people` has `tenants`, then a person whom the policy does not name has no
    /// tenants.
    pub tenants_claim: Option<String>,
    /// The values of the `acr` claim that show a sign-in to be strong enough for approving a critical action. If the
    /// list is empty, any sign-in is strong enough.
    #[serde(default)]
    pub acr: Vec<String>,
    /// The scopes that the gate requests in addition to `openid` and `email`.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// The certificate with which the gate serves HTTPS.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Tls")]
pub struct TlsFile {
    /// The path of a PEM file that holds the certificate chain.
    pub cert: String,
    /// The path of a PEM file that holds the private key.
    pub key: String,
}

/// A channel on which the gate notifies reviewers. Give exactly one of `webhook`, `slack`, `email` and `desktop`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NotifyFile {
    pub webhook: Option<WebhookFile>,
    /// The place where the URL of a Slack incoming webhook is kept. The URL is a secret.
    pub slack: Option<SecretRef>,
    pub email: Option<EmailFile>,
    /// Set this to true to show notices on the desktop of the user who runs the gate, with `notify-send` or `osascript`.
    #[serde(default)]
    pub desktop: bool,
    /// The channel gets notices only for the actions that one of these roles reviews. By default the role does not
    /// matter.
    pub roles: Option<Vec<String>>,
    /// The channel gets notices only for the actions of these tenants. By default the tenant does not matter.
    pub tenants: Option<Vec<String>>,
}

/// A URL to which the gate posts signed notices.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookFile {
    pub url: String,
    /// The path of a PEM file with the certificate authorities to trust for this URL, instead of the system's.
    pub ca: Option<String>,
    /// The place where the signing key is kept. The key has the Standard Webhooks format, which is `whsec_` followed by
    /// base64.
    pub secret: SecretRef,
}

/// The mail server and the addresses with which the gate sends notices by email.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EmailFile {
    /// The mail server's URL. Write `smtps://host` for TLS, or `smtp://host` for STARTTLS.
    pub smtp: String,
    pub username: Option<PlainOrSecret>,
    pub password: Option<SecretRef>,
    pub from: String,
    pub to: Vec<String>,
}
