//! This module renders the part of a card that shows the call's exact arguments, with their types, and where each value
//! came from.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use serde_json::{Map, Value};
use trainstop_core::model::finding::{Finding, Verdict};
use trainstop_core::model::origin::{ValueOrigin, ValueSource};
use trainstop_core::policy::ArgumentRules;
use trainstop_core::report::traffic_view::TrafficView;
use trainstop_core::values::destination::{ValueKind, punycode_hosts};
use trainstop_core::{Action, Policy};

use super::traffic;
use crate::web::text::{self, json_value, shortened, untrusted};

/// The maximum number of warnings about look-alike host names that are shown for one argument.
const MAX_LOOKALIKE_HOSTS: usize = 20;

pub fn section(action: &Action, policy: &Policy) -> Markup {
    let call = &action.call;
    let declared = policy.tool(&call.tool).map_or(&[][..], |tool| &tool.arguments);
    let kinds = by_argument(declared.iter().map(|argument| (&argument.name, argument.kind)));
    let kind_of = |name: &str| kinds.get(name)?.iter().min().copied();
    let amounts = by_argument(call.amounts.iter());
    let origins = by_argument(action.sightings.iter().map(|origin| (&origin.argument, origin)));
    let mut arguments = Vec::from_iter(call.arguments.parse::<Map<String, Value>>().unwrap_or_default());
    // Destinations come first, then amounts, and long text comes last.
    arguments.sort_by_cached_key(|(name, value)| match kind_of(name) {
        Some(
            ValueKind::Email
            | ValueKind::Url
            | ValueKind::Account
            | ValueKind::Name
            | ValueKind::Path
            | ValueKind::Shell
            | ValueKind::Sql,
        ) => (0, 0),
        Some(ValueKind::Amount) => (1, 0),
        Some(ValueKind::Id | ValueKind::Text) | None => (2, value.to_string().len() / 80),
    });
    // A request or a push has rows of its own, which show all of its arguments.
    let traffic = traffic::view_of(action);
    arguments.retain(|_| traffic.is_none());
    let loose = origins.iter().filter(|(of, _)| !arguments.iter().any(|(name, _)| name == *of));
    html! {
        section {
            h2 { "Exactly what " @if action.status.is_pending() { "will run" } @else { "was asked for" } }
            @if action.is_erased { p.note { "Its arguments and result have been erased." } }
            @if action.is_abridged { p.note { "It was denied, so its large arguments were not stored, and are not shown." } }
            @for warning in traffic.iter().flat_map(TrafficView::warnings) { p.note.bad { (untrusted(&warning)) } }
            dl.arguments {
                div { dt { "Tool" } dd { code { (untrusted(&call.tool)) } } }
                @if let Some(view) = &traffic { (traffic::rows(view)) }
                @for (name, value) in &arguments {
                    div {
                        dt.name { (text::name(name)) }
                        dd {
                            @for amount in amounts.get(name).into_iter().flatten() { p.amount { (amount) } }
                            (json_value(value))
                            (lookalike_warnings(value))
                            @for origin in origins.get(name).into_iter().flatten() { (value_origin(action, origin, value)) }
                        }
                    }
                }
            }
            @if let Some(view) = &traffic { (lookalike_warnings(&traffic::decoded_values(view))) }
            @for origin in loose.flat_map(|(_, origins)| origins) { (value_origin(action, origin, &Value::Null)) }
        }
    }
}

/// Renders where a value came from. The label is red only if a check objects to the argument, because some values are
/// meant to be written by the model.
fn value_origin(action: &Action, origin: &ValueOrigin, whole: &Value) -> Markup {
    let label = match origin.source {
        ValueSource::User => "From the user",
        ValueSource::Record => "From a record",
        ValueSource::Peer => "From an outsider",
        ValueSource::Text => "From untrusted text",
        ValueSource::Model => "From the model",
    };
    let objects =
        |finding: &Finding| finding.outcome != Verdict::Pass && finding.argument.as_ref() == Some(&origin.argument);
    let is_good = origin.source <= ValueSource::Record;
    let (value, seen) = (&origin.identity.value, origin.seen.as_ref());
    let is_the_whole = whole.is_number() || whole.as_str().is_some_and(|whole| whole.eq_ignore_ascii_case(value));
    html! {
        div.source {
            p {
                span.chip.good[is_good].bad[!is_good && action.checks.iter().any(objects)] { (label) } " "
                @if !is_the_whole { code { (shortened(value, 200)) } " " }
                @match seen.and_then(|seen| seen.action) {
                    Some(action) => a href={ "/actions/" (action) } { (untrusted(&origin.summary())) },
                    None => span.dim { (untrusted(&origin.summary())) },
                }
            }
            @if let Some(context) = seen.and_then(|seen| seen.context.as_ref()).filter(|_| !is_good) { blockquote { (untrusted(context)) } }
        }
    }
}

/// Groups items by top-level argument. Each item's key is a key of the policy's `arguments`, which may be a path into a
/// nested value.
fn by_argument<'a, T>(keyed: impl Iterator<Item = (&'a String, T)>) -> BTreeMap<String, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    keyed.for_each(|(key, item)| groups.entry(ArgumentRules::top_level_of(key)).or_default().push(item));
    groups
}

fn lookalike_warnings(value: &Value) -> Markup {
    html! {
        @for host in lookalike_hosts(value) {
            p.note.warn { "This names a host with letters that may pass for others. It is really " code { (host) } "." }
        }
    }
}

/// Returns the punycode form of each host name in `value` whose letters could be mistaken for others.
fn lookalike_hosts(value: &Value) -> BTreeSet<String> {
    let texts = trainstop_core::base::json::leaves(value).filter_map(Value::as_str);
    texts.flat_map(punycode_hosts).take(MAX_LOOKALIKE_HOSTS).collect()
}
