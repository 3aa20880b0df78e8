//! Lifting the stop that a rejection left. The rejected action itself never runs.

use super::draft::{Draft, Step};
use super::reviewer::{as_reviewer, authenticate_if_critical, out_of_turn};
use super::{Reply, stops, vote};
use crate::access::Proof;
use crate::event::EventKind;
use crate::ids::ActionId;
use crate::status::Status;

pub(super) fn reopen(draft: &mut Draft<'_>, id: ActionId, person: &str, proof: Proof) -> Step<Reply> {
    as_reviewer(draft, id, person, "reopen", |draft, action| {
        // Whoever could not have voted on the action cannot undo the vote.
        vote::may_vote(draft, person, &action)?;
        if action.status != Status::Rejected {
            return Err(out_of_turn(&action, "Only a rejected one can be reopened."));
        }
        authenticate_if_critical(draft, &action, person, proof)?;
        stops::lift(draft, &action.call)?;
        draft.note(&action, EventKind::Reopened { by: person.to_owned() });
        Ok(action.into())
    })
}
