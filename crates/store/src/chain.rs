//! The audit chain. An event is one line of JSON that starts with `seq` and ends with `prev` and `hash`.
//!
//! `hash` is the SHA-256 of the line's bytes up to `,"hash":`. `prev` is the hash of the event before, and all zeros
//! in the first.

use serde::{Deserialize, Serialize};
use trainstop_core::event::Event;
use trainstop_core::{Digest, Json, Timestamp};

use crate::StoreError;

const HASH_KEY: &str = ",\"hash\":";

/// The last event of a chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    pub seq: u64,
    pub hash: Digest,
    pub at: Timestamp,
}

/// The first event that does not follow from those before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("event {seq} is bad: {fault}")]
pub struct Break {
    pub seq: u64,
    pub fault: String,
}

#[derive(Serialize)]
struct Line<'a> {
    seq: u64,
    at: &'a str,
    #[serde(flatten)]
    event: &'a Event,
    prev: Digest,
}

#[derive(Deserialize)]
struct Links<'a> {
    #[serde(default, rename = "type")]
    kind: &'a str,
    seq: u64,
    at: &'a str,
    prev: Digest,
    hash: Digest,
}

impl Head {
    /// Takes a line's word for where the chain stands.
    fn of(line: &str) -> Option<Self> {
        let Links { seq, at, hash, .. } = serde_json::from_str(line).ok()?;
        Some(Self { seq, hash, at: Timestamp::parse(at)? })
    }

    /// Where a chain with this last line stands.
    pub(crate) fn after(last: Option<&str>) -> Result<Self, StoreError> {
        let damaged =
            || StoreError::Database("the last audit event is damaged; `trainstop audit verify` says more".to_owned());
        last.map_or(Ok(Self::default()), |line| Self::of(line).ok_or_else(damaged))
    }

    /// Gives the line for `event`, and moves on to it.
    pub(crate) fn append(&mut self, event: &Event, at: Timestamp) -> String {
        let line = Json::of(&Line { seq: self.seq + 1, at: &at.to_string(), event, prev: self.hash });
        let hashed = line.as_str().strip_suffix('}').unwrap_or_default();
        *self = Self { seq: self.seq + 1, hash: Digest::of(hashed), at };
        format!("{hashed}{HASH_KEY}\"{}\"}}", self.hash)
    }

    /// Checks that `line` is the next event, and moves on to it. Gives its type.
    pub fn verify_next<'a>(&mut self, line: &'a [u8]) -> Result<&'a str, Break> {
        let seq = self.seq + 1;
        let broken = |fault: &str| Break { seq, fault: fault.to_owned() };
        let line =
            std::str::from_utf8(line).map_err(|_| broken("it is not UTF-8"))?.trim_start_matches('\u{feff}').trim();
        let links: Links<'_> = serde_json::from_str(line).map_err(|_| broken("it is not an event"))?;
        if links.seq != seq {
            return Err(broken(&format!("it is missing or out of order, and event {} stands in its place", links.seq)));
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
