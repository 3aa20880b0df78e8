//! Handles the events of a coding agent's conversation. A tool call takes the same path as any other call, with the
//! coding agent as the caller that makes it. For a confined agent, the gate also keeps a snapshot before the call, and
//! runs its commands in a sandbox.

mod commands;
mod outside;
mod outside_read;
mod sandbox;
mod tool_use;

use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use trainstop_core::calls::confined::HostSetup;
use trainstop_core::calls::hook::HookPrompt;
use trainstop_core::{ActionId, Caller, Problem, Run, Status};
use trainstop_store::Scan;

use self::tool_use::REWRITTEN;
use crate::conversations::Conversation;
use crate::error::unavailable;
use crate::gate::Gate;
use crate::state::run_blocking;

pub use self::commands::serve_wrapper;
pub use self::tool_use::{HookAnswer, ReportedOutcomes, ResultForModel};

/// Where an event comes from, as the coding agent and its hook state it.
#[derive(Default)]
pub struct EventOrigin {
    /// The conversation's id, which is also the id of its run.
    pub conversation: String,
    /// The coding agent's working folder, if the user chose it and not the model.
    pub start: Option<PathBuf>,
    /// The folder to take for the conversation's start if the run has no record of one.
    pub first_folder: Option<PathBuf>,
    pub transcript: Option<PathBuf>,
    /// What the hook adds to an event if commands are sent through the wrapper. Without it, no command is confined.
    pub setup: Option<HostSetup>,
    /// Whether the sender is the wrapper, and not a hook.
    pub is_wrapper: bool,
}

/// Handles one event of one conversation.
#[derive(Clone)]
pub struct ConversationEvents {
    gate: Gate,
    /// The holder of the hook's token, which is a host or an agent.
    sender: Caller,
    token: SecretString,
    /// The agent, in the conversation's run.
    agent: Caller,
    origin: Arc<EventOrigin>,
    /// It is `None` unless the agent is confined.
    conversation: Option<Arc<Conversation>>,
}

impl ConversationEvents {
    /// Opens the conversation's run if it is new. For a confined agent, this also fixes the conversation's project.
    pub async fn open(
        gate: &Gate,
        sender: &Caller,
        token: &SecretString,
        origin: EventOrigin,
    ) -> Result<Self, Problem> {
        let agent = gate.runs().in_conversation(sender, &origin.conversation).await?;
        let run = agent.as_agent()?;
        // An agent's own token is within the model's reach, so it cannot be trusted to say where the project is.
        let is_confined = sender.as_host().is_ok() && gate.policy().agent(&run.agent).is_some_and(|it| it.is_confined);
        let conversation = if is_confined { conversation_of(gate, run, &origin).await? } else { None };
        let (gate, sender, token) = (gate.clone(), sender.clone(), token.clone());
        Ok(Self { gate, sender, token, agent, origin: origin.into(), conversation })
    }

    pub fn agent(&self) -> &Caller {
        &self.agent
    }

    /// Starts the conversation's sandbox and takes its first snapshot in the background, so that its first command need
    /// not wait for them. If either fails, that command tries again.
    pub fn begin(&self) {
        if let Some(conversation) = self.conversation.clone() {
            let this = self.clone();
            tokio::spawn(
                async move { drop(tokio::join!(this.sandbox_of(&conversation), conversation.take_snapshot())) },
            );
        }
    }

    /// Records a prompt. The calls that the coding agent had been allowed and has not made are over.
    pub async fn hear(&self, prompt: HookPrompt) -> Result<(), Problem> {
        if let Some(conversation) = self.conversation.as_ref().filter(|_| prompt.subagent.is_none()) {
            conversation.pending().end_turn();
        }
        self.gate.runs().add_prompt(&self.sender, self.origin.conversation.clone(), prompt).await
    }

    /// Takes the text that the coding agent must show to its user, if there is any.
    pub fn take_user_notice(&self) -> Option<String> {
        let conversation = self.conversation.as_ref()?;
        conversation.collect_user_notices();
        Some(conversation.pending().take_user_notices().join(" ")).filter(|notice| !notice.is_empty())
    }

    /// Lets the sandboxes go on after file tools that the coding agent did not run, and so never reported. `tool_uses`
    /// holds the ids of the calls that are over, or is `None` if all of them are.
    pub fn end_calls(&self, tool_uses: Option<&[String]>) {
        let Some(conversation) = &self.conversation else { return };
        match tool_uses {
            Some(ids) => {
                for id in ids {
                    conversation.pending().end_pause(id);
                }
            }
            None => conversation.pending().end_all_pauses(),
        }
    }

    /// Takes a new call of Codex's as the sign that the same agent's previous patch is over, since Codex runs nothing
    /// beside a patch. It never reports one that did not apply, so the next command would wait for the pause to time out.
    pub fn begin_next_call(&self, subagent: Option<String>, patch: Option<String>) {
        if let Some(conversation) = &self.conversation {
            conversation.pending().begin_next_call(subagent, patch);
        }
    }

    /// Ends the conversation's sandbox, with every process in it. The run stays open, because it can be resumed.
    pub fn end(&self) {
        let Some(conversation) = &self.conversation else { return };
        conversation.pending().end_turn();
        self.gate.state().conversations.remove(&conversation.run.id);
    }
}

/// Returns the run's conversation. It is opened if it is new, and opened again if the policy or the sandbox's folders
/// have changed. Returns `None` if this gate cannot confine anything.
async fn conversation_of(
    gate: &Gate,
    run: &Arc<Run>,
    origin: &EventOrigin,
) -> Result<Option<Arc<Conversation>>, Problem> {
    let (state, policy) = (gate.state().clone(), gate.policy());
    let is_current = |conversation: &Arc<Conversation>| {
        let has_learned_start = conversation.start.is_none() && origin.start.is_some();
        let has_learned_setup = conversation.setup.is_none() && origin.setup.is_some();
        let has_same_layout = conversation.layout.as_ref().is_ok_and(|layout| layout.is_current())
            && conversation.pending().read_folders == conversation.read_folders;
        conversation.policy == policy.digest() && has_same_layout && !has_learned_start && !has_learned_setup
    };
    let table = &gate.state().conversations;
    if let Some(conversation) = table.get(&run.id).filter(is_current) {
        return Ok(Some(conversation));
    }
    let _opening = table.opening.lock().await;
    let earlier = table.get(&run.id);
    if earlier.as_ref().is_some_and(is_current) {
        return Ok(earlier);
    }
    let start = match earlier.as_ref().and_then(|earlier| earlier.start.clone()).or(origin.start.clone()) {
        None => recorded_project(gate, run)?.or(origin.first_folder.clone()),
        known => known,
    };
    if let Some(earlier) =
        earlier.as_ref().filter(|earlier| earlier.live_sandbox().is_some_and(|it| it.has_processes()))
    {
        let note = "There is a new sandbox, for a new policy or folder. A command that is still running stays in the old \
                    one, where new commands cannot reach it, so stop such a server and start it again. Other background \
                    processes end.";
        earlier.pending().add_note(note);
    }
    let setup = earlier.as_ref().and_then(|earlier| earlier.setup.clone()).or(origin.setup.clone());
    let rewritten = if earlier.is_none() { recorded_rewrite(gate, run)? } else { None };
    let identity = (run.clone(), start, setup);
    let opened = run_blocking(move || {
        let places = state.conversations.places.get()?;
        Some(Arc::new(Conversation::open(identity, (&policy, places, &state.snapshots), earlier.as_deref())))
    });
    let Some(conversation) = opened.await? else { return Ok(None) };
    if rewritten.is_some() {
        conversation.pending().rewritten = rewritten;
    }
    table.insert(conversation.clone());
    Ok(Some(conversation))
}

/// Returns the run's latest action that ran with other input than the gate had checked, unless a reviewer has approved a
/// later call. Neither a restart nor a resumed conversation may end the hold that follows such an action.
fn recorded_rewrite(gate: &Gate, run: &Run) -> Result<Option<ActionId>, Problem> {
    for page in gate.state().store.pages(Scan { run: Some(run.id.as_str()), ..Scan::default() }) {
        for action in page.map_err(unavailable)?.iter().filter(|action| action.call.confinement.is_some()) {
            if action.detail.as_ref().is_some_and(|it| it.contains(REWRITTEN)) {
                return Ok(Some(action.id()));
            }
            let has_warned = action.call.confinement.as_ref().is_some_and(|it| it.warns_of_rewrite());
            if has_warned && action.approval.is_some() && action.status == Status::Completed {
                return Ok(None);
            }
        }
    }
    Ok(None)
}

/// Returns the project of the run's latest confined call. It stands in for the conversation's start after the gate has
/// been restarted, because the folder of a later call is one that the model has chosen.
fn recorded_project(gate: &Gate, run: &Run) -> Result<Option<PathBuf>, Problem> {
    for page in gate.state().store.pages(Scan { run: Some(run.id.as_str()), ..Scan::default() }) {
        if let Some(confinement) = page.map_err(unavailable)?.iter().find_map(|it| it.call.confinement.clone()) {
            return Ok(Some(confinement.project.unwrap_or("/".to_owned()).into()));
        }
    }
    Ok(None)
}
