//! Reads and changes files in folders that a confined process can change at any moment. No function here follows a
//! symbolic link anywhere in a path, so every path must be absolute and real.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, mkdirat, openat, renameat, statat, symlinkat, unlinkat};
use rustix::io::Errno;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TREE_BYTES: usize = 32 << 20;
const MAX_TREE_ENTRIES: usize = 2000;

/// Identifies one state of a file or folder. No program can set the time of the last change, as it can the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ChangeStamp {
    inode: u64,
    seconds: i64,
    nanoseconds: i64,
}

/// Tells one folder from another that took its place. The time of its creation is needed since inodes are reused.
pub(super) type FolderIdentity = (u64, Option<SystemTime>);

/// What a path holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum FileContents {
    Regular {
        bytes: Arc<[u8]>,
        is_executable: bool,
    },
    Link(PathBuf),
    /// This is a file that is special, unreadable or very large, or a folder where a file was expected.
    Unreadable(ChangeStamp),
    /// This is a folder with too much in it to be compared.
    LargeFolder,
}

/// The files at or below one path, by their whole paths. A file without a stamp must be read again.
pub(super) type FileTree = BTreeMap<PathBuf, (FileContents, Option<ChangeStamp>)>;

impl ChangeStamp {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), seconds: file.ctime(), nanoseconds: file.ctime_nsec() }
    }

    pub fn time(self) -> SystemTime {
        let since = Duration::new(self.seconds.try_into().unwrap_or(0), self.nanoseconds.try_into().unwrap_or(0));
        SystemTime::UNIX_EPOCH + since
    }

    /// Returns the stamp if it is old enough to be relied on. A second change within one tick of the file system's
    /// clock would leave the stamp as it is.
    pub fn settled(self) -> Option<Self> {
        let tick = Duration::from_millis(if self.nanoseconds == 0 { 2000 } else { 20 });
        self.time().elapsed().is_ok_and(|age| age > tick).then_some(self)
    }
}

impl FileContents {
    pub fn of_text(text: &str) -> Self {
        Self::Regular { bytes: text.as_bytes().into(), is_executable: false }
    }

    pub fn text(&self) -> Option<String> {
        if let Self::Regular { bytes, .. } = self { Some(String::from_utf8_lossy(bytes).into_owned()) } else { None }
    }
}

pub(super) fn identity(folder: &Path) -> Option<FolderIdentity> {
    folder.symlink_metadata().ok().map(|found| (found.ino(), found.created().ok()))
}

pub(super) fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

pub(super) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Resolves `.` and `..` in a path by its text alone.
pub(super) fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

#[cfg(target_os = "linux")]
pub(super) fn open_without_links(path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    use rustix::fs::{CWD, ResolveFlags, openat2};
    openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// No sandbox runs on other systems, so nothing there swaps a folder for a link.
#[cfg(not(target_os = "linux"))]
pub(super) fn open_without_links(path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())
}

/// Opens a folder. Its owner first gets back the `needed` permissions, since taking them away would hide or pin a file.
#[cfg(target_os = "linux")]
fn open_folder(path: &Path, needed: u32) -> io::Result<OwnedFd> {
    use std::os::fd::AsRawFd;
    let place = open_without_links(path, OFlags::PATH | OFlags::DIRECTORY)?;
    let mode = rustix::fs::fstat(&place)?.st_mode;
    if mode & needed != needed {
        // This fails for another account's folder, whose permissions the sandbox could not have changed.
        let _ = rustix::fs::chmod(format!("/proc/self/fd/{}", place.as_raw_fd()), Mode::from_raw_mode(mode | needed));
    }
    Ok(openat(place, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

#[cfg(not(target_os = "linux"))]
fn open_folder(path: &Path, _needed: u32) -> io::Result<OwnedFd> {
    Ok(open_without_links(path, OFlags::DIRECTORY)?)
}

/// Opens the folder that holds `path` in order to change it, and returns it with the last part of the path.
fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open_folder(folder, 0o700)?, name))
}

pub(super) fn list(folder: &Path) -> io::Result<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    let mut reader = Dir::new(open_folder(folder, 0o500)?)?;
    while let Some(entry) = reader.read() {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let kind = match entry.file_type() {
            FileType::Unknown => statat(reader.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |found| FileType::from_raw_mode(found.st_mode)),
            known => known,
        };
        if name != b"." && name != b".." {
            entries.push((OsString::from_vec(name.to_vec()), kind));
        }
    }
    Ok(entries)
}

/// Opens an ordinary file for reading, through no symbolic link. Returns `None` if something else is at `path`.
pub fn open_regular_file(path: &Path) -> io::Result<Option<File>> {
    if !path.symlink_metadata()?.is_file() {
        return Ok(None);
    }
    // The file may have become a named pipe by now, which must not block.
    let file = File::from(open_without_links(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
    Ok(file.metadata()?.is_file().then_some(file))
}

/// Returns what is at `path`, or `None` if nothing is.
pub(super) fn read(path: &Path) -> Option<FileContents> {
    let found = path.symlink_metadata().ok()?;
    let unreadable = FileContents::Unreadable(ChangeStamp::of(&found));
    if found.is_symlink() {
        let folder = open_folder(path.parent()?, 0o500).ok()?;
        let target = rustix::fs::readlinkat(folder, path.file_name()?, Vec::new()).ok()?;
        return Some(FileContents::Link(OsStr::from_bytes(target.as_bytes()).into()));
    }
    if !found.is_file() || found.len() > MAX_FILE_BYTES {
        return Some(unreadable);
    }
    // The file may have become a named pipe by now, which must not block.
    let file = match open_without_links(path, OFlags::NONBLOCK | OFlags::NOCTTY) {
        Ok(file) => File::from(file),
        Err(Errno::LOOP | Errno::NOENT) => return None,
        Err(_) => return Some(unreadable),
    };
    let mut bytes = Vec::new();
    Some(match file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => {
            FileContents::Regular { bytes: bytes.into(), is_executable: found.mode() & 0o100 != 0 }
        }
        _ => unreadable,
    })
}

/// Reads a file, or every file below a folder. Those that have not changed are taken from `earlier`.
pub(super) fn read_tree(top: &Path, earlier: &FileTree, is_skipped: impl Fn(&Path, FileType) -> bool) -> FileTree {
    let Ok(top_stamp) = top.symlink_metadata().map(|found| ChangeStamp::of(&found)) else { return FileTree::new() };
    if earlier.get(top).is_some_and(|(_, stamp)| *stamp == Some(top_stamp)) {
        return earlier.clone();
    }
    let (mut tree, mut pending) = (FileTree::new(), vec![top.to_owned()]);
    let (mut entry_count, mut total_bytes) = (0, 0);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            let entries = list(&path).unwrap_or_default().into_iter().map(|(name, kind)| (path.join(name), kind));
            pending.extend(entries.filter(|(entry, kind)| !is_skipped(entry, *kind)).map(|(entry, _)| entry));
        } else {
            let stamp = ChangeStamp::of(&found);
            let unchanged = earlier.get(&path).filter(|(_, known)| *known == Some(stamp)).cloned();
            let settled = stamp.settled();
            tree.extend(unchanged.or_else(|| Some((read(&path)?, settled))).map(|file| (path, file)));
            total_bytes += found.len().min(MAX_FILE_BYTES) as usize;
        }
        entry_count += 1;
        if entry_count > MAX_TREE_ENTRIES || total_bytes > MAX_TREE_BYTES {
            return FileTree::from([(top.to_owned(), (FileContents::LargeFolder, top_stamp.settled()))]);
        }
    }
    tree
}

/// Makes a folder and its missing parents.
pub(super) fn make_folders(path: &Path) -> io::Result<()> {
    if open_without_links(path, OFlags::DIRECTORY).is_ok() {
        return Ok(());
    }
    make_folders(path.parent().ok_or(io::ErrorKind::NotFound)?)?;
    let (folder, name) = open_parent(path)?;
    match mkdirat(folder, name, Mode::from_raw_mode(0o755)) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}

/// Puts a new file or link in place of whatever file is at `path`, in one step.
pub(super) fn replace(path: &Path, version: &FileContents) -> io::Result<()> {
    make_folders(path.parent().unwrap_or(path))?;
    let (folder, name) = open_parent(path)?;
    let draft = format!(".trainstop-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    match version {
        FileContents::Regular { bytes, is_executable } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mode = Mode::from_raw_mode(if *is_executable { 0o755 } else { 0o644 });
            File::from(openat(&folder, &draft, flags, mode)?).write_all(bytes)?;
        }
        FileContents::Link(target) => symlinkat(target, &folder, &draft)?,
        FileContents::Unreadable(_) | FileContents::LargeFolder => return Err(io::ErrorKind::Unsupported.into()),
    }
    Ok(renameat(&folder, &draft, &folder, name).inspect_err(|_| drop(remove(&path.with_file_name(&draft))))?)
}

/// Changes the text of a file without replacing the file, so that a mount over it stays.
pub(super) fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::from(open_without_links(path, OFlags::WRONLY | OFlags::NONBLOCK)?);
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}

/// Creates an empty file, and fails if the path is taken.
pub(super) fn create_new(path: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    openat(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
    Ok(())
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    Ok(unlinkat(folder, name, AtFlags::empty())?)
}

pub(super) fn remove_empty_folder(path: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    Ok(unlinkat(folder, name, AtFlags::REMOVEDIR)?)
}

/// Removes a folder with all that is in it, even if that is read-only, as Go's cache is.
pub(super) fn remove_tree(top: &Path) -> io::Result<()> {
    for (name, kind) in list(top)? {
        if kind == FileType::Directory { remove_tree(&top.join(name))? } else { remove(&top.join(name))? }
    }
    remove_empty_folder(top)
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    make_folders(to.parent().unwrap_or(to))?;
    // A folder must be writable to be moved into another.
    let _ = open_folder(from, 0o700);
    let ((from_folder, from_name), (to_folder, to_name)) = (open_parent(from)?, open_parent(to)?);
    Ok(renameat(from_folder, from_name, to_folder, to_name)?)
}
