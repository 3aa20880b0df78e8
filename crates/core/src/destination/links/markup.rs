//! Where Markdown and HTML say outright that a link goes. Each target is read whole, as a browser would read it.

use url::Url;

const ATTRIBUTES: &[&str] = &["action", "background", "cite", "data", "formaction", "href", "poster", "src", "srcset"];
/// The schemes that do something with no host. Any other word before a colon is more likely code than a link.
const HOSTLESS: &[&str] = &["data", "facetime", "file", "intent", "javascript", "mailto", "sms", "tel", "vbscript"];

/// The text of each target in `[a](target)`, `[a]: target`, `href="target"` and the like, and `url(target)`.
pub(super) fn targets(text: &str) -> impl Iterator<Item = &str> {
    let targets = memchr::memchr3_iter(b']', b'=', b'(', text.as_bytes()).filter_map(|at| {
        let (before, mark, after) = (text.get(..at)?, text.get(at..=at)?, text.get(at + 1..)?);
        match mark {
            "]" => after.strip_prefix(['(', ':']),
            "=" => ATTRIBUTES.iter().any(|name| ends_with(before.trim_end(), name)).then_some(after),
            _ => ends_with(before, "url").then_some(after),
        }
    });
    targets.map(|after| delimited(after.trim_start()))
}

/// `None` for a target that is relative, and so stays with whoever shows it.
pub(super) fn resolve(target: &str) -> Option<String> {
    let decoded = super::unescaped(target);
    let trimmed = decoded.trim_start_matches(|first| first <= ' ').replace(['\t', '\n', '\r'], "");
    let is_schemeless = trimmed.bytes().take(2).filter(|byte| b"/\\".contains(byte)).count() == 2;
    let url = Url::parse(&if is_schemeless { format!("https:{trimmed}") } else { trimmed }).ok()?;
    (url.has_host() || HOSTLESS.contains(&url.scheme())).then(|| url.into())
}

fn delimited(text: &str) -> &str {
    let quotes = [('"', '"'), ('\'', '\''), ('<', '>')];
    if let Some((inside, close)) = quotes.iter().find_map(|(open, close)| Some((text.strip_prefix(*open)?, *close))) {
        return inside.split(close).next().unwrap_or_default();
    }
    let (mut depth, mut is_escaped) = (0_usize, false);
    let ends = |next: char| match (std::mem::replace(&mut is_escaped, next == '\\'), next) {
        (false, '(') => {
            depth += 1;
            false
        }
        (false, ')') => depth.checked_sub(1).map(|outer| depth = outer).is_none(),
        _ => next.is_ascii_whitespace() || next == '>',
    };
    text.split(ends).next().unwrap_or_default()
}

fn ends_with(text: &str, name: &str) -> bool {
    text.len()
        .checked_sub(name.len())
        .and_then(|start| text.get(start..))
        .is_some_and(|end| end.eq_ignore_ascii_case(name))
}
