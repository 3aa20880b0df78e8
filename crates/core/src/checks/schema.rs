//! The `schema` check: the arguments must match the tool's JSON Schema, and it must be possible to build the tool's
//! request from them. A side effect may not have arguments that the schema does not name.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::{Objection, abridged};
use crate::model::status::{Reason, Risk};
use crate::policy::request::{UnsendableArguments, command_line};
use crate::policy::{ArgumentSchema, Bindings, Route, Tool, UnboundPlaceholder};

/// The deepest nesting of arguments for which a denial explains what is wrong with them.
const MAX_EXPLAINED_DEPTH: usize = 8;

pub(super) fn check(schema: &ArgumentSchema, tool: &Tool, bindings: Bindings<'_>) -> Result<(), Objection> {
    let Ok(validator) = &schema.validator else {
        let message = "The tool's schema cannot be used. Tell the user that an operator must run `trainstop check`.";
        return Err(Objection::deny(Reason::CheckError, message));
    };
    let mut names = bindings.args.as_object().into_iter().flat_map(|fields| fields.keys());
    if tool.risk != Risk::Read
        && let Some(name) = names.find(|name| !schema.names.contains(*name))
    {
        let message = format!("The tool has no argument `{}`. Leave it out.", abridged(name));
        return Err(Objection::deny(Reason::SchemaViolation, message).about(name));
    }
    if !validator.is_valid(bindings.args) {
        // With a recursive schema, the time needed to explain an error can double with each level of nesting.
        let error = is_within_depth(bindings.args, MAX_EXPLAINED_DEPTH)
            .then(|| validator.validate(bindings.args).err())
            .flatten();
        let unexplained = || {
            Objection::deny(
                Reason::SchemaViolation,
                "The arguments do not fit the tool's schema. Correct them and call again.",
            )
        };
        return Err(error.as_ref().map_or_else(unexplained, violation));
    }
    if let Some(Err(UnboundPlaceholder::Argument(name))) =
        tool.resource.as_ref().map(|resource| resource.render(bindings))
    {
        let message = format!("`{name}` names the resource, so it must be given, as text or a number.");
        return Err(Objection::deny(Reason::SchemaViolation, message).about(&name));
    }
    let sendable = match &tool.route {
        Route::Mcp | Route::McpContent(_) | Route::Proxy(_) | Route::Caller | Route::Restore => Ok(()),
        Route::Http(request) => request.render(bindings).map(drop),
        Route::Command(_, words) => command_line(words, bindings).map(drop),
    };
    sendable.map_err(|UnsendableArguments { argument, message: fault }| Objection {
        argument,
        ..Objection::deny(Reason::SchemaViolation, format!("{fault}."))
    })
}

fn violation(error: &ValidationError<'_>) -> Objection {
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    let subject = if path.is_empty() { "The call".to_owned() } else { format!("`{}`", abridged(&path)) };
    let fault = match error.kind() {
        // These keywords can make a schema act as an allowlist, and a message must never quote an allowlist.
        ValidationErrorKind::Enum { .. }
        | ValidationErrorKind::Constant { .. }
        | ValidationErrorKind::Pattern { .. }
        | ValidationErrorKind::Not { .. } => format!("{subject} is not a value that the tool accepts"),
        _ => abridged(&error.masked_with(subject).to_string()),
    };
    let objection = Objection::deny(Reason::SchemaViolation, format!("{fault}. Correct the arguments and call again."));
    match error.kind() {
        ValidationErrorKind::Required { property } if path.is_empty() => {
            objection.about(property.as_str().unwrap_or_default())
        }
        _ if path.is_empty() => objection,
        _ => objection.about(&path),
    }
}

fn is_within_depth(value: &Value, depth: usize) -> bool {
    let mut inside =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    inside.all(|value| depth > 0 && is_within_depth(value, depth - 1))
}
