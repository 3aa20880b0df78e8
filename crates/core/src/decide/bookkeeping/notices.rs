//! Queues the notices that the events of a decision call for. The notices are committed with the decision, and the gate
//! sends them afterwards.

use crate::base::time::Timestamp;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::call::Call;
use crate::model::event::EventKind;
use crate::model::notice::{Notice, NoticeTopic};
use crate::model::status::Status;
use crate::state::record_key;
use crate::state::records::Records;

/// The number of notices that one channel may have queued. A channel that stays unreachable loses its oldest notices.
const MAX_QUEUED: u64 = 10_000;
/// The shortest life of a request that gets a reminder. Nobody could act on the reminder of a shorter one.
const MIN_REMINDED_SECONDS: u32 = 10;

/// Queues a notice on each subscribed channel for every event in the draft that people or hosts should hear about.
pub fn queue_for_events(draft: &mut Draft<'_>) -> DecideResult<()> {
    if draft.policy.channels().is_empty() {
        return Ok(());
    }
    for event in draft.events().to_vec() {
        let Some(stamp) = event.action else { continue };
        let Some(action) = draft.action(stamp.action)? else { continue };
        let Some(topic) = topic_of(&event.kind, stamp.status, &action) else { continue };
        let notice = Notice { topic, action: stamp.action, status: stamp.status, reason: stamp.reason, at: draft.now };
        enqueue_for_subscribers(draft, &notice, &action.call)?;
    }
    Ok(())
}

/// Returns the time at which to repeat a request that begins now, which is halfway through its life. Returns `None` if
/// no channel would hear of it.
pub fn reminder_time(draft: &Draft<'_>, call: &Call, ttl_seconds: u32) -> Option<Timestamp> {
    let is_heard = draft.policy.channels().iter().any(|channel| channel.subscribes_to(NoticeTopic::Reminder, call));
    (is_heard && ttl_seconds >= MIN_REMINDED_SECONDS).then(|| draft.now.plus_seconds(ttl_seconds / 2))
}

/// Queues the reminder of a waiting action, if it is due. The same commit clears the reminder's time, so no other node
/// and no restart queues it again.
pub fn remind_if_due(draft: &mut Draft<'_>, action: &mut Action) -> DecideResult<()> {
    if action.remind_at().is_none_or(|at| draft.now < at) {
        return Ok(());
    }
    if let Some(approval) = &mut action.approval {
        approval.remind_at = None;
    }
    draft.put_action(action);
    let (status, reason) = (action.status, action.reason);
    let notice = Notice { topic: NoticeTopic::Reminder, action: action.id(), status, reason, at: draft.now };
    enqueue_for_subscribers(draft, &notice, &action.call)
}

fn enqueue_for_subscribers(draft: &mut Draft<'_>, notice: &Notice, call: &Call) -> DecideResult<()> {
    for channel in draft.policy.channels().iter().filter(|channel| channel.subscribes_to(notice.topic, call)) {
        enqueue(draft, &channel.id, notice)?;
    }
    Ok(())
}

/// Returns the topic under which an event is announced, or `None` if the event needs no notice. `status` is the
/// action's status at the time of the event.
fn topic_of(event: &EventKind, status: Status, action: &Action) -> Option<NoticeTopic> {
    use EventKind as Kind;
    match event {
        Kind::Proposed { .. } if status == Status::WaitingApproval => Some(NoticeTopic::Waiting),
        Kind::VotesVoided { .. } => Some(NoticeTopic::Waiting),
        Kind::NotTaken { .. } if action.runs_on_approval() && action.waits_for_resume() => Some(NoticeTopic::Decided),
        Kind::Settled if status == Status::Unknown => Some(NoticeTopic::Unknown),
        Kind::Contradicted { .. } => Some(NoticeTopic::Contradicted),
        _ if action.call.undoes.is_some() => None,
        Kind::Voted { .. } if status != Status::WaitingApproval => Some(NoticeTopic::Decided),
        Kind::Settled if action.runs_on_approval() => Some(NoticeTopic::Decided),
        Kind::Expired
        | Kind::Blocked { .. }
        | Kind::Cancelled { .. }
        | Kind::Resolved { .. }
        | Kind::Reconciled
        | Kind::RolledBack { .. } => Some(NoticeTopic::Decided),
        _ => None,
    }
}

/// Adds a notice to the end of the channel's queue, and drops the oldest notice if the queue is full.
pub fn enqueue(draft: &mut Draft<'_>, channel: &str, notice: &Notice) -> DecideResult<()> {
    let mut queue = draft.get_or_default(&record_key::notice_queue(channel))?;
    draft.put(record_key::notice(channel, queue.end), notice);
    queue.end += 1;
    if queue.end - queue.start > MAX_QUEUED {
        draft.delete(record_key::notice(channel, queue.start));
        queue.start += 1;
    }
    draft.put(record_key::notice_queue(channel), &queue);
    Ok(())
}
