//! The code that all commands share: the global options, a client for a running gate, and terminal input and output.

pub mod client;
pub mod options;
pub mod sockets;
pub mod terminal;
pub mod user_gate;
