//! Works out what kind of change a call makes, so that a card can show the change and not only the arguments.
//!
//! Everything here comes from the policy, the gate's parsers and the gate's own preview. Nothing comes from what the
//! model says about its call.

mod alignment;
mod consequence;
mod diff;
mod files;
mod patch;
mod spans;

use std::ops::Range;

use serde_json::{Map, Value};

pub use self::consequence::{plain_name, statement_phrase};
pub use self::diff::{DiffLine, DiffRow, DiffSpan, LineChange, TextDiff};
pub use self::files::{FileDiff, FileEffect, ProposedFileChange, TextEdit, diff_of_edits, file_changes};
use super::traffic_view::TrafficView;
use crate::checks::destination;
use crate::model::action::Action;
use crate::model::call::Runner;
use crate::model::finding::Verdict;
use crate::model::preview::Preview;
use crate::policy::{ArgumentRules, OUTSIDE_TOOL, Policy, Route, Tool};
use crate::values::destination::ValueKind;
use crate::values::sql::{StatementOutline, outline};

/// The longest SQL that is parsed for a heading or a reason. A list has both for each of its rows.
pub(super) const MAX_SQL_BYTES: usize = 8 << 10;
/// The names under which tools take an old text and the text that replaces it.
const OLD_AND_NEW: [[&str; 2]; 5] = [
    ["old_string", "new_string"],
    ["old_str", "new_str"],
    ["old_text", "new_text"],
    ["oldText", "newText"],
    ["old_content", "new_content"],
];

/// An action, with its arguments parsed and its kind of change recognized.
pub struct CallView<'a> {
    pub action: &'a Action,
    /// The tool's entry in the present policy.
    pub tool: Option<&'a Tool>,
    pub arguments: Map<String, Value>,
    pub shape: CallShape<'a>,
    policy: &'a Policy,
}

/// The kinds of call that have a view of their own.
pub enum CallShape<'a> {
    /// A known tool changes these files. They account for all of its arguments.
    Files(Vec<ProposedFileChange>),
    /// The argument of this name is a command line.
    Command(&'a str),
    /// The argument of this name is SQL.
    Sql(&'a str),
    /// The argument `to` holds email addresses.
    Mail,
    /// A sandboxed program made this request or push.
    Traffic(Box<TrafficView>),
    /// The tool is not known, but these two arguments are named as an old and a new text.
    OldAndNew([&'static str; 2]),
    Other,
}

impl<'a> CallView<'a> {
    pub fn of(action: &'a Action, policy: &'a Policy) -> Self {
        let call = &action.call;
        let arguments = call.arguments.parse().unwrap_or_default();
        let tool = policy.tool_for_call(call).map(|tool| &**tool);
        let mut view = Self { action, tool, arguments, shape: CallShape::Other, policy };
        view.shape = view.recognize();
        view
    }

    /// Returns the name that the tool's own server gives it.
    pub fn own_name(&self) -> &'a str {
        let name = &self.action.call.tool;
        match self.policy.tool(name) {
            Some(tool) if !tool.upstream_name.is_empty() => &tool.upstream_name,
            Some(_) | None => self.hosts_mcp_tool().map_or(name.as_str(), |(_, tool)| tool),
        }
    }

    /// Returns the name of the server that gets the call, if the gate knows of one.
    pub fn server(&self) -> Option<&'a str> {
        let has_upstream = |tool: &&Tool| match &tool.route {
            Route::Mcp | Route::McpContent(_) | Route::Http(_) => true,
            Route::Proxy(route) => route.upstream.is_some(),
            Route::Command(..) | Route::Caller | Route::Restore => false,
        };
        let upstream = self.tool.filter(has_upstream).map(|tool| tool.upstream.as_str());
        upstream.or(self.hosts_mcp_tool().map(|(server, _)| server))
    }

    pub fn text(&self, argument: &str) -> &str {
        self.arguments.get(argument).and_then(Value::as_str).unwrap_or_default()
    }

    /// Returns whether an argument is only the model's description of its call, which nothing checks or acts on.
    pub fn is_description(&self, argument: &str) -> bool {
        let is_remark = matches!(&self.action.call.runner, Runner::Hook { remark: Some(name) } if name == argument);
        is_remark || self.own_name().starts_with("browser_") && argument.to_lowercase().ends_with("element")
    }

    /// Returns the preview of the call's file. A call that changes several files has none.
    pub fn file_preview(&self) -> Option<&'a Preview> {
        self.action.preview.as_ref().filter(|_| matches!(&self.shape, CallShape::Files(files) if files.len() == 1))
    }

    /// Returns the byte ranges of the command line's parts to which the `destination` check objects.
    pub fn held_parts(&self, argument: &str) -> Vec<Range<usize>> {
        let objects = self.action.checks.iter().any(|finding| {
            finding.check == destination::NAME
                && finding.outcome != Verdict::Pass
                && finding.argument.as_deref() == Some(argument)
        });
        let Some(rules) = self.rules_of(argument).filter(|_| objects) else { return Vec::new() };
        destination::objectionable_parts(rules, self.text(argument), self.action.has_denial())
    }

    /// Returns what the SQL in an argument does, or `None` if the gate cannot parse it.
    pub fn statements(&self, argument: &str) -> Option<Vec<StatementOutline>> {
        let settings = self.rules_of(argument)?.sql.as_ref()?;
        outline(self.text(argument), settings.dialect, &settings.functions)
    }

    /// Returns the value that a rollback would restore, without the fields that the reading tool's `result` removes.
    pub fn value_before(&self) -> Option<Value> {
        let read = self.policy.tool(&self.tool?.rollback.as_ref()?.before.tool)?;
        read.guard.for_preview(self.action.undo.as_ref()?.before.parse().ok()?).ok()
    }

    pub(super) fn rules_of(&self, argument: &str) -> Option<&'a ArgumentRules> {
        self.tool?.arguments.iter().find(|rules| rules.name == argument)
    }

    /// Returns the server and the tool in a name such as `mcp__linear__create_issue`, which a coding agent makes up.
    fn hosts_mcp_tool(&self) -> Option<(&'a str, &'a str)> {
        let call = &self.action.call;
        call.tool.strip_prefix("mcp__").filter(|_| call.is_from_hook())?.split_once("__")
    }

    fn recognize(&self) -> CallShape<'a> {
        let call = &self.action.call;
        if call.is_proxied() {
            let traffic = TrafficView::of(call.base_url.as_deref(), &self.arguments.clone().into());
            return traffic.map_or(CallShape::Other, |traffic| CallShape::Traffic(traffic.into()));
        }
        if let Some(files) = file_changes(self.own_name(), &self.arguments) {
            return CallShape::Files(files);
        }
        let is_text = |name: &str| self.arguments.get(name).is_some_and(Value::is_string);
        let declared = self.tool.map_or(&[][..], |tool| &tool.arguments);
        let sole = |kind| match *Vec::from_iter(declared.iter().filter(|rules| rules.kind == kind)) {
            [only] if is_text(&only.name) => Some(only.name.as_str()),
            _ => None,
        };
        let is_hosts_shell = call.is_from_hook() && ["Bash", OUTSIDE_TOOL].contains(&call.tool.as_str());
        if let Some(name) = sole(ValueKind::Shell).or((is_hosts_shell && is_text("command")).then_some("command")) {
            return CallShape::Command(name);
        }
        if let Some(name) = sole(ValueKind::Sql) {
            return CallShape::Sql(name);
        }
        let recipients = self.recipients("to");
        if !recipients.is_empty() && recipients.iter().all(|address| address.contains('@')) {
            return CallShape::Mail;
        }
        OLD_AND_NEW
            .into_iter()
            .find(|names| names.iter().all(|name| is_text(name)))
            .map_or(CallShape::Other, CallShape::OldAndNew)
    }

    /// Returns the texts in an argument that names recipients.
    pub fn recipients(&self, argument: &str) -> Vec<&str> {
        let values = self.arguments.get(argument).into_iter().flat_map(crate::base::json::leaves);
        values.filter_map(Value::as_str).filter(|text| !text.is_empty()).collect()
    }
}
