//! Tests that the journal and the tables together read as one store.

use super::*;
use crate::read_only::ReadOnlyStore;

impl StoreFixture {
    fn number(&self, sql: &str) -> i64 {
        let store = rusqlite::Connection::open(self.folder.path().join("trainstop.db")).unwrap();
        store.query_row(sql, [], |row| row.get(0)).unwrap()
    }

    /// Returns the store's files as a killed server would leave them, with the journal not folded.
    fn crashed_copy(&self) -> (TempDir, Location) {
        let copy = TempDir::new().unwrap();
        std::fs::copy(self.folder.path().join("key"), copy.path().join("key")).unwrap();
        self.sql(&format!("VACUUM INTO '{}'", copy.path().join("trainstop.db").display()));
        let location = Location::Folder(copy.path().into());
        (copy, location)
    }

    async fn pay_each(&self, numbers: impl Iterator<Item = u32>) {
        for number in numbers {
            assert!(self.submit(pay(number, &number.to_string())).await.unwrap().permit.is_some());
        }
    }
}

fn ids_in(location: &Location) -> Vec<ActionId> {
    let mut ids = Vec::new();
    let add = |action: trainstop_core::Action| {
        ids.push(action.id());
        Ok::<_, StoreError>(())
    };
    ReadOnlyStore::open(location, None).unwrap().for_each_action(add).unwrap();
    ids
}

#[tokio::test]
async fn what_only_the_journal_holds_survives_a_crash_and_a_rotation_of_the_key() {
    let fixture = StoreFixture::new();
    fixture.pay_each(1..=3).await;
    drop(fixture.submit(pay_with(4, "4", &"large".repeat(60_000))).await.unwrap());
    fixture.fold().await;
    fixture.pay_each(5..=6).await;
    assert_eq!(fixture.number("SELECT count(*) FROM actions"), 4);
    assert_eq!(fixture.number("SELECT count(large) FROM actions"), 1);

    for rotates in [false, true] {
        let (_copy, location) = fixture.crashed_copy();
        if rotates {
            location.rotate_key(None, None).unwrap();
        }
        assert_eq!(ids_in(&location), Vec::from_iter((1..=6).map(id)));
        assert!(ReadOnlyStore::open(&location, None).unwrap().is_chain_head_intact().unwrap());
        let store = Store::open(&location, None, StoreAccess::Server, policy()).unwrap();
        assert!(store.submit(&store.slot().unwrap(), pay(7, "6")).await.unwrap().permit.is_none());
    }
}

#[tokio::test]
async fn a_journal_with_a_commit_missing_or_changed_is_refused_or_reported() {
    let fixture = StoreFixture::new();
    fixture.pay_each(1..=4).await;
    for (damage, complaint) in [
        ("DELETE FROM journal WHERE number = 3", Some("lacks the commit before commit 4")),
        ("DELETE FROM journal WHERE number = 1", Some("lacks the commit before commit 2")),
        ("UPDATE journal SET stamp = 0 WHERE number = 4", Some("commit 4 of its journal is damaged")),
        ("UPDATE journal SET last_seq = 1 WHERE number = 4", Some("commit 4 of its journal is damaged")),
        ("UPDATE journal SET events = x'' WHERE number = 3", Some("commit 3 of its journal is damaged")),
        ("DELETE FROM journal WHERE number = 4", None),
        ("DELETE FROM journal", None),
    ] {
        let (copy, location) = fixture.crashed_copy();
        rusqlite::Connection::open(copy.path().join("trainstop.db")).unwrap().execute_batch(damage).unwrap();
        match (ReadOnlyStore::open(&location, None), complaint) {
            (Err(error), Some(complaint)) => assert!(error.to_string().contains(complaint), "{error}"),
            (Ok(store), None) => {
                assert!(!store.is_chain_head_intact().unwrap(), "{damage}");
                let store = Store::open(&location, None, StoreAccess::Server, policy()).unwrap();
                let error = store.submit(&store.slot().unwrap(), pay(4, "4")).await.unwrap_err();
                assert!(error.to_string().contains("lacks the latest commits"), "{error}");
            }
            _ => unreachable!("{damage} had the wrong effect"),
        }
    }
}

#[tokio::test]
async fn a_store_whose_journal_cannot_be_folded_does_not_seem_to_recover() {
    let fixture = StoreFixture::new();
    fixture.pay_each(1..=2).await;
    fixture.sql("CREATE TRIGGER broken BEFORE INSERT ON actions BEGIN SELECT raise(ABORT, 'broken'); END");
    assert!(fixture.submit(Command::Checkpoint).await.is_err());
    assert!(fixture.store.flush().await.is_err() && fixture.store.is_failing());
    fixture.sql("DROP TRIGGER broken");
    assert!(fixture.store.flush().await.is_ok() && !fixture.store.is_failing());
}

#[test]
fn a_command_does_not_migrate_a_store_that_an_older_gate_is_serving() {
    let fixture = StoreFixture::new();
    fixture.sql("PRAGMA user_version = 4");
    let location = Location::Folder(fixture.folder.path().into());
    let error = Store::open(&location, None, StoreAccess::Maintenance, policy()).err().unwrap();
    assert!(error.to_string().contains("restart it with this version"), "{error}");
}

#[tokio::test]
async fn a_command_that_was_open_during_a_rotation_of_the_key_commits_nothing() {
    let (_copy, location) = StoreFixture::new().crashed_copy();
    let command = Store::open(&location, None, StoreAccess::Maintenance, policy()).unwrap();
    location.rotate_key(None, None).unwrap();
    assert!(command.submit(&command.slot().unwrap(), Command::Checkpoint).await.is_err());
    assert!(ReadOnlyStore::open(&location, None).unwrap().is_chain_head_intact().unwrap());
}

#[tokio::test]
async fn a_server_sees_a_commands_commit_at_once_even_if_the_signals_file_is_replaced() {
    let fixture = StoreFixture::new();
    let location = Location::Folder(fixture.folder.path().into());
    let command = Store::open(&location, None, StoreAccess::Maintenance, policy()).unwrap();
    for number in 1..=3 {
        fixture.store.catch_up_now().unwrap();
        assert!(fixture.store.action(id(number)).unwrap().is_none());
        if number == 3 {
            std::fs::remove_file(fixture.folder.path().join("serve.lock")).unwrap();
        }
        drop(command.submit(&command.slot().unwrap(), pay(number, &number.to_string())).await.unwrap());
        fixture.store.catch_up_now().unwrap();
        assert!(fixture.store.action(id(number)).unwrap().is_some());
    }
}

#[tokio::test]
async fn lists_and_events_are_the_same_before_and_after_a_fold() {
    let fixture = StoreFixture::new();
    // The ids in the tables and in the journal alternate, and some actions are in both with different statuses.
    for committed in Vec::from_iter((1..=300).step_by(2).map(|number| fixture.submit(pay(number, &number.to_string()))))
    {
        drop(committed.await.unwrap());
    }
    fixture.fold().await;
    for committed in Vec::from_iter((2..=300).step_by(2).map(|number| fixture.submit(pay(number, &number.to_string()))))
    {
        drop(committed.await.unwrap());
    }
    let store = &fixture.store;
    let settle = |number| Command::Settle {
        id: id(number),
        attempt: 0,
        outcome: trainstop_core::Outcome::Unknown(String::new()),
    };
    for committed in Vec::from_iter((3..=300).step_by(3).map(|number| fixture.submit(settle(number)))) {
        drop(committed.await.unwrap());
    }
    let everything = || {
        let mut lists = Vec::new();
        for status in [None, Some(Status::Executing), Some(Status::Unknown)] {
            for oldest_first in [false, true] {
                let plain = Scan { status, oldest_first, ..Scan::default() };
                for scan in [
                    plain,
                    Scan { agent: Some("bot"), tool: Some("pay"), cursor: Some(id(150)), ..plain },
                    Scan { run: Some("standing:bot"), ..plain },
                    Scan { tenant: Some("other"), ..plain },
                ] {
                    lists.push(Vec::from_iter(store.pages(scan).flat_map(Result::unwrap).map(|action| action.id())));
                }
            }
        }
        let due = |after| Some(store.due(now().plus_seconds(3600), after).unwrap()).filter(|due| !due.is_empty());
        lists.push(
            std::iter::successors(due(None), |page| due(page.last().copied())).flatten().map(|(_, id)| id).collect(),
        );
        lists
    };
    let (lists, lines) = (everything(), fixture.lines());
    assert_eq!([0, 8, 16, 24].map(|index| lists[index].len()), [300, 200, 100, 200]);
    assert!(fixture.number("SELECT count(*) FROM actions") < 300);

    fixture.fold().await;
    assert_eq!(fixture.number("SELECT count(*) FROM actions"), 300);
    assert_eq!(everything(), lists);
    assert!(fixture.lines().starts_with(&lines) && verify(&fixture.lines()).is_ok());
}

#[tokio::test]
async fn a_command_that_is_not_routine_and_a_clean_stop_each_leave_nothing_in_the_journal() {
    let fixture = StoreFixture::new();
    let in_journal = "SELECT count(*) FROM journal WHERE length(events) > 0";
    fixture.pay_each(1..=3).await;
    assert_eq!(fixture.number(in_journal), 2);
    drop(fixture.submit(Command::Checkpoint).await.unwrap());
    assert_eq!(fixture.number(in_journal), 0);

    fixture.pay_each(4..=5).await;
    let StoreFixture { store, folder, .. } = fixture;
    drop(store);
    let files = rusqlite::Connection::open(folder.path().join("trainstop.db")).unwrap();
    assert_eq!(files.query_row(in_journal, [], |row| row.get(0)), Ok(0));
    assert_eq!(ids_in(&Location::Folder(folder.path().into())).len(), 5);
}
