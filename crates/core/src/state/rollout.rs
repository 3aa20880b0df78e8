//! Decides whether a node's policy file may replace the policy in force, so that a new file rolls out and an old one
//! undoes nothing.
//!
//! The store keeps every policy that it has had, and never changes one. So the search of that history needs no lock.
//! The command that publishes a file carries the generation that was compared, and is refused if that has moved.

use crate::base::digest::Digest;
use crate::base::problem::{Problem, ProblemKind};
use crate::policy::{LockFile, Policy, PolicySource};
use crate::state::record_key;
use crate::state::records::{RecordError, Records};

/// How a policy file relates to the policies that a store has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAge {
    /// The file has the text that is in force, and no other pin.
    InForce,
    /// The store has never had the file's text. Or that text is in force, and the store has never had the file's pins.
    New,
    /// The file's text, or one of its pins, was in force earlier and has been replaced.
    Replaced,
}

/// The result of comparing a policy file with a store.
#[derive(Clone, Copy, Debug)]
pub struct FileComparison {
    pub age: FileAge,
    /// The generation that was in force, or 0 if the store had no policy.
    pub generation: u64,
    in_force: Option<DigestsInForce>,
}

#[derive(Clone, Copy, Debug)]
struct DigestsInForce {
    text: Digest,
    with_pins: Digest,
}

impl FileComparison {
    /// Compares `file` with the policy in force and, if they differ, with the earlier ones.
    pub fn load(file: &Policy, records: &dyn Records) -> Result<Self, RecordError> {
        let Some(latest) = record_key::published_policy().load(records)? else {
            return Ok(Self { age: FileAge::New, generation: 0, in_force: None });
        };
        let generation = latest.generation;
        let source = record_key::policy_source(generation).load(records)?;
        let text = source.as_ref().map_or(latest.digest, PolicySource::text_digest);
        let was_in_force = |fits: &dyn Fn(&PolicySource) -> bool| {
            for earlier in (1..generation).rev() {
                if record_key::policy_source(earlier).load(records)?.is_some_and(|source| fits(&source)) {
                    return Ok(FileAge::Replaced);
                }
            }
            Ok::<_, RecordError>(FileAge::New)
        };
        // Pins count only if the text is in force. A node adds pins to its own lock file whichever policy it follows,
        // and they must not make an old text look new.
        let file_text = file.source().text_digest();
        let age = if file_text == text {
            let changed = other_pins(file, file.lock(), &source.as_ref().map(lock_of).unwrap_or_default());
            match changed.is_empty() {
                true => FileAge::InForce,
                false => was_in_force(&|earlier| {
                    let lock = lock_of(earlier);
                    changed.iter().any(|pin| pin.is_same_in(&lock, file.lock()))
                })?,
            }
        } else {
            was_in_force(&|earlier| earlier.text_digest() == file_text)?
        };
        Ok(Self { age, generation, in_force: Some(DigestsInForce { text, with_pins: latest.digest }) })
    }

    /// Returns whether a starting node publishes its file. `expected` is the digest that its operator says is in force.
    ///
    /// A file that is in force already needs no permission. So every node of a rollout starts with the same `expected`,
    /// and so does each later restart.
    pub fn publishes_at_start(&self, expected: Option<&str>) -> Result<bool, Problem> {
        match (self.age, expected) {
            (FileAge::InForce, _) | (FileAge::Replaced, None) => Ok(false),
            (FileAge::New, None) => Ok(true),
            (FileAge::New | FileAge::Replaced, Some(expected)) => self.require_in_force(expected).map(|()| true),
        }
    }

    /// Returns whether a reload publishes the file. `last_matched` is the digest of the latest policy that the node's
    /// file was seen to match. If that policy is still in force, the file has been changed back on purpose.
    pub fn publishes_at_reload(&self, expected: Option<&str>, last_matched: Option<Digest>) -> Result<bool, Problem> {
        if let Some(expected) = expected {
            return self.require_in_force(expected).map(|()| true);
        }
        Ok(self.age != FileAge::Replaced || last_matched == self.in_force.map(|digests| digests.with_pins))
    }

    fn require_in_force(&self, expected: &str) -> Result<(), Problem> {
        let names = |digest: Digest| digest.to_string().eq_ignore_ascii_case(expected);
        let detail = match self.in_force {
            Some(DigestsInForce { text, with_pins }) if names(text) || names(with_pins) => return Ok(()),
            Some(DigestsInForce { text, .. }) => format!(
                "The policy in force is {text}, and not the one that was expected, so nothing was published. To replace it all the same, expect that digest."
            ),
            None => "The store has no policy yet, so none can be expected. Nothing was published.".to_owned(),
        };
        Err(ProblemKind::PolicyChanged.because(detail))
    }
}

/// Returns whether these files have the text of the policy in force, and no other pin. They may lack pins, because a
/// pin is written only to the lock file of the node that makes it.
pub fn matches_policy(files: &PolicySource, in_force: &Policy) -> bool {
    files.text_digest() == in_force.source().text_digest()
        && other_pins(in_force, &lock_of(files), in_force.lock()).is_empty()
}

/// Something that a lock file pins.
enum PinnedItem<'a> {
    Tool { upstream: &'a str, name: &'a str },
    Instructions { upstream: &'a str },
}

impl PinnedItem<'_> {
    fn is_in(&self, lock: &LockFile) -> bool {
        match *self {
            Self::Tool { upstream, name } => lock.get(upstream, name).is_some(),
            Self::Instructions { upstream } => lock.knows(upstream),
        }
    }

    fn is_same_in(&self, one: &LockFile, other: &LockFile) -> bool {
        match *self {
            Self::Tool { upstream, name } => one.get(upstream, name) == other.get(upstream, name),
            Self::Instructions { upstream } => {
                one.knows(upstream) == other.knows(upstream)
                    && one.instructions(upstream) == other.instructions(upstream)
            }
        }
    }
}

/// Returns what `own` pins for the tools of `policy`, and `in_force` pins differently or not at all.
fn other_pins<'a>(policy: &'a Policy, own: &LockFile, in_force: &LockFile) -> Vec<PinnedItem<'a>> {
    let items = policy.tools().into_iter().flat_map(|tool| {
        let (upstream, name) = (tool.upstream.as_str(), tool.upstream_name.as_str());
        [PinnedItem::Tool { upstream, name }, PinnedItem::Instructions { upstream }]
    });
    items.filter(|item| item.is_in(own) && !item.is_same_in(own, in_force)).collect()
}

/// Returns the pins of these files. A lock file that does not parse pins nothing, and no policy loads with it.
fn lock_of(files: &PolicySource) -> LockFile {
    files.lock.as_ref().and_then(|lock| LockFile::parse(lock).ok()).unwrap_or_default()
}
