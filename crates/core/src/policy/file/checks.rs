//! The parts of the policy file that configure checks: arguments, rules, verifiers, budgets, workflows and result
//! guards.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::finding::Verdict;
use crate::model::origin::ValueSource;
use crate::model::reservations::{BudgetPer, WorkflowPer};
use crate::values::destination::ValueKind;
use crate::values::field_parts::FieldPart;
use crate::values::sql::SqlDialect;

/// The kind of value that an argument holds, and the values that are allowed.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArgumentFile {
    /// The kind is required, unless the entry has only `allow_secrets`.
    pub kind: Option<ValueKind>,
    /// The gate denies a call whose value matches none of these patterns.
    #[schemars(with = "Option<Vec<PatternSchema>>")]
    pub only: Option<Vec<String>>,
    /// The gate denies a call whose value matches one of these patterns.
    #[schemars(with = "Option<Vec<PatternSchema>>")]
    pub never: Option<Vec<String>>,
    /// A value that matches one of these patterns needs no approval. Any other value is held for a reviewer.
    #[schemars(with = "Option<Vec<PatternSchema>>")]
    pub allow: Option<Vec<String>>,
    /// A value that came from one of these sources, such as the user's own words, needs no approval.
    pub from: Option<Vec<ValueSource>>,
    /// Set this to true on a `url` with `from`, so that a source which gives one URL vouches for every URL with the same
    /// host name and port. Subdomains are not included.
    pub same_site: Option<bool>,
    /// The type of thing that an `id` or a `name` identifies, such as `ticket`.
    pub of: Option<String>,
    /// The verdict for a value that neither `allow` nor `from` accepts. The default is `hold`.
    pub otherwise: Option<RestrictiveVerdict>,
    /// The lists that apply to the links in a `text` argument.
    pub links: Option<ValueListsFile>,
    /// The folder from which a relative `path` argument is resolved.
    pub base: Option<String>,
    /// The currency of an `amount`, as an ISO 4217 code or a template such as `{args.currency}`.
    pub currency: Option<String>,
    /// Set this to true if the `amount` is in its currency's minor unit, such as cents.
    pub minor_units: Option<bool>,
    /// The database whose SQL an `sql` argument holds.
    pub dialect: Option<SqlDialect>,
    /// The functions of your own that change nothing, and that a `select` in an `sql` argument may therefore call.
    pub functions: Option<Vec<String>>,
    /// Set this to true if the argument may contain a private key or a well-known token with no approval.
    pub allow_secrets: Option<bool>,
}

/// The lists for the links in a text. Each key means the same as it does on an argument of the kind `url`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ListsFile")]
pub struct ValueListsFile {
    pub only: Option<Vec<String>>,
    pub never: Option<Vec<String>>,
    pub allow: Option<Vec<String>>,
    pub from: Option<Vec<ValueSource>>,
    pub same_site: Option<bool>,
    pub otherwise: Option<RestrictiveVerdict>,
}

/// A pattern in an `only`, `never` or `allow` list. A number is read as the text that is written, including any leading
/// zeros.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["string", "number"]))]
#[schemars(rename = "Pattern")]
struct PatternSchema;

/// A verdict that a policy can impose. `hold` makes the call wait for a reviewer, and `deny` refuses the call.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Tightening")]
pub enum RestrictiveVerdict {
    Hold,
    Deny,
}

/// A condition under which the gate holds or denies a call.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleFile {
    /// The rule's name. Findings and overrides refer to the rule as `rule:NAME`.
    pub name: String,
    /// A CEL condition on `args` and `run`, such as `args.amount > 100`. The rule applies if the condition is true.
    pub when: String,
    pub then: RestrictiveVerdict,
}

/// A check that calls a read tool and tests its result before the gate allows a call.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifierFile {
    /// The verifier's name. Findings and overrides refer to the verifier as `verify:NAME`.
    pub name: String,
    pub read: ReadFile,
    /// A CEL condition that must be true for the call to pass. The condition can use `args`, `run` and the read's
    /// `result`.
    pub expect: String,
    /// The time limit for the read, in seconds. The default is `limits.read_timeout_seconds`.
    pub timeout_seconds: Option<u32>,
}

/// A call of a `read` tool that the gate makes itself. The strings in `arguments` are templates, which may hold
/// placeholders such as `{args.id}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
}

/// How the gate reads what a call would change, so that a reviewer sees it before and after. Give `tool` or `file`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewFile {
    /// The name of the `read` tool that returns the call's target.
    pub tool: Option<String>,
    /// The arguments for that tool. Their strings are templates, which may hold placeholders such as `{args.id}`.
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// A JSONPath that selects the part of the result to show and to compare. The default is the whole result.
    pub path: Option<String>,
    /// The beginnings of the read's errors which mean that the target does not exist yet, such as `ENOENT`.
    #[serde(default)]
    pub absent_errors: Vec<String>,
    /// The time limit for the read, in seconds. The default is `limits.read_timeout_seconds`.
    pub timeout_seconds: Option<u32>,
    /// For a tool that its caller runs on the gate's own machine, the argument that names the file to read.
    pub file: Option<String>,
}

/// A limit on how much calls may spend. A tool declares what it spends under `cost`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetFile {
    /// The most that may be spent. Write one amount, or an amount for each currency, as in `{ USD: 500, EUR: 450 }`.
    #[schemars(extend("type" = ["number", "string", "object"]))]
    pub limit: Value,
    /// This key says who gets a separate account with the full limit.
    pub per: BudgetPer,
    /// The number of seconds for which spending counts against the limit. By default, spending counts forever.
    pub window_seconds: Option<u32>,
}

/// The states that a resource or a run can be in, and the moves that are allowed between them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowFile {
    pub per: WorkflowPer,
    /// The state in which every resource or run starts.
    pub initial: Option<String>,
    /// With this key, the gate reads the current state from your own system instead of storing the state.
    pub state_from: Option<StateFromFile>,
    /// This map lists each state with the states that it may move to.
    pub states: BTreeMap<String, Vec<String>>,
}

/// The read with which the gate fetches a workflow's current state.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StateFromFile {
    pub read: ReadFile,
    /// The JSONPath of the state in the read's result, such as `$.status`.
    pub path: String,
    /// The time limit for the read, in seconds. The default is `limits.read_timeout_seconds`.
    pub timeout_seconds: Option<u32>,
}

/// A tool's part in a workflow. Give `to`, `in` or both.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "StepFile")]
pub struct WorkflowStepFile {
    /// The name of an entry under `workflows`.
    pub name: String,
    /// The state that a completed call moves the workflow to. The value may be a template, such as `{args.status}`.
    pub to: Option<String>,
    /// The states in which the tool may be used.
    pub r#in: Option<Vec<String>>,
}

/// The limits on what an agent sees of a tool's result, and the labels on the result's fields. Each path is a JSONPath
/// into the result's data.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResultFile {
    /// The path of the tenant that owns the data. The gate withholds the result unless the path finds the run's tenant
    /// and no other.
    pub tenant: Option<String>,
    /// The gate removes the values at these paths.
    pub drop: Vec<String>,
    /// The gate shortens the list at each of these paths to the given length.
    pub max_items: BTreeMap<String, usize>,
    /// A regular expression that is matched against the whole of a text result. Its named groups become the result's
    /// data.
    pub parse: Option<String>,
    /// This map gives a label to the field at each path. A label says how far the field can be trusted, or that it is
    /// secret.
    pub labels: BTreeMap<String, LabelFile>,
    /// The paths of the fields that list who may read the returned record. An empty list means that nobody outside the
    /// run may read the record.
    pub readers: Option<Vec<String>>,
}

/// The label on one field of a tool's result.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelFile {
    pub label: LabelName,
    /// The kind of value that the field holds. A `record` or `peer` label requires this key.
    pub kind: Option<ValueKind>,
    /// The parts of the field that get the label. Without this key, the whole field must be one value.
    pub each: Option<FieldPart>,
    /// The type of thing that an `id` or a `name` identifies, such as `ticket`.
    pub of: Option<String>,
    /// Set this to true if the `amount` is in its currency's minor unit, such as cents.
    #[serde(default)]
    pub minor_units: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LabelName {
    /// Only your own systems and people can write the field.
    Record,
    /// The field is structured, but an outsider can get a value into it, such as the sender's address of an email.
    Peer,
    /// The field is confidential, so the gate restricts the calls that could send it out.
    Secret,
}

/// The people who can see what a tool sends. `public` means anyone.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Audience")]
pub enum ToolAudience {
    Public,
}

impl From<RestrictiveVerdict> for Verdict {
    fn from(tightening: RestrictiveVerdict) -> Self {
        match tightening {
            RestrictiveVerdict::Hold => Self::Hold,
            RestrictiveVerdict::Deny => Self::Deny,
        }
    }
}
