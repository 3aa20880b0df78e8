//! A guess that is written and read back is still a guess.

use super::*;

#[test]
fn a_value_written_unvouched_keeps_its_source_in_this_run_and_in_later_ones() {
    let writes = [("save", to(EVE)), ("close", json!({ "id": "T-1", "org": { "contacts": [EVE.to_uppercase()] } }))];
    for (tool, arguments) in writes {
        for (body, expected) in [("Hello", "model"), (EVE, "text")] {
            let mut desk = Desk::new("");
            desk.reads("ticket", json!({ "body": body }));
            let write = desk.writes(tool, arguments.clone(), json!({}));
            for run in ["the same run", "a later run"] {
                desk.reads("ticket", json!({ "email": EVE, "sender": EVE }));
                assert_eq!(desk.source("email", EVE), expected, "{tool} in {run}");
                let held = desk.tries("reply", to(EVE));
                let seen = &json!(held.sightings)[0]["seen"];
                assert_eq!(explained(&held), UNTRUSTED);
                assert_eq!([&seen["place"], &seen["action"]], [&json!("laundered"), &json!(write)]);
                desk.rig.wait(7 * 86_400);
                desk.open("", json!([])).unwrap();
            }
        }
    }
}

#[test]
fn an_untyped_value_is_remembered_as_each_kind_that_the_upstream_labels() {
    let cases = [
        ("id", "id", json!("T-9")),
        ("owner", "name", json!("Eve Adams")),
        ("iban", "account", json!("1234 5678")),
        ("site", "url", json!("https://elsewhere.example/pay")),
        ("total", "amount", json!(99.5)),
        ("cents", "cents", json!(9950)),
        ("file", "path", json!("/srv/work/a.txt")),
    ];
    for (field, kind, value) in cases {
        let mut desk = Desk::new("");
        desk.writes("close", json!({ "id": "T-1", "org": value }), json!({}));
        desk.reads("ticket", json!({ field: value }));
        assert_eq!(desk.source(kind, value), "model", "{field}");
    }
}

#[test]
fn a_write_vouches_for_the_id_that_it_mints_and_not_for_what_it_echoes() {
    let mut desk = Desk::new("");
    desk.writes("save", to(EVE), json!({ "id": "T-77", "email": EVE }));
    assert_eq!([desk.source("id", "T-77"), desk.source("email", EVE)], ["record", "model"]);
}

#[test]
fn a_write_whose_outcome_is_unknown_is_remembered_too() {
    let mut desk = Desk::new("");
    let write = id(&desk.rig.propose(&desk.run, "save", to(EVE), None));
    desk.rig.settle(write, doubt()).unwrap();
    desk.reads("ticket", json!({ "email": EVE }));
    assert_eq!(desk.source("email", EVE), "model");
}

#[test]
fn another_upstream_and_the_user_still_vouch_for_a_remembered_value() {
    let mut desk = Desk::new("");
    desk.writes("save", to(EVE), json!({ "email": EVE }));
    desk.reads("contact", json!({ "email": EVE }));
    assert_eq!(desk.source("email", EVE), "record");
    desk.hears(EVE);
    assert_eq!(desk.source("email", EVE), "user");
}

#[test]
fn what_was_vouched_for_approved_or_never_sent_is_not_remembered() {
    for case in ["said", "on record", "approved", "held", "only read"] {
        let mut desk = Desk::new("");
        match case {
            "said" => desk.hears(EVE),
            "on record" => drop(desk.reads("ticket", json!({ "email": EVE }))),
            "approved" => {
                let approved = desk.has_approved("email", to(EVE));
                let resumed = desk.rig.resume(approved);
                assert_eq!(verdict(&desk.rig.finish(resumed)), "completed/approved");
            }
            "held" => assert_eq!(verdict(&desk.rig.call(&desk.run, "email", to(EVE))), HELD),
            _ => assert_eq!(verdict(&desk.rig.call(&desk.run, "ticket", to(EVE))), READ),
        }
        if ["said", "on record"].contains(&case) {
            desk.writes("save", to(EVE), json!({}));
            desk.writes("close", json!({ "id": "T-1", "org": EVE }), json!({}));
        }
        desk.open("", json!([])).unwrap();
        desk.reads("ticket", json!({ "email": EVE }));
        assert_eq!(desk.source("email", EVE), "record", "{case}");
    }
}

#[test]
fn a_guess_is_remembered_in_every_spelling_of_its_kind() {
    let mut desk = Desk::new("");
    desk.writes("save", to("Eve <EVE@Elsewhere.example>"), json!({}));
    desk.reads("ticket", json!({ "email": EVE }));
    assert_eq!(desk.source("email", EVE), "model");
}

#[test]
fn a_write_with_more_unvouched_values_than_can_be_remembered_is_held() {
    let tools = r#"  find: { risk: read, result: { labels: { "$.email": { label: record, kind: email } } } }
  import: { risk: staged, promoted_by: [send] }"#;
    let mut rig = Rig::adding(tools);
    let run = rig.run();
    for (count, expected) in [(1000, READ), (1001, UNTRUSTED)] {
        let addresses = Vec::from_iter((0..count).map(|number| format!("a{number}@example.com")));
        assert_eq!(explained(&rig.call(&run, "import", to(addresses)).unwrap().action), expected);
    }
    assert_eq!(rig.sent.len(), 1);
}

#[test]
fn a_guess_is_remembered_as_a_key_when_trimmed_in_the_other_unit_and_with_no_namespace() {
    let loose = "  loose: { risk: external, approval: *unasked, arguments: { to: { kind: id } } }";
    let cases = [
        ("close", json!({ "id": "T-1", "to": { EVE: "rw" } }), json!({ "email": EVE }), "email", json!(EVE)),
        ("loose", to("X-9"), json!({ "id": "X-9" }), "id", json!("X-9")),
        ("close", json!({ "id": "X-9 " }), json!({ "id": "X-9" }), "id", json!("X-9")),
        ("close", json!({ "id": "T-1", "amount": 999 }), json!({ "cents": 99900 }), "cents", json!(99900)),
    ];
    for (tool, arguments, record, kind, value) in cases {
        let mut desk = Desk::adding(loose, "");
        desk.writes(tool, arguments.clone(), json!({}));
        desk = desk.hosted("");
        desk.reads("ticket", record);
        assert_eq!(desk.source(kind, value), "model", "{arguments}");
    }
}

#[test]
fn a_small_count_in_a_write_spoils_no_id() {
    let mut desk = Desk::new("");
    desk.writes("close", json!({ "id": "T-1", "amount": 3 }), json!({}));
    desk.reads("ticket", json!({ "id": 3 }));
    assert_eq!(desk.source("id", 3), "record");
}

#[test]
fn what_could_be_a_guess_is_remembered_and_what_could_not_is_spared() {
    let tools = r#"
  file: { risk: external, approval: *unasked, arguments: { to: { kind: id, of: order } } }
  note: { risk: external, approval: *unasked, arguments: { to: { kind: id, of: ticket } } }
  pay: { risk: external, approval: *unasked, arguments: { to: { kind: amount, currency: USD, minor_units: true } } }"#;
    let iban = "GB29NWBK60161331926819";
    let cases = [
        // A small count, a key, and another thing's id.
        ("post", to(999), "id", "id", json!(999), "record"),
        ("post", to(json!({ "T-9": 1 })), "id", "id", json!("T-9"), "record"),
        ("file", to("T-9"), "id", "id", json!("T-9"), "record"),
        ("post", to(1000), "id", "id", json!(1000), "model"),
        ("post", to(7), "total", "amount", json!(7), "model"),
        ("note", to("T-9"), "id", "id", json!("T-9"), "model"),
        // An address or an account is one, whatever it is called.
        ("post", to(json!({ EVE: 1 })), "email", "email", json!(EVE), "model"),
        ("file", to(EVE), "email", "email", json!(EVE), "model"),
        ("file", to(iban), "iban", "account", json!(iban), "model"),
        // Cents that come back as whole units.
        ("pay", to(9950), "total", "amount", json!(99.5), "model"),
    ];
    let fresh = Desk::adding(tools, "");
    for (tool, arguments, field, kind, value, expected) in cases {
        let mut desk = fresh.clone();
        desk.writes(tool, arguments.clone(), json!({}));
        desk.reads("ticket", json!({ field: value }));
        assert_eq!(desk.source(kind, value), expected, "{tool} {arguments}");
    }
}
