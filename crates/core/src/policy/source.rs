//! The text of a policy's files. This crate does no IO, so the caller reads the files from disk.

use serde::{Deserialize, Serialize};

use super::diagnostic::{Diagnostic, InvalidPolicy, KeyPath};
use super::file::PolicyFile;
use super::yaml;
use crate::base::digest::Digest;

/// The text of all the files that make up one policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicySource {
    pub main: SourceFile,
    /// The files that the `include` globs match. Each file defines one tool.
    pub included: Vec<SourceFile>,
    pub lock: Option<SourceFile>,
}

/// The name and text of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceFile {
    /// The file's name as error messages show it.
    pub name: String,
    pub text: String,
}

impl PolicySource {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { main: SourceFile { name: name.into(), text: text.into() }, included: Vec::new(), lock: None }
    }

    /// Parses the main file and returns the globs under `include`, so that the caller can read the files that they
    /// match.
    pub fn include_patterns(&self) -> Result<Vec<String>, InvalidPolicy> {
        Ok(yaml::read::<PolicyFile>(&self.main)?.include)
    }

    /// Returns a digest of the text of the main file and the included files. Paths and pins are left out, so that two
    /// copies of the same policy have the same digest.
    pub fn text_digest(&self) -> Digest {
        Digest::of_parts([&self.main].into_iter().chain(&self.included).map(|file| &file.text))
    }

    /// Builds a diagnostic that points at the key at `key_path`. Callers use this for a problem that compiling cannot
    /// detect, such as a secret that is not set.
    pub fn diagnose(&self, key_path: &KeyPath, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        let file = self.file(key_path);
        Diagnostic {
            file: file.name.clone(),
            line: yaml::LineIndex::of(file).find(&key_path.path),
            message: message.into(),
            hint: hint.into(),
            tool: key_path.tool.clone(),
        }
    }

    /// Returns the file that contains the key at `key_path`.
    pub fn file(&self, key_path: &KeyPath) -> &SourceFile {
        key_path.included.and_then(|index| self.included.get(index)).unwrap_or(&self.main)
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of_parts([&self.main].into_iter().chain(&self.included).chain(&self.lock).map(|file| &file.text))
    }
}
