//! The counters that make approvals, votes, sessions, overrides and run tokens invalid before they expire.
//!
//! Two events do that: a token is revoked, or the clock is set far back. Records can only be looked up by key, so the
//! gate cannot search for everything that such an event affects. Instead the [`Epoch`] counts the events. Each record
//! remembers the count at its creation, and is valid only while that count is unchanged. Counts never fall, so an
//! invalid record cannot become valid again. These types are part of the store's format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::time::Timestamp;
use crate::model::action::Action;
use crate::model::approval::Vote;
use crate::model::caller::{AuthMethod, AuthStamp, Caller, SignedInPerson};
use crate::model::run::Run;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};

/// The number of seconds by which the clock must step back for the gate to record the step in the [`Epoch`]. After a
/// smaller step, the stored time stays where it is until the clock catches up.
pub const LARGE_STEP_BACK_SECONDS: u32 = 60;

/// The stored counts of revocations and of the clock's large steps back. A store has exactly one epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Epoch {
    /// The sum of the clock's large steps back, in milliseconds.
    pub clock_set_back_ms: i64,
    /// The ranges of steady time that a wrong clock jumped over. This time never really passed.
    pub skipped: Vec<Range<Timestamp>>,
    /// The digest of each token that the policy names, by the name of its holder. Every node accepts only these tokens,
    /// even if its own secret files hold different ones.
    pub policy_tokens: BTreeMap<String, Digest>,
    /// The number of revocations for each kind of token. The outer key is the name of an agent, a host or a person, or
    /// the result of `host_agent_pair_name`.
    pub revocations: BTreeMap<String, BTreeMap<AuthMethod, u64>>,
    /// The time at which the store began to keep an epoch. An older run has no time of last use, so this time is used
    /// instead.
    pub began_at: Option<Timestamp>,
}

impl Epoch {
    pub fn load(records: &(impl Records + ?Sized)) -> Result<Self, RecordError> {
        Ok(record_key::epoch().load(records)?.unwrap_or_default())
    }

    /// Converts `now` to steady time, which is the time that the clock would show if it had never been set back.
    /// Periods are measured in steady time when they must stay expired after a step back.
    pub fn steady_time(&self, now: Timestamp) -> Timestamp {
        now.plus_millis(self.clock_set_back_ms)
    }

    /// Returns whether `seconds` have passed since the steady time `since`. Time that a wrong clock jumped over does
    /// not count, so a jump forward cannot end a stop or a budget's window early.
    pub(crate) fn has_lasted(&self, since: Timestamp, seconds: u32, now: Timestamp) -> bool {
        let skipped = self.skipped.iter().filter(|stretch| since <= stretch.start);
        let skipped_ms = skipped.map(length_ms).sum();
        since.plus_seconds(seconds).plus_millis(skipped_ms) <= self.steady_time(now)
    }

    /// Returns whether a restriction that lasts `term_seconds`, and is due to end at the steady time `until`, still
    /// applies. Time that a wrong clock jumped over extends the restriction.
    pub(crate) fn is_still_in_force(&self, until: Timestamp, term_seconds: u32, now: Timestamp) -> bool {
        !self.has_lasted(until.plus_millis(-1000 * i64::from(term_seconds)), term_seconds, now)
    }

    /// Returns the current count of revocations for one kind of token of `name`, for a record to remember.
    pub fn stamp(&self, name: &str, bearer: AuthMethod) -> AuthStamp {
        let revocations = self.revocations.get(name).and_then(|counts| counts.get(&bearer));
        AuthStamp { bearer, revocations: revocations.copied().unwrap_or(0) }
    }

    /// Returns whether the kind of token that `stamp` names has not been revoked for `name` since the stamp was taken.
    pub fn is_stamp_current(&self, name: &str, stamp: AuthStamp) -> bool {
        self.stamp(name, stamp.bearer) == stamp
    }

    /// Returns the total number of revocations for `name`, over all kinds of token.
    pub fn revocations_of(&self, name: &str) -> u64 {
        self.revocations.get(name).map_or(0, |counts| counts.values().sum())
    }

    /// Returns how often the run's agent has had a token revoked, or has been removed from the list of the run's host.
    pub(crate) fn agent_revocations(&self, run: &Run) -> u64 {
        let with_host =
            run.host.as_ref().map_or(0, |host| self.revocations_of(&host_agent_pair_name(host, &run.agent)));
        self.revocations_of(&run.agent) + with_host
    }

    /// Returns whether a revocation or a step back of the clock has affected the action since it was stored.
    /// [`Command::Sweep`](crate::Command::Sweep) then updates the action.
    pub fn has_invalidated(&self, action: &Action) -> bool {
        self.has_clock_gone_back_on(action) && action.is_unsettled()
            || action.status.is_pending() && self.has_revoked_agent_or_voter_of(action)
    }

    pub(crate) fn has_clock_gone_back_on(&self, action: &Action) -> bool {
        action.clock_set_back_ms != self.clock_set_back_ms
    }

    pub(crate) fn has_revoked_agent_of(&self, action: &Action) -> bool {
        let now = self.agent_revocations(&action.call.run);
        action.approval.as_ref().is_some_and(|approval| approval.agent_revocations != now)
    }

    pub(crate) fn has_revoked_agent_or_voter_of(&self, action: &Action) -> bool {
        let mut votes = action.approval.iter().flat_map(|approval| &approval.votes);
        self.has_revoked_agent_of(action) || votes.any(|vote| self.is_vote_revoked(vote))
    }

    /// Returns whether the token with which the vote was cast has been revoked. A vote from an older store has no stamp
    /// and could have been cast with any of the voter's tokens, so any revocation counts.
    pub(crate) fn is_vote_revoked(&self, vote: &Vote) -> bool {
        vote.stamp.map_or_else(|| self.revocations_of(&vote.by) > 0, |stamp| !self.is_stamp_current(&vote.by, stamp))
    }

    /// Converts a time that was stored with the action's status to the same moment on the current clock, allowing for
    /// the steps back since then.
    pub(crate) fn to_current_clock(&self, action: &Action, time: Timestamp) -> Timestamp {
        time.plus_millis(action.clock_set_back_ms - self.clock_set_back_ms)
    }

    pub(crate) fn revoke(&mut self, name: &str, bearer: AuthMethod) {
        *self.revocations.entry(name.to_owned()).or_default().entry(bearer).or_default() += 1;
    }
}

/// Adds the current count of revocations to an authenticated caller, so that a later revocation can be detected.
/// `epoch` must have been loaded before the caller's token was validated.
#[must_use]
pub fn stamp_caller(caller: Caller, epoch: &Epoch, bearer: AuthMethod) -> Caller {
    match caller {
        Caller::Agent(run) => {
            let revocations_seen = Some(epoch.agent_revocations(&run));
            Caller::Agent(Arc::new(Run { revocations_seen, ..Arc::unwrap_or_clone(run) }))
        }
        Caller::Host(_) => caller,
        Caller::Person(person) => {
            Caller::Person(SignedInPerson { stamp: Some(epoch.stamp(&person.name, bearer)), ..person })
        }
    }
}

/// Returns the person's stamp. A person who presented no token has no stamp, and is treated as having just signed in.
pub(crate) fn stamp_of_member(member: &SignedInPerson, epoch: &Epoch) -> AuthStamp {
    member.stamp.unwrap_or_else(|| epoch.stamp(&member.name, AuthMethod::SignIn))
}

/// Returns the key in `Epoch::revocations` that counts how often a host has lost the right to open runs for an agent.
/// The key contains a newline, so it cannot equal the name of an agent, a host or a person.
pub(crate) fn host_agent_pair_name(host: &str, agent: &str) -> String {
    format!("{host}\n{agent}")
}

/// What the gate remembers in order to notice that its clock has jumped. A jump forward could otherwise make the gate
/// erase payloads too early.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClockWatch {
    /// The latest time at which the gate recorded that it was running.
    pub seen_at: Timestamp,
    /// The number of seconds for which the gate must still run before it erases payloads again.
    pub pause_seconds: u32,
    /// The longest recent range of steady time during which the gate was stopped or its clock jumped forward.
    pub gap: Option<std::ops::Range<Timestamp>>,
    /// The size of the latest step back, less any part that undid a jump forward. A later jump forward of this size may
    /// simply be the clock being corrected.
    pub step_back_ms: i64,
}

pub(crate) fn length_ms(stretch: &Range<Timestamp>) -> i64 {
    stretch.end.millis() - stretch.start.millis()
}
