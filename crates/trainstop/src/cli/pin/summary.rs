//! Says in a few lines how tools' definitions have changed. What was removed is only named. Everything that was added
//! is shown whole, because any text that an agent will read can carry an attack.

use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};
use trainstop_engine::pins::PinChange;

use crate::console::terminal::{escape_unambiguously, inline};

/// A difference that at least this many tools share is shown once for all of them.
const MIN_TOOLS_SHARING: usize = 3;

/// Returns the summary of all the changes.
pub fn summarize(changes: &[PinChange]) -> String {
    let by_tool = Vec::from_iter(changes.iter().map(|it| (it, differences(it.pinned.as_ref(), it.offered.as_ref()))));
    let mut groups = Vec::<(Vec<&PinChange>, Vec<&str>)>::new();
    for (change, differences) in &by_tool {
        for difference in differences {
            let sharing = by_tool.iter().filter(|(other, all)| other.pinned.is_some() && all.contains(difference));
            let mut tools = Vec::from_iter(sharing.map(|(other, _)| *other));
            if tools.len() < MIN_TOOLS_SHARING || change.pinned.is_none() {
                tools = vec![*change];
            }
            let is_same = |others: &[&PinChange]| others.iter().map(|it| &it.tool).eq(tools.iter().map(|it| &it.tool));
            match groups.iter_mut().find(|(others, _)| is_same(others)) {
                Some((_, shown)) if shown.contains(&difference.as_str()) => {}
                Some((_, shown)) => shown.push(difference),
                None => groups.push((tools, vec![difference])),
            }
        }
    }
    let paragraph = |(tools, shown): &(Vec<&PinChange>, Vec<&str>)| {
        let verb = match tools.as_slice() {
            [text] if text.is_instructions => "have changed",
            [tool] if tool.pinned.is_none() => "has no pin yet",
            [_] => "has changed",
            _ => "have all changed",
        };
        let names = Vec::from_iter(tools.iter().map(|change| change.tool.as_str())).join(", ");
        format!("{} {verb}:\n{}", inline(&names), shown.join("\n"))
    };
    Vec::from_iter(groups.iter().map(paragraph)).join("\n")
}

/// Returns everything in a tool's definition, in the form in which a change is shown.
pub fn describe_definition(definition: &Value) -> String {
    differences(None, Some(definition)).join("\n")
}

/// Returns the differences between two definitions. Each is one line, or several for a text.
fn differences(pinned: Option<&Value>, offered: Option<&Value>) -> Vec<String> {
    let [mut pinned, mut offered] =
        [pinned, offered].map(|it| it.and_then(Value::as_object).cloned().unwrap_or_default());
    pinned.shift_remove("name");
    offered.shift_remove("name");
    let mut found = Vec::new();
    compare_fields(&[], &pinned, &offered, &mut found);
    if found.is_empty() {
        found.push("  nothing but its name".to_owned());
    }
    found
}

fn compare_fields(path: &[&str], old: &Map<String, Value>, new: &Map<String, Value>, found: &mut Vec<String>) {
    for key in new.keys().chain(old.keys().filter(|key| !new.contains_key(*key))) {
        compare(&[path, &[key.as_str()]].concat(), old.get(key), new.get(key), found);
    }
}

fn compare(path: &[&str], old: Option<&Value>, new: Option<&Value>, found: &mut Vec<String>) {
    let is_arguments = matches!(path, ["inputSchema"] | ["inputSchema", "properties"]);
    let is_prose = matches!(path.last(), Some(&("description" | "instructions")));
    let shown = |value: &Value| inline(&value.to_string());
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => compare_fields(path, old, new, found),
        (None, Some(Value::Object(new))) if is_arguments => compare_fields(path, &Map::new(), new, found),
        (None, Some(kind)) if path == ["inputSchema", "type"] && kind == "object" => {}
        (None | Some(Value::String(_)), Some(Value::String(new))) if is_prose => {
            found.push(format!(
                "  {}:{}",
                label(path),
                changed_lines(old.and_then(Value::as_str).unwrap_or_default(), new)
            ));
        }
        (None, Some(new)) => found.push(format!("  {} is new: {}", label(path), shown(new))),
        (Some(old), Some(new)) => found.push(format!("  {} was {}, and is {}", label(path), shown(old), shown(new))),
        (_, None) => found.push(format!("  {} is gone", label(path))),
    }
}

fn label(path: &[&str]) -> String {
    escape_unambiguously(&match path {
        ["inputSchema", "properties", name] => format!("argument `{name}`"),
        ["inputSchema", "properties", name, rest @ ..] => format!("{} of argument `{name}`", rest.join(".")),
        ["inputSchema", "required"] => "the list of required arguments".to_owned(),
        _ => path.join("."),
    })
}

/// Returns the lines that differ between two texts, each after a line break and a `-` or a `+`.
fn changed_lines(old: &str, new: &str) -> String {
    let diff = TextDiff::from_lines(old, new);
    let changed = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    changed.map(|it| format!("\n{}   {}", it.tag(), escape_unambiguously(it.value().trim_end_matches('\n')))).collect()
}
