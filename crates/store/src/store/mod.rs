//! The [`Store`], through which the gate submits commands to the writer and reads records.

pub(crate) mod lists;
mod lookups;
mod readers;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use secrecy::SecretBox;
use tokio::sync::{Semaphore, oneshot};
use trainstop_core::{ActionId, Command, Policy, RunId, Timestamp};

use self::lookups::CatchUpAttempt;
use self::readers::ReaderPool;
use crate::backend::Ledger;
use crate::clock;
use crate::error::StoreError;
use crate::journal::events::{EVENTS_PER_QUERY, events_after};
use crate::journal::reader::StoreReader;
use crate::keys::{DerivedKeys, RootKey};
use crate::location::{Location, folder};
use crate::postgres::Postgres;
use crate::sqlite::{CommitSignal, OpenFiles, ServerLedger};
use crate::statuses::is_approval_outdated;
use crate::writer::counts::CommittedCounts;
use crate::writer::job::{Committed, Slot, WriterJob};
use crate::writer::transaction::LossWatch;
use crate::writer::watch::ActionWatch;
use crate::writer::{self, MAX_JOURNAL_COMMITS, Writer, WriterState};

/// The maximum number of calls that may be queued or in flight at once. Other commands have a separate limit of the
/// same size.
const MAX_SLOTS: usize = 4096;
/// The maximum number of actions in one page of a list.
const PAGE_ACTIONS: usize = 100;
/// The size of arguments above which a proposal counts as large. Sealing and writing that much takes the writer as long
/// as a whole batch of ordinary calls.
const LARGE_ARGUMENT_BYTES: usize = 256 << 10;

/// An open store: a writer thread that commits commands, and a pool of connections for reading. Dropping the store
/// waits until the queued commands are committed.
pub struct Store {
    is_shared: bool,
    keys: Arc<DerivedKeys>,
    state: Arc<WriterState>,
    call_slots: Arc<Semaphore>,
    other_slots: Arc<Semaphore>,
    /// A lock that lets only one large proposal be queued at a time, so that other commands never wait behind several.
    large_proposal_lock: Arc<Semaphore>,
    readers: ReaderPool,
    latest_catch_up: tokio::sync::Mutex<Option<CatchUpAttempt>>,
    writer: Option<(mpsc::Sender<WriterJob>, JoinHandle<()>)>,
    /// The SQLite files, which are checked for having been replaced. Only the server of a state folder has this value,
    /// the signal and the folder's lock.
    files: Option<Arc<OpenFiles>>,
    signal: Option<CommitSignal>,
    _lock: Option<File>,
}

/// The role in which a process opens a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreAccess {
    /// The process serves calls. A state folder allows one server, and a PostgreSQL database allows any number.
    Server,
    /// The process is a command-line tool that may run while a server does. It dispatches no calls.
    Maintenance,
}

impl Store {
    /// Opens the store, and creates it if it does not exist. If `key` is `None`, the state folder's key file is used.
    pub fn open(
        location: &Location,
        key: Option<&RootKey>,
        access: StoreAccess,
        policy: Arc<Policy>,
    ) -> Result<Self, StoreError> {
        Self::open_with(location, key, access, policy, |ledger| ledger)
    }

    /// Works like [`Store::open`], but passes the ledger through `wrap`, which lets tests inject faults.
    pub(crate) fn open_with(
        location: &Location,
        key: Option<&RootKey>,
        access: StoreAccess,
        policy: Arc<Policy>,
        wrap: impl FnOnce(Box<dyn Ledger>) -> Box<dyn Ledger>,
    ) -> Result<Self, StoreError> {
        let state = Arc::<WriterState>::default();
        let is_server = access == StoreAccess::Server;
        let is_shared = location.is_shared();
        let (mut files, mut signal) = (None, None);
        let (lock, ledger, keys): (_, Box<dyn Ledger>, _) = match location {
            Location::Folder(path) => {
                folder::create_private_folder(path)?;
                let lock = is_server.then(|| folder::lock(path)).transpose()?;
                let migration_lock = if is_server { None } else { folder::lock_if_outdated(path)? };
                let (mut sqlite, keys) = folder::open(path, key)?;
                drop(migration_lock);
                if !is_server && sqlite.is_migrated()? {
                    return Err(StoreError::Unsupported("this store has been migrated to PostgreSQL; give --database"));
                }
                if is_server {
                    let served = ServerLedger::new(sqlite)?;
                    (files, signal) = (Some(served.files()), Some(folder::commit_signal(path)));
                    (lock, Box::new(served), keys)
                } else {
                    sqlite.signal = Some(folder::commit_signal(path));
                    (lock, Box::new(sqlite), keys)
                }
            }
            Location::Database(database) => {
                let (postgres, keys) = Postgres::open_writer(database, key.ok_or(StoreError::KeyNeeded)?)?;
                if is_server {
                    database.listen(&state)?;
                }
                (None, Box::new(postgres), keys)
            }
        };
        state.memory.catch_up(&*ledger, &keys)?;
        let (keys, readers) = (Arc::new(keys), ReaderPool::new(location.clone())?);
        let (queue, jobs) = mpsc::channel();
        let writer = Writer {
            ledger: wrap(ledger),
            keys: keys.clone(),
            policy,
            state: state.clone(),
            is_remote: is_shared,
            has_other_servers: is_shared && is_server,
            may_have_published: false,
            max_journal_commits: if is_server { MAX_JOURNAL_COMMITS } else { 0 },
            loss_watch: LossWatch::default(),
        };
        let thread = std::thread::Builder::new().name("writer".to_owned()).spawn(move || writer.run(&jobs));
        Ok(Self {
            is_shared,
            keys,
            state,
            call_slots: Arc::new(Semaphore::new(MAX_SLOTS)),
            other_slots: Arc::new(Semaphore::new(MAX_SLOTS)),
            large_proposal_lock: Arc::new(Semaphore::new(1)),
            readers,
            latest_catch_up: None.into(),
            writer: Some((queue, thread.map_err(|_| StoreError::Stopped)?)),
            files,
            signal,
            _lock: lock,
        })
    }

    /// Returns whether other nodes may be serving the same store.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Returns whether this node is the leader, which sends notices and looks for payloads to erase. Safety does not
    /// depend on there being exactly one leader.
    pub fn is_leader(&self) -> bool {
        let until = *self.state.leader_until.lock().unwrap_or_else(PoisonError::into_inner);
        !self.is_shared || until.is_some_and(|until| Instant::now() < until)
    }

    /// Records whether this node failed to load the policy that the shared store holds. Returns the previous value.
    pub fn set_policy_outdated(&self, is_behind: bool) -> bool {
        self.state.is_policy_outdated.swap(is_behind, Ordering::Relaxed)
    }

    pub fn is_policy_outdated(&self) -> bool {
        self.state.is_policy_outdated.load(Ordering::Relaxed)
    }

    /// Returns the policy that is in force: `known`, unless a different policy has been published since.
    pub fn published_policy(&self, known: &Arc<Policy>) -> Result<Arc<Policy>, StoreError> {
        self.read(|records| writer::published_policy(known, records))
    }

    /// Reserves a place in the queue for a call and its outcome. This fails while commits are failing, so that no call
    /// runs without being recorded, even a read.
    pub fn call_slot(&self) -> Result<Slot, StoreError> {
        if self.is_failing() {
            return Err(StoreError::Failing);
        }
        Slot::take(&self.call_slots)
    }

    /// Reserves a place in the queue for a command that dispatches nothing. These places are separate from those of
    /// calls, so slow tools can never keep a person from rejecting or stopping an action.
    pub fn slot(&self) -> Result<Slot, StoreError> {
        Slot::take(&self.other_slots)
    }

    /// Queues the command immediately. The command is decided and committed even if the returned future is dropped.
    ///
    /// A large proposal is the exception: it is queued only while the future is awaited, after any earlier large
    /// proposal.
    pub fn submit(&self, slot: &Slot, command: Command) -> impl Future<Output = Result<Committed, StoreError>> + use<> {
        // A command is over a kilobyte, and the callers' futures are moved many times, so none of them holds one inline.
        match self.replace_outdated_resume(command) {
            Ok(Command::Propose(checked)) if checked.call().arguments.as_str().len() > LARGE_ARGUMENT_BYTES => {
                Either::Left(self.enqueue_large_proposal(slot, Command::Propose(checked)).boxed())
            }
            Ok(command) => Either::Right(enqueue(self.queue(), slot, Some(command))),
            Err(error) => Either::Left(ready(Err(error)).boxed()),
        }
    }

    /// Waits until every queued command has been committed. If commits are failing, this also attempts a commit, to
    /// find out whether the store has recovered.
    pub async fn flush(&self) -> Result<(), StoreError> {
        enqueue(self.queue(), &self.slot()?, None).await.map(drop)
    }

    /// Records an event if this machine's clock has been set back by a large step. A shared store uses the database's
    /// clock, so it records no event for this machine's.
    pub async fn record_clock_step_back(&self) -> Result<(), StoreError> {
        if clock::is_large_step_back(clock::now(), clock::system_time()) {
            self.flush().await?;
            clock::accept_step_back();
        }
        Ok(())
    }

    /// Returns whether the store cannot commit: the last commit failed, the writer has stopped, or the files were
    /// replaced.
    pub fn is_failing(&self) -> bool {
        self.state.is_failing.load(Ordering::Relaxed)
            || self.writer.as_ref().is_none_or(|(_, thread)| thread.is_finished())
            || self.files.as_ref().is_some_and(|files| files.check().is_err())
    }

    /// Returns whether the database has stopped answering, or the writer is stuck, though no commit has failed yet. This
    /// neither waits nor asks the database.
    pub fn is_stalled(&self) -> bool {
        let (liveness, now) = (&self.state.liveness, Instant::now());
        liveness.is_batch_stuck(now) || self.is_shared && liveness.is_silent(now)
    }

    /// Returns what this process has committed since it opened the store, by tool.
    pub fn committed_counts(&self) -> BTreeMap<String, CommittedCounts> {
        self.state.counts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the number of commits that this process has made.
    pub fn commit_count(&self) -> u64 {
        self.state.commits.load(Ordering::Relaxed)
    }

    /// Subscribes to changes of one action.
    pub fn watch(&self, id: ActionId) -> ActionWatch {
        self.state.watchers.watch(id, self.is_shared)
    }

    /// Encrypts a value that a browser will hold and send back, and must not be able to read or change.
    pub fn seal(&self, purpose: &str, plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        self.keys.seal(format!("carried {purpose}").as_bytes(), plain.to_vec())
    }

    /// Decrypts a value from [`Store::seal`]. Returns `None` if the value was altered or was sealed for another
    /// purpose.
    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        self.keys.unseal(format!("carried {purpose}").as_bytes(), sealed.to_vec()).ok()
    }

    /// Returns one page of the actions whose deadline is at or before `now`, earliest first, starting after `after`.
    pub fn due(
        &self,
        now: Timestamp,
        after: Option<(Timestamp, ActionId)>,
    ) -> Result<Vec<(Timestamp, ActionId)>, StoreError> {
        let due = self.read(|records| records.due(now, after, PAGE_ACTIONS))?;
        // The sweeper asks this twice a second, so an idle node hears from its database even if its listener is down.
        self.state.liveness.note_answer(Instant::now());
        Ok(due)
    }

    /// Returns one page of the audit chain's lines, starting after the event numbered `seq`.
    pub fn events_after(&self, seq: u64) -> Result<Vec<String>, StoreError> {
        Ok(self
            .readers
            .with_connection(|rows| events_after(rows, seq, EVENTS_PER_QUERY))?
            .into_iter()
            .map(|(_, line)| line)
            .collect())
    }

    /// Returns the secret from which the key that signs grants is made.
    pub fn grant_seed(&self) -> &SecretBox<[u8; 32]> {
        &self.keys.grants
    }

    /// Returns the signature for a run's token. `serial` distinguishes the successive tokens of one run.
    pub fn sign_run(&self, run: &RunId, serial: u64) -> Vec<u8> {
        self.keys.sign_run(run_token_text(run, serial).as_bytes())
    }

    pub fn is_run_signature(&self, run: &RunId, serial: u64, signature: &[u8]) -> bool {
        self.keys.verify_run(run_token_text(run, serial).as_bytes(), signature)
    }

    /// Returns the command unchanged, unless it would resume an approval that the audit chain shows to be used or
    /// ended. In that case it returns a command that makes the action `unknown`, as happens after a backup is restored.
    fn replace_outdated_resume(&self, command: Command) -> Result<Command, StoreError> {
        if let Command::Resume(resumption, _) = &command
            && let Some(id) = resumption.approved_action()
            && self.read(|records| is_approval_outdated(records, id))?
        {
            tracing::error!(
                "the row of {id} is older than its events, so it is not sent; run `trainstop audit verify`"
            );
            return Ok(Command::MarkInDoubt(id));
        }
        Ok(command)
    }

    /// Queues a large proposal, once the previous large proposal has been committed.
    fn enqueue_large_proposal(
        &self,
        slot: &Slot,
        command: Command,
    ) -> impl Future<Output = Result<Committed, StoreError>> + use<> {
        let (turns, queue, slot) = (self.large_proposal_lock.clone(), self.queue().cloned(), slot.clone());
        async move {
            let _turn = turns.acquire().await.map_err(|_| StoreError::Stopped)?;
            enqueue(queue.as_ref(), &slot, Some(command)).await
        }
    }

    fn queue(&self) -> Option<&mpsc::Sender<WriterJob>> {
        self.writer.as_ref().map(|(queue, _)| queue)
    }

    fn read<T>(&self, query: impl FnOnce(&StoreReader<'_>) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.readers.with_connection(|rows| query(&StoreReader::caught_up(rows, &self.keys, &self.state.memory)?))
    }
}

fn enqueue(
    queue: Option<&mpsc::Sender<WriterJob>>,
    slot: &Slot,
    command: Option<Command>,
) -> impl Future<Output = Result<Committed, StoreError>> + use<> {
    let (reply, answer) = oneshot::channel();
    if let Some(queue) = queue {
        // If the writer has stopped, the job is dropped, and the future below returns `StoreError::Stopped`.
        drop(queue.send(WriterJob { command, _slot: slot.clone(), reply }));
    }
    answer.map(|answer| answer.unwrap_or(Err(StoreError::Stopped)))
}

impl Drop for Store {
    fn drop(&mut self) {
        // The readers close first. SQLite merges its write-ahead log into the database when the last connection closes,
        // and only the writer's connection is able to do that.
        self.readers.close();
        if let Some((queue, thread)) = self.writer.take() {
            drop(queue);
            drop(thread.join());
        }
    }
}

/// Returns the text that a run's token signs. A run's id never contains a line break, so each pair of a run and a
/// serial number gives a different text.
fn run_token_text(run: &RunId, serial: u64) -> String {
    if serial == 0 { run.to_string() } else { format!("{run}\n{serial}") }
}
