//! What is stored about the thing that a side effect acts on, and the stops that keep a run away from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::ids::{ActionId, RunId};
use crate::base::time::Timestamp;
use crate::model::action::ResourceChange;
use crate::state::record_key::run_state;
use crate::state::records::{RecordError, RecordKey, Records};

/// The stored state of a target, which is the thing that a side effect acts on. The target is the call's resource or,
/// if the call names no resource, its exact tool and arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetState {
    /// A number that rises at each dispatch and each outcome. If it changes while the gate reads the resource for a
    /// check, the read is out of date.
    pub version: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub executing: Vec<ActionId>,
    /// The most recently dispatched action that is known to have run on the target, with the time of its dispatch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_change: Option<ResourceChange>,
    /// The time of the latest dispatch. It is moved slightly forward if necessary, so that each dispatch has a later
    /// time than the one before.
    pub last_turn: Timestamp,
    /// A rollback on the target that is running or in doubt. Other side effects are denied meanwhile, because the
    /// rollback would overwrite their changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undoing: Option<ActionId>,
    /// The actions on the target whose outcome is unknown, each with the name of its tool.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unknown: BTreeMap<ActionId, String>,
    /// The rejected actions on the target. Each holds other runs' side effects until the given steady time (see
    /// `Epoch::steady_time`).
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rejected: BTreeMap<ActionId, Timestamp>,
}

impl TargetState {
    /// Returns whether an action on the target is running or has an unknown outcome.
    pub fn is_busy(&self) -> bool {
        !self.executing.is_empty() || !self.unknown.is_empty()
    }
}

/// The earlier actions that keep one run from freely acting on a target, or from using a tool. The `retry` check reads
/// it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stop {
    /// The rejected actions, each with the value of `RunState::inputs` at its rejection. A higher count now shows that
    /// the user has sent a message since.
    pub rejected: BTreeMap<ActionId, u64>,
    /// An action that expired or was sent back for changes. The call that follows it is held for a reviewer.
    pub unanswered: Option<ActionId>,
    /// The destinations of each rejected call. Only the stop of a tool has them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub destinations: BTreeMap<ActionId, RejectedDestinations>,
    /// The value of `RunState::restarts` when the stop was stored. A stop from before the run's latest restart is
    /// ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u64>,
}

impl Stop {
    /// Loads one of the run's stops. Returns an empty stop if there is none, or if the run has restarted since it was
    /// stored.
    pub fn load_in_force(key: &RecordKey<Self>, run: &RunId, records: &dyn Records) -> Result<Self, RecordError> {
        let Some(stop) = key.load(records)? else { return Ok(Self::default()) };
        let restarts = run_state(run).load(records)?.unwrap_or_default().restarts;
        Ok(if stop.restarts == restarts { stop } else { Self::default() })
    }
}

/// The digests of the destinations of one rejected call. Later calls of the tool to any of them are held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectedDestinations {
    pub digests: BTreeSet<Digest>,
    /// The steady time (see `Epoch::steady_time`) until which such calls are held.
    pub until: Timestamp,
}
