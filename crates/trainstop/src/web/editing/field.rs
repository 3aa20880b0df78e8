//! This module turns a call's arguments and its tool's schema into a tree of form fields. The same tree is built to
//! show the form and to read it back, so a value that the reviewer left alone is taken from the call itself.

use std::collections::BTreeSet;

use serde_json::Value;
use trainstop_core::calls::hook::derived_arguments;
use trainstop_core::report::money_view::MoneyView;
use trainstop_core::{Call, Digest, Policy};

use super::shape::{SchemaShape, type_of};

/// A list or an object is edited as JSON if it is nested more deeply than this, or has more entries than this.
const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 200;
/// Once the form has this many fields for the call's own values, further lists and objects are edited as JSON.
const MAX_FILLED_FIELDS: usize = 2000;
/// The same limit, for the fields of lists and objects that the reviewer could add.
const MAX_BLANK_FIELDS: usize = 1000;

static NO_SCHEMA: Value = Value::Null;

/// One value in the form: an argument, a field of an object, or an item of a list.
pub struct EditField<'a> {
    /// The value that the call has, with money in major units.
    pub original: Option<&'a Value>,
    /// The value that the control starts with, which is the original or else the schema's default.
    pub initial: Option<&'a Value>,
    pub presence: FieldPresence,
    pub is_optional: bool,
    pub is_nullable: bool,
    /// Whether the schema allows values that the control cannot make, so that JSON is offered too.
    pub offers_json: bool,
    /// Whether the field's argument contains money that is shown in major units.
    pub has_money: bool,
    pub description: Option<&'a str>,
    pub control: EditControl<'a>,
}

/// What is sent for a field.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldPresence {
    /// The value in the field's control.
    Given,
    /// The JSON that was typed in place of the control.
    Json,
    Null,
    Absent,
}

pub enum EditControl<'a> {
    Text,
    Number {
        is_whole: bool,
    },
    Amount {
        hint: String,
        is_text: bool,
    },
    Switch,
    Choice(Vec<&'a Value>),
    /// `blank` is the field of an item that the reviewer adds.
    List {
        items: Vec<EditField<'a>>,
        blank: Box<EditField<'a>>,
    },
    /// `blank` is the field of a value whose name the reviewer types, if the object takes such values.
    Object {
        members: Vec<(&'a str, EditField<'a>)>,
        blank: Option<Box<EditField<'a>>>,
    },
    /// A list or an object that is too large for controls.
    Json,
    /// A new value whose type is not known, so the reviewer says whether it is text, a number or JSON.
    Untyped,
    /// An argument that the gate works out from the others.
    Derived,
}

/// Returns the field that holds all of a call's arguments.
pub fn arguments_of<'a>(call: &Call, policy: &'a Policy, money: &'a MoneyView<'a>) -> EditField<'a> {
    let schema = policy.tool(&call.tool).and_then(|tool| tool.schema.as_ref());
    let root = schema.map_or(&NO_SCHEMA, |schema| &schema.json);
    let names = schema.iter().flat_map(|schema| &schema.names).map(String::as_str).collect();
    let mut builder = FieldBuilder { root, names, money, place: Vec::new(), filled: 0, blank: 0 };
    let mut field = builder.field(&[root], Some(money.shown()), None);
    if let EditControl::Object { members, blank } = &mut field.control {
        // The `schema` check refuses an argument that the schema does not name.
        *blank = blank.take().filter(|_| schema.is_none());
        let derived = derived_arguments(policy, call);
        members.retain(|(name, member)| member.original.is_some() || !derived.contains(name));
        for (_, member) in members.iter_mut().filter(|(name, _)| derived.contains(name)) {
            member.control = EditControl::Derived;
        }
    }
    field
}

/// Returns the name in the form of an object's field. It ends in a digest, because a name may have any characters.
pub fn member_key(key: &str, name: &str) -> String {
    format!("{key}-{}", short_digest(name))
}

pub fn choice_key(choice: &Value) -> String {
    short_digest(&choice.to_string())
}

impl EditField<'_> {
    /// Returns the text that the field's box starts with.
    pub fn text(&self) -> String {
        match self.initial {
            Some(Value::String(text)) => text.clone(),
            _ => self.json(),
        }
    }

    pub fn json(&self) -> String {
        self.initial.map(|value| format!("{value:#}")).unwrap_or_default()
    }
}

impl FieldPresence {
    pub const ALL: [Self; 4] = [Self::Given, Self::Json, Self::Null, Self::Absent];

    pub fn word(self) -> &'static str {
        match self {
            Self::Given => "given",
            Self::Json => "json",
            Self::Null => "null",
            Self::Absent => "absent",
        }
    }
}

struct FieldBuilder<'a> {
    root: &'a Value,
    /// The name of every argument in the schema, including those in a branch that the call does not fit.
    names: Vec<&'a str>,
    money: &'a MoneyView<'a>,
    /// The names and indexes that lead to the field that is being built.
    place: Vec<Value>,
    filled: usize,
    blank: usize,
}

impl<'a> FieldBuilder<'a> {
    /// Builds a field. For a new value, `sibling` is a similar value that shows its type where the schema does not.
    fn field(
        &mut self,
        schemas: &[&'a Value],
        original: Option<&'a Value>,
        sibling: Option<&'a Value>,
    ) -> EditField<'a> {
        let value = original.filter(|value| !value.is_null());
        let sample = value.or(sibling.filter(|sibling| !sibling.is_null()));
        let shape = SchemaShape::of(self.root, schemas, sample);
        let control = self.control(&shape, value, sample);
        let default = shape.keyword("default").filter(|default| match &control {
            EditControl::Text => default.is_string(),
            EditControl::Number { .. } => default.is_number(),
            EditControl::Switch | EditControl::Choice(_) => true,
            _ => false,
        });
        let is_null = original.is_some_and(Value::is_null);
        EditField {
            original,
            initial: value.or(default),
            presence: if is_null { FieldPresence::Null } else { FieldPresence::Given },
            is_optional: true,
            is_nullable: shape.is_nullable || is_null,
            offers_json: shape.is_union && !matches!(control, EditControl::Json | EditControl::Untyped),
            has_money: self.place.first().and_then(Value::as_str).is_some_and(|name| self.money.has_money(name)),
            description: shape.keyword("description").and_then(Value::as_str),
            control,
        }
    }

    fn control(
        &mut self,
        shape: &SchemaShape<'a>,
        value: Option<&'a Value>,
        sample: Option<&'a Value>,
    ) -> EditControl<'a> {
        let declared = shape.types.first().copied().filter(|_| shape.types.len() == 1);
        let kind = value.map(type_of).or(declared).or(sample.map(type_of));
        if !matches!(kind, Some("array" | "object" | "boolean"))
            && let Some(hint) = self.money.amount_hint(&self.place)
        {
            return EditControl::Amount { hint, is_text: kind == Some("string") };
        }
        if !shape.choices.is_empty() {
            let unlisted = value.filter(|value| !shape.choices.contains(value));
            return EditControl::Choice(unlisted.into_iter().chain(shape.choices.iter().copied()).collect());
        }
        match kind {
            Some("string") => EditControl::Text,
            Some("number" | "integer") => EditControl::Number { is_whole: declared == Some("integer") },
            Some("boolean") => EditControl::Switch,
            Some("array" | "object") if !self.has_room_for(value) => EditControl::Json,
            Some("array") => self.list(shape, value, sample),
            Some("object") => self.object(shape, value, sample),
            _ => EditControl::Untyped,
        }
    }

    fn has_room_for(&self, value: Option<&Value>) -> bool {
        let has_room = match value {
            Some(Value::Array(items)) => items.len() <= MAX_ENTRIES && self.filled < MAX_FILLED_FIELDS,
            Some(Value::Object(fields)) => fields.len() <= MAX_ENTRIES && self.filled < MAX_FILLED_FIELDS,
            _ => self.blank < MAX_BLANK_FIELDS,
        };
        self.place.is_empty() || has_room && self.place.len() <= MAX_DEPTH
    }

    fn list(
        &mut self,
        shape: &SchemaShape<'a>,
        value: Option<&'a Value>,
        sample: Option<&'a Value>,
    ) -> EditControl<'a> {
        let given = value.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let items = given.iter().enumerate();
        let items =
            items.map(|(index, item)| self.inner(index.into(), &shape.of_item(index), Some(item), None)).collect();
        let sibling = sample.and_then(|sample| sample.get(0));
        let blank = self.inner(given.len().into(), &shape.of_item(given.len()), None, sibling);
        EditControl::List { items, blank: Box::new(blank) }
    }

    fn object(
        &mut self,
        shape: &SchemaShape<'a>,
        value: Option<&'a Value>,
        sample: Option<&'a Value>,
    ) -> EditControl<'a> {
        let is_root = self.place.is_empty();
        // The arguments as a whole cannot be typed as JSON, so no branch of a union may hold on to one of them.
        let required = if is_root && shape.is_union { Vec::new() } else { shape.required() };
        let mut names = shape.field_names();
        names.extend(sample.and_then(Value::as_object).into_iter().flatten().map(|(name, _)| name.as_str()));
        names.extend(self.names.iter().copied().filter(|_| is_root));
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(*name));

        let mut members = Vec::new();
        for name in names {
            let (original, sibling) = (value.and_then(|it| it.get(name)), sample.and_then(|it| it.get(name)));
            let mut member = self.inner(name.into(), &shape.of_field(name), original, sibling);
            member.is_optional = !required.contains(&name) || value.is_some() && original.is_none();
            // A new object starts with the fields that it needs, and those that its sibling has.
            if original.is_none() && member.is_optional && sibling.is_none() {
                member.presence = FieldPresence::Absent;
            }
            members.push((name, member));
        }
        members.sort_by_key(|(_, member)| member.presence == FieldPresence::Absent);
        let others = Vec::from_iter(shape.keyword("additionalProperties"));
        let blank = shape.takes_any_name().then(|| Box::new(self.inner("".into(), &others, None, None)));
        EditControl::Object { members, blank }
    }

    /// Builds the field that is one step further in.
    fn inner(
        &mut self,
        step: Value,
        schemas: &[&'a Value],
        original: Option<&'a Value>,
        sibling: Option<&'a Value>,
    ) -> EditField<'a> {
        self.filled += usize::from(original.is_some() || self.blank >= MAX_BLANK_FIELDS);
        self.blank += usize::from(original.is_none());
        self.place.push(step);
        let field = self.field(schemas, original, sibling);
        self.place.pop();
        field
    }
}

fn short_digest(text: &str) -> String {
    format!("{:.16}", Digest::of(text).to_string())
}
