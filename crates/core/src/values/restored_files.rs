//! Says how a restore of a project treats the files that run later outside the sandbox.
//!
//! A restore is made from outside the sandbox. So it must not give back a file that an agent wrote and the gate set
//! aside, and it must not undo what the user has since changed in such a file.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::git_settings::is_harmless_setting;
use super::guarded_files::{GUARDED_PATHS, HOST_WORKTREES, is_guarded};

/// The names in a git folder that make git run something, or look elsewhere for its settings or objects.
const GIT_STEERING: [&str; 6] = ["alternates", "commondir", "config", "config.worktree", "git-rebase-todo", "hooks"];

/// How a restore treats a file. A guarded file that exists is never overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileGuard {
    Ordinary,
    /// The file is guarded, and belongs to the project itself. If it is newer than the snapshot, that is the user's doing,
    /// so it is never removed. No agent can remove one from the git folder, so there it comes back only with its folder.
    UsersOwn,
    /// The file is guarded, but an agent may have written or removed it. It is removed only with its folder.
    Suspect,
}

/// Classifies a path in one of `roots`. `git_folder` is the nearest folder above it that git could take for a repository.
pub fn guard_of(path: &Path, roots: &[PathBuf], git_folder: Option<&Path>) -> FileGuard {
    let Some((root, relative)) = roots.iter().find_map(|root| Some((root, path.strip_prefix(root).ok()?))) else {
        return FileGuard::Suspect;
    };
    if let Some((git, inside)) = git_folder.and_then(|git| Some((git, path.strip_prefix(git).ok()?))) {
        let is_own = git == root || git == root.join(".git");
        if steers_git(inside) {
            let is_read_only = is_own && (inside == Path::new("config") || inside.starts_with("hooks"));
            return if is_read_only { FileGuard::UsersOwn } else { FileGuard::Suspect };
        }
        if path.parent().is_some_and(|folder| folder.iter().any(|name| name == ".git")) {
            return FileGuard::Ordinary;
        }
    }
    // A link in place of a folder such as `.github` would decide what the guarded paths below it hold.
    let name = relative.file_name().unwrap_or_default();
    let leads_to_guarded =
        GUARDED_PATHS.iter().filter_map(|path| path.split_once('/')).any(|(first, _)| name.eq_ignore_ascii_case(first));
    let is_at_top = || {
        let mut tops = GUARDED_PATHS.iter().filter(|top| **top != ".git");
        tops.any(|top| relative.starts_with(top))
            && !relative.parent().is_some_and(|folder| folder.starts_with(PathBuf::from_iter(HOST_WORKTREES)))
    };
    match is_guarded(relative) || leads_to_guarded {
        true if is_at_top() => FileGuard::UsersOwn,
        true => FileGuard::Suspect,
        false => FileGuard::Ordinary,
    }
}

/// Returns whether a guarded file with this content runs nothing, so that it may come back whoever wrote it.
pub fn is_harmless(path: &Path, content: &[u8], roots: &[PathBuf]) -> bool {
    let Ok(text) = str::from_utf8(content) else { return false };
    match path.file_name().and_then(OsStr::to_str) {
        _ if text.is_empty() => true,
        Some("commondir") => text == "../..\n" && is_worktree_state(path.parent(), roots),
        Some(".git") => is_worktree_state(text.strip_prefix("gitdir: ").map(|rest| Path::new(rest.trim_end())), roots),
        Some("config" | "config.worktree") => {
            path.iter().any(|name| name == ".git") && has_only_harmless_settings(text)
        }
        _ => false,
    }
}

/// Returns whether an empty folder at this path is probably one that a sandbox made in order to guard it.
pub fn is_placeholder(folder: &Path) -> bool {
    let [settings, worktrees] = HOST_WORKTREES;
    folder.ends_with(settings)
        || folder.ends_with(Path::new(settings).join(worktrees))
        || folder.ends_with(".git/hooks")
}

fn steers_git(inside: &Path) -> bool {
    let is_ref = inside.starts_with("refs") || inside.starts_with("logs");
    let is_sample = inside.extension().is_some_and(|extension| extension == "sample");
    !is_ref && !is_sample && inside.iter().any(|name| GIT_STEERING.iter().any(|known| name.eq_ignore_ascii_case(known)))
}

/// Returns whether a folder is one in which the project's own repository keeps the state of a worktree.
fn is_worktree_state(folder: Option<&Path>, roots: &[PathBuf]) -> bool {
    let folder = folder.filter(|folder| !folder.components().any(|component| component == Component::ParentDir));
    let git = folder.and_then(Path::parent).filter(|above| above.ends_with("worktrees")).and_then(Path::parent);
    git.is_some_and(|git| roots.iter().any(|root| git == root.join(".git") || git == root && root.ends_with(".git")))
}

/// Understands only the plain form in which git itself writes its settings. Any other form counts as harmful.
fn has_only_harmless_settings(text: &str) -> bool {
    let mut section = String::new();
    text.lines().map(str::trim).filter(|line| !line.is_empty()).all(|line| {
        let is_plain = |text: &str| !text.contains(['"', '\\', '#', ';', '[', ']']) && !text.contains(char::is_control);
        if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let parts = header.strip_suffix('"').and_then(|header| header.split_once(" \""));
            section = parts.map_or(header.to_owned(), |(name, subsection)| format!("{name}.{subsection}"));
            return is_plain(&section);
        }
        let setting = line.split_once(" = ").filter(|(key, _)| key.chars().all(|it| it.is_ascii_alphanumeric()));
        is_plain(line)
            && setting.is_some_and(|(key, value)| {
                is_harmless_setting(&format!("{section}.{}", key.to_lowercase()), value.trim())
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_outside_is_guarded_and_only_what_is_read_only_is_the_users() {
        let guard = |path: &str, git: Option<&str>| guard_of(path.as_ref(), &["/p".into()], git.map(Path::new));
        for path in ["index", "refs/heads/config", "logs/refs/heads/hooks/x", "hooks/update.sample"] {
            assert_eq!(guard(&format!("/p/.git/{path}"), Some("/p/.git")), FileGuard::Ordinary, "{path}");
        }
        assert_eq!(guard("/p/.claude/worktrees/x/src/config", None), FileGuard::Ordinary);
        assert_eq!(guard("/p/.git/hooks/pre-push", Some("/p/.git")), FileGuard::UsersOwn);
        assert_eq!(guard("/p/.claude/settings.json", None), FileGuard::UsersOwn);
        assert_eq!(guard("/p/.git/commondir", Some("/p/.git")), FileGuard::Suspect);
        assert_eq!(guard("/p/bare/config", Some("/p/bare")), FileGuard::Suspect);
        for path in ["/p/sub/.envrc", "/p/sub/.git", "/p/sub/.github"] {
            assert_eq!(guard(path, None), FileGuard::Suspect, "{path}");
        }
    }

    #[test]
    fn only_plain_settings_and_a_worktrees_own_pointers_are_harmless() {
        let is_harmless = |path: &str, text: &str| is_harmless(path.as_ref(), text.as_bytes(), &["/p".into()]);
        let clone = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://git.example/a\n";
        assert!(is_harmless("/p/a/.git/config", clone));
        for more in ["[core]\n\tfsmonitor = x", "[core] fsmonitor = x", "[include]\n\tpath = x", "[core]\nbare = a\rb"]
        {
            assert!(!is_harmless("/p/a/.git/config", &format!("{clone}{more}")), "{more}");
        }
        assert!(is_harmless("/p/tree/.git", "gitdir: /p/.git/worktrees/tree\n"));
        assert!(!is_harmless("/p/tree/.git", "gitdir: /p/other/worktrees/tree\n"));
        assert!(is_harmless("/p/.git/worktrees/tree/commondir", "../..\n"));
        assert!(!is_harmless("/p/.git/commondir", "../..\n"));
    }
}
