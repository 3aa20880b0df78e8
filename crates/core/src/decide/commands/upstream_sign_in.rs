//! Stores the steps of a sign-in to an upstream, lets one node at a time refresh its tokens, and ends it.

use crate::base::digest::Digest;
use crate::base::ids::RunId;
use crate::base::problem::ProblemKind;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::run;
use crate::model::event::{EventKind, SignInEnd};
use crate::state::record_key;
use crate::state::upstream_sign_in::{
    PendingSignIn, REFRESH_LEASE_SECONDS, RefreshLease, SignInSlot, SignInTokens, SignInUser, SignInVersion,
    UpstreamSignIn, UpstreamSignIns,
};

/// The most sign-ins of one user, or of the gate. A further one replaces the oldest.
const MAX_FINISHED: usize = 100;
/// The most sign-ins that one user may have begun. A further one replaces the oldest.
const MAX_PENDING: usize = 10;
const PAUSE_AFTER_FAILURE_SECONDS: u32 = 1;

/// A change to the sign-ins of one user, or of the gate. The reply is [`Reply::Stale`] if the step or the version that
/// the change names is no longer stored.
#[derive(Clone, Debug)]
pub enum SignInChange {
    /// Stores a sign-in that a host has begun for the user of this run.
    Begin { run: RunId, pending: Box<PendingSignIn> },
    /// Uses up one step of a pending sign-in, and stores the next step if there is one.
    UseStep { step: Digest, next: Option<Box<PendingSignIn>> },
    /// Stores a finished sign-in, in place of any that was in its slot. It uses up `step`, so a sign-out or an erasure
    /// that came while the tokens were being fetched makes it stale. The gate's own sign-in has no stored steps.
    Finish { step: Option<Digest>, sign_in: Box<UpstreamSignIn> },
    /// Takes the lease for a refresh. The reply is also stale if another node has the lease.
    ClaimRefresh { slot: SignInSlot, version: SignInVersion },
    /// Stores the tokens from a refresh, or notes that it failed.
    SettleRefresh { slot: SignInSlot, version: SignInVersion, tokens: Option<SignInTokens> },
    /// Erases a sign-in.
    End { slot: SignInSlot, version: SignInVersion, cause: SignInEnd },
}

pub fn change(draft: &mut Draft<'_>, user: Option<&SignInUser>, change: SignInChange) -> DecideResult<Reply> {
    let mut stored = draft.get_or_default(&record_key::upstream_sign_ins(user))?;
    stored.pending.retain(|pending| draft.now < pending.expires_at);
    if let SignInChange::Begin { run: id, .. } = &change {
        let no_run = || ProblemKind::NotFound.because("This host has no such run.");
        let run = draft.get(&record_key::run(id))?.ok_or_else(no_run)?;
        run::require_usable(draft, &run)?;
    }
    let reply = apply(draft, &mut stored, change).map_or(Reply::Stale, |()| Reply::Done);
    draft.update(record_key::upstream_sign_ins(user), |record| *record = stored)?;
    Ok(reply)
}

/// Deletes all of a user's sign-ins, finished or not. Returns the finished ones, whose tokens must be revoked.
pub fn erase_all(draft: &mut Draft<'_>, user: &SignInUser) -> DecideResult<Vec<UpstreamSignIn>> {
    let Some(stored) = draft.get(&record_key::upstream_sign_ins(Some(user)))? else { return Ok(Vec::new()) };
    for UpstreamSignIn { grant, .. } in &stored.finished {
        let (upstream, tenant, host) = (grant.upstream.clone(), user.tenant.clone(), grant.slot.host.clone());
        draft.log(EventKind::UpstreamSignedOut { upstream, tenant, host, cause: SignInEnd::Erased });
    }
    draft.delete(record_key::upstream_sign_ins(Some(user)));
    Ok(stored.finished)
}

/// Makes the change, or returns `None` if it is stale.
fn apply(draft: &mut Draft<'_>, stored: &mut UpstreamSignIns, change: SignInChange) -> Option<()> {
    match change {
        SignInChange::Begin { pending, .. } => push_bounded(&mut stored.pending, *pending, MAX_PENDING),
        SignInChange::UseStep { step, next } => {
            use_step(stored, step)?;
            stored.pending.extend(next.map(|next| *next));
        }
        SignInChange::Finish { step, sign_in } => {
            step.map_or(Some(()), |step| use_step(stored, step))?;
            let (upstream, slot) = (sign_in.grant.upstream.clone(), &sign_in.grant.slot);
            draft.log(EventKind::UpstreamSignedIn { upstream, host: slot.host.clone(), tenant: tenant_of(slot) });
            stored.finished.retain(|earlier| earlier.grant.slot != *slot);
            push_bounded(&mut stored.finished, *sign_in, MAX_FINISHED);
        }
        SignInChange::ClaimRefresh { slot, version } => {
            let sign_in = find(stored, &slot, version)?;
            if sign_in.lease.is_some_and(|lease| lease.holds_at(draft.now)) {
                return None;
            }
            let until = draft.now.plus_seconds(REFRESH_LEASE_SECONDS);
            sign_in.lease = Some(RefreshLease { until, has_failed: false });
        }
        SignInChange::SettleRefresh { slot, version, tokens: None } => {
            let until = draft.now.plus_seconds(PAUSE_AFTER_FAILURE_SECONDS);
            find(stored, &slot, version)?.lease = Some(RefreshLease { until, has_failed: true });
        }
        SignInChange::SettleRefresh { slot, version, tokens: Some(tokens) } => {
            let sign_in = find(stored, &slot, version)?;
            // A server that does not rotate its refresh tokens leaves the token out of its answer.
            let refresh = tokens.refresh.or(sign_in.tokens.refresh.take());
            sign_in.tokens = SignInTokens { refresh, ..tokens };
            sign_in.version.refreshes += 1;
            sign_in.lease = None;
        }
        SignInChange::End { slot, version, cause } => {
            let upstream = find(stored, &slot, version)?.grant.upstream.clone();
            stored.finished.retain(|sign_in| sign_in.grant.slot != slot);
            draft.log(EventKind::UpstreamSignedOut { upstream, tenant: tenant_of(&slot), host: slot.host, cause });
        }
    }
    Some(())
}

fn use_step(stored: &mut UpstreamSignIns, step: Digest) -> Option<()> {
    let index = stored.pending.iter().position(|pending| pending.step == step)?;
    stored.pending.remove(index);
    Some(())
}

fn find<'a>(
    stored: &'a mut UpstreamSignIns,
    slot: &SignInSlot,
    version: SignInVersion,
) -> Option<&'a mut UpstreamSignIn> {
    stored.finished.iter_mut().find(|sign_in| sign_in.grant.slot == *slot && sign_in.version == version)
}

fn tenant_of(slot: &SignInSlot) -> Option<String> {
    slot.user.as_ref()?.tenant.clone()
}

fn push_bounded<T>(list: &mut Vec<T>, item: T, max: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(max));
}
