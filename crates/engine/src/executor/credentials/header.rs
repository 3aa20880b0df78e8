//! Writes a token in the HTTP header that carries it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use trainstop_core::policy::{Credential, CredentialScheme};
use trainstop_mcp::client::Header;

/// The user name that goes with a token if nothing names another. GitHub requires this one for an app's token, and
/// most Git servers ignore the name.
const TOKEN_USERNAME: &str = "x-access-token";

/// A token, together with the HTTP header that carries it on one request.
pub(in crate::executor) struct TokenHeader {
    pub header: Header,
    pub token: SecretString,
    /// The user name and the token as Basic authentication encodes them, if they can be sent that way.
    pub(super) basic: Option<SecretString>,
    is_bearer: bool,
}

impl TokenHeader {
    /// Builds the header. `git_username` is the user name that Git gave with the token, if the token came from Git.
    pub(super) fn new(config: &Credential, token: SecretString, git_username: Option<&str>) -> Result<Self, String> {
        let name = HeaderName::try_from(&config.header).map_err(|error| error.to_string())?;
        let encode = |username: Option<&str>| {
            let username = username.or(git_username).unwrap_or(TOKEN_USERNAME);
            SecretString::from(STANDARD.encode([username, ":", token.expose_secret()].concat()))
        };
        let (value, basic, is_bearer) = match &config.scheme {
            CredentialScheme::Prefix(prefix) => {
                let is_bearer = name == AUTHORIZATION && prefix.eq_ignore_ascii_case("Bearer ");
                (prefixed(prefix, &token)?, is_bearer.then(|| encode(None)), is_bearer)
            }
            CredentialScheme::Basic { username } => {
                let basic = encode(username.as_deref());
                (prefixed("Basic ", &basic)?, Some(basic), false)
            }
        };
        Ok(Self { header: (name, value), token, basic, is_bearer })
    }

    /// Returns a header that carries the same token by Basic authentication, for a server that refuses `Bearer`.
    /// Returns `None` unless the token is sent as `Authorization: Bearer`.
    pub fn as_basic(&self) -> Option<Header> {
        let basic = self.basic.as_ref().filter(|_| self.is_bearer)?;
        Some((AUTHORIZATION, prefixed("Basic ", basic).ok()?))
    }
}

pub(super) fn sensitive_header_value(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_str(text).map_err(|_| "it is not one line of text, as a header must be")?;
    value.set_sensitive(true);
    Ok(value)
}

fn prefixed(prefix: &str, secret: &SecretString) -> Result<HeaderValue, String> {
    sensitive_header_value(&[prefix, secret.expose_secret()].concat())
}
