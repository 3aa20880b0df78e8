//! The `destination` check: each argument that has a `kind` must be a valid value of that kind, and must satisfy its
//! `only`, `never` and `allow` lists. Text that has such lists must also be free of markup that the gate cannot vouch
//! for.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use super::Objection;
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::status::Reason;
use crate::policy::{ArgumentRules, Bindings, Tool};
use crate::values::destination::{Destination, LinkDoubt, ValueKind, command_parts};

pub(crate) const NAME: &str = "destination";

/// Returns one finding for each argument that fails, or a single passing finding if all the arguments pass.
pub(super) fn findings(tool: &Tool, call: &Call, bindings: Bindings<'_>) -> Vec<Finding> {
    let objections = tool.arguments.iter().filter_map(|argument| {
        let objection = check(argument, bindings).err()?;
        // The sandbox takes the place of a list of allowed commands. Only a denial applies to a confined command.
        let is_confined = argument.kind == ValueKind::Shell && call.is_contained();
        (!is_confined || is_forbidden(argument, bindings)).then_some(objection)
    });
    let mut findings = Vec::from_iter(objections.map(|objection| Finding::new(NAME, Err(objection))));
    if findings.is_empty() && !tool.arguments.is_empty() {
        findings.push(Finding::new(NAME, Ok(())));
    }
    findings
}

fn check(argument: &ArgumentRules, bindings: Bindings<'_>) -> Result<(), Objection> {
    let name = &argument.name;
    let deny = |message: String| Objection::deny(Reason::DestinationNotAllowed, message).about(name);
    let what = || if argument.kind == ValueKind::Text { format!("A link in `{name}`") } else { format!("`{name}`") };
    let forbid = || {
        deny(format!("{} is not one that this tool may use. Tell the user, and do not try another spelling.", what()))
    };
    if !argument.has_expected_shape(bindings.args) {
        return Err(deny(format!(
            "The arguments are not of the shape that `{name}` describes. Correct them and call again."
        )));
    }
    if let Some(settings) = &argument.sql {
        return super::sql::check(argument, settings, bindings.args);
    }
    let (mut is_unlisted, mut has_doubtful_link, mut unchecked_markup) = (false, false, None);
    for value in argument.values(bindings.args) {
        for destination in destinations(argument, value, bindings)
            .map_err(|expected| deny(format!("`{name}` must be {expected}. Correct it and call again.")))?
        {
            let is_forbidden = argument.forbids(&destination);
            let needs_approval = argument.holds(&destination);
            match destination.doubt {
                None if is_forbidden => return Err(forbid()),
                None => is_unlisted |= needs_approval,
                Some(LinkDoubt::MayNotBeALink) => has_doubtful_link |= is_forbidden || needs_approval,
                Some(LinkDoubt::UncheckedMarkup(construct)) => unchecked_markup = Some(construct),
            }
        }
    }
    if is_unlisted && argument.otherwise == Verdict::Deny {
        return Err(forbid());
    }
    let (reason, why) = match unchecked_markup {
        Some(construct) => (
            Reason::UncheckedMarkup,
            format!("`{name}` contains {construct}. The gate cannot tell what that would load or link to"),
        ),
        None if is_unlisted => {
            let subject = held_lines(argument, bindings).unwrap_or_else(|| format!("{} is", what()));
            (Reason::DestinationNotAllowed, format!("{subject} not on the allowed list"))
        }
        None if has_doubtful_link => (
            Reason::DestinationNotAllowed,
            format!("`{name}` contains text that may become a link that is not on the allowed list"),
        ),
        None => return Ok(()),
    };
    Err(Objection::hold(reason, format!("{why}, so a reviewer must approve the call.")).about(name))
}

/// Returns the byte ranges of the parts of a command line that would be held, or with `is_denied` be denied, if each
/// were the whole line.
pub(crate) fn objectionable_parts(argument: &ArgumentRules, line: &str, is_denied: bool) -> Vec<Range<usize>> {
    let objects = |it: &Destination| {
        argument.forbids(it) || (!is_denied || argument.otherwise == Verdict::Deny) && argument.holds(it)
    };
    let mut parts = command_parts(line);
    parts.retain(|part| {
        let parsed = ValueKind::Shell.parse(&line.get(part.clone()).into(), &argument.base);
        parsed.map_or(true, |all| all.iter().any(objects))
    });
    parts
}

/// Returns the start of a sentence that names the held lines of a command with several lines. It quotes none of them.
fn held_lines(argument: &ArgumentRules, bindings: Bindings<'_>) -> Option<String> {
    let name = &argument.name;
    let line = bindings.args.get(name)?.as_str().filter(|_| argument.kind == ValueKind::Shell)?;
    if !line.trim().contains('\n') {
        return None;
    }
    let number_of = |part: &Range<usize>| line.split_at(part.start).0.matches('\n').count() + 1;
    let numbers = BTreeSet::from_iter(objectionable_parts(argument, line, false).iter().map(number_of));
    match Vec::from_iter(numbers.iter().map(usize::to_string)).as_slice() {
        [] => None,
        [only] => Some(format!("Line {only} of `{name}` is")),
        [first, _, _, _, _, _, ..] => Some(format!("{} lines of `{name}`, from line {first} on, are", numbers.len())),
        [earlier @ .., last] => Some(format!("Lines {} and {last} of `{name}` are", earlier.join(", "))),
    }
}

/// Returns whether a value of the call is on a `never` list, or cannot be shown not to be.
pub(crate) fn may_be_on_never_list(tool: &Tool, bindings: Bindings<'_>) -> bool {
    tool.arguments.iter().any(|argument| {
        let Some(never) = &argument.never else { return false };
        let may_match =
            |it: &Destination| never.may_forbid(it) || matches!(it.doubt, Some(LinkDoubt::UncheckedMarkup(_)));
        let may_be_listed = |value: &Value| match &argument.sql {
            Some(settings) => super::sql::may_be_listed(value, settings, never),
            None => destinations(argument, value, bindings).map_or(true, |all| all.iter().any(may_match)),
        };
        !argument.has_expected_shape(bindings.args) || argument.values(bindings.args).into_iter().any(may_be_listed)
    })
}

/// Returns whether a value of the argument is malformed, outside its `only` list or on its `never` list.
fn is_forbidden(argument: &ArgumentRules, bindings: Bindings<'_>) -> bool {
    let has_forbidden =
        |value| destinations(argument, value, bindings).map_or(true, |all| all.iter().any(|it| argument.forbids(it)));
    !argument.has_expected_shape(bindings.args) || argument.values(bindings.args).into_iter().any(has_forbidden)
}

/// Parses one value of an argument. The error says what the value should have been, such as "text".
fn destinations(
    argument: &ArgumentRules,
    value: &Value,
    bindings: Bindings<'_>,
) -> Result<Vec<Destination>, &'static str> {
    let has_lists = argument.has_lists();
    match argument.kind {
        ValueKind::Text if !has_lists => value.is_string().then(Vec::new).ok_or("text"),
        ValueKind::Amount => {
            let amount = argument.money.amount(value)?;
            // With no list to compare the amount with, only a budget needs its currency, and the `budget` check reports
            // an unknown one.
            let major = if has_lists {
                argument.money.major_units(amount, bindings).ok_or("in a known currency")?
            } else {
                amount
            };
            ValueKind::Amount
                .parse(&major.canonical().into(), &argument.base)
                .map_err(|_| ValueKind::Amount.expectation())
        }
        kind => kind.parse(value, &argument.base).map_err(|_| kind.expectation()),
    }
}

impl ArgumentRules {
    fn holds(&self, destination: &Destination) -> bool {
        // If the argument has `from`, the `provenance` check judges a value that is not in `allow`.
        self.from.is_none() && self.allow.as_ref().is_some_and(|allow| !allow.contains(destination))
            || self.never.as_ref().is_some_and(|never| never.might_contain(destination))
    }

    fn forbids(&self, destination: &Destination) -> bool {
        self.only.as_ref().is_some_and(|only| !only.contains(destination))
            || self.never.as_ref().is_some_and(|never| never.contains(destination))
    }
}
