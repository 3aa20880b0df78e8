//! Defines notices, which are the messages that tell people and hosts about an action. These types are part of the
//! store's format.
//!
//! A notice is committed in the same transaction as the change that it reports, so a crash cannot lose it. Each channel
//! has its own queue, from which the notices are sent.

use serde::{Deserialize, Serialize};

use crate::base::ids::ActionId;
use crate::base::time::Timestamp;
use crate::base::words::words;
use crate::model::status::{Reason, Status};

/// The number of seconds for which the gate keeps trying to deliver a notice before it gives up.
pub const NOTICE_TTL_SECONDS: u32 = 3 * 24 * 60 * 60;

/// A queued message about one action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub topic: NoticeTopic,
    pub action: ActionId,
    /// The status that the action had when the notice was queued. `reason` is from the same moment.
    pub status: Status,
    pub reason: Reason,
    pub at: Timestamp,
}

impl Notice {
    /// Returns the notice's id. The id is the same on every retry, so that a receiver can recognize a duplicate.
    pub fn id(&self) -> String {
        format!("{}_{}_{}", self.action.with_prefix("msg"), self.status, self.at.millis())
    }

    /// Returns whether the notice is still worth sending, given the action's current `status`. It is not if it is too
    /// old, or if it asks for attention that the action no longer needs.
    pub fn is_still_relevant(&self, status: Status, now: Timestamp) -> bool {
        let is_still_so =
            matches!(self.topic, NoticeTopic::Decided | NoticeTopic::Contradicted) || status == self.status;
        is_still_so && now < self.at.plus_seconds(NOTICE_TTL_SECONDS)
    }
}

words! {
    /// What a notice reports about its action.
    pub enum NoticeTopic {
        /// The action is waiting for a reviewer.
        Waiting = "action.waiting",
        /// The action is still waiting for a reviewer, and half of its time has passed. A webhook gets it as `Waiting`.
        Reminder = "action.reminder",
        /// The action's outcome is unknown.
        Unknown = "action.unknown",
        /// A late outcome from the tool was the opposite of the outcome that a person had stated.
        Contradicted = "action.contradicted",
        /// A person decided the action, or it expired. This topic is for hosts.
        Decided = "action.decided",
    }
}

/// The range of sequence numbers of the notices that one channel has not sent yet.
pub type NoticeQueue = std::ops::Range<u64>;
