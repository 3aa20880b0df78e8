//! `trainstop replay` evaluates the recorded actions under a candidate policy, and reports which verdicts would change.
//! It does not modify the store.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use trainstop_core::report::replay::{ReplayVerdict, ReplayedAction, Replayer};
use trainstop_core::{Action, ActionId, Policy};
use trainstop_engine::checkpoint_and_replay;
use trainstop_store::ReadOnlyStore;

use crate::console::options::GlobalOptions;
use crate::console::terminal::{format_table, print_json, print_stdout, progress_bar};

/// The most action ids that the report lists for each kind of change. The counts still include every action.
const MAX_EXAMPLES: usize = 3;
const MAX_LET_THROUGH: usize = 1000;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// The policy in force, whose recorded actions are replayed. Name the candidate policy with --config
    #[arg(long, env = "TRAINSTOP_CURRENT", value_name = "FILE")]
    current: Option<PathBuf>,
    /// Do not fail for the calls that cannot be judged because history has been erased. They are still counted
    #[arg(long)]
    allow_erased: bool,
}

/// The totals of a replay. The field names are the keys of the `--json` output.
#[derive(Default, Serialize)]
pub struct ReplaySummary {
    actions: u64,
    /// The number of actions that ran while their agent was observed. Each counts with the verdict that it would have had.
    observed: u64,
    prompts_before: u64,
    prompts_after: u64,
    erased: u64,
    /// The number of actions that could not be fully judged, because their payload was erased or a check could not be
    /// replayed.
    pub unjudged_count: u64,
    /// The number of unjudged actions whose tool the candidate policy changes.
    at_risk_count: u64,
    /// The number of those actions that are unjudged only because history has been erased.
    at_risk_erased_count: u64,
    /// For each check, the number of actions on which the check could not be replayed and was assumed to pass.
    unjudged: BTreeMap<String, u64>,
    let_through_count: u64,
    let_through: Vec<ActionId>,
    still_missed: u64,
    /// For each tool, the first action that is let through.
    #[serde(skip)]
    pub let_through_by_tool: BTreeMap<String, ActionId>,
    #[serde(skip)]
    needs_reenactment: bool,
    /// The number of actions that would get each verdict, by the tool.
    #[serde(skip)]
    pub verdicts: BTreeMap<String, BTreeMap<ReplayVerdict, u64>>,
    #[serde(skip)]
    changes: BTreeMap<(String, ReplayVerdict, ReplayVerdict), (u64, Vec<ActionId>)>,
}

pub fn run(args: &ReplayArgs, options: &GlobalOptions) -> Result<()> {
    let candidate = trainstop_engine::load_policy(&options.config)?;
    let archive =
        ReadOnlyStore::open(&options.location_in_force(args.current.as_deref())?, options.settings()?.key.as_ref())?;
    let report = replay(&archive, &candidate)?;
    if options.json { print_json(&report.to_json()) } else { print_stdout(&report.to_text()) }?;
    ensure!(
        report.let_through_count == 0,
        "the candidate lets through {} that a person refused",
        report.let_through_count
    );
    let ReplaySummary { at_risk_count, at_risk_erased_count, .. } = report;
    let is_all_erased = at_risk_count == at_risk_erased_count;
    ensure!(
        at_risk_count == 0 || is_all_erased && args.allow_erased,
        "the candidate is not shown to be safe: it could affect {at_risk_count} that could not be judged{}",
        if is_all_erased { "; their history has been erased, which --allow-erased accepts" } else { "" }
    );
    Ok(())
}

/// Replays every recorded action under `candidate`.
pub fn replay(archive: &ReadOnlyStore, candidate: &Policy) -> Result<ReplaySummary> {
    let past = checkpoint_and_replay::load_policy_history(archive, candidate)?;
    let replay_with = |mut replayer: Replayer<'_>| {
        let (bar, mut report) = (progress_bar(archive.action_count()?), ReplaySummary::default());
        archive.for_each_action(|action| {
            bar.inc(1);
            // Rollbacks are skipped, because a person requested them and no agent proposed them.
            if action.call.undoes.is_none() {
                let replayed = replayer.replay(&action, &archive.records())?;
                if replayed.as_ref().is_none_or(|replayed| !replayed.unjudged.is_empty()) {
                    report.unjudged_count += 1;
                    let is_at_risk = past.is_changed_by(candidate, &action.call);
                    let is_erased = replayed.as_ref().is_none_or(ReplayedAction::lacks_only_erased_history);
                    report.at_risk_count += u64::from(is_at_risk);
                    report.at_risk_erased_count += u64::from(is_at_risk && is_erased);
                }
                report.add(&action, past.tool_name(&action.call, candidate), replayed);
            }
            anyhow::Ok(())
        })?;
        bar.finish_and_clear();
        anyhow::Ok(report)
    };
    let report = replay_with(Replayer::new(candidate, &past))?;
    if report.needs_reenactment { replay_with(Replayer::new(candidate, &past).reenacting()) } else { Ok(report) }
}

impl ReplaySummary {
    fn add(&mut self, action: &Action, tool: &str, replayed: Option<ReplayedAction>) {
        let id = action.id();
        self.actions += 1;
        self.observed += u64::from(action.observed_by.is_some());
        let Some(replayed) = replayed else {
            self.erased += 1;
            return;
        };
        self.prompts_before += u64::from(replayed.was == ReplayVerdict::Asks);
        self.prompts_after += u64::from(replayed.now == ReplayVerdict::Asks);
        *self.verdicts.entry(tool.to_owned()).or_default().entry(replayed.now).or_default() += 1;
        self.needs_reenactment |= replayed.needs_reenactment();
        self.still_missed += u64::from(replayed.is_still_missed());
        if replayed.allows_refused_call() {
            self.let_through_count += 1;
            self.let_through_by_tool.entry(tool.to_owned()).or_insert(id);
            self.let_through.extend((self.let_through.len() < MAX_LET_THROUGH).then_some(id));
        }
        if replayed.was != replayed.now {
            let (count, examples) = self.changes.entry((tool.to_owned(), replayed.was, replayed.now)).or_default();
            *count += 1;
            examples.extend((examples.len() < MAX_EXAMPLES).then_some(id));
        }
        for check in replayed.unjudged {
            *self.unjudged.entry(check).or_default() += 1;
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let change = |((tool, was, now), (count, examples)): (
            &(String, ReplayVerdict, ReplayVerdict),
            &(u64, Vec<ActionId>),
        )| json!({ "tool": tool, "was": was, "now": now, "count": count, "examples": examples });
        let mut report = json!(self);
        report
            .as_object_mut()
            .map(|report| report.insert("changes".to_owned(), self.changes.iter().map(change).collect()));
        report
    }

    fn headline(&self) -> String {
        let changed: u64 = self.changes.values().map(|(count, _)| count).sum();
        let Self { actions, unjudged_count, at_risk_count, .. } = self;
        match (changed, unjudged_count) {
            (0, 0) => "No verdict would change.".to_owned(),
            (_, 0) => format!("Verdicts that would change: {changed}."),
            _ => format!(
                "Not judged: {unjudged_count} of {actions} actions, of which the candidate could affect {at_risk_count}. \
                 Verdicts seen to change: {changed}."
            ),
        }
    }

    fn to_text(&self) -> String {
        let list = |ids: &[ActionId]| Vec::from_iter(ids.iter().map(ToString::to_string)).join(" ");
        let rows = self.changes.iter().map(|((tool, was, now), (count, examples))| {
            [tool.clone(), was.to_string(), now.to_string(), count.to_string(), list(examples)]
        });
        let heading = ["TOOL", "WAS", "NOW", "COUNT", "SUCH AS"].map(str::to_owned);
        let mut lines = vec![self.headline()];
        lines.extend(
            (!self.changes.is_empty()).then(|| format!("\n{}", format_table([heading].into_iter().chain(rows)))),
        );
        let (before, after) = (self.prompts_before, self.prompts_after);
        let change =
            if after <= before { format!("{} fewer", before - after) } else { format!("{} more", after - before) };
        let went = if self.observed > 0 { "went to a person or would have unobserved" } else { "went to a person" };
        lines.push(format!("\nOf {} actions, {before} {went}, and {after} would: {change}.", self.actions));
        lines.extend((self.erased > 0).then(|| {
            format!("Not judged: {} whose payloads have been erased, or were too large to keep.", self.erased)
        }));
        lines.extend(self.unjudged.iter().map(|(check, count)| {
            format!("Not judged: `{check}` on {count}, which was taken to pass. It has changed, or did not run then.")
        }));
        lines.extend(self.let_through.iter().map(|id| format!("LET THROUGH: {id}, which a person refused.")));
        let bound = if self.unjudged_count > 0 { ", among those that could be judged" } else { "" };
        lines.extend(
            self.let_through.is_empty().then(|| format!("Nothing that was stopped and refused would run{bound}.")),
        );
        let missed = self.still_missed;
        lines.extend(
            (missed > 0).then(|| format!("{missed} that ran unasked and were labelled wrong would still run.")),
        );
        lines.join("\n")
    }
}
