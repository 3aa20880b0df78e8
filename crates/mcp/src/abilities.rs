//! Which of a server's questions a client has declared that it can answer.

use serde_json::{Value, json};

use crate::wire;

/// The extension of the modern revision.
pub const TASKS: &str = "io.modelcontextprotocol/tasks";

/// The capability that a question needs, and the feature of it if it needs one.
pub fn needed(question: &Value) -> Option<(&'static str, Option<&'static str>)> {
    match wire::method(question)? {
        "elicitation/create" if question.pointer("/params/mode").is_some_and(|mode| mode == "url") => {
            Some(("elicitation", Some("url")))
        }
        "elicitation/create" => Some(("elicitation", Some("form"))),
        "sampling/createMessage" => Some(("sampling", question.pointer("/params/tools").map(|_| "tools"))),
        "roots/list" => Some(("roots", None)),
        _ => None,
    }
}

pub fn can_answer(capabilities: &Value, question: &Value) -> bool {
    let Some((name, feature)) = needed(question) else { return false };
    let Some(declared) = capabilities.get(name).and_then(Value::as_object) else { return false };
    // Elicitation with no mode named means forms.
    feature.is_none_or(|feature| declared.contains_key(feature) || feature == "form" && !declared.contains_key("url"))
}

/// The named capabilities, with only the features that questions need.
pub fn narrowed<'a>(capabilities: &Value, names: impl IntoIterator<Item = &'a str>) -> Value {
    let narrow = |name: &'a str| {
        let features = ["form", "url", "tools", "context"].into_iter();
        let declared = capabilities.get(name)?.as_object()?;
        Some((
            name,
            features
                .filter(|feature| declared.contains_key(*feature))
                .map(|feature| (feature, json!({})))
                .collect::<Value>(),
        ))
    };
    names.into_iter().filter_map(narrow).collect()
}

/// What a go-between declares for the named capabilities, before it knows which client will be asked.
pub fn widest<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    narrowed(&json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} }), names)
}
