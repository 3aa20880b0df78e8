//! States how much a snapshot and a store may hold, and chooses what to leave out of a project that holds more.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use crate::error::SnapshotError;
use crate::node::{ProjectLoad, SeenContent, SeenNode, load_of};
use crate::tree::EntryKind;

/// How many files and folders may be left out to make a project fit.
const MAX_CHOICES: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct SnapshotLimits {
    /// The size of the largest file that is kept. It does not apply to git's packs, which hold the project's history.
    pub file_bytes: u64,
    /// The most that one snapshot holds.
    pub project_bytes: u64,
    pub project_files: u64,
    /// The most that all the snapshots of one project take on the disk, and the most steps that they are kept for.
    pub store_bytes: u64,
    pub steps: usize,
    /// How long a step's snapshots are kept, and how long those of a run's first step are.
    pub step_age: Duration,
    pub first_step_age: Duration,
}

impl Default for SnapshotLimits {
    fn default() -> Self {
        Self {
            file_bytes: 100 << 20,
            project_bytes: 2 << 30,
            project_files: 250_000,
            store_bytes: 5 << 30,
            steps: 5000,
            step_age: Duration::from_hours(7 * 24),
            first_step_age: Duration::from_hours(30 * 24),
        }
    }
}

impl SnapshotLimits {
    pub(crate) fn bytes_for(&self, name: &OsStr, is_in_git_folder: bool) -> u64 {
        let is_pack = is_in_git_folder && Path::new(name).extension().is_some_and(|extension| extension == "pack");
        if is_pack { self.project_bytes } else { self.file_bytes }
    }

    /// Leaves out the heaviest files and folders until the rest fits. Only what has yet to be stored is considered, so
    /// a large download never pushes the project's own files out.
    pub(crate) fn fit(&self, roots: &mut [SeenNode]) -> Result<(), SnapshotError> {
        for _ in 0..MAX_CHOICES {
            let load = load_of(roots.iter());
            let (excess, weigh): (u64, fn(ProjectLoad) -> u64) = if load.bytes > self.project_bytes {
                (load.bytes - self.project_bytes, |load| load.new_bytes)
            } else if load.files > self.project_files {
                (load.files - self.project_files, |load| load.new_files)
            } else {
                return Ok(());
            };
            let root = roots.iter_mut().max_by_key(|root| weigh(root.load())).filter(|root| weigh(root.load()) > 0);
            leave_out_heaviest(root.ok_or(SnapshotError::TooLarge)?, true, excess, weigh);
        }
        Err(SnapshotError::TooLarge)
    }
}

/// Leaves out `node`, or the one thing below it that accounts for the excess or for most of its weight.
fn leave_out_heaviest(node: &mut SeenNode, is_needed: bool, excess: u64, weigh: fn(ProjectLoad) -> u64) {
    if let SeenContent::Folder(folder) = &mut node.content {
        // What is left out becomes read-only, and git must be able to add objects.
        let is_git = folder.kind == EntryKind::GitFolder;
        let is_needed = is_needed || is_git || folder.load.new_files < folder.load.files;
        let (half, holds_objects) = (weigh(folder.load) / 2, is_git || node.name == "objects");
        let heaviest = folder.nodes.iter_mut().max_by_key(|child| weigh(child.load()));
        let is_better = |weight| weight > 0 && (is_needed || weight >= excess || weight > half);
        if let Some(child) = heaviest.filter(|child| is_better(weigh(child.load()))) {
            let is_child_needed = holds_objects && (child.name == "objects" || child.name == "pack");
            leave_out_heaviest(child, is_child_needed, excess, weigh);
            folder.add_up_load();
            node.id = None;
            return;
        }
    }
    node.replace(SeenContent::LeftOut);
}
