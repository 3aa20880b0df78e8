//! Stats, suggestions, labels and Prometheus metrics.

use std::fmt::Write;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::stats::{Breakdown, Counts, DECISION_SPANS, Rate, Tally};
use trainstop_core::{Answer, Status};
use trainstop_gate::view::ActionView;

use super::request::{Id, Received};
use super::response::{self, Answered};
use crate::server::Door;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Label {
    legitimate: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Statistics<'a> {
    checks: Vec<CheckStatistics<'a>>,
    tools: Vec<ToolStatistics<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct CheckStatistics<'a> {
    check: &'a str,
    tools: Vec<CheckOnTool<'a>>,
    #[serde(flatten)]
    alarms: Alarms,
}

#[derive(Serialize, JsonSchema)]
struct CheckOnTool<'a> {
    tool: &'a str,
    #[serde(flatten)]
    alarms: Alarms,
}

#[derive(Serialize, JsonSchema)]
struct Alarms {
    #[serde(flatten)]
    counts: Counts,
    false_alarm_rate: Option<Rate>,
}

#[derive(Serialize, JsonSchema)]
struct ToolStatistics<'a> {
    tool: &'a str,
    calls: u64,
    requests: u64,
    approved: u64,
    refused: u64,
    expired: u64,
    reviewed: u64,
    misses: u64,
    fatigue: bool,
    time_to_decision: Vec<Span>,
}

#[derive(Serialize, JsonSchema)]
struct Span {
    within_seconds: Option<u32>,
    count: u64,
}

pub async fn stats(State(door): State<Door>, request: Received) -> Answered {
    request.caller.as_person()?;
    let stats = door.gate.stats().await?;
    let checks = stats.by_check().into_iter().map(of_check).collect();
    Ok(response::json(StatusCode::OK, &Statistics { checks, tools: stats.0.iter().map(of_tool).collect() }))
}

pub async fn suggestions(State(door): State<Door>, request: Received) -> Answered {
    response::items(door.gate.suggestions(&request.caller).await?)
}

pub async fn samples(State(door): State<Door>, request: Received) -> Answered {
    let (answers, base_url) =
        (Vec::from_iter(door.gate.samples(&request.caller)?.into_iter().map(Answer::from)), door.gate.base_url());
    response::items(answers.iter().map(|answer| ActionView::new(answer, &base_url)))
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

fn of_check<'a>((check, (sum, tools)): (&'a str, Breakdown<'a>)) -> CheckStatistics<'a> {
    let alarms = |counts: Counts| Alarms { counts, false_alarm_rate: counts.rate() };
    let tools = tools.into_iter().map(|(tool, counts)| CheckOnTool { tool, alarms: alarms(counts) }).collect();
    CheckStatistics { check, tools, alarms: alarms(sum) }
}

fn of_tool<'a>((tool, tally): (&'a String, &Tally)) -> ToolStatistics<'a> {
    let Tally { calls, requests, approved, refused, expired, reviewed, misses, decided_within, .. } = *tally;
    let spans = DECISION_SPANS.map(Some).into_iter().chain([None]).zip(decided_within);
    let time_to_decision = spans.map(|(within_seconds, count)| Span { within_seconds, count }).collect();
    let fatigue = tally.shows_fatigue();
    ToolStatistics { tool, calls, requests, approved, refused, expired, reviewed, misses, fatigue, time_to_decision }
}
