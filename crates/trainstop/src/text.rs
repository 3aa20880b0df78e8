//! Text helpers that the command line and the web pages share. They detect invisible characters in untrusted text, and
//! format durations and statistics.

use trainstop_core::checks::check_names;
use trainstop_core::policy::Tool;
use trainstop_core::state::tally::{CheckCounts, DECISION_BUCKET_SECONDS, Tally};
use trainstop_core::values::destination::is_invisible;
use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// Returns whether `character` is invisible or could move other text, as a control character or a right-to-left
/// override can. Callers show such characters as escapes, so that a reviewer sees what is really there.
pub fn is_hidden(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    match get_general_category(character) {
        Category::SpaceSeparator => character != '\u{3000}',
        Category::Control
        | Category::LineSeparator
        | Category::ParagraphSeparator
        | Category::PrivateUse
        | Category::Unassigned => true,
        // Unicode classes the blank Braille pattern (U+2800) as a symbol, so it needs a test of its own.
        _ => is_invisible(character) || character == '\u{2800}',
    }
}

/// Shortens `text` to at most `max_chars` characters. Text that was shortened ends with an ellipsis.
pub fn truncate_with_ellipsis(text: &str, max_chars: usize) -> String {
    if text.chars().nth(max_chars).is_none() {
        return text.to_owned();
    }
    text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect()
}

/// Formats a number of seconds in a convenient unit, rounded down, such as "90 s" or "3 h".
pub fn format_duration(seconds: u32) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Formats a number of seconds in the largest unit that loses nothing, such as "60 hours". Use this for a setting.
pub fn format_exact_duration(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "second"));
    if seconds == size { format!("1 {unit}") } else { format!("{} {unit}s", seconds / size) }
}

/// Formats a check's false-alarm rate, or returns "not known" if there is no rate yet.
pub fn format_false_alarm_rate(counts: &CheckCounts) -> String {
    counts.false_alarm_rate().map_or("not known".to_owned(), |rate| rate.to_string())
}

/// Formats the median time that reviewers took to decide on a tool's requests, such as "within 5 min". Returns an empty
/// string if no request has been decided.
pub fn format_decision_time(tally: &Tally) -> String {
    let after = || format!("after {}", format_duration(DECISION_BUCKET_SECONDS.into_iter().max().unwrap_or_default()));
    tally
        .median_decision_seconds()
        .map_or(String::new(), |end| end.map_or_else(after, |end| format!("within {}", format_duration(end))))
}

/// Percent-encodes `text` so that it can be used as one segment of a URL's path.
pub fn encode_path_segment(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Returns the names of the checks that apply to `tool`, without the checks that every tool has.
pub fn tool_specific_checks(tool: &Tool) -> Vec<String> {
    const UNIVERSAL_CHECKS: [&str; 5] = ["registry", "scope", "schema", "retry", "secrets"];
    let named = check_names(tool).into_iter().filter(|check| !UNIVERSAL_CHECKS.contains(&check.as_str()));
    named.chain(tool.guard.filters_results().then(|| "result".to_owned())).collect()
}
