//! Compiles a server's own schema so that it denies no call which the server may accept. Real schemas are often generated,
//! and are looser or stricter than their authors meant. The server checks each call itself, so passing a keyword over is
//! safe, and the policy's own checks still apply.

use serde_json::{Map, Value, json};

use super::{SCHEMA_MAP_KEYWORDS, SUBSCHEMA_KEYWORDS, build};

/// The most keywords of one schema that are compiled one by one. A schema with more is not checked at all.
const MAX_TRIED_KEYWORDS: usize = 5000;
/// The keywords under which a looser schema can make the whole schema stricter.
const INVERTING_KEYWORDS: [&str; 3] = ["not", "if", "contains"];

/// Returns the validator, and the JSON pointer of each keyword that it passes over.
pub(super) fn compile(written: &Value) -> (Result<jsonschema::Validator, String>, Vec<String>) {
    let mut schema = written.clone();
    widen(&mut schema);
    if let Ok(validator) = build_leniently(&schema) {
        return (Ok(validator), Vec::new());
    }
    let draft = written.get("$schema").filter(|draft| build_leniently(&json!({ "$schema": draft })).is_ok());
    let whole = schema.clone();
    let mut repair = SchemaRepair { whole: &whole, draft, tries_left: MAX_TRIED_KEYWORDS, passed_over: Vec::new() };
    repair.remove_unusable(&mut schema, "");
    match build_leniently(&schema) {
        Ok(validator) => (Ok(validator), repair.passed_over),
        Err(_) => (build_leniently(&json!({ "type": "object" })), vec!["all of it".to_owned()]),
    }
}

/// Servers read `format` in their own ways, such as a `uri` with an accent in it, so it is never enforced.
fn build_leniently(schema: &Value) -> Result<jsonschema::Validator, String> {
    build(schema.clone(), jsonschema::options().should_validate_formats(false))
}

/// Lets a value be `null` where the schema itself offers that, and lets it match more than one choice of a `oneOf`.
fn widen(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, value) in keywords.iter_mut().filter(|(keyword, _)| !INVERTING_KEYWORDS.contains(&keyword.as_str())) {
        subschemas(keyword, value).into_iter().for_each(|(_, inner)| widen(inner));
    }
    if !keywords.contains_key("anyOf")
        && let Some(choices) = keywords.shift_remove("oneOf")
    {
        keywords.insert("anyOf".to_owned(), choices);
    }
    if keywords.get("default") == Some(&Value::Null) || keywords.get("nullable") == Some(&json!(true)) {
        allow_null(keywords);
    }
}

fn allow_null(keywords: &mut Map<String, Value>) {
    let null_type = json!({ "type": "null" });
    for keyword in ["$ref", "allOf", "const"] {
        if !keywords.contains_key("anyOf")
            && let Some(value) = keywords.shift_remove(keyword)
        {
            keywords.insert("anyOf".to_owned(), json!([{ keyword: value }]));
        }
    }
    if let Some(kind) = keywords.get_mut("type").filter(|kind| kind.is_string()) {
        *kind = json!([kind]);
    }
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null), ("anyOf", null_type)] {
        if let Some(choices) = keywords.get_mut(keyword).and_then(Value::as_array_mut).filter(|it| !it.contains(&null))
        {
            choices.push(null);
        }
    }
}

/// Returns the schemas directly under a keyword, each with the rest of its JSON pointer.
fn subschemas<'a>(keyword: &str, value: &'a mut Value) -> Vec<(String, &'a mut Value)> {
    let holds_schemas = SUBSCHEMA_KEYWORDS.contains(&keyword);
    if holds_schemas && !value.is_array() {
        return vec![(String::new(), value)];
    }
    match value {
        Value::Object(named) if SCHEMA_MAP_KEYWORDS.contains(&keyword) => {
            named.iter_mut().map(|(name, inner)| (format!("/{name}"), inner)).collect()
        }
        Value::Array(listed) if holds_schemas => {
            listed.iter_mut().enumerate().map(|(index, inner)| (format!("/{index}"), inner)).collect()
        }
        _ => Vec::new(),
    }
}

/// Removes the keywords that keep a schema from compiling.
struct SchemaRepair<'a> {
    whole: &'a Value,
    /// The schema's `$schema`, unless that is unknown.
    draft: Option<&'a Value>,
    tries_left: usize,
    passed_over: Vec<String>,
}

impl SchemaRepair<'_> {
    fn remove_unusable(&mut self, schema: &mut Value, place: &str) {
        let Some(keywords) = schema.as_object_mut() else { return };
        keywords.retain(|keyword, value| {
            let (place, earlier_count) = (format!("{place}/{keyword}"), self.passed_over.len());
            for (step, inner) in subschemas(keyword, value) {
                if inner.is_object() || inner.is_boolean() || keyword == "dependencies" {
                    self.remove_unusable(inner, &format!("{place}{step}"));
                } else {
                    *inner = json!({});
                    self.passed_over.push(format!("{place}{step}"));
                }
            }
            let is_inverted = INVERTING_KEYWORDS.contains(&keyword.as_str()) && self.passed_over.len() > earlier_count;
            let is_usable = !is_inverted && self.is_usable(keyword, value);
            self.passed_over.extend((!is_usable).then_some(place));
            is_usable
        });
    }

    /// Returns whether a keyword compiles by itself, with any schemas under it left empty.
    fn is_usable(&mut self, keyword: &str, value: &Value) -> bool {
        if keyword == "$ref" {
            let pointer = value.as_str().and_then(|reference| reference.strip_prefix('#'));
            return pointer.is_some_and(|pointer| self.whole.pointer(pointer).is_some());
        }
        let Some(tries_left) = self.tries_left.checked_sub(1) else { return true };
        self.tries_left = tries_left;
        let mut shape = value.clone();
        subschemas(keyword, &mut shape).into_iter().for_each(|(_, inner)| *inner = json!({}));
        let draft = self.draft.map(|draft| ("$schema", draft.clone()));
        build_leniently(&draft.into_iter().chain([(keyword, shape)]).collect()).is_ok()
    }
}
