//! Tells which of git's refs differ between two snapshots of a git folder.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::error::SnapshotError;
use crate::objects::ObjectStore;
use crate::tree::{EntryKind, FolderListing, TreeEntry, differences, listing_of};

const MAX_REF_BYTES: u64 = 1024;
const MAX_PACKED_REFS_BYTES: u64 = 64 << 20;

/// A ref that was made, moved or deleted. Its name and values are the project's own text, so treat them as untrusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MovedRef {
    pub git_folder: PathBuf,
    /// The full name, such as `refs/heads/main` or `HEAD`.
    pub name: String,
    /// An object's id, or the name of another ref.
    pub from: Option<String>,
    pub to: Option<String>,
}

/// The values of some refs in the earlier and in the later snapshot.
type RefValues = BTreeMap<String, [Option<String>; 2]>;

pub(crate) fn moved_refs(
    objects: &ObjectStore,
    git_folder: &Path,
    listings: [&FolderListing; 2],
) -> Result<Vec<MovedRef>, SnapshotError> {
    let both = |name: &str| listings.map(|listing| listing.get(OsStr::new(name)).copied());
    let (mut loose, [packed_from, packed_to]) = (RefValues::new(), both("packed-refs"));
    // An unchanged loose ref matters only if it hides a packed ref that has changed.
    let wants_all = packed_from != packed_to;
    for name in ["HEAD", "refs"] {
        add_loose(objects, name.to_owned(), both(name), wants_all, &mut loose)?;
    }
    if loose.is_empty() && !wants_all {
        return Ok(Vec::new());
    }
    let (packed_from, packed_to) = (read_packed(objects, packed_from), read_packed(objects, packed_to));
    let packed_names = packed_from.keys().chain(packed_to.keys()).filter(|_| wants_all);
    let moved = BTreeSet::from_iter(loose.keys().chain(packed_names)).into_iter().filter_map(|name| {
        let [from, to] = loose.get(name).cloned().unwrap_or_default();
        let (from, to) = (from.or_else(|| packed_from.get(name).cloned()), to.or_else(|| packed_to.get(name).cloned()));
        (from != to).then(|| MovedRef { git_folder: git_folder.to_owned(), name: name.clone(), from, to })
    });
    Ok(moved.collect())
}

fn add_loose(
    objects: &ObjectStore,
    name: String,
    entries @ [from, to]: [Option<TreeEntry>; 2],
    wants_all: bool,
    found: &mut RefValues,
) -> Result<(), SnapshotError> {
    if from == to && !wants_all {
        return Ok(());
    }
    let (from, to) = (listing_of(objects, from)?, listing_of(objects, to)?);
    let unchanged = from.iter().filter(|(name, entry)| wants_all && to.get(*name) == Some(entry));
    let unchanged = unchanged.map(|(name, entry)| (name.as_os_str(), Some(*entry), Some(*entry)));
    for (child, from, to) in differences(&from, &to).chain(unchanged) {
        add_loose(objects, format!("{name}/{}", child.display()), [from, to], wants_all, found)?;
    }
    let values = entries.map(|entry| {
        read_text(objects, entry, MAX_REF_BYTES).map(|text| text.trim().trim_start_matches("ref: ").to_owned())
    });
    if values != [None, None] {
        found.insert(name, values);
    }
    Ok(())
}

fn read_packed(objects: &ObjectStore, entry: Option<TreeEntry>) -> BTreeMap<String, String> {
    let text = read_text(objects, entry, MAX_PACKED_REFS_BYTES).unwrap_or_default();
    let lines = text.lines().filter(|line| !line.starts_with('#') && line.len() as u64 <= MAX_REF_BYTES);
    lines.filter_map(|line| line.split_once(' ')).map(|(id, name)| (name.to_owned(), id.to_owned())).collect()
}

fn read_text(objects: &ObjectStore, entry: Option<TreeEntry>, max_bytes: u64) -> Option<String> {
    let content = objects.read(entry.filter(|entry| entry.kind == EntryKind::File)?.id, max_bytes).ok()?;
    Some(String::from_utf8_lossy(&content).into_owned())
}
