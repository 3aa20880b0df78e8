//! One run's evidence in memory. It holds nothing that the store does not, so it can be let go and made again at any time.

use std::cell::Cell;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::corpus::{Corpus, Document, Search};
use super::evidence::{Evidence, Found, MAX_EVIDENCE_BYTES, MAX_EVIDENCE_ROWS, MAX_RESTRICTION_BYTES, Shelf};
use super::restrictions::{Restrictions, has_a_run};
use super::{Identity, Place, Seen, Source};
use crate::action::Action;
use crate::destination::PathBase;
use crate::ids::{ActionId, RunId};
use crate::outcome::{data_of, other_texts};
use crate::records::{self, Records, RunState, Unreadable};
use crate::status::Status;
use crate::time::Timestamp;

/// A standing run never ends, so what permits in it ages out.
const STANDING_SECONDS: u32 = 24 * 60 * 60;
/// Of what the user has said, only the latest that fits in this counts.
const MAX_INPUT_BYTES: usize = 8 << 20;
/// How much text one call's check may read through, for the user's words and again for results. Past that a value counts
/// as seen nowhere.
const MAX_SEARCH_BYTES: usize = 64 << 20;

/// Taking in this much costs less than handing the work to another thread.
const FEW_ROWS: u64 = 4;
const FEW_BYTES: usize = 4096;

#[derive(Default)]
pub struct Index {
    said: Said,
    results: Results,
    restrictions: Restrictions,
    restrictions_taken: u64,
    shelf: Shelf,
}

/// What the host relayed.
#[derive(Default)]
struct Said {
    words: Corpus,
    facts: HashSet<Identity>,
    taken: u64,
    bytes: usize,
}

#[derive(Default)]
struct Results {
    text: Corpus,
    /// For each value, its latest standing with each source and upstream, and each approval of it.
    vouchers: HashMap<Identity, Vec<Voucher>>,
    /// The number of the next row, and how many rows and bytes have been taken in, gone ones included.
    next: u64,
    rows: u64,
    bytes: usize,
    voucher_bytes: usize,
}

struct Voucher {
    source: Source,
    upstream: String,
    age: (u64, Timestamp),
    seen: Seen,
}

/// One call's questions.
pub(crate) struct Inquiry<'a> {
    index: &'a Index,
    records: &'a dyn Records,
    /// Its own approval vouches for nothing in it.
    action: ActionId,
    now: Timestamp,
    is_standing: bool,
    bytes_left: [Cell<usize>; 2],
}

/// Every source that a value has, and where the first of them saw it.
pub(crate) struct Traced {
    pub sources: BTreeSet<Source>,
    pub seen: Option<Seen>,
}

impl Index {
    /// Whether it has all that a check needs, or lacks only a few small results. `permits` is false for one that asks only what restricts.
    pub(crate) fn is_nearly_current(&self, state: &RunState, permits: bool) -> bool {
        let Shelf { kept, bytes, .. } = &state.evidence;
        let lacks_little = self.results.next >= self.shelf.kept.end
            && kept.start == self.shelf.kept.start
            && kept.end <= self.results.next + FEW_ROWS
            && *bytes <= self.shelf.bytes + FEW_BYTES;
        self.shelf.erasures == state.evidence.erasures
            && self.restrictions_taken >= state.evidence.restrictions
            && (!permits || self.said.taken > state.inputs && (self.results.next >= kept.end || lacks_little))
    }

    pub(crate) fn catch_up(
        &mut self,
        run: &RunId,
        state: RunState,
        permits: bool,
        records: &dyn Records,
    ) -> Result<(), Unreadable> {
        if self.shelf.erasures != state.evidence.erasures {
            *self = Self::default();
        }
        while self.restrictions_taken < state.evidence.restrictions {
            let restriction = records::restriction(run, self.restrictions_taken).load(records)?;
            self.restrictions.add(restriction.ok_or_else(|| Unreadable("a run's evidence has a gap".to_owned()))?);
            self.restrictions_taken += 1;
        }
        if permits {
            self.said.catch_up(run, state.inputs, records)?;
            self.results.catch_up(run, &state.evidence, records)?;
        }
        self.shelf = state.evidence;
        Ok(())
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let facts: usize = self.said.facts.iter().map(Identity::bytes).sum();
        size_of::<Self>()
            + facts
            + self.said.words.bytes()
            + self.results.text.bytes()
            + self.results.voucher_bytes
            + self.restrictions.bytes()
    }

    pub(crate) fn inquiry<'a>(
        &'a self,
        run: &RunId,
        action: ActionId,
        records: &'a dyn Records,
        now: Timestamp,
    ) -> Inquiry<'a> {
        let is_standing = RunId::is_standing(run.as_str());
        Inquiry { index: self, records, action, now, is_standing, bytes_left: [MAX_SEARCH_BYTES; 2].map(Cell::new) }
    }
}

impl Said {
    fn catch_up(&mut self, run: &RunId, last: u64, records: &dyn Records) -> Result<(), Unreadable> {
        if self.bytes > 2 * MAX_INPUT_BYTES {
            *self = Self::default();
        }
        if self.taken == 0 {
            let facts = records::input(run, 0).load(records)?.unwrap_or_default().facts;
            self.facts = facts.iter().filter_map(|fact| fact.identity(&PathBase::nowhere())).collect();
        }
        let (mut inputs, mut bytes) = (Vec::new(), 0);
        for number in (self.taken..=last).rev() {
            let text = records::input(run, number).load(records)?.unwrap_or_default().text;
            bytes += text.len() + size_of::<Document>();
            inputs.push(text);
            if bytes > MAX_INPUT_BYTES {
                break;
            }
        }
        for text in inputs.into_iter().rev() {
            let mut document = Document::new(Seen::at(Place::Input), Default::default());
            document.add_text("", &text);
            self.words.add(document);
        }
        (self.taken, self.bytes) = (self.taken.max(last + 1), self.bytes + bytes);
        Ok(())
    }
}

impl Results {
    fn catch_up(&mut self, run: &RunId, shelf: &Shelf, records: &dyn Records) -> Result<(), Unreadable> {
        // Rows that have gone are only passed over, until they are as many as those that are kept.
        if self.bytes > 2 * MAX_EVIDENCE_BYTES.max(shelf.bytes) || self.rows > 2 * MAX_EVIDENCE_ROWS {
            *self = Self::default();
        }
        for number in self.next.max(shelf.kept.start)..shelf.kept.end {
            if let Some(evidence) = records::evidence(run, number).load(records)? {
                self.add(number, evidence, records)?;
            }
            self.next = number + 1;
        }
        Ok(())
    }

    fn add(
        &mut self,
        number: u64,
        Evidence { at, action: id, bytes, found }: Evidence,
        records: &dyn Records,
    ) -> Result<(), Unreadable> {
        let Some(action) = records.action(id)?.filter(|action| !action.is_erased) else { return Ok(()) };
        let seen = |place| Seen { action: Some(id), tool: Some(action.call.tool.clone()), ..Seen::at(place) };
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
        let age = (number, at);
        match found {
            Found::Approval(values) => values.into_iter().for_each(|identity| {
                self.vouch(
                    identity,
                    Voucher { source: Source::User, upstream: String::new(), age, seen: seen(Place::Approval) },
                );
            }),
            Found::Result { upstream, fields } => {
                for field in fields {
                    let seen = Seen { field: Some(field.path), ..seen(Place::Result) };
                    self.vouch(field.identity, Voucher { source: field.source, upstream: upstream.clone(), age, seen });
                }
                let mut document = Document::new(seen(Place::Result), age);
                let output = action.output.as_ref().and_then(|output| output.parse().ok()).unwrap_or_default();
                document.add_data(&mut "$".to_owned(), &data_of(&output));
                other_texts(&output).chain(action.detail.as_deref()).for_each(|text| document.add_text("", text));
                self.text.add(document);
            }
        }
        Ok(())
    }

    fn vouch(&mut self, identity: Identity, voucher: Voucher) {
        /// Enough that taking one approval back seldom takes the value with it.
        const MAX_APPROVALS: usize = 4;
        self.voucher_bytes += identity.bytes() + size_of::<Voucher>();
        let vouchers = self.vouchers.entry(identity).or_insert_with(|| Vec::with_capacity(1));
        let is_like = |other: &Voucher| (other.source, &other.upstream) == (voucher.source, &voucher.upstream);
        let room = if voucher.source == Source::User { MAX_APPROVALS } else { 1 };
        if let Some(oldest) =
            vouchers.iter().position(is_like).filter(|_| vouchers.iter().filter(|other| is_like(other)).count() >= room)
        {
            vouchers.remove(oldest);
        }
        vouchers.push(voucher);
    }
}

impl Inquiry<'_> {
    /// A value may have several spellings, as a path does. Text is not looked in once a source in `enough` is found.
    pub fn trace(&self, spellings: &[Identity], enough: &[Source]) -> Result<Traced, Unreadable> {
        let mut found = Vec::from_iter(self.said(spellings).map(|seen| (Source::User, seen)));
        for identity in spellings {
            // A host's fact that does not say what it is an id of is one of anything.
            let facts = &self.index.said.facts;
            if !facts.is_empty()
                && (facts.contains(identity)
                    || !identity.is_in_minor_units() && facts.contains(&Identity { of: None, ..identity.clone() }))
            {
                found.push((Source::Record, Seen::at(Place::Fact)));
            }
            for voucher in
                self.index.results.vouchers.get(identity).into_iter().flatten().rev().filter(|it| self.is_live(it.age))
            {
                found.extend(self.standing_of(identity, voucher)?);
            }
        }
        let is_laundered = found.iter().any(|(_, seen)| seen.place == Place::Laundered);
        if !is_laundered && !found.iter().any(|(source, _)| enough.contains(source)) {
            let search = Search { is_live: &|age| self.is_live(age), bytes_left: &self.bytes_left[1] };
            let seen = spellings.iter().find_map(|it| self.index.results.text.find(it.kind, &it.value, &search));
            found.extend(seen.map(|seen| (Source::Text, seen)));
        }
        let sources =
            found.iter().map(|(source, _)| *source).chain(found.is_empty().then_some(Source::Model)).collect();
        Ok(Traced { sources, seen: found.into_iter().min_by_key(|(source, _)| *source).map(|(_, seen)| seen) })
    }

    /// Where the user said it, if they did.
    pub fn said(&self, spellings: &[Identity]) -> Option<Seen> {
        let search = Search { is_live: &|_| true, bytes_left: &self.bytes_left[0] };
        let in_words = spellings.iter().filter(|identity| !identity.is_in_minor_units());
        in_words.into_iter().find_map(|identity| self.index.said.words.find(identity.kind, &identity.value, &search))
    }

    /// Whether the run has read anything that restricts it.
    pub fn is_restricted(&self) -> bool {
        self.index.shelf.is_restricted()
    }

    pub fn has_read_private(&self) -> bool {
        self.index.shelf.private_bytes > 0
    }

    /// The run has read more secrets than are kept, so any text could hold one.
    pub fn has_lost_secrets(&self) -> bool {
        self.index.shelf.secret_bytes > MAX_RESTRICTION_BYTES
    }

    pub fn has_secret_in(&self, text: &str) -> bool {
        self.index.restrictions.has_secrets() && self.index.restrictions.has_secret_in(text)
    }

    /// Gives a test of whether a reader may be sent these texts. There is none if anyone may.
    pub fn readers_of<'t>(&self, mut texts: impl Iterator<Item = &'t str>) -> Option<impl Fn(&str) -> bool> {
        let (restrictions, has_lost_text) =
            (&self.index.restrictions, self.index.shelf.private_bytes > MAX_RESTRICTION_BYTES);
        let is_anyone_s_guess = has_lost_text && texts.any(has_a_run);
        let runs = BTreeSet::from_iter(texts.flat_map(|text| restrictions.private_runs(text)));
        (is_anyone_s_guess || !runs.is_empty())
            .then_some(move |reader: &str| !is_anyone_s_guess && restrictions.may_read(reader, &runs))
    }

    fn is_live(&self, (number, at): (u64, Timestamp)) -> bool {
        number >= self.index.shelf.kept.start && (!self.is_standing || self.now < at.plus_seconds(STANDING_SECONDS))
    }

    /// An approval that was taken back, or came to nothing, vouches for nothing. A value that was written there unvouched,
    /// before it was read, is what it was when it went in.
    fn standing_of(
        &self,
        identity: &Identity,
        Voucher { source, upstream, age, seen }: &Voucher,
    ) -> Result<Option<(Source, Seen)>, Unreadable> {
        if *source == Source::User {
            let approved =
                seen.action.filter(|id| *id != self.action).map(|id| self.records.action(id)).transpose()?.flatten();
            let is_open = |action: &Action| {
                action.status == Status::Approved && action.deadline().is_some_and(|end| self.now < end)
            };
            return Ok(approved
                .filter(|action| is_open(action) || action.lease.is_some() || action.status == Status::Failed)
                .map(|_| (*source, seen.clone())));
        }
        Ok(Some(match records::taint(upstream, identity).load(self.records)?.filter(|taint| taint.at <= age.1) {
            Some(taint) => (taint.source, Seen { place: Place::Laundered, action: Some(taint.action), ..seen.clone() }),
            None => (*source, seen.clone()),
        }))
    }
}

impl Identity {
    /// The `of` of an amount that counts cents, which only a field labelled so can vouch for.
    pub(crate) const MINOR_UNITS: &str = "minor units";

    fn is_in_minor_units(&self) -> bool {
        self.of.as_deref() == Some(Self::MINOR_UNITS)
    }
}
