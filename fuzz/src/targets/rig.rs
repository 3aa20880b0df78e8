//! Reaches the private parsers as a call does: through a policy, and its checks.

use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::checks::{Upstream, Verdict};
use trainstop_core::destination::Nowhere;
use trainstop_core::policy::{Invalid, Source};
use trainstop_core::{ActionId, Checked, Policy, Proposal, Run, Seed};

const CAST: &str = r#"version: 1
agents: { bot: { environment: test, tools: ["*"] } }
hosts: { app: { agents: [bot] } }
people: { ann: { roles: [reviewer] } }
"#;

pub fn compile(text: &str) -> Result<Policy, Invalid> {
    Policy::compile(Source::new("trainstop.yaml", text), Arc::new(Nowhere))
}

/// An agent, its host and a reviewer, and then these sections.
pub fn cast(sections: &str) -> Result<Policy, Invalid> {
    compile(&format!("{CAST}{sections}\n"))
}

/// Tools, by name and with these keys, that the caller runs and that need no approval.
pub fn unasked(tools: &[(&str, String)]) -> Result<Policy, Invalid> {
    let entry = |(name, keys): &(&str, String)| {
        format!("  {name}: {{ upstream: caller, risk: external, approval: {{ required: false }}, {keys} }}\n")
    };
    cast(&format!("tools:\n{}", String::from_iter(tools.iter().map(entry))))
}

/// Any text as a YAML string.
pub fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|next| match next {
        ' '..='~' if !matches!(next, '"' | '\\') => next.to_string(),
        _ => format!("\\U{:08x}", u32::from(next)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

pub fn examine(policy: &Policy, run: &Arc<Run>, proposal: &Proposal) -> Checked {
    let seed = Seed { id: ActionId::from_bytes([1; 16]), salt: [0; 16] };
    policy.bind(run, proposal, seed).unwrap().examine(policy, Upstream::Unasked)
}

/// A call whose one argument is `to`.
pub fn proposal(tool: &str, to: impl Into<Value>) -> Proposal {
    Proposal::new(tool.into(), json!({ "to": to.into() }).as_object().unwrap().clone(), None).unwrap()
}

pub fn standing() -> Arc<Run> {
    Run::standing("bot").into()
}

pub fn passed(checked: &Checked) -> bool {
    checked.findings().iter().all(|finding| finding.outcome == Verdict::Pass)
}

pub fn passes(policy: &Policy, tool: &str, to: &str) -> bool {
    passed(&examine(policy, &standing(), &proposal(tool, to)))
}

/// The first line, and the rest.
pub fn halves(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The names in an absolute path, with no empty segment and no dot segment.
pub fn segments(path: &str) -> Vec<&str> {
    path.split('/').fold(Vec::new(), |mut names, name| {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
        names
    })
}
