//! Defines the JSON form of a preview.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use trainstop_core::Json;
use trainstop_core::model::preview::Preview;

/// What the gate found in the place that a call would change, when approval was requested.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schemars(rename = "Preview")]
pub(super) enum PreviewView<'a> {
    /// The target is a text, such as a file.
    Text { text: &'a str },
    /// The target is a record, such as an order.
    Record {
        #[schemars(with = "Value")]
        record: &'a Json,
    },
    /// The target does not exist yet.
    Absent,
    /// The gate cannot show the target, which may exist.
    Unavailable { why: &'a str },
}

impl<'a> PreviewView<'a> {
    pub fn new(preview: &'a Preview) -> Self {
        match preview {
            Preview::Text(text) => Self::Text { text },
            Preview::Record(record) => Self::Record { record },
            Preview::Absent => Self::Absent,
            Preview::Unavailable(why) => Self::Unavailable { why },
        }
    }
}
