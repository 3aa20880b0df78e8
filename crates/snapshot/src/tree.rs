//! Stores a folder's entries as a git tree.
//!
//! Git's own modes say too little, so each name in a tree starts with a letter for its kind and its permissions in
//! octal, as in `f600 .env`. That also keeps git from treating an entry called `.git` specially. The top tree of a
//! snapshot has an entry for each root, whose name is the root's percent-encoded path.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use rustix::fs::RawMode;

use crate::error::SnapshotError;
use crate::objects::{ObjectKind, ObjectStore, SnapshotId};

const MAX_TREE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    File,
    Link,
    Folder,
    /// A folder in which git keeps a repository or a worktree's state.
    GitFolder,
    /// A build folder. Only the files that git tracks are listed, so nothing is known of a name that is absent.
    BuildFolder,
    /// A small folder that is named like a build folder and that git ignores. It is kept whole, in case it holds work.
    OutputFolder,
    /// A file or folder that is too large to keep, or that another account keeps the gate from reading.
    LeftOut,
}

const LETTERS: [(EntryKind, u8); 7] = [
    (EntryKind::File, b'f'),
    (EntryKind::Link, b'l'),
    (EntryKind::Folder, b'd'),
    (EntryKind::GitFolder, b'g'),
    (EntryKind::BuildFolder, b'b'),
    (EntryKind::OutputFolder, b'o'),
    (EntryKind::LeftOut, b'x'),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TreeEntry {
    pub kind: EntryKind,
    pub permissions: RawMode,
    pub id: SnapshotId,
}

impl TreeEntry {
    pub fn is_folder(&self) -> bool {
        !matches!(self.kind, EntryKind::File | EntryKind::Link | EntryKind::LeftOut)
    }
}

/// The entries of one folder, by name.
pub(crate) type FolderListing = BTreeMap<OsString, TreeEntry>;

pub(crate) fn write_tree<'a>(
    objects: &mut ObjectStore,
    entries: impl IntoIterator<Item = (&'a OsStr, TreeEntry)>,
) -> io::Result<SnapshotId> {
    let mut labelled = Vec::from_iter(entries.into_iter().map(|(name, entry)| {
        let letter = LETTERS.iter().find(|(kind, _)| *kind == entry.kind).map_or(b'x', |(_, letter)| *letter);
        let mut label = format!("{}{:o} ", char::from(letter), entry.permissions).into_bytes();
        label.extend(name.as_bytes());
        // Git sorts a folder as if its name ended with a slash.
        label.extend(entry.is_folder().then_some(b'/'));
        (label, entry)
    }));
    labelled.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    let mut content = Vec::new();
    for (label, entry) in labelled {
        content.extend(if entry.is_folder() { "40000 " } else { "100644 " }.as_bytes());
        content.extend(label.strip_suffix(b"/").unwrap_or(&label));
        content.push(0);
        content.extend(entry.id.0);
    }
    objects.write_bytes(ObjectKind::Tree, &content)
}

pub(crate) fn read_tree(objects: &ObjectStore, id: SnapshotId) -> Result<FolderListing, SnapshotError> {
    let (content, mut listing) = (objects.read(id, MAX_TREE_BYTES)?, FolderListing::new());
    let mut rest = content.as_slice();
    while !rest.is_empty() {
        let (name, entry) = next_entry(&mut rest).ok_or(SnapshotError::Missing)?;
        listing.insert(name, entry);
    }
    Ok(listing)
}

/// Returns what is in an entry if it is a folder, and nothing otherwise.
pub(crate) fn listing_of(objects: &ObjectStore, entry: Option<TreeEntry>) -> Result<FolderListing, SnapshotError> {
    entry.filter(TreeEntry::is_folder).map_or(Ok(FolderListing::new()), |folder| read_tree(objects, folder.id))
}

/// Returns each name whose entries differ between two listings, with those entries.
pub(crate) fn differences<'a>(
    one: &'a FolderListing,
    other: &'a FolderListing,
) -> impl Iterator<Item = (&'a OsStr, Option<TreeEntry>, Option<TreeEntry>)> {
    let names = BTreeSet::from_iter(one.keys().chain(other.keys()));
    let pairs = names.into_iter().map(|name| (name.as_os_str(), one.get(name).copied(), other.get(name).copied()));
    pairs.filter(|(_, one, other)| one != other)
}

pub(crate) fn name_of_root(root: &Path) -> OsString {
    percent_encode(root.as_os_str().as_bytes(), NON_ALPHANUMERIC).to_string().into()
}

pub(crate) fn root_named(name: &OsStr) -> PathBuf {
    OsString::from_vec(percent_decode(name.as_bytes()).collect()).into()
}

fn next_entry(rest: &mut &[u8]) -> Option<(OsString, TreeEntry)> {
    let (text, after) = rest.split_at_checked(rest.iter().position(|byte| *byte == 0)?)?;
    let (id, after) = after.get(1..)?.split_first_chunk()?;
    *rest = after;
    let mut words = text.splitn(3, |byte| *byte == b' ').skip(1);
    let ((letter, digits), name) = (words.next()?.split_first()?, words.next()?);
    let (kind, _) = LETTERS.into_iter().find(|(_, known)| known == letter)?;
    let permissions = RawMode::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?;
    Some((OsString::from_vec(name.to_vec()), TreeEntry { kind, permissions, id: SnapshotId(*id) }))
}
