//! Compiles the JSON Schema of a tool's arguments, and works out which argument names the schema defines.

mod lenient;
pub(super) mod text_types;

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::diagnostic::{Diagnostics, KeyPath, spelling_hint};
use crate::values::path_query::PathStep;

/// The keywords of drafts 7 to 2020-12 whose value is a schema or a list of schemas.
const SUBSCHEMA_KEYWORDS: &[&str] = &[
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// The keywords whose value maps names to schemas.
const SCHEMA_MAP_KEYWORDS: &[&str] =
    &["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];
/// The keywords whose value contains no schema.
const PLAIN_KEYWORDS: &[&str] = &[
    "$anchor",
    "$comment",
    "$dynamicAnchor",
    "$dynamicRef",
    "$id",
    "$ref",
    "$schema",
    "const",
    "contentEncoding",
    "contentMediaType",
    "default",
    "dependentRequired",
    "deprecated",
    "description",
    "enum",
    "examples",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "readOnly",
    "required",
    "title",
    "type",
    "uniqueItems",
    "writeOnly",
];

/// The JSON Schema of a tool's arguments.
#[derive(Debug)]
pub struct ArgumentSchema {
    pub json: Value,
    /// The compiled validator, or the reason why the schema could not be compiled, which is an error in the policy.
    pub(crate) validator: Result<jsonschema::Validator, String>,
    /// The names of the top-level arguments that the schema defines.
    pub names: BTreeSet<String>,
}

impl ArgumentSchema {
    /// Compiles a schema that came from an upstream, so that it denies nothing which the server may accept. Also returns
    /// the place of each keyword that could not be used.
    pub(super) fn from_upstream(json: Value) -> (Self, Vec<String>) {
        let (validator, passed_over) = lenient::compile(&json);
        (Self { names: property_names(&json, &json), json, validator }, passed_over)
    }

    /// Compiles the schema that follows from a tool's templates.
    pub(super) fn implied(json: Value) -> Self {
        Self::new(json, jsonschema::options())
    }

    /// Compiles a schema that is written in the policy. Everything that looks like a restriction must be enforced, so
    /// `format` is validated and an unknown keyword is an error.
    pub(super) fn from_policy(json: Value, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Self {
        report_unknown_keywords(&json, key_path, diagnostics);
        Self::new(json, jsonschema::options().should_validate_formats(true).should_ignore_unknown_formats(false))
    }

    fn new(json: Value, options: jsonschema::ValidationOptions<'_>) -> Self {
        Self { names: property_names(&json, &json), validator: build(json.clone(), options), json }
    }

    /// Returns true if the top-level argument `name` may be a string that no `enum`, `const` or `pattern` restricts.
    pub(super) fn takes_any_text(&self, name: &str) -> bool {
        self.json.get("properties").and_then(|properties| properties.get(name)).is_some_and(|schema| {
            schema.get("type").is_none_or(|kinds| kinds.to_string().contains("string"))
                && ["enum", "const", "pattern"].iter().all(|keyword| schema.get(keyword).is_none())
        })
    }

    /// Returns the first field in a path that the schema does not define, with the names that the schema does define at
    /// that level. The search stops, and returns `None`, where the schema no longer describes the structure.
    pub(super) fn first_unknown_field<'a>(
        &self,
        steps: impl Iterator<Item = &'a PathStep>,
    ) -> Option<(&'a str, BTreeSet<String>)> {
        let mut schema = &self.json;
        for (depth, step) in steps.enumerate() {
            schema = match step {
                PathStep::Field(name) => {
                    let known = property_names(schema, &self.json);
                    if !known.contains(name) && (depth == 0 || !known.is_empty()) {
                        return Some((name, known));
                    }
                    schema.get("properties")?.get(name)?
                }
                PathStep::Items | PathStep::Each => schema.get("items")?,
                PathStep::Anything => return None,
            };
        }
        None
    }
}

fn build(mut schema: Value, options: jsonschema::ValidationOptions<'_>) -> Result<jsonschema::Validator, String> {
    // The validator compares objects key by key in order, and a call's arguments have sorted keys, so the schema's keys
    // must be sorted too.
    schema.sort_all_objects();
    options.offline().build(&schema).map_err(|error| error.to_string())
}

/// Returns the names under `properties` and `required` in `schema`, and in every subschema that applies to the same
/// object, such as those under `allOf` or `$ref`.
fn property_names(schema: &Value, root: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut followed = HashSet::new();
    let mut schemas = vec![schema];
    while let Some(schema) = schemas.pop() {
        let list = |keyword| schema.get(keyword).and_then(Value::as_array).into_iter().flatten();
        let map = |keyword| schema.get(keyword).and_then(Value::as_object).into_iter().flatten();
        names.extend(map("properties").map(|(name, _)| name.clone()));
        names.extend(list("required").filter_map(Value::as_str).map(str::to_owned));
        schemas.extend(["allOf", "anyOf", "oneOf"].into_iter().flat_map(list));
        schemas.extend(["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword)));
        schemas.extend(map("dependentSchemas").map(|(_, schema)| schema));
        let pointer = schema.get("$ref").and_then(Value::as_str).and_then(|reference| reference.strip_prefix('#'));
        schemas.extend(pointer.filter(|pointer| followed.insert(*pointer)).and_then(|pointer| root.pointer(pointer)));
    }
    names
}

/// Reports each keyword that JSON Schema does not define. A validator ignores unknown keywords, so a typo such as
/// `maximun: 100` would otherwise allow any value.
fn report_unknown_keywords(schema: &Value, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) {
    for (index, schema) in schema.as_array().into_iter().flatten().enumerate() {
        report_unknown_keywords(schema, &key_path.at(index), diagnostics);
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let key_path = key_path.at(keyword);
        let keyword = keyword.as_str();
        if SUBSCHEMA_KEYWORDS.contains(&keyword) {
            report_unknown_keywords(value, &key_path, diagnostics);
        } else if SCHEMA_MAP_KEYWORDS.contains(&keyword) {
            for (name, schema) in value.as_object().into_iter().flatten() {
                report_unknown_keywords(schema, &key_path.at(name), diagnostics);
            }
        } else if !PLAIN_KEYWORDS.contains(&keyword) && !keyword.starts_with("x-") {
            diagnostics.error(
                &key_path,
                format!("unknown schema keyword `{keyword}`"),
                spelling_hint(keyword, &[SUBSCHEMA_KEYWORDS, SCHEMA_MAP_KEYWORDS, PLAIN_KEYWORDS].concat()),
            );
        }
    }
}
