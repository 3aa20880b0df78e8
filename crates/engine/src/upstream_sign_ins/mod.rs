//! Signs people in to upstreams, and out again. A host does this for its users through the running gate (`users`), and
//! an operator does it for the gate from the command line (`login`).

pub mod login;
mod users;

use std::sync::Arc;

use trainstop_core::access::upstream_sign_ins::is_ended_by_sign_out;
use trainstop_core::decide::SignInChange;
use trainstop_core::model::event::SignInEnd;
use trainstop_core::state::record_key;
use trainstop_core::state::upstream_sign_in::{SignInGrant, SignInUser};
use trainstop_core::{Policy, Problem, ProblemKind};
use trainstop_store::Store;

pub use self::users::{SignInLink, SignInReturn, UserSignIns};
use crate::error::unavailable;
use crate::executor::change_sign_in;
use crate::executor::oauth::TokenEndpoint;

/// The number of times that a sign-out reads the tokens, which a refresh can replace before they are erased.
const MAX_SIGN_OUT_TRIES: usize = 5;

/// What a sign-out did.
#[derive(Debug, Default)]
pub struct SignOutReport {
    pub was_signed_in: bool,
    /// The reason why the erased tokens may still be valid at their server, if they may be.
    pub not_revoked: Option<String>,
}

/// Erases the tokens and the unfinished sign-ins of a host's user, or of the gate, and then asks for the tokens to be
/// revoked.
async fn sign_out(
    store: &Store,
    policy: &Arc<Policy>,
    upstream: &str,
    of: Option<(&str, &SignInUser)>,
    tenant: Option<&str>,
) -> Result<SignOutReport, Problem> {
    let ((host, user), mut report) = (of.unzip(), SignOutReport::default());
    let is_ended = |grant: &SignInGrant| is_ended_by_sign_out(policy, grant, upstream, host, tenant);
    for _ in 0..MAX_SIGN_OUT_TRIES {
        let mut stored = store.get(&record_key::upstream_sign_ins(user)).map_err(unavailable)?.unwrap_or_default();
        stored.pending.retain(|pending| is_ended(&pending.grant));
        stored.finished.retain(|sign_in| is_ended(&sign_in.grant));
        if stored.pending.is_empty() && stored.finished.is_empty() {
            return Ok(report);
        }
        for pending in stored.pending {
            change_sign_in(store, user, SignInChange::UseStep { step: pending.step, next: None }).await?;
        }
        for sign_in in stored.finished {
            let (slot, version) = (sign_in.grant.slot.clone(), sign_in.version);
            if change_sign_in(store, user, SignInChange::End { slot, version, cause: SignInEnd::SignedOut }).await? {
                let revoked = TokenEndpoint { policy, grant: &sign_in.grant }.revoke(&sign_in.tokens).await;
                report.was_signed_in = true;
                report.not_revoked = revoked.err().or(report.not_revoked);
            }
        }
    }
    Err(ProblemKind::Unavailable.because("The sign-in kept changing. Sign out again."))
}

fn failed(kind: ProblemKind, upstream: &str, why: impl std::fmt::Display) -> Problem {
    kind.because(format!("The sign-in to {upstream} failed: {why}."))
}
