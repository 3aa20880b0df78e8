//! An index of free text. It answers whether the text contains a value as a whole, usually with one hash lookup.
//!
//! Each word, amount, account number, email address and link is stored under a hash, with the last position at which it
//! appeared. The hash has a random key in each process, so nobody can write text that collides with a chosen value.

use std::cell::Cell;
use std::fmt::Write;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::links::site_of;
use super::numbers::{FoundNumber, NumberScanner, currency_marks};
use super::tokens::{address_at, case_folded, fold_into, is_word, normalize, tokens, whole_match_at};
use crate::base::json::{JsonPart, visit_parts, without_lone_surrogates};
use crate::base::time::Timestamp;
use crate::model::origin::EvidenceLocation;
use crate::values::amount::Currency;
use crate::values::destination::{PathBase, ValueKind, links_that_name_sites};

/// The number of characters that a reviewer is shown on each side of a value that was found.
const CONTEXT_CHARS: usize = 60;
/// The number of fields of one document whose paths are kept. A path can take a hundred times the memory of its value.
const MAX_FIELDS: usize = 50_000;
const HASHES_PER_INSERT: usize = 256;
const MAX_LINK_BYTES: usize = 8192;
/// The number of bytes before a link that are read to decide whether it names a site.
const MAX_LEAD_BYTES: usize = 256;
/// The character that separates two fields in a document's text. No value contains it, so no match spans two fields.
const FIELD_SEPARATOR: char = '\0';

/// The tag of a word. This tag and the following ones are mixed into a hash to say how the text was interpreted.
const WORD: u8 = 0;
const AMOUNT: u8 = 1;
const ACCOUNT: u8 = 2;
const EMAIL: u8 = 3;
const LINK: u8 = 4;
/// The tag of an amount whose currency is given. Such an amount is indexed twice: alone, and with its currency's code
/// or sign.
const MONEY: u8 = 5;
/// The tag of a site that the text plainly names.
const SITE: u8 = 6;

/// A searchable collection of documents.
#[derive(Default)]
pub(super) struct Corpus {
    documents: Vec<Document>,
    /// The last position of each hashed value, as an offset into the concatenated text of all documents.
    positions: HashMap<u64, usize>,
    hasher: RandomState,
    /// The total size of the documents, including the paths of their fields.
    bytes: usize,
}

/// The text of one message from the user, or of one tool result.
pub(super) struct Document {
    pub location: EvidenceLocation,
    /// The document's row number in the run's evidence, and the time at which it was added.
    pub age: (u64, Timestamp),
    /// The offset of this document in the concatenated text of all documents.
    start: usize,
    text: String,
    /// For each field, the offset at which it starts in `text` and the offset at which its path ends in `paths`.
    fields: Vec<(usize, usize)>,
    paths: String,
}

/// The conditions and limits of one search in a corpus.
pub(super) struct CorpusSearch<'a> {
    /// Tests whether the document with this row number and time still counts as evidence.
    pub is_live: &'a dyn Fn((u64, Timestamp)) -> bool,
    /// The number of bytes that may still be scanned. A scan is needed only when the hash lookups cannot settle a
    /// search.
    pub bytes_left: &'a Cell<usize>,
    /// The currency of the amount that is searched for. An amount that the text gives in another currency does not
    /// match.
    pub currency: Option<Currency>,
}

impl Corpus {
    pub fn add(&mut self, mut document: Document) {
        document.text.shrink_to_fit();
        document.start = self.documents.last().map_or(0, |last| last.start + last.text.len());
        let (text, places, hasher) = (document.text.as_str(), &mut self.positions, &self.hasher);
        // Most of the table is not in the processor's cache. Inserting many hashes in a row lets their waits overlap.
        let mut pending = Vec::with_capacity(HASHES_PER_INSERT.min(text.len()));
        let mut note = |at: usize, tag: u8, key: &str| {
            pending.push((hash(hasher, tag, key), document.start + at));
            if pending.len() == HASHES_PER_INSERT {
                places.extend(pending.drain(..));
            }
        };
        let (mut numbers, mut buffer, mut linked, base) =
            (NumberScanner::default(), String::new(), 0, PathBase::empty());
        for token in tokens(text) {
            let (start, word) = (token.start, text.get(token.clone()).unwrap_or_default());
            let after = text.split_at(token.end).1;
            // Most tokens are ordinary words, which cannot be part of a number or the start of a link.
            if word.bytes().all(|byte| byte.is_ascii_lowercase()) && !after.starts_with(':') && numbers.is_idle() {
                note(start, WORD, word);
                continue;
            }
            fold_into(&mut buffer, word);
            note(start, WORD, &buffer);
            let is_link = could_start_link(word, after);
            numbers.push_token(text, token, &mut |at, number| note_number(&mut note, at, number));
            if is_link && start >= linked {
                // Include the preceding character, because it can change the meaning: `@x.com` is not a link.
                let (before, rest) = (text.split_at(start).0, text.split_at(start).1);
                let from =
                    start - before.chars().next_back().filter(|mark| mark.is_ascii_graphic()).map_or(0, char::len_utf8);
                linked = start + rest.find(ends_word).unwrap_or(rest.len());
                let stretch =
                    text.get(from..linked).filter(|stretch| stretch.len() <= MAX_LINK_BYTES).unwrap_or_default();
                for link in &ValueKind::Text.canonical_spellings(&stretch.into(), &base) {
                    note(start, LINK, link);
                }
                // What comes earlier in the same word shows whether a name is only part of a path or a query.
                let lead = before.split_at(before.floor_char_boundary(start.saturating_sub(MAX_LEAD_BYTES))).1;
                let lead = lead.rsplit(ends_word).next().unwrap_or_default();
                let whole = text.get(start - lead.len()..linked).filter(|_| !stretch.is_empty()).unwrap_or_default();
                for site in links_that_name_sites(whole).iter().filter_map(|link| site_of(link)) {
                    note(start, SITE, site);
                }
            }
        }
        numbers.finish(text, &mut |at, number| note_number(&mut note, at, number));
        for address in memchr::memchr_iter(b'@', text.as_bytes()).filter_map(|at| address_at(text, at)) {
            match text.get(address.clone()).unwrap_or_default() {
                plain if plain.is_ascii() => note(address.start, EMAIL, &plain.to_ascii_lowercase()),
                other => ValueKind::Email
                    .canonical_spellings(&other.into(), &base)
                    .iter()
                    .for_each(|one| note(address.start, EMAIL, one)),
            }
        }
        places.extend(pending);
        self.bytes += size_of::<Document>() + text.len() + document.paths.len() + document.fields.len() * 16;
        self.documents.push(document);
    }

    /// Returns where the corpus contains `value`, if it does. `value` must be in the canonical form for its kind.
    pub fn find(&self, kind: ValueKind, value: &str, search: &CorpusSearch<'_>) -> Option<EvidenceLocation> {
        let noted_as = |key: &str, tag| {
            self.last_position(key, tag, search).map(|(document, at)| document.describe_match(at, value.len()))
        };
        let noted = |tag| noted_as(value, tag);
        match kind {
            ValueKind::Email => noted(EMAIL),
            ValueKind::Url | ValueKind::Text => noted(LINK),
            ValueKind::Amount => noted(AMOUNT).or_else(|| match search.currency {
                Some(currency) => currency_marks(currency).find_map(|mark| noted_as(&money_key(value, &mark), MONEY)),
                None => noted(MONEY),
            }),
            ValueKind::Account if value.contains(|next: char| next.is_ascii_digit()) => noted(ACCOUNT),
            ValueKind::Account | ValueKind::Name => self.find_phrase(&normalize(value), true, search),
            ValueKind::Id | ValueKind::Path | ValueKind::Shell | ValueKind::Sql => {
                self.find_phrase(&normalize(value), false, search)
            }
        }
    }

    /// Returns where the corpus contains a link to `site`, if it does.
    pub fn find_site(&self, site: &str, search: &CorpusSearch<'_>) -> Option<EvidenceLocation> {
        self.last_position(site, SITE, search).map(|(document, at)| document.describe_match(at, site.len()))
    }

    /// Returns the approximate number of bytes of memory that the corpus uses.
    pub fn bytes(&self) -> usize {
        self.bytes + self.positions.capacity() * 20
    }

    fn last_position(&self, key: &str, tag: u8, search: &CorpusSearch<'_>) -> Option<(&Document, usize)> {
        let at = *self.positions.get(&hash(&self.hasher, tag, key))?;
        let document =
            self.documents.get(self.documents.partition_point(|document| document.start <= at).checked_sub(1)?)?;
        (search.is_live)(document.age).then(|| (document, at - document.start))
    }

    /// Finds a phrase that may have several words. If `is_loose` is true, case and spacing are ignored.
    ///
    /// Every word of the phrase must be in the index, and the phrase is nearly always at the last position of one of
    /// its words. The text is scanned only when the phrase is at none of those positions.
    fn find_phrase(&self, phrase: &str, is_loose: bool, search: &CorpusSearch<'_>) -> Option<EvidenceLocation> {
        let seen = |document: &Document, at| {
            Some(document.describe_match(at, whole_match_at(&document.text, at, phrase, is_loose)?))
        };
        let mut buffer = String::new();
        for token in tokens(phrase) {
            fold_into(&mut buffer, phrase.get(token.clone())?);
            let (document, at) = self.last_position(&buffer, WORD, search)?;
            if let Some(seen) = at.checked_sub(token.start).and_then(|start| seen(document, start)) {
                return Some(seen);
            }
        }
        // A phrase of punctuation only, such as `*` or `/`, occurs in most texts, so finding it would prove nothing.
        let first = phrase.chars().next().filter(|_| phrase.contains(char::is_alphanumeric))?;
        let could_start = |next: char| next == first || is_loose && case_folded(next).next() == Some(first);
        let spend = |bytes| search.bytes_left.replace(search.bytes_left.get().saturating_sub(bytes)) >= bytes;
        let documents = self
            .documents
            .iter()
            .rev()
            .take_while(|document| (search.is_live)(document.age) && spend(document.text.len()));
        documents.into_iter().find_map(|document| {
            document
                .text
                .match_indices(could_start)
                .take_while(|_| spend(phrase.len()))
                .find_map(|(at, _)| seen(document, at))
        })
    }
}

impl Document {
    pub fn new(seen: EvidenceLocation, age: (u64, Timestamp)) -> Self {
        Self { location: seen, age, start: 0, text: String::new(), fields: Vec::new(), paths: String::new() }
    }

    pub fn add_text(&mut self, path: &str, text: &str) {
        if self.fields.len() < MAX_FIELDS {
            // The last field has no path, and holds all the rest.
            self.paths.push_str(if self.fields.len() + 1 < MAX_FIELDS { path } else { "" });
            self.fields.push((self.text.len(), self.paths.len()));
        }
        self.text.push_str(&normalize(text));
        self.text.push(FIELD_SEPARATOR);
    }

    /// Adds every string and number in `data` if it is JSON, and otherwise adds `data` as one text. An object's key is
    /// added as text too, unless it looks like an ordinary field name.
    pub fn add_data(&mut self, data: &str) {
        const MAX_PATH_BYTES: usize = 120;
        let lengths_before = (self.text.len(), self.fields.len(), self.paths.len());
        self.text.reserve(data.len());
        let (mut path, mut parent_lengths) = ("$".to_owned(), Vec::new());
        let visited = visit_parts(&without_lone_surrogates(data.as_bytes()), &mut |part| {
            let is_short = path.len() <= MAX_PATH_BYTES;
            match part {
                JsonPart::Text(text) => self.add_text(&path, text),
                JsonPart::Item(index) => {
                    parent_lengths.push(path.len());
                    let _ = is_short.then(|| write!(path, "[{index}]"));
                }
                JsonPart::Field(key) => {
                    if !key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
                        self.add_text(&path, key);
                    }
                    parent_lengths.push(path.len());
                    path.extend([".", key.split_at(key.floor_char_boundary(64)).0].into_iter().filter(|_| is_short));
                }
                JsonPart::End => path.truncate(parent_lengths.pop().unwrap_or_default()),
            }
        });
        if visited.is_err() {
            let (text, fields, paths) = lengths_before;
            self.text.truncate(text);
            self.fields.truncate(fields);
            self.paths.truncate(paths);
            self.add_text("$", data);
        }
    }

    /// Describes the match at offset `at` for a reviewer, with the path of its field and the text around it.
    fn describe_match(&self, at: usize, length: usize) -> EvidenceLocation {
        let number = self.fields.partition_point(|(start, _)| *start <= at);
        let path_end =
            |number: usize| number.checked_sub(1).and_then(|index| self.fields.get(index)).map_or(0, |(_, end)| *end);
        let field =
            self.paths.get(path_end(number.saturating_sub(1))..path_end(number)).filter(|path| !path.is_empty());

        let (before, after) = self.text.split_at(at);
        let reach = |characters: &mut dyn Iterator<Item = char>, count| -> usize {
            characters.take_while(|next| *next != FIELD_SEPARATOR).take(count).map(char::len_utf8).sum()
        };
        let start = at - reach(&mut before.chars().rev(), CONTEXT_CHARS);
        let end = at + reach(&mut after.chars(), length.min(200) + CONTEXT_CHARS);
        let dots = |next: Option<char>| if next.is_some_and(|next| next != FIELD_SEPARATOR) { "…" } else { "" };
        let (before, after) =
            (dots(self.text.split_at(start).0.chars().next_back()), dots(self.text.split_at(end).1.chars().next()));
        let context = [before, self.text.get(start..end).unwrap_or_default(), after].concat();
        EvidenceLocation { field: field.map(str::to_owned), context: Some(context), ..self.location.clone() }
    }
}

fn ends_word(next: char) -> bool {
    next.is_whitespace() || next == FIELD_SEPARATOR
}

fn hash(hasher: &RandomState, tag: u8, key: &str) -> u64 {
    hasher.hash_one(key.as_bytes()) ^ u64::from(tag)
}

fn note_number(note: &mut impl FnMut(usize, u8, &str), at: usize, number: FoundNumber<'_>) {
    match number {
        FoundNumber::Amount(amount, None) => note(at, AMOUNT, amount),
        FoundNumber::Amount(amount, Some(mark)) => {
            note(at, MONEY, amount);
            note(at, MONEY, &money_key(amount, mark));
        }
        FoundNumber::Account(account) => note(at, ACCOUNT, account),
    }
}

fn money_key(amount: &str, mark: &str) -> String {
    [amount, " ", &mark.to_ascii_uppercase()].concat()
}

/// Returns whether a link could start with `word`. This cheap test rules out nearly every word before the much slower
/// link parser runs.
fn could_start_link(word: &str, after: &str) -> bool {
    let is_dotted = |(_, end): (&str, &str)| {
        end.starts_with(|next: char| is_word(next) && !next.is_ascii_digit()) || end.contains('/')
    };
    after.starts_with("://")
        || word == "mailto" && after.starts_with(':')
        || word.split_once('.').is_some_and(is_dotted) && !word.split('/').next().is_some_and(|host| host.contains('@'))
}
