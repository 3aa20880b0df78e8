//! This module leads a reviewer from one decision to the next. It finds the next request, and renders the receipt of
//! the last decision at the top of the card that follows.

use maud::{Markup, html};
use trainstop_core::model::approval::Choice;
use trainstop_core::{Action, ActionId, Status};
use trainstop_engine::{DecisionAccess, Filter};
use trainstop_store::Scan;

use super::text::shortened;
use super::visitor::Visitor;
use super::words;

/// The query parameter that names the action that the reviewer has just decided.
const DECIDED: &str = "decided";

/// Returns the path of the card to show after a decision on an action that had `status`. That is the next request of
/// the same kind that this person can decide, or the decided action itself if there is none.
pub async fn path_after(visitor: &Visitor, decided: ActionId, status: Status) -> String {
    let next = match first_to_decide(visitor, status, Some(decided)).await {
        Some(newer) => Some(newer),
        None => first_to_decide(visitor, status, None).await,
    };
    format!("/actions/{}?{DECIDED}={decided}", next.unwrap_or(decided))
}

/// Renders the receipt of the reviewer's last decision. It is worded from the stored action, so a made-up link cannot
/// claim a decision that was never made.
pub async fn last_decision(visitor: &Visitor, shown: ActionId) -> Markup {
    let Ok(id) = visitor.query().text(DECIDED).parse::<ActionId>() else { return html! {} };
    let Ok(answer) = visitor.gate.action(&visitor.caller, id).await else { return html! {} };
    let Some((decision, tone)) = own_decision(&answer.action, &visitor.member.name) else { return html! {} };
    html! {
        a #last-decision class=(tone) href=(if id == shown { "/".to_owned() } else { words::path_of(&answer.action) }) {
            span.what { strong { (decision) ": " } (shortened(&words::consequence(&answer.action, &visitor.gate.policy()), 80)) }
            span.link { @if id == shown { "Inbox" } @else { "See it" } }
            @if id != shown { span.next { "The next request is below." } }
        }
    }
}

/// Searches one page of the queue, oldest first. A failure only means that there is no next request to show, because
/// the decision itself has already been recorded.
async fn first_to_decide(visitor: &Visitor, status: Status, after: Option<ActionId>) -> Option<ActionId> {
    let scan = Scan { status: Some(status), cursor: after, oldest_first: true, ..Scan::default() };
    let page = visitor.gate.actions(&visitor.caller, Filter { scan, ..Filter::default() }).await.ok()?;
    let can_decide = |action: &&Action| {
        let decisions = visitor.gate.review_queries().available_decisions(&visitor.caller, action);
        let access = decisions.ok().and_then(|decisions| decisions.approve.or(decisions.resolve));
        matches!(access, Some(DecisionAccess::Allowed | DecisionAccess::NeedsStrongAuth))
    };
    page.actions.iter().find(can_decide).map(Action::id)
}

/// Returns the words for a person's latest decision on an action, and the CSS class that colors them.
fn own_decision(action: &Action, person: &str) -> Option<(&'static str, &'static str)> {
    if action.receipt.as_ref().is_some_and(|receipt| receipt.resolved_by.as_deref() == Some(person)) {
        let took_effect = action.status != Status::Failed;
        return Some((if took_effect { "You said it took effect" } else { "You said it had no effect" }, "dull"));
    }
    Some(match action.approval.as_ref()?.votes.iter().rfind(|vote| vote.by == person)?.choice {
        Choice::Approve => ("You approved", "good"),
        Choice::Reject => ("You rejected", "bad"),
        Choice::Revise => ("You asked for changes", "dull"),
    })
}
