//! Says what a command needs of the store, so that the store can prepare for it. Nothing here affects a decision: a
//! record that is not declared is loaded when `decide` asks for it.

use super::command::Command;
use crate::base::ids::ActionId;
use crate::calls::checked::CheckedCall;
use crate::model::call::Call;
use crate::state::budget::{BudgetSubjects, budget_account_id};
use crate::state::record_key;
use crate::state::records::RawKey;

impl Command {
    /// Returns whether the command is an ordinary step of a run or of a call. Such commands are frequent, and none of
    /// them erases a payload or a secret, so a store may keep older versions of their records for a short while.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Propose(_)
                | Self::RecordRead(_)
                | Self::Resume(..)
                | Self::Vote { .. }
                | Self::Detach(_)
                | Self::Settle { .. }
                | Self::MarkUndelivered(_)
                | Self::MarkDelivered(_)
                | Self::Resend(_)
                | Self::Sweep(_)
                | Self::OpenRun { .. }
                | Self::AddInput { .. }
                | Self::AdvanceNotices { .. }
        )
    }

    /// Returns the action that the command loads first, for the commands that come many at a time.
    pub fn declared_action(&self) -> Option<ActionId> {
        match self {
            Self::RecordRead(read) => Some(read.action.id()),
            Self::Resume(target, _) => Some(target.id),
            Self::Vote { id, .. }
            | Self::Settle { id, .. }
            | Self::MarkUndelivered(id)
            | Self::MarkDelivered(id)
            | Self::Sweep(id)
            | Self::Abandon(id)
            | Self::MarkInDoubt(id)
            | Self::Erase(id) => Some(*id),
            _ => None,
        }
    }

    /// Returns the entries that the command reads and that belong to its own call or run. The entries that all commands
    /// read, such as the epoch, are left out, because a store has those in memory.
    pub fn declared_entries(&self) -> Vec<RawKey> {
        match self {
            Self::Propose(checked) | Self::Resume(_, Some(checked)) => entries_to_decide(checked),
            Self::RecordRead(read) => entries_to_record(&read.action.call),
            Self::OpenRun { run, .. } => vec![record_key::run(&run.id).raw, record_key::run_state(&run.id).raw],
            _ => Vec::new(),
        }
    }
}

fn entries_to_record(call: &Call) -> Vec<RawKey> {
    let by_action_id = call.action_id.as_ref().map(|name| record_key::by_action_id(&call.run.id, name).raw);
    Vec::from_iter(by_action_id.into_iter().chain([record_key::run_state(&call.run.id).raw]))
}

fn entries_to_decide(checked: &CheckedCall) -> Vec<RawKey> {
    let (call, run) = (&*checked.call, &*checked.call.run);
    let mut keys = entries_to_record(call);
    keys.push(record_key::actions_by_content(call).raw);
    if call.is_side_effect() {
        keys.extend([record_key::target(call).raw, record_key::target_stop(call).raw]);
        if let Some(shared) = record_key::shared_target(call) {
            keys.extend([shared.raw, record_key::tool_stop(call).raw]);
        }
    }
    let Some(tool) = &checked.tool else { return keys };
    let (tenant, resource) = (run.tenant.as_deref(), call.resource.as_deref());
    let written = checked.provenance.taints.iter();
    keys.extend(written.map(|(value, _)| record_key::taint(tenant, &tool.upstream, value).raw));

    let instance = tool.workflow.as_ref().and_then(|step| step.workflow.instance(Some(&run.id), tenant, resource));
    keys.extend(instance.map(|instance| record_key::workflow_state(&instance).raw));

    let (agent, user) = (Some(run.agent.as_str()), run.user.as_deref());
    let subjects = BudgetSubjects { run: Some(run.id.as_str()), agent, user, tenant, resource };
    for budget in tool.costs.iter().map(|cost| &cost.budget) {
        let currencies = budget.limits.keys().map(Option::as_deref);
        let accounts = currencies.filter_map(|currency| budget_account_id(budget, subjects, currency));
        keys.extend(accounts.map(|account| record_key::budget_account(&account).raw));
    }
    keys
}
