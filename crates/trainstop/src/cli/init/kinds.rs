//! Guesses the kinds of a tool's arguments and result fields, such as `email` or `url`, from their names and schema
//! formats. `init` writes each guess into the policy as a comment, so a wrong guess has no effect.

use serde_json::Value;
use trainstop_core::policy::kind_named_by;
use trainstop_core::values::destination::ValueKind;

use crate::console::client::text_at;

const MAX_DEPTH: usize = 4;
const MAX_LABELS: usize = 8;
const PROSE: [&str; 4] = ["body", "message", "text", "comment"];

/// Returns the name of each argument that looks like a destination or a message, with the policy entry to suggest for
/// it.
pub fn arguments(definition: &Value) -> Vec<(String, String)> {
    let entry = |(name, schema): (&String, &Value)| {
        let entry = match kind_of(name, schema) {
            Some(kind @ (ValueKind::Email | ValueKind::Id)) => format!("{{ kind: {kind}, from: [user, record] }}"),
            Some(kind) => format!("{{ kind: {kind}, from: [user] }}"),
            None if PROSE.contains(&name.as_str()) && text_at(schema, "/type") == "string" => {
                "{ kind: text, links: { from: [user] } }".to_owned()
            }
            None => return None,
        };
        Some((name.clone(), entry))
    };
    definition.get("inputSchema").into_iter().flat_map(properties).filter_map(entry).collect()
}

/// Returns the JSON path of each result field that could be a trusted source of values, with the label to suggest for
/// it.
pub fn labels(definition: &Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    if let Some(schema) = definition.get("outputSchema") {
        add_labels("$", schema, MAX_DEPTH, &mut found);
    }
    found.truncate(MAX_LABELS);
    found
}

fn add_labels(path: &str, schema: &Value, depth: usize, found: &mut Vec<(String, String)>) {
    let is_plain = |name: &str| {
        name.starts_with(char::is_alphabetic) && name.chars().all(|next| next.is_alphanumeric() || next == '_')
    };
    for (name, field) in properties(schema).filter(|(name, _)| depth > 0 && is_plain(name)) {
        match (kind_of(name, field), field.get("items")) {
            (Some(kind), _) => found.push((format!("{path}.{name}"), format!("{{ label: record, kind: {kind} }}"))),
            (None, Some(item)) => add_labels(&format!("{path}.{name}[*]"), item, depth - 1, found),
            (None, None) => add_labels(&format!("{path}.{name}"), field, depth - 1, found),
        }
    }
}

fn kind_of(name: &str, schema: &Value) -> Option<ValueKind> {
    let one = schema.get("items").unwrap_or(schema);
    match (text_at(one, "/type"), text_at(one, "/format")) {
        ("object" | "boolean", _) => None,
        (_, "email" | "idn-email") => Some(ValueKind::Email),
        (_, "uri" | "url") => Some(ValueKind::Url),
        (_, "uuid") => Some(ValueKind::Id),
        _ => kind_named_by(name),
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}
