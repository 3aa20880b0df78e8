//! A registered tool, and how one is compiled from its entry.

mod approval;
mod checklist;
mod names;

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub use approval::{ApprovalTerms, Execute};

use self::names::Names;
use super::diagnostic::{Place, Report};
use super::file::{PolicyFile, ToolFile};
use super::{Lock, Pin, Schema, Template};
use crate::digest::Digest;
use crate::json::canonical_digest;
use crate::status::Risk;

/// The gate's own MCP tool.
pub const RESUME_TOOL: &str = "trainstop_resume";
pub(super) const MAX_TIMEOUT_SECONDS: u32 = 24 * 60 * 60;
const DEFAULT_REPEAT_SECONDS: u32 = 300;

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub upstream: String,
    /// The upstream's own name for it.
    pub upstream_name: String,
    pub owner: Option<String>,
    pub risk: Risk,
    pub title: Option<Template>,
    pub resource: Option<Template>,
    pub scope: Scope,
    pub pin: Option<Pin>,
    /// The policy's, else the pinned one.
    pub schema: Option<Schema>,
    /// Whether a person approves even when every check passes.
    pub approval_required: bool,
    pub approval: ApprovalTerms,
    pub timeout_seconds: u32,
    pub repeat_seconds: u32,
    pub audit_show: Vec<String>,
    /// Covers the tool's entry and all that it refers to. An approval stands only while this does.
    pub digest: Digest,
    pub place: Place,
}

/// A list that is absent restricts nothing.
#[derive(Debug)]
pub struct Scope {
    pub environments: Option<Vec<String>>,
    pub resources: Option<Vec<String>>,
    pub allowed_fields: Option<Vec<String>>,
    pub tenant: Option<Template>,
}

/// A tool as it is written, in the main file or one of its own.
pub(super) struct Entry {
    pub file: ToolFile,
    pub written: Value,
    pub place: Place,
}

/// The rest of the policy, as far as a tool refers to it.
pub(super) struct Context<'a> {
    pub file: &'a PolicyFile,
    pub written: &'a Value,
    pub lock: &'a Lock,
    pub entries: &'a BTreeMap<String, Entry>,
}

/// Whether model APIs take `name` as a tool's.
pub fn is_valid_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        && name != RESUME_TOOL
}

impl Context<'_> {
    pub fn compile(&self, name: &str, entry: &Entry, report: &mut Report<'_>) -> Tool {
        let Entry { file, place, .. } = entry;
        if !is_valid_tool_name(name) {
            let hint = "use 1 to 64 letters, digits, `_` or `-`, and give the upstream's own name under `name`";
            report.error(place, format!("`{name}` cannot be a tool's name"), hint);
        }
        checklist::validate(entry, &self.file.defaults, report);
        self.validate_promotion(entry, report);

        let upstream = self.upstream_of(entry, report);
        let upstream_name = file.name.clone().unwrap_or_else(|| name.to_owned());
        let pin = self.lock.get(&upstream, &upstream_name).cloned().map(Pin::new);
        let schema = schema(entry, pin.as_ref(), report);
        let mut names = Names { schema: schema.as_ref(), report };
        let title = file.title.as_ref().and_then(|text| names.template(text, &place.at("title")));
        let (resource, scope) = (resource(entry, &mut names), scope(entry, &mut names));
        names.arguments(file.audit.show.as_deref(), &place.at("audit").at("show"));

        let (approval_required, approval) = approval::compile(name, entry, self.file, report);
        let timeout = report.bounded(
            &place.at("execution").at("timeout_seconds"),
            file.execution.timeout_seconds,
            MAX_TIMEOUT_SECONDS,
        );
        if file.risk == Risk::Read && file.execution.repeat_seconds.is_some_and(|seconds| seconds > 0) {
            report.error(
                &place.at("execution").at("repeat_seconds"),
                "`repeat_seconds` has no effect on a read",
                "remove it",
            );
        }
        Tool {
            digest: self.digest(entry, &upstream, pin.as_ref()),
            name: name.to_owned(),
            owner: file.owner.clone(),
            risk: file.risk,
            timeout_seconds: timeout.unwrap_or(self.file.limits.tool_timeout_seconds),
            repeat_seconds: file.execution.repeat_seconds.unwrap_or(if file.risk >= Risk::External {
                DEFAULT_REPEAT_SECONDS
            } else {
                0
            }),
            audit_show: file
                .audit
                .show
                .as_ref()
                .or(self.file.defaults.audit.show.as_ref())
                .cloned()
                .unwrap_or_default(),
            place: place.clone(),
            upstream,
            upstream_name,
            title,
            resource,
            scope,
            pin,
            schema,
            approval_required,
            approval,
        }
    }

    fn upstream_of(&self, entry: &Entry, report: &mut Report<'_>) -> String {
        let upstreams = &self.file.upstreams;
        let own = entry.file.upstream.as_ref().map(|name| (name, entry.place.at("upstream")));
        let default =
            self.file.defaults.upstream.as_ref().map(|name| (name, Place::section("defaults").at("upstream")));
        match (own.or(default), upstreams.keys().next()) {
            (Some((name, _)), _) if upstreams.contains_key(name) => return name.clone(),
            (Some((name, place)), _) => report.unknown(&place, "upstream", name, upstreams.keys()),
            (None, Some(only)) if upstreams.len() == 1 => return only.clone(),
            (None, Some(_)) => {
                report.error(&entry.place, "`upstream` is missing", "name one here, or under `defaults`")
            }
            (None, None) => {
                report.error(&entry.place, "there is no upstream for this tool to run on", "add one under `upstreams`")
            }
        }
        String::new()
    }

    fn validate_promotion(&self, Entry { file, place, .. }: &Entry, report: &mut Report<'_>) {
        if file.risk == Risk::Staged && file.promoted_by.is_empty() {
            let hint = "list the external or critical tools that make its draft real";
            report.error(&place.at("risk"), "a staged tool needs `promoted_by`", hint);
        }
        for (index, promoter) in file.promoted_by.iter().enumerate() {
            let place = place.at("promoted_by").at(index);
            match self.entries.get(promoter) {
                _ if file.risk != Risk::Staged => {
                    report.error(&place, "only a staged tool has `promoted_by`", "remove it")
                }
                None => report.unknown(&place, "tool", promoter, self.entries.keys()),
                Some(entry) if entry.file.risk < Risk::External => {
                    let message = format!("`{promoter}` in `promoted_by` is a {} tool", entry.file.risk);
                    report.error(&place, message, "name a tool that is external or critical");
                }
                Some(_) => {}
            }
        }
    }

    /// It is taken from what is written, so that a new version's new defaults void no approval.
    fn digest(&self, entry: &Entry, upstream: &str, pin: Option<&Pin>) -> Digest {
        let mut tool = entry.written.as_object().cloned().unwrap_or_default();
        tool.retain(|key, _| key != "tool" && key != "upstream");
        for section in ["approval", "audit"] {
            let layers = [self.written.get("defaults").and_then(|defaults| defaults.get(section)), tool.get(section)];
            let merged = layers.into_iter().flatten().filter_map(Value::as_object).flat_map(Clone::clone).collect();
            tool.insert(section.to_owned(), Value::Object(merged));
        }
        let target = self.written.get("upstreams").and_then(|upstreams| upstreams.get(upstream));
        canonical_digest(&json!({ "tool": tool, "upstream": [upstream, target], "pin": pin.map(|pin| pin.digest) }))
    }
}

fn schema(Entry { file, place, .. }: &Entry, pin: Option<&Pin>, report: &mut Report<'_>) -> Option<Schema> {
    let schema = match &file.schema {
        Some(written) => Schema::written(written.clone(), &place.at("schema"), report),
        None => {
            Schema::pinned(pin?.definition.get("inputSchema").cloned().unwrap_or_else(|| json!({ "type": "object" })))
        }
    };
    match &schema.validator {
        Ok(_) => {}
        Err(why) if file.schema.is_some() => {
            report.error(
                &place.at("schema"),
                format!("`schema` is not usable: {why}"),
                "write a JSON Schema that refers to no other file",
            );
        }
        Err(why) => report.warn(
            place,
            format!("the pinned schema is not usable, so every call is denied: {why}"),
            "give the tool a `schema`",
        ),
    }
    Some(schema)
}

fn resource(Entry { file, place, .. }: &Entry, names: &mut Names<'_, '_>) -> Option<Template> {
    let types_place = place.at("scope").at("resources");
    match (&file.resource, file.scope.resources.as_deref()) {
        (Some(text), types) => {
            let template = names.template(text, &place.at("resource"))?;
            if let (Some(kind), Some(types)) = (template.resource_type(), types)
                && !types.iter().any(|listed| listed == kind)
            {
                names.report.warn(
                    &types_place,
                    format!("`resources` leaves out `{kind}`, so every call is denied"),
                    "add it",
                );
            }
            Some(template)
        }
        (None, Some([kind])) => names.template(&format!("{kind}:{{args.{kind}_id}}"), &types_place),
        (None, Some(_)) => {
            names.report.error(
                &types_place,
                "`resources` has no `resource` to apply to",
                "add one, such as \"ticket:{args.id}\"",
            );
            None
        }
        (None, None) => None,
    }
}

fn scope(Entry { file, place, .. }: &Entry, names: &mut Names<'_, '_>) -> Scope {
    let (file, place) = (&file.scope, place.at("scope"));
    names.arguments(file.allowed_fields.as_deref(), &place.at("allowed_fields"));
    Scope {
        environments: file.environments.clone(),
        resources: file.resources.clone(),
        allowed_fields: file.allowed_fields.clone(),
        tenant: file.tenant.as_ref().and_then(|text| names.template(text, &place.at("tenant"))),
    }
}
