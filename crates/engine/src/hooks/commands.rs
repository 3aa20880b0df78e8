//! Runs the command lines that the wrapper, `trainstop confine`, brings from a coding agent. A line runs only under a
//! permit for its exact bytes, and only once for each permit.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use serde_json::json;
use tokio::net::UnixStream;
use trainstop_core::calls::hook::HookToolUse;
use trainstop_sandbox::commands::{
    CommandEnd, CommandSandbox, ConfinedCommand, WrapperAnswer, WrapperConnection, WrapperRequest,
};

use super::{ConversationEvents, EventOrigin, ReportedOutcomes};
use crate::actions::Wait;
use crate::config::secrets::sandbox_variables;
use crate::conversations::{CommandPermit, Conversation};
use crate::executor::may_be_halted;
use crate::gate::Gate;
use crate::view::message_with_link;

/// The coding agent whose wrapper also gets commands that no hook has seen, such as those that the user types after `!`.
/// Codex's model can call the wrapper by itself, so there a line with no permit is refused.
const HOST_WITH_UNHOOKED_COMMANDS: &str = "claude-code";
/// The age above which a permit's snapshot is taken again, in case the user has edited files in the meantime.
const STALE_SNAPSHOT: Duration = Duration::from_secs(2);
const SIGKILL: i32 = 9;

/// Serves one connection of the wrapper, until its command has ended.
pub async fn serve_wrapper(gate: Gate, stream: UnixStream) {
    let Ok((mut connection, request, streams)) = WrapperConnection::accept(stream).await else { return };
    let answer = gate.admission().scope(run(&gate, request, streams, &mut connection)).await;
    connection.answer(&answer.unwrap_or_else(WrapperAnswer::Refused)).await;
}

/// Runs the wrapper's line. The error is a message that says why the line was not run.
async fn run(
    gate: &Gate,
    request: WrapperRequest,
    streams: [OwnedFd; 3],
    connection: &mut WrapperConnection,
) -> Result<WrapperAnswer, String> {
    let may_propose = request.host == HOST_WITH_UNHOOKED_COMMANDS;
    let origin = EventOrigin {
        conversation: request.conversation.clone(),
        first_folder: may_propose.then(|| request.folder.clone()),
        is_wrapper: true,
        ..EventOrigin::default()
    };
    let sender = gate.identify(&request.token).await.map_err(|problem| problem.detail)?;
    let token = SecretString::from(request.token.as_str());
    let events = ConversationEvents::open(gate, &sender, &token, origin).await.map_err(|problem| problem.detail)?;
    let conversation = events.conversation.clone().ok_or("Not run: the policy does not say `confine: true`.")?;

    let mut permit = conversation.pending().claim(&request.line);
    if permit.is_none() && may_propose {
        tokio::select! {
            proposed = events.propose_unhooked(&request) => proposed?,
            _ = connection.next_signal() => return Err("Not run: the command was interrupted.".to_owned()),
        }
        permit = conversation.pending().claim(&request.line);
    }
    let permit = permit.ok_or("Not run: the gate has not allowed this command. Run it with the usual shell tool.")?;
    let sandbox = events.sandbox_of(&conversation).await;
    tokio::select! {
        () = gate.state().conversations.wait_while_paused(&conversation) => {}
        _ = connection.next_signal() => {
            return events.finish(&conversation, &permit, Err("the command was interrupted".to_owned())).await;
        }
    }
    if let Err(why) = renew_snapshot(&conversation, &permit).await {
        return events.finish(&conversation, &permit, Err(format!("no snapshot could be kept, because {why}"))).await;
    }
    // A permit may have waited a long time, for the coding agent's own user or for a pause.
    let state = gate.state();
    if !state.stored_action(permit.action).is_ok_and(|action| !may_be_halted(&state.store, &action.call)) {
        return events.finish(&conversation, &permit, Err("a person has halted it".to_owned())).await;
    }
    match sandbox {
        Ok(sandbox) => {
            // The notes are taken now, so that none goes to the unread output of a server that started long before it.
            let notes = conversation.pending().take_notes();
            let end = events.run_confined(&conversation, &sandbox, request, streams, connection).await;
            let end = end.map(|end| CommandEnd { notes: [end.notes, notes].concat(), ..end });
            events.finish(&conversation, &permit, end).await
        }
        Err(_) if permit.may_run_unconfined => Ok(WrapperAnswer::RunUnconfined),
        Err(why) => events.finish(&conversation, &permit, Err(format!("there is no sandbox, because {why}"))).await,
    }
}

async fn renew_snapshot(conversation: &Arc<Conversation>, permit: &CommandPermit) -> Result<(), String> {
    if permit.has_snapshot
        && permit.given_at.elapsed() > STALE_SNAPSHOT
        && let Some(snapshot) = conversation.take_snapshot().await?
    {
        conversation.keep_snapshot(permit.action, snapshot).await?;
    }
    Ok(())
}

impl ConversationEvents {
    /// Proposes a line that no hook has seen, as a call of the shell tool. It leaves a permit if the line may run.
    async fn propose_unhooked(&self, request: &WrapperRequest) -> Result<(), String> {
        let tool_use = HookToolUse {
            id: format!("wrapper-{}", uuid::Uuid::new_v4().simple()),
            tool: "Bash".to_owned(),
            input: json!({ "command": request.line }),
            cwd: request.folder.to_str().map(str::to_owned),
        };
        let wait = Wait { duration: self.hold_time(), outlast_dispatch: false };
        let decided = self.before_tool_use(tool_use, ReportedOutcomes::None, wait).await.map_err(|it| it.detail)?;
        match decided.map(|decided| decided.answer).filter(|answer| !answer.is_callers_turn()) {
            Some(answer) => Err(message_with_link(&answer, &self.gate.base_url())),
            None => Ok(()),
        }
    }

    pub(super) fn hold_time(&self) -> Duration {
        Duration::from_secs(self.gate.policy().agent(self.agent.name()).map_or(0, |agent| agent.hold_seconds).into())
    }

    /// Runs the line in the sandbox, and passes on the wrapper's signals. The error is a clause that says why nothing ran.
    async fn run_confined(
        &self,
        conversation: &Arc<Conversation>,
        sandbox: &CommandSandbox,
        WrapperRequest { line, shell, folder, env: host_environment, .. }: WrapperRequest,
        streams: [OwnedFd; 3],
        connection: &mut WrapperConnection,
    ) -> Result<CommandEnd, String> {
        let (policy, layout) = (self.gate.policy(), conversation.layout.as_ref()?);
        let agent = policy.agent(self.agent.name()).ok_or("its agent is no longer in the policy")?;
        let variables = sandbox_variables(&policy, agent).map_err(|error| error.to_string())?;
        let env = layout.environment(&host_environment, variables);
        conversation.pending().host_environment = host_environment;

        let running = tokio::select! {
            started = sandbox.run(ConfinedCommand { shell, line, folder, env, streams }) => started.map_err(|it| it.0)?,
            _ = connection.next_signal() => return Err("the command was interrupted".to_owned()),
        };
        loop {
            tokio::select! {
                end = running.wait() => return Ok(end),
                signal = connection.next_signal() => match signal {
                    Some(signal) => running.signal(signal),
                    None => {
                        running.signal(SIGKILL);
                        return Ok(running.wait().await);
                    }
                },
            }
        }
    }

    /// Records a command's outcome if no hook will, and builds the wrapper's answer.
    async fn finish(
        &self,
        conversation: &Arc<Conversation>,
        permit: &CommandPermit,
        end: Result<CommandEnd, String>,
    ) -> Result<WrapperAnswer, String> {
        conversation.note_end_of(permit.action);
        let report = match &end {
            Ok(end) if end.exit.code() == 0 => (!permit.is_success_reported).then(|| Ok(json!({ "exit_code": 0 }))),
            Ok(end) => (!permit.is_failure_reported).then(|| Err(json!({ "exit_code": end.exit.code() }))),
            Err(why) => Some(Err(json!(format!("It was not run: {why}.")))),
        };
        if let Some(report) = report {
            // The command has ended either way. An action with no report is closed when the user next speaks.
            drop(self.gate.report(&self.agent, permit.action, report).await);
        }
        let end = end.map_err(|why| format!("Not run: {why}."))?;
        // The coding agent moves to the folder, and a later conversation may begin there, so it must be the project's.
        Ok(WrapperAnswer::Ended(CommandEnd {
            folder: end.folder.filter(|folder| conversation.has_folder(folder)),
            ..end
        }))
    }
}
