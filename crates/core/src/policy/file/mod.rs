//! The types into which the policy file is deserialized. A key that has no field here is an error.
//!
//! The doc comments in this folder are also the descriptions in the published JSON Schema, which editors show to the
//! people who write policies.

mod backends;
mod checks;
mod people;
mod proxy;
mod secret;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, de};
use serde_json::Value;

use crate::model::approval::DispatchTrigger;
use crate::model::status::Risk;
use crate::values::sql::StatementKind;

pub(super) use self::backends::*;
pub use self::backends::{ClientAuth, CredentialChoice, McpTransport, RelayKind, SignInPer};
pub(super) use self::checks::*;
pub(super) use self::people::*;
pub use self::people::{EmailFile, TlsFile};
pub use self::proxy::HoldOrDeny;
pub(super) use self::proxy::ProxyFile;
pub use self::secret::{PlainOrSecret, SecretRef};

/// Returns the JSON Schema of the main policy file. The schema of an included file is `$defs/ToolFile` within it.
pub fn json_schema() -> Value {
    schemars::schema_for!(PolicyFile).into()
}

/// A policy says which agents may call which tools, and which calls a person must approve first.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "trainstop policy")]
pub(super) struct PolicyFile {
    /// The version of the file format, which must be 1.
    pub version: u32,
    /// Globs that name more files to load. Each of those files defines one tool.
    #[serde(default, deserialize_with = "null_as_default")]
    pub include: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub defaults: DefaultsFile,
    /// The URL at which people and agents reach the gate. The gate builds its links from this URL.
    pub public_url: Option<String>,
    /// The sampling that applies to every tool except reads, unless the tool has its own `review`.
    pub review: Option<ReviewFile>,
    pub tls: Option<TlsFile>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub network: NetworkFile,
    #[serde(default, deserialize_with = "null_as_default")]
    pub identity: IdentityFile,
    /// The channels on which the gate tells reviewers that an action needs them.
    #[serde(default, deserialize_with = "null_as_default")]
    pub notify: Vec<NotifyFile>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub limits: Limits,
    /// The AI programs that may propose calls, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub agents: BTreeMap<String, AgentFile>,
    /// The applications that may open runs for agents, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub hosts: BTreeMap<String, super::Host>,
    /// The reviewers, auditors and admins, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub people: BTreeMap<String, super::Person>,
    /// The credentials that the gate sends to upstreams, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub credentials: BTreeMap<String, CredentialFile>,
    /// The servers that run tools, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub upstreams: BTreeMap<String, UpstreamFile>,
    /// The tools that agents may call, under the names that agents use.
    #[serde(default, deserialize_with = "null_as_default")]
    pub tools: BTreeMap<String, ToolFile>,
    /// The limits on what calls may spend, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub budgets: BTreeMap<String, BudgetFile>,
    /// The state machines that limit the order of calls, by name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub workflows: BTreeMap<String, WorkflowFile>,
}

/// The settings that apply to every tool. A tool can replace single keys and keep the other defaults.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DefaultsFile {
    /// The upstream of each tool that names no upstream itself.
    pub upstream: Option<String>,
    pub approval: ApprovalFile,
    pub audit: AuditFile,
    pub execution: DefaultExecutionFile,
}

/// The keys of a tool's `execution` that can have a default for every tool.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DefaultExecutionFile {
    pub timeout_seconds: Option<u32>,
    pub repeat_seconds: Option<u32>,
}

/// The limits on sizes, times and rates.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest request that the gate accepts, in bytes. The default is 4 MiB.
    pub request_bytes: usize,
    /// The deepest nesting that a request's JSON may have. The default is 64.
    pub json_depth: usize,
    /// The largest result that the gate accepts from a tool, in bytes. The default is 16 MiB.
    pub result_bytes: usize,
    /// The largest body that a program in a sandbox may send, in bytes. A git push counts too. The default is 256 MiB.
    pub upload_bytes: u64,
    /// The number of one run's calls that may be waiting for approval, or approved but not yet sent. The default is
    /// 100.
    pub waiting_per_run: usize,
    /// The time limit for a call of a tool that sets no `execution.timeout_seconds`. The default is 60.
    pub tool_timeout_seconds: u32,
    /// The time limit for a read that the gate makes itself, such as a verifier's, if the read sets no
    /// `timeout_seconds`. The default is 5.
    pub read_timeout_seconds: u32,
    /// The number of API and MCP requests that each agent, host and person may send in a minute. By default there is no
    /// limit.
    pub requests_per_minute: Option<u32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 4 << 20,
            json_depth: 64,
            result_bytes: 16 << 20,
            upload_bytes: 256 << 20,
            waiting_per_run: 100,
            tool_timeout_seconds: 60,
            read_timeout_seconds: 5,
            requests_per_minute: None,
        }
    }
}

/// An AI program that may propose calls.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentFile {
    /// The place where the agent's bearer token is kept. Without this key, issue a token with `trainstop token create`.
    pub token: Option<SecretRef>,
    /// The `sub` claim of the agent's JWTs. With this key, the agent may authenticate with a JWT from
    /// `identity.agents`.
    pub subject: Option<String>,
    /// The name of the agent's environment, such as `staging`. The default is `default`.
    pub environment: Option<String>,
    /// The agent may use the tools whose names match these globs.
    pub tools: Vec<String>,
    /// The number of seconds for which an MCP call or a hook waits for a reviewer to decide. The default is 45.
    pub hold_seconds: Option<u32>,
    /// The verdict when a coding agent uses a built-in tool that the policy does not name. The default is `deny`.
    #[serde(default)]
    pub unlisted: UnlistedVerdict,
    /// With `unlisted: hold`, a reviewer may have every call of one such tool allowed, for the run or for this many
    /// days. That is never offered for a tool that seems to take a path, SQL, code or a command line.
    pub remember_unlisted_days: Option<u32>,
    /// Set this to true to have a coding agent's commands run in a sandbox, where they need no approval. Its own file
    /// tools are then judged by what that sandbox contains, and the gate keeps snapshots of the project.
    #[serde(default)]
    pub confine: bool,
    /// The access that the agent gets when it is confined, or runs under `trainstop sandbox`.
    #[serde(default)]
    pub sandbox: SandboxFile,
}

/// The verdict for a coding agent's built-in tool that the policy does not name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Unlisted")]
pub(super) enum UnlistedVerdict {
    #[default]
    Deny,
    Hold,
    Pass,
}

/// A tool that agents may call.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolFile {
    /// The tool's name. Only an included file needs this key, because in the main file the name is the key under
    /// `tools`.
    pub tool: Option<String>,
    /// The upstream's name for the tool, if that differs from the name that agents use.
    pub name: Option<String>,
    /// The name of the upstream that runs the tool. The special name `caller` means that the program that proposes a
    /// call also makes the call and reports its outcome.
    pub upstream: Option<String>,
    /// The request to send for each call. A tool on an HTTP upstream requires this key.
    pub request: Option<HttpRequestFile>,
    /// A program to run for each call, followed by its arguments, which are templates. The gate does not use a shell.
    pub command: Option<Vec<String>>,
    /// The environment variables of the program that `command` runs.
    #[serde(default)]
    pub env: BTreeMap<String, PlainOrSecret>,
    /// The sandbox that confines the program that `command` runs.
    pub sandbox: Option<SandboxFile>,
    /// The description that agents are shown. A tool on an MCP server uses the server's description instead.
    pub description: Option<String>,
    /// The person or team that is responsible for the tool.
    pub owner: Option<String>,
    // The proxy's own tools need no `risk`. For any other tool, `report_missing_risk` makes leaving it out an error.
    #[serde(default = "risk_until_checked")]
    #[schemars(!default)]
    pub risk: Risk,
    /// A template for the heading that a reviewer sees, such as `Refund order {args.id}`.
    pub title: Option<String>,
    /// A template of the form `type:id` that names the thing a call acts on, such as `order:{args.id}`.
    pub resource: Option<String>,
    /// The JSON Schema that a call's arguments must match. An MCP server's tool uses its pinned schema by default.
    pub schema: Option<Value>,
    /// The external or critical tools that put this tool's drafts into effect. A `staged` tool requires this key.
    #[serde(default)]
    pub promoted_by: Vec<String>,
    #[serde(default)]
    pub scope: ScopeFile,
    /// The kind and the allowed values of each argument. A key is an argument's name or a JSONPath.
    #[serde(default)]
    pub arguments: BTreeMap<String, ArgumentFile>,
    #[serde(default)]
    pub rules: Vec<RuleFile>,
    #[serde(default)]
    pub verify: Vec<VerifierFile>,
    pub workflow: Option<WorkflowStepFile>,
    pub rollback: Option<RollbackFile>,
    pub preview: Option<PreviewFile>,
    /// Write `public` if anyone can see what the tool sends.
    pub audience: Option<ToolAudience>,
    pub review: Option<ReviewFile>,
    /// The amount that a call spends from each budget, by the budget's name. Write a number, or one argument such as
    /// `"{args.amount}"`.
    #[serde(default)]
    pub cost: BTreeMap<String, Value>,
    #[serde(default)]
    pub result: ResultFile,
    #[serde(default)]
    pub approval: ApprovalFile,
    #[serde(default)]
    pub execution: ExecutionFile,
    #[serde(default)]
    pub audit: AuditFile,
    #[serde(default)]
    pub failure: FailureFile,
}

/// The limits on where a tool may be used. A key that is left out restricts nothing.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScopeFile {
    /// The agent's environment must be in this list.
    pub environments: Option<Vec<String>>,
    /// The type of the call's resource must be in this list. The type of `ticket:102` is `ticket`.
    pub resources: Option<Vec<String>>,
    /// Every argument of the call must be in this list.
    pub allowed_fields: Option<Vec<String>>,
    /// A template, such as `{args.org}`, whose value must equal the run's tenant.
    pub tenant: Option<String>,
}

/// The settings that say whether a call needs approval, and who may give it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalFile {
    /// Set this to true if every call needs approval. The default is true for external and critical tools.
    pub required: Option<bool>,
    /// The role that a person needs to approve a call. The default is `reviewer`.
    pub reviewer_role: Option<String>,
    /// The number of different people who must approve a call. The default is 1.
    pub quorum: Option<u32>,
    /// A call expires unless it is approved and sent within this many seconds. The default is 3600.
    pub ttl_seconds: Option<u32>,
    /// If this is true, which is the default, the run's user may not vote on the run's calls.
    pub separation_of_duties: Option<bool>,
    pub execute: Option<DispatchTrigger>,
    /// The approver of a critical call must have authenticated within this many seconds. The default is 300.
    pub fresh_auth_seconds: Option<u32>,
    /// Lets a reviewer have an approval remembered, so that later calls like it need no reviewer. By default nothing
    /// is offered.
    pub remember: Option<RememberFile>,
    /// This key only documents a guarantee: an approval always covers every part of one exact action.
    pub bind: Option<DocumentedGuarantee>,
}

/// How long a reviewer may have an approval remembered.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "this does not say how long to remember\nwrite run, never, { days: 30 } or { whole_tool: true }"
)]
pub(super) enum RememberFile {
    Word(RememberWord),
    Options(RememberOptionsFile),
}

/// For how long, and for which calls, a reviewer may have an approval remembered.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RememberOptionsFile {
    /// The reviewer may choose this many days, in any run, as well as the one run. The maximum is 365.
    pub days: Option<u32>,
    /// Set this to true to let one approval cover every call of a tool that has no `resource` and no argument with a
    /// kind other than `text`.
    #[serde(default)]
    pub whole_tool: bool,
    /// One approval covers the calls of all the tools that name this group.
    pub group: Option<String>,
    /// The group's approval covers the paths in and below these folders, except dot-files. A home folder, or one above
    /// it, does not count.
    #[serde(default)]
    pub folders: Vec<String>,
    /// The group's approval covers these kinds of SQL statement.
    #[serde(default)]
    pub statements: Vec<StatementKind>,
}

/// `run` offers to remember an approval for the run that asked. `never` offers nothing, whatever `defaults` says.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum RememberWord {
    Run,
    Never,
}

/// The settings that say how the gate sends a call.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExecutionFile {
    /// The number of seconds that the tool has to answer. The default is `limits.tool_timeout_seconds`.
    pub timeout_seconds: Option<u32>,
    /// For this many seconds, an identical call gets the earlier call's outcome instead of running again. With 0, an
    /// identical call always runs again.
    pub repeat_seconds: Option<u32>,
    /// The scope for which the gate fetches the upstream's credential.
    pub credential_scope: Option<String>,
    /// The number of seconds for which the upstream acts only once on requests that have the same `Idempotency-Key`.
    /// Within that time the gate may resend a request that got no clear answer.
    pub deduplicates_for_seconds: Option<u32>,
    pub reconcile: Option<ReconcileFile>,
    /// This key only documents a guarantee. The only value allowed is `action_id`.
    pub idempotency_key: Option<String>,
    /// This key only documents a guarantee: every outcome gets a receipt. The value cannot be false.
    pub receipt_required: Option<bool>,
}

/// The settings that say what the audit record keeps of a call.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditFile {
    /// Audit events show these arguments in clear text. By default they show no arguments.
    pub show: Option<Vec<String>>,
    /// This key only documents a guarantee: events leave out every argument that `show` does not name.
    pub redact: Option<DocumentedGuarantee>,
    /// A call's arguments and results are erased after this many days. By default they are never erased.
    pub retain_days: Option<u32>,
}

/// These keys only document guarantees that always apply, so none of them can be false.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FailureFile {
    pub reject_is_terminal: Option<bool>,
    pub expire_is_terminal: Option<bool>,
    pub retry_requires_new_proposal: Option<bool>,
}

/// The sampling of calls for review after they have run.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReviewFile {
    /// The fraction, from 0 to 1, of the calls that ran without approval that is queued for later review.
    pub sample: f64,
}

/// The value of a key that only documents a guarantee. The value is a list of names or `true`, and has no effect.
pub(super) type DocumentedGuarantee = Value;

const fn risk_until_checked() -> Risk {
    Risk::External
}

/// Deserializes a section that has nothing under it, as when all its entries are commented out, as an empty section.
fn null_as_default<'de, D: de::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
