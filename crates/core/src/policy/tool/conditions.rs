//! Compiles a tool's rules and verifiers, and the reads that the gate makes for checks.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{EntryParser, MAX_TIMEOUT_SECONDS, Tool, ToolCompiler, ToolEntry};
use crate::model::finding::Verdict;
use crate::model::status::Risk;
use crate::policy::JsonTemplate;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::expression::Expression;
use crate::policy::file::ReadFile;
use crate::values::amount::Amount;

const MAX_RULES: usize = 64;
const MAX_VERIFIERS: usize = 16;

/// A CEL condition that holds or denies a call when it is true.
#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub when: Expression,
    pub then: Verdict,
}

/// The comparison in a rule of the form `args.NAME > NUMBER`.
pub(crate) struct Threshold<'a> {
    pub argument: &'a str,
    pub amount: Amount,
    /// Whether the comparison is `>=`.
    pub is_inclusive: bool,
}

impl Rule {
    /// The text that starts each exception that a suggestion appends to a rule.
    pub(crate) const EXCEPTION: &'static str = " && !(";

    /// Returns the rule's threshold, if the rule is a single comparison that is followed only by exceptions.
    pub(crate) fn threshold(&self) -> Option<Threshold<'_>> {
        let source = self.when.source();
        let (comparison, exceptions) = source.split_once(Self::EXCEPTION).unwrap_or((source, ""));
        let (left, right) =
            comparison.split_once('>').filter(|_| !exceptions.contains("||") && !exceptions.contains('?'))?;
        Some(Threshold {
            argument: left.trim().strip_prefix("args.")?,
            amount: Amount::parse(right.trim_start_matches('=').trim())?,
            is_inclusive: right.starts_with('='),
        })
    }
}

/// A check that calls a read tool, and passes if the condition `expect` is true of the result.
#[derive(Debug)]
pub struct Verifier {
    pub name: String,
    pub read: GateReadTemplate,
    pub(crate) expect: Expression,
}

/// A call of a registered read tool that the gate makes itself, such as a verifier's read.
#[derive(Debug)]
pub struct GateReadTemplate {
    pub tool: String,
    pub(crate) arguments: JsonTemplate,
    pub timeout_seconds: u32,
}

impl Rule {
    pub fn check_name(&self) -> String {
        ["rule:", &self.name].concat()
    }
}

impl Verifier {
    pub fn check_name(&self) -> String {
        format!("verify:{}", self.name)
    }
}

impl Tool {
    /// Returns true if one of the tool's rules reads `run.input`.
    pub(crate) fn has_rule_on_user_input(&self) -> bool {
        self.rules.iter().any(|rule| rule.when.reads_user_input())
    }

    /// Returns the names of the other tools whose rules are evaluated while a call of this tool is checked. They are
    /// the tools that the gate reads from, and the tool that would undo the call.
    pub(crate) fn tools_used_by_checks(&self) -> impl Iterator<Item = &String> {
        let state_from = self.workflow.as_ref().and_then(|step| step.workflow.state_from.as_ref());
        let verifiers = self.verifiers.iter().map(|verifier| &verifier.read.tool);
        verifiers
            .chain(state_from.map(|source| &source.read.tool))
            .chain(self.preview_read().map(|preview| &preview.read.tool))
            .chain(self.rollback.iter().flat_map(|rollback| [&rollback.before.tool, &rollback.tool]))
    }
}

impl ToolCompiler<'_> {
    /// Compiles the tool's rules and sorts them by name, so that their order in the file affects no verdict or reason.
    pub(super) fn rules(
        &self,
        ToolEntry { file, key_path, .. }: &ToolEntry,
        parser: &mut EntryParser<'_, '_>,
    ) -> Vec<Rule> {
        let key_path = key_path.at("rules");
        validate_names(file.rules.iter().map(|rule| &rule.name), MAX_RULES, &key_path, parser);
        let compiled = file.rules.iter().enumerate().filter_map(|(index, rule)| {
            let when = parser.expression(&rule.when, &["args", "run"], &key_path.at(index).at("when"))?;
            Some(Rule { name: rule.name.clone(), when, then: rule.then.into() })
        });
        let mut rules = Vec::from_iter(compiled);
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        rules
    }

    pub(super) fn verifiers(
        &self,
        ToolEntry { file, key_path, .. }: &ToolEntry,
        parser: &mut EntryParser<'_, '_>,
    ) -> Vec<Verifier> {
        let key_path = key_path.at("verify");
        validate_names(file.verify.iter().map(|verifier| &verifier.name), MAX_VERIFIERS, &key_path, parser);
        let compiled = file.verify.iter().enumerate().filter_map(|(index, verifier)| {
            let read =
                self.compile_gate_read(("read", &verifier.read), verifier.timeout_seconds, &key_path.at(index), parser);
            let expect =
                parser.expression(&verifier.expect, &["args", "run", "result"], &key_path.at(index).at("expect"))?;
            Some(Verifier { name: verifier.name.clone(), read, expect })
        });
        compiled.collect()
    }

    /// Compiles the read that the policy gives under `key`. `key_path` is the parent of the keys `key` and
    /// `timeout_seconds`.
    pub(in crate::policy) fn compile_gate_read(
        &self,
        (key, file): (&str, &ReadFile),
        timeout_seconds: Option<u32>,
        key_path: &KeyPath,
        parser: &mut EntryParser<'_, '_>,
    ) -> GateReadTemplate {
        let timeout_seconds =
            parser.diagnostics.in_range(&key_path.at("timeout_seconds"), timeout_seconds, MAX_TIMEOUT_SECONDS);
        let key_path = key_path.at(key);
        let tool = &file.tool;
        self.report_if_run_by_caller(tool, &key_path.at("tool"), parser.diagnostics);
        match self.entries.get(tool) {
            None => parser.diagnostics.unknown_name(&key_path.at("tool"), "tool", tool, self.entries.keys()),
            Some(entry) if entry.file.risk != Risk::Read => {
                let hint = "a check may only read: name a tool with `risk: read`";
                parser.diagnostics.error(&key_path.at("tool"), format!("`{tool}` is not a read tool"), hint);
            }
            Some(_) => self.validate_call(tool, &file.arguments, &key_path, parser.diagnostics),
        }
        let arguments = parser.json_template(&Value::Object(file.arguments.clone()), &key_path.at("arguments"));
        GateReadTemplate {
            tool: tool.clone(),
            arguments,
            timeout_seconds: timeout_seconds.unwrap_or(self.file.limits.read_timeout_seconds),
        }
    }

    /// Validates the arguments that the policy gives for a call of `tool`: the tool's schema must define each of them,
    /// and no required argument may be missing. `key_path` is the parent of the `arguments` key.
    pub(super) fn validate_call(
        &self,
        tool: &str,
        arguments: &Map<String, Value>,
        key_path: &KeyPath,
        diagnostics: &mut Diagnostics<'_>,
    ) {
        let mut parser = EntryParser { schema: self.schemas.get(tool).map(|schema| &**schema), diagnostics };
        arguments.keys().for_each(|name| parser.validate_argument(name, &key_path.at("arguments").at(name)));
        let required = parser.schema.and_then(|schema| schema.json.get("required")?.as_array()).into_iter().flatten();
        for missing in required.filter_map(Value::as_str).filter(|name| !arguments.contains_key(*name)) {
            parser.diagnostics.error(
                key_path,
                format!("`{tool}` needs the argument `{missing}`"),
                "add it under `arguments`",
            );
        }
    }
}

/// Reports more than `max` rules or verifiers, and names that are invalid or repeated. Overrides and the audit record
/// identify a check by its name, so each name must be unique.
fn validate_names<'a>(
    written: impl Iterator<Item = &'a String>,
    max: usize,
    key_path: &KeyPath,
    parser: &mut EntryParser<'_, '_>,
) {
    let mut seen = BTreeSet::new();
    for (index, name) in written.enumerate() {
        if index == max {
            parser.diagnostics.error(
                &key_path.at(index),
                format!("a tool has at most {max} entries in this list"),
                "combine some of the conditions with && or ||",
            );
        }
        if crate::base::ids::validate_name("name", name).is_err() || !seen.insert(name) {
            parser.diagnostics.error(
                &key_path.at(index).at("name"),
                format!("the name {name:?} is empty, too long or used twice"),
                "give each entry a short name of its own",
            );
        }
    }
}
