//! Handles a request that a program in a sandbox has made. The request becomes a proposal, takes the same path as any
//! other call, and waits for a reviewer if it is held.

mod push;
mod spool;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use reqwest::StatusCode;
use secrecy::SecretString;
use trainstop_core::calls::proxy::{self, ProxiedRequest, PushTarget, RawRequest, RefsRead};
use trainstop_core::{Answer, Caller, Problem, ProblemKind, Proposal, Status};
use url::Url;

use self::spool::{Spool, SpoolError};
use crate::actions::Wait;
use crate::executor::Requester;
use crate::executor::proxy::{ProxyExchange, ProxyResponse, stored_response};
use crate::gate::Gate;

/// The number of times that a read is proposed, if identical reads keep taking its response.
const MAX_READ_PROPOSALS: usize = 3;

/// Handles the requests and tunnels of sandboxed programs.
pub struct SandboxTraffic<'a> {
    gate: &'a Gate,
    caller: &'a Caller,
    /// The caller's token, which is verified again while a request waits.
    token: &'a SecretString,
}

/// What became of a sandboxed program's request.
pub struct ProxyAnswer {
    pub answer: Answer,
    /// The response for the program. If it is `None`, the program must be told the answer's message.
    pub response: Option<ProxyResponse>,
    /// The status with which the server answered, if it is known although there is no response to pass on.
    pub server_status: Option<StatusCode>,
}

impl<'a> SandboxTraffic<'a> {
    pub fn new(gate: &'a Gate, caller: &'a Caller, token: &'a SecretString) -> Self {
        Self { gate, caller, token }
    }

    /// Decides a request, and sends it if it is allowed. A held request waits for the agent's `hold_seconds`.
    pub async fn request(
        &self,
        raw: &RawRequest,
        body: impl Stream<Item = io::Result<Bytes>> + Unpin,
    ) -> Result<ProxyAnswer, Problem> {
        let (run, active) = (self.caller.as_agent()?, self.gate.state().active_policy());
        let policy = active.policy.clone();
        let mut request = match ProxiedRequest::parse(&policy, raw) {
            Ok(request) => request,
            Err(fault) => return self.refuse(&proxy::refuse_request(raw, &fault)?).await,
        };
        if let Some(refusal) = proxy::refuse_host(&policy, run, &request)? {
            return self.refuse(&refusal).await;
        }
        let push_target = match PushTarget::of(&policy, &request) {
            Ok(target) => target,
            Err(fault) => return self.refuse(&proxy::refuse_request(raw, &fault)?).await,
        };
        if raw.declared_length().is_some_and(|length| length > policy.limits().upload_bytes) {
            return self.refuse(&proxy::refuse_request(raw, &spool::too_large(policy.limits()))?).await;
        }
        let spool = match Spool::receive(self.gate.state(), policy.limits(), body).await {
            Ok(spool) => spool,
            Err(SpoolError::Fault(fault)) => return self.refuse(&proxy::refuse_request(raw, &fault)?).await,
            Err(SpoolError::NoRoom) => {
                let message = "The gate has too many large uploads in flight. Nothing was done; try again shortly.";
                self.refuse(&proxy::refuse_for_now(raw, message)?).await?;
                return Err(ProblemKind::TooManyRequests.because(message));
            }
            Err(SpoolError::Gate(problem)) => return Err(problem),
        };

        if let Some(target) = push_target {
            return Box::pin(self.push(&active, &target, &request, spool)).await;
        }
        let (received, spool) = spool.describe(&mut request).await?;
        let description = received.upload.clone();
        let starts_push_to = RefsRead::repository_of(&request).map(str::to_owned);
        let proposal = proxy::propose_request(&policy, run, request, received)?;
        let (upload, _disk_slot) = spool.into_upload(description, proxy::sends_upload(&proposal))?;
        let sent = self.send(&proposal, Arc::new(ProxyExchange::new(upload))).await?;
        if let Some(repository) = starts_push_to
            && let Some(read) = RefsRead::of(&sent.answer.action)
        {
            active.refs_reads.add(&run.id, &repository, read);
        }
        Ok(sent)
    }

    /// Decides and records a tunnel. The sandbox makes the connection if the action is completed.
    pub async fn tunnel(&self, url: &Url) -> Result<Answer, Problem> {
        let proposal = proxy::propose_tunnel(&self.gate.policy(), self.caller.as_agent()?, url)?;
        self.propose_and_wait(self.gate, &proposal).await
    }

    async fn send(&self, proposal: &Proposal, exchange: Arc<ProxyExchange>) -> Result<ProxyAnswer, Problem> {
        let gate = self.gate.for_requester(Requester::Proxy(exchange.clone()));
        let mut proposals = 0;
        loop {
            let answer = self.propose_and_wait(&gate, proposal).await?;
            let response = exchange.take_response().or_else(|| stored_response(&answer.action, exchange.status()));
            // Identical reads that wait together share one action, but its response streams to only one of them.
            let is_taken = answer.action.status == Status::Completed && !answer.action.call.is_side_effect();
            proposals += 1;
            if response.is_some() || !is_taken || proposals == MAX_READ_PROPOSALS {
                return Ok(ProxyAnswer { answer, response, server_status: exchange.status() });
            }
        }
    }

    async fn refuse(&self, refusal: &Proposal) -> Result<ProxyAnswer, Problem> {
        Ok(ProxyAnswer { answer: self.propose(self.gate, refusal).await?, response: None, server_status: None })
    }

    async fn propose_and_wait(&self, gate: &Gate, proposal: &Proposal) -> Result<Answer, Problem> {
        let answer = self.propose(gate, proposal).await?;
        let hold_seconds = gate.policy().agent(&answer.action.call.run.agent).map_or(0, |agent| agent.hold_seconds);
        let wait = Wait { duration: Duration::from_secs(hold_seconds.into()), outlast_dispatch: true };
        Box::pin(gate.wait(self.token, answer, wait)).await
    }

    /// Proposes a call. Its future is large, and is boxed because an unoptimized build would otherwise keep a copy on the
    /// stack for each place that awaits it.
    async fn propose(&self, gate: &Gate, proposal: &Proposal) -> Result<Answer, Problem> {
        Box::pin(gate.propose(self.caller, proposal)).await
    }
}
