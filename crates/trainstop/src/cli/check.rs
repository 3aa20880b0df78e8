//! `trainstop check`: loads the policy, and shows what it allows.

use anyhow::Result;
use serde_json::json;
use trainstop_core::policy::Tool;
use trainstop_core::{Policy, Risk};

use super::options::Options;
use super::terminal::{diagnostic, say, say_json, table};

pub fn run(options: &Options) -> Result<()> {
    let policy = trainstop_gate::load_policy(&options.config)?;
    if options.json {
        let describe = |tool: &Tool| json!({ "name": tool.name, "risk": tool.risk, "approval_required": tool.approval_required, "pinned": tool.pin.is_some() });
        let warnings = Vec::from_iter(policy.warnings().iter().map(ToString::to_string));
        return Ok(say_json(
            &json!({ "tools": Vec::from_iter(policy.tools().into_iter().map(|tool| describe(tool))), "warnings": warnings }),
        )?);
    }
    say(&tool_table(&policy))?;
    policy.warnings().iter().for_each(|warning| diagnostic("warning", warning));
    if policy.unpinned_tools().next().is_some() {
        say(
            "\nSome tools have no pin yet, so the arguments that the policy names for them will be checked when they get one.",
        )?;
    }
    Ok(say(&format!("\n{} is valid.", options.config.display()))?)
}

pub fn tool_table(policy: &Policy) -> String {
    let row = |tool: &Tool| {
        [tool.name.clone(), tool.risk.to_string(), approver(tool), tool.owner.clone().unwrap_or_default()]
    };
    let owner = if policy.tools().iter().any(|tool| tool.owner.is_some()) { "OWNER" } else { "" };
    table(
        [["TOOL", "RISK", "APPROVED BY", owner].map(str::to_owned)]
            .into_iter()
            .chain(policy.tools().into_iter().map(|tool| row(tool))),
    )
}

fn approver(tool: &Tool) -> String {
    if !tool.approval_required {
        return "nobody: it runs unasked".to_owned();
    }
    let quorum = if tool.approval.quorum > 1 { format!("{} × ", tool.approval.quorum) } else { String::new() };
    format!("{quorum}{}{}", tool.approval.reviewer_role, if tool.risk == Risk::Critical { ", with TOTP" } else { "" })
}
