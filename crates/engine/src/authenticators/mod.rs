//! Verifies the secrets with which callers prove who they are: bearer tokens, JWTs, TOTP codes and OpenID sign-ins.

mod issuer_keys;
mod jwt;
mod oidc;

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use secrecy::{ExposeSecret, SecretString};
use totp_rs::Totp;
use trainstop_core::access::agents::{agent_from_jwt, is_run_allowed};
use trainstop_core::model::caller::AuthMethod;
use trainstop_core::policy::{Diagnostic, InvalidPolicy, KeyPath, SecretRef};
use trainstop_core::state::epoch::{Epoch, stamp_caller};
use trainstop_core::state::record_key;
use trainstop_core::state::records::{RecordError, Records};
use trainstop_core::{Caller, Command, Digest, Policy, Principal, Problem, ProblemKind, RunId, StrongAuthProof};
use trainstop_store::Store;

use self::issuer_keys::IssuerKeys;
use crate::config::secrets::SecretReader;

pub use self::oidc::OidcPurpose;
pub(crate) use self::oidc::{OidcProvider, PendingOidcSignIn};

/// The prefix of a token that the gate issues to an agent, a host or a person.
pub(crate) const ISSUED_PREFIX: &str = "tst_";
/// The prefix of a run's token.
const RUN_PREFIX: &str = "tsr_";
const MIN_TOKEN_CHARS: usize = 16;
const MIN_TOTP_BYTES: usize = 10;

/// The tokens, TOTP secrets and token issuers that one policy names, loaded and ready to verify callers.
#[derive(Default)]
pub(crate) struct Authenticators {
    /// The holder of each token that the policy names. The key is the token's digest, so that the duration of a lookup
    /// reveals nothing about a token.
    tokens: HashMap<Digest, Principal>,
    /// Each person's TOTP verifier, by the person's name.
    totp: HashMap<String, Totp>,
    /// The OpenID provider through which people sign in, if the policy has one.
    pub provider: Option<OidcProvider>,
    /// The keys that verify agents' JWTs, if the policy accepts JWTs.
    pub issuer_keys: Option<Arc<IssuerKeys>>,
}

impl Authenticators {
    /// Reads and validates the secrets that identify callers. It reports every error, and not only the first.
    pub fn load(secrets: &SecretReader<'_>) -> Result<Self, InvalidPolicy> {
        let mut identities = Self::default();
        let mut errors: Vec<_> = secrets
            .policy
            .tokens()
            .filter_map(|(who, token)| identities.add_token(who, token, secrets).err())
            .collect();
        for (name, person) in secrets.policy.people() {
            errors.extend(
                person.totp_secret.as_ref().and_then(|secret| identities.add_totp(name, secret, secrets).err()),
            );
        }
        match secrets.policy.oidc().map(|oidc| OidcProvider::new(oidc, secrets)).transpose() {
            Ok(provider) => identities.provider = provider,
            Err(error) => errors.push(error),
        }
        match secrets.policy.agent_issuer().map(|issuer| IssuerKeys::new(issuer, secrets.policy)).transpose() {
            Ok(keys) => identities.issuer_keys = keys,
            Err(error) => errors.push(error),
        }
        if errors.is_empty() { Ok(identities) } else { Err(InvalidPolicy(errors)) }
    }

    /// Returns the caller who holds a token from the policy, an issued token or a run's token. Returns `None` if the
    /// token is unknown or no longer valid.
    ///
    /// `epoch` must be read before this function is called, so that a revocation in between is noticed later.
    pub fn authenticate(
        &self,
        token: &str,
        policy: &Policy,
        epoch: &Epoch,
        store: &Store,
        records: &dyn Records,
    ) -> Result<Option<Caller>, RecordError> {
        let digest = Digest::of(token);
        if !token.starts_with(RUN_PREFIX) || self.tokens.contains_key(&digest) {
            // Another node may have loaded a newer policy that replaces this token. A token from the policy is
            // therefore accepted only if the shared store still lists it.
            let is_current = |holder: &Principal| {
                self.auth_method(digest) == AuthMethod::IssuedToken
                    || epoch.policy_tokens.get(holder.name()) == Some(&digest)
            };
            let holder = self.holder(digest, policy, records)?.filter(is_current);
            return Ok(holder.map(|holder| stamp_caller(Caller::from(holder), epoch, self.auth_method(digest))));
        }
        let Some((id, signature)) = parse_run_token(token) else { return Ok(None) };
        let token_state = record_key::run_state(&id).load(records)?.unwrap_or_default().token;
        if !store.is_run_signature(&id, token_state.serial, &signature) {
            return Ok(None);
        }
        let run = record_key::run(&id).load(records)?;
        let run =
            run.filter(|run| is_run_allowed(policy, run) && token_state.is_valid(run, epoch, trainstop_store::now()));
        Ok(run.map(|run| stamp_caller(Caller::Agent(Arc::new(run)), epoch, AuthMethod::IssuedToken)))
    }

    /// Returns whether the token with this digest comes from the policy or was issued by the gate. The token must
    /// already be known to be valid.
    pub fn auth_method(&self, digest: Digest) -> AuthMethod {
        if self.tokens.contains_key(&digest) { AuthMethod::PolicyToken } else { AuthMethod::IssuedToken }
    }

    /// Returns the command that tells the store which tokens the policy names now.
    pub fn sync_tokens_command(&self) -> Command {
        Command::SyncPolicyTokens(
            self.tokens.iter().map(|(digest, holder)| (holder.name().to_owned(), *digest)).collect(),
        )
    }

    /// Validates a JWT with the cached keys, and returns the agent that it identifies. Returns `None` if the token is
    /// not a JWT, or if the policy accepts no JWTs.
    pub fn agent_by_jwt(&self, token: &str, policy: &Policy) -> Option<Result<Caller, Problem>> {
        let (issuer, source) = policy.agent_issuer().zip(self.issuer_keys.as_ref())?;
        let header = jsonwebtoken::decode_header(token).ok()?;
        let can_judge = |keys: &Arc<_>| !source.is_failing() || jwt::key_for(&header, keys).is_some();
        let Some(keys) = source.current().filter(can_judge) else {
            let detail = "The gate cannot get its issuer's keys. Try again shortly; its log has the cause.";
            return Some(Err(ProblemKind::Unavailable.because(detail)));
        };
        let mut validation = jwt::validation_rules(&header, &issuer.issuer, &issuer.audiences);
        // The leeway for clock skew applies only to the start of a token's validity. This setting cancels it for the
        // expiry.
        validation.reject_tokens_expiring_in_less_than = validation.leeway;
        let refused = |why| ProblemKind::Unauthenticated.because(format!("The JWT is not valid: {why}."));
        let claims = jwt::validate(token, &header, &keys, &validation).map_err(refused);
        Some(claims.and_then(|claims| agent_from_jwt(policy, header.typ.as_deref(), &claims)))
    }

    /// Refreshes the issuer's keys if the token is a JWT whose key is not cached. Returns whether the key was missing,
    /// in which case the token is worth validating again.
    pub async fn fetch_key_for(&self, token: &str) -> bool {
        let (Some(source), Ok(header)) = (&self.issuer_keys, jsonwebtoken::decode_header(token)) else { return false };
        let is_missing = source.current().is_none_or(|keys| jwt::key_for(&header, &keys).is_none());
        if is_missing {
            source.refresh().await;
        }
        is_missing
    }

    /// Returns the holder of the token with this digest, whether the policy names the token or the gate issued it.
    pub fn holder(
        &self,
        digest: Digest,
        policy: &Policy,
        records: &dyn Records,
    ) -> Result<Option<Principal>, RecordError> {
        if let Some(principal) = self.tokens.get(&digest) {
            return Ok(Some(principal.clone()));
        }
        Ok(record_key::token(digest)
            .load(records)?
            .filter(|holder| policy.principal(holder.name()).as_ref() == Some(holder)))
    }

    /// Verifies a person's TOTP code. It does not check whether the code has been used before, because the store's
    /// writer does that.
    pub fn verify_totp(&self, person: &str, code: Option<&str>) -> StrongAuthProof {
        let Some(code) = code else { return StrongAuthProof::None };
        let seconds = trainstop_store::now().millis().cast_unsigned() / 1000;
        let step = self.totp.get(person).and_then(|totp| totp.check(&code.replace(' ', ""), seconds));
        step.map_or(StrongAuthProof::WrongCode, |step| StrongAuthProof::Code { step })
    }

    fn add_token(
        &mut self,
        principal: Principal,
        secret: &SecretRef,
        secrets: &SecretReader<'_>,
    ) -> Result<(), Diagnostic> {
        let section = match principal {
            Principal::Agent(_) => "agents",
            Principal::Host(_) => "hosts",
            Principal::Person(_) => "people",
        };
        let key_path = KeyPath::section(section).at(principal.name()).at("token");
        let token = secrets.fetch(secret, &key_path)?;
        let token = token.expose_secret();
        let hint = "make one with `openssl rand -hex 32`, or remove `token` and use `trainstop token create`";
        if token.len() < MIN_TOKEN_CHARS || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = format!("a token must be at least {MIN_TOKEN_CHARS} ASCII characters, with no spaces");
            return Err(secrets.error_at(&key_path, message, hint));
        }
        match self.tokens.insert(Digest::of(token), principal) {
            Some(other) => Err(secrets.error_at(&key_path, format!("{} has the same token", other.name()), hint)),
            None => Ok(()),
        }
    }

    fn add_totp(&mut self, person: &str, secret: &SecretRef, secrets: &SecretReader<'_>) -> Result<(), Diagnostic> {
        let key_path = KeyPath::section("people").at(person).at("totp_secret");
        // Authenticator apps show a TOTP secret in lower case and with spaces, so it is normalized before it is
        // decoded.
        let base32 = secrets.fetch(secret, &key_path)?.expose_secret().replace([' ', '='], "").to_ascii_uppercase();
        let Some(secret) =
            totp_rs::Secret::try_from_base32(base32).ok().filter(|secret| secret.len() >= MIN_TOTP_BYTES)
        else {
            return Err(secrets.error_at(
                &key_path,
                "a TOTP secret is at least 16 characters of base32",
                "make one with `head -c 20 /dev/urandom | base32`",
            ));
        };
        // The builder that complies with the RFC requires 128 bits, but many apps and services issue secrets of 80
        // bits.
        self.totp
            .insert(person.to_owned(), totp_rs::Builder::new().with_secret(secret).with_skew(1).build_noncompliant());
        Ok(())
    }
}

/// Returns `prefix` followed by 256 random bits in hexadecimal.
pub(crate) fn new_secret(prefix: &str) -> SecretString {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 32]>())).into()
}

/// Returns a run's token, which consists of the run's id and a signature. The token therefore need not be stored, and
/// it stays the same until the run's serial number is raised.
pub(crate) fn run_token(run: &RunId, serial: u64, store: &Store) -> SecretString {
    let (id, signature) = (URL_SAFE_NO_PAD.encode(run.as_str()), URL_SAFE_NO_PAD.encode(store.sign_run(run, serial)));
    format!("{RUN_PREFIX}{id}.{signature}").into()
}

/// Splits a run's token into the run's id and the signature. It does not verify the signature.
fn parse_run_token(token: &str) -> Option<(RunId, Vec<u8>)> {
    let (id, signature) = token.strip_prefix(RUN_PREFIX)?.split_once('.')?;
    let id = RunId::hosted(String::from_utf8(URL_SAFE_NO_PAD.decode(id).ok()?).ok()?).ok()?;
    Some((id, URL_SAFE_NO_PAD.decode(signature).ok()?))
}
