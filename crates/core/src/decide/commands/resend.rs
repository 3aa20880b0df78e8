//! Sends a call again after an unclear outcome. This is allowed only for a tool whose upstream deduplicates requests.

use std::sync::Arc;

use crate::base::ids::ActionId;
use crate::decide::bookkeeping::save::save_action;
use crate::decide::dispatch::{Dispatch, PERMIT_SECONDS, RESEND_PAUSES_MS};
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::{deadline, send};
use crate::model::action::Lease;
use crate::model::event::EventKind;
use crate::model::status::Status;
use crate::policy::Tool;
use crate::state::halts::is_halted;

/// Dispatches the call again if the upstream will still remember the first request when the new one arrives, and the call
/// has not been halted. Otherwise the reply is `Done` and nothing is sent.
pub fn resend(draft: &mut Draft<'_>, id: ActionId) -> DecideResult<Reply> {
    let mut action = deadline::load_current(draft, id)?;
    if is_halted(&action.call, draft)? {
        return Ok(Reply::Done);
    }
    let tool = draft.policy.tool(&action.call.tool).filter(|tool| Some(tool.digest) == action.call.policy);
    let may_resend = |(tool, lease): &(&Arc<Tool>, Lease)| {
        let remembered_until = lease.dispatched_at.plus_seconds(tool.deduplicates_for_seconds.unwrap_or(0));
        action.status == Status::Executing
            && lease.resends < RESEND_PAUSES_MS.len()
            && (lease.dispatched_at..remembered_until).contains(&draft.now.plus_seconds(PERMIT_SECONDS))
    };
    let Some((tool, lease)) = tool.zip(action.lease).filter(may_resend) else { return Ok(Reply::Done) };
    let resends = lease.resends + 1;
    action.lease = Some(Lease { ends_at: send::lease_end(draft, tool), resends, ..lease });
    save_action(draft, &mut action, |_| EventKind::Resent)?;
    draft.dispatch = Some(Dispatch::new(&action, tool.clone(), resends));
    Ok(action.into())
}
