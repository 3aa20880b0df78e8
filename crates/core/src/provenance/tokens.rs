//! Splits text into tokens and normalizes it. A value must match whole tokens, so that `T-10` is not found in `T-102`.

use std::borrow::Cow;
use std::ops::Range;

use caseless::Caseless;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::numbers::{is_a_quantity, is_digits};
use crate::values::destination::{is_combining_mark, is_invisible};

/// The characters that join two words into one token, as in `T-102`, `a.txt` and `bob@example.com`.
const JOINERS: &str = "-_./\\@+&%";
/// The characters that join two digits into one token, as in `1,250` and `10:30`.
const DIGIT_JOINERS: &str = ",:'’\u{a0}\u{202f}\u{2009}";

/// Returns whether the character is a letter or a digit of a script that puts spaces between its words.
pub(super) fn is_word(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_alphanumeric();
    }
    (character.is_alphanumeric() || is_combining_mark(character)) && !is_unspaced(character)
}

/// Returns whether the character belongs to a script in which spaces do not mark every word. Those are Thai, Lao,
/// Burmese, Khmer, Japanese and Chinese, and also Korean, which joins particles to the preceding word.
pub(super) fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3005}' | '\u{3040}'..='\u{30ff}'
        | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{ff66}'..='\u{ff9f}'
        | '\u{20000}'..='\u{323af}')
}

/// Normalizes text, so that it compares equal whichever keyboard it was typed on. The result is in Unicode NFC, with
/// ASCII digits, hyphens and apostrophes. Full-width characters become ASCII where they are part of a word.
pub(super) fn normalize(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let narrow = |wide: char| {
        u32::from(wide).checked_sub(0xfee0).and_then(char::from_u32).filter(char::is_ascii_graphic).unwrap_or(wide)
    };
    let composed = if is_nfc_quick(text.chars()) == IsNormalized::Yes { Cow::from(text) } else { text.nfc().collect() };
    let (mut plain, mut rest) = (String::with_capacity(text.len()), composed.chars());
    while let Some(character) = rest.next() {
        let is_between = |class: fn(&char) -> bool| {
            plain.chars().next_back().zip(rest.clone().next().map(narrow)).is_some_and(|(a, b)| class(&a) && class(&b))
        };
        plain.push(match character {
            _ if character.is_ascii() => character,
            '\u{2010}' | '\u{2011}' => '-',
            '’' if is_between(char::is_ascii_alphanumeric) => '\'',
            '．' | '－' | '＿' if is_between(char::is_ascii_alphanumeric) => narrow(character),
            '，' if is_between(char::is_ascii_digit) => ',',
            '＠' | '％' | '０'..='９' | 'Ａ'..='Ｚ' | 'ａ'..='ｚ' => narrow(character),
            // These ranges are the Arabic, Persian and Devanagari digits.
            '\u{660}'..='\u{669}' | '\u{6f0}'..='\u{6f9}' => char::from(b'0' + (u32::from(character) & 15) as u8),
            '\u{966}'..='\u{96f}' => char::from(b'0' + (u32::from(character) - 0x966) as u8),
            _ => character,
        });
    }
    plain.into()
}

/// Returns the byte range of each token in the text. A token is a word, or several words with joiners between them.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = match text.as_bytes().split_at(end).1 {
            [b' ', next, ..] if next.is_ascii_alphanumeric() => end + 1,
            _ => end + text.split_at(end).1.find(is_word)?,
        };
        end = start;
        loop {
            end += text.as_bytes().split_at(end).1.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            if text.as_bytes().get(end) == Some(&b' ') {
                break;
            }
            let (before, after) = text.split_at(end);
            match after.chars().next() {
                Some(next) if is_word(next) || joins(before.chars().next_back(), after.chars()) => {
                    end += next.len_utf8()
                }
                Some(_) | None => break,
            }
        }
        Some(start..end)
    })
}

/// Splits text into words and drops all punctuation. In a script that has no spaces, each character is returned as a
/// word. The NUL that separates two fields is returned as a word too.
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

/// Replaces the contents of `buffer` with the case-folded word. The buffer is reused because this function runs for
/// every word of every result.
pub(super) fn fold_into(buffer: &mut String, word: &str) {
    buffer.clear();
    if word.is_ascii() {
        buffer.push_str(word);
        buffer.make_ascii_lowercase();
    } else {
        buffer.extend(word.chars().default_case_fold());
    }
}

/// Returns the length of the match if `phrase` occurs at `start` in `text` and is not part of a longer token. If
/// `is_loose` is true, case and the amount of white space are ignored, and `phrase` must already be case-folded.
pub(super) fn whole_match_at(text: &str, start: usize, phrase: &str, is_loose: bool) -> Option<usize> {
    let (before, from) = text.split_at_checked(start)?;
    let (mut rest, mut wanted) = if is_loose { (from, phrase) } else { (from.strip_prefix(phrase)?, "") };
    while !wanted.is_empty() {
        let next = rest.chars().next()?;
        (rest, wanted) = match wanted.strip_prefix(' ') {
            Some(wanted) if next.is_whitespace() => (rest.trim_start(), wanted),
            _ => (
                rest.split_at(next.len_utf8()).1,
                case_folded(next).try_fold(wanted, |wanted, next| wanted.strip_prefix(next))?,
            ),
        };
    }
    let (first, last) = (phrase.chars().next()?, phrase.chars().next_back()?);
    let goes_on = is_end_of_longer_name(before, first)
        || is_start_of_longer_path(rest)
        || continues(first, before.chars().rev())
        || continues(last, rest.chars());
    (!(goes_on || is_digits(phrase) && is_a_quantity(before, rest))).then_some(from.len() - rest.len())
}

pub(super) fn case_folded(character: char) -> impl Iterator<Item = char> {
    let plain = character.is_ascii().then(|| character.to_ascii_lowercase());
    plain.into_iter().chain(plain.is_none().then_some(character).into_iter().default_case_fold())
}

/// Returns whether a match that starts with `first` is only the end of a longer name. Examples are `etc/hosts` in
/// `/etc/hosts`, `env` in `.env`, `Brien` in `O'Brien` and `/a` in `/资料/a`.
fn is_end_of_longer_name(before: &str, first: char) -> bool {
    let stem = if first == '/' { before.trim_end_matches(is_unspaced) } else { before };
    stem.ends_with(['/', '\\'])
        || before.ends_with(['.', '~']) && !is_unspaced(first)
        || before.strip_suffix('\'').is_some_and(|before| before.ends_with(is_word))
}

/// Returns whether a match is only the start of a longer path. The text `old/*.log` does not name the folder `old`, but
/// the text `old/` does.
fn is_start_of_longer_path(after: &str) -> bool {
    let inside = after
        .strip_prefix(['/', '\\'])
        .map(|inside| inside.trim_start_matches(['"', '\'', '`', ')', ',', ';', '”', '。', '，']));
    let ends = |rest: &str| rest.is_empty() || rest.starts_with(|next: char| next.is_whitespace() || next == '\0');
    inside.is_some_and(|inside| !ends(inside) && !inside.strip_prefix('.').is_some_and(ends))
}

/// Returns whether a token continues past `edge`, the first or last character of a match. `beyond` yields the
/// characters outside the match, nearest first.
fn continues(edge: char, beyond: impl Iterator<Item = char> + Clone) -> bool {
    !is_unspaced(edge) && (beyond.clone().next().is_some_and(is_word) || joins(Some(edge), beyond))
}

fn joins(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
    let (Some(joiner), Some(next)) = (beyond.next(), beyond.next()) else { return false };
    let is_between_digits = edge.is_some_and(|edge| edge.is_ascii_digit()) && next.is_ascii_digit();
    (JOINERS.contains(joiner) || !joiner.is_ascii() && is_invisible(joiner)) && (is_word(next) || next == '_')
        || is_between_digits && DIGIT_JOINERS.contains(joiner)
}

/// Returns the byte range of the email address around the `@` at offset `at`, if there is a whole address there.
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
    // Quotes, Markdown emphasis and the bars of a table can touch an address without being part of it.
    let local = local.rsplit(['|', '`']).next()?.rsplit("..").next()?;
    // Drop a setting's name, as in `email=a@x.com`, and the end of a preceding address, as in `a@x.com/b@x.com`.
    let local = local
        .split_once(if earlier.ends_with('@') { '/' } else { '=' })
        .filter(|(key, _)| !key.contains('+'))
        .map_or(local, |(_, own)| own);
    let is_emphasis = |mark: char| mark != '_' || domain.ends_with('_');
    let local = local.trim_start_matches(|mark: char| {
        "'*_{~.-".contains(mark) && is_emphasis(mark) || !mark.is_ascii() && is_invisible(mark)
    });
    let domain = domain
        .split("..")
        .next()?
        .trim_end_matches(|mark: char| ".-_".contains(mark) || !mark.is_ascii() && is_invisible(mark));
    let is_whole = !text.split_at(at - local.len()).0.ends_with('@')
        && !later.starts_with('@')
        && !local.is_empty()
        && !domain.is_empty();
    is_whole.then(|| at - local.len()..at + 1 + domain.len())
}
