//! Identifies the caller who sent a token, and decides whether to admit the caller's request.

use std::sync::Arc;

use trainstop_core::access::tenants::limit_tenants;
use trainstop_core::model::caller::AuthMethod;
use trainstop_core::state::epoch::{Epoch, stamp_caller};
use trainstop_core::{Caller, Problem, ProblemKind, Run, SignedInPerson, StrongAuthProof};

use crate::error::unavailable;
use crate::policy_sync::PolicySync;
use crate::state::GateState;

/// The protocol by which an HTTP request reached the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Api,
    Mcp,
}

/// Authenticates callers, and applies the limits on their requests.
pub struct Callers {
    state: Arc<GateState>,
}

impl Callers {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Admits an HTTP request before its body is read. This identifies the caller, applies the rate limit, and counts
    /// the request among the caller's requests in flight.
    ///
    /// An MCP message is not rate-limited here, because it may be a cancellation, and refusing a cancellation would
    /// leave its call to run. [`Self::admit_mcp_request`] limits the messages that turn out to be requests.
    pub async fn admit(&self, token: &str, protocol: Protocol) -> Result<Caller, Problem> {
        let caller = self.identify(token).await?;
        match protocol {
            Protocol::Api => self.state.rate_limiter.rate_limit(&caller, &self.state.policy())?,
            Protocol::Mcp => {}
        }
        self.state.admission().reserve_slot(&caller)?;
        Ok(caller)
    }

    /// Applies the rate limit to an MCP request or stream, and returns the run that it is made in.
    pub fn admit_mcp_request(&self, caller: &Caller) -> Result<Arc<Run>, Problem> {
        self.state.rate_limiter.rate_limit(caller, &self.state.policy())?;
        self.authorize_calls(caller)
    }

    /// Returns the run in which the caller may make calls, and refuses any caller who is not an agent. A door asks this
    /// before it parses a call, so that the wrong kind of token is reported ahead of a malformed body.
    pub fn authorize_calls(&self, caller: &Caller) -> Result<Arc<Run>, Problem> {
        caller.as_agent().cloned()
    }

    /// Returns the caller who holds this token. If the token is a JWT that was signed with a key that the gate does not
    /// have, the issuer's keys are fetched first.
    pub(crate) async fn identify(&self, token: &str) -> Result<Caller, Problem> {
        PolicySync::new(&self.state).sync_policy().await?;
        let known = self.authenticate_with_known_records(token);
        if known.is_err() && self.state.active_policy().authenticators.fetch_key_for(token).await {
            return self.authenticate(token);
        }
        known
    }

    /// Requires the caller to be a person, and returns the person with the strong authentication that they offer: a
    /// TOTP code, or else their strong sign-in. The rules decide whether that proof is enough.
    pub(crate) fn person_with_proof(
        &self,
        caller: &Caller,
        totp: Option<&str>,
    ) -> Result<(SignedInPerson, StrongAuthProof), Problem> {
        let person = caller.as_person()?;
        let proof = match (totp, person.strong_at) {
            (None, Some(at)) => StrongAuthProof::SignedIn { at },
            _ => self.state.active_policy().authenticators.verify_totp(&person.name, totp),
        };
        Ok((person.clone(), proof))
    }

    /// Returns the caller who holds this token, with no network request. A JWT is verified with the cached keys.
    pub fn authenticate(&self, token: &str) -> Result<Caller, Problem> {
        self.state.store.catch_up_now().map_err(unavailable)?;
        self.authenticate_with_known_records(token)
    }

    /// Works like [`Self::authenticate`], for a caller that has just caught up with the store.
    fn authenticate_with_known_records(&self, token: &str) -> Result<Caller, Problem> {
        let active = self.state.active_policy();
        let (identities, policy) = (&active.authenticators, &active.policy);
        let store = &self.state.store;
        let found = store.look_up_known(|records| {
            let epoch = Epoch::load(records)?;
            let mut own = identities.authenticate(token, policy, &epoch, store, records)?;
            if let Some(Caller::Person(member)) = &mut own {
                limit_tenants(policy, member, records)?;
            }
            Ok((epoch, own))
        });
        let (epoch, own) = found.map_err(unavailable)?;
        let by_jwt = || {
            Some(identities.agent_by_jwt(token, policy)?.map(|agent| stamp_caller(agent, &epoch, AuthMethod::SignIn)))
        };
        let unknown = || {
            Err(ProblemKind::Unauthenticated
                .because("This gate does not know the token, or the token has expired or been revoked."))
        };
        own.map(Ok).or_else(by_jwt).unwrap_or_else(unknown)
    }
}
