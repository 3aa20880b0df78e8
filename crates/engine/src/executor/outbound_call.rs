//! Defines [`OutboundCall`], which holds what the MCP, HTTP and command backends all need in order to send one call.

use serde_json::Value;
use tokio::time::Instant;
use trainstop_core::model::tool_result::{NOT_JSON, ToolResult};
use trainstop_core::policy::Tool;
use trainstop_core::state::halts::is_halted;
use trainstop_core::{Call, Outcome};
use trainstop_mcp::client::Header;
use trainstop_mcp::memory::ResponseMemory;
use trainstop_mcp::transfer::UpstreamRefusal;
use trainstop_store::{Permit, Store};

use super::credentials::{CredentialProvider, CredentialRequest};
use super::proxy::ProxyExchange;
use super::scrub::Scrubber;
use super::{Requester, after_seconds};
use crate::executor::client_channel::ClientChannel;

/// The number of characters of an upstream's error message that are passed on to the agent.
const MAX_QUOTED_CHARS: usize = 1000;

/// The result that the tool returned, or the outcome that explains why it returned no result.
pub(super) type SendResult<T = Value> = Result<T, Outcome>;

/// A call that has been authorized and is about to be sent to its tool.
#[derive(Clone, Copy)]
pub(super) struct OutboundCall<'a> {
    pub call: &'a Call,
    pub tool: &'a Tool,
    pub authorization: Authorization<'a>,
    /// Whether the call is an action. This is false for a read that the gate makes for a check. Such a read carries the
    /// id of the action being checked, so it must not send that id as an idempotency key.
    pub is_an_action: bool,
    /// The W3C `traceparent` to send: that of the request's span if it has one, and otherwise the call's own.
    pub traceparent: Option<&'a str>,
    pub max_bytes: usize,
    /// The memory reservation against which the tool's response is counted.
    pub memory: &'a ResponseMemory,
    pub requester: Option<&'a Requester>,
    /// The store in which to look for halts, or `None` for a read that the gate makes for itself.
    pub store: Option<&'a Store>,
}

/// The authority under which a call is sent: a permit, or a read's deadline. It also decides when the call times out.
#[derive(Clone, Copy)]
pub(super) enum Authorization<'a> {
    Permit { permit: &'a Permit, is_resend: bool },
    ReadUntil(Instant),
}

impl<'a> OutboundCall<'a> {
    /// Returns the time at which the call times out, or an error if its permit has expired. Call this immediately
    /// before sending, so that an expired permit is never used.
    pub fn deadline(&self) -> Result<Instant, Outcome> {
        match self.authorization {
            Authorization::Permit { permit, .. } if permit.has_expired() => {
                Err(Outcome::NotSent("The gate was too slow to send the call before its permit expired.".to_owned()))
            }
            Authorization::Permit { .. } => Ok(after_seconds(self.tool.timeout_seconds)),
            Authorization::ReadUntil(deadline) => Ok(deadline),
        }
    }

    /// Returns whether the call has been halted since it was allowed. Ask before each further message that could make
    /// the tool act.
    pub fn is_halted(&self) -> bool {
        self.store.is_some_and(|store| may_be_halted(store, self.call))
    }

    /// Returns the MCP client for which the call is made, if there is one.
    pub fn channel(&self) -> Option<&'a ClientChannel> {
        self.requester?.mcp()
    }

    /// Returns the open request of the sandboxed program for which the call is made, if there is one.
    pub fn exchange(&self) -> Option<&'a ProxyExchange> {
        self.requester?.exchange()
    }

    pub fn arguments(&self) -> Result<Value, Outcome> {
        self.call
            .arguments
            .parse()
            .map_err(|_| Outcome::NotSent("The call's stored arguments could not be parsed.".to_owned()))
    }

    pub fn credential_request(&self) -> CredentialRequest<'a> {
        CredentialRequest {
            call: Some(self.call),
            scope: self.tool.credential_scope.as_deref(),
            ..CredentialRequest::default()
        }
    }

    /// Fetches a token and returns the header that carries it, or `None` if the upstream needs no credential. The token
    /// is added to `scrubber`, so that it is removed from the response.
    pub async fn authorize(
        &self,
        credential: Option<&CredentialProvider>,
        credential_request: &CredentialRequest<'_>,
        scrubber: &mut Scrubber,
    ) -> Result<Option<Header>, Outcome> {
        let Some(credential) = credential else { return Ok(None) };
        let fetched = Box::pin(credential.fetch(credential_request)).await;
        let fetched = fetched.map_err(|error| error.into_outcome(&credential.name, &self.tool.name))?;
        scrubber.add(&fetched.token);
        credential.add_recent_tokens_to(scrubber);
        Ok(Some(fetched.header))
    }

    /// Returns the outcome of a request that the upstream refused, with `clause` as the explanation. A conflict on a
    /// resend leaves the outcome unknown, because the conflict may be with the first attempt.
    pub fn refusal_outcome(&self, refusal: UpstreamRefusal, clause: &str) -> Outcome {
        let why = self.error_sentence(clause);
        match refusal {
            UpstreamRefusal::Conflict
                if matches!(self.authorization, Authorization::Permit { is_resend: true, .. }) =>
            {
                Outcome::Unknown(why)
            }
            UpstreamRefusal::Conflict | UpstreamRefusal::Final => Outcome::Refused(why),
            UpstreamRefusal::Unauthorized => Outcome::Unauthorized(why),
            UpstreamRefusal::Throttled => Outcome::Throttled(why),
        }
    }

    /// Turns an error clause, such as "the server answered 404: no such order", into a sentence of bounded length.
    ///
    /// The text after the colon is the upstream's own. A result guard cannot check that text, so it is left out if the
    /// tool has a guard.
    pub fn error_sentence(&self, clause: &str) -> String {
        let is_ours = clause.starts_with("the server's answer was not received: ");
        let clause = clause
            .split(": ")
            .next()
            .filter(|_| self.tool.guard.hides_upstream_messages() && !is_ours)
            .unwrap_or(clause);
        let mut chars = clause.trim_end_matches('.').chars();
        chars.next().into_iter().flat_map(char::to_uppercase).chain(chars.take(MAX_QUOTED_CHARS)).chain(['.']).collect()
    }
}

/// Parses a result, for a step that must look inside it.
pub(super) fn parsed(result: ToolResult) -> SendResult {
    let is_error = result.is_error();
    result.into_value().ok_or_else(|| Outcome::unreadable(is_error, NOT_JSON))
}

pub(super) fn timed_out() -> Outcome {
    Outcome::Unknown("The server did not answer in time.".to_owned())
}

/// Returns whether a halt stops a call that has already been allowed. If the store cannot be read, the answer is yes.
pub(crate) fn may_be_halted(store: &Store, call: &Call) -> bool {
    store.catch_up_now().and_then(|()| store.look_up_known(|records| is_halted(call, records))).unwrap_or(true)
}
