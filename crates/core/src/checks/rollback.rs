//! The `rollback` check: a call of a tool that has a `rollback` may run only if the gate would be able to undo it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Objection, UpstreamDefinition, run_stateless, strictest};
use crate::base::json::Json;
use crate::checks::ReadResult;
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::status::Reason;
use crate::policy::{Bindings, JsonTemplate, Rollback, Tool, value_at_path};

pub(crate) const NAME: &str = "rollback";

/// Returns the finding and, if it passes, the old value that a rollback would restore. `read_result` is the gate's read
/// of that value, and `undoing` is the tool that the rollback would call.
pub(crate) fn check(
    rollback: &Rollback,
    undoing: Option<&Arc<Tool>>,
    read_result: &ReadResult,
    call: &Call,
    bindings: Bindings<'_>,
) -> (Finding, Option<Json>) {
    let before = match read_result {
        ReadResult::Data(before) => {
            require_usable(rollback, undoing, before, call, bindings).map(|()| Json::of(before))
        }
        ReadResult::Exited(_) | ReadResult::Error(_) | ReadResult::Failed | ReadResult::TimedOut => Err(unavailable(
            "The gate could not read the current value that this call would change",
            "Check the arguments, or propose it again later.",
        )),
    };
    (Finding::new(NAME, before.clone().map(drop)), before.ok())
}

/// Fails if the rollback's call could not be built from `before`, or if the stateless checks would deny that call.
fn require_usable(
    rollback: &Rollback,
    undoing: Option<&Arc<Tool>>,
    before: &Value,
    call: &Call,
    bindings: Bindings<'_>,
) -> Result<(), Objection> {
    let undo = json!({ "before": before });
    let (of_before, of_result): (Vec<_>, Vec<_>) = rollback
        .arguments
        .iter()
        .flat_map(|(_, shape)| shape.undo_paths())
        .partition(|path| path.starts_with("before"));
    if let Some(path) = of_before.iter().find(|path| value_at_path(Some(&undo), path).is_none()) {
        return Err(unavailable(&format!("The record lacks `{path}`"), "Tell the user."));
    }
    // Only a denial would stop the rollback. A hold would not, because a person requests the rollback.
    let would_run = |arguments: Value| {
        let findings =
            run_stateless(None, undoing, UpstreamDefinition::NotAsked, call, Bindings { args: &arguments, ..bindings });
        strictest(&findings) != Verdict::Deny
    };
    let arguments =
        JsonTemplate::render_fields_omitting_absent(&rollback.arguments, Bindings { undo: Some(&undo), ..bindings });
    if of_result.is_empty() && !arguments.map(Value::Object).is_ok_and(would_run) {
        return Err(unavailable(
            &format!("The record is not one that `{}` could put back", rollback.tool),
            "Tell the user.",
        ));
    }
    Ok(())
}

fn unavailable(cause: &str, advice: &str) -> Objection {
    Objection::deny(Reason::RollbackUnavailable, format!("{cause}, so the call could not be undone. {advice}"))
}
