//! The audit chain: the log of events, in which each event holds the hash of the event before it.
//!
//! An event is one line of JSON that starts with `seq` and ends with `prev` and `hash`. `hash` is the SHA-256 of the
//! line's bytes up to `,"hash":`. `prev` is the hash of the previous event, and is all zeros in the first event.

pub(crate) mod checkpoint;

use serde::{Deserialize, Serialize};
use trainstop_core::model::event::{Event, EventKind};
use trainstop_core::{ActionId, Digest, Json, Reason, Status, Timestamp};

use crate::error::StoreError;
use crate::keys::DerivedKeys;

const HASH_KEY: &str = ",\"hash\":";

/// The sequence number, hash and time of the last event in a chain. The default value stands for an empty chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChainHead {
    pub seq: u64,
    pub hash: Digest,
    pub at: Timestamp,
}

/// An event that has its place in the chain.
#[derive(Clone, Debug)]
pub(crate) struct ChainedEvent {
    pub seq: u64,
    pub line: String,
    /// The action that the event is about, unless its call was denied or ran without approval. The databases' index of
    /// events by action has the same condition.
    pub reviewed_action: Option<ActionId>,
}

/// The fields of a line that say which action the event is about, and what became of it.
#[derive(Deserialize)]
struct EventSubject {
    action: ActionId,
    status: Status,
    reason: Reason,
}

/// The end of the audit chain as it was read from the database, before any validation.
pub(crate) struct StoredHead {
    /// The line of the last event, or `None` if the chain is empty.
    pub line: Option<String>,
    /// The head seal: a keyed digest of the line that the gate last wrote.
    pub seal: Option<Vec<u8>>,
    /// The current time, according to the database's clock.
    pub now: Timestamp,
    /// The number of commits since the journal was last empty, which is the number of its last row.
    pub commits: u64,
}

/// The first event at which a chain fails verification, and what is wrong with that event.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("event {seq} is bad: {fault}")]
pub struct ChainBreak {
    pub seq: u64,
    pub fault: String,
}

/// An event as it is serialized, before its hash is appended.
#[derive(Serialize)]
struct UnhashedEvent<'a> {
    seq: u64,
    at: &'a str,
    #[serde(flatten)]
    event: &'a Event,
    prev: Digest,
}

/// The fields of an event's line that are needed to verify the chain.
#[derive(Deserialize)]
struct EventLinks<'a> {
    #[serde(default, rename = "type")]
    kind: &'a str,
    seq: u64,
    at: &'a str,
    prev: Digest,
    hash: Digest,
}

impl ChainedEvent {
    pub fn from_line(seq: u64, line: String) -> Self {
        let reviewed_action = serde_json::from_str(&line).ok().and_then(EventSubject::reviewed_action);
        Self { seq, line, reviewed_action }
    }
}

impl EventSubject {
    fn reviewed_action(self) -> Option<ActionId> {
        let ran_unasked = matches!(self.reason, Reason::AutoAllowed | Reason::PolicyAllowed);
        (self.status != Status::Denied && !ran_unasked).then_some(self.action)
    }
}

impl StoredHead {
    /// Returns whether the last line matches the head seal, which shows that the gate wrote it last.
    pub fn matches_seal(&self, keys: &DerivedKeys) -> bool {
        self.seal.as_ref().is_some_and(|seal| keys.is_head_seal(self.line.as_deref().unwrap_or_default(), seal))
    }

    /// Returns the head to append to, and any events that must be written before all others.
    ///
    /// Anyone who can write to the database can recompute the hashes, but cannot forge the head seal. If the seal does
    /// not match, this method appends a `seal_broken` event, so that no later checkpoint signs the altered chain
    /// without recording that it was altered.
    pub fn continue_chain(&self, keys: &DerivedKeys) -> Result<(ChainHead, Vec<ChainedEvent>), StoreError> {
        let damaged = || {
            StoreError::Database("the last audit event is damaged; run `trainstop audit verify` for details".to_owned())
        };
        let mut head = self
            .line
            .as_deref()
            .map_or(Ok(ChainHead::default()), |line| ChainHead::from_line(line).ok_or_else(damaged))?;
        if self.matches_seal(keys) {
            return Ok((head, Vec::new()));
        }
        tracing::error!(
            "the audit record was changed outside the gate; event {} records this; run `trainstop audit verify`",
            head.seq + 1
        );
        let broken = head.append(&Event { kind: EventKind::SealBroken, action: None }, self.now.max(head.at))?;
        Ok((head, vec![broken]))
    }

    /// Returns the events that record a key rotation: a checkpoint signed with `old` that names the new public key, and
    /// then a checkpoint signed with `new`.
    pub fn key_rotation_events(&self, old: &DerivedKeys, new: &DerivedKeys) -> Result<Vec<ChainedEvent>, StoreError> {
        let (mut head, mut events) = self.continue_chain(old)?;
        for (keys, next) in [(old, Some(new.checkpoints.public_key())), (new, None)] {
            events.push(head.append(&keys.checkpoints.checkpoint(&head, next), self.now.max(head.at))?);
        }
        Ok(events)
    }
}

impl ChainHead {
    /// Reads the head from an event's line, without verifying the line's hash.
    fn from_line(line: &str) -> Option<Self> {
        let EventLinks { seq, at, hash, .. } = serde_json::from_str(line).ok()?;
        Some(Self { seq, hash, at: Timestamp::parse(at)? })
    }

    /// Makes `event` the new head of the chain, and returns it in the form to store.
    pub(crate) fn append(&mut self, event: &Event, at: Timestamp) -> Result<ChainedEvent, StoreError> {
        let line = Json::try_of(&UnhashedEvent { seq: self.seq + 1, at: &at.to_string(), event, prev: self.hash })?;
        let hashed = line.as_str().strip_suffix('}').unwrap_or_default();
        *self = Self { seq: self.seq + 1, hash: Digest::of(hashed), at };
        let line = [hashed, HASH_KEY, "\"", &self.hash.to_string(), "\"}"].concat();
        let subject =
            event.action.as_ref().map(|it| EventSubject { action: it.action, status: it.status, reason: it.reason });
        Ok(ChainedEvent { seq: self.seq, line, reviewed_action: subject.and_then(EventSubject::reviewed_action) })
    }

    /// Verifies that `line` is the next event in the chain, and makes it the new head. Returns the event's type.
    pub fn verify_next<'a>(&mut self, line: &'a [u8]) -> Result<&'a str, ChainBreak> {
        let seq = self.seq + 1;
        let broken = |fault: &str| ChainBreak { seq, fault: fault.to_owned() };
        let line =
            std::str::from_utf8(line).map_err(|_| broken("it is not UTF-8"))?.trim_start_matches('\u{feff}').trim();
        let links: EventLinks<'_> = serde_json::from_str(line).map_err(|_| broken("it is not an event"))?;
        if links.seq != seq {
            return Err(broken(&format!(
                "it is missing or out of order, and event {} was found in its place",
                links.seq
            )));
        }
        let hashed = line.strip_suffix(&format!("{HASH_KEY}\"{}\"}}", links.hash));
        if hashed.map(Digest::of) != Some(links.hash) {
            return Err(broken("its content does not match its hash"));
        }
        if links.prev != self.hash {
            return Err(broken("it does not follow from the event before it"));
        }
        *self = Self {
            seq,
            hash: links.hash,
            at: Timestamp::parse(links.at).ok_or_else(|| broken("its time is not RFC 3339"))?,
        };
        Ok(links.kind)
    }
}
