//! Takes the secrets that an upstream was given out of whatever it says.

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

const MARK: &str = "[secret]";
/// A shorter value is a setting such as `en` or `debug`, and would be found all over ordinary text.
const MIN_SECRET_BYTES: usize = 8;

#[derive(Default)]
pub(super) struct Scrubber(Vec<SecretString>);

impl Scrubber {
    /// Also catches the secret inside text that is itself JSON.
    pub fn add(&mut self, secret: &SecretString) {
        let plain = secret.expose_secret();
        if plain.len() >= MIN_SECRET_BYTES {
            let quoted = Value::from(plain).to_string();
            let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default();
            let mut spellings = vec![escaped.replace('/', "\\/"), escaped.to_owned(), plain.to_owned()];
            spellings.dedup();
            self.0.extend(spellings.into_iter().map(SecretString::from));
        }
    }

    pub fn text(&self, text: String) -> String {
        self.0
            .iter()
            .map(ExposeSecret::expose_secret)
            .fold(text, |text, secret| if text.contains(secret) { text.replace(secret, MARK) } else { text })
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.0.is_empty() => value,
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| (self.text(key), self.value(value))).collect()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => value,
        }
    }
}
