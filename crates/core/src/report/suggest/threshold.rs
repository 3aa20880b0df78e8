//! Suggests a higher threshold for a rule of the form `args.NAME > NUMBER`.
//!
//! Approvals in one currency or for one tenant say nothing about another. If a tool is used with several currencies or
//! tenants, the suggestion therefore keeps the rule's threshold, and adds an exception for the currency and tenant that
//! the approvals came from.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::judged_case::JudgedCase;
use super::{MIN_AGREEING, Suggestion, SuggestionBasis};
use crate::policy::expression::Expression;
use crate::policy::{Rule, Threshold, Tool};
use crate::values::amount::{Amount, Currency};

/// Returns the suggestions for one rule, at most one for each currency.
pub(super) fn suggestions(basis: &SuggestionBasis<'_>, rule: &Rule) -> Vec<Suggestion> {
    let Some(Threshold { argument: name, .. }) = rule.threshold() else { return Vec::new() };
    let paths = currency_paths(basis.tool, name, basis.all);
    let groups = by_currency(&paths, basis.tenant_cases());
    groups.filter_map(|cases| in_one_currency(basis, rule, &paths, &cases)).collect()
}

/// Groups the cases by the values that they have at the currency's `paths`.
pub(super) fn by_currency<'a>(
    paths: &BTreeSet<&str>,
    cases: impl Iterator<Item = &'a JudgedCase>,
) -> impl Iterator<Item = Vec<&'a JudgedCase>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for case in cases {
        let code = |path: &&str| case.currencies.get(*path).map(|value| value.to_string().to_uppercase());
        groups.entry(Vec::from_iter(paths.iter().map(code))).or_default().push(case);
    }
    groups.into_values()
}

/// Returns whether an argument's name suggests that it holds a currency.
pub(super) fn names_a_currency(name: &str) -> bool {
    name.to_lowercase().contains("currency")
}

/// Returns the dotted paths of the arguments that give the currency of the argument `amount`. If the policy does not
/// declare them, this returns every argument that looks as if it holds a currency.
pub(super) fn currency_paths<'a>(tool: &'a Tool, amount: &str, cases: &'a [JudgedCase]) -> BTreeSet<&'a str> {
    let argument = tool.arguments.iter().find(|argument| argument.name == amount);
    if let Some(currency) = argument.and_then(|argument| argument.money.currency.as_ref()) {
        return currency.argument_paths().collect();
    }
    let in_schema = tool.schema.iter().flat_map(|schema| &schema.names).filter(|name| names_a_currency(name));
    in_schema.chain(cases.iter().flat_map(|case| case.currencies.keys())).map(String::as_str).collect()
}

/// Suggests a threshold from cases that share a currency. The threshold is the highest legitimate amount that the rule
/// caught and that is below every amount that was judged wrong. An amount that was only observed counts if enough
/// calls reached it, so that one outlier does not set the threshold.
fn in_one_currency(
    basis: &SuggestionBasis<'_>,
    rule: &Rule,
    paths: &BTreeSet<&str>,
    cases: &[&JudgedCase],
) -> Option<Suggestion> {
    let name = rule.threshold()?.argument;
    let amounts = Vec::from_iter(cases.iter().filter_map(|case| Some((case.amounts.get(name)?, *case))));
    let lowest_wrong = amounts.iter().filter(|(_, case)| !case.is_legitimate).map(|(amount, _)| *amount).min();
    let mut needless = Vec::from_iter(amounts.iter().copied().filter(|(amount, case)| {
        case.is_legitimate && case.caught_by.contains(&rule.name) && lowest_wrong.is_none_or(|wrong| *amount < wrong)
    }));
    needless.sort_by_key(|(amount, _)| std::cmp::Reverse(*amount));
    let is_supported =
        |(rank, (_, case)): &(usize, &(&Amount, &JudgedCase))| case.is_judged || rank + 1 >= MIN_AGREEING;
    let (_, &(highest, example)) =
        needless.iter().enumerate().find(is_supported).filter(|_| needless.len() >= MIN_AGREEING)?;

    let mut conditions = paths.iter().map(|path| currency_condition(path, cases)).collect::<Option<Vec<_>>>()?;
    conditions.extend(tenant_condition(basis));
    let source = rule.when.source();
    let when = if conditions.is_empty() && !source.contains(Rule::EXCEPTION) {
        format!("args.{name} > {highest}")
    } else {
        conditions.push(format!("args.{name} <= {highest}"));
        format!("{source}{}{})", Rule::EXCEPTION, conditions.join(" && "))
    };
    // Give up if the new expression does not compile, for example because it has become too long.
    Expression::compile(&when, &["args", "run"]).ok()?;

    let shown = |amount| as_money(basis.tool, name, amount, example);
    let wrong = match lowest_wrong {
        Some(wrong) => format!("The lowest that they refused was {}.", shown(wrong)),
        None => "None was refused.".to_owned(),
    };
    needless.sort_by_key(|(_, case)| case.id);
    let (count, highest) = (needless.len(), shown(highest));
    let why = if needless.iter().all(|(_, case)| case.is_judged) {
        format!("Reviewers judged {count} calls of up to {highest} to be legitimate. {wrong}")
    } else {
        format!("The rule caught {count} calls that nobody judged wrong, and {highest} is a usual amount. {wrong}")
    };
    let appended_text = when.strip_prefix(source).filter(|rest| rest.starts_with(Rule::EXCEPTION)).map(str::to_owned);
    let evidence = needless.iter().map(|(_, case)| case.id).collect();
    let mut suggestion = Suggestion::new(basis.tool, &["rules", &rule.name, "when"], when.into(), why, evidence);
    suggestion.appended_text = appended_text;
    Some(suggestion.for_tenant(basis.tenant))
}

/// Returns a CEL condition that is true when the currency argument at `path` is as it was in these cases. Returns
/// `None` if the path cannot be written as plain CEL field names.
pub(super) fn currency_condition(path: &str, cases: &[&JudgedCase]) -> Option<String> {
    if !path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte)) {
        return None;
    }
    let prefixes = path.match_indices('.').map(|(at, _)| path.split_at(at).0).chain([path]);
    let is_present = Vec::from_iter(prefixes.map(|prefix| format!("has(args.{prefix})"))).join(" && ");
    let spellings =
        BTreeSet::from_iter(cases.iter().filter_map(|case| case.currencies.get(path)).map(Value::to_string));
    Some(match Vec::from_iter(spellings).as_slice() {
        [] if path.contains('.') => format!("!({is_present})"),
        [] => format!("!{is_present}"),
        [only] => format!("{is_present} && args.{path} == {only}"),
        several => format!("{is_present} && args.{path} in [{}]", several.join(", ")),
    })
}

fn tenant_condition(basis: &SuggestionBasis<'_>) -> Option<String> {
    match basis.tenant {
        Some(tenant) => Some(format!("has(run.tenant) && run.tenant == {}", Value::from(tenant))),
        None => basis.has_tenants.then(|| "!has(run.tenant)".to_owned()),
    }
}

/// Formats an amount as money for a person to read. A rule sees the amount in the units that it was sent in, such as
/// cents.
fn as_money(tool: &Tool, name: &str, amount: &Amount, example: &JudgedCase) -> String {
    let is_in_minor_units = tool.arguments.iter().any(|it| it.name == name && it.money.is_in_minor_units);
    match example.declared_currencies.get(name) {
        Some(currency) if is_in_minor_units => currency.display(&currency.major_units(amount)),
        Some(currency) => currency.display(amount),
        // The policy does not declare the units, so the number is shown as it was sent.
        None => match example.currencies.values().find_map(|value| Currency::parse(value.as_str()?)) {
            Some(currency) => format!("{amount} ({})", currency.code()),
            None => amount.to_string(),
        },
    }
}
