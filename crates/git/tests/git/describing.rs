//! Tests that a push is described by what its objects really do.

use trainstop_git::{PushDescription, RefChange};

use crate::rig::{Rig, deadline, fault};

fn subjects(description: &PushDescription) -> Vec<&str> {
    description.commits.iter().map(|commit| commit.subject.as_str()).collect()
}

#[tokio::test]
async fn each_update_gets_its_kind_and_the_number_of_commits_that_it_loses() {
    let rig = Rig::new();
    rig.agent("commit one; git push -q origin main main:ahead main:gone main:rewound main:refs/tags/v1; commit two");
    let refspecs = [
        "main:refs/heads/ahead",
        ":refs/heads/gone",
        "main:refs/heads/new",
        "main~2:refs/heads/rewound",
        "main:refs/tags/v1",
    ];
    let found =
        Vec::from_iter(rig.describe(&refspecs).await.updates.iter().map(|it| (it.change, it.lost_commits.unwrap())));
    use RefChange::{Create, Delete, FastForward, Force};
    assert_eq!(found, [(FastForward, 0), (Delete, 2), (Create, 0), (Force, 1), (Force, 0)]);
}

#[tokio::test]
async fn files_that_a_merge_adds_or_a_later_commit_removes_are_listed() {
    let rig = Rig::new();
    rig.agent(
        "git checkout -qb side; commit brief; git rm -q brief; git commit -qm undo; git checkout -q main
         git merge -q --no-ff --no-commit side; commit smuggled",
    );
    let description = rig.describe(&["main:refs/heads/main"]).await;
    assert_eq!(subjects(&description), ["smuggled", "undo", "brief"]);
    assert_eq!(description.files, ["brief", "smuggled"]);
    assert_eq!(description.commits[0].author, "Ada <ada@example.com>");
    assert_eq!(description, rig.describe(&["main:refs/heads/main"]).await);
}

#[tokio::test]
async fn commits_that_a_ref_gains_from_another_branch_are_shown_even_under_a_new_one() {
    let rig = Rig::new();
    rig.agent("commit draft; git push -q origin main:side; commit cover");
    assert_eq!(subjects(&rig.describe(&["main~:refs/heads/main"]).await), ["draft"]);
    let description = rig.describe(&["main:refs/heads/main"]).await;
    assert_eq!(subjects(&description), ["cover", "draft"]);
    assert_eq!(Vec::from_iter(description.commits.iter().map(|commit| commit.is_on_server)), [false, true]);
    assert_eq!(description.files, ["cover", "draft"]);
}

#[tokio::test]
async fn a_new_ref_shows_the_commits_that_no_branch_has() {
    let rig = Rig::new();
    rig.agent("commit stranger; git push -q origin main:refs/pull/1/head");
    for name in ["refs/heads/release", "refs/tags/v1"] {
        let description = rig.describe(&[&format!("main:{name}")]).await;
        assert_eq!((subjects(&description), description.commits[0].is_on_server), (vec!["stranger"], true));
        assert_eq!(description.files, ["stranger"]);
    }
    assert_eq!(rig.describe(&["main~:refs/heads/release"]).await.file_count, 0);
}

#[tokio::test]
async fn a_forced_update_lists_the_files_that_it_takes_away() {
    let rig = Rig::new();
    rig.agent("commit kept; commit lost; git push -q origin main; git reset -q --hard main~");
    let rewind = rig.describe(&["main:refs/heads/main"]).await;
    assert_eq!((rewind.commit_count, rewind.files), (0, vec!["lost".to_owned()]));
    rig.agent("commit other");
    assert_eq!(rig.describe(&["main:refs/heads/main"]).await.files, ["other", "lost"]);
}

#[tokio::test]
async fn a_long_list_is_cut_short_and_its_total_is_not() {
    let rig = Rig::new();
    rig.agent("touch $(seq 1001); git add .; for n in $(seq 101); do git commit -q --allow-empty -m $n; done");
    let new = rig.describe(&["main:refs/heads/main"]).await;
    assert_eq!((new.commits.len(), new.commit_count, new.files.len(), new.file_count), (100, 101, 1000, 1001));
}

#[tokio::test]
async fn a_replace_ref_on_the_server_does_not_disguise_a_forced_update() {
    let rig = Rig::new();
    rig.agent(
        "git checkout -q --orphan other; commit unrelated; git replace --graft other main
         git push -q origin 'refs/replace/*:refs/replace/*'; git replace -d other",
    );
    assert_eq!(rig.describe(&["other:refs/heads/main"]).await.updates[0].change, RefChange::Force);
}

#[tokio::test]
async fn a_commit_that_the_server_has_dropped_is_new_again() {
    let rig = Rig::new();
    rig.agent("commit dropped; git push -q origin main:side");
    rig.mirror().await.unwrap();
    rig.agent("git push -q origin :side");
    assert_eq!(subjects(&rig.describe(&["main:refs/heads/side"]).await), ["dropped"]);
}

#[tokio::test]
async fn the_scan_sees_messages_tags_and_removed_files_but_nothing_that_the_server_has() {
    let rig = Rig::new();
    rig.agent(
        "commit old on-server; git push -q origin main; seq 100000 > big; git add big; commit key in-file
         git rm -q key; git commit -qm in-message; git tag -m in-tag v1",
    );
    let quarantine = rig.receive(&["v1:refs/tags/v1"]).await.unwrap();
    let mut content = Vec::new();
    quarantine.scan(|piece| content.extend_from_slice(piece), deadline()).await.unwrap();
    let big = String::from_iter((1..=100_000).map(|number| format!("{number}\n")));
    for text in ["in-file", "in-message", "in-tag", &big, "on-server"] {
        assert_eq!(String::from_utf8_lossy(&content).contains(text), text != "on-server", "{text:.20}");
    }
}

#[tokio::test]
async fn a_pack_that_is_damaged_incomplete_or_malformed_is_refused() {
    let rig = Rig::new();
    rig.agent(
        "commit one; commit two
         git branch bad $(git commit-tree -m bad $(printf '100644 blob %s\\t.git\\n' $(git rev-parse :one) | git mktree))",
    );
    let whole = rig.pack("echo main");
    let cases = [
        ("main", Vec::new(), "pack is missing"),
        ("main", whole[..whole.len() - 30].to_vec(), "pack cannot be used"),
        ("main", b"PACK\0\0\0\x02\xff\xff\xff\xff".to_vec(), "more than 1000000 objects"),
        ("main", rig.pack("echo main; echo ^main~"), "pack cannot be used"),
        ("main", rig.pack("true"), "neither its pack nor the server"),
        ("bad", rig.pack("echo bad"), "hasDotgit"),
        ("main:one", whole, "would not point to a commit"),
    ];
    for (source, pack, expected) in cases {
        let clause = fault(rig.receive_with(&[&format!("{source}:refs/tags/new")], "", &[], &pack).await);
        assert!(clause.contains(expected), "{clause}");
    }
}

#[tokio::test]
async fn a_name_that_git_would_take_for_another_ref_is_refused() {
    let rig = Rig::new();
    rig.server("git update-ref refs/tags/refs/heads/side main");
    assert!(fault(rig.receive(&["main:refs/heads/side"]).await).contains("could mistake"));
}
