//! One run's evidence and restrictions, indexed in memory. The index holds nothing that the store does not, so it can
//! be dropped and rebuilt at any time.

use foldhash::{HashMap, HashSet};
use serde_json::value::RawValue;

use super::corpus::{Corpus, Document};
use super::links::site_of;
use super::restrictions::RestrictionIndex;
use crate::base::ids::RunId;
use crate::base::time::Timestamp;
use crate::model::origin::{CanonicalValue, EvidenceLocation, EvidencePlace, ValueSource};
use crate::model::tool_result::ResultParts;
use crate::state::evidence::{Evidence, EvidenceContent};
use crate::state::evidence_log::EvidenceLog;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::state::run_state::RunState;
use crate::values::destination::{PathBase, ValueKind};

/// The limit on how much of the user's messages is indexed at once. The latest messages are preferred.
const MAX_INPUT_BYTES: usize = 8 << 20;

/// The number of new rows up to which indexing on the current thread is quicker than using another thread.
const FEW_ROWS: u64 = 4;
/// The number of new bytes up to which indexing on the current thread is quicker than using another thread.
const FEW_BYTES: usize = 4096;
/// The number of bytes above which indexing takes so much time and memory that it should queue behind similar work.
const MANY_BYTES: usize = 4 << 20;

/// The searchable form of everything that one run has seen.
#[derive(Default)]
pub struct EvidenceIndex {
    pub(super) inputs: InputIndex,
    pub(super) results: ResultIndex,
    pub(super) restrictions: RestrictionIndex,
    next_restriction: u64,
    pub(super) log: EvidenceLog,
}

/// The user's messages and the facts that the host supplied for the run.
#[derive(Default)]
pub(super) struct InputIndex {
    pub words: Corpus,
    pub facts: HashSet<CanonicalValue>,
    /// The sites of the facts that are URLs.
    pub fact_sites: HashSet<String>,
    /// The number of the next message to index.
    next_input: u64,
    bytes: usize,
}

/// The tool results and approvals in the run's evidence.
#[derive(Default)]
pub(super) struct ResultIndex {
    pub text: Corpus,
    /// The vouchers for each value: the latest labelled field for each source and upstream, and the latest few
    /// approvals for each tool.
    pub vouchers: HashMap<CanonicalValue, Vec<TrustRecord>>,
    /// For each site and source, the latest few URLs that have such a voucher, oldest first.
    pub urls_by_site: HashMap<(String, ValueSource), Vec<CanonicalValue>>,
    /// The number of the next evidence row to index.
    next: u64,
    /// The number of rows indexed so far. Like `bytes`, it includes rows that the store has since dropped.
    rows: u64,
    bytes: usize,
    voucher_bytes: usize,
}

/// One reason to trust a value: a labelled field that held it, or an approval of a call that used it. An approval has
/// the source `user`.
pub(super) struct TrustRecord {
    pub source: ValueSource,
    /// The name of the upstream that returned the field, or of the tool whose call was approved.
    pub upstream_or_tool: String,
    /// The number of the evidence row, and the time at which it was added.
    pub age: (u64, Timestamp),
    pub taints_before: u64,
    pub location: EvidenceLocation,
}

impl EvidenceIndex {
    /// Returns whether the index has everything that a check needs, or lacks only a few small results. `needs_evidence`
    /// is false for a check that uses only the run's restrictions.
    pub(crate) fn is_nearly_current(&self, state: &RunState, needs_evidence: bool) -> bool {
        let stored = &state.evidence;
        let lacks_little = self.results.next >= self.log.kept.end
            && stored.kept.start == self.log.kept.start
            && stored.kept.end <= self.results.next + FEW_ROWS
            && stored.bytes <= self.log.bytes + FEW_BYTES;
        self.log.erasures == stored.erasures
            && self.log.first_restriction == stored.first_restriction
            && self.next_restriction >= stored.restrictions
            && (!needs_evidence
                || self.inputs.next_input > state.inputs && (self.results.next >= stored.kept.end || lacks_little))
    }

    /// Returns whether the index lacks several megabytes of the run's stored evidence and restrictions.
    pub fn is_far_behind(&self, stored: &EvidenceLog) -> bool {
        let bytes = |log: &EvidenceLog| log.bytes + log.secret_bytes + log.private_bytes;
        bytes(stored) > bytes(&self.log) + MANY_BYTES
    }

    /// Adds the rows that have been stored since the index was last updated. If `needs_evidence` is false, only the
    /// restrictions are added.
    pub(crate) fn catch_up(
        &mut self,
        run: &RunId,
        state: RunState,
        needs_evidence: bool,
        records: &dyn Records,
    ) -> Result<(), RecordError> {
        if self.log.erasures != state.evidence.erasures {
            *self = Self::default();
            self.log.erasures = state.evidence.erasures;
        }
        if let Some(missing) = self.load_restrictions(run, &state.evidence, records)? {
            // The missing row may have expired and been deleted since `state` was read. If so, retry with the latest
            // state.
            let latest = record_key::run_state(run).load(records)?.unwrap_or_default();
            if missing >= latest.evidence.first_restriction {
                return Err(RecordError("a run's evidence has a gap".to_owned()));
            }
            return self.catch_up(run, latest, needs_evidence, records);
        }
        if needs_evidence {
            self.inputs.catch_up(run, state.inputs, records)?;
            self.results.catch_up(run, &state.evidence, records)?;
        }
        self.log = state.evidence;
        Ok(())
    }

    /// Returns the approximate number of bytes of memory that the index uses.
    pub fn bytes(&self) -> usize {
        let facts: usize = self.inputs.facts.iter().map(CanonicalValue::estimated_bytes).sum();
        size_of::<Self>()
            + facts
            + self.inputs.words.bytes()
            + self.results.text.bytes()
            + self.results.voucher_bytes
            + self.restrictions.bytes()
    }

    /// Adds the restrictions that the index lacks. If a row is missing from the store, this stops and returns its
    /// number.
    fn load_restrictions(
        &mut self,
        run: &RunId,
        log: &EvidenceLog,
        records: &dyn Records,
    ) -> Result<Option<u64>, RecordError> {
        let first = log.first_restriction;
        if first != self.log.first_restriction && self.restrictions.is_mostly_before(first) {
            self.restrictions = RestrictionIndex::default();
            self.next_restriction = 0;
        }
        self.next_restriction = self.next_restriction.max(first);
        let mut end = log.restrictions;
        while self.next_restriction < end {
            let number = self.next_restriction;
            let Some(restriction) = record_key::restriction(run, number).load(records)? else {
                return Ok(Some(number));
            };
            // The restriction may have moved to the end of the list since the run's state was read, so read that far
            // too.
            end = end.max(restriction.moved_to.map_or(0, |number| number + 1));
            self.restrictions.add(number, restriction);
            self.next_restriction += 1;
        }
        self.restrictions.finish_adding();
        Ok(None)
    }
}

impl InputIndex {
    fn catch_up(&mut self, run: &RunId, last: u64, records: &dyn Records) -> Result<(), RecordError> {
        if self.bytes > 2 * MAX_INPUT_BYTES {
            *self = Self::default();
        }
        if self.next_input == 0 {
            let facts = record_key::input(run, 0).load(records)?.unwrap_or_default().facts;
            self.facts = facts.iter().filter_map(|fact| fact.canonical_value(&PathBase::empty())).collect();
            self.fact_sites = self.facts.iter().filter_map(site_of_value).map(str::to_owned).collect();
        }
        let (mut inputs, mut bytes) = (Vec::new(), 0);
        for number in (self.next_input..=last).rev() {
            let text = record_key::input(run, number).load(records)?.unwrap_or_default().text;
            bytes += text.len() + size_of::<Document>();
            inputs.push(text);
            if bytes > MAX_INPUT_BYTES {
                break;
            }
        }
        for text in inputs.into_iter().rev() {
            let mut document = Document::new(EvidenceLocation::at(EvidencePlace::Input), Default::default());
            document.add_text("", &text);
            self.words.add(document);
        }
        self.next_input = self.next_input.max(last + 1);
        self.bytes += bytes;
        Ok(())
    }
}

impl ResultIndex {
    fn catch_up(&mut self, run: &RunId, log: &EvidenceLog, records: &dyn Records) -> Result<(), RecordError> {
        // Rows that the store has dropped stay in the index, and searches skip them. Rebuild once they are half of it.
        if self.bytes > 2 * log.bytes || self.rows > 2 * (log.kept.end - log.kept.start) {
            *self = Self::default();
        }
        for number in self.next.max(log.kept.start)..log.kept.end {
            if let Some(evidence) = record_key::evidence(run, number).load(records)? {
                self.add(number, evidence, records)?;
            }
            self.next = number + 1;
        }
        Ok(())
    }

    fn add(
        &mut self,
        number: u64,
        Evidence { at, action: id, bytes, taints_before, found }: Evidence,
        records: &dyn Records,
    ) -> Result<(), RecordError> {
        let Some(action) = records.action(id)?.filter(|action| !action.is_erased) else { return Ok(()) };
        let seen = |place| EvidenceLocation {
            action: Some(id),
            tool: Some(action.call.tool.clone()),
            ..EvidenceLocation::at(place)
        };
        self.rows += 1;
        self.bytes += bytes;
        let age = (number, at);
        match found {
            EvidenceContent::Approval(values) => {
                for identity in values {
                    let (giver, seen) = (action.call.tool.clone(), seen(EvidencePlace::Approval));
                    self.add_to_site(&identity, ValueSource::User);
                    self.add_voucher(
                        identity,
                        TrustRecord {
                            source: ValueSource::User,
                            upstream_or_tool: giver,
                            age,
                            taints_before,
                            location: seen,
                        },
                    );
                }
            }
            EvidenceContent::Result { upstream, fields } => {
                for field in fields {
                    let seen = EvidenceLocation { field: Some(field.path), ..seen(EvidencePlace::Result) };
                    let (source, giver) = (field.source, upstream.clone());
                    if !field.names_no_site {
                        self.add_to_site(&field.identity, source);
                    }
                    self.add_voucher(
                        field.identity,
                        TrustRecord { source, upstream_or_tool: giver, age, taints_before, location: seen },
                    );
                }
                let mut document = Document::new(seen(EvidencePlace::Result), age);
                if let Some(result) = action.output.as_ref().map(ResultParts::of) {
                    if let Some(data) = result.structured.map(RawValue::get).or_else(|| result.first_text()) {
                        document.add_data(data);
                    }
                    result.other_texts().for_each(|text| document.add_text("", text));
                }
                if let Some(detail) = &action.detail {
                    document.add_text("", detail);
                }
                self.text.add(document);
            }
        }
        Ok(())
    }

    fn add_voucher(&mut self, identity: CanonicalValue, voucher: TrustRecord) {
        /// The number of approvals kept for one value and tool. With several, withdrawing one seldom removes the last.
        const MAX_APPROVALS: usize = 4;
        self.voucher_bytes += identity.estimated_bytes() + size_of::<TrustRecord>();
        let vouchers = self.vouchers.entry(identity).or_insert_with(|| Vec::with_capacity(1));
        let is_like = |other: &TrustRecord| {
            (other.source, &other.upstream_or_tool) == (voucher.source, &voucher.upstream_or_tool)
        };
        let capacity = if voucher.source == ValueSource::User { MAX_APPROVALS } else { 1 };
        if let Some(oldest) = vouchers
            .iter()
            .position(is_like)
            .filter(|_| vouchers.iter().filter(|other| is_like(other)).count() >= capacity)
        {
            vouchers.remove(oldest);
        }
        vouchers.push(voucher);
    }

    fn add_to_site(&mut self, identity: &CanonicalValue, source: ValueSource) {
        /// The number of URLs kept for one site and source. One is not enough, because its approval may be for another
        /// tool, or an agent may have written it.
        const MAX_URLS: usize = 16;
        let Some(site) = site_of_value(identity) else { return };
        let urls = self.urls_by_site.entry((site.to_owned(), source)).or_default();
        urls.retain(|url| url != identity);
        if urls.len() == MAX_URLS {
            urls.remove(0);
        } else {
            self.voucher_bytes += identity.estimated_bytes() + site.len();
        }
        urls.push(identity.clone());
    }
}

fn site_of_value(identity: &CanonicalValue) -> Option<&str> {
    (identity.kind == ValueKind::Url).then(|| site_of(&identity.value))?
}
