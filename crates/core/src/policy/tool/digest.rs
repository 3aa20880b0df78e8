//! Computes the digests of a tool's policy. The digests cover the policy as it is written, not its compiled form, so
//! that a change to the built-in defaults in a new release does not invalidate approvals.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{ToolCompiler, ToolEntry};
use crate::base::digest::Digest;
use crate::base::json::canonical_digest;
use crate::model::status::Risk;

/// The key under which a tool's `check_digests` hold the digest of its arguments' kinds. It is not the name of a check.
pub(crate) const ARGUMENT_KINDS: &str = "(kinds)";

impl ToolCompiler<'_> {
    /// Returns a digest of the tool's entry and everything that the entry refers to: its upstream, pin, budgets and
    /// workflow, the tools that the gate calls on its behalf, and those with which it shares a remembered approval.
    pub(super) fn digest(&self, name: &str, entry: &ToolEntry) -> Digest {
        let file = &entry.file;
        let workflow = file.workflow.as_ref().map(|step| &step.name);
        let state_from = workflow.and_then(|name| self.file.workflows.get(name)?.state_from.as_ref());
        let reads = file
            .verify
            .iter()
            .map(|verifier| &verifier.read.tool)
            .chain(state_from.map(|source| &source.read.tool))
            .chain(file.preview.iter().filter_map(|preview| preview.tool.as_ref()))
            .chain(file.execution.reconcile.iter().map(|reconcile| &reconcile.read.tool))
            .chain(file.rollback.iter().flat_map(|rollback| [&rollback.before.tool, &rollback.tool]));
        let mut covered = self.digest_input(name, entry);
        let referred = [
            ("budgets", Map::from_iter(file.cost.keys().map(|name| (name.clone(), self.section("budgets", name))))),
            ("workflows", workflow.map(|name| (name.clone(), self.section("workflows", name))).into_iter().collect()),
            (
                "group",
                self.group_entries(entry)
                    .map(|(name, member)| (name.clone(), self.digest_input(name, member).into()))
                    .collect(),
            ),
            (
                "reads",
                reads
                    .filter_map(|name| Some((name.clone(), self.digest_input(name, self.entries.get(name)?).into())))
                    .collect(),
            ),
        ];
        covered.extend(
            referred
                .into_iter()
                .filter(|(_, parts)| !parts.is_empty())
                .map(|(key, parts)| (key.to_owned(), parts.into())),
        );
        canonical_digest(&covered.into())
    }

    /// Returns a digest of the configuration of each check that depends on more than the call, keyed by the check's
    /// name. A replay uses the digests to learn whether a recorded finding still applies. `allow` and `from` are left
    /// out of the `provenance` digest, because a replay can evaluate those lists again.
    pub(super) fn check_digests(&self, name: &str, entry: &ToolEntry) -> BTreeMap<String, Digest> {
        let (file, own) = (&entry.file, |key: &str| entry.written.get(key).cloned().unwrap_or_default());
        let read = |tool: &String| self.entries.get(tool).map(|entry| self.digest_input(tool, entry));
        let mut setups = Vec::from_iter(file.verify.iter().enumerate().map(|(index, verifier)| {
            (format!("verify:{}", verifier.name), json!([own("verify").get(index), read(&verifier.read.tool)]))
        }));
        let budgets = Vec::from_iter(file.cost.keys().map(|name| self.section("budgets", name)));
        let priced = file.arguments.iter().filter(|(_, it)| it.currency.is_some() || it.minor_units.is_some());
        let money = Vec::from_iter(priced.map(|(name, it)| (name, &it.currency, it.minor_units)));
        setups.extend(
            (!budgets.is_empty()).then(|| ("budget".to_owned(), json!([own("cost"), budgets, money, own("resource")]))),
        );
        setups.extend(file.workflow.iter().map(|step| {
            ("workflow".to_owned(), json!([own("workflow"), self.section("workflows", &step.name), own("resource")]))
        }));
        setups.extend(
            file.rollback
                .iter()
                .map(|rollback| ("rollback".to_owned(), json!([own("rollback"), read(&rollback.before.tool)]))),
        );
        let kinds = Vec::from_iter(file.arguments.iter().map(|(name, argument)| (name, argument.kind, &argument.of)));
        let by_site = Vec::from_iter(file.arguments.values().map(|argument| {
            argument.links.as_ref().map_or(argument.same_site, |links| links.same_site).unwrap_or(false)
        }));
        setups.extend(
            self.label_summary
                .labels()
                .map(|labels| ("provenance".to_owned(), json!([name, labels, kinds, by_site, money, own("audience")]))),
        );
        setups.extend((file.risk != Risk::Read).then(|| ("retry".to_owned(), json!([own("resource"), own("risk")]))));
        setups.push((ARGUMENT_KINDS.to_owned(), json!(kinds)));
        setups.into_iter().map(|(check, setup)| (check, canonical_digest(&setup))).collect()
    }

    /// Returns the digest's input for one tool alone: its entry with `defaults` merged in, its upstream and its pin.
    fn digest_input(&self, name: &str, entry: &ToolEntry) -> Map<String, Value> {
        let mut tool = entry.written.as_object().cloned().unwrap_or_default();
        tool.retain(|key, _| key != "tool" && key != "upstream");
        let has_default_execution = self.section("defaults", "execution").is_object();
        for section in ["approval", "audit"].into_iter().chain(has_default_execution.then_some("execution")) {
            let layers = [self.section("defaults", section), tool.get(section).cloned().unwrap_or_default()];
            tool.insert(
                section.to_owned(),
                layers.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect(),
            );
        }
        // The order of the rules has no effect on a verdict, so reordering them must not change the digest.
        if let Some(Value::Array(rules)) = tool.get_mut("rules") {
            rules.sort_by_key(|rule| rule.get("name").map(Value::to_string));
        }
        let upstream = self.upstream_of(entry).unwrap_or_default();
        let parts = [
            ("tool", tool.into()),
            ("upstream", json!([upstream, self.section("upstreams", upstream)])),
            ("pin", json!(self.pin(name, entry).map(|pin| pin.digest))),
        ];
        parts.into_iter().map(|(key, part)| (key.to_owned(), part)).collect()
    }

    /// Returns the value of `section.key` as the main file writes it, or null if the file has no such key.
    fn section(&self, section: &str, key: &str) -> Value {
        self.written.get(section).and_then(|section| section.get(key)).cloned().unwrap_or_default()
    }
}
