//! This module renders the Review page: the sampled actions to label, suggested policy changes, each check's false
//! alarms, and how reviewers respond to requests.

use maud::{Markup, html};
use trainstop_core::report::suggest::Suggestion;
use trainstop_core::state::tally::{CheckCounts, DECISION_BUCKET_SECONDS, Tally};

use super::text::untrusted;
use super::visitor::{PageResult, Visitor};
use super::{layout, row};
use crate::text::{format_decision_time, format_duration, format_false_alarm_rate};

pub async fn page(visitor: Visitor) -> PageResult {
    let (gate, caller) = (&visitor.gate, &visitor.caller);
    let (stats, suggestions, samples) = (
        gate.statistics().stats(caller).await?,
        gate.statistics().suggestions(caller).await?,
        gate.statistics().samples(caller).await?,
    );
    let checks =
        stats.0.iter().flat_map(|(tool, tally)| tally.checks.iter().map(move |(check, counts)| (check, tool, counts)));
    let mut objecting = Vec::from_iter(checks.filter(|(.., counts)| counts.objections() > 0));
    objecting.sort_by_key(|(.., counts)| std::cmp::Reverse((counts.false_alarms, counts.objections())));
    let asked = Vec::from_iter(stats.0.iter().filter(|(_, tally)| tally.requests > 0));
    let main = html! {
        h1 { "Review" }
        section {
            h2 { "Look afterwards" }
            @if samples.is_empty() { p.dim { "No action that ran unasked is waiting for a look." } }
            (row::rows(&visitor, &samples, true))
            @for (tool, tally) in stats.0.iter().filter(|(_, tally)| tally.misses > 0) {
                p { (tool) ": " (tally.misses) " of the " (tally.reviewed) " that were looked at should not have run." }
            }
            a.more href="/history?status=denied" { "Say which denials were needless" }
        }
        @if !suggestions.is_empty() { section { h2 { "Suggested changes" } ul.rows { @for one in &suggestions { li { (suggestion(one)) } } } } }
        section {
            h2 { "False alarms" }
            @if objecting.is_empty() { p.dim { "No check has held or denied a call." } }
            @else { ul.rows { @for (name, tool, counts) in objecting { li { (check(name, tool, counts)) } } } }
        }
        @if !asked.is_empty() { section { h2 { "Requests" } ul.rows { @for (tool, tally) in asked { li { (requests(tool, tally)) } } } } }
    };
    layout::page(&visitor, "Review", main)
}

fn suggestion(Suggestion { tool, tenant, key, value, why, evidence, .. }: &Suggestion) -> Markup {
    html! {
        div.row {
            span.title { (tool) @if let Some(tenant) = tenant { span.dim { " for " (untrusted(tenant)) } } }
            span.when { "not applied" }
            code.text { (untrusted(&format!("{key}: {value}"))) }
            span { (why) @for (number, id) in evidence.iter().enumerate().take(5) { " " a href={ "/actions/" (id) } { "Example " (number + 1) } } }
        }
    }
}

/// Renders a check's false alarm rate on one tool. In the chart, the band is the confidence interval and the line is
/// the estimate.
fn check(name: &str, tool: &str, counts: &CheckCounts) -> Markup {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    html! {
        div.row {
            span.title { (name) span.dim { " on " (tool) } }
            span.when { (format_false_alarm_rate(counts)) }
            @if let Some(rate) = counts.false_alarm_rate() {
                svg.interval role="img" aria-label={ "False alarms: " (rate.to_string()) } {
                    rect.track width="100%" height="100%" {}
                    rect.band x=(percent(rate.low)) width=(percent(rate.high - rate.low)) height="100%" {}
                    line x1=(percent(rate.estimate)) x2=(percent(rate.estimate)) y2="100%" {}
                }
            }
            span.meta { "Ran " (counts.evaluated) ", held " (counts.held) ", denied " (counts.denied) @if counts.observed > 0 { ", and would have stopped " (counts.observed) " that were observed" } ". People judged " (counts.labelled) ", and found " (counts.false_alarms) " needless." }
        }
    }
}

fn requests(tool: &str, tally: &Tally) -> Markup {
    let most = tally.decided_within.iter().max().copied().unwrap_or(0).max(1);
    let spans = Vec::from_iter(
        DECISION_BUCKET_SECONDS.map(format_duration).into_iter().chain(["more".to_owned()]).zip(tally.decided_within),
    );
    let label = Vec::from_iter(spans.iter().map(|(span, count)| format!("{span}: {count}"))).join(", ");
    html! {
        div.row {
            span.title { (tool) }
            span.when { @if tally.median_decision_seconds().is_some() { "half decided " (format_decision_time(tally)) } }
            @if tally.median_decision_seconds().is_some() { svg.histogram viewBox="0 0 322 78" role="img" aria-label={ "Time to decision. " (label) } {
                @for (index, (span, count)) in spans.iter().enumerate() {
                    @let (x, height) = (46 * index, (46 * count).div_ceil(most));
                    rect.band x=(x + 4) y=(60 - height) width="38" height=(height) rx="2" {}
                    text x=(x + 23) y=(56 - height) { (count) }
                    text x=(x + 23) y="74" { (span) }
                }
            }
            }
            span.meta { (tally.requests) " of " (tally.calls) " calls asked: " (tally.approved) " approved, " (tally.refused) " refused, " (tally.expired) " expired." @if tally.remembered > 0 { " " (tally.remembered) " more ran on a remembered approval." } }
            @if tally.shows_fatigue() { span.why { "These are always approved at once. That is fatigue, or a prompt that a check could replace." } }
        }
    }
}
