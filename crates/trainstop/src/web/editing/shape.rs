//! This module reads from a JSON Schema what a form needs to know about one value. It follows `$ref` and `allOf`, and
//! picks the branch of an `anyOf` or a `oneOf` that the value fits. It validates nothing, because the checks do that.

use std::collections::VecDeque;

use serde_json::Value;

/// The most subschemas that are read for one value. A schema comes from a server, and may refer to itself.
const MAX_SUBSCHEMAS: usize = 1000;
/// The deepest nesting of `anyOf` and `oneOf` that is followed.
const MAX_NESTED_UNIONS: usize = 6;

/// What a schema says about one value.
#[derive(Default)]
pub struct SchemaShape<'a> {
    /// The subschemas that apply to the value, the outermost first.
    parts: Vec<&'a Value>,
    /// The types that the value may have, other than `null`.
    pub types: Vec<&'a str>,
    /// The only values that are allowed, other than `null`. It is empty if the schema has no such list.
    pub choices: Vec<&'a Value>,
    pub is_nullable: bool,
    /// Whether the schema also allows values that this shape does not describe.
    pub is_union: bool,
}

impl<'a> SchemaShape<'a> {
    /// Reads `schemas`, which all apply to `value`. References are looked up in `root`.
    pub fn of(root: &'a Value, schemas: &[&'a Value], value: Option<&Value>) -> Self {
        let mut reads_left = MAX_SUBSCHEMAS;
        let mut shape = Self::read(root, schemas, value, 0, &mut reads_left);
        shape.is_union |= reads_left == 0 || shape.types.len() > 1;
        shape
    }

    /// Returns the outermost value of a keyword.
    pub fn keyword(&self, keyword: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    /// Returns the names of an object's fields, in the schema's order. A name may appear more than once.
    pub fn field_names(&self) -> Vec<&'a str> {
        let properties = self.parts.iter().filter_map(|part| part.get("properties")?.as_object()).flatten();
        properties.map(|(name, _)| name.as_str()).chain(self.required()).collect()
    }

    pub fn required(&self) -> Vec<&'a str> {
        self.parts.iter().flat_map(|part| list(part, "required")).filter_map(Value::as_str).collect()
    }

    /// Returns the schemas of an object's field.
    pub fn of_field(&self, name: &str) -> Vec<&'a Value> {
        let named = Vec::from_iter(self.parts.iter().filter_map(|part| part.get("properties")?.get(name)));
        if named.is_empty() { Vec::from_iter(self.keyword("additionalProperties")) } else { named }
    }

    /// Returns the schemas of a list's item. Each position of a tuple has its own.
    pub fn of_item(&self, index: usize) -> Vec<&'a Value> {
        let of_part = |part: &&'a Value| match part.get("items") {
            Some(Value::Array(tuple)) => tuple.get(index),
            items => list(part, "prefixItems").get(index).or(items),
        };
        self.parts.iter().filter_map(of_part).collect()
    }

    /// Returns whether an object is meant to have fields that the schema does not name.
    pub fn takes_any_name(&self) -> bool {
        self.keyword("additionalProperties").map_or_else(|| self.field_names().is_empty(), |others| others != false)
    }

    fn read(
        root: &'a Value,
        schemas: &[&'a Value],
        value: Option<&Value>,
        depth: usize,
        reads_left: &mut usize,
    ) -> Self {
        let (mut shape, mut unread) = (Self::default(), VecDeque::from_iter(schemas.iter().copied()));
        while let Some(schema) = unread.pop_front().filter(|_| *reads_left > 0) {
            *reads_left -= 1;
            if shape.parts.iter().any(|part| std::ptr::eq(*part, schema)) {
                continue;
            }
            shape.add(schema);
            let pointer = schema.get("$ref").and_then(Value::as_str).and_then(|target| target.strip_prefix('#'));
            unread.extend(pointer.and_then(|pointer| root.pointer(pointer)));
            unread.extend(list(schema, "allOf"));
            for keyword in ["anyOf", "oneOf"].into_iter().filter(|_| depth < MAX_NESTED_UNIONS) {
                let read_branch = |branch| Self::read(root, &[branch], value, depth + 1, reads_left);
                shape.add_fitting_branch(list(schema, keyword).iter().map(read_branch).collect(), value);
            }
        }
        if shape.types.is_empty() {
            let implied = [("properties", "object"), ("items", "array")].into_iter();
            shape.types = implied.filter(|(keyword, _)| shape.keyword(keyword).is_some()).map(|(_, it)| it).collect();
        }
        shape
    }

    fn add(&mut self, schema: &'a Value) {
        self.parts.push(schema);
        let types = Vec::from_iter(list(schema, "type").iter().chain(schema.get("type")).filter_map(Value::as_str));
        let choices = Vec::from_iter(list(schema, "enum").iter().chain(schema.get("const")));
        self.is_nullable |= types.contains(&"null") || choices.contains(&&Value::Null);
        if self.types.is_empty() {
            self.types = types.into_iter().filter(|kind| *kind != "null").collect();
        }
        if self.choices.is_empty() {
            self.choices = choices.into_iter().filter(|choice| !choice.is_null()).collect();
        }
    }

    fn add_fitting_branch(&mut self, mut branches: Vec<Self>, value: Option<&Value>) {
        self.is_nullable |= branches.iter().any(|branch| branch.is_nullable);
        // A branch that only allows `null`, or only requires some fields, says nothing about the controls.
        branches.retain(|branch| !branch.types.is_empty() || !branch.choices.is_empty());
        if branches.iter().all(|branch| !branch.choices.is_empty()) {
            self.choices.extend(branches.into_iter().flat_map(|branch| branch.choices));
            return;
        }
        let is_only_branch = branches.len() == 1;
        self.is_union |= !is_only_branch;
        let fitting = branches.into_iter().find(|branch| is_only_branch || value.is_some_and(|it| branch.fits(it)));
        let Some(branch) = fitting else { return };
        self.parts.extend(branch.parts);
        self.choices.extend(branch.choices);
        self.is_union |= branch.is_union;
        if self.types.is_empty() {
            self.types = branch.types;
        }
    }

    /// Returns whether `value` looks like this branch of a union: it has the type, the required fields, and the fixed
    /// value of any field that tells the branches apart.
    fn fits(&self, value: &Value) -> bool {
        if !self.choices.is_empty() {
            return self.choices.contains(&value);
        }
        let is_allowed = |(name, value): (&String, &Value)| {
            let schemas = self.of_field(name).into_iter();
            let allowed = Vec::from_iter(schemas.flat_map(|it| list(it, "enum").iter().chain(it.get("const"))));
            allowed.is_empty() || allowed.contains(&value)
        };
        self.types.iter().any(|kind| *kind == type_of(value) || *kind == "integer" && value.is_number())
            && value.as_object().is_none_or(|fields| {
                self.required().iter().all(|name| fields.contains_key(*name)) && fields.iter().all(is_allowed)
            })
    }
}

/// Returns the name that JSON Schema gives to a value's type.
pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
