//! Where a word begins and ends, so that a value is only ever found whole.

use std::borrow::Cow;
use std::ops::Range;

use crate::destination::{is_invisible, is_mark};

/// Between two words, each of these makes them one token: `T-102`, `a.txt`, `bob@example.com`.
const JOINERS: &str = "-_./\\@+&%";
/// These do so between two digits: `1,250`, `10:30`.
const DIGIT_JOINERS: &str = ",:'’\u{a0}\u{202f}\u{2009}";

/// A letter or a digit of a script that puts spaces between its words.
pub(super) fn is_word(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_alphanumeric();
    }
    (character.is_alphanumeric() || is_mark(character)) && !is_unspaced(character)
}

/// Thai, Lao, Burmese, Khmer, Japanese, Chinese, and Korean, which joins its particles to the word before.
pub(super) fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3005}' | '\u{3040}'..='\u{30ff}'
        | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{ff66}'..='\u{ff9f}'
        | '\u{20000}'..='\u{323af}')
}

/// With the full-width letters, digits and `@` of East Asian keyboards as plain ones.
pub(super) fn narrowed(text: &str) -> Cow<'_, str> {
    let narrow = |wide: char| {
        let plain = u32::from(wide).checked_sub(0xfee0).and_then(char::from_u32);
        plain.filter(|plain| plain.is_ascii_alphanumeric() || *plain == '@')
    };
    if text.is_ascii() || !text.chars().any(|character| narrow(character).is_some()) {
        return text.into();
    }
    text.chars().map(|character| narrow(character).unwrap_or(character)).collect()
}

pub(super) fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text.split_at(end).1.find(is_word)?;
        end = start;
        loop {
            end += text.as_bytes().split_at(end).1.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            let (before, after) = text.split_at(end);
            match after.chars().next() {
                None | Some(' ') => break,
                Some(next) if is_word(next) || joins(before.chars().next_back(), after.chars()) => {
                    end += next.len_utf8()
                }
                Some(_) => break,
            }
        }
        Some(start..end)
    })
}

/// Words with no punctuation in them. In a script with no spaces, each character is one.
pub(super) fn plain_words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|next: char| next != '\0' && !next.is_alphanumeric());
        let first = rest.chars().next()?;
        let length =
            if is_word(first) { rest.find(|next| !is_word(next)).unwrap_or(rest.len()) } else { first.len_utf8() };
        let word;
        (word, rest) = rest.split_at(length);
        Some(word)
    })
}

/// Into a buffer that is used again, since this runs for every word of every result.
pub(super) fn fold_into(buffer: &mut String, word: &str) {
    buffer.clear();
    if word.is_ascii() {
        buffer.push_str(word);
        buffer.make_ascii_lowercase();
    } else {
        buffer.extend(word.chars().map(lower));
    }
}

/// The length of `phrase` in `text`, if it stands whole at `start`. Loosely, case and the width of spaces do not count.
pub(super) fn whole_at(text: &str, start: usize, phrase: &str, is_loose: bool) -> Option<usize> {
    let (before, mut rest) = text.split_at_checked(start)?;
    if is_loose {
        for wanted in phrase.chars() {
            rest = match wanted {
                ' ' => rest.strip_prefix(char::is_whitespace)?.trim_start(),
                _ => rest.strip_prefix(|next| lower(next) == lower(wanted))?,
            };
        }
    } else {
        rest = rest.strip_prefix(phrase)?;
    }
    let (first, last) = (phrase.chars().next()?, phrase.chars().next_back()?);
    // `etc/hosts` is not in `/etc/hosts`, nor `env` in `.env`.
    let is_a_tail = before.ends_with(['/', '\\']) || before.ends_with(['.', '~']) && !is_unspaced(first);
    let goes_on = is_a_tail || continues(first, before.chars().rev()) || continues(last, rest.chars());
    (!goes_on).then_some(text.len() - rest.len() - start)
}

pub(super) fn lower(character: char) -> char {
    match character {
        _ if character.is_ascii() => character.to_ascii_lowercase(),
        'ς' => 'σ',
        _ => character.to_lowercase().next().unwrap_or(character),
    }
}

/// Whether the token goes on past its `edge`, into what lies beyond.
fn continues(edge: char, beyond: impl Iterator<Item = char> + Clone) -> bool {
    !is_unspaced(edge) && (beyond.clone().next().is_some_and(is_word) || joins(Some(edge), beyond))
}

fn joins(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
    let (Some(joiner), Some(next)) = (beyond.next(), beyond.next()) else { return false };
    let is_between_digits = edge.is_some_and(|edge| edge.is_ascii_digit()) && next.is_ascii_digit();
    (JOINERS.contains(joiner) || !joiner.is_ascii() && is_invisible(joiner)) && (is_word(next) || next == '_')
        || is_between_digits && DIGIT_JOINERS.contains(joiner)
}

/// The address round the `@` at `at`.
pub(super) fn address_at(text: &str, at: usize) -> Option<Range<usize>> {
    const MAX_CHARS: usize = 320;
    let is_inside = |marks: &'static str| {
        move |next: &char| is_word(*next) || marks.contains(*next) || !next.is_ascii() && is_invisible(*next)
    };
    let (before, after) = (text.get(..at)?, text.get(at + 1..)?);
    let local: usize =
        before.chars().rev().take(MAX_CHARS).take_while(is_inside(".#$&'*+-/=?^_`{|}~%!")).map(char::len_utf8).sum();
    let domain: usize = after.chars().take(MAX_CHARS).take_while(is_inside(".-_")).map(char::len_utf8).sum();
    let ((earlier, local), (domain, later)) = (before.split_at(at - local), after.split_at(domain));
    // Quotes, emphasis and a table's bars touch an address without being part of it.
    let local =
        local.rsplit(['|', '`']).next()?.rsplit("..").next()?.trim_start_matches(['\'', '*', '_', '{', '~', '.', '-']);
    let domain = domain.split("..").next()?.trim_end_matches(['.', '-', '_']);
    let is_whole = !earlier.ends_with('@') && !later.starts_with('@') && !local.is_empty() && !domain.is_empty();
    is_whole.then(|| at - local.len()..at + 1 + domain.len())
}
