//! Plays one scenario. The player takes the gate's role: it turns each step into commands for `decide`, commits the
//! decisions to memory, and answers tool calls with canned results.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use trainstop_core::base::ids::{ActionId, RunId};
use trainstop_core::base::json::digest_by_value;
use trainstop_core::base::problem::{Problem, ProblemKind};
use trainstop_core::base::time::Timestamp;
use trainstop_core::calls::checked::{ActionSeed, CheckedCall, ReadPermission, bind_proposal, bind_stored_action};
use trainstop_core::calls::outcome::Outcome;
use trainstop_core::calls::recovery::{Reconciliation, bind_rollback, reconciler_for};
use trainstop_core::checks::{ReadResult, UpstreamDefinition};
use trainstop_core::decide::{Ballot, Command, Dispatch, NewOverride, Reply, decide};
use trainstop_core::model::action::{Action, Answer};
use trainstop_core::model::caller::{Caller, SignedInPerson, StrongAuthProof};
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::model::proposal::Proposal;
use trainstop_core::model::run::{Input, Run};
use trainstop_core::model::status::Status;
use trainstop_core::model::tool_result::{data_of, result_from_data};
use trainstop_core::policy::{Policy, Route, Tool};
use trainstop_core::provenance::EvidenceIndex;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::state::records::RecordError;

use crate::file::{CannedFailure, Expectation, RunFile, ScenarioFile, ScenarioStep};
use crate::memory::MemoryRecords;
use crate::result::{Mismatch, ScenarioResult};

/// The time at which every scenario's virtual clock starts, which is 2030-01-01.
const START: Timestamp = Timestamp::from_millis(1_893_456_000_000);

/// The state of a scenario that is being played.
struct ScenarioPlayer<'a> {
    policy: &'a Policy,
    memory: MemoryRecords,
    now: Timestamp,
    run: Arc<Run>,
    /// The result or failure with which each tool currently responds.
    canned: HashMap<String, Result<Value, CannedFailure>>,
    /// The actions so far, keyed by the scenario's `action_id`. The key `None` holds the latest action.
    actions_by_name: HashMap<Option<String>, ActionId>,
    /// The number of side effects that have been sent.
    effects: usize,
    /// A counter from which ids are made, so that every play of a scenario is the same.
    serial: u128,
}

/// Plays a scenario and compares each step with its `expect`. `line_of` gives the line number of a step from its index.
pub(super) fn scenario(policy: &Policy, scenario: &ScenarioFile, line_of: impl Fn(usize) -> u64) -> ScenarioResult {
    let mut player = ScenarioPlayer {
        policy,
        memory: MemoryRecords::default(),
        now: START,
        run: Run::standing("").into(),
        canned: HashMap::new(),
        actions_by_name: HashMap::new(),
        effects: 0,
        serial: 0,
    };
    let mut played = ScenarioResult { name: scenario.name.clone(), mismatches: Vec::new(), warnings: Vec::new() };
    if let Err(Problem { kind, detail: message }) = player.open_run(&scenario.run) {
        let expected = json!({ "reason": null });
        let actual = json!({ "reason": kind });
        played.mismatches.push(Mismatch { line: line_of(0), step: "its run".to_owned(), expected, actual, message });
        return played;
    }
    player.set_canned_responses(&scenario.results, &scenario.failures);
    for (index, step) in scenario.steps.iter().enumerate() {
        player.set_canned_responses(&step.results, &step.failures);
        let done = player.perform(step);
        let line = line_of(index);
        if step.expect.as_ref().is_none_or(|expect| expect.reason.is_none()) {
            let unknown = step
                .call
                .iter()
                .filter(|call| policy.tool(&call.tool).is_none())
                .map(|call| format!("There is no tool `{}`.", call.tool));
            played
                .warnings
                .extend(unknown.chain(done.as_ref().err().map(Problem::to_string)).map(|surprise| (line, surprise)));
        }
        played.mismatches.extend(player.compare(step, done).map(|(expected, actual, message)| {
            let verb = step.operations().first().copied().unwrap_or("expect");
            let subject = step
                .call
                .as_ref()
                .map(|call| &call.tool)
                .or(step.person())
                .map_or(String::new(), |subject| format!(" {subject}"));
            Mismatch { line, step: format!("step {}, {verb}{subject}", index + 1), expected, actual, message }
        }));
    }
    played
}

impl ScenarioPlayer<'_> {
    /// Performs a step's operation. Returns true if the answer was a replay of an earlier outcome.
    fn perform(&mut self, step: &ScenarioStep) -> Result<bool, Problem> {
        let person = SignedInPerson::from(step.person().cloned().unwrap_or_default());
        let proof = StrongAuthProof::SignedIn { at: self.now };
        let reply = if let Some(call) = &step.call {
            let proposal = Proposal::new(call.tool.clone(), call.arguments.clone(), call.action_id.clone())?;
            let is_proxys = self.policy.tool(&call.tool).is_some_and(|tool| tool.proxy_route().is_some());
            let proposal = if is_proxys { proposal.for_proxy() } else { proposal };
            let checked = self.check(&self.run.clone(), &proposal)?;
            let reply = self.decide_checked(checked, Command::Propose)?;
            let reply = self.resume_if_pending(reply)?;
            self.deliver(reply)?
        } else if let Some(action) = step.target().and_then(|_| self.target_action(step)).cloned() {
            self.actions_by_name.insert(None, action.id());
            self.act_on(&action, step)?
        } else if let Some(step_override) = &step.r#override {
            let new = NewOverride {
                target: OverrideTarget::Check { check: step_override.check.clone(), tool: step_override.tool.clone() },
                reason: "A scenario".to_owned(),
                ttl_seconds: step_override.ttl_seconds,
            };
            let id = self.next_seed().id.with_prefix("ovr");
            self.decide(Command::BeginOverride { id, person, proof, new })?
        } else if let Some(run) = &step.run {
            self.open_run(run)?
        } else if let Some(text) = &step.input {
            self.decide(Command::AddInput { run: self.run.id.clone(), host: None, text: text.clone() })?
        } else {
            self.now = self.now.plus_seconds(step.wait_seconds.unwrap_or(0));
            Reply::Done
        };
        let replayed = matches!(reply, Reply::Action(Answer { replayed: true, .. }));
        if let Reply::Action(Answer { action, .. }) = reply {
            let action_id = step.call.as_ref().and_then(|call| call.action_id.clone());
            self.actions_by_name.extend([(None, action.id()), (action_id, action.id())]);
        }
        self.sweep()?;
        Ok(replayed)
    }

    /// Performs a step that applies to an earlier action: a vote, resolution, reopening, rollback, cancellation or
    /// resume.
    fn act_on(&mut self, action: &Action, step: &ScenarioStep) -> Result<Reply, Problem> {
        let id = action.id();
        let person = SignedInPerson::from(step.person().cloned().unwrap_or_default());
        let proof = StrongAuthProof::SignedIn { at: self.now };
        if let Some(vote) = &step.vote {
            let proof = StrongAuthProof::SignedIn {
                at: Timestamp::from_millis(self.now.millis() - i64::from(vote.auth_age_seconds) * 1000),
            };
            let ballot = Ballot {
                choice: vote.decision,
                fingerprint: action.call.fingerprint.to_string(),
                note: vote.note.clone(),
                edit: None,
                remember: vote.remember,
            };
            let command =
                |edit| Command::Vote { id, person: person.clone(), proof, ballot: Ballot { edit, ..ballot.clone() } };
            let Some(arguments) = &vote.arguments else { return self.decide(command(None)) };
            let edit =
                self.check(&action.call.run, &Proposal::new(action.call.tool.clone(), arguments.clone(), None)?)?;
            self.decide_checked(edit, |edit| command(Some(edit)))
        } else if let Some(resolve) = &step.resolve {
            self.decide(Command::Resolve { id, person, proof, resolution: resolve.outcome, note: None })
        } else if step.reopen.is_some() {
            self.decide(Command::Reopen { id, person, proof })
        } else if step.rollback.is_some() {
            let (undoing, bound) = bind_rollback(self.policy, action, self.next_seed());
            let command =
                |checked| Command::RollBack { undoing: undoing.clone(), checked, person: person.clone(), proof };
            match bound {
                Some(bound) => self.decide_checked(self.examine(bound)?, |checked| command(Some(checked))),
                None => self.decide(command(None)),
            }
        } else if step.cancel.is_some() {
            self.decide(Command::Cancel { id, caller: Caller::Agent(action.call.run.clone()) })
        } else {
            let reply = match self.resume(action)? {
                Reply::Action(edit) if edit.action.id() != id => self.resume_if_pending(Reply::Action(edit))?,
                other => other,
            };
            self.deliver(reply)
        }
    }

    /// Records that the agent has received an action's outcome. In a scenario, an answer is never lost on its way to
    /// the agent.
    fn deliver(&mut self, reply: Reply) -> Result<Reply, Problem> {
        if let Reply::Action(answer) = &reply
            && answer.delivers_outcome()
        {
            self.decide(Command::MarkDelivered(answer.action.id()))?;
        }
        Ok(reply)
    }

    /// Resumes the action in `reply` if it is pending. The gate does the same when an agent repeats a proposal, or
    /// resumes an action that a reviewer has replaced with an edit.
    fn resume_if_pending(&mut self, reply: Reply) -> Result<Reply, Problem> {
        match reply {
            Reply::Action(Answer { action, .. }) if action.status.is_pending() => self.resume(&action),
            other => Ok(other),
        }
    }

    fn resume(&mut self, action: &Action) -> Result<Reply, Problem> {
        match bind_stored_action(self.policy, action) {
            (resumption, Some(bound)) => {
                self.decide_checked(self.examine(bound)?, |checked| Command::Resume(resumption, Some(checked)))
            }
            (resumption, None) => self.decide(Command::Resume(resumption, None)),
        }
    }

    /// Does the sweeper's work: applies the deadlines that have passed, and reconciles the actions that are in doubt.
    fn sweep(&mut self) -> Result<(), Problem> {
        let due = self.memory.actions.values().filter(|action| action.due_at().is_some_and(|due| due <= self.now));
        for id in Vec::from_iter(due.map(Action::id)) {
            match self.decide(Command::Sweep(id))? {
                Reply::Action(Answer { action, .. }) if action.status == Status::Unknown => {
                    let read = reconciler_for(self.policy, &action)
                        .map(|reconciler| (self.canned_read_result(reconciler.permission()), reconciler));
                    let found = read.map_or(Reconciliation::inconclusive(id), |(reading, reconciler)| {
                        reconciler.evaluate(&reading)
                    });
                    self.decide(Command::Reconcile(found))?
                }
                swept => self.resume_if_pending(swept)?,
            };
        }
        Ok(())
    }

    fn check(&mut self, run: &Arc<Run>, proposal: &Proposal) -> Result<CheckedCall, Problem> {
        let seed = self.next_seed();
        self.examine(bind_proposal(self.policy, run, proposal, seed)?)
    }

    /// Runs the checks that come before `decide`, including provenance, on a bound call.
    fn examine(&self, bound: CheckedCall) -> Result<CheckedCall, Problem> {
        bound
            .with_user_input(self.policy, &self.memory)
            .map_err(unreadable)?
            .run_stateless_checks(self.policy, UpstreamDefinition::NotAsked)
            .check_provenance(&mut EvidenceIndex::default(), &self.memory, self.now)
            .map_err(unreadable)
    }

    /// Decides a checked call. If `decide` asks for reads first, answers them with canned results and decides again.
    fn decide_checked(
        &mut self,
        mut checked: CheckedCall,
        command: impl Fn(CheckedCall) -> Command,
    ) -> Result<Reply, Problem> {
        loop {
            let order = match self.decide(command(checked.clone()))? {
                Reply::NeedsReads(order) => order,
                other => return Ok(other),
            };
            let plan = checked.plan_reads(order, self.policy);
            let read_results =
                Vec::from_iter(plan.permissions().iter().map(|permission| self.canned_read_result(permission)));
            checked = checked.with_read_results(plan, &read_results);
        }
    }

    /// Decides and commits a command. If the decision dispatches a call, settles the call at once with its canned
    /// outcome.
    fn decide(&mut self, command: Command) -> Result<Reply, Problem> {
        let decision = decide(command, &self.memory, self.policy, self.now).map_err(unreadable)?;
        self.memory.commit(&decision);
        let Some(dispatch) = decision.dispatch else { return decision.reply };
        let outcome = self.outcome(&dispatch);
        self.effects += usize::from(dispatch.call().is_side_effect() && !matches!(outcome, Outcome::NotSent(_)));
        self.decide(Command::Settle { id: dispatch.call().id, attempt: dispatch.attempt(), outcome })
    }

    /// Returns the canned outcome of a dispatched call. A tool with no canned result returns an empty object.
    fn outcome(&self, dispatch: &Dispatch) -> Outcome {
        let of_result = |result| Outcome::from_result(result, dispatch.tool(), &dispatch.call().run);
        match self.canned.get(&dispatch.call().tool).unwrap_or(&Ok(json!({}))) {
            Ok(data) => of_result(canned_result(dispatch.tool(), data)),
            Err(CannedFailure::Error) => of_result(json!({ "content": [], "isError": true })),
            Err(CannedFailure::Timeout) => Outcome::Unknown("The server did not answer in time.".to_owned()),
            Err(CannedFailure::Unreachable) => Outcome::unreachable(),
            Err(CannedFailure::Refused) => Outcome::Refused("The server refused it.".to_owned()),
        }
    }

    /// Returns the canned response to a read that the gate makes itself. A read with no canned result fails.
    fn canned_read_result(&self, permission: &ReadPermission) -> ReadResult {
        match self.canned.get(&permission.call().tool) {
            Some(Ok(data)) => permission.to_read_result(canned_result(permission.tool(), data)),
            Some(Err(CannedFailure::Timeout)) => ReadResult::TimedOut,
            Some(Err(CannedFailure::Error | CannedFailure::Unreachable | CannedFailure::Refused)) | None => {
                ReadResult::Failed
            }
        }
    }

    /// Opens a run and makes it the current run. The run has no host, so that a policy without hosts can be tested too.
    fn open_run(&mut self, RunFile { agent, user, tenant, tools, task, facts }: &RunFile) -> Result<Reply, Problem> {
        let id = RunId::hosted(self.next_seed().id.with_prefix("run"))?;
        let run = Run {
            id,
            agent: agent.clone(),
            host: None,
            user: user.clone(),
            tenant: tenant.clone(),
            tools: tools.clone(),
            revocations_seen: None,
        };
        self.run = Arc::new(run.clone());
        self.decide(Command::OpenRun {
            run,
            task: Input { text: task.clone().unwrap_or_default(), facts: facts.clone() },
            host_token: None,
        })
    }

    fn set_canned_responses(&mut self, results: &BTreeMap<String, Value>, failures: &BTreeMap<String, CannedFailure>) {
        self.canned.extend(results.iter().map(|(tool, data)| (tool.clone(), Ok(data.clone()))));
        self.canned.extend(failures.iter().map(|(tool, failure)| (tool.clone(), Err(*failure))));
    }

    /// Returns the earlier action that a step applies to.
    fn target_action(&self, step: &ScenarioStep) -> Option<&Action> {
        self.memory.actions.get(self.actions_by_name.get(&step.target().flatten().cloned())?)
    }

    /// Compares a step's outcome with its `expect`. If they differ, returns the expected fields, the actual fields and
    /// the gate's message.
    fn compare(&self, step: &ScenarioStep, done: Result<bool, Problem>) -> Option<(Value, Value, String)> {
        let was_refused_call = done.is_err() && step.target().is_none();
        let action =
            self.actions_by_name.get(&None).and_then(|id| self.memory.actions.get(id)).filter(|_| !was_refused_call);
        let expected = match &step.expect {
            Some(expect) => Expectation::fields(expect),
            // A refused step is a mismatch even without an `expect`, because the later steps would no longer test what
            // their author intended.
            None if was_refused_call => Map::from_iter([("reason".to_owned(), Value::Null)]),
            None => return None,
        };
        let named_checks = step.expect.iter().flat_map(|expect| expect.checks.iter().flatten());
        let outcome_of = |name: &String| {
            action?.checks.iter().filter(|finding| finding.check == *name).map(|finding| finding.outcome).max()
        };
        let named_arguments = step.expect.iter().flat_map(|expect| expect.sources.iter().flatten());
        let source_of =
            |name: &String| action?.sightings.iter().filter(|it| it.argument == *name).map(|it| it.source).max();
        let all = json!({
            "sources": BTreeMap::from_iter(named_arguments.map(|(name, _)| (name, source_of(name)))),
            "status": action.map(|action| action.status),
            "reason": done.as_ref().map_or_else(|problem| Some(problem.kind.as_str()), |_| action.map(|action| action.reason.as_str())),
            "effects": self.effects,
            "replayed": done == Ok(true),
            "remembered": action.is_some_and(Action::was_remembered),
            "checks": BTreeMap::from_iter(named_checks.map(|(name, _)| (name, outcome_of(name)))),
            "result": action.and_then(|action| action.output.as_ref()?.parse().ok()).map(|output| data_of(&output)),
        });
        let mut actual =
            Value::from_iter(expected.keys().map(|key| (key.clone(), all.get(key).cloned().unwrap_or_default())));
        let mut expected = Value::Object(expected);
        expected.sort_all_objects();
        actual.sort_all_objects();
        let message = done.map_or_else(
            |problem| problem.detail,
            |replayed| {
                action.map(|action| agent_message(&Answer { action: action.clone(), replayed })).unwrap_or_default()
            },
        );
        (digest_by_value(&expected) != digest_by_value(&actual)).then_some((expected, actual, message))
    }

    fn next_seed(&mut self) -> ActionSeed {
        self.serial += 1;
        ActionSeed { id: ActionId::from_bytes(self.serial.to_be_bytes()), salt: [0; 16] }
    }
}

/// Wraps canned data as a tool's result. For a command tool, a nonzero `exit_code` in the data marks the result as an
/// error.
fn canned_result(tool: &Tool, data: &Value) -> Value {
    let has_failed = matches!(tool.route, Route::Command(..)) && data.get("exit_code").is_some_and(|code| *code != 0);
    result_from_data(data.clone(), has_failed)
}

fn unreadable(error: RecordError) -> Problem {
    ProblemKind::Unavailable.because(error.to_string())
}
