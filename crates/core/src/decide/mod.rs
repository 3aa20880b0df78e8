//! Defines [`decide`], the pure function through which every change to the stored state passes. It takes a [`Command`]
//! and returns a [`Decision`], which the store then commits. It does no IO and reads no clock.
//!
//! Each module imports only from those below it in this list:
//!
//! - `needs` declares what a command reads, so that a store can load it ahead.
//! - `command` lists the commands, and `commands` has the code for each of them.
//! - `reenactment` runs some of the steps again in memory, for a replay.
//! - `steps` has the code that several commands share.
//! - `bookkeeping` updates the reservations, statistics and notices that follow from a decision.
//! - `draft` collects a command's changes.
//! - `decision`, `reply` and `dispatch` define the results.
//!
//! # Adding a command
//!
//! 1. Add a variant to [`Command`]. It must carry any new id or random value that the command needs.
//! 2. Add a file to `commands/` with a function that takes the draft and returns a [`Reply`]. `commands/label.rs` is a
//!    short example. Load an action with `deadline::load_current`, so that its deadlines are applied, and store a
//!    change of its status with `save_action`.
//! 3. Call the function from `run_command` in this file.
//!
//! Validate the request before you change the draft, because the draft is stored even if the command is refused.

mod bookkeeping;
mod command;
mod commands;
mod decision;
mod dispatch;
mod draft;
mod needs;
mod reenactment;
mod reply;
mod steps;

use self::bookkeeping::{notices, tally};
use self::commands::{
    add_input, advance_notices, cancel, clock, close_run, correct, delivery, detach, end_remembered, erase, erase_user,
    halts, invite, label, open_run, overrides, propose, publish, reconcile, record_read, refuse_vote, reopen, resend,
    resolve, restart, resume, rollback, settle, sign_in, sweep, tokens, upstream_sign_in, vote,
};
use self::draft::{DecideResult, Draft, EarlyExit};
use self::steps::reviewer::log_if_refused;
use crate::base::time::Timestamp;
use crate::policy::Policy;
use crate::state::records::{RecordError, Records};

pub use bookkeeping::tally::add_proposal;
pub use command::Command;
pub use commands::correct::WorkflowCorrection;
pub use commands::overrides::NewOverride;
pub use commands::publish::PublishCause;
pub use commands::resolve::Resolution;
pub use commands::upstream_sign_in::SignInChange;
pub use commands::vote::Ballot;
pub use decision::Decision;
pub use dispatch::{Dispatch, PERMIT_SECONDS};
pub(crate) use reenactment::{ReenactedFindings, Reenactment};
pub use reply::Reply;

/// Decides one command, given the stored records, the policy in force and the current time.
///
/// A refusal is also a [`Decision`], with the problem as its reply. An error means that a record could not be read or
/// serialized, and that nothing was decided.
pub fn decide(
    command: Command,
    records: &dyn Records,
    policy: &Policy,
    now: Timestamp,
) -> Result<Decision, RecordError> {
    let mut draft = Draft::new(records, policy, now);
    let reply = run_command(&mut draft, command);
    // The bookkeeping runs after a refusal too, because a refused command may still have expired an action.
    let bookkeeping = tally::count_events(&mut draft).and_then(|()| notices::queue_for_events(&mut draft));
    match bookkeeping.and(reply) {
        Ok(reply) => draft.finish(Ok(reply)),
        Err(EarlyExit::Refused(problem)) => draft.finish(Err(problem)),
        Err(EarlyExit::Unreadable(error)) => Err(error),
    }
}

fn run_command(draft: &mut Draft<'_>, command: Command) -> DecideResult<Reply> {
    match command {
        Command::Propose(checked) => propose::propose(draft, checked),
        Command::RecordRead(read) => record_read::record_read(draft, read),
        Command::Resume(resumption, checked) => resume::resume(draft, resumption, checked),
        Command::Vote { id, person, proof, ballot } => vote::vote(draft, id, &person, proof, ballot),
        Command::Detach(id) => detach::detach(draft, id),
        Command::RefuseVote { id, caller } => refuse_vote::refuse_vote(draft, id, &caller),
        Command::Cancel { id, caller } => cancel::cancel(draft, id, &caller),
        Command::Settle { id, attempt, outcome } => settle::settle(draft, id, attempt, outcome),
        Command::MarkUndelivered(id) => delivery::set_delivered(draft, id, false),
        Command::MarkDelivered(id) => delivery::set_delivered(draft, id, true),
        Command::ClockSetBack { last_event_at, from } => clock::set_back(draft, last_event_at, from),
        Command::NoteClockGap(last_event_at) => clock::note_gap(draft, last_event_at..draft.now),
        Command::Tick { ran_seconds } => clock::tick(draft, ran_seconds),
        Command::Resend(id) => resend::resend(draft, id),
        Command::Reconcile(reconciliation) => reconcile::reconcile(draft, reconciliation),
        Command::RollBack { undoing, checked, person, proof } => {
            rollback::roll_back(draft, undoing, checked, &person, proof)
        }
        Command::Resolve { id, person, proof, resolution, note } => {
            resolve::resolve(draft, id, &person, proof, resolution, note)
        }
        Command::Reopen { id, person, proof } => reopen::reopen(draft, id, &person, proof),
        Command::Sweep(id) => sweep::sweep(draft, id),
        Command::Abandon(id) => restart::abandon(draft, id),
        Command::MarkInDoubt(id) => restart::mark_in_doubt(draft, id),
        Command::RecordRestore => restart::record_restore(draft),
        Command::Label { id, person, is_legitimate } => label::label(draft, id, &person, is_legitimate),
        Command::Erase(id) => erase::erase(draft, id),
        Command::EraseRun { run, days } => erase::erase_run(draft, &run, days),
        Command::BeginErasure { id, person, proof, user } => {
            let reply = erase_user::begin(draft, id, &person, proof, user);
            log_if_refused(draft, &person, "erase", reply)
        }
        Command::CloseErasedRun { erasure, run } => erase_user::close_run(draft, &erasure, &run),
        Command::ForgetRunUser(run) => erase_user::forget_name(draft, &run),
        Command::FinishErasure(id) => erase_user::finish(draft, id),
        Command::SaveErasureCursor { days, terms, id } => erase::save_cursor(draft, days, terms, id),
        Command::SaveInputErasureCursor { days, terms, seq } => erase::save_input_cursor(draft, days, terms, seq),
        Command::Checkpoint => Ok(Reply::Done),
        Command::OpenRun { run, task, host_token } => open_run::open_run(draft, run, &task, host_token),
        Command::CloseRun { run, by } => close_run::close_run(draft, &run, &by),
        Command::AddInput { run, host, text } => add_input::add_input(draft, &run, host, text),
        Command::BeginHalt { id, person, target, reason } => {
            let reply = halts::begin(draft, id, &person, target, reason);
            log_if_refused(draft, &person, "halt", reply)
        }
        Command::EndHalt { id, person } => {
            let reply = halts::end(draft, &id, &person);
            log_if_refused(draft, &person, "end_halt", reply)
        }
        Command::BeginOverride { id, person, proof, new } => {
            let reply = overrides::begin(draft, id, &person, proof, new);
            log_if_refused(draft, &person, "override", reply)
        }
        Command::EndOverride { id, person } => overrides::end(draft, &id, &person),
        Command::EndRemembered { action, person } => {
            let reply = end_remembered::end_for_person(draft, action, &person);
            log_if_refused(draft, &person, "end_remembered", reply)
        }
        Command::SweepRemembered(action) => end_remembered::end_if_lapsed(draft, action),
        Command::CorrectWorkflow { person, proof, correction } => {
            let reply = correct::correct(draft, &person, proof, correction);
            log_if_refused(draft, &person, "correct", reply)
        }
        Command::PublishPolicy { policy, cause } => publish::publish(draft, policy, cause),
        Command::Invite { person, digest, reset } => invite::invite(draft, person, digest, reset),
        Command::SignIn(new, entry) => sign_in::sign_in(draft, new, entry),
        Command::SignOut(digest) => sign_in::sign_out(draft, digest),
        Command::ChangeUpstreamSignIn { user, change } => upstream_sign_in::change(draft, user.as_ref(), change),
        Command::AdvanceNotices { channel, until, next_has_failed } => {
            advance_notices::advance_notices(draft, &channel, until, next_has_failed)
        }
        Command::SetToken { holder, digest } => tokens::set_token(draft, &holder, digest),
        Command::SyncPolicyTokens(tokens) => tokens::sync_policy_tokens(draft, tokens),
    }
}
