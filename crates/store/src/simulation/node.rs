//! One simulated gate process: a real writer, and the in-memory state that a crash loses.

use std::sync::{Arc, LazyLock, Mutex};

use tokio::sync::{Semaphore, oneshot};
use trainstop_core::{Command, Policy};

use super::ledger::{MemoryDatabase, MemoryLedger};
use super::request::NodeRequest;
use crate::error::StoreError;
use crate::keys::{DerivedKeys, RootKey};
use crate::writer::Writer;
use crate::writer::job::{Committed, Slot, WriterJob};
use crate::writer::permit::Permit;
use crate::writer::transaction::LossWatch;

pub static KEYS: LazyLock<Arc<DerivedKeys>> = LazyLock::new(|| {
    let root = RootKey::parse(&format!("{}=", "A".repeat(43)), "the simulation's key").unwrap();
    DerivedKeys::derive(&root).unwrap().into()
});

/// A simulated gate process, with the work that it has yet to do.
pub struct SimulatedNode {
    pub writer: Writer,
    /// The policy under which this node checks calls. It may be older than the policy in the store.
    pub policy: Arc<Policy>,
    pub queue: Vec<QueuedCommand>,
    /// The permits that have not been used yet, each with the time of its decision on the monotonic clock.
    pub permits: Vec<(Permit, u64)>,
    /// The requests that report the tool's responses, and that have not been queued yet.
    pub receipts: Vec<NodeRequest>,
    /// The commands whose reads have been made, and that have not been queued again yet.
    pub commands_after_reads: Vec<QueuedCommand>,
    slot: Slot,
}

/// A command in a node's queue, with the request that it came from and the policy that it was checked under.
pub struct QueuedCommand {
    pub request: NodeRequest,
    pub command: Command,
    pub checked_under: Arc<Policy>,
}

impl SimulatedNode {
    pub fn new(disk: &Arc<Mutex<MemoryDatabase>>, policy: &Arc<Policy>, is_shared: bool) -> Self {
        let writer = Writer {
            ledger: Box::new(MemoryLedger(disk.clone())),
            keys: KEYS.clone(),
            policy: policy.clone(),
            state: Arc::default(),
            is_remote: is_shared,
            has_other_servers: is_shared,
            may_have_published: false,
            // So short a journal makes every schedule meet many folds.
            max_journal_commits: 5,
            loss_watch: LossWatch::default(),
        };
        let slot = Slot::take(&Arc::new(Semaphore::new(1))).unwrap();
        let (queue, permits, receipts, readings) = Default::default();
        Self { writer, policy: policy.clone(), queue, permits, receipts, commands_after_reads: readings, slot }
    }

    /// Returns whether the node holds a permit, a receipt or the result of a read that it has yet to act on.
    pub fn has_pending_work(&self) -> bool {
        self.permits.len() + self.receipts.len() + self.commands_after_reads.len() > 0
    }

    pub fn requeue_after_reads(&mut self, index: usize) {
        self.queue.push(self.commands_after_reads.remove(index));
    }

    /// Has the writer commit the commands as one batch, and returns the writer's replies.
    pub fn serve(&mut self, commands: impl Iterator<Item = Command>) -> Vec<Result<Committed, StoreError>> {
        let job = |command| {
            let (reply, answer) = oneshot::channel();
            (WriterJob { command: Some(command), _slot: self.slot.clone(), reply }, answer)
        };
        let (jobs, answers): (Vec<_>, Vec<_>) = commands.map(job).unzip();
        self.writer.serve(jobs);
        answers.into_iter().map(|mut answer| answer.try_recv().expect("a job got no answer")).collect()
    }
}
