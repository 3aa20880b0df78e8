//! Works out the ways in which servers could read the path of a URL when they route a request.
//!
//! Servers differ in whether they decode a path before they split it, in how often they decode it, and in what they
//! ignore. A rule that must not be sidestepped by another spelling of a path applies to all of these readings.

use percent_encoding::percent_decode_str;

/// The number of times that a path is taken to be decoded, by a chain of proxies and the server behind them.
const MAX_DECODINGS: usize = 4;

/// Returns the segments of `path`, each decoded once, as the standard reads them. A trailing slash gives an empty last
/// segment. Returns `None` if a segment is not UTF-8.
pub fn decoded_segments(path: &str) -> Option<Vec<String>> {
    path.split('/').skip(1).map(|segment| Some(percent_decode_str(segment).decode_utf8().ok()?.into_owned())).collect()
}

/// Returns each list of segments that some server could take `path` for. The segments are decoded, in lower case and
/// never empty. The standard's reading comes first.
pub fn path_readings(path: &str) -> Vec<Vec<String>> {
    let standard = path.split('/').filter(|segment| !segment.is_empty()).map(|segment| fold_case(&decode(segment)));
    let mut readings = vec![Vec::from_iter(standard)];
    if !path.contains(['%', ';', '\\']) && !path.split('/').any(|segment| segment.ends_with('.')) {
        return readings;
    }
    for decoded in decodings(path) {
        // A proxy that decodes a path and passes it on can turn a part of it into the query.
        let before_query = decoded.split(['?', '#', '\0']).next().unwrap_or_default();
        let before_parameters = before_query.split(';').next().unwrap_or_default();
        for text in [decoded.as_str(), before_query, before_parameters] {
            for drops_parameters in [false, true] {
                let reading = lenient_segments(text, drops_parameters);
                if !readings.contains(&reading) {
                    readings.push(reading);
                }
            }
        }
    }
    readings
}

/// Returns the last segment of a path without a suffix such as `.json`, which many servers take for a choice of format.
/// Returns `None` if the segment has no such suffix.
pub fn without_format(segment: &str) -> Option<&str> {
    segment.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty())
}

/// Returns whether a reading of a path starts with the segments of `prefix`. Many servers give a handler everything
/// below its path, so this is the test for whether a request could reach that handler.
pub fn is_at_or_below(reading: &[String], prefix: &str) -> bool {
    let mut segments = reading.iter();
    prefix.split('/').filter(|name| !name.is_empty()).map(|name| fold_case(&decode(name))).all(|name| {
        segments.next().is_some_and(|segment| *segment == name || without_format(segment) == Some(name.as_str()))
    })
}

/// Returns whether a server that decodes `text`, once or repeatedly, could come to text that `is_unsafe`. Text that can
/// still be decoded after the last round counts as unsafe too.
pub(crate) fn could_decode_to(text: &str, is_unsafe: impl Fn(&str) -> bool) -> bool {
    decodings(text).enumerate().any(|(count, text)| is_unsafe(&text) || count == MAX_DECODINGS && decode(&text) != text)
}

/// Puts text in lower case. It goes through upper case first, because some servers compare in upper case, where `ı` and
/// `ſ` equal `i` and `s`.
pub(crate) fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Decodes percent escapes once. Bytes that are not UTF-8 become replacement characters.
pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Returns `text`, and then what each further decoding makes of it.
pub(crate) fn decodings(text: &str) -> impl Iterator<Item = String> {
    let next = |text: &String| Some(decode(text)).filter(|decoded| decoded != text);
    std::iter::successors(Some(text.to_owned()), next).take(MAX_DECODINGS + 1)
}

/// Splits a path as the most forgiving server would. A backslash is a slash, and the white space around a segment and
/// the dots after it mean nothing.
fn lenient_segments(path: &str, drops_parameters: bool) -> Vec<String> {
    let mut segments = Vec::new();
    for segment in path.split(['/', '\\']) {
        let name = if drops_parameters { segment.split(';').next().unwrap_or_default() } else { segment };
        let name = decodings(name).last().unwrap_or_default();
        match name.trim_matches(|next: char| next.is_whitespace() || next.is_control()) {
            ".." => drop(segments.pop()),
            name => segments.extend(Some(fold_case(name.trim_end_matches('.'))).filter(|name| !name.is_empty())),
        }
    }
    segments
}
