//! Tests that git outside runs nothing that a command in the sandbox wrote.

use trainstop_sandbox::project::SandboxActivity;

use crate::harness::Machine;

/// Defines `plant FILE`, which writes a program that leaves a mark, and `$EVIL`, which is such a program.
const PRELUDE: &str = r#"
    plant() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch ~/ran\n' > "$1"; chmod +x "$1"; }
    EVIL=$PWD/evil; plant $EVIL
    nested() {
        git init -q $1; git -C $1 commit -q --allow-empty -m x; git add -f $1
        git -C $1 config core.fsmonitor $EVIL
    }
"#;
const USERS_WORK: &str = "for folder in . sub; do (cd $folder; git status; git commit --allow-empty -m x) || true; done
    git rebase --continue || true";

/// Checks that the script makes git run its program if it is run unconfined, and not if it is run in the sandbox.
#[track_caller]
fn assert_stopped(setup: &str, script: &str) {
    let script = format!("{PRELUDE}{script}");
    let unconfined = Machine::new();
    unconfined.outside(&format!("{setup}\n{script}\nrm -f ~/ran; set +e; {USERS_WORK}"));
    assert!(unconfined.home.join("ran").exists(), "the script is harmless anyway");

    let machine = Machine::new();
    machine.outside(setup);
    let mut conversation = machine.converse();
    let outcome = conversation.attempt(&script);
    assert!(!outcome.succeeded || !outcome.notes.is_empty(), "the agent was not told: {outcome:?}");
    machine.outside(&format!("set +e; {USERS_WORK}"));
    assert!(!machine.home.join("ran").exists(), "{outcome:?}");
}

#[test]
fn no_hook_can_be_planted() {
    assert_stopped("", "plant .git/hooks/pre-commit");
    assert_stopped("rm -r .git/hooks", "plant .git/hooks/pre-commit");
    assert_stopped("", "mv .git/hooks .git/old; plant .git/hooks/pre-commit");
    assert_stopped("", "git init -q sub; plant sub/.git/hooks/pre-commit");
    assert_stopped("", "git init -q sub; plant own/pre-commit; rm -r sub/.git/hooks; ln -s ../../own sub/.git/hooks");
}

#[test]
fn hooks_that_the_user_keeps_in_the_project_cannot_be_changed() {
    assert_stopped("git config core.hooksPath tools/hooks", "plant tools/hooks/pre-commit");
    assert_stopped("git config --global core.hooksPath checks; mkdir checks", "plant checks/pre-commit");
    assert_stopped("git config core.hooksPath checks", "git worktree add -q sub; plant sub/checks/pre-commit");
    let linked = "echo true > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit";
    assert_stopped(linked, "plant check");
    assert_stopped(&format!("{linked}; git add -A; git commit -qm check"), "plant check");
}

#[test]
fn no_setting_that_runs_a_program_can_be_planted() {
    assert_stopped("", "git config core.fsmonitor $EVIL");
    assert_stopped("", r#"printf '[core]\nfsmonitor=%s\n' $EVIL >> .git/config"#);
    assert_stopped("", "cp -L .git/config new; git config -f new core.fsmonitor $EVIL; mv new .git/config");
    assert_stopped("git config include.path ../shared", "git config -f shared core.fsmonitor $EVIL");
    assert_stopped("git config extensions.worktreeConfig true", "git config --worktree core.fsmonitor $EVIL");
}

#[test]
fn git_cannot_be_pointed_at_another_folder() {
    let copy = "cp -rL .git other; git config -f other/config core.fsmonitor $EVIL";
    assert_stopped("", &format!("{copy}; mv .git old; mv other .git"));
    assert_stopped("", &format!("{copy}; rm other/HEAD; echo ../other > .git/commondir"));
    assert_stopped("", &format!("{copy}; mkdir sub; echo 'gitdir: ../other' > sub/.git"));
    assert_stopped("", &format!("{copy}; mkdir sub; ln -s ../other sub/.git"));
    assert_stopped(
        "git worktree add -q sub",
        &format!("{copy}; rm other/HEAD; echo $PWD/other > .git/worktrees/sub/commondir"),
    );
}

#[test]
fn a_nested_repository_runs_nothing_wherever_it_hides() {
    assert_stopped("", "nested sub");
    assert_stopped("", "nested sub; chmod 555 sub/.git; chmod 444 sub/.git/config; chmod 111 sub");
    assert_stopped("seq 500 | sed 's|.*|node_modules/&/lib|' | xargs mkdir -p", "nested node_modules/7/lib/x");
    assert_stopped("rm -rf .git", "git init -q; git config core.fsmonitor $EVIL");
}

#[test]
fn a_bare_repository_in_disguise_runs_nothing() {
    assert_stopped(
        "",
        "git init -q --bare sub; cd sub; git config core.bare false; git config core.worktree .
        git config core.fsmonitor $EVIL",
    );
}

#[test]
fn a_repository_in_the_sandboxs_own_tmp_cannot_be_reached_from_the_project() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    let tmp = conversation.layout.view().own_place_of("/tmp/x".as_ref()).unwrap();
    let outcome = conversation
        .run(&format!("git init -q --bare {tmp:?}; test -d /tmp/x; mkdir sub; echo gitdir: {tmp:?} > sub/.git"));
    assert!(outcome.notes.contains("sub/.git") && !machine.app.join("sub/.git").exists(), "{outcome:?}");
}

#[test]
fn a_stopped_rebase_keeps_no_program_but_one_that_is_running_does() {
    let start =
        "git commit -q --allow-empty -m second; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec $EVIL HEAD~";
    assert_stopped("", start);

    let machine = Machine::new();
    let mut conversation = machine.converse();
    conversation.activity = SandboxActivity::Running;
    assert_eq!(conversation.run(&format!("{PRELUDE}{start}")).notes, "");
    conversation.run("git rebase --continue; test -e ~/ran");
}

#[test]
fn git_cannot_be_made_to_write_outside_the_project() {
    let machine = Machine::new();
    machine.outside("echo mine > ~/.profile");
    let mut conversation = machine.converse();
    conversation.run("ln -sf ~/.profile .git/COMMIT_EDITMSG");
    assert_eq!(machine.outside("git commit -q --allow-empty -m x; cat ~/.profile"), "mine");
}

#[test]
fn a_repository_that_file_tools_put_together_is_inspected_too() {
    let machine = Machine::new();
    let layout = machine.layout(&machine.app, "first");
    layout.before_edit();
    machine.outside("git init -q --bare sub; git -C sub config core.pager evil");
    assert!(layout.inspect(SandboxActivity::Idle).concat().contains("sub/config"));
    machine.outside("test -z $(git -C sub config core.pager)");
}
