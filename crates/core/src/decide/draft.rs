//! Collects the changes that a command makes before they become a decision. Reads see the draft's own changes first,
//! and then the stored records.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use super::decision::Decision;
use super::dispatch::Dispatch;
use super::reply::Reply;
use crate::base::ids::ActionId;
use crate::base::json::{Json, JsonWriteError};
use crate::base::problem::Problem;
use crate::base::time::Timestamp;
use crate::model::action::Action;
use crate::model::event::{Event, EventAction, EventKind};
use crate::policy::Policy;
use crate::state::epoch::Epoch;
use crate::state::record_key;
use crate::state::records::{EntryValue, RawKey, RecordError, RecordKey, Records, StoredEntry};
use crate::state::selector::LookupError;

/// The working state of one command: its inputs, and the changes that it has made so far.
pub(super) struct Draft<'a> {
    /// The policy that is in force.
    pub policy: &'a Policy,
    /// The time of the decision.
    pub now: Timestamp,
    /// The call to send after the commit, if the command decided to send one.
    pub dispatch: Option<Dispatch>,
    /// The policy that the command puts in force, if any.
    pub published: Option<Arc<Policy>>,
    /// The records as they were before the command.
    stored: &'a dyn Records,
    actions: Vec<Action>,
    /// The changed records other than actions. A value of `None` marks a deletion.
    entries: HashMap<RawKey, Option<StoredEntry>>,
    events: Vec<Event>,
    /// The error from a value that could not be serialized, which fails the whole decision.
    write_error: Option<JsonWriteError>,
}

/// The reason why a command ended early.
pub(super) enum EarlyExit {
    /// The command was refused. Changes that it had already drafted, such as an expiry, are still stored.
    Refused(Problem),
    /// A record could not be read or serialized, so nothing is decided or stored.
    Unreadable(RecordError),
}

/// The result of a command or of one of its steps.
pub(super) type DecideResult<T> = Result<T, EarlyExit>;

impl<'a> Draft<'a> {
    pub fn new(stored: &'a dyn Records, policy: &'a Policy, now: Timestamp) -> Self {
        Self {
            policy,
            now,
            dispatch: None,
            published: None,
            stored,
            actions: Vec::new(),
            entries: HashMap::default(),
            events: Vec::new(),
            write_error: None,
        }
    }

    pub fn get<T: EntryValue>(&self, key: &RecordKey<T>) -> DecideResult<Option<T>> {
        Ok(key.load(self)?)
    }

    pub fn get_or_default<T: EntryValue + Default>(&self, key: &RecordKey<T>) -> DecideResult<T> {
        Ok(self.get(key)?.unwrap_or_default())
    }

    /// Loads the epoch, which counts revocations and steps back of the clock.
    pub fn epoch(&self) -> DecideResult<Epoch> {
        Ok(Epoch::load(self)?)
    }

    /// Returns the current time as it would be if the clock had never been set back.
    pub fn steady_now(&self) -> DecideResult<Timestamp> {
        Ok(self.epoch()?.steady_time(self.now))
    }

    /// Returns whether data may be erased for being old. Erasure pauses for a day after a large forward jump of the
    /// clock, so that an operator has time to correct the clock.
    pub fn is_clock_trusted_to_erase(&self) -> DecideResult<bool> {
        Ok(self.get_or_default(&record_key::clock_watch())?.pause_seconds == 0)
    }

    /// Stores a record. If the value cannot be serialized, the whole decision fails in [`Self::finish`].
    pub fn put<T: Serialize>(&mut self, key: RecordKey<T>, value: &T) {
        match Json::try_of(value) {
            Ok(json) => self.set(key.raw, Some(json.into())),
            Err(error) => self.write_error = Some(error),
        }
    }

    /// Stores a record that the next command is likely to read, in a form that saves parsing it again.
    pub fn put_parsed<T: EntryValue>(&mut self, key: RecordKey<T>, value: T) -> DecideResult<()> {
        self.set(key.raw, Some(StoredEntry::of(value)?));
        Ok(())
    }

    pub fn delete<T>(&mut self, key: RecordKey<T>) {
        self.set(key.raw, None);
    }

    /// Changes a record, starting from the default value if the record does not exist. An unchanged record is not
    /// written, and a record that ends up equal to the default is deleted.
    pub fn update<T>(&mut self, key: RecordKey<T>, change: impl FnOnce(&mut T)) -> DecideResult<()>
    where
        T: EntryValue + Default,
    {
        let before = self.entry(&key.raw)?;
        let mut value = key.parse(before.as_ref())?.unwrap_or_default();
        change(&mut value);
        let empty = Json::try_of(&T::default())?;
        let after = Some(StoredEntry::of(value)?).filter(|after| after.as_str() != empty.as_str());
        if after != before {
            self.set(key.raw, after);
        }
        Ok(())
    }

    /// Stores an action without logging an event. If the action's status has changed, call `save_action` instead.
    pub fn put_action(&mut self, action: &Action) {
        self.actions.retain(|drafted| drafted.id() != action.id());
        self.actions.push(action.clone());
    }

    /// Logs an event about an action, without storing the action.
    pub fn log_about(&mut self, action: &Action, kind: EventKind) {
        self.events.push(Event { kind, action: Some(EventAction::of(action)) });
    }

    /// Logs an event that is not about an action.
    pub fn log(&mut self, kind: EventKind) {
        self.events.push(Event { kind, action: None });
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns a copy of the draft on which to try changes. To keep the changes, assign the copy to the original. The
    /// copy has no dispatch and no published policy.
    pub fn fork(&self) -> Self {
        let actions = self.actions.clone();
        let entries = self.entries.clone();
        let events = self.events.clone();
        Self {
            actions,
            entries,
            events,
            write_error: self.write_error.clone(),
            ..Self::new(self.stored, self.policy, self.now)
        }
    }

    /// Turns the draft into a decision that carries `reply`.
    pub fn finish(self, reply: Result<Reply, Problem>) -> Result<Decision, RecordError> {
        let Self { actions, entries, events, dispatch, published: policy, write_error: unwritable, .. } = self;
        if let Some(error) = unwritable {
            return Err(error.into());
        }
        Ok(Decision { actions, entries: entries.into_iter().collect(), events, policy, dispatch, reply })
    }

    fn set(&mut self, key: RawKey, value: Option<StoredEntry>) {
        self.entries.insert(key, value);
    }
}

impl Records for Draft<'_> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        match self.actions.iter().find(|drafted| drafted.id() == id) {
            Some(drafted) => Ok(Some(drafted.clone())),
            None => self.stored.action(id),
        }
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        match self.entries.get(key) {
            Some(value) => Ok(value.clone()),
            None => self.stored.entry(key),
        }
    }
}

impl From<Problem> for EarlyExit {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

impl From<LookupError> for EarlyExit {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Refused(problem) => Self::Refused(problem),
            LookupError::Unreadable(error) => Self::Unreadable(error),
        }
    }
}

impl From<RecordError> for EarlyExit {
    fn from(error: RecordError) -> Self {
        Self::Unreadable(error)
    }
}

impl From<JsonWriteError> for EarlyExit {
    fn from(error: JsonWriteError) -> Self {
        Self::Unreadable(error.into())
    }
}
