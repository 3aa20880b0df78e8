//! A host opens a run, and relays the user's words to it.

use super::draft::{Draft, Step};
use super::{Reply, caller};
use crate::event::EventKind;
use crate::ids::RunId;
use crate::problem::ProblemKind;
use crate::records;
use crate::run::{Input, Run};

pub(super) fn open(draft: &mut Draft<'_>, run: Run, task: &Input) -> Step<Reply> {
    if !draft.policy.admits(&run) {
        return Err(ProblemKind::Forbidden.because("The policy does not list that agent for this host.").into());
    }
    run.validate()?;
    task.validate()?;
    if let Some(earlier) = draft.get(&records::run(&run.id))? {
        if (&earlier.host, &earlier.agent, &earlier.user, &earlier.tenant)
            != (&run.host, &run.agent, &run.user, &run.tenant)
        {
            return Err(ProblemKind::RunConflict
                .because("That run_id has another host, agent, user or tenant.")
                .into());
        }
        // A host that asks for fewer tools must not be handed a token for more.
        if run.tools.is_some() && run.tools != earlier.tools {
            return Err(ProblemKind::RunConflict.because("That run_id was opened with other tools.").into());
        }
        return Ok(Reply::Done);
    }
    draft.put(records::run(&run.id), &run);
    draft.put(records::input(&run.id, 0), task);
    draft.log(EventKind::RunOpened { run: run.id, host: run.host, agent: run.agent, tenant: run.tenant });
    Ok(Reply::Done)
}

pub(super) fn add_input(draft: &mut Draft<'_>, id: &RunId, host: Option<String>, text: String) -> Step<Reply> {
    if !draft.get(&records::run(id))?.is_some_and(|run| run.host == host && draft.policy.admits(&run)) {
        return Err(ProblemKind::NotFound.because("This host has no such run.").into());
    }
    if text.trim().is_empty() {
        return Err(ProblemKind::InvalidRequest.because("`text` is empty.").into());
    }
    caller::close_unreported(draft, id, 0)?;
    let mut state = draft.get_or_default(&records::run_state(id))?;
    state.inputs += 1;
    draft.put(records::input(id, state.inputs), &Input { text, facts: Vec::new() });
    draft.put(records::input_time(id, state.inputs), &{ draft.now });
    draft.put(records::run_state(id), &state);
    draft.log(EventKind::InputAdded { run: id.clone(), host });
    Ok(Reply::Done)
}
