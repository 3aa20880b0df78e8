//! Writes the policy's entry for one operation of an HTTP API, and chooses the risk with which it starts.

use anyhow::Result;
use serde_json::json;
use trainstop_core::Risk;
use trainstop_core::policy::words_of;

use super::document::{ApiDocument, ApiOperation};
use super::request::OperationRequest;
use crate::cli::init::add::addition::yaml_pair;
use crate::cli::init::reads::{can_choose_change, has_any_word, is_in};
use crate::console::client::text_at;
use crate::console::terminal::{inline, print_stderr};
use crate::text::truncate_with_ellipsis;

/// The words that show a write wherever they are in an operation's name, or at the end of its path.
const WRITE_VERBS: &str = "accept activate add approve assign cancel clear confirm create deactivate delete destroy \
    disable enable erase execute flush generate kill logout purge reboot regenerate reject remove rename reset restart \
    restore revoke rotate send set shutdown signout submit toggle unlock unsubscribe update wipe write";
/// The words that show a write unless a word for reading precedes them, as it does in `get_commit`.
const WRITE_VERBS_OR_NOUNS: &str = "apply archive charge close commit copy deploy drop edit exec follow grant import \
    insert install invite lock login mark merge modify move patch pay post publish push put refresh refund replace run \
    save share start stop subscribe sync transfer trigger upload verify vote";
const READ_VERBS: &str = "check compare count describe download fetch find get list read retrieve search show view";
/// The words that mark an argument which can send data elsewhere or make a change, whatever the method is.
const OPEN_ENDED_WORDS: &str = "callback cmd command script sql uri url webhook";
const MAX_TITLE_CHARS: usize = 80;
const MAX_DESCRIPTION_CHARS: usize = 600;

/// Returns the lines for the tool `name` under `tools:`.
pub fn entry(name: &str, upstream: &str, operation: &ApiOperation<'_>, document: &ApiDocument) -> Result<String> {
    let request = OperationRequest::of(operation, document)?;
    if !request.dropped.is_empty() {
        print_stderr(&inline(&format!("note: not carried over from {name}: `{}`", request.dropped.join("`, `"))));
    }
    let risk = risk(operation, &request);
    let mut keys = vec![
        ("risk", json!(risk)),
        ("upstream", json!(upstream)),
        ("description", json!(description(operation))),
        ("title", json!(title(operation, &request))),
    ];
    if risk != Risk::Read && !request.path_arguments.is_empty() {
        keys.push(("resource", json!(format!("{upstream}:{}", request.path.trim_start_matches('/')))));
        // A remembered approval would cover any text in the body, and only the user knows which of it matters.
        keys.push(("approval", json!({ "remember": "never" })));
    }
    keys.push(("request", request.to_policy(&operation.method)));

    let mut lines = vec![format!("  {}", yaml_pair(name, &json!(null)).trim_end_matches(" null"))];
    lines.extend(keys.iter().map(|(key, value)| format!("    {}", yaml_pair(key, value))));
    lines.extend(["    schema:", "      type: object", "      additionalProperties: false"].map(str::to_owned));
    if !request.required.is_empty() {
        lines.push(format!("      {}", yaml_pair("required", &json!(request.required))));
    }
    lines.push(format!("      properties:{}", if request.properties.is_empty() { " {}" } else { "" }));
    lines.extend(request.properties.iter().map(|(name, schema)| format!("        {}", yaml_pair(name, schema))));
    Ok(lines.join("\n") + "\n")
}

fn risk(operation: &ApiOperation<'_>, request: &OperationRequest) -> Risk {
    let is_safe_method = ["GET", "HEAD"].contains(&operation.method.as_str());
    let is_open_ended = request
        .properties
        .iter()
        .any(|(name, schema)| has_any_word(name, OPEN_ENDED_WORDS) || can_choose_change(name, schema));
    let ending = operation.path.rsplit('/').find(|part| !part.is_empty() && !part.starts_with('{')).unwrap_or_default();
    let ends_in_write = has_any_word(ending, WRITE_VERBS);
    // An operation with no name of its own is judged by its path, since its tool's name starts with its method.
    let name = if operation.id().is_empty() { ending } else { operation.id() };
    if is_safe_method && !is_open_ended && !ends_in_write && !shows_write(name) { Risk::Read } else { Risk::External }
}

fn shows_write(name: &str) -> bool {
    let mut follows_read = false;
    words_of(name).iter().any(|word| {
        follows_read = is_in(word, READ_VERBS) || follows_read && !is_in(word, "and or then");
        is_in(word, WRITE_VERBS) || !follows_read && is_in(word, WRITE_VERBS_OR_NOUNS)
    })
}

/// Returns the heading that a reviewer sees: the summary's first sentence, and what the path names.
fn title(operation: &ApiOperation<'_>, request: &OperationRequest) -> String {
    let sentence = operation.summary().split(". ").next().unwrap_or_default().trim_end_matches('.');
    let text = truncate_with_ellipsis(sentence, MAX_TITLE_CHARS).replace('{', "{{").replace('}', "}}");
    if request.path_arguments.is_empty() { text } else { format!("{text}: {}", request.path_arguments.join("/")) }
}

fn description(operation: &ApiOperation<'_>) -> String {
    let (summary, more) = (operation.summary(), text_at(operation.definition, "/description").trim());
    let whole = match more {
        "" => summary.to_owned(),
        _ if more.starts_with(summary) => more.to_owned(),
        _ => format!("{}. {more}", summary.trim_end_matches('.')),
    };
    truncate_with_ellipsis(&Vec::from_iter(whole.split_whitespace()).join(" "), MAX_DESCRIPTION_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_shows_a_write_by_its_verb_and_not_by_its_nouns() {
        for name in ["deleteUser", "getOrCreateCart", "getUserLogout", "runReport", "getAndArchive", "repoMirrorSync"] {
            assert!(shows_write(name), "{name}");
        }
        for name in ["repoGetCommit", "getPost", "listWorkflowRuns", "repoGetArchive", "issues/list"] {
            assert!(!shows_write(name), "{name}");
        }
    }
}
