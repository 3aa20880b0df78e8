//! Keeps snapshots of a project's files, and puts them back. It knows nothing of the policy, and every call blocks.
//!
//! A project is a list of root folders, such as a working tree, its other worktrees and its git folder. A snapshot holds
//! their files, links, folders and permissions. Git's folders are kept as the plain files that they are, and so its
//! index, refs, reflogs, stashes and objects are kept too, in nested repositories as well.
//!
//! The snapshots are git objects, but this crate never starts git. Git would follow paths that a confined process can
//! change at any moment, and starting it would take most of the time that a snapshot is allowed.
//!
//! | Step | Module |
//! |---|---|
//! | Compare each file's metadata with what the last snapshot saw | `scan` |
//! | Choose what to leave out, if the project is too large | `limits` |
//! | Copy what changed into the store | `capture` |
//! | Note which action a snapshot precedes, and forget old ones | `steps`, `prune` |
//! | Work out what a restore must change, and change it | `plan`, `restore` |

mod capture;
mod changes;
mod error;
mod folder;
mod ignore;
mod limits;
mod node;
mod objects;
mod output;
mod plan;
mod prune;
mod refs;
mod restore;
mod scan;
mod steps;
mod store;
mod stores;
mod tracked;
mod tree;
mod unkept;

pub use self::changes::{FileChange, FileChangeKind, ProjectChanges};
pub use self::error::SnapshotError;
pub use self::limits::SnapshotLimits;
pub use self::objects::SnapshotId;
pub use self::plan::{RestoreNote, RestoreNoteKind};
pub use self::refs::MovedRef;
pub use self::steps::KeptStep;
pub use self::store::{RestoreReport, Snapshot, SnapshotStore, too_large};
pub use self::stores::SnapshotStores;
pub use self::unkept::{digest_of_unkept, expose_mapped_writes};
