//! Removes secrets from an upstream's output, in case the upstream repeats a credential that the gate gave it.

mod stream;
#[cfg(test)]
mod tests;

use secrecy::SecretString;
use serde_json::Value;
use trainstop_core::Json;
use trainstop_core::base::json::{JsonPart, visit_parts};
use trainstop_core::values::secret_search::SecretSearch;

pub(super) use self::stream::StreamScrubber;

const REDACTION: &str = "[secret]";

/// Replaces known secrets with `[secret]` in text, bytes or JSON.
#[derive(Clone, Default)]
pub(super) struct Scrubber {
    search: SecretSearch,
}

impl Scrubber {
    /// Adds a secret to remove. The secret is recognized verbatim, in base64, and with any of its characters escaped as
    /// in JSON or a URL. It is also recognized in UTF-16 and UTF-32.
    pub fn add(&mut self, secret: &SecretString) {
        self.search.add(secret);
    }

    pub fn text(&self, text: String) -> String {
        // A match consists of whole characters, so what remains is still UTF-8.
        self.redacted(text.as_bytes()).map_or(text, |kept| String::from_utf8_lossy(&kept).into_owned())
    }

    pub fn bytes(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.redacted(&bytes).unwrap_or(bytes)
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.search.is_empty() => value,
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| (self.text(key), self.value(value))).collect()
            }
            Value::Number(number) if self.redacted(number.as_str().as_bytes()).is_some() => REDACTION.into(),
            Value::Null | Value::Bool(_) | Value::Number(_) => value,
        }
    }

    /// Returns whether [`Scrubber::value`] might change this JSON, without parsing it into a value.
    pub fn finds_any_in(&self, json: &Json) -> bool {
        let mut has_secret = false;
        let mut search = |part: JsonPart<'_>| {
            if let JsonPart::Field(text) | JsonPart::Text(text) = part {
                has_secret = has_secret || self.redacted(text.as_bytes()).is_some();
            }
        };
        !self.search.is_empty() && (visit_parts(json.as_str().as_bytes(), &mut search).is_err() || has_secret)
    }

    /// Returns a scrubber for the same secrets that works on a body that arrives in chunks.
    pub fn into_stream(self) -> StreamScrubber {
        StreamScrubber::new(self.search)
    }

    /// Returns `bytes` with every secret replaced, or `None` if they hold no secret.
    fn redacted(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let replaced = self.replaced(bytes);
        if self.search.is_empty() || !bytes.contains(&0) {
            return replaced;
        }
        // In UTF-16 a secret is overwritten in place, as in a stream, so that the rest can still be decoded.
        let mut stream = self.clone().into_stream();
        let start = stream.push(replaced.unwrap_or_else(|| bytes.to_vec()).into());
        Some([start, stream.finish()].concat()).filter(|overwritten| overwritten != bytes)
    }

    fn replaced(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let found = self.search.find(bytes, bytes.len());
        if found.is_empty() {
            return None;
        }
        let (mut kept, mut done) = (Vec::with_capacity(bytes.len()), 0);
        for secret in found {
            kept.extend_from_slice(bytes.get(done..secret.start).unwrap_or_default());
            kept.extend_from_slice(REDACTION.as_bytes());
            done = secret.end;
        }
        kept.extend_from_slice(bytes.get(done..).unwrap_or_default());
        Some(kept)
    }
}
