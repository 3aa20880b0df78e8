//! Finds amounts and account numbers in text that people have typed. Digits that could be read in two ways are not read
//! as an amount at all.

use std::ops::Range;

use crate::values::amount::Currency;

const MAX_AMOUNT_BYTES: usize = 40;
const MAX_GROUPS: usize = 12;
/// The minimum length of an account number. A shorter number is more likely to be a count or a day.
const MIN_ACCOUNT_BYTES: usize = 4;
const IBAN_CHARS: Range<usize> = 15..35;
const SIGNS: [char; 7] = ['$', '€', '£', '¥', '₹', '₩', '₽'];
/// Short currency names that may be written directly next to the digits, in addition to the ISO 4217 codes.
const CURRENCIES: [&str; 7] = ["kr", "zł", "rm", "rs", "rs.", "rp", "fr"];
/// Currency words that may follow an amount, each with the sign that it means.
const CURRENCY_WORDS: [(&str, &str); 9] = [
    ("dollar", "$"),
    ("euro", "€"),
    ("pound", "£"),
    ("yen", "¥"),
    ("yuan", "¥"),
    ("円", "¥"),
    ("rupee", "₹"),
    ("원", "₩"),
    ("rouble", "₽"),
];
/// Characters that turn the number next to them into a multiple, a percentage or a part of a date.
const SCALING_MARKS: &str = "%十百千万萬亿億만천억년월일年月日号號時时";
const SCALING_WORDS: [&str; 9] =
    ["cent", "cents", "pence", "percent", "thousand", "million", "billion", "lakh", "crore"];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// A number that was found in text, in its canonical form.
pub(super) enum FoundNumber<'a> {
    /// An amount, with the code or sign of its currency if the text gives one.
    Amount(&'a str, Option<&'a str>),
    Account(&'a str),
}

/// Finds the numbers in a text. Call `push_token` with each token in order, and then `finish`. Tokens with a single
/// space between them are collected, because they may be the digit groups of one number.
#[derive(Default)]
pub(super) struct NumberScanner {
    groups: Vec<Range<usize>>,
    /// The offset at which the last IBAN ends. Tokens before it are parts of that IBAN, and are not numbers of their
    /// own.
    iban_end: usize,
    buffer: String,
}

impl NumberScanner {
    /// Returns whether no number has begun. A token without digits then need not be pushed.
    pub fn is_idle(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn push_token(&mut self, text: &str, token: Range<usize>, found: &mut impl FnMut(usize, FoundNumber<'_>)) {
        let word = text.get(token.clone()).unwrap_or_default();
        let is_next =
            self.groups.last().is_some_and(|last| matches!(text.get(last.end..token.start), Some(" " | "\u{a0}")));
        let follows_iban_start =
            || self.groups.first().is_some_and(|first| first.len() == 4 && is_iban_start(text.split_at(first.start).1));
        let is_group = word.bytes().any(|byte| byte.is_ascii_digit())
            || is_next && word.len() == 4 && word.is_ascii() && follows_iban_start();
        if !is_group || !is_next || self.groups.len() == MAX_GROUPS || is_iban_start(word) {
            self.finish(text, found);
        }
        if is_group && token.start >= self.iban_end {
            match iban_length(text.split_at(token.start).1) {
                Some(length) => {
                    self.iban_end = token.start + length;
                    self.report_account(text, token.start..self.iban_end, found);
                }
                None => self.groups.push(token),
            }
        }
    }

    /// Reports the numbers in the groups that have been collected so far, and clears the groups.
    pub fn finish(&mut self, text: &str, found: &mut impl FnMut(usize, FoundNumber<'_>)) {
        if self.groups.is_empty() {
            return;
        }
        let groups = std::mem::take(&mut self.groups);
        let word = |group: &Range<usize>| text.get(group.clone()).unwrap_or_default();
        let mut rest = groups.as_slice();
        while let [first, later @ ..] = rest {
            let is_plain = |group: &Range<usize>| word(group).bytes().all(|byte| byte.is_ascii_alphanumeric());
            let is_like = |group: &&Range<usize>| {
                is_plain(group)
                    && if first.len() <= 4 { group.len() <= 4 } else { first.len() <= 6 && group.len() == first.len() }
            };
            let is_thousands = |group: &&Range<usize>| {
                word(group).split(['.', ',']).next().is_some_and(|whole| whole.len() == 3 && is_digits(whole))
            };
            let thousands = if first.len() <= 3 && is_digits(word(first)) {
                later.iter().take_while(is_thousands).count()
            } else {
                0
            };
            let others = thousands.max(if is_plain(first) { later.iter().take_while(is_like).count() } else { 0 });
            let number;
            (number, rest) = rest.split_at(others + 1);
            let whole = first.start..number.last().map_or(first.end, |last| last.end);
            self.report_account(text, whole.clone(), found);
            match others {
                // `17 250` could be one number or two. It counts as one amount only if it has more groups, a decimal
                // comma or a currency sign after it.
                1.. if thousands == others => {
                    let is_money = others > 1
                        || word(&whole).contains(',')
                        || text.split_at(whole.end).1.trim_start().starts_with(SIGNS);
                    if is_money {
                        self.report_amount(text, whole, found);
                    }
                }
                0 | 1 => number.iter().for_each(|group| self.report_amount(text, group.clone(), found)),
                _ => {}
            }
        }
        self.groups = groups;
        self.groups.clear();
    }

    fn report_account(&mut self, text: &str, number: Range<usize>, found: &mut impl FnMut(usize, FoundNumber<'_>)) {
        let characters =
            text.get(number.clone()).filter(|written| written.len() >= MIN_ACCOUNT_BYTES).unwrap_or_default().chars();
        self.buffer.clear();
        self.buffer.extend(
            characters.filter(|next| *next != '-' && !next.is_whitespace()).map(|next| next.to_ascii_lowercase()),
        );
        if self.buffer.len() >= MIN_ACCOUNT_BYTES {
            found(number.start, FoundNumber::Account(&self.buffer));
        }
    }

    fn report_amount(&mut self, text: &str, token: Range<usize>, found: &mut impl FnMut(usize, FoundNumber<'_>)) {
        let (before, after) = (text.split_at(token.start).0, text.split_at(token.end).1);
        let word = text.get(token.clone()).filter(|word| word.len() <= MAX_AMOUNT_BYTES).unwrap_or_default();
        // Drop a unit after a slash, as in `$50/month`, but leave a date such as `13/01` whole.
        let word = word
            .split_once('/')
            .filter(|(_, unit)| unit.chars().all(char::is_alphabetic))
            .map_or(word, |(price, _)| price);
        let Some((whole, fraction)) = split_amount(without_currency(word), after.trim_start().starts_with('€'))
        else {
            return;
        };
        // `#17` is an identifier and `.5` is not five, so neither is read as an amount.
        if before.ends_with(['#', '.']) || is_scaled_or_dated(before, after) {
            return;
        }
        let signed = before.trim_end_matches(SIGNS).strip_suffix(['-', '−']);
        self.buffer.clear();
        self.buffer.extend(
            signed
                .is_some_and(|before| !before.ends_with(|last: char| last == '-' || last.is_ascii_digit()))
                .then_some('-'),
        );
        self.buffer.extend(whole.chars().filter(char::is_ascii_digit));
        let fraction = fraction.trim_end_matches('0');
        self.buffer.extend([if fraction.is_empty() { "" } else { "." }, fraction]);
        found(token.start, FoundNumber::Amount(&self.buffer, currency_mark(before, word, after)));
    }
}

/// Returns whether the number between `before` and `after` is money, a date or a percentage, and therefore not an id.
pub(super) fn is_a_quantity(before: &str, after: &str) -> bool {
    before.ends_with(SIGNS) || is_scaled_or_dated(before, after) && !after.starts_with(['号', '號'])
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_scaled_or_dated(before: &str, after: &str) -> bool {
    let is_mark = |mark: char| SCALING_MARKS.contains(mark);
    let last = before
        .strip_suffix(' ')
        .and_then(|before| before.get(before.floor_char_boundary(before.len().saturating_sub(12))..));
    let last = last.and_then(|end| end.rsplit(|next: char| !next.is_alphabetic()).next()).unwrap_or_default();
    let next = after.strip_prefix(' ').map(|after| after.split_at(after.floor_char_boundary(12)).0);
    let next = next.and_then(|start| start.split(|next: char| !next.is_alphabetic()).next()).unwrap_or_default();
    let is_month = |word: &str| MONTHS.iter().any(|month| word == *month || word.len() == 3 && month.starts_with(word));
    // A number next to a month's name is a day, unless it has a currency sign, as in `$50 March rent`.
    after.starts_with(is_mark)
        || after.starts_with(" %")
        || before.ends_with(['万', '萬', '亿', '億', '千', '만', '억'])
        || is_month(last)
        || is_month(next) && !before.ends_with(SIGNS)
        || SCALING_WORDS.iter().any(|word| next.eq_ignore_ascii_case(word))
}

/// Returns the ISO 4217 code in or next to an amount or, failing that, its currency sign. A code that is a separate
/// word must be in capitals, because `all` and `try` are also English words.
fn currency_mark<'a>(before: &'a str, word: &'a str, after: &'a str) -> Option<&'a str> {
    const MAX_WORD_CHARS: usize = 8;
    let (sign_before, before) = match before.strip_suffix(SIGNS) {
        Some(rest) => (before.get(rest.len()..), rest),
        None => (None, before),
    };
    let (before, after) =
        (before.strip_suffix(' ').unwrap_or(before), after.strip_prefix([' ', '\u{a0}']).unwrap_or(after));
    let last = before.bytes().rev().take(MAX_WORD_CHARS).take_while(u8::is_ascii_alphanumeric).count();
    let next = after.bytes().take(MAX_WORD_CHARS).take_while(u8::is_ascii_alphanumeric).count();
    let (last, next) = (before.split_at(before.len() - last).1, after.split_at(next).0);

    let is_code = |name: &&str| name.len() == 3 && Currency::parse(name).is_some();
    let inside = word.split(|next: char| !next.is_ascii_alphabetic()).find(is_code);
    let beside =
        [next, last].into_iter().filter(|name| name.bytes().all(|byte| byte.is_ascii_uppercase())).find(is_code);
    // In `5 $20 notes`, the sign belongs to the next number.
    let rest = after.strip_prefix(SIGNS).filter(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()));
    let sign_after = rest.and_then(|rest| after.strip_suffix(rest));
    let is_named = |(name, _): &(&str, &str)| {
        if name.is_ascii() { next.trim_end_matches('s').eq_ignore_ascii_case(name) } else { after.starts_with(name) }
    };
    inside.or(beside).or(sign_before).or(sign_after).or_else(|| Some(CURRENCY_WORDS.into_iter().find(is_named)?.1))
}

/// Returns the code and the signs with which text can name this currency. Several currencies share `$` and `¥`.
pub(super) fn currency_marks(currency: Currency) -> impl Iterator<Item = String> {
    let symbol = iso_currency::Currency::from_code(currency.code()).map(|it| it.symbol().symbol).unwrap_or_default();
    let signs = SIGNS.into_iter().filter(move |sign| symbol.contains(*sign));
    signs.map(String::from).chain([currency.code().to_owned()])
}

fn without_currency(word: &str) -> &str {
    let is_currency = |name: &str| {
        name.len() == 3 && Currency::parse(name).is_some()
            || CURRENCIES.iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    let (start, end) = (
        word.trim_start_matches(|next: char| !next.is_ascii_digit()),
        word.trim_end_matches(|next: char| !next.is_ascii_digit()),
    );
    match (word.strip_suffix(start).unwrap_or_default(), word.strip_prefix(end).unwrap_or_default()) {
        (prefix, "") if !prefix.is_empty() && is_currency(prefix) => start,
        ("", suffix) if !suffix.is_empty() && is_currency(suffix) => end,
        _ => word,
    }
}

/// Splits an amount into the parts before and after its decimal mark. Returns `None` if `word` is not a well-formed
/// amount. In both `1,250` and `1.250 €`, the mark separates thousands.
fn split_amount(word: &str, is_in_euros: bool) -> Option<(&str, &str)> {
    let (whole, fraction) = match word.rfind(['.', ',']).map(|at| word.split_at(at)) {
        Some((whole, rest)) => {
            let (mark, digits) = rest.split_at(1);
            let is_thousands = whole.contains(mark)
                || (mark == "," || is_in_euros) && digits.len() == 3 && is_digits(whole) && whole != "0";
            if is_thousands { (word, "0") } else { (whole, digits) }
        }
        None => (word, "0"),
    };
    let mut groups = whole.split(['.', ',', '\'', '’', ' ', '\u{a0}', '\u{202f}', '\u{2009}']);
    let (first, last) = (groups.next()?, groups.next_back());
    // Groups of two digits are allowed before the last group, because Indian amounts are written as `12,34,567`.
    let is_grouped = last.is_none_or(|last| first.len() <= 3 && last.len() == 3 && is_digits(last))
        && groups.all(|group| (2..=3).contains(&group.len()) && is_digits(group));
    (is_digits(first) && (!first.starts_with('0') || whole == "0") && is_grouped && is_digits(fraction))
        .then_some((whole, fraction))
}

fn is_iban_start(text: &str) -> bool {
    matches!(text.as_bytes(), [a, b, c, d, ..] if a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && c.is_ascii_digit() && d.is_ascii_digit())
}

/// Returns the length of the IBAN at the start of the text, however its characters are grouped. The checksum is that of
/// ISO 13616: with its first four characters moved to the end, an IBAN equals 1 modulo 97.
fn iban_length(text: &str) -> Option<usize> {
    let (start, rest) = text.split_at_checked(4).filter(|_| is_iban_start(text))?;
    let step =
        |sum: u32, next: char| next.to_digit(36).map(|value| (sum * if value < 10 { 10 } else { 100 } + value) % 97);
    let (mut sum, mut count, mut end, mut longest) = (0, 4, 4, None);
    for part in rest.split_inclusive([' ', '-', '\u{a0}']).take(MAX_GROUPS) {
        let group = part.split_at(part.find(|next: char| !next.is_ascii_alphanumeric()).unwrap_or(part.len())).0;
        // Stop at a lower-case word, because a word after an IBAN would also satisfy the checksum once in 97 times.
        let is_a_word = count > 8 && group.bytes().all(|byte| byte.is_ascii_lowercase());
        count += group.len();
        if count >= IBAN_CHARS.end || is_a_word {
            break;
        }
        sum = group.chars().try_fold(sum, step)?;
        if IBAN_CHARS.contains(&count) && start.chars().try_fold(sum, step) == Some(1) {
            longest = Some(end + group.len());
        }
        end += part.len();
        if part.trim_end_matches([' ', '-', '\u{a0}']) != group {
            break;
        }
    }
    longest
}
