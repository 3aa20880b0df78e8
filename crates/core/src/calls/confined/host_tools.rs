//! Lists the built-in tools of Claude Code and Codex that run commands or touch files, and finds the paths in their
//! input.

use serde_json::Value;

use crate::calls::hook::file_named_by;
use crate::model::confinement::HostEffect;

/// One built-in tool of a coding agent.
pub(super) struct HostTool {
    name: &'static str,
    pub effect: HostEffect,
    /// The argument that holds the command line, the path or the patch.
    pub argument: &'static str,
}

const PATCH: &str = "apply_patch";
const HOST_TOOLS: &[HostTool] = &[
    HostTool { name: "Bash", effect: HostEffect::Command, argument: "command" },
    HostTool { name: "Monitor", effect: HostEffect::Command, argument: "command" },
    HostTool { name: "EnterWorktree", effect: HostEffect::Worktree, argument: "path" },
    HostTool { name: "ExitWorktree", effect: HostEffect::Worktree, argument: "path" },
    HostTool { name: "Edit", effect: HostEffect::Edit, argument: "file_path" },
    HostTool { name: "MultiEdit", effect: HostEffect::Edit, argument: "file_path" },
    HostTool { name: "Write", effect: HostEffect::Edit, argument: "file_path" },
    HostTool { name: "NotebookEdit", effect: HostEffect::Edit, argument: "notebook_path" },
    HostTool { name: PATCH, effect: HostEffect::Edit, argument: "command" },
    HostTool { name: "Read", effect: HostEffect::Read, argument: "file_path" },
    HostTool { name: "view_image", effect: HostEffect::Read, argument: "path" },
    HostTool { name: "Grep", effect: HostEffect::Search, argument: "path" },
    HostTool { name: "Glob", effect: HostEffect::Search, argument: "path" },
];

impl HostTool {
    pub fn named(name: &str) -> Option<&'static Self> {
        HOST_TOOLS.iter().find(|tool| tool.name == name)
    }

    /// Returns the paths that a call touches, as the model wrote them. The list is empty if they cannot be found.
    pub fn paths_in(&self, input: &Value) -> Vec<String> {
        let given = input.get(self.argument).filter(|value| !value.is_null());
        match given.map(Value::as_str) {
            Some(Some(patch)) if self.name == PATCH => {
                patch.lines().filter_map(file_named_by).map(Into::into).collect()
            }
            Some(Some("")) | None if self.effect == HostEffect::Search => self.searched_folders(".", input),
            Some(Some(folder)) if self.effect == HostEffect::Search => self.searched_folders(folder, input),
            Some(Some(path)) => vec![path.to_owned()],
            None if self.effect == HostEffect::Worktree => vec![".".to_owned()],
            Some(None) | None => Vec::new(),
        }
    }

    /// Makes the call use `to` where it names the path `from`. Returns false if the call has no place for that.
    pub fn replace_path(&self, input: &mut Value, from: &str, to: &str) -> bool {
        let Some(Value::String(text)) = input.get_mut(self.argument) else { return false };
        if self.name == PATCH {
            let replace = |line: &str| match line.split_once(':').filter(|_| file_named_by(line) == Some(from)) {
                Some((heading, _)) => format!("{heading}: {to}\n"),
                None => line.to_owned(),
            };
            *text = text.split_inclusive('\n').map(replace).collect();
            return true;
        }
        let is_named = text == from;
        if is_named {
            to.clone_into(text);
        }
        is_named
    }

    /// Returns the folders that a search reads. A file name pattern can lead out of the folder that the call names.
    fn searched_folders(&self, folder: &str, input: &Value) -> Vec<String> {
        let pattern = input.get("pattern").and_then(Value::as_str).filter(|_| self.name == "Glob").unwrap_or_default();
        let (fixed, wild) = pattern.split_at(pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len()));
        let start = fixed.rsplit_once('/').map(|(start, _)| start);
        match start {
            _ if wild.contains("..") || pattern.starts_with('{') && has_root(pattern) => vec!["/".to_owned()],
            Some(start) if pattern.starts_with(['/', '~']) => vec![format!("{start}/")],
            Some(start) => vec![folder.to_owned(), format!("{folder}/{start}")],
            None => vec![folder.to_owned()],
        }
    }
}

/// Returns whether one of the alternatives in a pattern such as `{/etc,src}/*` starts at the root or the home folder.
fn has_root(pattern: &str) -> bool {
    pattern.split(['{', ',']).any(|alternative| alternative.starts_with(['/', '~']))
}
