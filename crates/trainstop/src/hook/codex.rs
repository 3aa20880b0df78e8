//! Rewrites Codex's commands so that they run through the wrapper, and applies the user's own rules for Codex.
//!
//! Codex has no shell prefix. One of its rules lets the wrapper run outside Codex's own sandbox, and Codex matches its
//! rules against the rewritten command. It would never see that the user has forbidden the original, so the hook asks.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use trainstop_core::calls::hook::simple_commands_in;

use crate::console::client::{items_at, text_at};

/// The number of a line's commands that are checked against the rules. Each check starts a process.
const MAX_CHECKED_COMMANDS: usize = 64;

/// What one of the user's rules for Codex says about a command, with the sentence that explains it.
pub(super) enum CodexRuling {
    Forbidden(String),
    Prompt(String),
}

/// Returns the command line with which Codex runs `line` through the wrapper.
pub(super) fn wrapped_line(wrapper: &Path, conversation: &str, line: &str) -> String {
    [&wrapper.to_string_lossy(), conversation, line].map(quoted).join(" ")
}

/// Returns the line that [`wrapped_line`] was given, or `None` if `wrapped` is not exactly what it would return.
pub(super) fn unwrapped_line(wrapper: &Path, conversation: &str, wrapped: &str) -> Option<String> {
    shlex::split(wrapped)?.pop().filter(|line| wrapped_line(wrapper, conversation, line) == wrapped)
}

/// Quotes a word without backslashes, because Codex matches no rule against a line that has an escape in it.
fn quoted(word: &str) -> String {
    let is_bare = !word.is_empty() && word.chars().all(|next| next.is_ascii_alphanumeric() || "_./-".contains(next));
    if is_bare { word.to_owned() } else { format!("'{}'", word.replace('\'', r#"'"'"'"#)) }
}

/// Returns the strictest thing that the user's rules say about any command in `line`, unless they all allow it.
pub(super) fn ruling_on(line: &str, config_folder: &Path, project: &Path) -> Result<Option<CodexRuling>> {
    let (files, text) = restricting_rules(config_folder, project)?;
    if files.is_empty() {
        return Ok(None);
    }
    // A rule spells out the name of its program, so most lines need no process at all.
    let is_named = |program: &String| text.contains(program.rsplit('/').next().unwrap_or(program));
    let mut commands = simple_commands_in(line);
    commands.retain(|words| words.first().is_some_and(is_named));
    commands.sort();
    commands.dedup();
    ensure!(commands.len() <= MAX_CHECKED_COMMANDS, "the line has too many commands to check; split it up");

    let mut ruling = None;
    for words in commands {
        let answer = check(config_folder, &files, &words).context("cannot check the user's rules for Codex")?;
        let decision = text_at(&answer, "/decision");
        let mut rules = items_at(&answer, "/matchedRules").iter().filter_map(|rule| rule.get("prefixRuleMatch"));
        let Some(rule) = rules.find(|rule| text_at(rule, "/decision") == decision) else { continue };
        let prefix = Vec::from_iter(items_at(rule, "/matchedPrefix").iter().filter_map(Value::as_str)).join(" ");
        let sentence = |verb| {
            format!("A rule of the user's in Codex {verb} `{prefix}`. {}", text_at(rule, "/justification"))
                .trim()
                .into()
        };
        match decision {
            "allow" => {}
            "prompt" => ruling = Some(CodexRuling::Prompt(sentence("asks before"))),
            _ => return Ok(Some(CodexRuling::Forbidden(sentence("forbids")))),
        }
    }
    Ok(ruling)
}

/// Returns the files of rules that could forbid a command or ask about it, and all of their text.
fn restricting_rules(config_folder: &Path, project: &Path) -> Result<(Vec<PathBuf>, String)> {
    let mut folders = Vec::from_iter(project.ancestors().map(|folder| folder.join(".codex")));
    folders.retain(|folder| folder != config_folder);
    folders.extend([config_folder.to_owned(), "/etc/codex".into()]);
    let entries = folders.iter().filter_map(|folder| folder.join("rules").read_dir().ok()).flatten().flatten();
    let (mut files, mut all_text) = (Vec::new(), String::new());
    for file in entries.map(|entry| entry.path()).filter(|it| it.extension() == Some("rules".as_ref()) && it.is_file())
    {
        let text = std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        if text.contains("forbidden") || text.contains("prompt") {
            all_text.push_str(&text);
            files.push(file);
        }
    }
    Ok((files, all_text))
}

fn check(config_folder: &Path, files: &[PathBuf], words: &[String]) -> Result<Value> {
    let mut command = Command::new(own_program(config_folder).context("the program of Codex was not found")?);
    command.args(["execpolicy", "check", "--resolve-host-executables"]);
    for file in files {
        command.arg("--rules").arg(file);
    }
    let output = command.arg("--").args(words).stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Returns the running Codex's own program, which applies a patch when it is started under the name `apply_patch`.
///
/// Codex puts a folder of its own on the `PATH`, with a link of that name. The rest of the `PATH` is not searched,
/// because it can lead into the project.
pub(super) fn own_program(config_folder: &Path) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let own_folder = std::env::split_paths(&path).find(|folder| folder.starts_with(config_folder.join("tmp")));
    let parent = || {
        let program = std::fs::canonicalize(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok()?;
        program.ends_with("codex").then_some(program)
    };
    own_folder.and_then(|folder| folder.join("apply_patch").canonicalize().ok()).or_else(parent)
}

/// Returns the ripgrep that is packaged with Codex's program.
pub(super) fn packaged_ripgrep(program: &Path) -> Option<PathBuf> {
    Some(program.parent()?.parent()?.join("codex-path/rg")).filter(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hooks_own_rewrite_is_undone() {
        let wrapper = Path::new("/bin/wrapper");
        for line in ["ls", "", "echo 'a' \"b\" \\! $(c)\n# é"] {
            let wrapped = wrapped_line(wrapper, "one", line);
            assert_eq!(unwrapped_line(wrapper, "one", &wrapped).as_deref(), Some(line));
            assert_eq!(unwrapped_line(wrapper, "two", &wrapped), None);
            assert_eq!(unwrapped_line(wrapper, "one", &format!("true; {wrapped}")), None);
        }
    }
}
