//! Decides when the project is inspected for files that would later run outside the sandbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::link::FirstProcessLink;
use super::notes::PendingNotes;
use crate::error::SandboxError;
use crate::project::{GuardMount, ProjectLayout, SandboxActivity};

/// How often the project is inspected while any process runs.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct InspectionSchedule {
    layout: Arc<ProjectLayout>,
    notes: Arc<PendingNotes>,
    /// The number of commands that are starting or running.
    commands: AtomicUsize,
    /// Whether a process may have changed the project since the last inspection.
    is_due: AtomicBool,
    /// This is held during an inspection, so that no command starts during one that takes the sandbox to be idle.
    turn: Mutex<()>,
}

/// Counts one command as running until it is dropped.
pub(super) struct CountedCommand {
    schedule: Arc<InspectionSchedule>,
}

impl InspectionSchedule {
    pub fn new(layout: Arc<ProjectLayout>, notes: Arc<PendingNotes>) -> Self {
        Self { layout, notes, commands: AtomicUsize::new(0), is_due: AtomicBool::new(false), turn: Mutex::new(()) }
    }

    pub fn command_count(&self) -> usize {
        self.commands.load(Ordering::SeqCst)
    }

    /// Counts a new command, and returns the guards that must be in place before it starts.
    pub async fn before_command(self: &Arc<Self>) -> Result<(CountedCommand, Vec<GuardMount>), SandboxError> {
        let (counted, guards) = self.count(ProjectLayout::before_command).await?;
        Ok((counted, guards?))
    }

    /// Counts an edit by the coding agent's own tools as a command. It needs no guards.
    pub async fn before_edit(self: &Arc<Self>) -> Result<CountedCommand, SandboxError> {
        Ok(self.count(ProjectLayout::before_edit).await?.0)
    }

    async fn count<T: Send + 'static>(
        self: &Arc<Self>,
        prepare: fn(&ProjectLayout) -> T,
    ) -> std::io::Result<(CountedCommand, T)> {
        let _turn = self.turn.lock().await;
        self.commands.fetch_add(1, Ordering::SeqCst);
        self.is_due.store(true, Ordering::SeqCst);
        let (counted, layout) = (CountedCommand { schedule: self.clone() }, self.layout.clone());
        Ok((counted, spawn_blocking(move || prepare(&layout)).await?))
    }

    pub async fn inspect(&self, link: &FirstProcessLink) {
        let _turn = self.turn.lock().await;
        let activity = match self.command_count() {
            0 if link.has_processes() => SandboxActivity::Busy,
            0 => SandboxActivity::Idle,
            _ => SandboxActivity::Running,
        };
        let is_busy = !matches!(activity, SandboxActivity::Idle);
        let layout = self.layout.clone();
        if let Ok(notes) = spawn_blocking(move || layout.inspect(activity)).await {
            self.is_due.store(is_busy, Ordering::SeqCst);
            self.notes.extend(notes);
        }
    }

    /// Inspects the project at intervals while processes run, until the future is dropped.
    pub async fn inspect_while_busy(&self, link: &FirstProcessLink, pauses: watch::Receiver<usize>) {
        loop {
            tokio::time::sleep(INSPECTION_INTERVAL).await;
            if self.is_due.load(Ordering::SeqCst) && *pauses.borrow() == 0 {
                self.inspect(link).await;
            }
        }
    }

    /// Inspects what the last processes left, once they have all gone. This blocks.
    pub fn inspect_after_exit(&self) {
        if self.is_due.swap(false, Ordering::SeqCst) {
            for note in self.layout.inspect(SandboxActivity::Idle) {
                tracing::warn!("{}", note.escape_debug());
            }
        }
    }
}

impl Drop for CountedCommand {
    fn drop(&mut self) {
        self.schedule.commands.fetch_sub(1, Ordering::SeqCst);
    }
}
