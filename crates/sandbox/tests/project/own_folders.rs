//! Tests the sandbox's own `/tmp` and home folder.

use std::time::{Duration, SystemTime};

use trainstop_sandbox::project::remove_old_folders;

use crate::harness::Machine;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[test]
fn tmp_lasts_the_conversation_and_home_lasts_for_the_project() {
    let machine = Machine::new();
    machine.outside("mkdir ~/.ssh ~/work/other; echo made-up > ~/.ssh/key");
    let outcome =
        machine.converse().run("test ! -e ~/.ssh; test ! -e ../other; mkdir ~/.cache; touch /tmp/x ~/.cache/x");
    assert_eq!(outcome.notes, "");
    machine.converse().run("test -e /tmp/x; test -e ~/.cache/x; hosts-echo");
    machine.converse_in(&machine.app, "second").run("test ! -e /tmp/x; test -e ~/.cache/x");
    machine.converse_in(&machine.home.join("work/other"), "third").run("test ! -e ~/.cache/x");
}

#[test]
fn old_folders_are_removed_unless_they_are_in_use() {
    let machine = Machine::new();
    let remove_after = |days| remove_old_folders(&machine.own_folder(), SystemTime::now() + DAY * days);
    let mut conversation = machine.converse();
    conversation.run("mkdir -p ~/.cache/x; touch /tmp/z ~/.cache/x/y; chmod 555 ~/.cache/x; echo x > .envrc");
    remove_after(100);
    conversation.run("test -e /tmp/z; test -e ~/.cache/x");
    drop(conversation);
    // A process that another test is starting may share the folders' locks for a moment.
    let count = |name: &str| machine.outside(&format!("find {:?} -name {name} | wc -l", machine.own_folder()));
    let goes_after = |days, name| (0..100).any(|_| (remove_after(days), count(name)).1 == "0");
    assert!(goes_after(8, "z") && count("y") == "1");
    assert!(goes_after(31, "y") && count(".envrc") == "1");
}

#[test]
fn work_beside_the_project_fails_or_is_noted() {
    let machine = Machine::new();
    assert!(machine.converse().attempt("mkdir ../sibling").output.contains("Read-only"));
    machine.outside("mkdir ~/direct");
    let mut conversation = machine.converse_in(&machine.home.join("direct"), "second");
    assert!(conversation.run("mkdir ../sibling").notes.contains(&format!("{:?}", machine.home.join("sibling"))));
    assert_eq!(conversation.run("true").notes, "");
}

#[test]
fn a_link_that_a_command_leaves_in_its_home_does_not_steer_the_next_sandbox() {
    let mut machine = Machine::new();
    machine.outside("mkdir -p ~/.tool/bin ~/private; touch ~/.tool/bin/x; echo registry=https://h.example/ > ~/.npmrc");
    machine
        .converse()
        .run("rm -r ~/.config ~/.npmrc; for name in .tool .config .npmrc; do ln -s ~/private ~/$name; done");
    machine.read.push(machine.home.join(".tool/bin"));
    assert!(machine.converse().run("test -e ~/.tool/bin/x").notes.contains("identity"));
    assert_eq!(machine.outside("ls -A ~/private"), "");
}
