//! Says in plain words what a remembered approval covers, for whom and for how long. The card, the terminal and the API
//! all show these words. Values are quoted and escaped, so that none can pass for a part of the sentence.

use std::collections::BTreeMap;

use crate::model::remembered::{Cover, GroupMember, RememberScope, RememberTerm};
use crate::model::run::Run;

/// Describes one cover, such as `"ana@example.com" in to`.
pub fn describe_cover(cover: &Cover) -> String {
    match cover {
        Cover::Value { argument, value, .. } => format!("{value:?} in {argument}"),
        Cover::Host { argument, host } => format!("any URL on {host} in {argument}"),
        Cover::Folder { argument, folder } => {
            format!("any file directly in {folder:?}, except dot-files, in {argument}")
        }
        Cover::SameCall { resource, values } | Cover::ExactCall { resource, values } => {
            let on = resource.as_ref().map(|resource| format!(" on {resource:?}")).unwrap_or_default();
            let fixed = Vec::from_iter(
                values
                    .iter()
                    .map(|(pointer, value)| format!("{:?} = {value:?}", pointer.strip_prefix('/').unwrap_or(pointer))),
            );
            let with = if fixed.is_empty() { String::new() } else { format!(" with {}", fixed.join(", ")) };
            let rest =
                if matches!(cover, Cover::SameCall { .. }) { "whatever its other text" } else { "and nothing else" };
            format!("any call{on}{with}, {rest}")
        }
        Cover::Branch { repository, branch } => {
            format!("any push that only adds commits to the branch {branch:?} of {repository:?}")
        }
        Cover::WholeTool => "every call, whatever its arguments".to_owned(),
        Cover::Group { name, members, paths } => format!("the group {name:?}: {}", describe_members(members, paths)),
    }
}

/// Describes the calls that a group's cover applies to. The tools that have the same limits share one clause.
fn describe_members(members: &[GroupMember], paths: &[String]) -> String {
    let quoted = |paths: &[String]| Vec::from_iter(paths.iter().map(|path| format!("{path:?}"))).join(", ");
    let mut tools_by_limits = BTreeMap::<String, Vec<&str>>::new();
    for member in members.iter().filter(|member| member.takes_paths || paths.is_empty()) {
        let mut limits = if !paths.is_empty() {
            format!(" on {}", quoted(paths))
        } else if !member.folders.is_empty() {
            format!(" within {}", quoted(&member.folders))
        } else if member.takes_paths {
            " that names no path".to_owned()
        } else {
            String::new()
        };
        if !member.statements.is_empty() {
            let kinds = Vec::from_iter(member.statements.iter().map(|kind| kind.as_str()));
            limits += &format!(" with any SQL of the kinds {}", kinds.join(", "));
        }
        tools_by_limits.entry(limits).or_default().push(&member.tool);
    }
    let clauses = tools_by_limits.iter().map(|(limits, tools)| format!("any call of {}{limits}", tools.join(", ")));
    Vec::from_iter(clauses).join("; ")
}

/// Names the tool whose calls are covered, or its group if the approval covers that.
pub fn describe_tools(tool: &str, covers: &[Cover]) -> String {
    match covers.first() {
        Some(Cover::Group { name, .. }) => format!("the tools of {name:?}"),
        _ => tool.to_owned(),
    }
}

/// Describes whose calls are covered, such as `send_email by support-bot for "carol"`.
pub fn describe_scope(
    RememberScope { tool, agent, user, tenant, project, .. }: &RememberScope,
    covers: &[Cover],
) -> String {
    let tool = describe_tools(tool, covers);
    let part = |words: &str, value: &Option<String>| {
        value.as_ref().map(|value| format!(" {words} {value:?}")).unwrap_or_default()
    };
    format!("{tool} by {agent}{}{}{}", part("for", user), part("of tenant", tenant), part("in project", project))
}

/// Describes how long a term lasts for a call of `run`, such as "for 30 days".
pub fn describe_term(term: RememberTerm, days: u32, run: &Run) -> String {
    let length = if days == 1 { "1 day".to_owned() } else { format!("{days} days") };
    match term {
        RememberTerm::Run if run.is_standing() => format!("for {length}, even if the agent restarts"),
        RememberTerm::Run => format!("until this run is closed, at most {length}"),
        RememberTerm::Days => format!("for {length}, in any run"),
    }
}
