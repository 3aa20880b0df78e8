//! Decides whether a sandbox could have made a change. The kernel does not say who wrote a file, so a change counts as
//! the user's only if no sandbox had a process that could write there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::scan::is_in_bulk_folder;
use crate::project::files::{self, ChangeStamp, FolderIdentity};
use crate::project::guards::GuardKind;

/// The most notes that wait for one sandbox. A later note takes the place of the oldest.
const MAX_NOTES: usize = 10;

/// One of the sandboxes that work on a project.
#[derive(Default)]
pub(in crate::project) struct WatchedSandbox {
    pub roots: Vec<PathBuf>,
    /// The folders whose guarded files are in use: the tops of the working trees, and the way to the starting folder.
    pub tops: Vec<PathBuf>,
    /// Whether the sandbox has had a process at any time since the last inspection.
    pub is_busy: bool,
    pub is_running_a_command: bool,
    /// What the sandbox has not been told yet.
    pub notes: Vec<String>,
    guards: BTreeMap<PathBuf, (GuardKind, Option<FolderIdentity>)>,
}

/// Who could have made the changes that one inspection finds.
#[derive(Default)]
pub(super) struct ChangeBlame<'a> {
    pub busy: Vec<&'a WatchedSandbox>,
    /// The time in which sandboxes were busy, and since which no scan has been complete.
    pub unscanned: Option<RangeInclusive<SystemTime>>,
}

impl WatchedSandbox {
    pub fn set_guards(&mut self, guards: &BTreeMap<PathBuf, GuardKind>) {
        self.guards = guards.iter().map(|(path, kind)| (path.clone(), (*kind, anchor_of(path)))).collect();
    }

    pub fn add_note(&mut self, note: String) {
        add_to_notes(&mut self.notes, note);
    }

    /// Forgets the guards of paths that are gone, since the sandbox could create those again.
    pub(super) fn forget_lost_guards(&mut self) {
        self.guards.retain(|path, _| files::is_present(path));
    }

    fn contains(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    fn is_kept_from(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|above| self.guards.get_key_value(above));
        nearest.is_some_and(|(guarded, (kind, anchor))| {
            !matches!(kind, GuardKind::Pinned | GuardKind::Exempt) && anchor_of(guarded) == *anchor
        })
    }
}

impl ChangeBlame<'_> {
    /// Returns whether a sandbox could have written the file.
    pub fn suspects(&self, path: &Path) -> bool {
        let was_missed = |time: &RangeInclusive<SystemTime>| {
            is_in_bulk_folder(path)
                && path.symlink_metadata().is_ok_and(|it| time.contains(&ChangeStamp::of(&it).time()))
        };
        self.busy.iter().any(|sandbox| sandbox.contains(path) && !sandbox.is_kept_from(path))
            || self.unscanned.as_ref().is_some_and(was_missed)
    }

    /// Returns whether a sandbox could have written the file in a moment when its guard was being renewed.
    pub fn could_have_raced(&self, path: &Path) -> bool {
        self.busy.iter().any(|sandbox| sandbox.contains(path))
    }

    /// Returns whether git may be in the middle of its work.
    pub fn is_command_running(&self) -> bool {
        self.busy.iter().any(|sandbox| sandbox.is_running_a_command)
    }
}

/// Returns the identity of a guarded folder, or of the folder that holds a guarded file. A mount moves along with that
/// folder, so another folder at the same path is not guarded.
fn anchor_of(guarded: &Path) -> Option<FolderIdentity> {
    files::identity(if files::is_real_folder(guarded) { guarded } else { guarded.parent()? })
}

pub(super) fn add_to_notes(notes: &mut Vec<String>, note: String) {
    notes.retain(|earlier| *earlier != note);
    notes.push(note);
    notes.drain(..notes.len().saturating_sub(MAX_NOTES));
}
