//! Begins and ends halts. A halt makes the gate stricter, so any reviewer may begin one, with no strong authentication.

use crate::access::halts::{halts_visible_to, may_end_halt, may_halt};
use crate::access::roles::{own_tenants, serves_tenant};
use crate::base::ids::validate_name;
use crate::base::problem::ProblemKind;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::reviewer::{require_reason, require_unrevoked};
use crate::model::caller::SignedInPerson;
use crate::model::event::EventKind;
use crate::state::halts::{Halt, HaltTarget};
use crate::state::record_key;
use crate::state::selector::find_run_by_id;

/// The limit is for each person, so that nobody can use up another person's halts before an emergency.
const MAX_PER_PERSON: usize = 50;

/// Puts a halt in force, within the person's tenants. If the same calls are halted already, the reply is that halt.
pub fn begin(
    draft: &mut Draft<'_>,
    id: String,
    person: &SignedInPerson,
    target: HaltTarget,
    reason: String,
) -> DecideResult<Reply> {
    require_unrevoked(draft, person)?;
    if !may_halt(draft.policy, person) {
        return Err(ProblemKind::Forbidden.because("Only a reviewer or an admin may halt.").into());
    }
    require_reason(&reason)?;
    let tenants = tenants_to_halt(draft, person, &target)?;
    let mut halts = draft.get_or_default(&record_key::halts())?;
    if let Some(same) = halts.iter().find(|halt| halt.target == target && halt.tenants == tenants) {
        return Ok(Reply::Halt(same.clone()));
    }
    if halts.iter().filter(|halt| halt.by == person.name).count() >= MAX_PER_PERSON && target != HaltTarget::All {
        let detail = format!("You have {MAX_PER_PERSON} halts in force. Have an admin end one, or halt everything.");
        return Err(ProblemKind::TooManyRequests.because(detail).into());
    }
    let halt = Halt { id, target, tenants, by: person.name.clone(), reason, begun_at: draft.now };
    halts.push(halt.clone());
    draft.put(record_key::halts(), &halts);
    let Halt { id, target, tenants, by, reason, .. } = halt.clone();
    draft.log(EventKind::HaltBegun { halt: id, halted: target.to_string(), tenants, by, why: reason });
    Ok(Reply::Halt(halt))
}

/// Ends a halt for an admin. The actions that it blocked stay blocked.
pub fn end(draft: &mut Draft<'_>, id: &str, person: &SignedInPerson) -> DecideResult<Reply> {
    require_unrevoked(draft, person)?;
    let is_visible = halts_visible_to(draft.policy, person, draft)?.iter().any(|halt| halt.id == id);
    let halts = draft.get_or_default(&record_key::halts())?;
    let Some(halt) = halts.iter().find(|halt| is_visible && halt.id == id) else {
        return Err(ProblemKind::NotFound.because("No such halt is in force.").into());
    };
    if !may_end_halt(draft.policy, person, halt) {
        let detail = "Ending a halt needs the `admin` role, for every tenant that it affects.";
        return Err(ProblemKind::Forbidden.because(detail).into());
    }
    draft.update(record_key::halts(), |halts| halts.retain(|halt| halt.id != id))?;
    draft.log(EventKind::HaltEnded { halt: id.to_owned(), by: person.name.clone() });
    Ok(Reply::Done)
}

/// Returns the tenants to which the halt is limited. A name that the gate does not know is refused, because a halt with
/// a typing error would seem to work and stop nothing.
fn tenants_to_halt(
    draft: &Draft<'_>,
    person: &SignedInPerson,
    target: &HaltTarget,
) -> DecideResult<Option<Vec<String>>> {
    let serves = |tenant: Option<&str>| serves_tenant(draft.policy, person, tenant);
    let unknown = |kind, name: &str| {
        Err(ProblemKind::InvalidRequest.because(format!("There is no {kind} {name:.100?}. Nothing was halted.")).into())
    };
    let tenants = match target {
        HaltTarget::Agent(name) if draft.policy.agent(name).is_none() => return unknown("agent", name),
        HaltTarget::Tool(name) if draft.policy.tool(name).is_none() => return unknown("tool", name),
        HaltTarget::Agent(_) | HaltTarget::Tool(_) | HaltTarget::All => own_tenants(draft.policy, person),
        HaltTarget::Run(id) => match find_run_by_id(draft.policy, id, draft)? {
            Some(run) if serves(run.tenant.as_deref()) => run.tenant.map(|tenant| vec![tenant]),
            Some(_) | None => return unknown("run", id),
        },
        HaltTarget::Tenant(tenant) => {
            validate_name("tenant", tenant)?;
            Some(Vec::from_iter(serves(Some(tenant)).then(|| tenant.clone())))
        }
    };
    if tenants.as_ref().is_some_and(Vec::is_empty) {
        return Err(ProblemKind::Forbidden.because("You may halt only within your own tenants.").into());
    }
    Ok(tenants)
}
