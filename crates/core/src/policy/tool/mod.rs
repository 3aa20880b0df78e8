//! A registered tool, and the code that compiles a tool from its entry in the policy. Each submodule compiles one group
//! of the entry's keys.

mod allowed_secrets;
mod approval;
mod arguments;
mod checklist;
mod conditions;
mod digest;
mod entry_parser;
mod kind_words;
mod labels;
pub(super) mod outside;
mod preview;
mod programs;
mod recovery;
mod remember;
mod remember_group;
mod reservations;
pub(super) mod resources_and_prompts;
mod restore;
mod result;
mod route;
mod scope;
pub(super) mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use self::labels::LabelSummary;
use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{AgentFile, PolicyFile, ToolFile, UnlistedVerdict};
use super::{ArgumentSchema, Budget, Credential, LockFile, Pin, Template, Workflow};
use crate::base::digest::Digest;
use crate::model::approval::{ApprovalTerms, DispatchTrigger};
use crate::model::call::is_valid_tool_name;
use crate::model::finding::Verdict;
use crate::model::status::Risk;
use crate::policy::labels::ResultLabels;
use crate::policy::result_guard::ResultGuard;
use crate::values::destination::{Machine, PathBase, ValueKind};

use self::allowed_secrets::AllowedSecrets;
pub(super) use self::approval::validate_role;
pub use self::arguments::ArgumentRules;
pub(crate) use self::arguments::SqlSettings;
pub(crate) use self::conditions::Threshold;
pub use self::conditions::{GateReadTemplate, Rule, Verifier};
pub(crate) use self::digest::ARGUMENT_KINDS;
pub(super) use self::entry_parser::EntryParser;
pub use self::kind_words::kind_named_by;
pub use self::labels::ProvenanceSettings;
pub use self::outside::{OUTSIDE_READ_TOOL, OUTSIDE_TOOL};
pub use self::preview::{PreviewRead, PreviewSource};
pub(crate) use self::programs::takes_unparsed_program;
pub use self::programs::{takes_program, words_of};
pub use self::recovery::Rollback;
pub use self::remember::RememberSettings;
pub use self::remember_group::RememberGroup;
pub use self::reservations::{Cost, WorkflowStep};
pub use self::resources_and_prompts::{ExposedContent, McpContentKind};
pub use self::route::Route;
pub use self::scope::ToolScope;
pub use self::traffic::{ProxyRoute, TrafficKind};

/// The name under which all calls of unregistered tools are counted. They share one name because an agent can invent
/// any number of names.
pub const UNREGISTERED: &str = "(unregistered)";
/// The value of `upstream` for a tool that its caller runs. No real upstream may have this name.
pub(super) const CALLER: &str = "caller";
pub(super) const MAX_TIMEOUT_SECONDS: u32 = 24 * 60 * 60;
pub(super) const MAX_RETAIN_DAYS: u32 = 100 * 365;

/// A registered tool, with everything that the policy says about it.
#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub route: Route,
    /// The name of the upstream that runs the tool. The name is empty for a command tool.
    pub upstream: String,
    /// The upstream's own name for the tool.
    pub upstream_name: String,
    pub owner: Option<String>,
    pub risk: Risk,
    pub title: Option<Template>,
    pub resource: Option<Template>,
    pub scope: ToolScope,
    /// The definition that agents are shown. An MCP server's tool takes the definition from the lock file, and has
    /// `None` until it is pinned. Any other tool's definition is built from the policy.
    pub pin: Option<Pin>,
    /// The schema of the arguments. A `schema` in the policy takes precedence over the pinned schema.
    pub schema: Option<Arc<ArgumentSchema>>,
    pub arguments: Vec<ArgumentRules>,
    pub(crate) allowed_secrets: AllowedSecrets,
    /// The means of resolving an absolute path that is not the value of a declared argument.
    pub(crate) absolute_paths: PathBase,
    pub rules: Vec<Rule>,
    pub verifiers: Vec<Verifier>,
    pub workflow: Option<WorkflowStep>,
    pub costs: Vec<Cost>,
    pub guard: ResultGuard,
    pub labels: ResultLabels,
    /// True if anyone can see what the tool sends, as `audience: public` declares.
    pub is_public: bool,
    pub provenance: ProvenanceSettings,
    pub rollback: Option<Rollback>,
    /// How the gate reads what a call would change, for the call's reviewer.
    pub preview: Option<PreviewSource>,
    /// The read and condition that find out whether a call with an unknown outcome took effect.
    pub reconcile: Option<Verifier>,
    pub deduplicates_for_seconds: Option<u32>,
    pub credential_scope: Option<String>,
    /// True if a call needs approval even when every check passes.
    pub approval_required: bool,
    pub approval: ApprovalTerms,
    /// What a reviewer may have remembered, or `None` if no approval of this tool can be remembered.
    pub remember: Option<RememberSettings>,
    /// The tools with which this tool shares a remembered approval, if it names a group.
    pub remember_group: Option<RememberGroup>,
    pub timeout_seconds: u32,
    /// The number of seconds for which an identical call gets the earlier outcome, or `None` if the policy does not set
    /// it.
    pub repeat_seconds: Option<u32>,
    /// The names of the arguments that audit events show in clear text.
    pub audit_show: Vec<String>,
    pub(crate) retain_days: Option<u32>,
    /// The fraction of the calls that ran without approval that is queued for later review.
    pub sample_rate: f64,
    /// A digest of the configuration of each check that depends on more than the call, keyed by the check's name. A
    /// replay compares these digests to learn whether a recorded finding still applies.
    pub(crate) check_digests: BTreeMap<String, Digest>,
    /// A digest of the tool's entry and everything that the entry refers to. An approval is valid only while this
    /// digest is unchanged.
    pub digest: Digest,
    pub key_path: KeyPath,
}

/// A tool's entry before it is compiled, from either the main file or an included file.
pub(super) struct ToolEntry {
    pub file: ToolFile,
    /// The same entry as untyped JSON, from which digests are computed.
    pub written: Value,
    pub key_path: KeyPath,
    /// The MCP resources or prompts that the entry stands for, if the entry was generated for them.
    pub exposed_content: Option<ExposedContent>,
    /// The traffic that the entry stands for, if the entry was generated for the sandbox's proxy.
    pub proxy_route: Option<ProxyRoute>,
}

/// The parts of the policy that a tool's entry can refer to. The methods of this type compile tools.
pub(super) struct ToolCompiler<'a> {
    pub file: &'a PolicyFile,
    pub written: &'a Value,
    pub lock: &'a LockFile,
    pub entries: &'a BTreeMap<String, ToolEntry>,
    pub machine: &'a Arc<dyn Machine>,
    pub credentials: &'a BTreeMap<String, Credential>,
    /// The summary of all tools' labels. This field and the three below are filled in, in this order, before any tool
    /// is compiled.
    pub label_summary: LabelSummary,
    pub schemas: BTreeMap<String, Arc<ArgumentSchema>>,
    pub budgets: BTreeMap<String, Arc<Budget>>,
    pub workflows: BTreeMap<String, Arc<Workflow>>,
}

impl Tool {
    /// Returns true if the gate must call a read tool before it can decide a call: for a verifier, for a workflow's
    /// current state, or for the value that a rollback would restore.
    pub(crate) fn reads_before_deciding(&self) -> bool {
        let reads_state = self.workflow.as_ref().is_some_and(|step| step.workflow.state_from.is_some());
        !self.verifiers.is_empty() || reads_state || self.rollback.is_some()
    }

    /// Returns whether the tool has a result guard or labels, for which its results must be parsed.
    pub fn looks_inside_results(&self) -> bool {
        !self.guard.is_empty() || !self.labels.is_empty()
    }

    /// Returns true if a check can hold a call of this tool for a reviewer because of the call's arguments.
    pub fn can_be_held(&self) -> bool {
        let may_be_unclear = |argument: &ArgumentRules| {
            [ValueKind::Shell, ValueKind::Sql].contains(&argument.kind)
                && argument.never.is_some()
                && argument.otherwise != Verdict::Deny
        };
        self.has_holding_rule_or_list()
            || self.provenance.can_restrict_runs
            || self.arguments.iter().any(may_be_unclear)
    }

    /// Returns true if the tool has a rule, an `allow` list or a `from` list whose verdict is to hold the call.
    pub(crate) fn has_holding_rule_or_list(&self) -> bool {
        let holds_unlisted = |argument: &ArgumentRules| {
            (argument.allow.is_some() || argument.from.is_some()) && argument.otherwise == Verdict::Hold
        };
        self.rules.iter().any(|rule| rule.then == Verdict::Hold) || self.arguments.iter().any(holds_unlisted)
    }
}

impl ToolEntry {
    /// Builds the entry of a tool that the policy does not write out, but that the key at `key_path` implies.
    pub fn implied(written: Value, key_path: KeyPath) -> Option<Self> {
        Some(Self {
            file: serde_json::from_value(written.clone()).ok()?,
            written,
            key_path,
            exposed_content: None,
            proxy_route: None,
        })
    }
}

impl ToolCompiler<'_> {
    /// Compiles the argument schema of every tool that has one, keyed by the tool's name.
    pub fn compile_schemas(&self, diagnostics: &mut Diagnostics<'_>) -> BTreeMap<String, Arc<ArgumentSchema>> {
        let compiled = |(name, entry): (&String, _)| {
            Some((name.clone(), compile_schema(entry, self.pin(name, entry).as_ref(), diagnostics)?.into()))
        };
        self.entries.iter().filter_map(compiled).collect()
    }

    pub fn compile(&self, name: &str, entry: &ToolEntry, diagnostics: &mut Diagnostics<'_>) -> Tool {
        let ToolEntry { file, key_path, .. } = entry;
        if !is_valid_tool_name(name) {
            let hint = "use 1 to 64 letters, digits, `_` or `-`, and give the upstream's own name under `name`";
            diagnostics.error(key_path, format!("`{name}` cannot be a tool's name"), hint);
        }
        checklist::validate(entry, &self.file.defaults, diagnostics);
        self.validate_credential_scope(entry, diagnostics);
        self.validate_promotion(entry, diagnostics);
        let (approval_required, mut approval) = approval::compile(name, entry, self.file, diagnostics);
        let needs_program = entry.proxy_route.as_ref().is_some_and(|route| route.kind != TrafficKind::Write);
        if self.is_run_by_caller(entry) || needs_program {
            approval.execute = DispatchTrigger::OnResume;
        }
        let (timeout_seconds, repeat_seconds) = self.timing(entry, diagnostics);

        let schema = self.schemas.get(name);
        let parser = &mut EntryParser { schema: schema.map(|schema| &**schema), diagnostics };
        let resource = scope::resource(entry, parser);
        let arguments = self.arguments(entry, parser);
        parser.validate_arguments(file.audit.show.as_deref(), &key_path.at("audit").at("show"));
        let audit_show = file.audit.show.as_ref().or(self.file.defaults.audit.show.as_ref());
        Tool {
            name: name.to_owned(),
            route: self.route(entry, parser),
            upstream: self.upstream_of(entry).unwrap_or_default().to_owned(),
            upstream_name: file.name.clone().unwrap_or_else(|| name.to_owned()),
            owner: file.owner.clone(),
            risk: file.risk,
            title: file.title.as_ref().and_then(|text| parser.template(text, &key_path.at("title"))),
            scope: scope::compile(entry, parser),
            pin: self.pin(name, entry).or_else(|| {
                (entry.is_defined_by_policy() || self.is_run_by_caller(entry))
                    .then(|| definition_from_policy(name, entry, schema))
            }),
            schema: schema.cloned(),
            rules: self.rules(entry, parser),
            verifiers: self.verifiers(entry, parser),
            workflow: self.workflow_step(entry, resource.is_some(), parser),
            absolute_paths: PathBase { machine: self.machine.clone(), base: None },
            allowed_secrets: AllowedSecrets::compile(entry, parser),
            costs: self.costs(entry, &arguments, resource.is_some(), parser),
            guard: result::compile(entry, parser),
            labels: labels::compile(entry, parser),
            is_public: file.audience.is_some(),
            provenance: self.provenance_settings(entry),
            rollback: self.rollback(entry, resource.as_ref(), parser),
            preview: self.preview(entry, &arguments, parser),
            reconcile: self.reconciler(entry, parser),
            deduplicates_for_seconds: self.deduplication(entry, parser.diagnostics),
            credential_scope: file.execution.credential_scope.clone(),
            audit_show: audit_show.cloned().unwrap_or_default(),
            digest: self.digest(name, entry),
            check_digests: self.check_digests(name, entry),
            sample_rate: self.sample(entry, parser.diagnostics),
            retain_days: parser.diagnostics.in_range(
                &key_path.at("audit").at("retain_days"),
                file.audit.retain_days,
                MAX_RETAIN_DAYS,
            ),
            remember: remember::compile(name, entry, &self.file.defaults, &approval, parser.schema, parser.diagnostics),
            remember_group: self.remember_group(name, entry, &arguments, parser.diagnostics),
            key_path: key_path.clone(),
            resource,
            arguments,
            approval_required,
            approval,
            timeout_seconds,
            repeat_seconds,
        }
    }

    /// Compiles the tool whose policy applies to a coding agent's built-in tools that the policy does not name. Returns
    /// `None` if such tools are denied.
    pub fn unlisted(&self, name: &str, agent: &AgentFile, diagnostics: &mut Diagnostics<'_>) -> Option<Arc<Tool>> {
        let key_path = KeyPath::section("agents").at(name);
        let days_path = key_path.at("remember_unlisted_days");
        let days = diagnostics.in_range(&days_path, agent.remember_unlisted_days, remember::MAX_DAYS);
        if days.is_some() && agent.unlisted != UnlistedVerdict::Hold {
            diagnostics.error(&days_path, "`remember_unlisted_days` needs `unlisted: hold`", "remove it");
        }
        let mut approval = match agent.unlisted {
            UnlistedVerdict::Deny => return None,
            UnlistedVerdict::Hold => json!({ "required": true }),
            UnlistedVerdict::Pass => json!({ "required": false }),
        };
        if let Some(days) = days {
            traffic::merge(&mut approval, json!({ "remember": { "days": days, "whole_tool": true } }));
        }
        let written = json!({ "upstream": CALLER, "risk": Risk::External, "approval": approval });
        let tool = self.compile("unlisted", &ToolEntry::implied(written, key_path.at("unlisted"))?, diagnostics);
        // The name is not a valid tool name, so no registered tool and no override can refer to this tool. The gate
        // does not know what such a tool takes, so `defaults` does not make its approvals remembered.
        let remember = tool.remember.filter(|_| days.is_some());
        Some(Arc::new(Tool { name: crate::policy::UNREGISTERED.to_owned(), remember, ..tool }))
    }

    fn pin(&self, name: &str, entry: &ToolEntry) -> Option<Pin> {
        let upstream = self.upstream_of(entry).filter(|_| !entry.is_defined_by_policy())?;
        self.lock.get(upstream, entry.file.name.as_deref().unwrap_or(name)).cloned().map(Pin::new)
    }

    /// Returns the fraction of the tool's unapproved calls that is sampled for later review.
    fn sample(&self, ToolEntry { file, key_path, .. }: &ToolEntry, diagnostics: &mut Diagnostics<'_>) -> f64 {
        let own = file.review.as_ref().map(|review| (review.sample, key_path.at("review")));
        let shared = self
            .file
            .review
            .as_ref()
            .filter(|_| file.risk != Risk::Read)
            .map(|review| (review.sample, KeyPath::section("review")));
        let (share, key_path) = own.or(shared).unwrap_or_default();
        if !(0.0..=1.0).contains(&share) {
            diagnostics.error(
                &key_path.at("sample"),
                "`sample` is out of range",
                "give a number from 0 to 1, such as 0.05",
            );
        }
        share
    }

    /// Returns the tool's timeout and its `repeat_seconds`, with the policy's defaults applied.
    fn timing(
        &self,
        entry @ ToolEntry { file, key_path, .. }: &ToolEntry,
        diagnostics: &mut Diagnostics<'_>,
    ) -> (u32, Option<u32>) {
        let execution = &file.execution;
        let key_path = key_path.at("execution");
        let timeout =
            diagnostics.in_range(&key_path.at("timeout_seconds"), execution.timeout_seconds, MAX_TIMEOUT_SECONDS);
        if file.risk == Risk::Read && execution.repeat_seconds.is_some_and(|seconds| seconds > 0) {
            diagnostics.error(&key_path.at("repeat_seconds"), "`repeat_seconds` has no effect on a read", "remove it");
        }
        let defaults = &self.file.defaults.execution;
        let of_upstream =
            self.upstream_of(entry).and_then(|name| self.file.upstreams.get(name)?.mcp.as_ref()?.timeout_seconds);
        let timeout =
            timeout.or(of_upstream).or(defaults.timeout_seconds).unwrap_or(self.file.limits.tool_timeout_seconds);
        (timeout, execution.repeat_seconds.or(defaults.repeat_seconds))
    }

    fn validate_promotion(&self, ToolEntry { file, key_path, .. }: &ToolEntry, diagnostics: &mut Diagnostics<'_>) {
        if file.risk == Risk::Staged && file.promoted_by.is_empty() {
            let hint = "list the external or critical tools that put its draft into effect";
            diagnostics.error(&key_path.at("risk"), "a staged tool needs `promoted_by`", hint);
        }
        for (index, promoter) in file.promoted_by.iter().enumerate() {
            let key_path = key_path.at("promoted_by").at(index);
            match self.entries.get(promoter) {
                _ if file.risk != Risk::Staged => {
                    diagnostics.error(&key_path, "only a staged tool has `promoted_by`", "remove it")
                }
                None => diagnostics.unknown_name(&key_path, "tool", promoter, self.entries.keys()),
                Some(entry) if entry.file.risk < Risk::External => {
                    let message = format!("`{promoter}` in `promoted_by` is a {} tool", entry.file.risk);
                    diagnostics.error(&key_path, message, "name a tool that is external or critical");
                }
                Some(_) => {}
            }
        }
    }
}

/// Builds the definition that agents are shown for a tool that no MCP server defines.
fn definition_from_policy(name: &str, ToolEntry { file, .. }: &ToolEntry, schema: Option<&Arc<ArgumentSchema>>) -> Pin {
    // MCP clients reject the entire tool list if any input schema lacks `"type": "object"`.
    let mut input = serde_json::Map::from_iter([("type".to_owned(), json!("object"))]);
    input.extend(schema.and_then(|schema| schema.json.as_object().cloned()).unwrap_or_default());
    let description = file.description.as_ref().map(|text| ("description", json!(text)));
    Pin::new([("name", json!(name))].into_iter().chain(description).chain([("inputSchema", input.into())]).collect())
}

/// Compiles a tool's argument schema. Returns `None` if the schema must come from a pin that does not exist yet.
fn compile_schema(
    entry @ ToolEntry { file, key_path, .. }: &ToolEntry,
    pin: Option<&Pin>,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<ArgumentSchema> {
    let schema = match &file.schema {
        Some(written) => ArgumentSchema::from_policy(written.clone(), &key_path.at("schema"), diagnostics),
        None if entry.is_defined_by_policy() => ArgumentSchema::implied(entry.implied_schema()),
        None => {
            let pinned = pin?.definition.get("inputSchema").cloned().unwrap_or_else(|| json!({ "type": "object" }));
            let (schema, passed_over) = ArgumentSchema::from_upstream(pinned);
            if !passed_over.is_empty() {
                let message = format!(
                    "these parts of the server's schema cannot be used, and are not checked: {:.300}",
                    passed_over.join(", ")
                );
                diagnostics.warn(
                    key_path,
                    message,
                    "the server still checks them; to do so here, give the tool a `schema`",
                );
            }
            schema
        }
    };
    if let Err(why) = &schema.validator {
        let hint = "write a JSON Schema that refers to no other file";
        diagnostics.error(&key_path.at("schema"), format!("`schema` is not usable: {why}"), hint);
    }
    Some(schema)
}
