//! Fetches the secrets that a policy points to, from the environment or from files.

use std::path::{Path, PathBuf};

use secrecy::SecretString;
use trainstop_core::Policy;
use trainstop_core::policy::{Diagnostic, Place, SecretRef};

use crate::{SetupError, files};

pub(crate) struct Secrets<'a> {
    pub policy: &'a Policy,
    /// The policy's folder.
    pub folder: PathBuf,
}

impl<'a> Secrets<'a> {
    pub fn new(policy: &'a Policy, config: &Path) -> Result<Self, SetupError> {
        let folder = files::folder_of(config).map_err(|cause| SetupError::File {
            verb: "find",
            path: config.to_owned(),
            cause,
        })?;
        Ok(Self { policy, folder })
    }

    /// Gives the secret without the white space around it, such as a file's last newline.
    pub fn fetch(&self, secret: &SecretRef, place: &Place) -> Result<SecretString, Diagnostic> {
        let (text, origin, hint) = match secret {
            SecretRef::Env(name) => (
                std::env::var(name).map_err(|_| "is not set".to_owned()),
                format!("the variable {name}"),
                "set it where the gate starts",
            ),
            SecretRef::File(path) => (
                files::read_text(&self.folder.join(path)).map_err(|cause| format!("cannot be read: {cause}")),
                format!("the file {path}"),
                "a path is relative to the policy file",
            ),
        };
        match text.as_deref().map(str::trim) {
            Ok("") => Err(self.fault(place, format!("{origin} is empty"), hint)),
            Ok(text) => Ok(text.into()),
            Err(fault) => Err(self.fault(place, format!("{origin} {fault}"), hint)),
        }
    }

    pub fn fault(&self, place: &Place, message: impl Into<String>, hint: &str) -> Diagnostic {
        self.policy.source().diagnose(place, message, hint)
    }
}
