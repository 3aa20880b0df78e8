//! Nobody watches the user's gate, so it looks after itself: it keeps its log short, and makes way for a new version of
//! the program.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The size at which the log is moved aside. One earlier log is kept.
const MAX_LOG_BYTES: u64 = 4 << 20;
/// How long an outdated gate waits for its sandboxes' processes to end. A dev server never ends by itself.
const MAX_UPGRADE_DELAY: Duration = Duration::from_secs(10 * 60);

/// The file from which this process was started, as it was then.
pub struct OwnProgram {
    path: PathBuf,
    version: Option<ProgramStamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct ProgramStamp {
    inode: u64,
    bytes: u64,
    modified_seconds: i64,
}

impl OwnProgram {
    pub fn find() -> io::Result<Self> {
        let path = std::env::current_exe()?;
        Ok(Self { version: version_of(&path), path })
    }

    /// Keeps the log short, and returns when the program has been replaced or removed and the gate can stop.
    pub async fn wait_until_outdated(&self, log: &Path, is_busy: impl Fn() -> bool) {
        let (mut last_seen, mut outdated_since) = (self.version, None);
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            trim_log(log);
            let seen = version_of(&self.path);
            // A file that differs from the last look may still be being written.
            if seen != self.version && seen == last_seen {
                let since = outdated_since.get_or_insert_with(Instant::now);
                if !is_busy() || since.elapsed() > MAX_UPGRADE_DELAY {
                    return;
                }
            }
            last_seen = seen;
        }
    }

    /// Replaces this process with the new version of the program. It returns with success if there is none.
    pub fn start_again(&self) -> Result<()> {
        if !self.path.exists() {
            return Ok(());
        }
        // `--restored` is true of one start only.
        let args = std::env::args_os().skip(1).filter(|arg| arg != "--restored");
        let error = Command::new(&self.path).args(args).env_remove("TRAINSTOP_RESTORED").exec();
        Err(error).with_context(|| format!("cannot start the new {}", self.path.display()))
    }
}

/// Moves the log's text aside if it has grown too long. The file itself stays, because the gate has it open.
pub fn trim_log(log: &Path) {
    if log.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
        // The log is the only place where a failure could be reported.
        drop(fs::copy(log, log.with_extension("log.1")));
        drop(OpenOptions::new().write(true).truncate(true).open(log));
    }
}

fn version_of(path: &Path) -> Option<ProgramStamp> {
    let file = path.metadata().ok()?;
    Some(ProgramStamp { inode: file.ino(), bytes: file.len(), modified_seconds: file.mtime() })
}
