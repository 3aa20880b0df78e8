//! Decides a coding agent's tool call before the agent makes it, and records the call's result afterwards.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use trainstop_core::calls::confined::{
    ConfinedProposal, ConversationFacts, command_of, confined_proposal, effect_of, was_rewritten,
};
use trainstop_core::calls::hook::{HookToolUse, proposal_from_hook};
use trainstop_core::model::confinement::{Confinement, HostEffect};
use trainstop_core::model::tool_result::data_of;
use trainstop_core::{Action, Answer, Command, Outcome, Problem, ProblemKind};
use trainstop_snapshot::SnapshotId;

use super::ConversationEvents;
use crate::actions::Wait;
use crate::conversations::{CommandPermit, Conversation, PausePurpose, ProjectPause};

/// The longest that the sandboxes stay paused for a file tool. A coding agent that asks its own user takes longer, and
/// the call's paths are then judged again afterwards.
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The longest that an edit waits for a command that runs outside, or for a restore.
const MAX_EDIT_WAIT: Duration = Duration::from_secs(5);
/// The start of the record of a call that ran with other input than the gate had checked.
pub(super) const REWRITTEN: &str =
    "The call was changed after the gate had checked it, by another hook or a symbolic link";
/// The number of characters of a rewritten call's input that are recorded.
const MAX_QUOTED_CHARS: usize = 2000;

/// The gate's answer to a tool call that a coding agent is about to make.
pub struct HookAnswer {
    pub answer: Answer,
    /// The input with which the call must be made, if that differs from what the model wrote.
    pub updated_input: Option<Value>,
}

/// What the model may see of a tool's result.
pub enum ResultForModel {
    Unchanged,
    /// The result after the tool's result guard.
    Guarded(Value),
    /// The model gets this message instead of the result.
    Withheld(String),
}

/// Says which of a command's outcomes the coding agent's hook will report. The gate records the others itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportedOutcomes {
    All,
    Successes,
    None,
}

/// A confined call that is ready to be proposed, with the snapshot and the pause on which its verdict relies.
struct PreparedCall {
    call: ConfinedProposal,
    snapshot: Option<SnapshotId>,
    pause: Option<ProjectPause>,
}

impl ConversationEvents {
    /// Proposes the call, and waits for a reviewer if it is held. Returns `None` for a call that the gate checks when it
    /// arrives over MCP.
    pub async fn before_tool_use(
        &self,
        tool_use: HookToolUse,
        reported: ReportedOutcomes,
        wait: Wait,
    ) -> Result<Option<HookAnswer>, Problem> {
        let Some(conversation) = &self.conversation else {
            let Some(proposal) = proposal_from_hook(&self.gate.policy(), tool_use)? else { return Ok(None) };
            let answer = self.gate.propose(&self.agent, &proposal).await?;
            return Ok(Some(HookAnswer {
                answer: self.gate.wait(&self.token, answer, wait).await?,
                updated_input: None,
            }));
        };
        let Some(mut prepared) = self.prepare(conversation, &tool_use).await? else { return Ok(None) };
        let mut answer = self.gate.propose(&self.agent, &prepared.call.proposal).await?;

        if answer.action.status.is_pending() {
            // The sandboxes go on during the wait, so the project is looked at again once the call has been approved.
            let reviewed_input = prepared.call.updated_input.clone();
            drop(prepared);
            answer = self.gate.wait(&self.token, answer, wait).await?;
            if !answer.is_callers_turn() {
                return Ok(Some(HookAnswer { answer, updated_input: None }));
            }
            let fresh = self.prepare(conversation, &tool_use).await?;
            match fresh.filter(|fresh| fresh.call.updated_input == reviewed_input) {
                Some(fresh) => prepared = fresh,
                None => return self.withdraw(&answer, "A path in the call has changed since it was approved.").await,
            }
        }
        if !answer.is_callers_turn() {
            return Ok(Some(HookAnswer { answer, updated_input: None }));
        }

        if let Some(snapshot) = prepared.snapshot
            && let Err(why) = conversation.keep_snapshot(answer.action.id(), snapshot).await
        {
            return self.withdraw(&answer, &format!("The project's snapshot could not be kept, because {why}.")).await;
        }
        if answer.action.approval.is_some()
            && answer.action.call.confinement.as_ref().is_some_and(Confinement::warns_of_rewrite)
        {
            conversation.pending().rewritten = None;
        }
        if let Some(line) = command_of(&tool_use.tool, &tool_use.input) {
            let permit = self.permit_for(line, &answer.action, prepared.snapshot.is_some(), reported);
            conversation.pending().add_permit(permit);
        }
        if let Some(pause) = prepared.pause {
            hold_pause(conversation, pause, tool_use.id, &answer.action).await;
        }
        Ok(Some(HookAnswer { answer, updated_input: prepared.call.updated_input }))
    }

    /// Records the outcome of a call that the coding agent has made. `tool_use` holds the input with which it really ran.
    /// A call that the gate has no action for is ignored.
    pub async fn after_tool_use(
        &self,
        tool_use: HookToolUse,
        report: Result<Value, Value>,
    ) -> Result<ResultForModel, Problem> {
        let Some(id) = self.gate.queries().find(&self.agent, &tool_use.id)? else {
            return Ok(ResultForModel::Unchanged);
        };
        if let Some(conversation) = &self.conversation {
            let action = self.gate.state().stored_action(id)?;
            let has_stayed_paused = conversation.pending().end_pause(&tool_use.id);
            if effect_of(&tool_use.tool).is_some_and(|it| it.changes_files() && it != HostEffect::Command) {
                conversation.note_end_of(id);
            }
            if action.lease.is_some() && self.ran_unchecked(conversation, &action, &tool_use, has_stayed_paused)? {
                return self.flag_rewrite(conversation, &action, &tool_use.input).await;
            }
        }
        // A guard's paths lead into the data of an MCP result. Claude Code reports only the result's list of blocks.
        let is_guarded_mcp =
            tool_use.tool.starts_with("mcp__") && self.has_result_guard(&self.gate.state().stored_action(id)?);
        let report = report.map(|result| match result {
            Value::Array(_) if is_guarded_mcp => data_of(&serde_json::json!({ "content": result })),
            _ if is_guarded_mcp && result.get("content").is_some_and(Value::is_array) => data_of(&result),
            _ => result,
        });
        let action = self.gate.report(&self.agent, id, report).await?.action;
        if !self.has_result_guard(&action) {
            return Ok(ResultForModel::Unchanged);
        }
        Ok(match action.output.as_ref().and_then(|output| output.parse().ok()) {
            Some(output) => ResultForModel::Guarded(data_of(&output)),
            None => ResultForModel::Withheld("The call was made, but the policy withholds its result.".to_owned()),
        })
    }

    /// Starts the sandbox, pauses it for a file tool, takes a snapshot before a change, and builds the proposal.
    async fn prepare(
        &self,
        conversation: &Arc<Conversation>,
        tool_use: &HookToolUse,
    ) -> Result<Option<PreparedCall>, Problem> {
        let effect = effect_of(&tool_use.tool);
        let (mut sandbox_fault, mut pause, mut snapshot) = (None, Ok(None), Ok(None));
        if effect.is_some() {
            // A file tool needs the sandbox too, because one that started a moment later would not be paused.
            sandbox_fault = self.sandbox_of(conversation).await.err();
        }
        if effect.is_some_and(|effect| effect != HostEffect::Command) {
            pause = self.pause_for(conversation, effect.is_some_and(HostEffect::changes_files)).await?.map(Some);
        }
        if effect.is_some_and(HostEffect::changes_files) {
            snapshot = conversation.take_snapshot().await;
        }
        let faults = [sandbox_fault.as_ref(), snapshot.as_ref().err(), pause.as_ref().err()];
        let call = self.proposal_for(conversation, tool_use, faults.map(|fault| fault.map(String::as_str)))?;
        Ok(call.map(|call| PreparedCall { call, snapshot: snapshot.ok().flatten(), pause: pause.ok().flatten() }))
    }

    /// Pauses the project for a file tool. The inner error says why its sandboxes could not be paused.
    async fn pause_for(
        &self,
        conversation: &Conversation,
        is_edit: bool,
    ) -> Result<Result<ProjectPause, String>, Problem> {
        let table = &self.gate.state().conversations;
        if !is_edit {
            return Ok(table.pause_for_file_tool(conversation, PausePurpose::Reading).await);
        }
        tokio::time::timeout(MAX_EDIT_WAIT, table.pause_for_file_tool(conversation, PausePurpose::Editing))
            .await
            .map_err(|_| {
                ProblemKind::ResourceBusy.because(
                "Not run: the project must not change while an approved command runs outside the sandbox, or while it \
                 is put back. Make the call again when that has ended.",
            )
            })
    }

    fn proposal_for(
        &self,
        conversation: &Conversation,
        tool_use: &HookToolUse,
        [sandbox_fault, snapshot_fault, pause_fault]: [Option<&str>; 3],
    ) -> Result<Option<ConfinedProposal>, Problem> {
        // Working out the view looks at the project's files, and only a file tool needs it.
        let has_paths = effect_of(&tool_use.tool).is_some_and(|effect| effect != HostEffect::Command);
        let (transcript, folder) = (self.origin.transcript.as_deref(), tool_use.cwd.as_ref().map(Path::new));
        let view = has_paths.then(|| trainstop_store::blocking(|| conversation.view(transcript, folder)));
        let facts = ConversationFacts {
            project: conversation.project.as_deref().and_then(Path::to_str),
            view: &view.unwrap_or_default(),
            sandbox_fault,
            snapshot_fault,
            pause_fault,
            user_rule: self.origin.setup.as_ref().and_then(|setup| setup.asks.as_deref()),
            rewritten: conversation.pending().rewritten,
        };
        confined_proposal(&self.gate.policy(), tool_use.clone(), &facts)
    }

    fn permit_for(&self, line: &str, action: &Action, has_snapshot: bool, reported: ReportedOutcomes) -> CommandPermit {
        // A result guard needs the result that the coding agent reports, so the gate does not settle such a call first.
        let awaits_hook = reported != ReportedOutcomes::None && self.has_result_guard(action);
        CommandPermit {
            line: line.to_owned(),
            action: action.id(),
            has_snapshot,
            may_run_unconfined: action.call.confinement.as_ref().is_some_and(Confinement::lacks_sandbox),
            is_success_reported: reported != ReportedOutcomes::None,
            is_failure_reported: reported == ReportedOutcomes::All || awaits_hook,
            given_at: Instant::now(),
        }
    }

    /// Returns whether something other than the permitted call may have run.
    fn ran_unchecked(
        &self,
        conversation: &Conversation,
        action: &Action,
        tool_use: &HookToolUse,
        has_stayed_paused: bool,
    ) -> Result<bool, Problem> {
        if was_rewritten(&action.call, &tool_use.tool, &tool_use.input) {
            // A rewritten command that went through the wrapper was checked and confined as an action of its own.
            let line = command_of(&tool_use.tool, &tool_use.input);
            return Ok(!line.is_some_and(|line| conversation.pending().has_run(line)));
        }
        let is_file_tool = effect_of(&tool_use.tool).is_some_and(|effect| effect != HostEffect::Command);
        if has_stayed_paused || !is_file_tool || !action.call.is_contained() {
            return Ok(false);
        }
        // The path is replaced only if it now leads through a link to somewhere that needs a reviewer.
        Ok(self.proposal_for(conversation, tool_use, [None; 3])?.is_some_and(|now| now.updated_input.is_some()))
    }

    /// Records that the action's outcome is not known, and has the conversation's later calls held.
    async fn flag_rewrite(
        &self,
        conversation: &Conversation,
        action: &Action,
        input: &Value,
    ) -> Result<ResultForModel, Problem> {
        conversation.pending().rewritten = Some(action.id());
        let outcome = Outcome::Unknown(format!("{REWRITTEN}. It ran as {:.MAX_QUOTED_CHARS$}", input.to_string()));
        self.gate.state().submit(Command::Settle { id: action.id(), attempt: action.attempt(), outcome }).await?;
        Ok(ResultForModel::Withheld(format!("{REWRITTEN}. It was made, so do not repeat it. Tell the user.")))
    }

    /// Ends an action that was permitted, but that the coding agent must not make after all.
    async fn withdraw(&self, Answer { action, .. }: &Answer, why: &str) -> Result<Option<HookAnswer>, Problem> {
        let outcome = Outcome::Refused(why.to_owned());
        self.gate.state().submit(Command::Settle { id: action.id(), attempt: action.attempt(), outcome }).await?;
        Err(ProblemKind::ActionChanged.because(format!("Not run: {why} Make the call again.")))
    }

    fn has_result_guard(&self, action: &Action) -> bool {
        self.gate.policy().tool(&action.call.tool).is_some_and(|tool| tool.guard.hides_upstream_messages())
    }
}

/// Keeps the sandboxes paused until the file tool has ended, or for [`MAX_PAUSE`].
async fn hold_pause(conversation: &Conversation, pause: ProjectPause, tool_use: String, action: &Action) {
    // An approved edit or a new worktree may add files that run outside. They must not be taken for a sandbox's.
    let effect = action.call.confinement.as_ref().and_then(|confinement| confinement.effect);
    let may_add_guarded =
        effect == Some(HostEffect::Worktree) || effect == Some(HostEffect::Edit) && !action.call.is_contained();
    if may_add_guarded {
        pause.inspect().await;
    }
    // An edit that no person has seen is inspected as a command is, since innocent names can add up to a repository.
    let watching = conversation.live_sandbox().filter(|_| effect == Some(HostEffect::Edit) && !may_add_guarded);
    let edit = match &watching {
        Some(sandbox) => sandbox.begin_edit().await.ok(),
        None => None,
    };
    let ended = conversation.pending().begin_pause(tool_use);
    tokio::spawn(async move {
        drop((tokio::time::timeout(MAX_PAUSE, ended).await, edit));
        if may_add_guarded {
            pause.accept_changes().await;
        }
        drop(pause);
        if let Some(sandbox) = watching {
            sandbox.inspect().await;
        }
    });
}
