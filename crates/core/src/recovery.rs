//! The calls that follow an action: the one that undoes it, and the read that shows whether it took effect.

use serde_json::{Value, json};

use crate::action::Action;
use crate::checked::{Checked, ReadPass, Seed};
use crate::checks::{Verdict, verify};
use crate::decide::Undoing;
use crate::ids::ActionId;
use crate::outcome::data_of;
use crate::policy::{Bindings, Policy, Shape};
use crate::proposal::Proposal;
use crate::reads::Reading;

/// The read that could settle an unknown outcome.
#[derive(Debug)]
#[must_use]
pub struct Reconciler {
    checked: Checked,
    pass: ReadPass,
}

/// What such a read showed. Only [`Reconciler::judge`] makes one that shows the effect.
#[derive(Clone, Copy, Debug)]
pub struct Reconciliation {
    pub(crate) id: ActionId,
    pub(crate) shows_effect: bool,
}

impl Policy {
    /// Binds the call that would undo the action, if today's policy has one and the action has what that needs.
    pub fn bind_rollback(&self, action: &Action, seed: Seed) -> (Undoing, Option<Checked>) {
        let bind = || {
            let (call, rollback) = (&action.call, self.tool(&action.call.tool)?.rollback.as_ref()?);
            let result = action.output.as_ref().and_then(|output| output.parse().ok()).map(|output| data_of(&output));
            let mut undo = json!({ "before": action.undo.as_ref()?.before.parse::<Value>().ok()? });
            undo.as_object_mut()?.extend(result.map(|result| ("result".to_owned(), result)));
            let args = call.arguments.parse().ok()?;
            let bindings = Bindings { undo: Some(&undo), ..Bindings::new(&args, &call.run, &call.environment) };
            let arguments = Shape::present_fields(&rollback.arguments, bindings).ok()?;
            let proposal = Proposal::new(rollback.tool.clone(), arguments, None).ok()?;
            let bound = self.bind_in(&call.run, &call.environment, &proposal, seed, Some(call.id));
            Some(bound).filter(|bound| bound.call.resource == call.resource)
        };
        (Undoing { id: action.id(), status: action.status, policy: self.digest() }, bind())
    }

    pub fn reconciler(&self, action: &Action) -> Option<Reconciler> {
        let call = &action.call;
        let proposal = Proposal::new(call.tool.clone(), call.arguments.parse().ok()?, None).ok()?;
        let checked =
            self.bind_in(&call.run, &call.environment, &proposal, Seed { id: call.id, salt: call.salt }, None);
        let pass = checked.pass_for(&checked.tool.as_ref()?.reconcile.as_ref()?.read, self)?;
        Some(Reconciler { checked, pass })
    }
}

impl Reconciler {
    pub fn pass(&self) -> &ReadPass {
        &self.pass
    }

    pub fn judge(self, reading: &Reading) -> Reconciliation {
        let (tool, bindings) = (self.checked.tool.as_ref(), self.checked.bindings());
        let shows_effect = tool
            .and_then(|tool| Some((tool.typed(bindings.args), tool.reconcile.as_ref()?)))
            .is_some_and(|(typed, verifier)| {
                verify::finding(verifier, reading, Bindings { args: &typed, ..bindings }).outcome == Verdict::Pass
            });
        Reconciliation { id: self.checked.call.id, shows_effect }
    }
}

impl Reconciliation {
    /// For an action whose read could not be made at all.
    pub fn inconclusive(id: ActionId) -> Self {
        Self { id, shows_effect: false }
    }
}
