//! Lines for the policy, worked out from what people have approved, rejected and labelled. None is ever applied.

mod case;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use self::case::{Case, threshold_of};
use crate::access::Caller;
use crate::destination::{Destination, Kind, List, Purpose};
use crate::ids::ActionId;
use crate::policy::{Argument, Policy, Rule, Tool};
use crate::records::{self, Records, Unreadable};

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

impl Policy {
    /// From each tool's latest judged actions, as far as the caller may see them.
    pub fn suggestions(&self, caller: &Caller, records: &dyn Records) -> Result<Vec<Suggestion>, Unreadable> {
        let mut suggestions = Vec::new();
        for tool in self.tools() {
            let (mut cases, mut sees_all) = (Vec::new(), true);
            for id in records::judged(&tool.name).load(records)?.unwrap_or_default() {
                let Some(action) = records.action(id)?.filter(|action| !action.is_erased) else { continue };
                sees_all &= self.may_see_call(caller, &action.call);
                cases.extend(Case::of(tool, &action));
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
    let (mut wanted, mut refused) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for case in cases {
        for place in case.places.get(&argument.name).into_iter().flatten() {
            match &place.wanted {
                _ if !case.is_legitimate => refused.push(&place.destination),
                Some(entry) => wanted.entry(entry).or_default().push((case.id, &place.destination)),
                None => {}
            }
        }
    }
    let links = if argument.kind == Kind::Text { ".links" } else { "" };
    let suggestion = |((key, pattern), places): (&(&str, String), Vec<(ActionId, &Destination)>)| {
        let mut evidence = Vec::from_iter(places.iter().map(|(id, _)| *id));
        evidence.dedup();
        let mut list = List::new(Purpose::Permit);
        list.add(argument.kind, pattern, &argument.base).ok().filter(|()| evidence.len() >= MIN_AGREEING)?;
        let is_right = places.iter().all(|(_, it)| list.contains(it)) && !refused.iter().any(|it| list.contains(it));
        is_right.then(|| Suggestion {
            tool: tool.name.clone(),
            key: format!("arguments.{}{links}.{key}", argument.name),
            value: json!([pattern]),
            why: format!("People found {} calls with this value in order, and none not.", evidence.len()),
            evidence,
        })
    };
    wanted.into_iter().filter_map(suggestion).collect()
}

/// The highest value that was in order, and below any that was not.
fn threshold(tool: &Tool, rule: &Rule, cases: &[Case]) -> Option<Suggestion> {
    let (name, limit) = threshold_of(rule)?;
    let amounts = Vec::from_iter(cases.iter().filter_map(|case| Some((case.amounts.get(name)?, case))));
    let lowest_wrong = amounts.iter().filter(|(_, case)| !case.is_legitimate).map(|(amount, _)| *amount).min();
    let needless = Vec::from_iter(amounts.iter().filter(|(amount, case)| {
        let is_below_the_wrong = lowest_wrong.is_none_or(|wrong| *amount < wrong);
        case.is_legitimate && case.objectors.contains(&rule.check_name()) && **amount > limit && is_below_the_wrong
    }));
    let highest = needless.iter().map(|(amount, _)| amount).max().filter(|_| needless.len() >= MIN_AGREEING)?;
    let wrong = lowest_wrong
        .map_or("None was refused.".to_owned(), |wrong| format!("The lowest that they refused was {wrong}."));
    Some(Suggestion {
        tool: tool.name.clone(),
        key: format!("rules.{}.when", rule.name),
        value: format!("args.{name} > {highest}").into(),
        why: format!("People found {} calls of up to {highest} in order. {wrong}", needless.len()),
        evidence: needless.iter().map(|(_, case)| case.id).collect(),
    })
}

/// A call that ran unasked and should not have, to an address that no list looks at and no rightful call used.
fn missing_lists(tool: &Tool, cases: &[Case]) -> Vec<Suggestion> {
    let mut found = BTreeMap::new();
    for miss in cases.iter().filter(|case| case.is_sampled && !case.is_legitimate) {
        for (key @ (name, kind), addresses) in &miss.unlisted {
            let rightful = cases.iter().filter(|case| case.is_legitimate).filter_map(|case| case.unlisted.get(key));
            let rightful = BTreeSet::from_iter(rightful.flatten().flatten());
            if !addresses.iter().all(|address| address.as_ref().is_some_and(|it| rightful.contains(it))) {
                found.entry(name).or_insert((json!({ "kind": kind, "allow": rightful }), Vec::new())).1.push(miss.id);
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
