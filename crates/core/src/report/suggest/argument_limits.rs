//! Drafts the check for one argument from the values that it was seen to have: a kind with a list, a threshold, or a
//! rule on a switch.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value, json};

use super::judged_case::{JudgedCase, is_one_users_own};
use super::observed::holds_money;
use super::threshold;
use super::{MIN_AGREEING, Suggestion};
use crate::base::ids::ActionId;
use crate::model::origin::ValueSource;
use crate::policy::{ArgumentRules, Policy, Rule, Tool, kind_named_by, words_of};
use crate::values::amount::Amount;
use crate::values::destination::{DestinationList, PathBase, Purpose, ValueKind};

/// The words that end the name of an argument which holds prose for people to read.
const PROSE_WORDS: [&str; 12] = [
    "body",
    "comment",
    "description",
    "memo",
    "message",
    "note",
    "notes",
    "reason",
    "subject",
    "summary",
    "text",
    "title",
];
/// The length of the longest text that is taken for one of a few choices, such as a status or a channel.
const MAX_CHOICE_BYTES: usize = 80;
/// The number of values in a drafted list. The most frequent are taken, so that a person can still read the list.
const MAX_LISTED: usize = 50;

/// One top-level argument of a tool, with the values that observed calls gave it.
pub(super) struct ArgumentUsage<'a> {
    pub policy: &'a Policy,
    pub tool: &'a Tool,
    pub name: &'a str,
    pub values: &'a [(ActionId, &'a Value)],
    /// The facts about the same calls, from which their currencies are taken.
    pub cases: &'a [JudgedCase],
    /// Whether some calls left the argument out.
    pub is_optional: bool,
    /// Whether some calls came with a user's words.
    pub has_user: bool,
}

/// How far an argument is limited, with the changes that this takes. There are none if the policy already does it.
pub(super) enum ArgumentLimit {
    /// Only its usual values run unasked.
    Values(Vec<Suggestion>),
    /// The agent may choose it, as it does an id or the words of a message.
    Partial(Vec<Suggestion>),
}

/// Returns `None` if the argument could do harm in a way that no drafted check would notice.
pub(super) fn draft(usage: &ArgumentUsage<'_>) -> Option<ArgumentLimit> {
    let ArgumentUsage { tool, name, values, .. } = usage;
    let declared = Vec::from_iter(tool.arguments.iter().filter(|it| ArgumentRules::top_level_of(&it.name) == *name));
    // The rules of a tool that always asks were not written to say what may run unasked.
    let is_in_a_rule =
        !tool.approval_required && tool.rules.iter().any(|rule| rule.when.arguments().any(|read| read == name));
    // A list on one field of an object does not limit the object's other fields.
    if tool.approval_required && usage.items().filter(|(_, value)| value.is_object()).count() >= MIN_AGREEING {
        return None;
    }
    let is_plain_name =
        name.starts_with(char::is_alphabetic) && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let own = match *declared {
        [only] if only.kind == ValueKind::Text && is_listed(tool, only) => {
            return Some(ArgumentLimit::Partial(Vec::new()));
        }
        [_, ..] if declared.iter().all(|it| is_listed(tool, it)) => return Some(ArgumentLimit::Values(Vec::new())),
        [only] if only.name == *name && is_plain_name => Some(only),
        [] if is_plain_name => None,
        _ => return None,
    };
    let named = own.map(|own| own.kind).or_else(|| kind_named_by(name));
    let all = |test: &dyn Fn(&Value) -> bool| values.iter().all(|(_, value)| test(value));
    let is_number = |value: &Value| value.is_number() || holds_money(tool, name) && Amount::from_json(value).is_some();
    match named {
        Some(ValueKind::Shell | ValueKind::Sql) => None,
        Some(ValueKind::Id) => Some(ArgumentLimit::Partial(Vec::new())),
        _ if all(&Value::is_boolean) => Some(ArgumentLimit::Partial(switch_rule(usage).into_iter().collect())),
        Some(ValueKind::Amount) | None if all(&is_number) => {
            let mut drafted = Vec::new();
            if own.is_none() && named.is_some() {
                let why = format!("`{name}` holds an amount.");
                drafted.push(usage.suggest(&["arguments", name], json!({ "kind": ValueKind::Amount }), why));
            }
            if !is_in_a_rule {
                drafted.push(threshold_rule(usage)?);
                drafted.extend(negative_rule(usage));
            }
            // A count, such as a priority, says little about what a call does.
            Some(if named.is_some() { ArgumentLimit::Values(drafted) } else { ArgumentLimit::Partial(drafted) })
        }
        _ => {
            let kind = own.map(|own| own.kind).or_else(|| kind_of_values(usage))?;
            let list = vec![allow_list(usage, kind, own)];
            Some(if kind == ValueKind::Text { ArgumentLimit::Partial(list) } else { ArgumentLimit::Values(list) })
        }
    }
}

/// Returns whether the policy says which values of the argument may run unasked. An `only` list says so for a
/// tool that already runs unasked, and otherwise only says what a reviewer may be asked.
pub(super) fn is_listed(tool: &Tool, argument: &ArgumentRules) -> bool {
    argument.allow.is_some() || argument.from.is_some() || argument.only.is_some() && !tool.approval_required
}

/// Drafts a rule that holds a call. A tool that runs unasked and has a rule of that name is taken to have been drafted
/// already, and gets none. A tool that is about to stop asking needs the rule, so there it gets another name.
pub(super) fn holding_rule(
    tool: &Tool,
    name: &str,
    when: String,
    why: String,
    evidence: Vec<ActionId>,
) -> Option<Suggestion> {
    let numbered = (2..tool.rules.len() + 2).map(|number| format!("{name}_{number}"));
    let mut names = [name.to_owned()].into_iter().chain(numbered.filter(|_| tool.approval_required));
    let name = names.find(|name| tool.rules.iter().all(|rule| rule.name != *name))?;
    Some(Suggestion::new(tool, &["rules"], json!([{ "name": name, "when": when, "then": "hold" }]), why, evidence))
}

impl ArgumentUsage<'_> {
    fn suggest(&self, keys: &[&str], value: Value, why: String) -> Suggestion {
        Suggestion::new(self.tool, keys, value, why, self.examples())
    }

    fn examples(&self) -> Vec<ActionId> {
        self.values.iter().rev().take(MIN_AGREEING).map(|(id, _)| *id).collect()
    }

    /// Returns every value, with a list standing for its items.
    fn items(&self) -> impl Iterator<Item = (ActionId, &Value)> {
        self.values.iter().flat_map(|(id, value)| {
            value.as_array().map_or(std::slice::from_ref(*value), Vec::as_slice).iter().map(|item| (*id, item))
        })
    }

    /// Returns the CEL condition that a call has the argument.
    fn is_given(&self) -> String {
        format!("has(args.{0}) && args.{0} != null", self.name)
    }
}

/// Returns the kind that the values of an undeclared argument have, but for a few outliers.
fn kind_of_values(usage: &ArgumentUsage<'_>) -> Option<ValueKind> {
    let nearly_all = |test: &dyn Fn(&Value) -> bool| {
        let (all, outliers) = (usage.items().count(), usage.items().filter(|(_, value)| !test(value)).count());
        outliers < MIN_AGREEING.max(all / 100) && all - outliers >= MIN_AGREEING
    };
    let fits = |kind: ValueKind| nearly_all(&|value| kind.parse(value, &PathBase::empty()).is_ok());
    let all_texts = |test: fn(&str) -> bool| nearly_all(&|value| value.as_str().is_some_and(test));
    let last_word = words_of(usage.name).into_iter().rfind(|word| !word.is_empty())?;
    let candidates = [
        PROSE_WORDS.contains(&last_word.as_str()).then_some(ValueKind::Text),
        kind_named_by(usage.name).filter(|kind| *kind != ValueKind::Amount),
        Some(ValueKind::Email),
        // With no declared kind, only a scheme tells a URL from a file name such as `report.pdf`.
        all_texts(|text| text.contains("://")).then_some(ValueKind::Url),
        all_texts(|text| text.len() <= MAX_CHOICE_BYTES && !text.contains('\n')).then_some(ValueKind::Name),
    ];
    candidates.into_iter().flatten().find(|kind| fits(*kind))
}

/// Drafts the list of the values that several calls had, or for a text, of its links. No value is widened to a pattern:
/// many addresses at one domain do not show that the domain is the user's own.
fn allow_list(usage: &ArgumentUsage<'_>, kind: ValueKind, own: Option<&ArgumentRules>) -> Suggestion {
    let nowhere = PathBase::empty();
    let base = own.map_or(&nowhere, |own| &own.base);
    let mut calls_by_pattern = BTreeMap::<_, BTreeSet<_>>::new();
    for (id, value) in usage.items() {
        for (destination, spelling) in kind.parse_with_spellings(value, base).unwrap_or_default() {
            let Some(pattern) = destination.pattern(&spelling) else { continue };
            let mut list = DestinationList::new(Purpose::Permit);
            if list.add(kind, &pattern, base).is_ok() && list.contains(&destination) {
                calls_by_pattern.entry(pattern).or_default().insert(id);
            }
        }
    }
    let seen = calls_by_pattern.len();
    let mut frequent = Vec::from_iter(calls_by_pattern.into_iter().filter(|(_, ids)| ids.len() >= MIN_AGREEING));
    let cases = HashMap::<_, _>::from_iter(usage.cases.iter().map(|case| (case.id, case)));
    frequent.retain(|(_, ids)| !is_one_users_own(ids.iter().filter_map(|id| cases.get(id).copied()), usage.cases));
    frequent.sort_by_key(|(_, ids)| std::cmp::Reverse(ids.len()));
    let allow = BTreeSet::from_iter(frequent.into_iter().take(MAX_LISTED).map(|(pattern, _)| pattern));

    let traced_kind = if kind == ValueKind::Text { ValueKind::Url } else { kind };
    let mut labels = usage.policy.tools().into_iter().flat_map(|tool| &tool.labels.source_labels);
    let of = own.and_then(|own| own.of.as_ref());
    let has_records = labels.any(|it| (it.source, it.kind, it.of.as_ref()) == (ValueSource::Record, traced_kind, of));
    let sources = [usage.has_user.then_some(ValueSource::User), has_records.then_some(ValueSource::Record)];
    let from = Vec::from_iter(sources.into_iter().flatten());

    let things = if kind == ValueKind::Text { "links" } else { "values" };
    let giver = |source: &ValueSource| if *source == ValueSource::User { "the user" } else { "a record" };
    let unless = match *from {
        [] => String::new(),
        _ => format!(", unless {} gave it", Vec::from_iter(from.iter().map(giver)).join(" or ")),
    };
    let (name, listed) = (usage.name, allow.len());
    let why = match listed {
        0 if kind == ValueKind::Text => format!("A call with a link in `{name}` asks{unless}."),
        0 => format!("No value of `{name}` is usual, so every value asks{unless}."),
        _ => {
            format!("`{name}` lists the usual {things}, {listed} of the {seen} that were seen. Any other asks{unless}.")
        }
    };
    let advice = if 2 * listed < seen && !has_records {
        " If a lookup returns such values, label that field of its result as a `record` first, and fewer calls will ask."
    } else {
        ""
    };
    let mut lists = Map::from_iter([("allow".to_owned(), json!(allow))]);
    lists.extend((!from.is_empty()).then(|| ("from".to_owned(), json!(from))));
    let mut entry = Map::from_iter([("kind".to_owned(), json!(kind))]);
    if kind == ValueKind::Text {
        entry.insert("links".to_owned(), lists.into());
    } else {
        entry.extend(lists);
    }
    usage.suggest(&["arguments", usage.name], entry.into(), why + advice)
}

/// Drafts a rule that holds a number above the largest that several calls reached. Each currency has its own threshold,
/// and an amount in any other currency is held.
fn threshold_rule(usage: &ArgumentUsage<'_>) -> Option<Suggestion> {
    let ArgumentUsage { tool, name, values, cases, .. } = usage;
    let amounts =
        HashMap::<_, _>::from_iter(values.iter().filter_map(|(id, value)| Some((*id, Amount::from_json(value)?))));
    let usual_most = |cases: &[&JudgedCase]| {
        let mut amounts = Vec::from_iter(cases.iter().filter_map(|case| amounts.get(&case.id)));
        amounts.sort();
        amounts.into_iter().nth_back(MIN_AGREEING - 1)
    };
    let is_money = holds_money(tool, name);
    let paths = if is_money { threshold::currency_paths(tool, name, cases) } else { BTreeSet::new() };
    let (is_large, why) = if paths.is_empty() {
        let most = usual_most(&Vec::from_iter(cases.iter()))?;
        let why = format!("At least {MIN_AGREEING} calls had `{name}` of {most} or more. A larger one asks.");
        (format!("args.{name} > {most}"), why)
    } else {
        let exception = |cases: Vec<&JudgedCase>| {
            let conditions = paths.iter().map(|path| threshold::currency_condition(path, &cases));
            let conditions = conditions.collect::<Option<Vec<_>>>()?.join(" && ");
            Some(format!("{}{conditions} && args.{name} <= {})", Rule::EXCEPTION, usual_most(&cases)?))
        };
        let exceptions = String::from_iter(threshold::by_currency(&paths, cases.iter()).filter_map(exception));
        let why = format!(
            "In each currency, `{name}` may be as large as at least {MIN_AGREEING} calls had it. Any other amount asks."
        );
        (format!("args.{name} > 0{exceptions}"), why)
    };
    let when = match (is_money, usage.is_optional) {
        (true, false) => is_large,
        // With no amount, a tool may act on the whole sum.
        (true, true) => format!("!({}) || {is_large}", usage.is_given()),
        (false, _) => format!("{} && {is_large}", usage.is_given()),
    };
    holding_rule(tool, &format!("large_{name}"), when, why, usage.examples())
}

/// Drafts a rule that holds a number below zero, which a tool may take for a payment the other way or for "no limit".
/// A number that is not money may be as low as several calls had it.
fn negative_rule(usage: &ArgumentUsage<'_>) -> Option<Suggestion> {
    let ArgumentUsage { tool, name, values, .. } = usage;
    let amounts = values.iter().filter_map(|(_, value)| Amount::from_json(value));
    let mut negative = Vec::from_iter(amounts.filter(|amount| amount.is_negative() && !holds_money(tool, name)));
    negative.sort();
    let least = negative.into_iter().nth(MIN_AGREEING - 1).unwrap_or_default();
    let when = format!("{} && args.{name} < {least}", usage.is_given());
    let why = format!("A call with `{name}` below {least} asks.");
    holding_rule(tool, &format!("negative_{name}"), when, why, usage.examples())
}

/// Drafts a rule that holds a call whose switch, such as `force`, has a setting that was seldom or never seen.
fn switch_rule(usage: &ArgumentUsage<'_>) -> Option<Suggestion> {
    let count = |setting: bool| usage.values.iter().filter(|(_, value)| **value == setting).count();
    let (name, is_given) = (usage.name, usage.is_given());
    // A tool may take `1` or `"yes"` for true, so the rule names the setting that passes.
    let (when, why) = match *Vec::from_iter([true, false].into_iter().filter(|it| count(*it) >= MIN_AGREEING)) {
        [] => (is_given, format!("No setting of `{name}` was in {MIN_AGREEING} calls, so a call that has one asks.")),
        [usual] => (
            format!("{is_given} && args.{name} != {usual}"),
            format!("`{name}` was nearly always {usual}, so any other setting asks."),
        ),
        _ => return None,
    };
    holding_rule(usage.tool, &format!("unusual_{name}"), when, why, usage.examples())
}
