//! Looks into JSON text without building a [`Value`](serde_json::Value), which can take thirty times the text's memory.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Json;
use super::lenient::after_string;
use super::strict::{NUMBER, RESERVED};

/// The deepest nesting that [`Json::compacted`] accepts. serde_json parses 127 levels, and a message around the value
/// takes one of them.
const MAX_DEPTH: usize = 126;

/// One step of a walk through JSON text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonPart<'a> {
    /// The value of the field with this name begins.
    Field(&'a str),
    /// The list item with this index begins.
    Item(usize),
    /// The latest field or item that is still open ends.
    End,
    /// A string, or the digits of a number.
    Text(&'a str),
}

impl Json {
    /// Copies JSON without the white space between its tokens. Returns `None` if it could not be parsed later,
    /// because it is nested too deeply or has a name that serde_json reserves.
    pub fn compacted(raw: &RawValue) -> Option<Self> {
        let text = raw.get();
        let (mut compact, mut copied, mut depth, mut rest) = (String::new(), 0, 0, text.as_bytes());
        while let Some((byte, after)) = rest.split_first() {
            rest = after;
            match byte {
                b'"' => {
                    rest = after_string(after);
                    let is_name = || rest.trim_ascii_start().starts_with(b":");
                    let literal = text.get(text.len() - after.len() - 1..text.len() - rest.len())?;
                    if matches!(after.first(), Some(b'$' | b'\\')) && is_name() && is_reserved(literal) {
                        return None;
                    }
                }
                b'[' | b'{' if depth == MAX_DEPTH => return None,
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                b' ' | b'\t' | b'\r' | b'\n' => {
                    let end = text.len() - after.len();
                    compact.reserve_exact(text.len() - compact.len());
                    compact.push_str(text.get(copied..end - 1)?);
                    copied = end;
                }
                _ => {}
            }
        }
        if copied == 0 {
            return Some(Self(raw.to_owned().into()));
        }
        compact.push_str(text.get(copied..)?);
        RawValue::from_string(compact).ok().map(|raw| Self(raw.into()))
    }
}

fn is_reserved(literal: &str) -> bool {
    serde_json::from_str::<String>(literal).is_ok_and(|name| name.starts_with(RESERVED))
}

/// Returns the fields of a JSON object with their values unparsed, or `None` if the text is not an object. Of two fields
/// with one name, the last counts.
pub fn fields_of(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

/// Shows every part of the text to `visit`, in order. If the text is not JSON, this fails after showing the parts before
/// the fault.
pub fn visit_parts(json: &[u8], visit: &mut dyn FnMut(JsonPart<'_>)) -> serde_json::Result<()> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    PartVisitor { visit, opening: None }.deserialize(&mut reader)?;
    reader.end()
}

/// A serde visitor that shows the parts of one value.
struct PartVisitor<'a> {
    visit: &'a mut dyn FnMut(JsonPart<'_>),
    /// The part to show before the value, if the value turns out to exist.
    opening: Option<JsonPart<'static>>,
}

/// A serde visitor that shows the name of a field. It returns false for the name under which serde_json passes a number.
struct FieldNameVisitor<'a> {
    visit: &'a mut dyn FnMut(JsonPart<'_>),
}

impl<'de> DeserializeSeed<'de> for PartVisitor<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if let Some(opening) = self.opening {
            (self.visit)(opening);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for PartVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.visit_str(&value.to_string())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        (self.visit)(JsonPart::Text(value));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let (visit, mut index) = (self.visit, 0);
        while seq.next_element_seed(PartVisitor { visit, opening: Some(JsonPart::Item(index)) })?.is_some() {
            visit(JsonPart::End);
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let visit = self.visit;
        while let Some(is_field) = map.next_key_seed(FieldNameVisitor { visit })? {
            map.next_value_seed(PartVisitor { visit, opening: None })?;
            if is_field {
                visit(JsonPart::End);
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for FieldNameVisitor<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for FieldNameVisitor<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        if name != NUMBER {
            (self.visit)(JsonPart::Field(name));
        }
        Ok(name != NUMBER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compacted(text: &str) -> Option<Json> {
        Json::compacted(serde_json::from_str(text).unwrap())
    }

    #[test]
    fn only_the_white_space_between_tokens_is_dropped() {
        let spaced = "{ \"a b\" :\r\n\t[1 , \"\\\" ] é\" ] }";
        assert_eq!(compacted(spaced).unwrap().as_str(), r#"{"a b":[1,"\" ] é"]}"#);
    }

    #[test]
    fn whatever_is_kept_can_be_parsed_later() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(compacted(&nested(MAX_DEPTH)).unwrap().parse::<serde_json::Value>().is_ok());
        assert!(compacted(&nested(MAX_DEPTH + 1)).is_none());
        assert!(compacted(r#"{"\u0024serde_json::private::Number" : "x"}"#).is_none());
        assert!(compacted(r#"{"$ref":"$serde_json::private::Number"}"#).is_some());
    }

    #[test]
    fn every_name_string_and_number_is_shown_unescaped() {
        let mut parts = Vec::new();
        let json = br#"{"\u0061":[1.50,"x\ny",[],null],"b":-2}"#;
        visit_parts(json, &mut |part| parts.push(format!("{part:?}"))).unwrap();
        let expected = r#"Field("a") Item(0) Text("1.50") End Item(1) Text("x\ny") End Item(2) End Item(3) End End Field("b") Text("-2") End"#;
        assert_eq!(parts.join(" "), expected);
    }
}
