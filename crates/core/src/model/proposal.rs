//! Defines the proposal, which is a call as it arrives at a door, before the policy has been applied to it.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::base::digest::Digest;
use crate::base::ids::validate_name;
use crate::base::json;
use crate::base::problem::Problem;
use crate::model::call::{Call, Runner};
use crate::model::confinement::Confinement;
use crate::model::finding::Finding;

/// An agent's request that a tool be called with certain arguments.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub(crate) tool: String,
    /// The arguments, as a JSON object whose keys are sorted at every level.
    pub(crate) arguments: Arc<Value>,
    /// The idempotency key that the caller chose, if any.
    pub(crate) action_id: Option<String>,
    /// The W3C `traceparent` header of the request, if it had a valid one.
    pub(crate) traceparent: Option<String>,
    /// Who is able to make the call. `Runner::Caller` means that either the caller or the gate can, and the tool's
    /// policy decides which of them does.
    pub(crate) runner: Runner,
    /// The root folder of the coding agent's project, if its hook made the proposal.
    pub(crate) project: Option<String>,
    /// Whether the call stays inside its project's sandbox, if a confined coding agent made the proposal.
    pub(crate) confinement: Option<Confinement>,
    /// The denial of a request from a sandbox that cannot be sent. Such a request is proposed so that it is recorded.
    pub(crate) refusal: Option<Finding>,
}

impl Proposal {
    /// Creates a proposal. `action_id` is an optional idempotency key: proposing again with the same key in the same
    /// run returns the first action. Returns an `invalid_request` problem if `tool` or `action_id` is empty, too long
    /// or contains a control character.
    pub fn new(tool: String, arguments: Map<String, Value>, action_id: Option<String>) -> Result<Self, Problem> {
        validate_name("tool", &tool)?;
        if let Some(id) = &action_id {
            validate_name("action_id", id)?;
        }
        let mut arguments = Value::Object(arguments);
        arguments.sort_all_objects();
        Ok(Self {
            tool,
            arguments: arguments.into(),
            action_id,
            traceparent: None,
            runner: Runner::Caller,
            project: None,
            confinement: None,
            refusal: None,
        })
    }

    /// Creates a proposal for the same tool as `call`, with the given arguments. If `call` came from a hook or from the
    /// sandbox's proxy, so does the proposal.
    pub fn from_call(call: &Call, arguments: Map<String, Value>, action_id: Option<String>) -> Result<Self, Problem> {
        let runner = if call.is_from_hook() || call.is_proxied() { call.runner.clone() } else { Runner::Caller };
        let proposal = Self::new(call.tool.clone(), arguments, action_id)?;
        // What was found about the original paths says nothing about paths that a reviewer has edited.
        let is_same = || json::Json::of(&proposal.arguments) == call.arguments;
        let confinement = call.confinement.clone().filter(|_| is_same());
        Ok(Self { runner, project: call.project.clone(), confinement, ..proposal })
    }

    /// Marks the proposal as coming from a door, such as MCP, whose clients never run tools themselves. A tool with
    /// `upstream: caller` then counts as unknown.
    #[must_use]
    pub fn gate_run_only(self) -> Self {
        Self { runner: Runner::Gate, ..self }
    }

    /// Marks the proposal as coming from the sandbox's proxy. Only the proxy's own tools then count as known.
    #[must_use]
    pub fn for_proxy(self) -> Self {
        Self { runner: Runner::Proxy, ..self }
    }

    /// Marks the proposal as coming from the hook of a coding agent that is about to make the call itself. Only tools
    /// with `upstream: caller` then count as known. `remark` names an argument that is ignored when calls are compared.
    #[must_use]
    pub fn for_hook(self, remark: Option<&str>) -> Self {
        Self { runner: Runner::Hook { remark: remark.map(str::to_owned) }, ..self }
    }

    /// Attaches the request's `traceparent` header. A header that is malformed or not of version 0 is dropped, as the
    /// W3C Trace Context standard requires.
    #[must_use]
    pub fn with_traceparent(self, traceparent: Option<&str>) -> Self {
        let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || (b'a'..=b'f').contains(&byte));
        let is_valid = |text: &&str| {
            text.starts_with("00-") && text.split('-').map(str::len).eq([2, 32, 16, 2]) && text.split('-').all(is_hex)
        };
        Self { traceparent: traceparent.filter(is_valid).map(str::to_owned), ..self }
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns the digest by which repeats are recognized. It covers the tool and the arguments, except for a hook's
    /// remark.
    pub(crate) fn content_digest(&self) -> Digest {
        let mut arguments = self.arguments.clone();
        if let Runner::Hook { remark: Some(remark) } = &self.runner {
            Arc::make_mut(&mut arguments).as_object_mut().map(|fields| fields.shift_remove(remark));
        }
        Digest::of_parts([self.tool.as_bytes(), json::digest_by_value(&arguments).as_ref()])
    }
}
