//! Registers the tool behind `trainstop outside`, with which a confined agent asks to run one command unconfined. A
//! policy may name the tool under `tools`, to add rules or approval terms.

use std::collections::BTreeMap;

use serde_json::json;

use super::traffic::merge;
use super::{CALLER, ToolEntry};
use crate::model::status::Risk;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::PolicyFile;

pub const OUTSIDE_TOOL: &str = "outside";

/// Adds the tool's entry if any agent is confined.
pub(in crate::policy) fn add_entry(
    file: &PolicyFile,
    entries: &mut BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) {
    let Some((agent, _)) = file.agents.iter().find(|(_, agent)| agent.confine) else { return };
    let mut key_path = KeyPath::section("agents").at(agent).at("confine");
    let mut written = json!({ "risk": Risk::External, "title": "Run outside the sandbox: {args.command}" });
    // A command that the agent may never run inside the sandbox may not be run outside it either.
    if let Some(never) = entries.get("Bash").and_then(|shell| shell.written.pointer("/arguments/command/never")) {
        merge(&mut written, json!({ "arguments": { "command": { "kind": "shell", "never": never } } }));
    }
    if let Some(own) = entries.remove(OUTSIDE_TOOL) {
        let approval = &own.file.approval;
        let is_weakened =
            approval.required == Some(false) || approval.remember.is_some() || own.file.risk < Risk::External;
        if is_weakened || own.is_defined_by_policy() || own.file.upstream.as_ref().is_some_and(|name| name != CALLER) {
            let message = "`outside` is the tool of `trainstop outside`, and a reviewer approves each of its calls";
            diagnostics.error(&own.key_path, message, "give it only rules and approval terms, or rename your own tool");
        } else {
            merge(&mut written, own.written);
        }
        key_path = own.key_path;
    }
    // The agent can change what a command line runs, so an approval of one is never remembered.
    merge(&mut written, json!({ "upstream": CALLER, "approval": { "required": true, "remember": "never" } }));
    entries.extend(ToolEntry::implied(written, key_path).map(|entry| (OUTSIDE_TOOL.to_owned(), entry)));
}
