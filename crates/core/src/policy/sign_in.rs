//! Compiles a credential's `sign_in`, with which a person lets the gate use an upstream on their behalf.

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{SecretRef, SignInFile, SignInPer};
use super::upstream::{is_loopback, parse_http_url};
use crate::base::digest::Digest;

/// The settings for signing in to an upstream with OAuth.
#[derive(Clone, Debug)]
pub struct SignInRules {
    pub per: SignInPer,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretRef>,
    pub issuer: Option<String>,
    pub scopes: Option<Vec<String>>,
}

impl SignInRules {
    /// Returns a digest of the settings that a token was asked for with. A sign-in counts only while they are the same.
    pub fn terms(&self) -> Digest {
        Digest::of(serde_json::json!([self.client_id, self.issuer, self.scopes]).to_string())
    }

    pub(super) fn compile(file: &SignInFile, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Self {
        let SignInFile { per, client_id, client_secret, issuer, scopes } = file.clone();
        let has_lone_secret = client_secret.is_some() && client_id.is_none();
        diagnostics.misplaced_keys(key_path, [("client_secret", has_lone_secret)], "without `client_id`");
        if client_secret.is_some() && client_id.is_some() && issuer.is_none() {
            diagnostics.warn(
                &key_path.at("client_secret"),
                "without `issuer`, this secret goes to whichever authorization server the upstream names",
                "add the `issuer` that the client is registered with",
            );
        }
        let issuer_url = issuer.as_ref().and_then(|text| parse_http_url(text, &key_path.at("issuer"), diagnostics));
        if issuer_url.is_some_and(|url| url.scheme() != "https" && !is_loopback(&url)) {
            diagnostics.error(
                &key_path.at("issuer"),
                "tokens would cross the network in the clear",
                "use an https URL",
            );
        }
        for (index, scope) in scopes.iter().flatten().enumerate() {
            if scope.is_empty() || !scope.chars().all(|character| character.is_ascii_graphic()) {
                let hint = "list each scope by itself, as in [read, write]";
                diagnostics.error(&key_path.at("scopes").at(index), "a scope is one word", hint);
            }
        }
        Self { per, client_id, client_secret, issuer, scopes }
    }
}
