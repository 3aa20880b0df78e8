//! Prints a project's recent steps, and what a restore changes.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use trainstop_engine::view::ChangesView;

use crate::console::client::{items_at, text_at};
use crate::console::terminal::{format_table, inline, print_stdout};
use crate::text::{format_duration, truncate_with_ellipsis};

/// The most files that are printed for a restore, apart from those that hold later work.
const MAX_PRINTED_FILES: usize = 40;
const MAX_CELL_CHARS: usize = 44;

pub fn changes_at(value: &Value, pointer: &str) -> Option<ChangesView> {
    ChangesView::deserialize(value.pointer(pointer)?).ok()
}

/// Prints the steps oldest first, so that the latest is next to the prompt, with a heading for each run.
pub fn print_steps(list: &Value) -> Result<()> {
    let steps = Vec::from_iter(items_at(list, "/items").iter().rev());
    if steps.is_empty() {
        return Ok(print_stdout(
            "No coding agent has changed this folder lately. To undo any other action, give its id.",
        )?);
    }
    for run in steps.chunk_by(|one, other| one.get("run_id") == other.get("run_id")) {
        let rows = run.iter().map(|step| {
            let seconds = step.get("seconds_ago").and_then(Value::as_u64).and_then(|seconds| seconds.try_into().ok());
            [
                format!("  {}", text_at(step, "/id")),
                format!("{} ago", format_duration(seconds.unwrap_or_default())),
                truncate_with_ellipsis(text_at(step, "/label"), MAX_CELL_CHARS),
                changes_at(step, "/changes").map_or("not seen to end".to_owned(), |changes| summary(&changes)),
            ]
        });
        let id = run.first().map_or("", |step| text_at(step, "/run_id"));
        print_stdout(&format!("Run {}\n{}\n", inline(id), format_table(rows)))?;
    }
    Ok(print_stdout(
        "`trainstop rollback ID` puts the project back as it was before that step.\n\
         `trainstop rollback --run` undoes the whole of the latest run. Add `--dry-run` to look first.\n\
         `trainstop rollback --file FILE` lists each change to one file, even while a command or a server ran.",
    )?)
}

pub fn print_preview(changes: &ChangesView) -> Result<()> {
    let verdict = if changes.is_empty() { "would change no file." } else { "would make these changes:" };
    print_stdout(&format!("Putting {} back {verdict}", inline(&changes.project)))?;
    print_changes(changes)?;
    Ok(print_stdout("It would also end any process that the conversation still has, such as a dev server.")?)
}

/// Prints what the restore `by` did in order to undo `subject`.
pub fn print_restore(changes: &ChangesView, subject: &str, by: &str, is_complete: bool) -> Result<()> {
    let verdict = match (is_complete, changes.note_count) {
        (false, _) => format!("is ONLY PARTLY back as it was before {subject}."),
        (true, 0) if changes.is_empty() => format!("was already as it was before {subject}."),
        (true, 0) => format!("is back as it was before {subject}."),
        (true, _) => format!("is back as it was before {subject}, apart from the exceptions below."),
    };
    print_stdout(&format!("{} {verdict}", inline(&changes.project)))?;
    print_changes(changes)?;
    if !changes.is_empty() {
        let warning = if changes.replaces_later_work() { "This replaced later work, which is kept. " } else { "" };
        print_stdout(&format!("{warning}To take this back, run `trainstop rollback {}`.", inline(by)))?;
    }
    Ok(())
}

fn print_changes(changes: &ChangesView) -> Result<()> {
    let files = changes.files.iter().enumerate().filter(|(index, file)| *index < MAX_PRINTED_FILES || file.later_work);
    let files = files.map(|(_, file)| ((file.change.as_str(), file.path.clone()), file.later_work));
    let rows = files.chain(changes.refs.iter().map(|moved| (moved.in_words(), moved.later_work)));
    let mut lines = Vec::from_iter(rows.map(|((change, name), is_later)| {
        format!("  {:<8} {}{}", inline(change), inline(&name), if is_later { "  (replaces later work)" } else { "" })
    }));
    let unlisted = (changes.file_count + changes.ref_count).saturating_sub(lines.len());
    lines.extend((unlisted > 0).then(|| format!("  and {unlisted} more")));
    if changes.refs.iter().any(|moved| moved.name.starts_with("refs/remotes/")) {
        lines.push("What was pushed is still on the server. Run `git fetch` to see it again.".to_owned());
    }
    lines.extend((changes.note_count > 0).then(|| "Exceptions:".to_owned()));
    lines.extend(changes.notes.iter().map(|note| format!("  {}: {}", inline(&note.path), inline(&note.message))));
    let unlisted = changes.note_count.saturating_sub(changes.notes.len());
    lines.extend((unlisted > 0).then(|| format!("  and {unlisted} more")));
    Ok(lines.iter().try_for_each(|line| print_stdout(line))?)
}

/// Names a step's first change, and counts the others.
fn summary(changes: &ChangesView) -> String {
    let first_file = changes.files.iter().find(|file| !file.path.starts_with(".git/"));
    let first_ref = || changes.refs.first().map(|moved| (moved.in_words().0, &moved.name));
    let first = first_file.map(|file| (file.change.as_str(), &file.path)).or_else(first_ref);
    let Some((change, name)) = first.or(changes.files.first().map(|file| (file.change.as_str(), &file.path))) else {
        return String::new();
    };
    let (name, others) =
        (truncate_with_ellipsis(name, MAX_CELL_CHARS), (changes.file_count + changes.ref_count).saturating_sub(1));
    if others == 0 { format!("{change} {name}") } else { format!("{change} {name}, and {others} more") }
}
