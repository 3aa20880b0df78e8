//! Converts the schemas in an API's description into JSON Schemas that a policy accepts. A policy's schema stands alone
//! and may have only standard keywords, so references are written out and OpenAPI's own keywords are translated.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::document::ApiDocument;
use crate::console::client::{items_at, text_at};
use crate::text::truncate_with_ellipsis;

/// The keywords that mean the same in OpenAPI and in JSON Schema, and that contain no schema.
const COPIED_KEYWORDS: &[&str] = &[
    "type",
    "enum",
    "const",
    "default",
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "uniqueItems",
];
/// The formats that are kept. A policy enforces a format, and APIs use the others loosely.
const KEPT_FORMATS: [&str; 2] = ["date", "date-time"];
/// Below this depth, and after this many schemas in one tool, a value may be anything.
const MAX_DEPTH: usize = 6;
const MAX_SCHEMAS: usize = 400;
const MAX_DESCRIPTION_CHARS: usize = 300;

/// Converts the schemas of one operation.
pub struct SchemaConverter<'a> {
    document: &'a ApiDocument,
    /// The schemas that are being converted, from the outermost. A schema that contains itself is cut off there.
    open: Vec<&'a Value>,
    converted: usize,
}

impl<'a> SchemaConverter<'a> {
    pub fn new(document: &'a ApiDocument) -> Self {
        Self { document, open: Vec::new(), converted: 0 }
    }

    pub fn convert(&mut self, written: &'a Value) -> Result<Map<String, Value>> {
        let source = self.document.resolve(written)?;
        ensure!(text_at(source, "/type") != "file", "it uploads a file, which an HTTP tool cannot do");
        self.converted += 1;
        let is_circular = self.open.iter().any(|open| std::ptr::eq(*open, source));
        if is_circular || self.open.len() >= MAX_DEPTH || self.converted > MAX_SCHEMAS {
            return Ok(Map::new());
        }
        let mut schema = own_keywords(source);
        describe(&mut schema, written);
        self.open.push(source);
        self.add_subschemas(source, &mut schema)?;
        self.open.pop();
        Ok(schema)
    }

    fn add_subschemas(&mut self, source: &'a Value, schema: &mut Map<String, Value>) -> Result<()> {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        // The parts of `allOf` are merged, so that a body's fields can become the tool's arguments.
        for part in items_at(source, "/allOf") {
            for (keyword, value) in self.convert(part)? {
                match (keyword.as_str(), value) {
                    ("properties", Value::Object(more)) => properties.extend(more),
                    ("required", Value::Array(more)) => required.extend(more),
                    ("additionalProperties", _) => {}
                    (_, value) => drop(schema.entry(keyword).or_insert(value)),
                }
            }
        }
        required.extend(items_at(source, "/required").iter().cloned());
        for (name, property) in source.get("properties").and_then(Value::as_object).into_iter().flatten() {
            if is_set(property, "readOnly") || is_set(self.document.resolve(property)?, "readOnly") {
                required.retain(|required| required != name);
            } else {
                properties.insert(name.clone(), self.convert(property)?.into());
            }
        }
        required.sort_by_key(Value::to_string);
        required.dedup();
        schema.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
        schema.extend((!properties.is_empty()).then(|| ("properties".to_owned(), properties.into())));
        for keyword in ["items", "additionalProperties"] {
            if let Some(inner) = source.get(keyword).filter(|inner| inner.is_object()) {
                schema.insert(keyword.to_owned(), self.convert(inner)?.into());
            }
        }
        // `oneOf` becomes `anyOf`, because choices that have been cut off may no longer exclude each other.
        let choices = items_at(source, "/oneOf").iter().chain(items_at(source, "/anyOf"));
        let mut choices = choices.map(|choice| Ok(self.convert(choice)?.into())).collect::<Result<Vec<Value>>>()?;
        if !choices.is_empty() {
            choices.extend(is_nullable(source).then(|| json!({ "type": "null" })));
            schema.insert("anyOf".to_owned(), choices.into());
        }
        Ok(())
    }
}

/// Gives `schema` the description of `source`, if that has one.
pub fn describe(schema: &mut Map<String, Value>, source: &Value) {
    let words = Vec::from_iter(text_at(source, "/description").split_whitespace()).join(" ");
    if !words.is_empty() {
        schema.insert("description".to_owned(), truncate_with_ellipsis(&words, MAX_DESCRIPTION_CHARS).into());
    }
}

pub fn is_set(definition: &Value, key: &str) -> bool {
    definition.get(key).is_some_and(|flag| *flag == true)
}

fn own_keywords(source: &Value) -> Map<String, Value> {
    let copied = COPIED_KEYWORDS.iter().filter_map(|keyword| Some((keyword.to_string(), source.get(keyword)?.clone())));
    let mut schema = Map::from_iter(copied);
    if KEPT_FORMATS.contains(&text_at(source, "/format")) {
        schema.insert("format".to_owned(), text_at(source, "/format").into());
    }
    // Before OpenAPI 3.1, these keywords are booleans that change the meaning of the limit.
    for (exclusive, limit) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        let number = source.get(exclusive).filter(|value| value.is_number()).cloned();
        let number = if is_set(source, exclusive) { schema.shift_remove(limit) } else { number };
        schema.extend(number.map(|number| (exclusive.to_owned(), number)));
    }
    if is_nullable(source) {
        if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string()) {
            *kind = json!([kind.take(), "null"]);
        }
        if let Some(values) =
            schema.get_mut("enum").and_then(Value::as_array_mut).filter(|it| !it.contains(&Value::Null))
        {
            values.push(Value::Null);
        }
    }
    describe(&mut schema, source);
    schema
}

fn is_nullable(source: &Value) -> bool {
    is_set(source, "nullable") || is_set(source, "x-nullable")
}
