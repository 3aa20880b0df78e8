//! Matches what a person types into a search box against an action.

use serde_json::Value;
use trainstop_core::{Action, Problem, ProblemKind};

const MAX_TERMS: usize = 32;
/// The marks that enclose a phrase. A phone's keyboard types the curly ones.
const QUOTES: [char; 4] = ['"', '“', '”', '„'];

/// The words and the quoted phrases of a search.
pub(super) struct SearchTerms(Vec<SearchTerm>);

struct SearchTerm {
    plain: String,
    /// The term as it is written inside a JSON string, because the arguments are searched without being parsed.
    escaped: String,
}

impl SearchTerms {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let (text, mut terms) = (fold(text), Vec::new());
        for (index, part) in text.split(QUOTES).enumerate() {
            let is_phrase = index % 2 == 1;
            let pieces = part.split(|character: char| !is_phrase && character.is_whitespace());
            terms.extend(pieces.map(str::trim).filter(|piece| !piece.is_empty()).map(|piece| SearchTerm {
                plain: piece.to_owned(),
                escaped: Value::from(piece).to_string().trim_matches('"').to_owned(),
            }));
        }
        if terms.len() > MAX_TERMS {
            let detail = format!("A search can have at most {MAX_TERMS} words. Put a long passage in double quotes.");
            return Err(ProblemKind::InvalidRequest.because(detail));
        }
        Ok(Self(terms))
    }

    pub fn are_all_in(&self, action: &Action) -> bool {
        let text = searchable_text(action);
        self.0.iter().all(|SearchTerm { plain, escaped }| {
            text.contains(plain.as_str()) || escaped != plain && text.contains(escaped.as_str())
        })
    }
}

fn searchable_text(action: &Action) -> String {
    let (call, id) = (&action.call, action.id().to_string());
    let mut fields = vec![call.arguments.as_str(), &call.tool, &call.run.agent, call.run.id.as_str(), &id];
    let mut optional = vec![&call.title, &call.resource, &call.action_id, &call.run.user, &call.run.tenant];
    fields.extend(call.amounts.values().map(String::as_str));
    for vote in action.approval.iter().flat_map(|approval| &approval.votes) {
        fields.push(&vote.by);
        optional.push(&vote.note);
    }
    if let Some(receipt) = &action.receipt {
        optional.extend([&receipt.resolved_by, &receipt.note]);
    }
    if let Some(edit) = &action.edit {
        fields.extend(edit.editors.iter().map(String::as_str));
        optional.push(&edit.note);
    }
    fields.extend(optional.into_iter().flatten().map(String::as_str));
    fold(&fields.join("\n"))
}

/// Removes the differences that a search ignores: case, and the shape of an apostrophe.
fn fold(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase().replace('’', "'") }
}
