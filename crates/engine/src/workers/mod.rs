//! Runs the gate's background work. The sweeper runs for as long as the gate does, and starts the other workers.

mod busy_sandboxes;
mod eraser;
mod lapsed_approvals;
mod old_snapshots;
mod outbox;
mod recovery;
mod sweeper;

pub(crate) use self::recovery::recover_open_actions;
pub(crate) use self::sweeper::Sweeper;
