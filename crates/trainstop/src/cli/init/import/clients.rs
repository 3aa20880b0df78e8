//! The MCP clients whose configs can be imported: where each keeps its file, and how to tell their files apart.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::Value;

use crate::console::client::text_at;

/// The folders in which clients keep their settings, inside a project or the home folder.
const SETTINGS_FOLDERS: &[&str] =
    &[".amazonq", ".claude", ".codex", ".cursor", ".gemini", ".kiro", ".opencode", ".qwen", ".roo", ".vscode", ".zed"];

/// A program that uses MCP servers.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ClientApp {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    #[value(name = "opencode")]
    OpenCode,
    #[value(name = "vscode")]
    VsCode,
    Zed,
    /// Any other client. Most of them use Claude Desktop's format.
    #[value(skip)]
    Other,
}

impl ClientApp {
    /// Returns the names that `--from` takes.
    pub fn names() -> Vec<String> {
        Self::value_variants().iter().filter_map(|app| Some(app.to_possible_value()?.get_name().to_owned())).collect()
    }

    /// Works out whose config this is, by its keys if they are distinctive, and otherwise by its path.
    pub fn of(path: &Path, content: &Value) -> Self {
        let has = |pointer| content.pointer(pointer).is_some_and(Value::is_object);
        let is_in = |folder| path.parent().is_some_and(|parent| parent.ends_with(folder));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let entries = |list| content.pointer(list).and_then(Value::as_object).into_iter().flat_map(|it| it.values());
        let is_opencodes = |entry| ["local", "remote"].contains(&text_at(entry, "/type"));
        if has("/mcp_servers") {
            Self::Codex
        } else if has("/context_servers") {
            Self::Zed
        } else if name.starts_with("opencode.") || entries("/mcp").chain(entries("/mcp/servers")).any(is_opencodes) {
            Self::OpenCode
        } else if is_in(".gemini") || is_in(".qwen") || name == "gemini-extension.json" {
            Self::Gemini
        } else if is_in(".cursor") {
            Self::Cursor
        } else if has("/servers") || has("/mcp/servers") || has("/settings/mcp") || has("/customizations/vscode") {
            Self::VsCode
        } else if name == ".mcp.json" || name == ".claude.json" || has("/projects") {
            Self::ClaudeCode
        } else if name == "claude_desktop_config.json" {
            Self::ClaudeDesktop
        } else {
            Self::Other
        }
    }

    /// Returns the files in which the client keeps its servers. The user's own come before the current project's.
    pub fn usual_files(self, here: &Path) -> Vec<PathBuf> {
        let Some(folders) = directories::BaseDirs::new() else { return Vec::new() };
        let (home, settings) = (folders.home_dir(), folders.config_dir());
        let chosen = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
        // Zed and OpenCode use this folder on macOS too.
        let dot_config = chosen("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        match self {
            Self::ClaudeCode => {
                vec![chosen("CLAUDE_CONFIG_DIR").unwrap_or(home.into()).join(".claude.json"), here.join(".mcp.json")]
            }
            Self::ClaudeDesktop => vec![settings.join("Claude/claude_desktop_config.json")],
            Self::Codex => {
                let own = chosen("CODEX_HOME").unwrap_or_else(|| home.join(".codex"));
                vec![own.join("config.toml"), here.join(".codex/config.toml")]
            }
            Self::Cursor => vec![home.join(".cursor/mcp.json"), here.join(".cursor/mcp.json")],
            Self::Gemini => vec![home.join(".gemini/settings.json"), here.join(".gemini/settings.json")],
            Self::OpenCode => [dot_config.join("opencode"), here.to_owned(), here.join(".opencode")]
                .iter()
                .flat_map(|folder| [folder.join("opencode.json"), folder.join("opencode.jsonc")])
                .collect(),
            Self::VsCode => [settings.join("Code/User"), here.join(".vscode")]
                .iter()
                .flat_map(|folder| [folder.join("mcp.json"), folder.join("settings.json")])
                .collect(),
            Self::Zed => vec![dot_config.join("zed/settings.json"), here.join(".zed/settings.json")],
            Self::Other => Vec::new(),
        }
    }

    /// Returns whether the client replaces variables in a server's command. If it does not, a `$` there is meant for
    /// the server or its shell.
    pub fn expands_commands(self) -> bool {
        !matches!(self, Self::ClaudeDesktop | Self::Codex | Self::Zed)
    }
}

/// Returns the project to which the config at `path` belongs, or `None` if it is not a project's config.
pub fn project_of(path: &Path) -> Option<&Path> {
    let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
    let is_settings = |folder: &&Path| SETTINGS_FOLDERS.iter().any(|name| folder.ends_with(name));
    let is_opencodes = name.starts_with("opencode.") && !folder.ends_with("opencode");
    let project = match folder.ancestors().take(2).find(is_settings) {
        Some(settings) if settings == folder || folder.ends_with("settings") => settings.parent()?,
        _ if name == ".mcp.json" || name.ends_with(".code-workspace") || is_opencodes => return Some(folder),
        _ => return None,
    };
    (std::env::home_dir().as_deref() != Some(project)).then_some(project)
}
