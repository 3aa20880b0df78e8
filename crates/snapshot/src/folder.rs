//! Reaches a project's files one name at a time, from an open folder, and never through a symbolic link. A confined
//! process can replace any name at any moment, so no path inside a project is ever given to the kernel whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RawMode, Stat, fchmod, fstat, openat, readlinkat, statat};
use rustix::io::Errno;

/// How old a change must be before a later change is sure to get a different time. The kernel's clock for files ticks
/// at least every 10 ms, but some file systems store only every other second.
const TICK: Duration = Duration::from_millis(25);
const COARSE_TICK: Duration = Duration::from_millis(2025);
const NANOS_PER_SECOND: i64 = 1_000_000_000;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, opening a FIFO would wait for a writer.
const FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// Opens a folder above a project, which the user may be allowed to pass through but not to list.
#[cfg(target_os = "linux")]
const PASSAGE: OFlags = FOLDER.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
const PASSAGE: OFlags = FOLDER;

/// The permissions that reading a folder needs, and those that changing it needs.
pub(crate) const TO_READ: Mode = Mode::RUSR.union(Mode::XUSR);
pub(crate) const TO_CHANGE: Mode = Mode::RWXU;

/// The metadata that tells whether a file has changed. It includes the change time, which no process can set.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FileStamp {
    inode: u64,
    pub bytes: u64,
    mode: RawMode,
    owner: u32,
    modified_nanos: i64,
    changed_nanos: i64,
}

impl FileStamp {
    #[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
    fn of(stat: &Stat) -> Self {
        let nanos = |seconds: i64, nanos: i64| seconds.wrapping_mul(NANOS_PER_SECOND).wrapping_add(nanos);
        Self {
            inode: stat.st_ino as u64,
            bytes: stat.st_size as u64,
            mode: stat.st_mode as RawMode,
            owner: stat.st_uid,
            modified_nanos: nanos(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed_nanos: nanos(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Returns the permissions that a snapshot keeps. A file never comes back set-user-id or set-group-id.
    pub fn permissions(&self) -> RawMode {
        self.mode & if self.file_type() == FileType::Directory { 0o7777 } else { 0o777 }
    }

    /// Returns whether any change after `now` is sure to give the file a different stamp.
    pub fn is_settled(&self, now: SystemTime) -> bool {
        let tick = if self.changed_nanos % NANOS_PER_SECOND == 0 { COARSE_TICK } else { TICK };
        u64::try_from(self.changed_nanos).is_ok_and(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos) + tick < now)
    }
}

/// An open folder. If its owner lacked a permission that was needed, it has that permission until this is dropped.
pub(crate) struct OpenFolder {
    descriptor: OwnedFd,
    real_mode: Option<Mode>,
}

impl OpenFolder {
    /// Opens the folder at an absolute path that has no links in it.
    pub fn at(path: &Path) -> Result<Self, Errno> {
        Self::reach(path, false)
    }

    /// Does the same as [`Self::at`], and makes the folders that are missing.
    pub fn make_at(path: &Path) -> Result<Self, Errno> {
        Self::reach(path, true)
    }

    fn reach(path: &Path, makes_missing: bool) -> Result<Self, Errno> {
        let mut descriptor = rustix::fs::open("/", PASSAGE, Mode::empty())?;
        for component in path.components().filter(|component| *component != Component::RootDir) {
            let Component::Normal(name) = component else { return Err(Errno::INVAL) };
            if makes_missing {
                // If this fails and the folder is still missing, opening it reports that.
                let _ = rustix::fs::mkdirat(&descriptor, name, Mode::from_raw_mode(0o777));
            }
            descriptor = openat(&descriptor, name, PASSAGE, Mode::empty())?;
        }
        Ok(Self { descriptor, real_mode: None })
    }

    /// Returns the stamp of an entry, or `None` if there is no such entry.
    pub fn stamp_of(&self, name: &OsStr) -> Result<Option<FileStamp>, Errno> {
        match statat(&self.descriptor, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some(FileStamp::of(&stat))),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        matches!(self.stamp_of(name.as_ref()), Ok(Some(_)))
    }

    /// Opens a folder in this one, whose stamp has just been read.
    pub fn folder(&self, name: &OsStr, stamp: &FileStamp, needed: Mode) -> Result<Self, Errno> {
        if !Mode::from_raw_mode(stamp.mode).contains(needed) && stamp.owner == rustix::process::geteuid().as_raw() {
            let (descriptor, real_mode) = self.open_with_permission(name, FOLDER, needed)?;
            return Ok(Self { descriptor, real_mode: Some(real_mode) });
        }
        Ok(Self { descriptor: openat(&self.descriptor, name, FOLDER, Mode::empty())?, real_mode: None })
    }

    /// Opens a regular file for reading. Anything else is reported as missing.
    pub fn file(&self, name: &OsStr) -> Result<(File, FileStamp), Errno> {
        let descriptor = match openat(&self.descriptor, name, FILE, Mode::empty()) {
            Err(Errno::ACCESS) => {
                let (descriptor, real_mode) = self.open_with_permission(name, FILE, Mode::RUSR)?;
                fchmod(&descriptor, real_mode)?;
                descriptor
            }
            opened => opened?,
        };
        let stamp = FileStamp::of(&fstat(&descriptor)?);
        if stamp.file_type() == FileType::RegularFile { Ok((descriptor.into(), stamp)) } else { Err(Errno::NOENT) }
    }

    /// Returns a regular file's content, or `None` if it cannot be read or is over the limit.
    pub fn read(&self, name: &OsStr, max_bytes: u64) -> Option<Vec<u8>> {
        let (file, stamp) = self.file(name).ok().filter(|(_, stamp)| stamp.bytes <= max_bytes)?;
        let mut content = Vec::with_capacity(stamp.bytes.try_into().ok()?);
        file.take(max_bytes).read_to_end(&mut content).ok()?;
        Some(content)
    }

    pub fn link_target(&self, name: &OsStr) -> Result<Vec<u8>, Errno> {
        Ok(readlinkat(&self.descriptor, name, Vec::new())?.into_bytes())
    }

    /// Returns the sorted names in the folder, or `None` if there are more than `max_count`.
    pub fn names(&self, max_count: usize) -> Result<Option<Vec<OsString>>, Errno> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.descriptor)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(OsString::from_vec(name.to_vec()));
            }
            if names.len() > max_count {
                return Ok(None);
            }
        }
        names.sort_unstable_by(|one, other| one.as_bytes().cmp(other.as_bytes()));
        names.dedup();
        Ok(Some(names))
    }

    pub fn set_permissions(mut self, permissions: RawMode) -> io::Result<()> {
        self.real_mode = None;
        Ok(fchmod(&self.descriptor, Mode::from_raw_mode(permissions))?)
    }

    /// Gives the owner more permissions on an entry, and opens it. Returns the mode that the caller must put back. An
    /// agent can take away its own right to read a file, and that must not keep the file out of a snapshot.
    #[cfg(target_os = "linux")]
    fn open_with_permission(&self, name: &OsStr, flags: OFlags, needed: Mode) -> Result<(OwnedFd, Mode), Errno> {
        use std::os::fd::AsRawFd;

        // Linux cannot change a mode by name without following a link, so the entry is pinned first.
        let pinned = openat(&self.descriptor, name, flags | OFlags::PATH, Mode::empty())?;
        let stamp = FileStamp::of(&fstat(&pinned)?);
        if !matches!(stamp.file_type(), FileType::RegularFile | FileType::Directory) {
            return Err(Errno::NOENT);
        }
        let (path, real_mode) = (format!("/proc/self/fd/{}", pinned.as_raw_fd()), Mode::from_raw_mode(stamp.mode));
        rustix::fs::chmod(&path, real_mode | needed).map_err(|_| Errno::ACCESS)?;
        let opened = rustix::fs::open(&path, flags - OFlags::NOFOLLOW, Mode::empty());
        Ok((opened.inspect_err(|_| _ = rustix::fs::chmod(&path, real_mode))?, real_mode))
    }

    #[cfg(not(target_os = "linux"))]
    fn open_with_permission(&self, name: &OsStr, flags: OFlags, needed: Mode) -> Result<(OwnedFd, Mode), Errno> {
        let real_mode = Mode::from_raw_mode(self.stamp_of(name)?.ok_or(Errno::NOENT)?.mode);
        let set_mode = |mode| rustix::fs::chmodat(&self.descriptor, name, mode, AtFlags::SYMLINK_NOFOLLOW);
        set_mode(real_mode | needed).map_err(|_| Errno::ACCESS)?;
        let opened = openat(&self.descriptor, name, flags, Mode::empty());
        Ok((opened.inspect_err(|_| _ = set_mode(real_mode))?, real_mode))
    }
}

impl AsFd for OpenFolder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for OpenFolder {
    fn drop(&mut self) {
        if let Some(mode) = self.real_mode {
            let _ = fchmod(&self.descriptor, mode);
        }
    }
}

/// Returns whether an error means that an entry was removed, or replaced by one of another kind, since it was seen.
pub(crate) fn is_replaced(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO | Errno::INVAL | Errno::OPNOTSUPP)
}

pub(crate) fn is_forbidden(error: Errno) -> bool {
    matches!(error, Errno::ACCESS | Errno::PERM)
}

/// Writes everything on a file's file system to the disk.
pub(crate) fn flush_file_system(file: impl AsFd) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(file)?;
    #[cfg(not(target_os = "linux"))]
    (rustix::fs::sync(), rustix::fs::fsync(file)?).1;
    Ok(())
}
