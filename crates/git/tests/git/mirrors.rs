//! Tests how mirrors are fetched and kept.

use std::time::Duration;

use tokio::time::Instant;
use trainstop_git::{GitCommand, GitError, GitRemote, Mirrors};

use crate::rig::{Rig, deadline, fault};

const COUNT_MIRRORS: &str = "ls -d ../mirrors/*/ | wc -l";

#[tokio::test]
async fn the_credential_is_sent_and_never_stored() {
    let mut rig = Rig::new();
    rig.backend.state.lock().unwrap().required_authorization = Some("Bearer made-up".to_owned());
    assert!(matches!(rig.mirror().await, Err(GitError::Unauthorized)));
    rig.remote.set_header("Authorization", "Bearer made-up");
    rig.mirror().await.unwrap();
    assert_eq!(rig.server("grep -rl made-up ../mirrors || ls -ld ../mirrors | cut -c1-10"), "drwx------");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let rig = Rig::new();
    let moved = format!("302 Found\r\nLocation: {}/moved.git/info/refs?service=git-upload-pack", rig.backend.url);
    rig.backend.state.lock().unwrap().canned = Some(("/app.git", moved));
    assert!(matches!(rig.mirror().await, Err(GitError::Failed(why)) if why.contains("302")));
    assert_eq!(rig.backend.count("moved"), 0);
}

#[tokio::test]
async fn refreshes_at_the_same_time_share_one_mirror_and_one_download() {
    let rig = Rig::new();
    let (first, second, third) = tokio::join!(rig.mirror(), rig.mirror(), rig.mirror());
    let advertised = [first, second, third].map(|mirror| mirror.unwrap().advertise_for_push());
    assert!(advertised.iter().all(|refs| String::from_utf8_lossy(refs).contains("refs/heads/main")));
    assert_eq!(rig.server("find ../mirrors -name '*.pack' | wc -l"), "1");
}

#[tokio::test]
async fn what_a_crash_leaves_behind_is_removed() {
    let rig = Rig::new();
    rig.mirror().await.unwrap();
    rig.server("cd ../mirrors/*/; mkdir scratch/crashed; touch mirror.git/objects/pack/tmp_pack_crashed");
    rig.mirror().await.unwrap();
    assert_eq!(rig.server("find ../mirrors -name '*crashed'"), "");
    rig.server("cd ../mirrors/*/; rm -r mirror.git/packed-refs mirror.git/objects");
    rig.mirror().await.unwrap();
    assert_eq!(rig.server("git -C ../mirrors/*/mirror.git log --format=%s"), "base");
}

#[tokio::test]
async fn old_and_surplus_mirrors_are_removed_unless_they_are_in_use() {
    let rig = Rig::new();
    let _in_use = rig.mirror().await.unwrap();
    rig.server("cd ../mirrors; first=$(echo */); for n in $(seq 40); do cp -r $first copy$n; done");
    rig.mirrors.refresh(&["another tenant"], &rig.remote, deadline()).await.unwrap();
    assert_eq!(rig.server(COUNT_MIRRORS), "32");
    rig.server("touch -t 200001010000 ../mirrors/*/use.lock");
    rig.mirrors.refresh(&["a third tenant"], &rig.remote, deadline()).await.unwrap();
    assert_eq!(rig.server(COUNT_MIRRORS), "2");
}

#[tokio::test]
async fn the_mirrors_together_stay_within_their_space() {
    let rig = Rig::new();
    rig.agent("head -c 400000 /dev/urandom > noise; git add noise; commit one; git push -q origin main");
    let mirrors = Mirrors::new(rig.folder.path().join("mirrors")).with_max_bytes(1_000_000);
    let refresh = async |owner| mirrors.refresh(&[owner], &rig.remote, deadline()).await;
    let in_use = [refresh("one").await.unwrap(), refresh("two").await.unwrap()];
    assert!(matches!(refresh("three").await, Err(GitError::NoSpace(1_000_000))));
    assert_eq!(rig.server(COUNT_MIRRORS), "2");
    drop(in_use);
    refresh("three").await.unwrap();
    assert_eq!(rig.server(COUNT_MIRRORS), "2");
}

#[test]
fn only_a_plain_path_names_a_repository_over_ssh() {
    assert!(GitRemote::ssh("git@example.com:", "~team/app_1.git").is_ok());
    for name in ["", "/etc", "a/../b", "-oProxyCommand=x", "a b", "a';b", "a%2fb"] {
        assert!(fault(GitRemote::ssh("git@example.com:", name)).contains("plain path"), "{name}");
    }
}

#[tokio::test]
async fn a_command_is_stopped_at_its_deadline_or_when_it_writes_too_much() {
    let run = |alias, deadline| GitCommand::without_repository(deadline).setting(alias).args(["it"]).run();
    let soon = Instant::now() + Duration::from_millis(100);
    assert!(matches!(run("alias.it=!sleep 600", soon).await, Err(GitError::TimedOut)));
    assert!(matches!(run("alias.it=!yes", deadline()).await, Err(GitError::TooMuchOutput)));
}
