//! Tests what reaches the server, and that the outcome is never more certain than the evidence.

use trainstop_git::{GitError, PushOutcome, RefStatus};

use crate::rig::{Rig, deadline};

const PUSHES: &str = "POST /app.git/git-receive-pack";

fn install_hook(rig: &Rig, name: &str, script: &str) {
    rig.server(&format!("mkdir -p hooks; cat > hooks/{name} <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x hooks/{name}"));
}

fn statuses(outcome: PushOutcome) -> Vec<RefStatus> {
    let PushOutcome::Refused(statuses) = outcome else { panic!("{outcome:?} is not a refusal") };
    statuses.into_values().collect()
}

#[tokio::test]
async fn a_push_creates_moves_and_deletes_refs_in_either_object_format() {
    for format in ["sha1", "sha256"] {
        let rig = Rig::empty(format);
        rig.agent("seq 1000 > long; git add long; commit one");
        assert!(matches!(
            rig.send(&["main:refs/heads/main", "main:refs/heads/old"]).await.outcome,
            PushOutcome::Accepted
        ));
        rig.agent("git fetch -q; seq 1001 > long; git commit -qam two");
        assert!(matches!(rig.send(&["main:refs/heads/main", ":refs/heads/old"]).await.outcome, PushOutcome::Accepted));
        assert_eq!(rig.server("git fsck; git show-ref"), rig.agent("git show-ref --heads"));
    }
}

#[tokio::test]
async fn an_object_that_the_new_ids_do_not_reach_stays_behind() {
    let rig = Rig::new();
    let stowaway = rig.agent("commit wanted; commit stowaway; git rev-parse main");
    rig.server(&format!("git update-ref refs/heads/{} main", rig.agent("git rev-parse main~")));
    let quarantine = rig.receive_with(&["main~:refs/heads/main"], "", &[], &rig.pack("echo main")).await.unwrap();
    assert!(matches!(quarantine.send(&rig.remote, deadline()).await.outcome, PushOutcome::Accepted));
    assert_eq!(rig.server(&format!("! git cat-file -e {stowaway}; git log -1 --format=%s main")), "wanted");
    drop(quarantine);
    assert_eq!(rig.server("find ../mirrors -path '*/scratch/*'"), "");
}

#[tokio::test]
async fn a_ref_that_moved_after_the_check_is_left_alone() {
    let rig = Rig::new();
    rig.agent("commit one; commit two");
    let quarantine = rig.receive(&["main:refs/heads/main", "main:refs/heads/new"]).await.unwrap();
    rig.agent("git push -q origin main~:main main~:refs/heads/new");
    let statuses = statuses(quarantine.send(&rig.remote, deadline()).await.outcome);
    assert!(statuses.iter().all(|status| matches!(status, RefStatus::Refused(why) if why.contains("has moved"))));
    assert_eq!(rig.server("git log --all --format=%s"), "one\nbase");
}

#[tokio::test]
async fn the_server_may_refuse_one_ref_unless_the_push_is_atomic() {
    let rig = Rig::new();
    install_hook(&rig, "update", r#"[ "$1" != refs/heads/main ] || { echo "main is protected"; exit 1; }"#);
    rig.agent("commit one");
    let refspecs = ["main:refs/heads/main", "main:refs/heads/side"];
    let atomic = rig.receive_with(&refspecs, "atomic", &[], &rig.pack("echo main")).await.unwrap();
    assert!(!statuses(atomic.send(&rig.remote, deadline()).await.outcome).contains(&RefStatus::Updated));
    assert_eq!(rig.server("git branch --list side"), "");

    let receipt = rig.send(&refspecs).await;
    assert_eq!(receipt.messages[0], "main is protected");
    assert_eq!(statuses(receipt.outcome), [RefStatus::Refused("hook declined".into()), RefStatus::Updated]);
}

#[tokio::test]
async fn options_reach_a_server_that_takes_them_and_otherwise_nothing_is_sent() {
    let rig = Rig::new();
    install_hook(&rig, "pre-receive", r#"echo "$GIT_PUSH_OPTION_COUNT $GIT_PUSH_OPTION_0""#);
    let pack = rig.pack("true");
    let send = async || {
        let quarantine = rig.receive_with(&["main:refs/heads/side"], "", &["--title=a b"], &pack).await.unwrap();
        quarantine.send(&rig.remote, deadline()).await
    };
    assert!(matches!(send().await.outcome, PushOutcome::NotSent(_)));
    assert_eq!(rig.backend.count(PUSHES), 0);
    rig.server("git config receive.advertisePushOptions true");
    assert_eq!(send().await.messages, ["1 --title=a b"]);
}

#[tokio::test]
async fn a_push_whose_answer_is_lost_is_unknown_and_is_not_repeated() {
    let rig = Rig::new();
    rig.agent("commit one");
    rig.backend.state.lock().unwrap().drops_push_answers = true;
    let outcome = rig.send(&["main:refs/heads/main"]).await.outcome;
    assert!(matches!(outcome, PushOutcome::Unknown(_)), "{outcome:?}");
    assert_eq!((rig.backend.count(PUSHES), rig.server("git log -1 --format=%s")), (1, "one".to_owned()));
}

#[tokio::test]
async fn an_http_error_is_judged_by_when_it_came_and_what_it_says() {
    let rig = Rig::new();
    let send = async |request, head: &str| {
        rig.backend.state.lock().unwrap().canned = Some((request, head.to_owned()));
        rig.send(&["main:refs/heads/side"]).await.outcome
    };
    assert!(matches!(send("service=git-receive-pack", "500 Error").await, PushOutcome::NotSent(GitError::Failed(_))));
    assert!(matches!(send("service=git-receive-pack", "401 No").await, PushOutcome::NotSent(GitError::Unauthorized)));
    assert!(matches!(send(PUSHES, "413 Too Large").await, PushOutcome::Refused(_)));
    assert!(matches!(send(PUSHES, "502 Bad Gateway").await, PushOutcome::Unknown(_)));
    assert!(matches!(send(PUSHES, "200 OK").await, PushOutcome::Unknown(_)));
}
