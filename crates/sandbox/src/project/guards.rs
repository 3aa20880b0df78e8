//! Defines what the gate tells the sandbox's first process to mount.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Bubblewrap mounts the sandbox's lasting `/tmp` and home folder here, and the first process puts them in place.
pub(super) const STAGED_TMP: &str = "/run/trainstop/own/tmp";
pub(super) const STAGED_HOME: &str = "/run/trainstop/own/home";
/// The folder that holds the sandbox's private copies. Each is a folder with a number for its name.
pub(super) const COPIES: &str = "/run/trainstop/own/copies";
/// In the copy of a config file, these are the file itself and a link to it.
pub(super) const CONFIG_NAME: &str = "config";
pub(super) const CONFIG_LINK_NAME: &str = "link";

/// Says where the sandbox's own folders belong.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnFolderMounts {
    /// The real path of the user's home folder.
    pub(super) home: PathBuf,
}

/// One mount that protects a path in the project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardMount {
    /// This is not a `PathBuf`, which cannot be serialized unless it is valid Unicode.
    pub(super) path: OsString,
    pub(super) kind: GuardKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum GuardKind {
    /// The folder stays writable, but cannot be moved or removed.
    Pinned,
    ReadOnly,
    /// The folder shows the private copy with this number.
    FolderCopy(usize),
    /// The file becomes a link to the private copy with this number. Git replaces its config file for each change,
    /// which a mounted file would not allow, but it follows a link first.
    ConfigCopy(usize),
    /// The folder is the real one and is writable, although the folder that holds it is guarded.
    Exempt,
}
