//! Signs a host's users in to upstreams, in three steps. The host asks for a link. The user's browser comes back to the
//! gate, which gives it a one-time code. The host then confirms that code for the user who is signed in to it.
//!
//! The gate does not know who opened a link. Without the last step, one user could send their link to another, and so
//! get the use of that other user's account. No token is fetched before that step.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use trainstop_core::access::upstream_sign_ins::{SignInTarget, require_same_user};
use trainstop_core::decide::SignInChange;
use trainstop_core::state::record_key;
use trainstop_core::state::sign_in::CEREMONY_SECONDS;
use trainstop_core::state::upstream_sign_in::{PendingSignIn, SignInUser};
use trainstop_core::{Caller, Digest, Problem, ProblemKind, RunId, Timestamp};
use trainstop_store::now;
use url::Url;

use super::{SignOutReport, failed, sign_out};
use crate::error::unavailable;
use crate::executor::change_sign_in;
use crate::executor::oauth::{self, CallbackQuery, TokenEndpoint, TokenFailure};
use crate::identity::Sealer;
use crate::state::{GateState, new_seed, policy_kept_changing};

/// The purposes for which the two one-time secrets are sealed. Each names its user, so the gate can find their record.
const STATE: &str = "upstream state";
const CONFIRMATION: &str = "upstream confirmation";
const MAX_RETURN_URL_BYTES: usize = 2048;

/// Begins, confirms and ends the sign-ins of hosts' users.
pub struct UserSignIns {
    state: Arc<GateState>,
}

/// The link with which a user signs in.
pub struct SignInLink {
    pub url: Url,
    pub expires_at: Timestamp,
}

/// The way in which a browser that has come back takes its one-time code to the host.
pub enum SignInReturn {
    /// The browser goes to this page of the host, whose query holds the code.
    Redirect(Url),
    /// The user copies the code to the host.
    Code { upstream: String, code: SecretString },
}

impl UserSignIns {
    pub const CALLBACK_PATH: &str = oauth::CALLBACK_PATH;
    pub const DOCUMENT_PATH: &str = oauth::DOCUMENT_PATH;

    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Begins a sign-in for the user of one of the calling host's runs.
    pub async fn begin(
        &self,
        caller: &Caller,
        run: String,
        upstream: &str,
        return_url: Option<&str>,
    ) -> Result<SignInLink, Problem> {
        let (host, id, active) = (caller.as_host()?, RunId::hosted(run)?, self.state.active_policy());
        let return_url = return_url.map(parse_return_url).transpose()?;
        let run = self.state.store.get(&record_key::run(&id)).map_err(unavailable)?;
        let (target, slot) = SignInTarget::for_host(&active.policy, host, run.as_ref(), upstream)?;
        let flow = active.executor.sign_in_flow(&target).ok_or_else(policy_kept_changing)?;
        let redirect_url = Url::parse(&(self.state.base_url() + Self::CALLBACK_PATH));
        let redirect_url =
            redirect_url.map_err(|_| failed(ProblemKind::Unavailable, upstream, "the gate has no address"))?;

        let user = slot.user.clone();
        let begun = flow.begin(slot, redirect_url, &self.new_step(STATE, user.as_ref())?).await;
        let (url, pending) = begun.map_err(|why| failed(ProblemKind::Unavailable, upstream, why))?;
        let expires_at = pending.expires_at;
        let pending = PendingSignIn { return_url, ..pending }.into();
        change_sign_in(&self.state.store, user.as_ref(), SignInChange::Begin { run: id, pending }).await?;
        Ok(SignInLink { url, expires_at })
    }

    /// Takes the authorization server's answer from the browser. Each link's answer is taken once.
    pub async fn receive(&self, query: &CallbackQuery) -> Result<SignInReturn, Problem> {
        let pending = self.pending(STATE, &query.state)?;
        let upstream = pending.grant.upstream.clone();
        let code = match query.code_for(&pending) {
            Ok(code) => Some(code),
            Err(why) => {
                self.use_step(&pending, None).await?;
                return Err(failed(ProblemKind::Forbidden, &upstream, why));
            }
        };
        let confirmation = self.new_step(CONFIRMATION, pending.grant.slot.user.as_ref())?;
        let (step, expires_at) = (Digest::of(confirmation.expose_secret()), now().plus_seconds(CEREMONY_SECONDS));
        self.use_step(&pending, Some(PendingSignIn { step, code, expires_at, ..pending.clone() })).await?;
        let Some(mut url) = pending.return_url else { return Ok(SignInReturn::Code { upstream, code: confirmation }) };
        url.query_pairs_mut().append_pair("code", confirmation.expose_secret());
        Ok(SignInReturn::Redirect(url))
    }

    /// Finishes a sign-in, if it was begun by the calling host for `user`. Returns the upstream's name.
    pub async fn confirm(&self, caller: &Caller, code: &str, user: &SignInUser) -> Result<String, Problem> {
        let host = caller.as_host()?;
        let pending = self.pending(CONFIRMATION, code.trim())?;
        if let Err(problem) = require_same_user(&pending.grant.slot, host, user) {
            return self.use_step(&pending, None).await.and(Err(problem));
        }
        // While the tokens are fetched, the sign-in stays pending under a step that nobody can take. A sign-out or an
        // erasure deletes that step, and the tokens are then revoked instead of stored.
        let (step, expires_at) = (Digest::of(new_seed().salt), now().plus_seconds(CEREMONY_SECONDS));
        self.use_step(&pending, Some(PendingSignIn { step, code: None, expires_at, ..pending.clone() })).await?;

        let state = self.state.clone();
        // Tokens that have been issued must be stored even if the host disconnects, or nobody could revoke them.
        let finishing = async move {
            let (active, grant) = (state.active_policy(), &pending.grant);
            let target = SignInTarget::of(&active.policy, &grant.upstream, &grant.slot.credential);
            let flow = target.filter(|it| it.matches(grant)).and_then(|it| active.executor.sign_in_flow(&it));
            let (flow, code) = flow.zip(pending.code.as_ref()).ok_or_else(no_such_sign_in)?;
            let endpoint = TokenEndpoint { policy: &active.policy, grant };
            let sign_in = endpoint.exchange(&pending, code).await.map_err(|failure| {
                flow.forget_client();
                match failure {
                    TokenFailure::Refused(why) => failed(ProblemKind::Forbidden, &grant.upstream, why),
                    TokenFailure::Failed(why) => failed(ProblemKind::Unavailable, &grant.upstream, why),
                }
            })?;
            let tokens = sign_in.tokens.clone();
            let finish = SignInChange::Finish { step: Some(step), sign_in: sign_in.into() };
            if change_sign_in(&state.store, grant.slot.user.as_ref(), finish).await? {
                return Ok(grant.upstream.clone());
            }
            if let Err(why) = endpoint.revoke(&tokens).await {
                tracing::warn!("a user's tokens for {} were discarded, but not revoked: {why}", grant.upstream);
            }
            Err(failed(ProblemKind::NotFound, &grant.upstream, "its user was signed out or erased meanwhile"))
        };
        self.state.run_to_completion(finishing).await
    }

    /// Signs one of the calling host's users out of an upstream.
    pub async fn end(&self, caller: &Caller, upstream: String, user: SignInUser) -> Result<SignOutReport, Problem> {
        let (host, state) = (caller.as_host()?.to_owned(), self.state.clone());
        let ending = async move {
            let (policy, tenant) = (state.policy(), user.tenant.as_deref());
            let report = sign_out(&state.store, &policy, &upstream, Some((&host, &user)), tenant).await?;
            if !report.was_signed_in {
                SignInTarget::find(&policy, &upstream, tenant)?;
            }
            if let Some(why) = &report.not_revoked {
                tracing::warn!("a user's tokens for {upstream} were erased, but not revoked: {why}");
            }
            Ok(report)
        };
        self.state.run_to_completion(ending).await
    }

    /// Returns the gate's client ID metadata document, which only a gate with an https `public_url` has.
    pub fn client_document(&self) -> Option<Value> {
        oauth::client_document(&self.state.policy())
    }

    fn new_step(&self, purpose: &str, user: Option<&SignInUser>) -> Result<SecretString, Problem> {
        Ok(Sealer::new(&self.state).seal_state(purpose, &user)?.into())
    }

    fn pending(&self, purpose: &str, secret: &str) -> Result<PendingSignIn, Problem> {
        let user: SignInUser = Sealer::new(&self.state).unseal_state(purpose, secret).map_err(|_| no_such_sign_in())?;
        let stored = self.state.store.get(&record_key::upstream_sign_ins(Some(&user))).map_err(unavailable)?;
        let step = Digest::of(secret);
        stored.unwrap_or_default().pending.into_iter().find(|pending| pending.step == step).ok_or_else(no_such_sign_in)
    }

    async fn use_step(&self, pending: &PendingSignIn, next: Option<PendingSignIn>) -> Result<(), Problem> {
        let change = SignInChange::UseStep { step: pending.step, next: next.map(Box::new) };
        let is_used = change_sign_in(&self.state.store, pending.grant.slot.user.as_ref(), change).await?;
        if is_used { Ok(()) } else { Err(no_such_sign_in()) }
    }
}

fn parse_return_url(text: &str) -> Result<Url, Problem> {
    let is_safe =
        |url: &Url| url.scheme() == "https" || url.scheme() == "http" && trainstop_core::policy::is_loopback(url);
    Url::parse(text).ok().filter(|url| text.len() <= MAX_RETURN_URL_BYTES && is_safe(url)).ok_or_else(|| {
        ProblemKind::InvalidRequest.because(format!(
            "`return_url` must be an https URL, or an http URL on loopback, of at most {MAX_RETURN_URL_BYTES} bytes."
        ))
    })
}

fn no_such_sign_in() -> Problem {
    ProblemKind::NotFound
        .because("That sign-in has been used, has expired, or was not begun at this gate. Ask for a new link.")
}
