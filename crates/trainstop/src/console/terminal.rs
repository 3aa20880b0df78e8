//! Terminal input and output for all commands. These functions escape control characters and invisible characters, so
//! that text from an agent or a tool cannot move the cursor or hide other text.

use std::fmt::Write as _;
use std::io::{self, Write};

use serde_json::Value;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use trainstop_core::policy::Diagnostic;

use crate::text::is_hidden;

/// Prints `lines` and a newline to standard output. Newlines in `lines` are kept, so pass each untrusted value through
/// [`inline`] first. Otherwise the value could forge a line of output.
pub fn print_stdout(lines: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_lines(lines))
}

pub fn print_json(value: &Value) -> io::Result<()> {
    print_stdout(&format!("{value:#}"))
}

/// Prints `lines` and a newline to standard error. As with standard output, escape untrusted values first.
pub fn print_stderr(lines: &str) {
    // There is nowhere left to report that standard error is closed.
    let _ = writeln!(io::stderr(), "{}", escape_lines(lines));
}

/// Starts logging to standard error. Only trainstop's own log lines are written, because a library's lines could
/// contain a header or a payload.
pub fn start_log(as_json: bool) {
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let format = if as_json { format.json().flatten_event(true).boxed() } else { format.boxed() };
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("trainstop", LevelFilter::INFO)).init();
}

/// Returns a progress bar with `length` steps. The bar is drawn only on a terminal, and only if `length` is not zero.
pub fn progress_bar(length: u64) -> indicatif::ProgressBar {
    if length == 0 { indicatif::ProgressBar::hidden() } else { indicatif::ProgressBar::new(length) }
}

pub fn print_diagnostic(level: &str, diagnostic: &Diagnostic) {
    print_stderr(&format!("{level}: {diagnostic}"));
}

/// Prints `question` to standard error and returns the line that the user types, trimmed. Returns an empty string at
/// the end of the input.
pub fn ask(question: &str) -> io::Result<String> {
    write!(io::stderr(), "{} ", escape_lines(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !io::IsTerminal::is_terminal(&io::stdin()) || answer.is_empty() {
        writeln!(io::stderr(), "{}", inline(answer.trim()))?;
    }
    Ok(answer.trim().to_owned())
}

/// Asks a yes-or-no question. Any answer other than "y" or "yes" counts as no.
pub fn confirm(question: &str) -> io::Result<bool> {
    Ok(matches!(ask(&format!("{question} [y/N]"))?.to_lowercase().as_str(), "y" | "yes"))
}

/// Returns `text` as a single line that is safe to print. Line breaks, and characters that are invisible or could move
/// other text, are replaced with JSON-style escapes.
pub fn inline(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            _ if is_hidden(character) => character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                let _ = write!(shown, "\\u{unit:04x}");
            }),
            _ => shown.push(character),
        }
    }
    shown
}

/// Escapes `text` for one line. Backslashes are doubled first, so that the text cannot imitate an escape sequence.
pub fn escape_unambiguously(text: &str) -> String {
    inline(&text.replace('\\', "\\\\"))
}

/// Formats `rows` as a table with aligned columns, and escapes every cell. A column that is empty in all rows takes no
/// space.
pub fn format_table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| inline(&cell))).collect();
    let mut widths = [0; COLUMNS];
    rows.iter()
        .for_each(|row| widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width)));
    let line = |row: &[String; COLUMNS]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| {
                format!("{cell}{}", " ".repeat(if width == 0 { 0 } else { width + 2 - cell.chars().count() }))
            })
            .collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

fn escape_lines(lines: &str) -> String {
    lines.split('\n').map(inline).collect::<Vec<_>>().join("\n")
}
