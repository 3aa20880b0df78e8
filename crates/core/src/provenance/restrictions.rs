//! The secrets and the private text that a run has read, ready to be looked for in its calls.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};

use super::evidence::{Private, Restriction};
use super::tokens::{fold_into, is_unspaced, plain_words};
use crate::destination::{Kind, PathBase, likeness};

/// A secret this long counts wherever it stands. A shorter one, such as a PIN, counts only as a number or a word of its own.
const HEAD_BYTES: usize = 6;
/// A longer secret is known by this much of its start, which bounds the work at each place.
const MAX_SECRET_BYTES: usize = 256;
/// Five words. In a script with no spaces, two characters make one.
const HALF_WORDS: usize = 10;
const NOBODY: usize = usize::MAX;

#[derive(Default)]
pub(super) struct Restrictions {
    secrets: HashSet<Box<[u8]>>,
    /// The lengths of the secrets that start so.
    heads: HashMap<[u8; HEAD_BYTES], BTreeSet<usize>>,
    has_short_secrets: bool,
    /// Each run of words, with the first audience that it had. An audience is a set of readers, known by a number.
    runs: HashMap<u64, usize>,
    other_audiences: HashSet<(u64, usize)>,
    audiences: HashMap<Vec<String>, usize>,
    audiences_of: HashMap<String, Vec<usize>>,
    hasher: RandomState,
    bytes: usize,
}

impl Restrictions {
    pub fn add(&mut self, restriction: Restriction) {
        self.bytes += restriction.secret_bytes();
        for mut secret in restriction.secrets.iter().map(|secret| squeezed(&likeness(secret)).0) {
            secret.truncate(MAX_SECRET_BYTES);
            match secret.first_chunk() {
                Some(head) => drop(self.heads.entry(*head).or_default().insert(secret.len())),
                None => self.has_short_secrets |= !secret.is_empty(),
            }
            self.secrets.insert(secret.into());
        }
        let common = self.audience(restriction.common_readers);
        let mut in_items = HashSet::default();
        for Private { readers, text } in restriction.items {
            let (own, runs) = (self.audience(readers), Vec::from_iter(runs(&text, &self.hasher)));
            runs.iter().for_each(|run| [own, common].into_iter().for_each(|audience| self.admit(*run, audience)));
            in_items.extend(runs);
        }
        // An item's words may stand outside it too, in a summary or a twin, and are no less its own for that.
        if let Some(Private { readers, text }) = restriction.rest {
            let (everyone, runs) = (self.audience(readers), Vec::from_iter(runs(&text, &self.hasher)));
            runs.into_iter().filter(|run| !in_items.contains(run)).for_each(|run| self.admit(run, everyone));
        }
    }

    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Whether the text holds a secret, spacing, hyphens and case aside.
    pub fn has_secret_in(&self, text: &str) -> bool {
        let (text, was_spaced) = squeezed(&likeness(text));
        let is_secret = |start: usize, length: usize| {
            text.get(start..start + length).is_some_and(|part| self.secrets.contains(part))
        };
        let is_edge = |at: usize| {
            let class = |at: Option<usize>| {
                at.and_then(|at| text.get(at)).map(|byte| (byte.is_ascii_digit(), byte.is_ascii_alphabetic()))
            };
            was_spaced.get(at) == Some(&true)
                || class(at.checked_sub(1)) != class(Some(at))
                || class(Some(at)) == Some((false, false))
        };
        (0..text.len()).any(|start| {
            let lengths = text.split_at(start).1.first_chunk().and_then(|head| self.heads.get(head));
            lengths.into_iter().flatten().any(|length| is_secret(start, *length))
                || self.has_short_secrets
                    && is_edge(start)
                    && (1..HEAD_BYTES).any(|length| is_edge(start + length) && is_secret(start, length))
        })
    }

    /// The runs of words in the text that some private record has too.
    pub fn private_runs(&self, text: &str) -> Vec<u64> {
        runs(text, &self.hasher).filter(|run| self.runs.contains_key(run)).collect()
    }

    /// Whether each run stands in some record that this reader may read.
    pub fn may_read(&self, reader: &str, runs: &BTreeSet<u64>) -> bool {
        let own = self.audiences_of.get(reader).map_or(&[][..], Vec::as_slice);
        let has = |run: &u64, audience: &usize| {
            self.runs.get(run) == Some(audience) || self.other_audiences.contains(&(*run, *audience))
        };
        runs.iter().all(|run| own.iter().any(|audience| has(run, audience)))
    }

    pub fn bytes(&self) -> usize {
        self.bytes + (self.runs.capacity() + self.other_audiences.capacity()) * 20
    }

    fn admit(&mut self, run: u64, audience: usize) {
        if *self.runs.entry(run).or_insert(audience) != audience && audience != NOBODY {
            self.other_audiences.insert((run, audience));
        }
    }

    fn audience(&mut self, mut readers: Vec<String>) -> usize {
        if readers.is_empty() {
            return NOBODY;
        }
        readers.sort();
        readers.dedup();
        let (next, base) = (self.audiences.len(), PathBase::nowhere());
        *self.audiences.entry(readers).or_insert_with_key(|readers| {
            for reader in readers {
                let kinds = [Kind::Email, Kind::Name, Kind::Account, Kind::Url, Kind::Id].into_iter();
                for spelling in
                    BTreeSet::from_iter(kinds.flat_map(|kind| kind.identities(&reader.as_str().into(), &base)))
                {
                    self.bytes += 2 * spelling.len() + 128;
                    self.audiences_of.entry(spelling).or_default().push(next);
                }
            }
            next
        })
    }
}

/// Whether the text is long enough to repeat a private record at all.
pub(super) fn has_a_run(text: &str) -> bool {
    plain_words(text).nth(HALF_WORDS / 2 - 1).is_some()
}

/// A hash of each five words in a row, within one field, with case and punctuation aside.
fn runs<'a>(text: &'a str, hasher: &'a RandomState) -> impl Iterator<Item = u64> + 'a {
    let (mut window, mut count, mut buffer) = ([0_u32; HALF_WORDS], 0, String::new());
    plain_words(text).filter_map(move |word| {
        fold_into(&mut buffer, word);
        let (hash, halves) = (hasher.hash_one(buffer.as_bytes()), if word.starts_with(is_unspaced) { 1 } else { 2 });
        window.copy_within(halves.., 0);
        window.iter_mut().rev().take(halves).zip([hash, hash >> 32]).for_each(|(slot, half)| *slot = half as u32);
        count = if word == "\0" { 0 } else { count + halves };
        (count >= HALF_WORDS).then(|| hasher.hash_one(window))
    })
}

/// Without spaces and hyphens, and for each byte whether one stood before it.
fn squeezed(text: &str) -> (Vec<u8>, Vec<bool>) {
    let (mut bytes, mut was_spaced) = (Vec::with_capacity(text.len()), Vec::with_capacity(text.len()));
    for part in text
        .split(|next: char| next.is_whitespace() || matches!(next, '-' | '\u{2010}'..='\u{2015}' | '−'))
        .filter(|part| !part.is_empty())
    {
        bytes.extend_from_slice(part.as_bytes());
        was_spaced.push(true);
        was_spaced.resize(bytes.len(), false);
    }
    (bytes, was_spaced)
}
