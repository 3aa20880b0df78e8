//! Erases one user, in steps that are each small and safe to repeat.
//!
//! [`begin`] stores the order. Then, for each of the user's runs, the gate sends [`close_run`], has each action erased
//! by the same command that retention uses, and sends [`forget_name`]. [`finish`] deletes the order. The runs that still
//! have the user's name are the work that is left, so no other progress is stored.

use super::{close_run, erase, upstream_sign_in};
use crate::access::erasures::require_may_erase;
use crate::base::ids::RunId;
use crate::base::problem::ProblemKind;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::evidence;
use crate::decide::steps::reviewer::require_unrevoked;
use crate::decide::steps::strong_auth::{ADMIN_SIGN_IN_SECONDS, authenticate};
use crate::model::caller::{SignedInPerson, StrongAuthProof};
use crate::model::event::EventKind;
use crate::model::run::Run;
use crate::state::erasures::{ErasedUser, Erasure};
use crate::state::record_key;
use crate::state::upstream_sign_in::SignInUser;

const MAX_UNFINISHED: usize = 100;

/// Validates an admin's order and stores it. An erasure cannot be undone, so the admin needs strong authentication.
pub fn begin(
    draft: &mut Draft<'_>,
    id: String,
    person: &SignedInPerson,
    proof: StrongAuthProof,
    user: ErasedUser,
) -> DecideResult<Reply> {
    require_unrevoked(draft, person)?;
    require_may_erase(draft.policy, person, &user)?;
    let mut erasures = draft.get_or_default(&record_key::erasures())?;
    if erasures.len() >= MAX_UNFINISHED {
        let detail = format!("{MAX_UNFINISHED} erasures are under way already. Try again when one has finished.");
        return Err(ProblemKind::TooManyRequests.because(detail).into());
    }
    authenticate(draft, person, proof, ADMIN_SIGN_IN_SECONDS)?;
    draft.log(EventKind::ErasureBegun { erasure: id.clone(), tenant: user.tenant.clone(), by: person.name.clone() });
    erasures.push(Erasure { id, user, by: person.name.clone() });
    draft.put(record_key::erasures(), &erasures);
    Ok(Reply::Done)
}

/// Closes one of the user's runs for good, and erases all of it but its actions and the user's name. It does nothing if
/// the erasure has finished, or if the run is not that user's. The reply holds the sign-ins that it deleted.
pub fn close_run(draft: &mut Draft<'_>, erasure: &str, id: &RunId) -> DecideResult<Reply> {
    let erasure = draft.get_or_default(&record_key::erasures())?.into_iter().find(|stored| stored.id == erasure);
    let (Some(Erasure { user, by, .. }), Some(run)) = (erasure, draft.get(&record_key::run(id))?) else {
        return Ok(Reply::Done);
    };
    if !user.owns(&run) {
        return Ok(Reply::Done);
    }
    let sign_ins = upstream_sign_in::erase_all(draft, &SignInUser { tenant: run.tenant.clone(), name: user.name })?;
    close_run::close(draft, run, &by)?;
    draft.update(record_key::run_state(id), |state| state.is_user_erased = true)?;
    evidence::forget_all(draft, id)?;
    let state = draft.get_or_default(&record_key::run_state(id))?;
    erase::erase_words(draft, id, state)?;
    Ok(Reply::ErasedSignIns(sign_ins))
}

/// Removes the user's name from a run that [`close_run`] has closed.
pub fn forget_name(draft: &mut Draft<'_>, id: &RunId) -> DecideResult<Reply> {
    if draft.get_or_default(&record_key::run_state(id))?.is_user_erased
        && let Some(run) = draft.get(&record_key::run(id))?
    {
        draft.put(record_key::run(id), &Run { user: None, ..run });
    }
    Ok(Reply::Done)
}

/// Deletes the order, and with it the user's name.
pub fn finish(draft: &mut Draft<'_>, id: String) -> DecideResult<Reply> {
    if draft.get_or_default(&record_key::erasures())?.iter().any(|erasure| erasure.id == id) {
        draft.update(record_key::erasures(), |erasures| erasures.retain(|erasure| erasure.id != id))?;
        draft.log(EventKind::ErasureFinished { erasure: id });
    }
    Ok(Reply::Done)
}
