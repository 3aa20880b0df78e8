//! Text helpers that the command line and the web pages share. They detect invisible characters in untrusted text, and
//! format durations and statistics.

use trainstop_core::checks::check_names;
use trainstop_core::policy::Tool;
use trainstop_core::report::traffic_view::counted;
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

/// Formats a number of seconds, such as "90 s", "2 h 30 min", "60 h" or "7 days". The smallest unit that is shown is
/// rounded to the nearest. The countdowns in `web/assets/app.js` use the same units.
pub fn format_duration(seconds: u32) -> String {
    let (minutes, hours) = (seconds.saturating_add(30) / 60, seconds.saturating_add(1800) / 3600);
    let rest = |count: u32, unit: &str| if count == 0 { String::new() } else { format!(" {count} {unit}") };
    if seconds < 120 {
        format!("{seconds} s")
    } else if minutes < 120 {
        format!("{minutes} min")
    } else if minutes < 48 * 60 {
        format!("{} h{}", minutes / 60, rest(minutes % 60, "min"))
    } else if (49..72).contains(&hours) {
        format!("{hours} h")
    } else {
        format!("{} days{}", hours / 24, rest(hours % 24, "h"))
    }
}

/// Formats a number of seconds in the largest unit that loses nothing, such as "60 hours". Use this for a setting.
pub fn format_exact_duration(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "second"));
    counted((seconds / size).into(), unit)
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
