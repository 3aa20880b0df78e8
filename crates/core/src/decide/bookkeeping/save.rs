//! Saves a change of an action's status. Every such change goes through this file, so no command can forget to update
//! budgets and workflows or to log an event.

use super::reservations;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::event::EventKind;
use crate::state::record_key;

/// Stores the action, updates the budgets and workflows that its status affects, and logs the event that explains the
/// change. `event` receives the action as it was stored.
pub fn save_action(
    draft: &mut Draft<'_>,
    action: &mut Action,
    event: impl FnOnce(&Action) -> EventKind,
) -> DecideResult<()> {
    reservations::update_for(draft, action)?;
    // A call that was under way when its user was erased falls due for erasure as soon as it has ended.
    let run = &action.call.run;
    if run.user.is_some()
        && !action.is_unsettled()
        && draft.get_or_default(&record_key::run_state(&run.id))?.is_user_erased
    {
        action.erase_at = Some(draft.now);
    }
    draft.put_action(action);
    draft.log_about(action, event(action));
    Ok(())
}
