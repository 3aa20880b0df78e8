//! The escapes that a client takes out of text before it makes a link.

/// The text as HTML reads it, and as Markdown does.
pub(super) fn readings(text: &str) -> [String; 2] {
    [htmlize::unescape(text).into_owned(), as_markdown(text)]
}

/// Markdown has HTML's entities, and a backslash before any ASCII punctuation stands for that mark alone.
fn as_markdown(mut text: &str) -> String {
    let is_escape = |pair: &[u8]| matches!(pair, [b'\\', mark] if mark.is_ascii_punctuation());
    let mut plain = String::with_capacity(text.len());
    while let Some(at) = text.as_bytes().windows(2).position(is_escape) {
        let (before, rest) = text.split_at(at);
        let (escape, after) = rest.split_at(2);
        plain.push_str(&htmlize::unescape(before));
        plain.extend(escape.chars().last());
        text = after;
    }
    plain + &htmlize::unescape(text)
}
