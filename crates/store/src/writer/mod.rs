//! The writer: the one thread in a process that changes the store.
//!
//! It takes the commands that are waiting, runs the core's `decide` on each in order, and commits all the results in
//! one transaction. Replies and permits are released only after that commit.

pub(crate) mod cache;
pub(crate) mod counts;
pub(crate) mod job;
mod liveness;
mod overlay;
pub(crate) mod permit;
mod prefetch;
pub(crate) mod watch;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use trainstop_core::decide::{Dispatch, PublishCause};
use trainstop_core::state::epoch::LARGE_STEP_BACK_SECONDS;
use trainstop_core::state::record_key;
use trainstop_core::{Action, Command, Policy, Problem, Records, Reply, Timestamp, decide};

use self::cache::{CachedView, RecordCache};
use self::counts::{CommittedCounts, count_batch};
use self::job::{Committed, WriterJob};
use self::liveness::Liveness;
use self::overlay::BatchOverlay;
use self::permit::{DecisionTime, Permit};
use self::prefetch::PrefetchedRows;
use self::watch::ActionWatchers;
use crate::backend::rows::{UnsealedRecords, seal_action, seal_entry};
use crate::backend::{Batch, Ledger};
use crate::chain::ChainHead;
use crate::clock;
use crate::error::StoreError;
use crate::keys::DerivedKeys;

/// The maximum number of commands in one batch.
const MAX_BATCH: usize = 128;
/// The total size of actions at which a batch ends early. A batch holds each action in memory twice, in plain and in
/// sealed form.
const MAX_BATCH_BYTES: usize = 8 << 20;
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
    /// The number of commits that this process has made.
    pub commits: AtomicU64,
    /// What this process has committed, by tool.
    pub counts: Mutex<BTreeMap<String, CommittedCounts>>,
    pub liveness: Liveness,
    pub watchers: Arc<ActionWatchers>,
    pub cache: RecordCache,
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
}

/// The reply to one command and the call that it dispatches, if any. Both are held back until the batch is committed.
type PendingReply = Result<(Result<Reply, Problem>, Option<Dispatch>), StoreError>;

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
                let pause = self.shrink();
                shrink_at = Instant::now() + pause;
            }
        }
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
            self.serve_batch(&mut jobs);
        }
    }

    /// Commits one batch from the front of `jobs`, sends its replies, and removes the answered jobs. If the commit
    /// fails, every job is answered with the error.
    fn serve_batch(&mut self, jobs: &mut Vec<WriterJob>) {
        let decided_at = DecisionTime::now();
        self.state.liveness.begin_batch(Instant::now());
        let committed = self.decide_and_commit(jobs);
        self.state.liveness.end_batch();
        match committed {
            Ok(pending) => {
                jobs.drain(..pending.len()).zip(pending).for_each(|(job, pending)| send_reply(job, pending, decided_at))
            }
            // The commit may have happened despite the error. No permit is released, and any lease that the batch took
            // is left to expire.
            Err(error) => {
                self.ledger.abort();
                self.state.cache.clear_unless_current(None);
                if !self.state.is_failing.swap(true, Ordering::Relaxed) {
                    tracing::error!("{error}; calls are refused until a commit succeeds");
                }
                let cause = error.to_string();
                jobs.drain(..).for_each(|job| drop(job.reply.send(Err(StoreError::Commit(cause.clone())))));
            }
        }
    }

    /// Decides and commits one batch, and returns the replies of the jobs that fitted in it, in order.
    fn decide_and_commit(&mut self, jobs: &mut [WriterJob]) -> Result<Vec<PendingReply>, StoreError> {
        let tip = self.ledger.begin()?;
        self.state.liveness.note_answer(Instant::now());
        let (mut head, events) = tip.continue_chain(&self.keys)?;
        let seq_before_batch = head.seq;
        // After a small step back of the clock, stored times stay at the latest time seen, so that they never decrease.
        // After a large step they follow the clock, and the step is recorded as an event.
        let latest = head.at.max(self.ledger.latest_time_seen());
        let is_set_back = clock::is_large_step_back(latest, tip.now);
        let now = if is_set_back { tip.now } else { tip.now.max(latest) };
        let cache = &self.state.cache;
        cache.clear_unless_current(Some(tip.commits));
        let mut rows = PrefetchedRows::new(&*self.ledger);
        if self.is_remote {
            // A dry run of the commands shows which rows they need, so that those can be fetched together.
            rows.prefetch(Vec::from_iter(jobs.iter().flat_map(|job| &job.command)), |rows, command| {
                let records =
                    CachedView { cache, stored: UnsealedRecords { rows, keys: &self.keys }, fills_cache: false };
                drop((
                    record_key::published_policy().load(&records),
                    decide(Command::clone(command), &records, &self.policy, now),
                ));
            })?;
        }
        let mut overlay = BatchOverlay::new(CachedView {
            cache,
            stored: UnsealedRecords { rows: &rows, keys: &self.keys },
            fills_cache: true,
        });
        if self.has_other_servers {
            self.policy = published_policy(&self.policy, &overlay)?;
        }
        let mut policy = self.policy.clone();
        let mut batch = Batch { events, ..Batch::default() };
        let (mut pending, mut decided_events) = (Vec::new(), Vec::new());
        // The writer puts its own commands first: one that records a step of the clock or a long gap between events,
        // and one that publishes the policy again after a doubtful commit.
        let clock_command = if is_set_back {
            Some(Command::ClockSetBack { last_event_at: head.at, from: latest })
        } else {
            (head.at.plus_seconds(LARGE_STEP_BACK_SECONDS) < now).then_some(Command::NoteClockGap(head.at))
        };
        let kept = self
            .may_have_published
            .then(|| Command::PublishPolicy { policy: policy.clone(), cause: PublishCause::AfterFailedCommit });
        let own_commands = Vec::from_iter(clock_command.into_iter().chain(kept).map(Some));
        let own_count = own_commands.len();
        let mut bytes = 0;
        for command in own_commands.into_iter().chain(jobs.iter_mut().map(|job| job.command.take())) {
            let Some(command) = command else {
                pending.push(Ok((Ok(Reply::Done), None)));
                continue;
            };
            if let Command::Checkpoint = command {
                pending.push(Ok((Ok(Reply::Checkpoint(self.append_checkpoint(&mut head, &mut batch, now)?)), None)));
                continue;
            }
            let decision = match decide(command, &overlay, &policy, now) {
                Ok(decision) => decision,
                Err(error) => {
                    pending.push(Err(error.into()));
                    continue;
                }
            };
            bytes += decision.actions.iter().map(Action::payload_bytes).sum::<usize>();
            if let Ok(Reply::Action(answer)) = &decision.reply {
                bytes += answer.action.payload_bytes();
            }
            overlay.actions.extend(decision.actions.into_iter().map(|action| (action.id(), action)));
            overlay.entries.extend(decision.entries);
            for event in &decision.events {
                let line = head.append(event, now)?;
                batch.events.push((head.seq, line));
            }
            decided_events.extend(decision.events);
            policy = decision.policy.unwrap_or(policy);
            pending.push(Ok((decision.reply, decision.dispatch)));
            if bytes > MAX_BATCH_BYTES {
                break;
            }
        }
        pending.drain(..own_count).try_for_each(|own| own.map(drop))?;

        if head.seq / CHECKPOINT_EVERY > seq_before_batch / CHECKPOINT_EVERY {
            self.append_checkpoint(&mut head, &mut batch, now)?;
        }
        batch.head_seal = batch.events.last().map(|(_, line)| self.keys.seal_head(line));
        let BatchOverlay { actions, entries, .. } = overlay;
        batch.actions =
            actions.into_values().map(|action| seal_action(&self.keys, action)).collect::<Result<_, _>>()?;
        batch.entries =
            entries.iter().map(|(key, value)| seal_entry(&self.keys, key, value.as_ref())).collect::<Result<_, _>>()?;
        // An empty batch needs no commit, except as a test of whether a failing store has recovered.
        let is_failing = self.state.is_failing.load(Ordering::Relaxed);
        if batch.actions.is_empty() && batch.entries.is_empty() && batch.events.is_empty() && !is_failing {
            self.ledger.abort();
            return Ok(pending);
        }
        // When other servers share the store, the next batch reloads the policy from it, so a doubtful commit needs no
        // correction.
        self.may_have_published |= !self.has_other_servers && !Arc::ptr_eq(&policy, &self.policy);
        self.ledger.commit(&batch)?;

        self.policy = policy;
        self.may_have_published = false;
        if is_set_back {
            clock::accept_step_back();
            tracing::warn!("the clock has been set back from {latest}; approvals, overrides and sessions have ended");
        }
        self.state.commits.fetch_add(1, Ordering::Relaxed);
        let mut counts = self.state.counts.lock().unwrap_or_else(PoisonError::into_inner);
        count_batch(&mut counts, &self.policy, &decided_events, &batch.actions);
        drop(counts);
        if self.state.is_failing.swap(false, Ordering::Relaxed) {
            tracing::info!("the store is working again");
        }
        let changed = Vec::from_iter(batch.actions.iter().map(|row| row.action.id()));
        cache.apply_commit(batch.actions, entries);
        self.state.watchers.wake(changed.into_iter());
        Ok(pending)
    }

    /// Appends a signed checkpoint to the batch, and returns the checkpoint's line.
    fn append_checkpoint(&self, head: &mut ChainHead, batch: &mut Batch, now: Timestamp) -> Result<String, StoreError> {
        let line = head.append(&self.keys.checkpoints.checkpoint(head, None), now)?;
        batch.events.push((head.seq, line.clone()));
        Ok(line)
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
