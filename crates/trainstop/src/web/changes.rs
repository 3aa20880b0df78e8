//! This module renders what a coding agent's step changed in its project, and what putting the project back would change.

use maud::{Markup, html};
use trainstop_core::{Action, Problem, Status};
use trainstop_engine::RestorePreview;
use trainstop_engine::view::ChangesView;

use super::text::untrusted;
use super::visitor::Visitor;
use super::words;

/// The most files that are shown before the rest are folded away. A file that holds later work is never folded away.
const MAX_UNFOLDED_FILES: usize = 12;

/// Renders the part of a card that shows a step's changes and offers to undo them. It is empty if there is no snapshot.
pub async fn section(visitor: &Visitor, action: &Action) -> Result<Markup, Problem> {
    // The other parts of the card stay usable if the snapshots are not.
    let steps = visitor.gate.steps();
    let preview = steps.preview(&visitor.caller, action.id()).await.ok().flatten();
    let changed = match ChangesView::of_restore(action) {
        Some(changes) => Some(changes),
        None => steps.changes_by(std::slice::from_ref(action)).await?.into_values().next(),
    };
    Ok(html! {
        @if let Some(changes) = &changed {
            section #changes {
                h2 { "What it changed" }
                @if action.call.is_restore() && action.status != Status::Completed { p.note.bad { "The project is only partly back." } }
                @if changes.is_empty() { p.dim { "It changed none of the project's files." } }
                (list(changes))
            }
        }
        @if let Some(preview) = preview {
            section #undo {
                h2 { "Undo" }
                (outlook(&preview, "this step"))
                @if preview.is_allowed && preview.changes.as_ref().is_ok_and(|changes| !changes.is_empty()) {
                    form.restoring method="post" action=(words::path_of(action)) {
                        (visitor.csrf_field())
                        button.stop name="do" value="undo" { "Put the project back" small { "This can be undone too" } }
                    }
                }
            }
        }
    })
}

/// Says what putting the project back as it was before `subject` would do.
pub fn outlook(preview: &RestorePreview, subject: &str) -> Markup {
    html! {
        @match &preview.changes {
            Err(problem) => p.note.warn { (words::message(&problem.detail)) },
            Ok(changes) => {
                @if changes.is_empty() {
                    p.dim { "There is no file to put back in " code { (untrusted(&changes.project)) } "." }
                } @else {
                    p { "Putting " code { (untrusted(&changes.project)) } " back as it was before " (subject) " makes these changes." }
                }
                (list(changes))
                @if !preview.is_allowed { p.note { "Only a reviewer of " (subject) " can undo it." } }
            }
        }
    }
}

pub fn list(changes: &ChangesView) -> Markup {
    let files = changes.files.iter().enumerate();
    let (shown, folded): (Vec<_>, Vec<_>) =
        files.partition(|(index, file)| *index < MAX_UNFOLDED_FILES || file.later_work);
    let unlisted = (changes.file_count + changes.ref_count).saturating_sub(changes.files.len() + changes.refs.len());
    let unlisted_notes = changes.note_count.saturating_sub(changes.notes.len());
    html! {
        @if !changes.is_empty() {
            ul.changes {
                @for (_, file) in shown { (row(&file.change, &file.path, file.later_work)) }
                @for moved in &changes.refs {
                    @let (change, name) = moved.in_words();
                    (row(change, &name, moved.later_work))
                }
            }
        }
        @if !folded.is_empty() {
            details { summary { (folded.len()) " more" } ul.changes { @for (_, file) in folded { (row(&file.change, &file.path, false)) } } }
        }
        @if unlisted > 0 { p.dim { "And " (unlisted) " more." } }
        @for note in &changes.notes { p.note.warn { code { (untrusted(&note.path)) } ": " (untrusted(&note.message)) } }
        @if unlisted_notes > 0 { p.note.warn { "There are " (unlisted_notes) " more such paths." } }
    }
}

fn row(change: &str, name: &str, is_later_work: bool) -> Markup {
    html! {
        li {
            span class=(change) { (change) }
            span { code { (untrusted(name)) } @if is_later_work { " " span.chip.warn { "Replaces later work" } } }
        }
    }
}
