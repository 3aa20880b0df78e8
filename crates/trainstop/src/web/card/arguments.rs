//! This module renders the part of a card that shows what will be sent: the view of the change, every argument that the
//! view leaves out, where each value came from, and the exact arguments.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use serde_json::Value;
use trainstop_core::Action;
use trainstop_core::model::finding::{Finding, Verdict};
use trainstop_core::model::origin::{EvidencePlace, ValueOrigin, ValueSource};
use trainstop_core::policy::{ArgumentRules, kind_named_by};
use trainstop_core::report::change::{CallShape, CallView};
use trainstop_core::values::destination::{ValueKind, punycode_hosts};

use super::edited::AgentsCall;
use super::{change, traffic};
use crate::web::text::{self, json_value, shortened, untrusted};

/// The maximum number of warnings about look-alike host names that are shown for one argument.
const MAX_LOOKALIKE_HOSTS: usize = 20;
/// The size of the largest arguments whose exact form is in the card, when a view shows them too. Larger ones are behind
/// a link.
const MAX_REPEATED_BYTES: usize = 32 << 10;
/// The arguments of a mail, in the order in which they are shown, with their labels.
const MAIL_HEADERS: [(&str, &str); 5] =
    [("from", "From"), ("to", "To"), ("cc", "Cc"), ("bcc", "Bcc"), ("subject", "Subject")];
/// The arguments that are shown in a fixed-width font, even if the policy does not say what they are.
const CODE_NAMES: [&str; 8] = ["cmd", "code", "command", "content", "function", "query", "script", "sql"];

/// Renders the section. With `wants_exact`, the exact arguments are unfolded, however large they are.
pub fn section(view: &CallView<'_>, original: Option<&AgentsCall>, wants_exact: bool) -> Markup {
    let (action, call) = (view.action, &view.action.call);
    let traffic = if let CallShape::Traffic(traffic) = &view.shape { Some(&**traffic) } else { None };
    let (in_view, mut listed): (Vec<_>, Vec<_>) =
        view.arguments.iter().partition(|(name, _)| change::shows(view, name));
    listed.sort_by_cached_key(|(name, value)| position(view, name, value));
    let origins = by_argument(action.sightings.iter().map(|origin| (&origin.argument, origin)));
    let loose = origins.iter().filter(|(of, _)| !listed.iter().any(|(name, _)| name == of));
    let list = html! {
        @if !listed.is_empty() || traffic.is_some() {
            dl.arguments.mail[matches!(view.shape, CallShape::Mail)] {
                @if let Some(traffic) = traffic { (traffic::rows(traffic)) }
                @for (name, value) in &listed {
                    (argument(view, original, (name, value), origins.get(*name).map_or(&[], Vec::as_slice)))
                }
            }
        }
    };
    let (own_view, is_list_first) = (change::view_of(view), matches!(view.shape, CallShape::OldAndNew(_)));
    let has_large_view = own_view.is_some() && call.arguments.as_str().len() > MAX_REPEATED_BYTES;
    html! {
        section #what {
            h2 { "What " @if action.status.is_pending() { "will happen" } @else { "was asked for" } }
            @if action.is_erased { p.note { "Its arguments and result have been erased." } }
            @if action.is_abridged { p.note { "It was denied, so its large arguments were not stored, and are not shown." } }
            @for warning in traffic.iter().flat_map(|it| it.warnings()) { p.note.bad { (untrusted(&warning)) } }
            @if let Some(own_view) = &own_view {
                @if is_list_first { (list) }
                @for (_, value) in &in_view { (lookalike_warnings(value)) }
                (own_view)
                @if !is_list_first { (list) }
                (change::preview(view))
            } @else {
                (change::preview(view))
                (list)
            }
            @if let Some(traffic) = traffic { (lookalike_warnings(&traffic::decoded_values(traffic))) }
            @for origin in loose.flat_map(|(_, origins)| origins) { (value_origin(action, original, origin, &Value::Null)) }
            (change::value_before(view))
            @if has_large_view && !wants_exact {
                a.more href="?exact=1#exact" { "The exact arguments" }
            } @else if own_view.is_some() || wants_exact {
                details #exact open[wants_exact] { summary { "The exact arguments" } (json_value(&view.arguments.clone().into())) }
            }
            p.aside { "The tool is " code { (untrusted(&call.tool)) } "." }
        }
    }
}

/// Returns an argument's place in the list. Amounts and destinations come first, and long text comes last, so that it
/// cannot push another argument out of sight.
fn position(view: &CallView<'_>, name: &str, value: &Value) -> (usize, usize) {
    if let Some((index, _)) = mail_header(view, name) {
        return (1, index);
    }
    let declared = view.tool.iter().flat_map(|tool| &tool.arguments);
    let kinds = declared.filter(|rules| ArgumentRules::top_level_of(&rules.name) == name).map(|rules| rules.kind);
    let length = value.as_str().map_or_else(|| value.to_string().len(), str::len) / 80;
    match kinds.min().or(kind_named_by(name).filter(|_| length == 0)) {
        Some(ValueKind::Amount) => (0, 0),
        _ if view.is_description(name) => (3, length + 1),
        _ if matches!(view.shape, CallShape::Mail) && ["body", "text", "message"].contains(&name) => (3, length + 1),
        Some(ValueKind::Id | ValueKind::Text) | None => (3, length),
        Some(_) => (2, 0),
    }
}

fn mail_header(view: &CallView<'_>, name: &str) -> Option<(usize, &'static str)> {
    let mut headers = MAIL_HEADERS.iter().enumerate().filter(|_| matches!(view.shape, CallShape::Mail));
    headers.find_map(|(index, (argument, label))| (*argument == name).then_some((index, *label)))
}

fn argument(
    view: &CallView<'_>,
    original: Option<&AgentsCall>,
    (name, value): (&String, &Value),
    origins: &[&ValueOrigin],
) -> Markup {
    let amounts = view.action.call.amounts.iter().filter(|(key, _)| ArgumentRules::top_level_of(key) == *name);
    let header = mail_header(view, name);
    html! {
        div.header[header.is_some()] {
            @if let Some((_, label)) = header { dt { (label) } }
            @else if name == "body" && matches!(view.shape, CallShape::Mail) { dt { "Body" } }
            @else { dt.name { (text::name(name)) } }
            dd.typed-code[CODE_NAMES.contains(&name.as_str()) && !matches!(view.shape, CallShape::Mail)] {
                @for (_, amount) in amounts { p.amount { (amount) } }
                (json_value(value))
                (lookalike_warnings(value))
                @if view.is_description(name) { p.source.dim { "These are the agent's own words. Nothing has checked them." } }
                @if let Some(original) = original.filter(|original| original.differs(name, value)) {
                    p.source { span.chip.warn { "Edited by " (untrusted(&original.editors)) } }
                }
                @for origin in origins { (value_origin(view.action, original, origin, value)) }
            }
        }
    }
}

/// Renders where a value came from. The label is red only if a check objects to the argument, because some values are
/// meant to be written by the model.
fn value_origin(action: &Action, original: Option<&AgentsCall>, origin: &ValueOrigin, whole: &Value) -> Markup {
    let label = match origin.source {
        ValueSource::Model if original.is_some_and(|original| original.lacks(origin)) => "From a reviewer",
        ValueSource::User if origin.seen.as_ref().is_some_and(|it| it.place == EvidencePlace::Approval) => {
            "From an approval"
        }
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
