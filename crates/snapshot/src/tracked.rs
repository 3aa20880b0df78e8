//! Finds the files that git tracks inside folders that are named like build folders, by reading git's index. The format
//! is that of `gitformat-index(5)`, versions 2 to 4.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use trainstop_core::values::build_folders::is_build_folder_name;

use crate::folder::{FileStamp, OpenFolder, TO_READ};

const MAX_INDEX_BYTES: u64 = 128 << 20;
const MAX_PATH_BYTES: usize = 4096;
const MAX_GIT_FOLDER_NAMES: usize = 10_000;
const MAX_SHARED_INDEXES: usize = 16;
/// The bytes of an entry before its object id, and the lengths of an id with SHA-1 and with SHA-256.
const STAT_BYTES: usize = 40;
const ID_BYTES: [usize; 2] = [20, 32];
const NAME_LENGTH_MASK: u16 = 0xfff;
const EXTENDED_FLAG: u16 = 0x4000;

/// Absolute paths that must be kept although they are in a build folder.
pub(crate) type WantedPaths = BTreeSet<PathBuf>;

/// Opens the git folder of the working tree at `path`. A `.git` file may name one only inside the project's roots.
pub(crate) fn git_folder_of(tree: &OpenFolder, path: &Path, roots: &[PathBuf]) -> Option<OpenFolder> {
    let name = OsStr::new(".git");
    let Some(text) = tree.read(name, MAX_PATH_BYTES as u64) else { return open_for_reading(tree, name) };
    let mut named = PathBuf::new();
    for component in path.join(OsStr::from_bytes(text.strip_prefix(b"gitdir: ")?.trim_ascii_end())).components() {
        if component == Component::ParentDir {
            named.pop();
        } else {
            named.push(component);
        }
    }
    roots.iter().find(|root| named.starts_with(root))?;
    open_for_reading(&OpenFolder::at(named.parent()?).ok()?, named.file_name()?)
}

pub(crate) fn index_stamp(git_folder: &OpenFolder) -> Option<FileStamp> {
    git_folder.stamp_of("index".as_ref()).ok().flatten()
}

/// Returns the tracked paths that pass through a build folder's name, or `None` if the index cannot be understood.
pub(crate) fn tracked_in_build_folders(git_folder: &OpenFolder, tree: &Path) -> Option<WantedPaths> {
    // A split index keeps most of its entries in a shared file. Reading all such files can only keep too much.
    let mut names = git_folder.names(MAX_GIT_FOLDER_NAMES).ok()??;
    names.retain(|name| name == "index" || name.as_bytes().starts_with(b"sharedindex."));
    if names.len() > MAX_SHARED_INDEXES {
        return None;
    }
    let mut tracked = WantedPaths::new();
    for name in names {
        let index = git_folder.read(&name, MAX_INDEX_BYTES)?;
        tracked.extend(ID_BYTES.into_iter().find_map(|id_bytes| parse(&index, id_bytes, tree))?);
    }
    Some(tracked)
}

fn open_for_reading(parent: &OpenFolder, name: &OsStr) -> Option<OpenFolder> {
    parent.folder(name, &parent.stamp_of(name).ok()??, TO_READ).ok()
}

/// Parses an index whose object ids have the given length. With the wrong length, the names' lengths do not add up.
fn parse(index: &[u8], id_bytes: usize, tree: &Path) -> Option<Vec<PathBuf>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let version = Some(u32::from_be_bytes(*version)).filter(|version| (2..=4).contains(version))?;
    let (mut path, mut found, mut found_bytes) = (Vec::new(), Vec::new(), 0);
    for _ in 0..u32::from_be_bytes(*count) {
        let (flags, after_flags) = rest.get(STAT_BYTES + id_bytes..)?.split_first_chunk()?;
        let flags = u16::from_be_bytes(*flags);
        let mut name = after_flags.get(if flags & EXTENDED_FLAG == 0 { 0 } else { 2 }..)?;
        // Version 4 writes only how a path differs from the one before it.
        let shared = if version == 4 { path.len().checked_sub(read_varint(&mut name)?)? } else { 0 };
        let length = name.iter().position(|byte| *byte == 0)?;
        path.truncate(shared);
        path.extend(name.get(..length)?);
        if path.len() > MAX_PATH_BYTES
            || path.len().min(NAME_LENGTH_MASK.into()) != usize::from(flags & NAME_LENGTH_MASK)
        {
            return None;
        }
        let entry_bytes = rest.len() - name.len() + length + 1;
        rest = rest.get(if version == 4 { entry_bytes } else { entry_bytes.next_multiple_of(8) }..)?;

        let names = || path.split(|byte| *byte == b'/');
        if names().any(is_build_folder_name) && names().all(|name| !matches!(name, b"" | b"." | b"..")) {
            found.push(tree.join(OsStr::from_bytes(&path)));
            found_bytes = Some(found_bytes + path.len() as u64).filter(|bytes| *bytes <= MAX_INDEX_BYTES)?;
        }
    }
    Some(found)
}

fn read_varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
