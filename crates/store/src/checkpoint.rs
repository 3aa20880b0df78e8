//! Checkpoints: events that sign the chain up to themselves, with Ed25519.
//!
//! The signed text is `trainstop checkpoint 1 SEQ PREV NEXT_KEY`, with the checkpoint's own `seq` and `prev`, and with nothing
//! for a `next_key` that it does not have.

use std::collections::{BTreeMap, HashSet};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::Deserialize;
use trainstop_core::Digest;
use trainstop_core::event::{Event, EventKind};

use crate::chain::{Break, Head};

pub(crate) struct Signer(pub Ed25519KeyPair);

/// Follows a chain, and counts the events that no trusted checkpoint vouches for.
#[derive(Default)]
pub struct Verifier {
    pub head: Head,
    /// The last event that one does.
    pub vouched: u64,
    keys: HashSet<String>,
    has_given_key: bool,
    /// The last event in which the gate said that the chain was not as it had left it.
    broken_seal: Option<u64>,
    /// The checkpoints that were kept elsewhere, and that the chain has yet to reach: each one's `prev` and `hash`.
    awaited: BTreeMap<u64, (Digest, Digest)>,
}

#[derive(Deserialize)]
struct Line {
    seq: u64,
    key: String,
    next_key: Option<String>,
    signature: String,
    prev: Digest,
    hash: Digest,
}

impl Signer {
    pub fn public_key(&self) -> String {
        hex::encode(self.0.public_key())
    }

    /// The event to come after `head`. With `next_key`, it hands over to that.
    pub fn checkpoint(&self, head: &Head, next_key: Option<String>) -> Event {
        let signature = hex::encode(self.0.sign(signed_text(head.seq + 1, head.hash, next_key.as_deref()).as_bytes()));
        Event { kind: EventKind::Checkpoint { key: self.public_key(), next_key, signature }, action: None }
    }
}

impl Verifier {
    /// Whoever rewrites a chain can sign it with a key of their own, so a checkpoint counts only under one that is given.
    pub fn trust(&mut self, public_key: &str) {
        self.keys.insert(public_key.trim().to_ascii_lowercase());
        self.has_given_key = true;
    }

    /// Takes a checkpoint that was kept elsewhere. The chain must have it. Its key is trusted only if none has been given.
    pub fn expect(&mut self, checkpoint: &[u8]) -> Result<(), String> {
        let text = checkpoint.strip_prefix("\u{feff}".as_bytes()).unwrap_or(checkpoint);
        let line: Line = serde_json::from_slice(text).map_err(|_| "it is not a checkpoint")?;
        if !line.is_signed() {
            return Err("its signature does not hold".to_owned());
        }
        let links = (line.prev, line.hash);
        if self.awaited.insert(line.seq, links).is_some_and(|other| other != links) {
            return Err(format!("it and an earlier line sign two different histories of {} events", line.seq));
        }
        self.keys.extend((!self.has_given_key).then_some(line.key));
        Ok(())
    }

    pub fn next(&mut self, event: &[u8]) -> Result<(), Break> {
        let (before, kind) = (self.head.hash, self.head.verify_next(event)?);
        let broken = |fault: &str| Break { seq: self.head.seq, fault: fault.to_owned() };
        let kept = self.awaited.remove(&self.head.seq);
        if kept.is_some_and(|links| links != (before, self.head.hash) || kind != "checkpoint") {
            return Err(broken("the chain up to it is not the one that the kept checkpoint signed"));
        }
        self.broken_seal = (kind == "seal_broken").then_some(self.head.seq).or(self.broken_seal);
        if kind == "checkpoint" {
            let line = serde_json::from_slice::<Line>(event)
                .ok()
                .filter(Line::is_signed)
                .ok_or_else(|| broken("its signature does not hold"))?;
            if self.keys.contains(&line.key) {
                self.vouched = line.seq;
                // A key that has been rotated away may have leaked, so it signs nothing after its hand-over.
                if let Some(next) = line.next_key {
                    self.keys.remove(&line.key);
                    self.keys.insert(next);
                }
            }
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<(), Break> {
        if let Some(seq) = self.broken_seal {
            let fault = "the gate found the events before it rewritten or cut short. Those after it are in order";
            return Err(Break { seq, fault: fault.to_owned() });
        }
        let cut = |(seq, _): (&u64, _)| {
            Err(Break { seq: self.head.seq + 1, fault: format!("it is missing: a kept checkpoint shows {seq} events") })
        };
        self.awaited.last_key_value().map_or(Ok(()), cut)
    }
}

impl Line {
    fn is_signed(&self) -> bool {
        let text = signed_text(self.seq, self.prev, self.next_key.as_deref());
        let pair = hex::decode(&self.key).ok().zip(hex::decode(&self.signature).ok());
        pair.is_some_and(|(key, signature)| {
            UnparsedPublicKey::new(&ED25519, key).verify(text.as_bytes(), &signature).is_ok()
        })
    }
}

fn signed_text(seq: u64, prev: Digest, next_key: Option<&str>) -> String {
    format!("trainstop checkpoint 1 {seq} {prev} {}", next_key.unwrap_or_default())
}
