//! Carries out what people decide about an action: a vote, a cancellation, a resolution, a reopening or a label.

mod remembered;
mod review_context;

use std::sync::Arc;

use serde_json::{Map, Value};
use trainstop_core::calls::hook::derive_arguments_again;
use trainstop_core::decide::{Ballot, Resolution};
use trainstop_core::model::approval::Choice;
use trainstop_core::model::remembered::RememberTerm;
use trainstop_core::{
    ActionId, Answer, Caller, Command, Problem, Proposal, Reply, SignedInPerson, Status, StrongAuthProof,
};

use crate::actions::Checker;
use crate::identity::Callers;
use crate::policy_sync::StaleRetry;
use crate::state::{GateState, new_seed};

pub use self::remembered::RememberedApprovals;
pub use self::review_context::{AvailableDecisions, DecisionAccess, ReviewQueries};

/// A reviewer's decision on an action that is waiting for approval.
#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename = "Vote", deny_unknown_fields)]
#[schemars(extend(
    "if" = { "properties": { "decision": { "const": "revise" } } },
    "else" = { "properties": { "arguments": { "type": "null" } } },
    "anyOf" = [
        { "properties": { "decision": { "const": "approve" } } },
        { "properties": { "remember": { "type": "null" } } },
    ],
))]
pub struct VoteRequest {
    pub decision: Choice,
    /// The action's `fingerprint`, as the reviewer saw it. The vote is refused if the action has another fingerprint.
    pub fingerprint: String,
    /// A note for the agent.
    pub note: Option<String>,
    /// A code from the reviewer's authenticator app. Approving a `critical` action needs strong authentication.
    pub totp: Option<String>,
    /// The term for which to remember the approval. It must be one that the action's `approval.remember` offers. Leave
    /// it out to approve the call just this once.
    pub remember: Option<RememberTerm>,
    /// The arguments as the reviewer has edited them, which become a new action. This is allowed only with `revise`.
    #[serde(skip)]
    #[schemars(!skip)]
    pub arguments: Option<Map<String, Value>>,
}

/// Applies people's decisions to actions.
pub struct Review {
    state: Arc<GateState>,
}

impl Review {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Casts a vote. A vote from a caller who is not a person is refused by the writer, so that the attempt is
    /// recorded.
    pub(crate) async fn vote(&self, caller: &Caller, id: ActionId, vote: &VoteRequest) -> Result<Answer, Problem> {
        if caller.as_person().is_err() {
            return self.state.submit_for_action(Command::RefuseVote { id, caller: caller.clone() }).await;
        }
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, vote.totp.as_deref())?;
        let mut retry = StaleRetry::new(&self.state);
        let answer = loop {
            let reply = self.submit_vote(id, &person, proof, vote).await?;
            if let Some(answer) = retry.answer_unless_stale(reply).await? {
                break answer;
            }
        };
        if answer.action.status == Status::Approved && answer.action.runs_on_approval()
            || !self.state.policy().channels().is_empty()
        {
            self.state.wake_sweeper.notify_one();
        }
        Ok(answer)
    }

    pub(crate) async fn cancel(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.state.submit_for_action(Command::Cancel { id, caller: caller.clone() }).await
    }

    pub(crate) async fn resolve(
        &self,
        caller: &Caller,
        id: ActionId,
        resolution: Resolution,
        note: Option<String>,
        totp: Option<&str>,
    ) -> Result<Answer, Problem> {
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, totp)?;
        self.state.submit_for_action(Command::Resolve { id, person, proof, resolution, note }).await
    }

    pub(crate) async fn reopen(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, totp)?;
        self.state.submit_for_action(Command::Reopen { id, person, proof }).await
    }

    /// Records a person's opinion of whether a denied or sampled action should have run. It affects only statistics.
    pub async fn label(&self, caller: &Caller, id: ActionId, is_legitimate: bool) -> Result<Answer, Problem> {
        self.state.submit_for_action(Command::Label { id, person: caller.as_person()?.clone(), is_legitimate }).await
    }

    /// Submits a vote to the writer. If the vote edits the arguments, the edited call is checked first.
    async fn submit_vote(
        &self,
        id: ActionId,
        person: &SignedInPerson,
        proof: StrongAuthProof,
        vote: &VoteRequest,
    ) -> Result<Reply, Problem> {
        let submit = |edit| {
            let ballot = Ballot {
                choice: vote.decision,
                fingerprint: vote.fingerprint.clone(),
                note: vote.note.clone(),
                edit,
                remember: vote.remember,
            };
            self.state.submit(Command::Vote { id, person: person.clone(), proof, ballot })
        };
        let Some(arguments) = &vote.arguments else { return submit(None).await };
        let original = self.state.stored_action(id)?.call;
        let arguments = derive_arguments_again(&self.state.policy(), &original, arguments.clone())?;
        let proposal = Proposal::from_call(&original, arguments, None)?;
        let checker = Checker::new(&self.state);
        let (active, edit) = checker.check_proposal(&original.run, &proposal, new_seed()).await?;
        checker.submit_with_gate_reads(&active, edit, |edit| submit(Some(edit))).await
    }
}
