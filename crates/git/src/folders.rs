//! Keeps the mirrors' folders: makes them, locks them, and removes those that are old, too many or too large.
//!
//! ```text
//! ROOT/lock                 held while a folder is opened or removed
//! ROOT/DIGEST/use.lock      shared by all who use the mirror, and modified whenever one starts to
//! ROOT/DIGEST/fetch.lock    held while the mirror is brought up to date
//! ROOT/DIGEST/mirror.git
//! ROOT/DIGEST/scratch/      quarantines and other temporary repositories
//! ```
//!
//! The locks are the kernel's, so they hold between processes and end with a process that crashes.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::error::GitError;

const MAX_MIRRORS: usize = 32;
const MAX_IDLE: Duration = Duration::from_hours(14 * 24);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The folder of one mirror. It is not removed while this value exists.
pub(crate) struct MirrorFolder {
    path: PathBuf,
    use_lock: File,
}

impl MirrorFolder {
    /// Opens the folder called `name`, and first makes room for it if it is new. This blocks the thread.
    pub fn open(root: &Path, name: &str) -> Result<Self, GitError> {
        make_private(root)?;
        let root_lock = open_lock(&root.join("lock"))?;
        root_lock.lock()?;
        let path = std::path::absolute(root.join(name))?;
        let room = if path.exists() { MAX_MIRRORS } else { MAX_MIRRORS - 1 };
        if tidy(root, name, room)? > room {
            return Err(GitError::Busy);
        }
        make_private(&path.join("scratch"))?;
        let use_lock = open_lock(&path.join("use.lock"))?;
        use_lock.lock_shared()?;
        use_lock.set_modified(SystemTime::now())?;
        Ok(Self { path, use_lock })
    }

    pub fn git_dir(&self) -> PathBuf {
        self.path.join("mirror.git")
    }

    /// Makes a temporary folder. If a crash leaves it behind, it is removed when any mirror is next opened.
    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(self.path.join("scratch"))
    }

    /// Waits until nobody else is updating the mirror. Dropping the file releases the lock.
    pub async fn lock_for_fetch(&self, deadline: Instant) -> Result<File, GitError> {
        let lock = open_lock(&self.path.join("fetch.lock"))?;
        while !try_lock(&lock)? {
            if Instant::now() >= deadline {
                return Err(GitError::TimedOut);
            }
            sleep(LOCK_RETRY_INTERVAL).await;
        }
        Ok(lock)
    }
}

impl Drop for MirrorFolder {
    fn drop(&mut self) {
        // A child process that is being started holds a copy of the file, so closing it might not unlock it.
        drop(self.use_lock.unlock());
    }
}

/// Runs file operations on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, GitError> + Send + 'static,
) -> Result<T, GitError> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

pub(crate) fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Cleans up the mirrors that nobody is using. It removes those that are too old or were never filled, and then the
/// least recently used, except `wanted`, until `room` are left. Returns how many are left.
fn tidy(root: &Path, wanted: &str, room: usize) -> io::Result<usize> {
    let (mut count, mut idle) = (0, Vec::new());
    for path in mirror_folders(root)? {
        if let Some(last_used) = idle_since(&path)? {
            if last_used.elapsed().is_ok_and(|age| age > MAX_IDLE) || !path.join("mirror.git/packed-refs").exists() {
                remove_mirror(&path)?;
                continue;
            }
            for leftover in fs::read_dir(path.join("scratch")).into_iter().flatten() {
                remove_folder(&leftover?.path())?;
            }
            idle.extend((!path.ends_with(wanted)).then_some((last_used, path)));
        }
        count += 1;
    }
    idle.sort();
    for (_, path) in idle.iter().take(usize::saturating_sub(count, room)) {
        remove_mirror(path)?;
        count -= 1;
    }
    Ok(count)
}

/// Removes mirrors that nobody is using, the least recently used first, until all the mirrors together take at most
/// `max_bytes`. Fails if those in use alone take more. This blocks the thread.
pub(crate) fn fit_within(root: &Path, max_bytes: u64) -> Result<(), GitError> {
    let root_lock = open_lock(&root.join("lock"))?;
    root_lock.lock()?;
    let (mut bytes_in_use, mut idle) = (0, Vec::new());
    for path in mirror_folders(root)? {
        let bytes = bytes_in(&path.join("mirror.git"));
        match idle_since(&path)? {
            Some(last_used) => idle.push((Reverse(last_used), path, bytes)),
            None => bytes_in_use += bytes,
        }
    }
    let mut room = max_bytes.checked_sub(bytes_in_use).ok_or(GitError::NoSpace(max_bytes))?;
    idle.sort();
    for (_, path, bytes) in idle {
        match room.checked_sub(bytes) {
            Some(left) => room = left,
            None => remove_mirror(&path)?,
        }
    }
    Ok(())
}

fn mirror_folders(root: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(root)?.map(|entry| Ok(entry?.path()));
    paths.filter(|path| path.as_ref().map_or(true, |path| path.is_dir())).collect()
}

/// Returns when a mirror was last used, or `None` if it is in use. The caller holds the lock on the root.
fn idle_since(path: &Path) -> io::Result<Option<SystemTime>> {
    let use_lock = open_lock(&path.join("use.lock"))?;
    if !try_lock(&use_lock)? {
        return Ok(None);
    }
    // A child process that is being started holds a copy of the file, so closing it might not unlock it.
    use_lock.unlock()?;
    use_lock.metadata()?.modified().map(Some)
}

/// Adds up the files in a folder and below it. Git may be renaming them, so a file that has gone counts as empty.
fn bytes_in(folder: &Path) -> u64 {
    let bytes_of = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_in(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(bytes_of).sum()
}

/// Removes the refs first, so that a crash cannot leave a mirror with refs whose objects are gone.
fn remove_mirror(path: &Path) -> io::Result<()> {
    forget_refs(&path.join("mirror.git"))?;
    remove_folder(path)
}

/// Marks a mirror as incomplete, so that it is made anew at its next use.
pub(crate) fn forget_refs(git_dir: &Path) -> io::Result<()> {
    match fs::remove_file(git_dir.join("packed-refs")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
