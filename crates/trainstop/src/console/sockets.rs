//! Says where a gate with a confined agent has its Unix sockets. The hook and the wrapper use these and not the gate's
//! port, because no sandbox can see them, so nothing in a sandbox can stand in for the gate.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use trainstop_core::Digest;

/// The longest folder name that leaves room for a socket's name. A socket's whole path has at most 104 bytes on macOS.
const MAX_FOLDER_BYTES: usize = 88;

/// The paths of one gate's sockets.
pub struct GateSockets {
    pub folder: PathBuf,
    /// The socket that serves the HTTP routes, for the hook.
    pub http: PathBuf,
    /// The socket that takes commands from the wrapper.
    pub commands: PathBuf,
}

impl GateSockets {
    /// Returns the sockets of the gate with this state folder, and makes their folder if it is missing.
    pub fn of(state: &Path) -> io::Result<Self> {
        let user = rustix::process::getuid().as_raw();
        let mut folder = state.join("sockets");
        if folder.as_os_str().len() > MAX_FOLDER_BYTES {
            let digest = Digest::of(state.as_os_str().as_encoded_bytes()).to_string();
            folder = format!("/tmp/trainstop-{user}-{digest:.16}").into();
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let found = folder.symlink_metadata()?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("{} is not a folder that only you can use", folder.display())));
        }
        Ok(Self { http: folder.join("http"), commands: folder.join("commands"), folder })
    }
}
