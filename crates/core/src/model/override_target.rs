//! Defines what an override applies to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The calls that an override lets through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OverrideTarget {
    /// One check is switched off on one tool.
    Check { check: String, tool: String },
    /// One agent is observed: its calls are checked, and most of them run whatever the checks say.
    Agent {
        #[serde(rename = "observe")]
        agent: String,
    },
}

/// Completes a sentence that starts with the admin's name.
impl fmt::Display for OverrideTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check { check, tool } => write!(formatter, "has switched off `{check}` on `{tool}`"),
            Self::Agent { agent } => write!(formatter, "is observing `{agent}`, so most of its calls run unasked"),
        }
    }
}
