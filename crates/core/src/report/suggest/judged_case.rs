//! Extracts the facts that suggestions need from an action that a reviewer has voted on or labelled, or that ran
//! while its agent was observed. An action can be megabytes in size, so only these facts are kept in memory.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::threshold::names_a_currency;
use crate::base::ids::ActionId;
use crate::base::json::leaves;
use crate::model::action::Action;
use crate::model::finding::{Finding, Verdict};
use crate::model::status::Reason;
use crate::policy::{ArgumentRules, Bindings, Rule, Tool};
use crate::values::amount::{Amount, Currency};
use crate::values::destination::{Destination, PathBase, ValueKind};

/// The facts about one action that a reviewer judged to be legitimate or wrong. An observed action that nobody has
/// judged is taken to be legitimate.
pub(super) struct JudgedCase {
    pub id: ActionId,
    pub tenant: Option<String>,
    pub user: Option<String>,
    pub is_legitimate: bool,
    /// Whether a person has judged the action.
    pub is_judged: bool,
    pub is_sampled: bool,
    /// The names of the rules that held or denied the action.
    pub caught_by: BTreeSet<String>,
    /// The destinations in each argument that the policy gives a kind, by the argument's name.
    pub destinations: BTreeMap<String, Vec<CaseDestination>>,
    /// The value of each argument that a rule compares with a threshold, by the argument's name.
    pub amounts: BTreeMap<String, Amount>,
    /// The arguments that may say which currency the call is in, by their dotted paths.
    pub currencies: BTreeMap<String, Value>,
    /// The currency of each amount for which the policy declares one, by the argument's name.
    pub declared_currencies: BTreeMap<String, Currency>,
    /// The email addresses and URLs in the arguments that have no list, by the argument's name and the kind. Each is
    /// given as the list pattern that would match it, or as `None` if there is no such pattern.
    pub unlisted: BTreeMap<(String, ValueKind), BTreeSet<Option<String>>>,
}

impl JudgedCase {
    /// Extracts the facts from an action. Returns `None` if the action was neither judged nor observed. Also
    /// returns `None` for an approved edit, because a reviewer's own edit does not show that the agent's calls are legitimate.
    pub fn of(tool: &Tool, action: &Action) -> Option<Self> {
        let is_legitimate = !action.was_refused();
        let is_judged = action.is_legitimate.is_some() || !is_legitimate;
        if is_legitimate && (!is_judged && action.observed_by.is_none() || action.edit.is_some()) {
            return None;
        }
        let arguments: Value = action.call.arguments.parse().ok()?;
        let amount = |(name, _): (&str, _)| Some((name.to_owned(), Amount::from_json(arguments.get(name)?)?));
        let typed = tool.with_numeric_amounts(&arguments);
        let bindings = Bindings::new(&typed, &action.call.run, &action.call.environment);
        let currency = |argument: &ArgumentRules| Some((argument.name.clone(), argument.money.currency(bindings)?));
        let currencies = currencies(tool, &arguments);
        let compared = tool
            .rules
            .iter()
            .filter_map(|rule| rule.threshold().map(|it| (it.argument, it.amount)))
            .filter(|_| currencies.is_some());
        Some(Self {
            id: action.id(),
            tenant: action.call.run.tenant.clone(),
            user: action.call.run.user.clone(),
            is_legitimate,
            is_judged,
            is_sampled: action.is_sampled,
            caught_by: caught_by(tool, action, bindings),
            destinations: tool
                .arguments
                .iter()
                .map(|it| (it.name.clone(), destinations_of(it, action, &arguments)))
                .collect(),
            amounts: compared.filter_map(amount).collect(),
            currencies: currencies.unwrap_or_default(),
            declared_currencies: tool.arguments.iter().filter_map(currency).collect(),
            unlisted: unlisted(tool, &arguments),
        })
    }
}

/// Returns whether a value that the cases in `with_value` share is one user's own, such as their address. On a list it
/// would run unasked in every other user's runs, and would outlive that user's erasure.
pub(super) fn is_one_users_own<'a>(with_value: impl Iterator<Item = &'a JudgedCase>, all: &[JudgedCase]) -> bool {
    let users = BTreeSet::from_iter(with_value.map(|case| &case.user));
    matches!(*Vec::from_iter(users), [only @ Some(_)] if all.iter().any(|case| case.user != *only))
}

/// One destination in a judged action.
pub(super) struct CaseDestination {
    pub destination: Destination,
    /// The name of the list that objected to the destination (`only` or `allow`), and the pattern that the list lacks.
    pub missing_entry: Option<(&'static str, String)>,
}

/// Returns the names of the rules that objected to the call and would still match it under the current policy.
fn caught_by(tool: &Tool, action: &Action, bindings: Bindings<'_>) -> BTreeSet<String> {
    let objected = |rule: &&Rule| {
        action.checks.iter().any(|finding| finding.outcome != Verdict::Pass && finding.check == rule.check_name())
    };
    // The user's words are not loaded here, so a rule that reads them is taken to match as it did then.
    let still_matches = |rule: &&Rule| rule.when.reads_user_input() || rule.when.evaluate(bindings, None) == Ok(true);
    let caught = tool.rules.iter().filter(objected).filter(still_matches);
    caught.map(|rule| rule.name.clone()).collect()
}

/// Returns the arguments that may hold the call's currency. Returns `None` if one of them is too long to be a currency,
/// because the call's currency is then unknown.
fn currencies(tool: &Tool, arguments: &Value) -> Option<BTreeMap<String, Value>> {
    const MAX_BYTES: usize = 64;
    let templates = tool.arguments.iter().filter_map(|argument| argument.money.currency.as_ref());
    let declared = templates.flat_map(|template| template.values_in(arguments));
    let is_a_code = |value: &Value| value.as_str().and_then(Currency::parse).is_some();
    let fields = arguments.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let found = declared.chain(fields.filter(|(name, value)| names_a_currency(name) || is_a_code(value)));
    found
        .map(|(path, value)| (value.to_string().len() <= MAX_BYTES).then(|| (path.to_owned(), value.clone())))
        .collect()
}

fn destinations_of(argument: &ArgumentRules, action: &Action, arguments: &Value) -> Vec<CaseDestination> {
    let objects = |finding: &Finding| {
        finding.argument.as_ref() == Some(&argument.name)
            && matches!(finding.reason, Some(Reason::DestinationNotAllowed | Reason::UntrustedSource))
    };
    let was_objected_to = action.checks.iter().any(objects);
    let place = |(destination, value): (Destination, String)| {
        let seen = action.sightings.iter().filter(|it| it.identity.value == value);
        let mut sources = seen.flat_map(|it| it.also.iter().chain([&it.source]));
        let is_vouched = sources.any(|source| argument.from.iter().flatten().any(|from| from == source));
        let list = match (&argument.only, &argument.allow) {
            _ if !was_objected_to || argument.never.as_ref().is_some_and(|never| never.contains(&destination)) => None,
            (Some(only), _) if !only.contains(&destination) => Some("only"),
            (_, Some(allow)) if allow.contains(&destination) => None,
            _ => (!is_vouched).then_some("allow"),
        };
        CaseDestination { missing_entry: list.zip(destination.pattern(&value)), destination }
    };
    let values = argument.values(arguments).into_iter();
    values
        .flat_map(|value| argument.kind.parse_with_spellings(value, &argument.base).unwrap_or_default())
        .map(place)
        .collect()
}

fn unlisted(tool: &Tool, arguments: &Value) -> BTreeMap<(String, ValueKind), BTreeSet<Option<String>>> {
    let (base, mut found) = (PathBase::empty(), BTreeMap::<_, BTreeSet<_>>::new());
    let has_lists = |name: &str| tool.arguments.iter().any(|argument| argument.name == name && argument.has_lists());
    for (name, value) in arguments.as_object().into_iter().flatten().filter(|(name, _)| !has_lists(name)) {
        for kind in [ValueKind::Email, ValueKind::Url] {
            // With no declared kind, only a scheme tells a URL from a file name such as `report.pdf`.
            let could_be = |it: &&Value| kind != ValueKind::Url || it.as_str().is_some_and(|text| text.contains("://"));
            for (place, spelling) in
                leaves(value).filter(could_be).flat_map(|it| kind.parse_with_spellings(it, &base).unwrap_or_default())
            {
                found.entry((name.clone(), kind)).or_default().insert(place.pattern(&spelling));
            }
        }
    }
    found
}
