//! Amounts and account numbers, as people type them.

use std::ops::Range;

use crate::amount::Currency;

const MAX_AMOUNT_BYTES: usize = 40;
/// An IBAN has at most nine groups.
const MAX_GROUPS: usize = 12;
const MAX_GROUP_BYTES: usize = 6;
/// A shorter number is a count or a day.
const MIN_ACCOUNT_BYTES: usize = 4;

/// What a stretch of tokens can be read as.
pub(super) enum Reading<'a> {
    Amount(&'a str),
    Account(&'a str),
}

/// Takes a text's tokens in order, and gathers those that a single space could join into one number.
#[derive(Default)]
pub(super) struct Numbers {
    groups: Vec<Range<usize>>,
    buffer: String,
}

impl Numbers {
    pub fn take(&mut self, text: &str, token: Range<usize>, found: &mut impl FnMut(usize, Reading<'_>)) {
        let word = text.get(token.clone()).unwrap_or_default();
        let is_next =
            self.groups.last().is_some_and(|last| matches!(text.get(last.end..token.start), Some(" " | "\u{a0}")));
        let is_bank_code = is_next
            && word.len() == 4
            && word.bytes().all(|byte| byte.is_ascii_alphabetic())
            && self.starts_an_iban(text);
        if !is_next || self.groups.len() == MAX_GROUPS {
            self.finish(text, found);
        }
        if is_bank_code || has_digit(word) {
            self.groups.push(token);
        } else {
            self.finish(text, found);
        }
    }

    pub fn finish(&mut self, text: &str, found: &mut impl FnMut(usize, Reading<'_>)) {
        if self.groups.is_empty() {
            return;
        }
        let groups = std::mem::take(&mut self.groups);
        let word = |group: &Range<usize>| text.get(group.clone()).unwrap_or_default();
        let mut rest = groups.as_slice();
        while let Some(first) = rest.first() {
            // An IBAN's check digits say where it ends. Any other number ends where its short groups do.
            let iban = (3..=rest.len()).rev().find(|count| is_iban(rest.iter().take(*count).map(word)));
            let is_short = |group: &&Range<usize>| {
                group.len() <= MAX_GROUP_BYTES && word(group).bytes().all(|byte| byte.is_ascii_alphanumeric())
            };
            let count = iban.unwrap_or_else(|| rest.iter().take_while(is_short).count().max(1));
            let number;
            (number, rest) = rest.split_at(count);
            self.account(number.iter().map(word), first.start, found);
            if let ([.., last], Some(decimals)) = (number, rest.first())
                && is_spaced_amount(number.iter().map(word), word(decimals))
            {
                self.amount(text, first.start..decimals.end.max(last.end), found);
                rest = rest.split_at(1).1;
            } else if count < 3 {
                number.iter().for_each(|group| self.amount(text, group.clone(), found));
            }
        }
        self.groups = groups;
        self.groups.clear();
    }

    fn starts_an_iban(&self, text: &str) -> bool {
        self.groups.iter().any(|group| text.get(group.clone()).is_some_and(is_iban_start))
    }

    fn account<'a>(
        &mut self,
        words: impl Iterator<Item = &'a str>,
        at: usize,
        found: &mut impl FnMut(usize, Reading<'_>),
    ) {
        self.buffer.clear();
        let is_kept = |character: &char| *character != '-' && !character.is_whitespace();
        self.buffer.extend(words.flat_map(str::chars).filter(is_kept).map(|character| character.to_ascii_lowercase()));
        if self.buffer.len() >= MIN_ACCOUNT_BYTES {
            found(at, Reading::Account(&self.buffer));
        }
    }

    fn amount(&mut self, text: &str, token: Range<usize>, found: &mut impl FnMut(usize, Reading<'_>)) {
        let (before, after) = (text.split_at(token.start).0, text.split_at(token.end).1);
        let word = text.get(token.clone()).filter(|word| word.len() <= MAX_AMOUNT_BYTES).unwrap_or_default();
        let is_code = |code: Option<&str>| {
            code.is_some_and(|code| {
                code.bytes().all(|byte| byte.is_ascii_uppercase()) && Currency::parse(code).is_some()
            })
        };
        let word = if is_code(word.get(..3)) { word.split_at(3).1 } else { word };
        let word = word
            .split_at_checked(word.len().saturating_sub(3))
            .filter(|(_, code)| is_code(Some(code)))
            .map_or(word, |(number, _)| number);
        // `#17` is a name, `.5` and `5%` are not five, and `5万` is fifty thousand.
        if before.ends_with(['#', '.']) || after.starts_with(['%', '十', '百', '千', '万', '萬', '亿', '億']) {
            return;
        }
        let Some((whole, fraction)) = split_amount(word) else { return };
        let signed = before.trim_end_matches(['$', '€', '£', '¥', '₹']).strip_suffix(['-', '−']);
        self.buffer.clear();
        self.buffer.extend(signed.is_some_and(|before| !before.ends_with('-')).then_some('-'));
        self.buffer.extend(whole.chars().filter(char::is_ascii_digit));
        let fraction = fraction.trim_end_matches('0');
        self.buffer.extend([if fraction.is_empty() { "" } else { "." }, fraction]);
        found(token.start, Reading::Amount(&self.buffer));
    }
}

/// The part before the decimal mark and the part after it. `1,250` is over a thousand, and `1.250` is not.
fn split_amount(word: &str) -> Option<(&str, &str)> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = match word.rfind(['.', ',']).map(|at| word.split_at(at)) {
        Some((whole, rest)) => {
            let (mark, digits) = rest.split_at(1);
            let is_thousands =
                whole.contains(mark) || mark == "," && digits.len() == 3 && is_digits(whole) && whole != "0";
            if is_thousands { (word, "0") } else { (whole, digits) }
        }
        None => (word, "0"),
    };
    let mut groups = whole.split(['.', ',', '\'', '’', ' ', '\u{a0}', '\u{202f}', '\u{2009}']);
    let (first, last) = (groups.next()?, groups.next_back());
    // India groups by twos, but for the last three digits.
    let is_grouped = last.is_none_or(|last| first.len() <= 3 && last.len() == 3 && is_digits(last))
        && groups.all(|group| (2..=3).contains(&group.len()) && is_digits(group));
    (is_digits(first) && (!first.starts_with('0') || whole == "0") && is_grouped && is_digits(fraction))
        .then_some((whole, fraction))
}

/// Such as `1 250,50`. With no decimals it could as well be two numbers.
fn is_spaced_amount<'a>(mut groups: impl Iterator<Item = &'a str>, last: &str) -> bool {
    let is_group = |group: &str| group.len() <= 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    groups.all(is_group)
        && last.split_once(',').is_some_and(|(whole, cents)| whole.len() == 3 && is_group(whole) && cents.len() == 2)
}

fn has_digit(word: &str) -> bool {
    word.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_iban_start(word: &str) -> bool {
    matches!(word.as_bytes(), [a, b, c, d] if a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && c.is_ascii_digit() && d.is_ascii_digit())
}

/// ISO 13616: groups of four, and with the first moved to the end, the whole is 1 modulo 97.
fn is_iban<'a>(mut groups: impl DoubleEndedIterator<Item = &'a str> + Clone) -> bool {
    let Some(start) = groups.next().filter(|start| is_iban_start(start)) else { return false };
    let is_in_fours = groups.clone().rev().skip(1).all(|group| group.len() == 4);
    let step = |rest: u32, character: char| {
        character.to_digit(36).map(|value| (rest * if value < 10 { 10 } else { 100 } + value) % 97)
    };
    is_in_fours && groups.chain([start]).flat_map(str::chars).try_fold(0, step) == Some(1)
}
