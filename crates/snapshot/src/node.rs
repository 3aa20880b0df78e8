//! Remembers, in memory, what the last snapshot saw of each file, so that the next reads only what has changed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::ops::Add;
use std::path::{Path, PathBuf};

use crate::folder::FileStamp;
use crate::ignore::IgnoreRules;
use crate::objects::SnapshotId;
use crate::tracked::WantedPaths;
use crate::tree::EntryKind;

/// One name in a folder.
pub(crate) struct SeenNode {
    pub name: OsString,
    pub stamp: FileStamp,
    /// Whether an equal stamp proves that nothing has changed. It does not if the stamp was very new when it was read.
    pub is_settled: bool,
    pub content: SeenContent,
    /// The id under which the content is stored, or `None` if it has yet to be stored.
    pub id: Option<SnapshotId>,
}

pub(crate) enum SeenContent {
    /// The name is gone, or is something without content, such as a socket or a FIFO.
    Nothing,
    File,
    Link,
    Folder(Box<SeenFolder>),
    LeftOut,
}

pub(crate) struct SeenFolder {
    pub kind: EntryKind,
    /// The entries, sorted by name.
    pub nodes: Vec<SeenNode>,
    pub load: ProjectLoad,
    pub ignore_rules: ParsedFile<IgnoreRules>,
    pub tracked: ParsedFile<Option<WantedPaths>>,
}

/// What was made of a file's content, and the stamp for which that holds.
#[derive(Default)]
pub(crate) struct ParsedFile<T> {
    pub stamp: Option<FileStamp>,
    pub value: T,
}

/// How much a part of a project holds, and how much of that has yet to be stored. A folder counts as a file.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProjectLoad {
    pub files: u64,
    pub bytes: u64,
    pub new_files: u64,
    pub new_bytes: u64,
    pub left_out: u64,
}

impl SeenNode {
    pub fn new(name: OsString) -> Self {
        Self { name, stamp: FileStamp::default(), is_settled: false, content: SeenContent::Nothing, id: None }
    }

    pub fn replace(&mut self, content: SeenContent) {
        self.content = content;
        self.id = None;
    }

    pub fn load(&self) -> ProjectLoad {
        let of_file = |bytes| match self.id {
            Some(_) => ProjectLoad { files: 1, bytes, ..ProjectLoad::default() },
            None => ProjectLoad { files: 1, bytes, new_files: 1, new_bytes: bytes, left_out: 0 },
        };
        match &self.content {
            SeenContent::Nothing => ProjectLoad::default(),
            SeenContent::File | SeenContent::Link => of_file(self.stamp.bytes),
            SeenContent::Folder(folder) => folder.load + of_file(0),
            SeenContent::LeftOut => ProjectLoad { left_out: 1, ..ProjectLoad::default() },
        }
    }

    /// Adds the paths at or below this node that are left out.
    pub fn list_left_out(&self, parent: &Path, found: &mut Vec<PathBuf>) {
        match &self.content {
            SeenContent::LeftOut => found.push(parent.join(&self.name)),
            SeenContent::Folder(folder) if folder.load.left_out > 0 => {
                let path = parent.join(&self.name);
                folder.nodes.iter().for_each(|node| node.list_left_out(&path, found));
            }
            SeenContent::Nothing | SeenContent::File | SeenContent::Link | SeenContent::Folder(_) => {}
        }
    }

    /// Forgets the ids that are not in `stored`, so that their content is stored again when it is next needed.
    pub fn forget_all_but(&mut self, stored: &HashSet<SnapshotId>) {
        if self.id.is_some_and(|id| stored.contains(&id)) {
            return;
        }
        self.id = None;
        if let SeenContent::Folder(folder) = &mut self.content {
            folder.nodes.iter_mut().for_each(|node| node.forget_all_but(stored));
        }
    }
}

impl SeenFolder {
    pub fn new() -> Self {
        Self {
            kind: EntryKind::Folder,
            nodes: Vec::new(),
            load: ProjectLoad::default(),
            ignore_rules: ParsedFile::default(),
            tracked: ParsedFile::default(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.nodes.binary_search_by(|node| node.name.as_os_str().cmp(name.as_ref())).is_ok()
    }

    /// Makes the sorted `names` the folder's entries, and keeps what is known of those that it had already. Returns
    /// whether the names have changed.
    pub fn set_names(&mut self, names: Vec<OsString>) -> bool {
        if self.nodes.iter().map(|node| &node.name).eq(&names) {
            return false;
        }
        let mut known = std::mem::take(&mut self.nodes).into_iter().peekable();
        self.nodes = Vec::from_iter(names.into_iter().map(|name| {
            while known.next_if(|node| node.name < name).is_some() {}
            known.next_if(|node| node.name == name).unwrap_or_else(|| SeenNode::new(name))
        }));
        true
    }

    pub fn add_up_load(&mut self) {
        self.load = load_of(&self.nodes);
    }
}

pub(crate) fn load_of<'a>(nodes: impl IntoIterator<Item = &'a SeenNode>) -> ProjectLoad {
    nodes.into_iter().map(SeenNode::load).fold(ProjectLoad::default(), Add::add)
}

impl Add for ProjectLoad {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            files: self.files + other.files,
            bytes: self.bytes + other.bytes,
            new_files: self.new_files + other.new_files,
            new_bytes: self.new_bytes + other.new_bytes,
            left_out: self.left_out + other.left_out,
        }
    }
}
