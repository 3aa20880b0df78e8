//! Decides and runs `trainstop outside`, with which a confined agent asks to run one command with no sandbox.
//!
//! What a command line does depends on the project's files. So the call names their state, and it runs only if they
//! have not changed. Until it has ended, the project's sandboxes are paused and its edits wait.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use trainstop_core::calls::confined::outside_proposal;
use trainstop_core::report::agent_message::approval_notes;
use trainstop_core::{Answer, Command, Digest, Outcome, Reason, Status};
use trainstop_sandbox::CommandExit;
use trainstop_sandbox::commands::{OutsideAnswer, OutsideOutput, OutsidePurpose, OutsideRequest, run_outside};

use super::ConversationEvents;
use crate::conversations::{Conversation, PausePurpose, ProjectPause};
use crate::view::message_with_link;

/// The longest that a command may run outside. The project's sandboxes are paused for all that time.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// The number of characters of each of the command's streams that are recorded.
const MAX_RECORDED_CHARS: usize = 16 << 10;

/// One proposal of the command, with the pause under which it was decided.
struct Attempt {
    answer: Answer,
    pause: ProjectPause,
}

impl ConversationEvents {
    pub(super) async fn answer_outside(self, conversation: Arc<Conversation>, request: OutsideRequest) {
        let answer = async {
            match &request.purpose {
                OutsidePurpose::Run(command) => {
                    self.decide_and_run(&conversation, command, &request).await.map(OutsideAnswer::Ran)
                }
                OutsidePurpose::Read => {
                    self.add_read_folder(&conversation, &request).await.map(|()| OutsideAnswer::Readable)
                }
            }
        };
        let answer = self.gate.admission().scope(answer).await;
        request.answer(answer.unwrap_or_else(OutsideAnswer::Refused));
    }

    /// Returns the command's output, or a message that says why it was not run.
    async fn decide_and_run(
        &self,
        conversation: &Arc<Conversation>,
        command: &[String],
        request: &OutsideRequest,
    ) -> Result<OutsideOutput, String> {
        let folder = request.folder.canonicalize().ok().and_then(|real| real.into_os_string().into_string().ok());
        let folder = folder.ok_or("Not run: this folder exists only in the sandbox. Run it from the project.")?;
        let own_folder = self.gate.state().conversations.places.get().map(|it| it.own_folder.to_string_lossy());
        if own_folder.is_some_and(|own| command.iter().chain([&folder]).any(|word| names_own_file(word, &own))) {
            return Err("Not run: a file in the sandbox's own folders could change after a person has approved the \
                        command. Put the file in the project."
                .to_owned());
        }

        let mut attempt = self.ask(conversation, (command, &folder), request, false).await?;
        if attempt.answer.action.status == Status::Blocked && attempt.answer.action.reason == Reason::ActionChanged {
            // Something such as a dev server's log may keep changing, so this time the project stays paused throughout.
            request.tell("The project's files have changed since this command was shown, so it is asked again.");
            drop(attempt);
            attempt = self.ask(conversation, (command, &folder), request, true).await?;
        }
        let Attempt { answer, pause } = attempt;
        if !answer.is_callers_turn() {
            return Err(self.refusal_of(&answer));
        }

        if let Some(notes) = approval_notes(&answer.action) {
            request.tell(&notes);
        }
        let (env, view) = (conversation.pending().host_environment.clone(), conversation.view(None, None));
        let output = run_outside(command, Path::new(&folder), &env, &view, TIME_LIMIT).await;
        pause.accept_changes().await;
        conversation.note_end_of(answer.action.id());
        self.record_output(&answer, &output).await;
        Ok(output)
    }

    /// Proposes the command, and if it is held, proposes it again after the vote. The project is paused in between only
    /// if it `stays_paused`.
    async fn ask(
        &self,
        conversation: &Arc<Conversation>,
        line: (&[String], &str),
        request: &OutsideRequest,
        stays_paused: bool,
    ) -> Result<Attempt, String> {
        let attempt = self.attempt(conversation, line, None).await?;
        if attempt.answer.action.status != Status::WaitingApproval {
            return Ok(attempt);
        }
        let pause = Some(attempt.pause).filter(|_| stays_paused);
        tokio::select! {
            () = self.wait_for_vote(&attempt.answer) => self.attempt(conversation, line, pause).await,
            () = request.hung_up() => Err("Not run: the command was interrupted.".to_owned()),
        }
    }

    /// Pauses the project unless it is paused already, and proposes the command for the project as it is now. If the
    /// command was proposed before with other files, that earlier action is blocked.
    async fn attempt(
        &self,
        conversation: &Arc<Conversation>,
        (command, folder): (&[String], &str),
        pause: Option<ProjectPause>,
    ) -> Result<Attempt, String> {
        let not_run = |why: String| format!("Not run: {why}.");
        let (table, project) = (&self.gate.state().conversations, conversation.project.as_deref());
        let pause = match pause {
            Some(pause) => pause,
            None => table.pause_project(project, PausePurpose::SoleUse).await.map_err(not_run)?,
        };
        pause.inspect().await;
        let snapshot = conversation.take_snapshot().await.map_err(not_run)?;
        let unkept = conversation.digest_of_unkept_files().await.map_err(not_run)?;
        let identity = [command, &[folder.to_owned()]].concat();
        let key = conversation.pending().outside_key(&identity);
        let project = project.and_then(Path::to_str);
        let files = snapshot.map(|it| it.to_string()).unwrap_or_default();
        let files = Some(Digest::of_parts([files, unkept.to_string()]).to_string());
        let proposal = outside_proposal(command, folder, (project, files.as_deref()), key).map_err(|it| it.detail)?;
        let proposed = self.gate.propose(&self.agent, &proposal).await;
        if !proposed.as_ref().is_ok_and(|answer| answer.action.status.is_pending()) {
            conversation.pending().forget_outside_key(&identity);
        }
        let answer = proposed.map_err(|problem| problem.detail)?;
        if let Some(snapshot) = snapshot.filter(|_| answer.is_callers_turn()) {
            // A person has approved the command, and its effects outside cannot be undone either, so it runs regardless.
            drop(conversation.keep_snapshot(answer.action.id(), snapshot).await);
        }
        Ok(Attempt { answer, pause })
    }

    /// Waits until the action is no longer waiting for a reviewer, or for the agent's `hold_seconds`. It does not resume
    /// the action, because the project's files must be compared first.
    pub(super) async fn wait_for_vote(&self, Answer { action, .. }: &Answer) {
        let state = self.gate.state();
        let mut watch = state.store.watch(action.id());
        let voted = async {
            while state.stored_action(action.id()).is_ok_and(|now| now.status == Status::WaitingApproval) {
                watch.changed().await;
            }
        };
        drop(tokio::time::timeout(self.hold_time(), state.stopping.run_until_cancelled(voted)).await);
    }

    fn refusal_of(&self, answer: &Answer) -> String {
        if answer.action.reason != Reason::ActionChanged {
            return message_with_link(answer, &self.gate.base_url());
        }
        format!(
            "Not run: action {} was blocked, because the project's files changed after it was shown to a person. Stop \
             whatever is changing them, and ask again.",
            answer.action.id()
        )
    }

    async fn record_output(&self, Answer { action, .. }: &Answer, output: &OutsideOutput) {
        let [stdout, stderr] = [&output.stdout, &output.stderr]
            .map(|bytes| format!("{:.MAX_RECORDED_CHARS$}", String::from_utf8_lossy(bytes)));
        let data = json!({ "exit_code": output.exit.code(), "stdout": stdout, "stderr": stderr });
        let settle = |outcome| Command::Settle { id: action.id(), attempt: action.attempt(), outcome };
        // The command has run either way. An action with no outcome is closed when the user next speaks.
        match &output.exit {
            CommandExit::Exited(0) => drop(self.gate.report(&self.agent, action.id(), Ok(data)).await),
            CommandExit::Exited(_) | CommandExit::Signalled(_) => {
                drop(self.gate.report(&self.agent, action.id(), Err(data)).await);
            }
            CommandExit::NotStarted(why) => drop(self.gate.state().submit(settle(Outcome::Refused(why.clone()))).await),
            CommandExit::Aborted(why) => drop(self.gate.state().submit(settle(Outcome::Unknown(why.clone()))).await),
        }
    }
}

/// Returns whether a word names a file in the sandboxes' own folder. Files that an inspection has set aside there do not
/// count, because no sandbox can reach them.
fn names_own_file(word: &str, own_folder: &str) -> bool {
    let is_set_aside = |rest: &str| rest.split('/').nth(2) == Some("set-aside") && !rest.contains("..");
    !word.split(own_folder).skip(1).all(is_set_aside)
}
