//! Tests the approval that covers a group of tools.

use super::*;

const FILES: &str = "
  it: &file
    risk: external
    arguments: { to: { kind: path, never: [policy.yaml] } }
    approval: { remember: { days: 7, group: files, folders: [/srv/site, /home/ana] } }
  edit: *file
  commit: { risk: external, approval: { remember: { days: 7, group: files } } }
";
const ROWS: &str = "
  it:
    risk: external
    arguments: { to: { kind: sql, dialect: postgres, allow: [select], never: [drop] } }
    approval: { required: false, remember: { days: 7, group: rows, statements: [insert, update] } }
";

fn later_call(rig: &mut Rig, tool: &str, arguments: Value) -> String {
    let run = rig.run();
    rig.dry_run(&run, tool, arguments)
}

#[test]
fn one_approval_covers_the_groups_tools_in_their_folders_and_no_other_tool() {
    let mut rig = Rig::with_tools(FILES);
    let shown = r#"the group "files": any call of commit; any call of edit, it within "/srv/site""#;
    assert_eq!(offered(&mut rig, to("/srv/site/a.txt")), [shown]);
    remember(&mut rig, to("/srv/site/b.txt"));
    assert_eq!(later_call(&mut rig, "edit", to("/srv/site/deep/down/c.txt")), RAN);
    assert_eq!(later_call(&mut rig, "commit", hello()), RAN);
    assert_eq!(later_call(&mut rig, "mail", hello()), HELD);
    for path in ["/srv/site2/a", "/srv/site/../a", "/srv/site/.env", "/srv/site/.git/config", "/home/ana/docs/a"] {
        assert_eq!(later_call(&mut rig, "edit", to(path)), HELD, "{path}");
        assert_eq!(later(&mut rig, to(json!(["/srv/site/a.txt", path]))), HELD, "{path}");
    }
    for path in ["/srv/site/.git/config", "/srv/site/bare/HEAD", "/srv/site/mise.toml", "/srv/site/node_modules/a/b.js"]
    {
        assert_eq!(offered(&mut rig, to(path)), [""; 0], "{path}");
    }
    assert_eq!(later(&mut rig, to("/srv/site/policy.yaml")), "denied/destination_not_allowed");
}

#[test]
fn a_call_of_a_tool_with_no_schema_is_not_covered_if_it_has_a_program() {
    let mut rig = Rig::with_tools(&FILES.replace("commit: {", "commit: { upstream: caller,"));
    remember(&mut rig, to("/srv/site/a"));
    assert_eq!(later_call(&mut rig, "commit", hello()), RAN);
    assert_eq!(later_call(&mut rig, "commit", json!({ "command": "make" })), HELD);
}

#[test]
fn a_path_outside_the_folders_is_covered_only_by_itself() {
    let mut rig = Rig::with_tools(FILES);
    let shown = r#"the group "files": any call of edit, it on "/home/ana/docs/a""#;
    assert_eq!(offered(&mut rig, to("/home/ana/docs/a")), [shown]);
    remember(&mut rig, to("/home/ana/docs/a"));
    assert_eq!(later_call(&mut rig, "edit", to("/home/ana/docs/a")), RAN);
    for path in ["/home/ana/docs/b", "/home/ana/docs/a/b", "/srv/site/a"] {
        assert_eq!(later(&mut rig, to(path)), HELD, "{path}");
    }
    assert_eq!(later_call(&mut rig, "commit", hello()), HELD);
}

#[test]
fn only_the_listed_kinds_of_statement_are_covered() {
    let mut rig = Rig::with_tools(ROWS);
    remember(&mut rig, to("INSERT INTO t VALUES (1)"));
    for sql in ["UPDATE t SET a = 2 WHERE a = 1", "INSERT INTO t SELECT a FROM u"] {
        assert_eq!(later(&mut rig, to(sql)), RAN, "{sql}");
    }
    let hidden = "WITH d AS (DELETE FROM t RETURNING a) INSERT INTO u SELECT a FROM d";
    for sql in ["DELETE FROM t", "UPDATE t SET a = purge()", "UPDATE t SET a = 1; DELETE FROM t", "UPDATE '", hidden] {
        assert_eq!(offered(&mut rig, to(sql)), [""; 0], "{sql}");
    }
    assert_eq!(later(&mut rig, to("INSERT INTO t VALUES (1); DROP TABLE t")), "denied/destination_not_allowed");
}

#[test]
fn it_ends_for_every_tool_at_a_rejection_or_a_change_of_any_of_them() {
    let mut rig = Rig::with_tools(FILES);
    let run = rig.run();
    let waiting = id(&rig.call(&run, "commit", hello()));
    remember(&mut rig, to("/srv/site/a"));
    rig.vote(waiting, "bob", Choice::Reject).unwrap();
    assert_eq!(later_call(&mut rig, "edit", to("/srv/site/b")), HELD);
    assert!(!rig.entries.keys().any(|key| key.name.starts_with("cover/")));

    remember(&mut rig, to("/srv/site/c"));
    rig.reload(&format!("{POLICY}{}", FILES.replace("commit: { risk", "commit: { owner: Ana, risk")));
    assert_eq!(later_call(&mut rig, "edit", to("/srv/site/b")), HELD);
    assert!(listed(&rig, "bob").is_empty());
}

#[test]
fn a_tool_with_other_reviewers_or_a_quorum_is_not_covered() {
    for terms in ["reviewer_role: release", "quorum: 2", "separation_of_duties: false"] {
        let mut rig =
            Rig::with_tools(&FILES.replace("external, approval: {", &format!("external, approval: {{ {terms},")));
        assert!(rig.policy.warnings().iter().any(|warning| warning.message.contains("different terms")), "{terms}");
        remember(&mut rig, to("/srv/site/a"));
        assert_eq!(later_call(&mut rig, "edit", to("/srv/site/b")), RAN, "{terms}");
        assert_eq!(later_call(&mut rig, "commit", hello()), HELD, "{terms}");
    }
}

#[test]
fn a_group_that_would_leave_a_program_or_a_destination_open_is_an_error() {
    for (remember, argument, expected) in [
        ("group: a", "kind: shell, allow: [ls]", "cannot be in a group"),
        ("group: a", "kind: sql, dialect: sqlite", "needs `statements`"),
        ("group: a, statements: [other]", "kind: sql, dialect: sqlite", "needs `statements`"),
        ("group: a", "kind: email", "every value of `to`"),
        ("group: a, folders: ['~/a']", "kind: path", "not expanded"),
        ("folders: [/srv]", "kind: path", "without `group`"),
    ] {
        let keys = format!("approval: {{ remember: {{ {remember} }} }}, arguments: {{ to: {{ {argument} }} }}");
        let errors = compile(&format!("{POLICY}  it: {{ risk: external, {keys} }}\n")).unwrap_err().to_string();
        assert!(errors.contains(expected), "{errors}");
    }
}
