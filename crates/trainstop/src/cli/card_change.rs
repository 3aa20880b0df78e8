//! Formats the change that a call makes for a terminal: the diff of a file, and the held lines of a command.

use serde_json::Value;
use trainstop_core::model::preview::Preview;
use trainstop_core::report::change::{DiffLine, DiffRow, DiffSpan, FileDiff, LineChange, file_changes};
use trainstop_core::report::reasons::lines_named_in;

use crate::console::client::{items_at, text_at};
use crate::console::terminal::escape_unambiguously;

/// Returns the lines of a diff for each file that the action changes. `action` is the API's JSON for it.
pub fn file_diffs(action: &Value) -> Vec<String> {
    let arguments = action.get("arguments").and_then(Value::as_object);
    let files = arguments.and_then(|it| file_changes(text_at(action, "/tool"), it)).unwrap_or_default();
    let preview = preview_of(action).filter(|_| files.len() == 1);
    let mut lines = Vec::new();
    for file in &files {
        let FileDiff { diff, notes, .. } = file.diff(preview.as_ref());
        lines.push(format!("\n{} {}", file.verb(preview.as_ref()), escape_unambiguously(&file.path)));
        lines.extend(notes.iter().map(|note| escape_unambiguously(note)));
        let cut = diff.is_cut.then_some("The change is too large to show in full. The arguments above are complete.");
        lines.extend(cut.into_iter().chain(diff.remarks()).map(str::to_owned));
        lines.extend(diff.rows.iter().map(|row| match row {
            DiffRow::Line(line) => format_line(line),
            DiffRow::Gap(words) => format!("        ({})", escape_unambiguously(words)),
        }));
    }
    lines
}

/// Formats a command with a number on each line and a `!` on each held line, if a check names lines of this argument.
pub fn marked_command(action: &Value, argument: &str) -> Option<String> {
    let findings = items_at(action, "/checks").iter().filter(|check| text_at(check, "/argument") == argument);
    let held = findings.map(|check| lines_named_in(text_at(check, "/message"))).find(|lines| !lines.is_empty())?;
    let lines = action.get("arguments")?.get(argument)?.as_str()?.split('\n').zip(1..);
    let marked = |(line, number): (&str, usize)| {
        format!("\n  {} {number:>3} | {}", if held.contains(&number) { '!' } else { ' ' }, escape_unambiguously(line))
    };
    Some(lines.map(marked).collect())
}

fn format_line(DiffLine { change, number, spans, ending }: &DiffLine) -> String {
    let sign = match change {
        LineChange::Kept => ' ',
        LineChange::Removed => '-',
        LineChange::Added => '+',
    };
    // Escaping doubles each backslash of the text, so the text cannot imitate the remarks that start with one.
    let text = String::from_iter(spans.iter().map(|span| match span {
        DiffSpan::Changed(text) if text.trim().is_empty() => escape_unambiguously(text).replace(' ', "\\u0020"),
        DiffSpan::Plain(text) | DiffSpan::Changed(text) => escape_unambiguously(text),
        DiffSpan::Omitted(count) => format!("\\[{count} characters not shown]"),
    }));
    let number = number.map_or(String::new(), |number| number.to_string());
    format!("{number:>5} {sign} {text}{}", ending.map_or(String::new(), |ending| format!("\\[{ending}]")))
}

fn preview_of(action: &Value) -> Option<Preview> {
    match text_at(action, "/preview/kind") {
        "text" => Some(Preview::Text(text_at(action, "/preview/text").to_owned())),
        "absent" => Some(Preview::Absent),
        "unavailable" => Some(Preview::Unavailable(text_at(action, "/preview/why").to_owned())),
        _ => None,
    }
}
