//! Keeps what the gate holds in memory for each conversation of a confined coding agent: its project, its sandbox, and
//! the commands that it may run. The `hooks` module uses these to decide and run the agent's calls.

mod conversation;
mod pause;
mod pending;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use trainstop_core::RunId;
use trainstop_sandbox::project::remove_old_folders;

pub(crate) use self::conversation::Conversation;
use self::pause::PauseList;
pub(crate) use self::pause::{PausePurpose, ProjectPause};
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
    /// Every conversation that still exists. One that has left `by_run` lasts as long as a command of its own runs.
    existing: Mutex<Vec<Weak<Conversation>>>,
    pauses: PauseList,
    tidied_at: Mutex<Option<Instant>>,
    /// A lock that is held while a conversation is opened, so that two of its first events open it only once.
    pub opening: tokio::sync::Mutex<()>,
}

impl ConversationTable {
    pub fn get(&self, run: &RunId) -> Option<Arc<Conversation>> {
        self.lock().get(run).cloned().inspect(|conversation| conversation.pending().note_use())
    }

    /// Returns every conversation that may have a sandbox, including those that have been replaced or have ended.
    pub fn all(&self) -> Vec<Arc<Conversation>> {
        self.existing.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect()
    }

    /// Adds a conversation, in place of any that its run had.
    pub fn insert(&self, conversation: Arc<Conversation>) {
        let mut existing = self.existing.lock().unwrap_or_else(PoisonError::into_inner);
        existing.retain(|earlier| earlier.strong_count() > 0);
        existing.push(Arc::downgrade(&conversation));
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

    fn lock(&self) -> MutexGuard<'_, HashMap<RunId, Arc<Conversation>>> {
        self.by_run.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
