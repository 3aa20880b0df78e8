//! Defines the ways in which taking or restoring a snapshot fails.

/// Why a step failed. Each message is a clause.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("the project has too many files, or too much data, to keep")]
    TooLarge,
    #[error("reading the project took too long")]
    TimedOut,
    #[error("the snapshot is no longer kept, or is damaged")]
    Missing,
    #[error("another gate is using the snapshots")]
    Busy,
    #[error("the gate cannot use the files: {0}")]
    Io(#[from] std::io::Error),
}

impl From<rustix::io::Errno> for SnapshotError {
    fn from(error: rustix::io::Errno) -> Self {
        Self::Io(error.into())
    }
}
