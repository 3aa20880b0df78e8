//! Stats, suggestions, labels and Prometheus metrics.

use std::fmt::Write;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};
use trainstop_core::stats::{Breakdown, Counts, DECISION_SPANS, Tally};
use trainstop_core::{Answer, Status};
use trainstop_gate::view::ActionView;

use super::request::{Id, Received};
use super::response::{self, Answered};
use crate::server::Door;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Label {
    legitimate: bool,
}

pub async fn stats(State(door): State<Door>, request: Received) -> Answered {
    request.caller.as_person()?;
    let stats = door.gate.stats().await?;
    let check = |(check, (sum, tools)): (&str, Breakdown<'_>)| {
        let tools = Vec::from_iter(tools.into_iter().map(|(tool, counts)| row(counts, [("tool", tool.into())])));
        row(sum, [("check", check.into()), ("tools", tools.into())])
    };
    let tool = |(name, tally): (&String, &Tally)| {
        let spans = DECISION_SPANS.map(Some).into_iter().chain([None]).zip(tally.decided_within);
        json!({
            "tool": name, "calls": tally.calls, "requests": tally.requests, "approved": tally.approved, "refused": tally.refused,
            "expired": tally.expired, "reviewed": tally.reviewed, "misses": tally.misses, "fatigue": tally.shows_fatigue(),
            "time_to_decision": Vec::from_iter(spans.map(|(end, count)| json!({ "within_seconds": end, "count": count }))),
        })
    };
    let (checks, tools) =
        (Vec::from_iter(stats.by_check().into_iter().map(check)), Vec::from_iter(stats.0.iter().map(tool)));
    Ok(response::json(StatusCode::OK, &json!({ "checks": checks, "tools": tools })))
}

pub async fn suggestions(State(door): State<Door>, request: Received) -> Answered {
    Ok(response::json(StatusCode::OK, &json!({ "items": door.gate.suggestions(&request.caller).await? })))
}

pub async fn samples(State(door): State<Door>, request: Received) -> Answered {
    let (answers, base_url) =
        (Vec::from_iter(door.gate.samples(&request.caller)?.into_iter().map(Answer::from)), door.gate.base_url());
    let items = Vec::from_iter(answers.iter().map(|answer| ActionView::new(answer, &base_url)));
    Ok(response::json(StatusCode::OK, &json!({ "items": items })))
}

pub async fn label(State(door): State<Door>, Id(id): Id, mut request: Received) -> Answered {
    let Label { legitimate } = request.fields()?;
    response::action(&door, &door.gate.label(&request.caller, id.parse()?, legitimate).await?)
}

/// Every label's value is one of the policy's own names, or one of a few fixed words.
pub async fn metrics(State(door): State<Door>) -> Answered {
    let (stats, mut text) = (door.gate.stats().await?, String::new());
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, u64)>| {
        let _ = writeln!(text, "# HELP trainstop_{name} {help}\n# TYPE trainstop_{name} {kind}");
        samples
            .into_iter()
            .for_each(|(labels, value)| text.extend(["trainstop_", name, &labels, " ", &value.to_string(), "\n"]));
    };
    let per_tool = |each: &dyn Fn(&Tally) -> Vec<(String, u64)>| {
        let labelled = |(tool, tally)| {
            each(tally).into_iter().map(move |(more, value)| (format!("{{tool=\"{tool}\"{more}}}"), value))
        };
        Vec::from_iter(stats.0.iter().flat_map(labelled))
    };
    let per_check = |count: fn(&Counts) -> u64| {
        let labels = |check: &str| format!(",check=\"{}\"", check.replace('\\', "\\\\").replace('"', "\\\""));
        per_tool(&|tally| tally.checks.iter().map(|(check, counts)| (labels(check), count(counts))).collect())
    };
    family("calls_total", "counter", "Calls proposed.", per_tool(&|tally| vec![(String::new(), tally.calls)]));
    family(
        "requests_total",
        "counter",
        "Calls put to a person.",
        per_tool(&|tally| vec![(String::new(), tally.requests)]),
    );
    family(
        "expiries_total",
        "counter",
        "Requests that nobody answered.",
        per_tool(&|tally| vec![(String::new(), tally.expired)]),
    );
    family("check_runs_total", "counter", "Calls that a check looked at.", per_check(|counts| counts.evaluated));
    family("check_holds_total", "counter", "Calls that a check held.", per_check(|counts| counts.held));
    family("check_denials_total", "counter", "Calls that a check denied.", per_check(|counts| counts.denied));
    family("check_labelled", "gauge", "Objections that a person judged.", per_check(|counts| counts.labelled));
    family(
        "check_false_alarms",
        "gauge",
        "Objections that a person found needless.",
        per_check(|counts| counts.false_alarms),
    );
    let backlog = |status| door.gate.backlog(status).map(|count| (format!("{{status=\"{status}\"}}"), count as u64));
    let open = [Status::WaitingApproval, Status::Approved, Status::Unknown]
        .into_iter()
        .map(backlog)
        .collect::<Result<_, _>>()?;
    family("open_actions", "gauge", "Actions that wait for a person or an agent.", open);
    family("commits_total", "counter", "Commits by this process.", vec![(String::new(), door.gate.commits())]);
    family("ready", "gauge", "Whether calls are being taken.", vec![(String::new(), door.gate.is_ready().into())]);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn row<const N: usize>(counts: Counts, names: [(&str, Value); N]) -> Value {
    let mut row = serde_json::Map::from_iter(names.map(|(name, value)| (name.to_owned(), value)));
    row.extend(json!(counts).as_object().cloned().unwrap_or_default());
    row.insert("false_alarm_rate".to_owned(), json!(counts.rate()));
    row.into()
}
