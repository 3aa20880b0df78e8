//! Parses query strings and the bodies of forms. Nothing is replaced or dropped: text that cannot be read exactly is an
//! error.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

/// The largest number of fields in one query or form.
const MAX_FIELDS: usize = 10_000;
/// The largest number of names in one key of a form. The key `a[b][c]` has three.
const MAX_KEY_DEPTH: usize = 32;

/// The reason why a query or a form cannot be read. Its text completes a sentence that starts with "The form".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormError {
    #[error("has an escape that is not UTF-8")]
    NotText,
    #[error("has more than {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("gives one name both a value and fields")]
    ConflictingKeys,
}

/// Returns the decoded keys and values, in order. A key with no `=` has an empty value.
pub fn form_pairs(text: &str) -> Result<Vec<(String, String)>, FormError> {
    let decode = |part: &str| match percent_decode_str(&part.replace('+', " ")).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(FormError::NotText),
    };
    let mut pairs = Vec::new();
    for field in text.split('&').filter(|field| !field.is_empty()) {
        if pairs.len() == MAX_FIELDS {
            return Err(FormError::TooManyFields);
        }
        let (key, value) = field.split_once('=').unwrap_or((field, ""));
        pairs.push((decode(key)?, decode(value)?));
    }
    Ok(pairs)
}

/// Reads a query string as an object. A key has a string, or a list of strings if the key is repeated.
pub(crate) fn query_fields(query: &str) -> Result<Value, FormError> {
    let mut fields = Value::Object(Map::new());
    for (key, value) in form_pairs(query)? {
        insert(&mut fields, &[&key], false, value)?;
    }
    Ok(fields)
}

/// Reads a form as an object, like [`query_fields`]. In addition, `a[b]=c` makes a nested object and `a[]=c` a list.
pub(crate) fn form_fields(form: &str) -> Result<Value, FormError> {
    let mut fields = Value::Object(Map::new());
    for (key, value) in form_pairs(form)? {
        let (names, is_list) = names_in_key(&key);
        insert(&mut fields, &names, is_list, value)?;
    }
    Ok(fields)
}

/// Returns the value that a query or a form has for `key`, which may contain brackets.
pub(crate) fn field_at<'a>(fields: &'a Value, key: &str) -> Option<&'a Value> {
    fields.get(key).or_else(|| names_in_key(key).0.into_iter().try_fold(fields, |value, name| value.get(name)))
}

/// Returns the items of a field that is read as a list. One string is a list of one item, and `a[0]=b&a[1]=c` is a list
/// of two. Returns `None` for any other object.
pub(crate) fn field_items(field: &Value) -> Option<Vec<&Value>> {
    match field {
        Value::Array(items) => Some(items.iter().collect()),
        Value::Object(fields) => (0..fields.len()).map(|index| fields.get(&index.to_string())).collect(),
        _ => Some(vec![field]),
    }
}

/// Splits `a[b][c]` into its names, and says whether it ends with `[]`. A key of any other shape is a single name.
fn names_in_key(key: &str) -> (Vec<&str>, bool) {
    let (path, is_list) = key.strip_suffix("[]").map_or((key, false), |path| (path, true));
    let names = match path.strip_suffix(']').and_then(|path| path.split_once('[')) {
        Some((first, rest)) => Vec::from_iter([first].into_iter().chain(rest.split("][").take(MAX_KEY_DEPTH))),
        None => vec![path],
    };
    let is_plain = |name: &&str| !name.is_empty() && !name.contains(['[', ']']);
    if names.len() <= MAX_KEY_DEPTH && names.iter().all(is_plain) { (names, is_list) } else { (vec![key], false) }
}

fn insert(fields: &mut Value, names: &[&str], is_list: bool, text: String) -> Result<(), FormError> {
    let mut place = fields;
    for name in names {
        if place.is_null() {
            *place = Value::Object(Map::new());
        }
        place = place.as_object_mut().ok_or(FormError::ConflictingKeys)?.entry(*name).or_insert(Value::Null);
    }
    match place {
        Value::Null if is_list => *place = vec![text].into(),
        Value::Null => *place = text.into(),
        Value::String(first) => *place = vec![std::mem::take(first), text].into(),
        Value::Array(items) => items.push(text.into()),
        _ => return Err(FormError::ConflictingKeys),
    }
    Ok(())
}
