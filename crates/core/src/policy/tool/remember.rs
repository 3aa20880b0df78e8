//! Compiles a tool's `approval.remember` key, which says whether a reviewer may have an approval remembered.

use super::{ToolEntry, programs};
use crate::model::approval::ApprovalTerms;
use crate::model::status::Risk;
use crate::policy::ArgumentSchema;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::{DefaultsFile, RememberFile, RememberWord};
use crate::values::destination::ValueKind;

pub(super) const MAX_DAYS: u32 = 365;
/// The number of days after which an approval that is remembered for a run ends, since a run may never be closed.
const MAX_RUN_DAYS: u32 = 30;
/// The kinds of argument that are data. An argument of any other kind is a program, such as a command line.
const DATA_KINDS: [ValueKind; 8] = [
    ValueKind::Email,
    ValueKind::Url,
    ValueKind::Path,
    ValueKind::Account,
    ValueKind::Id,
    ValueKind::Name,
    ValueKind::Amount,
    ValueKind::Text,
];

/// What the policy lets a reviewer remember for one tool.
#[derive(Clone, Copy, Debug)]
pub struct RememberSettings {
    /// The length of the term `days`, or `None` if only `run` is offered.
    pub days: Option<u32>,
    /// The number of days after which the term `run` ends, even if the run is still open.
    pub run_days: u32,
    /// Whether one approval may stand in for `approval.required` in every call of the tool.
    pub is_for_whole_tool: bool,
    /// Whether the policy or the schema shows that the tool takes SQL, a command line, code or any request.
    pub takes_program: bool,
}

/// Returns the tool's settings, or `None` if none of its approvals can be remembered. A key under `defaults` applies
/// where it can, and is silently left out for other tools.
pub(super) fn compile(
    name: &str,
    entry @ ToolEntry { file, .. }: &ToolEntry,
    defaults: &DefaultsFile,
    terms: &ApprovalTerms,
    schema: Option<&ArgumentSchema>,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<RememberSettings> {
    let is_own = file.approval.remember.is_some();
    let owner = if is_own { entry.key_path.clone() } else { KeyPath::section("defaults") };
    let key_path = owner.at("approval").at("remember");
    let (days, asks_whole_tool) = match file.approval.remember.as_ref().or(defaults.approval.remember.as_ref())? {
        RememberFile::Word(RememberWord::Never) => return None,
        RememberFile::Word(RememberWord::Run) => (None, false),
        RememberFile::Options(options) => {
            (diagnostics.in_range(&key_path.at("days"), options.days, MAX_DAYS), options.whole_tool)
        }
    };
    if file.risk == Risk::Critical || terms.quorum > 1 {
        if is_own {
            let message = "`remember` has no effect on a critical tool, or with a quorum above one";
            diagnostics.warn(&key_path, message, "remove it");
        }
        return None;
    }

    let takes_program = file.arguments.values().filter_map(|it| it.kind).any(|kind| !DATA_KINDS.contains(&kind))
        || programs::takes_program(
            [name, file.name.as_deref().unwrap_or(name)],
            schema.iter().flat_map(|schema| &schema.names).map(String::as_str),
        );
    let can_be_narrower =
        file.resource.is_some() || file.arguments.values().filter_map(|it| it.kind).any(|kind| kind != ValueKind::Text);
    if is_own && asks_whole_tool && takes_program {
        let message = "`whole_tool` is not allowed on a tool that takes SQL, a command line or any request";
        diagnostics.error(&key_path.at("whole_tool"), message, "remove it, and list the harmless calls under `allow`");
    } else if is_own && asks_whole_tool && can_be_narrower {
        let message = "`whole_tool` has no effect: an approval covers only the same `resource` and typed arguments";
        diagnostics.warn(&key_path.at("whole_tool"), message, "remove it");
    }

    // A remembered approval holds values from its call, so it must not outlast the call's payloads.
    let retain_days = file.audit.retain_days.or(defaults.audit.retain_days).unwrap_or(MAX_DAYS);
    let days = days.map(|days| days.min(retain_days));
    Some(RememberSettings {
        days,
        run_days: days.unwrap_or(retain_days).min(MAX_RUN_DAYS),
        is_for_whole_tool: asks_whole_tool && !takes_program && !can_be_narrower,
        takes_program,
    })
}
