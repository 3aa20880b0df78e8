//! Reads the file of environment variables that a server's entry names under `envFile`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::variables::{ExpandedText, is_shell_name};

/// The character that stands in for `$` while the file is parsed. The parser would replace variables as a shell does,
/// and so cut a password such as `pa$word` short. Editors take such a value as it is.
const DOLLAR: &str = "\u{f8ff}";

pub fn read(path: &Path) -> Result<BTreeMap<String, ExpandedText>> {
    let file = trainstop_engine::read_file(path).map_err(|error| anyhow!("its `envFile` is unusable: {error}"))?;
    let text = String::from_iter(file.text.replace('$', DOLLAR).lines().map(with_quotes));
    let variables = dotenvy::from_read_iter(text.as_bytes()).map(|variable| {
        // The parser's own error message is not used, because it would quote the line, which may hold a secret.
        let (name, value) =
            variable.map_err(|_| anyhow!("its `envFile`, {}, has a line that is not NAME=\"value\"", file.name))?;
        Ok((name, ExpandedText::plain(&value.replace(DOLLAR, "$"))))
    });
    variables.collect()
}

/// Puts quotes around a value that has spaces or backslashes and no quotes, which editors accept and the parser does not.
fn with_quotes(line: &str) -> String {
    let is_bare = |value: &str| value.trim().contains([' ', '\\']) && !value.contains(['"', '\'', '#']);
    match line.split_once('=') {
        Some((name, value)) if is_shell_name(name.trim_start_matches("export ").trim()) && is_bare(value) => {
            format!("{name}='{}'\n", value.trim())
        }
        _ => format!("{line}\n"),
    }
}
