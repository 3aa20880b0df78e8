//! Stores and ends remembered approvals. The `recall` module applies them to new calls.

use crate::access::remembered::lapse_of;
use crate::access::roles::serves_tenant;
use crate::base::ids::{ActionId, RunId};
use crate::base::problem::ProblemKind;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::approval::Vote;
use crate::model::call::Call;
use crate::model::caller::{AuthMethod, SignedInPerson};
use crate::model::event::EventKind;
use crate::model::remembered::{Cover, RememberEnd, RememberScope, RememberTerm, remembered_id};
use crate::state::record_key;
use crate::state::remembered::{BLOCK_SIZE, Premise, RememberedApproval, RememberedSlot};

const DAY: u32 = 24 * 60 * 60;
/// The number of approvals that a gate remembers at one time.
const MAX_REMEMBERED: u64 = 1_000_000;
/// The number of approvals that may be remembered for one run. Closing the run ends them all in one commit.
const MAX_PER_RUN: usize = 1000;
/// The number of empty blocks that one command may drop from the start of the index.
const MAX_SKIPPED_BLOCKS: usize = 16;

/// Refuses to remember one more approval if the gate, or the call's run, has as many as it may have.
pub fn require_room(draft: &Draft<'_>, call: &Call, term: RememberTerm) -> DecideResult<()> {
    let is_run_full = term == RememberTerm::Run
        && draft.get_or_default(&record_key::remembered_in_run(&call.run.id))?.len() >= MAX_PER_RUN;
    if is_run_full || draft.get_or_default(&record_key::remembered_index())?.count >= MAX_REMEMBERED {
        let detail = format!(
            "The gate remembers at most {MAX_REMEMBERED} approvals, and {MAX_PER_RUN} for one run. \
             Approve the call just this once, or end some."
        );
        return Err(ProblemKind::TooManyRequests.because(detail).into());
    }
    Ok(())
}

/// Remembers what the action offers, if the vote that approved it asks for that.
pub fn remember(draft: &mut Draft<'_>, action: &Action, vote: &Vote) -> DecideResult<()> {
    let offer = action.approval.as_ref().and_then(|approval| approval.remember.as_ref());
    let (Some(offer), Some(term)) = (offer, vote.remember) else { return Ok(()) };
    let Some(days) = offer.days_of(term) else { return Ok(()) };
    // An action is approved a second time if its first approval was voided.
    end_made_by(draft, action.id(), RememberEnd::Replaced, None)?;
    let scope = RememberScope::of(&action.call, term);
    for cover in &offer.covers {
        take_from_earlier(draft, &scope, cover)?;
        let digest = cover.digest();
        for scope in cover.scopes(&scope) {
            draft.put(record_key::cover(&scope, digest), &action.id());
        }
    }
    let epoch = draft.epoch()?;
    let remembered = RememberedApproval {
        action: action.id(),
        number: draft.get_or_default(&record_key::remembered_index())?.next_number,
        scope,
        covers: offer.covers.clone(),
        by: vote.by.clone(),
        stamp: vote.stamp.unwrap_or_else(|| epoch.stamp(&vote.by, AuthMethod::SignIn)),
        premises: premises_of(draft, &action.call, vote),
        made_at: draft.now,
        expires_at: draft.now.plus_seconds(days * DAY),
        clock_set_back_ms: epoch.clock_set_back_ms,
        uses: 0,
    };
    store(draft, &remembered)?;
    let event = EventKind::Remembered {
        remembered: remembered_id(action.id()),
        by: remembered.by,
        term,
        expires_at: remembered.expires_at.to_string(),
    };
    draft.log_about(action, event);
    Ok(())
}

/// Ends each remembered approval that covers any part of a call that `by` has rejected.
pub fn end_covering(draft: &mut Draft<'_>, rejected: &Action, by: &str) -> DecideResult<()> {
    for term in RememberTerm::ALL {
        let scope = RememberScope::of(&rejected.call, *term);
        for cover in rejected.approval.iter().flat_map(|approval| &approval.covers) {
            if let Some(action) = draft.get(&record_key::cover(&scope, *cover))? {
                end_made_by(draft, action, RememberEnd::Rejected, Some(by))?;
            }
        }
    }
    Ok(())
}

/// Ends the approvals that are remembered for this run alone.
pub fn end_with_run(draft: &mut Draft<'_>, run: &RunId, by: &str) -> DecideResult<()> {
    for action in draft.get_or_default(&record_key::remembered_in_run(run))? {
        end_made_by(draft, action, RememberEnd::RunClosed, Some(by))?;
    }
    Ok(())
}

/// Ends the remembered approval that came from this action, if there is one. If it had lapsed already, the event gives
/// the cause of that instead of `cause`.
pub fn end_made_by(draft: &mut Draft<'_>, action: ActionId, cause: RememberEnd, by: Option<&str>) -> DecideResult<()> {
    let Some(remembered) = draft.get(&record_key::remembered(action))? else { return Ok(()) };
    let lapse = lapse_of(&remembered, draft.policy, draft, draft.now)?;
    delete(draft, &remembered)?;
    draft.log(EventKind::RememberedEnded {
        remembered: remembered_id(action),
        tool: remembered.scope.tool,
        cause: lapse.unwrap_or(cause),
        by: by.filter(|_| lapse.is_none()).map(str::to_owned),
    });
    Ok(())
}

/// Deletes the premises for which `is_lost` is true. Every approval that rests on one of them lapses at once.
pub fn drop_premises(draft: &mut Draft<'_>, is_lost: impl Fn(&Premise) -> bool) -> DecideResult<()> {
    let (lost, kept): (Vec<_>, Vec<_>) = draft.get_or_default(&record_key::premises())?.into_iter().partition(is_lost);
    if lost.is_empty() {
        return Ok(());
    }
    for premise in &lost {
        draft.delete(record_key::premise(premise));
    }
    draft.put(record_key::premises(), &kept);
    draft.update(record_key::remembered_index(), |index| index.lost_premises += lost.len() as u64)
}

fn premises_of(draft: &Draft<'_>, call: &Call, vote: &Vote) -> Vec<Premise> {
    // A reviewer who serves every tenant gets one premise, so that the number of premises does not grow with tenants.
    let serves_all = serves_tenant(draft.policy, &SignedInPerson::with_claims(&vote.by, &vote.claims), None);
    vec![
        Premise::Tool { name: call.tool.clone(), digest: call.policy.unwrap_or_default() },
        Premise::Agent { name: call.run.agent.clone(), environment: call.environment.clone() },
        Premise::Reviewer {
            name: vote.by.clone(),
            claims: vote.claims.clone(),
            role: call.reviewer_role.clone().unwrap_or_default(),
            tenant: call.run.tenant.clone().filter(|_| !serves_all),
        },
        Premise::NotRestored,
    ]
}

/// Removes a cover from the approval that has it now, if any, so that each cover belongs to exactly one approval.
fn take_from_earlier(draft: &mut Draft<'_>, scope: &RememberScope, cover: &Cover) -> DecideResult<()> {
    let Some(action) = draft.get(&record_key::cover(scope, cover.digest()))? else { return Ok(()) };
    let Some(mut earlier) = draft.get(&record_key::remembered(action))? else { return Ok(()) };
    earlier.covers.retain(|other| other != cover);
    if earlier.covers.is_empty() {
        return end_made_by(draft, action, RememberEnd::Replaced, None);
    }
    draft.put(record_key::remembered(action), &earlier);
    Ok(())
}

/// Stores a new approval, its premises and its place in the index.
fn store(draft: &mut Draft<'_>, remembered: &RememberedApproval) -> DecideResult<()> {
    let RememberedApproval { action, number, expires_at, ref scope, .. } = *remembered;
    draft.put(record_key::remembered(action), remembered);
    for premise in &remembered.premises {
        if draft.get(&record_key::premise(premise))?.is_none() {
            draft.put(record_key::premise(premise), &number);
            draft.update(record_key::premises(), |premises| premises.push(premise.clone()))?;
        }
    }
    if let Some(run) = &scope.run {
        draft.update(record_key::remembered_in_run(run), |actions| actions.push(action))?;
    }
    let slot = RememberedSlot { number, action, tool: scope.tool.clone(), tenant: scope.tenant.clone(), expires_at };
    draft.update(record_key::remembered_block(number / BLOCK_SIZE), |block| block.push(slot))?;
    draft.update(record_key::remembered_index(), |index| {
        if index.count == 0 {
            index.first_block = number / BLOCK_SIZE;
        }
        index.next_number = number + 1;
        index.count += 1;
    })
}

/// Deletes an approval, the values that it covers and its place in the index.
fn delete(draft: &mut Draft<'_>, remembered: &RememberedApproval) -> DecideResult<()> {
    let RememberedApproval { action, number, ref scope, .. } = *remembered;
    draft.delete(record_key::remembered(action));
    for cover in &remembered.covers {
        let digest = cover.digest();
        for scope in cover.scopes(scope) {
            draft.delete(record_key::cover(&scope, digest));
        }
    }
    if let Some(run) = &scope.run {
        draft.update(record_key::remembered_in_run(run), |actions| actions.retain(|other| *other != action))?;
    }
    let block = record_key::remembered_block(number / BLOCK_SIZE);
    draft.update(block, |block| block.retain(|slot| slot.number != number))?;
    let mut index = draft.get_or_default(&record_key::remembered_index())?;
    index.count = index.count.saturating_sub(1);
    for block in index.blocks().take(MAX_SKIPPED_BLOCKS) {
        if draft.get(&record_key::remembered_block(block))?.is_some() {
            break;
        }
        index.first_block = block + 1;
    }
    draft.put(record_key::remembered_index(), &index);
    Ok(())
}
