//! `trainstop stats` prints statistics about checks and reviews, with suggested changes to the policy. `trainstop
//! label` records whether an action should have run, which those statistics use to count false alarms and misses.

use anyhow::Result;
use serde_json::{Value, json};
use trainstop_core::ActionId;
use trainstop_core::state::tally::{CheckCounts, Tally};

use crate::console::client::{items_at, text_at};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{format_table, inline, print_json, print_stdout};
use crate::text::{format_decision_time, format_false_alarm_rate};

#[derive(clap::Args)]
pub struct LabelArgs {
    /// The action to label
    id: ActionId,
    /// Whether the call should have run
    #[arg(value_parser = ["legitimate", "wrong"])]
    verdict: String,
}

pub async fn label(LabelArgs { id, verdict }: &LabelArgs, options: &GlobalOptions) -> Result<()> {
    let action = options
        .client()?
        .post(&format!("/v1/actions/{id}/label"), &json!({ "legitimate": verdict == "legitimate" }))
        .await?;
    Ok(if options.json { print_json(&action) } else { print_stdout(&format!("Labelled {id} as {verdict}.")) }?)
}

pub async fn run(options: &GlobalOptions) -> Result<()> {
    let gate = options.client()?;
    let (mut stats, suggestions) = (gate.get("/v1/stats").await?, gate.get("/v1/suggestions").await?);
    let suggestions = items_at(&suggestions, "/items");
    if options.json {
        if let Some(fields) = stats.as_object_mut() {
            fields.insert("suggestions".to_owned(), suggestions.into());
        }
        return Ok(print_json(&stats)?);
    }
    let mut checks = vec![["CHECK", "TOOL", "RAN", "HELD", "DENIED", "JUDGED", "FALSE ALARMS"].map(str::to_owned)];
    let mut observed = Vec::new();
    for (check, row) in items_at(&stats, "/checks")
        .iter()
        .flat_map(|check| items_at(check, "/tools").iter().map(move |row| (check, row)))
    {
        let counts: CheckCounts = serde_json::from_value(row.clone())?;
        let [ran, held, denied, judged] =
            [counts.evaluated, counts.held, counts.denied, counts.labelled].map(|count| count.to_string());
        let names = [text_at(check, "/check"), text_at(row, "/tool")].map(str::to_owned);
        let [check, tool] = names;
        observed.extend((counts.observed > 0).then(|| format!("{} by {check} on {tool}", counts.observed)));
        checks.extend(
            (counts.objections() > 0)
                .then(|| [check, tool, ran, held, denied, judged, format_false_alarm_rate(&counts)]),
        );
    }
    print_stdout(&if checks.len() > 1 {
        format_table(checks)
    } else {
        "No check has held or denied a call.".to_owned()
    })?;

    let mut tools = vec![
        ["TOOL", "CALLS", "ASKED", "APPROVED", "REFUSED", "EXPIRED", "MISSES", "HALF DECIDED", ""].map(str::to_owned),
    ];
    let mut spared = Vec::new();
    for row in items_at(&stats, "/tools") {
        let mut tally: Tally = serde_json::from_value(row.clone())?;
        let counts = items_at(row, "/time_to_decision").iter().filter_map(|span| span.get("count")?.as_u64());
        tally.decided_within.iter_mut().zip(counts).for_each(|(slot, count)| *slot = count);
        let [calls, asked, approved, refused, expired] =
            [tally.calls, tally.requests, tally.approved, tally.refused, tally.expired].map(|count| count.to_string());
        let misses = if tally.reviewed == 0 {
            "not known".to_owned()
        } else {
            format!("{} of {}", tally.misses, tally.reviewed)
        };
        let remark = if tally.shows_fatigue() { "always approved at once: fatigue?" } else { "" };
        spared.extend((tally.remembered > 0).then(|| format!("{} of {}", tally.remembered, text_at(row, "/tool"))));
        tools.push([
            text_at(row, "/tool").to_owned(),
            calls,
            asked,
            approved,
            refused,
            expired,
            misses,
            format_decision_time(&tally),
            remark.to_owned(),
        ]);
    }
    print_stdout(&format!("\n{}", format_table(tools)))?;
    if !spared.is_empty() {
        print_stdout(&format!("\nCalls that ran on a remembered approval: {}.", inline(&spared.join(", "))))?;
    }
    if !observed.is_empty() {
        print_stdout(&format!("\nObserved calls that would have been stopped: {}.", inline(&observed.join(", "))))?;
    }
    for suggestion in suggestions.iter() {
        print_stdout(&format_suggestion(suggestion))?;
    }
    Ok(())
}

fn format_suggestion(suggestion: &Value) -> String {
    let evidence =
        Vec::from_iter(items_at(suggestion, "/evidence").iter().filter_map(Value::as_str).take(3)).join(", ");
    let line = format!("{}: {}", text_at(suggestion, "/key"), suggestion.get("value").unwrap_or(&Value::Null));
    let tenant = suggestion.get("tenant").and_then(Value::as_str);
    let source = tenant.map(|tenant| format!(", from the calls of {}", inline(tenant))).unwrap_or_default();
    format!(
        "\nSuggested for {}{source}:\n  {}\n  {} See {evidence}.",
        inline(text_at(suggestion, "/tool")),
        inline(&line),
        inline(text_at(suggestion, "/why"))
    )
}
