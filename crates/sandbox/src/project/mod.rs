//! Works out what the sandbox of a coding agent's conversation contains, and keeps the agent from leaving anything in
//! the project that would later run outside it.
//!
//! A *guarded* file is one that git, an editor or a coding agent runs by itself, such as a hook. Three means protect
//! those, because no single one fits them all:
//!
//! - A read-only mount, where nothing in the sandbox has a reason to write.
//! - A private copy, where ordinary programs must write, as git does to its config and to the files that it tracks.
//!   Only what is harmless returns from the copy to the project.
//! - An inspection after each command, for what no mount can stop. It sets such files aside until a person has looked.
//!
//! The gate's side is [`ProjectLayout`]. The mounts are made by [`GuardKeeper`], in the sandbox's first process.

mod config_copy;
mod files;
mod find;
mod folder_copy;
mod git_config;
mod git_program;
mod guards;
mod home_settings;
#[cfg(target_os = "linux")]
mod keeper;
mod layout;
mod own_folders;
#[cfg(target_os = "linux")]
mod own_mounts;
mod planning;
mod secrets;
mod sockets;
mod toolchains;
mod variables;
mod watch;

pub use files::open_regular_file;
pub use find::Project;
pub use guards::{GuardMount, OwnFolderMounts};
#[cfg(target_os = "linux")]
pub use keeper::GuardKeeper;
pub use layout::{ProjectLayout, SandboxActivity};
pub use own_folders::remove_old_folders;
pub use planning::LayoutRequest;
pub use sockets::sockets_in;
pub use toolchains::find_toolchains;
