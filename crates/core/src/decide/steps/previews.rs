//! Gives an action its preview when it begins to wait for a reviewer, and compares the target with that preview just
//! before the action is dispatched.

use super::stateful_checks::{MAX_READ_ATTEMPTS, target_of};
use crate::calls::checked::CheckedCall;
use crate::calls::gate_reads::ReadsNeeded;
use crate::calls::preview::FoundTarget;
use crate::checks::halt;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::status::Reason;
use crate::state::halts::is_tool_halted;

const TARGET_CHANGED: &str = "What it would change is no longer as it was when approval was requested. \
                              Look at it again, and propose a new action if one is still needed.";

/// The result of comparing an approved action's target with its preview.
pub enum TargetComparison {
    /// The target is as it was, or the action was approved with nothing that could be compared.
    Unchanged,
    /// The target must be read first.
    NeedsReads(ReadsNeeded),
    /// The action must be blocked, with this reason and message.
    Blocked(Reason, &'static str),
    /// The gate cannot tell at present. The action keeps its approval, and the text says why it was not sent.
    Undecided(&'static str),
}

/// Stores the preview in an action that is about to wait for a reviewer, or returns the order for its read.
///
/// A preview never denies a call. If the resource keeps changing, the latest read is shown, because the dispatch will
/// notice if that read was out of date.
pub fn attach(draft: &Draft<'_>, checked: &CheckedCall, action: &mut Action) -> DecideResult<Option<ReadsNeeded>> {
    if checked.tool.as_ref().is_none_or(|tool| tool.preview.is_none()) {
        return Ok(None);
    }
    let version = target_of(draft, &checked.call)?.version;
    let found = match &checked.preview_reading {
        _ if is_read_halted(draft, checked)? => FoundTarget::unknown("The tool that would read it is halted."),
        Some(reading) if reading.version == version || reading.attempts >= MAX_READ_ATTEMPTS => reading.found.clone(),
        Some(_) | None => return Ok(Some(ReadsNeeded::of_preview(version))),
    };
    action.preview = Some(found.preview);
    action.preview_digest = found.digest;
    Ok(None)
}

/// Adds the preview's read to the reads that an approved action's checks need, so that they are all made together.
pub fn add_to_order(
    draft: &Draft<'_>,
    checked: &CheckedCall,
    action: &Action,
    order: ReadsNeeded,
) -> DecideResult<ReadsNeeded> {
    Ok(ReadsNeeded { preview: action.preview_digest.is_some() && !is_read_halted(draft, checked)?, ..order })
}

/// Compares the target of an approved action with what the gate found there when approval was requested.
pub fn compare(draft: &Draft<'_>, checked: &CheckedCall, action: &Action) -> DecideResult<TargetComparison> {
    const BUSY: &str = "Another action is changing the same resource, or may have, so the gate did not send it.";
    const UNREAD: &str = "The gate could not read again what the call would change, so it did not send it.";
    let Some(approved) = action.preview_digest else { return Ok(TargetComparison::Unchanged) };
    if is_read_halted(draft, checked)? {
        return Ok(TargetComparison::Blocked(Reason::Halted, halt::MESSAGE));
    }
    let target = target_of(draft, &checked.call)?;
    Ok(match &checked.preview_reading {
        _ if target.is_busy() => TargetComparison::Undecided(BUSY),
        Some(reading) if reading.version == target.version => match reading.found.digest {
            Some(found) if found == approved => TargetComparison::Unchanged,
            Some(_) => TargetComparison::Blocked(Reason::TargetChanged, TARGET_CHANGED),
            None => TargetComparison::Undecided(UNREAD),
        },
        Some(reading) if reading.attempts >= MAX_READ_ATTEMPTS => TargetComparison::Undecided(BUSY),
        Some(_) | None => TargetComparison::NeedsReads(ReadsNeeded::of_preview(target.version)),
    })
}

fn is_read_halted(draft: &Draft<'_>, checked: &CheckedCall) -> DecideResult<bool> {
    let Some(preview) = checked.tool.as_ref().and_then(|tool| tool.preview_read()) else { return Ok(false) };
    Ok(is_tool_halted(&checked.call.run, &preview.read.tool, draft)?)
}
