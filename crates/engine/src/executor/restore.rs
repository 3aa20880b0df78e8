//! Puts a project back as it was in a snapshot, or says what doing so would change.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::json;
use trainstop_core::Outcome;
use trainstop_core::calls::restore::RestoreArguments;
use trainstop_core::model::tool_result::result_from_data;
use trainstop_snapshot::{KeptStep, RestoreNote, RestoreReport, SnapshotError, SnapshotId, SnapshotStore};

use super::Requester;
use super::outbound_call::{OutboundCall, SendResult};
use crate::view::ChangesView;

/// Restores the snapshot that the call names. The result is an error if any path could not be put back.
pub(super) async fn run(outbound: &OutboundCall<'_>) -> SendResult {
    let not_done = |why: &str| Outcome::NotSent(format!("The project was not put back, because {why}."));
    let (call, arguments) = (outbound.call, outbound.call.arguments.parse::<RestoreArguments>().ok());
    let store = outbound.requester.and_then(Requester::snapshots).cloned();
    let found = store.zip(arguments).and_then(|(store, arguments)| {
        let mut steps = store.step(call.undoes?).into_iter().chain(store.interims());
        let step = steps.find(|step| {
            Some(step.recorded_action()) == call.undoes && step.before.to_string() == arguments.snapshot
        })?;
        Some((store, step, arguments.whole_run))
    });
    let (store, step, is_whole_run) = found.ok_or_else(|| not_done(&SnapshotError::Missing.to_string()))?;
    outbound.deadline()?;

    // There is no timeout, since a restore that was stopped halfway would be worse than a late one.
    let id = call.id;
    let restore = move || {
        let undone = steps_undone(&store, &step, is_whole_run);
        store.restore(&step, id).map(|report| (view_of(&store, &undone, &report), report))
    };
    match tokio::task::spawn_blocking(restore).await {
        Ok(Ok((view, report))) => Ok(result_from_data(json!(view), report.notes.iter().any(RestoreNote::is_failure))),
        Ok(Err(error)) => Err(not_done(&error.to_string())),
        Err(_) => Err(Outcome::Unknown("The gate failed while it was putting the project back.".to_owned())),
    }
}

/// Returns what restoring the snapshot from before `step` would change now. This blocks.
pub(crate) fn preview(
    store: &SnapshotStore,
    step: &KeptStep,
    is_whole_run: bool,
) -> Result<ChangesView, SnapshotError> {
    Ok(view_of(store, &steps_undone(store, step, is_whole_run), &store.preview(step)?))
}

/// Returns the snapshots before and after each step that the person means to undo. If a step's end was not seen, the
/// next step's start stands in for it.
fn steps_undone(store: &SnapshotStore, first: &KeptStep, is_whole_run: bool) -> Vec<(SnapshotId, Option<SnapshotId>)> {
    if first.during.is_some() {
        return vec![(first.before, first.after)];
    }
    let steps = store.steps();
    let starts_of_next = steps.iter().skip(1).map(|next| Some(next.before)).chain([None]);
    let is_undone = |step: &KeptStep| step.action == first.action || is_whole_run && step.run == first.run;
    let undone = steps.iter().zip(starts_of_next).filter(|(step, _)| is_undone(step));
    undone.map(|(step, next)| (step.before, step.after.or(next))).collect()
}

/// Describes a restore. Whatever changed between the undone steps, or after the last, is marked as later work.
fn view_of(store: &SnapshotStore, undone: &[(SnapshotId, Option<SnapshotId>)], report: &RestoreReport) -> ChangesView {
    let starts_of_next = undone.iter().skip(1).map(|(before, _)| *before).chain([report.replaced]);
    let gaps = undone
        .iter()
        .zip(starts_of_next)
        .filter_map(|((_, after), next)| Some((after.filter(|it| *it != next)?, next)));
    let mut later = HashSet::<PathBuf>::new();
    for changes in gaps.filter_map(|(from, to)| store.changes(from, to).ok()) {
        later.extend(changes.files.into_iter().map(|file| file.path));
        later.extend(changes.refs.iter().map(|moved| moved.git_folder.join(&moved.name)));
    }
    // Git rewrites its index even when it only reads, so a change to that file says nothing.
    let is_later = |path: &Path| later.contains(path) && !path.ends_with(".git/index");
    ChangesView::new(store.project(), &report.changes, &report.notes, &is_later)
}
