//! Closes a run at the request of its host or of an admin.

use crate::access::roles::{require_admin, serves_tenant};
use crate::base::problem::ProblemKind;
use crate::decide::bookkeeping::reservations;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::{deadline, evidence, pending, remembered, reviewer, unreported};
use crate::model::caller::Caller;
use crate::model::event::EventKind;
use crate::model::run::Run;
use crate::state::record_key;
use crate::state::selector::find_run_by_id;

/// Ends the run's token and cancels the run's pending actions. A standing run cannot end, so its evidence, stops,
/// budgets and workflows are reset instead.
pub fn close_run(draft: &mut Draft<'_>, id: &str, closer: &Caller) -> DecideResult<Reply> {
    let run = find_closable_run(draft, id, closer)?;
    close(draft, run, closer.name())
}

/// Closes a run for someone who has been authorized already. `by` is their name.
pub fn close(draft: &mut Draft<'_>, run: Run, by: &str) -> DecideResult<Reply> {
    if draft.get_or_default(&record_key::run_state(&run.id))?.token.is_closed {
        return Ok(Reply::Done);
    }
    deadline::for_each_pending(draft, &run.id, |draft, mut action| {
        pending::cancel_action(draft, &mut action, by, Some("Its run was closed."))
    })?;
    unreported::close_unreported(draft, &run.id, 0)?;
    remembered::end_with_run(draft, &run.id, by)?;
    if run.is_standing() {
        evidence::forget_all(draft, &run.id)?;
        reservations::reset_run(draft, &run.id)?;
    }
    let now = draft.now;
    draft.update(record_key::run_state(&run.id), |state| {
        state.closed_at = Some(now);
        if run.is_standing() {
            *state.restarts.get_or_insert(0) += 1;
        } else {
            state.token.is_closed = true;
        }
    })?;
    draft.log(EventKind::RunClosed { run: run.id, by: by.to_owned() });
    Ok(Reply::Done)
}

/// Returns the run if `closer` is its host, or an admin for its tenant. A run that belongs to someone else gets the
/// same refusal as a run that does not exist.
fn find_closable_run(draft: &Draft<'_>, id: &str, closer: &Caller) -> DecideResult<Run> {
    let run = find_run_by_id(draft.policy, id, draft)?;
    let unknown = || ProblemKind::NotFound.because("There is no such run, or it is not yours to close.");
    match closer {
        Caller::Host(host) => Ok(run.filter(|run| run.host.as_ref() == Some(host)).ok_or_else(unknown)?),
        Caller::Agent(_) | Caller::Person(_) => {
            require_admin(draft.policy, closer)?;
            let person = closer.as_person()?;
            reviewer::require_unrevoked(draft, person)?;
            Ok(run.filter(|run| serves_tenant(draft.policy, person, run.tenant.as_deref())).ok_or_else(unknown)?)
        }
    }
}
