//! The error for a response that could not be received or parsed.

/// The reason why a response could not be received or parsed. Each message is written to follow a phrase that names the
/// response.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TransferError {
    #[error("it is larger than {0} bytes (limits.result_bytes)")]
    TooLarge(usize),
    #[error("{0}")]
    Unreadable(String),
    /// The response cannot be parsed in full, but it is recognizably the final result of the request with this id.
    #[error("{why}")]
    UnreadableResult { id: u64, is_error: bool, why: String },
    #[error("the connection was lost")]
    Lost,
}
