//! Lets a command-line tool tell the server of a state folder that it has committed, as when it revokes a token.
//!
//! The server must know that before it authenticates a request, and asking SQLite each time would take a tenth of a read.
//! So a command appends a byte to a file after each commit, before it reports success, and the server looks only at that
//! file's size. If the command dies in between, the server's next commit or sweep finds the change.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::error::StoreError;

/// The file through which commands announce their commits.
pub(crate) struct CommitSignal {
    path: PathBuf,
    /// The file's inode and size when the server last caught up.
    handled: Mutex<Option<(u64, u64)>>,
}

impl CommitSignal {
    pub fn new(path: PathBuf) -> Self {
        Self { path, handled: None.into() }
    }

    pub fn announce(&self) -> Result<(), StoreError> {
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&self.path);
        file.and_then(|mut file| file.write_all(b"\n")).map_err(StoreError::io(&self.path))
    }

    /// Runs `catch_up`, unless nothing has been announced since it last succeeded.
    pub fn if_announced(&self, catch_up: impl FnOnce() -> Result<(), StoreError>) -> Result<(), StoreError> {
        let handled = || self.handled.lock().unwrap_or_else(PoisonError::into_inner);
        let present = self.path.metadata().ok().map(|file| (file.ino(), file.len()));
        if present.is_none() || present != *handled() {
            catch_up()?;
            *handled() = present;
        }
        Ok(())
    }
}
