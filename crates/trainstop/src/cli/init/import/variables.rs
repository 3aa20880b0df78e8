//! Replaces the variables in a client's config, such as `${workspaceFolder}` and `${env:TOKEN}`, as that client would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::client_file::ClientFile;
use super::clients::ClientApp;
use super::secret_shapes::is_secret;
use crate::console::client::{items_at, text_at};

/// The start of the name of the variable that answers one of VS Code's `${input:ID}` prompts.
const INPUT_PREFIX: &str = "TRAINSTOP_INPUT_";

/// What a client's variables stand for.
pub struct ClientVariables {
    app: ClientApp,
    pub project: PathBuf,
    config_folder: PathBuf,
    /// VS Code's definitions of the values for which it prompts.
    inputs: Vec<Value>,
}

/// A text whose variables have been replaced.
#[derive(Default)]
pub struct ExpandedText {
    pub text: String,
    /// The environment variable whose value is the whole text, if there is one.
    pub variable: Option<String>,
    /// True if a variable put a secret into the text.
    pub has_secret: bool,
}

impl ClientVariables {
    pub fn of(config: &ClientFile) -> Self {
        let inputs = ["/inputs", "/mcp/inputs", "/settings/mcp/inputs"].map(|list| items_at(&config.content, list));
        let config_folder = config.path.parent().unwrap_or(&config.project).to_owned();
        Self { app: config.app, project: config.project.clone(), config_folder, inputs: inputs.concat() }
    }

    /// Returns the variables for a server that is named on the command line, and that starts in `folder`. Its command
    /// is taken as it is, since the user's shell has already replaced what was meant to be replaced.
    pub fn for_command_line(folder: PathBuf) -> Self {
        Self { app: ClientApp::ClaudeDesktop, project: folder.clone(), config_folder: folder, inputs: Vec::new() }
    }

    /// Expands the value of an environment variable or a header. A value of the form `$NAME` counts only in capitals,
    /// because a password may also start with a dollar sign.
    pub fn setting(&self, text: &str) -> Result<ExpandedText> {
        match text.strip_prefix('$').filter(|name| is_shell_name(name) && !name.contains(char::is_lowercase)) {
            Some(name) => self.value_of(name),
            None => self.expand(text, &BTreeMap::new()),
        }
    }

    /// Expands a word of a command. A variable that only `own_env` defines is left for the server to replace, as
    /// `mcp-remote` and shells do.
    pub fn word(&self, word: &str, own_env: &BTreeMap<String, String>) -> Result<ExpandedText> {
        if self.app.expands_commands() { self.expand(word, own_env) } else { Ok(ExpandedText::plain(word)) }
    }

    /// Expands a path, which may start with `~` or be relative to the project.
    pub fn path(&self, text: &str) -> Result<PathBuf> {
        Ok(self.project.join(with_home(&self.setting(text)?.text)).components().collect())
    }

    fn expand(&self, text: &str, own_env: &BTreeMap<String, String>) -> Result<ExpandedText> {
        let (mut whole, mut rest) = (ExpandedText::default(), text);
        while let Some(next) = rest.chars().next() {
            let is_servers = |name: &str| own_env.contains_key(name) && std::env::var_os(name).is_none();
            let Some((name, after)) = self.reference_at(rest).filter(|(name, _)| !is_servers(name)) else {
                whole.text.push(next);
                rest = rest.split_at(next.len_utf8()).1;
                continue;
            };
            let value = self.value_of(name)?;
            if rest.len() == text.len() && after.is_empty() {
                return Ok(value);
            }
            whole.text.push_str(&value.text);
            whole.has_secret |= value.has_secret;
            rest = after;
        }
        Ok(whole)
    }

    /// If `text` starts with a reference to a variable, returns what the reference names, and the text after it.
    fn reference_at<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        if let Some(inside) = text.strip_prefix("${") {
            // A default may itself hold a reference, so the closing brace is the one that matches.
            let mut depth = 1;
            let (end, _) = inside.char_indices().find(|(_, next)| {
                depth += i32::from(*next == '{') - i32::from(*next == '}');
                depth == 0
            })?;
            return Some((inside.get(..end)?, inside.get(end + 1..)?));
        }
        match self.app {
            ClientApp::OpenCode if text.starts_with("{env:") || text.starts_with("{file:") => {
                text.strip_prefix('{')?.split_once('}')
            }
            ClientApp::Gemini => {
                let rest = text.strip_prefix('$')?;
                let end = rest.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(rest.len());
                Some(rest.split_at(end)).filter(|(name, _)| is_shell_name(name) && std::env::var_os(name).is_some())
            }
            _ => None,
        }
    }

    fn value_of(&self, reference: &str) -> Result<ExpandedText> {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, it)| (name, Some(it)));
        if let Some(path) = self.folder_named(name) {
            return Ok(ExpandedText::plain(&path.to_string_lossy()));
        }
        if let Some(id) = name.strip_prefix("input:") {
            return self.input(id);
        }
        if let Some(path) = name.strip_prefix("file:") {
            let text = trainstop_engine::read_file(&self.config_folder.join(with_home(path)))?.text;
            return Ok(ExpandedText { text: text.trim().to_owned(), variable: None, has_secret: true });
        }
        let variable = name.strip_prefix("env:").unwrap_or(name);
        ensure!(is_shell_name(variable), "it uses ${{{name}}}, which only its client knows; write the value out");
        match (std::env::var(variable).ok().filter(|text| default.is_none() || !text.is_empty()), default) {
            (Some(text), _) => {
                Ok(ExpandedText { has_secret: is_secret(variable, &text), text, variable: Some(variable.to_owned()) })
            }
            (None, Some(default)) => {
                ensure!(default.matches("${").count() < 8, "its default for {variable} is nested too deeply");
                let default = self.expand(default, &BTreeMap::new())?;
                Ok(ExpandedText { has_secret: default.has_secret || is_secret(variable, &default.text), ..default })
            }
            (None, None) => bail!("it needs the variable {variable}, which is not set here"),
        }
    }

    /// Returns the value of one of the variables that clients define themselves.
    fn folder_named(&self, name: &str) -> Option<PathBuf> {
        match name {
            "workspaceFolder" | "workspaceRoot" | "workspacePath" | "cwd" | "CLAUDE_PROJECT_DIR" => {
                Some(self.project.clone())
            }
            "workspaceFolderBasename" => self.project.file_name().map(PathBuf::from),
            "userHome" => std::env::home_dir(),
            "pathSeparator" | "/" => Some("/".into()),
            "extensionPath" => Some(self.config_folder.clone()),
            "CLAUDE_PLUGIN_ROOT" => {
                self.config_folder.ancestors().take(2).find(|it| it.join(".claude-plugin").is_dir()).map(Path::to_owned)
            }
            _ => None,
        }
    }

    /// Returns the answer to one of VS Code's prompts. VS Code keeps the user's answers where no other program can read
    /// them, so the answer comes from a variable, or is the prompt's default.
    fn input(&self, id: &str) -> Result<ExpandedText> {
        let input = self.inputs.iter().find(|input| text_at(input, "/id") == id).unwrap_or(&Value::Null);
        let variable = format!("{INPUT_PREFIX}{}", variable_name(id));
        let default = Some(text_at(input, "/default")).filter(|text| !text.is_empty() && !text.contains("${input:"));
        let text = match std::env::var(&variable) {
            Ok(text) => text,
            Err(_) => {
                let advice = || format!("its client prompts for `{id}`; give the answer in the variable {variable}");
                self.expand(default.with_context(advice)?, &BTreeMap::new())?.text
            }
        };
        let has_secret = input.get("password").is_some_and(|flag| *flag == true) || is_secret(id, &text);
        Ok(ExpandedText { text, variable: None, has_secret })
    }
}

impl ExpandedText {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }
}

pub fn is_shell_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
}

/// Converts `name` to capitals, digits and `_`, for use in the name of an environment variable.
pub fn variable_name(name: &str) -> String {
    name.chars().map(|next| if next.is_ascii_alphanumeric() { next.to_ascii_uppercase() } else { '_' }).collect()
}

/// Replaces a leading `~` with the home folder.
pub fn with_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
