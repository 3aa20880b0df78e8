//! Tests `trainstop outside`, and how an approved command is run.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use trainstop_sandbox::CommandExit;
use trainstop_sandbox::commands::{OutsideAnswer, OutsideOutput, OutsidePurpose, run_outside};

use crate::fixture::*;

async fn run_approved(site: &Fixture, command: &[&str], path: &str, time_limit: Duration) -> OutsideOutput {
    let command = Vec::from_iter(command.iter().map(|word| (*word).to_owned()));
    let env = [("PATH".into(), format!("{path}/usr/bin:/bin").into())];
    run_outside(&command, &site.files.path("project"), &env, &site.layout.view(), time_limit).await
}

#[tokio::test]
async fn the_asker_prints_what_the_command_did_while_the_sandbox_was_paused() {
    let mut site = Fixture::new().await;
    site.files.write("sibling/file", "outside\n");
    let asker = site.start("cd src; trainstop outside -- sh -c 'cat - ../../sibling/file; echo oh >&2; exit 3'").await;
    let request = site.requests.recv().await.unwrap();
    assert_eq!(request.folder, site.files.path("project/src"));
    request.tell("It waits.");
    let guard = site.sandbox.pause().await.unwrap();
    let OutsidePurpose::Run(command) = &request.purpose else { panic!("no command was asked for") };
    let output = run_outside(command, &request.folder, &host_env(), &site.layout.view(), Duration::MAX).await;
    request.answer(OutsideAnswer::Ran(output));
    drop(guard);
    let (end, output) = finish(asker).await;
    assert_eq!((end.exit.code(), &*output), (3, "trainstop: It waits.\noutside\noh\n"));
}

#[tokio::test]
async fn a_listed_program_asks_by_itself_and_a_refusal_or_a_hang_up_is_seen() {
    let mut site = Fixture::new().await;
    let asker = site.start("deploy --to 'a b' --").await;
    let request = site.requests.recv().await.unwrap();
    assert_eq!(request.purpose, OutsidePurpose::Run(["deploy", "--to", "a b", "--"].map(String::from).into()));
    request.answer(OutsideAnswer::Refused("Ann said no.".to_owned()));
    let (end, output) = finish(asker).await;
    assert_eq!((end.exit.code(), &*output), (126, "trainstop: Ann said no.\n"));

    let asker = site.start("deploy").await;
    let request = site.requests.recv().await.unwrap();
    assert!(!request.has_hung_up());
    drop(asker);
    request.hung_up().await;
}

#[tokio::test]
async fn input_that_would_be_lost_is_refused_before_anyone_is_asked() {
    let mut site = Fixture::new().await;
    let (end, output) = site.run("echo data | deploy").await;
    assert!(end.exit.code() == 1 && output.contains("gets no standard input"), "{output}");
    assert!(site.requests.try_recv().is_err());
}

#[test]
fn outside_any_sandbox_the_command_says_what_it_is_for() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_trainstop"));
    let output = command.args(["outside", "--", "echo", "ran"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("is for use inside the sandbox"));
    assert_eq!((output.status.code(), output.stdout), (Some(1), Vec::new()));
}

#[tokio::test]
async fn a_program_that_the_agent_can_change_runs_only_if_it_is_named_by_path() {
    let site = Fixture::new().await;
    site.files.write("project/bin/uname", "#!/bin/sh\necho planted\n");
    fs::set_permissions(site.files.path("project/bin/uname"), PermissionsExt::from_mode(0o755)).unwrap();
    site.files.write("tools/other", "");
    symlink("../project/bin/uname", site.files.path("tools/uname")).unwrap();
    symlink("project/bin", site.files.path("linked")).unwrap();
    let whole = |name| format!("{}:", site.files.path(name).display());
    let output = async |command, path: &str| run_approved(&site, command, path, Duration::MAX).await.stdout;
    for path in [whole("project/bin"), whole("linked"), whole("tools"), "bin:".to_owned()] {
        assert_eq!(output(&["uname"], &path).await, b"Linux\n", "{path}");
    }
    assert_eq!(output(&["env", "uname"], &whole("project/bin")).await, b"Linux\n");
    assert_eq!(output(&["bin/uname"], "").await, b"planted\n");
}

#[tokio::test]
async fn the_output_and_the_time_of_a_command_outside_are_bounded() {
    let site = Fixture::new().await;
    let output = run_approved(&site, &["seq", "1000000"], "", Duration::MAX).await;
    assert!(output.stdout.starts_with(b"1\n2\n") && output.stdout.ends_with(b"\n1000000\n"));
    assert_eq!(output.omitted_bytes, 6_888_896 - (1 << 20));
    let output = run_approved(&site, &["sleep", "300"], "", Duration::from_millis(20)).await;
    assert!(matches!(output.exit, CommandExit::Aborted(_)));
    let output = run_approved(&site, &["no-such-program"], "", Duration::MAX).await;
    assert!(matches!(output.exit, CommandExit::NotStarted(_)));
}
