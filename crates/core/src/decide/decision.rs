//! Defines what `decide` returns to the store.

use std::sync::Arc;

use super::dispatch::Dispatch;
use super::reply::Reply;
use crate::base::problem::Problem;
use crate::model::action::Action;
use crate::model::event::Event;
use crate::policy::Policy;
use crate::state::records::{RawKey, StoredEntry};

/// Everything that one command changes, and the answer to that command. The store may release the dispatch and the
/// reply only after it has committed all of the changes.
#[derive(Debug)]
#[must_use]
pub struct Decision {
    /// The actions that are new or have changed.
    pub actions: Vec<Action>,
    /// The other records to write. A record whose value is `None` is deleted.
    pub entries: Vec<(RawKey, Option<StoredEntry>)>,
    /// The events to append to the audit record, in order.
    pub events: Vec<Event>,
    /// The policy that is in force from this decision on, if the command published one.
    pub policy: Option<Arc<Policy>>,
    /// The call to send, if any.
    pub dispatch: Option<Dispatch>,
    /// The answer to the command, or the reason why the command was refused.
    pub reply: Result<Reply, Problem>,
}
