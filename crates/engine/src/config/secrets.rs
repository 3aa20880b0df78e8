//! Fetches the secrets that a policy points to, from the environment or from files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use trainstop_core::Policy;
use trainstop_core::policy::{Agent, Diagnostic, EnvVariable, KeyPath, PlainOrSecret, SecretRef};

use super::files;
use crate::error::SetupError;

/// Reads a policy's secrets, and reports a failure at the line of the policy that names the secret.
pub(crate) struct SecretReader<'a> {
    pub policy: &'a Policy,
}

impl SecretReader<'_> {
    /// Reads a secret. `key_path` is where the policy names the secret, and is used in the error.
    pub fn fetch(&self, secret: &SecretRef, key_path: &KeyPath) -> Result<SecretString, Diagnostic> {
        let hint = match secret {
            SecretRef::Env(_) => "set it where the gate starts",
            SecretRef::File(_) => "a path is relative to the policy file",
        };
        read(secret, self.policy.folder()).map_err(|fault| self.error_at(key_path, fault, hint))
    }

    /// Returns the value that the policy gives an environment variable, which is either plain text or a secret.
    pub fn value_of(&self, variable: &EnvVariable) -> Result<SecretString, Diagnostic> {
        match &variable.value {
            PlainOrSecret::Plain(value) => Ok(value.as_str().into()),
            PlainOrSecret::Secret(secret) => self.fetch(secret, &variable.key_path),
        }
    }

    /// Returns an error that points to `key_path` in the policy.
    pub fn error_at(&self, key_path: &KeyPath, message: impl Into<String>, hint: &str) -> Diagnostic {
        self.policy.source().diagnose(key_path, message, hint)
    }
}

/// Reads a secret, and trims the white space around it, such as a file's last newline. A file's path is relative to
/// `folder`.
pub(crate) fn read(secret: &SecretRef, folder: &Path) -> Result<SecretString, String> {
    let (text, origin) = match secret {
        SecretRef::Env(name) => {
            (std::env::var(name).map_err(|_| "is not set".to_owned()), format!("the variable {name}"))
        }
        SecretRef::File(path) => (
            files::read_text(&folder.join(path)).map_err(|cause| format!("cannot be read: {cause}")),
            format!("the file {path}"),
        ),
    };
    match text.as_deref().map(str::trim) {
        Ok("") => Err(format!("{origin} is empty")),
        Ok(text) => Ok(text.into()),
        Err(fault) => Err(format!("{origin} {fault}")),
    }
}

/// Returns the environment variables that the policy gives an agent in its sandbox, with their secrets read.
pub fn sandbox_variables(policy: &Policy, agent: &Agent) -> Result<Vec<(OsString, OsString)>, SetupError> {
    let mut variables = Vec::new();
    for variable in &agent.sandbox.env {
        let value = SecretReader { policy }.value_of(variable)?;
        variables.push((variable.name.as_str().into(), value.expose_secret().into()));
    }
    Ok(variables)
}

/// Returns the path of the file in which `trainstop init` saves the token that it issues to `name`.
pub fn token_file(state: &Path, name: &str) -> PathBuf {
    state.join("tokens").join(name)
}
