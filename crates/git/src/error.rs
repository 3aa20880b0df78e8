//! Defines the ways in which work on a repository fails.

/// Why a step failed. Each message is a clause, such as "the pack is missing". It may quote the server or the program,
/// so treat it as untrusted text, and remove credentials from it.
#[derive(Debug, thiserror::Error)]
pub enum GitError {
    /// What the program sent is malformed, or is over a limit.
    #[error("{0}")]
    Unacceptable(String),
    #[error("the server did not accept the credential")]
    Unauthorized,
    /// Git ran and reported an error, which this holds.
    #[error("git failed: {0}")]
    Failed(String),
    #[error("git did not finish in time")]
    TimedOut,
    #[error("git's output is over the limit")]
    TooMuchOutput,
    #[error("the gate's copies of repositories would take more than {0} bytes")]
    NoSpace(u64),
    #[error("too many repositories are in use at once")]
    Busy,
    #[error("the gate cannot run git: {0}")]
    NotStarted(std::io::Error),
    #[error("the gate cannot use its files: {0}")]
    Io(#[from] std::io::Error),
}

impl GitError {
    pub(crate) fn unacceptable(clause: impl Into<String>) -> Self {
        Self::Unacceptable(clause.into())
    }

    pub(crate) fn unexpected_output() -> Self {
        Self::Failed("its output is not in the expected form".to_owned())
    }
}
