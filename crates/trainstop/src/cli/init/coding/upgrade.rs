//! Moves a project from a gate of its own, as earlier versions of `init` set it up, to the user's gate.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::hosts::other_than;
use super::service::GateService;
use super::settings::CodingAgentSettings;
use crate::cli::init::changes::{PlannedFile, read_if_present, short_path};
use crate::cli::init::policy_draft::PolicyDraft;
use crate::console::client::{items_at, text_at};
use crate::console::options::DEFAULT_CONFIG;
use crate::console::terminal::inline;
use crate::hook::CodingAgent;
use crate::policy_edit::lines::parse;
use crate::text::truncate_with_ellipsis;

const EARLIER_POLICY: &str = include_str!("earlier_policy.yaml");
const MAX_LISTED_EDITS: usize = 40;

/// A project whose own settings have hooks that ask a gate of its own.
pub struct EarlierSetup {
    /// The change that takes those hooks out.
    pub settings: PlannedFile,
    /// The project's service, if it has one that nothing else needs.
    pub service: Option<GateService>,
    config: PathBuf,
    /// The keys and values of the project's policy, if it can be read.
    written: Option<Value>,
}

impl EarlierSetup {
    pub fn find(host: CodingAgent, folder: &Path) -> Result<Option<Self>> {
        let Some((settings, words)) = without_hooks(host, folder) else { return Ok(None) };
        // The hook's token was kept at STATE/tokens/hook.
        let token_file = words.iter().skip_while(|word| *word != "--token-file").nth(1).map(Path::new);
        let service = token_file.and_then(|file| GateService::of(file.parent()?.parent()?).ok());
        let service = service.filter(GateService::is_installed);
        let config = service.as_ref().and_then(GateService::config).unwrap_or_else(|| folder.join(DEFAULT_CONFIG));
        let written = read_if_present(&config).ok().flatten().and_then(|text| parse(&config, &text));

        let has_servers =
            written.as_ref().is_some_and(|written| written.get("upstreams").is_some_and(Value::is_object));
        let service = service.filter(|_| !has_servers && without_hooks(other_than(host), folder).is_none());
        let is_empty = settings.after == json!({}) && !settings.path.is_symlink();
        let text = if is_empty { None } else { settings.text()? };
        let settings = settings.planned(text).because(["Take out the hooks that ask this project's own gate."]);
        Ok(Some(Self { settings, service, config, written }))
    }

    /// Adds the earlier policy's `never` entries to the user's policy. Returns paragraphs that tell the user what else
    /// of the earlier policy no longer applies.
    pub fn carry_over(&self, draft: &mut PolicyDraft) -> Vec<String> {
        let config = short_path(&self.config);
        let Some(mut written) = self.written.clone() else {
            return vec![format!(
                "Nothing was carried over from this project's policy, because {config} cannot be read."
            )];
        };
        let tools = written.get_mut("tools").and_then(Value::as_object_mut).into_iter().flatten();
        for (tool, entry) in tools {
            let arguments = entry.get_mut("arguments").and_then(Value::as_object_mut).into_iter().flatten();
            for (argument, rules) in arguments {
                let Some(place) = place_of_never(tool, argument) else { continue };
                let never = items_at(rules, "/never").iter().filter_map(Value::as_str);
                for pattern in Vec::from_iter(never.map(|pattern| self.absolute(pattern, rules))) {
                    draft.add_if_valid(|draft| {
                        if draft.add_item(&place, &pattern) {
                            draft.points.push(format!("Keep denying `{pattern}` to {tool}, now in every project."));
                        }
                    });
                }
                rules.as_object_mut().map(|rules| rules.shift_remove("never"));
            }
        }
        let mut edits = Vec::new();
        list_edits("", &parse(&self.config, EARLIER_POLICY).unwrap_or_default(), &written, &mut edits);
        let mut paragraphs = vec![format!(
            "The coding agent no longer uses {config}. Stop that gate if you started it yourself. Until you delete the \
             file, commands such as `trainstop check` and `trainstop audit` use it in its folder."
        )];
        if !edits.is_empty() {
            let more = edits.len().checked_sub(MAX_LISTED_EDITS + 1).map(|more| format!("and {} more", more + 1));
            let lines = edits.iter().take(MAX_LISTED_EDITS).chain(&more);
            let lines = String::from_iter(lines.map(|edit| format!("\n  {}", inline(edit))));
            paragraphs.push(format!("These edits of yours were NOT carried over, and no longer apply:{lines}"));
        }
        paragraphs
    }

    /// Returns a pattern that means the same in the user's policy as it did in the project's.
    fn absolute(&self, pattern: &str, rules: &Value) -> String {
        if text_at(rules, "/kind") != "path" || pattern.starts_with(['/', '~']) || pattern.starts_with("**") {
            return pattern.to_owned();
        }
        let base = PathBuf::from_iter(self.config.with_file_name(text_at(rules, "/base")).components());
        format!("{}/{}", glob::Pattern::escape(&base.to_string_lossy()), pattern.trim_start_matches("./"))
    }
}

/// Returns the project's settings without the hooks of its own gate, and the words of one such hook.
fn without_hooks(host: CodingAgent, folder: &Path) -> Option<(CodingAgentSettings, Vec<String>)> {
    let name = if host == CodingAgent::ClaudeCode { ".claude/settings.local.json" } else { ".codex/hooks.json" };
    let mut settings = CodingAgentSettings::read(folder.join(name)).ok()?;
    let is_earlier = |words: &[String]| {
        words.starts_with(&["hook".into(), host.name().into()]) && !words.iter().any(|word| word == "--wrapper")
    };
    let words = settings.remove_hooks(&json!({}), is_earlier).into_iter().next()?;
    Some((settings, words))
}

/// Returns the keys of the list in the user's policy that takes the `never` entries of this argument.
fn place_of_never(tool: &str, argument: &str) -> Option<[&'static str; 5]> {
    let (tool, argument) = match (tool, argument) {
        ("Bash" | "Monitor", "command") => ("Bash", "command"),
        ("Edit" | "Write" | "MultiEdit", "file_path")
        | ("NotebookEdit", "notebook_path")
        | ("apply_patch", "paths") => ("Edit", "file_path"),
        ("Read", "file_path") => ("Read", "file_path"),
        ("WebFetch", "url") => ("WebFetch", "url"),
        _ => return None,
    };
    Some(["tools", tool, "arguments", argument, "never"])
}

/// Describes each place at which `edited` differs from what `init` wrote.
fn list_edits(keys: &str, original: &Value, edited: &Value, edits: &mut Vec<String>) {
    let short = |value: &Value| truncate_with_ellipsis(&value.to_string(), 120);
    match (original, edited) {
        _ if original == edited || keys.ends_with(".base") || keys == "tools.Bash.arguments.command.never" => {}
        (Value::Object(original), Value::Object(edited)) => {
            for key in edited.keys().chain(original.keys().filter(|key| !edited.contains_key(*key))) {
                let [original, edited] = [original, edited].map(|it| it.get(key).unwrap_or(&Value::Null));
                list_edits(format!("{keys}.{key}").trim_start_matches('.'), original, edited, edits);
            }
        }
        (Value::Array(original), Value::Array(edited)) => {
            // `init` itself added the paths of the gate's own files.
            let is_of_gate =
                |item: &Value| item.as_str().is_some_and(|it| it.starts_with('!') && it.contains("trainstop"));
            let added = edited.iter().filter(|item| !original.contains(item) && !is_of_gate(item));
            edits.extend(added.map(|item| format!("{keys}: you added {}", short(item))));
            let removed = original.iter().filter(|item| !edited.contains(item));
            edits.extend(removed.map(|item| format!("{keys}: you removed {}", short(item))));
        }
        (_, Value::Null) => edits.push(format!("{keys}: you removed it")),
        // The value of a section that the user added may hold a secret, so only a plain setting's is shown.
        (_, Value::Object(_) | Value::Array(_)) => edits.push(format!("{keys}: you added it")),
        (_, value) => edits.push(format!("{keys}: you set it to {}", short(value))),
    }
}
