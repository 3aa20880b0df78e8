//! [`decide`]: the one function through which every stored change passes. Each command has a file.

mod cancel;
mod deadline;
mod dispatch;
mod draft;
mod propose;
mod publish;
mod reopen;
mod resolve;
mod resume;
mod reviewer;
mod run;
mod settle;
mod stops;
mod token;
mod vote;

use std::sync::Arc;

pub use dispatch::{Dispatch, PERMIT_SECONDS};
pub use publish::Cause;
pub use resolve::Resolution;
pub use vote::Ballot;

use self::draft::{Draft, Halt};
use crate::access::{Caller, Principal, Proof};
use crate::action::{Action, Answer};
use crate::checked::{Checked, FinishedRead, Rechecked};
use crate::digest::Digest;
use crate::event::Event;
use crate::ids::{ActionId, RunId};
use crate::json::Json;
use crate::outcome::Outcome;
use crate::policy::Policy;
use crate::problem::Problem;
use crate::records::{RawKey, Records, Unreadable};
use crate::run::{Input, Run};
use crate::time::Timestamp;

#[derive(Clone, Debug)]
pub enum Command {
    Propose(Checked),
    RecordRead(FinishedRead),
    Resume(Rechecked),
    Vote {
        id: ActionId,
        person: String,
        proof: Proof,
        ballot: Ballot,
    },
    Cancel {
        id: ActionId,
        caller: Caller,
    },
    Settle {
        id: ActionId,
        outcome: Outcome,
    },
    Resolve {
        id: ActionId,
        person: String,
        proof: Proof,
        resolution: Resolution,
        note: Option<String>,
    },
    Reopen {
        id: ActionId,
        person: String,
        proof: Proof,
    },
    /// Applies the action's deadline, if that has passed.
    Sweep(ActionId),
    /// The process that was dispatching the action is gone.
    Abandon(ActionId),
    OpenRun {
        run: Run,
        task: Input,
    },
    AddInput {
        run: RunId,
        host: String,
        text: String,
    },
    Publish {
        policy: Arc<Policy>,
        cause: Cause,
    },
    /// Replaces the holder's issued token, or with no digest, revokes it.
    SetToken {
        holder: Principal,
        digest: Option<Digest>,
    },
}

/// What to store. The dispatch and the reply may be released only once all of it is committed.
#[derive(Debug)]
#[must_use]
pub struct Decision {
    pub actions: Vec<Action>,
    /// An entry with no value is deleted.
    pub entries: Vec<(RawKey, Option<Json>)>,
    pub events: Vec<Event>,
    /// The policy in force from this decision on.
    pub policy: Option<Arc<Policy>>,
    pub dispatch: Option<Dispatch>,
    pub reply: Result<Reply, Problem>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every reply is an action")]
pub enum Reply {
    Action(Answer),
    Done,
    /// The policy, or the action, has moved since the call was checked. Check it again.
    Stale,
}

/// A refusal is a [`Decision`] too. An error means that nothing could be decided.
pub fn decide(
    command: Command,
    records: &dyn Records,
    policy: &Policy,
    now: Timestamp,
) -> Result<Decision, Unreadable> {
    let mut draft = Draft::new(records, policy, now);
    let d = &mut draft;
    let reply = match command {
        Command::Propose(checked) => propose::propose(d, checked),
        Command::RecordRead(read) => propose::record_read(d, read),
        Command::Resume(rechecked) => resume::resume(d, rechecked),
        Command::Vote { id, person, proof, ballot } => vote::vote(d, id, &person, proof, ballot),
        Command::Cancel { id, caller } => cancel::cancel(d, id, &caller),
        Command::Settle { id, outcome } => settle::settle(d, id, outcome),
        Command::Resolve { id, person, proof, resolution, note } => {
            resolve::resolve(d, id, &person, proof, resolution, note)
        }
        Command::Reopen { id, person, proof } => reopen::reopen(d, id, &person, proof),
        Command::Sweep(id) => deadline::current(d, id).map(Reply::from),
        Command::Abandon(id) => deadline::abandon(d, id),
        Command::OpenRun { run, task } => run::open(d, run, &task),
        Command::AddInput { run, host, text } => run::add_input(d, &run, host, text),
        Command::Publish { policy, cause } => publish::publish(d, policy, cause),
        Command::SetToken { holder, digest } => token::set(d, &holder, digest),
    };
    match reply {
        Ok(reply) => Ok(draft.finish(Ok(reply))),
        Err(Halt::Refused(problem)) => Ok(draft.finish(Err(problem))),
        Err(Halt::Unreadable(error)) => Err(error),
    }
}

impl From<Action> for Reply {
    fn from(action: Action) -> Self {
        Self::Action(action.into())
    }
}
