//! Puts a policy in force, and revokes the access of everyone whom the new policy no longer names.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::clock;
use crate::access::remembered::is_true;
use crate::access::reviewers::names_of;
use crate::base::digest::Digest;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::{access, remembered};
use crate::model::caller::AuthMethod;
use crate::model::event::EventKind;
use crate::policy::Policy;
use crate::state::epoch::host_agent_pair_name;
use crate::state::publication::PublishedPolicy;
use crate::state::record_key;
use crate::state::retention::load_retention;
use crate::state::sign_in::PersonAccount;

/// The reason why a policy is being published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PublishCause {
    /// A gate that does not share its store is starting.
    Start,
    /// A node that shares its store with others is starting, and takes the policy that is in force. The command's
    /// policy is published only if the store has none yet.
    Join,
    /// A node that shares its store is starting with a file that is to replace the generation `over`.
    Rollout { over: u64 },
    /// The policy file was reloaded. `by` names the person who asked, and is `None` if a signal caused the reload. If
    /// `over` is given, the file may replace only that generation.
    Reload { by: Option<String>, over: Option<u64> },
    /// A node whose file has been replaced was reloaded. The policy stays, and every node reads its secrets again.
    RereadSecrets,
    /// An upstream was reached for the first time, and its tools were pinned. The digest identifies the policy to which
    /// the pins were added.
    ToolsPinned(Digest),
    /// The commit of another policy reported an error, so this policy stayed in force. That commit may still have
    /// happened, and publishing this policy again corrects the store if it did.
    AfterFailedCommit,
}

/// Makes `policy` the policy in force. The generation number rises only if the policy differs from the previous one.
pub fn publish(draft: &mut Draft<'_>, policy: Arc<Policy>, cause: PublishCause) -> DecideResult<Reply> {
    let digest = policy.digest();
    let earlier = draft.get(&record_key::published_policy())?;
    match cause {
        PublishCause::Rollout { over } | PublishCause::Reload { over: Some(over), .. }
            if over != earlier.as_ref().map_or(0, |earlier| earlier.generation) =>
        {
            return Ok(Reply::Stale);
        }
        PublishCause::RereadSecrets => {
            let Some(earlier) = earlier.filter(|earlier| earlier.digest == digest) else { return Ok(Reply::Stale) };
            draft.put(record_key::published_policy(), &PublishedPolicy { reloads: earlier.reloads + 1, ..earlier });
            return Ok(Reply::Done);
        }
        // The store may come from an older version that did not keep the baseline, so store it now.
        PublishCause::Join if earlier.is_some() => return store_baseline(draft, draft.policy).map(|()| Reply::Done),
        PublishCause::AfterFailedCommit if earlier.as_ref().is_none_or(|earlier| earlier.digest == digest) => {
            return Ok(Reply::Done);
        }
        PublishCause::ToolsPinned(onto) if onto != draft.policy.digest() => return Ok(Reply::Stale),
        _ => {}
    }
    let reloads =
        earlier.as_ref().map_or(0, |earlier| earlier.reloads) + u64::from(matches!(cause, PublishCause::Reload { .. }));
    let published_at = match &earlier {
        Some(earlier) if earlier.digest == digest || matches!(cause, PublishCause::ToolsPinned(_)) => {
            earlier.published_at
        }
        _ => Some(draft.now),
    };
    let generation = match earlier {
        Some(earlier) if earlier.digest == digest => earlier.generation,
        earlier => {
            let generation = earlier.map_or(1, |earlier| earlier.generation + 1);
            draft.put(record_key::policy_source(generation), policy.source());
            draft.put(record_key::known_tools(), &load_retention(&policy, draft)?.tools);
            generation
        }
    };
    draft.put(record_key::published_policy(), &PublishedPolicy { generation, digest, reloads, published_at });
    remembered::drop_premises(draft, |premise| !is_true(premise, &policy))?;
    // Pinning tools and recovering from a failed commit both republish the text that is already in force. That text may
    // be older than the file from which a token was issued, so neither may revoke anything.
    if !matches!(cause, PublishCause::ToolsPinned(_) | PublishCause::AfterFailedCommit) {
        revoke_unlisted_tokens(draft, &policy)?;
        close_unlisted_accounts(draft, &policy)?;
        store_baseline(draft, &policy)?;
    }
    let (cause, by) = match cause {
        PublishCause::Start | PublishCause::Join | PublishCause::Rollout { .. } => ("start", None),
        PublishCause::Reload { by, .. } => ("reload", by),
        PublishCause::ToolsPinned(_) => ("pins", None),
        PublishCause::AfterFailedCommit | PublishCause::RereadSecrets => ("kept", None),
    };
    draft.log(EventKind::PolicyPublished { generation, digest, cause, by });
    draft.published = Some(policy);
    Ok(Reply::Done)
}

/// Stores the names, the tenants and the time with which a later policy or a later clock reading will be compared.
/// Names that were in the previous baseline but are not in `policy` lose their access.
fn store_baseline(draft: &mut Draft<'_>, policy: &Policy) -> DecideResult<()> {
    revoke_removed_names(draft, policy)?;
    remember_tenants(draft, policy)?;
    clock::tick(draft, 0).map(drop)
}

/// Revokes the issued tokens of holders whom `policy` does not name, so that an old token does not work again if the
/// name is later reused.
fn revoke_unlisted_tokens(draft: &mut Draft<'_>, policy: &Policy) -> DecideResult<()> {
    for name in draft.get_or_default(&record_key::issued_tokens())?.keys() {
        if policy.principal(name).is_none() {
            access::revoke_issued_token(draft, name)?;
        }
    }
    Ok(())
}

/// Compares `policy` with the previous policy, and revokes the access of each agent, host, person or JWT subject that
/// was removed. Anything that depended on that access ends too.
fn revoke_removed_names(draft: &mut Draft<'_>, policy: &Policy) -> DecideResult<()> {
    let earlier = draft.get_or_default(&record_key::admitted_names())?;
    let names = admitted_names(policy);
    let subjects = policy.agent_issuer().map(|issuer| issuer.agents.clone()).unwrap_or_default();
    for name in earlier.names.difference(&names) {
        for bearer in AuthMethod::ALL {
            access::count_revocation(draft, name, bearer)?;
        }
    }
    for (_, agent) in earlier.subjects.iter().filter(|(subject, agent)| subjects.get(*subject) != Some(agent)) {
        access::count_revocation(draft, agent, AuthMethod::SignIn)?;
    }
    let now = draft.now;
    draft.update(record_key::epoch(), |epoch| epoch.began_at = epoch.began_at.or(Some(epoch.steady_time(now))))?;
    draft.update(record_key::admitted_names(), |admitted| {
        admitted.names = names;
        admitted.subjects = subjects;
    })
}

/// Returns the names to which the policy gives access: its agents, people and hosts, and each pairing of a host with
/// one of its agents.
fn admitted_names(policy: &Policy) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(policy.agent_names().map(str::to_owned).chain(policy.people().keys().cloned()));
    for (name, host) in policy.hosts() {
        names.insert(name.clone());
        names.extend(host.agents.iter().map(|agent| host_agent_pair_name(name, agent)));
    }
    names
}

/// Closes the accounts of people whom `policy` does not name, so that old passkeys and sessions do not work again if
/// the name is later reused.
fn close_unlisted_accounts(draft: &mut Draft<'_>, policy: &Policy) -> DecideResult<()> {
    let holders = draft.get_or_default(&record_key::account_holders())?;
    holders.iter().filter(|person| policy.person(person).is_none()).try_for_each(|person| close_account(draft, person))
}

/// Deletes the person's sessions, invitation and passkeys. Only the list of their tenants is kept.
fn close_account(draft: &mut Draft<'_>, person: &str) -> DecideResult<()> {
    let account = draft.get_or_default(&record_key::person_account(person))?;
    for session in account.sessions {
        draft.delete(record_key::session(session));
    }
    if let Some(invitation) = account.invitation {
        draft.delete(record_key::invitation(invitation));
    }
    draft.update(record_key::person_account(person), |closed| {
        *closed = PersonAccount { listed_tenants: account.listed_tenants, ..PersonAccount::default() };
    })?;
    draft.update(record_key::account_holders(), |holders| holders.retain(|holder| holder != person))
}

/// Stores each person's tenants under every name that the person has. The stored list still limits a person who is
/// later removed from the policy but can sign in through an identity provider.
fn remember_tenants(draft: &mut Draft<'_>, policy: &Policy) -> DecideResult<()> {
    for (name, person) in policy.people() {
        for name in names_of(policy, &name.as_str().into()) {
            draft.update(record_key::person_account(&name), |account| {
                account.listed_tenants.clone_from(&person.tenants)
            })?;
        }
    }
    Ok(())
}
