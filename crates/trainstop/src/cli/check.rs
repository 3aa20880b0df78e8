//! `trainstop check` validates the policy, and prints a table of its tools with their checks and approvers.

use anyhow::Result;
use serde_json::{Value, json};
use trainstop_core::checks::check_names;
use trainstop_core::policy::{Tool, json_schema};
use trainstop_core::{Policy, Risk};

use crate::console::options::GlobalOptions;
use crate::console::terminal::{format_table, print_diagnostic, print_json, print_stdout};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Print the JSON Schema of the policy file, for use in an editor, instead of checking a policy
    #[arg(long, env = "TRAINSTOP_SCHEMA", value_parser = clap::builder::FalseyValueParser::new())]
    schema: bool,
}

pub fn run(args: &CheckArgs, options: &GlobalOptions) -> Result<()> {
    if args.schema {
        return Ok(print_json(&json_schema())?);
    }
    let policy = trainstop_engine::load_policy(&options.config)?;
    if options.json {
        let warnings = Vec::from_iter(policy.warnings().iter().map(ToString::to_string));
        return Ok(print_json(
            &json!({ "tools": Vec::from_iter(policy.tools().into_iter().map(|tool| describe(tool))), "warnings": warnings, "file_digest": policy.source().text_digest() }),
        )?);
    }
    print_stdout(&tool_table(&policy))?;
    print_stdout("\nEvery call is also checked for registry, scope and schema, and every side effect for retry.")?;
    if policy.unpinned_tools().any(|tool| tool.schema.is_none()) {
        print_stdout(
            "Some tools have no pin yet, so the arguments that the policy names for them will be checked when they get one.",
        )?;
    }
    for warning in policy.warnings().iter() {
        print_diagnostic("warning", warning);
    }
    Ok(print_stdout(&format!("{} is valid.", options.config.display()))?)
}

/// Formats the policy's tools as a table of their risks, approvers, checks, owners and warnings.
pub fn tool_table(policy: &Policy) -> String {
    table_of_tools(policy, &Vec::from_iter(policy.tools().into_iter().map(|tool| &**tool)))
}

/// Formats some of the policy's tools as [`tool_table`] does.
pub fn table_of_tools(policy: &Policy, tools: &[&Tool]) -> String {
    let row = |tool: &Tool| {
        let warned = policy.warnings().iter().filter(|warning| warning.tool.as_ref() == Some(&tool.name));
        let warnings = Vec::from_iter(warned.map(|warning| format!("line {}", warning.line))).join(", ");
        [
            tool.name.clone(),
            tool.risk.to_string(),
            approver(tool),
            crate::text::tool_specific_checks(tool).join(", "),
            tool.owner.clone().unwrap_or_default(),
            warnings,
        ]
    };
    let rows = Vec::from_iter(tools.iter().map(|tool| row(tool)));
    let mut heading = ["TOOL", "RISK", "APPROVED BY", "CHECKS", "OWNER", "WARNINGS"].map(str::to_owned);
    for (column, title) in heading.iter_mut().enumerate() {
        if rows.iter().all(|row| row.get(column).is_some_and(String::is_empty)) {
            title.clear();
        }
    }
    format_table([heading].into_iter().chain(rows))
}

fn approver(tool: &Tool) -> String {
    let quorum = if tool.approval.quorum > 1 { format!("{} × ", tool.approval.quorum) } else { String::new() };
    let who = format!("{quorum}{}", tool.approval.reviewer_role);
    match tool.risk {
        Risk::Critical => format!("{who}, strongly signed in"),
        _ if tool.approval_required => who,
        Risk::Read if !tool.can_be_held() => "nobody".to_owned(),
        Risk::Read | Risk::Staged | Risk::Reversible | Risk::External => format!("nobody; {who} if held"),
    }
}

fn describe(tool: &Tool) -> Value {
    json!({
        "name": tool.name,
        "risk": tool.risk,
        "approval_required": tool.approval_required,
        "reviewer_role": tool.approval.reviewer_role,
        "checks": check_names(tool),
        "pinned": tool.pin.is_some(),
    })
}
