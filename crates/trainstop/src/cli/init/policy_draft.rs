//! Adds entries to the text of the user's policy, and leaves the rest of it as the user wrote it, comments included.
//!
//! An edit is made on the lines of the text. It counts only if the text then has the new entry, and still compiles.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_engine::{SetupError, compile_policy, load_policy};

use super::changes::{PlannedFile, read_if_present};
use crate::cli::init::compile;
use crate::console::client::items_at;
use crate::policy_edit::flow::yaml_flow;
use crate::policy_edit::lines::{parse, with_entries_in_braces, with_item, with_line_under};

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
