//! Reads, holds and hashes JSON so that the gate and a tool cannot understand the same text differently. A caller's
//! JSON is parsed strictly, numbers keep every digit, and digests are taken of a canonical form.

mod lenient;
mod number;
mod strict;
mod unparsed;
mod walk;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::base::digest::{Digest, DigestBuilder};
use crate::base::problem::{Problem, ProblemKind};

pub use lenient::{
    MAX_PARSED_BYTES, estimate_parsed_bytes, estimate_parsed_bytes_with_strings, parse_lenient, sum_outside_strings,
    without_lone_surrogates,
};
pub use number::plain_decimal;
pub(crate) use number::{MAX_DIGITS, is_within_bounds};
pub use strict::{JsonError, parse};
pub use unparsed::{JsonPart, fields_of, visit_parts};
pub use walk::leaves;
pub(crate) use walk::{object_keys, pointer_step};

/// A JSON value held as compact text. It is cheap to clone, and can be stored and sent without being parsed again.
/// The text stays in the box that it was written to, because moving it into the `Arc` would copy it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Json(Arc<Box<RawValue>>);

impl Json {
    pub fn of(value: &Value) -> Self {
        // Serializing a `Value` cannot fail, so the default is never used.
        Self(serde_json::value::to_raw_value(value).unwrap_or_default().into())
    }

    /// Serializes any value. Fails if JSON cannot represent the value, as with a path that is not UTF-8.
    pub fn try_of(value: &impl Serialize) -> Result<Self, JsonWriteError> {
        serde_json::value::to_raw_value(value)
            .map(|raw| Self(raw.into()))
            .map_err(|error| JsonWriteError(error.to_string()))
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn as_raw(&self) -> &RawValue {
        &self.0
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }
}

/// Returns a buffer into which JSON of about this size can be written without being moved. It has little room to spare, so
/// that the allocator can reuse the block of an earlier copy of a large text.
pub fn buffer_for(expected_bytes: usize) -> Vec<u8> {
    Vec::with_capacity(expected_bytes + (expected_bytes / 8).min(32 << 10))
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

/// The error for a value that cannot be serialized as JSON.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a value could not be written as JSON: {0}")]
pub struct JsonWriteError(String);

impl From<JsonWriteError> for Problem {
    fn from(error: JsonWriteError) -> Self {
        ProblemKind::Unavailable.because(format!("The gate failed: {error}."))
    }
}

/// Returns a string, number or boolean as text, with a number in plain decimal form. Returns `None` for any other
/// value.
pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(plain_decimal(number).into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// Returns a digest of `value` that does not depend on the order of keys or on white space.
pub fn canonical_digest(value: &Value) -> Digest {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Digest::of(sorted.to_string())
}

/// Returns a digest of `value` in which numbers are compared by value, so that `1`, `1.0` and `10e-1` give the same
/// digest. The keys of `value` must already be sorted.
pub fn digest_by_value(value: &Value) -> Digest {
    let mut parts = DigestBuilder::default();
    add_to_digest(value, &mut parts);
    parts.finish()
}

/// Adds `value` to a digest. Each value starts with a part that shows its type, and each list or object ends with an
/// empty part, so that different values never produce the same parts.
fn add_to_digest(value: &Value, parts: &mut DigestBuilder) {
    match value {
        Value::Null | Value::Bool(_) => parts.add(value.to_string()),
        Value::Number(number) => parts.add(number::scientific(number)),
        Value::String(text) => {
            parts.add("\"");
            parts.add(text);
        }
        Value::Array(items) => {
            parts.add("[");
            for item in items.iter() {
                add_to_digest(item, parts);
            }
            parts.add("");
        }
        Value::Object(fields) => {
            parts.add("{");
            for (key, value) in fields {
                parts.add(":");
                parts.add(key);
                add_to_digest(value, parts);
            }
            parts.add("");
        }
    }
}

/// Returns whether a number is zero. Serde's `skip_serializing_if` attributes use it to leave such fields out.
pub(crate) fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}
