//! Finds what a mail or chat client could make a link of.
//!
//! Link finders are written to be sure of what they link, and pass over whatever is odd. Here a missed link is a way
//! round a list, so this looks for every start that some client takes, and leaves the judging to the URL parser.

use std::sync::LazyLock;

use regex::Regex;
use unicode_general_category::{GeneralCategory as Category, get_general_category};
use unicode_script::{Script, UnicodeScript};
use url::{Host, Url};

use super::url::{authority, host_of};
use super::{Malformed, plain};

/// Top-level domains that are far more often the end of a file's name.
const FILE_ENDINGS: &[&str] = &[
    "ac",
    "am",
    "cc",
    "java",
    "la",
    "map",
    "md",
    "mk",
    "ml",
    "mm",
    "mo",
    "mov",
    "pl",
    "pm",
    "properties",
    "ps",
    "pub",
    "py",
    "rs",
    "sh",
    "so",
    "sv",
    "target",
    "tf",
    "zip",
];
/// Names that are in no public list, and that a private network can resolve.
const PRIVATE_ENDINGS: &[&str] = &["example", "internal", "invalid", "local", "localhost", "onion", "test"];
const PROSE_PUNCTUATION: [char; 13] = ['.', ',', ';', ':', '!', '?', '*', '_', '~', '\'', '"', ')', ']'];

/// Any `scheme://`; the schemes that work with no slashes; and a `//` where markup expects a URL.
static STARTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let schemes = r"(?i-u:(?:https?|ftp|wss?):[/\\]{0,2}|[a-z][a-z0-9+]{0,30}://|\b(?:mailto|javascript|vbscript):|\bdata:[a-z]+/)";
    Regex::new(&format!(r#"{schemes}|(?:\]\( *<?|= *["']?)[/\\]{{2}}"#)).ok()
});

/// Gives each link as a URL. Links inside links could take quadratic time, so far too many of those are an error.
pub(crate) fn find(text: &str) -> Result<Vec<String>, Malformed> {
    let mut finder = Finder { links: Vec::new(), work_left: 64 * 1024 + 64 * text.len() };
    finder.search(text)?;
    // Markdown and HTML take escapes out before they make a link.
    if text.contains(['&', '\\']) {
        let decoded =
            html_escape::decode_html_entities(text).replace("\\.", ".").replace("\\:", ":").replace("\\/", "/");
        if decoded != text {
            finder.search(&decoded)?;
        }
    }
    Ok(finder.links)
}

struct Finder {
    links: Vec<String>,
    work_left: usize,
}

impl Finder {
    fn search(&mut self, text: &str) -> Result<(), Malformed> {
        let mut covered = 0;
        for start in STARTS.as_ref().ok_or(Malformed)?.find_iter(text) {
            let is_relative = !start.as_str().starts_with(|first: char| first.is_ascii_alphabetic());
            let at = if is_relative { start.end() } else { start.start() };
            self.bare_hosts(text.get(covered..at).unwrap_or_default())?;
            let (before, rest) = text.split_at(at);
            covered =
                covered.max(at + self.take(rest, if is_relative { "https://" } else { "" }, before.ends_with('"'))?);
        }
        self.bare_hosts(text.split_at(covered).1)
    }

    /// Takes the link at the start of `text`, and gives its length.
    fn take(&mut self, text: &str, scheme: &str, is_quoted: bool) -> Result<usize, Malformed> {
        let word = text
            .split(|next: char| next.is_whitespace() || "<>".contains(next) || is_quoted && next == '"')
            .next()
            .unwrap_or_default();
        self.work_left = self.work_left.checked_sub(word.len()).ok_or(Malformed)?;
        let host_starts = if scheme.is_empty() {
            word.find(':')
                .map_or(0, |colon| word.len() - word.split_at(colon).1.trim_start_matches([':', '/', '\\']).len())
        } else {
            0
        };
        let (as_read, whole) = (as_a_person_reads(word, host_starts), word.trim_end_matches(PROSE_PUNCTUATION));
        let link = format!("{scheme}{as_read}");
        // Some clients link the whole word. That matters if it leads somewhere else, and somewhere that exists.
        if whole.len() > as_read.len() {
            self.links.extend(Some(format!("{scheme}{whole}")).filter(|whole| leads_elsewhere(whole, &link)));
        }
        self.links.extend((as_read.len() > host_starts).then_some(link));
        Ok(as_read.len())
    }

    /// Takes `www.` names, hosts with a path, and names under a public top-level domain.
    fn bare_hosts(&mut self, text: &str) -> Result<(), Malformed> {
        let mut covered = 0;
        for (dot, _) in text.match_indices('.') {
            if dot < covered || !text.split_at(dot + 1).1.starts_with(is_in_label) {
                continue;
            }
            let (start, end) = name_around(text, covered, dot);
            covered = end;
            let ((before, rest), after) = (text.split_at(start), text.split_at(end).1);
            let has_path = after.starts_with(['/', '?', '#', ':'])
                && after.chars().nth(1).is_some_and(|next| !next.is_whitespace());
            let is_in_address = after.starts_with('@')
                || !has_path && before.strip_suffix('@').is_some_and(|local| local.ends_with(is_in_label));
            if let Some(host) = host_in(rest.split_at(end - start).0, after.starts_with('/')).filter(|_| !is_in_address)
            {
                if host.len() == end - start && has_path && !after.starts_with(':') || has_port(after) {
                    covered = covered.max(start + self.take(rest, "https://", true)?);
                } else {
                    self.links.push(format!("https://{host}"));
                }
            }
        }
        Ok(())
    }
}

/// Where a link ends to a reader: at punctuation of any script, at a bracket that it did not open, or where prose
/// in a script with no spaces takes over.
fn as_a_person_reads(word: &str, host_starts: usize) -> &str {
    let (mut depth, mut is_in_host, mut previous) = (0_usize, true, ' ');
    let end = word.char_indices().skip_while(|(at, _)| *at < host_starts).find(|&(_, next)| {
        let ends = match next {
            '/' | '?' | '#' => {
                is_in_host = false;
                false
            }
            '"' | '`' | '|' => true,
            '(' | '{' | ',' | ';' | '!' | '\'' | '*' if is_in_host => true,
            '(' | '[' | '{' => {
                depth += 1;
                false
            }
            ')' | ']' | '}' => depth.checked_sub(1).map(|outer| depth = outer).is_none(),
            _ if next.is_ascii() => next.is_control(),
            _ => !is_in_label(next) || is_script_change(previous, next) && (is_in_host || previous.is_ascii()),
        };
        previous = next;
        ends
    });
    let link = end.map_or(word, |(at, _)| word.split_at(at).0);
    let trimmed = link.trim_end_matches(|last| PROSE_PUNCTUATION.contains(&last) && !")]".contains(last));
    // A path may end in a dot segment, which is no full stop.
    if link.ends_with("/..") { link } else { trimmed }
}

fn leads_elsewhere(whole: &str, as_read: &str) -> bool {
    let Ok(url) = Url::parse(whole) else { return false };
    let Some(host) = host_of(&url) else { return false };
    if Url::parse(as_read).ok().as_ref().and_then(host_of).as_ref() == Some(&host)
        && !authority(whole).is_some_and(|text| text.contains('@'))
    {
        return whole.contains("/..") || whole.to_ascii_lowercase().contains("%2e");
    }
    !matches!(url.host(), Some(Host::Domain(_)))
        || host.rsplit('.').next().is_some_and(|ending| is_public(ending) || PRIVATE_ENDINGS.contains(&ending))
}

/// The dotted name that the dot is in.
fn name_around(text: &str, floor: usize, dot: usize) -> (usize, usize) {
    let length = |characters: &mut dyn Iterator<Item = char>, may_hold_dots: bool| {
        let mut previous = '.';
        let is_inside = |next: &char| {
            (is_in_label(*next) || may_hold_dots && *next == '.' && previous != '.')
                && !is_script_change(std::mem::replace(&mut previous, *next), *next)
        };
        characters.take_while(is_inside).map(char::len_utf8).sum::<usize>()
    };
    let (before, after) = (text.get(floor..dot).unwrap_or_default(), text.split_at(dot + 1).1);
    let label =
        before.split_at(before.len() - length(&mut before.chars().rev(), false)).1.trim_start_matches(['-', '_']);
    let rest = after.split_at(length(&mut after.chars(), true)).0.trim_end_matches(['.', '-', '_']);
    // With no label before it, as in `.env` or after `...`, the name starts after the dot.
    (if label.is_empty() { dot + 1 } else { dot - label.len() }, dot + 1 + rest.len())
}

/// The part of a dotted name that a client would link, if any.
fn host_in(name: &str, has_path: bool) -> Option<&str> {
    let (start, last) = name.rsplit_once('.')?;
    if name.parse::<std::net::Ipv4Addr>().is_ok() {
        return has_path.then_some(name);
    }
    // As in `example.com-based`.
    let last = if last.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("xn--")) {
        last
    } else {
        last.split(['-', '_']).next()?
    };
    let ending = if last.is_ascii() {
        last.to_ascii_lowercase()
    } else {
        Host::parse(last).map(|host| host.to_string()).unwrap_or_default()
    };
    let is_www = start.contains('.') && start.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("www."));
    let is_linked = if has_path {
        is_public(&ending) || PRIVATE_ENDINGS.contains(&&*ending)
    } else {
        is_public(&ending) && !FILE_ENDINGS.contains(&&*ending) || ending == "example"
    };
    if !is_linked && last.starts_with(is_spaceless) && name.len() < 1024 {
        // As in `example.com.谢谢`.
        return host_in(start, false);
    }
    (is_linked || is_www).then(|| name.split_at(start.len() + 1 + last.len()).0)
}

fn has_port(after: &str) -> bool {
    after.strip_prefix(':').is_some_and(|port| port.starts_with(|first: char| first.is_ascii_digit()))
}

fn is_public(ending: &str) -> bool {
    !ending.is_empty() && psl::suffix(format!("a.b.{ending}").as_bytes()).is_some_and(|suffix| suffix.is_known())
}

/// Invisible characters count, since a host's parser drops them.
fn is_in_label(character: char) -> bool {
    character.is_alphanumeric()
        || "-_".contains(character)
        || !character.is_ascii() && (plain::is_mark(character) || get_general_category(character) == Category::Format)
}

fn is_script_change(one: char, other: char) -> bool {
    one.is_ascii_alphanumeric() && is_spaceless(other) || other.is_ascii_alphanumeric() && is_spaceless(one)
}

/// Scripts in which a word may touch a link with no space between.
fn is_spaceless(character: char) -> bool {
    use Script::{Han, Hangul, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai};
    !character.is_ascii()
        && (character == 'ー'
            || matches!(character.script(), Han | Hangul | Hiragana | Katakana | Khmer | Lao | Myanmar | Thai))
}
