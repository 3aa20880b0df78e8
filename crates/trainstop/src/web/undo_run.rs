//! This module renders the page that says what undoing a run would do, and handles that page's form. The page never
//! updates by itself, because the form undoes exactly what the person was shown.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use trainstop_core::access::reviewers::may_undo;
use trainstop_core::calls::restore::is_undone_by_restoring;
use trainstop_core::{Action, ActionId, Problem};
use trainstop_engine::view::ChangesView;
use trainstop_engine::{DecisionAccess, Filter, RestorePreview, RunRollback};
use trainstop_store::{Scan, now};

use super::step_up::StepUpMethods;
use super::text::untrusted;
use super::visitor::{PageResult, SignedInForm, Visitor};
use super::{changes, layout, row, timeline, words};
use crate::door::request::{PathParameter, invalid};
use crate::text::encode_path_segment;

/// The most pages of the store that are read. Each has up to 100 side effects, found among up to 1,000 calls.
const MAX_PAGES: usize = 10;

pub async fn page(PathParameter(run): PathParameter, visitor: Visitor) -> PageResult {
    let (effects, is_whole) = side_effects(&visitor, &run).await?;
    // The rest of the page stays usable if the snapshots are not.
    let previews = visitor.gate.steps().preview_run(&visitor.caller, &run).await.unwrap_or_default();
    let is_in_snapshot = |action: &&Action| {
        previews.iter().any(|preview| {
            let first = effects.iter().find(|first| first.id() == preview.step);
            first
                .zip(preview.changes.as_ref().ok())
                .is_some_and(|(first, it)| is_undone_by_restoring(action, first, &it.project))
        })
    };
    let (undoable, lasting): (Vec<&Action>, Vec<_>) =
        effects.iter().filter(|action| !is_in_snapshot(action)).partition(|action| can_be_undone_by(&visitor, action));
    let is_offered = !undoable.is_empty() || previews.iter().any(|preview| preview.is_allowed);
    let run_path = format!("/runs/{}", encode_path_segment(&run));
    let list = |actions: &[&Action]| html! { ul.rows { @for action in actions { li { (row::row(&visitor, action, true)) } } } };
    let main = html! {
        h1 { "Undo this run" }
        p.print { code { (untrusted(&run)) } }
        div.narrow.undoing {
            @if !is_whole {
                p.note.warn { "The run is too long for this page, which has only its latest changes. " code { "trainstop rollback --run" } " undoes all of it." }
            }
            @for preview in &previews { div.restoring { (changes::outlook(preview, "this run")) } }
            @if is_offered {
                form #undo-form .panel.settling method="post" action=(run_path) data-decision {
                    (visitor.csrf_field())
                    input type="hidden" name="shown" value=(write_changes(&effects, &previews));
                    p {
                        @if !undoable.is_empty() { strong { (undoable.len()) " can be undone" } ", newest first. " }
                        @if !lasting.is_empty() { strong { (lasting.len()) " cannot." } " " }
                        "Only the changes on this page are put back. It goes on if you leave."
                    }
                    @if needs_strong_auth(&visitor, &undoable)? {
                        @let methods = StepUpMethods::of(&visitor, &format!("{run_path}/undo"))?;
                        (methods.fields(&visitor, false))
                        @if methods.has_codes { p.aside { "One code undoes one critical change. If there are more, come back with the next code." } }
                    }
                    div.buttons { button.stop { "Undo all that can be undone" } }
                }
            } @else {
                p.empty { "There is nothing in this run that you can undo." }
            }
            @if !undoable.is_empty() { section #undoable { h2 { "To be undone" } (list(&undoable)) } }
            @if !lasting.is_empty() { section #lasting { h2 { "These cannot be undone now" } (list(&lasting)) } }
            a.more href=(run_path) { "Back to the run" }
        }
    };
    layout::page(&visitor, "Undo this run", main)
}

pub async fn submit(PathParameter(run): PathParameter, SignedInForm(visitor, fields): SignedInForm) -> PageResult {
    let shown = fields.get("shown").and_then(read_changes);
    let shown =
        shown.ok_or_else(|| invalid("The form did not say what to undo, so nothing was done. Reload the run."))?;
    let report = visitor.gate.rollbacks().roll_back_shown(&visitor.caller, &run, shown, fields.get("totp")).await?;
    timeline::render(&visitor, &run, rollback_report(&report)).await
}

/// Returns whether the action is reversible, is still within its time for that, and is the visitor's to undo.
pub fn can_be_undone_by(visitor: &Visitor, action: &Action) -> bool {
    action.is_undoable_at(now()) && may_undo(&visitor.gate.policy(), &visitor.member, &action.call)
}

/// Returns the run's side effects, newest first, and whether those are all of them.
async fn side_effects(visitor: &Visitor, run: &str) -> Result<(Vec<Action>, bool), Problem> {
    let (mut effects, mut cursor) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let scan = Scan { run: Some(run), cursor, ..Scan::default() };
        let filter = Filter { scan, only: Some(Action::may_have_lasting_effect), ..Filter::default() };
        let page = visitor.gate.actions(&visitor.caller, filter).await?;
        effects.extend(page.actions.into_iter().map(|action| Action { output: None, ..action }));
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    Ok((effects, cursor.is_none()))
}

/// Tries the newest rollback of each tool against the rules, without committing it.
fn needs_strong_auth(visitor: &Visitor, undoable: &[&Action]) -> Result<bool, Problem> {
    let mut tools = BTreeSet::new();
    for action in undoable.iter().filter(|action| tools.insert(&action.call.tool)) {
        let decisions = visitor.gate.review_queries().available_decisions(&visitor.caller, action)?;
        if decisions.roll_back == Some(DecisionAccess::NeedsStrongAuth) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Encodes the side effects on the page for the undo form, so that only what the reviewer saw is undone. Each is
/// written as `ID`, or as `ID:ROLLBACK` if a rollback has already been tried. Each project follows, as `FIRST:LATEST` of
/// the run's steps in it.
fn write_changes(actions: &[Action], previews: &[RestorePreview]) -> String {
    let write = |action: &Action| match action.undo.as_ref().and_then(|undo| undo.by) {
        Some(rollback) => format!("{}:{rollback}", action.id()),
        None => action.id().to_string(),
    };
    let projects = previews.iter().map(|preview| format!("{}:{}", preview.step, preview.latest));
    Vec::from_iter(actions.iter().filter(|action| action.may_have_lasting_effect()).map(write).chain(projects))
        .join(" ")
}

fn read_changes(text: &str) -> Option<BTreeMap<ActionId, Option<ActionId>>> {
    let read = |change: &str| match change.split_once(':') {
        Some((id, rollback)) => Some((id.parse().ok()?, Some(rollback.parse().ok()?))),
        None => Some((change.parse().ok()?, None)),
    };
    text.split(' ').map(read).collect()
}

fn rollback_report(RunRollback { steps, unseen }: &RunRollback) -> Markup {
    let left = Vec::from_iter(steps.iter().filter(|step| !step.is_undone()));
    html! {
        div role="status" {
            p.note { (steps.len() - left.len()) " of " (steps.len() + unseen) " changes were undone." @if *unseen > 0 { " " (unseen) " are not yours to see." } }
            @for restore in steps.iter().filter_map(|step| step.rollback.as_ref().ok()).map(|answer| &answer.action) {
                @if let Some(changed) = ChangesView::of_restore(restore) {
                    div.panel.restored {
                        p { "This is what changed in " code { (untrusted(&changed.project)) } ". " a href={ (words::path_of(restore)) "#undo" } { "Take it back…" } }
                        (changes::list(&changed))
                    }
                }
            }
            @for step in left {
                p.note.warn {
                    "Not undone: " a href=(words::path_of(&step.original)) { (words::heading(&step.original, 80)) } ". "
                    @match &step.rollback { Ok(answer) => (words::outcome(&answer.action)), Err(problem) => (words::message(&problem.detail)) }
                }
            }
        }
    }
}
