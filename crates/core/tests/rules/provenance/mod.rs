//! Tests provenance, the check of where an argument's value came from. This file has the policy and the helpers that
//! the submodules share.

mod bounds;
mod expiry;
mod field_parts;
mod index;
mod laundering;
mod leaks;
mod loading;
mod matching;
mod reenactment;
mod sites;
mod sources;
mod user_input;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use trainstop_core::model::approval::Choice;
use trainstop_core::model::run::Input;
use trainstop_core::model::tool_result::result_from_data;
use trainstop_core::*;

use crate::rig::*;

/// The tools that the provenance tests use. Most of the writes need no approval. For each kind of value there is a
/// write with the kind's name, whose `to` argument has that kind.
const TOOLS: &str = r#"
  ticket:
    risk: read
    result:
      labels: &labels
        "$.id": { label: record, kind: id, of: ticket }
        "$.order": { label: record, kind: id, of: order }
        "$.email": { label: record, kind: email }
        "$.sender": { label: peer, kind: email }
        "$.total": { label: record, kind: amount }
        "$.cents": { label: record, kind: amount, minor_units: true }
        "$.owner": { label: record, kind: name }
        "$.iban": { label: record, kind: account }
        "$.site": { label: record, kind: url }
        "$.file": { label: record, kind: path }
  contact: { risk: read, upstream: crm, result: { labels: *labels } }
  vault: { risk: read, result: { labels: { "$.vault.secret": { label: secret } } } }
  doc: { risk: read, result: { readers: ["$.readers"] } }
  folder: { risk: read, result: { readers: ["$.files[*].owner"] } }
  diary: { risk: read, result: { readers: [] } }
  find: { risk: read, arguments: { to: { kind: email, from: [user, record] } } }
  fetch: { risk: read, arguments: { to: { kind: url } } }
  email: { risk: external, approval: &unasked { required: false }, arguments: { to: { kind: email, from: [user, record] } } }
  amount: { risk: external, approval: *unasked, arguments: { to: { kind: amount, from: [user, record] } } }
  account: { risk: external, approval: *unasked, arguments: { to: { kind: account, from: [user, record] } } }
  url: { risk: external, approval: *unasked, arguments: { to: { kind: url, from: [user, record] } } }
  id: { risk: external, approval: *unasked, arguments: { to: { kind: id, of: ticket, from: [user, record] } } }
  name: { risk: external, approval: *unasked, arguments: { to: { kind: name, from: [user, record] } } }
  path: { risk: external, approval: *unasked, arguments: { to: { kind: path, base: /srv/work, from: [user, record] } } }
  links: { risk: external, approval: *unasked, arguments: { to: { kind: text, links: { from: [user, record] } } } }
  cents:
    risk: external
    approval: *unasked
    arguments: { to: { kind: amount, currency: USD, minor_units: true, from: [user, record] } }
  price:
    risk: external
    approval: *unasked
    arguments: { to: { kind: amount, currency: "{args.currency}", from: [user] } }
  ask: { risk: external, approval: { ttl_seconds: 600 }, arguments: { to: { kind: email } } }
  reply: { risk: external, approval: *unasked, arguments: { to: { kind: email, from: [peer] } } }
  save: { risk: external, approval: *unasked, arguments: { to: { kind: email } }, result: { labels: *labels } }
  post: { risk: external, approval: *unasked, audience: public }
"#;
const KINDS: [&str; 8] = ["email", "amount", "account", "url", "id", "name", "path", "links"];
const UNTRUSTED: &str = "waiting_approval/untrusted_source";
const SECRET: &str = "waiting_approval/secret_in_argument";
const PRIVATE: &str = "waiting_approval/reader_not_allowed";
const READ: &str = "completed/auto_allowed";
const BOB: &str = "bob@example.com";
const EVE: &str = "eve@elsewhere.example";

/// A test rig together with the run in which the test is making its calls.
#[derive(Clone)]
struct RunFixture {
    rig: Rig,
    run: Arc<Run>,
}

fn to(value: impl Into<Value>) -> Value {
    json!({ "to": value.into() })
}

/// Returns `status/reason`. For a held call, the reason is that of the first check that held it.
fn verdict_with_hold_reason(action: &Action) -> String {
    let of_a_check = action.checks.iter().find_map(|finding| finding.reason);
    format!(
        "{}/{}",
        action.status,
        of_a_check.filter(|_| action.status == Status::WaitingApproval).unwrap_or(action.reason)
    )
}

impl RunFixture {
    fn new(task: &str) -> Self {
        Self::standing().hosted(task)
    }

    fn with_tools(tools: &str, task: &str) -> Self {
        Self::standing_with(tools).hosted(task)
    }

    fn hosted(mut self, task: &str) -> Self {
        self.open(task, json!([])).unwrap();
        self
    }

    fn standing() -> Self {
        // The rig is built once and cloned, because compiling the policy takes longer than most of these tests.
        static PLAIN: LazyLock<RunFixture> = LazyLock::new(|| RunFixture::standing_with(""));
        PLAIN.clone()
    }

    fn standing_with(tools: &str) -> Self {
        let crm = "defaults: { upstream: desk }\nupstreams:\n  crm: { mcp: { url: \"http://127.0.0.1:2/mcp\" } }\n";
        let rig = Rig::with(&format!("{}{TOOLS}{tools}\n", edited("upstreams:\n", crm)));
        Self { rig, run: Run::standing("bot").into() }
    }

    /// Opens a new run with this task and these facts, and switches to it.
    fn open(&mut self, task: &str, facts: Value) -> Result<(), Problem> {
        let id = RunId::hosted(format!("run-after-{}", self.rig.events.len())).unwrap();
        self.run = Run { id, host: Some("app".into()), ..Run::standing("bot") }.into();
        let task = Input { text: task.into(), facts: serde_json::from_value(facts).unwrap() };
        self.rig.decide(Command::OpenRun { host_token: None, run: (*self.run).clone(), task }).map(drop)
    }

    /// Opens a new run for this tenant, and switches to it.
    fn open_for_tenant(&mut self, tenant: Option<&str>) {
        self.run = self.rig.run_as(|run| run.tenant = tenant.map(Into::into));
    }

    fn add_user_input(&mut self, text: &str) {
        let input = Command::AddInput { run: self.run.id.clone(), host: Some("app".into()), text: text.into() };
        self.rig.decide(input).unwrap();
    }

    fn reads(&mut self, tool: &str, data: Value) -> Action {
        self.reads_result(tool, result_from_data(data, false))
    }

    /// Makes a read that returns `result`. Like the gate, it makes the read without a permit and records it afterwards.
    fn reads_result(&mut self, tool: &str, result: Value) -> Action {
        let pass = self
            .rig
            .check(&self.run, tool, json!({}), None)
            .authorize_read(&self.rig.policy, &self.rig, self.rig.now)
            .unwrap()
            .unwrap();
        let outcome = Outcome::from_result(result, pass.tool(), &self.run);
        let read = pass.finish(outcome, self.rig.now, self.rig.now);
        let action = read.action().clone();
        self.rig.decide(Command::RecordRead(read)).unwrap();
        action
    }

    /// Makes a write that returns `data`, and asserts that the write needed no approval.
    #[track_caller]
    fn writes(&mut self, tool: &str, arguments: Value, data: Value) -> ActionId {
        let proposed = self.rig.propose(&self.run, tool, arguments, None);
        assert_eq!(verdict(&proposed), "executing/policy_allowed");
        let outcome =
            Outcome::from_result(result_from_data(data, false), self.rig.policy.tool(tool).unwrap(), &self.run);
        id(&self.rig.settle(id(&proposed), outcome))
    }

    #[track_caller]
    fn has_approved(&mut self, tool: &str, arguments: Value) -> ActionId {
        let held = id(&self.rig.call(&self.run, tool, arguments));
        assert_eq!(verdict(&self.rig.vote(held, "ann", Choice::Approve)), "approved/approved");
        held
    }

    #[track_caller]
    fn runs_approved(&mut self, tool: &str, arguments: Value) {
        let approved = self.has_approved(tool, arguments);
        let resumed = self.rig.resume(approved);
        assert_eq!(verdict(&self.rig.finish(resumed)), "completed/approved");
    }

    /// Returns the action that a call would produce. The call is made on a copy of the rig, so it leaves no evidence.
    #[track_caller]
    fn dry_run(&self, tool: &str, arguments: Value) -> Action {
        let mut rig = self.rig.clone();
        let action = rig.call(&self.run, tool, arguments).unwrap().action;
        assert_eq!(rig.sent.len() - self.rig.sent.len(), usize::from(action.status == Status::Completed));
        action
    }

    #[track_caller]
    fn verdict(&self, tool: &str, arguments: Value) -> String {
        verdict_with_hold_reason(&self.dry_run(tool, arguments))
    }

    /// Calls the tool `kind` with `value`, and returns the source that the check reports. Only a value from the user or
    /// a record should run, and any other should be held. If that is not what happened, returns the verdict instead.
    #[track_caller]
    fn source(&self, kind: &str, value: impl Into<Value>) -> String {
        let action = self.dry_run(kind, to(value));
        let verdict = verdict_with_hold_reason(&action);
        match action.checks.iter().find_map(|finding| finding.source).map(|source| source.to_string()) {
            Some(source) if verdict == if ["user", "record"].contains(&&*source) { RAN } else { UNTRUSTED } => source,
            _ => verdict,
        }
    }
}
