//! Decides whether a tool that no pack knows only reads. The server must say so, and the tool's name and arguments must
//! agree, because servers also mark tools that write as read-only.

use std::collections::HashSet;

use serde_json::Value;
use trainstop_core::policy::{takes_program, words_of};

use crate::console::client::{items_at, text_at};

/// The verbs that ask for information. A word of `NOUNS_OR_VERBS` that follows one of them is a noun.
const READ_VERBS: &str = "analyse analyze browse calculate compare compute count describe determine diagnose discover \
    estimate explain fetch find geocode get identify inspect list look lookup measure preview query read retrieve \
    return search show summarize troubleshoot view";
/// The other words that show a tool's name to be that of a read.
const READ_NOUNS: &str = "details diff docs health help history info log logs metrics reader stat stats status summary top \
    tree usage whoami";
/// The words that always speak of a change.
const WRITE_VERBS: &str = "accept acknowledge activate add append apply approve assign cancel claim clear close \
    confirm consume create delete destroy disable dismiss drop edit enable erase exec execute generate insert kill \
    mark modify move pay pop provision publish purge put register reject remove rename renew replace reset restart \
    restore revoke rotate save send set start stop submit subscribe toggle trigger update upload upsert wipe write";
/// The words that speak of a change in `merge_branch`, but not in `get_merge_request`.
const NOUNS_OR_VERBS: &str = "archive change charge commit copy deploy download export grant import install invite \
    lock merge patch post push refund renewal run share sync transfer";
/// The words that mark an argument as open-ended. It can send data out, as a URL can, or make a change, as SQL can.
pub const OPEN_ENDED: &str = "cmd command endpoint href link script sql uri uris url urls webhook";
pub const PATH_WORDS: &str = "dir directory file filename filepath files folder path paths";
/// The words that show a path to be one that the tool writes to.
const OUTPUT_WORDS: &str = "dest destination download export out output save saved saves store write writes written";
/// The names of an argument that chooses what the tool does.
const OPERATION_WORDS: &str = "action method mode op operation";
/// The keys under which a schema keeps its shared definitions.
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Returns whether the tool may run with nobody asked.
pub fn only_reads(name: &str, definition: &Value) -> bool {
    let hint = |hint| definition.get("annotations").and_then(|hints| hints.get(hint)).is_some_and(|flag| *flag == true);
    let arguments = properties_in(definition.get("inputSchema").unwrap_or(&Value::Null));
    let text_names = arguments.iter().filter(|(_, schema)| is_free_text(schema)).map(|(name, _)| *name);
    hint("readOnlyHint")
        && !hint("destructiveHint")
        && (has_any_word(name, READ_VERBS) || has_any_word(name, READ_NOUNS) || is_described_as_read(definition))
        && !speaks_of_change(name)
        && !takes_program([name, ""], text_names)
        && !arguments.iter().any(|(name, schema)| can_send_or_change(name, schema))
}

/// Returns whether any word of `text` is one of the space-separated words in `list`.
pub fn has_any_word(text: &str, list: &str) -> bool {
    words_of(text).iter().any(|word| is_in(word, list))
}

/// Returns the name and the schema of every property in a schema, at any depth. A shared definition counts only if
/// the schema refers to it, because some servers give each tool the definitions of their whole API.
pub fn properties_in(schema: &Value) -> Vec<(&str, &Value)> {
    let (mut pending, mut found, mut followed) = (vec![schema], Vec::new(), HashSet::new());
    while let Some(value) = pending.pop() {
        if let Some(reference) = value.get("$ref").and_then(Value::as_str).filter(|it| followed.insert(*it)) {
            // Any of the definitions may be meant by a reference that is not a plain pointer.
            match reference.strip_prefix('#').and_then(|pointer| schema.pointer(pointer)) {
                Some(target) => pending.push(target),
                None if followed.insert("") => pending.extend(DEFINITIONS.iter().filter_map(|key| schema.get(key))),
                None => {}
            }
        }
        let properties = value.get("properties").and_then(Value::as_object).into_iter().flatten();
        found.extend(properties.map(|(name, schema)| (name.as_str(), schema)));
        pending.extend(value.as_array().into_iter().flatten());
        let is_used = |key: &str| !std::ptr::eq(value, schema) || !DEFINITIONS.contains(&key);
        pending.extend(value.as_object().into_iter().flatten().filter(|(key, _)| is_used(key)).map(|(_, inner)| inner));
    }
    found
}

/// Returns whether the description starts with a verb such as "Lists", and its first sentence speaks of no change.
fn is_described_as_read(definition: &Value) -> bool {
    let sentence = text_at(definition, "/description").trim().split(['.', '\n']).next().unwrap_or_default();
    let words = words_of(sentence);
    let is_form_of = |word: &str, list| {
        [Some(word), word.strip_suffix('s'), word.strip_suffix("es")].into_iter().flatten().any(|it| is_in(it, list))
    };
    let is_change = |word: &String| is_form_of(word, WRITE_VERBS);
    words.first().is_some_and(|first| is_form_of(first, READ_VERBS)) && !words.iter().any(is_change)
}

fn speaks_of_change(name: &str) -> bool {
    let words = words_of(name);
    let is_other_step = |(word, next): (&String, &String)| is_in(word, "and or then") && !is_in(next, READ_VERBS);
    has_any_word(name, WRITE_VERBS)
        || words.iter().zip(words.iter().skip(1)).any(is_other_step)
        || words.iter().take_while(|word| !is_in(word, READ_VERBS)).any(|word| is_in(word, NOUNS_OR_VERBS))
}

/// Returns whether an argument could make the tool send data out, write a file or change something.
fn can_send_or_change(name: &str, schema: &Value) -> bool {
    if text_at(schema, "/type") == "boolean" {
        // A switch such as `isUrl` makes another argument open-ended.
        return starts_with_change(name) || has_any_word(name, "as is") && has_any_word(name, OPEN_ENDED);
    }
    if !is_free_text(schema) {
        return can_choose_change(name, schema);
    }
    let mut formats = ["/format", "/items/format", "/anyOf/0/format"].into_iter().map(|at| text_at(schema, at));
    let is_id = words_of(name).last().is_some_and(|last| is_in(last, "id ids"));
    let is_output = has_any_word(name, OUTPUT_WORDS) || has_any_word(text_at(schema, "/description"), OUTPUT_WORDS);
    has_any_word(name, OPEN_ENDED) && !is_id
        || formats.any(|format| has_any_word(format, OPEN_ENDED))
        || has_any_word(name, PATH_WORDS) && is_output
}

/// Returns whether an argument chooses what the tool does, and one of its choices is a change.
pub fn can_choose_change(name: &str, schema: &Value) -> bool {
    let mut choices = items_at(schema, "/enum").iter().filter_map(Value::as_str);
    has_any_word(name, OPERATION_WORDS) && choices.any(starts_with_change)
}

fn starts_with_change(text: &str) -> bool {
    words_of(text).first().is_some_and(|first| is_in(first, WRITE_VERBS))
}

/// Returns whether an argument can hold text of the agent's choosing.
fn is_free_text(schema: &Value) -> bool {
    schema.get("enum").is_none() && !is_in(text_at(schema, "/type"), "boolean integer number")
}

/// Returns whether `word` is one of the space-separated words in `list`.
pub fn is_in(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
