//! This module renders the Policy page, which shows the active overrides and the policy's tools, budgets and workflows.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use trainstop_core::Risk;
use trainstop_core::access::tenants::{VisibleTenants, tenants_served_by};
use trainstop_core::model::finding::Verdict;
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::policy::Tool;

use super::text::{time_left, untrusted};
use super::visitor::{PageResult, SignedInForm, Visitor};
use super::{budgets, diagram, layout, words};
use crate::door::request::PathParameter;
use crate::text::encode_path_segment;

pub async fn page(visitor: Visitor) -> PageResult {
    let (policy, caller) = (visitor.gate.policy(), &visitor.caller);
    let overrides = visitor.gate.admin().overrides(caller)?;
    let status = visitor.gate.policy_status(caller)?;
    let serves_all_tenants = tenants_served_by(&policy, &visitor.member) == VisibleTenants::All;
    let main = html! {
        h1 { "Policy" }
        @if status.has_drifted {
            p.note.warn #drift { "This node's policy file is not the policy in force. This page shows the policy in force, which every node enforces. Ask an operator to give the node the current file." }
        }
        nav.jumps aria-label="On this page" {
            a href="#tools" { "Tools" }
            @if policy.budgets().next().is_some() { a href="#budgets" { "Budgets" } }
            @if policy.workflows().next().is_some() { a href="#workflows" { "Workflows" } }
            a href="/remembered" { "Remembered approvals" }
        }
        section #overrides {
            h2 { "Overrides in force" }
            @if overrides.is_empty() { p.dim { "None. Every check applies." } }
            @for active in &overrides {
                form.note.warn.settling method="post" action={ "/overrides/" (active.id) "/end" } data-decision {
                    p { strong { (untrusted(&active.by)) } " " (words::message(&active.target.to_string())) ". " (time_left(active.expires_at)) }
                    blockquote { (untrusted(&active.reason)) }
                    @if visitor.gate.admin().may_end_overrides(caller) { (visitor.csrf_field()) button { @match active.target { OverrideTarget::Check { .. } => "Switch the check back on", OverrideTarget::Agent { .. } => "Stop observing, and enforce" } } }
                }
            }
        }
        section #tools { h2 { "Tools" } ul.rows { @for one in policy.tools() { li { (tool(one, serves_all_tenants)) } } } }
        @if policy.budgets().next().is_some() { (budgets::section(&visitor)?) }
        @if policy.workflows().next().is_some() {
            section #workflows {
                h2 { "Workflows" }
                div.gallery {
                    @for workflow in policy.workflows() {
                        figure.panel { figcaption { strong { (workflow.name) } span.dim { " for each " (workflow.per) } } (diagram::draw(workflow)) }
                    }
                }
            }
        }
    };
    layout::page(&visitor, "Policy", main)
}

pub async fn end_override(PathParameter(id): PathParameter, SignedInForm(visitor, _): SignedInForm) -> PageResult {
    visitor.gate.admin().end_override(&visitor.caller, id).await?;
    Ok(Redirect::to("/policy").into_response())
}

/// Renders a tool's row. A rule's condition may name a tenant, so only a person who serves all tenants is shown it.
fn tool(tool: &Tool, shows_conditions: bool) -> Markup {
    let (terms, checks) = (&tool.approval, crate::text::tool_specific_checks(tool));
    html! {
        a.row href={ "/history?tool=" (encode_path_segment(&tool.name)) } {
            span.title { (tool.name) }
            span.when { span.chip.bad[tool.risk == Risk::Critical].warn[tool.risk == Risk::External] { (tool.risk) } }
            span.gist {
                @if tool.approval_required { "Always needs " @if terms.quorum > 1 { (terms.quorum) " people" } @else { "a person" } " with the role " (terms.reviewer_role) }
                @else if tool.risk == Risk::Read && !tool.can_be_held() { "Runs with nobody asked" }
                @else { "Runs unless a check holds it for the role " (terms.reviewer_role) }
            }
            @for rule in tool.rules.iter().filter(|_| shows_conditions) {
                span.gist { @if rule.then == Verdict::Deny { "Denied if " } @else { "Asks if " } code { (untrusted(rule.when.source())) } }
            }
            @if !checks.is_empty() || tool.owner.is_some() {
                span.meta { @if !checks.is_empty() { span { "Checks: " (checks.join(", ")) } } @if let Some(owner) = &tool.owner { span { "Owner: " (owner) } } }
            }
        }
    }
}
