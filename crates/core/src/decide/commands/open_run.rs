//! Opens a run for a host, and decides which token the run's agent gets.

use crate::access::agents::is_run_allowed;
use crate::base::problem::{Problem, ProblemKind};
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::run;
use crate::model::caller::{AuthMethod, AuthStamp};
use crate::model::event::EventKind;
use crate::model::run::{Input, Run};
use crate::state::record_key;

/// Opens the run. If the run already exists, the reply names the same token while that token is valid, and a new token
/// otherwise.
///
/// The run's token ends when `host_token` is revoked. If `host_token` is `None`, it ends when any token of the host is
/// revoked.
pub fn open_run(draft: &mut Draft<'_>, run: Run, task: &Input, host_token: Option<AuthStamp>) -> DecideResult<Reply> {
    if !is_run_allowed(draft.policy, &run) {
        return Err(ProblemKind::Forbidden.because("The policy does not list that agent for this host.").into());
    }
    let epoch = draft.epoch()?;
    let host = run.host.as_deref().unwrap_or_default();
    if host_token.is_some_and(|stamp| !epoch.is_stamp_current(host, stamp)) {
        return Err(run::token_revoked().into());
    }
    run.validate()?;
    task.validate()?;
    let earlier = draft.get(&record_key::run(&run.id))?;
    let state = draft.get_or_default(&record_key::run_state(&run.id))?;
    if state.is_user_erased {
        return Err(ProblemKind::RunConflict.because("That run has been erased. Use a new run_id.").into());
    }
    // An erasure goes through the user's runs once, so it could miss a run that was opened behind it.
    if run.user.is_some() && draft.get_or_default(&record_key::erasures())?.iter().any(|it| it.user.owns(&run)) {
        return Err(ProblemKind::Unavailable.because("That user is being erased. Open the run again shortly.").into());
    }
    if let Some(earlier) = &earlier {
        require_same_run(earlier, &run)?;
    }

    let mut token = state.token;
    let is_new_token = earlier.is_none() || !token.is_valid(&run, &epoch, draft.now);
    if is_new_token {
        token = token.next(&run, &epoch, draft.now);
    }
    token.note_use(&epoch, draft.now);
    match host_token {
        Some(stamp) => token.add_host_token(stamp),
        None => {
            for bearer in AuthMethod::ALL {
                token.add_host_token(epoch.stamp(host, bearer));
            }
        }
    }
    let serial = token.serial;
    draft.update(record_key::run_state(&run.id), |state| state.token = token)?;
    if earlier.is_none() {
        draft.put(record_key::run(&run.id), &run);
        draft.put(record_key::input(&run.id, 0), task);
    }
    if is_new_token {
        draft.log(EventKind::RunOpened { run: run.id, host: run.host, agent: run.agent, tenant: run.tenant });
    }
    Ok(Reply::RunToken { serial })
}

/// Refuses to open an existing run again with a different host, agent, user, tenant or list of tools.
fn require_same_run(earlier: &Run, run: &Run) -> Result<(), Problem> {
    if (&earlier.host, &earlier.agent, &earlier.user, &earlier.tenant)
        != (&run.host, &run.agent, &run.user, &run.tenant)
    {
        return Err(
            ProblemKind::RunConflict.because("That run_id has another host, agent, user or tenant. Use a new run_id.")
        );
    }
    // A host that asks for fewer tools must not receive a token that allows more.
    if run.tools.is_some() && run.tools != earlier.tools {
        return Err(ProblemKind::RunConflict.because("That run_id was opened with other tools. Use a new run_id."));
    }
    Ok(())
}
