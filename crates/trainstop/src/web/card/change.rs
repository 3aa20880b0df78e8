//! This module renders the change that a call makes: a file's diff, a command, SQL, or what the gate's preview found.

use std::ops::Range;

use maud::{Markup, html};
use serde_json::Value;
use trainstop_core::Status;
use trainstop_core::model::preview::Preview;
use trainstop_core::report::change::{
    CallShape, CallView, FileDiff, ProposedFileChange, TextDiff, TextEdit, diff_of_edits, statement_phrase,
};
use trainstop_core::report::traffic_view::counted;
use trainstop_core::values::sql::{StatementKind, StatementOutline};

use super::diff::{diff, line_counts};
use crate::web::text::{json_value, name, untrusted, with_returns};

/// The most things that are listed of what a text of SQL does. The gravest come first.
const MAX_STATEMENTS: usize = 20;
/// The size of the largest record that is laid out field by field.
const MAX_LAID_OUT_BYTES: usize = 64 << 10;

/// Returns whether [`view_of`] shows an argument. The card lists every other argument outright.
pub fn shows(view: &CallView<'_>, argument: &str) -> bool {
    match &view.shape {
        CallShape::Files(_) | CallShape::Traffic(_) => true,
        CallShape::Command(name) | CallShape::Sql(name) => *name == argument,
        CallShape::OldAndNew(names) => names.contains(&argument),
        CallShape::Mail | CallShape::Other => false,
    }
}

/// Renders the view that the call's shape has, if it has one besides its list of arguments.
pub fn view_of(view: &CallView<'_>) -> Option<Markup> {
    Some(match &view.shape {
        CallShape::Files(files) => html! { @for it in files { (file(it, view.file_preview(), files.len() > 1)) } },
        CallShape::Command(argument) => command(view, argument),
        CallShape::Sql(argument) => sql(view, argument),
        CallShape::OldAndNew([old, new]) => {
            let edit =
                TextEdit { old: view.text(old).to_owned(), new: view.text(new).to_owned(), ..TextEdit::default() };
            let mut lines = diff_of_edits(&[edit]);
            // The agent wrote both texts, and an unknown tool may use all of the new one.
            lines.is_cut |= lines.omits_unchanged;
            html! { div.change { p.place { "From " code { (old) } " to " code { (new) } } (diff(&lines)) } }
        }
        CallShape::Mail | CallShape::Traffic(_) | CallShape::Other => return None,
    })
}

/// Renders what the gate found in the call's target, unless a file's diff shows that already. The gate does not know
/// what such a tool does with its arguments, so this sets them beside the target, and predicts nothing.
pub fn preview(view: &CallView<'_>) -> Markup {
    let found =
        view.action.preview.as_ref().filter(|it| view.file_preview().is_none() || matches!(it, Preview::Record(_)));
    let Some(found) = found else { return html! {} };
    let place = if view.own_name() == "move_file" { "the destination" } else { "what this would change" };
    html! {
        div.change #preview {
            @match found {
                Preview::Absent => p.note { "The gate looked at " (place) ". It does not exist yet." },
                Preview::Unavailable(why) => p.note.warn { "The gate cannot show " (place) ". " (untrusted(why)) },
                Preview::Text(text) => {
                    @if let Some(Value::String(content)) = view.arguments.get("content") {
                        p.place { "From the present text to " code { "content" } }
                        (diff(&TextDiff::of(text, content)))
                    } @else {
                        p.note.warn { "The gate looked at " (place) ". It exists, and has " (counted(text.lines().count() as u64, "line")) "." }
                        details { summary { "Its present text" } div.text.source-text { (untrusted(text)) } }
                    }
                }
                Preview::Record(it) if it.as_str().len() > MAX_LAID_OUT_BYTES => {
                    details { summary { "The present record" } div.text.source-text { (untrusted(it.as_str())) } }
                }
                Preview::Record(it) => (record(view, &it.parse().unwrap_or_default())),
            }
        }
    }
}

/// Renders the value that undoing the call would put back.
pub fn value_before(view: &CallView<'_>) -> Markup {
    let is_small = view.action.undo.as_ref().is_some_and(|undo| undo.before.as_str().len() <= MAX_LAID_OUT_BYTES);
    let before = if is_small && view.action.status == Status::Completed { view.value_before() } else { None };
    html! {
        @if let Some(before) = before {
            details #before open[view.action.preview.is_none() && before.to_string().len() < 600] {
                summary { "Before this ran, it was" }
                (json_value(&before))
            }
        }
    }
}

fn file(change: &ProposedFileChange, preview: Option<&Preview>, is_one_of_several: bool) -> Markup {
    let FileDiff { diff: lines, notes, may_lose_text } = change.diff(preview);
    html! {
        div.change {
            p.place {
                span { @if is_one_of_several { strong { (change.verb(preview)) } " " } code { (name(&change.path)) } }
                (line_counts(&lines))
            }
            @if !notes.is_empty() { p.note.warn[may_lose_text] { (untrusted(&notes.join(" "))) } }
            (diff(&lines))
        }
    }
}

fn command(view: &CallView<'_>, argument: &str) -> Markup {
    let (text, held) = (view.text(argument), view.held_parts(argument));
    // Only a command that was short enough to be split has marks, and only then do its lines need numbers.
    if held.is_empty() {
        return html! { div.change { div.command { (with_returns(text)) } } };
    }
    let mut next_start = 0;
    let lines = text.split('\n').zip(1..).map(|(line, number): (&str, usize)| {
        let (start, end) = (next_start, next_start + line.len());
        next_start = end + 1;
        let marks = held.iter().map(|part| part.start.max(start)..part.end.min(end)).filter(|mark| !mark.is_empty());
        (number, start..end, Vec::from_iter(marks))
    });
    // The numbers show where blank lines are, which could otherwise push a line out of sight. One that follows a
    // backslash stays, because the next command would look like more of the same one without it.
    let is_shown = |line: &Range<usize>| {
        !text.get(line.clone()).unwrap_or_default().trim_matches([' ', '\t']).is_empty()
            || text.get(..line.start).is_some_and(|before| before.ends_with("\\\n"))
    };
    let part = |start: usize, end: usize| untrusted(text.get(start..end).unwrap_or_default());
    html! {
        div.change {
            div.diff.script translate="no" {
                @for (number, line, marks) in lines.filter(|(_, line, _)| is_shown(line)) {
                    div.held[!marks.is_empty()] {
                        span.number { (number) }
                        span.sign { @if !marks.is_empty() { "!" } }
                        span.code {
                            @let ends = [line.start].into_iter().chain(marks.iter().map(|mark| mark.end));
                            @for (previous_end, mark) in ends.zip(&marks) { (part(previous_end, mark.start)) mark { (part(mark.start, mark.end)) } }
                            (part(marks.last().map_or(line.start, |mark| mark.end), line.end))
                        }
                    }
                }
            }
        }
    }
}

fn sql(view: &CallView<'_>, argument: &str) -> Markup {
    let is_grave = |it: &StatementOutline| {
        it.has_no_condition || matches!(it.kind, StatementKind::Delete | StatementKind::Drop | StatementKind::Truncate)
    };
    let mut statements = view.statements(argument);
    if let Some(statements) = &mut statements {
        statements.sort_by_key(|it| !is_grave(it));
    }
    html! {
        div.change {
            @if let Some(statements) = &statements {
                ul.statements {
                    @for it in statements.iter().take(MAX_STATEMENTS) {
                        li { span.chip.bad[is_grave(it)] { (it.kind.as_str().to_uppercase()) } " " (untrusted(&statement_phrase(it))) }
                    }
                    @if statements.len() > MAX_STATEMENTS { li { "And " (statements.len() - MAX_STATEMENTS) " more." } }
                }
            } @else {
                p.note.warn { "The gate cannot tell what this SQL does, so read all of it." }
            }
            div.command { (untrusted(view.text(argument))) }
        }
    }
}

/// Renders a record's fields that the call gives another value, and then the whole record.
fn record(view: &CallView<'_>, record: &Value) -> Markup {
    let is_money = |argument: &str| view.action.call.amounts.contains_key(argument);
    // An amount is rarely a new value for the record's field of that name: a refund does not set an order's amount.
    let arguments = view.arguments.iter().filter(|(argument, _)| !is_money(argument));
    let fields =
        arguments.filter_map(|(field, after)| Some((field, record.get(field).filter(|it| *it != after)?, after)));
    let changed = Vec::from_iter(fields);
    html! {
        @if !changed.is_empty() {
            table.compared {
                thead { tr { th scope="col" { "Field" } th scope="col" { "Before" } th scope="col" { "Asked for" } } }
                tbody {
                    @for (field, before, after) in &changed {
                        tr { th.name scope="row" { (name(field)) } td.minus { (json_value(before)) } td.plus { (json_value(after)) } }
                    }
                }
            }
        }
        details open[changed.is_empty() && record.to_string().len() < 200] {
            summary { "The record, as the gate found it" }
            (json_value(record))
        }
    }
}
