//! Defines the preview, which is what the gate found in the place that a call would change.

use serde::{Deserialize, Serialize};

use crate::base::json::Json;

/// The size of the largest text or record that is kept as a preview.
pub const MAX_PREVIEW_BYTES: usize = 2 << 20;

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

impl Preview {
    /// Returns the size of the text or the record.
    pub fn content_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Record(record) => record.as_str().len(),
            Self::Absent | Self::Unavailable(_) => 0,
        }
    }
}
