//! Keeps what the gate holds in memory for each conversation of a confined coding agent: its project, its sandbox, and
//! the commands that it may run. The `hooks` module uses these to decide and run the agent's calls.

mod conversation;
mod pending;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use trainstop_core::RunId;
use trainstop_sandbox::commands::PauseGuard;
use trainstop_sandbox::project::remove_old_folders;

pub(crate) use self::conversation::Conversation;
pub(crate) use self::pending::CommandPermit;

/// The number of conversations that are kept. Beyond it, the one that has been idle for longest is ended.
const MAX_CONVERSATIONS: usize = 64;
/// How long a conversation's sandbox lasts with no call. A coding agent that was killed never says that it has ended.
const IDLE_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const TIDY_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// Where the sandboxes of confined agents keep their own files, and what they must not see.
pub struct ConfinementPlaces {
    /// The folder for each sandbox's `/tmp` and home folder.
    pub own_folder: PathBuf,
    /// The files and folders that hold keys, tokens or the gate's sockets.
    pub hidden: Vec<PathBuf>,
}

/// The conversations that are open on this node.
#[derive(Default)]
pub(crate) struct ConversationTable {
    /// It stays unset when the gate is used as a library, which cannot confine anything.
    pub places: OnceLock<ConfinementPlaces>,
    by_run: Mutex<HashMap<RunId, Arc<Conversation>>>,
    tidied_at: Mutex<Option<Instant>>,
    /// A lock that is held while a conversation is opened, so that two of its first events open it only once.
    pub opening: tokio::sync::Mutex<()>,
}

/// Keeps every sandbox of one project paused until it is dropped.
pub(crate) struct ProjectPause {
    conversations: Vec<Arc<Conversation>>,
    _guards: Vec<PauseGuard>,
}

impl ConversationTable {
    pub fn get(&self, run: &RunId) -> Option<Arc<Conversation>> {
        self.lock().get(run).cloned().inspect(|conversation| conversation.pending().note_use())
    }

    pub fn all(&self) -> Vec<Arc<Conversation>> {
        self.lock().values().cloned().collect()
    }

    /// Adds a conversation, in place of any that its run had.
    pub fn insert(&self, conversation: Arc<Conversation>) {
        let mut by_run = self.lock();
        by_run.insert(conversation.run.id.clone(), conversation);
        if by_run.len() > MAX_CONVERSATIONS
            && let Some((idlest, _)) = by_run.iter().max_by_key(|(_, it)| it.pending().idle_for())
        {
            let idlest = idlest.clone();
            by_run.remove(&idlest);
        }
    }

    /// Forgets a conversation. Its sandbox ends once its running commands have.
    pub fn remove(&self, run: &RunId) {
        self.lock().remove(run);
    }

    /// Ends the conversations that have been idle for too long. Once a day, it also removes the sandboxes' old folders.
    pub fn tidy_up(&self) {
        self.lock().retain(|_, conversation| conversation.pending().idle_for() < IDLE_LIFETIME);
        let mut tidied_at = self.tidied_at.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(places) = self.places.get().filter(|_| tidied_at.is_none_or(|at| at.elapsed() > TIDY_INTERVAL)) {
            *tidied_at = Some(Instant::now());
            let folder = places.own_folder.clone();
            tokio::task::spawn_blocking(move || remove_old_folders(&folder, SystemTime::now()));
        }
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    /// Pauses every sandbox that can write to the project. The error is a clause that gives the cause.
    pub async fn pause_project(&self, project: Option<&Path>) -> Result<ProjectPause, String> {
        // One project can lie inside another, as a repository does in a plain folder.
        let overlaps = |other: Option<&Path>| match (project, other) {
            (Some(one), Some(other)) => one.starts_with(other) || other.starts_with(one),
            (one, other) => one == other,
        };
        let conversations = Vec::from_iter(self.all().into_iter().filter(|it| overlaps(it.project.as_deref())));
        let mut guards = Vec::new();
        for sandbox in conversations.iter().filter_map(|conversation| conversation.live_sandbox()) {
            guards
                .push(sandbox.pause().await.map_err(|error| format!("the sandbox could not be paused: {}", error.0))?);
        }
        Ok(ProjectPause { conversations, _guards: guards })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<RunId, Arc<Conversation>>> {
        self.by_run.lock().unwrap_or_else(PoisonError::into_inner)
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
            conversation.pending().add_notes(vec![note.to_owned()]);
        }
    }

    /// Declares that the project's files have been changed from outside during the pause, so that those changes are not
    /// taken for a sandbox's.
    pub async fn accept_changes(&self) {
        for conversation in &self.conversations {
            conversation.accept_outside_changes().await;
        }
    }
}
