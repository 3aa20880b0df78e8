//! Compiles `approval.remember.group`, which lets one remembered approval cover several tools that do one kind of work.

use std::path::Path;

use super::{ArgumentRules, ToolCompiler, ToolEntry, programs};
use crate::model::call::is_valid_tool_name;
use crate::model::caller::REVIEWER;
use crate::model::remembered::GroupMember;
use crate::model::status::Risk;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::{RememberFile, RememberOptionsFile};
use crate::values::destination::{ValueKind, coverable_folder};
use crate::values::sql::StatementKind;

/// The number of tools in one group. A reviewer must be able to read the whole list.
const MAX_MEMBERS: usize = 64;

/// The tools that one remembered approval covers together.
#[derive(Debug)]
pub struct RememberGroup {
    pub name: String,
    /// The group's tools, sorted by name.
    pub members: Vec<GroupMember>,
}

impl ToolCompiler<'_> {
    /// Returns the group of a tool that names one, and reports each key that would make its approval unsound.
    pub(super) fn remember_group(
        &self,
        name: &str,
        entry: &ToolEntry,
        arguments: &[ArgumentRules],
        diagnostics: &mut Diagnostics<'_>,
    ) -> Option<RememberGroup> {
        if let Some(RememberFile::Options(options)) = &self.file.defaults.approval.remember {
            let key_path = KeyPath::section("defaults").at("approval").at("remember");
            diagnostics.misplaced_keys(&key_path, group_keys(options), "under `defaults`");
        }
        let options = options_of(entry)?;
        let key_path = entry.key_path.at("approval").at("remember");
        let Some(group) = &options.group else {
            diagnostics.misplaced_keys(&key_path, group_keys(options), "without `group`");
            return None;
        };
        let has_kind = |kind| arguments.iter().any(|argument| argument.kind == kind);
        let unused = [
            ("whole_tool", options.whole_tool),
            ("folders", !options.folders.is_empty() && !has_kind(ValueKind::Path)),
            ("statements", !options.statements.is_empty() && !has_kind(ValueKind::Sql)),
        ];
        diagnostics.misplaced_keys(&key_path, unused, "on this tool of a group");
        let members = Vec::from_iter(self.group_entries(entry).map(|(tool, other)| self.group_member(tool, other)));
        if let Some((message, hint)) = self.fault_in_group(name, entry, options, arguments) {
            diagnostics.error(&key_path, message, hint);
        }
        if members.len() > MAX_MEMBERS {
            diagnostics.error(&key_path, format!("a group has at most {MAX_MEMBERS} tools"), "split the group");
        }
        let namesakes = self.entries.values().filter_map(options_of).filter(|other| other.group == options.group);
        if members.len() <= MAX_MEMBERS && namesakes.count() > members.len() {
            let message = format!("the tools of the group `{group}` have different terms, so they ask separately");
            let hint = "give them the same `days`, `reviewer_role` and `separation_of_duties`, and a quorum of 1";
            diagnostics.warn(&key_path, message, hint);
        }
        Some(RememberGroup { name: group.clone(), members })
    }

    /// Returns the tools that share a remembered approval with `entry`, which is among them. They name the same group
    /// and have the same terms, so whoever may approve one of them may approve them all.
    pub(super) fn group_entries<'a>(
        &'a self,
        entry: &'a ToolEntry,
    ) -> impl Iterator<Item = (&'a String, &'a ToolEntry)> {
        let defaults = &self.file.defaults.approval;
        let terms = move |entry: &'a ToolEntry| {
            let (options, approval) = (options_of(entry)?, &entry.file.approval);
            let role = approval.reviewer_role.as_deref().or(defaults.reviewer_role.as_deref()).unwrap_or(REVIEWER);
            let is_separated = approval.separation_of_duties.or(defaults.separation_of_duties).unwrap_or(true);
            let needs_one_vote = entry.file.risk != Risk::Critical && approval.quorum.or(defaults.quorum) <= Some(1);
            needs_one_vote.then_some((options.group.as_ref()?, options.days, role, is_separated))
        };
        let own = terms(entry);
        self.entries.iter().filter(move |(_, other)| own.is_some() && terms(other) == own).take(MAX_MEMBERS + 1)
    }

    fn group_member(&self, tool: &str, entry: &ToolEntry) -> GroupMember {
        let options = options_of(entry);
        let folders = options.iter().flat_map(|options| &options.folders);
        GroupMember {
            tool: tool.to_owned(),
            takes_paths: entry.file.arguments.values().any(|argument| argument.kind == Some(ValueKind::Path)),
            folders: folders.filter_map(|folder| coverable_folder(Path::new(folder), &**self.machine)).collect(),
            statements: options.map(|options| options.statements.clone()).unwrap_or_default(),
        }
    }

    /// Returns a message and a hint if a group's approval would leave something open that it must not.
    fn fault_in_group(
        &self,
        name: &str,
        entry: &ToolEntry,
        options: &RememberOptionsFile,
        arguments: &[ArgumentRules],
    ) -> Option<(String, &'static str)> {
        let names = self.schemas.get(name).into_iter().flat_map(|schema| &schema.names).map(String::as_str);
        let upstream_name = entry.file.name.as_deref().unwrap_or(name);
        let is_unlisted = |argument: &&ArgumentRules| {
            ![ValueKind::Text, ValueKind::Path, ValueKind::Sql].contains(&argument.kind)
                && argument.only.is_none()
                && argument.allow.is_none()
                && argument.from.is_none()
        };
        let has_sql = arguments.iter().any(|argument| argument.kind == ValueKind::Sql);
        if !options.group.as_deref().is_some_and(is_valid_tool_name) {
            Some(("this cannot be a group's name".to_owned(), "use 1 to 64 letters, digits, `_` or `-`"))
        } else if programs::takes_unparsed_program(upstream_name, names, arguments) {
            let message = "a tool that takes a command line, code, any request or undeclared SQL cannot be in a group";
            Some((message.to_owned(), "remove `group`, or give the SQL `kind: sql`"))
        } else if has_sql && (options.statements.is_empty() || options.statements.contains(&StatementKind::Other)) {
            let message = "a tool that takes SQL needs `statements` to be in a group, and `other` cannot be among them";
            Some((message.to_owned(), "write, for example, `statements: [insert, update]`"))
        } else if options.folders.iter().any(|folder| folder.starts_with('~')) {
            Some(("`~` is not expanded in `folders`".to_owned(), "write the folder's full path"))
        } else {
            let message =
                format!("the group would cover every value of `{}`", arguments.iter().find(is_unlisted)?.name);
            Some((message, "give the argument an `only`, `allow` or `from` list, or remove `group`"))
        }
    }
}

fn options_of(entry: &ToolEntry) -> Option<&RememberOptionsFile> {
    match entry.file.approval.remember.as_ref()? {
        RememberFile::Options(options) => Some(options),
        RememberFile::Word(_) => None,
    }
}

/// Returns each key that only a tool of a group may have, and whether it is written.
fn group_keys(options: &RememberOptionsFile) -> [(&'static str, bool); 3] {
    [
        ("group", options.group.is_some()),
        ("folders", !options.folders.is_empty()),
        ("statements", !options.statements.is_empty()),
    ]
}
