//! Reads a GraphQL server's answer, which reports a failed mutation in the body of a successful response.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// The answer to one request.
#[derive(Deserialize)]
struct GraphQlAnswer {
    errors: Option<Vec<IgnoredAny>>,
    /// The result of each top-level field. A field that failed has none.
    data: Option<BTreeMap<String, Option<IgnoredAny>>>,
}

/// Returns whether an answer shows that everything in a request or a batch has failed.
///
/// Errors beside some result are not a failure. A part of the request has had its effect, and calling it failed would
/// invite the agent to repeat that part.
pub fn has_wholly_failed(answer: &[u8]) -> bool {
    let answers = match answer.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(answer),
        _ => serde_json::from_slice(answer).map(|only| vec![only]),
    };
    let has_failed = |GraphQlAnswer { errors, data }: &GraphQlAnswer| {
        errors.as_ref().is_some_and(|errors| !errors.is_empty()) && data.iter().flatten().all(|(_, it)| it.is_none())
    };
    answers.is_ok_and(|answers: Vec<_>| !answers.is_empty() && answers.iter().all(has_failed))
}
