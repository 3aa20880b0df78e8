//! A tool's JSON Schema, compiled, with the top-level arguments that it names.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

#[derive(Debug)]
pub struct Schema {
    pub json: Value,
    /// An upstream's broken schema refuses its one tool, and does not stop the policy from loading.
    pub(crate) validator: Result<jsonschema::Validator, String>,
    pub names: BTreeSet<String>,
}

impl Schema {
    pub(super) fn new(json: Value) -> Self {
        // Arguments arrive sorted, and the validator compares objects key by key.
        let mut sorted = json.clone();
        sorted.sort_all_objects();
        let validator = jsonschema::options().offline().build(&sorted).map_err(|error| error.to_string());
        Self { names: names(&json), json, validator }
    }
}

/// The `properties` and `required` of the schema, and of every schema that it applies to the same object.
fn names(root: &Value) -> BTreeSet<String> {
    let (mut names, mut followed, mut schemas) = (BTreeSet::new(), HashSet::new(), vec![root]);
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
