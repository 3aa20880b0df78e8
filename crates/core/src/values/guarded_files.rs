//! Lists the files in a project that git, a shell, an editor or a coding agent later runs outside the sandbox, without
//! anyone asking for them by name. An agent that could change one could run its own code unconfined.

use std::path::Path;

/// The names that are guarded in every folder of a project, with everything below them.
const GUARDED_NAMES: [&str; 8] = [".claude", ".codex", ".envrc", ".git", ".husky", ".idea", ".mcp.json", ".vscode"];
/// The folder in which Claude Code keeps its worktrees. Each of them is judged like a project's root.
const HOST_WORKTREES: [&str; 2] = [".claude", "worktrees"];

/// Returns whether an edit of the path needs a reviewer. The path is relative to the project's root.
pub fn is_guarded(path: &Path) -> bool {
    // Some file systems ignore letter case.
    let names = Vec::from_iter(path.iter().map(|name| name.to_string_lossy().to_lowercase()));
    let mut rest = names.as_slice();
    while let [name, below @ ..] = rest {
        rest = match below {
            [folder, _worktree, inside @ ..] if [name, folder] == HOST_WORKTREES => inside,
            _ if GUARDED_NAMES.contains(&name.as_str()) => return true,
            _ => below,
        };
    }
    false
}
