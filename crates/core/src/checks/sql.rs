//! The part of the `destination` check for `kind: sql`. Its lists name kinds of statement.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Objection;
use crate::model::call::Call;
use crate::model::finding::Verdict;
use crate::model::status::Reason;
use crate::policy::{ArgumentRules, SqlSettings, Tool};
use crate::values::destination::{DestinationList, ValueKind};
use crate::values::sql::{StatementKind, classify};

/// The largest arguments that [`only_selects`] parses. It runs inside the writer, where other calls wait for it.
const MAX_REPARSED_BYTES: usize = 8 * 1024;

/// Checks every value of one argument. A denial of any value wins over a hold of another.
pub(super) fn check(argument: &ArgumentRules, settings: &SqlSettings, arguments: &Value) -> Result<(), Objection> {
    let name = &argument.name;
    let deny = |message: String| Objection::deny(Reason::DestinationNotAllowed, message).about(name);
    let mut doubt = None;
    for value in argument.values(arguments) {
        let sql =
            value.as_str().ok_or_else(|| deny(format!("`{name}` must be SQL text. Correct it and call again.")))?;
        if !argument.has_lists() {
            continue;
        }
        let kinds = match classify(sql, settings.dialect, &settings.functions) {
            Ok(kinds) => kinds,
            Err(unparsed) => {
                let fault = format!("The gate cannot tell what the SQL in `{name}` does, because {}", unparsed.why);
                if argument.only.is_some() {
                    return Err(deny(format!("{fault}. Correct it, or write it more simply.")));
                }
                doubt = Some(fault);
                continue;
            }
        };
        let outside = |list: &Option<DestinationList>| first_kind(&kinds, list.as_ref()?, false);
        let forbidden = argument.never.as_ref().and_then(|never| first_kind(&kinds, never, true));
        if let Some(kind) = forbidden.or_else(|| outside(&argument.only)) {
            return Err(deny(format!(
                "`{name}` has {}, which this tool may not run. Tell the user, and do not try it another way.",
                describe(kind)
            )));
        }
        if let Some(kind) = outside(&argument.allow) {
            doubt = Some(format!("`{name}` has {}", describe(kind)));
        }
    }
    match (doubt, argument.otherwise) {
        (None, _) => Ok(()),
        (Some(doubt), Verdict::Deny) => Err(deny(format!("{doubt}. This tool may not run it, so tell the user."))),
        (Some(doubt), Verdict::Hold | Verdict::Pass) => {
            let message = format!("{doubt}. A reviewer must approve the call.");
            Err(Objection::hold(Reason::DestinationNotAllowed, message).about(name))
        }
    }
}

/// Returns whether the SQL in `value` has a statement of a kind that is in `list`, or does not parse.
pub(super) fn may_be_listed(value: &Value, settings: &SqlSettings, list: &DestinationList) -> bool {
    let kinds = value.as_str().and_then(|sql| classify(sql, settings.dialect, &settings.functions).ok());
    kinds.is_none_or(|kinds| first_kind(&kinds, list, true).is_some())
}

/// Returns whether the call has SQL, and all of its SQL only reads. Such a call is no way around a rejection, and
/// repeating it does no harm. That is not so if the tool also has a destination, such as an address for the rows.
pub(crate) fn only_selects(tool: &Tool, call: &Call) -> bool {
    let with_sql = || tool.arguments.iter().filter_map(|argument| Some((argument, argument.sql.as_ref()?)));
    let does_more = tool.arguments.iter().any(|argument| ![ValueKind::Sql, ValueKind::Id].contains(&argument.kind));
    if with_sql().next().is_none() || does_more || call.arguments.as_str().len() > MAX_REPARSED_BYTES {
        return false;
    }
    let arguments: Value = call.arguments.parse().unwrap_or_default();
    let mut kinds = BTreeSet::new();
    for (argument, settings) in with_sql() {
        for value in argument.values(&arguments) {
            let found = value.as_str().and_then(|sql| classify(sql, settings.dialect, &settings.functions).ok());
            kinds.extend(found.unwrap_or_else(|| [StatementKind::Other].into()));
        }
    }
    kinds == [StatementKind::Select].into()
}

/// Returns the first of the kinds that is in the list, or with `is_listed` false, the first that is not.
fn first_kind(kinds: &BTreeSet<StatementKind>, list: &DestinationList, is_listed: bool) -> Option<StatementKind> {
    kinds.iter().copied().find(|kind| list.contains_statement(*kind) == is_listed)
}

fn describe(kind: StatementKind) -> String {
    if kind == StatementKind::Other {
        "a statement, a lock or a function call that is not known to be a plain read".to_owned()
    } else {
        format!("a statement of the kind `{kind}`")
    }
}
