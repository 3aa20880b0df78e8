//! This module serves the form in which a reviewer edits an action's arguments. An edit creates a new action, which
//! goes through all the checks again.

mod text_box;

use axum::response::{IntoResponse, Redirect};
use maud::html;
use serde_json::{Map, Value};
use trainstop_core::base::json;
use trainstop_core::model::approval::Choice;
use trainstop_core::report::money_view::MoneyView;
use trainstop_core::{Action, Policy, Problem, ProblemKind, Status};
use trainstop_engine::VoteRequest;

use super::card::RefusedForm;
use super::decision_form::vote_of;
use super::text::name;
use super::visitor::{FormFields, PageResult, SignedInForm, Visitor, page_status};
use super::{layout, words};
use crate::door::request::{PathParameter, invalid};

/// The form field for one argument. A string is edited as plain text, and any other type as JSON.
struct ArgumentField {
    name: String,
    original: Option<Value>,
    is_text: bool,
    /// A hint about what to type, for a value that is not plain text.
    hint: Option<String>,
}

pub async fn page(PathParameter(id): PathParameter, visitor: Visitor) -> PageResult {
    render(&visitor, &visitor.gate.action(&visitor.caller, id.parse()?).await?.action, None)
}

pub async fn submit(PathParameter(id): PathParameter, SignedInForm(visitor, fields): SignedInForm) -> PageResult {
    let action = visitor.gate.action(&visitor.caller, id.parse()?).await?.action;
    let edit = async {
        let arguments = Some(edited_arguments(&visitor, &action, &fields)?);
        let edit = visitor
            .gate
            .vote(&visitor.caller, action.id(), &VoteRequest { arguments, ..vote_of(Choice::Revise, &fields) })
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
            Ok((page_status(problem.kind), render(&visitor, &action, Some(RefusedForm(&problem.detail, &fields)))?)
                .into_response())
        }
    }
}

fn render(visitor: &Visitor, action: &Action, refused: Option<RefusedForm<'_>>) -> PageResult {
    if action.call.is_proxied() {
        return Err(invalid("A program's own request cannot be edited. Ask for changes in a note instead.").into());
    }
    if refused.is_none() && !action.status.is_pending() {
        return Err(ProblemKind::AlreadyDecided
            .because(format!("It can no longer be edited. {}", words::outcome(action)))
            .into());
    }
    let policy = visitor.gate.policy();
    let main = html! {
        form.narrow method="post" {
            h1 { "Edit: " (words::heading(action, 200)) }
            p.dim { "Your edit takes this request's place. It is checked afresh, and runs only once it has been approved in its turn." }
            @if let Some(RefusedForm(why, _)) = refused { p.note.bad role="alert" { (words::message(why)) } }
            (visitor.csrf_field())
            input type="hidden" name="fingerprint" value=(action.call.fingerprint);
            @for field in argument_fields(action, &policy, &MoneyView::of(&action.call, &policy)) {
                @let text = refused.and_then(|RefusedForm(_, fields)| fields.exact(&field.html_name())).map_or(field.text(), str::to_owned);
                label for=(field.html_name()) { (name(&field.name)) @if let Some(hint) = &field.hint { span.dim { " (" (hint) @if !field.is_text { "; leave it empty to take it out" } ")" } } }
                // A browser drops a line break that directly follows `<textarea>`, so an extra one protects the text's
                // own.
                textarea id=(field.html_name()) name=(field.html_name()) rows=((text.lines().count() + text.len() / 70).clamp(1, 16)) spellcheck="false" { "\n" (text) }
            }
            div.pair { button.go data-default { "Check my edit" } a.button href=(words::path_of(action)) { "Cancel" } }
        }
    };
    layout::page(visitor, "Edit", main)
}

/// Returns the arguments in the posted form. An argument that the reviewer did not change keeps its original value.
fn edited_arguments(visitor: &Visitor, action: &Action, fields: &FormFields) -> Result<Map<String, Value>, Problem> {
    let policy = visitor.gate.policy();
    let (view, depth) = (MoneyView::of(&action.call, &policy), policy.limits().json_depth.saturating_sub(2));
    let mut typed = Map::new();
    for field in argument_fields(action, &policy, &view) {
        let before = field.text();
        let after = fields.exact(&field.html_name()).map(|returned| text_box::apply_edit(&before, returned));
        let value = match after.filter(|after| *after != before) {
            None => field.original,
            Some(text) if field.is_text => Some(text.into()),
            Some(text) if text.trim().is_empty() => None,
            Some(text) => Some(json::parse(text.as_bytes(), depth).map_err(|why| {
                invalid(format!("`{}` must be {}. As JSON: {why}.", field.name, field.hint.unwrap_or_default()))
            })?),
        };
        typed.extend(value.map(|value| (field.name, value)));
    }
    let mut arguments = view.to_arguments(typed.into())?;
    Ok(arguments.as_object_mut().map(std::mem::take).unwrap_or_default())
}

/// Returns a field for each of the call's arguments, followed by one for each other argument in the tool's schema.
fn argument_fields(action: &Action, policy: &Policy, view: &MoneyView<'_>) -> Vec<ArgumentField> {
    let field = |name: &String, original: Option<&Value>, is_text| {
        let hint = if view.has_money(name) { Some(money_hint(view, name, original)) } else { hint(original, is_text) };
        ArgumentField { name: name.clone(), original: original.cloned(), is_text, hint }
    };
    let given = view.shown().as_object().into_iter().flatten();
    let given = given.map(|(name, value)| field(name, Some(value), value.is_string()));
    let properties =
        policy.tool(&action.call.tool).and_then(|tool| tool.schema.as_ref()?.json.get("properties")?.as_object());
    let others = properties.into_iter().flatten().filter(|(name, _)| view.shown().get(name).is_none());
    let others =
        others.map(|(name, schema)| field(name, None, schema.get("type").is_some_and(|kind| kind == "string")));
    given.chain(others).collect()
}

fn hint(original: Option<&Value>, is_text: bool) -> Option<String> {
    let hint = match original {
        _ if is_text => return None,
        // The gate does not know this number's unit, so the hint gives no example that could mislead.
        Some(Value::Number(_)) => "a number, in the tool's own unit",
        Some(Value::Bool(_)) => "true or false",
        _ => "JSON",
    };
    Some(hint.to_owned())
}

fn money_hint(view: &MoneyView<'_>, name: &str, original: Option<&Value>) -> String {
    let amount = match view.currency_of(name) {
        Some(currency) => currency.input_hint(),
        None => "an amount in whole currency units, such as dollars and not cents".to_owned(),
    };
    match original {
        Some(Value::Array(_) | Value::Object(_)) => format!("JSON, in which money is {amount}"),
        _ => amount,
    }
}

impl ArgumentField {
    /// Returns the name of the HTML field. It is a digest, because an argument's name may contain any characters.
    fn html_name(&self) -> String {
        format!("a{:.16}", trainstop_core::Digest::of(&self.name).to_string())
    }

    fn text(&self) -> String {
        match &self.original {
            None => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => format!("{other:#}"),
        }
    }
}
