//! Examines and sends git pushes with the system's `git`, version 2.32 or later. It knows nothing of the policy.
//!
//! A push takes these steps:
//!
//! 1. [`ReceivePackRequest::read`] parses what the program sent.
//! 2. [`Mirrors::refresh`] brings the gate's own copy of the repository up to date with the server.
//! 3. [`Quarantine::receive`] checks the program's pack, in a temporary repository on top of that mirror.
//! 4. [`Quarantine::describe`] and [`Quarantine::scan`] work out what the push does, from the objects alone.
//! 5. [`Quarantine::send`] pushes what the new ids reach. Nothing else in the program's pack is passed on.
//! 6. [`PushRequest::report`] writes the answer for the program.
//!
//! A mirror can also serve fetches, with [`Mirror::upload_pack`], for a server that the program cannot reach over HTTP.

mod command;
mod describe;
mod error;
mod folders;
mod mirror;
mod names;
mod pkt_line;
mod quarantine;
mod remote;
mod report;
mod repository;
mod request;
mod scan;
mod send;
mod serve;
mod version;

pub use self::command::{GitCommand, GitOutput, RunningGit};
pub use self::describe::{DescribedCommit, DescribedUpdate, PushDescription, RefChange};
pub use self::error::GitError;
pub use self::mirror::{Mirror, Mirrors};
pub use self::names::{ObjectFormat, ObjectId, RefName};
pub use self::quarantine::Quarantine;
pub use self::remote::GitRemote;
pub use self::report::{RefStatus, fatal_report};
pub use self::request::{PushRequest, ReceivePackRequest, RefCommand, gunzip};
pub use self::send::{PushOutcome, PushReceipt};
pub use self::serve::ProtocolVersion;
pub use self::version::usable_git_version;
