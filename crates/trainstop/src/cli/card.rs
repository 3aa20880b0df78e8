//! Formats an action for a reviewer at a terminal. The arguments are shown in full, in a form that reveals their types
//! and any invisible characters.

use serde_json::Value;
use trainstop_core::Timestamp;

use super::{card_change, card_traffic, remembered};
use crate::console::client::{items_at, text_at};
use crate::console::terminal::{escape_unambiguously, format_table, inline};

/// Formats `action`, which is the API's JSON for an action, as text for a terminal.
pub fn render(action: &Value) -> String {
    let field = |pointer| text_at(action, pointer).to_owned();
    let mut lines = vec![format!("{}  [{}]", inline(heading(action)), inline(&field("/environment")))];
    if is_pending(action) && matches!(text_at(action, "/risk"), "external" | "critical") {
        lines.push("Once it has run, the gate cannot undo it.".to_owned());
    }
    let is_observed = action.get("observed_by").is_some();
    let objections = items_at(action, "/checks").iter().filter(|check| {
        text_at(check, "/outcome") != "pass" || check.get("overridden_by").or(check.get("remembered")).is_some()
    });
    lines.extend(objections.map(|check| {
        inline(&format!(
            "{} {}: {}",
            finding_prefix(check, is_observed),
            text_at(check, "/check"),
            text_at(check, "/message")
        ))
    }));

    lines.push(String::new());
    let arguments = action.get("arguments").and_then(Value::as_object).into_iter().flatten();
    match card_traffic::view_of(action) {
        Some(view) => lines.extend(card_traffic::lines(&view)),
        None => lines.extend(arguments.map(|(name, value)| {
            let shown = card_change::marked_command(action, name).unwrap_or_else(|| format_value(value));
            format!("  {}: {shown}", escape_unambiguously(name))
        })),
    }
    lines.extend(card_change::file_diffs(action));
    lines.push(String::new());

    for source in items_at(action, "/sources") {
        let [value, argument, from, summary] =
            ["/value", "/argument", "/source", "/summary"].map(|pointer| text_at(source, pointer));
        lines.push(inline(&format!("{value} ({argument}): source {from}, {summary}")));
        let context = source
            .pointer("/seen/context")
            .map(|context| format!("  | {}", escape_unambiguously(context.as_str().unwrap_or_default())));
        lines.extend(context);
    }
    lines.extend(items_at(action, "/sources").first().map(|_| String::new()));

    let amounts = action.get("amounts").and_then(Value::as_object).into_iter().flatten();
    let mut facts = Vec::from_iter(
        amounts.map(|(name, amount)| ("Amount", format!("{} ({name})", amount.as_str().unwrap_or_default()))),
    );
    facts.extend(items_at(action, "/costs").iter().map(|cost| {
        let [budget, amount, left, limit, currency] =
            ["/budget", "/amount", "/left", "/limit", "/currency"].map(|pointer| text_at(cost, pointer));
        ("Budget", format!("{amount} from {budget}, leaving {left} of {limit} {currency}"))
    }));
    facts.extend(action.get("workflow").map(|step| {
        ("Workflow", format!("{}: {} → {}", text_at(step, "/name"), text_at(step, "/from"), text_at(step, "/to")))
    }));
    facts.extend([
        ("Tool", format!("{} ({})", field("/tool"), field("/risk"))),
        ("Resource", field("/resource")),
        ("Asked by", field("/requester")),
        ("For", field("/user")),
        ("Tenant", field("/tenant")),
        ("Run", field("/run_id")),
        ("Edit of", field("/supersedes")),
        ("Status", format!("{} ({})", field("/status"), field("/reason"))),
        ("Observed by", field("/observed_by")),
        ("Edited as", field("/superseded_by")),
        ("Undoes", field("/undoes")),
        ("Rollback", field("/rollback/action")),
    ]);
    if is_pending(action) {
        facts.push(("Needs", format!("{} from the role {}", approvals(action), field("/approval/required_role"))));
        facts.push(("Expires in", time_left(action)));
    } else {
        facts.push(("Message", field("/message")));
        facts.extend((text_at(action, "/status") == "completed").then(|| ("Undo until", field("/rollback/until"))));
    }
    let vote = |vote| ("Vote", [text_at(vote, "/by"), text_at(vote, "/decision"), text_at(vote, "/note")].join("  "));
    facts.extend(items_at(action, "/approval/votes").iter().map(vote));
    let terms = items_at(action, "/approval/votes").iter().map(|vote| text_at(vote, "/remember"));
    facts.extend(terms.filter_map(|term| Some(("Remembered", remembered::offered_term(action, term)?))));
    facts.push(("Resolved by", [field("/receipt/resolved_by"), field("/receipt/note")].join("  ")));
    facts.extend([
        ("Receipt", field("/receipt/receipt_id")),
        ("Action", field("/id")),
        ("Fingerprint", field("/fingerprint")),
    ]);
    lines.push(format_table(
        facts.into_iter().filter(|(_, fact)| !fact.trim().is_empty()).map(|(label, fact)| [label.to_owned(), fact]),
    ));
    if text_at(action, "/status") == "waiting_approval" {
        lines.extend(remembered::format_offer(action));
    }
    lines.extend(
        action
            .get("result")
            .filter(|result| !result.is_null())
            .map(|result| format!("\nResult: {}", format_value(result))),
    );
    lines.join("\n")
}

/// Returns the title that the policy gives to the action, or the tool's name if there is no title.
pub fn heading(action: &Value) -> &str {
    action.get("title").and_then(Value::as_str).unwrap_or(text_at(action, "/tool"))
}

pub fn is_pending(action: &Value) -> bool {
    trainstop_core::Status::from_word(text_at(action, "/status")).is_some_and(trainstop_core::Status::is_pending)
}

/// Formats the time until the action's approval request expires. Returns an empty string if the action is not pending.
pub fn time_left(action: &Value) -> String {
    let Some(expiry) = Timestamp::parse(text_at(action, "/approval/expires_at")).filter(|_| is_pending(action)) else {
        return String::new();
    };
    crate::text::format_duration(expiry.seconds_since(trainstop_store::now()))
}

/// Describes how many approvals the action has and needs, such as "1 of 2 approvals".
pub fn approvals(action: &Value) -> String {
    let quorum = action.pointer("/approval/quorum").and_then(Value::as_u64).unwrap_or(1);
    match (items_at(action, "/approval/votes").len(), quorum) {
        (0, 1) => "1 approval".to_owned(),
        (votes, _) => format!("{votes} of {quorum} approvals"),
    }
}

fn finding_prefix(check: &Value, is_observed: bool) -> String {
    match text_at(check, "/outcome") {
        "hold" if is_observed => "Would have been held by".to_owned(),
        "deny" if is_observed => "Would have been denied by".to_owned(),
        "hold" => "Held by".to_owned(),
        "deny" => "Denied by".to_owned(),
        _ if check.get("remembered").is_some() => format!("{} lifted", text_at(check, "/remembered")),
        _ => format!("{} overrode", text_at(check, "/overridden_by")),
    }
}

/// Formats a JSON value so that its type is visible. A string is put in quotes, or on separate lines that start with a
/// bar, so that it cannot be mistaken for a number or for another field.
fn format_value(value: &Value) -> String {
    match value {
        Value::String(lines) if lines.contains('\n') => {
            lines.split('\n').map(|line| format!("\n    | {}", escape_unambiguously(line))).collect()
        }
        Value::String(line) => format!("\"{}\"", escape_unambiguously(line)),
        other => format!("{other:#}").replace('\n', "\n  "),
    }
}
