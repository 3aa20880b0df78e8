//! Splits a command line into the parts that a reviewer would call its commands, so that one of them can be pointed at.
//!
//! No verdict depends on this split. Each part is judged by the real parser, so a part that is cut in the wrong place
//! does not parse, and is pointed at needlessly.

use std::ops::Range;

use super::syntax::MAX_BYTES;

const MAX_PARTS: usize = 100;
/// The words of `if`, `while` and groups, which run nothing themselves.
const KEYWORDS: [&str; 12] = ["if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!"];

/// Returns the byte range of each part. The list is empty if the line is too long to split.
pub(crate) fn command_parts(line: &str) -> Vec<Range<usize>> {
    if line.len() > MAX_BYTES {
        return Vec::new();
    }
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    let (mut quote, mut depth, mut delimiter) = (None, 0_usize, None);
    while let Some((before, rest)) = line.split_at_checked(at)
        && let Some(next) = rest.chars().next()
    {
        let mut length = next.len_utf8();
        match (quote, next) {
            (None | Some('"' | '`'), '\\') => length += rest.chars().nth(1).map_or(0, char::len_utf8),
            (Some(open), _) if open == next => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '"' | '`') => quote = Some(next),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            (None, '#') if before.is_empty() || before.ends_with([' ', '\t', '\n', ';']) => {
                length = rest.find('\n').unwrap_or(rest.len());
                if depth == 0 && delimiter.is_none() {
                    parts.push(start..at);
                    start = at + length;
                }
            }
            (None, '<') if rest.starts_with("<<<") => length = 3,
            (None, '<') if rest.starts_with("<<") => {
                let word = rest.trim_start_matches(['<', '-', ' ', '\'', '"', '\\']);
                delimiter = word.split(|next: char| !next.is_alphanumeric() && next != '_').next();
                length = 2;
            }
            // A here-document belongs to the command before it.
            (None, '\n') if delimiter.is_some() => {
                let body = rest.split('\n').skip(1).take_while(|line| Some(line.trim_start_matches('\t')) != delimiter);
                let end = 1 + body.map(|line| line.len() + 1).sum::<usize>();
                length = rest.get(end..).and_then(|last| last.find('\n')).map_or(rest.len(), |last| end + last);
                delimiter = None;
            }
            (None, '&') if before.ends_with(['>', '<']) || rest.starts_with("&>") => {}
            (None, '|') if before.ends_with('>') => {}
            (None, '\n' | ';' | '&' | '|') if depth == 0 && delimiter.is_none() => {
                parts.push(start..at);
                start = at + 1;
            }
            (None, _) => {}
        }
        at += length;
    }
    parts.push(start..line.len());
    let parts = Vec::from_iter(parts.into_iter().filter_map(|part| trimmed(line, part)));
    if parts.len() > MAX_PARTS { Vec::new() } else { parts }
}

/// Narrows a part by its white space and leading keywords. Returns `None` if nothing else is in it.
fn trimmed(line: &str, part: Range<usize>) -> Option<Range<usize>> {
    let whole = line.get(part.clone())?.trim_end_matches([' ', '\t']);
    let mut text = whole;
    loop {
        text = text.trim_start_matches([' ', '\t']);
        let first = text.split([' ', '\t']).next().unwrap_or_default();
        let Some(rest) = text.strip_prefix("\\\n").or(text.strip_prefix(first).filter(|_| KEYWORDS.contains(&first)))
        else {
            let end = part.start + whole.len();
            return (!text.is_empty()).then(|| end - text.len()..end);
        };
        text = rest;
    }
}
