//! Reads what Claude Code passes to its shell prefix, and finds the things of Claude Code's that a sandbox needs.
//!
//! Claude Code puts the program named by `CLAUDE_CODE_SHELL_PREFIX` in front of every script that it runs. That covers
//! the model's commands, but also MCP servers, the status line and other hooks, which must run as they did before.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// The text with which Claude Code follows a command, in order to learn the folder in which the command ended.
const FOLDER_REPORT: &str = " && pwd -P >| ";
/// The text with which Claude Code writes a single quote inside single quotes.
const QUOTED_QUOTE: &str = r#"'"'"'"#;

/// A script that Claude Code has passed to its shell prefix.
#[derive(Debug, PartialEq)]
pub(super) enum PrefixedScript {
    /// A command of the model's, of a skill's, or one that the user typed after `!`. They all look the same.
    Command { line: String, folder_file: PathBuf },
    /// An MCP server, a hook or the status line, all of which come from settings that the model cannot change.
    Configured,
}

impl PrefixedScript {
    /// Classifies a script, or fails if it is of neither kind. `variable` looks up an environment variable.
    ///
    /// A model writes only the middle of a script, and none of its environment. Three separate signs of a command must
    /// all be absent from a configured script, so a new version of Claude Code that drops one still runs nothing.
    pub fn read(script: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let is_for_agent = variable("AI_AGENT").is_some_and(|name| name.ends_with("_agent"));
        if !script.contains(FOLDER_REPORT) && !is_for_agent && variable("CLAUDE_PROJECT_DIR").is_some() {
            return Ok(Self::Configured);
        }
        Self::command_in(script).context(
            "this version of Claude Code passes commands in a form that trainstop does not know. Update trainstop, or \
             run `trainstop init claude-code --remove`",
        )
    }

    /// Reads `PREPARATION && eval WORD [< /dev/null] && pwd -P >| FILE`. It starts at the end, because the preparation
    /// varies and can hold any text.
    fn command_in(script: &str) -> Option<Self> {
        let (rest, file) = script.rsplit_once(FOLDER_REPORT)?;
        let [file] = <[String; 1]>::try_from(shlex::split(file)?).ok()?;
        let (rest, line) = last_word(rest.strip_suffix(" < /dev/null").unwrap_or(rest))?;
        let is_known = (rest == "eval " || rest.ends_with("&& eval ")) && file.starts_with('/');
        is_known.then(|| Self::Command { line, folder_file: file.into() })
    }
}

/// Splits off the last word of a script, which is either bare or in single quotes, and returns it without its quotes.
fn last_word(script: &str) -> Option<(&str, String)> {
    let Some(quoted) = script.strip_suffix('\'') else {
        let rest = script.trim_end_matches(|next: char| next.is_ascii_alphanumeric() || "_./:=@+,%-".contains(next));
        return Some((rest, script.strip_prefix(rest)?.to_owned()));
    };
    let mut rest = quoted;
    loop {
        rest = rest.trim_end_matches(|next| next != '\'');
        match rest.strip_suffix(QUOTED_QUOTE) {
            Some(earlier) => rest = earlier,
            None => return Some((rest.strip_suffix('\'')?, quoted.strip_prefix(rest)?.replace(QUOTED_QUOTE, "'"))),
        }
    }
}

/// Fails unless Claude Code will run commands through `wrapper`. A project's settings can replace the user's prefix.
pub(super) fn ensure_prefix_is(wrapper: &Path) -> Result<()> {
    ensure!(
        std::env::var_os(PREFIX_VARIABLE).is_some_and(|prefix| prefix == wrapper.as_os_str()),
        "the command was not run, because it would not be confined: {PREFIX_VARIABLE} is not {}. Ask the user to remove \
         that variable from the project's settings in .claude, or to run `trainstop init claude-code` again",
        wrapper.display()
    );
    Ok(())
}

/// Returns the folder below which Claude Code keeps the output of background commands, and its scratch files.
pub(super) fn temp_folder() -> PathBuf {
    let base = std::env::var_os("CLAUDE_CODE_TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
    base.join(format!("claude-{}", rustix::process::getuid().as_raw()))
}

/// Returns the running Claude Code's own program, which acts as ripgrep when it is started under the name `rg`.
pub(super) fn own_program() -> Option<PathBuf> {
    let id: u32 = std::env::var("CLAUDE_PID").ok()?.parse().ok()?;
    let program = std::fs::canonicalize(format!("/proc/{id}/exe")).ok()?;
    // An older Claude Code is a script, so its process is an interpreter.
    program.to_str()?.contains("claude").then_some(program).filter(|it| !it.ends_with("node") && !it.ends_with("bun"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(script: &str, variables: &[(&str, &str)]) -> Option<PrefixedScript> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        PrefixedScript::read(script, variable).ok()
    }

    fn command(line: &str) -> Option<PrefixedScript> {
        Some(PrefixedScript::Command { line: line.to_owned(), folder_file: "/tmp/a cwd".into() })
    }

    #[test]
    fn a_command_comes_back_exactly_whatever_it_holds() {
        let pieces = ["", "'", "\"", QUOTED_QUOTE, " && eval ", " < /dev/null", " && pwd -P >| /x", "é\n\\", "ls"];
        for line in pieces.iter().flat_map(|a| pieces.iter().flat_map(move |b| pieces.map(|c| format!("{a}{b}{c}")))) {
            for input in ["", " < /dev/null"] {
                let word = line.replace('\'', QUOTED_QUOTE);
                let script = format!("export A='x'\n: && eval '{word}'{input} && pwd -P >| '/tmp/a cwd'");
                assert_eq!(read(&script, &[("CLAUDE_PROJECT_DIR", "/p")]), command(&line), "{script}");
            }
        }
        assert_eq!(read("eval a=./b < /dev/null && pwd -P >| '/tmp/a cwd'", &[]), command("a=./b"));
    }

    #[test]
    fn only_a_script_with_no_sign_of_a_command_is_passed_through() {
        let project = ("CLAUDE_PROJECT_DIR", "/p");
        assert_eq!(read("npx server", &[project, ("AI_AGENT", "claude_harness")]), Some(PrefixedScript::Configured));
        assert_eq!(read("npx server", &[project, ("AI_AGENT", "claude_agent")]), None);
        assert_eq!(read("npx server", &[]), None);
        for unknown in [r#"eval "ls" && pwd -P >| /x"#, "eval ls && pwd -P >| /x; more", "run 'ls' && pwd -P >| /x"] {
            assert_eq!(read(unknown, &[project]), None, "{unknown}");
        }
    }
}
