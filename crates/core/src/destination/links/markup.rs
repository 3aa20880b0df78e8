//! Where Markdown and HTML say outright that a link goes. Each target is read whole, as a browser would read it.

use url::Url;

use super::prose::PROSE_PUNCTUATION;

const ATTRIBUTES: &[&str] = &["action", "background", "cite", "data", "formaction", "href", "poster", "src"];
const LISTS: &[&str] = &["ping", "srcset"];
const MAX_TAG_BYTES: usize = 1024;
/// The schemes that do something with no host. Any other word before a colon is more likely code than a link.
const HOSTLESS: &[&str] = &["data", "facetime", "file", "intent", "javascript", "mailto", "sms", "tel", "vbscript"];

/// The text of each target in `[a](target)`, `[a]: target`, `<scheme:target>`, `href="target"` and the like, and `url(target)`.
pub(super) fn targets(text: &str) -> impl Iterator<Item = &str> {
    let mut has_tags = false;
    text.match_indices([']', '=', '(', '<']).flat_map(move |(at, mark)| {
        let (before, after) = (text.split_at(at).0, text.split_at(at + 1).1);
        has_tags |= mark == "<" && starts_with_letter(after);
        let follows = |name: &&str| ends_with(before.trim_end(), name);
        let targets = match mark {
            "]" => after.strip_prefix(['(', ':']).map(bracketed).unwrap_or_default(),
            "<" => [autolink(after), None],
            "=" if has_tags && LISTS.iter().any(follows) => {
                return attribute(after).into_iter().flatten().flat_map(candidates).collect();
            }
            "=" if has_tags && ATTRIBUTES.iter().any(follows) => attribute(after),
            "(" if ends_with(before, "url") => bracketed(after),
            _ => [None; 2],
        };
        Vec::from_iter(targets.into_iter().flatten())
    })
}

/// Whether what follows is the value of an attribute, in a tag that is plainly open.
pub(super) fn opens_value(before: &str) -> bool {
    let near = before.split_at(before.ceil_char_boundary(before.len().saturating_sub(MAX_TAG_BYTES))).1;
    let is_open =
        |(outside, tag): (&str, &str)| !outside.ends_with('\\') && starts_with_letter(tag) && !tag.contains('>');
    near.trim_end_matches(['"', '\'', '/']).trim_end().ends_with('=') && near.rsplit_once('<').is_some_and(is_open)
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
    let is_padding = |edge: char| edge <= ' ' || edge.is_whitespace() || edge == '\u{feff}';
    let trimmed = target.trim_matches(is_padding).replace(['\t', '\n', '\r'], "");
    let is_schemeless = trimmed.bytes().take(2).filter(|byte| b"/\\".contains(byte)).count() == 2;
    let url = Url::parse(&if is_schemeless { format!("https:{trimmed}") } else { trimmed }).ok()?;
    // As in `[Source]: https://example.com, page 3`. No such host can be reached.
    let is_prose = url.host_str().is_some_and(|host| host.ends_with([',', ';', '!', '`']));
    (url.has_host() && !is_prose || HOSTLESS.contains(&url.scheme())).then(|| url.into())
}

/// One that reads the same in running text is left to that, which knows Slack's `<link|label>`.
fn autolink(text: &str) -> Option<&str> {
    let (target, rest) = text.split_at(text.find(|next| next <= ' ' || next == '<' || next == '>')?);
    let is_plain = target.split_once(':')?.1.starts_with("//") && !target.contains(char::is_whitespace);
    (rest.starts_with('>') && starts_with_letter(target) && !is_plain).then_some(target)
}

/// Each link of a list such as `a.png 1x,b.png 2x`. A link may hold commas of its own.
fn candidates(list: &str) -> impl Iterator<Item = &str> {
    let words = list.split(|next: char| next.is_ascii_whitespace());
    words.flat_map(|word| [word, word.split_once(',').map_or("", |(_, next)| next)]).map(|link| link.trim_matches(','))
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

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
}

fn ends_with(text: &str, name: &str) -> bool {
    text.len()
        .checked_sub(name.len())
        .and_then(|start| text.get(start..))
        .is_some_and(|end| end.eq_ignore_ascii_case(name))
}
