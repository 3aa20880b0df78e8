//! The names of actions and runs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::problem::{Problem, ProblemKind};

/// The longest name that a caller may give to anything: a run, an action, a tool, a user, a tenant.
pub const MAX_NAME_BYTES: usize = 256;

/// `act_` and 32 hex digits. The gate makes them in time order, which keeps the store's writes together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ActionId([u8; 16]);

impl ActionId {
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// An action has at most one approval and one receipt, so they are named after it.
    pub fn with_prefix(self, prefix: &str) -> String {
        format!("{prefix}_{}", hex::encode(self.0))
    }
}

impl FromStr for ActionId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let bytes = text.strip_prefix("act_").and_then(|digits| hex::FromHex::from_hex(digits).ok());
        bytes.map(Self).ok_or_else(|| {
            ProblemKind::NotFound.because("There is no such action. An action's id is `act_` and 32 hex digits.")
        })
    }
}

impl TryFrom<String> for ActionId {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<ActionId> for String {
    fn from(id: ActionId) -> Self {
        id.with_prefix("act")
    }
}

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_prefix("act"))
    }
}

impl fmt::Debug for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunId(String);

impl RunId {
    const STANDING: &str = "standing:";

    /// The one run of an agent that calls with its own token.
    pub fn standing(agent: &str) -> Self {
        Self(format!("{}{agent}", Self::STANDING))
    }

    /// The id of a run that a host opens, which can never be an agent's standing run.
    pub fn hosted(id: String) -> Result<Self, Problem> {
        validate_name("run_id", &id)?;
        if Self::is_standing(&id) {
            return Err(ProblemKind::InvalidRequest.because("A `run_id` may not start with `standing:`."));
        }
        Ok(Self(id))
    }

    pub fn is_standing(id: &str) -> bool {
        id.starts_with(Self::STANDING)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) fn validate_name(field: &str, name: &str) -> Result<(), Problem> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let detail = format!("`{field}` must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters.");
        return Err(ProblemKind::InvalidRequest.because(detail));
    }
    Ok(())
}
