//! Tests how commands start and end, and what lasts between them.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use trainstop_sandbox::CommandExit;

use crate::fixture::*;

#[tokio::test]
async fn each_shell_runs_the_exact_line_and_reports_its_code_and_final_folder() {
    let site = Fixture::new().await;
    let line =
        "cat <<'END'\nit's $HOME \\ \"é\"\nEND\necho \"$0 $#\"; echo b >&2; echo c; cd src; (exit 3) # no newline";
    for (shell, name) in [("/bin/bash", "bash"), ("/elsewhere/zsh", "zsh"), ("/usr/bin/fish", "sh")] {
        let (end, output) = site.run_changed(line, |command| command.shell = shell.into()).await;
        assert_eq!(output, format!("it's $HOME \\ \"é\"\n{name} 0\nb\nc\n"));
        assert_eq!((end.exit, end.folder), (CommandExit::Exited(3), Some(site.files.path("project/src"))));
        assert_eq!(end.notes, [""; 0]);

        let own_habits = "trap 'echo bye >&2' EXIT; pwd() { echo /usr; }; exec 9>lock; set -eu; cd src";
        let (end, output) = site.run_changed(own_habits, |command| command.shell = shell.into()).await;
        assert_eq!((end.exit.code(), end.folder, &*output), (0, Some(site.files.path("project/src")), "bye\n"));
    }
    assert_eq!(site.run("echo 'open").await.0.exit.code(), 2);
    assert_eq!(site.run("cd src; exit 4").await.0.folder, None);
}

#[tokio::test]
async fn a_line_cannot_report_a_folder_that_the_sandbox_lacks() {
    let site = Fixture::new().await;
    site.files.write("sibling/file", "");
    let forge = |folder: &str| format!("builtin() {{ echo {}; }}", site.files.path(folder).display());
    assert_eq!(site.run(&forge("project/src")).await.0.folder, Some(site.files.path("project/src")));
    assert_eq!(site.run(&forge("sibling")).await.0.folder, None);
}

#[tokio::test]
async fn a_command_whose_folder_is_absent_is_not_run_elsewhere() {
    let site = Fixture::new().await;
    site.files.write("sibling/file", "");
    let (end, output) = site.run_changed("echo ran", |command| command.folder = site.files.path("sibling")).await;
    assert_eq!((end.exit.code(), &*output, end.folder), (126, "", Some(site.files.path("project"))));
    assert!(end.notes[0].contains("cannot be entered in the sandbox"), "{:?}", end.notes);
}

#[tokio::test]
async fn background_processes_and_temporary_files_last_until_the_sandbox_is_dropped() {
    let site = Fixture::new().await;
    site.output("echo kept > /tmp/note").await;
    assert!(!site.sandbox.has_processes());
    let (mut reader, writer) = std::io::pipe().unwrap();
    site.run_changed("sleep 300 & echo $! > /tmp/pid", |command| command.streams[1] = writer.into()).await;
    assert_eq!(site.output("cat /tmp/note /proc/$(cat /tmp/pid)/comm").await, "kept\nsleep\n");
    assert!(site.sandbox.has_processes() && site.sandbox.is_alive());

    let running = site.start("touch started; sleep 300").await;
    site.wait_for_file("project/started").await;
    drop(site.sandbox);
    assert!(matches!(finish(running).await.0.exit, CommandExit::Aborted(_)));
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn a_signal_or_a_drop_reaches_one_commands_group_and_no_other() {
    let site = Fixture::new().await;
    let interrupted = site.start("sh -c 'touch a; exec sleep 300'").await;
    let dropped = site.start("sleep 300 & touch b; wait").await;
    let spared = site.start("until [ -e go ]; do sleep 0.02; done").await;
    site.wait_for_file("project/a").await;
    site.wait_for_file("project/b").await;
    interrupted.0.signal(2);
    assert_eq!(finish(interrupted).await.0.exit.code(), 130);
    drop(dropped);
    site.output("touch go").await;
    assert_eq!(finish(spared).await.0.exit.code(), 0);
    eventually("no process is left", || !site.sandbox.has_processes()).await;
}

#[tokio::test]
async fn a_command_has_only_its_streams_and_no_hold_on_the_first_process() {
    let site = Fixture::new().await;
    let line = "ls /proc/self/fd | xargs; grep -E '^(CapPrm|SigBlk)' /proc/self/status | cut -f2 | uniq; trap -p
        for signal in KILL STOP TERM SEGV; do kill -$signal 1; done
        (: < /proc/1/fd/0 || : < /proc/1/mem || : < /proc/1/environ) 2>/dev/null || echo closed
        [ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo leader";
    assert_eq!(site.output(line).await, "0 1 2 3\n0000000000000000\nclosed\nleader\n");
    assert_eq!(site.output("echo alive").await, "alive\n");
}

#[tokio::test]
async fn a_stream_gives_nothing_but_its_bytes() {
    let site = Fixture::new().await;
    site.files.write("input", "given\n");
    let open = |name| OwnedFd::from(File::open(site.files.path(name)).unwrap());
    let line = "cat; echo changed > /proc/self/fd/0";
    assert_eq!(site.run_changed(line, |command| command.streams[0] = open("input")).await.1, "given\n");
    assert_eq!(site.files.read("input"), "given\n");

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = TcpStream::connect(server.local_addr().unwrap()).unwrap();
    for (index, stream) in [(0, open("gate")), (1, open("input")), (2, connection.into())] {
        let (mut command, _) = site.command("true");
        command.streams[index] = stream;
        assert!(site.sandbox.run(command).await.err().unwrap().0.contains("is not a pipe"));
    }
}

#[tokio::test]
async fn a_terminal_works_as_a_stream() {
    let site = Fixture::new().await;
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let (end, _) = site.run_changed("test -t 0 && stty size", |command| command.streams[0] = terminal.into()).await;
    assert_eq!(end.exit.code(), 0);
}

#[tokio::test]
async fn a_guarded_file_that_is_replaced_outside_is_guarded_again() {
    let site = Fixture::new().await;
    site.output("true").await;
    site.files.write("project/new", "mine\n");
    fs::rename(site.files.path("project/new"), site.files.path("project/.envrc")).unwrap();
    let (end, _) = site.run("echo planted >> .envrc").await;
    assert_eq!(site.files.read("project/.envrc"), "mine\n");
    assert!(end.notes[0].ends_with(".envrc is read-only in the sandbox."), "{:?}", end.notes);
}

#[tokio::test]
async fn a_failure_gets_a_note_only_if_the_sandbox_caused_it() {
    let site = Fixture::new().await;
    site.files.write("sibling/key", "made-up");
    let notes = site.run("cat ../sibling/key").await.0.notes;
    let absent = format!("{} exists on the user's machine, but", site.files.path("sibling").display());
    assert!(notes[0].starts_with(&absent) && notes[1].contains("trainstop outside -- COMMAND"), "{notes:?}");
    for ordinary in ["cat missing ../nowhere/file", "/usr/bin/grep nothing /etc/passwd > out", "ls ../sibling; true"] {
        assert_eq!(site.run(ordinary).await.0.notes, [""; 0], "{ordinary}");
    }
}
