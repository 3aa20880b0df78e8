//! Makes the gate's own bare repositories, and stores a server's refs in one.
//!
//! The few files are written here and not by git. So no template adds a hook, and a crash leaves no locked ref behind.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::names::{ObjectFormat, ObjectId, RefName};

/// The branch that `HEAD` names if the server has no default branch.
const UNBORN_BRANCH: &str = "refs/heads/trainstop/no-default-branch";

/// The refs that a server advertises.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ServerRefs {
    pub format: ObjectFormat,
    pub default_branch: Option<RefName>,
    pub refs: BTreeMap<RefName, ObjectId>,
}

impl ServerRefs {
    /// Parses the output of `git ls-remote --symref`, or a `packed-refs` file. A ref whose name is not valid is left
    /// out. Returns `None` if there is no ref to tell the object format by.
    pub fn parse(listing: &[u8]) -> Option<Self> {
        let (mut default_branch, mut refs) = (None, BTreeMap::new());
        for line in listing.split(|byte| *byte == b'\n').filter_map(|line| str::from_utf8(line).ok()) {
            if let Some(branch) = line.strip_prefix("ref: ").and_then(|rest| rest.strip_suffix("\tHEAD")) {
                default_branch = RefName::parse(branch);
            } else if let Some((id, name)) = line.split_once(['\t', ' ']) {
                refs.extend(RefName::parse(name).zip(ObjectId::parse(id)));
            }
        }
        Some(Self { format: refs.values().next()?.format(), default_branch, refs })
    }

    /// Reads what [`Self::store`] wrote. Returns `None` if the repository is absent or incomplete.
    pub fn load(git_dir: &Path) -> Option<Self> {
        let config = fs::read_to_string(git_dir.join("config")).ok()?;
        let format =
            [ObjectFormat::Sha1, ObjectFormat::Sha256].into_iter().find(|format| config == config_of(*format))?;
        let refs = Self::parse(&fs::read(git_dir.join("packed-refs")).ok()?).map(|stored| stored.refs);
        Some(Self { format, default_branch: read_head(git_dir), refs: refs.unwrap_or_default() })
    }

    /// Makes these the repository's only refs. The repository must already have every object that they reach.
    pub fn store(&self, git_dir: &Path) -> io::Result<()> {
        let branch = self.default_branch.as_ref().map_or(UNBORN_BRANCH, RefName::as_str);
        replace(git_dir, "HEAD", &format!("ref: {branch}\n"))?;
        replace(git_dir, "packed-refs", &String::from_iter(self.refs.iter().map(|(name, id)| format!("{id} {name}\n"))))
    }

    pub fn ids(&self) -> BTreeSet<&ObjectId> {
        self.refs.values().collect()
    }
}

/// Makes an empty bare repository.
pub(crate) fn create(git_dir: &Path, format: ObjectFormat) -> io::Result<()> {
    for folder in ["objects/info", "objects/pack", "refs"] {
        fs::create_dir_all(git_dir.join(folder))?;
    }
    fs::write(git_dir.join("HEAD"), format!("ref: {UNBORN_BRANCH}\n"))?;
    fs::write(git_dir.join("config"), config_of(format))
}

/// Returns the branch that a repository's `HEAD` names.
pub(crate) fn read_head(git_dir: &Path) -> Option<RefName> {
    let head = fs::read_to_string(git_dir.join("HEAD")).ok()?;
    RefName::parse(head.strip_prefix("ref: ")?.trim_end_matches('\n')).filter(|name| name.as_str() != UNBORN_BRANCH)
}

fn config_of(format: ObjectFormat) -> String {
    format!("[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = {}\n", format.name())
}

/// Replaces a file in one step, so that a reader sees either the old text or the new one, even after a crash.
fn replace(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = folder.join("draft");
    let mut file = fs::File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_data()?;
    fs::rename(draft, folder.join(name))
}
