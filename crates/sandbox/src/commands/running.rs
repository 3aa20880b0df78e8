//! Follows one command from its start to its end.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::inspection::InspectionSchedule;
use super::link::FirstProcessLink;
use super::messages::{OrderId, OrderReply, SandboxOrder, ShellRequest};
use super::notes::NoteWriter;
use super::{shims, streams};
use crate::control::CommandExit;
use crate::error::SandboxError;

/// The most commands that run at once in one sandbox.
const MAX_COMMANDS: usize = 128;

/// A command line to run in a sandbox.
pub struct ConfinedCommand {
    /// The user's shell. If it is neither bash nor zsh, `sh` runs the line.
    pub shell: PathBuf,
    pub line: String,
    pub folder: PathBuf,
    /// The whole environment. The sandbox only adds its shims to the `PATH`.
    pub env: Vec<(OsString, OsString)>,
    /// The standard input, output and error.
    pub streams: [OwnedFd; 3],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandEnd {
    pub exit: CommandExit,
    /// The folder in which the next command should start, or `None` if the shell exited before it could say.
    pub folder: Option<PathBuf>,
    /// Sentences for the agent about what the sandbox stopped. They hold no control characters.
    pub notes: Vec<String>,
}

/// A command in a sandbox. Dropping it before the command has ended kills the command's process group.
pub struct RunningCommand {
    link: Arc<FirstProcessLink>,
    order: OrderId,
    end: watch::Receiver<Option<CommandEnd>>,
}

/// What the commands of one sandbox share.
pub(super) struct CommandContext {
    pub link: Arc<FirstProcessLink>,
    pub project: Arc<InspectionSchedule>,
    pub notes: NoteWriter,
    pub project_folder: PathBuf,
}

impl RunningCommand {
    pub(super) async fn start(context: Arc<CommandContext>, command: ConfinedCommand) -> Result<Self, SandboxError> {
        let ConfinedCommand { shell, line, folder, mut env, streams } = command;
        if context.project.command_count() >= MAX_COMMANDS {
            return Err(SandboxError(format!("{MAX_COMMANDS} commands are already running in it")));
        }
        let streams = streams::confine(streams)?;
        shims::add_to_path(&mut env);
        let (counted, guards) = context.project.before_command().await?;
        let request = ShellRequest { shell, line: line.clone(), folder: folder.clone(), env, guards };
        let (link, started) = (context.link.clone(), Instant::now());
        let (order, reply) = link.send(&SandboxOrder::Run(request), streams.into())?;

        let (ended, end) = watch::channel(None);
        tokio::spawn(async move {
            let CommandContext { link, project, notes, project_folder } = &*context;
            let (exit, mut final_folder) = match reply.await {
                Ok((OrderReply::Ended { exit, folder }, _)) => (exit, folder),
                _ => (CommandExit::Aborted(link.ending().unwrap_or_default()), None),
            };
            drop(counted);
            project.inspect(link).await;
            if matches!(exit, CommandExit::NotStarted(_)) && !folder.starts_with(project_folder) {
                // The host would otherwise start every later command in the same unusable folder.
                final_folder = Some(project_folder.clone());
            }
            let notes = notes.after_command(link, &line, &folder, started, &exit).await;
            ended.send_replace(Some(CommandEnd { exit, folder: final_folder, notes }));
        });
        Ok(Self { link, order, end })
    }

    /// Sends a signal to the command's process group. Nothing happens if the command has ended.
    pub fn signal(&self, signal: i32) {
        if self.end.borrow().is_none() {
            self.link.tell(&SandboxOrder::Signal { command: self.order, signal });
        }
    }

    /// Waits until the command's shell has exited. Processes that it left in the background go on.
    pub async fn wait(&self) -> CommandEnd {
        let end = self.end.clone().wait_for(Option::is_some).await.ok().and_then(|end| end.clone());
        end.unwrap_or_else(|| CommandEnd {
            exit: CommandExit::Aborted("the gate is stopping".to_owned()),
            folder: None,
            notes: Vec::new(),
        })
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.signal(Signal::KILL.as_raw());
    }
}
