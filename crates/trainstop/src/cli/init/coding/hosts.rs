//! Puts the hooks and the wrapper into the user's own settings of Claude Code or Codex, and takes them out again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::settings::{CodingAgentSettings, added_verb, trainstop_words};
use super::utf8;
use crate::cli::init::changes::{PlannedFile, read_if_present, short_path};
use crate::console::client::text_at;
use crate::console::sockets::GateSockets;
use crate::console::user_gate::UserGate;
use crate::hook::{AGENT_TIMEOUT_SECONDS, CodingAgent};

const PREFIX: &str = "/env/CLAUDE_CODE_SHELL_PREFIX";
const ALL_SOCKETS: &str = "/sandbox/network/allowAllUnixSockets";
const LISTED_SOCKETS: &str = "/sandbox/network/allowUnixSockets";
const STATUS_LINE: &str = "/statusLine";
const REFRESH: &str = "/statusLine/refreshInterval";
const REFRESH_SECONDS: u64 = 2;

/// The events at which a hook that fails must stop the call.
const DECIDING_EVENTS: [&str; 2] = ["PreToolUse", "PreSkillShellCommand"];
const SHARED_EVENTS: [&str; 5] = ["SessionStart", "SessionEnd", "UserPromptSubmit", "PreToolUse", "PostToolUse"];
const CLAUDE_CODE_EVENTS: [&str; 3] = ["PreSkillShellCommand", "PostToolUseFailure", "PostToolBatch"];

/// One coding agent's settings, and the files that `init` adds for it.
pub struct HostInstallation<'a> {
    host: CodingAgent,
    gate: &'a UserGate,
    settings: CodingAgentSettings,
    /// The settings as they would be if `init` had never changed them.
    own_settings: CodingAgentSettings,
}

impl<'a> HostInstallation<'a> {
    pub fn read(host: CodingAgent, gate: &'a UserGate) -> Result<Self> {
        let name = if host == CodingAgent::ClaudeCode { "settings.json" } else { "hooks.json" };
        let settings = CodingAgentSettings::read(folder_of(host)?.join(name))?;
        let saved = read_if_present(&saved_settings_file(host, gate))?;
        let saved: Option<Option<String>> = saved.and_then(|saved| serde_json::from_str(&saved).ok());
        let original = saved.and_then(|text| CodingAgentSettings::parse(settings.path.clone(), text).ok());
        let own_settings = without_additions(host, gate, settings.clone(), original);
        Ok(Self { host, gate, settings, own_settings })
    }

    /// Returns the script through which the coding agent runs its commands.
    pub fn wrapper(&self) -> Result<PlannedFile> {
        let (program, path) = (std::env::current_exe()?, wrapper_of(self.host, self.gate));
        ensure!(!utf8(&path)?.contains(" -"), "Claude Code cannot run {}, because of the ` -`", path.display());
        let words = [utf8(&program)?].into_iter().chain(self.gate.flags()?).chain(["confine", self.host.name(), "--"]);
        let script = format!("#!/bin/sh\nexec {} \"$@\"\n", shlex::try_join(words)?);
        Ok(PlannedFile::replacing(path, Some(script))?.executable().because(["It hands each command to the gate."]))
    }

    /// Returns the other changes that install the hooks, in the order in which to make them.
    pub fn install(&self, has_sandbox: bool) -> Result<Vec<PlannedFile>> {
        let (mut settings, wrapper) = (self.settings.clone(), wrapper_of(self.host, self.gate));
        let saved = json!(self.own_text()?).to_string();
        let saved = PlannedFile::replacing(saved_settings_file(self.host, self.gate), Some(saved))?;
        let mut files = vec![saved.because(["It keeps a copy of your own settings, for --remove."])];
        let mut points = vec!["Add hooks that ask the gate before each tool call, in every project.".to_owned()];
        match self.host {
            CodingAgent::ClaudeCode => {
                self.add_claude_code_hooks(&mut settings, &wrapper)?;
                points.push(self.set_prefix(&mut settings, &wrapper)?);
                points.push(self.set_status_line(&mut settings)?);
                points.extend(self.open_sockets(&mut settings, has_sandbox)?);
            }
            CodingAgent::Codex => {
                self.add_codex_hooks(&mut settings, &wrapper)?;
                let rule = format!("prefix_rule(pattern=[{}], decision=\"allow\")\n", json!(utf8(&wrapper)?));
                let rules = PlannedFile::replacing(codex_rules_file()?, Some(rule))?;
                files.push(rules.because(["It lets Codex run the script that hands commands to the gate."]));
            }
        }
        files.push(settings.planned(settings.text()?).because(points));
        Ok(files)
    }

    /// Returns the changes that take out what `init` added, in the order in which to make them.
    pub fn remove(&self) -> Result<Vec<PlannedFile>> {
        let point = "Take out what `trainstop init` added, and put back what it replaced.";
        let mut files = vec![self.settings.planned(self.own_text()?).because([point])];
        let rules = (self.host == CodingAgent::Codex).then(codex_rules_file).transpose()?;
        for path in rules.into_iter().chain([wrapper_of, saved_settings_file].map(|of| of(self.host, self.gate))) {
            files.push(PlannedFile::replacing(path, None)?);
        }
        Ok(files)
    }

    /// Returns the settings file that turns off all of Claude Code's hooks in `project`, if there is one. A project's
    /// local settings take precedence over its shared ones, which take precedence over the user's.
    pub fn hooks_disabled_by(&self, project: &Path) -> Option<PathBuf> {
        let in_project = [".claude/settings.local.json", ".claude/settings.json"].map(|name| project.join(name));
        let files = in_project.into_iter().filter_map(|path| CodingAgentSettings::read(path).ok());
        let mut files = files.chain([self.settings.clone()]).filter(|_| self.host == CodingAgent::ClaudeCode);
        files.find_map(|file| Some(file.before.get("disableAllHooks")?.as_bool()?.then_some(file.path)))?
    }

    /// Returns the text of the user's own settings. If nothing else has changed, that is the very text that they had.
    fn own_text(&self) -> Result<Option<String>> {
        let own = &self.own_settings;
        if own.after == own.before { Ok(own.original_text.clone()) } else { own.text() }
    }

    fn hook_args<'b>(&'b self, wrapper: &'b Path) -> Result<Vec<&'b str>> {
        Ok([["hook", self.host.name(), "--wrapper", utf8(wrapper)?], self.gate.flags()?].concat())
    }

    /// A hook that has `args` is run with no shell, and so is not sent through the wrapper.
    fn add_claude_code_hooks(&self, settings: &mut CodingAgentSettings, wrapper: &Path) -> Result<()> {
        let program = std::env::current_exe()?;
        let (program, args) = (utf8(&program)?, self.hook_args(wrapper)?);
        for event in SHARED_EVENTS.into_iter().chain(CLAUDE_CODE_EVENTS) {
            let mut hook = json!({ "type": "command", "command": program, "args": args });
            if event != "SessionEnd" {
                trainstop_mcp::wire::insert(&mut hook, "timeout", AGENT_TIMEOUT_SECONDS.into());
            }
            if DECIDING_EVENTS.contains(&event) {
                trainstop_mcp::wire::insert(&mut hook, "onFailure", "block".into());
            }
            // This event only lets paused sandboxes go on, so the model need not wait for it.
            if event == "PostToolBatch" {
                trainstop_mcp::wire::insert(&mut hook, "async", true.into());
            }
            settings.set_hook(event, hook)?;
        }
        let args = [&["notice", "terminal"][..], &self.gate.flags()?].concat();
        for event in ["SessionStart", "FileChanged"] {
            settings.set_hook(event, json!({ "type": "command", "command": program, "args": args }))?;
        }
        Ok(())
    }

    fn add_codex_hooks(&self, settings: &mut CodingAgentSettings, wrapper: &Path) -> Result<()> {
        let program = std::env::current_exe()?;
        let command = shlex::try_join([utf8(&program)?].into_iter().chain(self.hook_args(wrapper)?))?;
        for event in SHARED_EVENTS.into_iter().chain(["Stop"]) {
            // Exit code 2 refuses the call, even if the `trainstop` program is missing or is killed.
            let ending = if DECIDING_EVENTS.contains(&event) { " || exit 2" } else { "" };
            let mut hook = json!({ "type": "command", "command": format!("{command}{ending}") });
            if event != "SessionEnd" {
                trainstop_mcp::wire::insert(&mut hook, "timeout", AGENT_TIMEOUT_SECONDS.into());
            }
            settings.set_hook(event, hook)?;
        }
        Ok(())
    }

    fn set_prefix(&self, settings: &mut CodingAgentSettings, wrapper: &Path) -> Result<String> {
        settings.set(PREFIX, utf8(wrapper)?.into())?;
        let replaced = match text_at(&self.own_settings.after, PREFIX) {
            "" => String::new(),
            own => format!(" That REPLACES your CLAUDE_CODE_SHELL_PREFIX, {own}, until you run this with --remove."),
        };
        Ok(format!("Run commands through {}.{replaced}", short_path(wrapper)))
    }

    fn set_status_line(&self, settings: &mut CodingAgentSettings) -> Result<String> {
        let (program, own) = (std::env::current_exe()?, &self.own_settings.after);
        let own_command = Some(text_at(own, "/statusLine/command")).filter(|command| !command.is_empty());
        let words = [utf8(&program)?, "notice", "status-line"].into_iter().chain(self.gate.flags()?);
        let words = words.chain(own_command.into_iter().flat_map(|command| ["--", command]));
        settings.set("/statusLine/type", "command".into())?;
        settings.set("/statusLine/command", shlex::try_join(words)?.into())?;
        if own.pointer(REFRESH).and_then(Value::as_f64).is_none_or(|seconds| seconds > REFRESH_SECONDS as f64) {
            settings.set(REFRESH, REFRESH_SECONDS.into())?;
        }
        let chained = own_command.map(|_| format!(" Your own line stays, and is run every {REFRESH_SECONDS} seconds."));
        Ok(format!("Show a waiting question's link in the status line.{}", chained.unwrap_or_default()))
    }

    /// Lets the wrapper reach the gate if Claude Code's own sandbox is turned on. On Linux that sandbox can only allow
    /// every socket, which loses nothing where the wrapper is all that runs in it.
    fn open_sockets(&self, settings: &mut CodingAgentSettings, has_sandbox: bool) -> Result<Option<String>> {
        if has_sandbox {
            settings.set(ALL_SOCKETS, true.into())?;
        } else if cfg!(target_os = "macos") {
            let own = self.own_settings.after.pointer(LISTED_SOCKETS).and_then(Value::as_array);
            let ours = gate_sockets(self.gate).into_iter().map(|path| json!(path.to_string_lossy()));
            settings.set(LISTED_SOCKETS, own.into_iter().flatten().cloned().chain(ours).collect())?;
        } else {
            if settings.after.pointer(ALL_SOCKETS).is_some() {
                settings.restore(ALL_SOCKETS, &self.own_settings.after);
            }
            return Ok(None);
        }
        Ok(Some("Let Claude Code's own sandbox, if you turn it on, use Unix sockets, to reach the gate.".to_owned()))
    }
}

/// Returns whether `init` has set up this coding agent for the gate.
pub fn is_installed(host: CodingAgent, gate: &UserGate) -> bool {
    wrapper_of(host, gate).exists()
}

pub fn other_than(host: CodingAgent) -> CodingAgent {
    if host == CodingAgent::Codex { CodingAgent::ClaudeCode } else { CodingAgent::Codex }
}

/// Takes `init`'s additions out of the settings. `original` holds the settings as they were before it made them.
fn without_additions(
    host: CodingAgent,
    gate: &UserGate,
    mut settings: CodingAgentSettings,
    original: Option<CodingAgentSettings>,
) -> CodingAgentSettings {
    let was = original.as_ref().map_or(json!({}), |original| original.before.clone());
    settings.remove_hooks(&was, |words| added_verb(words).is_some());
    let prefix = Path::new(text_at(&settings.after, PREFIX));
    if prefix.file_name() == wrapper_of(host, gate).file_name() {
        settings.restore(PREFIX, &was);
    }
    let words = settings.after.pointer(STATUS_LINE).map(trainstop_words).unwrap_or_default();
    if words.first().is_some_and(|verb| verb == "notice") {
        if settings.after.pointer(REFRESH) == Some(&REFRESH_SECONDS.into()) {
            settings.restore(REFRESH, &was);
        }
        if was.pointer(STATUS_LINE).is_some() {
            settings.restore("/statusLine/type", &was);
        }
        match words.as_slice() {
            [.., dashes, own] if dashes == "--" => drop(settings.set("/statusLine/command", own.as_str().into())),
            _ => settings.restore(STATUS_LINE, &json!({})),
        }
    }
    let Some(original) = original else { return settings };
    if settings.after.pointer(ALL_SOCKETS) == Some(&true.into()) {
        settings.restore(ALL_SOCKETS, &was);
    }
    if let Some(listed) = settings.after.pointer_mut(LISTED_SOCKETS).and_then(Value::as_array_mut) {
        let ours = gate_sockets(gate);
        listed.retain(|socket| !ours.iter().any(|own| socket.as_str() == own.to_str()));
        if listed.is_empty() && was.pointer(LISTED_SOCKETS).is_none() {
            settings.restore(LISTED_SOCKETS, &was);
        }
    }
    if settings.after == was { original } else { settings }
}

fn gate_sockets(gate: &UserGate) -> Vec<PathBuf> {
    GateSockets::of(&gate.state).map(|sockets| vec![sockets.http, sockets.commands]).unwrap_or_default()
}

/// Returns the folder of the user's own settings of the coding agent.
fn folder_of(host: CodingAgent) -> Result<PathBuf> {
    let (variable, name) = match host {
        CodingAgent::ClaudeCode => ("CLAUDE_CONFIG_DIR", ".claude"),
        CodingAgent::Codex => ("CODEX_HOME", ".codex"),
    };
    match std::env::var_os(variable).filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => Ok(std::env::home_dir().context("there is no home folder")?.join(name)),
    }
}

fn codex_rules_file() -> Result<PathBuf> {
    Ok(folder_of(CodingAgent::Codex)?.join("rules/trainstop.rules"))
}

fn wrapper_of(host: CodingAgent, gate: &UserGate) -> PathBuf {
    gate.config.with_file_name(format!("{}-shell", host.name()))
}

/// Returns the file that holds the text of the user's own settings as a JSON string, or `null` if they had no file.
fn saved_settings_file(host: CodingAgent, gate: &UserGate) -> PathBuf {
    gate.state.join(format!("{}-settings.json", host.name()))
}
