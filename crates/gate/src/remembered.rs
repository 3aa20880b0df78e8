//! What the gate tells a program about remembered approvals, which let later calls run with no reviewer.

use trainstop_core::model::remembered::{self, RememberTerm, remembered_id};
use trainstop_core::report::remember_words::{describe_cover, describe_scope};
use trainstop_core::{ActionId, RunId};

use crate::values::Timestamp;

/// What a reviewer may have remembered when approving an action.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RememberOffer {
    /// Each term that is offered, with the largest number of days that it lasts.
    pub terms: Vec<(RememberTerm, u32)>,
    /// Each thing that would be covered, in words to show to the reviewer.
    pub covers: Vec<String>,
}

/// An approval that lets the later calls that it covers run with no reviewer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RememberedApproval {
    /// The id by which to end the approval.
    pub id: String,
    /// The name of the tool.
    pub tool: String,
    /// Each thing that is covered, in words.
    pub covers: Vec<String>,
    /// Whose calls are covered, in words.
    pub scope: String,
    /// The one run whose calls are covered, or `None` if the calls of any run are.
    pub run: Option<RunId>,
    /// The reviewer who had the approval remembered.
    pub by: String,
    /// The action that the reviewer approved.
    pub action: ActionId,
    /// The time at which the approval ends, unless something ends it sooner.
    pub expires_at: Timestamp,
    /// The number of later calls that have run because of this approval.
    pub uses: u64,
}

/// One page of the list of remembered approvals.
#[derive(Debug)]
#[non_exhaustive]
pub struct RememberedPage {
    /// The approvals on this page, newest first.
    pub items: Vec<RememberedApproval>,
    /// The cursor of the next page, if there is one. A short or empty page can still have a next page.
    pub next: Option<u64>,
}

impl RememberOffer {
    pub(crate) fn new(offer: &remembered::RememberOffer) -> Self {
        Self { terms: offer.terms().collect(), covers: offer.covers.iter().map(describe_cover).collect() }
    }
}

impl RememberedPage {
    pub(crate) fn new(page: trainstop_core::report::remembered::RememberedPage) -> Self {
        let items = page.items.into_iter().map(|remembered| RememberedApproval {
            id: remembered_id(remembered.action),
            covers: remembered.covers.iter().map(describe_cover).collect(),
            scope: describe_scope(&remembered.scope, &remembered.covers),
            tool: remembered.scope.tool,
            run: remembered.scope.run,
            by: remembered.by,
            action: remembered.action,
            expires_at: Timestamp::new(remembered.expires_at),
            uses: remembered.uses,
        });
        Self { items: items.collect(), next: page.next }
    }
}
