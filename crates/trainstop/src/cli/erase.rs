//! `trainstop erase` has a running gate erase one user. Unless it is given `--yes`, it first shows what that would erase.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use crate::console::client::{items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{ask, confirm, format_table, inline, print_json, print_stderr, print_stdout};

const NOTHING_FOUND: &str =
    "The gate holds nothing under that name. Check its spelling and its tenant, unless it has been erased before.";

#[derive(clap::Args)]
pub struct EraseArgs {
    /// The user's name, exactly as their host gave it
    #[arg(long, value_name = "NAME")]
    user: String,
    /// The user's tenant. Without this, the users of that name in every tenant are erased
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// A current code from your authenticator app (TOTP). You are asked for one if you leave this out
    #[arg(long, env = "TRAINSTOP_TOTP", value_name = "CODE", hide_env_values = true)]
    totp: Option<String>,
    /// Erase without showing what will be erased, and without asking
    #[arg(long)]
    yes: bool,
}

pub async fn run(EraseArgs { user, tenant, totp, yes }: EraseArgs, options: &GlobalOptions) -> Result<()> {
    let gate = options.client()?;
    if !yes {
        let names = [("user", &user)].into_iter().chain(tenant.iter().map(|tenant| ("tenant", tenant)));
        let query = Serializer::new(String::new()).extend_pairs(names).finish();
        let held = gate.get(&format!("/v1/erasures/preview?{query}")).await?;
        ensure!(!is_nothing(&held), NOTHING_FOUND);
        print_stderr(&format_holdings(&held));
        ensure!(confirm(&format!("Erase {}? This cannot be undone.", inline(&user)))?, "nothing was erased");
    }
    let totp = Some(totp.map_or_else(|| ask("TOTP code:"), Ok)?).filter(|code| !code.is_empty());
    let report = gate.post_and_wait("/v1/erasures", &json!({ "user": user, "tenant": tenant, "totp": totp })).await?;
    Ok(if options.json { print_json(&report) } else { print_stdout(&format_report(&report)) }?)
}

fn format_holdings(held: &Value) -> String {
    let tenants = Vec::from_iter(items_at(held, "/tenants").iter().map(|tenant| tenant.as_str().unwrap_or("(none)")));
    let counts = [
        ("Runs", "/runs"),
        ("Actions", "/actions"),
        ("  waiting or approved, which are cancelled", "/pending"),
        ("  reversible, which can then not be undone", "/undoable"),
        ("  with no outcome, which are erased later", "/unsettled"),
        ("Remembered approvals", "/remembered_approvals"),
        ("Sign-ins to upstreams", "/sign_ins"),
    ];
    let rows = counts.map(|(name, pointer)| [name.to_owned(), count_at(held, pointer).to_string()]);
    format_table([["Tenants".to_owned(), tenants.join(", ")]].into_iter().chain(rows))
}

fn format_report(report: &Value) -> String {
    let (found, deferred) = (report.get("found").unwrap_or(&Value::Null), count_at(report, "/deferred"));
    if is_nothing(found) && deferred == 0 {
        return NOTHING_FOUND.to_owned();
    }
    let names = |pointer| Vec::from_iter(items_at(report, pointer).iter().filter_map(Value::as_str).map(inline));
    let id = inline(text_at(report, "/id"));
    let mut paragraphs = vec![format_holdings(found)];
    paragraphs.push(if deferred == 0 {
        format!("The user is erased ({id}).")
    } else {
        format!(
            "The user is erased ({id}), except for {deferred} of their actions. The gate erases each as soon as it, or its \
             rollback, has an outcome. Settle one that is unknown with `trainstop resolve`.\n  {}",
            names("/deferred_actions").join("\n  ")
        )
    });
    let not_revoked = names("/not_revoked");
    if !not_revoked.is_empty() {
        paragraphs.push(format!("Their tokens were erased, but may still be valid at: {}.", not_revoked.join(", ")));
    }
    paragraphs
        .push("Backups are not changed. Events keep the runs' ids, and any arguments in `audit.show`.".to_owned());
    paragraphs.join("\n\n")
}

fn is_nothing(held: &Value) -> bool {
    count_at(held, "/runs") == 0 && count_at(held, "/actions") == 0
}

fn count_at(value: &Value, pointer: &str) -> u64 {
    value.pointer(pointer).and_then(Value::as_u64).unwrap_or_default()
}
