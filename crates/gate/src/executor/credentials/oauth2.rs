//! An access token, by the client credentials grant (RFC 6749) or by token exchange (RFC 8693).

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use secrecy::ExposeSecret;
use serde_json::Value;
use trainstop_core::policy::{ClientAuth, OAuth2};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::{Credential, Issued, life_of};

/// The two RFCs' error codes. Whatever else a server says is not repeated.
const ERRORS: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "invalid_target",
    "unauthorized_client",
    "unsupported_grant_type",
];

pub(super) async fn fetch(credential: &Credential, oauth: &OAuth2, scope: Option<&str>) -> Result<Issued, String> {
    let secret = credential.secret(&oauth.client_secret)?;
    let subject = oauth.subject_token.as_ref().map(|token| credential.secret(token)).transpose()?;
    let mut fields = Vec::from_iter(oauth.fields.iter().map(|(name, value)| (*name, value.as_str())));
    fields.extend(scope.or(oauth.default_scope.as_deref()).map(|scope| ("scope", scope)));
    fields.extend(subject.as_ref().map(|token| ("subject_token", token.expose_secret())));
    if oauth.client_auth == ClientAuth::Post {
        fields.extend([("client_id", oauth.client_id.as_str()), ("client_secret", secret.expose_secret())]);
    }
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();

    let (status, answer) = credential
        .ask(|client| {
            let post = client.post(oauth.token_url.url.clone()).header(ACCEPT, "application/json");
            let post = post.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
            // RFC 6749, 2.3.1: both are form-encoded before they go in Basic.
            let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
            match oauth.client_auth {
                ClientAuth::Basic => post.basic_auth(encoded(&oauth.client_id), Some(encoded(secret.expose_secret()))),
                ClientAuth::Post => post,
            }
        })
        .await?;
    let text = |field| answer.get(field).and_then(Value::as_str);
    match text("access_token").filter(|token| status == 200 && !token.is_empty()) {
        Some(token) => Ok(Issued { token: token.into(), life: life_of(answer.get("expires_in")) }),
        None => {
            let code = text("error").filter(|code| ERRORS.contains(code)).unwrap_or("no token");
            Err(format!("the OAuth server answered HTTP {status}, with {code}"))
        }
    }
}
