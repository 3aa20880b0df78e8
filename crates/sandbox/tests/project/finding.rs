//! Tests which folders count as the project.

use crate::harness::Machine;

#[test]
fn a_subfolder_a_worktree_and_a_submodule_all_lead_to_the_main_project() {
    let machine = Machine::new();
    machine.outside(
        "mkdir -p src/deep; git worktree add -q ../feature; git worktree add -q .claude/worktrees/x
        git clone -q . ../library; git -c protocol.file.allow=always submodule add -q ../library vendor/library",
    );
    for start in ["src/deep", "../feature", ".claude/worktrees/x", "vendor/library"] {
        let roots = machine.project(&machine.app.join(start)).roots();
        assert_eq!(roots, [machine.app.clone(), machine.home.join("work/feature")], "{start}");
    }
}

#[test]
fn a_home_folder_is_never_a_project_even_if_it_is_a_repository() {
    let machine = Machine::new();
    machine.outside("git init -q ~; mkdir ~/notes; echo secret > ~/diary");
    assert_eq!(machine.project(&machine.home.join("notes")).roots(), [machine.home.join("notes")]);
    for start in [&*machine.home, machine.home.parent().unwrap(), "/".as_ref(), "/tmp".as_ref()] {
        assert_eq!(machine.project(start).root(), None, "{start:?}");
    }
    let outcome = machine.converse_in(&machine.home, "first").run("! cat diary; echo changed > diary");
    assert!(outcome.notes.contains("not a project's own folder"), "{outcome:?}");
    assert_eq!(machine.outside("cat ~/diary"), "secret");
}

#[test]
fn files_that_the_agent_can_write_do_not_widen_the_project() {
    let machine = Machine::new();
    machine.outside(
        r#"git clone -q . ~/other; git -C ~/other worktree add -q ~/other-tree
        mkdir -p .git/worktrees/forged a b c/record; echo ~/other/.git > .git/worktrees/forged/gitdir
        mkdir .git/worktrees/second; echo ~/other-tree/.git > .git/worktrees/second/gitdir
        echo "gitdir: $HOME/other/.git/worktrees/other-tree" > a/.git
        echo "gitdir: $HOME/other/.git" > b/.git
        echo "gitdir: record" > c/.git; echo ~/other/.git > c/record/commondir; echo $PWD/c/.git > c/record/gitdir"#,
    );
    for start in ["", "a", "b", "c"] {
        let roots = machine.project(&machine.app.join(start)).roots();
        assert!(roots.iter().all(|root| root.starts_with(&machine.app)), "{start}: {roots:?}");
    }
}

#[test]
fn a_layout_knows_when_the_user_has_added_a_worktree_that_it_lacks() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    machine.outside("git worktree add -q .claude/worktrees/x");
    assert!(conversation.layout.is_current());
    machine.outside("git worktree add -q ../feature");
    assert!(!conversation.layout.is_current());
    conversation.attempt("git worktree prune");
    assert_eq!(machine.outside("git -C ../feature branch --show-current"), "feature");
}

#[test]
fn a_worktree_in_the_sandboxs_own_tmp_is_not_part_of_the_project() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    let tmp = conversation.layout.view().own_place_of("/tmp/x".as_ref()).unwrap();
    conversation.run(&format!("git worktree add -q {tmp:?}"));
    conversation.run("git -C /tmp/x commit -q --allow-empty -m x");
    assert!(conversation.layout.is_current());
    assert_eq!(machine.layout(&machine.app, "second").roots(), std::slice::from_ref(&machine.app));
}
