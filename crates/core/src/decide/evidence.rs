//! Stores what a run has seen and what a reviewer has vouched for, and remembers what was written unvouched.

use super::draft::{Draft, Step};
use crate::action::Action;
use crate::json::Json;
use crate::provenance::{Evidence, Found, Harvest, Identity, Restriction, Shelf, Source, Taint};
use crate::provenance::{MAX_EVIDENCE_BYTES, MAX_EVIDENCE_ROWS, MAX_RESTRICTION_BYTES};
use crate::records;

/// Takes in a result, or an error. A rollback's is never shown to the agent, and so is not its evidence.
pub(super) fn take_in(
    draft: &mut Draft<'_>,
    action: &Action,
    Harvest { upstream, fields, restriction }: Harvest,
) -> Step<()> {
    if action.call.undoes.is_some() {
        return Ok(());
    }
    if !restriction.is_empty() {
        restrict(draft, action, restriction)?;
    }
    let text_bytes = action.output.as_ref().map(Json::as_str).or(action.detail.as_deref()).map_or(0, str::len);
    if !draft.policy.traces() || text_bytes == 0 {
        return Ok(());
    }
    let bytes = text_bytes + fields.iter().map(|field| field.identity.bytes() + field.path.len()).sum::<usize>();
    append(draft, action, bytes, Found::Result { upstream, fields })
}

/// A value is approved once: from now on it counts as the user's.
pub(super) fn after_approval(draft: &mut Draft<'_>, action: &Action) -> Step<()> {
    let values = Vec::from_iter(action.sightings.iter().map(|sighting| sighting.identity.clone()));
    if values.is_empty() {
        return Ok(());
    }
    append(draft, action, values.iter().map(Identity::bytes).sum(), Found::Approval(values))
}

/// It is committed with the permit, so it is there before the value can be read back.
pub(super) fn taint(draft: &mut Draft<'_>, action: &Action, upstream: &str, taints: &[(Identity, Source)]) -> Step<()> {
    for (identity, source) in taints {
        let key = records::taint(upstream, identity);
        if draft.get(&key)?.is_none() {
            draft.put(key, &Taint { source: *source, at: draft.now, action: action.id() });
        }
    }
    Ok(())
}

fn append(draft: &mut Draft<'_>, action: &Action, bytes: usize, found: Found) -> Step<()> {
    let run = &action.call.run.id;
    let mut state = draft.get_or_default(&records::run_state(run))?;
    let Shelf { kept, bytes: total, .. } = &mut state.evidence;
    draft.put(records::evidence(run, kept.end), &Evidence { at: draft.now, action: action.id(), bytes, found });
    (kept.end, *total) = (kept.end + 1, *total + bytes);
    while kept.end - kept.start > MAX_EVIDENCE_ROWS || *total > MAX_EVIDENCE_BYTES && kept.end - kept.start > 1 {
        let oldest = records::evidence(run, kept.start);
        *total = total.saturating_sub(draft.get(&oldest)?.map_or(0, |evidence| evidence.bytes));
        draft.delete(oldest);
        kept.start += 1;
    }
    draft.put(records::run_state(run), &state);
    Ok(())
}

/// What no longer fits is counted all the same, and the check then takes any text for it.
fn restrict(draft: &mut Draft<'_>, action: &Action, mut restriction: Restriction) -> Step<()> {
    let run = &action.call.run.id;
    let known = records::known_restriction(run, restriction.digest());
    if draft.get(&known)?.is_some() {
        return Ok(());
    }
    let mut state = draft.get_or_default(&records::run_state(run))?;
    let shelf = &mut state.evidence;
    shelf.secret_bytes = shelf.secret_bytes.saturating_add(restriction.secret_bytes());
    shelf.private_bytes = shelf.private_bytes.saturating_add(restriction.private_bytes());
    restriction.secrets.retain(|_| shelf.secret_bytes <= MAX_RESTRICTION_BYTES);
    if shelf.private_bytes > MAX_RESTRICTION_BYTES {
        restriction = Restriction { secrets: restriction.secrets, ..Restriction::default() };
    }
    if !restriction.is_empty() {
        draft.put(known, &shelf.restrictions);
        draft.put(records::restriction(run, shelf.restrictions), &restriction);
        shelf.restrictions += 1;
    }
    draft.put(records::run_state(run), &state);
    Ok(())
}
