//! Calls every method that `docs/library.md` documents, through the library's public interface alone.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use trainstop_gate::view::ActionView;
use trainstop_gate::{
    Answer, Caller, Choice, ExposeSecret, Fact, Filter, Gate, NewRun, Principal, ProblemKind, Proposal, Reason,
    Resolution, Risk, Scan, Settings, SetupError, Status, StoreError, Verdict, Vote, Wait, tokens,
};

const POLICY: &str = r#"
version: 1
agents: { bot: { tools: [pay, mail, paint] } }
hosts: { app: { agents: [bot] } }
people: { ana: { roles: [reviewer] }, root: { roles: [admin] } }
tools:
  pay:
    upstream: caller
    risk: external
    description: Pays for an order.
    resource: "order:{args.order}"
  mail:
    upstream: caller
    risk: external
    approval: { required: false }
    schema: { type: object, properties: { to: { type: string } } }
    arguments: { to: { kind: email, from: [user], otherwise: deny } }
  colour:
    risk: read
    command: [cat, colour]
  paint:
    risk: reversible
    approval: { required: false }
    resource: wall
    schema: { type: object, properties: { colour: { type: string } }, required: [colour] }
    command: [sh, paint.sh, "{args.colour}"]
    rollback:
      before: { tool: colour, arguments: {} }
      tool: paint
      arguments: { colour: "{before.stdout}" }
"#;

/// Creates a folder with the policy, and the files that its command tools use.
fn project() -> TempDir {
    let folder = TempDir::new().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("trainstop.yaml", POLICY);
    write("colour", "white");
    write("paint.sh", r#"printf %s "$1" > colour"#);
    folder
}

fn settings(folder: &TempDir) -> Settings {
    let (config, state) = (folder.path().join("trainstop.yaml"), folder.path().join("state"));
    Settings { config, state, database: None, key: None, locked: false }
}

async fn open() -> (Gate, TempDir) {
    let folder = project();
    (Gate::open(settings(&folder)).await.unwrap(), folder)
}

fn bot() -> Caller {
    Principal::Agent("bot".into()).into()
}

fn person(name: &str) -> Caller {
    Principal::Person(name.into()).into()
}

async fn propose(gate: &Gate, agent: &Caller, tool: &str, arguments: Value) -> Answer {
    let proposal = Proposal::new(tool.into(), arguments.as_object().unwrap().clone(), None).unwrap();
    gate.propose(agent, &proposal).await.unwrap()
}

async fn vote(gate: &Gate, held: &Answer, decision: Choice) -> Answer {
    let fingerprint = held.action.call.fingerprint.to_string();
    let vote = Vote { decision, fingerprint, note: Some("Checked.".into()), totp: None, arguments: None };
    gate.vote(&person("ana"), held.action.id(), &vote).await.unwrap()
}

#[tokio::test]
async fn an_approved_call_is_the_callers_turn_once_and_its_report_gives_a_receipt() {
    let (gate, _folder) = open().await;
    let held = propose(&gate, &bot(), "pay", json!({ "order": "A" })).await;
    assert_eq!((held.action.status, held.is_callers_turn()), (Status::WaitingApproval, false));
    assert_eq!(held.action.call.resource.as_deref(), Some("order:A"));
    assert_eq!(held.action.deadline(), Some(held.action.approval.as_ref().unwrap().expires_at));

    let approval = vote(&gate, &held, Choice::Approve).await.action.approval.unwrap();
    assert_eq!((approval.terms.quorum, approval.votes[0].by.as_str()), (1, "ana"));

    let id = held.action.id();
    let turn = gate.resume(&bot(), id).await.unwrap();
    assert!(turn.is_callers_turn());
    assert_eq!(turn.action.call.arguments.parse::<Value>().unwrap(), json!({ "order": "A" }));
    assert!(!gate.resume(&bot(), id).await.unwrap().is_callers_turn());

    let done = gate.report(&bot(), id, Ok(json!({ "paid": true }))).await.unwrap();
    assert!(done.action.status == Status::Completed && done.action.receipt.is_some());
    let view = json!(ActionView::new(&done, "https://gate.example"));
    assert_eq!((&view["result"], &view["message"]), (&json!({ "paid": true }), &json!(done.message())));
    assert_eq!(view["approval"]["url"], format!("https://gate.example/actions/{id}"));
    assert!(!format!("{done:?}").contains("salt"));

    let mut without_output = done;
    without_output.action.output = None;
    assert!(!json!(ActionView::new(&without_output, "https://gate.example")).to_string().contains("paid"));
}

#[tokio::test]
async fn a_wait_ends_with_the_approval_and_needs_a_token_that_works() {
    let (gate, folder) = open().await;
    let token = tokens::create(&settings(&folder), "bot").await.unwrap();
    let agent = gate.identify(token.expose_secret()).await.unwrap();
    assert_eq!(agent.name(), "bot");
    let wait = Wait { duration: Duration::from_secs(60), outlast_dispatch: false };

    let held = propose(&gate, &agent, "pay", json!({ "order": "A" })).await;
    let (waited, _) = tokio::join!(gate.wait(&token, held.clone(), wait), vote(&gate, &held, Choice::Approve));
    assert!(waited.unwrap().is_callers_turn());

    let held = propose(&gate, &agent, "pay", json!({ "order": "B" })).await;
    tokens::revoke(&settings(&folder), "bot").await.unwrap();
    assert_eq!(gate.wait(&token, held, wait).await.unwrap_err().kind, ProblemKind::Unauthenticated);
}

#[tokio::test]
async fn an_invitation_is_a_link_to_the_gate() {
    let folder = project();
    let address = "https://gate.example".parse().unwrap();
    let link = tokens::invite(&settings(&folder), "ana", false, &address).await.unwrap();
    assert!(link.expose_secret().starts_with("https://gate.example/invite/"));
}

#[tokio::test]
async fn a_host_opens_a_run_adds_the_users_words_and_closes_the_run() {
    let (gate, _folder) = open().await;
    let host: Caller = Principal::Host("app".into()).into();
    let fact = Fact { kind: "email".into(), of: None, value: json!("known@example.com") };
    let new = NewRun { agent: "bot".into(), user: Some("uma".into()), facts: Some(vec![fact]), ..NewRun::default() };
    let (run, token) = gate.open_run(&host, new).await.unwrap();
    let agent = gate.identify(token.expose_secret()).await.unwrap();
    assert_eq!(agent.as_agent().unwrap().user.as_deref(), Some("uma"));
    assert_eq!((host.as_host().unwrap(), agent.as_person().unwrap_err().kind), ("app", ProblemKind::Forbidden));

    let denied = propose(&gate, &agent, "mail", json!({ "to": "new@example.com" })).await.action;
    assert_eq!((denied.status, &denied.call.run.id), (Status::Denied, &run));
    assert!(denied.checks.iter().any(|finding| finding.check == "provenance" && finding.outcome == Verdict::Deny));
    gate.add_input(&host, run.to_string(), "Write to new@example.com".into()).await.unwrap();
    assert!(propose(&gate, &agent, "mail", json!({ "to": "new@example.com" })).await.is_callers_turn());

    gate.close_run(&host, run.to_string()).await.unwrap();
    assert_eq!(gate.identify(token.expose_secret()).await.unwrap_err().kind, ProblemKind::Unauthenticated);
}

#[tokio::test]
async fn people_cancel_reopen_and_resolve_actions() {
    let (gate, _folder) = open().await;
    let held = propose(&gate, &bot(), "pay", json!({ "order": "A" })).await;
    assert_eq!(gate.cancel(&person("ana"), held.action.id()).await.unwrap().action.status, Status::Cancelled);

    let held = propose(&gate, &bot(), "pay", json!({ "order": "B" })).await;
    assert_eq!(vote(&gate, &held, Choice::Reject).await.action.status, Status::Rejected);
    let stopped = propose(&gate, &bot(), "pay", json!({ "order": "B", "try": 2 })).await;
    assert_eq!(stopped.action.reason, Reason::RetryAfterRejection);
    gate.reopen(&person("ana"), held.action.id(), None).await.unwrap();
    let held = propose(&gate, &bot(), "pay", json!({ "order": "B", "try": 3 })).await;

    vote(&gate, &held, Choice::Approve).await;
    let unreported = gate.resume(&bot(), held.action.id()).await.unwrap().action;
    assert!(unreported.can_be_resolved());
    let resolved = gate.resolve(&person("ana"), unreported.id(), Resolution::Completed, None, None).await.unwrap();
    assert_eq!(resolved.action.receipt.unwrap().resolved_by.as_deref(), Some("ana"));
}

#[tokio::test]
async fn one_action_or_a_whole_run_is_rolled_back() {
    let (gate, folder) = open().await;
    let colour = || std::fs::read_to_string(folder.path().join("colour")).unwrap();
    let red = propose(&gate, &bot(), "paint", json!({ "colour": "red" })).await.action;
    let blue = propose(&gate, &bot(), "paint", json!({ "colour": "blue" })).await.action;
    assert!(blue.undoable_until() > Some(blue.proposed_at), "{blue:?}");

    let rollback = gate.roll_back(&person("ana"), blue.id(), None).await.unwrap().action;
    assert_eq!((rollback.call.undoes, colour().as_str()), (Some(blue.id()), "red"));

    let report = gate.roll_back_run(&person("ana"), red.call.run.id.as_str(), None).await.unwrap();
    assert_eq!(
        Vec::from_iter(report.steps.iter().map(|step| (step.original.id(), step.is_undone()))),
        [(red.id(), true)]
    );
    assert_eq!(colour(), "white");
}

#[tokio::test]
async fn a_caller_sees_only_its_own_tools_and_actions() {
    let (gate, _folder) = open().await;
    let tools = gate.tools(&bot()).await.unwrap();
    let pay = tools.iter().find(|tool| tool.name == "pay").unwrap();
    assert_eq!((tools.len(), pay.risk, pay.description.as_deref()), (3, Risk::External, Some("Pays for an order.")));
    assert!(pay.approval_required && pay.is_run_by_caller);

    let id = propose(&gate, &bot(), "pay", json!({ "order": "A" })).await.action.id();
    let only_for_the_gate = Proposal::new("pay".into(), Default::default(), None).unwrap().for_the_gate();
    assert_eq!(gate.propose(&bot(), &only_for_the_gate).await.unwrap().action.status, Status::Denied);

    let waiting =
        Filter { scan: Scan { status: Some(Status::WaitingApproval), ..Scan::default() }, ..Filter::default() };
    let page = gate.actions(&person("ana"), waiting).await.unwrap();
    assert_eq!(Vec::from_iter(page.actions.iter().map(|action| action.id())), [id]);
    assert_eq!(gate.action(&person("ana"), id).await.unwrap().action.call.tool, "pay");
    let host = Principal::Host("app".into()).into();
    assert_eq!(gate.action(&host, id).await.unwrap_err().kind, ProblemKind::NotFound);
}

#[tokio::test]
async fn only_an_admin_or_the_program_reloads_the_policy() {
    let (gate, folder) = open().await;
    let before = gate.reload(None).await.unwrap();
    std::fs::write(settings(&folder).config, POLICY.replace("[pay, mail, paint]", "[pay]")).unwrap();
    assert_eq!(gate.reload(Some(&person("ana"))).await.unwrap_err().kind, ProblemKind::Forbidden);
    assert_ne!(gate.reload(Some(&person("root"))).await.unwrap().digest(), before.digest());
    assert_eq!(gate.tools(&bot()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_restored_store_must_exist_and_its_open_actions_become_unknown() {
    let folder = project();
    let missing = Gate::open_restored(settings(&folder)).await;
    assert!(matches!(missing, Err(SetupError::Store(StoreError::Missing(_)))));

    let gate = Gate::open(settings(&folder)).await.unwrap();
    let id = propose(&gate, &bot(), "pay", json!({ "order": "A" })).await.action.id();
    assert!(gate.is_ready());
    assert!(gate.metrics().await.unwrap().contains("\ntrainstop_ready 1\n"));
    gate.stop().await;
    assert!(!gate.is_ready());

    let copy = project();
    std::fs::create_dir(settings(&copy).state).unwrap();
    for file in std::fs::read_dir(settings(&folder).state).unwrap().flatten() {
        std::fs::copy(file.path(), settings(&copy).state.join(file.file_name())).unwrap();
    }
    let restored = Gate::open_restored(settings(&copy)).await.unwrap();
    assert_eq!(restored.action(&bot(), id).await.unwrap().action.status, Status::Unknown);
}

#[tokio::test]
async fn a_program_can_have_an_approval_remembered_list_it_and_end_it() {
    let folder = project();
    let policy = format!("{POLICY}defaults: {{ approval: {{ remember: run }} }}\n");
    std::fs::write(folder.path().join("trainstop.yaml"), policy).unwrap();
    let gate = Gate::open(settings(&folder)).await.unwrap();
    let pay = async |note: &str| propose(&gate, &bot(), "pay", json!({ "order": "A", "note": note })).await;
    let held = pay("One").await.action;
    let term = trainstop_gate::RememberTerm::Run;
    assert_eq!(held.approval.as_ref().unwrap().remember.as_ref().unwrap().terms, [(term, 1)]);
    let fingerprint = held.call.fingerprint.to_string();
    let vote = Vote { decision: Choice::Approve, fingerprint, note: None, totp: None, arguments: None };
    gate.vote_and_remember(&person("ana"), held.id(), &vote, term).await.unwrap();
    assert!(pay("Two").await.is_callers_turn());

    let remembered = gate.remembered(&person("ana"), None).await.unwrap().items.remove(0);
    assert_eq!((remembered.action, remembered.uses), (held.id(), 1));
    gate.end_remembered(&person("ana"), &remembered.id).await.unwrap();
    assert!(!pay("Three").await.is_callers_turn());
}
