//! `trainstop rollback` asks a running gate to undo one action, or all the side effects of a run. With neither, it lists
//! the steps by which a confined coding agent changed the project in the current folder.

mod changes;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use trainstop_core::ActionId;
use trainstop_core::model::call::RESTORE_TOOL;

use self::changes::{changes_at, print_preview, print_restore, print_steps};
use super::review::TotpArg;
use crate::console::client::{GateClient, items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{format_table, inline, print_json, print_stdout};
use crate::text::{encode_path_segment, truncate_with_ellipsis};

const MAX_LABEL_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// The action to undo. Leave it out to list a coding agent's recent steps in this folder
    id: Option<ActionId>,
    /// Undo every side effect of this run, and list what cannot be undone. With no ID, it is this folder's latest run
    #[arg(long, env = "TRAINSTOP_RUN", value_name = "ID")]
    run: Option<Option<String>>,
    /// Only list the files that putting a coding agent's project back would change
    #[arg(long)]
    dry_run: bool,
    /// List each change to this file, including your own and those made while a command or a server was running
    #[arg(long, conflicts_with_all = ["id", "dry_run"], value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    code: TotpArg,
}

pub async fn run(RollbackArgs { id, run, dry_run, file, code }: RollbackArgs, options: &GlobalOptions) -> Result<()> {
    let (gate, body, as_json) = (options.client()?, json!({ "totp": code.totp }), options.json);
    let run = match (id, run) {
        (Some(id), _) if dry_run => return preview(&gate, &format!("action={id}"), as_json).await,
        (Some(id), _) => return roll_back(&gate, id, &body, as_json).await,
        (None, None) if as_json => return Ok(print_json(&steps_here(&gate, file).await?)?),
        (None, None) => return print_steps(&steps_here(&gate, file).await?),
        (None, Some(Some(run))) => run,
        (None, Some(None)) => {
            let run = text_at(&steps_here(&gate, None).await?, "/items/0/run_id").to_owned();
            ensure!(!run.is_empty(), "no coding agent has changed this folder, so name the run with `--run ID`");
            run
        }
    };
    let run = encode_path_segment(&run);
    if dry_run {
        preview(&gate, &format!("run={run}"), as_json).await
    } else {
        roll_back_run(&gate, &run, &body, as_json).await
    }
}

async fn steps_here(gate: &GateClient, file: Option<PathBuf>) -> Result<Value> {
    let folder =
        std::env::current_dir().context("the current folder is gone, so make it again with `mkdir` and enter it")?;
    let file = file.map(|file| folder.join(file)).map(|file| file.canonicalize().unwrap_or(file)).unwrap_or_default();
    let [folder, file] = [folder, file].map(|path| encode_path_segment(&path.to_string_lossy()));
    gate.get(&format!("/v1/steps?folder={folder}&file={file}")).await
}

async fn preview(gate: &GateClient, query: &str, as_json: bool) -> Result<()> {
    let previews = gate.get(&format!("/v1/steps/preview?{query}")).await?;
    if as_json {
        return Ok(print_json(&previews)?);
    }
    let projects = Vec::from_iter(items_at(&previews, "/items").iter().filter_map(|item| changes_at(item, "")));
    ensure!(!projects.is_empty(), "the gate has no snapshot from before that, and `--dry-run` previews only snapshots");
    projects.iter().try_for_each(print_preview)
}

async fn roll_back(gate: &GateClient, id: ActionId, body: &Value, as_json: bool) -> Result<()> {
    let rollback = gate.post_and_wait(&format!("/v1/actions/{id}/rollback"), body).await?;
    let (by, is_undone) = (text_at(&rollback, "/id"), text_at(&rollback, "/status") == "completed");
    match changes_at(&rollback, "/result").filter(|_| text_at(&rollback, "/tool") == RESTORE_TOOL) {
        _ if as_json => print_json(&rollback)?,
        Some(changes) => {
            print_restore(&changes, &id.to_string(), by, is_undone)?;
            ensure!(is_undone, "{id} is only partly undone");
        }
        None if is_undone => print_stdout(&format!("{id} is undone, by {by}."))?,
        None => {}
    }
    ensure!(is_undone, "{id} is not undone. {}", inline(text_at(&rollback, "/message")));
    Ok(())
}

async fn roll_back_run(gate: &GateClient, encoded_run: &str, body: &Value, as_json: bool) -> Result<()> {
    let report = gate.post_and_wait(&format!("/v1/runs/{encoded_run}/rollback"), body).await?;
    let (steps, unseen) = (items_at(&report, "/items"), report.get("unseen").and_then(Value::as_u64).unwrap_or(0));
    match steps {
        _ if as_json => print_json(&report)?,
        [] if unseen == 0 => print_stdout("The run has no side effect left to undo.")?,
        _ => print_run(steps)?,
    }
    ensure!(unseen == 0, "{unseen} more of its side effects are not yours to see, and were left as they are");
    ensure!(steps.iter().all(is_undone), "some of the run's side effects were not undone");
    Ok(())
}

/// Prints each project that was put back, and then a table of the run's other side effects.
fn print_run(steps: &[Value]) -> Result<()> {
    let mut rows = Vec::new();
    for step in steps {
        if let Some(changes) = changes_at(step, "/changes") {
            print_restore(&changes, "the run", text_at(step, "/rollback"), is_undone(step))?;
            continue;
        }
        let result =
            if is_undone(step) { "undone".to_owned() } else { format!("NOT UNDONE: {}", text_at(step, "/message")) };
        let [id, tool, resource, label] =
            ["/id", "/tool", "/resource", "/label"].map(|field| text_at(step, field).to_owned());
        let subject = if resource.is_empty() && label != tool {
            truncate_with_ellipsis(&label, MAX_LABEL_CHARS)
        } else {
            resource
        };
        rows.push([id, tool, subject, result]);
    }
    if !rows.is_empty() {
        let heading = if rows.len() < steps.len() { "\nThe run's other side effects:\n" } else { "" };
        print_stdout(&format!("{heading}{}", format_table(rows)))?;
    }
    Ok(())
}

fn is_undone(step: &Value) -> bool {
    step.get("undone").is_some_and(|flag| *flag == true)
}
