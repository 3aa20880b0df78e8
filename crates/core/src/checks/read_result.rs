//! The result of a read that the gate made for a check.

use serde_json::Value;

/// How one of the gate's own reads ended.
#[derive(Clone, Debug)]
pub enum ReadResult {
    /// The read succeeded and returned this data.
    Data(Value),
    /// The read was a command that exited with a failure status, and it returned this data.
    Exited(Value),
    /// The tool or its server answered with this error. The text is never shown to anyone.
    Error(String),
    /// The read could not be made, or its result belongs to another tenant.
    Failed,
    /// The read timed out.
    TimedOut,
}
