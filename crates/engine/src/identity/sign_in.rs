//! Manages people's sessions on the web pages, and signs people in with an invitation, a token or OpenID Connect.
//! Signing in with a passkey is in `passkeys.rs`.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use trainstop_core::access::oidc::member_from_oidc_claims;
use trainstop_core::access::sessions::{find_session, invited_person};
use trainstop_core::state::record_key;
use trainstop_core::state::sign_in::{NewSession, Session, SessionSecrets, SignInProof};
use trainstop_core::{Caller, Command, Digest, Problem, ProblemKind};
use trainstop_store::now;
use url::Url;

use super::Callers;
use super::sealer::{Sealer, sign_in_expired};
use crate::authenticators::{OidcProvider, OidcPurpose, PendingOidcSignIn, new_secret};
use crate::error::unavailable;
use crate::state::GateState;

/// The purpose under which the state of an OpenID sign-in is sealed.
const OIDC_PURPOSE: &str = "OpenID trip";

/// Opens, finds and ends people's sessions on the pages.
pub struct SignIn {
    state: Arc<GateState>,
}

/// Where a person goes when they come back from the OpenID provider.
pub struct OidcReturn {
    /// The page at which the sign-in began.
    pub back: String,
    /// Whether the provider was asked to authenticate the person again, and did not. Asking again would not help.
    pub has_step_up_failed: bool,
}

impl SignIn {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Returns the session that a browser's cookie and key identify, if the session is valid under the current policy.
    pub fn session(&self, held: &SessionSecrets) -> Result<Option<Session>, Problem> {
        Ok(self.session_of_cookie(&held.cookie)?.filter(|session| session.key == Some(Digest::of(&held.key))))
    }

    /// Returns whether a cookie belongs to a session. The cookie alone gives no access, because a request also needs
    /// the session's key.
    pub fn is_session_cookie(&self, cookie: &str) -> Result<bool, Problem> {
        Ok(self.session_of_cookie(cookie)?.is_some())
    }

    /// Returns an id that distinguishes this gate from any other gate under the same host name. The id is not secret,
    /// and is the same on every node.
    pub fn site_id(&self) -> Digest {
        Digest::of_parts(["site", &self.state.base_url(), &self.state.grants.jwks().to_string()])
    }

    /// Returns the session that has this cookie. A session that was opened with a token is valid only while the token
    /// is.
    fn session_of_cookie(&self, cookie: &str) -> Result<Option<Session>, Problem> {
        let (active, store) = (self.state.active_policy(), &self.state.store);
        let session = store
            .look_up(|records| find_session(&active.policy, Digest::of(cookie), records, now()))
            .map_err(unavailable)?;
        let Some((session, token)) = session.as_ref().and_then(|session| Some((session, session.token?))) else {
            return Ok(session);
        };
        let holder = store
            .look_up(|records| active.authenticators.holder(token, &active.policy, records))
            .map_err(unavailable)?;
        Ok(holder.filter(|holder| holder.name() == session.member.name).map(|_| session.clone()))
    }

    /// Returns the name of the person whom an invitation is for, if the invitation is still valid. This does not use up
    /// the invitation.
    pub fn invitee(&self, invitation: &str) -> Result<Option<String>, Problem> {
        self.state
            .store
            .look_up(|records| invited_person(&self.state.policy(), Digest::of(invitation), records, now()))
            .map_err(unavailable)
    }

    /// Returns whether an unexpired invitation is for someone whom the policy in force does not list. `trainstop invite`
    /// reads the policy's file, which the gate may not have reloaded yet.
    pub fn is_invitee_unlisted(&self, invitation: &str) -> Result<bool, Problem> {
        let stored = self.state.store.get(&record_key::invitation(Digest::of(invitation))).map_err(unavailable)?;
        Ok(stored.is_some_and(|it| now() < it.expires_at && self.state.policy().person(&it.person).is_none()))
    }

    /// Signs a person in with an invitation. Returns the cookie of a new session, which replaces any session in `held`.
    pub async fn by_invitation(&self, held: &SessionSecrets, invitation: &str) -> Result<SecretString, Problem> {
        self.open_session(held, SignInProof::Invitation { digest: Digest::of(invitation), passkey: None }).await
    }

    /// Signs a person in with their token. Returns the cookie of a new session, which replaces any session in `held`.
    pub async fn by_token(&self, held: &SessionSecrets, token: &str) -> Result<SecretString, Problem> {
        let Caller::Person(person) = Callers::new(&self.state).authenticate(token)? else {
            return Err(
                ProblemKind::Unauthenticated.because("That is an agent's or a host's token, and not a person's.")
            );
        };
        self.open_session(held, SignInProof::Token { person: person.name, digest: Digest::of(token) }).await
    }

    /// Returns whether the policy has an OpenID provider that may be able to authenticate a person again.
    pub fn offers_oidc_step_up(&self) -> bool {
        self.state.policy().oidc().is_some_and(|oidc| OidcProvider::may_support_step_up(&oidc.issuer))
    }

    /// Begins an OpenID sign-in. Returns the provider's URL to redirect the browser to, and the encrypted state that
    /// the browser must bring back to the path `callback`.
    pub async fn begin_oidc(
        &self,
        callback: &str,
        back: String,
        purpose: OidcPurpose,
    ) -> Result<(Url, String), Problem> {
        let active = self.state.active_policy();
        let (oidc, provider) =
            active.policy.oidc().zip(active.authenticators.provider.as_ref()).ok_or_else(no_provider)?;
        let (url, pending) =
            provider.begin(oidc, self.state.base_url() + callback, back, purpose).await.map_err(provider_failed)?;
        Ok((url, Sealer::new(&self.state).seal_state(OIDC_PURPOSE, &pending)?))
    }

    /// Finishes an OpenID sign-in. `carried` is the encrypted state from [`Self::begin_oidc`], and `state` and `code`
    /// come from the provider. Returns the new session's cookie, and the page to which the person returns.
    pub async fn finish_oidc(
        &self,
        held: &SessionSecrets,
        carried: &str,
        state: &str,
        code: &str,
    ) -> Result<(SecretString, OidcReturn), Problem> {
        let active = self.state.active_policy();
        let (oidc, provider) =
            active.policy.oidc().zip(active.authenticators.provider.as_ref()).ok_or_else(no_provider)?;
        let pending = self.pending_oidc(carried, state)?;
        let claims = provider.finish(oidc, &pending, code).await.map_err(provider_failed)?;
        Ok((
            self.open_session(held, SignInProof::Oidc(member_from_oidc_claims(&active.policy, &claims)?)).await?,
            OidcReturn { has_step_up_failed: pending.is_step_up_ignored(&claims), back: pending.back },
        ))
    }

    /// Ends an OpenID sign-in that the provider answered with the code `error`. Fails if this browser did not begin the
    /// sign-in, so that a link from anyone else cannot make the gate show their words as the provider's.
    pub fn end_refused_oidc(&self, carried: &str, state: &str, error: &str) -> Result<OidcReturn, Problem> {
        let pending = self.pending_oidc(carried, state)?;
        // `access_denied` usually means that the person cancelled, and they may want to try again.
        let has_step_up_failed = pending.step_up_at.is_some() && error != "access_denied";
        Ok(OidcReturn { back: pending.back, has_step_up_failed })
    }

    /// Returns the page at which an OpenID sign-in began, if this browser began it.
    pub fn oidc_start_page(&self, carried: &str, state: &str) -> Option<String> {
        self.pending_oidc(carried, state).ok().map(|pending| pending.back)
    }

    fn pending_oidc(&self, carried: &str, state: &str) -> Result<PendingOidcSignIn, Problem> {
        Some(Sealer::new(&self.state).unseal_state::<PendingOidcSignIn>(OIDC_PURPOSE, carried)?)
            .filter(|pending| Digest::of(&pending.state) == Digest::of(state))
            .ok_or_else(sign_in_expired)
    }

    pub async fn sign_out(&self, cookie: &str) -> Result<(), Problem> {
        self.state.submit(Command::SignOut(Digest::of(cookie))).await.map(drop)
    }

    /// Commits a new session, which replaces any session in `held`, and returns the new session's cookie.
    pub(super) async fn open_session(
        &self,
        held: &SessionSecrets,
        proof: SignInProof,
    ) -> Result<SecretString, Problem> {
        let cookie = new_secret("");
        let new = NewSession {
            digest: Digest::of(cookie.expose_secret()),
            key: Digest::of(&held.key),
            replaces: self.session(held)?.map(|_| Digest::of(&held.cookie)),
        };
        self.state.submit(Command::SignIn(new, proof)).await?;
        Ok(cookie)
    }
}

fn no_provider() -> Problem {
    ProblemKind::NotFound.because("This gate has no OpenID provider.")
}

fn provider_failed(why: String) -> Problem {
    tracing::warn!("a sign-in failed at the OpenID provider: {why}");
    ProblemKind::Unavailable.because("Signing in through the provider failed. Try again; the gate's log has the cause.")
}
