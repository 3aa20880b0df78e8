//! Loads what a reviewer needs besides the action itself: what the user asked for, and related earlier actions.

use crate::access::visibility::may_see_call;
use crate::base::ids::RunId;
use crate::base::time::Timestamp;
use crate::model::action::Action;
use crate::model::caller::Caller;
use crate::policy::Policy;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::state::target::Stop;

const MAX_RELATED_ACTIONS: usize = 5;

/// The context that a reviewer's card shows beside an action.
#[derive(Debug, Default)]
pub struct ReviewContext {
    /// The run's task, and the user's latest message since then.
    pub user_messages: Vec<UserMessage>,
    /// The rejected actions on the same resource or, if the call has no resource, with the same arguments.
    pub rejected: Vec<Action>,
    /// The other actions that have the same tool and arguments.
    pub identical: Vec<Action>,
}

/// One message from the run's user.
#[derive(Debug)]
pub struct UserMessage {
    pub text: String,
    /// The time of the message. It is `None` for the run's task, which comes before all other messages.
    pub at: Option<Timestamp>,
}

/// Loads the context of an action. Related actions that the caller may not see are left out.
pub fn load_review_context(
    policy: &Policy,
    caller: &Caller,
    action: &Action,
    records: &dyn Records,
) -> Result<ReviewContext, RecordError> {
    let call = &action.call;
    let target = record_key::target(call).load(records)?.unwrap_or_default();
    let stop = Stop::load_in_force(&record_key::target_stop(call), &call.run.id, records)?;
    let twins = record_key::actions_by_content(call).load(records)?.unwrap_or_default();
    let load = |ids: Vec<_>| {
        let ids = std::collections::BTreeSet::from_iter(ids)
            .into_iter()
            .rev()
            .filter(|id| *id != call.id)
            .take(MAX_RELATED_ACTIONS);
        let actions = ids.filter_map(|id| records.action(id).transpose()).collect::<Result<Vec<_>, _>>()?;
        Ok::<_, RecordError>(Vec::from_iter(
            actions.into_iter().filter(|other| may_see_call(policy, caller, &other.call)),
        ))
    };
    let mut twins = load(
        twins.into_iter().chain(target.last_change.map(|(_, id)| id)).chain(target.unknown.into_keys()).collect(),
    )?;
    let rejected = load(stop.rejected.into_keys().chain(target.rejected.into_keys()).collect())?;
    twins.retain(|twin| {
        twin.call.effect_digest() == call.effect_digest() && rejected.iter().all(|other| other.id() != twin.id())
    });
    Ok(ReviewContext { user_messages: load_user_messages(&call.run.id, 1, records)?, rejected, identical: twins })
}

/// Returns the run's task followed by the user's latest messages, at most `later` of them, oldest first.
pub fn load_user_messages(run: &RunId, later: u64, records: &dyn Records) -> Result<Vec<UserMessage>, RecordError> {
    let last = record_key::run_state(run).load(records)?.unwrap_or_default().inputs;
    let mut words = Vec::new();
    for number in [0].into_iter().chain(last.saturating_sub(later) + 1..=last) {
        let text = record_key::input(run, number).load(records)?.unwrap_or_default().text;
        let at = record_key::input_time(run, number).load(records)?;
        words.extend((!text.is_empty()).then_some(UserMessage { text, at }));
    }
    Ok(words)
}
