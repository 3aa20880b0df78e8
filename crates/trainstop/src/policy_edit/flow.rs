//! Writes keys and values as YAML.

use serde_json::{Value, json};

use crate::console::terminal::inline;

/// Formats `value` as YAML on one line (flow style). Scalars are written as JSON, which is valid YAML, so no text in
/// them can break the file.
pub fn yaml_flow(value: &Value) -> String {
    flow(value, &|text| inline(&json!(text).to_string()))
}

/// Formats `value` as [`yaml_flow`] does, but with no quotes around a plain word.
pub(super) fn yaml_flow_unquoted(value: &Value) -> String {
    flow(value, &yaml_name)
}

fn flow(value: &Value, string: &dyn Fn(&str) -> String) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(|item| flow(item, string))).join(", ")),
        Value::Object(fields) => {
            format!(
                "{{ {} }}",
                Vec::from_iter(fields.iter().map(|(key, value)| format!(
                    "{}: {}",
                    yaml_name(key),
                    flow(value, string)
                )))
                .join(", ")
            )
        }
        Value::String(text) => string(text),
        scalar => scalar.to_string(),
    }
}

/// Formats `name` as a YAML string, in quotes if YAML could read the bare name as something else, such as a boolean.
pub fn yaml_name(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let is_reserved =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&name.to_lowercase().as_str());
    if is_plain && !is_reserved { name.to_owned() } else { yaml_flow(&json!(name)) }
}
