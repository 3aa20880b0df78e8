//! `trainstop budgets`, `workflow`, `override` and `observe` show or change the state that checks depend on:
//! budget balances, workflow states and overrides. Each calls the API of a running gate.

use anyhow::Result;
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use crate::console::client::{items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{ask, format_table, inline, print_json, print_stdout};
use crate::text::encode_path_segment;

#[derive(clap::Subcommand)]
pub enum CheckStateCommand {
    /// Show what is left of the shared budgets, each agent's budgets, and those of a run, user, tenant or resource that
    /// you name
    Budgets(SubjectArgs),
    /// Show the current state of a workflow, or correct it
    Workflow {
        /// The name of the workflow in the policy
        name: String,
        #[command(flatten)]
        of: SubjectArgs,
        /// Put the workflow in this state. This needs the admin role
        #[arg(long, env = "TRAINSTOP_SET", value_name = "STATE", requires = "reason")]
        set: Option<String>,
        #[command(flatten)]
        why: JustificationArgs,
    },
    /// Switch off one check on one tool for a limited time. With no arguments, list the overrides in force
    Override {
        /// The check to switch off, such as budget or rule:NAME
        #[arg(requires_all = ["tool", "reason"])]
        check: Option<String>,
        /// The tool on which to switch the check off
        tool: Option<String>,
        /// How many seconds the override lasts, at most 14400
        #[arg(long, env = "TRAINSTOP_TTL_SECONDS", default_value_t = 900)]
        ttl_seconds: u32,
        /// End the override with this id now
        #[arg(long, env = "TRAINSTOP_END", value_name = "ID", conflicts_with = "check")]
        end: Option<String>,
        #[command(flatten)]
        why: JustificationArgs,
    },
    /// Let an agent's calls run for some days, and record what the checks would have done
    Observe {
        /// The name of the agent in the policy
        #[arg(requires = "reason")]
        agent: String,
        /// How many days to observe the agent for
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=14))]
        days: u32,
        #[command(flatten)]
        why: JustificationArgs,
    },
}

#[derive(clap::Args)]
pub struct SubjectArgs {
    /// Select this run, and also its agent, user and tenant
    #[arg(long, env = "TRAINSTOP_RUN", value_name = "ID")]
    run: Option<String>,
    /// Select this user
    #[arg(long, env = "TRAINSTOP_USER")]
    user: Option<String>,
    /// Select this tenant
    #[arg(long, env = "TRAINSTOP_TENANT")]
    tenant: Option<String>,
    /// Select this resource, such as order:A-17
    #[arg(long, env = "TRAINSTOP_RESOURCE")]
    resource: Option<String>,
}

#[derive(clap::Args)]
pub struct JustificationArgs {
    /// The reason for the change. It is written to the audit record unencrypted
    #[arg(long, env = "TRAINSTOP_REASON")]
    reason: Option<String>,
    /// A current code from your authenticator app (TOTP). You are asked for one if you leave this out
    #[arg(long, env = "TRAINSTOP_TOTP", value_name = "CODE", hide_env_values = true)]
    totp: Option<String>,
}

pub async fn run(command: CheckStateCommand, options: &GlobalOptions) -> Result<()> {
    let gate = options.client()?;
    let (answer, summary): (Value, fn(&Value) -> String) = match command {
        CheckStateCommand::Budgets(of) => (gate.get(&format!("/v1/budgets?{}", of.query())).await?, format_budgets),
        CheckStateCommand::Workflow { name, of, set, why } => {
            let path = format!("/v1/workflows/{}?{}", encode_path_segment(&name), of.query());
            match set {
                Some(state) => (
                    gate.post(&path, &json!({ "state": state, "reason": why.reason, "totp": why.totp_code()? }))
                        .await?,
                    format_workflow_state,
                ),
                None => (gate.get(&path).await?, format_workflow_state),
            }
        }
        CheckStateCommand::Override { end: Some(id), .. } => {
            (gate.post(&format!("/v1/overrides/{}/end", encode_path_segment(&id)), &json!({})).await?, |_| {
                "The override has ended.".to_owned()
            })
        }
        CheckStateCommand::Override { check: None, .. } => {
            (gate.get("/v1/overrides").await?, |list| format_overrides(items_at(list, "/items")))
        }
        CheckStateCommand::Override { check, tool, ttl_seconds, why, .. } => {
            let body = json!({ "check": check, "tool": tool, "ttl_seconds": ttl_seconds, "reason": why.reason, "totp": why.totp_code()? });
            (gate.post("/v1/overrides", &body).await?, |begun| format_overrides(std::slice::from_ref(begun)))
        }
        CheckStateCommand::Observe { agent, days, why } => {
            let body = json!({ "observe": agent, "ttl_seconds": days * 24 * 60 * 60, "reason": why.reason, "totp": why.totp_code()? });
            (gate.post("/v1/overrides", &body).await?, format_observing)
        }
    };
    Ok(if options.json { print_json(&answer) } else { print_stdout(&summary(&answer)) }?)
}

impl SubjectArgs {
    fn query(&self) -> String {
        let pairs =
            [("run_id", &self.run), ("user", &self.user), ("tenant", &self.tenant), ("resource", &self.resource)];
        Serializer::new(String::new())
            .extend_pairs(pairs.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?))))
            .finish()
    }
}

impl JustificationArgs {
    fn totp_code(&self) -> Result<Option<String>> {
        Ok(Some(self.totp.clone().map_or_else(|| ask("TOTP code:"), Ok)?).filter(|code| !code.is_empty()))
    }
}

fn format_budgets(list: &Value) -> String {
    let row = |balance: &Value| {
        let field = |pointer| text_at(balance, pointer).to_owned();
        let window = balance
            .get("window_seconds")
            .and_then(Value::as_u64)
            .map_or(String::new(), |seconds| format!("{seconds} s"));
        [
            field("/budget"),
            [field("/per"), field("/subject")].join(" "),
            field("/currency"),
            field("/left"),
            field("/limit"),
            field("/spent"),
            field("/reserved"),
            window,
        ]
    };
    let heading = ["BUDGET", "FOR", "", "LEFT", "LIMIT", "SPENT", "RESERVED", "WINDOW"].map(str::to_owned);
    let hint =
        "For a budget that is kept per run, user, tenant or resource, name one: --run, --user, --tenant or --resource.";
    format!("{}\n\n{hint}", format_table([heading].into_iter().chain(items_at(list, "/items").iter().map(row))))
}

fn format_workflow_state(position: &Value) -> String {
    let list = |pointer| {
        Some(Vec::from_iter(items_at(position, pointer).iter().filter_map(Value::as_str)).join(", "))
            .filter(|list| !list.is_empty())
    };
    let stands = match position.get("state").and_then(Value::as_str) {
        Some(state) => {
            format!("It is in {state}, and may move to: {}.", list("/moves").unwrap_or("nothing".to_owned()))
        }
        None => "The system of record has its state.".to_owned(),
    };
    let tenant =
        position.get("tenant").and_then(Value::as_str).map_or(String::new(), |tenant| format!(", of {tenant}"));
    let is_new = position.get("has_moved").is_some_and(|moved| *moved == false)
        && position.get("state").is_some_and(Value::is_string);
    let newness = if is_new { " The gate has seen no move of it, so check the name and --tenant." } else { "" };
    let open = list("/open").map_or(String::new(), |open| format!(" A move is open: {open}."));
    inline(&format!("{}{tenant}: {stands}{newness}{open}", text_at(position, "/subject")))
}

fn format_observing(begun: &Value) -> String {
    let [agent, end, id] = ["/observe", "/expires_at", "/id"].map(|pointer| inline(text_at(begun, pointer)));
    format!(
        "Until {end}, most calls of {agent} run with nobody asked, whatever the checks say.\n\
         `trainstop suggest` drafts a policy from those calls.\n\
         `trainstop override --end {id}` enforces the policy sooner."
    )
}

fn format_overrides(overrides: &[Value]) -> String {
    if overrides.is_empty() {
        return "No override is in force.".to_owned();
    }
    let row = |lifted: &Value| {
        let field = |pointer| text_at(lifted, pointer).to_owned();
        let [check, tool] = match lifted.get("observe") {
            Some(_) => [format!("observing {}", field("/observe")), "any".to_owned()],
            None => [field("/check"), field("/tool")],
        };
        [field("/id"), check, tool, field("/by"), field("/expires_at"), field("/reason")]
    };
    format_table(
        [["ID", "CHECK", "TOOL", "BY", "UNTIL", "REASON"].map(str::to_owned)]
            .into_iter()
            .chain(overrides.iter().map(row)),
    )
}
