//! A reviewer's edit of an action's arguments. It makes a new action, which is checked afresh.

use axum::response::{IntoResponse, Redirect};
use maud::html;
use serde_json::{Map, Value};
use trainstop_core::action::Choice;
use trainstop_core::{Action, Problem, ProblemKind, Status, json};
use trainstop_gate::Vote;

use super::card::Refused;
use super::deciding::vote_of;
use super::text::name;
use super::visitor::{Fields, Page, Posted, Visitor, page_status};
use super::{frame, words};
use crate::api::request::{Id, invalid};

/// One box of the form. Text is edited as it is, and any other type as JSON.
struct Slot {
    name: String,
    original: Option<Value>,
    is_text: bool,
}

pub async fn page(Id(id): Id, visitor: Visitor) -> Page {
    render(&visitor, &visitor.gate.action(&visitor.caller, id.parse()?).await?.action, None)
}

pub async fn submit(Id(id): Id, Posted(visitor, fields): Posted) -> Page {
    let action = visitor.gate.action(&visitor.caller, id.parse()?).await?.action;
    let edit = async {
        let arguments = Some(edited(&visitor, &action, &fields)?);
        let edit = visitor
            .gate
            .vote(&visitor.caller, action.id(), &Vote { arguments, ..vote_of(Choice::Revise, &fields) })
            .await?
            .action;
        let refusal = || {
            invalid(format!(
                "A check refuses that edit, so the original still waits. {}",
                edit.detail.as_deref().unwrap_or_default()
            ))
        };
        if edit.status == Status::Denied { Err(refusal()) } else { Ok(words::path_of(&edit)) }
    };
    match edit.await {
        Ok(path) => Ok(Redirect::to(&path).into_response()),
        Err(problem) => {
            Ok((page_status(problem.kind), render(&visitor, &action, Some(Refused(&problem.detail, &fields)))?)
                .into_response())
        }
    }
}

fn render(visitor: &Visitor, action: &Action, refused: Option<Refused<'_>>) -> Page {
    if refused.is_none() && !action.status.is_pending() {
        return Err(ProblemKind::AlreadyDecided
            .because(format!("It can no longer be edited. {}", words::outcome(action)))
            .into());
    }
    let main = html! {
        form.narrow method="post" {
            h1 { "Edit: " (words::heading(action, 200)) }
            p.dim { "Your edit takes this request's place. It is checked afresh, and runs only once it has been approved in its turn." }
            @if let Some(Refused(why, _)) = refused { p.note.bad role="alert" { (words::message(why)) } }
            (visitor.csrf_field())
            input type="hidden" name="fingerprint" value=(action.call.fingerprint);
            @for slot in slots(visitor, action) {
                @let text = refused.and_then(|Refused(_, fields)| fields.exact(&slot.field())).map_or(slot.text(), str::to_owned);
                label for=(slot.field()) { (name(&slot.name)) @if !slot.is_text { span.dim { " (" (slot.form()) "; leave it empty to take it out)" } } }
                // A browser drops the first line break after the tag.
                textarea id=(slot.field()) name=(slot.field()) rows=((text.lines().count() + text.len() / 70).clamp(1, 16)) spellcheck="false" { "\n" (text) }
            }
            div.pair { button.go data-default { "Check my edit" } a.button href=(words::path_of(action)) { "Cancel" } }
        }
    };
    frame::page(visitor, "Edit", main)
}

fn edited(visitor: &Visitor, action: &Action, fields: &Fields) -> Result<Map<String, Value>, Problem> {
    let (mut arguments, depth) = (Map::new(), visitor.gate.policy().limits().json_depth.saturating_sub(2));
    for slot in slots(visitor, action) {
        let typed = fields.exact(&slot.field()).map(as_typed);
        let value = match typed.filter(|typed| *typed != as_typed(&slot.text())) {
            // What was not touched keeps every byte, which a trip through a text box would not.
            None => slot.original,
            Some(text) if slot.is_text => Some(text.into()),
            Some(text) if text.trim().is_empty() => None,
            Some(text) => Some(
                json::parse(text.as_bytes(), depth)
                    .map_err(|why| invalid(format!("`{}` must be {}. As JSON: {why}.", slot.name, slot.form())))?,
            ),
        };
        arguments.extend(value.map(|value| (slot.name, value)));
    }
    Ok(arguments)
}

/// The call's arguments, and then the others that the tool takes.
fn slots(visitor: &Visitor, action: &Action) -> Vec<Slot> {
    let (policy, given) =
        (visitor.gate.policy(), action.call.arguments.parse::<Map<String, Value>>().unwrap_or_default());
    let properties =
        policy.tool(&action.call.tool).and_then(|tool| tool.schema.as_ref()?.json.get("properties")?.as_object());
    let others = properties.into_iter().flatten().filter(|(name, _)| !given.contains_key(*name));
    let others = others.map(|(name, schema)| Slot {
        name: name.clone(),
        original: None,
        is_text: schema.get("type").is_some_and(|kind| kind == "string"),
    });
    given
        .iter()
        .map(|(name, value)| Slot { name: name.clone(), is_text: value.is_string(), original: Some(value.clone()) })
        .chain(others)
        .collect()
}

impl Slot {
    /// The argument's own name could hold anything.
    fn field(&self) -> String {
        format!("a{:.16}", trainstop_core::Digest::of(&self.name).to_string())
    }

    /// What to type where the value is not text.
    fn form(&self) -> &'static str {
        match self.original {
            Some(Value::Number(_)) => "a number, written like 1250.50",
            Some(Value::Bool(_)) => "true or false",
            _ => "JSON",
        }
    }

    fn text(&self) -> String {
        match &self.original {
            None => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => format!("{other:#}"),
        }
    }
}

/// As text comes back from a text box.
fn as_typed(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "\u{fffd}")
}
