//! This module renders untrusted text and values, so that a reviewer sees every character and nothing in the text acts
//! as markup.

use maud::{Markup, html};
use serde_json::Value;
use trainstop_core::Timestamp;
use trainstop_store::now;

use crate::text::{format_duration, is_hidden, truncate_with_ellipsis};

/// The most line breaks in a row that are shown as they are. A longer run is replaced by a count, because it could push
/// the rest of the text out of sight.
const MAX_LINE_BREAKS: usize = 5;
/// The same limit for the width of a run of spaces. A tab or a wide space counts as four.
const MAX_BLANK_WIDTH: usize = 120;

/// A stretch of text that is not shown just as it is.
enum TextMarker {
    /// These words stand in for characters that are invisible, or that would push other text out of sight.
    Hidden(String),
    /// A space at which no line may break. It is harmless in prose, but a shell or a compiler takes it for a letter.
    NoBreakSpace(char),
}

/// Renders untrusted text. Each character that is invisible or reorders other characters is shown as its code point in
/// a box. The text cannot imitate such a marker, because text cannot draw the box.
pub fn untrusted(text: &str) -> Markup {
    with_returns(&text.replace("\r\n", "\n"))
}

/// Renders untrusted text, and marks the carriage return of a CRLF too. To a shell it is a letter, so a backslash before
/// it does not continue the line.
pub fn with_returns(text: &str) -> Markup {
    html! {
        bdi translate="no" {
            @for (plain, marker) in parts(text) {
                (plain)
                @match marker {
                    Some(TextMarker::Hidden(words)) => span.mark { (words) },
                    Some(TextMarker::NoBreakSpace(space)) => span.no-break title="A no-break space" { (space) },
                    None => {}
                }
            }
        }
    }
}

/// Splits text into pairs of a stretch that is shown unchanged and the marker, if any, that follows the stretch.
fn parts(text: &str) -> Vec<(&str, Option<TextMarker>)> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    while let Some(plain) = text[at..].bytes().position(|byte| !matches!(byte, b' '..=b'~' | b'\t'))
        && let Some(character) = text[at + plain..].chars().next()
    {
        at += plain;
        let (before, rest) = text.split_at(at);
        let (length, marker) = match character {
            '\n' => {
                let gap = rest.len() - rest.trim_start_matches(['\n', '\r', ' ', '\t']).len();
                let breaks = rest[..gap].matches('\n').count();
                let marker = (breaks > MAX_LINE_BREAKS).then(|| TextMarker::Hidden(format!("{breaks} line breaks")));
                (if marker.is_some() { gap } else { 1 }, marker)
            }
            '\u{a0}' | '\u{202f}' => (character.len_utf8(), Some(TextMarker::NoBreakSpace(character))),
            _ if is_hidden(character) && !is_part_of_emoji(before, rest) => {
                (character.len_utf8(), Some(TextMarker::Hidden(format!("U+{:04X}", u32::from(character)))))
            }
            _ => (character.len_utf8(), None),
        };
        if marker.is_some() {
            push_stretch(&mut parts, &text[start..at], marker);
            start = at + length;
        }
        at += length;
    }
    push_stretch(&mut parts, &text[start..], None);
    parts
}

/// Adds a stretch of text and the marker that follows it. Each long run of spaces in it is replaced by a count.
fn push_stretch<'a>(parts: &mut Vec<(&'a str, Option<TextMarker>)>, text: &'a str, marker: Option<TextMarker>) {
    const BLANKS: [char; 3] = [' ', '\t', '\u{3000}'];
    let (mut start, mut at) = (0, 0);
    while let Some(plain) = text[at..].find(BLANKS) {
        let rest = &text[at + plain..];
        let run = &rest[..rest.len() - rest.trim_start_matches(BLANKS).len()];
        if run.chars().map(|blank| if blank == ' ' { 1 } else { 4 }).sum::<usize>() > MAX_BLANK_WIDTH {
            let words = format!("{} blank characters", run.chars().count());
            parts.push((&text[start..at + plain], Some(TextMarker::Hidden(words))));
            start = at + plain + run.len();
        }
        at += plain + run.len();
    }
    parts.push((&text[start..], marker));
}

/// Returns whether the invisible character with which `rest` starts only selects an emoji's style, or joins two emoji.
fn is_part_of_emoji(before: &str, rest: &str) -> bool {
    let is_picture = |character: char| {
        matches!(character, '\u{2190}'..='\u{27ff}' | '\u{2934}'..='\u{2935}' | '\u{2b00}'..='\u{2bff}' | '\u{1f000}'..='\u{1faff}')
            || "©®‼⁉™ℹ〰〽㊗㊙".contains(character)
    };
    let mut characters = rest.chars();
    match (characters.next(), characters.next()) {
        (Some('\u{fe0f}'), Some('\u{20e3}')) => {
            before.ends_with(|key: char| key.is_ascii_digit() || "#*".contains(key))
        }
        (Some('\u{fe0e}' | '\u{fe0f}'), _) => before.ends_with(is_picture),
        (Some('\u{200d}'), Some(next)) => {
            is_picture(next) && before.strip_suffix('\u{fe0f}').unwrap_or(before).ends_with(is_picture)
        }
        _ => false,
    }
}

/// Renders an argument's name. A name that is empty or contains whitespace or a quote is put in quotes, so that `to `
/// cannot be mistaken for `to`.
pub fn name(name: &str) -> Markup {
    let is_plain = !name.is_empty() && !name.contains(|character: char| character.is_whitespace() || character == '"');
    if is_plain {
        untrusted(name)
    } else {
        html! { span.quoted { "\"" (untrusted(name)) "\"" } }
    }
}

/// Renders text shortened to one line. Use this in a list or a heading, where the full text is one click away.
pub fn shortened(text: &str, max_chars: usize) -> Markup {
    untrusted(&truncate_with_ellipsis(text, max_chars).replace(['\n', '\t'], " "))
}

/// Renders a JSON value. Only strings are drawn in a box, so that `"5"` cannot be mistaken for `5`.
pub fn json_value(value: &Value) -> Markup {
    html! {
        @match value {
            Value::String(text) if text.is_empty() => span.plain { "empty text" },
            Value::String(text) => div.text { (untrusted(text)) },
            Value::Array(items) if items.is_empty() => span.plain { "empty list" },
            Value::Object(fields) if fields.is_empty() => span.plain { "no fields" },
            Value::Array(items) => ol.items { @for item in items { li { (json_value(item)) } } },
            Value::Object(fields) => dl.fields { @for (key, value) in fields { dt { (name(key)) } dd { (json_value(value)) } } },
            Value::Null | Value::Bool(_) | Value::Number(_) => code.scalar { (value.to_string()) },
        }
    }
}

/// Renders a time in UTC. The page's script converts it to the reader's time zone.
pub fn timestamp(at: Timestamp) -> Markup {
    let exact = at.to_string();
    html! { time datetime=(exact) { (exact.get(..16).unwrap_or_default().replace('T', " ")) " UTC" } }
}

/// Renders the time that remains before `until`. The page's script keeps it counting down.
pub fn time_left(until: Timestamp) -> Markup {
    let seconds = until.seconds_since(now());
    html! { span.left.soon[seconds < 120] data-seconds=(seconds) { (format_duration(seconds)) " left" } }
}
