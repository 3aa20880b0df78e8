//! Decides whose sign-in to an upstream a call uses, and who may begin, confirm and end a sign-in.

use crate::access::agents::is_run_allowed;
use crate::base::problem::{Problem, ProblemKind};
use crate::model::run::Run;
use crate::policy::{Policy, ServerAddress, SignInPer, SignInRules};
use crate::state::upstream_sign_in::{SignInGrant, SignInSlot, SignInUser, UpstreamSignIn, UpstreamSignIns};

/// An upstream, together with a credential of it that has `sign_in`.
#[derive(Clone, Debug)]
pub struct SignInTarget {
    pub upstream: String,
    pub address: ServerAddress,
    pub credential: String,
    pub rules: SignInRules,
}

impl SignInTarget {
    /// Returns the target for the credential that the upstream uses for this tenant.
    pub fn find(policy: &Policy, upstream: &str, tenant: Option<&str>) -> Result<Self, Problem> {
        let missing = |detail| ProblemKind::NotFound.because(detail);
        let config = policy.upstreams().get(upstream);
        let config = config.ok_or_else(|| missing(format!("The policy has no upstream named {upstream:?}.")))?;
        let no_sign_in = || missing(format!("The upstream {upstream} has no credential with `sign_in`."));
        let credential = config.credential.as_ref().ok_or_else(no_sign_in)?.name_for(tenant);
        let credential = credential.ok_or_else(|| {
            missing(format!("The upstream {upstream} has a credential for each tenant. Name a tenant that it lists."))
        })?;
        Self::of(policy, upstream, credential).ok_or_else(no_sign_in)
    }

    /// Returns the target for a credential of the upstream, or `None` if that credential has no `sign_in`.
    pub fn of(policy: &Policy, upstream: &str, credential: &str) -> Option<Self> {
        Some(Self {
            upstream: upstream.to_owned(),
            address: policy.upstreams().get(upstream)?.server.address()?.clone(),
            credential: credential.to_owned(),
            rules: policy.credentials().get(credential)?.sign_in()?.clone(),
        })
    }

    /// Returns the target and the slot of a sign-in that a host begins for the user of one of its runs.
    pub fn for_host(
        policy: &Policy,
        host: &str,
        run: Option<&Run>,
        upstream: &str,
    ) -> Result<(Self, SignInSlot), Problem> {
        let run = run.filter(|run| run.host.as_deref() == Some(host) && is_run_allowed(policy, run));
        let run = run.ok_or_else(|| ProblemKind::NotFound.because("This host has no such run."))?;
        let target = Self::find(policy, upstream, run.tenant.as_deref())?;
        if target.rules.per == SignInPer::Gate {
            return Err(ProblemKind::Forbidden.because(format!(
                "The upstream {upstream} has one sign-in for the whole gate, which an operator makes with `trainstop login`."
            )));
        }
        let no_user = || ProblemKind::RunConflict.because("This run has no user to sign in. Open a run with `user`.");
        let slot = target.slot_for(run).ok_or_else(no_user)?;
        Ok((target, slot))
    }

    /// Returns the slot of the gate's own sign-in. Under `per: user`, that sign-in only lists the tools.
    pub fn gate_slot(&self) -> SignInSlot {
        SignInSlot { user: None, host: None, credential: self.credential.clone(), url: self.address.url.clone() }
    }

    /// Returns the slot of the sign-in that the run's calls use, or `None` if they need a user and the run has none.
    pub fn slot_for(&self, run: &Run) -> Option<SignInSlot> {
        if self.rules.per == SignInPer::Gate {
            return Some(self.gate_slot());
        }
        let user = SignInUser { tenant: run.tenant.clone(), name: run.user.clone()? };
        Some(SignInSlot { user: Some(user), host: run.host.clone(), ..self.gate_slot() })
    }

    /// Returns whether a sign-in was begun for this target as the policy describes it now.
    pub fn matches(&self, grant: &SignInGrant) -> bool {
        (&grant.slot.credential, &grant.slot.url, grant.terms)
            == (&self.credential, &self.address.url, self.rules.terms())
    }

    /// Returns the sign-in in the slot, unless it was made under other settings than the policy has now.
    pub fn current<'a>(&self, stored: &'a UpstreamSignIns, slot: &SignInSlot) -> Option<&'a UpstreamSignIn> {
        stored.in_slot(slot).filter(|sign_in| self.matches(&sign_in.grant))
    }
}

/// Checks that the host which confirms a sign-in, and the user for whom it does, are those for whom it was begun.
pub fn require_same_user(slot: &SignInSlot, host: &str, user: &SignInUser) -> Result<(), Problem> {
    if slot.host.as_deref() == Some(host) && slot.user.as_ref() == Some(user) {
        return Ok(());
    }
    Err(ProblemKind::Forbidden
        .because("That sign-in was begun for another user, so it has been discarded. Ask for a link for this user."))
}

/// Returns whether signing out of `upstream` ends this sign-in. `host` is `None` for the gate's own sign-ins, and
/// `tenant` then selects one credential of `by_tenant`. A sign-in can be ended after its upstream has changed its URL or
/// left the policy.
pub fn is_ended_by_sign_out(
    policy: &Policy,
    grant: &SignInGrant,
    upstream: &str,
    host: Option<&str>,
    tenant: Option<&str>,
) -> bool {
    let SignInSlot { credential, url, .. } = &grant.slot;
    let target = SignInTarget::find(policy, upstream, tenant);
    let is_in_use = target.is_ok_and(|target| target.credential == *credential && target.address.url == *url);
    let is_for_one_tenant = host.is_none() && tenant.is_some();
    grant.slot.host.as_deref() == host && (is_in_use || grant.upstream == upstream && !is_for_one_tenant)
}
