//! This module renders the Review page: the actions to label, suggested policy changes, each check's false alarms, and
//! how reviewers respond to requests.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use trainstop_core::state::tally::{CheckCounts, DECISION_BUCKET_SECONDS, Tally};
use trainstop_core::{Action, ActionId, Problem, Status};
use trainstop_engine::Filter;
use trainstop_store::Scan;

use super::history::WOULD_STOP;
use super::visitor::{PageResult, Visitor};
use super::{layout, row, suggestion, words};
use crate::text::{format_decision_time, format_duration};

pub async fn page(visitor: Visitor) -> PageResult {
    let (statistics, caller) = (visitor.gate.statistics(), &visitor.caller);
    let (stats, suggestions, samples) =
        tokio::try_join!(statistics.stats(caller), statistics.suggestions(caller), statistics.samples(caller))?;
    let checks =
        stats.0.iter().flat_map(|(tool, tally)| tally.checks.iter().map(move |(check, counts)| (check, tool, counts)));
    let mut objecting = Vec::from_iter(checks.filter(|(.., counts)| counts.objections() > 0));
    objecting.sort_by_key(|(.., counts)| std::cmp::Reverse((counts.false_alarms, counts.objections())));
    let asked = Vec::from_iter(stats.0.iter().filter(|(_, tally)| tally.requests > 0));
    let main = html! {
        h1 { "Review" }
        @if visitor.query().get("labelled").is_some() { p.note role="status" { "There is no other call of that kind to label." } }
        @if !suggestions.is_empty() {
            section #suggestions {
                h2 { "Suggested changes" }
                ul.rows { @for one in &suggestions { li { (suggestion::row(&visitor, one)) } } }
            }
        }
        section #samples {
            h2 { "Look afterwards" }
            @if samples.is_empty() { p.dim { "No action that ran unasked is waiting for a look." } }
            (row::rows(&visitor, &samples, true))
            @for (tool, tally) in stats.0.iter().filter(|(_, tally)| tally.misses > 0) {
                p.aside { (tool) ": " (tally.misses) " of the " (tally.reviewed) " that were looked at should not have run." }
            }
            a.more href="/history?status=denied" { "Say which denials were needless" }
            @if objecting.iter().any(|(.., counts)| counts.observed > 0) {
                a.more href={ "/history?status=" (WOULD_STOP) } { "See the observed calls that would have been stopped" }
            }
        }
        section #alarms {
            h2 { "False alarms" }
            @if objecting.is_empty() { p.dim { "No check has held or denied a call." } }
            @else { ul.rows { @for (name, tool, counts) in objecting { li { (check(name, tool, counts)) } } } }
        }
        @if !asked.is_empty() { section #requests { h2 { "Requests" } ul.rows { @for (tool, tally) in asked { li { (requests(tool, tally)) } } } } }
    };
    layout::page(&visitor, "Review", main)
}

/// Renders the link that leads from an action's card to the next action to label.
pub fn next_link(action: &Action) -> Markup {
    html! { a.button href={ "/review/next?after=" (action.id()) } { "Next one to label" } }
}

/// Leads to the next unlabelled action of the same kind as the action `after`: a sample, a denial or an observed call.
pub async fn next(visitor: Visitor) -> PageResult {
    let id: ActionId = visitor.query().text("after").parse()?;
    let after = visitor.gate.review_queries().action_to_show(&visitor.caller, id).await?.action;
    let path = if after.is_sampled { next_sample(&visitor, id).await? } else { next_older(&visitor, &after).await? };
    Ok(Redirect::to(path.as_deref().unwrap_or("/review?labelled=all")).into_response())
}

async fn next_sample(visitor: &Visitor, after: ActionId) -> Result<Option<String>, Problem> {
    let samples = visitor.gate.statistics().samples(&visitor.caller).await?;
    // Later samples come first, so that one which the person has passed over does not come straight back.
    let others = samples.iter().filter(|sample| sample.id() != after);
    Ok(others.min_by_key(|sample| (sample.id() < after, sample.id())).map(words::path_of))
}

async fn next_older(visitor: &Visitor, after: &Action) -> Result<Option<String>, Problem> {
    let status = Some(Status::Denied).filter(|denied| after.status == *denied);
    let only: fn(&Action) -> bool = match status {
        Some(_) => |action| action.is_legitimate.is_none() && !action.is_erased,
        None => |action| action.is_legitimate.is_none() && !action.is_erased && action.ran_despite_checks(),
    };
    let scan = Scan { status, cursor: Some(after.id()), ..Scan::default() };
    let page = visitor.gate.actions(&visitor.caller, Filter { scan, only: Some(only), ..Filter::default() }).await?;
    // One search examines a bounded number of actions. If it ended early, the history goes on from there.
    let further =
        page.next.map(|next| format!("/history?status={}&cursor={next}", status.map_or(WOULD_STOP, Status::as_str)));
    Ok(page.actions.first().map(words::path_of).or(further))
}

fn check(name: &str, tool: &str, counts: &CheckCounts) -> Markup {
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    html! {
        div.row {
            span.title.whole { (name) span.dim { " on " (tool) } }
            @match counts.false_alarm_rate() {
                Some(rate) => span {
                    strong { (counts.false_alarms) " of " (counts.labelled) } " that people judged were needless. "
                    span.dim { "The true share is likely " (percent(rate.low)) " to " (percent(rate.high)) "." }
                },
                None => span { "Nobody has judged these yet." },
            }
            span.meta {
                "Checked " (counts.evaluated) ", held " (counts.held) ", denied " (counts.denied)
                @if counts.observed > 0 { ", and would have stopped " (counts.observed) " that were observed" } "."
            }
        }
    }
}

fn requests(tool: &str, tally: &Tally) -> Markup {
    html! {
        div.row {
            span.title.whole { (tool) }
            span {
                (tally.requests) " of " (tally.calls) " calls asked: " (tally.approved) " approved, " (tally.refused) " refused, " (tally.expired) " expired."
                @if tally.remembered > 0 { " " (tally.remembered) " more ran on a remembered approval." }
            }
            @if tally.median_decision_seconds().is_some() { span.meta { "At least half were decided " (format_decision_time(tally)) "." } }
            @if tally.decided_within.iter().filter(|count| **count > 0).count() > 1 { (decision_times(tally)) }
            @if tally.shows_fatigue() { span.why { "These are always approved at once. That is fatigue, or a prompt that a check could replace." } }
        }
    }
}

/// Draws a histogram of how long reviewers took to decide.
fn decision_times(tally: &Tally) -> Markup {
    let most = tally.decided_within.iter().max().copied().unwrap_or(0).max(1);
    let spans = Vec::from_iter(
        DECISION_BUCKET_SECONDS.map(format_duration).into_iter().chain(["more".to_owned()]).zip(tally.decided_within),
    );
    let label = Vec::from_iter(spans.iter().map(|(span, count)| format!("{span}: {count}"))).join(", ");
    html! {
        svg.histogram viewBox="0 0 322 78" role="img" aria-label={ "Time to decision. " (label) } {
            @for (index, (span, count)) in spans.iter().enumerate() {
                @let (x, height) = (46 * index, (46 * count).div_ceil(most));
                rect.band x=(x + 4) y=(60 - height) width="38" height=(height) rx="2" {}
                text x=(x + 23) y=(56 - height) { (count) }
                text x=(x + 23) y="74" { (span) }
            }
        }
    }
}
