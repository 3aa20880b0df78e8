//! `trainstop suggest` drafts changes to the policy from the observed and judged calls. It shows them as a diff, with
//! what they would have done to the recorded calls.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use trainstop_core::Policy;
use trainstop_core::report::replay::ReplayVerdict;
use trainstop_core::report::suggest::{ObservedCalls, Suggestion, ToolDraft, draft_policy_changes};
use trainstop_engine::load_policy;
use trainstop_store::ReadOnlyStore;

use super::init::changes::{PlannedFile, read_if_present};
use super::replay::{ReplaySummary, replay};
use crate::console::options::GlobalOptions;
use crate::console::terminal::{format_table, inline, print_json, print_stdout, progress_bar};
use crate::policy_edit::suggested::{changed_files, unified_diff, with_suggestions};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(clap::Args)]
pub struct SuggestArgs {
    /// Write the changes to the policy's files. They take effect when you reload the gate
    #[arg(long)]
    write: bool,
}

/// The policy with every suggestion that could be made safely.
struct SuggestedPolicy {
    policy: Policy,
    suggestions: Vec<Suggestion>,
    /// A sentence for each tool that was left as it is, although it was observed or had suggestions.
    left_alone: Vec<String>,
    replayed: ReplaySummary,
}

pub fn run(args: &SuggestArgs, options: &GlobalOptions) -> Result<()> {
    let current = load_policy(&options.config)?;
    let archive = ReadOnlyStore::open(&options.location()?, options.settings()?.key.as_ref())?;
    let (mut observed, bar) = (ObservedCalls::default(), progress_bar(archive.action_count()?));
    archive.for_each_action(|action| {
        bar.inc(1);
        observed.add(&current, action);
        anyhow::Ok(())
    })?;
    bar.finish_and_clear();

    let drafts = draft_policy_changes(&current, &observed, &archive.records())?;
    let suggested = apply_what_is_safe(drafts, &archive, options)?;
    let diff = unified_diff(current.source(), suggested.policy.source());
    if args.write {
        write(&current, &suggested.policy)?;
    }
    if options.json {
        let SuggestedPolicy { suggestions, left_alone, replayed, .. } = &suggested;
        return Ok(print_json(&json!({
            "observed": observed.count(),
            "suggestions": suggestions,
            "left_alone": left_alone,
            "diff": diff,
            "replay": replayed.to_json(),
            "written": args.write && !diff.is_empty(),
        }))?);
    }
    let effects = compare(&replay(&archive, &current)?, &suggested.replayed);
    Ok(print_stdout(&describe(&suggested, observed.count(), &diff, &effects, args.write))?)
}

/// Applies each tool's suggestions, and replays the history. If a call that a person refused would then run, that
/// tool's suggestions are dropped.
fn apply_what_is_safe(
    mut drafts: Vec<ToolDraft>,
    archive: &ReadOnlyStore,
    options: &GlobalOptions,
) -> Result<SuggestedPolicy> {
    let asking =
        |draft: &ToolDraft| Some(format!("{} still always asks: {}.", draft.tool, draft.why_it_asks.as_ref()?));
    let mut left_alone = Vec::from_iter(drafts.iter().filter_map(asking));
    drafts.retain(|draft| !draft.suggestions.is_empty());
    loop {
        let mut policy = load_policy(&options.config)?;
        drafts.retain(|ToolDraft { tool, suggestions, .. }| {
            match with_suggestions(&policy, &options.config, suggestions) {
                Ok(changed) => {
                    policy = changed;
                    true
                }
                Err(why) => {
                    let changes =
                        Vec::from_iter(suggestions.iter().map(|it| format!("{}: {}", it.key, it.value))).join("; ");
                    left_alone.push(format!("{tool} is unchanged, because {why:#}. The changes would be: {changes}"));
                    false
                }
            }
        });
        let (replayed, count) = (replay(archive, &policy)?, drafts.len());
        drafts.retain(|ToolDraft { tool, .. }| {
            let refused = replayed.let_through_by_tool.get(tool);
            left_alone.extend(
                refused.map(|id| {
                    format!("{tool} is unchanged, because its draft would run {id}, which a person refused.")
                }),
            );
            refused.is_none()
        });
        if drafts.len() == count {
            let suggestions = drafts.into_iter().flat_map(|draft| draft.suggestions).collect();
            return Ok(SuggestedPolicy { policy, suggestions, left_alone, replayed });
        }
    }
}

fn write(current: &Policy, suggested: &Policy) -> Result<()> {
    let mut planned = Vec::new();
    for (before, after) in changed_files(current.source(), suggested.source()) {
        let path = PathBuf::from(&before.name);
        let on_disk = read_if_present(&path)?.with_context(|| format!("cannot find {}", path.display()))?;
        let text = on_disk.trim_start_matches(BYTE_ORDER_MARK);
        ensure!(text == before.text, "{} has changed meanwhile; run this again", path.display());
        let new = on_disk.replacen(text, &after.text, 1);
        planned.push(PlannedFile::new(path, Some(on_disk), Some(new)));
    }
    planned.iter().try_for_each(PlannedFile::apply)
}

/// Tabulates how many of the recorded calls each policy would ask about or deny, for each tool that has such calls.
fn compare(current: &ReplaySummary, draft: &ReplaySummary) -> String {
    let heading = ["TOOL", "CALLS", "ASK NOW", "WITH THE DRAFT", "DENIED NOW", "WITH THE DRAFT"].map(str::to_owned);
    let row = |(tool, drafted): (&String, &BTreeMap<ReplayVerdict, u64>)| {
        let [[asks, would_ask], [denies, would_deny]] = [ReplayVerdict::Asks, ReplayVerdict::Denied].map(|verdict| {
            [current.verdicts.get(tool), Some(drafted)]
                .map(|all| all.and_then(|all| all.get(&verdict)).map_or(0, |it| *it))
        });
        let counts = [drafted.values().sum(), asks, would_ask, denies, would_deny];
        let [calls, asks, would_ask, denies, would_deny] = counts.map(|count| count.to_string());
        let is_stopped = counts.iter().skip(1).any(|count| *count > 0);
        is_stopped.then(|| [tool.clone(), calls, asks, would_ask, denies, would_deny])
    };
    let table = format_table([heading].into_iter().chain(draft.verdicts.iter().filter_map(row)));
    let unjudged = match draft.unjudged_count {
        0 => String::new(),
        count => format!("\nNot judged in full: {count} calls. `trainstop replay` says why."),
    };
    format!("If the policy had been enforced on the recorded calls:\n\n{table}{unjudged}")
}

fn describe(suggested: &SuggestedPolicy, observed: u64, diff: &str, effects: &str, is_written: bool) -> String {
    let mut lines = vec![match (diff.is_empty(), observed) {
        (true, 0) => {
            "There is nothing to suggest. `trainstop observe` collects calls to draft a policy from.".to_owned()
        }
        (true, _) => format!("There is nothing to suggest from {observed} observed calls."),
        (false, 0) => "These changes come from the calls that reviewers judged.".to_owned(),
        (false, _) => format!(
            "These changes come from {observed} observed calls, and from the calls that reviewers judged.\n\
             Nobody approved the observed calls, so read each value before you trust it."
        ),
    }];
    for of_tool in suggested.suggestions.chunk_by(|one, next| one.tool == next.tool) {
        lines.extend(of_tool.first().map(|first| format!("\n{}", first.tool)));
        lines.extend(of_tool.iter().map(|Suggestion { tenant, value, why, .. }| {
            let entry = value.as_array().and_then(|list| list.first()?.as_str());
            let about = String::from_iter(tenant.as_deref().into_iter().chain(entry).map(|it| format!("{it}: ")));
            inline(&format!("  {about}{why}"))
        }));
    }
    lines.extend(suggested.left_alone.first().map(|_| String::new()));
    lines.extend(suggested.left_alone.iter().map(|sentence| inline(sentence)));
    if !diff.is_empty() {
        let next = if is_written {
            "The changes are written. Review them, and then run `trainstop reload` or roll the file out."
        } else {
            "Nothing was changed. `trainstop suggest --write` makes these changes."
        };
        lines.push(format!("\n{}\n{effects}\n\n{next}", diff.replace("\r\n", "\n")));
    } else if observed > 0 {
        lines.push(format!("\n{effects}"));
    }
    lines.join("\n")
}
