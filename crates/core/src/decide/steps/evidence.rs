//! Stores and deletes a run's evidence, which the provenance check searches.
//!
//! A run has two lists. This file manages the list of tool results and approved values, which can vouch for an
//! argument. The `restrictions` module manages the list of secrets and private text.

use super::restrictions;
use crate::base::ids::RunId;
use crate::base::json::Json;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::origin::CanonicalValue;
use crate::state::evidence::{Evidence, EvidenceContent, LabelledFields};
use crate::state::evidence_log::{EvidenceLog, MAX_EVIDENCE_BYTES, MAX_EVIDENCE_ROWS, is_fresh};
use crate::state::record_key;

/// The number of expired rows that one command may delete from each of a run's two lists.
const MAX_EXPIRED_ROWS: usize = 256;

/// Adds a call's result or error to the run's evidence. The result of a rollback is skipped, because the agent never
/// sees it.
pub fn add_result(
    draft: &mut Draft<'_>,
    action: &Action,
    LabelledFields { upstream, fields, restriction }: LabelledFields,
) -> DecideResult<()> {
    if action.call.undoes.is_some() {
        return Ok(());
    }
    if !restriction.is_empty() {
        let run = &action.call.run.id;
        update_log(draft, run, |draft, log| {
            log.note_addition(draft.now);
            restrictions::add(draft, run, log, restriction)
        })?;
    }
    let text_bytes = action.output.as_ref().map(Json::as_str).or(action.detail.as_deref()).map_or(0, str::len);
    if !draft.policy.uses_provenance() || text_bytes == 0 {
        return Ok(());
    }
    // The checks would not have let this call run, so its result counts as free text and vouches for nothing.
    let fields = if action.ran_despite_checks() { Vec::new() } else { fields };
    let bytes =
        text_bytes + fields.iter().map(|field| field.identity.estimated_bytes() + field.path.len()).sum::<usize>();
    append(draft, action, bytes, EvidenceContent::Result { upstream, fields })
}

/// Adds the traced values of an approved action to the run's evidence. From now on they count as the user's own for
/// this tool and for reads, so a reviewer has to approve each value only once.
pub fn add_approved_values(draft: &mut Draft<'_>, action: &Action) -> DecideResult<()> {
    // A reviewer who lets `user.name` through has not judged it as a link, so it vouches for nothing.
    let judged = action.sightings.iter().filter(|origin| !origin.is_doubtful);
    let values = Vec::from_iter(judged.map(|origin| origin.identity.clone()));
    if values.is_empty() {
        return Ok(());
    }
    append(draft, action, values.iter().map(CanonicalValue::estimated_bytes).sum(), EvidenceContent::Approval(values))
}

/// Deletes some of a standing run's expired evidence. This only frees space, because the checks ignore expired rows
/// anyway.
pub fn delete_expired(draft: &mut Draft<'_>, run: &RunId) -> DecideResult<()> {
    update_log(draft, run, |draft, log| {
        for number in log.kept.clone().take(MAX_EXPIRED_ROWS) {
            if draft.get(&record_key::evidence(run, number))?.is_some_and(|oldest| is_fresh(oldest.at, draft.now)) {
                break;
            }
            delete_oldest(draft, run, log)?;
        }
        restrictions::delete_expired(draft, run, log, MAX_EXPIRED_ROWS)
    })
}

/// Resets a run's evidence, so that nothing it has read vouches for a value or restricts it any more. Every node then
/// rebuilds its index of the run. Restrictions that are not deleted here are deleted later, like expired ones.
pub fn forget_all(draft: &mut Draft<'_>, run: &RunId) -> DecideResult<()> {
    update_log(draft, run, |draft, log| {
        delete_all_rows(draft, run, log);
        log.forget_restrictions();
        restrictions::delete_expired(draft, run, log, MAX_EXPIRED_ROWS)
    })
}

/// Appends a row to the run's evidence, and deletes the oldest rows while the list is over its limits.
fn append(draft: &mut Draft<'_>, action: &Action, bytes: usize, found: EvidenceContent) -> DecideResult<()> {
    let run = &action.call.run.id;
    let has_fields = matches!(&found, EvidenceContent::Result { fields, .. } if !fields.is_empty());
    let taints_before = if has_fields { draft.get_or_default(&record_key::taint_count())? } else { 0 };
    let evidence = Evidence { at: draft.now, action: action.id(), bytes, taints_before, found };
    update_log(draft, run, |draft, log| {
        draft.put_parsed(record_key::evidence(run, log.kept.end), evidence)?;
        log.kept.end += 1;
        log.bytes += bytes;
        log.note_addition(draft.now);
        let rows = |log: &EvidenceLog| log.kept.end - log.kept.start;
        while rows(log) > MAX_EVIDENCE_ROWS || log.bytes > MAX_EVIDENCE_BYTES && rows(log) > 1 {
            delete_oldest(draft, run, log)?;
        }
        Ok(())
    })
}

/// Runs `change` on the counters that describe the run's evidence, and stores them if they changed. A standing run's
/// expiry times are repaired first if they are missing or the clock has stepped back.
fn update_log(
    draft: &mut Draft<'_>,
    run: &RunId,
    change: impl FnOnce(&mut Draft<'_>, &mut EvidenceLog) -> DecideResult<()>,
) -> DecideResult<()> {
    let mut state = draft.get_or_default(&record_key::run_state(run))?;
    let before = state.evidence.clone();
    let log = &mut state.evidence;
    if RunId::is_standing(run.as_str()) && log.needs_redating(draft.now) {
        if log.expiries.is_some() {
            // The clock has stepped back, so the age of these rows is no longer known.
            delete_all_rows(draft, run, log);
        }
        log.redate(draft.now);
        draft.update(record_key::standing_runs(), |runs| {
            if !runs.contains(run) {
                runs.push(run.clone());
            }
        })?;
    }
    change(draft, log)?;
    if state.evidence != before {
        draft.put_parsed(record_key::run_state(run), state)?;
    }
    Ok(())
}

fn delete_oldest(draft: &mut Draft<'_>, run: &RunId, log: &mut EvidenceLog) -> DecideResult<()> {
    let oldest = record_key::evidence(run, log.kept.start);
    log.bytes = log.bytes.saturating_sub(draft.get(&oldest)?.map_or(0, |evidence| evidence.bytes));
    draft.delete(oldest);
    log.kept.start += 1;
    Ok(())
}

/// Deletes all of the run's results and approved values without loading them. There are at most [`MAX_EVIDENCE_ROWS`]
/// of them.
fn delete_all_rows(draft: &mut Draft<'_>, run: &RunId, log: &mut EvidenceLog) {
    for number in log.kept.clone() {
        draft.delete(record_key::evidence(run, number));
    }
    log.kept.start = log.kept.end;
    log.bytes = 0;
}
