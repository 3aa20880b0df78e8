//! The test rig for the rules. It runs `decide` on records in memory, and logs the calls that the gate would have sent.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::base::json;
use trainstop_core::calls::checked::{ReadPermission, bind_proposal, bind_stored_action};
use trainstop_core::calls::gate_reads::ReadsNeeded;
use trainstop_core::calls::recovery::{bind_rollback, reconciler_for};
use trainstop_core::checks::{ReadResult, UpstreamDefinition};
use trainstop_core::decide::{Ballot, Dispatch, PublishCause, Resolution};
use trainstop_core::model::approval::Choice;
use trainstop_core::model::caller::AuthMethod;
use trainstop_core::model::run::Input;
use trainstop_core::policy::{InvalidPolicy, LockFile, PolicySource, Route};
use trainstop_core::state::epoch::Epoch;
use trainstop_core::state::record_key;
use trainstop_core::state::records::{RawKey, RecordError, StoredEntry};
use trainstop_core::values::destination::EmptyMachine;
use trainstop_core::*;

pub const POLICY: &str = r#"
version: 1
agents:
  bot: { environment: support, tools: ["*"] }
  other-bot: { environment: support, tools: ["*"] }
hosts:
  app: { agents: [bot] }
people:
  ann: { roles: [reviewer], aliases: [ann@example.com] }
  bob: { roles: [reviewer] }
  acme-lead: { roles: [reviewer], tenants: [acme] }
  root: { roles: [admin] }
  dev: { roles: [developer] }
  kim: { roles: [release], totp_secret: { env: A } }
  lee: { roles: [release], totp_secret: { env: B } }
upstreams:
  desk: { mcp: { url: "http://127.0.0.1:1/mcp" } }
tools:
  look: { risk: read }
  draft: { risk: staged, promoted_by: [send] }
  send: { risk: external, resource: "ticket:{args.id}", approval: { ttl_seconds: 600 } }
  close: { risk: external, resource: "ticket:{args.id}", approval: { required: false } }
  mail: { risk: external }
  deploy: { risk: critical, approval: { reviewer_role: release, quorum: 2 } }
"#;

pub type Answered = Result<Answer, Problem>;

/// An in-memory stand-in for the gate and its store, with a virtual clock.
#[derive(Clone)]
pub struct Rig {
    pub policy: Arc<Policy>,
    pub now: Timestamp,
    pub actions: HashMap<ActionId, Action>,
    pub entries: HashMap<RawKey, StoredEntry>,
    pub events: Vec<Value>,
    /// The tool and the arguments of every call that was dispatched.
    pub sent: Vec<(String, Value)>,
    pub last_dispatch: Option<Arc<Dispatch>>,
    /// The upstream's state as the checks see it. `None` means that the upstream offers each tool exactly as it is
    /// pinned.
    pub upstream: Option<UpstreamDefinition>,
    /// The result that each of the gate's own reads, such as a verifier's, returns.
    pub read_result: ReadResult,
    /// The arguments of each read that the gate has made for itself.
    pub reads: Vec<Value>,
    serial: u128,
}

/// Compiles `text`, with every MCP tool pinned to one definition.
pub fn compile(text: &str) -> Result<Policy, InvalidPolicy> {
    let unpinned = Policy::compile(PolicySource::new("trainstop.yaml", text), Arc::new(EmptyMachine))?;
    let mut lock = LockFile::default();
    for tool in unpinned.tools().into_iter().filter(|tool| matches!(tool.route, Route::Mcp)) {
        let properties = json!({ "id": { "type": ["string", "number"] }, "text": { "type": "string" }, "to": {}, "amount": {}, "org": {}, "currency": {} });
        lock.set(
            &tool.upstream,
            &tool.upstream_name,
            json!({ "inputSchema": { "type": "object", "properties": properties } }),
        );
    }
    unpinned.with_lock(&lock)
}

/// Returns `POLICY` with the first occurrence of `from` replaced by `to`.
pub fn edited(from: &str, to: &str) -> String {
    assert!(POLICY.contains(from), "{from}");
    POLICY.replacen(from, to, 1)
}

/// Returns `POLICY` with an HTTP upstream named `api` added, and with the lines `more` after its tools.
pub fn with_api(more: &str) -> String {
    let api = "defaults: { upstream: desk }\nupstreams:\n  api: { http: { base_url: \"http://127.0.0.1:1/v1/\" } }\n";
    format!("{}{more}\n", edited("upstreams:\n", api))
}

/// Returns the action's `status/reason`, or the kind of problem if the command was refused.
pub fn verdict(answered: &Answered) -> String {
    match answered {
        Ok(Answer { action, .. }) => format!("{}/{}", action.status, action.reason),
        Err(problem) => problem.kind.to_string(),
    }
}

pub fn id(answered: &Answered) -> ActionId {
    answered.as_ref().unwrap().action.id()
}

pub fn hello() -> Value {
    json!({ "id": "T-1", "text": "Hello" })
}

pub fn success() -> Outcome {
    Outcome::Succeeded(Json::of(&json!({ "content": [] })).into())
}

impl Rig {
    pub fn new() -> Self {
        Self::with(POLICY)
    }

    /// Returns a rig whose policy is `POLICY` with the lines `more` after its tools.
    pub fn with_tools(more: &str) -> Self {
        Self::with(&format!("{POLICY}{more}\n"))
    }

    pub fn with(policy: &str) -> Self {
        let (policy, now) = (
            Arc::new(compile(policy).unwrap_or_else(|error| panic!("{error}"))),
            Timestamp::from_millis(1_800_000_000_000),
        );
        Self {
            policy,
            now,
            actions: HashMap::new(),
            entries: HashMap::new(),
            events: Vec::new(),
            sent: Vec::new(),
            last_dispatch: None,
            upstream: None,
            read_result: ReadResult::Failed,
            reads: Vec::new(),
            serial: 0,
        }
    }

    pub fn decide(&mut self, command: Command) -> Result<Reply, Problem> {
        let decision = decide(command, self, &self.policy, self.now).unwrap();
        // Each action is serialized and parsed again, as it would be in a real store.
        self.actions.extend(
            decision.actions.iter().map(|action| (action.id(), Json::try_of(action).unwrap().parse().unwrap())),
        );
        for (key, value) in decision.entries {
            match value {
                Some(value) => self.entries.insert(key, serde_json::from_str(value.as_str()).unwrap()),
                None => self.entries.remove(&key),
            };
        }
        self.events.extend(decision.events.iter().map(|event| json!(event)));
        if let Some(dispatch) = decision.dispatch {
            self.sent.push((dispatch.call().tool.clone(), dispatch.call().arguments.parse().unwrap()));
            self.last_dispatch = Some(dispatch.into());
        }
        self.policy = decision.policy.unwrap_or(self.policy.clone());
        decision.reply
    }

    pub fn answer(&mut self, command: Command) -> Answered {
        match self.decide(command)? {
            Reply::Action(answer) => Ok(answer),
            other => panic!("{other:?}"),
        }
    }

    pub fn reload(&mut self, text: &str) {
        self.decide(Command::PublishPolicy {
            policy: Arc::new(compile(text).unwrap()),
            cause: PublishCause::Reload { by: None, over: None },
        })
        .unwrap();
    }

    pub fn wait(&mut self, seconds: u32) {
        self.now = self.now.plus_seconds(seconds);
    }

    /// Moves the clock back, and tells `decide` about the step as the store's writer would.
    pub fn set_clock_back(&mut self, seconds: u32) {
        let from = self.now;
        self.now = from.plus_millis(-1000 * i64::from(seconds));
        self.decide(Command::ClockSetBack { last_event_at: from, from }).unwrap();
    }

    /// Moves the clock forward, and tells `decide` about the gap since the last event as the store's writer would.
    pub fn jump_clock_forward(&mut self, seconds: u32) {
        let last_event_at = self.now;
        self.wait(seconds);
        self.decide(Command::NoteClockGap(last_event_at)).unwrap();
    }

    /// Returns the verdict that a call with a new `action_id` would get, without changing the rig.
    pub fn dry_run(&self, run: &Arc<Run>, tool: &str, arguments: Value) -> String {
        verdict(&self.clone().call(run, tool, arguments))
    }

    /// Issues a token to `name`, which revokes that holder's previous token.
    pub fn issue_token(&mut self, name: &str) {
        let (holder, digest) = (self.policy.principal(name).unwrap(), Digest::of(self.seed().salt));
        self.decide(Command::SetToken { holder, digest: Some(digest) }).unwrap();
    }

    /// Returns the person `name`, authenticated by the token that was issued to them.
    pub fn with_token(&self, name: &str) -> SignedInPerson {
        SignedInPerson { stamp: Some(Epoch::load(self).unwrap().stamp(name, AuthMethod::IssuedToken)), ..name.into() }
    }

    pub fn token_works(&self, run: &Run) -> bool {
        let state = record_key::run_state(&run.id).load(self).unwrap().unwrap();
        state.token.is_valid(run, &Epoch::load(self).unwrap(), self.now)
    }

    pub fn vote_with_note(&mut self, id: ActionId, choice: Choice, note: &str) -> Answered {
        self.cast(id, "ann", StrongAuthProof::None, Ballot { note: Some(note.to_owned()), ..self.ballot(id, choice) })
    }

    pub fn run(&mut self) -> Arc<Run> {
        self.run_as(|_| {})
    }

    pub fn run_as(&mut self, change: impl FnOnce(&mut Run)) -> Arc<Run> {
        let id = RunId::hosted(format!("run-{}", self.seed().id)).unwrap();
        let mut run = Run { id, host: Some("app".into()), user: Some("customer".into()), ..Run::standing("bot") };
        change(&mut run);
        self.decide(Command::OpenRun { host_token: None, run: run.clone(), task: Input::default() }).unwrap();
        Arc::new(run)
    }

    pub fn add_user_input(&mut self, run: &Run) {
        self.decide(Command::AddInput { run: run.id.clone(), host: Some("app".into()), text: "Try again.".into() })
            .unwrap();
    }

    pub fn check(&mut self, run: &Arc<Run>, tool: &str, arguments: Value, action_id: Option<&str>) -> CheckedCall {
        let proposal =
            Proposal::new(tool.into(), arguments.as_object().unwrap().clone(), action_id.map(Into::into)).unwrap();
        let seed = self.seed();
        self.examine(bind_proposal(&self.policy, run, &proposal, seed).unwrap(), self.upstream_state(tool))
    }

    pub fn examine(&self, bound: CheckedCall, upstream: UpstreamDefinition) -> CheckedCall {
        bound
            .with_user_input(&self.policy, self)
            .unwrap()
            .run_stateless_checks(&self.policy, upstream)
            .check_provenance(&mut provenance::EvidenceIndex::default(), self, self.now)
            .unwrap()
    }

    /// Proposes a call. If the call is dispatched, its action stays `executing` until the test settles it.
    pub fn propose(&mut self, run: &Arc<Run>, tool: &str, arguments: Value, action_id: Option<&str>) -> Answered {
        let checked = self.check(run, tool, arguments, action_id);
        self.answer_with_reads(checked, Command::Propose)
    }

    /// Proposes a new action, and lets it succeed if it is dispatched.
    pub fn call(&mut self, run: &Arc<Run>, tool: &str, arguments: Value) -> Answered {
        let action_id = self.seed().id.to_string();
        let answered = self.propose(run, tool, arguments, Some(&action_id));
        self.finish(answered)
    }

    pub fn finish(&mut self, answered: Answered) -> Answered {
        match answered? {
            Answer { action, replayed: false } if action.status == Status::Executing => {
                self.settle(action.id(), success())
            }
            other => Ok(other),
        }
    }

    pub fn settle(&mut self, id: ActionId, outcome: Outcome) -> Answered {
        self.answer(Command::Settle { id, attempt: self.actions[&id].attempt(), outcome })
    }

    pub fn resume(&mut self, id: ActionId) -> Answered {
        let action = &self.actions[&id];
        match self.recheck(id, self.upstream_state(&action.call.tool)) {
            Command::Resume(resumption, Some(checked)) => {
                self.answer_with_reads(checked, |checked| Command::Resume(resumption, Some(checked)))
            }
            other => self.answer(other),
        }
    }

    pub fn recheck(&self, id: ActionId, upstream: UpstreamDefinition) -> Command {
        let (resumption, bound) = bind_stored_action(&self.policy, &self.actions[&id]);
        Command::Resume(resumption, bound.map(|bound| self.examine(bound, upstream)))
    }

    pub fn answer_with_reads(
        &mut self,
        mut checked: CheckedCall,
        command: impl Fn(CheckedCall) -> Command,
    ) -> Answered {
        loop {
            match self.decide(command(checked.clone()))? {
                Reply::NeedsReads(order) => checked = self.read(checked, order),
                Reply::Action(answer) => return Ok(answer),
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn read(&mut self, checked: CheckedCall, order: ReadsNeeded) -> CheckedCall {
        let plan = checked.plan_reads(order, &self.policy);
        self.reads.extend(plan.permissions().iter().map(|pass| pass.call().arguments.parse::<Value>().unwrap()));
        let reading = |pass: &ReadPermission| match &self.read_result {
            ReadResult::Data(data) => pass.to_read_result(json!({ "structuredContent": data })),
            other => other.clone(),
        };
        let readings = Vec::from_iter(plan.permissions().iter().map(reading));
        checked.with_read_results(plan, &readings)
    }

    pub fn ballot(&self, id: ActionId, choice: Choice) -> Ballot {
        Ballot {
            choice,
            fingerprint: self.actions[&id].call.fingerprint.to_string(),
            note: None,
            edit: None,
            remember: None,
        }
    }

    pub fn vote(&mut self, id: ActionId, person: &str, choice: Choice) -> Answered {
        self.cast(id, person, StrongAuthProof::None, self.ballot(id, choice))
    }

    pub fn cast(&mut self, id: ActionId, person: &str, proof: StrongAuthProof, ballot: Ballot) -> Answered {
        self.answer(Command::Vote { id, person: person.into(), proof, ballot })
    }

    pub fn edit(&mut self, id: ActionId, person: &str, arguments: Value) -> Answered {
        let call = self.actions[&id].call.clone();
        let (edit, ballot) = (self.check(&call.run, &call.tool, arguments, None), self.ballot(id, Choice::Revise));
        self.answer_with_reads(edit, |edit| Command::Vote {
            id,
            person: person.into(),
            proof: StrongAuthProof::None,
            ballot: Ballot { edit: Some(edit), ..ballot.clone() },
        })
    }

    pub fn cancel(&mut self, id: ActionId) -> Answered {
        self.answer(Command::Cancel { id, caller: Caller::Agent(self.actions[&id].call.run.clone()) })
    }

    pub fn resolve(&mut self, id: ActionId, person: &str, resolution: Resolution) -> Answered {
        self.answer(Command::Resolve {
            id,
            person: person.into(),
            proof: StrongAuthProof::None,
            resolution,
            note: None,
        })
    }

    pub fn reopen(&mut self, id: ActionId, person: &str) -> Answered {
        self.answer(Command::Reopen { id, person: person.into(), proof: StrongAuthProof::None })
    }

    /// Asks to roll back an action. If the rollback is dispatched, it stays `executing` until the test settles it.
    pub fn roll_back(&mut self, id: ActionId, person: &str) -> Answered {
        self.roll_back_with(id, person, StrongAuthProof::None)
    }

    pub fn roll_back_with(&mut self, id: ActionId, person: &str, proof: StrongAuthProof) -> Answered {
        let seed = self.seed();
        let (undoing, bound) = bind_rollback(&self.policy, &self.actions[&id], seed);
        let command = |checked| Command::RollBack { undoing: undoing.clone(), checked, person: person.into(), proof };
        let Some(bound) = bound else { return self.answer(command(None)) };
        let upstream = self.upstream_state(&bound.call().tool);
        self.answer_with_reads(bound.run_stateless_checks(&self.policy, upstream), |checked| command(Some(checked)))
    }

    /// Asks to resend an action, and returns whether it was sent again.
    pub fn resend(&mut self, id: ActionId) -> bool {
        let before = self.sent.len();
        self.decide(Command::Resend(id)).unwrap();
        self.sent.len() > before
    }

    /// Makes the action's reconciling read, which returns `self.read_result`.
    pub fn reconcile(&mut self, id: ActionId) -> Answered {
        let reconciler = reconciler_for(&self.policy, &self.actions[&id]).unwrap();
        self.reads.push(reconciler.permission().call().arguments.parse().unwrap());
        self.answer(Command::Reconcile(reconciler.evaluate(&self.read_result)))
    }

    pub fn status_of(&self, id: ActionId) -> String {
        format!("{}/{}", self.actions[&id].status, self.actions[&id].reason)
    }

    /// Proposes `send` in a new run with the `action_id` "it", and has `ann` approve it. Returns the run and the
    /// action.
    pub fn approved(&mut self) -> (Arc<Run>, ActionId) {
        let run = self.run();
        let action = id(&self.propose(&run, "send", hello(), Some("it")));
        assert_eq!(verdict(&self.vote(action, "ann", Choice::Approve)), "approved/approved");
        (run, action)
    }

    fn upstream_state(&self, tool: &str) -> UpstreamDefinition {
        let pinned = self
            .policy
            .tool(tool)
            .and_then(|tool| tool.pin.as_ref())
            .map_or(UpstreamDefinition::NotListed, |pin| UpstreamDefinition::Listed(pin.digest));
        self.upstream.unwrap_or(pinned)
    }

    pub fn seed(&mut self) -> ActionSeed {
        self.serial += 1;
        ActionSeed { id: ActionId::from_bytes(self.serial.to_be_bytes()), salt: self.serial.to_le_bytes() }
    }
}

impl Records for Rig {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        Ok(self.actions.get(&id).cloned())
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        Ok(self.entries.get(key).cloned())
    }
}

pub fn unknown_outcome() -> Outcome {
    Outcome::Unknown(String::new())
}

pub fn refusal() -> Outcome {
    Outcome::Refused(String::new())
}

pub const DAY: u32 = 24 * 60 * 60;
pub const RAN: &str = "completed/policy_allowed";
pub const HELD: &str = "waiting_approval/approval_required";

/// Returns a rig with an extra tool named `it`, which has these `keys` and needs no approval. `sections` follow the
/// tools.
pub fn with_unattended_tool(keys: &str, sections: &str) -> Rig {
    Rig::with_tools(&format!("  it: {{ risk: external, approval: {{ required: false }}, {keys} }}\n{sections}"))
}

/// Asserts that the policy `text` fails to load, and that its first error is on the line with `marker` and contains
/// `expected`.
#[track_caller]
pub fn assert_error(text: &str, marker: &str, expected: &str) {
    let Err(errors) = compile(text) else { panic!("this loaded: {text}") };
    let (error, line) = (&errors.0[0], text.lines().position(|line| line.contains(marker)).unwrap() + 1);
    assert!(
        error.to_string().starts_with(&format!("trainstop.yaml:{line}: ")) && error.to_string().contains(expected),
        "{expected}: {error}"
    );
    assert!(!error.hint.is_empty());
}

/// Asserts that a tool with this `key` fails to load, with an error on the key's line that contains `expected`.
#[track_caller]
pub fn assert_tool_error(key: &str, sections: &str, expected: &str) {
    assert_error(&format!("{POLICY}  it:\n    risk: external\n    {key} # here\n{sections}"), "# here", expected);
}

/// Parses JSON, keeping every digit of its numbers.
pub fn exact(text: &str) -> Value {
    json::parse(text.as_bytes(), 9).unwrap()
}
