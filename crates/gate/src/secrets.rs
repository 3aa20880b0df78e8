//! Fetches the secrets that a policy points to, from the environment or from files.

use secrecy::SecretString;
use trainstop_core::Policy;
use trainstop_core::policy::{Diagnostic, Place, SecretRef};

use crate::files;

pub(crate) struct Secrets<'a> {
    pub policy: &'a Policy,
}

impl Secrets<'_> {
    /// Gives the secret without the white space around it, such as a file's last newline.
    pub fn fetch(&self, secret: &SecretRef, place: &Place) -> Result<SecretString, Diagnostic> {
        let (text, origin, hint) = match secret {
            SecretRef::Env(name) => (
                std::env::var(name).map_err(|_| "is not set".to_owned()),
                format!("the variable {name}"),
                "set it where the gate starts",
            ),
            SecretRef::File(path) => (
                files::read_text(&self.policy.folder().join(path)).map_err(|cause| format!("cannot be read: {cause}")),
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
