//! Finds what a mail or chat client could make a link of.
//!
//! Link finders are written to be sure of what they link, and pass over whatever is odd. Here a missed link is a way
//! round a list, so this looks for every start that some client takes, and leaves the judging to the URL parser.

mod bare;
mod escapes;
mod markup;
mod prose;
mod script;

use memchr::{memchr_iter, memchr2};

use super::Malformed;

const MAX_SCHEME_BYTES: usize = 32;

/// Gives each link as a URL. Links inside links could take quadratic time, so far too many of those are an error.
pub(super) fn find(text: &str) -> Result<Vec<String>, Malformed> {
    let mut finder = Finder { links: Vec::new(), bytes_left: (1 << 20) + 16 * text.len() };
    finder.search(text)?;
    if memchr2(b'&', b'\\', text.as_bytes()).is_some() {
        let [html, markdown] = escapes::readings(text);
        if html != text {
            finder.search(&html)?;
        }
        if markdown != html {
            finder.search(&markdown)?;
        }
    }
    for target in markup::targets(text) {
        finder.charge(target)?;
        finder.links.extend(markup::resolve(target));
    }
    finder.links.sort();
    finder.links.dedup();
    Ok(finder.links)
}

struct Finder {
    links: Vec<String>,
    bytes_left: usize,
}

impl Finder {
    /// Every scheme starts a link, even inside another. Bare names count only between links.
    fn search(&mut self, text: &str) -> Result<(), Malformed> {
        let mut covered = 0;
        for start in memchr_iter(b':', text.as_bytes()).filter_map(|colon| scheme_start(text, colon)) {
            self.bare_names(text.get(covered..start).unwrap_or_default())?;
            let (before, rest) = text.split_at(start);
            covered = covered.max(start + self.take(rest, "", before.ends_with('"'))?);
        }
        self.bare_names(text.split_at(covered).1)
    }

    fn bare_names(&mut self, text: &str) -> Result<(), Malformed> {
        let mut covered = 0;
        while let Some(name) = bare::next_name(text, covered) {
            covered = name.end;
            if name.goes_on {
                covered = covered.max(name.start + self.take(text.split_at(name.start).1, "https://", true)?);
            } else {
                self.links.extend(name.host.map(|host| format!("https://{host}")));
            }
        }
        Ok(())
    }

    /// Takes the link at the start of `text`, and gives its length.
    fn take(&mut self, text: &str, scheme: &str, is_quoted: bool) -> Result<usize, Malformed> {
        let ends = |next: char| next.is_whitespace() || next == '<' || next == '>' || is_quoted && next == '"';
        let word = text.split(ends).next().unwrap_or_default();
        self.charge(word)?;
        Ok(prose::take(word, scheme, &mut self.links))
    }

    fn charge(&mut self, looked_at: &str) -> Result<(), Malformed> {
        self.bytes_left = self.bytes_left.checked_sub(looked_at.len()).ok_or(Malformed)?;
        Ok(())
    }
}

/// Where the scheme starts, if the colon ends one: any before `//`, and a few that work without.
fn scheme_start(text: &str, colon: usize) -> Option<usize> {
    let (before, after) = (text.get(..colon)?, text.get(colon + 1..)?);
    let length = before
        .bytes()
        .rev()
        .take(MAX_SCHEME_BYTES)
        .take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'+')
        .count();
    let scheme = before.get(colon - length..)?.trim_start_matches(|first: char| !first.is_ascii_alphabetic());
    let is_one_of = |names: &[&str]| names.iter().any(|name| scheme.eq_ignore_ascii_case(name));
    let is_link = after.starts_with("//")
        || is_one_of(&["http", "https", "ftp"]) && after.starts_with(['/', '\\'])
        || is_one_of(&["mailto"]) && after.starts_with(script::is_in_label);
    (is_link && !scheme.is_empty()).then(|| colon - scheme.len())
}
