//! Works out the folders in which a coding agent keeps its own notes, plans, skills and output. Using them needs no
//! reviewer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

/// The entries of a coding agent's settings folder that hold instructions for the model, and no secrets.
const INSTRUCTIONS: [&str; 8] =
    ["AGENTS.md", "CLAUDE.md", "agents", "commands", "memories", "plugins", "rules", "skills"];

/// What the hook of a confined coding agent adds to each event. The agent's own settings supply it, and not the model.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostSetup {
    /// The folder in which the coding agent was started, if it tells its hooks.
    pub project: Option<PathBuf>,
    /// The folder of the coding agent's settings, such as `~/.claude`.
    pub config_dir: Option<PathBuf>,
    /// The folder of the coding agent's temporary files.
    pub temp_dir: Option<PathBuf>,
    /// The programs that come with the coding agent and that its model expects to find, by name.
    pub programs: BTreeMap<String, PathBuf>,
    /// Why one of the user's own rules wants a person to see the call.
    pub asks: Option<String>,
}

/// A coding agent's own folders for one conversation.
#[derive(Clone, Debug, Default)]
pub struct HostFolders {
    /// The instructions that commands and file tools may read. They need not exist.
    pub instructions: Vec<PathBuf>,
    /// The folders in which the coding agent saves the output of tools. Commands and file tools may read them.
    pub output: Vec<PathBuf>,
    /// The folders that only file tools may write to. The coding agent reads them with no hook, so a command must not be
    /// able to put a symbolic link there.
    pub notes: Vec<PathBuf>,
    /// The folders that commands and file tools may write to.
    pub scratch: Vec<PathBuf>,
}

impl HostFolders {
    /// `transcript` is the file that the event names as the conversation's transcript. `roots` are the folders after
    /// which Claude Code may have named its own.
    pub fn of(setup: &HostSetup, conversation: &str, transcript: Option<&Path>, roots: &[&Path]) -> Self {
        let mut folders = Self::default();
        let Some(config) = setup.config_dir.as_ref().filter(|folder| folder.is_absolute()) else { return folders };
        folders.instructions.extend(INSTRUCTIONS.map(|name| config.join(name)));
        let is_one_name = conversation.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        // Only Claude Code has a folder of temporary files, and the other folders too.
        let Some(temporary) = setup.temp_dir.as_ref().filter(|folder| folder.is_absolute() && is_one_name) else {
            return folders;
        };
        folders.notes.push(config.join("plans"));
        let of_transcript = transcript.and_then(|file| file.parent()?.file_name()?.to_str()).map(str::to_owned);
        let mut names = Vec::from_iter(roots.iter().map(|root| folder_name_for(root)).chain(of_transcript));
        names.sort();
        names.dedup();
        for name in names {
            let (kept, passing) = (config.join("projects").join(&name), temporary.join(&name).join(conversation));
            folders.notes.push(kept.join("memory"));
            folders.output.extend([kept.join(conversation), passing.join("tasks")]);
            folders.scratch.push(passing.join("scratchpad"));
        }
        folders
    }
}

/// Returns the name that Claude Code gives to its folder for a project.
fn folder_name_for(project: &Path) -> String {
    project.to_string_lossy().replace(|next: char| !next.is_ascii_alphanumeric(), "-")
}
