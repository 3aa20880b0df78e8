//! Interprets the events that a coding agent, such as Claude Code or Codex, sends to its hook. A tool event becomes a
//! proposal, and a prompt event may hold the user's words.

use std::path::Path;

use serde_json::{Map, Value};

use crate::base::problem::{Problem, ProblemKind};
use crate::model::call::Call;
use crate::model::proposal::Proposal;
use crate::policy::Policy;
use crate::values::destination::{CommandLine, path_from, project_of};

/// The prefix that Claude Code and Codex give to the tools of `trainstop mcp`. The gate checks those calls when they
/// arrive over MCP, so the hook skips them.
const BRIDGE_PREFIX: &str = "mcp__trainstop__";
const SHELL: &str = "Bash";
const PATCH: &str = "apply_patch";
const MAX_CWD_BYTES: usize = 4096;
/// The values of a prompt's `source` that mean that the user wrote it. The other sources are timers and notifications,
/// whose text comes from a model or a tool.
const USER_PROMPT_SOURCES: [&str; 2] = ["user", "sdk"];

/// A tool call that a coding agent is about to make.
#[derive(Clone, Debug)]
pub struct HookToolUse {
    pub id: String,
    pub tool: String,
    pub input: Value,
    pub cwd: Option<String>,
}

/// Builds the proposal for a coding agent's tool call, adding the `cwd`, `cd` and `paths` arguments if the policy
/// checks them. Returns `None` for a tool of `trainstop mcp`, which the gate checks when it is called.
pub fn proposal_from_hook(
    policy: &Policy,
    HookToolUse { id, tool, input, cwd }: HookToolUse,
) -> Result<Option<Proposal>, Problem> {
    // The tools of another server named `trainstop__x` have the same prefix, and must still be checked here.
    if tool.strip_prefix(BRIDGE_PREFIX).is_some_and(|own| !own.contains("__") || policy.tool(own).is_some()) {
        return Ok(None);
    }
    if cwd.as_ref().is_some_and(|cwd| cwd.len() > MAX_CWD_BYTES) {
        return Err(invalid(&format!("The event's `cwd` is longer than {MAX_CWD_BYTES} bytes.")));
    }
    let mut arguments = match input {
        Value::Object(arguments) => arguments,
        other => Map::from_iter([("input".to_owned(), other)]),
    };
    let (is_shell, is_patch, name) = (tool == SHELL, tool == PATCH, policy.registered_name(tool));
    let can_be_remembered = policy.tool(&name).is_some_and(|tool| tool.remember.is_some());
    let project = cwd.as_deref().filter(|_| can_be_remembered).map(|cwd| project_of(cwd, &*policy.machine));
    let checks = |argument| policy.tool(&name).is_some_and(|tool| tool.arguments.iter().any(|it| it.name == argument));
    let cwd = || cwd.as_deref().filter(|cwd| cwd.starts_with('/')).ok_or_else(|| invalid("The event has no `cwd`."));
    if is_shell && checks("cwd") {
        arguments.insert("cwd".to_owned(), cwd()?.into());
    }
    if is_shell && checks("cd") {
        let line = arguments.get("command").and_then(Value::as_str).unwrap_or_default();
        let folders = folders_in(line, cwd()?.as_ref());
        arguments.shift_remove("cd");
        arguments.extend((!folders.is_empty()).then(|| ("cd".to_owned(), folders.into())));
    }
    if is_patch && checks("paths") {
        let patch = arguments.get("command").and_then(Value::as_str).unwrap_or_default();
        let paths = paths_in(patch, cwd()?.as_ref())?;
        arguments.insert("paths".to_owned(), paths.into());
    }
    // The model rewords a shell call's `description` on each attempt and nothing executes it, so it is ignored when
    // calls are compared.
    let remark = is_shell.then_some("description");
    Ok(Some(Proposal { project, ..Proposal::new(name, arguments, Some(id))?.for_hook(remark) }))
}

/// Returns the names of the arguments that [`proposal_from_hook`] adds to this call. A reviewer cannot edit them,
/// because the gate works them out again when the agent makes the edited call.
pub fn derived_arguments(policy: &Policy, call: &Call) -> Vec<&'static str> {
    let is_call_of = |tool: &str| call.is_from_hook() && policy.registered_name(tool.to_owned()) == call.tool;
    let declared = policy.tool(&call.tool).map_or(&[][..], |tool| &tool.arguments);
    let added = [(SHELL, "cwd"), (SHELL, "cd"), (PATCH, "paths")].into_iter();
    added
        .filter(|(tool, name)| is_call_of(tool) && declared.iter().any(|argument| argument.name == *name))
        .map(|(_, name)| name)
        .collect()
}

/// Brings the derived arguments of a reviewer's edit in line with its `command`. Otherwise the checks would judge the
/// old command's folders, and the agent's next call would not match the edit that was approved.
pub fn derive_arguments_again(
    policy: &Policy,
    original: &Call,
    mut edited: Map<String, Value>,
) -> Result<Map<String, Value>, Problem> {
    for name in derived_arguments(policy, original) {
        let before: Map<String, Value> = original.arguments.parse().unwrap_or_default();
        let derive = |arguments: &Map<String, Value>, cwd: &str| {
            let command = arguments.get("command").and_then(Value::as_str).unwrap_or_default();
            let found = if name == "cd" { folders_in(command, cwd.as_ref()) } else { paths_in(command, cwd.as_ref())? };
            Ok::<_, Problem>((!found.is_empty()).then(|| Value::from(found)))
        };
        let cwd = before.get("cwd").and_then(Value::as_str).filter(|_| name == "cd");
        // Where the agent's folder was not stored, two made-up folders show whether the result depends on it.
        let value = match cwd {
            _ if name == "cwd" => before.get(name).cloned(),
            Some(cwd) => derive(&edited, cwd)?,
            None if derive(&edited, "/one")? == derive(&before, "/one")? => before.get(name).cloned(),
            None if derive(&edited, "/one")? == derive(&edited, "/other")? => derive(&edited, "/one")?,
            None => return Err(invalid("The gate does not know the agent's folder, so write each path in full.")),
        };
        edited.shift_remove(name);
        edited.extend(value.map(|value| (name.to_owned(), value)));
    }
    Ok(edited)
}

/// Text that a coding agent gives its model in the user's turn. The user did not necessarily write it.
#[derive(Debug)]
pub struct HookPrompt {
    pub text: String,
    pub source: Option<String>,
    /// The subagent that the prompt is for, if any. A subagent's prompts are written by another model.
    pub subagent: Option<String>,
}

impl HookPrompt {
    /// Returns the prompt's text if the user wrote it. Claude Code may omit the source, but it still wraps its own
    /// notifications in a tag such as `<task-notification>`, so text that starts with `<` is not counted.
    pub fn into_user_text(self) -> Option<String> {
        let text = self.text.trim();
        let is_users = self.source.as_deref().is_none_or(|source| USER_PROMPT_SOURCES.contains(&source));
        (is_users && self.subagent.is_none() && !text.is_empty() && !text.starts_with('<')).then_some(self.text)
    }
}

/// Returns the words of each command that a command line could run, so that a coding agent's own rules can be applied.
pub fn simple_commands_in(line: &str) -> Vec<Vec<String>> {
    CommandLine::read(line).simple_commands()
}

/// Returns each folder that a command line could change to. If a folder cannot be known without running the command,
/// the result is `/`, so that the check assumes the worst.
fn folders_in(line: &str, cwd: &Path) -> Vec<String> {
    match CommandLine::read(line).folders() {
        Some(folders) => folders.iter().map(|folder| cwd.join(folder).display().to_string()).collect(),
        None => vec!["/".to_owned()],
    }
}

/// Returns the path of each file that a patch adds, changes, deletes or moves to. To be safe, any line that looks like
/// a file heading is counted.
fn paths_in(patch: &str, cwd: &Path) -> Result<Vec<String>, Problem> {
    let names = patch.lines().filter_map(file_named_by);
    // An ambiguous name is left unchanged, so that the `destination` check refuses it.
    let paths = Vec::from_iter(names.map(|name| path_from(cwd, name).unwrap_or_else(|| name.to_owned())));
    if paths.is_empty() { Err(invalid("The patch names no file.")) } else { Ok(paths) }
}

/// Returns the file that a line of a patch names, if the line is a file heading.
pub(super) fn file_named_by(line: &str) -> Option<&str> {
    let (verb, name) = line.trim().strip_prefix("*** ")?.split_once(':')?;
    (verb.ends_with(" File") || verb == "Move to").then(|| name.strip_prefix(' ').unwrap_or(name))
}

fn invalid(detail: &str) -> Problem {
    ProblemKind::InvalidRequest.because(detail)
}
