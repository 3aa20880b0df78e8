//! Records a reviewer's later judgement of whether a denied, sampled or observed action was legitimate.

use crate::base::ids::ActionId;
use crate::decide::bookkeeping::tally;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::reviewer::{as_reviewer, wrong_status};
use crate::model::caller::SignedInPerson;
use crate::model::event::EventKind;

/// Labels the action. A label can be changed later, and the statistics count only the latest label.
pub fn label(draft: &mut Draft<'_>, id: ActionId, person: &SignedInPerson, is_legitimate: bool) -> DecideResult<Reply> {
    as_reviewer(draft, id, person, "label", |draft, mut action| {
        if !action.can_be_labelled() {
            return Err(wrong_status(&action, "Only a denied, sampled or observed action can be labelled."));
        }
        if action.is_legitimate != Some(is_legitimate) {
            tally::set_legitimacy(draft, &mut action, Some(is_legitimate))?;
            tally::remove_sample(draft, &action)?;
            draft.log_about(&action, EventKind::Labelled { by: person.name.clone(), legitimate: is_legitimate });
        }
        Ok(action.into())
    })
}
