//! Supplies the access token of a stored sign-in, and refreshes it. The store is read for every request, so a sign-in or
//! a sign-out takes effect at once on every node.
//!
//! A server may revoke a sign-in whose refresh token is used twice. So a node refreshes only while it has the lease in
//! the store, and the other nodes wait for the result.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use trainstop_core::decide::SignInChange;
use trainstop_core::model::event::SignInEnd;
use trainstop_core::policy::SignInPer;
use trainstop_core::state::record_key;
use trainstop_core::state::upstream_sign_in::{SignInSlot, SignInTokens, SignInUser, TokenUse, UpstreamSignIn};
use trainstop_core::{Command, Digest, Problem, Reply, Timestamp};
use trainstop_store::{Store, now};

use super::{CredentialError, FETCH_TIMEOUT};
use crate::error::unavailable;
use crate::executor::oauth::{SignInFlow, TokenEndpoint, TokenFailure};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The pauses before each attempt to store a refresh's result. Until it is stored, a new token exists only in memory.
const COMMIT_PAUSES_MS: [u64; 5] = [0, 50, 500, 2000, 5000];

/// The stored sign-ins of one credential at one upstream.
pub(in crate::executor) struct StoredSignIns {
    pub flow: Arc<SignInFlow>,
    pub store: Arc<Store>,
    /// The refreshes in flight. Each goes on after its caller has given up, and must end before the process does.
    pub refreshes: TaskTracker,
}

/// The tokens of one sign-in. A later sign-in in the same slot may be to another account, so it gets another value.
pub(super) struct SignInTokenSource {
    pub stored: Arc<StoredSignIns>,
    pub slot: SignInSlot,
    pub serial: Digest,
    latest: Mutex<SuppliedToken>,
    /// A lock that lets one of this node's calls refresh, or wait for another node, while the rest wait behind it.
    refreshing: tokio::sync::Mutex<()>,
}

/// The access token that was last supplied.
#[derive(Clone, Copy, Default)]
struct SuppliedToken {
    digest: Digest,
    rejected_at: Option<Timestamp>,
}

impl StoredSignIns {
    pub fn load(&self, slot: &SignInSlot) -> Result<UpstreamSignIn, CredentialError> {
        let stored = self.store.get(&record_key::upstream_sign_ins(slot.user.as_ref()));
        let stored = stored.map_err(|error| format!("the store cannot be read: {error}"))?.unwrap_or_default();
        self.flow.target.current(&stored, slot).cloned().ok_or_else(|| self.sign_in_required(slot))
    }

    fn sign_in_required(&self, slot: &SignInSlot) -> CredentialError {
        let (upstream, per) = (&self.flow.target.upstream, self.flow.target.rules.per);
        CredentialError::SignInRequired(match (&slot.user, per) {
            (Some(_), _) => format!(
                "The user is not signed in to {upstream}. Ask them to sign in through this application, then try again."
            ),
            (None, SignInPer::Gate) => {
                format!("The gate is not signed in to {upstream}. An operator must run `trainstop login {upstream}`.")
            }
            (None, SignInPer::User) => {
                format!("To list and pin the tools of {upstream}, an operator must run `trainstop login {upstream}`.")
            }
        })
    }

    /// Refreshes the tokens if this node gets the lease, and stores the result. Returns whether it got the lease.
    async fn refresh(self: Arc<Self>, sign_in: UpstreamSignIn, is_rejected: bool) -> Result<bool, String> {
        let (slot, version, upstream) = (&sign_in.grant.slot, sign_in.version, &self.flow.target.upstream);
        let token = sign_in.tokens.refresh.as_ref().ok_or("it has no refresh token")?;
        let claim = SignInChange::ClaimRefresh { slot: slot.clone(), version };
        if !change_sign_in(&self.store, slot.user.as_ref(), claim).await.map_err(|problem| problem.detail)? {
            return Ok(false);
        }
        let endpoint = TokenEndpoint { policy: &self.flow.policy, grant: &sign_in.grant };
        let settle = |tokens| SignInChange::SettleRefresh { slot: slot.clone(), version, tokens };
        match endpoint.refresh(token).await {
            Ok(tokens) => {
                let tokens = SignInTokens { replace_rejected: is_rejected, ..tokens };
                let is_stored = self.commit(slot, settle(Some(tokens.clone()))).await?;
                if !is_stored && matches!(self.load(slot), Err(CredentialError::SignInRequired(_))) {
                    // The person signed out meanwhile, and the sign-out could revoke only the earlier tokens.
                    drop(endpoint.revoke(&tokens).await);
                }
            }
            Err(TokenFailure::Refused(why)) => {
                tracing::warn!("a sign-in to {upstream} has ended, because it cannot be refreshed: {why}");
                self.flow.forget_client();
                let end = SignInChange::End { slot: slot.clone(), version, cause: SignInEnd::RefreshRefused };
                self.commit(slot, end).await?;
            }
            Err(TokenFailure::Failed(why)) => {
                tracing::warn!("a sign-in to {upstream} could not be refreshed: {why}");
                self.commit(slot, settle(None)).await?;
                return Err(why);
            }
        }
        Ok(true)
    }

    async fn commit(&self, slot: &SignInSlot, change: SignInChange) -> Result<bool, String> {
        for pause in COMMIT_PAUSES_MS {
            sleep(Duration::from_millis(pause)).await;
            if let Ok(is_made) = change_sign_in(&self.store, slot.user.as_ref(), change.clone()).await {
                return Ok(is_made);
            }
        }
        Err("the result of its refresh could not be stored".to_owned())
    }
}

impl SignInTokenSource {
    pub fn new(stored: &Arc<StoredSignIns>, slot: SignInSlot, serial: Digest) -> Self {
        Self { stored: stored.clone(), slot, serial, latest: Mutex::default(), refreshing: Default::default() }
    }

    /// Returns tokens whose access token can be sent, after a refresh if that is due.
    pub async fn fetch(&self) -> Result<SignInTokens, CredentialError> {
        let (mut sign_in, usage) = self.load()?;
        if usage != TokenUse::Send {
            let refreshed = timeout(FETCH_TIMEOUT, self.refreshed(&sign_in)).await;
            match refreshed.unwrap_or_else(|_| Err("its issuer did not answer in time".into())) {
                Ok(refreshed) => sign_in = refreshed,
                Err(CredentialError::Unavailable(_)) if usage == TokenUse::RefreshEarly => {}
                Err(error) => return Err(error),
            }
        }
        let (digest, mut latest) = (Digest::of(sign_in.tokens.access.expose()), self.latest());
        if latest.digest != digest {
            *latest = SuppliedToken { digest, rejected_at: None };
        }
        Ok(sign_in.tokens)
    }

    /// Notes that the upstream answered HTTP 401 to a request with this token. A late answer to an earlier token says
    /// nothing about the present one.
    pub fn note_rejected(&self, token: &str) {
        let mut latest = self.latest();
        if latest.digest == Digest::of(token) {
            latest.rejected_at = Some(now());
        }
    }

    /// Waits until the store has newer tokens than `outdated`, and fetches them itself unless another node does.
    async fn refreshed(&self, outdated: &UpstreamSignIn) -> Result<UpstreamSignIn, CredentialError> {
        let _refreshing = self.refreshing.lock().await;
        loop {
            let (sign_in, usage) = self.load()?;
            if sign_in.version != outdated.version || usage == TokenUse::Send {
                return Ok(sign_in);
            }
            let has_refreshed = match sign_in.lease.filter(|lease| lease.holds_at(now())) {
                Some(lease) if lease.has_failed => return Err("its refresh has just failed".into()),
                Some(_) => false,
                None => {
                    let refresh = self.stored.clone().refresh(sign_in, usage == TokenUse::RefreshRejected);
                    self.stored.refreshes.spawn(refresh).await.map_err(|_| "its refresh was interrupted")??
                }
            };
            if !has_refreshed {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn load(&self) -> Result<(UpstreamSignIn, TokenUse), CredentialError> {
        let (sign_in, SuppliedToken { digest, rejected_at }) = (self.stored.load(&self.slot)?, *self.latest());
        if sign_in.version.serial != self.serial {
            return Err("its sign-in has been replaced by a newer one".into());
        }
        let rejected_at = rejected_at.filter(|_| digest == Digest::of(sign_in.tokens.access.expose()));
        let usage = sign_in.tokens.usage(rejected_at, now());
        if usage == TokenUse::SignInAgain {
            self.stored.flow.forget_client();
            return Err(self.stored.sign_in_required(&self.slot));
        }
        Ok((sign_in, usage))
    }

    fn latest(&self) -> MutexGuard<'_, SuppliedToken> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Commits a change to the sign-ins of a user or of the gate. Returns false if what it was based on has changed.
pub(crate) async fn change_sign_in(
    store: &Store,
    user: Option<&SignInUser>,
    change: SignInChange,
) -> Result<bool, Problem> {
    let command = Command::ChangeUpstreamSignIn { user: user.cloned(), change };
    let committed = store.submit(&store.slot().map_err(unavailable)?, command).await.map_err(unavailable)?;
    Ok(!matches!(committed.reply?, Reply::Stale))
}
