//! Edits a coding agent's JSON settings file, and preserves everything else in the file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use crate::cli::init::changes::{PlannedFile, read_if_present};
use crate::console::client::{items_at, text_at};

const MAX_DEPTH: usize = 100;
const BOM: char = '\u{feff}';

/// A coding agent's settings file, both as it was read and as it has been edited.
#[derive(Clone)]
pub struct CodingAgentSettings {
    pub path: PathBuf,
    /// The text of the file as it was read, or `None` if the file does not exist.
    pub original_text: Option<String>,
    pub before: Value,
    pub after: Value,
}

impl CodingAgentSettings {
    pub fn read(path: PathBuf) -> Result<Self> {
        let text = read_if_present(&path)?;
        Self::parse(path, text)
    }

    pub fn parse(path: PathBuf, original_text: Option<String>) -> Result<Self> {
        let not_json = || format!("{} is not plain JSON, so nothing was changed", path.display());
        let before = match original_text.as_deref().unwrap_or_default().trim_start_matches(BOM).trim_end() {
            "" => json!({}),
            text => trainstop_core::base::json::parse(text.as_bytes(), MAX_DEPTH).with_context(not_json)?,
        };
        ensure!(before.is_object(), not_json());
        Ok(Self { path, original_text, after: before.clone(), before })
    }

    /// Sets the value at a JSON pointer, and adds the objects on the way to it.
    pub fn set(&mut self, pointer: &str, value: Value) -> Result<()> {
        let unexpected =
            format!("{} has no place for `{}`, so nothing was changed", self.path.display(), dotted(pointer));
        let mut place = &mut self.after;
        for key in pointer.split('/').skip(1) {
            place = place.as_object_mut().context(unexpected.clone())?.entry(key).or_insert(json!({}));
        }
        *place = value;
        Ok(())
    }

    /// Gives the key at a JSON pointer the value that it has in `original`. If it has none there, the key is removed,
    /// and so is each object above it that is then empty and is not in `original`.
    pub fn restore(&mut self, pointer: &str, original: &Value) {
        let Some((above, key)) = pointer.rsplit_once('/') else { return };
        let Some(object) = self.after.pointer_mut(above).and_then(Value::as_object_mut) else { return };
        match original.pointer(pointer) {
            Some(value) => drop(object.insert(key.to_owned(), value.clone())),
            None => drop(object.shift_remove(key)),
        }
        if object.is_empty() && original.pointer(above).is_none() {
            self.restore(above, original);
        }
    }

    /// Adds `hook` to the hooks of `event`. An earlier hook of the same trainstop command is replaced in place, because
    /// Codex remembers by position which hooks the user trusts.
    pub fn set_hook(&mut self, event: &str, hook: Value) -> Result<()> {
        let (pointer, path) = (format!("/hooks/{event}"), self.path.display().to_string());
        let no_list = || format!("{path} has no list at `hooks.{event}`, so nothing was changed");
        if self.after.pointer(&pointer).is_none() {
            self.set(&pointer, json!([])).ok().with_context(no_list)?;
        }
        let groups = self.after.pointer_mut(&pointer).and_then(Value::as_array_mut).with_context(no_list)?;
        let words = trainstop_words(&hook);
        let mut earlier = groups.iter_mut().filter_map(|group| group.get_mut("hooks")?.as_array_mut()).flatten();
        match earlier.find(|earlier| added_verb(&trainstop_words(earlier)) == added_verb(&words)) {
            Some(earlier) => *earlier = hook,
            None => groups.push(json!({ "hooks": [hook] })),
        }
        Ok(())
    }

    /// Removes each hook that runs trainstop with words that `is_meant` accepts, and returns the words of those hooks.
    /// A list that becomes empty is removed too, unless it is in `original`.
    pub fn remove_hooks(&mut self, original: &Value, is_meant: impl Fn(&[String]) -> bool) -> Vec<Vec<String>> {
        let (mut removed, mut emptied) = (Vec::new(), Vec::new());
        let events = self.after.get_mut("hooks").and_then(Value::as_object_mut).into_iter().flatten();
        for (event, groups) in events.filter_map(|(event, groups)| Some((event, groups.as_array_mut()?))) {
            let count_before = removed.len();
            groups.retain_mut(|group| {
                let Some(hooks) = group.get_mut("hooks").and_then(Value::as_array_mut) else { return true };
                let ours = Vec::from_iter(hooks.extract_if(.., |hook| is_meant(&trainstop_words(hook))));
                removed.extend(ours.iter().map(trainstop_words));
                ours.is_empty() || !hooks.is_empty()
            });
            if removed.len() > count_before && groups.is_empty() {
                emptied.push(format!("/hooks/{event}"));
            }
        }
        for pointer in emptied.iter().filter(|pointer| original.pointer(pointer).is_none()) {
            self.restore(pointer, original);
        }
        removed
    }

    /// Returns the file's new text, with its existing indentation and line endings. A byte order mark is removed,
    /// because a coding agent may ignore a file that has one.
    pub fn text(&self) -> Result<Option<String>> {
        let original = self.original_text.as_deref().unwrap_or_default();
        if self.after == self.before && !original.starts_with(BOM) {
            return Ok(self.original_text.clone());
        }
        let indented = original.lines().find_map(|line| line.split_once('"').map(|(start, _)| start));
        let indent = indented.filter(|start| !start.is_empty() && start.trim_ascii().is_empty()).unwrap_or("  ");
        let mut bytes = Vec::new();
        self.after
            .serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(indent.as_bytes())))?;
        let line_end = if original.contains("\r\n") { "\r\n" } else { "\n" };
        Ok(Some((String::from_utf8(bytes)? + "\n").replace('\n', line_end)))
    }

    pub fn planned(&self, after: Option<String>) -> PlannedFile {
        PlannedFile::new(self.path.clone(), self.original_text.clone(), after)
    }
}

/// Returns the arguments with which a hook or a status line runs trainstop. They are empty if it runs another program.
pub fn trainstop_words(entry: &Value) -> Vec<String> {
    let command = text_at(entry, "/command");
    let mut words = match entry.get("args") {
        Some(_) => {
            let args = items_at(entry, "/args").iter().filter_map(Value::as_str);
            Vec::from_iter([command].into_iter().chain(args).map(str::to_owned))
        }
        None => shlex::split(command).unwrap_or_default(),
    };
    let is_this_program = |program: &String| {
        Path::new(program).ends_with("trainstop") || std::env::current_exe().is_ok_and(|own| own == Path::new(program))
    };
    if words.first().is_some_and(is_this_program) { words.split_off(1) } else { Vec::new() }
}

/// Returns the trainstop command in a hook's words, if the hook is one that `init` adds to the user's own settings.
pub fn added_verb(words: &[String]) -> Option<&String> {
    words.first().filter(|verb| *verb == "notice" || *verb == "hook" && words.iter().any(|word| word == "--wrapper"))
}

fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}
