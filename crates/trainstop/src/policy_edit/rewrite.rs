//! Rewrites a YAML text so that it has other values, changing as few lines as it can.
//!
//! For each value that differs, edits are tried from the smallest to the largest. An edit counts only if the text then
//! parses to exactly what is wanted, so one that would reach another tool through an anchor is never made.

use std::path::Path;

use serde_json::Value;

use super::flow::{yaml_flow_unquoted, yaml_name};
use super::lines::{find_block, indent_of, parse, with_item, with_line_under};

/// The length above which an entry is written on several lines.
const MAX_LINE_CHARS: usize = 110;

/// Returns `text` with the keys and values of `wanted`, which must have every key that the text has. Returns `None` if
/// the text is written in a way that cannot be edited.
pub fn rewrite(path: &Path, text: &str, wanted: &Value) -> Option<String> {
    let mut present = parse(path, text)?;
    if present == *wanted {
        return Some(text.to_owned());
    }
    // JSON has no comments to keep.
    if serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).is_ok() {
        return Some(format!("{wanted:#}\n"));
    }
    let mut text = text.to_owned();
    while let Some(keys) = first_difference(&present, wanted) {
        let (old, new) = (value_at(&present, &keys).cloned(), value_at(wanted, &keys)?);
        set(&mut present, &keys, new.clone())?;
        let keys = Vec::from_iter(keys.iter().map(String::as_str));
        let entries = (1..=keys.len()).rev().filter_map(|depth| with_entry(&text, keys.get(..depth)?, &present));
        let is_as_wanted = |edited: &String| parse(path, edited).as_ref() == Some(&present);
        let edited = small_edits(&text, &keys, old.as_ref(), new).into_iter().chain(entries).find(is_as_wanted)?;
        text = edited;
    }
    Some(text)
}

/// Returns the keys that lead to the first value that `present` lacks or has otherwise. A list's keys are its indexes.
fn first_difference(present: &Value, wanted: &Value) -> Option<Vec<String>> {
    let below = |key: String, present: Option<&Value>, wanted| {
        let rest = present.map_or(Some(Vec::new()), |present| first_difference(present, wanted))?;
        Some([vec![key], rest].concat())
    };
    match (present, wanted) {
        (Value::Object(present), Value::Object(wanted)) => {
            wanted.iter().find_map(|(key, value)| below(key.clone(), present.get(key), value))
        }
        (Value::Array(present), Value::Array(wanted)) => {
            wanted.iter().enumerate().find_map(|(index, value)| below(index.to_string(), present.get(index), value))
        }
        _ => (present != wanted).then(Vec::new),
    }
}

fn value_at<'a>(value: &'a Value, keys: &[impl AsRef<str>]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| match value {
        Value::Array(items) => items.get(key.as_ref().parse::<usize>().ok()?),
        _ => value.get(key.as_ref()),
    })
}

fn set(value: &mut Value, keys: &[String], new: Value) -> Option<()> {
    let Some((key, rest)) = keys.split_first() else {
        *value = new;
        return Some(());
    };
    let inner = match value {
        Value::Array(items) => {
            let index: usize = key.parse().ok()?;
            items.resize(items.len().max(index + 1), Value::Null);
            items.get_mut(index)?
        }
        _ => value.as_object_mut()?.entry(key).or_insert(Value::Null),
    };
    set(inner, rest, new)
}

/// Returns the edits that add one item to a list, or replace one scalar where it stands.
fn small_edits(text: &str, keys: &[&str], old: Option<&Value>, new: &Value) -> Vec<String> {
    let Some(old) = old else {
        let list = keys.split_last().filter(|(index, _)| index.parse::<usize>().is_ok());
        let edited = list.and_then(|(_, list)| with_item(text, list, &yaml_flow_unquoted(new)));
        let long_lines =
            |text: &str| text.lines().filter(|line| line.len() > MAX_LINE_CHARS).map(str::len).sum::<usize>();
        // A list on one line that would grow too long is written anew, with a line for each item.
        let is_tidy =
            |edited: &String| edited.lines().count() > text.lines().count() || long_lines(edited) == long_lines(text);
        return Vec::from_iter(edited.filter(is_tidy));
    };
    let lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let nearest = (1..=keys.len()).rev().find_map(|depth| find_block(&lines, keys.get(..depth)?));
    let offset_of = |line: usize| lines.iter().take(line).map(String::len).sum::<usize>();
    let inside = nearest.map_or(0..0, |block| offset_of(block.start)..offset_of(block.end));
    let bare = old.as_str().map_or_else(|| old.to_string(), str::to_owned);
    let mut edits = Vec::new();
    for spelling in [old.to_string(), format!("'{}'", bare.replace('\'', "''")), bare] {
        for (start, _) in text.match_indices(&spelling).filter(|(start, _)| inside.contains(start)) {
            let mut edited = text.to_owned();
            edited.replace_range(start..start + spelling.len(), &yaml_flow_unquoted(new));
            edits.push(edited);
        }
    }
    edits
}

/// Returns the text with the whole entry at `keys` written anew, as `document` has it. The comments of the old entry
/// stay on its first line, or move above it.
fn with_entry(text: &str, keys: &[&str], document: &Value) -> Option<String> {
    let ((key, above), value) = (keys.split_last()?, value_at(document, keys)?);
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let Some(block) = find_block(&lines, keys) else {
        if above.is_empty() {
            let end = if text.ends_with('\n') { "" } else { line_end };
            return Some(format!("{text}{end}{}{line_end}", entry_lines(key, value, 0).join(line_end)));
        }
        find_block(&lines, above)?;
        return with_line_under(text, above, &entry_lines(key, value, 2 * above.len()).join("\n"));
    };
    let (heading, inside) = lines.get(block.clone())?.split_first()?;
    // Writing all the tools anew would undo their anchors, and part every comment from its tool.
    if keys == ["tools"] && !inside.is_empty() {
        return None;
    }
    let indent = indent_of(heading);
    let mut new = entry_lines(key, value, indent);
    if let Some((first, comment)) = new.first_mut().zip(comment_in(heading)) {
        *first = format!("{first}  {comment}");
    }
    let comments = inside.iter().filter_map(|line| comment_in(line)).map(str::to_owned);
    let new = Vec::from_iter(comments.chain(new).map(|line| format!("{:indent$}{line}{line_end}", "")));
    lines.splice(block, new);
    Some(lines.concat())
}

/// Returns the comment at the end of a line. A `#` inside quotes does not start one.
fn comment_in(line: &str) -> Option<&str> {
    let (mut quote, mut previous) = (None, ' ');
    for (at, next) in line.char_indices() {
        match (quote, next) {
            (None, '#') if previous.is_whitespace() => return Some(line.get(at..)?.trim_end()),
            (None, '"' | '\'') if !previous.is_alphanumeric() => quote = Some(next),
            (Some(open), _) if next == open && previous != '\\' => quote = None,
            _ => {}
        }
        previous = next;
    }
    None
}

/// Writes an entry on one line if it fits there at this indentation, and otherwise with a line for each of its parts.
fn entry_lines(key: &str, value: &Value, indent: usize) -> Vec<String> {
    let (name, flow) = (yaml_name(key), yaml_flow_unquoted(value));
    let parts = match value {
        // A top-level section is written with a line for each entry, so that more can be added.
        _ if indent > 0 && indent + name.len() + flow.len() <= MAX_LINE_CHARS => Vec::new(),
        Value::Object(fields) => fields.iter().flat_map(|(key, value)| entry_lines(key, value, indent + 2)).collect(),
        Value::Array(items) => items.iter().map(|item| format!("- {}", yaml_flow_unquoted(item))).collect(),
        _ => Vec::new(),
    };
    if parts.is_empty() {
        return vec![format!("{name}: {flow}")];
    }
    [format!("{name}:")].into_iter().chain(parts.iter().map(|part| format!("  {part}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str, wanted: &str) -> Option<String> {
        let path = Path::new("policy.yaml");
        rewrite(path, text, &parse(path, wanted).unwrap())
    }

    #[test]
    fn only_the_lines_that_must_change_do_and_every_comment_stays() {
        for (before, after) in [
            ("a:\n  b: true  # Why.\n  c: true\n", "a:\n  b: false  # Why.\n  c: true\n"),
            ("a: [{ n: x, w: 'y > 1' }]\n", "a: [{ n: x, w: \"y > 2\" }]\n"),
            ("a:\r\n  # On b.\r\n  b: [1]\r\n", "a:\r\n  # On b.\r\n  b: [1, 2]\r\n  c: 3\r\n"),
            ("a:\n  b: { c: \"x # y\" }  # Mine.\n", "a:\n  b: { c: \"x # y\", d: 1 }  # Mine.\n"),
            ("tools:\n  \"a.b\":\n    # On c.\n    c: 1\n", "tools:\n  \"a.b\":\n    # On c.\n    c: 1\n    d: 2\n"),
            ("\u{feff}a: 1", "\u{feff}a: 1\nb:\n  c: 2\nd:\n  - e\n"),
            ("a: &x { b: 1 }\nc: *x\n", "a: &x { b: 1 }\nc:\n  b: 1\n  d: 2\n"),
        ] {
            assert_eq!(rewritten(before, after).as_deref(), Some(after));
        }
    }

    #[test]
    fn a_change_that_would_reach_another_entry_through_an_anchor_is_not_made() {
        assert_eq!(rewritten("a: &x\n  b: 1\nc: *x\n", "a: { b: 2 }\nc: { b: 1 }"), None);
        let tools = "tools:\n  a: &x\n    b: 1\n  # On c.\n  c: *x\n";
        assert_eq!(rewritten(tools, "tools: { a: { b: 2 }, c: { b: 1 } }"), None);
    }
}
