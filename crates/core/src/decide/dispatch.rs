//! The decision to send a call.

use std::sync::Arc;

use super::draft::{Draft, Step};
use crate::action::{Action, Call, Lease};
use crate::event::{CheckStamp, EventKind};
use crate::outcome::reason_to_run;
use crate::policy::Tool;
use crate::records;
use crate::status::Status;

/// How long after its decision a call may still be sent.
pub const PERMIT_SECONDS: u32 = 10;
/// Time for the receipt of a call that was sent at the last moment and took its whole timeout.
const RECEIPT_SECONDS: u32 = 5;

/// A call to send, once its decision is committed. Only [`decide`](super::decide) makes one.
#[derive(Debug)]
#[must_use]
pub struct Dispatch {
    call: Arc<Call>,
    tool: Arc<Tool>,
}

impl Dispatch {
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn tool(&self) -> &Tool {
        &self.tool
    }
}

pub(super) fn dispatch(draft: &mut Draft<'_>, action: &mut Action, tool: Arc<Tool>) -> Step<()> {
    let ends_at = draft.now.plus_seconds(PERMIT_SECONDS + tool.timeout_seconds + RECEIPT_SECONDS);
    action.lease = Some(Lease { dispatched_at: draft.now, ends_at });
    (action.status, action.reason) = (Status::Executing, reason_to_run(action));
    if action.call.is_side_effect() && action.call.resource.is_some() {
        draft.update(records::target(&action.call), |target| {
            target.version += 1;
            target.executing.push(action.id());
        })?;
    }
    // An approved action's checks have run a second time, perhaps under other overrides.
    let checks = if action.approval.is_some() { CheckStamp::all(action) } else { Vec::new() };
    draft.save(action, |_| EventKind::Dispatched { checks })?;
    draft.dispatch = Some(Dispatch { call: action.call.clone(), tool });
    Ok(())
}
