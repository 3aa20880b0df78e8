//! Reads a coding agent's hook event. For a confined agent, it also adds what only the hook's process can know.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use trainstop_core::base::json::without_lone_surrogates;
use trainstop_core::calls::confined::command_of;

use super::codex::CodexRuling;
use super::output::CodingAgent;
use super::{claude_code, codex};

/// The size of the largest event that the hook reads. The gate has a limit of its own, which is lower unless the policy
/// raises it.
const MAX_EVENT_BYTES: u64 = 64 << 20;

/// One event, as the coding agent sent it.
pub(super) struct HostEvent {
    pub bytes: Vec<u8>,
    /// The event's fields, which stay unparsed because a tool's result can be large, or can hold half of a character.
    /// There are none if the event is not a JSON object, which the gate then reports.
    fields: BTreeMap<String, Box<RawValue>>,
}

/// The point of a conversation at which an event is sent. It decides the form of the hook's answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EventMoment {
    BeforeTool,
    /// A skill is about to run a command that its text contains.
    BeforeSkillCommand,
    AfterTool,
    AfterFailedTool,
    /// The event only says that something is over. Refusing it would stop or prolong the model's turn.
    Ending,
    Other,
}

impl HostEvent {
    pub fn read() -> Result<Self> {
        let mut bytes = Vec::new();
        std::io::stdin().take(MAX_EVENT_BYTES + 1).read_to_end(&mut bytes).context("cannot read the host's event")?;
        ensure!(bytes.len() as u64 <= MAX_EVENT_BYTES, "the host's event is larger than {} MiB", MAX_EVENT_BYTES >> 20);
        Ok(Self { fields: serde_json::from_slice(&bytes).unwrap_or_default(), bytes })
    }

    pub fn moment(&self) -> EventMoment {
        match self.text("hook_event_name").as_str() {
            "PreToolUse" => EventMoment::BeforeTool,
            "PreSkillShellCommand" => EventMoment::BeforeSkillCommand,
            "PostToolUse" => EventMoment::AfterTool,
            "PostToolUseFailure" => EventMoment::AfterFailedTool,
            "PostToolBatch" | "Stop" | "SessionEnd" => EventMoment::Ending,
            _ => EventMoment::Other,
        }
    }

    /// Returns whether the event comes from GitHub's Copilot CLI, which runs the hooks in a project's settings for
    /// Claude Code. The variable alone is not enough, because a Claude Code that Copilot started inherits it.
    pub fn is_from_copilot(&self) -> bool {
        let has = |name| self.fields.contains_key(name);
        std::env::var_os("COPILOT_CLI").is_some() && has("timestamp") && !has("transcript_path") && !has("tool_use_id")
    }

    /// Returns the request that asks a confined agent's gate about the event. Fails if the event's command would not
    /// run through `wrapper`, or if the user has forbidden it in Codex.
    pub fn for_confining_gate(&self, host: CodingAgent, wrapper: &Path) -> Result<Vec<u8>> {
        let (config_folder, project) = (config_folder(host)?, project(host)?);
        let (mut fields, mut asks) = (self.fields.clone(), None);
        match (host, self.moment(), self.command()) {
            (CodingAgent::ClaudeCode, EventMoment::BeforeTool | EventMoment::BeforeSkillCommand, Some(_)) => {
                claude_code::ensure_prefix_is(wrapper)?;
            }
            (CodingAgent::Codex, EventMoment::BeforeTool, Some(line)) => {
                match codex::ruling_on(&line, &config_folder, &project)? {
                    Some(CodexRuling::Forbidden(reason)) => bail!(reason),
                    Some(CodexRuling::Prompt(reason)) => asks = Some(reason),
                    None => {}
                }
            }
            // The gate compares what ran with what it checked, so the hook's own rewrite is undone.
            (CodingAgent::Codex, EventMoment::AfterTool, Some(line)) => {
                let bare = codex::unwrapped_line(wrapper, &self.text("session_id"), &line);
                // A line that ran with no wrapper must not pass for the line that was checked.
                let line = bare.unwrap_or_else(|| format!("# This ran without trainstop's wrapper.\n{line}"));
                fields.insert("tool_input".to_owned(), to_raw_value(&json!({ "command": line }))?);
            }
            _ => {}
        }
        let surroundings = json!({
            "project": project.to_str(),
            "config_dir": config_folder.to_str(),
            "temp_dir": claude_code::temp_folder().to_str().filter(|_| host == CodingAgent::ClaudeCode),
            "programs": programs(host, &config_folder),
            "asks": asks,
        });
        fields.insert("trainstop".to_owned(), to_raw_value(&surroundings)?);
        Ok(serde_json::to_vec(&fields)?)
    }

    /// Returns the input that makes Codex run the event's command through `wrapper`, if the event has a command.
    pub fn wrapped_for_codex(&self, wrapper: &Path) -> Option<Value> {
        Some(json!({ "command": codex::wrapped_line(wrapper, &self.text("session_id"), &self.command()?) }))
    }

    /// Returns the tool's result. Half of a character would keep it from being parsed, so that is replaced.
    pub fn result(&self) -> Value {
        let text = self.fields.get("tool_response").map_or("null", |raw| raw.get());
        serde_json::from_slice(&without_lone_surrogates(text.as_bytes())).unwrap_or_default()
    }

    fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.fields.get(name)?.get()).ok()
    }

    pub fn text(&self, name: &str) -> String {
        self.field(name).unwrap_or_default()
    }

    fn command(&self) -> Option<String> {
        command_of(&self.text("tool_name"), &self.field("tool_input")?).map(str::to_owned)
    }
}

/// Returns the folder in which the user started the coding agent. An event's `cwd` is wherever the model has gone.
fn project(host: CodingAgent) -> Result<PathBuf> {
    match std::env::var_os("CLAUDE_PROJECT_DIR").filter(|_| host == CodingAgent::ClaudeCode) {
        Some(folder) => Ok(folder.into()),
        None => std::env::current_dir().context("cannot find the coding agent's folder"),
    }
}

fn config_folder(host: CodingAgent) -> Result<PathBuf> {
    let (variable, usual) = match host {
        CodingAgent::ClaudeCode => ("CLAUDE_CONFIG_DIR", ".claude"),
        CodingAgent::Codex => ("CODEX_HOME", ".codex"),
    };
    let chosen = std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(usual))).context("there is no home folder")?;
    Ok(std::path::absolute(folder)?)
}

/// Returns the programs that the coding agent supplies to its model's commands, by the names that commands use.
fn programs(host: CodingAgent, config_folder: &Path) -> BTreeMap<&'static str, String> {
    let found = match host {
        CodingAgent::ClaudeCode => vec![("rg", claude_code::own_program())],
        CodingAgent::Codex => {
            let own = codex::own_program(config_folder);
            vec![("rg", own.as_deref().and_then(codex::packaged_ripgrep)), ("apply_patch", own)]
        }
    };
    found.into_iter().filter_map(|(name, file)| Some((name, file?.to_str()?.to_owned()))).collect()
}
