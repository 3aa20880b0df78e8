//! The records with which people sign in to the web pages: invitations, passkeys and sessions. The serialized types are
//! part of the store's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::caller::{SignInMethod, SignedInPerson};

pub const SESSION_SECONDS: u32 = 12 * 60 * 60;
pub const INVITATION_SECONDS: u32 = 24 * 60 * 60;
/// The number of seconds that a person has to answer a passkey challenge, or to return from the OpenID provider.
pub const CEREMONY_SECONDS: u32 = 10 * 60;

/// The stored sign-in state of one person.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PersonAccount {
    /// The person's passkeys, by credential id. Only the WebAuthn library interprets the values.
    pub passkeys: BTreeMap<String, Json>,
    /// The digest of the person's current invitation.
    pub invitation: Option<Digest>,
    /// The digests of the person's sessions, oldest first.
    pub sessions: Vec<Digest>,
    /// The passkey challenges that have been answered. Each is kept until it expires, so that its answer cannot be
    /// replayed.
    pub spent: Vec<(Digest, Timestamp)>,
    /// The tenants that the policy last gave to the person with this name or alias. They are kept after the person
    /// leaves the policy, so that leaving cannot widen their access.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed_tenants: Option<Vec<String>>,
    /// The tenants that the OpenID provider last gave to this person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_tenants: Option<Vec<String>>,
}

/// A one-time link with which a person signs in and can enrol a passkey.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub person: String,
    pub expires_at: Timestamp,
    /// The value of `Epoch::clock_set_back_ms` when the invitation was made. The invitation is invalid once that
    /// changes.
    #[serde(default)]
    pub clock_set_back_ms: i64,
}

/// A person's session on the web pages. It is stored under the digest of its cookie.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub member: SignedInPerson,
    pub method: SignInMethod,
    /// The digest of the API token that the person signed in with, if any. The session ends when that token does.
    pub token: Option<Digest>,
    /// The digest of [`SessionSecrets::key`]. A session with no key cannot be used.
    #[serde(default)]
    pub key: Option<Digest>,
    pub expires_at: Timestamp,
    /// The value of `Epoch::clock_set_back_ms` when the session began. The session is invalid once that changes.
    #[serde(default)]
    pub clock_set_back_ms: i64,
}

/// The two secrets that a client presents in order to use a session.
///
/// A browser sends a cookie to every port of a host name, so the cookie alone must not give access. The browser keeps
/// the key where only the gate's own origin can read it.
#[derive(Clone)]
pub struct SessionSecrets {
    /// The value of the session cookie. The gate generates it at sign-in, and it is empty before that.
    pub cookie: String,
    /// A secret that the client generates and presents at sign-in. A program that is not a browser may leave it empty.
    pub key: String,
}

/// The digests that identify a session that is about to be opened.
#[derive(Clone, Copy, Debug)]
pub struct NewSession {
    /// The digest of the session's cookie.
    pub digest: Digest,
    /// The digest of the client's key.
    pub key: Digest,
    /// The client's current session, if any. That session is ended, so that signing out later leaves no session valid.
    pub replaces: Option<Digest>,
}

/// What a person presented in order to sign in. The gate has already verified any signature, and `decide` checks that
/// the proof has not expired, been used or been revoked.
#[derive(Clone, Debug)]
pub enum SignInProof {
    /// An invitation, optionally with a passkey to enrol.
    Invitation {
        digest: Digest,
        passkey: Option<(String, Json)>,
    },
    Passkey {
        person: String,
        challenge: Digest,
        id: String,
        updated: Json,
        /// Whether the passkey adds strong authentication to the client's current session. If so, the passkey must
        /// belong to that session's person.
        is_step_up: bool,
    },
    Oidc(SignedInPerson),
    Token {
        person: String,
        digest: Digest,
    },
}

/// A person's recent use of one-time (TOTP) codes. It keeps a code from being used twice, and limits guessing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TotpUsage {
    /// The time step of the last code that was accepted.
    pub last_step: u64,
    pub recent_failures: Vec<Timestamp>,
}
