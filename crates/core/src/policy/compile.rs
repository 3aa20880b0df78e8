//! From text to [`Policy`]: reads the files, and gathers the sections that the other modules compile.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::diagnostic::{Invalid, Place, Report};
use super::file::{Limits, PolicyFile, ToolFile};
use super::tool::{self, Entry};
use super::{Lock, Policy, Source, principals, upstream, yaml};

/// Keys whose values are the user's own data, in which `null` is a value like any other.
const FREE_FORM: &[&str] = &["schema"];

impl Policy {
    pub fn compile(source: Source) -> Result<Self, Invalid> {
        let mut file: PolicyFile = yaml::read(&source.main)?;
        let written: Value = yaml::read(&source.main)?;
        let lock = source.lock.as_ref().map(Lock::parse).transpose()?.unwrap_or_default();
        let mut report = Report::new(&source);
        if file.version != 1 {
            report.error(
                &Place::section("version"),
                format!("unknown version {}", file.version),
                "this trainstop reads `version: 1`",
            );
        }
        for (section, value) in written.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            refuse_empty_values(value, &Place::section(section), &mut report);
        }
        validate_limits(&file.limits, &mut report);

        let entries = gather_tools(std::mem::take(&mut file.tools), &written, &source, &mut report)?;
        let public_url = file
            .public_url
            .as_ref()
            .and_then(|url| upstream::http_url(url, &Place::section("public_url"), &mut report));
        let upstreams = upstream::compile(&file.upstreams, &mut report);
        let agents = principals::compile(&file, &entries, &mut report);
        let context = tool::Context { file: &file, written: &written, lock: &lock, entries: &entries };
        let tools = entries
            .iter()
            .map(|(name, entry)| (name.clone(), Arc::new(context.compile(name, entry, &mut report))))
            .collect();

        let Report { mut errors, mut warnings, .. } = report;
        if !errors.is_empty() {
            errors.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
            return Err(Invalid(errors));
        }
        warnings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        let PolicyFile { limits, hosts, people, .. } = file;
        Ok(Self {
            digest: source.digest(),
            source,
            lock,
            public_url,
            limits,
            agents,
            hosts,
            people,
            upstreams,
            tools,
            warnings,
        })
    }

    /// The same text, with other pins.
    pub fn with_lock(&self, lock: &Lock) -> Result<Self, Invalid> {
        Self::compile(Source { lock: Some(lock.to_file()), ..self.source.clone() })
    }
}

fn gather_tools(
    inline: BTreeMap<String, ToolFile>,
    written: &Value,
    source: &Source,
    report: &mut Report<'_>,
) -> Result<BTreeMap<String, Entry>, Invalid> {
    let mut entries = BTreeMap::new();
    for (name, file) in inline {
        let place = Place::section("tools").at(&name);
        if file.tool.as_ref().is_some_and(|tool| *tool != name) {
            report.error(
                &place.at("tool"),
                "`tool` names a tool only in an included file",
                "for the upstream's name, use `name`",
            );
        }
        let written = written.get("tools").and_then(|tools| tools.get(&name)).cloned().unwrap_or_default();
        entries.insert(name, Entry { file, written, place });
    }
    for (index, included) in source.included.iter().enumerate() {
        let place = Place { included: Some(index), path: Vec::new() };
        let (file, written): (ToolFile, Value) = (yaml::read(included)?, yaml::read(included)?);
        refuse_empty_values(&written, &place, report);
        match file.tool.clone() {
            None => {
                report.error(&place, "`tool` is missing", "an included file holds one tool, and names it with `tool:`")
            }
            Some(name) if entries.contains_key(&name) => {
                report.error(&place.at("tool"), format!("the tool `{name}` is defined twice"), "keep one of the two");
            }
            Some(name) => drop(entries.insert(name, Entry { file, written, place })),
        }
    }
    Ok(entries)
}

/// A key with nothing after it would read as absent, and an absent restriction restricts nothing.
fn refuse_empty_values(value: &Value, place: &Place, report: &mut Report<'_>) {
    let key = place.path.last().map_or("", String::as_str);
    let is_in_tool = place.included.is_some() || place.path.len() > 2;
    match value {
        Value::Null => report.error(place, format!("`{key}` has no value"), "give it one, or remove it"),
        _ if is_in_tool && FREE_FORM.contains(&key) => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| refuse_empty_values(value, &place.at(key), report))
        }
        Value::Bool(_) | Value::Number(_) | Value::String(_) | Value::Array(_) => {}
    }
}

fn validate_limits(limits: &Limits, report: &mut Report<'_>) {
    // serde_json stops at 128 levels, and an action adds a few of its own.
    let bounds = [
        ("request_bytes", limits.request_bytes, 256 << 20),
        ("json_depth", limits.json_depth, 100),
        ("result_bytes", limits.result_bytes, 256 << 20),
        ("waiting_per_run", limits.waiting_per_run, 10_000),
        ("tool_timeout_seconds", limits.tool_timeout_seconds as usize, tool::MAX_TIMEOUT_SECONDS),
    ];
    for (key, value, max) in bounds {
        report.bounded(&Place::section("limits").at(key), Some(u32::try_from(value).unwrap_or(u32::MAX)), max);
    }
}
