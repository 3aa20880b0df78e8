//! Holds what one conversation has begun and not yet finished: the commands that it may run, the file tools for which
//! its sandbox is paused, and the notes that its agent has not been given.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use trainstop_core::ActionId;

/// The number of entries that each list here keeps. The oldest entry makes room for a new one.
const MAX_ENTRIES: usize = 256;
/// How long a permitted command may wait to be run, as it does while the coding agent asks its own user.
const PERMIT_LIFETIME: Duration = Duration::from_secs(60 * 60);

/// The right to run one command line, once.
pub(crate) struct CommandPermit {
    pub line: String,
    pub action: ActionId,
    /// Whether the line was allowed on the understanding that a snapshot precedes it.
    pub has_snapshot: bool,
    /// Whether the line was allowed on the understanding that no sandbox works.
    pub may_run_unconfined: bool,
    /// Whether the coding agent's hook will report the outcome, if the command succeeds and if it fails.
    pub is_success_reported: bool,
    pub is_failure_reported: bool,
    pub given_at: Instant,
}

/// The unfinished business of one conversation.
pub(crate) struct UnfinishedCalls {
    permits: VecDeque<CommandPermit>,
    /// The command lines that have lately been run through the gate.
    ran: VecDeque<String>,
    /// For each running file tool, the sender whose end lets the project's sandboxes go on.
    pauses: HashMap<String, oneshot::Sender<()>>,
    /// For Codex's main agent and each of its subagents, the id of its latest call if that was a patch.
    latest_patches: VecDeque<(Option<String>, String)>,
    notes: VecDeque<String>,
    user_notices: VecDeque<String>,
    /// The folders outside the project that a reviewer has let the conversation read.
    pub read_folders: Vec<PathBuf>,
    /// The idempotency key of each `trainstop outside` command that has not ended, by the command's folder and words.
    outside_keys: VecDeque<(Vec<String>, String)>,
    /// An action that ran with other input than the gate had checked, until a reviewer approves a later call.
    pub rewritten: Option<ActionId>,
    /// The coding agent's environment at its latest command. A command that runs outside the sandbox gets it.
    pub host_environment: Vec<(OsString, OsString)>,
    used_at: Instant,
}

impl Default for UnfinishedCalls {
    fn default() -> Self {
        Self {
            permits: VecDeque::new(),
            ran: VecDeque::new(),
            pauses: HashMap::new(),
            latest_patches: VecDeque::new(),
            notes: VecDeque::new(),
            user_notices: VecDeque::new(),
            read_folders: Vec::new(),
            outside_keys: VecDeque::new(),
            rewritten: None,
            host_environment: Vec::new(),
            used_at: Instant::now(),
        }
    }
}

impl UnfinishedCalls {
    pub fn note_use(&mut self) {
        self.used_at = Instant::now();
    }

    pub fn idle_for(&self) -> Duration {
        self.used_at.elapsed()
    }

    pub fn add_permit(&mut self, permit: CommandPermit) {
        push(&mut self.permits, permit);
    }

    /// Takes the newest permit for exactly this line. An older one belongs to a call that the coding agent did not make.
    pub fn claim(&mut self, line: &str) -> Option<CommandPermit> {
        self.permits.retain(|permit| permit.given_at.elapsed() < PERMIT_LIFETIME);
        let permit = self.permits.remove(self.permits.iter().rposition(|permit| permit.line == line)?)?;
        push(&mut self.ran, line.to_owned());
        Some(permit)
    }

    pub fn has_run(&self, line: &str) -> bool {
        self.ran.iter().any(|earlier| earlier == line)
    }

    /// Returns the receiver that learns when the file tool has ended.
    pub fn begin_pause(&mut self, tool_use: String) -> oneshot::Receiver<()> {
        self.pauses.retain(|_, sender| !sender.is_closed());
        let (sender, receiver) = oneshot::channel();
        self.pauses.insert(tool_use, sender);
        receiver
    }

    /// Lets the sandboxes go on after a file tool. Returns whether they had stayed paused until now.
    pub fn end_pause(&mut self, tool_use: &str) -> bool {
        self.pauses.remove(tool_use).is_some_and(|sender| sender.send(()).is_ok())
    }

    /// Lets the sandboxes go on if they are still paused for the agent's previous patch. `patch` is the id of the
    /// agent's new call, if that is a patch too.
    pub fn begin_next_call(&mut self, subagent: Option<String>, patch: Option<String>) {
        let previous = self.latest_patches.iter().position(|(agent, _)| *agent == subagent);
        if let Some((_, ended)) = previous.and_then(|at| self.latest_patches.remove(at)) {
            self.end_pause(&ended);
        }
        if let Some(patch) = patch {
            push(&mut self.latest_patches, (subagent, patch));
        }
    }

    pub fn end_all_pauses(&mut self) {
        self.pauses.clear();
    }

    /// Drops the permits that were never used. The gate stops waiting for their calls when the user next speaks.
    pub fn end_turn(&mut self) {
        self.permits.clear();
        self.end_all_pauses();
    }

    pub fn add_note(&mut self, note: &str) {
        if !self.notes.iter().any(|earlier| earlier == note) {
            push(&mut self.notes, note.to_owned());
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        self.notes.drain(..).collect()
    }

    pub fn add_user_notice(&mut self, notice: String) {
        push(&mut self.user_notices, notice);
    }

    pub fn take_user_notices(&mut self) -> Vec<String> {
        self.user_notices.drain(..).collect()
    }

    /// Returns the idempotency key for a `trainstop outside` command. The key stays the same until it is forgotten, so
    /// that asking again returns to the same action.
    pub fn outside_key(&mut self, command: &[String]) -> String {
        if let Some((_, key)) = self.outside_keys.iter().find(|(known, _)| known == command) {
            return key.clone();
        }
        let key = format!("outside-{}", uuid::Uuid::new_v4().simple());
        push(&mut self.outside_keys, (command.to_vec(), key.clone()));
        key
    }

    pub fn forget_outside_key(&mut self, command: &[String]) {
        self.outside_keys.retain(|(known, _)| known != command);
    }
}

fn push<T>(list: &mut VecDeque<T>, entry: T) {
    if list.len() == MAX_ENTRIES {
        list.pop_front();
    }
    list.push_back(entry);
}
