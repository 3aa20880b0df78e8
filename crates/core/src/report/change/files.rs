//! Recognizes the calls that write or edit files, and works out the diff of each file.
//!
//! A tool is recognized only if it has a known name and no argument that the gate does not know. An argument such as
//! `mode: append` could change what the others mean.

use serde_json::{Map, Value};

use super::diff::TextDiff;
use super::patch;
use crate::model::preview::Preview;

/// The most bytes that are searched and copied in order to apply a call's edits to the file's text.
const MAX_APPLIED_BYTES: usize = 32 << 20;

/// What a call does to one file.
#[derive(Debug)]
pub struct ProposedFileChange {
    pub path: String,
    pub effect: FileEffect,
}

#[derive(Debug)]
pub enum FileEffect {
    /// The file gets this text, whatever it held before.
    Write(String),
    /// Texts in the file are replaced, one after the other. The reference filesystem server also rewrites line ends.
    Edit {
        edits: Vec<TextEdit>,
        is_filesystem_server: bool,
    },
    Patch {
        hunks: Vec<TextEdit>,
        moved_to: Option<String>,
    },
    Delete,
}

/// One text that takes the place of another.
#[derive(Debug, Default)]
pub struct TextEdit {
    pub old: String,
    pub new: String,
    pub is_everywhere: bool,
    /// Words that say where in the file the text is looked for.
    pub place: Option<String>,
}

impl TextEdit {
    /// Returns whether Claude Code also deletes a line break that follows the old text. That joins two lines, which can
    /// move a line of code into a comment.
    fn takes_line_break(&self) -> bool {
        self.new.is_empty() && !self.old.is_empty() && !self.old.ends_with('\n')
    }
}

/// A file's diff, with the sentences that a reviewer must read beside it.
#[derive(Debug)]
pub struct FileDiff {
    pub diff: TextDiff,
    pub notes: Vec<String>,
    /// Whether the notes say that something will be lost, or may be.
    pub may_lose_text: bool,
}

/// Returns what a call does to files, if it is a call of a known tool. `tool` is the name that its server gives it.
pub fn file_changes(tool: &str, arguments: &Map<String, Value>) -> Option<Vec<ProposedFileChange>> {
    let (path, known): (&str, &[&str]) = match tool {
        "Write" => ("file_path", &["content"]),
        "write_file" => ("path", &["content"]),
        "Edit" => ("file_path", &["old_string", "new_string", "replace_all"]),
        "MultiEdit" => ("file_path", &["edits"]),
        "edit_file" if arguments.get("dryRun").is_none_or(|is_dry| is_dry == false) => ("path", &["edits", "dryRun"]),
        "apply_patch" if has_only(arguments, &["command", "paths"]) => {
            return patch::parse(arguments.get("command")?.as_str()?);
        }
        _ => return None,
    };
    if !has_only(arguments, &[known, &[path]].concat()) {
        return None;
    }
    let is_filesystem_server = tool == "edit_file";
    let names: &[&str] =
        if is_filesystem_server { &["oldText", "newText"] } else { &["old_string", "new_string", "replace_all"] };
    let listed = |edit: &Value| text_edit(edit.as_object().filter(|edit| has_only(edit, names))?, names);
    let effect = match tool {
        "Write" | "write_file" => FileEffect::Write(arguments.get("content")?.as_str()?.to_owned()),
        "Edit" => FileEffect::Edit { edits: vec![text_edit(arguments, names)?], is_filesystem_server },
        _ => {
            let edits = arguments.get("edits")?.as_array()?.iter().map(listed).collect::<Option<_>>()?;
            FileEffect::Edit { edits, is_filesystem_server }
        }
    };
    Some(vec![ProposedFileChange { path: arguments.get(path)?.as_str()?.to_owned(), effect }])
}

impl ProposedFileChange {
    /// Returns the verb for the change. `preview` is what the gate found at the file's path.
    pub fn verb(&self, preview: Option<&Preview>) -> &'static str {
        match (&self.effect, preview) {
            (FileEffect::Write(_), Some(Preview::Absent)) => "Create",
            (FileEffect::Write(_), Some(Preview::Text(_))) => "Overwrite",
            (FileEffect::Write(_), _) => "Write",
            (FileEffect::Patch { moved_to: Some(_), .. }, _) => "Move",
            (FileEffect::Edit { .. } | FileEffect::Patch { .. }, _) => "Edit",
            (FileEffect::Delete, _) => "Delete",
        }
    }

    pub fn diff(&self, preview: Option<&Preview>) -> FileDiff {
        let before = if let Some(Preview::Text(text)) = preview { Some(text.as_str()) } else { None };
        let mut notes = Vec::new();
        let (diff, may_lose_text) = match &self.effect {
            FileEffect::Write(content) => {
                let diff = TextDiff::of(before.unwrap_or_default(), content);
                notes.push(write_note(preview, &diff));
                let may_lose_text = diff.removed_lines > 0 || before.is_none() && preview != Some(&Preview::Absent);
                (diff, may_lose_text)
            }
            FileEffect::Delete => {
                notes.push("The file is deleted, with everything in it.".to_owned());
                (TextDiff::of(before.unwrap_or_default(), ""), true)
            }
            FileEffect::Patch { hunks, moved_to } => {
                notes.extend(moved_to.iter().map(|path| format!("It moves to {path}, and replaces any file there.")));
                (diff_of_edits(hunks), moved_to.is_some())
            }
            FileEffect::Edit { edits, is_filesystem_server } => {
                (edit_diff(before, edits, *is_filesystem_server, &mut notes), false)
            }
        };
        if let Some(Preview::Unavailable(why)) = preview {
            notes.push(why.clone());
        }
        FileDiff { diff, notes, may_lose_text }
    }
}

/// Compares the old and the new text of each edit, without the file around them.
pub fn diff_of_edits(edits: &[TextEdit]) -> TextDiff {
    let mut diff = TextDiff::default();
    for (edit, number) in edits.iter().zip(1..) {
        match &edit.place {
            Some(place) => diff.push_gap(place.clone()),
            None if edit.is_everywhere => diff.push_gap("Everywhere that this text occurs".to_owned()),
            None if edits.len() > 1 => diff.push_gap(format!("Change {number} of {}", edits.len())),
            None => {}
        }
        diff.append(&edit.old, &edit.new, false);
    }
    diff
}

fn edit_diff(
    before: Option<&str>,
    edits: &[TextEdit],
    is_filesystem_server: bool,
    notes: &mut Vec<String>,
) -> TextDiff {
    let has_pattern = |edit: &TextEdit| ["$$", "$&", "$`", "$'"].iter().any(|pattern| edit.new.contains(pattern));
    if is_filesystem_server && edits.iter().any(has_pattern) {
        notes.push(
            "Older releases of this server replace $$, $&, $` and $' in the new text with other text.".to_owned(),
        );
    }
    let without_file = |notes: &mut Vec<String>| {
        if !is_filesystem_server && edits.iter().any(TextEdit::takes_line_break) {
            notes.push(
                "If the deleted text ends a line, its line break goes too, and the next line moves up.".to_owned(),
            );
        }
        diff_of_edits(edits)
    };
    let Some(before) = before else { return without_file(notes) };
    let mut before = before.to_owned();
    if is_filesystem_server && before.contains("\r\n") {
        notes.push("This server also changes every line end in the file from CRLF to LF.".to_owned());
        before = before.replace("\r\n", "\n");
    }
    if let Some(after) = apply(&before, edits, is_filesystem_server) {
        return TextDiff::of(&before, &after);
    }
    notes.push("The gate could not find one exact place for this in the file, so it shows only the edit.".to_owned());
    without_file(notes)
}

/// Returns the text after the edits. Returns `None` unless each has one exact meaning, because tools differ in what
/// they do with a text that they find twice, or find only roughly.
fn apply(before: &str, edits: &[TextEdit], is_filesystem_server: bool) -> Option<String> {
    let (mut text, mut bytes_left) = (before.to_owned(), MAX_APPLIED_BYTES);
    for edit @ TextEdit { old, new, is_everywhere, .. } in edits {
        let places = if old.is_empty() { 0 } else { text.matches(old.as_str()).count() };
        bytes_left = bytes_left.checked_sub(text.len() + places * new.len() * 8)?;
        if places == 0 || places > 1 && !is_everywhere {
            return None;
        }
        let takes_line_break = !is_filesystem_server && edit.takes_line_break();
        if takes_line_break && text.contains(&format!("{old}\r\n")) {
            return None;
        }
        let with_break = takes_line_break.then(|| format!("{old}\n")).filter(|it| text.contains(it));
        text = text.replace(with_break.as_ref().unwrap_or(old), new);
    }
    Some(text)
}

fn write_note(preview: Option<&Preview>, diff: &TextDiff) -> String {
    match preview {
        Some(Preview::Absent) => "This is a new file, so nothing is lost.".to_owned(),
        Some(Preview::Text(_)) if diff.is_unchanged() => "The file already has exactly this text.".to_owned(),
        Some(Preview::Text(_)) if diff.removed_lines == 0 => "The file exists. All of its lines are kept.".to_owned(),
        Some(Preview::Text(before)) => {
            let all = before.split_inclusive('\n').count();
            let at_most = if diff.is_coarse { "up to " } else { "" };
            match diff.removed_lines {
                1 if all == 1 => "The file exists, and this removes or changes its only line.".to_owned(),
                lost if lost == all => {
                    format!("The file exists, and this removes or changes {at_most}all {all} of its lines.")
                }
                lost => format!("The file exists, and this removes or changes {at_most}{lost} of its {all} lines."),
            }
        }
        Some(Preview::Record(_) | Preview::Unavailable(_)) | None => {
            "The gate does not know what is in this file now. If it exists, all of it is replaced.".to_owned()
        }
    }
}

/// Reads an edit whose old and new text are the first two of `names`.
fn text_edit(fields: &Map<String, Value>, names: &[&str]) -> Option<TextEdit> {
    let text = |index: usize| Some(fields.get(*names.get(index)?)?.as_str()?.to_owned());
    let is_everywhere = fields.get("replace_all").map_or(Some(false), Value::as_bool)?;
    Some(TextEdit { old: text(0)?, new: text(1)?, is_everywhere, place: None })
}

fn has_only(fields: &Map<String, Value>, names: &[&str]) -> bool {
    fields.keys().all(|name| names.contains(&name.as_str()))
}
