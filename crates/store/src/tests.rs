//! Tests of the store on a real SQLite database, behind a ledger that can be made to fail or to stall.

mod journal;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tempfile::TempDir;
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::decide::PublishCause;
use trainstop_core::policy::{LockFile, PolicySource};
use trainstop_core::{ActionId, ActionSeed, Command, Policy, Proposal, Reply, Run, Status};

use crate::backend::events::EventRow;
use crate::backend::{JournalMark, JournalRow, Ledger, LedgerCommit, RowSource, Scan};
use crate::chain::{ChainHead, StoredHead};
use crate::clock::now;
use crate::error::StoreError;
use crate::keys::RootKey;
use crate::location::Location;
use crate::store::{Store, StoreAccess};
use crate::writer::job::Committed;

/// What goes wrong in the next commit.
enum CommitFault {
    /// The commit reports an error and does not happen.
    Before,
    /// The commit happens, but still reports an error.
    After,
    /// The commit signals on the sender that it has begun, and then waits for a message on the receiver.
    Stall(Sender<()>, Receiver<()>),
}

/// A ledger that injects `fault`, if one is set, into its next commit.
struct FaultyLedger {
    inner: Box<dyn Ledger>,
    fault: Arc<Mutex<Option<CommitFault>>>,
}

impl RowSource for FaultyLedger {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        self.inner.action(id)
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.inner.entry(key)
    }

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        self.inner.journal_from(known)
    }

    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError> {
        self.inner.event_rows(seq, count)
    }
}

impl Ledger for FaultyLedger {
    fn begin(&mut self, known: Option<JournalMark>) -> Result<(StoredHead, Vec<JournalRow>), StoreError> {
        self.inner.begin(known)
    }

    fn commit(&mut self, batch: &LedgerCommit) -> Result<(), StoreError> {
        let (fault, failed) = (self.fault.lock().unwrap().take(), Err(StoreError::Database("disk full".into())));
        match fault {
            Some(CommitFault::Before) => failed,
            Some(CommitFault::After) => self.inner.commit(batch).and(failed),
            Some(CommitFault::Stall(begun, go)) => {
                begun.send(()).unwrap();
                go.recv().unwrap();
                self.inner.commit(batch)
            }
            None => self.inner.commit(batch),
        }
    }

    fn latest_time_seen(&self) -> trainstop_core::Timestamp {
        self.inner.latest_time_seen()
    }

    fn abort(&mut self) {
        self.inner.abort();
    }
}

struct StoreFixture {
    store: Store,
    fault: Arc<Mutex<Option<CommitFault>>>,
    folder: TempDir,
}

fn policy() -> Arc<Policy> {
    let text = "{ version: 1, agents: { bot: { tools: ['*'] } }, upstreams: { u: { mcp: { command: [x] } } },
        tools: { pay: { risk: external, approval: { required: false } } } }";
    let mut lock = LockFile::default();
    lock.set("u", "pay", json!({ "inputSchema": { "properties": { "note": {} } } }));
    Policy::compile(PolicySource::new("", text), Arc::new(trainstop_core::values::destination::EmptyMachine))
        .unwrap()
        .with_lock(&lock)
        .unwrap()
        .into()
}

fn id(number: u32) -> ActionId {
    ActionId::from_bytes(u128::from(number).to_be_bytes())
}

fn pay(number: u32, action_id: &str) -> Command {
    pay_with(number, action_id, "private")
}

fn pay_with(number: u32, action_id: &str, note: &str) -> Command {
    let policy = policy();
    let proposal =
        Proposal::new("pay".into(), json!({ "note": note }).as_object().unwrap().clone(), Some(action_id.into()))
            .unwrap();
    let offered = UpstreamDefinition::Listed(policy.tool("pay").unwrap().pin.as_ref().unwrap().digest);
    Command::Propose(
        bind_proposal(&policy, &Run::standing("bot").into(), &proposal, ActionSeed { id: id(number), salt: [0; 16] })
            .unwrap()
            .run_stateless_checks(&policy, offered),
    )
}

impl StoreFixture {
    fn new() -> Self {
        let (folder, fault) = (TempDir::new().unwrap(), Arc::<Mutex<_>>::default());
        let store =
            Store::open_with(&Location::Folder(folder.path().into()), None, StoreAccess::Server, policy(), |ledger| {
                Box::new(FaultyLedger { inner: ledger, fault: fault.clone() })
            });
        Self { store: store.unwrap(), fault, folder }
    }

    fn submit(&self, command: Command) -> impl Future<Output = Result<Committed, StoreError>> + use<> {
        self.store.submit(&self.store.slot().unwrap(), command)
    }

    fn sql(&self, sql: &str) {
        rusqlite::Connection::open(self.folder.path().join("trainstop.db")).unwrap().execute_batch(sql).unwrap();
    }

    /// Writes the journal to the tables from another process's side, which also makes the server forget what it has cached.
    async fn fold(&self) {
        let location = Location::Folder(self.folder.path().into());
        let other = Store::open(&location, None, StoreAccess::Maintenance, policy()).unwrap();
        drop(other.submit(&other.slot().unwrap(), Command::Checkpoint).await.unwrap());
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        Location::Folder(self.folder.path().into())
            .export_events(&mut |line| {
                lines.push(String::from_utf8(line.to_vec()).unwrap());
                true
            })
            .unwrap();
        lines
    }
}

fn verify(lines: &[String]) -> Result<ChainHead, u64> {
    let mut head = ChainHead::default();
    lines
        .iter()
        .try_for_each(|line| head.verify_next(line.as_bytes()).map(drop))
        .map(|()| head)
        .map_err(|broken| broken.seq)
}

#[tokio::test]
async fn commands_that_wait_together_share_a_commit_and_see_each_other() {
    let fixture = StoreFixture::new();
    let ((begun, has_begun), (go, goes)) = (channel(), channel());
    *fixture.fault.lock().unwrap() = Some(CommitFault::Stall(begun, goes));
    let first = fixture.submit(pay(0, "first"));
    has_begun.recv().unwrap();
    let duplicates = Vec::from_iter((1..=50).map(|number| fixture.submit(pay(number, "same"))));
    assert!(fixture.store.action(id(0)).unwrap().is_none());
    go.send(()).unwrap();

    assert!(first.await.unwrap().permit.is_some());
    let mut permits = 0;
    for duplicate in duplicates {
        permits += usize::from(duplicate.await.unwrap().permit.is_some());
    }
    assert_eq!((permits, fixture.store.commit_count()), (1, 2));
}

#[tokio::test]
async fn a_commit_that_errs_releases_no_permit_whether_or_not_it_happened() {
    for (fault, did_happen) in [(CommitFault::Before, false), (CommitFault::After, true)] {
        let fixture = StoreFixture::new();
        *fixture.fault.lock().unwrap() = Some(fault);
        assert!(matches!(fixture.submit(pay(1, "it")).await, Err(StoreError::Commit(_))));
        assert!(matches!(fixture.store.call_slot(), Err(StoreError::Failing)));
        fixture.store.flush().await.unwrap();
        assert!(fixture.store.call_slot().is_ok());

        assert_eq!(fixture.submit(pay(2, "it")).await.unwrap().permit.is_some(), !did_happen);
        assert!(verify(&fixture.lines()).is_ok());
    }
}

#[tokio::test]
async fn after_a_reload_whose_commit_errs_the_record_names_the_policy_in_force() {
    let other = Arc::new(policy().with_source(PolicySource::new("", "{ version: 1 }")).unwrap());
    for (fault, expected) in [(CommitFault::Before, &["start"][..]), (CommitFault::After, &["start", "reload", "kept"])]
    {
        let fixture = StoreFixture::new();
        drop(fixture.submit(Command::PublishPolicy { policy: policy(), cause: PublishCause::Start }).await.unwrap());
        *fixture.fault.lock().unwrap() = Some(fault);
        let reload =
            Command::PublishPolicy { policy: other.clone(), cause: PublishCause::Reload { by: None, over: None } };
        assert!(fixture.submit(reload).await.is_err());
        assert!(fixture.submit(pay(1, "it")).await.unwrap().permit.is_some());

        let events = Vec::from_iter(fixture.lines().iter().map(|line| line.parse::<serde_json::Value>().unwrap()));
        let (published, later) = events.split_at(expected.len());
        assert_eq!(Vec::from_iter(published.iter().map(|event| event["cause"].as_str().unwrap())), expected);
        assert_eq!(published.last().unwrap()["digest"], policy().digest().to_string());
        assert_eq!(later[0]["type"], "proposed");
    }
}

#[tokio::test]
async fn a_full_queue_refuses_calls_and_still_takes_outcomes_and_votes() {
    let fixture = StoreFixture::new();
    let slots = Vec::from_iter(std::iter::from_fn(|| fixture.store.call_slot().ok()));
    assert!(matches!(fixture.store.call_slot(), Err(StoreError::Full)));
    assert!(fixture.store.submit(&slots[0], pay(1, "it")).await.is_ok());
    assert!(fixture.submit(Command::Abandon(id(1))).await.is_ok());
}

#[tokio::test]
async fn a_record_moved_to_another_row_cannot_be_read_and_costs_only_its_own_commands() {
    let fixture = StoreFixture::new();
    for number in [1, 2] {
        drop(fixture.submit(pay(number, &number.to_string())).await.unwrap());
    }
    fixture.fold().await;
    fixture.sql("UPDATE actions SET sealed = (SELECT sealed FROM actions WHERE rowid = 2) WHERE rowid = 1");
    let (damaged, sound) = (fixture.submit(pay(3, "1")), fixture.submit(pay(4, "2")));
    assert!(damaged.await.unwrap_err().to_string().contains("seal is broken"));
    assert!(matches!(sound.await.unwrap().reply, Ok(Reply::Action(answer)) if answer.action.id() == id(2)));
}

#[tokio::test]
async fn stored_time_stands_still_during_a_small_step_back_and_follows_a_large_one_on_the_record() {
    for (step_seconds, is_large) in [(59, false), (365 * 24 * 60 * 60, true)] {
        let fixture = StoreFixture::new();
        drop(fixture.submit(pay(1, "a")).await.unwrap());
        let ahead = now().plus_seconds(step_seconds);
        fixture.sql(&format!("UPDATE events SET line = json_set(line, '$.at', '{ahead}')"));
        drop(fixture.submit(pay(2, "b")).await.unwrap());
        let has_gone_back = fixture.store.action(id(2)).unwrap().unwrap().proposed_at < ahead;
        let is_recorded = fixture.store.events_after(0).unwrap().iter().any(|line| line.contains("clock_set_back"));
        assert_eq!((has_gone_back, is_recorded), (is_large, is_large));
    }
}

#[tokio::test]
async fn verifying_names_the_first_bad_event() {
    let fixture = StoreFixture::new();
    for number in 1..=3 {
        drop(fixture.submit(pay(number, &number.to_string())).await.unwrap());
    }
    let lines = fixture.lines();
    let damaged = |damage: fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        damage(&mut lines);
        verify(&lines).map(|head| head.seq)
    };
    assert_eq!(damaged(|_| {}), Ok(6));
    assert_eq!(damaged(|lines| drop(lines.remove(0))), Err(1));
    assert_eq!(damaged(|lines| lines.swap(2, 3)), Err(3));
    assert_eq!(damaged(|lines| lines[3] = lines[3].replace("pay", "pat")), Err(4));
    assert_eq!(damaged(|lines| lines[4] = lines[4].replace("\"}", "\",\"more\":\"x\"}")), Err(5));
}

#[tokio::test]
async fn pages_and_due_lists_cover_every_action_once() {
    let fixture = StoreFixture::new();
    for committed in Vec::from_iter((1..=250).map(|number| fixture.submit(pay(number, &number.to_string())))) {
        drop(committed.await.unwrap());
    }
    drop(fixture.submit(Command::Abandon(id(7))).await.unwrap());
    let all = |status| {
        let pages = std::iter::successors(
            fixture.store.list(Scan { status, ..Scan::default() }, |_| true, None).ok(),
            |page| {
                page.next.map(|next| {
                    fixture.store.list(Scan { status, cursor: Some(next), ..Scan::default() }, |_| true, None).unwrap()
                })
            },
        );
        Vec::from_iter(pages.flat_map(|page| page.actions).map(|action| action.id()))
    };
    assert_eq!(all(None), Vec::from_iter((1..=250).rev().map(id)));
    assert_eq!(
        (all(Some(Status::Executing)).len(), all(Some(Status::Unknown)), all(Some(Status::Failed))),
        (249, vec![id(7)], vec![])
    );

    let due = |after| Some(fixture.store.due(now().plus_seconds(3600), after).unwrap()).filter(|due| !due.is_empty());
    assert_eq!(std::iter::successors(due(None), |page| due(page.last().copied())).flatten().count(), 249);
}

#[test]
fn a_store_that_cannot_be_used_says_why_and_is_left_as_it_was() {
    let StoreFixture { store, folder, .. } = StoreFixture::new();
    let open = |key: Option<&RootKey>, access| {
        Store::open(&Location::Folder(folder.path().into()), key, access, policy()).err()
    };
    assert!(matches!(open(None, StoreAccess::Server), Some(StoreError::Locked(_))));
    assert!(open(None, StoreAccess::Maintenance).is_none());
    drop(store);

    let other = RootKey::parse(&RootKey::generate_text(), "").unwrap();
    assert!(matches!(open(Some(&other), StoreAccess::Server), Some(StoreError::WrongKey)));
    let (key, moved) = (folder.path().join("key"), folder.path().join("moved"));
    std::fs::rename(&key, &moved).unwrap();
    assert!(matches!(open(None, StoreAccess::Server), Some(StoreError::MissingKey(_))) && !key.exists());
    let own = RootKey::parse(&std::fs::read_to_string(moved).unwrap(), "").unwrap();
    assert!(open(Some(&own), StoreAccess::Server).is_none());

    rusqlite::Connection::open(folder.path().join("trainstop.db"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    assert!(matches!(open(Some(&own), StoreAccess::Server), Some(StoreError::Newer { found: 99, .. })));
}

#[tokio::test]
async fn one_tenants_backlog_hides_nothing_from_a_list_or_a_count() {
    let fixture = StoreFixture::new();
    drop(fixture.submit(pay(1, "it")).await.unwrap());
    drop(fixture.submit(Command::Abandon(id(1))).await.unwrap());
    // These rows are newer than the real action. The list never decrypts them, so they need no valid contents.
    fixture.sql(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 45000)
         INSERT INTO actions (id, status, run, tenant, tool, sealed)
         SELECT CAST(printf('%016d', n) AS BLOB), 'unknown', 'run', 'busy', 'pay', x'' FROM numbers",
    );
    for status in [Some(Status::Unknown), None] {
        let page = fixture.store.list(Scan { status, ..Scan::default() }, |action| action.tenant.is_none(), None);
        assert_eq!(Vec::from_iter(page.unwrap().actions.iter().map(|action| action.id())), [id(1)]);
    }
    let count = |tenant| fixture.store.count(Status::Unknown, |action| action.tenant == tenant).unwrap();
    assert_eq!([None, Some("busy")].map(count), [1, 45_000]);
}

#[tokio::test]
async fn a_small_call_waits_behind_one_large_proposal_and_no_more() {
    let fixture = StoreFixture::new();
    let large = (1..=3).map(|number| fixture.submit(pay_with(number, &number.to_string(), &"x".repeat(300_000))));
    let mut large = Box::pin(futures_util::future::join_all(large));
    let ((begun, has_begun), (go, goes)) = (channel(), channel());
    *fixture.fault.lock().unwrap() = Some(CommitFault::Stall(begun, goes));
    assert!(futures_util::FutureExt::now_or_never(&mut large).is_none());
    has_begun.recv().unwrap();
    let small = fixture.submit(pay(4, "small"));
    go.send(()).unwrap();

    assert!(small.await.unwrap().permit.is_some());
    assert_eq!([1, 2, 3].map(|number| fixture.store.action(id(number)).unwrap().is_some()), [true, false, false]);
    assert!(large.await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn changes_to_large_actions_are_committed_a_few_at_a_time() {
    let fixture = StoreFixture::new();
    for number in 1..=4 {
        drop(fixture.submit(pay_with(number, &number.to_string(), &"x".repeat(2_200_000))).await.unwrap());
    }
    let ((begun, has_begun), (go, goes)) = (channel(), channel());
    *fixture.fault.lock().unwrap() = Some(CommitFault::Stall(begun, goes));
    drop(fixture.submit(pay(0, "first")));
    has_begun.recv().unwrap();
    let queued = Vec::from_iter((1..=4).map(|number| fixture.submit(Command::Abandon(id(number)))));
    go.send(()).unwrap();
    for (number, committed) in (1..).zip(queued) {
        assert!(
            matches!(committed.await.unwrap().reply, Ok(Reply::Action(answer)) if answer.action.id() == id(number))
        );
    }
    assert_eq!(fixture.store.commit_count(), 4 + 1 + 2);
}

#[test]
fn freed_space_goes_back_to_the_disk_while_the_server_runs() {
    // The second setup creates a store without `auto_vacuum`, which must be rewritten before it can shrink.
    for setup in ["", "PRAGMA journal_mode = WAL; CREATE TABLE older (it)"] {
        let folder = TempDir::new().unwrap();
        let connect = || rusqlite::Connection::open(folder.path().join("trainstop.db")).unwrap();
        connect().execute_batch(setup).unwrap();
        let _store = Store::open(&Location::Folder(folder.path().into()), None, StoreAccess::Server, policy()).unwrap();
        let can_move_pages: bool = connect().pragma_query_value(None, "auto_vacuum", |row| row.get(0)).unwrap();
        assert_eq!(can_move_pages, setup.is_empty());

        connect()
            .execute_batch("INSERT INTO entries (key, sealed) VALUES (x'00', zeroblob(12000000)); DELETE FROM entries")
            .unwrap();
        let files = || std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        let has_shrunk = (0..9000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            files().sum::<u64>() < 1 << 20
        });
        assert!(has_shrunk, "{:?}", Vec::from_iter(files()));
    }
}
