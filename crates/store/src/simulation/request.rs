//! The requests that a simulated node receives, and their translation into the commands that the real gate would
//! submit.

use serde_json::{Map, Value};
use trainstop_core::calls::checked::{bind_proposal, bind_stored_action, resume_target};
use trainstop_core::calls::gate_reads::ReadsNeeded;
use trainstop_core::calls::recovery::{Reconciliation, bind_rollback, reconciler_for};
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::decide::{Ballot, PublishCause, Resolution};
use trainstop_core::model::approval::Choice;
use trainstop_core::model::caller::AuthMethod;
use trainstop_core::model::run::Input;
use trainstop_core::provenance::EvidenceIndex;
use trainstop_core::state::epoch::Epoch;
use trainstop_core::{
    ActionId, ActionSeed, Caller, CheckedCall, Command, Digest, Outcome, Policy, Principal, Proposal, Run,
    SignedInPerson, StrongAuthProof,
};

use super::history::{ActionOrigin, ApprovalAttempt, CallIntent, SimulationLog};
use super::ledger::MemoryDatabase;
use super::node::QueuedCommand;
use super::policy::{POLICY_VERSIONS, RUNS};
use super::tool::MockTool;

/// Something that an agent, a person, an operator or the gate itself asks a node to do.
#[derive(Clone)]
pub enum NodeRequest {
    Propose(CallIntent, ActionSeed),
    Resume(ActionId),
    Approve(ApprovalAttempt),
    Refuse(ActionId, &'static str, Choice),
    /// A reviewer edits the action. The number is the new amount.
    Edit(ActionId, &'static str, u64, ActionSeed),
    Cancel(ActionId),
    Detach(ActionId),
    Resolve(ActionId, &'static str, Resolution),
    RollBack(ActionId, &'static str, ActionSeed),
    Publish(usize, PublishCause),
    /// The executor reports an outcome. The number says which attempt it belongs to.
    Settle(ActionId, u32, Outcome),
    /// The executor asks to send the call again. The outcome is recorded if no new permit is given.
    Resend(ActionId, u32, Outcome),
    Disconnect(ActionId),
    Deliver(ActionId),
    /// An operator replaces the holder's token, which revokes the old token.
    Revoke(Principal, ActionSeed),
    Open(usize),
    Close(usize),
    AddInput(usize),
    Tick,
    Erase(ActionId),
    Sweep(ActionId),
    Reconcile(ActionId),
    Abandon(ActionId),
}

impl NodeRequest {
    /// Records what the agent or person asked for, so that the auditor can compare it with what happened.
    pub fn record_intent(&self, history: &mut SimulationLog) {
        match *self {
            Self::Propose(intent, seed) => _ = history.asked.insert(seed.id, (intent, ActionOrigin::Agent)),
            Self::Approve(approval) => history.approvals.push(approval),
            Self::Disconnect(id) | Self::Detach(id) => history.abandoned.push(id),
            Self::Edit(id, _, amount, seed) => {
                history
                    .asked
                    .insert(seed.id, (CallIntent { amount, ..history.asked[&id].0 }, ActionOrigin::EditOf(id)));
            }
            Self::RollBack(id, by, seed) => {
                let intent = CallIntent { tool: "restore", action_id: None, ..history.asked[&id].0 };
                history.asked.insert(seed.id, (intent, ActionOrigin::RollbackOf(id)));
                history.approvals.push(ApprovalAttempt {
                    id: seed.id,
                    by,
                    is_strong: false,
                    has_right_fingerprint: true,
                });
            }
            _ => {}
        }
    }

    /// Builds the command for this request. As in the real gate, the checks run outside the write lock, on the records
    /// that are stored now.
    pub fn command(&self, policy: &Policy, disk: &MemoryDatabase, history: &SimulationLog, tool: &MockTool) -> Command {
        let stored = |id| &*disk.actions[&id];
        let records = disk.records();
        let examine = |bound: CheckedCall| {
            bound
                .run_stateless_checks(policy, UpstreamDefinition::NotAsked)
                .check_provenance(&mut EvidenceIndex::default(), &records, disk.now)
                .unwrap()
        };
        let check = |intent: CallIntent, seed| {
            examine(bind_proposal(policy, &RUNS[intent.run], &proposal(intent), seed).unwrap())
        };
        let ballot = |id, choice, edit| Ballot {
            choice,
            fingerprint: stored(id).call.fingerprint.to_string(),
            note: None,
            edit,
            remember: None,
        };
        let epoch = Epoch::load(&records).unwrap();
        let with_token =
            |name: &str| SignedInPerson { stamp: Some(epoch.stamp(name, AuthMethod::IssuedToken)), ..name.into() };
        let vote = |id, by: &str, proof, ballot| Command::Vote { id, person: with_token(by), proof, ballot };
        let strong = StrongAuthProof::SignedIn { at: disk.now };
        match self.clone() {
            Self::Propose(intent, seed) => Command::Propose(check(intent, seed)),
            Self::Resume(id) if !stored(id).status.is_pending() => {
                Command::Resume(resume_target(policy, stored(id)), None)
            }
            Self::Resume(id) => {
                let (resumption, bound) = bind_stored_action(policy, stored(id));
                Command::Resume(resumption, bound.map(examine))
            }
            Self::Approve(ApprovalAttempt { id, by, is_strong, has_right_fingerprint }) => {
                let mut ballot = ballot(id, Choice::Approve, None);
                if !has_right_fingerprint {
                    ballot.fingerprint = "0".repeat(64);
                }
                vote(id, by, if is_strong { strong } else { StrongAuthProof::None }, ballot)
            }
            Self::Refuse(id, by, choice) => vote(id, by, StrongAuthProof::None, ballot(id, choice, None)),
            Self::Edit(id, by, amount, seed) => {
                let edit = check(CallIntent { amount, action_id: None, ..history.asked[&id].0 }, seed);
                vote(id, by, StrongAuthProof::None, ballot(id, Choice::Revise, Some(edit)))
            }
            Self::Cancel(id) => Command::Cancel { id, caller: Caller::Agent(stored(id).call.run.clone()) },
            Self::Detach(id) => Command::Detach(id),
            Self::Resolve(id, by, resolution) => {
                Command::Resolve { id, person: by.into(), proof: strong, resolution, note: None }
            }
            Self::RollBack(id, by, seed) => {
                let (undoing, bound) = bind_rollback(policy, stored(id), seed);
                Command::RollBack {
                    undoing,
                    checked: bound.map(examine),
                    person: by.into(),
                    proof: StrongAuthProof::None,
                }
            }
            Self::Publish(version, cause) => Command::PublishPolicy { policy: POLICY_VERSIONS[version].clone(), cause },
            Self::Settle(id, attempt, outcome) => Command::Settle { id, attempt, outcome },
            Self::Resend(id, ..) => Command::Resend(id),
            Self::Disconnect(id) => Command::MarkUndelivered(id),
            Self::Deliver(id) => Command::MarkDelivered(id),
            Self::Revoke(holder, seed) => Command::SetToken { holder, digest: Some(Digest::of(seed.salt)) },
            Self::Open(run) => open(run),
            Self::Close(run) => Command::CloseRun { run: RUNS[run].id.to_string(), by: Caller::Host("app".to_owned()) },
            Self::AddInput(run) => {
                Command::AddInput { run: RUNS[run].id.clone(), host: RUNS[run].host.clone(), text: "Go on.".to_owned() }
            }
            Self::Tick => Command::Tick { ran_seconds: 0 },
            Self::Erase(id) => Command::Erase(id),
            Self::Sweep(id) => Command::Sweep(id),
            Self::Reconcile(id) => Command::Reconcile(reconciler_for(policy, stored(id)).map_or(
                Reconciliation::inconclusive(id),
                |reconciler| {
                    let read_result = tool.read(reconciler.permission());
                    reconciler.evaluate(&read_result)
                },
            )),
            Self::Abandon(id) => Command::Abandon(id),
        }
    }
}

impl QueuedCommand {
    /// Makes the reads that `decide` asked for, and adds their results to the command so that it can be submitted
    /// again.
    pub fn read(&mut self, order: ReadsNeeded, tool: &MockTool) {
        let (Command::Propose(checked)
        | Command::Resume(_, Some(checked))
        | Command::Vote { ballot: Ballot { edit: Some(checked), .. }, .. }
        | Command::RollBack { checked: Some(checked), .. }) = &mut self.command
        else {
            panic!("reads were ordered for {:?}", self.command)
        };
        let plan = checked.plan_reads(order, &self.checked_under);
        let read_results = Vec::from_iter(plan.permissions().iter().map(|permission| tool.read(permission)));
        *checked = checked.clone().with_read_results(plan, &read_results);
    }
}

/// Returns the command that opens a run. Only the first run's task names a contact.
pub fn open(run: usize) -> Command {
    let text = if run == 0 { "Write to contact 2 today" } else { "" }.to_owned();
    Command::OpenRun { run: Run::clone(&RUNS[run]), task: Input { text, facts: Vec::new() }, host_token: None }
}

fn proposal(CallIntent { tool, order, amount, action_id, .. }: CallIntent) -> Proposal {
    let arguments = Map::from_iter([("order".to_owned(), Value::from(order)), ("amount".to_owned(), amount.into())]);
    Proposal::new(tool.to_owned(), arguments, action_id.map(|id| id.to_string())).unwrap()
}
