//! Works out the cover of a call whose tool is in a group. The cover is the same for each of the group's tools, as long
//! as the call's paths stay in the tool's `folders` and its SQL stays within the tool's `statements`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{MAX_COVERS, destinations, is_forbidden};
use crate::base::json::object_keys;
use crate::model::remembered::{Cover, GroupMember};
use crate::policy::{ArgumentRules, Bindings, RememberGroup, Tool, takes_unparsed_program};
use crate::values::destination::ValueKind;
use crate::values::sql::classify;

/// Returns the call's cover, or `None` if the call does something that the group's approval must not cover.
pub(super) fn group_cover(tool: &Tool, group: &RememberGroup, bindings: Bindings<'_>) -> Option<Cover> {
    let member = group.members.iter().find(|member| member.tool == tool.name)?;
    // A tool that its caller runs may have no schema, so the names in the call count too.
    if takes_unparsed_program(&tool.upstream_name, object_keys(bindings.args), &tool.arguments)
        || !tool.arguments.iter().all(|argument| has_covered_sql(tool, member, argument, bindings.args))
    {
        return None;
    }
    let mut paths = BTreeSet::new();
    for argument in tool.arguments.iter().filter(|argument| argument.kind == ValueKind::Path) {
        for (path, _) in destinations(argument, bindings)? {
            if is_forbidden(argument, &path) {
                return None;
            }
            let machine = &*argument.base.machine;
            if !member.folders.iter().any(|folder| path.ordinary_path(Some(folder), machine).is_some()) {
                paths.insert(path.ordinary_path(None, machine)?.to_owned());
            }
        }
    }
    (paths.len() <= MAX_COVERS).then(|| Cover::Group {
        name: group.name.clone(),
        members: group.members.clone(),
        paths: Vec::from_iter(paths),
    })
}

/// Returns whether each statement in the argument is of a kind that the group covers, or that needs no approval.
fn has_covered_sql(tool: &Tool, member: &GroupMember, argument: &ArgumentRules, arguments: &Value) -> bool {
    let Some(settings) = &argument.sql else { return true };
    let unasked = argument.allow.as_ref().filter(|_| !tool.approval_required);
    argument.values(arguments).into_iter().all(|value| {
        let kinds = value.as_str().and_then(|sql| classify(sql, settings.dialect, &settings.functions).ok());
        kinds.is_some_and(|kinds| {
            kinds.into_iter().all(|kind| {
                member.statements.contains(&kind) || unasked.is_some_and(|allow| allow.contains_statement(kind))
            })
        })
    })
}
