//! Adds entries to the text of the user's policy, and leaves the rest of it as the user wrote it, comments included.
//!
//! An edit is made on the lines of the text. It counts only if the text then has the new entry, and still compiles.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::{SourceFile, yaml};
use trainstop_engine::{SetupError, compile_policy, load_policy};

use super::changes::{PlannedFile, read_if_present};
use crate::cli::init::compile;
use crate::cli::init::policy_text::yaml_flow;
use crate::console::client::items_at;

/// The user's policy, with the additions that `init` or `add` has made so far.
pub struct PolicyDraft {
    path: PathBuf,
    before: Option<String>,
    text: String,
    /// The main file's keys and values.
    pub written: Value,
    pub policy: Policy,
    /// What the additions do, as one line for each.
    pub points: Vec<String>,
    /// The additions that could not be made, each as a sentence that tells the user what to write.
    pub failures: Vec<String>,
}

impl PolicyDraft {
    /// Reads the policy at `path`, which must be valid.
    pub fn read(path: &Path) -> Result<Self> {
        let (policy, before) = (load_policy(path)?, read_if_present(path)?);
        Ok(Self::new(path, before.clone().unwrap_or_default(), before, policy))
    }

    /// Starts a new policy that will be written to `path`.
    pub fn start(path: &Path, text: String) -> Result<Self> {
        let policy = compile(path, &text)?;
        Ok(Self::new(path, text, None, policy))
    }

    fn new(path: &Path, text: String, before: Option<String>, policy: Policy) -> Self {
        let written = parse(path, &text).unwrap_or_default();
        Self { path: path.to_owned(), before, text, written, policy, points: Vec::new(), failures: Vec::new() }
    }

    /// Compiles the policy with the additions made so far.
    pub fn compile(&self) -> Result<Policy, SetupError> {
        let mut source = self.policy.source().clone();
        self.text.trim_start_matches('\u{feff}').clone_into(&mut source.main.text);
        compile_policy(source, &self.path)
    }

    pub fn is_new(&self) -> bool {
        self.before.is_none()
    }

    /// Makes a group of additions, and takes them back if the policy then does not compile.
    pub fn add_if_valid(&mut self, add: impl FnOnce(&mut Self)) {
        let (text, written, shown) = (self.text.clone(), self.written.clone(), self.points.len());
        add(self);
        if self.text == text {
            return;
        }
        match self.compile() {
            Ok(policy) => self.policy = policy,
            Err(error) => {
                let wanted = self.points.split_off(shown).join(" ");
                let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
                self.failures.push(format!("This was left out of the policy: {wanted} It would be an error: {cause}"));
                (self.text, self.written) = (text, written);
            }
        }
    }

    /// Adds `name: value` to a top-level section, followed by `remark`. Returns whether that worked.
    pub fn add_entry(&mut self, section: &str, name: &str, value: &Value, remark: &str) -> bool {
        let entry = format!("{name}: {}", yaml_flow(value));
        let edited = with_line_under(&self.text, &[section], &format!("{entry}{remark}"));
        let is_added = self.accept(edited, |written| written.pointer(&format!("/{section}/{name}")) == Some(value));
        if !is_added {
            self.failures.push(format!("Add this to the policy yourself, under `{section}`: {entry}"));
        }
        is_added
    }

    /// Adds entries to a top-level section. Their `lines` are indented by two spaces. Returns whether that worked, and
    /// changed nothing else.
    pub fn add_lines(&mut self, section: &str, lines: &str) -> bool {
        let Some(Value::Object(entries)) = parse(&self.path, lines) else { return false };
        let mut expected = self.written.as_object().cloned().unwrap_or_default();
        let mut all = expected.get(section).and_then(Value::as_object).cloned().unwrap_or_default();
        all.extend(entries.clone());
        expected.insert(section.to_owned(), all.into());
        let is_as_meant = |written: &Value| written.as_object() == Some(&expected);
        let lines = Vec::from_iter(lines.lines().map(|line| line.strip_prefix("  ").unwrap_or(line))).join("\n");
        self.accept(with_line_under(&self.text, &[section], &lines), is_as_meant)
            || self.accept(with_entries_in_braces(&self.text, section, &entries.into(), &lines), is_as_meant)
    }

    /// Adds `item` to the list at `keys`. Returns whether the list lacked it and now has it.
    pub fn add_item(&mut self, keys: &[&str], item: &str) -> bool {
        let (pointer, item) = (format!("/{}", keys.join("/")), json!(item));
        let has_item = |written: &Value| items_at(written, &pointer).contains(&item);
        if has_item(&self.written) {
            return false;
        }
        let is_added = self.accept(with_item(&self.text, keys, &yaml_flow(&item)), has_item);
        if !is_added {
            self.failures.push(format!("Add this to the policy yourself, under `{}`: {item}", keys.join(".")));
        }
        is_added
    }

    /// Returns whether the policy has the entry exactly as [`Self::add_entry`] would write it, remark included.
    pub fn has_entry(&self, name: &str, value: &Value, remark: &str) -> bool {
        self.text.contains(&format!(" {name}: {}{remark}", yaml_flow(value)))
    }

    /// Replaces an entry for which [`Self::has_entry`] is true. Returns whether that worked.
    pub fn replace_entry(&mut self, name: &str, (old, remark): (&Value, &str), new: &Value) -> bool {
        let [old, new] = [old, new].map(|value| format!(" {name}: {}", yaml_flow(value)));
        self.accept(Some(self.text.replacen(&(old + remark), &new, 1)), |_| true)
    }

    pub fn planned(&self) -> PlannedFile {
        PlannedFile::new(self.path.clone(), self.before.clone(), Some(self.text.clone())).because(&self.points)
    }

    fn accept(&mut self, edited: Option<String>, is_as_meant: impl Fn(&Value) -> bool) -> bool {
        let Some(text) = edited else { return false };
        let Some(written) = parse(&self.path, &text).filter(is_as_meant) else { return false };
        (self.text, self.written) = (text, written);
        true
    }
}

/// Returns the keys and values of a policy's text, or `None` if it is not YAML.
pub fn parse(path: &Path, text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}').to_owned();
    yaml::read(&SourceFile { name: path.display().to_string(), text }).ok()
}

/// Returns the text with `item` at the end of the list at `keys`, which may be on one line, have a line for each item,
/// or be missing.
fn with_item(text: &str, keys: &[&str], item: &str) -> Option<String> {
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
fn with_entries_in_braces(text: &str, section: &str, entries: &Value, lines: &str) -> Option<String> {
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
fn with_line_under(text: &str, keys: &[&str], entry: &str) -> Option<String> {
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
fn find_block(lines: &[String], keys: &[&str]) -> Option<Range<usize>> {
    let (mut inside, mut block) = (0..lines.len(), None);
    for key in keys {
        let numbered = || inside.clone().zip(lines.iter().skip(inside.start));
        let indent = numbered().map(|(_, line)| line).find(|line| has_content(line)).map(|line| indent_of(line))?;
        let is_key = |line: &str| line.trim_start().strip_prefix(key).is_some_and(|rest| rest.starts_with(':'));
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

fn indent_of(line: &str) -> usize {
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
