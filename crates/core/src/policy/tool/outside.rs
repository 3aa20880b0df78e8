//! Registers the tools behind `trainstop outside`, with which a confined agent asks to run one command unconfined, or to
//! read another folder. A policy may name them under `tools`, to add rules or approval terms.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::traffic::merge;
use super::{CALLER, ToolEntry};
use crate::model::status::Risk;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::PolicyFile;

pub const OUTSIDE_TOOL: &str = "outside";
pub const OUTSIDE_READ_TOOL: &str = "outside_read";

/// Adds the tools' entries if any agent is confined.
pub(in crate::policy) fn add_entries(
    file: &PolicyFile,
    entries: &mut BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) {
    let Some((agent, _)) = file.agents.iter().find(|(_, agent)| agent.confine) else { return };
    let key_path = KeyPath::section("agents").at(agent).at("confine");
    // The agent can change what a command line runs, so an approval of one is never remembered.
    let mut run = json!({ "title": "Run outside the sandbox: {args.command}", "approval": { "remember": "never" } });
    // A command that the agent may never run inside the sandbox may not be run outside it either.
    if let Some(never) = entries.get("Bash").and_then(|shell| shell.written.pointer("/arguments/command/never")) {
        merge(&mut run, json!({ "arguments": { "command": { "kind": "shell", "never": never } } }));
    }
    let read = json!({
        "title": "For the rest of this conversation, let the agent read but not change {args.folder}, with any secrets in it",
        "resource": "folder:{args.folder}",
        "approval": { "remember": { "days": 30 } },
    });
    for (name, written) in [(OUTSIDE_TOOL, run), (OUTSIDE_READ_TOOL, read)] {
        add_entry(name, written, key_path.clone(), entries, diagnostics);
    }
}

fn add_entry(
    name: &str,
    mut written: Value,
    mut key_path: KeyPath,
    entries: &mut BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) {
    merge(&mut written, json!({ "risk": Risk::External }));
    if let Some(own) = entries.remove(name) {
        let approval = &own.file.approval;
        let is_remembered = name == OUTSIDE_TOOL && approval.remember.is_some();
        let is_weakened = approval.required == Some(false) || is_remembered || own.file.risk < Risk::External;
        if is_weakened || own.is_defined_by_policy() || own.file.upstream.as_ref().is_some_and(|name| name != CALLER) {
            let message =
                format!("`{name}` is a tool of `trainstop outside`, and a reviewer approves each of its calls");
            diagnostics.error(&own.key_path, message, "give it only rules and approval terms, or rename your own tool");
        } else {
            merge(&mut written, own.written);
        }
        key_path = own.key_path;
    }
    merge(&mut written, json!({ "upstream": CALLER, "approval": { "required": true } }));
    entries.extend(ToolEntry::implied(written, key_path).map(|entry| (name.to_owned(), entry)));
}
