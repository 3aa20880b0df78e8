//! Holds the steps that a call goes through, with one step in each file. `Gate::propose` puts the steps in order.

mod check;
mod dispatch;
mod plain_reads;
mod report;
mod restore;
mod resume;
mod rollback;
mod wait;

pub(crate) use self::check::Checker;
pub(crate) use self::dispatch::Dispatcher;
pub(crate) use self::plain_reads::PlainReads;
pub(crate) use self::report::report;
pub use self::resume::Resumer;
pub use self::rollback::{Rollbacks, RunRollback, Undone};
pub use self::wait::{Wait, Waiter};
