//! JSON that means one thing: read strictly, kept to the digit, and written in one canonical form.

mod number;
mod strict;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub use number::plain_decimal;
pub(crate) use number::{MAX_DIGITS, is_within_bounds};
pub use strict::{JsonError, parse};

use crate::digest::Digest;

/// A value as compact text. It is cheap to clone, and is stored and sent without being parsed again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Json(Arc<RawValue>);

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        // Serialising fails only on a map whose keys are not text, and no type here has one.
        Self(serde_json::value::to_raw_value(value).unwrap_or_default().into())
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

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

/// Text as it is, a number by its value, and a boolean as its word.
pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(plain_decimal(number).into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// A digest that key order and white space do not change.
pub fn canonical_digest(value: &Value) -> Digest {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Digest::of(sorted.to_string())
}

/// The text of a value whose keys are sorted, in which `1`, `1.0` and `10e-1` are one number.
pub fn by_value(value: &Value) -> String {
    Json::of(&ByValue(value)).as_str().to_owned()
}

struct ByValue<'a>(&'a Value);

impl Serialize for ByValue<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => RawValue::from_string(number::scientific(number))
                .map_err(serde::ser::Error::custom)?
                .serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(ByValue)),
            Value::Object(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, ByValue(value)))),
            other => other.serialize(serializer),
        }
    }
}
