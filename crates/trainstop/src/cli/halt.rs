//! `trainstop halt` stops some calls of a running gate at once. It also lists the halts in force, and ends one.

use anyhow::Result;
use clap::ArgGroup;
use serde_json::{Value, json};
use trainstop_engine::Halts;

use crate::console::client::{items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{format_table, inline, print_json, print_stdout};
use crate::text::encode_path_segment;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").requires("reason").conflicts_with("end")))]
pub struct HaltArgs {
    /// Stop this agent's calls
    #[arg(long, group = "target")]
    agent: Option<String>,
    /// Stop this run's calls
    #[arg(long, group = "target")]
    run: Option<String>,
    /// Stop this tenant's calls
    #[arg(long, group = "target")]
    tenant: Option<String>,
    /// Stop this tool's calls
    #[arg(long, group = "target")]
    tool: Option<String>,
    /// Stop every call
    #[arg(long, group = "target")]
    all: bool,
    /// Why, for the other reviewers and the audit record
    #[arg(long, requires = "target", value_name = "TEXT")]
    reason: Option<String>,
    /// End the halt with this id. This needs the admin role
    #[arg(long, value_name = "ID")]
    end: Option<String>,
}

pub async fn run(
    HaltArgs { agent, run, tenant, tool, all, reason, end }: HaltArgs,
    options: &GlobalOptions,
) -> Result<()> {
    let gate = options.client()?;
    let (answer, text) = if let Some(id) = end {
        let ended = gate.post(&format!("/v1/halts/{}/end", encode_path_segment(&id)), &json!({})).await?;
        (ended, format!("Ended {}. The actions that it blocked stay blocked.", inline(&id)))
    } else if let Some(reason) = reason {
        let body =
            json!({ "agent": agent, "run_id": run, "tenant": tenant, "tool": tool, "all": all, "reason": reason });
        let halt = gate.post("/v1/halts", &body).await?;
        let (table, id) = (format_halt(&halt), inline(text_at(&halt, "/id")));
        (halt, format!("{table}\n\n{}\nAn admin ends the halt with `trainstop halt --end {id}`.", Halts::UNLISTED))
    } else {
        let list = gate.get("/v1/halts").await?;
        let tables = Vec::from_iter(items_at(&list, "/items").iter().map(format_halt));
        (list, if tables.is_empty() { "Nothing is halted.".to_owned() } else { tables.join("\n\n") })
    };
    Ok(if options.json { print_json(&answer) } else { print_stdout(&text) }?)
}

fn format_halt(halt: &Value) -> String {
    let facts = [["Halted", "/summary"], ["Id", "/id"], ["By", "/by"], ["Since", "/begun_at"], ["Why", "/reason"]];
    let mut rows = Vec::from(facts.map(|[name, pointer]| [name, text_at(halt, pointer)]));
    let in_flight = items_at(halt, "/in_flight");
    rows.extend(in_flight.iter().filter_map(Value::as_str).map(|id| ["Already sent", id]));
    format_table(rows.into_iter().filter(|[_, fact]| !fact.is_empty()).map(|row| row.map(str::to_owned)))
}
