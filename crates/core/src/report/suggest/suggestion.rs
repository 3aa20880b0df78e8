//! Defines a suggested change to the policy, and makes that change to the policy's keys and values.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::base::ids::ActionId;
use crate::policy::Tool;

/// A change to one tool's entry in the policy, with the reason for it and the actions that support it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Suggestion {
    pub tool: String,
    /// The tenant whose actions the suggestion is based on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The key to change in the tool's entry, as a dotted path.
    pub key: String,
    /// The suggested value. If the key holds a list, add the value to the list. Otherwise replace the key's value.
    pub value: Value,
    pub why: String,
    pub evidence: Vec<ActionId>,
    /// The steps of `key`. A step into a list names the item that has that `name`.
    #[serde(skip)]
    keys: Vec<String>,
    /// The text that `value` adds to the end of the key's present text. Several such additions can be combined.
    #[serde(skip)]
    pub(super) appended_text: Option<String>,
    /// The budget that the change needs, as an entry for the policy's `budgets`.
    #[serde(skip)]
    pub(super) budget: Option<Value>,
}

impl Suggestion {
    pub(super) fn new(tool: &Tool, keys: &[&str], value: Value, why: String, evidence: Vec<ActionId>) -> Self {
        Self {
            tool: tool.name.clone(),
            tenant: None,
            key: keys.join("."),
            value,
            why,
            evidence,
            keys: keys.iter().map(|key| (*key).to_owned()).collect(),
            appended_text: None,
            budget: None,
        }
    }

    pub(super) fn for_tenant(self, tenant: Option<&str>) -> Self {
        Self { tenant: tenant.map(str::to_owned), ..self }
    }

    /// Makes the change in the tool's entry, as the policy writes it.
    pub fn apply_to_entry(&self, entry: &mut Value) {
        match (self.keys.iter().try_fold(entry, |value, key| step_into(value, key)), &self.appended_text) {
            (Some(Value::String(text)), Some(appended)) => text.push_str(appended),
            (Some(present), _) => merge(present, &self.value),
            (None, _) => {}
        }
    }

    /// Makes the part of the change that is outside the tool's entry, in the keys and values of the main file.
    pub fn apply_to_main_file(&self, main: &mut Value) {
        if let Some(budget) = &self.budget
            && let Some(budgets) = step_into(main, "budgets")
        {
            merge(budgets, budget);
        }
    }
}

/// Returns the value under `key`, which is added as null if a map lacks it.
fn step_into<'a>(value: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    if value.is_null() {
        *value = Map::new().into();
    }
    match value {
        Value::Array(items) => items.iter_mut().find(|item| item.get("name").is_some_and(|name| name == key)),
        Value::Object(fields) => Some(fields.entry(key).or_insert(Value::Null)),
        _ => None,
    }
}

/// Adds the items of a list and the entries of a map to those that are present, and replaces anything else.
fn merge(present: &mut Value, added: &Value) {
    match (present, added) {
        (Value::Array(items), Value::Array(added)) => {
            let new = Vec::from_iter(added.iter().filter(|item| !items.contains(item)).cloned());
            items.extend(new);
        }
        (Value::Object(fields), Value::Object(added)) => {
            for (key, value) in added {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (present, _) => present.clone_from(added),
    }
}
