//! Defines what the gate knew about a confined coding agent's call when the call was proposed.

use serde::{Deserialize, Serialize};

use crate::model::status::Reason;

/// The words with which a gap describes a file that the sandbox hides.
pub(crate) const HIDDEN_FILE: &str = "holds secrets or the gate's own files";

/// Says whether the effects of a coding agent's call stay inside its project's sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    /// The root folder of the conversation's project. It is `None` if the conversation began outside any project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// What the call does, or `None` for a tool that is neither a command nor a file tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<HostEffect>,
    /// The reasons why the call cannot be left to the sandbox and its snapshots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<ConfinementGap>,
}

/// What one of a coding agent's built-in tools does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostEffect {
    Command,
    Edit,
    Read,
    /// The tool reads every file below a folder.
    Search,
    /// The tool makes, enters or removes a git worktree of the project.
    Worktree,
}

/// One reason why a call needs a reviewer although its agent is confined.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfinementGap {
    pub reason: Reason,
    pub message: String,
    /// The argument that names a path outside the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// The folder for which an approval of that path can be remembered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
}

impl Confinement {
    /// Returns whether the call is a command or a file tool that can do no lasting harm.
    pub fn is_contained(&self) -> bool {
        self.effect.is_some() && self.gaps.is_empty()
    }

    /// Returns whether the call's reviewer is told that an earlier call ran with other input than had been checked.
    pub fn warns_of_rewrite(&self) -> bool {
        self.gaps.iter().any(|gap| gap.reason == Reason::ActionChanged)
    }

    /// Returns whether the call names a file that the sandbox hides from commands.
    pub(crate) fn names_hidden_file(&self) -> bool {
        self.gaps.iter().any(|gap| gap.message.trim_end_matches('.').ends_with(HIDDEN_FILE))
    }

    /// Returns whether the call was decided on the understanding that no sandbox would confine it.
    pub fn lacks_sandbox(&self) -> bool {
        self.gaps.iter().any(|gap| gap.reason == Reason::NotConfined)
    }
}

impl HostEffect {
    /// Returns whether the gate takes a snapshot of the project before the call.
    pub fn changes_files(self) -> bool {
        matches!(self, Self::Command | Self::Edit | Self::Worktree)
    }
}

impl ConfinementGap {
    pub(crate) fn new(reason: Reason, message: String) -> Self {
        Self { reason, message, argument: None, folder: None }
    }
}
