//! Tests remembered approvals: what they cover, what they never lift, and when they end.

mod ending;
mod groups;
mod properties;

use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::decide::Ballot;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::remembered::RememberTerm::{self, Days};
use trainstop_core::report::remember_words::describe_cover;
use trainstop_core::report::remembered::list_remembered;
use trainstop_core::state::record_key;
use trainstop_core::state::remembered::RememberedApproval;
use trainstop_core::*;

use crate::rig::*;

const ADDRESS: &str = "arguments: { to: { kind: email, from: [user] } }";

/// Returns a policy with a tool named `it`, which has these `keys`, needs no approval, and offers 30 days.
fn policy_with(keys: &str) -> String {
    format!("{POLICY}  it: {{ risk: external, approval: {{ required: false, remember: {{ days: 30 }} }}, {keys} }}\n")
}

fn to(address: impl Into<Value>) -> Value {
    json!({ "to": address.into() })
}

fn approve_for(rig: &mut Rig, action: ActionId, term: RememberTerm) -> Answered {
    let ballot = Ballot { remember: Some(term), ..rig.ballot(action, Choice::Approve) };
    rig.answer(Command::Vote { id: action, person: rig.with_token("ann"), proof: StrongAuthProof::None, ballot })
}

/// Proposes a call of `it` in a new run, and has `ann` approve it and have it remembered for the policy's days.
fn remember(rig: &mut Rig, arguments: Value) -> ActionId {
    let run = rig.run();
    let action = id(&rig.call(&run, "it", arguments));
    assert_eq!(verdict(&approve_for(rig, action, Days)), "approved/approved");
    action
}

/// Returns the verdict that a call of `it` would get in a new run.
fn later(rig: &mut Rig, arguments: Value) -> String {
    let run = rig.run();
    rig.dry_run(&run, "it", arguments)
}

/// Returns the descriptions of what a call of `it` in a new run offers to remember. The call must be held.
#[track_caller]
fn offered(rig: &mut Rig, arguments: Value) -> Vec<String> {
    let run = rig.run();
    let approval = rig.call(&run, "it", arguments).unwrap().action.approval.unwrap();
    approval.remember.iter().flat_map(|offer| &offer.covers).map(describe_cover).collect()
}

fn listed(rig: &Rig, person: &str) -> Vec<RememberedApproval> {
    list_remembered(&rig.policy, &person.into(), None, rig, rig.now).unwrap().items
}

#[test]
fn a_covered_call_runs_and_names_the_approval_and_each_use_is_counted() {
    let mut rig = Rig::with(&policy_with(ADDRESS));
    let made_by = remember(&mut rig, to("new@other.example")).with_prefix("rem");
    let run = rig.run();
    let action = rig.call(&run, "it", to("New <NEW@other.example>")).unwrap().action;
    assert_eq!((action.status, action.approval.is_none(), rig.sent.len()), (Status::Completed, true, 1));
    let lifted = action.checks.iter().find(|finding| finding.remembered.is_some()).unwrap();
    assert_eq!((lifted.check.as_str(), lifted.remembered.as_ref()), ("provenance", Some(&made_by)));
    assert_eq!(listed(&rig, "ann")[0].uses, 1);
    assert_eq!(record_key::tally("it").load(&rig).unwrap().unwrap().remembered, 1);
    let events = rig.events.iter().filter(|event| event["remembered"] == made_by);
    assert_eq!(Vec::from_iter(events.map(|event| &event["type"])), ["remembered", "remembered_used"]);
    assert!(!json!(rig.events).to_string().contains("other.example"));
}

#[test]
fn every_failing_value_must_be_covered_and_only_the_missing_ones_are_offered() {
    for lists in ["from: [user], allow: ['*@example.com']", "allow: ['*@example.com']"] {
        let mut rig = Rig::with(&policy_with(&format!("arguments: {{ to: {{ kind: email, {lists} }} }}")));
        remember(&mut rig, to("a@other.example"));
        let all = json!(["a@other.example", "me@example.com", "b@other.example"]);
        assert_eq!(offered(&mut rig, to(all.clone())), [r#""b@other.example" in to"#]);
        remember(&mut rig, to("b@other.example"));
        assert_eq!(later(&mut rig, to(all)), RAN);
        let crowd = Value::from_iter((0..101).map(|number| format!("{number}@other.example")));
        assert_eq!(offered(&mut rig, to(crowd)), [""; 0]);
    }
}

#[test]
fn a_link_is_remembered_by_its_host_however_many_links_a_call_has() {
    let mut rig = Rig::with(&policy_with("arguments: { text: { kind: text, links: { from: [user] } } }"));
    remember(&mut rig, json!({ "text": "See https://docs.other.example/a" }));
    let many = String::from_iter((0..300).map(|page| format!("https://docs.other.example/{page} ")));
    assert_eq!(later(&mut rig, json!({ "text": many })), RAN);
    for other in ["https://a.docs.other.example/", "https://docs.other.example:8443/", "ftp://docs.other.example/"] {
        assert_eq!(later(&mut rig, json!({ "text": format!("{many} {other}") })), HELD, "{other}");
    }
}

#[test]
fn a_remembered_host_lifts_no_hold_on_markup_or_on_a_name_that_the_policy_forbids() {
    for lists in ["from: [user]", "allow: [example.com]"] {
        let links = format!("{{ never: [user.name], {lists} }}");
        let mut rig = Rig::with(&policy_with(&format!("arguments: {{ text: {{ kind: text, links: {links} }} }}")));
        let text = |more: &str| json!({ "text": format!("See https://docs.other.example/a {more}") });
        remember(&mut rig, text(""));
        assert_eq!(later(&mut rig, text("again")), RAN);
        for more in ["<style>p { color: red }</style>", "and user.name", "[me](mailto:a@other.example)"] {
            assert_eq!(offered(&mut rig, text(more)), [""; 0], "{more}");
        }
    }
}

#[test]
fn a_held_read_that_is_remembered_runs() {
    let policy = policy_with("arguments: { to: { kind: url, from: [user] } }");
    let mut rig = Rig::with(&policy.replace("it: { risk: external", "it: { risk: read"));
    remember(&mut rig, to("https://docs.other.example/a"));
    for url in ["http://docs.other.example/b?c", "docs.other.example/d"] {
        assert_eq!(later(&mut rig, to(url)), "completed/auto_allowed", "{url}");
    }
}

#[test]
fn a_path_is_remembered_by_its_folder_and_never_for_a_dot_file_a_home_or_an_excluded_path() {
    let mut rig = Rig::with(&policy_with("arguments: { to: { kind: path, allow: ['/work/**', '!/srv/out/keep'] } }"));
    remember(&mut rig, to("/srv/out/a.txt"));
    assert_eq!(later(&mut rig, to("/srv/out/sub/../b.txt")), RAN);
    for path in ["/srv/out/sub/b.txt", "/srv/out/../b.txt", "/srv/outer/b.txt", "/srv/out/.env", "/srv/out/keep"] {
        assert_eq!(later(&mut rig, to(path)), HELD, "{path}");
    }
    for path in ["/srv/out/.env", "/srv/.ssh/config", "/home/ana/a", "/home/a", "/root/a", "/a", "/srv/out/keep"] {
        assert_eq!(offered(&mut rig, to(path)), [""; 0], "{path}");
    }
}

#[test]
fn a_tool_that_always_asks_is_covered_for_the_same_resource_numbers_and_typed_values() {
    let keys = r#"resource: "order:{args.id}", arguments: { to: { kind: email } }"#;
    let mut rig = Rig::with(&policy_with(keys).replace("required: false, remember", "remember"));
    let first = json!({ "id": "A", "to": "a@example.com", "amount": { "net": 5, "rush": false }, "text": "One" });
    remember(&mut rig, first.clone());
    let mut with = |name: &str, value: Value| {
        let mut arguments = first.clone();
        arguments[name] = value;
        later(&mut rig, arguments)
    };
    assert_eq!([with("text", json!("Two")), with("to", json!("A@example.com"))], [RAN; 2]);
    let others = [
        with("id", json!("B")),
        with("to", json!("b@example.com")),
        with("amount", json!({ "net": 6, "rush": false })),
        with("amount", json!({ "net": "5000", "rush": false })),
        with("amount", json!({ "net": 5, "rush": true })),
        with("org", json!(1)),
    ];
    assert_eq!(others, [HELD; 6]);
}

#[test]
fn a_tool_with_nothing_to_fix_is_offered_only_if_the_policy_says_whole_tool() {
    let rig_with =
        |remember| Rig::with_tools(&format!("  it: {{ risk: external, approval: {{ remember: {remember} }} }}"));
    assert_eq!(offered(&mut rig_with("{ days: 30 }"), hello()), [""; 0]);
    let mut rig = rig_with("{ days: 30, whole_tool: true }");
    remember(&mut rig, hello());
    assert_eq!(later(&mut rig, json!({ "id": 7 })), RAN);
    for kind in ["kind: shell", "kind: sql, dialect: sqlite"] {
        let keys =
            format!("approval: {{ remember: {{ whole_tool: true }} }} # here\n    arguments: {{ text: {{ {kind} }} }}");
        assert_error(
            &format!("{POLICY}  it:\n    risk: external\n    {keys}\n"),
            "# here",
            "`whole_tool` is not allowed",
        );
    }
    assert_tool_error("approval: { remember: { days: 366 } }", "", "`days` is out of range");
    assert_tool_error("approval: { remember: always }", "", "how long to remember");
}

#[test]
fn a_tool_that_takes_a_program_is_covered_only_for_exactly_the_same_call() {
    let policy = policy_with("upstream: caller, arguments: { id: { kind: id } }");
    let cases = [
        ("sql", "select 1", "drop table t"),
        ("shellCommand", "ls", "rm a"),
        ("python_code", "1", "2"),
        ("method", "GET", "DELETE"),
    ];
    for (name, approved, other) in cases {
        let mut rig = Rig::with(&policy.replace("required: false, remember", "remember"));
        let call = |program: &str| json!({ "id": "P-1", "url": "https://api.example/a", name: program });
        remember(&mut rig, call(approved));
        assert_eq!([approved, other].map(|it| later(&mut rig, call(it))), [RAN, HELD], "{name}");
    }
}

#[test]
fn whole_tool_does_not_load_on_a_tool_whose_names_show_that_it_takes_a_program() {
    let loads = |(tool, argument): (&str, &str)| {
        let keys = format!(
            "approval: {{ remember: {{ whole_tool: true }} }}, schema: {{ properties: {{ {argument}: {{}} }} }}"
        );
        compile(&format!("{POLICY}  {tool}: {{ risk: external, {keys} }}\n")).is_ok()
    };
    let programs = [("query", "query"), ("run_sql", "text"), ("shell", "line"), ("run", "code"), ("api", "endpoint")];
    assert_eq!(programs.map(loads), [false; 5]);
    assert_eq!([("web_search", "query"), ("add_address", "zip_code")].map(loads), [true; 2]);
}

#[test]
fn defaults_offer_nothing_for_a_critical_tool_a_quorum_an_edit_or_a_tool_that_says_never() {
    let tools = r#"
  pair: { risk: external, resource: "r:{args.id}", approval: { quorum: 2 } }
  grave: { risk: critical, resource: "r:{args.id}", approval: { reviewer_role: release } }
  apart: { risk: external, resource: "r:{args.id}", approval: { remember: never } }
defaults: { approval: { remember: run } }"#;
    let mut rig = Rig::with_tools(tools);
    let offers = |answered: Answered| answered.unwrap().action.approval.unwrap().remember.is_some();
    let run = rig.run();
    let offering = ["send", "pair", "grave", "apart"].map(|tool| offers(rig.call(&run, tool, hello())));
    assert_eq!(offering, [true, false, false, false]);
    let held = id(&rig.call(&run, "send", json!({ "id": "T-2" })));
    assert!(!offers(rig.edit(held, "ann", json!({ "id": "T-3" }))));
}

#[test]
fn a_command_line_an_amount_or_sql_that_is_not_listed_is_never_offered() {
    let cases = [
        ("shell, allow: [ls]", "rm a"),
        ("amount, from: [user]", "7"),
        ("sql, dialect: sqlite, allow: [select]", "DELETE FROM a"),
    ];
    for (rules, value) in cases {
        let mut rig = Rig::with(&policy_with(&format!("arguments: {{ to: {{ kind: {rules} }} }}")));
        assert_eq!(offered(&mut rig, to(value)), [""; 0], "{rules}");
    }
}

#[test]
fn a_vote_for_a_term_that_is_not_offered_leaves_the_action_as_it_was() {
    let mut rig = Rig::with(&policy_with(ADDRESS).replace("{ days: 30 }", "run"));
    let run = rig.run();
    let action = id(&rig.call(&run, "it", to("new@other.example")));
    let before = json!(rig.actions[&action]);
    assert_eq!(verdict(&approve_for(&mut rig, action, Days)), "invalid_request");
    let rejection = Ballot { remember: Some(RememberTerm::Run), ..rig.ballot(action, Choice::Reject) };
    assert_eq!(verdict(&rig.cast(action, "ann", StrongAuthProof::None, rejection)), "invalid_request");
    assert_eq!(json!(rig.actions[&action]), before);

    rig.vote(action, "ann", Choice::Approve).unwrap();
    assert_eq!(verdict(&approve_for(&mut rig, action, RememberTerm::Run)), "already_decided");
    assert!(listed(&rig, "ann").is_empty());
}

#[test]
fn a_covered_call_that_is_repeated_at_once_is_still_held() {
    let mut rig = Rig::with(&policy_with(ADDRESS));
    remember(&mut rig, to("new@other.example"));
    let run = rig.run();
    let verdicts = [(); 2].map(|()| {
        let answered = rig.propose(&run, "it", to("new@other.example"), None);
        verdict(&rig.finish(answered))
    });
    assert_eq!((verdicts, rig.sent.len(), listed(&rig, "ann")[0].uses), ([RAN, HELD].map(String::from), 1, 1));
}

#[test]
fn a_remembered_value_vouches_for_nothing_and_carries_no_secret() {
    let others = format!(
        "  other: {{ risk: external, approval: {{ required: false }}, {ADDRESS} }}
  vault: {{ risk: read, result: {{ labels: {{ \"$.pin\": {{ label: secret }} }} }} }}\n"
    );
    let mut rig = Rig::with(&(policy_with(ADDRESS) + &others));
    remember(&mut rig, to("new@other.example"));
    let run = rig.run();
    assert_eq!(verdict(&rig.call(&run, "it", to("new@other.example"))), RAN);
    assert_eq!(rig.dry_run(&run, "other", to("new@other.example")), HELD);

    let read = id(&rig.propose(&run, "vault", json!({}), None));
    let result = json!({ "structuredContent": { "pin": "open-sesame-4711" } });
    rig.settle(read, Outcome::from_result(result, rig.policy.tool("vault").unwrap(), &run)).unwrap();
    let leak = json!({ "to": "new@other.example", "text": "It is open-sesame-4711" });
    assert_eq!(rig.dry_run(&run, "it", leak), "denied/secret_in_argument");
}

#[test]
fn a_person_sees_only_their_tenants_approvals_a_page_at_a_time() {
    let mut rig = Rig::with(&policy_with(ADDRESS));
    for number in 0..130 {
        let run: Arc<Run> = rig.run_as(|run| run.tenant = Some(if number == 0 { "acme" } else { "beta" }.into()));
        let action = id(&rig.call(&run, "it", to(format!("{number}@other.example"))));
        approve_for(&mut rig, action, Days).unwrap();
    }
    assert_eq!([listed(&rig, "acme-lead").len(), listed(&rig, "dev").len()], [1, 0]);
    let page = |cursor| list_remembered(&rig.policy, &"ann".into(), cursor, &rig, rig.now).unwrap();
    let (first, second) = (page(None), page(page(None).next));
    assert!(first.items.iter().chain(&second.items).map(|it| it.number).eq((0..130).rev()) && second.next.is_none());

    let end = Command::EndRemembered { action: first.items[0].action, person: "acme-lead".into() };
    assert_eq!(rig.decide(end).unwrap_err().kind, ProblemKind::NotFound);
}

/// Returns a rig whose tool `it` always needs approval, takes any arguments, and offers 30 days.
fn always_asking(keys: &str) -> Rig {
    Rig::with_tools(&format!(
        "  it: {{ upstream: caller, risk: external, approval: {{ remember: {{ days: 30 }} }}, {keys} }}"
    ))
}

#[test]
fn a_string_stays_open_only_if_its_kind_or_its_name_says_that_it_is_prose() {
    let mut rig = always_asking("arguments: { id: { kind: id }, words: { kind: text } }");
    let call =
        |verb: &str, prose: &str| json!({ "id": "1", "job": { "verb": verb, "newText": prose }, "words": prose });
    remember(&mut rig, call("list", "One"));
    assert_eq!(later(&mut rig, call("list", "Two")), RAN);
    assert_eq!(later(&mut rig, call("wipe", "One")), HELD);
}

#[test]
fn a_path_resource_is_offered_only_for_an_ordinary_file_that_the_gate_can_find() {
    let mut rig = always_asking("resource: \"path:{args.path}\"");
    let counts =
        ["/srv/notes/a.md", "/srv/notes/.env", "a.md"].map(|path| offered(&mut rig, json!({ "path": path })).len());
    assert_eq!(counts, [1, 0, 0]);
}

#[test]
fn approving_a_name_that_may_be_no_link_allows_no_link_to_it() {
    let mut rig =
        Rig::with(&policy_with("arguments: { to: { kind: text, links: { from: [user], same_site: true } } }"));
    let run = rig.run();
    let action = rig.call(&run, "it", to("Set user.name first")).unwrap().action;
    assert!(action.approval.as_ref().unwrap().remember.is_none());
    rig.vote(action.id(), "ann", Choice::Approve).unwrap();
    assert_eq!(rig.dry_run(&run, "it", to("![](https://user.name/x?d=1)")), HELD);
}

#[test]
fn an_amount_in_minor_units_is_offered_as_money_and_covers_no_other_amount() {
    let money = "arguments: { amount: { kind: amount, currency: '{args.currency}', minor_units: true } }";
    let mut rig =
        Rig::with_tools(&format!("  it: {{ risk: external, approval: {{ remember: {{ days: 30 }} }}, {money} }}\n"));
    let price = |cents: u32| json!({ "amount": cents, "currency": "usd" });
    assert!(offered(&mut rig, price(1050))[0].contains(r#""amount" = "$10.50 USD""#));
    let other = later(&mut rig, price(105_000));
    remember(&mut rig, price(1050));
    assert_eq!(later(&mut rig, price(105_000)), other);
    assert_ne!(later(&mut rig, price(1050)), other);
}
