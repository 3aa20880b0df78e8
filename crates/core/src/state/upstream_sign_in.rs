//! The records of sign-ins to upstreams: the tokens, and the sign-ins that have been begun. The serialized types are
//! part of the store's format.
//!
//! Everything about one user is in one record, so deleting that record erases all of their sign-ins.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::base::digest::Digest;
use crate::base::time::Timestamp;

/// The time for which a node has a refresh to itself. It is longer than the node waits for the server's answer.
pub const REFRESH_LEASE_SECONDS: u32 = 30;
/// A token that replaced a rejected one is not replaced for this long. Otherwise an upstream that rejects every token
/// would cause a refresh for each request.
const REJECTION_PAUSE_SECONDS: u32 = 60;
/// The time for which a rejected token that cannot be refreshed is held back. After that it is tried again, because the
/// upstream may have rejected it through a fault of its own.
const HOLD_BACK_SECONDS: u32 = 5;

/// The sign-ins of one user, or those of the gate itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UpstreamSignIns {
    /// The finished sign-ins, oldest first.
    pub finished: Vec<UpstreamSignIn>,
    /// The sign-ins that have been begun, oldest first.
    pub pending: Vec<PendingSignIn>,
}

/// A user of a host. The same name in two tenants means two users.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SignInUser {
    pub tenant: Option<String>,
    pub name: String,
}

/// Says whose token this is, and where it may be sent. A token is used only where all of these are the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignInSlot {
    /// The user, or `None` for the gate's own sign-in.
    pub user: Option<SignInUser>,
    /// The host that vouches for the user. Two hosts may mean different people by one name.
    pub host: Option<String>,
    pub credential: String,
    pub url: Url,
}

/// What a sign-in is for, and the server that grants it. This stays the same from its beginning to its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInGrant {
    pub slot: SignInSlot,
    /// The name that the upstream had in the policy.
    pub upstream: String,
    /// The value of [`SignInRules::terms`](crate::policy::SignInRules::terms) at the beginning.
    pub terms: Digest,
    pub issuer: String,
    pub token_url: Url,
    pub revocation_url: Option<Url>,
    /// The `resource` parameter (RFC 8707), which names the upstream to the issuer.
    pub resource: String,
    pub reach: AddressReach,
    pub client: OAuthClient,
}

/// The kinds of address that a server's documents may lead the gate to. Each kind includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressReach {
    /// Public addresses, over HTTPS.
    Public,
    /// Private addresses, over HTTPS.
    Private,
    /// This machine, over plain HTTP.
    Loopback,
}

/// The client as which the gate is known to an authorization server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OAuthClient {
    pub id: String,
    /// The secret from a dynamic registration. A secret that the policy names is never stored.
    pub secret: Option<SecretText>,
    /// Whether the secret goes in an HTTP Basic header, and not in the request's form.
    pub uses_basic: bool,
}

/// A sign-in that has been begun, and has no tokens yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingSignIn {
    /// The digest of the one-time secret with which the next step is taken.
    pub step: Digest,
    pub grant: SignInGrant,
    /// Whether the issuer has said that its answers name it (RFC 9207).
    pub expects_iss: bool,
    pub redirect_url: Url,
    pub verifier: SecretText,
    /// The host's page to which the browser is sent with the code to confirm.
    pub return_url: Option<Url>,
    /// The issuer's authorization code, once the browser has come back with it.
    pub code: Option<SecretText>,
    pub expires_at: Timestamp,
}

/// A finished sign-in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpstreamSignIn {
    pub grant: SignInGrant,
    pub version: SignInVersion,
    pub tokens: SignInTokens,
    pub lease: Option<RefreshLease>,
}

/// Identifies one set of tokens, so that a change can say which tokens it is based on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignInVersion {
    /// A random value that is new for each sign-in.
    pub serial: Digest,
    pub refreshes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInTokens {
    pub access: SecretText,
    pub refresh: Option<SecretText>,
    pub issued_at: Timestamp,
    /// The time from which the access token is refreshed, which is shortly before it expires.
    pub refresh_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// Whether these tokens were fetched because the upstream had rejected the ones before.
    pub replace_rejected: bool,
}

/// Keeps every node from starting a refresh, because one is in flight or has just failed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RefreshLease {
    pub until: Timestamp,
    pub has_failed: bool,
}

/// What to do with a stored access token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenUse {
    Send,
    /// The token is about to expire. It can still be sent if the refresh fails.
    RefreshEarly,
    RefreshExpired,
    RefreshRejected,
    /// The token has expired or was rejected, and there is no refresh token.
    SignInAgain,
}

/// A token or another secret in a record. Its `Debug` form leaves the text out.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SecretText {
    text: String,
}

impl UpstreamSignIns {
    pub fn in_slot(&self, slot: &SignInSlot) -> Option<&UpstreamSignIn> {
        self.finished.iter().find(|sign_in| sign_in.grant.slot == *slot)
    }
}

impl SignInTokens {
    /// Says what to do with the access token. `rejected_at` is when the upstream last answered it with HTTP 401.
    pub fn usage(&self, rejected_at: Option<Timestamp>, now: Timestamp) -> TokenUse {
        // Tokens that seem to come from the future were issued before the clock was set back.
        let issued_at = Some(self.issued_at).filter(|at| *at <= now).unwrap_or_default();
        let rejected_at = rejected_at.filter(|at| *at >= issued_at);
        let has_passed = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        if self.refresh.is_none() {
            let is_held_back = rejected_at.is_some_and(|at| now < at.plus_seconds(HOLD_BACK_SECONDS));
            return if is_held_back || has_passed(self.expires_at) { TokenUse::SignInAgain } else { TokenUse::Send };
        }
        let is_paused = self.replace_rejected && now < issued_at.plus_seconds(REJECTION_PAUSE_SECONDS);
        if has_passed(self.expires_at) {
            TokenUse::RefreshExpired
        } else if rejected_at.is_some() && !is_paused {
            TokenUse::RefreshRejected
        } else if has_passed(self.refresh_at) {
            TokenUse::RefreshEarly
        } else {
            TokenUse::Send
        }
    }
}

impl RefreshLease {
    /// Returns whether the lease still holds. One that ends too far ahead was made before the clock was set back.
    pub fn holds_at(self, now: Timestamp) -> bool {
        now < self.until && self.until <= now.plus_seconds(2 * REFRESH_LEASE_SECONDS)
    }
}

impl SecretText {
    pub fn expose(&self) -> &str {
        &self.text
    }
}

impl From<String> for SecretText {
    fn from(text: String) -> Self {
        Self { text }
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
