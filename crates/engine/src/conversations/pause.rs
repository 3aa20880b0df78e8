//! Holds a project still while something outside its sandboxes works on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;
use trainstop_sandbox::commands::PauseGuard;

use super::{Conversation, ConversationTable};

/// What a project is paused for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PausePurpose {
    /// A file tool reads. It waits for nothing.
    Reading,
    /// A file tool writes. Several may do so at once.
    Editing,
    /// An approved command runs outside, or a snapshot is restored. Nothing else may write.
    SoleUse,
}

/// The pauses that are in force, each with its project.
#[derive(Default)]
pub(super) struct PauseList {
    entries: watch::Sender<Vec<PauseEntry>>,
}

#[derive(Clone, PartialEq)]
struct PauseEntry {
    project: Option<PathBuf>,
    purpose: PausePurpose,
    /// The further folders that must not change, although they may belong to other projects.
    folders: Vec<PathBuf>,
}

/// Keeps one entry in the [`PauseList`] until it is dropped.
struct ListedPause {
    entries: watch::Sender<Vec<PauseEntry>>,
    entry: PauseEntry,
}

/// Keeps every sandbox of one project paused until it is dropped.
pub(crate) struct ProjectPause {
    conversations: Vec<Arc<Conversation>>,
    _guards: Vec<PauseGuard>,
    _listed: ListedPause,
}

impl ConversationTable {
    /// Pauses every sandbox that can write to the project, after waiting for any pause that rules this one out. The
    /// error is a clause that gives the cause.
    pub async fn pause_project(&self, project: Option<&Path>, purpose: PausePurpose) -> Result<ProjectPause, String> {
        self.pause(PauseEntry { project: project.map(Path::to_owned), purpose, folders: Vec::new() }).await
    }

    /// Works like [`Self::pause_project`] for a conversation's file tool. That may use any folder which the sandbox
    /// shows, so the sandboxes of other projects that can write to such a folder are paused too.
    pub async fn pause_for_file_tool(&self, of: &Conversation, purpose: PausePurpose) -> Result<ProjectPause, String> {
        let folders = of.layout.as_ref().map(|layout| layout.shown()).unwrap_or_default();
        self.pause(PauseEntry { project: of.project.clone(), purpose, folders }).await
    }

    async fn pause(&self, entry: PauseEntry) -> Result<ProjectPause, String> {
        // The pause is listed first. A sandbox that starts too late to be found below then runs no command.
        let listed = self.pauses.add(entry).await;
        let mut conversations = Vec::from_iter(self.all().into_iter().filter(|it| listed.entry.stops(it)));
        let mut guards = Vec::new();
        for sandbox in conversations.iter().filter_map(|conversation| conversation.live_sandbox()) {
            guards
                .push(sandbox.pause().await.map_err(|error| format!("the sandbox could not be paused: {}", error.0))?);
        }
        conversations.retain(|it| overlap(listed.entry.project.as_deref(), it.project.as_deref()));
        Ok(ProjectPause { conversations, _guards: guards, _listed: listed })
    }

    /// Waits until no pause applies to the conversation. Call this after its sandbox has started, and before running a
    /// command.
    pub async fn wait_while_paused(&self, conversation: &Conversation) {
        let is_free = |entries: &Vec<PauseEntry>| !entries.iter().any(|entry| entry.stops(conversation));
        drop(self.pauses.entries.subscribe().wait_for(is_free).await);
    }
}

impl PauseEntry {
    fn stops(&self, conversation: &Conversation) -> bool {
        let mut writable = conversation.layout.iter().flat_map(|layout| layout.writable());
        overlap(self.project.as_deref(), conversation.project.as_deref())
            || writable.any(|own| self.folders.iter().any(|folder| overlap(Some(own), Some(folder))))
    }
}

impl PauseList {
    async fn add(&self, entry: PauseEntry) -> ListedPause {
        let mut changes = self.entries.subscribe();
        let rules_out = |earlier: &PauseEntry| {
            let purposes = [entry.purpose, earlier.purpose];
            let clash = purposes.contains(&PausePurpose::SoleUse) && !purposes.contains(&PausePurpose::Reading);
            clash && overlap(entry.project.as_deref(), earlier.project.as_deref())
        };
        let try_to_add = |entries: &mut Vec<PauseEntry>| {
            let is_free = !entries.iter().any(rules_out);
            entries.extend(is_free.then(|| entry.clone()));
            is_free
        };
        while !self.entries.send_if_modified(try_to_add) {
            // This cannot fail, because the list holds the sender.
            let _ = changes.changed().await;
        }
        ListedPause { entries: self.entries.clone(), entry }
    }
}

impl Drop for ListedPause {
    fn drop(&mut self) {
        self.entries.send_modify(|entries| {
            if let Some(position) = entries.iter().position(|entry| *entry == self.entry) {
                entries.swap_remove(position);
            }
        });
    }
}

impl ProjectPause {
    /// Sets aside what the sandboxes have written so far and that would run outside. Call this before anything outside
    /// the sandbox works on the project.
    pub async fn inspect(&self) {
        for sandbox in self.conversations.iter().filter_map(|conversation| conversation.live_sandbox()) {
            sandbox.inspect().await;
        }
    }

    /// Has each conversation's agent given a note with its next command.
    pub fn tell_agents(&self, note: &str) {
        for conversation in &self.conversations {
            conversation.pending().add_note(note);
        }
    }

    /// Declares that the project's files have been changed from outside during the pause, so that those changes are not
    /// taken for a sandbox's.
    pub async fn accept_changes(&self) {
        for conversation in &self.conversations {
            conversation.accept_outside_changes().await;
        }
    }

    /// Ends every process that a run has in the project. `why` is a clause that gives the cause.
    pub fn end_processes_of(&self, run: &str, why: &str) {
        for conversation in self.conversations.iter().filter(|conversation| conversation.run.id.as_str() == run) {
            if let Some(sandbox) = conversation.live_sandbox().filter(|sandbox| sandbox.has_processes()) {
                sandbox.end(why);
                conversation.pending().add_note(&format!("Your background processes were ended, because {why}."));
            }
        }
    }
}

/// Returns whether two projects share files. One can lie inside another, as a repository does in a plain folder.
fn overlap(one: Option<&Path>, other: Option<&Path>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.starts_with(other) || other.starts_with(one),
        (one, other) => one == other,
    }
}
