//! The stored state of one resource or run in a workflow.

use serde::{Deserialize, Serialize};

use crate::base::ids::ActionId;

/// The state of one resource or run in one workflow, with the unfinished actions that change or depend on that state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkflowState {
    /// The name of the current state. It is `None` until the first move.
    pub state: Option<String>,
    /// The actions that are moving to another state. There can be more than one only after an override.
    pub open: Vec<ActionId>,
    /// The side effects that were allowed because of the current state, and that are still running or in doubt. No move
    /// is allowed until they have ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relied_on_by: Vec<ActionId>,
}
