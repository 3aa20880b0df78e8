//! Parses a caller's JSON, and refuses anything that two parsers could understand differently, such as a duplicate key.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Number, Value};

use super::number::{MAX_DIGITS, is_within_bounds};

/// The prefix of keys that serde_json treats specially. A value with such a key would not be read back as it was
/// written, so it is refused.
pub(super) const RESERVED: &str = "$serde_json::private::";
/// The key under which serde_json passes a number that does not fit an integer type.
pub(super) const NUMBER: &str = "$serde_json::private::Number";

/// The error for a caller's JSON that is malformed or ambiguous.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(serde_json::Error);

/// Parses `bytes`, keeping every digit of each number. A duplicate key, or nesting deeper than `max_depth`, is an
/// error.
pub fn parse(bytes: &[u8], max_depth: usize) -> Result<Value, JsonError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = StrictVisitor { depth: 0, max_depth }.deserialize(&mut reader).map_err(JsonError)?;
    reader.end().map_err(JsonError)?;
    Ok(value)
}

/// A serde visitor that builds a [`Value`] while it enforces the limit on depth and refuses duplicate keys.
#[derive(Clone, Copy)]
struct StrictVisitor {
    depth: usize,
    max_depth: usize,
}

impl StrictVisitor {
    fn one_level_deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == self.max_depth {
            return Err(E::custom(format!("nesting is deeper than {} levels (limits.json_depth)", self.max_depth)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for StrictVisitor {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for StrictVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let inside = self.one_level_deeper()?;
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(inside)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut next = map.next_key::<String>()?;
        if next.as_deref() == Some(NUMBER) {
            return map.next_value_seed(NumberVisitor).map(Value::Number);
        }
        let inside = self.one_level_deeper()?;
        let mut fields = Map::new();
        while let Some(key) = next {
            if key.starts_with(RESERVED) {
                return Err(reserved_key_error());
            }
            match fields.entry(key) {
                Entry::Vacant(entry) => entry.insert(map.next_value_seed(inside)?),
                Entry::Occupied(entry) => return Err(de::Error::custom(format!("duplicate key {:.80?}", entry.key()))),
            };
            next = map.next_key()?;
        }
        Ok(Value::Object(fields))
    }
}

/// A serde visitor for a number that does not fit an integer type.
///
/// serde_json passes such a number as a map from [`NUMBER`] to an owned string. If a caller writes that same map in the
/// JSON text, the string arrives borrowed instead, which is how this visitor recognizes and refuses it.
struct NumberVisitor;

impl<'de> DeserializeSeed<'de> for NumberVisitor {
    type Value = Number;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Number, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no key that starts with {RESERVED}")
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Number, E> {
        Err(reserved_key_error())
    }

    fn visit_string<E: de::Error>(self, digits: String) -> Result<Number, E> {
        if !is_within_bounds(&digits) {
            return Err(E::custom(format!("a number has more than {MAX_DIGITS} digits, or a larger exponent")));
        }
        digits.parse().map_err(E::custom)
    }
}

fn reserved_key_error<E: de::Error>() -> E {
    E::custom(format!("keys that start with {RESERVED} are reserved"))
}
