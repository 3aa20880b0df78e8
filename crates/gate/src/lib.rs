//! The gate: it checks an agent's call, waits for a person where the policy says so, and only then acts, once.
//!
//! [`Gate`] is the one type that a door needs. This crate is a part of the `trainstop` program. Its Rust interface
//! is internal and may change.

pub mod doctor;
mod error;
mod executor;
mod files;
mod gate;
mod identity;
mod machine;
mod notify;
mod outbound;
pub mod pins;
pub mod sandbox;
mod secrets;
pub mod tokens;
pub mod upkeep;
pub mod view;

pub use error::SetupError;
pub use files::{compile_policy, load_policy, read_file};
pub use gate::{Ceremony, Filter, Gate, NewRun, Power, Powers, RunRollback, Settings, Undone, Vote, Wait};
pub use trainstop_store::{
    Archive, Page, RootKey, Scan, StoreError, Verifier, back_up, chain, create_private_folder, event_count,
    export_events, now, rotate_key, write_private,
};
