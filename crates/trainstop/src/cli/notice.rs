//! Tells the user at once that a question waits for them. The user's gate keeps a list of its questions in a file, and
//! Claude Code runs `trainstop notice`, which reads that file, for its status line and for a terminal's notice.
//!
//! A notice holds only a link and a tool's name from the policy, and never what an agent wrote. The command needs no
//! token, and does not start the gate.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trainstop_core::ActionId;
use trainstop_engine::Gate;
use trainstop_engine::view::action_url;

use crate::console::client::text_at;
use crate::console::options::GlobalOptions;
use crate::console::terminal::inline;
use crate::console::user_gate::UserGate;

const LIST_INTERVAL: Duration = Duration::from_millis(250);
const MAX_EVENT_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum NoticeCommand {
    /// Act as Claude Code's status line: print the link of a question that waits, if one does
    StatusLine {
        /// The shell command of your own status line, whose output comes first
        #[arg(last = true)]
        own_command: Option<String>,
    },
    /// Act as Claude Code's hook for SessionStart and FileChanged: have the terminal announce each new question
    Terminal,
}

/// An action that waits for a reviewer.
#[derive(PartialEq, Serialize, Deserialize)]
struct WaitingQuestion {
    id: ActionId,
    tool: String,
    url: String,
}

pub fn run(command: NoticeCommand, options: &GlobalOptions) -> Result<()> {
    let gate = options.user_gate();
    match command {
        NoticeCommand::StatusLine { own_command } => print_status_line(gate.as_ref(), own_command.as_deref()),
        NoticeCommand::Terminal => {
            let event = serde_json::from_reader(io::Read::take(io::stdin().lock(), MAX_EVENT_BYTES))?;
            let answer = gate.and_then(|gate| answer_to(&event, &gate));
            Ok(answer.map_or(Ok(()), |answer| writeln!(io::stdout(), "{answer}"))?)
        }
    }
}

/// Keeps the file of questions up to date for as long as the gate runs.
pub async fn keep_list(gate: Gate, own: UserGate) {
    let (mut listed, mut commits_seen) = (None::<Vec<WaitingQuestion>>, None);
    loop {
        // The first wait lets the gate learn its own address, which each link needs.
        tokio::time::sleep(LIST_INTERVAL).await;
        let commits = Some(gate.statistics().commits());
        if commits != commits_seen
            && let Ok(waiting) = gate.queries().waiting_tools()
        {
            let question = |(id, tool)| WaitingQuestion { id, tool, url: action_url(&gate.base_url(), id) };
            let questions = Vec::from_iter(waiting.into_iter().map(question));
            if listed.as_ref() != Some(&questions)
                && let Err(error) = write_list(&own, &questions, listed.as_deref().unwrap_or_default())
            {
                tracing::warn!("the status line cannot show the waiting questions: {error:#}");
            }
            (listed, commits_seen) = (Some(questions), commits);
        }
    }
}

fn write_list(gate: &UserGate, questions: &[WaitingQuestion], earlier: &[WaitingQuestion]) -> Result<()> {
    let mut list = tempfile::NamedTempFile::new_in(&gate.state)?;
    list.write_all(&serde_json::to_vec(questions)?)?;
    list.persist(list_file(gate))?;
    if let Some(new) = questions.iter().find(|question| !earlier.contains(question)) {
        // Ids all have one length, so the file changes in a single write, and Claude Code sees one change.
        open_bell(gate)?.write_all(new.id.to_string().as_bytes())?;
    }
    Ok(())
}

/// Prints the user's own status line unchanged, and then a line for the newest question.
fn print_status_line(gate: Option<&UserGate>, own_command: Option<&str>) -> Result<()> {
    let run_own = |command| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "--", command]).stdin(Stdio::inherit()).stderr(Stdio::inherit()).output()
    };
    let own = own_command.map(run_own).transpose().context("cannot run your own status line")?;
    // Claude Code shows nothing of a command that fails.
    let mut output = own.filter(|own| own.status.success()).map(|own| own.stdout).unwrap_or_default();
    if let [newest, others @ ..] = gate.map(read_list).unwrap_or_default().as_slice() {
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        if output.last().is_some_and(|last| *last != b'\n') {
            output.push(b'\n');
        }
        // A narrow terminal cuts each line short, so the link has a line of its own.
        let (tool, url) = (inline(&newest.tool), inline(&newest.url));
        writeln!(output, "\x1b[1;33mtrainstop: {tool} waits for your approval{more}\x1b[0m\n{url}")?;
    }
    Ok(io::stdout().write_all(&output)?)
}

/// Returns the hook's output for one of Claude Code's events, if it has any.
fn answer_to(event: &Value, gate: &UserGate) -> Option<Value> {
    let bell = bell_file(gate);
    match text_at(event, "/hook_event_name") {
        "SessionStart" => {
            open_bell(gate).ok()?;
            Some(json!({ "hookSpecificOutput": { "hookEventName": "SessionStart", "watchPaths": [bell.to_str()?] } }))
        }
        "FileChanged" if bell.to_str() == Some(text_at(event, "/file_path")) => {
            let id = std::fs::read_to_string(&bell).ok()?;
            let question = read_list(gate).into_iter().find(|question| question.id.to_string() == id)?;
            let text = inline(&format!("trainstop: {} waits for your approval: {}", question.tool, question.url));
            // OSC 9 asks the terminal for a notification. The bell after it is for terminals that have none.
            Some(json!({ "terminalSequence": format!("\x1b]9;{text}\x07\x07") }))
        }
        _ => None,
    }
}

/// Returns the waiting questions, newest first. A gate that is down has none, because nobody could answer them.
fn read_list(gate: &UserGate) -> Vec<WaitingQuestion> {
    let list = gate.is_running().then(|| std::fs::read(list_file(gate)).ok()).flatten();
    list.and_then(|list| serde_json::from_slice(&list).ok()).unwrap_or_default()
}

fn list_file(gate: &UserGate) -> PathBuf {
    gate.state.join("questions.json")
}

/// Returns the file that Claude Code watches. It holds the id of the last question to arrive.
fn bell_file(gate: &UserGate) -> PathBuf {
    gate.state.join("last-question")
}

fn open_bell(gate: &UserGate) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(bell_file(gate))
}
