//! Where Markdown and HTML say outright that a link goes. Each target is read whole, as a browser would read it.

use url::Url;

use super::prose::PROSE_PUNCTUATION;

const ATTRIBUTES: &[&str] = &["action", "background", "cite", "data", "formaction", "href", "poster", "src", "srcset"];
/// The schemes that do something with no host. Any other word before a colon is more likely code than a link.
const HOSTLESS: &[&str] = &["data", "facetime", "file", "intent", "javascript", "mailto", "sms", "tel", "vbscript"];

/// The text of each target in `[a](target)`, `[a]: target`, `href="target"` and the like, and `url(target)`.
pub(super) fn targets(text: &str) -> impl Iterator<Item = &str> {
    let targets = memchr::memchr3_iter(b']', b'=', b'(', text.as_bytes()).filter_map(|at| {
        let (before, mark, after) = (text.get(..at)?, text.get(at..=at)?, text.get(at + 1..)?);
        match mark {
            "]" => after.strip_prefix(['(', ':']).map(bracketed),
            "=" => ATTRIBUTES.iter().any(|name| ends_with(before.trim_end(), name)).then(|| attribute(after)),
            _ => ends_with(before, "url").then(|| bracketed(after)),
        }
    });
    targets.flatten().flatten()
}

/// Where each reading of a target leads. One that is relative stays with whoever shows it, and is left out.
pub(super) fn resolve(target: &str) -> impl Iterator<Item = String> {
    let [html, markdown] = super::escapes::readings(target);
    // A browser takes a backslash for a slash, unless Markdown has encoded it first.
    let encoded = markdown.replace('\\', "%5C");
    let mut readings = vec![html, markdown, encoded];
    readings.dedup();
    readings.into_iter().filter_map(|reading| absolute(&reading))
}

fn absolute(target: &str) -> Option<String> {
    let trimmed = target.trim_start_matches(|first| first <= ' ').replace(['\t', '\n', '\r'], "");
    let is_schemeless = trimmed.bytes().take(2).filter(|byte| b"/\\".contains(byte)).count() == 2;
    let url = Url::parse(&if is_schemeless { format!("https:{trimmed}") } else { trimmed }).ok()?;
    (url.has_host() || HOSTLESS.contains(&url.scheme())).then(|| url.into())
}

/// A `>` is part of the target, unless it closes a tag that the target stands in.
fn bracketed(text: &str) -> [Option<&str>; 2] {
    let target = in_brackets(text);
    [Some(target), target.split_once('>').map(|(in_tag, _)| in_tag)]
}

/// A value with no quotes may stand in a sentence, which a bracket closes, or in a tag, where a bracket closes nothing.
fn attribute(text: &str) -> [Option<&str>; 2] {
    let text = text.trim_start();
    if let Some((inside, close)) = opened(text) {
        return [inside.split(close).next(), None];
    }
    let in_tag = text.split(|next: char| next.is_ascii_whitespace() || next == '>').next().unwrap_or_default();
    let in_sentence = in_brackets(in_tag);
    let goes_on = in_tag.trim_end_matches(PROSE_PUNCTUATION).len() > in_sentence.len();
    [Some(in_sentence), goes_on.then_some(in_tag)]
}

/// In Markdown and CSS, a backslash keeps the next mark from ending the target.
fn in_brackets(text: &str) -> &str {
    let text = text.trim_start();
    let (inside, close) = opened(text).map_or((text, None), |(inside, close)| (inside, Some(close)));
    let (mut depth, mut is_escaped) = (0_usize, false);
    let ends = |next: char| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && next == '\\';
        match (close, was_escaped, next) {
            (Some(close), ..) => next == close && !was_escaped,
            (None, false, '(') => {
                depth += 1;
                false
            }
            (None, false, ')') => depth.checked_sub(1).map(|outer| depth = outer).is_none(),
            _ => next.is_ascii_whitespace(),
        }
    };
    inside.split(ends).next().unwrap_or_default()
}

/// What follows an opening quote, and the mark that closes it.
fn opened(text: &str) -> Option<(&str, char)> {
    [('"', '"'), ('\'', '\''), ('<', '>')].into_iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)))
}

fn ends_with(text: &str, name: &str) -> bool {
    text.len()
        .checked_sub(name.len())
        .and_then(|start| text.get(start..))
        .is_some_and(|end| end.eq_ignore_ascii_case(name))
}
