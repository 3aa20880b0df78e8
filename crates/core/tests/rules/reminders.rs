//! Tests the reminder of a request that nobody has answered.

use trainstop_core::model::approval::Choice;
use trainstop_core::model::notice::NoticeTopic;
use trainstop_core::state::record_key;
use trainstop_core::{ActionId, Command};

use crate::rig::*;

const CHANNEL: &str = "notify: [{ desktop: true }]";

/// Returns a rig with a channel, and a request that lasts 600 seconds.
fn waiting() -> (Rig, ActionId) {
    let mut rig = Rig::with_tools(CHANNEL);
    let run = rig.run();
    let action = id(&rig.call(&run, "send", hello()));
    (rig, action)
}

/// Lets time pass, sweeps the action, and returns the number of reminders that the channel has been given so far.
fn reminders_after(rig: &mut Rig, action: ActionId, seconds: u32) -> usize {
    rig.wait(seconds);
    rig.answer(Command::Sweep(action)).unwrap();
    let (rig, channel) = (&*rig, &rig.policy.channels()[0].id);
    let queue = record_key::notice_queue(channel).load(rig).unwrap().unwrap();
    let notices = queue.map(|number| record_key::notice(channel, number).load(rig).unwrap().unwrap());
    notices.filter(|notice| notice.topic == NoticeTopic::Reminder).count()
}

#[test]
fn a_request_is_repeated_once_halfway_through_its_life() {
    let (mut rig, action) = waiting();
    assert_eq!(rig.actions[&action].due_at(), Some(rig.now.plus_seconds(300)));
    assert_eq!([299, 1, 0, 100].map(|seconds| reminders_after(&mut rig, action, seconds)), [0, 1, 1, 1]);
    assert_eq!(rig.actions[&action].due_at(), Some(rig.now.plus_seconds(200)));
    assert_eq!(rig.status_of(action), HELD);
}

#[test]
fn a_request_that_has_been_decided_voided_or_has_expired_is_not_repeated() {
    let endings: [fn(&mut Rig, ActionId); 5] = [
        |rig, action| drop(rig.vote(action, "ann", Choice::Approve).unwrap()),
        |rig, action| drop(rig.vote(action, "ann", Choice::Reject).unwrap()),
        |rig, action| drop(rig.cancel(action).unwrap()),
        |rig, _| rig.reload(&(edited("ttl_seconds: 600", "ttl_seconds: 601") + CHANNEL)),
        |rig, _| rig.wait(300),
    ];
    for (index, end) in endings.into_iter().enumerate() {
        let (mut rig, action) = waiting();
        end(&mut rig, action);
        assert_eq!(reminders_after(&mut rig, action, 300), 0, "{index}");
    }
}

#[test]
fn a_request_that_no_channel_hears_of_is_due_only_when_it_expires() {
    let mut rig = Rig::new();
    let run = rig.run();
    let action = rig.call(&run, "send", hello()).unwrap().action;
    assert_eq!(action.due_at(), Some(rig.now.plus_seconds(600)));
}
