//! Tests what a reviewer is told of a call's change: diffs, the held parts of a command, SQL, and reasons.

use proptest::prelude::*;
use serde_json::{Value, json};
use trainstop_core::model::preview::Preview;
use trainstop_core::report::change::{
    CallView, DiffRow, DiffSpan, FileDiff, LineChange, TextDiff, file_changes, statement_phrase,
};
use trainstop_core::report::reasons::without_advice;
use trainstop_core::values::sql::{SqlDialect, outline};

use crate::rig::Rig;

/// Writes each row as its sign and its text, with brackets around the changed characters.
fn rows(diff: &TextDiff) -> Vec<String> {
    let span = |span: &DiffSpan| match span {
        DiffSpan::Plain(text) => text.clone(),
        DiffSpan::Changed(text) => format!("[{text}]"),
        DiffSpan::Omitted(count) => format!("<{count}>"),
    };
    let row = |row: &DiffRow| match row {
        DiffRow::Gap(words) => format!("({words})"),
        DiffRow::Line(line) => {
            let sign = [" ", "-", "+"][line.change as usize];
            format!("{sign}{}{}", String::from_iter(line.spans.iter().map(span)), line.ending.unwrap_or_default())
        }
    };
    diff.rows.iter().map(row).collect()
}

fn file_diff(tool: &str, arguments: &Value, before: &str) -> Option<FileDiff> {
    Some(file_changes(tool, arguments.as_object()?)?[0].diff(Some(&Preview::Text(before.to_owned()))))
}

proptest! {
    #[test]
    fn applying_a_diff_to_the_old_text_gives_the_new_text(old in "([abc]\n){0,30}", new in "([abc]\n){0,30}") {
        let diff = TextDiff::of(&old, &new);
        let numbers = |change| Vec::from_iter(diff.rows.iter().filter_map(|row| match row {
            DiffRow::Line(line) if line.change == change => line.number,
            DiffRow::Line(_) | DiffRow::Gap(_) => None,
        }));
        let unmarked = |text: &str, marked: Vec<usize>| {
            String::from_iter(text.lines().zip(1..).filter(|(_, number)| !marked.contains(number)).map(|(line, _)| line))
        };
        prop_assert_eq!(unmarked(&old, numbers(LineChange::Removed)), unmarked(&new, numbers(LineChange::Added)));
        prop_assert!(!diff.is_cut && !diff.is_coarse);
    }
}

#[test]
fn a_diff_marks_characters_white_space_and_line_ends() {
    assert_eq!(rows(&TextDiff::of("wait = 30\n", "wait = 300\n")), ["-wait = 30", "+wait = 30[0]"]);
    assert_eq!(rows(&TextDiff::of("a é\n", "a é \n")), ["-a é", "+a é[ ]"]);
    assert_eq!(rows(&TextDiff::of("a\r\n", "a\n")), ["-aCRLF", "+aLF"]);
    assert_eq!(rows(&TextDiff::of("a\n", "a")), ["-a", "+ano line break"]);
    assert!(TextDiff::of("a b\r\n", "a\tb\n").is_white_space_only);
}

#[test]
fn a_diff_that_leaves_out_a_change_says_so_and_removed_lines_do_not_crowd_out_added_ones() {
    let many = String::from_iter((0..5000).map(|number| format!("{number}\n")));
    let diff = TextDiff::of(&many, "rm -rf /\n");
    assert!(diff.is_cut && rows(&diff).last().unwrap().starts_with("+rm"));
    assert!(TextDiff::of("", &many).is_cut && TextDiff::of("", &"x".repeat(100_000)).is_cut);
    let long = "x".repeat(100_000);
    let diff = TextDiff::of(&format!("{long}a{long}"), &format!("{long}b{long}"));
    assert!(!diff.is_cut && rows(&diff)[1].contains("x[b]x"));
}

#[test]
fn an_edit_is_placed_in_its_file_only_if_it_has_one_exact_place() {
    let edit = json!({ "file_path": "/a", "old_string": "one", "new_string": "two" });
    assert_eq!(rows(&file_diff("Edit", &edit, "x\ny one\n").unwrap().diff), [" x", "-y [one]", "+y [two]"]);
    let twice = file_diff("Edit", &edit, "one\none\n").unwrap();
    assert_eq!(rows(&twice.diff), ["-one", "+two"]);
    assert!(twice.notes[0].contains("could not find one exact place"));
}

#[test]
fn a_tool_that_only_resembles_a_known_one_is_not_taken_for_it() {
    let patch = |body: &str| json!({ "command": format!("*** Begin Patch\n{body}\n*** End Patch") });
    for (tool, arguments) in [
        ("write_file", json!({ "path": "/a", "content": "x", "mode": "append" })),
        ("append_file", json!({ "path": "/a", "content": "x" })),
        ("edit_file", json!({ "path": "/a", "edits": [{ "oldText": "a", "newText": "b", "regex": true }] })),
        ("edit_file", json!({ "path": "/a", "edits": [], "dryRun": true })),
        ("apply_patch", patch("*** Update File: a\n-x\n *** Delete File: b")),
        ("apply_patch", patch("*** Delete File: a\n+x")),
    ] {
        assert!(file_diff(tool, &arguments, "").is_none(), "{arguments}");
    }
}

#[test]
fn sql_is_outlined_as_what_it_does_to_which_tables() {
    for (sql, wanted) in [
        ("DELETE FROM orders", &["Delete every row of orders"][..]),
        ("UPDATE a.t SET x = 1 WHERE id IN (SELECT id FROM u)", &["Change rows in a.t", "Read from u"]),
        ("WITH d AS (DELETE FROM t WHERE x = 1 RETURNING *) SELECT 1", &["Delete rows from t", "Read"]),
        ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING; DROP TABLE u", &["Drop u", "Add rows to t"]),
        ("DROP SCHEMA tmp CASCADE", &["Drop the schema tmp, and all that depends on it"]),
        ("TRUNCATE tmp CASCADE", &["Delete every row of tmp, and all that depends on it"]),
        ("SELECT launch()", &["Run SQL whose effect the gate cannot tell", "Read"]),
    ] {
        let found = outline(sql, SqlDialect::Postgres, &[]).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(statement_phrase)), wanted, "{sql}");
    }
}

#[test]
fn advice_to_the_agent_is_left_out_and_a_reviewers_note_is_not() {
    for (message, wanted) in [
        ("It is forbidden. Tell the user, and do not try again.", "It is forbidden."),
        ("It changed. Tell the user that an operator must look.", "It changed. An operator must look."),
        ("No. Their note: \"Bad. Tell the user.\" Tell the user.", "No. Their note: \"Bad. Tell the user.\""),
    ] {
        assert_eq!(without_advice(message), wanted);
    }
}

#[test]
fn a_deletion_that_joins_two_lines_is_shown_to_join_them() {
    let (edit, before) =
        (json!({ "file_path": "/a", "old_string": " now", "new_string": "" }), "# Check now\ncheck()\n");
    assert_eq!(
        rows(&file_diff("Edit", &edit, before).unwrap().diff).last().unwrap().replace(['[', ']'], ""),
        "+# Checkcheck()"
    );
    let unseen = file_changes("Edit", edit.as_object().unwrap()).unwrap()[0].diff(None);
    assert!(unseen.notes[0].contains("the next line moves up"));
    let of_server = json!({ "path": "/a", "edits": [{ "oldText": " now", "newText": "" }] });
    assert_eq!(rows(&file_diff("edit_file", &of_server, before).unwrap().diff).last().unwrap(), " check()");
}

#[test]
fn a_heading_keeps_its_amount_in_sight_and_does_not_give_a_price_for_a_total() {
    let money = "arguments: { amount: { kind: amount, currency: USD } }";
    let mut rig = Rig::with_tools(&format!("  it: {{ risk: external, title: 'Pay {{args.id}}', {money} }}\n"));
    let mut heading = |arguments: Value| {
        let run = rig.run();
        let action = rig.call(&run, "it", arguments).unwrap().action;
        CallView::of(&action, &rig.policy).consequence()
    };
    assert_eq!(heading(json!({ "id": "A", "amount": 900 })), "Pay A: $900.00 USD");
    let padded = format!("A: $1.00 USD {} $900.00 USD", ".".repeat(40));
    assert!(heading(json!({ "id": padded, "amount": 900 })).starts_with("$900.00 USD: Pay A"));
    assert_eq!(heading(json!({ "id": "B", "amount": 9, "text": { "quantity": 100 } })), "Pay B");
}
