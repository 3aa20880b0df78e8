//! Works out the cover that lifts a tool's `approval.required`. It fixes what the call acts on, and leaves only the
//! call's prose open. A string is prose only if the policy or its name says so. Every other string is fixed, because it
//! could be a destination or a program. If the tool is known to take a program, its prose is fixed too.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::base::json::{leaves, object_keys, plain_decimal, pointer_step, scalar_text};
use crate::model::call::{Call, Runner};
use crate::model::remembered::Cover;
use crate::policy::{ArgumentRules, Bindings, Tool, UNREGISTERED, takes_program, words_of};
use crate::values::destination::{PathBase, ValueKind};

/// The number of values that a cover may fix, and their total size. A reviewer must be able to read them all.
const MAX_VALUES: usize = 100;
const MAX_BYTES: usize = 16 << 10;

/// The words that mark a field as prose when they end its name, as in `message` or `newText`.
const PROSE_WORDS: &[&str] = &[
    "body",
    "caption",
    "comment",
    "content",
    "contents",
    "description",
    "html",
    "markdown",
    "message",
    "note",
    "notes",
    "reason",
    "reply",
    "subject",
    "summary",
    "text",
    "title",
];

const PATH_WORDS: &[&str] =
    &["cwd", "dir", "directory", "file", "filename", "filepath", "files", "folder", "path", "paths"];

/// Returns the call's cover. Returns `None` if the tool does not always need approval, or if the call has no resource
/// and no typed value to tell it from the tool's other calls.
pub(crate) fn same_call_cover(tool: &Tool, call: &Call, bindings: Bindings<'_>) -> Option<Cover> {
    let settings = tool.remember.filter(|_| tool.approval_required)?;
    let arguments = bindings.args.as_object()?;
    // A tool that its caller runs may have no schema, so the names in the call count too.
    let is_program =
        settings.takes_program || takes_program([&call.tool, &tool.upstream_name], object_keys(bindings.args));
    // The policy says nothing of an unlisted tool's paths, so one approval would open every file that the tool can reach.
    if tool.name == UNREGISTERED && takes_path(bindings.args) {
        return None;
    }
    if settings.is_for_whole_tool && !is_program {
        return Some(Cover::WholeTool);
    }
    let mut typed = BTreeMap::new();
    for argument in tool.arguments.iter().filter(|argument| argument.kind != ValueKind::Text) {
        if typed.len() + argument.values(bindings.args).len() > MAX_VALUES {
            return None;
        }
        for (pointer, value) in argument.values_with_pointers(bindings.args) {
            typed.insert(pointer, spelling(argument, value, bindings)?);
        }
    }
    if typed.is_empty() && call.resource.is_none() {
        return None;
    }
    if let Some(path) = call.resource.as_deref().and_then(|resource| resource.strip_prefix("path:"))
        && !tool.arguments.iter().any(|argument| argument.kind == ValueKind::Path)
    {
        typed.insert("real path".to_owned(), real_path(path, &tool.absolute_paths)?);
    }
    let texts = tool.arguments.iter().filter(|argument| argument.kind == ValueKind::Text);
    let declared = HashSet::<_>::from_iter(texts.flat_map(|it| it.values(bindings.args)).map(std::ptr::from_ref));
    let is_open = |field: &str, value: &Value| {
        let is_named_as_prose = || words_of(field).last().is_some_and(|word| PROSE_WORDS.contains(&word.as_str()));
        !is_program && (declared.contains(&std::ptr::from_ref(value)) || is_named_as_prose())
    };
    let mut values = BTreeMap::new();
    let remark = if let Runner::Hook { remark } = &call.runner { remark.as_ref() } else { None };
    for (name, value) in arguments.iter().filter(|(name, _)| Some(*name) != remark) {
        add_fixed_values(name, value, &is_open, &mut vec![pointer_step(name)], &mut values)?;
    }
    // A string that only names the resource is fixed by the resource already.
    let resource_id = call.resource.as_deref().and_then(|resource| Some(resource.split_once(':')?.1));
    let in_resource = Vec::from_iter(tool.resource.iter().flat_map(|template| template.arguments()).map(pointer_step));
    values.retain(|pointer, value| is_program || !in_resource.contains(pointer) || resource_id != Some(value.as_str()));
    values.extend(typed);
    let bytes: usize = values.iter().map(|(pointer, value)| pointer.len() + value.len()).sum();
    let fits = values.len() <= MAX_VALUES && bytes + call.resource.as_ref().map_or(0, String::len) <= MAX_BYTES;
    let resource = call.resource.clone();
    fits.then_some(if is_program {
        Cover::ExactCall { resource, values }
    } else {
        Cover::SameCall { resource, values }
    })
}

/// Returns whether any argument is named like a path, or has a value that looks like one.
fn takes_path(arguments: &Value) -> bool {
    let looks_like_path =
        |text: &str| text.starts_with(['/', '~']) || text.starts_with("file:") || text.contains("../");
    object_keys(arguments).flat_map(words_of).any(|word| PATH_WORDS.contains(&word.as_str()))
        || leaves(arguments).filter_map(Value::as_str).any(|text| looks_like_path(&text.trim_start().to_lowercase()))
}

/// Returns the file that a `path:` resource leads to, so that replacing it with a symbolic link ends the cover. Returns
/// `None` for a relative path, which only the tool can resolve, and for a file that no remembered approval may cover.
fn real_path(path: &str, base: &PathBase) -> Option<String> {
    let parsed = ValueKind::Path.parse(&path.into(), base).ok()?;
    let file = parsed.first().filter(|file| file.folder_of_ordinary_file(base).is_some())?;
    file.sole_interpretation().map(str::to_owned)
}

/// Returns a text that is equal for two values only if they mean the same.
fn spelling(argument: &ArgumentRules, value: &Value, bindings: Bindings<'_>) -> Option<String> {
    if argument.kind == ValueKind::Path {
        // The real path is used, so that replacing the file with a symbolic link makes it another value.
        let parsed = argument.kind.parse(value, &argument.base).ok()?;
        return parsed.first()?.sole_interpretation().map(str::to_owned);
    }
    if argument.money.currency.is_some() {
        // A reviewer reads this text, and would take 1050 cents for 1,050 dollars.
        return argument.money.display(value, bindings);
    }
    argument.kind.canonical(value, &argument.base).or_else(|| scalar_text(value).map(Into::into))
}

/// Adds each number, boolean and string in `value` to `found`, under its JSON pointer, except the strings for which
/// `is_open` is true. `field` is the nearest key above `value`, and `steps` leads to `value`. Returns `None` as soon as
/// there are too many.
fn add_fixed_values(
    field: &str,
    value: &Value,
    is_open: &dyn Fn(&str, &Value) -> bool,
    steps: &mut Vec<String>,
    found: &mut BTreeMap<String, String>,
) -> Option<()> {
    let mut descend = |step: String, field: &str, inner| {
        steps.push(step);
        let result = add_fixed_values(field, inner, is_open, steps, found);
        steps.pop();
        result
    };
    let text = match value {
        Value::Array(items) => {
            return items.iter().enumerate().try_for_each(|(index, item)| descend(format!("/{index}"), field, item));
        }
        Value::Object(fields) => {
            return fields.iter().try_for_each(|(key, inner)| descend(pointer_step(key), key, inner));
        }
        Value::String(text) if !is_open(field, value) => text.clone(),
        Value::Null | Value::String(_) => return Some(()),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => plain_decimal(number),
    };
    let pointer = steps.concat();
    let fits = pointer.len() <= MAX_BYTES && found.len() < MAX_VALUES;
    found.insert(pointer, text);
    fits.then_some(())
}
