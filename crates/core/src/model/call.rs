//! Defines the call, which is the part of an action that never changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::digest::Digest;
use crate::base::ids::ActionId;
use crate::base::json::Json;
use crate::model::confinement::Confinement;
use crate::model::run::Run;
use crate::model::status::Risk;

/// The name of the MCP tool that the gate itself provides, with which an agent resumes an action.
pub const RESUME_TOOL: &str = "trainstop_resume";
/// The name under which the gate records that it has put a project back as it was in a snapshot.
pub const RESTORE_TOOL: &str = "trainstop_restore";

/// One proposed use of a tool, with the identity of the agent that proposed it.
///
/// A call never changes. The checks, the reviewer's card and the dispatch all read this one value, so what was checked
/// and approved is exactly what is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// The id that the gate gave to the action.
    pub id: ActionId,
    /// The idempotency key that the caller chose, if any. A second proposal with the same key in the same run is
    /// answered with this action. The gate's own id for the action is `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_id: Option<String>,
    /// The run in which the call was proposed. It names the agent, the user and the tenant.
    pub run: Arc<Run>,
    /// The environment, such as `production`, that the policy gives to the agent.
    pub environment: String,
    /// The tool's name as the agent wrote it. The policy may have no such tool.
    pub tool: String,
    /// The tool's risk tier. It is `None` if the policy has no such tool, and so are `reviewer_role` and `policy`.
    pub risk: Option<Risk>,
    /// The role that a person needs in order to review calls of the tool.
    pub reviewer_role: Option<String>,
    /// The digest of the tool's policy, including the other parts of the policy that the tool refers to. It lets the
    /// gate notice that the tool's policy has changed since the proposal.
    pub policy: Option<Digest>,
    /// The thing that the call acts on, such as `order:A-17`, if the tool's policy defines a resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// The heading that reviewers see, built from the tool's `title` template and the arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The arguments as canonical JSON: the keys are sorted, there is no white space, and numbers keep every digit.
    pub arguments: Json,
    /// The arguments that the tool's `audit.show` setting lists. They are the only arguments that appear in audit
    /// events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<Json>,
    /// Each money argument formatted for people, such as `$150.00 USD`, keyed by the argument's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub amounts: BTreeMap<String, String>,
    /// Random bytes that are mixed into `arguments_hash` and `fingerprint`.
    #[serde(with = "hex")]
    pub salt: [u8; 16],
    /// The digest of the arguments, for audit events. It is salted, so that a reader of the events cannot confirm a
    /// guess at the arguments.
    pub arguments_hash: Digest,
    /// A digest that is equal for calls of the same tool with the same arguments, with numbers compared by value. The
    /// gate uses it to recognize a repeated call. It has no salt, so it is never published.
    pub content: Digest,
    /// A digest like `content` that leaves out the headers, if the call is a sandboxed program's write. See
    /// [`Call::effect_digest`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_without_headers: Option<Digest>,
    /// The digest of everything that an approval covers. A vote names the fingerprint that the reviewer saw. See
    /// [`Call::compute_fingerprint`].
    pub fingerprint: Digest,
    /// The action that this call rolls back, if this call is a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<ActionId>,
    /// The W3C `traceparent` header that came with the proposal, for distributed tracing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// Who makes the call once it is allowed.
    #[serde(default, skip_serializing_if = "Runner::is_gate")]
    pub runner: Runner,
    /// The root folder of the project in which a coding agent works, if its hook proposed the call. A remembered
    /// approval applies only to calls from the same project. It is `None` if the tool's approvals are never remembered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// Whether the call stays inside its project's sandbox. Only a confined coding agent's calls have this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
    /// The `base_url` of the upstream to which a sandboxed program's request goes, with no slash at its end. It lets a
    /// card show the request's whole URL, even after the policy has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
}

impl Call {
    /// Returns whether the call may change or send something. A call of an unknown tool counts as a side effect.
    pub fn is_side_effect(&self) -> bool {
        self.risk != Some(Risk::Read)
    }

    /// Returns whether the caller makes the call itself, either as a program or as a coding agent with a hook.
    pub fn is_run_by_caller(&self) -> bool {
        matches!(self.runner, Runner::Caller | Runner::Hook { .. })
    }

    /// Returns whether the call is a program's own request, which the sandbox's proxy has passed to the gate.
    pub fn is_proxied(&self) -> bool {
        self.runner == Runner::Proxy
    }

    /// Returns whether the call is a confined command, or a file tool that stays within what the sandbox contains.
    pub fn is_contained(&self) -> bool {
        self.confinement.as_ref().is_some_and(Confinement::is_contained)
    }

    /// Returns whether the call is a rollback that puts a project back as it was in a snapshot.
    pub fn is_restore(&self) -> bool {
        self.runner == Runner::Restore
    }

    /// Returns whether the call is a confined agent's command or edit, before which the gate takes a snapshot.
    pub fn is_confined_change(&self) -> bool {
        self.confinement.as_ref().and_then(|it| it.effect).is_some_and(|effect| effect.changes_files())
    }

    /// Returns the digest by which the `retry` check recognizes another attempt at the same effect. A write with other
    /// headers is such an attempt, although it is not the same call, and needs an approval of its own.
    pub fn effect_digest(&self) -> Digest {
        self.content_without_headers.unwrap_or(self.content)
    }

    /// Returns whether a coding agent's hook proposed the call.
    pub fn is_from_hook(&self) -> bool {
        matches!(self.runner, Runner::Hook { .. })
    }

    /// Returns the tool's name in a form that is safe to store unencrypted. The name of an unknown tool is text that
    /// the agent wrote and could contain private data, so it is replaced unless it looks like a tool's name.
    pub fn public_tool_name(&self) -> &str {
        if is_valid_tool_name(&self.tool) { &self.tool } else { "(not a tool's name)" }
    }

    /// Computes the salted SHA-256 digest of everything that an approval covers: the action's id, the tool and its
    /// policy, the resource, the environment, who asked, and the arguments.
    pub fn compute_fingerprint(&self) -> Digest {
        let Run { id: run, agent, user, tenant, .. } = &*self.run;
        let bound = Json::of(&json!([
            self.id,
            self.tool,
            self.resource,
            self.environment,
            agent,
            run,
            user,
            tenant,
            self.policy
        ]));
        Digest::of_parts([
            b"trainstop action 1",
            &self.salt[..],
            bound.as_str().as_bytes(),
            self.arguments.as_str().as_bytes(),
        ])
    }

    /// Returns the facts that decide who may see the action.
    pub fn visibility(&self) -> ActionVisibility<'_> {
        ActionVisibility {
            run: self.run.id.as_str(),
            host: self.run.host.as_deref(),
            tenant: self.run.tenant.as_deref(),
            tool: self.public_tool_name(),
            reviewer_role: self.reviewer_role.as_deref(),
        }
    }
}

/// The party that makes a call once the gate has allowed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    /// The gate sends the call to the upstream.
    #[default]
    Gate,
    /// The gate sends a request that a program in a sandbox has made. The arguments describe that request, so only the
    /// sandbox's proxy may propose them, and no reviewer may edit them.
    Proxy,
    /// The gate puts a project back as it was in a snapshot. Only a rollback makes such a call.
    Restore,
    /// The program that proposed the call makes it, using the arguments in the gate's answer.
    Caller,
    /// A coding agent that asked through a hook makes the call. It can make only the call that it proposed, so it
    /// cannot use arguments that a reviewer has edited.
    Hook {
        /// The name of an argument that only describes the call, such as the `description` of a shell command. It is
        /// ignored when the gate compares two calls.
        remark: Option<String>,
    },
}

impl Runner {
    pub fn is_gate(&self) -> bool {
        *self == Self::Gate
    }
}

/// The facts about an action that decide who may see it. The store keeps them unencrypted, so that it can filter a list
/// of actions without decrypting each one.
#[derive(Clone, Copy, Debug)]
pub struct ActionVisibility<'a> {
    pub run: &'a str,
    pub host: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub tool: &'a str,
    pub reviewer_role: Option<&'a str>,
}

/// Returns whether `name` can be a tool's name. It must have the form that the APIs of language models accept, and must
/// not be the name of the gate's own tool.
pub fn is_valid_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        && name != RESUME_TOOL
}
