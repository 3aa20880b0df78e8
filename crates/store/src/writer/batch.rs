//! Decides the commands of one batch in order, so that each sees the changes of those before it.

use std::sync::Arc;

use trainstop_core::decide::Dispatch;
use trainstop_core::model::event::Event;
use trainstop_core::{Action, Command, Policy, Problem, Records, Reply, Timestamp, decide};

use crate::chain::ChainHead;
use crate::error::StoreError;
use crate::journal::changes::{ChangedRecords, RecordChanges};
use crate::keys::DerivedKeys;

/// The total size of actions at which a batch ends early. A batch holds each action in memory twice, in plain and in
/// sealed form.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// The reply to one command and the call that it dispatches, if any. Both are held back until the batch is committed.
pub(super) type PendingReply = Result<(Result<Reply, Problem>, Option<Dispatch>), StoreError>;

/// The decisions of one transaction, before they are committed.
pub(super) struct Batch {
    pub changes: RecordChanges,
    pub head: ChainHead,
    /// The policy that is in force after the commands so far.
    pub policy: Arc<Policy>,
    /// The events that the commands gave, as values.
    pub decided_events: Vec<Event>,
    /// Whether only routine commands have changed something. Only such a batch may stay in the journal.
    pub is_routine: bool,
    now: Timestamp,
    payload_bytes: usize,
}

impl Batch {
    pub fn new(changes: RecordChanges, head: ChainHead, policy: Arc<Policy>, now: Timestamp) -> Self {
        let is_routine = changes.is_empty();
        Self { changes, head, policy, decided_events: Vec::new(), is_routine, now, payload_bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.payload_bytes > MAX_BATCH_BYTES
    }

    /// Decides a command, given the committed records. The outer error fails the whole batch.
    pub fn add(
        &mut self,
        command: Command,
        stored: impl Records,
        keys: &DerivedKeys,
    ) -> Result<PendingReply, StoreError> {
        if let Command::Checkpoint = command {
            self.is_routine = false;
            return Ok(Ok((Ok(Reply::Checkpoint(self.add_checkpoint(keys)?)), None)));
        }
        let is_routine = command.is_routine();
        let decision = match decide(command, &ChangedRecords { changes: &self.changes, stored }, &self.policy, self.now)
        {
            Ok(decision) => decision,
            Err(error) => return Ok(Err(error.into())),
        };
        self.is_routine &=
            is_routine || decision.actions.is_empty() && decision.entries.is_empty() && decision.events.is_empty();
        self.payload_bytes += decision.actions.iter().map(Action::payload_bytes).sum::<usize>();
        if let Ok(Reply::Action(answer)) = &decision.reply {
            self.payload_bytes += answer.action.payload_bytes();
        }
        self.changes.actions.extend(decision.actions.into_iter().map(|action| (action.id(), action.into())));
        self.changes.entries.extend(decision.entries);
        for event in &decision.events {
            self.changes.events.push(self.head.append(event, self.now)?.into());
        }
        self.decided_events.extend(decision.events);
        if let Some(policy) = decision.policy {
            self.policy = policy;
        }
        Ok(Ok((decision.reply, decision.dispatch)))
    }

    /// Appends a signed checkpoint, and returns its line.
    pub fn add_checkpoint(&mut self, keys: &DerivedKeys) -> Result<String, StoreError> {
        let checkpoint = self.head.append(&keys.checkpoints.checkpoint(&self.head, None), self.now)?;
        let line = checkpoint.line.clone();
        self.changes.events.push(checkpoint.into());
        Ok(line)
    }
}
