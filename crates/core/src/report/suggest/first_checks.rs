//! Drafts the checks with which a tool's usual calls can run unasked, while any other call waits for a reviewer.
//!
//! Nobody has approved an observed call, and an attack may be among them. A draft therefore trusts only what several
//! calls agree on, and it ends `approval.required` only if it can account for every argument.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::argument_limits::{self, ArgumentLimit, ArgumentUsage};
use super::judged_case::JudgedCase;
use super::observed::{ToolUsage, holds_money};
use super::{MIN_AGREEING, Suggestion, threshold};
use crate::base::ids::ActionId;
use crate::calls::observing::can_run_unasked;
use crate::model::status::Risk;
use crate::policy::{ArgumentRules, Policy, Tool, takes_unparsed_program};
use crate::values::amount::Amount;

/// The number of observed calls that a tool needs before checks are drafted for it.
const MIN_CALLS: usize = 5;
const DAY_SECONDS: u32 = 24 * 60 * 60;

/// Returns the drafted checks. The error completes a sentence that says why the tool keeps asking.
pub(super) fn draft(policy: &Policy, tool: &Tool, usage: &ToolUsage) -> Result<Vec<Suggestion>, String> {
    // A read and a coding agent's own tools are limited by the lists that they already have, and by the sandbox.
    if tool.risk == Risk::Read || !can_run_unasked(tool) || usage.latest.iter().any(|it| it.call.is_from_hook()) {
        return Err("checks are drafted only for a side effect that is not a coding agent's own tool".to_owned());
    }
    if usage.latest.len() < MIN_CALLS {
        return Err(format!("fewer than {MIN_CALLS} of its observed calls went well"));
    }
    let cases = Vec::from_iter(usage.latest.iter().filter_map(|action| JudgedCase::of(tool, action)));
    let calls: Vec<(ActionId, Map<String, Value>)> =
        usage.latest.iter().map(|action| (action.id(), action.call.arguments.parse().unwrap_or_default())).collect();
    let mut arguments = BTreeMap::<&str, Vec<_>>::new();
    for (id, call) in &calls {
        for (name, value) in call.iter().filter(|(_, value)| !value.is_null()) {
            arguments.entry(name).or_default().push((*id, value));
        }
    }
    arguments.retain(|_, values| values.len() >= MIN_AGREEING);
    if takes_unparsed_program(&tool.upstream_name, arguments.keys().copied(), &tool.arguments) {
        return Err("it looks as if it takes a program, which no list of values can limit".to_owned());
    }

    let has_user = usage.latest.iter().any(|action| !action.call.run.is_standing());
    let (mut suggestions, mut is_limited, mut free) = (Vec::new(), !tool.verifiers.is_empty(), Vec::new());
    for (name, values) in &arguments {
        let is_optional = values.len() < calls.len();
        let argument = ArgumentUsage { policy, tool, name, values, cases: &cases, is_optional, has_user };
        match argument_limits::draft(&argument).ok_or_else(|| format!("no limit could be drafted for `{name:.100}`"))? {
            ArgumentLimit::Values(drafted) => {
                is_limited = true;
                suggestions.extend(drafted);
            }
            ArgumentLimit::Partial(drafted) => {
                free.push(format!("`{name:.100}`"));
                suggestions.extend(drafted);
            }
        }
    }
    if !is_limited {
        return Err("it has no recipient, amount or choice that a check could limit".to_owned());
    }
    let evidence = Vec::from_iter(calls.iter().rev().map(|(id, _)| *id).take(MIN_CALLS));
    suggestions.extend(rule_on_other_arguments(tool, arguments.keys().copied(), &evidence));
    let seldom_left_out = arguments.iter().filter(|(_, values)| calls.len() - values.len() < MIN_AGREEING);
    suggestions.extend(rule_on_missing_arguments(tool, seldom_left_out.map(|(name, _)| *name), &evidence));
    let is_in_every_call = |name: &&str| {
        let is_a_cost = |value| Amount::from_json(value).is_some_and(|amount| !amount.is_negative());
        holds_money(tool, name)
            && calls.iter().all(|(_, call)| call.get(*name).is_some_and(is_a_cost))
            && threshold::currency_paths(tool, name, &cases).is_empty()
    };
    suggestions.extend(daily_budget(policy, tool, usage, arguments.keys().copied().find(is_in_every_call), &evidence));
    if tool.approval_required {
        let rest =
            if free.is_empty() { String::new() } else { format!(" The agent still chooses {}.", free.join(", ")) };
        let why = format!("A call that passes these checks need not ask.{rest}");
        suggestions.push(Suggestion::new(tool, &["approval", "required"], false.into(), why, evidence));
    }
    Ok(suggestions)
}

/// Drafts a rule that holds a call with an argument, such as `bcc`, that was seldom or never seen and has no list.
fn rule_on_other_arguments<'a>(
    tool: &'a Tool,
    usual: impl Iterator<Item = &'a str>,
    evidence: &[ActionId],
) -> Option<Suggestion> {
    let listed = tool.arguments.iter().filter(|it| argument_limits::is_listed(tool, it));
    let mut known =
        Vec::from_iter(usual.map(str::to_owned).chain(listed.map(|it| ArgumentRules::top_level_of(&it.name))));
    known.sort();
    known.dedup();
    let takes_no_other =
        tool.schema.as_ref().is_some_and(|it| !it.names.is_empty() && it.names.iter().all(|it| known.contains(it)));
    let when = format!("args.exists(name, !(name in {}) && args[name] != null)", cel_list(&known));
    let why = "Any other argument was seldom or never seen, so a call that has one asks.".to_owned();
    argument_limits::holding_rule(tool, "unusual_argument", when, why, evidence.to_vec()).filter(|_| !takes_no_other)
}

/// Drafts a rule that holds a call which leaves out an argument that calls nearly always had. No list sees the default
/// that the tool would use, such as every channel, or false for `dry_run`.
fn rule_on_missing_arguments<'a>(
    tool: &Tool,
    usual: impl Iterator<Item = &'a str>,
    evidence: &[ActionId],
) -> Option<Suggestion> {
    let required = tool.schema.as_ref().and_then(|schema| schema.json.get("required")?.as_array());
    let is_required = |name: &str| required.into_iter().flatten().any(|it| it == name);
    let names = Vec::from_iter(usual.filter(|name| !is_required(name)).map(str::to_owned));
    let when = format!("{}.exists(name, !(name in args) || args[name] == null)", cel_list(&names));
    let why = "A call asks if it leaves out an argument that nearly every call had.".to_owned();
    argument_limits::holding_rule(tool, "missing_argument", when, why, evidence.to_vec()).filter(|_| !names.is_empty())
}

fn cel_list(names: &[String]) -> String {
    format!("[{}]", Vec::from_iter(names.iter().map(|name| format!("'{}'", name.escape_default()))).join(", "))
}

/// Drafts a budget of twice an agent's busiest day, in `money` or else in calls. Any 24 hours lie within two calendar
/// days, so no observed call would have exceeded it.
fn daily_budget(
    policy: &Policy,
    tool: &Tool,
    usage: &ToolUsage,
    money: Option<&str>,
    evidence: &[ActionId],
) -> Option<Suggestion> {
    let name = format!("{}_per_day", tool.name);
    if !tool.costs.is_empty() || policy.budget(&name).is_some() {
        return None;
    }
    let totals = usage.days.values().filter_map(|day| match money {
        Some(argument) => day.amounts.get(argument).cloned(),
        None => Amount::from_json(&day.calls.into()),
    });
    let busiest = totals.max().filter(|total| *total > Amount::default())?;
    let limit: serde_json::Number = (&busiest + &busiest).canonical().parse().ok()?;
    let (cost, unit) = match money {
        Some(argument) => (json!(format!("{{args.{argument}}}")), format!("in `{argument}`")),
        None => (json!(1), "calls".to_owned()),
    };
    let is_brief = usage.period.is_none_or(|(first, last)| last.seconds_since(first) < DAY_SECONDS);
    let caution = if is_brief { " Less than a day was observed, so this is probably too low: raise it." } else { "" };
    let why = format!(
        "An agent's busiest day came to {busiest} {unit}. Past {limit} in 24 hours, its calls are denied.{caution}"
    );
    let mut suggestion = Suggestion::new(tool, &["cost", &name], cost, why, evidence.to_vec());
    suggestion.budget = Some(json!({ name: { "limit": limit, "per": "agent", "window_seconds": DAY_SECONDS } }));
    Some(suggestion)
}
