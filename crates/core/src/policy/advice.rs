//! Warnings about a policy that is valid but probably does not do what its author intends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::PolicyFile;
use super::{Agent, ArgumentRules, Tool, UpstreamConfig};
use crate::model::origin::ValueSource;
use crate::model::reservations::WorkflowPer;
use crate::model::status::Risk;
use crate::values::destination::ValueKind;

/// Warns about tools that lack a likely safeguard, and about budgets and workflows that no tool uses.
pub(super) fn warn_about_tools(
    file: &PolicyFile,
    tools: &HashMap<String, Arc<Tool>>,
    diagnostics: &mut Diagnostics<'_>,
) {
    let resource_type = |tool: &Tool| tool.resource.as_ref()?.resource_type().map(str::to_owned);
    let governed: BTreeMap<_, _> = tools
        .values()
        .filter_map(|tool| {
            Some((
                resource_type(tool)?,
                &tool.workflow.as_ref().filter(|step| step.workflow.per == WorkflowPer::Resource)?.workflow.name,
            ))
        })
        .collect();
    for tool in tools.values() {
        let name = &tool.name;
        if tool.risk == Risk::External
            && !tool.approval_required
            && tool.costs.is_empty()
            && !tool.arguments.iter().any(ArgumentRules::has_lists)
        {
            let message =
                format!("`{name}` can run with no person approving it, and declares no destination, source or cost");
            diagnostics.warn(
                &tool.key_path.at("approval").at("required"),
                message,
                "list its allowed destinations under `arguments`, or give it a `cost`",
            );
        }
        if tool.risk != Risk::Read && tool.resource.is_none() && tool.reads_before_deciding() {
            let message = format!(
                "`{name}` has no `resource`, so two concurrent calls can both pass a check on the same old data"
            );
            diagnostics.warn(
                &tool.key_path,
                message,
                "add a `resource` that names what the tool changes, such as \"order:{args.id}\"",
            );
        }
        if let Some((kind, workflow)) = resource_type(tool)
            .and_then(|kind| governed.get_key_value(&kind))
            .filter(|_| tool.risk != Risk::Read && tool.workflow.is_none())
        {
            let message = format!("`{name}` writes to a `{kind}`, and names no workflow, so it runs in any state");
            diagnostics.warn(
                &tool.key_path.at("resource"),
                message,
                format!("add workflow: {{ name: {workflow}, in: [STATE] }}"),
            );
        }
    }
    for tool in tools.values() {
        warn_about_peers(tool, diagnostics);
        warn_about_reconcile(tool, tools, diagnostics);
    }
    for name in file
        .budgets
        .keys()
        .filter(|name| !tools.values().any(|tool| tool.costs.iter().any(|cost| cost.budget.name == **name)))
    {
        diagnostics.warn(
            &KeyPath::section("budgets").at(name),
            format!("no tool spends from the budget `{name}`"),
            "give a tool a `cost`, or remove it",
        );
    }
    for name in file.workflows.keys().filter(|name| {
        !tools.values().any(|tool| tool.workflow.as_ref().is_some_and(|step| step.workflow.name == **name))
    }) {
        diagnostics.warn(
            &KeyPath::section("workflows").at(name),
            format!("no tool names the workflow `{name}`"),
            "give a tool a `workflow`, or remove it",
        );
    }
}

/// Warns about each argument through which a `peer` can receive money or private text with no approval. Anyone can
/// become a peer, for example by sending one mail or one small payment.
fn warn_about_peers(tool: &Tool, diagnostics: &mut Diagnostics<'_>) {
    let is_side_effect = tool.risk != Risk::Read;
    let has_amount = tool.arguments.iter().any(|argument| argument.kind == ValueKind::Amount);
    for argument in &tool.arguments {
        let trusts_peers = argument.from.as_ref().is_some_and(|from| from.contains(&ValueSource::Peer));
        if !trusts_peers || tool.approval_required || argument.only.is_some() {
            continue;
        }
        let is_recipient = is_side_effect
            && matches!(argument.kind, ValueKind::Email | ValueKind::Name | ValueKind::Account | ValueKind::Url);
        let is_payee = is_recipient && (has_amount || argument.kind == ValueKind::Account)
            || is_side_effect && has_amount && argument.kind == ValueKind::Id;
        // A peer's exact link carries nothing. With `same_site`, the agent can put any text into a link to that peer.
        if is_payee || is_recipient || argument.same_site {
            let what = if is_payee { "money" } else { "private text" };
            diagnostics.warn(
                &tool.key_path.at("arguments").at(&argument.name),
                format!(
                    "`{}` trusts `peer`, so any outsider who has been in touch once can receive {what} from `{}`",
                    argument.name, tool.name
                ),
                "remove `peer` from `from`, and trust `record`: have the host pass an address book as `facts`",
            );
        }
    }
}

/// Warns about a `reconcile` that depends on `run.input`. The gate does not load the user's words for that read.
fn warn_about_reconcile(tool: &Tool, tools: &HashMap<String, Arc<Tool>>, diagnostics: &mut Diagnostics<'_>) {
    let Some(reconcile) = &tool.reconcile else { return };
    let read = tools.get(&reconcile.read.tool);
    if reconcile.expect.reads_user_input() || read.is_some_and(|read| read.has_rule_on_user_input()) {
        diagnostics.warn(
            &tool.key_path.at("execution").at("reconcile"),
            "`run.input` is not available to `reconcile` or to its read, so it will never settle an action",
            "leave `run.input` out of `expect`, and read with a tool whose rules do not use it",
        );
    }
}

/// Warns about each upstream that an agent could reach directly from its sandbox, bypassing the gate.
pub(super) fn warn_about_sandbox_bypass(
    agents: &BTreeMap<String, Agent>,
    upstreams: &BTreeMap<String, UpstreamConfig>,
    diagnostics: &mut Diagnostics<'_>,
) {
    for (name, agent) in agents {
        let is_reachable = |upstream: &UpstreamConfig| {
            upstream.proxy.is_none()
                && upstream.server.address().is_some_and(|address| agent.sandbox.hosts.contains(&address.url))
        };
        for (upstream, _) in upstreams.iter().filter(|(_, upstream)| is_reachable(upstream)) {
            let message = format!("from its sandbox, `{name}` can reach the upstream `{upstream}` without the gate");
            diagnostics.warn(
                &KeyPath::section("agents").at(name).at("sandbox").at("hosts"),
                message,
                "remove the upstream's host name from `sandbox.hosts`",
            );
        }
    }
}

/// Warns about a `from` source that no tool's labels can supply, and about an `audience` that has no effect. Without
/// the first warning, the only symptom would be that every call is held.
pub(super) fn warn_about_missing_labels(tools: &HashMap<String, Arc<Tool>>, diagnostics: &mut Diagnostics<'_>) {
    let labels = tools.values().flat_map(|tool| &tool.labels.source_labels);
    let supplied = HashSet::<_>::from_iter(
        labels.map(|label| (label.source, label.kind, label.of.as_ref().filter(|_| label.kind != ValueKind::Amount))),
    );
    let is_any_private = tools.values().any(|tool| tool.labels.readers.is_some());
    for tool in tools.values() {
        for argument in &tool.arguments {
            let kind = if argument.kind == ValueKind::Text { ValueKind::Url } else { argument.kind };
            let of = argument.of.as_ref();
            let labelled = argument
                .from
                .iter()
                .flatten()
                .filter(|source| [ValueSource::Record, ValueSource::Peer].contains(source));
            for source in labelled.filter(|source| !supplied.contains(&(**source, kind, of))) {
                let of = of.map_or(String::new(), |of| format!(", of: {of}"));
                let message = format!(
                    "`{}` may come from a `{source}`, and no tool labels a field as one of the kind `{kind}{of}`",
                    argument.name
                );
                let facts = if *source == ValueSource::Record {
                    "; until then only a host's `facts` can supply it"
                } else {
                    ""
                };
                let hint = format!(
                    "add \"$.FIELD\": {{ label: {source}, kind: {kind}{of} }} under a tool's `result.labels`{facts}"
                );
                diagnostics.warn(&tool.key_path.at("arguments").at(&argument.name), message, hint);
            }
        }
        if tool.is_public && !is_any_private {
            let hint = "give the tools that read private records `result.readers`";
            diagnostics.warn(
                &tool.key_path.at("audience"),
                "`audience` has no effect: no tool's result is private",
                hint,
            );
        }
    }
}
