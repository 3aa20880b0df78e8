//! The key of every stored record, with the type of its value. To add a kind of record, add a function here.
//!
//! The text of a key is part of the store's format and must never change, so some texts differ from the names of their
//! functions. A key may contain private values, because the store keeps only a keyed digest of the text.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::base::digest::Digest;
use crate::base::ids::{ActionId, RunId};
use crate::base::time::Timestamp;
use crate::model::call::Call;
use crate::model::caller::Principal;
use crate::model::notice::{Notice, NoticeQueue};
use crate::model::origin::CanonicalValue;
use crate::model::remembered::RememberScope;
use crate::model::reservations::{BudgetAccountId, BudgetPer, WorkflowInstance, WorkflowPer};
use crate::model::run::{Input, Run};
use crate::policy::PolicySource;
use crate::state::budget::{BudgetAccount, RunningTotal};
use crate::state::epoch::{ClockWatch, Epoch};
use crate::state::erasures::Erasure;
use crate::state::evidence::{Evidence, Restriction, Taint};
use crate::state::halts::Halt;
use crate::state::overrides::Override;
use crate::state::publication::{AdmittedNames, PublishedPolicy};
use crate::state::records::{RawKey, RecordKey};
use crate::state::remembered::{Premise, RememberedApproval, RememberedIndex, RememberedSlot};
use crate::state::run_state::RunState;
use crate::state::sign_in;
use crate::state::sign_in::{Invitation, Session, TotpUsage};
use crate::state::tally::{Tally, TenantTally};
use crate::state::target::{Stop, TargetState};
use crate::state::upstream_sign_in::{SignInUser, UpstreamSignIns};
use crate::state::workflow::WorkflowState;

const RUN: &str = "run";

pub fn run(id: &RunId) -> RecordKey<Run> {
    RecordKey::in_run(id, RUN.into())
}

/// Returns whether `key` is that of a [`run`]. A store indexes those records by their user.
pub fn is_run(key: &RawKey) -> bool {
    key.run.is_some() && key.name == RUN
}

pub fn run_state(id: &RunId) -> RecordKey<RunState> {
    RecordKey::in_run(id, "state".into())
}

/// Returns the key of one message from the run's user. Input 0 is the run's task.
pub fn input(run: &RunId, number: u64) -> RecordKey<Input> {
    RecordKey::in_run(run, format!("input/{number}"))
}

pub fn input_time(run: &RunId, number: u64) -> RecordKey<Timestamp> {
    RecordKey::in_run(run, format!("input/{number}/at"))
}

pub fn evidence(run: &RunId, number: u64) -> RecordKey<Evidence> {
    RecordKey::in_run(run, format!("evidence/{number}"))
}

pub fn restriction(run: &RunId, number: u64) -> RecordKey<Restriction> {
    RecordKey::in_run(run, format!("restriction/{number}"))
}

/// Returns the key of the number of the run's restriction that has this digest. With it, reading the same content twice
/// does not store a second restriction.
pub fn restriction_by_digest(run: &RunId, digest: Digest) -> RecordKey<u64> {
    RecordKey::in_run(run, format!("restriction/{digest}"))
}

/// Returns the key of the list of standing runs that have had evidence. The list lets their evidence expire even after
/// their agents have left the policy.
pub fn standing_runs() -> RecordKey<Vec<RunId>> {
    RecordKey::global("standing_runs".into())
}

/// Returns the key of the taint on a value that a tenant's run wrote to an upstream. All runs that have no tenant are
/// treated as one further tenant.
pub fn taint(
    tenant: Option<&str>,
    upstream: &str,
    CanonicalValue { kind, of, value }: &CanonicalValue,
) -> RecordKey<Taint> {
    RecordKey::global(format!("taint/{}", as_json(&(tenant, upstream, kind, of, value))))
}

/// Returns the key of a taint in an older store, which did not record the tenant. Such a taint applies to every tenant.
pub fn shared_taint(upstream: &str, CanonicalValue { kind, of, value }: &CanonicalValue) -> RecordKey<Taint> {
    RecordKey::global(format!("taint/{}", as_json(&(upstream, kind, of, value))))
}

/// Returns the key of the number of taints that have been made.
pub fn taint_count() -> RecordKey<u64> {
    RecordKey::global("taints".into())
}

/// Returns the key of the id of the action that the caller proposed with this `action_id` (its idempotency key).
pub fn by_action_id(run: &RunId, action_id: &str) -> RecordKey<ActionId> {
    RecordKey::in_run(run, format!("action_id/{action_id}"))
}

/// Returns the key of the run's latest side effects with the same [effect](Call::effect_digest), newest first. Denied
/// actions are not listed, and calls from a hook are listed only if they were held.
pub fn actions_by_content(call: &Call) -> RecordKey<Vec<ActionId>> {
    RecordKey::in_run(&call.run.id, format!("content/{}", call.effect_digest()))
}

/// Returns the key of the state of what the call acts on: its resource or, if it has none, its exact arguments.
pub fn target(call: &Call) -> RecordKey<TargetState> {
    match call.resource {
        Some(_) => RecordKey::global(format!("target/{}", target_name(call))),
        None => RecordKey::global(format!("target/{}/{}", target_name(call), as_json(&call.run.tenant))),
    }
}

/// Returns the key under which an older store kept the target of a call with no resource, without a tenant. That record
/// restricts every tenant, and nothing is added to it. Returns `None` if the call has a resource.
pub fn shared_target(call: &Call) -> Option<RecordKey<TargetState>> {
    call.resource.is_none().then(|| RecordKey::global(format!("target/{}", target_name(call))))
}

/// Returns the key of the id of the last side effect that was dispatched to the upstream for the tenant.
pub fn last_dispatch(upstream: &str, tenant: Option<&str>) -> RecordKey<ActionId> {
    RecordKey::global(format!("dispatch/{}", as_json(&(upstream, tenant))))
}

pub fn epoch() -> RecordKey<Epoch> {
    RecordKey::global("epoch".into())
}

pub fn admitted_names() -> RecordKey<AdmittedNames> {
    RecordKey::global("admitted".into())
}

pub fn clock_watch() -> RecordKey<ClockWatch> {
    RecordKey::global("clock".into())
}

/// Returns the key of the stop that keeps the call's run from acting on the call's target.
pub fn target_stop(call: &Call) -> RecordKey<Stop> {
    RecordKey::in_run(&call.run.id, format!("stop/{}", target_name(call)))
}

/// Returns the key of the stop that keeps the call's run from using the call's tool. Only tools that name no resource
/// have such stops.
pub fn tool_stop(call: &Call) -> RecordKey<Stop> {
    RecordKey::in_run(&call.run.id, format!("stop/tool/{}", call.tool))
}

pub fn budget_account(id: &BudgetAccountId) -> RecordKey<BudgetAccount> {
    RecordKey::of_subject(id.per == BudgetPer::Run, &id.subject, account_name(id))
}

pub fn running_total(id: &BudgetAccountId, number: u64) -> RecordKey<RunningTotal> {
    RecordKey::of_subject(id.per == BudgetPer::Run, &id.subject, format!("{}/{number}", account_name(id)))
}

pub fn workflow_state(
    WorkflowInstance { workflow, per, subject, tenant }: &WorkflowInstance,
) -> RecordKey<WorkflowState> {
    RecordKey::of_subject(
        *per == WorkflowPer::Run,
        subject,
        format!("workflow/{}", as_json(&(workflow, per, subject, tenant))),
    )
}

/// Returns the key of the erasures of users that have not finished yet.
pub fn erasures() -> RecordKey<Vec<Erasure>> {
    RecordKey::global("erasures".into())
}

pub fn halts() -> RecordKey<Vec<Halt>> {
    RecordKey::global("halts".into())
}

pub fn overrides() -> RecordKey<Vec<Override>> {
    RecordKey::global("overrides".into())
}

/// Returns the key of the remembered approval that came from this action.
pub fn remembered(action: ActionId) -> RecordKey<RememberedApproval> {
    RecordKey::global(format!("remembered/{action}"))
}

/// Returns the key of the action whose remembered approval has the cover with this digest for the calls in `scope`.
pub fn cover(
    RememberScope { tool, agent, user, tenant, project, run }: &RememberScope,
    cover: Digest,
) -> RecordKey<ActionId> {
    RecordKey::global(format!("cover/{}", as_json(&(tenant, user, agent, project, run, tool, cover))))
}

/// Returns the key of the actions whose approvals are remembered for this run alone.
pub fn remembered_in_run(run: &RunId) -> RecordKey<Vec<ActionId>> {
    RecordKey::in_run(run, "remembered".into())
}

pub fn remembered_index() -> RecordKey<RememberedIndex> {
    RecordKey::global("remembered".into())
}

/// Returns the key of one block of the index of remembered approvals, oldest first.
pub fn remembered_block(block: u64) -> RecordKey<Vec<RememberedSlot>> {
    RecordKey::global(format!("remembered_block/{block}"))
}

/// Returns the key of the number of the first remembered approval since the premise last became true. The entry exists
/// only while the premise is true.
pub fn premise(premise: &Premise) -> RecordKey<u64> {
    RecordKey::global(format!("premise/{}", as_json(premise)))
}

/// Returns the key of the list of the premises that have an entry.
pub fn premises() -> RecordKey<Vec<Premise>> {
    RecordKey::global("premises".into())
}

pub fn totp_usage(person: &str) -> RecordKey<TotpUsage> {
    RecordKey::global(format!("totp/{person}"))
}

/// Returns the key of the holder of the issued token that has this digest.
pub fn token(digest: Digest) -> RecordKey<Principal> {
    RecordKey::global(format!("token/{digest}"))
}

/// Returns the key of the map from each holder's name to the digest of the token that the gate issued to them.
pub fn issued_tokens() -> RecordKey<BTreeMap<String, Digest>> {
    RecordKey::global("tokens".into())
}

pub fn person_account(person: &str) -> RecordKey<sign_in::PersonAccount> {
    RecordKey::global(format!("person/{person}"))
}

/// Returns the key of the names of the policy's people who have a stored account.
pub fn account_holders() -> RecordKey<BTreeSet<String>> {
    RecordKey::global("people".into())
}

pub fn invitation(digest: Digest) -> RecordKey<Invitation> {
    RecordKey::global(format!("invitation/{digest}"))
}

pub fn session(digest: Digest) -> RecordKey<Session> {
    RecordKey::global(format!("session/{digest}"))
}

/// Returns the key of all of a user's sign-ins to upstreams, or of the gate's own if `user` is `None`.
pub fn upstream_sign_ins(user: Option<&SignInUser>) -> RecordKey<UpstreamSignIns> {
    RecordKey::global(format!("upstream_sign_ins/{}", as_json(&user.map(|user| (&user.tenant, &user.name)))))
}

/// Returns the key of a tool's statistics. They count all of the tool's calls, except those of the tenants in
/// [`tenants_counted_apart`].
pub fn tally(tool: &str) -> RecordKey<Tally> {
    RecordKey::global(format!("tally/{tool}"))
}

pub fn tenant_tally(tool: &str, tenant: &str) -> RecordKey<TenantTally> {
    RecordKey::global(format!("tally_of/{tool}/{tenant}"))
}

/// Returns the key of the list of tenants whose calls of the tool are counted only in their own tallies.
pub fn tenants_counted_apart(tool: &str) -> RecordKey<Vec<String>> {
    RecordKey::global(format!("tally_tenants/{tool}"))
}

/// Returns the key of the tenant's latest actions of the tool that a reviewer has voted on or labelled. In an older
/// store, the list with no tenant holds the actions of every tenant.
pub fn judged_actions(tool: &str, tenant: Option<&str>) -> RecordKey<Vec<ActionId>> {
    RecordKey::global(tenant.map_or_else(|| format!("judged/{tool}"), |tenant| format!("judged_of/{tool}/{tenant}")))
}

/// Returns the key of the list of tenants that most recently had an action of the tool voted on or labelled.
pub fn judged_tenants(tool: &str) -> RecordKey<Vec<String>> {
    RecordKey::global(format!("judged_tenants/{tool}"))
}

/// Returns the key of the tenant's sampled actions that nobody has labelled yet, oldest first. In an older store, the
/// list with no tenant holds the samples of every tenant.
pub fn samples(tenant: Option<&str>) -> RecordKey<Vec<ActionId>> {
    RecordKey::global(tenant.map_or_else(|| "samples".to_owned(), |tenant| format!("samples_of/{tenant}")))
}

/// Returns the key of the list of the latest tenants that have samples waiting for a label.
pub fn sampled_tenants() -> RecordKey<Vec<String>> {
    RecordKey::global("sampled_tenants".into())
}

/// Returns the key of the sweeper's progress in erasing the payloads of the tools that are retained for `days`. The
/// value is a digest of which tools those were, and the last action that was visited.
pub fn erased_through(days: u32) -> RecordKey<(Digest, ActionId)> {
    RecordKey::global(format!("retention/{days}"))
}

/// Returns the key of the sweeper's progress in erasing users' words after `days`. The number in the value is the last
/// event that was examined for a run whose words are due to be erased.
pub fn words_erased_through(days: u32) -> RecordKey<(Digest, u64)> {
    RecordKey::global(format!("retention/{days}/words"))
}

/// Returns the key of the map from every tool that has ever been in the policy to its last `audit.retain_days`.
pub fn known_tools() -> RecordKey<std::collections::BTreeMap<String, Option<u32>>> {
    RecordKey::global("tools".into())
}

/// Returns the key of the queue of notices that are waiting to be sent to one channel.
pub fn notice_queue(channel: &str) -> RecordKey<NoticeQueue> {
    RecordKey::global(format!("outbox/{channel}"))
}

pub fn notice(channel: &str, number: u64) -> RecordKey<Notice> {
    RecordKey::global(format!("notice/{number}/{channel}"))
}

pub fn published_policy() -> RecordKey<PublishedPolicy> {
    RecordKey::global("policy".into())
}

pub fn policy_source(generation: u64) -> RecordKey<PolicySource> {
    RecordKey::global(format!("policy/{generation}"))
}

fn account_name(BudgetAccountId { budget, per, subject, tenant, currency }: &BudgetAccountId) -> String {
    format!("budget/{}", as_json(&(budget, per, subject, tenant, currency)))
}

fn target_name(call: &Call) -> String {
    match &call.resource {
        Some(resource) => format!("resource/{}", as_json(&(&call.run.tenant, resource))),
        None => format!("content/{}", call.effect_digest()),
    }
}

/// Writes the parts of a key as JSON, so that no two lists of parts give the same text.
fn as_json(parts: &impl Serialize) -> String {
    // The parts are texts, lists and plain variants, which cannot fail to serialize.
    serde_json::to_string(parts).unwrap_or_default()
}
