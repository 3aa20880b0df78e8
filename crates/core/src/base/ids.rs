//! Defines the ids of actions and runs, and validates the names that callers supply.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::base::problem::{Problem, ProblemKind};
use crate::base::time::Timestamp;

/// The maximum length of a name that a caller supplies, such as a run's id, an idempotency key, or the name of a tool,
/// user or tenant.
pub const MAX_NAME_BYTES: usize = 256;

/// The id of an action, written as `act_` and 32 hex digits. The gate generates ids in time order, so that new actions
/// are stored next to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ActionId([u8; 16]);

impl ActionId {
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// Returns the lowest id that could be made at `time`. An id is a version 7 UUID, which starts with its time.
    pub fn first_at(time: Timestamp) -> Self {
        Self((u128::try_from(time.millis()).unwrap_or(0) << 80).to_be_bytes())
    }

    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// Formats the id with the given prefix in place of `act`. An action has at most one approval and one receipt, so
    /// their ids are the action's id with another prefix.
    pub fn with_prefix(self, prefix: &str) -> String {
        let mut digits = [0; 32];
        let digits = hex::encode_to_slice(self.0, &mut digits).ok().and(str::from_utf8(&digits).ok());
        [prefix, "_", digits.unwrap_or_default()].concat()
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

impl JsonSchema for ActionId {
    fn schema_name() -> Cow<'static, str> {
        "ActionId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^act_[0-9a-fA-F]{32}$" })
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

/// The id of a run. An agent's standing run has the id `standing:` followed by the agent's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct RunId(String);

impl RunId {
    const STANDING: &str = "standing:";

    /// Returns the id of the agent's standing run, which it is in when it calls with its own token.
    pub fn standing(agent: &str) -> Self {
        Self(format!("{}{agent}", Self::STANDING))
    }

    /// Validates the id of a run that a host opens. The id may not start with `standing:`, so that a host cannot take
    /// over an agent's standing run.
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

/// Describes in JSON Schema the names that `validate_name` accepts. The description is approximate, because a schema
/// limits the length in characters and `validate_name` limits it in bytes.
#[derive(JsonSchema)]
#[schemars(inline, description = "")]
pub struct NameSchema(
    #[schemars(length(min = 1, max = MAX_NAME_BYTES), pattern(r"^[^\x00-\x1f\x7f-\x9f]*$"))] pub String,
);

/// Checks that `name` is not empty, is not too long and has no control characters. The error calls the name `field`.
pub fn validate_name(field: &str, name: &str) -> Result<(), Problem> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let detail = format!("`{field}` must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters.");
        return Err(ProblemKind::InvalidRequest.because(detail));
    }
    Ok(())
}
