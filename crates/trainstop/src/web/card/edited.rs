//! This module renders what reviewers changed in an edited action, compared with what the agent asked for.

use std::collections::BTreeSet;

use maud::{Markup, html};
use serde_json::{Map, Value};
use trainstop_core::Action;
use trainstop_core::model::origin::{ValueOrigin, ValueSource};
use trainstop_core::report::change::{CallView, TextDiff};

use super::diff::diff;
use crate::web::text::{json_value, name, untrusted};
use crate::web::visitor::Visitor;

/// The longest chain of edits that is followed back to the agent's own call.
const MAX_EDITS: usize = 20;

/// The call that the agent made, before any reviewer edited it.
pub struct AgentsCall {
    action: Action,
    arguments: Map<String, Value>,
    /// The names of the people who have edited it since.
    pub editors: String,
}

impl AgentsCall {
    /// Returns `None` if the action is not an edit, or if the agent's call can no longer be read.
    pub async fn load(visitor: &Visitor, edited: &Action) -> Option<Self> {
        let edit = edited.edit.as_ref()?;
        let mut id = edit.of;
        for _ in 0..MAX_EDITS {
            let action = visitor.gate.action(&visitor.caller, id).await.ok()?.action;
            match &action.edit {
                Some(earlier) => id = earlier.of,
                None if action.is_erased || edited.is_erased || edited.is_abridged => return None,
                None => {
                    let arguments = action.call.arguments.parse().ok()?;
                    return Some(Self { action, arguments, editors: edit.editors.join(", ") });
                }
            }
        }
        None
    }

    pub fn differs(&self, argument: &str, value: &Value) -> bool {
        self.arguments.get(argument) != Some(value)
    }

    /// Returns whether a value that has no known source was not in the agent's call, and so came from a reviewer.
    pub fn lacks(&self, origin: &ValueOrigin) -> bool {
        origin.source == ValueSource::Model && self.action.sightings.iter().all(|it| it.identity != origin.identity)
    }
}

/// Renders who edited the action, and each argument that they changed, added or removed.
pub fn section(view: &CallView<'_>, original: Option<&AgentsCall>) -> Markup {
    let Some(edit) = &view.action.edit else { return html! {} };
    let names = original.iter().flat_map(|it| it.arguments.keys().chain(view.arguments.keys()));
    html! {
        section #edited {
            p.note { (untrusted(&edit.editors.join(", "))) " edited " a href={ "/actions/" (edit.of) } { "what the agent asked for" } "." }
            @if let Some(original) = original {
                @for argument in BTreeSet::from_iter(names) { (comparison(view, original, argument)) }
            }
        }
    }
}

fn comparison(view: &CallView<'_>, original: &AgentsCall, argument: &str) -> Markup {
    let (before, after) = (original.arguments.get(argument), view.arguments.get(argument));
    let amounts = original.action.call.amounts.get(argument).zip(view.action.call.amounts.get(argument));
    let text = |value: &Value| value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
    html! {
        @if before != after {
            div.change {
                p.place { span { strong { @if before.is_none() { "Added" } @else if after.is_none() { "Removed" } @else { "Changed" } } " " code { (name(argument)) } } }
                @match (before, after, amounts) {
                    (_, _, Some((before, after))) if before != after => (diff(&TextDiff::of(before, after))),
                    // A change from 5 to "5" shows only if the text keeps its quotes.
                    (Some(before), Some(after), _) if before.is_string() != after.is_string() => (diff(&TextDiff::of(&format!("{before:#}"), &format!("{after:#}")))),
                    (Some(before), Some(after), _) => (diff(&TextDiff::of(&text(before), &text(after)))),
                    (before, after, _) => @if let Some(value) = before.or(after) { (json_value(value)) },
                }
            }
        }
    }
}
