//! Defines the error for a sandbox that cannot be created.

/// The reason why a sandbox could not be created. The program is then not run at all, and never runs unconfined
/// instead.
#[derive(Debug, thiserror::Error)]
#[error("the sandbox could not be created, so nothing was run: {0}")]
pub struct SandboxError(pub String);

impl SandboxError {
    /// Returns the error for a bubblewrap that printed `complaint` and started nothing.
    pub(crate) fn from_bubblewrap(complaint: &str) -> Self {
        let hint = "It needs unprivileged user namespaces, which containers and some distributions turn off";
        Self(format!("bubblewrap cannot work here ({}). {hint}", complaint.trim()))
    }
}

impl From<&str> for SandboxError {
    fn from(why: &str) -> Self {
        Self(why.to_owned())
    }
}

impl From<std::io::Error> for SandboxError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}
