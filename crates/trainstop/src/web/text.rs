//! Other people's text and values, shown whole and doing nothing.

use maud::{Markup, html};
use serde_json::Value;
use trainstop_core::Timestamp;
use trainstop_gate::now;

use crate::text::{abridge, duration, is_hidden};

/// Each character that cannot be seen, or that would move others, stands as its number. Text cannot forge one of those,
/// since it cannot make the box.
pub fn shown(text: &str) -> Markup {
    let is_marked = |character: char| is_hidden(character) && !matches!(character, '\n' | '\t');
    html! {
        bdi translate="no" {
            @for part in text.replace("\r\n", "\n").split_inclusive(is_marked) {
                @match part.chars().next_back().filter(|last| is_marked(*last)) {
                    Some(last) => { (part.strip_suffix(last).unwrap_or(part)) span.mark { (format!("U+{:04X}", u32::from(last))) } }
                    None => (part),
                }
            }
        }
    }
}

/// For a list or a heading, where the whole is one step away.
pub fn brief(text: &str, max_chars: usize) -> Markup {
    shown(&abridge(text, max_chars).replace(['\n', '\t'], " "))
}

/// Text is in a box, and any other type is not, so that `"5"` cannot pass for `5`.
pub fn typed(value: &Value) -> Markup {
    html! {
        @match value {
            Value::String(text) if text.is_empty() => span.plain { "empty text" },
            Value::String(text) => div.text { (shown(text)) },
            Value::Array(items) if items.is_empty() => span.plain { "empty list" },
            Value::Object(fields) if fields.is_empty() => span.plain { "no fields" },
            Value::Array(items) => ol.items { @for item in items { li { (typed(item)) } } },
            Value::Object(fields) => dl.fields { @for (name, value) in fields { dt { (shown(name)) } dd { (typed(value)) } } },
            Value::Null | Value::Bool(_) | Value::Number(_) => code.scalar { (value.to_string()) },
        }
    }
}

/// The page's script puts it in the reader's own zone.
pub fn moment(at: Timestamp) -> Markup {
    let exact = at.to_string();
    html! { time datetime=(exact) { (exact.get(..16).unwrap_or_default().replace('T', " ")) " UTC" } }
}

/// The page's script keeps it counting down.
pub fn time_left(until: Timestamp) -> Markup {
    let seconds = until.seconds_since(now());
    html! { span.left.soon[seconds < 120] data-seconds=(seconds) { (duration(seconds)) " left" } }
}
