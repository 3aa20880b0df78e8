//! The records that are stored besides actions and events, and the keys under which they are stored.
//!
//! The code here only reads records. Every change to one is made by [`decide`](crate::decide()).

pub mod budget;
pub mod epoch;
pub mod erasures;
pub mod evidence;
pub mod evidence_log;
pub mod halts;
pub mod overrides;
pub mod publication;
pub mod record_key;
pub mod records;
pub mod remembered;
pub mod retention;
pub mod rollout;
pub mod run_state;
pub mod run_token;
pub mod selector;
pub mod sign_in;
pub mod tally;
pub mod target;
pub mod upstream_sign_in;
pub mod workflow;
