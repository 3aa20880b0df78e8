//! Names the headers with which `trainstop sandbox` and the gate pass a program's request and its response to each other.

/// The prefix of each of the program's own headers, in both directions.
pub const PROXIED_PREFIX: &str = "proxied-";
pub const METHOD_HEADER: &str = "trainstop-method";
pub const URL_HEADER: &str = "trainstop-url";
/// Holds a clause that says why the sandbox found the request unusable.
pub const FAULT_HEADER: &str = "trainstop-fault";
/// Holds the HTTP status for the program.
pub const STATUS_HEADER: &str = "trainstop-status";
/// Holds the gate's message, percent-encoded, if the gate has refused the request or is holding it.
pub const REFUSAL_HEADER: &str = "trainstop-refusal";
