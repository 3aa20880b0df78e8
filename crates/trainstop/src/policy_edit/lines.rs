//! Finds keys in the lines of a policy's text, and adds lines under them. The caller must parse the new text to see that
//! it says what was meant.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;
use trainstop_core::policy::{SourceFile, yaml};

use super::flow::yaml_flow;

/// Returns the keys and values of a policy's text, or `None` if it is not YAML.
pub fn parse(path: &Path, text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}').to_owned();
    yaml::read(&SourceFile { name: path.display().to_string(), text }).ok()
}

/// Returns the text with `item` at the end of the list at `keys`, which may be on one line, have a line for each item,
/// or be missing.
pub fn with_item(text: &str, keys: &[&str], item: &str) -> Option<String> {
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let Some(block) = find_block(&lines, keys) else {
        let (key, above) = keys.split_last()?;
        return with_line_under(text, above, &format!("{key}: [{item}]"));
    };
    let line = lines.get_mut(block.start)?;
    if line.trim_end().ends_with(": []") {
        *line = line.replacen(": []", ":", 1);
    } else if let Some((list, rest)) = line.rsplit_once(']').filter(|_| value_in(line).starts_with('[')) {
        *line = format!("{list}, {item}]{rest}");
        return Some(lines.concat());
    }
    with_line_under(&lines.concat(), keys, &format!("- {item}"))
}

/// Returns the text with `entries` at the end of a top-level section that is written in braces. An empty section loses
/// its braces, and gets the same entries as `lines`.
pub fn with_entries_in_braces(text: &str, section: &str, entries: &Value, lines: &str) -> Option<String> {
    let all = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let block = find_block(&all, &[section])?;
    let (before, inside, after) = (all.get(..block.start)?.concat(), all.get(block.clone())?, all.get(block.end..)?);
    let (inside, after) = (inside.concat(), after.concat());
    let (opened, rest) = inside.rsplit_once('}')?;
    if let Some(heading) = opened.trim_end().strip_suffix('{') {
        return with_line_under(&format!("{before}{}{rest}{after}", heading.trim_end()), &[section], lines);
    }
    let added = yaml_flow(entries);
    Some(format!("{before}{},{}{rest}{after}", opened.trim_end().trim_end_matches(','), added.strip_prefix('{')?))
}

/// Returns the text with `entry`, which may have several lines, at the end of the block at `keys`. A missing top-level
/// section is added.
pub fn with_line_under(text: &str, keys: &[&str], entry: &str) -> Option<String> {
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let text = if text.ends_with('\n') { text.to_owned() } else { format!("{text}{line_end}") };
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let indented =
        |indent: usize| String::from_iter(entry.lines().map(|line| format!("{:indent$}{line}{line_end}", "")));
    let Some(block) = find_block(&lines, keys) else {
        let [section] = keys else { return None };
        return Some(format!("{text}{section}:{line_end}{}", indented(2)));
    };
    let (heading, inside) = lines.get(block.clone())?.split_first()?;
    let indent = inside.iter().find(|line| has_content(line)).map_or(indent_of(heading) + 2, |line| indent_of(line));
    lines.insert(block.end, indented(indent));
    Some(lines.concat())
}

/// Returns the lines of the key at `keys`, from its own line to the last one that is indented below it.
pub(super) fn find_block(lines: &[String], keys: &[&str]) -> Option<Range<usize>> {
    let (mut inside, mut block) = (0..lines.len(), None);
    for key in keys {
        let numbered = || inside.clone().zip(lines.iter().skip(inside.start));
        let indent = numbered().map(|(_, line)| line).find(|line| has_content(line)).map(|line| indent_of(line))?;
        let spellings = [format!("{key}:"), format!("\"{key}\":"), format!("'{key}':")];
        let is_key = |line: &str| spellings.iter().any(|spelling| line.trim_start().starts_with(spelling));
        let (start, _) = numbered().find(|(_, line)| indent_of(line) == indent && is_key(line))?;
        // The items of a list may have the same indentation as its key.
        let is_below = |line: &str| {
            !line.trim().is_empty()
                && (indent_of(line) > indent || indent_of(line) == indent && line.trim_start().starts_with("- "))
        };
        let after = numbered().filter(|(number, _)| *number > start);
        let until_next_key = after.take_while(|(_, line)| is_below(line) || !has_content(line));
        let end = until_next_key.filter(|(_, line)| is_below(line)).last().map_or(start, |(number, _)| number) + 1;
        (inside, block) = (start + 1..end, Some(start..end));
    }
    block
}

fn value_in(line: &str) -> &str {
    line.split_once(':').map_or("", |(_, value)| value.trim())
}

fn has_content(line: &str) -> bool {
    let line = line.trim_start_matches('\u{feff}').trim();
    !line.is_empty() && !line.starts_with('#')
}

pub(super) fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_joins_a_list_however_the_list_is_written() {
        for (before, after) in [
            ("a:\n  b: []\n  # On c.\n  c: 1\n", "a:\n  b:\n    - x\n  # On c.\n  c: 1\n"),
            ("a:\n  b: [y]  # Mine.\n", "a:\n  b: [y, x]  # Mine.\n"),
            ("a:\r\n    b:\r\n    - y\r\n\r\nb: 1", "a:\r\n    b:\r\n    - y\r\n    - x\r\n\r\nb: 1\r\n"),
            ("b: []\na:\n  c:\n    b: []\n", "b: []\na:\n  c:\n    b: []\n  b: [x]\n"),
        ] {
            assert_eq!(with_item(before, &["a", "b"], "x").unwrap(), after);
        }
    }
}
