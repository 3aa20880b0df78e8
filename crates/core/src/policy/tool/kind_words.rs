//! Guesses a value's kind from its name. A guess is only ever shown to a person, as a comment or a suggestion.

use super::words_of;
use crate::values::destination::ValueKind;

const BY_WORD: [(ValueKind, &[&str]); 6] = [
    (ValueKind::Email, &["email", "emails", "cc", "bcc", "recipients"]),
    (ValueKind::Url, &["url", "urls", "uri", "href", "link"]),
    (ValueKind::Path, &["path", "paths", "directory", "folder"]),
    (ValueKind::Account, &["iban", "account"]),
    (ValueKind::Amount, &["amount", "price", "total"]),
    (ValueKind::Id, &["id", "ids"]),
];

/// Returns the kind that the last word of an argument's or a field's name suggests, such as `id` for `order_id`.
pub fn kind_named_by(name: &str) -> Option<ValueKind> {
    let last = words_of(name).into_iter().rfind(|word| !word.is_empty())?;
    BY_WORD.iter().find(|(_, words)| words.contains(&last.as_str())).map(|(kind, _)| *kind)
}
