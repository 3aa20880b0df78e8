//! Defines the JSON form in which callers see an offer to remember an approval, and a remembered approval.

use schemars::JsonSchema;
use serde::Serialize;
use trainstop_core::model::remembered::{Cover, RememberOffer, RememberScope, RememberTerm, remembered_id};
use trainstop_core::report::remember_words::{describe_cover, describe_scope, describe_term};
use trainstop_core::state::remembered::RememberedApproval;
use trainstop_core::{ActionId, Call, RunId};

/// What a reviewer may have remembered when approving a call.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RememberOffer")]
pub(super) struct RememberOfferView<'a> {
    /// The terms that a vote may carry, narrowest first.
    terms: Vec<TermView>,
    /// Whose later calls would be covered, in words.
    scope: String,
    covers: Vec<CoverView<'a>>,
}

/// One choice of how long to remember an approval.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OfferedTerm")]
struct TermView {
    /// The value to give as the vote's `remember`.
    remember: RememberTerm,
    /// The longest that the approval would be remembered.
    days: u32,
    summary: String,
}

/// One thing that a remembered approval covers, with a description for people.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Covered")]
struct CoverView<'a> {
    #[serde(flatten)]
    cover: &'a Cover,
    summary: String,
}

/// An approval that lets the later calls that it covers run with no reviewer.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Remembered")]
pub struct RememberedView<'a> {
    id: String,
    tool: &'a str,
    covers: Vec<CoverView<'a>>,
    /// Whose calls are covered, in words.
    scope: String,
    agent: &'a str,
    user: Option<&'a str>,
    tenant: Option<&'a str>,
    /// The root folder of the coding agent's project whose calls are covered.
    project: Option<&'a str>,
    /// The one run whose calls are covered. It is null if the calls of any run are.
    run_id: Option<&'a RunId>,
    /// The reviewer who had the approval remembered.
    by: &'a str,
    /// The action that the reviewer approved.
    action: ActionId,
    #[schemars(extend("format" = "date-time"))]
    made_at: String,
    #[schemars(extend("format" = "date-time"))]
    expires_at: String,
    /// The number of later calls that have run because of this approval.
    uses: u64,
}

impl<'a> RememberOfferView<'a> {
    pub(super) fn new(call: &Call, offer: &'a RememberOffer) -> Self {
        let term = |(remember, days)| TermView { remember, days, summary: describe_term(remember, days, &call.run) };
        Self {
            terms: offer.terms().map(term).collect(),
            scope: describe_scope(&RememberScope::of(call, RememberTerm::Days), &offer.covers),
            covers: offer.covers.iter().map(CoverView::new).collect(),
        }
    }
}

impl<'a> CoverView<'a> {
    fn new(cover: &'a Cover) -> Self {
        Self { cover, summary: describe_cover(cover) }
    }
}

impl<'a> RememberedView<'a> {
    pub fn new(remembered: &'a RememberedApproval) -> Self {
        let scope = &remembered.scope;
        Self {
            id: remembered_id(remembered.action),
            tool: &scope.tool,
            covers: remembered.covers.iter().map(CoverView::new).collect(),
            scope: describe_scope(scope, &remembered.covers),
            agent: &scope.agent,
            user: scope.user.as_deref(),
            tenant: scope.tenant.as_deref(),
            project: scope.project.as_deref(),
            run_id: scope.run.as_ref(),
            by: &remembered.by,
            action: remembered.action,
            made_at: remembered.made_at.to_string(),
            expires_at: remembered.expires_at.to_string(),
            uses: remembered.uses,
        }
    }
}
