//! This module renders a suggested change to the policy: its row on the Review page, and the page that shows it as a
//! diff. Making a diff compiles the whole policy, so it is done for one suggestion, and only on request.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde_json::Value;
use trainstop_core::report::suggest::Suggestion;
use trainstop_core::{Digest, ProblemKind};

use super::layout;
use super::text::untrusted;
use super::visitor::{PageResult, Visitor};
use crate::door::request::PathParameter;
use crate::policy_edit::suggested::{shareable_diff, with_suggestions};
use crate::text::encode_path_segment;

const MAX_EXAMPLES: usize = 5;
const FILE_NAME: &str = "suggestion.diff";

pub fn row(visitor: &Visitor, suggestion: &Suggestion) -> Markup {
    html! {
        div.row {
            (summary(suggestion))
            @if visitor.gate.admin().may_read_policy_text(&visitor.caller) {
                div { a.button href={ "/review/suggestions/" (id_of(suggestion)) } { "Show the diff" } }
            } @else {
                span.dim { "An admin for all tenants can get this here as a diff, or make the change with " code { "trainstop suggest" } "." }
            }
        }
    }
}

pub async fn page(PathParameter(id): PathParameter, visitor: Visitor) -> PageResult {
    let (gate, caller) = (&visitor.gate, &visitor.caller);
    if !gate.admin().may_read_policy_text(caller) {
        let detail = "A diff quotes the policy's file, which only an admin for all tenants may read.";
        return Err(ProblemKind::Forbidden.because(detail).into());
    }
    let Some(suggestion) = gate.statistics().suggestions(caller).await?.into_iter().find(|it| id_of(it) == id) else {
        let main = html! {
            h1 { "Suggested change" }
            p { "The gate no longer suggests this. It has been applied, or reviewers have judged other calls since." }
            a.more href="/review" { "Back to Review" }
        };
        return Ok((StatusCode::NOT_FOUND, layout::page(&visitor, "Suggested change", main)?).into_response());
    };
    let (policy, config, suggestions) = (gate.policy(), gate.settings().config.clone(), [suggestion.clone()]);
    let make_diff = move || shareable_diff(policy.source(), with_suggestions(&policy, &config, &suggestions)?.source());
    let diff = tokio::task::spawn_blocking(make_diff).await.unwrap_or_else(|error| Err(error.into()));
    let has_drifted = gate.policy_status(caller)?.has_drifted;
    let main = html! {
        h1 { "Suggested change" }
        section { div.rows { div.row { (summary(&suggestion)) } } }
        @match &diff {
            Ok(diff) => (diff_and_steps(diff, has_drifted)),
            // Only the outermost cause is shown, because a compiler's message can quote any part of the policy.
            Err(why) => p.note.warn {
                "There is no diff here, because " (untrusted(&why.to_string())) ". Make the change by hand, or run "
                code { "trainstop suggest" } " where the gate runs."
            },
        }
        a.more href="/review" { "Back to Review" }
    };
    layout::page(&visitor, "Suggested change", main)
}

fn id_of(Suggestion { tool, tenant, key, value, .. }: &Suggestion) -> String {
    let parts = [tool.as_str(), tenant.as_deref().unwrap_or_default(), key, &value.to_string()];
    format!("{:.24}", Digest::of_parts(parts).to_string())
}

fn summary(Suggestion { tool, tenant, key, value, why, evidence, .. }: &Suggestion) -> Markup {
    let key = html! { code { (untrusted(key)) } };
    let shown = |value: &Value| {
        html! { code.text { (untrusted(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))) } }
    };
    html! {
        span.title { (tool) @if let Some(tenant) = tenant { span.dim { " for " (untrusted(tenant)) } } }
        span.when { "not applied" }
        @match value {
            Value::Array(items) => { span { "Add to the list " (key) ", and keep what it has:" } @for item in items { (shown(item)) } },
            Value::Object(_) => { span { "Add these settings under " (key) ":" } (shown(value)) },
            _ => { span { "Replace " (key) " with:" } (shown(value)) },
        }
        span { (untrusted(why)) }
        span.examples { @for (index, id) in evidence.iter().enumerate().take(MAX_EXAMPLES) { a href={ "/actions/" (id) } { "Example " (index + 1) } " " } }
    }
}

fn diff_and_steps(diff: &str, has_drifted: bool) -> Markup {
    let kind = |line: &str| match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'@' | b'\\', ..] => "dim",
        [b'+', ..] => "plus",
        [b'-', ..] => "minus",
        _ => "same",
    };
    html! {
        section {
            h2 { "The diff" }
            div #patch { @for line in diff.lines() { div class=(kind(line)) { (untrusted(line)) } } }
            // The link holds the exact bytes, for the copy too. The text above has lost any CR, and marks hidden characters.
            div.patch-buttons {
                a #download .button download=(FILE_NAME) href={ "data:text/x-diff;charset=utf-8," (encode_path_segment(diff)) } { "Download" }
                button #copy type="button" { "Copy" }
                span #copied .dim role="status" {}
            }
        }
        section {
            h2 { "To apply it" }
            @if has_drifted { p.note.warn { "The policy's file has changed since it was loaded. This diff is against the policy in force." } }
            p { "The gate never changes its own policy. Save the diff in the folder of the policy's file, and run this there:" }
            pre #apply { "patch -p1 < " (FILE_NAME) "\ntrainstop reload" }
            p.dim { "Reloading needs an admin's token, and blocks this tool's requests that are still waiting." }
            p.dim { code { "trainstop suggest --write" } " makes all the suggested changes at once, with those that come from observed calls." }
        }
    }
}
