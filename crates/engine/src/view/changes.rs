//! Defines the JSON form in which people see what a step or a restore changes in a project. Every path and every ref is
//! the project's own text, so it is untrusted.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::model::tool_result::data_of;
use trainstop_core::{Action, ActionId};
use trainstop_snapshot::{FileChangeKind, ProjectChanges, RestoreNote, RestoreNoteKind};

const MAX_NOTES: usize = 100;

/// What changes in a project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changes")]
pub struct ChangesView {
    /// The project's root folder. A path below it is written relative to it.
    pub project: String,
    /// The first of the files that change. `file_count` counts them all.
    pub files: Vec<ChangedFileView>,
    pub file_count: usize,
    pub refs: Vec<MovedRefView>,
    pub ref_count: usize,
    /// The first of the paths that a restore does not simply put back, with any failures first.
    pub notes: Vec<PathNoteView>,
    pub note_count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ChangedFile")]
pub struct ChangedFileView {
    pub path: String,
    /// `added`, `changed` or `removed`.
    pub change: String,
    /// Whether a restore replaces later work here, which is not part of what it undoes.
    pub later_work: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MovedRef")]
pub struct MovedRefView {
    pub name: String,
    /// The git folder that holds the ref.
    pub repository: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub later_work: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PathNote")]
pub struct PathNoteView {
    pub path: String,
    pub message: String,
}

/// A command, an edit or a restore that changed a project, and that can be undone.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Step")]
pub struct StepView {
    pub id: ActionId,
    pub run_id: String,
    pub seconds_ago: u32,
    pub label: String,
    /// What the step changed, or null if the gate did not see it end.
    pub changes: Option<ChangesView>,
}

impl ChangesView {
    /// `is_later` tells whether a file's path, or a git folder joined with a ref's name, holds later work.
    pub(crate) fn new(
        project: &Path,
        changes: &ProjectChanges,
        notes: &[RestoreNote],
        is_later: &dyn Fn(&Path) -> bool,
    ) -> Self {
        let shown = |path: &Path| {
            let relative = path.strip_prefix(project).ok().filter(|relative| !relative.as_os_str().is_empty());
            relative.unwrap_or(path).display().to_string()
        };
        let files = changes.files.iter().map(|file| {
            let change = match file.kind {
                FileChangeKind::Added => "added",
                FileChangeKind::Changed => "changed",
                FileChangeKind::Removed => "removed",
            };
            ChangedFileView { path: shown(&file.path), change: change.to_owned(), later_work: is_later(&file.path) }
        });
        let refs = changes.refs.iter().map(|moved| MovedRefView {
            name: moved.name.clone(),
            repository: shown(&moved.git_folder),
            from: moved.from.clone(),
            to: moved.to.clone(),
            later_work: is_later(&moved.git_folder.join(&moved.name)),
        });
        let (failures, others): (Vec<_>, Vec<_>) = notes.iter().partition(|note| note.is_failure());
        let listed = failures.into_iter().chain(others).take(MAX_NOTES);
        Self {
            project: project.display().to_string(),
            files: files.collect(),
            file_count: changes.file_count,
            refs: refs.collect(),
            ref_count: changes.ref_count,
            notes: listed
                .map(|note| PathNoteView { path: shown(&note.path), message: explain(&note.kind, &shown) })
                .collect(),
            note_count: notes.len(),
        }
    }

    /// Returns what a restore changed, or `None` if the action is not a restore that has run.
    pub fn of_restore(action: &Action) -> Option<Self> {
        let output = action.output.as_ref().filter(|_| action.call.is_restore())?;
        serde_json::from_value(data_of(&output.parse().ok()?)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.file_count == 0 && self.ref_count == 0
    }

    pub fn replaces_later_work(&self) -> bool {
        self.files.iter().any(|file| file.later_work) || self.refs.iter().any(|moved| moved.later_work)
    }

    /// Lists at most `max_count` files and as many refs. The counts stay.
    pub(crate) fn shortened(mut self, max_count: usize) -> Self {
        self.files.truncate(max_count);
        self.refs.truncate(max_count);
        self
    }
}

impl MovedRefView {
    /// Returns a word for the change, and the ref's name with its values, as in `refs/heads/main (1a2b3c4 to 5d6e7f8)`.
    pub fn in_words(&self) -> (&'static str, String) {
        let short = |value: &String| {
            let is_id = value.bytes().all(|byte| byte.is_ascii_hexdigit());
            value.get(..7).filter(|_| is_id).unwrap_or(value).to_owned()
        };
        let (change, values) = match (self.from.as_ref().map(short), self.to.as_ref().map(short)) {
            (Some(from), Some(to)) => ("moved", format!("{from} to {to}")),
            (Some(from), None) => ("removed", format!("was {from}")),
            (None, to) => ("added", format!("at {}", to.unwrap_or_default())),
        };
        let place = if self.repository == ".git" { String::new() } else { format!(" in {}", self.repository) };
        (change, format!("{} ({values}){place}", self.name))
    }
}

fn explain(kind: &RestoreNoteKind, shown: &dyn Fn(&Path) -> String) -> String {
    match kind {
        RestoreNoteKind::Guarded => "It stays as it is now, because programs outside the sandbox act on it.".to_owned(),
        RestoreNoteKind::Inert(path) => format!(
            "Programs outside the sandbox would act on it, so it comes back as {}. Read it before you rename it.",
            shown(path)
        ),
        RestoreNoteKind::NeverKept => {
            "It cannot come back, because it was too large to keep or could not be read.".to_owned()
        }
        RestoreNoteKind::BuildFolderGone => {
            "It cannot come back, because snapshots do not keep build folders. Build or install again.".to_owned()
        }
        RestoreNoteKind::TooLargeToRemove => "It is new, but it stays, because the gate cannot keep a copy.".to_owned(),
        RestoreNoteKind::MovedAside(path) => format!("What was there could not be kept, so it is now {}.", shown(path)),
        RestoreNoteKind::Failed(why) => format!("It was not put back: {why}."),
    }
}
