//! Writes an imported server's secrets to files in the state folder, so that the policy refers to the files and
//! contains no secret.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use trainstop_store::{create_private_folder, write_private};

use super::secret_shapes::is_secret;
use super::variables::ExpandedText;
use crate::cli::init::proposed_tools::{plain_name, unique_name};

/// The folder that holds one server's secrets, each in its own file.
pub struct SecretFiles {
    folder: PathBuf,
}

impl SecretFiles {
    pub fn for_server(server: &str, state: &Path) -> Self {
        Self { folder: state.join("secrets").join(server) }
    }

    /// Returns what the policy should contain for the variable or header `name`. That is the value itself for an
    /// ordinary setting, and a reference to a file or an environment variable for a secret.
    pub fn policy_value(&self, name: &str, value: &ExpandedText) -> Result<Value> {
        // The gate treats every value that it reads from an environment variable as a secret, and redacts it from
        // results. So a value that is not a secret is written into the policy directly.
        if value.text.is_empty() || !(value.has_secret || is_secret(name, &value.text)) {
            return Ok(value.text.as_str().into());
        }
        match &value.variable {
            Some(variable) => Ok(json!({ "env": variable })),
            None => self.write_secret(name, &value.text),
        }
    }

    /// Writes `secret` to a private file that is named after `name`, and returns the policy's reference to that file.
    /// A file with another secret is never replaced, because a policy may still refer to it.
    pub fn write_secret(&self, name: &str, secret: &str) -> Result<Value> {
        let holds_another = |name: &str| std::fs::read(self.folder.join(name)).is_ok_and(|it| it != secret.as_bytes());
        let file = self.folder.join(unique_name(plain_name(name), holds_another));
        create_private_folder(&self.folder)?;
        write_private(&file, secret)?;
        Ok(json!({ "file": file.display().to_string() }))
    }
}
