//! The writer: the one thread in a process that changes the store.
//!
//! It takes the commands that are waiting, runs the core's `decide` on each in order, and commits all the results in
//! one transaction. Replies and permits are released only after that commit.

mod batch;
pub(crate) mod counts;
pub(crate) mod job;
mod liveness;
pub(crate) mod permit;
mod prefetch;
pub(crate) mod transaction;
pub(crate) mod watch;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use trainstop_core::decide::PublishCause;
use trainstop_core::state::epoch::LARGE_STEP_BACK_SECONDS;
use trainstop_core::state::record_key;
use trainstop_core::{Command, Policy, Records, Reply};

use self::batch::{Batch, PendingReply};
use self::counts::{CommittedCounts, count_batch};
use self::job::{Committed, WriterJob};
use self::liveness::Liveness;
use self::permit::{DecisionTime, Permit};
use self::prefetch::PrefetchedRows;
use self::transaction::{CommitTarget, LossWatch, Transaction};
use self::watch::ActionWatchers;
use crate::backend::Ledger;
use crate::backend::rows::UnsealedRecords;
use crate::clock;
use crate::error::StoreError;
use crate::journal::changes::RecordChanges;
use crate::journal::memory::{CachedRecords, RecordMemory};
use crate::keys::DerivedKeys;

/// The maximum number of commands in one batch.
const MAX_BATCH: usize = 128;
/// The number of commits after which a server folds the journal. Folding that many takes some tens of milliseconds.
pub(crate) const MAX_JOURNAL_COMMITS: usize = 2048;
/// The size of the journal's changes at which it is folded. Every process keeps those changes in memory.
const MAX_JOURNAL_BYTES: usize = 4 << 20;
/// The size above which a batch goes straight to the tables, because writing it twice would cost more than it saves.
const MAX_JOURNALED_BATCH_BYTES: usize = 1 << 20;
/// The time after which the journal is folded, however little it holds.
const MAX_JOURNAL_AGE: Duration = Duration::from_secs(10);
/// The number of events after which the writer adds a signed checkpoint.
const CHECKPOINT_EVERY: u64 = 100;
/// How often the writer checks for free space to return to the file system.
const SHRINK_EVERY: Duration = Duration::from_secs(1);
/// The pause between two steps of shrinking, which leaves time for batches.
const SHRINK_PAUSE: Duration = Duration::from_millis(10);
/// How long the writer waits before it tries to shrink again after a failure.
const SHRINK_RETRY: Duration = Duration::from_secs(600);
/// How long a shutdown may be delayed to finish shrinking the database.
const SHUTDOWN_SHRINK_TIMEOUT: Duration = Duration::from_secs(3);

/// The state that the writer shares with the other threads of the process.
#[derive(Default)]
pub(crate) struct WriterState {
    /// Whether the last attempt to commit a batch failed.
    pub is_failing: AtomicBool,
    /// Whether this node's last attempt to load the policy that a shared store holds failed.
    pub is_policy_outdated: AtomicBool,
    /// The number of commits that this process has made, without those that only folded the journal.
    pub commits: AtomicU64,
    /// What this process has committed, by tool.
    pub counts: Mutex<BTreeMap<String, CommittedCounts>>,
    pub liveness: Liveness,
    pub watchers: Arc<ActionWatchers>,
    pub memory: RecordMemory,
    /// On a shared store, the time until which this node is the leader, which does the background work that only one
    /// node should do.
    pub leader_until: Mutex<Option<Instant>>,
}

/// Decides commands and commits them in batches. It runs on its own thread.
pub(crate) struct Writer {
    pub ledger: Box<dyn Ledger>,
    pub keys: Arc<DerivedKeys>,
    pub policy: Arc<Policy>,
    pub state: Arc<WriterState>,
    /// Whether each load is a network round trip, which makes it worthwhile to prefetch a batch's rows.
    pub is_remote: bool,
    /// Whether other servers can publish a policy to the same store. If so, `policy` is only the last policy that this
    /// writer saw, and each batch checks the store for a newer one.
    pub has_other_servers: bool,
    /// Whether a commit that would have replaced `policy` reported an error. That commit may still have happened, so
    /// the store may name a policy that is not in force, and the next batch publishes `policy` again.
    pub may_have_published: bool,
    /// The number of commits after which the journal is folded. With 0, every commit goes to the tables.
    pub max_journal_commits: usize,
    pub loss_watch: LossWatch,
}

impl Writer {
    /// Serves the queue until every sender has been dropped and the queue is empty.
    pub fn run(mut self, queue: &mpsc::Receiver<WriterJob>) {
        let mut shrink_at = Instant::now() + SHRINK_EVERY;
        loop {
            match queue.recv_timeout(shrink_at.saturating_duration_since(Instant::now())) {
                Ok(first) => self.serve([first].into_iter().chain(queue.try_iter().take(MAX_BATCH - 1)).collect()),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
            if Instant::now() >= shrink_at {
                self.fold_if_older_than(MAX_JOURNAL_AGE);
                let pause = self.shrink();
                shrink_at = Instant::now() + pause;
            }
        }
        self.fold_if_older_than(Duration::ZERO);
        let deadline = Instant::now() + SHUTDOWN_SHRINK_TIMEOUT;
        while matches!(self.ledger.shrink(), Ok(true)) && Instant::now() < deadline {}
    }

    /// Does one step of returning free space to the file system, and returns how long to wait before the next step.
    fn shrink(&mut self) -> Duration {
        match self.ledger.shrink() {
            Ok(true) => SHRINK_PAUSE,
            Ok(false) => SHRINK_EVERY,
            Err(error) => {
                tracing::warn!("could not shrink the store's file, and will try again later: {error}");
                SHRINK_RETRY
            }
        }
    }

    /// Commits the jobs and sends their replies. The jobs form one batch, unless their actions are too large for that.
    pub fn serve(&mut self, mut jobs: Vec<WriterJob>) {
        while !jobs.is_empty() {
            self.serve_batch(&mut jobs, CommitTarget::Journal);
        }
        // The fold comes after the replies, so that no caller of this batch waits for it.
        let tail = self.state.memory.tail();
        let is_full = tail.commits >= self.max_journal_commits || tail.bytes >= MAX_JOURNAL_BYTES;
        drop(tail);
        if is_full {
            self.fold_if_older_than(Duration::ZERO);
        }
    }

    /// Folds the journal if it has held a commit for this long. Nothing is lost if that fails, or is not tried.
    fn fold_if_older_than(&mut self, age: Duration) {
        if self.state.memory.tail().is_older_than(age) && !self.state.is_failing.load(Ordering::Relaxed) {
            self.serve_batch(&mut Vec::new(), CommitTarget::Tables);
        }
    }

    /// Commits one batch from the front of `jobs`, sends its replies, and removes the answered jobs. If the commit
    /// fails, every job is answered with the error.
    fn serve_batch(&mut self, jobs: &mut Vec<WriterJob>, target: CommitTarget) {
        let decided_at = DecisionTime::now();
        self.state.liveness.begin_batch(Instant::now());
        let committed = self.decide_and_commit(jobs, target);
        self.state.liveness.end_batch();
        match committed {
            Ok(pending) => {
                jobs.drain(..pending.len()).zip(pending).for_each(|(job, pending)| send_reply(job, pending, decided_at))
            }
            // The commit may have happened despite the error. No permit is released, and any lease that the batch took
            // is left to expire.
            Err(error) => {
                self.ledger.abort();
                if !self.state.is_failing.swap(true, Ordering::Relaxed) {
                    tracing::error!("{error}; calls are refused until a commit succeeds");
                }
                let cause = error.to_string();
                jobs.drain(..).for_each(|job| drop(job.reply.send(Err(StoreError::Commit(cause.clone())))));
            }
        }
    }

    /// Decides and commits one batch, and returns the replies of the jobs that fitted in it, in order.
    fn decide_and_commit(
        &mut self,
        jobs: &mut [WriterJob],
        target: CommitTarget,
    ) -> Result<Vec<PendingReply>, StoreError> {
        let (keys, state) = (self.keys.clone(), self.state.clone());
        let (keys, memory) = (&*keys, &state.memory);
        let (transaction, tip) = Transaction::begin(&mut *self.ledger, keys, memory)?;
        self.state.liveness.note_answer(Instant::now());
        let (head, events) = tip.continue_chain(keys)?;
        if self.is_remote {
            self.loss_watch.check(&*self.ledger, &transaction)?;
            self.loss_watch.note_head(head.seq - events.len() as u64, tip.line);
        }
        // After a small step back of the clock, stored times stay at the latest time seen, so that they never decrease.
        // After a large step they follow the clock, and the step is recorded as an event.
        let latest = head.at.max(self.ledger.latest_time_seen());
        let is_set_back = clock::is_large_step_back(latest, tip.now);
        let now = if is_set_back { tip.now } else { tip.now.max(latest) };

        let mut rows = PrefetchedRows::new(&*self.ledger);
        if self.is_remote {
            rows.prefetch(jobs.iter().flat_map(|job| &job.command), memory, keys)?;
        }
        let stored = || CachedRecords { memory, tables: UnsealedRecords { rows: &rows, keys } };
        if self.has_other_servers {
            self.policy = published_policy(&self.policy, &stored())?;
        }
        let changes = RecordChanges { events: events.into_iter().map(Arc::new).collect(), ..RecordChanges::default() };
        let mut batch = Batch::new(changes, head, self.policy.clone(), now);

        // The writer puts its own commands first: one that records a step of the clock or a long gap between events,
        // and one that publishes the policy again after a doubtful commit.
        let clock_command = if is_set_back {
            Some(Command::ClockSetBack { last_event_at: head.at, from: latest })
        } else {
            (head.at.plus_seconds(LARGE_STEP_BACK_SECONDS) < now).then_some(Command::NoteClockGap(head.at))
        };
        let kept = self
            .may_have_published
            .then(|| Command::PublishPolicy { policy: self.policy.clone(), cause: PublishCause::AfterFailedCommit });
        for command in clock_command.into_iter().chain(kept) {
            drop(batch.add(command, stored(), keys)??);
        }
        let mut pending = Vec::new();
        for job in jobs {
            pending.push(match job.command.take() {
                Some(command) => batch.add(command, stored(), keys)?,
                None => Ok((Ok(Reply::Done), None)),
            });
            if batch.is_full() {
                break;
            }
        }
        if batch.head.seq / CHECKPOINT_EVERY > head.seq / CHECKPOINT_EVERY {
            batch.add_checkpoint(keys)?;
        }
        self.commit(transaction, batch, target)?;
        if is_set_back {
            clock::accept_step_back();
            tracing::warn!("the clock has been set back from {latest}; approvals, overrides and sessions have ended");
        }
        Ok(pending)
    }

    /// Commits a decided batch, and then counts it and wakes the callers that wait for its actions.
    fn commit(&mut self, transaction: Transaction<'_>, batch: Batch, target: CommitTarget) -> Result<(), StoreError> {
        let Batch { changes, head, policy, decided_events, is_routine, .. } = batch;
        let state = &*self.state;
        // An empty batch needs no commit, except to fold the journal or to test whether a failing store has recovered.
        let is_failing = state.is_failing.load(Ordering::Relaxed);
        let is_own_commit = !changes.is_empty() || is_failing;
        if !is_own_commit && (transaction.unchanged_tail()?.commits == 0 || target == CommitTarget::Journal) {
            self.ledger.abort();
            return Ok(());
        }
        let fits_journal = is_routine && self.max_journal_commits > 0 && changes.bytes() <= MAX_JOURNALED_BATCH_BYTES;
        // Only a fold shows that the store has recovered, because a halt, for one, cannot be committed without it.
        let target = if fits_journal && !is_failing { target } else { CommitTarget::Tables };
        let (actions, last_event) = (changes.actions.clone(), changes.events.last().cloned());
        // When other servers share the store, the next batch reloads the policy from it, so a doubtful commit needs no
        // correction.
        self.may_have_published |= !self.has_other_servers && !Arc::ptr_eq(&policy, &self.policy);
        transaction.commit(&mut *self.ledger, changes, target, head.seq)?;

        self.policy = policy;
        self.may_have_published = false;
        if self.is_remote {
            self.loss_watch.note_commit(last_event);
        }
        state.commits.fetch_add(is_own_commit.into(), Ordering::Relaxed);
        let mut counts = state.counts.lock().unwrap_or_else(PoisonError::into_inner);
        count_batch(&mut counts, &self.policy, &decided_events, &actions);
        drop(counts);
        if state.is_failing.swap(false, Ordering::Relaxed) {
            tracing::info!("the store is working again");
        }
        state.watchers.wake(actions.into_keys());
        Ok(())
    }
}

/// Returns the policy that is in force: `known`, unless a different policy has been published since.
pub(crate) fn published_policy(known: &Arc<Policy>, records: &dyn Records) -> Result<Arc<Policy>, StoreError> {
    let Some(latest) = record_key::published_policy().load(records)?.filter(|latest| latest.digest != known.digest())
    else {
        return Ok(known.clone());
    };
    let unusable = |why: String| StoreError::Database(format!("the policy in force cannot be used here: {why}"));
    let source = record_key::policy_source(latest.generation)
        .load(records)?
        .ok_or_else(|| unusable("it is missing".to_owned()))?;
    known.with_source(source).map(Arc::new).map_err(|invalid| unusable(invalid.to_string()))
}

/// Sends a committed job its reply. This is the only place where a [`Permit`] is created.
fn send_reply(job: WriterJob, pending: PendingReply, decided_at: DecisionTime) {
    let committed = pending.map(|(reply, dispatch)| Committed {
        reply,
        permit: dispatch.map(|dispatch| Permit::new(dispatch, decided_at)),
    });
    // If the caller has gone, the permit is dropped unused. The call is never sent, and its lease expires.
    drop(job.reply.send(committed));
}
