//! The commands with which a reviewer lists, reads and decides actions: `inbox`, `show`, `approve`, `reject`, `cancel`,
//! `resolve` and `reopen`. Each calls the API of a running gate.

mod keyboard;
mod watch;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use trainstop_core::ActionId;

use super::{card, remembered};
use crate::console::client::{GateClient, GateRefusal, items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{ask, confirm, format_table, inline, print_json, print_stderr, print_stdout};
use crate::text::truncate_with_ellipsis;

#[derive(clap::Subcommand)]
pub enum ReviewCommand {
    /// List the actions that need a person: those that wait for approval, and those whose outcome is unknown
    Inbox {
        /// Stay open, show each request for approval as it arrives, and decide it with a key
        #[arg(long)]
        watch: bool,
    },
    /// Show an action in full
    Show {
        id: ActionId,
        /// Print the action as a scenario for `trainstop test`
        #[arg(long, env = "TRAINSTOP_SCENARIO", value_parser = clap::builder::FalseyValueParser::new())]
        scenario: bool,
    },
    /// Show an action and ask whether it may run
    Approve {
        id: ActionId,
        /// Approve without asking, if this is the action's fingerprint
        #[arg(long, env = "TRAINSTOP_FINGERPRINT")]
        fingerprint: Option<String>,
        /// Remember the approval, so that later calls that it covers are not asked about. By default the approval is
        /// for just this once
        #[arg(long, env = "TRAINSTOP_REMEMBER", value_name = "TERM", value_parser = ["run", "days"])]
        remember: Option<String>,
        #[command(flatten)]
        note: NoteArg,
        #[command(flatten)]
        code: TotpArg,
    },
    /// Refuse an action, and stop the agent from trying it another way
    Reject {
        id: ActionId,
        /// Reject only if this is the action's fingerprint
        #[arg(long, env = "TRAINSTOP_FINGERPRINT")]
        fingerprint: Option<String>,
        /// Ask for changes, and let the agent propose again
        #[arg(long, env = "TRAINSTOP_REVISE")]
        revise: bool,
        #[command(flatten)]
        note: NoteArg,
    },
    /// Withdraw an action that has not run
    Cancel { id: ActionId },
    /// Record what happened to an action whose outcome is unknown
    Resolve {
        id: ActionId,
        /// The outcome that you found in the tool's own system
        #[arg(long, env = "TRAINSTOP_OUTCOME", value_parser = ["completed", "failed"])]
        outcome: String,
        #[command(flatten)]
        note: NoteArg,
        #[command(flatten)]
        code: TotpArg,
    },
    /// Let the agent propose calls again on the resource of a rejected action
    Reopen {
        id: ActionId,
        #[command(flatten)]
        code: TotpArg,
    },
}

#[derive(clap::Args)]
pub struct NoteArg {
    /// The reason for your decision. The agent can read it
    #[arg(long, env = "TRAINSTOP_NOTE")]
    note: Option<String>,
}

#[derive(clap::Args)]
pub struct TotpArg {
    /// A current code from your authenticator app (TOTP). A critical action needs one
    #[arg(long, env = "TRAINSTOP_TOTP", value_name = "CODE", hide_env_values = true)]
    pub totp: Option<String>,
}

pub async fn run(command: ReviewCommand, options: &GlobalOptions) -> Result<()> {
    let done = perform(command, &options.client()?, options.json).await;
    if let Some(GateRefusal(problem)) =
        done.as_ref().err().and_then(|error| error.downcast_ref()).filter(|_| options.json)
    {
        print_json(problem)?;
    }
    done
}

async fn perform(command: ReviewCommand, gate: &GateClient, as_json: bool) -> Result<()> {
    let load = async |id| gate.get(&format!("/v1/actions/{id}")).await;
    let act = async |id, verb, body: Value| gate.post(&format!("/v1/actions/{id}/{verb}"), &body).await;
    let (action, summary) = match command {
        ReviewCommand::Inbox { watch: true } => return watch::run(gate).await,
        ReviewCommand::Inbox { watch: false } => return inbox(gate, as_json).await,
        ReviewCommand::Show { id, scenario } => {
            let action = load(id).await?;
            ensure!(!scenario || action.get("erased").is_none(), "its payload has been erased");
            ensure!(
                !scenario || action.get("abridged").is_none(),
                "it was denied, and its large arguments were not stored"
            );
            let card = if scenario { super::scenario::from_action(&action) } else { card::render(&action) };
            (action, card)
        }
        ReviewCommand::Approve { id, fingerprint, remember, note: NoteArg { note }, code: TotpArg { mut totp } } => {
            let fingerprint = match fingerprint {
                Some(fingerprint) => fingerprint,
                None => show_and_confirm(&load(id).await?, remember.as_deref(), &mut totp, as_json)?,
            };
            let action = act(
                id,
                "votes",
                json!({ "decision": "approve", "fingerprint": fingerprint, "note": note, "totp": totp, "remember": remember }),
            )
            .await?;
            let mut summary = match text_at(&action, "/status") {
                "waiting_approval" => format!("Your vote is in. {id} has {}.", card::approvals(&action)),
                "approved" => {
                    format!("Approved {id}. If the agent has stopped waiting, it runs when the agent asks again.")
                }
                "executing" | "completed" | "failed" | "unknown" => format!("Approved {id}."),
                _ => bail!("{}", inline(text_at(&action, "/message"))),
            };
            if let Some(term) = remember.and_then(|term| remembered::offered_term(&action, &term)) {
                let covered = remembered::summaries_at(&action, "/approval/remember/covers").join("; ");
                summary += &format!("\nRemembered {term}: {}.", inline(&covered));
            }
            (action, summary)
        }
        ReviewCommand::Reject { id, fingerprint, revise, note: NoteArg { note } } => {
            let fingerprint = match fingerprint {
                Some(fingerprint) => fingerprint,
                None => text_at(&load(id).await?, "/fingerprint").to_owned(),
            };
            let (decision, done) = if revise { ("revise", "Asked for changes to") } else { ("reject", "Rejected") };
            (
                act(id, "votes", json!({ "decision": decision, "fingerprint": fingerprint, "note": note })).await?,
                format!("{done} {id}."),
            )
        }
        ReviewCommand::Cancel { id } => (act(id, "cancel", json!({})).await?, format!("Cancelled {id}.")),
        ReviewCommand::Resolve { id, outcome, note: NoteArg { note }, code: TotpArg { totp } } => (
            act(id, "resolve", json!({ "outcome": outcome, "note": note, "totp": totp })).await?,
            format!("Resolved {id} as {outcome}."),
        ),
        ReviewCommand::Reopen { id, code: TotpArg { totp } } => (
            act(id, "reopen", json!({ "totp": totp })).await?,
            format!("Lifted the stop of {id}. The agent may propose again."),
        ),
    };
    Ok(if as_json { print_json(&action) } else { print_stdout(&summary) }?)
}

/// Shows the action and asks the reviewer to confirm it, and for a TOTP code if one is needed. Returns the fingerprint
/// of the action that was shown, so that the vote cannot apply to anything else.
fn show_and_confirm(
    action: &Value,
    remember: Option<&str>,
    totp: &mut Option<String>,
    as_json: bool,
) -> Result<String> {
    let card = card::render(action) + "\n";
    if as_json {
        print_stderr(&card)
    } else {
        print_stdout(&card)?
    }
    ensure!(text_at(action, "/status") == "waiting_approval", "this action is not waiting for approval");
    let extent = match remember.map(|term| remembered::offered_term(action, term)) {
        Some(Some(term)) => format!(", and remember that {term}"),
        Some(None) => bail!("this action does not offer that; leave out --remember to approve it just this once"),
        None if action.pointer("/approval/remember/terms").is_some() => ", just this once".to_owned(),
        None => String::new(),
    };
    ensure!(
        confirm(&format!("Let {} run, exactly as shown{extent}?", text_at(action, "/tool")))?,
        "not approved; the action is still waiting"
    );
    if totp.is_none() && text_at(action, "/risk") == "critical" {
        *totp = Some(ask("TOTP code:")?).filter(|code| !code.is_empty());
    }
    Ok(text_at(action, "/fingerprint").to_owned())
}

async fn inbox(gate: &GateClient, as_json: bool) -> Result<()> {
    let mut actions = Vec::new();
    for status in ["unknown", "waiting_approval"] {
        let mut cursor = Some(String::new());
        while let Some(from) = cursor {
            let page = gate.get(&format!("/v1/actions?status={status}&cursor={from}")).await?;
            actions.extend_from_slice(items_at(&page, "/items"));
            cursor = page.get("next_cursor").and_then(Value::as_str).map(str::to_owned);
        }
    }
    actions.reverse();
    if as_json {
        return Ok(print_json(&json!({ "items": actions }))?);
    }
    if actions.is_empty() {
        return Ok(print_stdout("Nothing is waiting for you.")?);
    }
    let row = |action: &Value| {
        let needs = if card::is_pending(action) { "approve" } else { "resolve" };
        let arguments = || action.get("arguments").unwrap_or(&Value::Null).to_string();
        let summary = super::card_traffic::view_of(action).map_or_else(arguments, |view| view.summary());
        let what = format!("{} {summary}", card::heading(action));
        [
            text_at(action, "/id").to_owned(),
            needs.to_owned(),
            card::time_left(action),
            text_at(action, "/requester").to_owned(),
            truncate_with_ellipsis(&what, 70),
        ]
    };
    Ok(print_stdout(&format_table(
        [["ID", "TO DO", "EXPIRES", "AGENT", "ACTION"].map(str::to_owned)].into_iter().chain(actions.iter().map(row)),
    ))?)
}
