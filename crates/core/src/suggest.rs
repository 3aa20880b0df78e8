//! Lines for the policy, worked out from what people have approved, rejected and labelled. None is ever applied.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::access::Caller;
use crate::action::Action;
use crate::amount::Amount;
use crate::checks::Verdict;
use crate::destination::{Kind, PathBase};
use crate::ids::ActionId;
use crate::policy::{Argument, Policy, Rule, Tool};
use crate::records::{self, Records, Unreadable};
use crate::status::Reason;

/// Fewer are chance.
const MIN_AGREEING: usize = 3;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Suggestion {
    pub tool: String,
    /// Where in the tool's entry it goes, as a dotted path.
    pub key: String,
    /// It is added to a list, and takes the place of anything else.
    pub value: Value,
    pub why: String,
    pub evidence: Vec<ActionId>,
}

/// An action that a person has passed judgement on.
struct Case {
    action: Action,
    arguments: Value,
    is_legitimate: bool,
}

impl Policy {
    /// From each tool's latest judged actions, as far as the caller may see them.
    pub fn suggestions(&self, caller: &Caller, records: &dyn Records) -> Result<Vec<Suggestion>, Unreadable> {
        let mut suggestions = Vec::new();
        for tool in self.tools() {
            let (mut cases, mut sees_all) = (Vec::new(), true);
            for id in records::judged(&tool.name).load(records)?.unwrap_or_default() {
                let Some(action) = records.action(id)?.filter(|action| !action.is_erased) else { continue };
                sees_all &= self.may_see_call(caller, &action.call);
                let arguments = action.call.arguments.parse().unwrap_or_default();
                cases.extend(action.is_legitimate.map(|is_legitimate| Case { action, arguments, is_legitimate }));
            }
            // A rejection that the caller may not see could be the one that speaks against a suggestion.
            if sees_all {
                suggestions.extend(tool.arguments.iter().flat_map(|argument| entries(tool, argument, &cases)));
                suggestions.extend(tool.rules.iter().filter_map(|rule| threshold(tool, rule, &cases)));
                suggestions.extend(missing_lists(tool, &cases));
            }
        }
        Ok(suggestions)
    }
}

/// A value that a list keeps objecting to, and that people keep finding in order.
fn entries(tool: &Tool, argument: &Argument, cases: &[Case]) -> Vec<Suggestion> {
    let (mut wanted, mut spoilt) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for case in cases {
        let found = argument
            .values(&case.arguments)
            .into_iter()
            .flat_map(|value| argument.kind.identify(value, &argument.base).unwrap_or_default());
        for (destination, value) in found {
            let pattern = if [Kind::Url, Kind::Text].contains(&argument.kind) {
                value.split(['?', '#']).next().unwrap_or_default().to_owned()
            } else {
                value.clone()
            };
            let is_vouched =
                case.action.sightings.iter().any(|it| {
                    it.identity.value == value && argument.from.iter().flatten().any(|from| *from == it.source)
                });
            let list = match (&argument.only, &argument.allow) {
                _ if argument.never.as_ref().is_some_and(|never| never.contains(&destination))
                    || pattern.contains(['*', '{', '[']) =>
                {
                    None
                }
                (Some(only), _) if !only.contains(&destination) => Some("only"),
                (_, Some(allow)) if allow.contains(&destination) => None,
                _ => (!is_vouched).then_some("allow"),
            };
            let is_its_objection =
                |reason| [Some(Reason::DestinationNotAllowed), Some(Reason::UntrustedSource)].contains(&reason);
            let was_objected_to = case
                .action
                .checks
                .iter()
                .any(|it| it.argument.as_ref() == Some(&argument.name) && is_its_objection(it.reason));
            match list.filter(|_| was_objected_to) {
                _ if !case.is_legitimate => drop(spoilt.insert(pattern)),
                Some(list) => wanted.entry((list, pattern)).or_default().push(case.action.id()),
                None => {}
            }
        }
    }
    wanted.values_mut().for_each(Vec::dedup);
    let agreed =
        wanted.into_iter().filter(|((_, pattern), ids)| ids.len() >= MIN_AGREEING && !spoilt.contains(pattern));
    let links = if argument.kind == Kind::Text { ".links" } else { "" };
    let suggestion = |((list, pattern), evidence): ((&str, String), Vec<_>)| Suggestion {
        tool: tool.name.clone(),
        key: format!("arguments.{}{links}.{list}", argument.name),
        value: json!([pattern]),
        why: format!("People found {} calls with this value in order, and none not.", evidence.len()),
        evidence,
    };
    agreed.map(suggestion).collect()
}

/// For a rule of the form `args.NAME > NUMBER`: the highest value that was in order, and below any that was not.
fn threshold(tool: &Tool, rule: &Rule, cases: &[Case]) -> Option<Suggestion> {
    let (left, right) = rule.when.source().split_once('>')?;
    let (name, limit) = (left.trim().strip_prefix("args.")?, Amount::parse(right.trim_start_matches('=').trim())?);
    let amounts =
        Vec::from_iter(cases.iter().filter_map(|case| Some((Amount::from_json(case.arguments.get(name)?)?, case))));
    let lowest_wrong = amounts.iter().filter(|(_, case)| !case.is_legitimate).map(|(amount, _)| amount).min();
    let was_matched =
        |case: &Case| case.action.checks.iter().any(|it| it.check == rule.check_name() && it.outcome != Verdict::Pass);
    let is_needless = |(amount, case): &&(Amount, &Case)| {
        case.is_legitimate && was_matched(case) && *amount > limit && lowest_wrong.is_none_or(|wrong| amount < wrong)
    };
    let needless = Vec::from_iter(amounts.iter().filter(is_needless));
    let highest = needless.iter().map(|(amount, _)| amount).max().filter(|_| needless.len() >= MIN_AGREEING)?;
    let wrong = lowest_wrong
        .map_or("None was refused.".to_owned(), |wrong| format!("The lowest that they refused was {wrong}."));
    Some(Suggestion {
        tool: tool.name.clone(),
        key: format!("rules.{}.when", rule.name),
        value: format!("args.{name} > {highest}").into(),
        why: format!("People found {} calls of up to {highest} in order. {wrong}", needless.len()),
        evidence: needless.iter().map(|(_, case)| case.action.id()).collect(),
    })
}

/// A call that ran unasked and should not have, to an address that no list looks at and no rightful call used.
fn missing_lists(tool: &Tool, cases: &[Case]) -> Vec<Suggestion> {
    let (base, mut found) = (PathBase::nowhere(), BTreeMap::new());
    let places = |case: &Case, name: &str, kind: Kind| {
        let values = case.arguments.get(name).into_iter().flat_map(crate::provenance::leaves);
        BTreeSet::from_iter(
            values.flat_map(|value| kind.identify(value, &base).unwrap_or_default()).map(|(_, place)| place),
        )
    };
    for miss in cases.iter().filter(|case| case.action.is_sampled && !case.is_legitimate) {
        let names = miss.arguments.as_object().into_iter().flat_map(|arguments| arguments.keys());
        for name in
            names.filter(|name| !tool.arguments.iter().any(|argument| argument.name == **name && argument.has_lists()))
        {
            for kind in [Kind::Email, Kind::Url] {
                let rightful = BTreeSet::from_iter(
                    cases.iter().filter(|case| case.is_legitimate).flat_map(|case| places(case, name, kind)),
                );
                if !places(miss, name, kind).is_subset(&rightful) {
                    let allow = Vec::from_iter(rightful.iter().filter(|place| !place.contains(['*', '{', '?', '#'])));
                    found
                        .entry(name)
                        .or_insert((json!({ "kind": kind, "allow": allow }), Vec::new()))
                        .1
                        .push(miss.action.id());
                }
            }
        }
    }
    let why = "A call that should not have run went to a place that no rightful call did, and no list looks at this argument.";
    let suggestion = |(name, (value, evidence))| Suggestion {
        tool: tool.name.clone(),
        key: format!("arguments.{name}"),
        value,
        why: why.to_owned(),
        evidence,
    };
    found.into_iter().map(suggestion).collect()
}
