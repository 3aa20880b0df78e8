//! Compiles a policy's text into a [`Policy`]. This file parses the YAML, has the other modules compile each section,
//! and collects their errors and warnings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::diagnostic::{Diagnostics, InvalidPolicy, KeyPath};
use super::file::{Limits, PolicyFile, ToolFile};
use super::tool::{self, ToolEntry};
use super::{
    AgentIssuer, LockFile, Oidc, OutgoingProxy, Policy, PolicySource, Tool, advice, budget, credential, notify,
    principals, upstream, workflow, yaml,
};
use crate::model::status::Risk;
use crate::values::destination::Machine;

/// The keys that hold free-form data, in which `null` is a valid value and not a forgotten one.
const FREE_FORM_KEYS: &[&str] = &["schema", "read", "before", "body"];

impl Policy {
    /// Validates and compiles a policy. If the policy is invalid, the error lists the mistakes that were found.
    ///
    /// `machine` resolves symbolic links: now in the policy's path patterns, and later in the arguments of calls.
    pub fn compile(source: PolicySource, machine: Arc<dyn Machine>) -> Result<Self, InvalidPolicy> {
        let mut file: PolicyFile = yaml::read(&source.main)?;
        let written: Value = yaml::read(&source.main)?;
        let lock = source.lock.as_ref().map(LockFile::parse).transpose()?.unwrap_or_default();
        let mut diagnostics = Diagnostics::new(&source);
        if file.version != 1 {
            diagnostics.error(
                &KeyPath::section("version"),
                format!("unknown version {}", file.version),
                "this trainstop reads `version: 1`",
            );
        }
        for (section, value) in written.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            report_empty_values(value, &KeyPath::section(section), &mut diagnostics);
        }
        let default_timeout = KeyPath::section("defaults").at("execution").at("timeout_seconds");
        diagnostics.in_range(&default_timeout, file.defaults.execution.timeout_seconds, tool::MAX_TIMEOUT_SECONDS);
        validate_limits(&file.limits, &mut diagnostics);
        diagnostics.in_range(
            &KeyPath::section("defaults").at("audit").at("retain_days"),
            file.defaults.audit.retain_days,
            tool::MAX_RETAIN_DAYS,
        );

        let mut entries = gather_tools(std::mem::take(&mut file.tools), &written, &source, &mut diagnostics)?;
        tool::resources_and_prompts::add_entries(&file, &mut entries, &mut diagnostics);
        let public_url = file
            .public_url
            .as_ref()
            .and_then(|url| upstream::parse_http_url(url, &KeyPath::section("public_url"), &mut diagnostics));
        if public_url.as_ref().is_some_and(|url| url.path() != "/" || url.query().is_some()) {
            diagnostics.warn(
                &KeyPath::section("public_url"),
                "`public_url` has a path or a query, but the pages work only at the root of their host",
                "write https://host, with no path",
            );
        }
        let has_critical_tools = entries.values().any(|entry| entry.file.risk == Risk::Critical);
        let has_tenants = file.people.values().any(|person| person.tenants.is_some());
        let oidc = file
            .identity
            .oidc
            .as_ref()
            .and_then(|oidc| Oidc::compile(oidc, has_critical_tools, has_tenants, &mut diagnostics));
        let agent_issuer = AgentIssuer::compile(&file, public_url.as_ref(), &mut diagnostics);
        let outgoing_proxy = OutgoingProxy::compile(&file.network, &mut diagnostics);
        let channels = notify::compile(&file, &written, &mut diagnostics);
        let upstreams = upstream::compile(&file, &mut diagnostics);
        tool::traffic::add_entries(&file, &upstreams, &mut entries, &mut diagnostics);
        tool::outside::add_entries(&file, &mut entries, &mut diagnostics);
        report_missing_risk(&entries, &mut diagnostics);
        let credentials = credential::compile(&file.credentials, &mut diagnostics);
        let mut agents = principals::compile(&file, &entries, &mut diagnostics);

        let mut compiler = tool::ToolCompiler {
            file: &file,
            written: &written,
            lock: &lock,
            entries: &entries,
            machine: &machine,
            credentials: &credentials,
            label_summary: Default::default(),
            schemas: BTreeMap::new(),
            budgets: BTreeMap::new(),
            workflows: BTreeMap::new(),
        };
        compiler.label_summary = compiler.summarize_labels();
        compiler.schemas = compiler.compile_schemas(&mut diagnostics);
        compiler.budgets = budget::compile(&file.budgets, &mut diagnostics);
        compiler.workflows = workflow::compile(&compiler, &mut diagnostics);
        let compiled =
            |(name, entry): (&String, _)| (name.clone(), Arc::new(compiler.compile(name, entry, &mut diagnostics)));
        let tools: HashMap<_, Arc<Tool>> = entries.iter().map(compiled).collect();
        for ((name, agent), written) in agents.iter_mut().zip(file.agents.values()) {
            agent.unlisted = compiler.unlisted(name, written, &mut diagnostics);
        }
        let restore_tool = compiler.restore_tool(&mut Diagnostics::new(&source));
        advice::warn_about_tools(&file, &tools, &mut diagnostics);
        advice::warn_about_missing_labels(&tools, &mut diagnostics);
        advice::warn_about_sandbox_bypass(&agents, &upstreams, &mut diagnostics);

        let tool::ToolCompiler { budgets, workflows, .. } = compiler;
        let Diagnostics { mut errors, mut warnings, .. } = diagnostics;
        if !errors.is_empty() {
            errors.sort_by_key(|error| (error.file.clone(), error.line));
            return Err(InvalidPolicy(errors));
        }
        warnings.sort();
        let default_retain_days = file.defaults.audit.retain_days;
        let PolicyFile { tls, limits, hosts, people, .. } = file;
        Ok(Self {
            digest: source.digest(),
            default_retain_days,
            uses_provenance: tools.values().any(|tool| tool.provenance.is_enabled),
            source,
            lock,
            public_url,
            tls,
            outgoing_proxy,
            oidc,
            agent_issuer,
            channels,
            limits,
            agents,
            hosts,
            people,
            upstreams,
            credentials,
            budgets,
            workflows,
            tools,
            restore_tool,
            warnings,
            machine,
        })
    }

    /// Compiles a different text, and resolves its paths on the same machine as this policy's.
    pub fn with_source(&self, source: PolicySource) -> Result<Self, InvalidPolicy> {
        Self::compile(source, self.machine.clone())
    }

    /// Compiles this policy's text again with a different lock file.
    pub fn with_lock(&self, lock: &LockFile) -> Result<Self, InvalidPolicy> {
        self.with_source(PolicySource { lock: Some(lock.to_file()), ..self.source.clone() })
    }
}

/// Collects the tools from the main file's `tools` section and from the included files, keyed by name.
fn gather_tools(
    inline: BTreeMap<String, ToolFile>,
    written: &Value,
    source: &PolicySource,
    diagnostics: &mut Diagnostics<'_>,
) -> Result<BTreeMap<String, ToolEntry>, InvalidPolicy> {
    let mut entries = BTreeMap::new();
    for (name, file) in inline {
        let key_path = KeyPath { tool: Some(name.clone()), ..KeyPath::section("tools").at(&name) };
        if file.tool.as_ref().is_some_and(|tool| *tool != name) {
            diagnostics.error(
                &key_path.at("tool"),
                "`tool` names a tool only in an included file",
                "remove it; to give the upstream's own name for the tool, use `name`",
            );
        }
        let written = written.get("tools").and_then(|tools| tools.get(&name)).cloned().unwrap_or_default();
        entries.insert(name, ToolEntry { file, written, key_path, exposed_content: None, proxy_route: None });
    }
    for (index, included) in source.included.iter().enumerate() {
        let (file, written): (ToolFile, Value) = (yaml::read(included)?, yaml::read(included)?);
        let key_path = KeyPath { included: Some(index), path: Vec::new(), tool: file.tool.clone() };
        report_empty_values(&written, &key_path, diagnostics);
        match file.tool.clone() {
            None => diagnostics.error(
                &key_path,
                "`tool` is missing",
                "an included file holds one tool, and names it with `tool:`",
            ),
            Some(name) if entries.contains_key(&name) => {
                diagnostics.error(
                    &key_path.at("tool"),
                    format!("the tool `{name}` is defined twice"),
                    "keep one of the two",
                );
            }
            Some(name) => {
                entries.insert(name, ToolEntry { file, written, key_path, exposed_content: None, proxy_route: None });
            }
        }
    }
    Ok(entries)
}

fn report_missing_risk(entries: &BTreeMap<String, ToolEntry>, diagnostics: &mut Diagnostics<'_>) {
    for entry in entries.values().filter(|entry| entry.written.get("risk").is_none()) {
        let hint = "add `risk`, and write read, staged, reversible, external or critical";
        diagnostics.error(&entry.key_path, "`risk` is missing", hint);
    }
}

/// Reports each key that has no value. Such a key would be deserialized as absent, so a restriction that its author
/// forgot to fill in would silently restrict nothing.
fn report_empty_values(value: &Value, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) {
    let key = key_path.path.last().map_or("", String::as_str);
    // Directly under these parents a key is a name that the author chose, so a tool or a state that is called `schema`
    // or `read` must not be treated as free-form.
    let parent = key_path.path.iter().rev().nth(1).map_or("", String::as_str);
    let is_in_tool = ![
        "tools",
        "arguments",
        "states",
        "people",
        "agents",
        "hosts",
        "budgets",
        "workflows",
        "upstreams",
        "credentials",
    ]
    .contains(&parent);
    match value {
        Value::Null => {
            diagnostics.error(key_path, format!("`{key}` has no value"), "give the key a value, or remove the key")
        }
        _ if is_in_tool && FREE_FORM_KEYS.contains(&key) || (parent, key) == ("rollback", "arguments") => {}
        Value::Object(fields) => {
            for (key, value) in fields {
                report_empty_values(value, &key_path.at(key), diagnostics);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                report_empty_values(item, &key_path.at(index), diagnostics);
            }
        }
        Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}

fn validate_limits(limits: &Limits, diagnostics: &mut Diagnostics<'_>) {
    // `json_depth` is capped at 100 because serde_json parses at most 128 levels, and a stored action wraps the
    // arguments in a few more.
    let bounds = [
        ("request_bytes", limits.request_bytes, 256 << 20),
        ("json_depth", limits.json_depth, 100),
        ("result_bytes", limits.result_bytes, 256 << 20),
        ("read_timeout_seconds", limits.read_timeout_seconds as usize, tool::MAX_TIMEOUT_SECONDS),
        ("waiting_per_run", limits.waiting_per_run, 10_000),
        ("tool_timeout_seconds", limits.tool_timeout_seconds as usize, tool::MAX_TIMEOUT_SECONDS),
    ];
    diagnostics.in_range(
        &KeyPath::section("limits").at("requests_per_minute"),
        limits.requests_per_minute,
        100_000_000,
    );
    if limits.upload_bytes == 0 {
        let key_path = KeyPath::section("limits").at("upload_bytes");
        diagnostics.error(&key_path, "`upload_bytes` is out of range", "give a number from 1 upwards");
    }
    for (key, value, max) in bounds {
        diagnostics.in_range(&KeyPath::section("limits").at(key), Some(u32::try_from(value).unwrap_or(u32::MAX)), max);
    }
}
