//! Lists the files in a project that git, a shell, an editor or a coding agent later runs outside the sandbox, without
//! anyone asking for them by name. An agent that could change one could run its own code unconfined.
//!
//! A file that runs only when the user builds or tests the project, such as a `Makefile`, is not listed. Changing those
//! is the agent's job.

use std::path::Path;

/// The paths that are guarded in every folder of a project, with everything below them. Each has one or two parts, and
/// is in lower case.
pub const GUARDED_PATHS: &[&str] = &[
    // Git runs these, or the programs that manage its hooks do.
    ".git",
    ".hg/hgrc",
    ".husky",
    ".lefthook",
    ".lefthook-local",
    ".lefthook-local.yml",
    ".lefthook.yaml",
    ".lefthook.yml",
    ".pre-commit-config.yaml",
    "lefthook-local.yml",
    "lefthook.toml",
    "lefthook.yaml",
    "lefthook.yml",
    // A shell runs these when it enters the folder.
    ".envrc",
    ".mise.local.toml",
    ".mise.toml",
    "mise.local.toml",
    "mise.toml",
    // An editor runs these when it opens the folder.
    ".dir-locals.el",
    ".exrc",
    ".helix",
    ".idea",
    ".lazy.lua",
    ".nvim.lua",
    ".nvimrc",
    ".vscode",
    ".zed",
    // Coding agents take hooks, MCP servers and permissions from these.
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".github/copilot",
    ".github/hooks",
    ".kiro/hooks",
    ".kiro/settings",
    ".mcp.json",
    ".opencode",
    ".windsurf",
    "opencode.json",
    "opencode.jsonc",
    // Commands such as `trainstop doctor` start the programs that the current folder's policy names.
    "trainstop.yaml",
];
/// The folder in which Claude Code keeps its worktrees. Each of them is judged like a project's root.
pub const HOST_WORKTREES: [&str; 2] = [".claude", "worktrees"];

/// Returns whether the entry called `name`, in a folder called `folder`, is guarded. Letter case is ignored, as some
/// file systems ignore it.
pub fn is_guarded_name(folder: &[u8], name: &[u8]) -> bool {
    GUARDED_PATHS.iter().any(|guarded| match guarded.as_bytes().split_at_checked(folder.len()) {
        Some((first, [b'/', second @ ..])) if first.eq_ignore_ascii_case(folder) => second.eq_ignore_ascii_case(name),
        _ => guarded.as_bytes().eq_ignore_ascii_case(name),
    })
}

/// Returns whether an edit of the path needs a reviewer. The path is relative to the project's root.
pub fn is_guarded(path: &Path) -> bool {
    let names = Vec::from_iter(path.iter().map(|name| name.to_string_lossy().to_lowercase()));
    let (mut folder, mut rest) = ("", names.as_slice());
    while let [name, below @ ..] = rest {
        rest = match below {
            [second, _worktree, inside @ ..] if [name, second] == HOST_WORKTREES => inside,
            _ if is_guarded_name(folder.as_bytes(), name.as_bytes()) => return true,
            _ => below,
        };
        folder = name;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guarded_path_is_guarded_in_every_folder_and_in_any_case() {
        for path in [".envrc", "a/b/.ENVRC", ".github/hooks/x.json", "a/.git/config", ".claude/worktrees/x/.mcp.json"] {
            assert!(is_guarded(Path::new(path)), "{path}");
        }
        for path in ["src/hooks/use.ts", ".github/workflows/ci.yml", ".gitignore", ".claude/worktrees/x/src/main.rs"] {
            assert!(!is_guarded(Path::new(path)), "{path}");
        }
    }
}
