//! Reads the patches of Codex's `apply_patch`.

use super::files::{FileEffect, ProposedFileChange, TextEdit};

/// The most files in a patch that is shown as diffs. A patch with more is shown as its text.
const MAX_FILES: usize = 20;

/// Returns what a patch does to each file, or `None` if any line of it is not understood.
pub(super) fn parse(patch: &str) -> Option<Vec<ProposedFileChange>> {
    let body = patch.trim().strip_prefix("*** Begin Patch\n")?.strip_suffix("\n*** End Patch")?;
    let mut files: Vec<ProposedFileChange> = Vec::new();
    for line in body.split('\n') {
        // Codex may take an indented heading for a heading, where it would look like an unchanged line.
        if line.starts_with(char::is_whitespace) && line.trim_start().starts_with("***") {
            return None;
        }
        let named = |heading: &str| line.strip_prefix(heading).map(str::to_owned);
        if let Some(path) = named("*** Add File: ") {
            files.push(ProposedFileChange { path, effect: FileEffect::Write(String::new()) });
        } else if let Some(path) = named("*** Delete File: ") {
            files.push(ProposedFileChange { path, effect: FileEffect::Delete });
        } else if let Some(path) = named("*** Update File: ") {
            files.push(ProposedFileChange { path, effect: FileEffect::Patch { hunks: Vec::new(), moved_to: None } });
        } else {
            match &mut files.last_mut()?.effect {
                FileEffect::Write(content) => content.extend([line.strip_prefix('+')?, "\n"]),
                FileEffect::Patch { hunks, moved_to } => match named("*** Move to: ") {
                    Some(path) if hunks.is_empty() && moved_to.is_none() => *moved_to = Some(path),
                    _ => add_to_hunks(hunks, line)?,
                },
                FileEffect::Delete | FileEffect::Edit { .. } => return None,
            }
        }
    }
    (1..=MAX_FILES).contains(&files.len()).then_some(files)
}

fn add_to_hunks(hunks: &mut Vec<TextEdit>, line: &str) -> Option<()> {
    if let Some(place) = line.strip_prefix("@@ ").or((line == "@@").then_some("")) {
        hunks.push(TextEdit { place: (!place.is_empty()).then(|| format!("After {place}")), ..TextEdit::default() });
        return Some(());
    }
    if hunks.is_empty() {
        hunks.push(TextEdit::default());
    }
    let hunk = hunks.last_mut()?;
    match line.split_at_checked(1).unwrap_or((if line.is_empty() { " " } else { "" }, "")) {
        (" ", text) => {
            hunk.old.extend([text, "\n"]);
            hunk.new.extend([text, "\n"]);
        }
        ("-", text) => hunk.old.extend([text, "\n"]),
        ("+", text) => hunk.new.extend([text, "\n"]),
        _ if line == "*** End of File" => hunk.place = Some("At the end of the file".to_owned()),
        _ => return None,
    }
    Some(())
}
