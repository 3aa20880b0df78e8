//! Gives text from a path, a query, a header or a form the type that a tool's schema asks for.
//!
//! This only chooses a type. The `schema` check still validates the result, so a wrong choice ends in a denial.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::ArgumentSchema;
use crate::base::json;
use crate::values::form::field_items;

/// The subschemas that describe one place in a call's arguments. There are none if the schema says nothing about it.
#[derive(Clone, Debug)]
pub(in crate::policy) struct SchemaPlace<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
}

impl ArgumentSchema {
    /// Returns the place that stands for all of a call's arguments.
    pub(in crate::policy) fn top(&self) -> SchemaPlace<'_> {
        SchemaPlace::new(&self.json, vec![&self.json])
    }
}

impl<'a> SchemaPlace<'a> {
    /// Collects `unvisited` and every subschema that applies to the same value, such as those under `anyOf` or `$ref`.
    fn new(root: &'a Value, mut unvisited: Vec<&'a Value>) -> Self {
        let mut schemas = Vec::new();
        let mut seen = HashSet::new();
        while let Some(schema) = unvisited.pop() {
            if !seen.insert(std::ptr::from_ref(schema)) {
                continue;
            }
            let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema.get(keyword)?.as_array());
            unvisited.extend(lists.flatten());
            unvisited.extend(["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword)));
            let reference = schema.get("$ref").and_then(Value::as_str);
            unvisited.extend(reference.and_then(|reference| root.pointer(reference.strip_prefix('#')?)));
            schemas.push(schema);
        }
        Self { root, schemas }
    }

    /// Returns the place of a field, or of an item if this place is a list and `step` is a number.
    pub fn inside(&self, step: &str) -> Self {
        let index = self.index_of(step);
        let inside = |schema: &&'a Value| match index {
            Some(index) => {
                let listed = ["prefixItems", "items"].into_iter().find_map(|keyword| schema.get(keyword)?.get(index));
                listed.or(schema.get("items"))
            }
            None => schema.get("properties").and_then(|fields| fields.get(step)).or(schema.get("additionalProperties")),
        };
        Self::new(self.root, self.schemas.iter().filter_map(inside).collect())
    }

    /// Returns `step` as an index, if it is a number and this place is a list.
    pub fn index_of(&self, step: &str) -> Option<usize> {
        step.parse().ok().filter(|_| self.names_type("array"))
    }

    /// Converts a value whose leaves are all text. Returns `None` if a key was repeated for something that the schema
    /// does not make a list.
    pub fn typed(&self, sent: &Value) -> Option<Value> {
        let takes_scalar = ["string", "number", "integer", "boolean"].iter().any(|kind| self.names_type(kind));
        let is_list = match sent {
            Value::String(_) => self.names_type("array") && !takes_scalar,
            // A form writes a list as `a[0]`, `a[1]` and so on.
            Value::Object(_) => self.names_type("array") || !self.names_type("object"),
            _ => self.names_type("array"),
        };
        match (sent, field_items(sent).filter(|_| is_list)) {
            (Value::String(text), Some(_)) => Some(vec![self.inside("0").scalar(text)].into()),
            (Value::String(text), None) => Some(self.scalar(text)),
            (_, Some(items)) => {
                items.iter().enumerate().map(|(index, item)| self.inside(&index.to_string()).typed(item)).collect()
            }
            (Value::Object(fields), None) => {
                let typed = fields.iter().map(|(name, value)| Some((name.clone(), self.inside(name).typed(value)?)));
                typed.collect::<Option<Map<_, _>>>().map(Value::Object)
            }
            (_, None) => None,
        }
    }

    /// Makes a number or a boolean of `text` if the schema names that type. Where the schema also takes a string, a
    /// number such as `1.10` stays text, because it would not be sent as it was written.
    fn scalar(&self, text: &str) -> Value {
        match json::parse(text.as_bytes(), 0) {
            Ok(Value::Bool(flag)) if self.names_type("boolean") && flag.to_string() == text => flag.into(),
            Ok(Value::Number(number))
                if (self.names_type("number") || self.names_type("integer"))
                    && text.bytes().all(|byte| byte.is_ascii_graphic())
                    && (!self.names_type("string") || json::plain_decimal(&number) == text) =>
            {
                number.into()
            }
            _ => text.into(),
        }
    }

    /// Returns whether a subschema names the type, lists a value of that type, or has a keyword that implies it.
    fn names_type(&self, kind: &str) -> bool {
        let is_of_kind = |value: &Value| match value {
            Value::Bool(_) => kind == "boolean",
            Value::Number(_) => kind == "number",
            Value::String(_) => kind == "string",
            Value::Null | Value::Array(_) | Value::Object(_) => false,
        };
        let implying: &[&str] = match kind {
            "array" => &["items", "prefixItems"],
            "object" => &["properties", "additionalProperties"],
            "number" => &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
            _ => &[],
        };
        self.schemas.iter().any(|schema| match schema.get("type") {
            Some(Value::Array(kinds)) => kinds.iter().any(|named| named == kind),
            Some(named) => named == kind,
            None => {
                let listed = schema.get("enum").and_then(Value::as_array).into_iter().flatten();
                listed.chain(schema.get("const")).any(is_of_kind)
                    || implying.iter().any(|keyword| schema.get(keyword).is_some())
            }
        })
    }
}
