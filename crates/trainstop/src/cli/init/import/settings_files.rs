//! Reads the files in which an MCP client records its disabled servers and tools.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::client_file::{ClientFile, projects_in, read_settings, real_path};

/// The names of the settings folders of Gemini CLI and of its fork, Qwen Code.
const GEMINI_FOLDERS: [&str; 2] = [".gemini", ".qwen"];

/// Some of a client's settings, and the file that they are in.
pub struct ClientSettings {
    pub path: PathBuf,
    pub content: Value,
}

impl ClientSettings {
    /// Returns all the settings that can disable the servers of `config` or their tools. These are the config itself
    /// and the other files of the same client, which is recognized by the config's path. It is an error if one of those
    /// files exists and cannot be read, because the file might disable something.
    pub fn around(config: &ClientFile) -> Result<Vec<Self>> {
        let (project, home) = (&config.project, std::env::home_dir());
        let folder = config.path.parent().unwrap_or(project);
        let is_projects = config.path.ends_with(".mcp.json");

        let mut others = Vec::new();
        if is_projects || config.path.ends_with(".claude.json") {
            others.extend([".claude/settings.json", ".claude/settings.local.json"].map(|name| project.join(name)));
            others.extend(home.iter().flat_map(|home| [home.join(".claude/settings.json"), home.join(".claude.json")]));
        }
        if let Some(name) = GEMINI_FOLDERS.iter().find(|name| folder.ends_with(name)) {
            let folders = [folder.to_owned(), project.join(name)].into_iter().chain(home.map(|home| home.join(name)));
            others.extend(folders.flat_map(|it| [it.join("settings.json"), it.join("mcp-server-enablement.json")]));
        }

        let mut files = vec![Self { path: config.path.clone(), content: config.content.clone() }];
        for path in others.into_iter().filter(|path| path.exists()) {
            let content = read_settings(&path).context("cannot tell which servers and tools are switched off")?;
            let is_enablement = path.ends_with("mcp-server-enablement.json");
            files.push(Self { content: if is_enablement { as_server_list(&content) } else { content }, path });
        }
        let of_projects = Vec::from_iter(files.iter().flat_map(|file| file.project_settings(project, is_projects)));
        files.extend(of_projects);
        Ok(files)
    }

    /// Returns the settings that Claude Code keeps for `project` under the key `projects`. If the user's global config
    /// is imported outside any known project, the settings of every project are returned, because the gate's single
    /// entry will replace the user's servers in all projects.
    fn project_settings(&self, project: &Path, is_projects_config: bool) -> Vec<Self> {
        let projects = Vec::from_iter(projects_in(&self.content));
        let is_own = |(folder, _): &(&String, _)| real_path(Path::new(folder)) == real_path(project);
        let own = Vec::from_iter(projects.iter().copied().filter(is_own));
        let counted = if own.is_empty() && !is_projects_config { projects } else { own };
        let setting = |(_, content): (_, &Value)| Self { path: self.path.clone(), content: content.clone() };
        counted.into_iter().map(setting).collect()
    }
}

/// Converts Gemini's enablement file, which maps each server's name to `{enabled}`, into a `disabledServers` list like
/// those in other settings files.
fn as_server_list(enablement: &Value) -> Value {
    let states = enablement.as_object().into_iter().flatten();
    let off = states.filter(|(_, state)| state.get("enabled") == Some(&json!(false))).map(|(name, _)| name);
    json!({ "disabledServers": Vec::from_iter(off) })
}
