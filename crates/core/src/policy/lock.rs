//! The lock file, `trainstop.lock`, which stores each MCP tool's definition as it was when the operator accepted it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::diagnostic::Diagnostic;
use super::source::SourceFile;
use crate::base::digest::Digest;
use crate::base::json;

/// The contents of the lock file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockFile {
    version: u32,
    /// The tools' definitions, keyed by the upstream's name and then by the upstream's own name for the tool.
    upstreams: BTreeMap<String, BTreeMap<String, Value>>,
    /// What each upstream has written for the model about how to use it, by the upstream's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    instructions: BTreeMap<String, String>,
}

/// A tool's accepted definition (its name, description and schemas), with a digest for detecting changes.
#[derive(Clone, Debug)]
pub struct Pin {
    pub definition: Value,
    pub digest: Digest,
}

impl LockFile {
    pub const FILE_NAME: &str = "trainstop.lock";

    pub fn parse(file: &SourceFile) -> Result<Self, Diagnostic> {
        let fault = |line, message| Diagnostic {
            file: file.name.clone(),
            line,
            message,
            hint: "restore it from version control, or delete it to pin every tool again".to_owned(),
            tool: None,
        };
        let lock: Self = serde_json::from_str(file.text.trim_start_matches('\u{feff}'))
            .map_err(|error| fault(error.line().max(1) as u64, format!("the lock file cannot be read: {error}")))?;
        if lock.version != 1 {
            return Err(fault(
                1,
                format!("the lock file has version {}, and this trainstop reads version 1", lock.version),
            ));
        }
        Ok(lock)
    }

    pub fn to_file(&self) -> SourceFile {
        SourceFile {
            name: Self::FILE_NAME.to_owned(),
            text: serde_json::to_string_pretty(self).unwrap_or_default() + "\n",
        }
    }

    /// Returns the pinned definition of a tool. `tool` is the upstream's own name for the tool.
    pub fn get(&self, upstream: &str, tool: &str) -> Option<&Value> {
        self.upstreams.get(upstream)?.get(tool)
    }

    /// Returns an upstream's pinned instructions, which are empty if it has none.
    pub fn instructions(&self, upstream: &str) -> &str {
        self.instructions.get(upstream).map_or("", String::as_str)
    }

    pub fn set_instructions(&mut self, upstream: &str, text: &str) {
        self.instructions.insert(upstream.to_owned(), text.to_owned());
        self.instructions.retain(|_, text| !text.is_empty());
    }

    /// Returns whether anything of this upstream's has been pinned.
    pub fn knows(&self, upstream: &str) -> bool {
        self.upstreams.contains_key(upstream) || self.instructions.contains_key(upstream)
    }

    pub fn set(&mut self, upstream: &str, tool: &str, definition: Value) {
        self.upstreams.entry(upstream.to_owned()).or_default().insert(tool.to_owned(), definition);
    }
}

impl Default for LockFile {
    fn default() -> Self {
        Self { version: 1, upstreams: BTreeMap::new(), instructions: BTreeMap::new() }
    }
}

impl Pin {
    pub fn new(definition: Value) -> Self {
        Self { digest: json::canonical_digest(&definition), definition }
    }
}
