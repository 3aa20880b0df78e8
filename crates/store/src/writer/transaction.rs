//! Begins and commits the writer's transactions, and keeps the records in memory in step with them.

use std::sync::Arc;

use crate::backend::{JournalMark, Ledger, LedgerCommit};
use crate::chain::{ChainedEvent, StoredHead};
use crate::error::StoreError;
use crate::journal::changes::{JournalCommit, RecordChanges};
use crate::journal::events::events_after;
use crate::journal::memory::{JournalPosition, RecordMemory};
use crate::journal::tail::JournalTail;
use crate::keys::DerivedKeys;

/// An open transaction on a ledger, with the state of the journal at which it began.
pub(crate) struct Transaction<'a> {
    keys: &'a DerivedKeys,
    memory: &'a RecordMemory,
    began_at: JournalPosition,
}

/// Where a commit puts its changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitTarget {
    Journal,
    /// The changes go to the tables, together with everything that the journal holds.
    Tables,
}

/// Notices that a shared database has lost commits, as it can in a failover.
#[derive(Default)]
pub(crate) struct LossWatch {
    /// The last event that the writer has seen.
    last_event: Option<(u64, String)>,
    /// The value of [`RecordMemory::restarts`] at that time. While it is unchanged, the journal has only grown.
    restarts: u64,
}

impl<'a> Transaction<'a> {
    /// Takes the write lock, brings the records in memory up to date, and returns the end of the audit chain.
    pub fn begin(
        ledger: &mut dyn Ledger,
        keys: &'a DerivedKeys,
        memory: &'a RecordMemory,
    ) -> Result<(Self, StoredHead), StoreError> {
        let known = memory.mark();
        let (head, rows) = ledger.begin(known)?;
        let last = rows.last().map(|row| row.mark);
        // Without this test, deleting the journal's last rows would take back their calls, which could then run again.
        if last.map_or(0, |mark| mark.number) != head.commits.cast_signed() {
            return Err(StoreError::Database("its journal lacks the latest commits; restore a backup".to_owned()));
        }
        memory.add_rows(known, rows, keys)?;
        if memory.mark() != last {
            // A reader changed the memory meanwhile. Nobody can commit now, so asking again settles it.
            memory.catch_up(ledger, keys)?;
        }
        let transaction = Self { keys, memory, began_at: JournalPosition { mark: last, restarts: memory.restarts() } };
        let head = transaction.unchanged_tail()?.chain_head(head);
        Ok((transaction, head))
    }

    /// Returns the journal's tail, and fails if the records in memory have moved since the transaction began. Only a reader
    /// that still talks to a former primary can move them, and decisions on such records must not be used.
    pub fn unchanged_tail(&self) -> Result<Arc<JournalTail>, StoreError> {
        let moved = || StoreError::Database("two connections to it disagree about its latest commit".to_owned());
        self.memory.tail_if_at(self.began_at).ok_or_else(moved)
    }

    /// Commits the changes. `last_seq` is the number of the last event after them.
    pub fn commit(
        self,
        ledger: &mut dyn Ledger,
        changes: RecordChanges,
        target: CommitTarget,
        last_seq: u64,
    ) -> Result<(), StoreError> {
        let (tail, previous) = (self.unchanged_tail()?, self.began_at.mark);
        let number = previous.map_or(0, |previous| previous.number) + 1;
        let mark = JournalMark { number, stamp: rand::random() };
        let head_seal = changes.events.last().map(|event| self.keys.seal_head(&event.line));
        let awaited = changes.actions.values().filter(|action| action.approval.is_some());
        let awaited = awaited.map(|action| action.id()).collect();

        // A journal starts with the row that a fold leaves, so the first commit to an empty one is a fold.
        if target == CommitTarget::Journal && previous.is_some() {
            // While this reference lives, adding the commit would copy the tail.
            drop(tail);
            let commit = JournalCommit { mark, follows: previous, changes };
            let journal = commit.to_row(self.keys, last_seq)?;
            ledger.commit(&LedgerCommit { fold: None, journal, head_seal, awaited })?;
            self.memory.add_own_commit(commit);
        } else {
            let mut folded = tail.changes.clone();
            folded.extend(changes);
            let first = JournalCommit { mark, follows: None, changes: RecordChanges::default() };
            let (fold, journal) = (Some(folded.to_table_rows(self.keys)?), first.to_row(self.keys, last_seq)?);
            ledger.commit(&LedgerCommit { fold, journal, head_seal, awaited })?;
            self.memory.add_own_fold(previous, first, folded);
        }
        Ok(())
    }
}

impl LossWatch {
    /// Fails if the store no longer has the last event that the writer saw.
    pub fn check(&mut self, ledger: &dyn Ledger, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        let restarts = transaction.began_at.restarts;
        if let Some(seen @ (seq, _)) = self.last_event.as_ref().filter(|_| restarts != self.restarts)
            && events_after(ledger, seq - 1, 1)?.first() != Some(seen)
        {
            return Err(StoreError::Unsupported(
                "the database has lost commits; stop every node, and start one with --restored",
            ));
        }
        self.restarts = restarts;
        Ok(())
    }

    pub fn note_head(&mut self, seq: u64, line: Option<String>) {
        self.last_event = line.filter(|_| seq > 0).map(|line| (seq, line));
    }

    pub fn note_commit(&mut self, last: Option<Arc<ChainedEvent>>) {
        if let Some(event) = last {
            self.last_event = Some((event.seq, event.line.clone()));
        }
    }
}
