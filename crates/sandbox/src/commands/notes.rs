//! Writes the notes that follow a command's output. They say what the sandbox stopped, and how to ask for it.
//!
//! The command's streams are never read. A note rests on what the proxy refused, or on a path in the line of a command
//! that failed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::line_paths::{LinePath, paths_in};
use super::link::FirstProcessLink;
use super::messages::{ExaminedPath, OrderReply, SandboxOrder};
use crate::control::CommandExit;
use crate::proxy::RefusalLog;

const MAX_PENDING_NOTES: usize = 32;
/// The most notes about requests, and the most about paths, that follow one command.
const MAX_NOTES_OF_A_KIND: usize = 3;
const MAX_MENTIONED_SITES: usize = 256;
const HOW_TO_ASK: &str = "To ask the user to let later commands read a whole folder, such as another repository, use: \
                          trainstop outside --read FOLDER. To ask to run one command outside the sandbox, use: \
                          trainstop outside -- COMMAND";
const GIT_CLEAN: &str = "If git could not remove a folder such as .claude, that is because the sandbox guards it. Git has \
                         removed the rest. To pass over the folder, add `-e .claude`.";

/// The notes that wait for the next command to end.
#[derive(Default)]
pub(super) struct PendingNotes {
    notes: Mutex<Vec<String>>,
}

pub(super) struct NoteWriter {
    pending: Arc<PendingNotes>,
    refusals: Arc<RefusalLog>,
    home: Option<PathBuf>,
    /// The hosts and ports that a note has already named.
    mentioned: Mutex<BTreeSet<String>>,
}

impl PendingNotes {
    pub fn extend(&self, added: impl IntoIterator<Item = String>) {
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        for note in added {
            if notes.len() < MAX_PENDING_NOTES && !notes.contains(&note) {
                notes.push(note);
            }
        }
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl NoteWriter {
    pub fn new(pending: Arc<PendingNotes>, refusals: Arc<RefusalLog>, home: Option<PathBuf>) -> Self {
        Self { pending, refusals, home, mentioned: Mutex::default() }
    }

    /// Returns the notes for a command that began in `folder` at the time `started`.
    pub async fn after_command(
        &self,
        link: &FirstProcessLink,
        line: &str,
        folder: &Path,
        started: Instant,
        exit: &CommandExit,
    ) -> Vec<String> {
        let mut notes = self.about_requests(started, *exit != CommandExit::Exited(0));
        match exit {
            CommandExit::Exited(0) | CommandExit::Signalled(_) => {}
            CommandExit::Exited(_) => {
                let about_paths = about_paths(link, paths_in(line, folder, self.home.as_deref())).await;
                let advice = (!about_paths.is_empty()).then(|| HOW_TO_ASK.to_owned());
                notes.extend(about_paths.into_iter().chain(advice));
                notes.extend(line.contains("git clean").then(|| GIT_CLEAN.to_owned()));
            }
            CommandExit::NotStarted(why) => notes.push(format!("The command was not run, because {why}.")),
            CommandExit::Aborted(why) => notes.push(format!(
                "The sandbox ended before the command did, because {why}. The next command gets a new sandbox."
            )),
        }
        notes.extend(self.pending.take());
        notes.iter().map(|note| without_control_characters(note)).collect()
    }

    /// Many programs succeed although a request of theirs is refused, such as one that reports their use. After a
    /// success, a host is therefore named only once.
    fn about_requests(&self, started: Instant, has_failed: bool) -> Vec<String> {
        let mut mentioned = self.mentioned.lock().unwrap_or_else(PoisonError::into_inner);
        if mentioned.len() >= MAX_MENTIONED_SITES {
            mentioned.clear();
        }
        let stopped = self.refusals.stopped_since(started).into_iter();
        stopped
            .filter(|request| mentioned.insert(request.site.clone()) || has_failed)
            .take(MAX_NOTES_OF_A_KIND)
            .map(|request| {
                format!("While this command ran, a request to {} was stopped: {}", request.site, request.why)
            })
            .collect()
    }
}

async fn about_paths(link: &FirstProcessLink, paths: Vec<LinePath>) -> Vec<String> {
    if paths.is_empty() {
        return Vec::new();
    }
    let order = SandboxOrder::Examine(paths.iter().map(|named| named.path.clone()).collect());
    let Ok((OrderReply::Examined(examined), _)) = link.ask(&order).await else { return Vec::new() };
    let describe = move || {
        let notes = paths.iter().zip(&examined).filter_map(|(named, inside)| about_path(named, inside));
        BTreeSet::from_iter(notes).into_iter().take(MAX_NOTES_OF_A_KIND).collect()
    };
    tokio::task::spawn_blocking(describe).await.unwrap_or_default()
}

fn about_path(named: &LinePath, inside: &ExaminedPath) -> Option<String> {
    // Only the first absent step is looked up outside, so that a note reveals nothing of what lies below it.
    if let Some(absent) = inside.first_absent.as_ref().filter(|absent| exists_without_links(absent)) {
        return Some(format!("{} exists on the user's machine, but is not in the sandbox.", absent.display()));
    }
    (named.is_written && inside.is_read_only).then(|| format!("{} is read-only in the sandbox.", named.path.display()))
}

fn exists_without_links(path: &Path) -> bool {
    let is_real = |folder: &Path| folder.canonicalize().is_ok_and(|real| real == folder);
    path.parent().is_some_and(is_real) && path.symlink_metadata().is_ok()
}

fn without_control_characters(note: &str) -> String {
    let mut shown = String::new();
    for character in note.chars() {
        if character.is_ascii_graphic() {
            shown.push(character);
        } else {
            shown.extend(character.escape_debug());
        }
    }
    shown
}
