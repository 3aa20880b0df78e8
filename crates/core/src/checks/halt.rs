//! The `halt` check, which denies a call that a person has halted. It has a finding only when it denies, and no override
//! can name it.

use super::Objection;
use crate::model::call::Call;
use crate::model::finding::Finding;
use crate::model::status::Reason;
use crate::state::halts::is_halted;
use crate::state::records::{RecordError, Records};

pub const NAME: &str = "halt";
/// What the agent is told. The reason for the halt is for people, and is left out.
pub const MESSAGE: &str =
    "A person has halted calls like this one. Do not try again, or in another way. Tell the user.";

pub fn finding(call: &Call, records: &dyn Records) -> Result<Option<Finding>, RecordError> {
    Ok(is_halted(call, records)?.then(denial))
}

pub fn denial() -> Finding {
    Finding::new(NAME, Err(Objection::deny(Reason::Halted, MESSAGE)))
}
