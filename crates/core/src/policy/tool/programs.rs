//! Recognizes, by name, a tool that takes a program: SQL, a command line, code or any request. One call of such a tool
//! says nothing about the next, so a remembered approval must not leave any of its text open.
//!
//! A name is only a hint. A wrong guess makes the gate remember less, and never allows more.

use super::ArgumentRules;
use crate::values::destination::ValueKind;

/// The words in an argument's name that mark it as a program.
const ARGUMENT_WORDS: [&str; 9] =
    ["argv", "cmd", "command", "commands", "endpoint", "script", "sql", "statement", "statements"];
/// The words in a tool's name that mark it as running programs.
const TOOL_WORDS: [&str; 13] = [
    "bash",
    "cmd",
    "command",
    "eval",
    "evaluate",
    "exec",
    "javascript",
    "repl",
    "python",
    "script",
    "shell",
    "sql",
    "terminal",
];
/// The words in a tool's name that show its `query` to be a program, and not the words of a search.
const QUERY_TOOL_WORDS: [&str; 5] = ["database", "db", "execute", "graphql", "query"];
/// The words that show a `code` after them to be a program, unlike a postal code.
const LANGUAGE_WORDS: [&str; 4] = ["javascript", "js", "python", "source"];

/// Returns whether a tool with these names, and with arguments of these names, looks as if it takes a program.
pub fn takes_program<'a>(tool_names: [&str; 2], arguments: impl Iterator<Item = &'a str>) -> bool {
    let has_any = |words: &[String], list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let tool = tool_names.map(words_of).concat();
    let mut all = Vec::new();
    for name in arguments {
        let words = words_of(name);
        let is_code = words.first().is_some_and(|first| first == "code")
            || has_any(&words, &["code"]) && has_any(&words, &LANGUAGE_WORDS);
        if is_code {
            return true;
        }
        all.extend(words);
    }
    has_any(&tool, &TOOL_WORDS)
        || has_any(&all, &ARGUMENT_WORDS)
        || has_any(&all, &["query", "queries"]) && has_any(&tool, &QUERY_TOOL_WORDS)
        || has_any(&all, &["method"]) && has_any(&all, &["url", "uri", "path"])
}

/// Returns whether a tool looks as if it takes a program, other than the SQL that its `rules` have the gate parse.
pub(crate) fn takes_unparsed_program<'a>(
    upstream_name: &str,
    arguments: impl Iterator<Item = &'a str>,
    rules: &[ArgumentRules],
) -> bool {
    let sql = Vec::from_iter(rules.iter().filter(|it| it.kind == ValueKind::Sql).map(|it| it.name.as_str()));
    // The declared SQL accounts for a name such as `execute_sql`.
    let name = if sql.is_empty() { upstream_name } else { "" };
    rules.iter().any(|it| it.kind == ValueKind::Shell)
        || takes_program([name, ""], arguments.filter(|name| !sql.contains(name)))
}

/// Splits a name in snake, kebab or camel case into lower-case words. Some of the words may be empty.
pub fn words_of(name: &str) -> Vec<String> {
    let before = [' '].into_iter().chain(name.chars());
    let spaced = before.zip(name.chars()).flat_map(|(before, next)| {
        (before.is_lowercase() && next.is_uppercase()).then_some(' ').into_iter().chain([next])
    });
    spaced
        .collect::<String>()
        .to_lowercase()
        .split(|character: char| !character.is_alphabetic())
        .map(str::to_owned)
        .collect()
}
