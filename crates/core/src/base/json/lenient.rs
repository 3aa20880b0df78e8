//! Parses the JSON that a tool returns. The call has already happened by then, so the parser repairs what it can
//! instead of refusing it, within a limit on memory.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use serde_json::Value;

/// The most memory that one result may take once it is parsed into a [`Value`], as `estimate_parsed_bytes` counts it.
pub const MAX_PARSED_BYTES: usize = 128 << 20;

const HIGH_SURROGATES: RangeInclusive<u16> = 0xD800..=0xDBFF;
const LOW_SURROGATES: RangeInclusive<u16> = 0xDC00..=0xDFFF;
/// The length of an escape such as `\ud83d`.
const ESCAPE_BYTES: usize = 6;

/// Parses a tool's JSON. Returns `None` if the text is not JSON, or would take more than [`MAX_PARSED_BYTES`] of
/// memory.
pub fn parse_lenient(text: &str) -> Option<Value> {
    if estimate_parsed_bytes(text.as_bytes()) > MAX_PARSED_BYTES {
        return None;
    }
    serde_json::from_slice(&without_lone_surrogates(text.as_bytes())).ok()
}

/// Replaces each escape of an unpaired UTF-16 surrogate with `\ufffd`. JavaScript and Python write such an escape for
/// text that was cut in the middle of an emoji, and a Rust string cannot hold one.
pub fn without_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(distance) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += distance;
        let is_before_second_half =
            || code_unit_at(json, at + ESCAPE_BYTES).is_some_and(|next| LOW_SURROGATES.contains(&next));
        at += match code_unit_at(json, at) {
            Some(unit) if HIGH_SURROGATES.contains(&unit) && is_before_second_half() => 2 * ESCAPE_BYTES,
            Some(unit) if HIGH_SURROGATES.contains(&unit) || LOW_SURROGATES.contains(&unit) => {
                mended.to_mut().splice(at..at + ESCAPE_BYTES, *br"\ufffd");
                ESCAPE_BYTES
            }
            // Skip the escaped character too, since it may itself be a backslash.
            Some(_) | None => 2,
        };
    }
    mended
}

/// Estimates, on the high side, the memory that the lists, objects and fields in `json` would take as a [`Value`]. That
/// can be a hundred times the length of the text. The contents of strings are not counted.
pub fn estimate_parsed_bytes(json: &[u8]) -> usize {
    sum_outside_strings(json, cost_of)
}

/// Adds up `cost_of` for each byte of `json`, skipping the contents of strings. The bytes need not be valid JSON.
pub fn sum_outside_strings(json: &[u8], cost_of: impl Fn(u8) -> usize) -> usize {
    let (mut total, mut rest) = (0, json);
    while let Some((byte, after)) = rest.split_first() {
        total += cost_of(*byte);
        rest = if *byte == b'"' { after_string(after) } else { after };
    }
    total
}

/// Estimates memory as `estimate_parsed_bytes` does, but also counts the contents of strings. Use it when those strings
/// may later be parsed as JSON themselves.
pub fn estimate_parsed_bytes_with_strings(json: &[u8]) -> usize {
    json.iter().map(|byte| cost_of(*byte)).sum()
}

/// Returns the memory to count for one byte of JSON punctuation. A parsed value takes 72 bytes and a field takes 104.
/// The costs are higher than that because lists and objects start with spare capacity and grow by doubling.
fn cost_of(byte: u8) -> usize {
    match byte {
        b'{' => 400,
        b'[' => 320,
        b',' => 160,
        b':' => 120,
        _ => 0,
    }
}

/// Returns the bytes that follow a string, given the bytes that follow its opening quote.
pub(super) fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest.get(at) == Some(&b'"') {
            return rest.split_at(at + 1).1;
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// Returns the UTF-16 code unit of the `\uXXXX` escape that starts at `at`, if one starts there.
fn code_unit_at(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_character_is_replaced() {
        let cases = [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00a""#, "\u{fffd}a"),
            (r#""\ud83d\ud83d\ude00\ude00\n""#, "\u{fffd}\u{1f600}\u{fffd}\n"),
            (r#""\\ud83d \\\ud83d""#, "\\ud83d \\\u{fffd}"),
        ];
        for (json, text) in cases {
            assert_eq!(parse_lenient(json), Some(text.into()), "{json}");
        }
        assert_eq!(parse_lenient(r#""\ud8"#), None);
    }

    #[test]
    fn many_small_values_are_too_much_and_a_long_string_is_not() {
        let rows = format!("[{}0]", r#"{"a":0},"#.repeat(250_000));
        assert_eq!(parse_lenient(&rows), None);
        let quoted = Value::from(rows);
        assert_eq!(parse_lenient(&quoted.to_string()), Some(quoted));
    }
}
