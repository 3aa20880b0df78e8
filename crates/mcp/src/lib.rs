//! A client and server implementation of the Model Context Protocol (MCP). This crate knows nothing about policy.
//!
//! It supports two generations of the protocol. The *legacy* revisions start with an `initialize` handshake. The
//! *modern* revision has no handshake, and every request carries its version and capabilities.
//!
//! Messages are kept as JSON values and results as JSON text, so fields that this crate does not know pass through
//! unchanged.
//!
//! This crate is a part of the `trainstop` program. Its Rust interface is internal and may change.

pub mod capabilities;
pub mod client;
mod error;
pub mod headers;
pub mod kept;
pub mod lines;
pub mod memory;
pub mod message;
pub mod server;
pub mod shares;
pub mod timer;
pub mod transfer;
pub mod wire;
