//! trainstop's store. It keeps the gate's encrypted records and its audit chain in SQLite or PostgreSQL.
//!
//! One writer decides the waiting commands in order and commits them together. Their replies and [`Permit`]s are
//! released only after that commit.
//!
//! Each module imports only from the modules below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | [`Store`], through which the gate submits commands and reads records |
//! | `statuses` | Checks each action's stored status against its events |
//! | `read_only` | Reads a store without a writer, for commands that inspect it |
//! | `location` | Finds a store, and backs it up, migrates it or rotates its key |
//! | `postgres`, `sqlite` | The two database backends |
//! | `writer` | Decides commands, commits them in batches, and issues permits |
//! | `journal` | Holds the latest commits until they are folded into the tables, and reads both as one |
//! | `backend` | The traits that a database backend implements |
//! | `chain` | Appends to and verifies the audit chain and its signed checkpoints |
//! | `keys` | Derives keys from the root key, and encrypts records |
//! | `compression` | Compresses records and events |
//! | `clock`, `runtime`, `error` | The time, blocking work in async code, and the error type |
//!
//! This crate is a part of the `trainstop` program. Its Rust interface is internal and may change.

mod backend;
pub mod chain;
mod clock;
mod compression;
mod error;
mod journal;
mod keys;
mod location;
mod postgres;
mod read_only;
mod runtime;
#[cfg(test)]
mod simulation;
mod sqlite;
mod statuses;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use backend::Scan;
pub use chain::checkpoint::ChainVerifier;
pub use clock::now;
pub use error::StoreError;
pub use keys::RootKey;
pub use location::Location;
pub use location::folder::{create_private_folder, replace_file, write_private};
pub use postgres::Database;
pub use read_only::ReadOnlyStore;
pub use runtime::blocking;
pub use statuses::StatusTracker;
pub use store::lists::Page;
pub use store::{Store, StoreAccess};
pub use writer::counts::CommittedCounts;
pub use writer::job::{Committed, Slot};
pub use writer::permit::Permit;
pub use writer::watch::ActionWatch;
