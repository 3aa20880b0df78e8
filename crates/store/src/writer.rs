//! The one writer: it takes whatever commands are waiting, decides them in order, and commits them together.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::sync::oneshot;
use trainstop_core::decide::Dispatch;
use trainstop_core::{Command, Policy, Problem, Reply, Timestamp, decide};

use crate::backend::{Batch, Ledger};
use crate::chain::Head;
use crate::keys::Keys;
use crate::overlay::Overlay;
use crate::permit::Moment;
use crate::rows::{Unsealed, seal_action, seal_entry};
use crate::watch::Watchers;
use crate::{Committed, Permit, Slot, StoreError};

const MAX_BATCH: usize = 128;
const CHECKPOINT_EVERY: u64 = 100;

pub(crate) struct Job {
    /// With none, the job only waits for those ahead of it.
    pub command: Option<Command>,
    pub _slot: Slot,
    pub reply: oneshot::Sender<Result<Committed, StoreError>>,
}

/// What the writer shows to the rest of the process.
#[derive(Default)]
pub(crate) struct Signals {
    pub is_failing: AtomicBool,
    pub commits: AtomicU64,
    pub watchers: Arc<Watchers>,
}

pub(crate) struct Writer {
    pub ledger: Box<dyn Ledger>,
    pub keys: Arc<Keys>,
    pub policy: Arc<Policy>,
    pub signals: Arc<Signals>,
}

/// A command's part of a batch, held back until the commit.
type Held = Result<(Result<Reply, Problem>, Option<Dispatch>), StoreError>;

pub fn now() -> Timestamp {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp::from_millis(since_epoch.as_millis().try_into().unwrap_or(i64::MAX))
}

impl Writer {
    /// Runs until every sender is gone and the queue is empty.
    pub fn run(mut self, queue: &mpsc::Receiver<Job>) {
        while let Ok(first) = queue.recv() {
            let mut jobs: Vec<Job> = [first].into_iter().chain(queue.try_iter().take(MAX_BATCH - 1)).collect();
            let began = Moment::now();
            match self.write(jobs.iter_mut().map(|job| job.command.take())) {
                Ok(held) => jobs.into_iter().zip(held).for_each(|(job, held)| release(job, held, began)),
                // The commit may have happened, so nothing is released, and any lease in it is left to lapse.
                Err(error) => {
                    self.ledger.abandon();
                    if !self.signals.is_failing.swap(true, Ordering::Relaxed) {
                        tracing::error!("{error}; calls are refused until a commit succeeds");
                    }
                    let cause = error.to_string();
                    jobs.into_iter().for_each(|job| drop(job.reply.send(Err(StoreError::Commit(cause.clone())))));
                }
            }
        }
    }

    fn write(&mut self, commands: impl Iterator<Item = Option<Command>>) -> Result<Vec<Held>, StoreError> {
        let (mut head, events) = self.ledger.begin()?.resume(&self.keys, now())?;
        let began_at = head.seq;
        // Stored time never goes back, whatever the clock does.
        let now = now().max(head.at);
        let mut overlay = Overlay::new(Unsealed { rows: &*self.ledger, keys: &self.keys });
        let (mut policy, mut batch, mut held) = (self.policy.clone(), Batch { events, ..Batch::default() }, Vec::new());
        for command in commands {
            let Some(command) = command else {
                held.push(Ok((Ok(Reply::Done), None)));
                continue;
            };
            if let Command::Checkpoint = command {
                held.push(Ok((Ok(Reply::Checkpoint(self.sign(&mut head, &mut batch, now))), None)));
                continue;
            }
            held.push(decide(command, &overlay, &policy, now).map_err(StoreError::from).map(|decision| {
                overlay.actions.extend(decision.actions.into_iter().map(|action| (action.id(), action)));
                overlay.entries.extend(decision.entries);
                batch.events.extend(decision.events.iter().map(|event| (head.seq + 1, head.append(event, now))));
                policy = decision.policy.unwrap_or(policy.clone());
                (decision.reply, decision.dispatch)
            }));
        }

        if head.seq / CHECKPOINT_EVERY > began_at / CHECKPOINT_EVERY {
            self.sign(&mut head, &mut batch, now);
        }
        batch.head_seal = batch.events.last().map(|(_, line)| self.keys.seal_head(line));
        let Overlay { actions, entries, .. } = overlay;
        batch.actions =
            actions.into_values().map(|action| seal_action(&self.keys, action)).collect::<Result<_, _>>()?;
        batch.entries =
            entries.iter().map(|(key, value)| seal_entry(&self.keys, key, value.as_ref())).collect::<Result<_, _>>()?;
        let is_failing = self.signals.is_failing.load(Ordering::Relaxed);
        if batch.actions.is_empty() && batch.entries.is_empty() && batch.events.is_empty() && !is_failing {
            self.ledger.abandon();
            return Ok(held);
        }
        self.ledger.commit(&batch)?;

        self.policy = policy;
        self.signals.commits.fetch_add(1, Ordering::Relaxed);
        if self.signals.is_failing.swap(false, Ordering::Relaxed) {
            tracing::info!("the store is working again");
        }
        self.signals.watchers.wake(batch.actions.iter().map(|row| row.action.id()));
        Ok(held)
    }

    fn sign(&self, head: &mut Head, batch: &mut Batch, now: Timestamp) -> String {
        let line = head.append(&self.keys.checkpoints.checkpoint(head, None), now);
        batch.events.push((head.seq, line.clone()));
        line
    }
}

fn release(job: Job, held: Held, began: Moment) {
    let committed = held
        .map(|(reply, dispatch)| Committed { reply, permit: dispatch.map(|dispatch| Permit::new(dispatch, began)) });
    // If nobody is listening, an unused permit's lease lapses, and nothing is sent.
    drop(job.reply.send(committed));
}
