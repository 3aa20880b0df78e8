//! What is stored of a run's evidence. These types are part of the store's format.
//!
//! What permits is kept in one list, whose oldest rows go when it is full. What restricts is kept in another, and never
//! goes: when that is full, the run is held to the strictest reading.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Identity, Source};
use crate::digest::Digest;
use crate::ids::ActionId;
use crate::json::Json;
use crate::time::Timestamp;

pub(crate) const MAX_EVIDENCE_BYTES: usize = 32 << 20;
pub(crate) const MAX_EVIDENCE_ROWS: u64 = 10_000;
/// For secrets, and again for private text.
pub(crate) const MAX_RESTRICTION_BYTES: usize = 16 << 20;

/// How a run's two lists stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shelf {
    pub kept: Range<u64>,
    pub bytes: usize,
    pub restrictions: u64,
    pub secret_bytes: usize,
    pub private_bytes: usize,
    /// How often the run's words have been erased. An index from before that is of no use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erasures: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub at: Timestamp,
    pub action: ActionId,
    /// What it counts for against the run's bound.
    pub bytes: usize,
    pub found: Found,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// Its text is the action's own output, and is not stored twice.
    Result { upstream: String, fields: Vec<Field> },
    /// It counts for as long as the action is approved, or once it has been dispatched.
    Approval(Vec<Identity>),
}

/// A whole field that the policy labels `record` or `peer`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub source: Source,
    pub identity: Identity,
    pub path: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restriction {
    pub secrets: Vec<String>,
    /// The records of a result that lists several, and those who may read them all.
    pub items: Vec<Private>,
    pub common_readers: Vec<String>,
    /// All else in the result.
    pub rest: Option<Private>,
}

/// The text of a record that only some may read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Private {
    pub readers: Vec<String>,
    pub text: String,
}

/// What a tool's labels find in one result.
#[derive(Clone, Debug, Default)]
pub struct Harvest {
    pub(crate) upstream: String,
    pub(crate) fields: Vec<Field>,
    pub(crate) restriction: Restriction,
}

/// A value that nothing vouched for went into a write with no person asked. It is stored under a keyed digest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Taint {
    pub source: Source,
    pub at: Timestamp,
    pub action: ActionId,
}

impl Shelf {
    pub(crate) fn is_restricted(&self) -> bool {
        self.secret_bytes > 0 || self.private_bytes > 0
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Restriction {
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(Json::of(self).as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.rest.is_none()
    }

    /// Each item counts for more than its text, as it does in memory.
    pub(crate) fn secret_bytes(&self) -> usize {
        self.secrets.iter().map(|secret| secret.len() + 64).sum()
    }

    pub(crate) fn private_bytes(&self) -> usize {
        let texts = self.items.iter().chain(&self.rest).flat_map(|record| record.readers.iter().chain([&record.text]));
        texts.map(|text| text.len() + 64).sum()
    }
}

impl Identity {
    pub(crate) fn bytes(&self) -> usize {
        self.value.len() + 192
    }
}
