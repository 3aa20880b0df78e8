//! Writes new upstreams and tools into the user's policy, provided that it stays valid and its other tools stay as they
//! are, and then says how to put it in force.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::Tool;
use trainstop_engine::pins::{self, OfferedTools};
use trainstop_engine::tokens::token_file;

use crate::cli::check::table_of_tools;
use crate::cli::init::client_entry::variable_of;
use crate::cli::init::discovery::without_place;
use crate::cli::init::import::matches_pattern;
use crate::cli::init::policy_draft::PolicyDraft;
use crate::cli::init::policy_text::PERSON;
use crate::console::client::items_at;
use crate::console::options::{DEFAULT_URL, GlobalOptions};
use crate::console::terminal::{inline, print_diagnostic, print_stderr, print_stdout};
use crate::console::user_gate::UserGate;
use crate::policy_edit::flow::yaml_flow;

/// The entries that `add` is about to write. Each section's lines are indented by two spaces.
#[derive(Default)]
pub struct PolicyAddition {
    pub credentials: String,
    pub upstreams: String,
    pub tools: String,
    /// The definitions with which the new tools are pinned.
    pub offers: OfferedTools,
}

impl PolicyAddition {
    pub fn add_upstream(&mut self, name: &str, lines: &str, credential: Option<&Value>) {
        self.upstreams.push_str(lines);
        self.credentials.extend(credential.map(|credential| format!("  {}\n", yaml_pair(name, credential))));
    }

    pub fn write(self, mut draft: PolicyDraft, options: &GlobalOptions) -> Result<()> {
        let config = options.config.display();
        let sections = [
            ("defaults", self.default_upstream(&draft)),
            ("credentials", self.credentials),
            ("upstreams", self.upstreams),
            ("tools", self.tools),
        ];
        let sections = Vec::from_iter(sections.iter().filter(|(_, lines)| !lines.is_empty()));
        if let Some((section, _)) = sections.iter().find(|(section, lines)| !draft.add_lines(section, lines)) {
            print_stdout(&String::from_iter(sections.iter().map(|(section, lines)| format!("{section}:\n{lines}"))))?;
            bail!("{config} has its `{section}` in a form that trainstop cannot edit; add the lines above yourself");
        }
        let unchanged = || format!("{config} was not changed, because it would not be valid");
        let (before, after) = (&draft.policy, draft.compile().map_err(without_place).with_context(unchanged)?);
        for tool in before.tools() {
            let is_same = after.tool(&tool.name).is_some_and(|now| now.upstream == tool.upstream);
            ensure!(is_same, "{config} was not changed, because {} would move to another upstream", tool.name);
        }
        let pinned = pins::add_missing(&after, &options.config, &self.offers);
        let after = pinned.map_err(without_place).with_context(unchanged)?.unwrap_or(after);
        draft.planned().apply()?;

        let is_new = |name: &str| before.tool(name).is_none();
        let added = Vec::from_iter(after.tools().into_iter().filter(|tool| is_new(&tool.name)).map(|tool| &**tool));
        print_stdout(&format!("Added to {config}:\n\n{}\n", table_of_tools(&after, &added)))?;
        for warning in
            after.warnings().iter().filter(|it| before.warnings().iter().all(|old| old.message != it.message))
        {
            print_diagnostic("warning", warning);
        }
        warn_if_unusable(&added, &draft.written);
        if pins::changes(&after, &self.offers).iter().any(|change| is_new(&change.tool) && change.pinned.is_some()) {
            print_stderr("warning: trainstop.lock has other definitions for some of these tools; run `trainstop pin`");
        }
        print_next_step(before, &after, options)
    }

    /// Returns the line that keeps the tools with no `upstream` key where they are. They belong to a policy's only
    /// upstream, but only for as long as there is no second one.
    fn default_upstream(&self, draft: &PolicyDraft) -> String {
        let has_default = draft.written.pointer("/defaults/upstream").is_some_and(|name| !name.is_null());
        match *Vec::from_iter(draft.policy.upstreams().keys()) {
            [only] if !has_default && !self.upstreams.is_empty() => {
                format!("  {}  # This runs each tool that names no upstream.\n", yaml_pair("upstream", &json!(only)))
            }
            _ => String::new(),
        }
    }
}

/// Formats `key: value` as one line of YAML.
pub fn yaml_pair(key: &str, value: &Value) -> String {
    let map = yaml_flow(&json!({ key: value }));
    map.strip_prefix("{ ").and_then(|inside| inside.strip_suffix(" }")).unwrap_or(&map).to_owned()
}

fn warn_if_unusable(added: &[&Tool], written: &Value) {
    let agents = written.get("agents").and_then(Value::as_object).into_iter().flat_map(|agents| agents.values());
    let patterns = Vec::from_iter(agents.flat_map(|agent| items_at(agent, "/tools")).filter_map(Value::as_str));
    let unusable = added.iter().filter(|tool| !patterns.iter().any(|pattern| matches_pattern(pattern, &tool.name)));
    let names = Vec::from_iter(unusable.map(|tool| tool.name.as_str())).join(", ");
    if !names.is_empty() {
        print_stderr(&format!("note: no agent may use these until you list them under its `tools`: {names}"));
    }
}

fn print_next_step(before: &Policy, after: &Policy, options: &GlobalOptions) -> Result<()> {
    let mut words = [vec!["trainstop".to_owned(), "reload".to_owned()], options.config_and_state_flags()].concat();
    let (state, mut advice) =
        (options.state()?, "Look the new entries over. A `read` runs with nobody asked.\n".to_owned());
    if UserGate::at(&options.config, state.clone()).is_none() {
        if options.url.as_str() != DEFAULT_URL {
            words.extend(["--url".to_owned(), options.url.to_string()]);
        }
        let token = Some(token_file(&state, PERSON)).filter(|file| file.exists());
        words.extend(token.into_iter().flat_map(|file| ["--token-file".to_owned(), file.display().to_string()]));
    }
    let needed = after.secrets().filter(|secret| !before.secrets().any(|old| old == *secret));
    let variables = Vec::from_iter(needed.filter_map(variable_of)).join(", ");
    if !variables.is_empty() {
        advice += &format!(
            "The gate needs {} in its environment, so restart it if it lacks that.\nIf your MCP client starts the gate, the client's entry must pass that on.\n",
            inline(&variables)
        );
    }
    let reload = shlex::try_join(words.iter().map(String::as_str))?;
    Ok(print_stdout(&format!("{advice}If the gate is running, this puts the policy in force:\n\n  {reload}\n"))?)
}
