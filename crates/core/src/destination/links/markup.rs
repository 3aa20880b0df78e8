//! Where Markdown and HTML say outright that a link goes. Each target is read whole, as a browser would read it.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

const ATTRIBUTES: &[&str] = &["action", "background", "cite", "data", "formaction", "href", "poster", "src", "url"];
const LISTS: &[&str] = &["ping", "srcset"];
const MAX_TAG_BYTES: usize = 1024;
/// The schemes that do something with no host. Any other word before a colon is more likely code than a link.
const HOSTLESS: &[&str] = &["data", "facetime", "file", "intent", "javascript", "mailto", "sms", "tel", "vbscript"];

/// A tag as Markdown takes one, up to the start of a value. A backquote could make code of its `<`.
static OPEN_TAG: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (name, value) = (r"[ \t\r\n]+[A-Za-z_:][A-Za-z0-9_.:-]*", r#"(?:"[^"`]*"|'[^'`]*'|[^\s"'=<>`]+)"#);
    Regex::new(&format!(r#"(?:^|[^\\])<[A-Za-z][A-Za-z0-9-]*(?:{name}(?: *= *{value})?)*{name} *= *["']?/*$"#)).ok()
});

/// The text of each target in `[a](target)`, `[a]: target`, `<scheme:target>`, `href="target"`, `url(target)` and the like.
pub(super) fn targets(text: &str) -> impl Iterator<Item = &str> {
    let mut has_tags = false;
    text.match_indices([']', '=', '(', '<', '@']).flat_map(move |(at, mark)| {
        let (before, after) = (text.split_at(at).0, text.split_at(at + 1).1);
        has_tags |= mark == "<" && starts_with_letter(after);
        let follows = |name: &&str| ends_with(before.trim_end(), name);
        match mark {
            "]" => after.strip_prefix(['(', ':']).map(bracketed).unwrap_or_default(),
            "<" => Vec::from_iter(autolink(after)),
            "=" if has_tags && LISTS.iter().any(follows) => candidates(attribute(after)).collect(),
            "=" if has_tags && ATTRIBUTES.iter().any(follows) => vec![attribute(after)],
            "(" if ends_with(before, "url") || ends_with(before, "image-set") => bracketed(after),
            "@" if after.get(..6).is_some_and(|word| word.eq_ignore_ascii_case("import")) => {
                bracketed(after.split_at(6).1)
            }
            _ => Vec::new(),
        }
    })
}

/// Whether a link between these is an attribute's value, and its tag closes right after it.
pub(super) fn ends_a_tag(before: &str, after: &str) -> bool {
    let near = before.split_at(before.ceil_char_boundary(before.len().saturating_sub(MAX_TAG_BYTES))).1;
    let closed = if near.trim_end_matches('/').ends_with('"') { after.strip_prefix('"') } else { Some(after) };
    closed.is_some_and(|rest| rest.starts_with('>') || rest.starts_with("/>"))
        && OPEN_TAG.as_ref().is_some_and(|tag| tag.is_match(near))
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
    let is_prose =
        url.host_str().is_some_and(|host| host.trim_end_matches('.').ends_with([',', ';', '!', '`', ')', '"', '\'']));
    (url.has_host() && !is_prose || HOSTLESS.contains(&url.scheme())).then(|| url.into())
}

/// One that reads the same in running text is left to that, which knows Slack's `<link|label>`.
fn autolink(text: &str) -> Option<&str> {
    let (target, rest) = text.split_at(text.find(|next| next <= ' ' || next == '<' || next == '>')?);
    let after_scheme = target.split_once(':')?.1;
    let is_plain = after_scheme.starts_with("//") && !target.contains(char::is_whitespace);
    let is_xml = after_scheme.trim_end_matches('/').bytes().all(|byte| byte.is_ascii_alphabetic());
    (rest.starts_with('>') && starts_with_letter(target) && !is_plain && !is_xml).then_some(target)
}

/// Each link of a list such as `a.png 1x,b.png 2x`. A link may hold commas of its own.
fn candidates(list: &str) -> impl Iterator<Item = &str> {
    let words = list.split(|next: char| next.is_ascii_whitespace());
    words.flat_map(|word| [word.trim_matches(',')].into_iter().chain(word.split(',').skip(1)))
}

/// A `>` is part of the target, unless it closes a tag that the target stands in.
fn bracketed(text: &str) -> Vec<&str> {
    let target = in_brackets(text);
    [target].into_iter().chain(target.split_once('>').map(|(in_tag, _)| in_tag)).collect()
}

fn attribute(text: &str) -> &str {
    let text = text.trim_start();
    let value = match opened(text) {
        Some((inside, close)) => inside.split(close).next(),
        None => text.split(|next: char| next.is_ascii_whitespace() || next == '>').next(),
    };
    value.unwrap_or_default()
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
