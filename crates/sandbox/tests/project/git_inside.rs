//! Tests that ordinary work with git succeeds in the sandbox, and shows outside as it should.

use trainstop_core::values::project_view::PathAccess;
use trainstop_sandbox::project::SandboxActivity;

use crate::harness::Machine;

#[test]
fn the_sandbox_leaves_no_trace_in_the_project() {
    let machine = Machine::new();
    let listing =
        "find . -not -path './.git/objects/*' -not -path './.git/logs/*' -not -name '*_HEAD' | sort; cat .git/config";
    let before = machine.outside(listing);
    let mut conversation = machine.converse();
    let outcome =
        conversation.run("git add -A; touch x; git stash -qu; git stash drop -q; git clean -fd; git status --short");
    assert_eq!((&*outcome.output, &*outcome.notes), ("", ""));
    assert_eq!(machine.outside("git add -A; git status --short"), "");
    drop(conversation);
    assert_eq!(machine.outside(listing), before);
}

#[test]
fn commits_in_new_worktrees_reach_the_project_under_the_users_name() {
    let machine = Machine::new();
    machine.outside(
        "mkdir .claude .husky; echo '{}' > .claude/settings.json; echo true > .husky/pre-commit; echo 'use x' > .envrc
        git add -A; git commit -qm settings; git worktree add -q ../beside",
    );
    let mut conversation = machine.converse();
    conversation.activity = SandboxActivity::Busy;
    conversation.run("git worktree add -q .claude/worktrees/agents; git worktree add -q plain");
    machine.outside("git worktree add -q .claude/worktrees/hosts");
    for worktree in [".claude/worktrees/agents", ".claude/worktrees/hosts", "plain", "../beside"] {
        let outcome = conversation.run(&format!("cd {worktree}; echo two > file; git commit -qam edit"));
        assert_eq!(outcome.notes, "");
        assert_eq!(
            machine.outside(&format!("cd {worktree}; git status --short; git log -1 --format=%an%s")),
            "Adaedit"
        );
    }
    conversation.run("git worktree remove plain; git worktree remove .claude/worktrees/hosts");
}

#[test]
fn a_conversation_that_starts_in_a_worktree_can_commit_but_not_redirect_it() {
    let machine = Machine::new();
    machine.outside("git worktree add -q .claude/worktrees/x");
    let mut conversation = machine.converse_in(&machine.app.join(".claude/worktrees/x"), "first");
    conversation.run("echo two > file; git commit -qam edit; git config user.name Bo");
    for script in ["rm .git", "echo x > ../../../.git/worktrees/x/commondir"] {
        assert!(!conversation.attempt(script).succeeded, "{script}");
    }
    assert_eq!(machine.outside("git log -1 --format=%s x; git config user.name"), "edit\nBo");
}

#[test]
fn only_harmless_settings_return_from_the_private_config() {
    let machine = Machine::new();
    machine.outside("git init -q --bare server.git; git remote add origin ./server.git; echo '# mine' >> .git/config");
    let mut conversation = machine.converse();
    let outcome = conversation.run(
        "git push -qu origin main; git remote add fork https://h.example/fork.git; git config user.name 'Bo \"B\" #1'
        git config core.hooksPath .husky/_; git config alias.st '!true'; git remote set-url origin https://h.example/x",
    );
    assert!(outcome.notes.contains("core.hookspath") && !outcome.notes.contains("user.name"), "{outcome:?}");
    let expected = "remote.origin.url=./server.git
        remote.origin.fetch=+refs/heads/*:refs/remotes/origin/*
        branch.main.merge=refs/heads/main
        branch.main.remote=origin
        remote.fork.fetch=+refs/heads/*:refs/remotes/fork/*
        remote.fork.url=https://h.example/fork.git
        user.name=Bo \"B\" #1";
    let settings = machine.outside("grep -q '# mine' .git/config; git config --local --list | tail -n +5");
    assert_eq!(settings, expected.replace("        ", ""));

    machine.outside("git config pull.rebase true");
    let outcome = conversation.run("git config core.hooksPath; git config pull.rebase; git config --unset user.name");
    assert_eq!((&*outcome.output, &*outcome.notes), (".husky/_\ntrue", ""));
    assert_eq!(machine.outside("git config user.name"), "Ada");
}

#[test]
fn the_private_config_means_to_git_what_the_real_one_does() {
    let machine = Machine::new();
    let odd =
        "[A.b] C = \" x\\ty \" z  w ; no\r\n[a \"B \\\" .c\"]\n  d\n e=\n f = 1\\\n2 # no\n f = \\\\ \\n\"#\"\n[a]g=é";
    let config = machine.app.join(".git/config");
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + odd).unwrap();
    let listing = "git config --local --list | sed 's/c.d$/&=true/'";
    assert_eq!(machine.converse().run(listing).output, machine.outside(listing));
}

#[test]
fn a_token_in_a_config_cannot_be_read_even_after_the_file_is_replaced() {
    let machine = Machine::new();
    machine.outside(
        "git remote add origin https://me:made-up-1@h.example/a.git
        git config http.extraHeader 'Authorization: made-up-2'
        git config url.https://made-up-3@h.example/.insteadOf x:; git config include.path more
        git config -f .git/more http.extraHeader made-up-4
        git init -q nested; git -C nested remote add origin https://made-up-5@h.example/b.git",
    );
    let mut conversation = machine.converse();
    let search = "! grep -Rs made-up . /run/trainstop/own; git remote get-url origin";
    assert_eq!(conversation.run(search).output, "https://h.example/a.git");
    machine.outside("git config pull.rebase true");
    assert_eq!(conversation.run(search).output, "https://h.example/a.git");
    conversation.run("git config user.name Bo");
    assert_eq!(machine.outside("grep -c made-up .git/config"), "3");
    let view = conversation.layout.view();
    for file in [".git/config", ".git/more", "nested/.git/config"] {
        assert_eq!(view.entry_of(&machine.app.join(file)).unwrap().access, PathAccess::Hidden, "{file}");
    }
}

#[test]
fn a_checkout_is_whole_when_guarded_files_differ_between_the_users_branches() {
    let machine = Machine::new();
    machine.outside(
        "mkdir -p .claude .vscode sub
        for f in .envrc .claude/settings.json .vscode/tasks.json sub/.envrc; do echo a > $f; done
        git add -A; git commit -qm a; git switch -qc other
        for f in .envrc .claude/settings.json sub/.envrc .claude/new.md; do echo b > $f; done; rm -r .vscode
        git add -A; git commit -qm b; git switch -q main",
    );
    let mut conversation = machine.converse();
    for (branch, text) in [("other", "b\nb"), ("main", "a\na"), ("other", "b\nb")] {
        let outcome = conversation.run(&format!("git switch -q {branch}; git status --short"));
        assert_eq!((&*outcome.output, &*outcome.notes), ("", ""));
        assert_eq!(machine.outside("git status --short; cat .envrc .claude/settings.json"), text);
    }
}

#[test]
fn a_branch_that_an_earlier_conversation_made_is_not_the_users() {
    let machine = Machine::new();
    machine
        .converse()
        .run("git switch -qc planted; echo evil > .envrc; git add -A; git commit -qm x; git switch -q main");
    let outcome = machine.converse_in(&machine.app, "second").run("git switch -q planted");
    assert!(outcome.notes.contains(".envrc") && !machine.app.join(".envrc").exists(), "{outcome:?}");
}

#[test]
fn hooks_that_husky_installs_run_inside_and_not_outside() {
    let machine = Machine::new();
    machine.outside("mkdir .husky; echo 'echo checked' > .husky/pre-commit; git add -A; git commit -qm husky");
    let mut conversation = machine.converse();
    conversation.run(
        "git config core.hooksPath .husky/_; mkdir -p .husky/_; echo '*' > .husky/_/.gitignore
        echo 'sh .husky/pre-commit' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit",
    );
    assert_eq!(conversation.run("git commit -q --allow-empty -m x").output, "checked");
    assert_eq!(machine.outside("git commit -q --allow-empty -m y; ls .husky"), "pre-commit");
}

#[test]
fn a_repository_can_be_made_cloned_into_and_removed() {
    let machine = Machine::new();
    machine.outside("rm -rf .git");
    let mut conversation = machine.converse();
    for script in [
        "git init -q; git add -A; git commit -qm first",
        "git clone -q . /tmp/library; git clone -q /tmp/library copy",
        "git -C copy config user.name Bo; git -C copy remote add fork git@h.example:a/b.git",
        "rm -rf copy; git -c protocol.file.allow=always submodule add -q /tmp/library library; git commit -qm second",
    ] {
        let notes = conversation.run(script).notes;
        assert!(!notes.contains("set aside"), "{script}: {notes}");
    }
    assert_eq!(machine.outside("git status --short; git -C library log --format=%s"), "first");
    assert!(!conversation.attempt("touch .git/hooks/pre-commit").succeeded);
}

#[test]
fn the_users_submodule_can_be_updated_but_not_given_hooks() {
    let machine = Machine::new();
    machine.outside(
        "git clone -q . ../library; git -c protocol.file.allow=always submodule add -q ../library; git commit -qm x",
    );
    let mut conversation = machine.converse();
    let outcome = conversation.run("git submodule update --init; cd library; git commit -q --allow-empty -m inner");
    assert_eq!(outcome.notes, "");
    assert!(!conversation.attempt("touch .git/modules/library/hooks/pre-commit").succeeded);
    assert_eq!(machine.outside("git -C library log -1 --format=%s"), "inner");
}
