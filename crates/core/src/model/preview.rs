//! Defines the preview, which is what the gate found in the place that a call would change.

use serde::{Deserialize, Serialize};

use crate::base::json::Json;

/// The state of a call's target when the call was proposed, as the gate itself read it. Reviewers see it, and the agent
/// never does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preview {
    /// The target is a text, such as a file.
    Text(String),
    /// The target is a record, such as an order.
    Record(Json),
    /// The target does not exist yet.
    Absent,
    /// The gate could not read the target, or could not keep it. The text is a sentence that says why.
    Unavailable(String),
}
