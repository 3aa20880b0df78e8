//! Tests workflows: a resource changes state only by the declared transitions, and by one transition at a time.

use std::sync::Arc;

use serde_json::json;
use trainstop_core::checks::ReadResult;
use trainstop_core::decide::{Resolution, WorkflowCorrection};
use trainstop_core::model::approval::Choice;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::report::workflows::workflow_position;
use trainstop_core::state::selector::{LookupError, SubjectSelector};
use trainstop_core::*;

use crate::rig::*;

const ILLEGAL: &str = "denied/illegal_transition";
const BUSY: &str = "denied/resource_busy";
const STATES: &str = "states: { new: [paid, void], paid: [shipped, refunded], shipped: [], void: [], refunded: [] }";
const STATE_FROM: &str = r#"state_from: { read: { tool: look, arguments: { id: "{args.id}" } }, path: "$.status" }"#;

fn orders(start: &str) -> Rig {
    let on_order = r#"resource: "order:{args.id}""#;
    let sections = format!(
        r#"  refund: {{ risk: external, {on_order}, workflow: {{ name: order, to: refunded }} }}
  note: {{ risk: staged, promoted_by: [it], {on_order}, workflow: {{ name: order, in: [paid] }} }}
workflows: {{ order: {{ per: resource, {start}, {STATES} }} }}"#
    );
    with_unattended_tool(&format!(r#"{on_order}, workflow: {{ name: order, to: "{{args.to}}" }}"#), &sections)
}

fn go(rig: &mut Rig, to: &str) -> Answered {
    let run = rig.run();
    rig.call(&run, "it", json!({ "id": "A", "to": to }))
}

fn correct(rig: &mut Rig, person: &str, proof: StrongAuthProof, state: &str) -> Result<(), ProblemKind> {
    let of = SubjectSelector { resource: Some("order:A".into()), ..SubjectSelector::default() };
    let correction = WorkflowCorrection {
        workflow: "order".into(),
        selector: of,
        state: state.into(),
        reason: "Paid by phone".into(),
    };
    rig.decide(Command::CorrectWorkflow { person: person.into(), proof, correction })
        .map(drop)
        .map_err(|problem| problem.kind)
}

#[test]
fn a_resource_moves_only_along_its_workflow_and_a_refusal_names_the_legal_moves() {
    let mut rig = orders("initial: new");
    assert!(agent_message(&go(&mut rig, "shipped").unwrap()).contains("may move to `paid` or `void`"));
    assert_eq!(
        ["nonesuch", "new", "paid", "paid", "shipped", "refunded"].map(|to| verdict(&go(&mut rig, to))),
        [ILLEGAL, ILLEGAL, RAN, ILLEGAL, RAN, ILLEGAL]
    );
    let acme = rig.run_as(|run| run.tenant = Some("acme".into()));
    assert_eq!(verdict(&rig.call(&acme, "it", json!({ "id": "A", "to": "paid" }))), RAN, "another tenant's order A");
}

#[test]
fn a_move_is_open_until_it_is_settled_and_counts_only_if_it_completed() {
    let mut rig = orders("initial: new");
    let run = rig.run();
    go(&mut rig, "paid").unwrap();
    let note = |rig: &mut Rig| verdict(&rig.call(&run, "note", json!({ "id": "A" })));
    let refund = id(&rig.call(&run, "refund", json!({ "id": "A" })));
    assert_eq!((verdict(&go(&mut rig, "shipped")), note(&mut rig)), (BUSY.into(), "completed/auto_allowed".into()));

    let refund = id(&rig.edit(refund, "ann", json!({ "id": "A", "text": "Edited" })));
    rig.vote(refund, "ann", Choice::Approve).unwrap();
    assert_eq!(verdict(&rig.resume(refund)), "executing/approved");
    rig.answer(Command::Abandon(refund)).unwrap();
    assert_eq!([verdict(&go(&mut rig, "shipped")), note(&mut rig)], [BUSY, BUSY]);

    let mut other = rig.clone();
    rig.resolve(refund, "ann", Resolution::Failed).unwrap();
    other.resolve(refund, "ann", Resolution::Completed).unwrap();
    assert_eq!([&mut rig, &mut other].map(|rig| verdict(&go(rig, "shipped"))), [RAN, ILLEGAL]);
}

#[test]
fn a_run_s_phase_limits_its_tools_reads_too() {
    let sections = "  peek: { risk: read, workflow: { name: job, in: [gather] } }
workflows: { job: { per: run, initial: gather, states: { gather: [act], act: [] } } }";
    let mut rig = with_unattended_tool("workflow: { name: job, to: act }", sections);
    let (run, other) = (rig.run(), rig.run());
    let skips_commit = |rig: &mut Rig, run: &Arc<Run>| {
        rig.check(run, "peek", hello(), None).authorize_read(&rig.policy, rig, rig.now).unwrap().is_some()
    };
    assert!(skips_commit(&mut rig, &run));
    rig.call(&run, "it", hello()).unwrap();
    assert!(!skips_commit(&mut rig, &run) && skips_commit(&mut rig, &other));
    assert_eq!(verdict(&rig.call(&run, "peek", hello())), ILLEGAL);
}

#[test]
fn the_system_of_record_has_the_last_word() {
    let mut rig = orders(STATE_FROM);
    let cases = [
        (ReadResult::Data(json!({ "status": "paid" })), RAN),
        (ReadResult::Data(json!({ "status": "paid" })), RAN),
        (ReadResult::Data(json!({ "status": "new" })), ILLEGAL),
        (ReadResult::Data(json!({ "status": "lost" })), ILLEGAL),
        (ReadResult::Data(json!({ "state": "paid" })), "denied/check_error"),
        (ReadResult::Failed, "denied/check_error"),
        (ReadResult::TimedOut, "denied/check_timeout"),
    ];
    for (record, expected) in cases {
        rig.read_result = record;
        assert_eq!(verdict(&go(&mut rig, "shipped")), expected);
    }
    assert_eq!(correct(&mut rig, "root", StrongAuthProof::Code { step: 1 }, "paid"), Err(ProblemKind::InvalidRequest));
}

#[test]
fn an_admin_with_a_code_corrects_a_state_on_the_record() {
    let (mut rig, code) = (orders("initial: new"), |step| StrongAuthProof::Code { step });
    assert_eq!(correct(&mut rig, "ann", code(1), "paid"), Err(ProblemKind::Forbidden));
    assert_eq!(correct(&mut rig, "root", StrongAuthProof::None, "paid"), Err(ProblemKind::AuthenticationStale));
    assert_eq!(correct(&mut rig, "root", code(1), "payed"), Err(ProblemKind::InvalidRequest));
    assert_eq!(correct(&mut rig, "root", code(1), "paid"), Ok(()));
    let event = rig.events.last().unwrap();
    assert_eq!(
        ["type", "by", "from", "to"].map(|key| event[key].as_str().unwrap()),
        ["state_corrected", "root", "new", "paid"]
    );

    let run = rig.run();
    assert_eq!(verdict(&rig.call(&run, "refund", json!({ "id": "A" }))), HELD);
    assert_eq!(correct(&mut rig, "root", code(2), "new"), Err(ProblemKind::ResourceBusy));
}

#[test]
fn a_transition_that_is_unreachable_is_an_error_at_load() {
    let sections = format!(
        "workflows: {{ w: {{ per: run, initial: new, {STATES} }}, r: {{ per: resource, initial: new, {STATES} }} }}"
    );
    let cases = [
        ("name: x, to: paid", "unknown workflow"),
        ("name: w, to: payed", "did you mean `paid`?"),
        ("name: w, in: [payed]", "unknown state"),
        ("name: w, to: new", "unreachable"),
        ("name: w, in: [new], to: shipped", "unreachable"),
        ("name: w, in: []", "unreachable"),
        ("name: w", "`to` or `in`"),
        ("name: r, to: paid", "has none"),
    ];
    cases
        .iter()
        .for_each(|(step, expected)| assert_tool_error(&format!("workflow: {{ {step} }}"), &sections, expected));
    let workflows = [
        ("initial: a, states: { a: [], b: [a] }", "`b` is unreachable"),
        ("initial: a, states: { a: [b] }", "unknown state `b`"),
        ("initial: b, states: { a: [] }", "unknown state `b`"),
        ("states: { a: [] }", "`initial` is missing"),
        ("states: { a: [] }, state_from: { read: { tool: send }, path: $.a }", "not a read tool"),
    ];
    for (keys, expected) in workflows {
        assert_error(&format!("{POLICY}workflows: {{ w: {{ per: run, {keys} }} }}"), "workflows:", expected);
    }
}

#[test]
fn a_write_to_a_workflow_s_resource_that_names_no_workflow_is_warned_of() {
    let rig = with_unattended_tool(
        r#"resource: "ticket:{args.id}", workflow: { name: w, to: paid }"#,
        &format!("workflows: {{ w: {{ per: resource, initial: new, {STATES} }} }}"),
    );
    let warned = rig.policy.warnings().iter().filter(|warning| warning.message.contains("names no workflow"));
    assert_eq!(Vec::from_iter(warned.map(|warning| warning.tool.as_deref().unwrap())), ["send", "close"]);
}

#[test]
fn a_late_receipt_makes_its_move_only_if_none_has_been_made_since() {
    for since in [None, Some("refunded")] {
        let mut rig = orders("initial: new");
        go(&mut rig, "paid").unwrap();
        let run = rig.run();
        let late = id(&rig.propose(&run, "it", json!({ "id": "A", "to": "shipped" }), None));
        rig.answer(Command::Abandon(late)).unwrap();
        rig.resolve(late, "ann", Resolution::Failed).unwrap();
        since.into_iter().for_each(|to| assert_eq!(verdict(&go(&mut rig, to)), RAN));
        rig.settle(late, success()).unwrap();
        assert_eq!(state_for(&rig, "root").unwrap(), since.unwrap_or("shipped"));
    }
}

fn state_for(rig: &Rig, person: &str) -> Result<String, ProblemKind> {
    let of = SubjectSelector { resource: Some("order:A".into()), ..SubjectSelector::default() };
    match workflow_position(&rig.policy, &person.into(), "order", &of, rig) {
        Ok(position) => Ok(position.state.unwrap()),
        Err(LookupError::Refused(problem)) => Err(problem.kind),
        Err(LookupError::Unreadable(error)) => panic!("{error}"),
    }
}

#[test]
fn a_person_who_is_kept_to_a_tenant_sees_no_other_state() {
    assert_eq!(state_for(&orders("initial: new"), "acme-lead"), Err(ProblemKind::Forbidden));
}

#[test]
fn a_move_is_busy_while_a_write_that_relies_on_the_state_is_running_or_in_doubt() {
    let on_order = "risk: external, approval: { required: false }, resource: 'order:{args.id}'";
    let mut rig = Rig::with_tools(&format!(
        "  note: {{ {on_order}, workflow: {{ name: order, in: [paid] }} }}
  ship: {{ {on_order}, workflow: {{ name: order, to: shipped }} }}
workflows: {{ order: {{ per: resource, initial: paid, states: {{ paid: [shipped], shipped: [] }} }} }}"
    ));
    let (run, order) = (rig.run(), || json!({ "id": 1 }));
    let write = id(&rig.propose(&run, "note", order(), None));
    assert_eq!(["ship", "note"].map(|tool| rig.dry_run(&run, tool, order())), ["denied/resource_busy", RAN]);
    rig.settle(write, unknown_outcome()).unwrap();
    assert_eq!(rig.dry_run(&run, "ship", order()), "denied/resource_busy");
    rig.settle(write, success()).unwrap();
    assert_eq!(rig.dry_run(&run, "ship", order()), RAN);
}
