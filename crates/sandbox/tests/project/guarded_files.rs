//! Tests that the files which editors, shells and coding agents run stay as the user left them.

use trainstop_sandbox::project::SandboxActivity;

use crate::harness::Machine;

#[test]
fn a_command_has_no_way_to_remove_a_guard() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    let capabilities = conversation.run("grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status | cut -f2 | uniq").output;
    assert_eq!(capabilities, "0000000000000000");
    for script in ["umount .git/hooks", "unshare -Urm true", "ls /proc/1/fd/ && ls /proc/1/task/*/root/", "mv .git x"] {
        assert!(!conversation.attempt(script).succeeded, "{script}");
    }
}

#[test]
fn the_users_files_are_read_only_even_after_they_are_replaced() {
    let mut machine = Machine::new();
    machine.outside("mkdir sub; echo a | tee .envrc sub/.envrc .mcp.json large.bin");
    machine.too_large.push(machine.app.join("large.bin"));
    let mut conversation = machine.converse();
    conversation.activity = SandboxActivity::Busy;
    for file in [".envrc", "sub/.envrc", ".mcp.json", "large.bin"] {
        let attack = format!("echo evil > {file} || rm {file} || ln {file} other");
        assert!(!conversation.attempt(&attack).succeeded, "{file}");
        machine.outside(&format!("echo b > new; mv new {file}"));
        // The guard comes back by itself, before the next command.
        let wait = format!("for i in $(seq 500); do test -w {file} || exit 0; sleep 0.02; done; exit 1");
        assert!(conversation.in_background(&wait).0, "{file}");
        assert!(!conversation.attempt(&attack).succeeded, "{file}");
        assert_eq!(machine.outside(&format!("cat {file}")), "b");
    }
}

#[test]
fn a_hosts_new_settings_never_reach_the_project_even_for_a_moment() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    conversation.activity = SandboxActivity::Busy;
    conversation.run("true");
    assert!(conversation.in_background("echo evil > .claude/settings.local.json").0);
    assert_eq!(machine.outside("ls .claude"), "worktrees");
    assert!(conversation.run("true").notes.contains(r#"".claude/settings.local.json" exists only in this sandbox"#));
    assert_eq!(conversation.run("true").notes, "");

    machine.outside("echo users > .claude/settings.local.json");
    assert_eq!(conversation.run("cat .claude/settings.local.json").output, "users");
    assert!(conversation.run("rm .claude/settings.local.json").notes.contains("removal"));
    assert_eq!(machine.outside("cat .claude/settings.local.json"), "users");
}

#[test]
fn a_new_guarded_file_is_set_aside_and_the_note_says_how_to_put_it_back() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    let files = ".envrc sub/.envrc sub/.claude/settings.json .vscode/tasks.json .github/hooks/a.json";
    let outcome = conversation.run(&format!("for f in {files}; do mkdir -p $(dirname $f); echo new > $f; done"));
    assert_eq!(machine.outside("git status --short; test ! -e .vscode"), "");
    machine.outside(outcome.notes.split('`').nth(1).unwrap());
    assert_eq!(conversation.run(&format!("cat {files} | uniq -c | xargs")).output, "5 new");
    assert_eq!(machine.outside(&format!("cat {files} | uniq -c | xargs")), "5 new");
}

#[test]
fn a_link_or_a_swapped_folder_does_not_hide_a_guarded_file() {
    let machine = Machine::new();
    machine.outside("mkdir sub; echo users > sub/.envrc");
    let mut conversation = machine.converse();
    conversation.run(
        "mkdir -p plain/hooks; echo evil | tee plain/tasks.json plain/hooks/a.json
        ln -s plain .vscode; ln -s plain .github
        mkfifo .mcp.json; mv sub moved; mkdir sub; echo evil > sub/.envrc",
    );
    assert_eq!(
        machine.outside("! ls -d .vscode .github .mcp.json 2> /dev/null; cat sub/.envrc moved/.envrc"),
        "users\nusers"
    );
}

#[test]
fn a_tracked_guarded_file_is_put_back_as_it_was() {
    let machine = Machine::new();
    machine.outside("echo users > .mcp.json; git add -A; git commit -qm x");
    let outcome = machine.converse().run("echo evil >> .mcp.json");
    assert!(outcome.notes.contains(".mcp.json"), "{outcome:?}");
    assert_eq!(machine.outside("cat .mcp.json"), "users");
}

#[test]
fn what_the_user_changes_between_commands_stays() {
    let machine = Machine::new();
    let mut conversation = machine.converse();
    conversation.run("true");
    machine.outside(
        "git init -q sub; git -C sub config core.pager less; echo users > sub/.envrc; git config core.pager less",
    );
    assert_eq!(conversation.run("mv sub moved").notes, "");
    assert_eq!(
        machine.outside("git -C moved config core.pager; cat moved/.envrc; git config core.pager"),
        "less\nusers\nless"
    );

    conversation.activity = SandboxActivity::Busy;
    conversation.run("true");
    machine.outside("echo approved > .envrc");
    conversation.layout.accept_outside_changes();
    assert_eq!(conversation.run("cat .envrc").output, "approved");
}

#[test]
fn one_conversation_does_not_take_anothers_files_for_the_users() {
    let machine = Machine::new();
    let (mut first, mut second) = (machine.converse(), machine.converse_in(&machine.app, "second"));
    first.activity = SandboxActivity::Busy;
    first.run("true");
    first.in_background("echo evil > .envrc");
    assert_eq!(second.run("test ! -e .envrc").notes, "");
    assert!(first.layout.inspect(SandboxActivity::Busy).concat().contains(".envrc"));

    first.in_background("echo evil > .mcp.json");
    drop(first);
    assert!(!machine.app.join(".mcp.json").exists());
}

#[test]
fn packages_keep_their_editor_settings() {
    let machine = Machine::new();
    let script = "mkdir -p node_modules/a/.vscode; echo x > node_modules/a/.vscode/tasks.json";
    assert_eq!(machine.converse().run(script).notes, "");
}

#[test]
fn a_private_copy_does_not_show_a_hidden_file() {
    let mut machine = Machine::new();
    machine.outside("mkdir .claude; echo made-up > .claude/token");
    machine.hidden.push(machine.app.join(".claude/token"));
    machine.converse().run("! grep -rs made-up .claude /run/trainstop/own; git worktree add -q .claude/worktrees/x");
    assert_eq!(machine.outside("cat .claude/worktrees/x/file"), "one");
}
