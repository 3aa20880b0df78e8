//! This module renders the fields of the edit form. A field's `key` is its name in the form, and the keys of the fields
//! inside it start with that name. `assets/editing.js` works the buttons that add and remove fields.

use maud::{Markup, html};
use serde_json::Value;

use super::field::{EditControl, EditField, FieldPresence, choice_key, member_key};
use crate::web::text::{json_value, name, shortened};

const MAX_DESCRIPTION_CHARS: usize = 160;

/// Renders a field's control, with no label.
pub fn control(field: &EditField<'_>, key: &str) -> Markup {
    html! {
        @match &field.control {
            EditControl::Text => (text_box(key, &field.text(), false)),
            EditControl::Json => (text_box(key, &field.json(), true)),
            // A phone's keypad for decimals has no minus sign, so only money asks for it.
            EditControl::Number { .. } => { input.number id=(key) name=(key) value=(field.text()); }
            EditControl::Amount { .. } => { input.number id=(key) name=(key) value=(field.text()) inputmode="decimal"; }
            EditControl::Switch => {
                // A browser sends nothing for a switch that is off. If both are sent, the later one counts.
                input type="hidden" name=(key) value="false";
                span.switch {
                    input id=(key) name=(key) type="checkbox" role="switch" value="true" checked[field.initial == Some(&Value::Bool(true))];
                }
            }
            EditControl::Choice(choices) => {
                @let are_all_text = choices.iter().all(|choice| choice.is_string());
                select id=(key) name=(key) {
                    @for choice in choices {
                        option value=(choice_key(choice)) selected[field.initial == Some(*choice)] { (choice_label(choice, are_all_text)) }
                    }
                }
            }
            EditControl::List { items, blank } => {
                @for (index, item) in items.iter().enumerate() {
                    (labelled(item, &format!("{key}-{index}"), &html! { "Item " (index + 1) }, false))
                }
                (adder(blank, key, false))
            }
            EditControl::Object { members, blank } => {
                @for (member_name, member) in members { (labelled(member, &member_key(key, member_name), &name(member_name), false)) }
                @if let Some(blank) = blank { (adder(blank, key, true)) }
            }
            EditControl::Untyped => {
                (text_box(key, "", false))
                label.minor for={ (key) "-type" } { "Send it as" }
                select id={ (key) "-type" } name={ (key) "-type" } {
                    option value="text" { "Text" }
                    option value="number" { "A number" }
                    option value="json" { "JSON, such as true or [1, 2]" }
                }
            }
            EditControl::Derived => { @if let Some(value) = field.original { (json_value(value)) } }
        }
    }
}

/// Renders a field with its label, and with the buttons that change what is sent for it.
fn labelled(field: &EditField<'_>, key: &str, label: &Markup, needs_name: bool) -> Markup {
    let is_derived = matches!(field.control, EditControl::Derived);
    let is_group = matches!(field.control, EditControl::List { .. } | EditControl::Object { .. });
    let title = html! { (label) @if let Some(hint) = hint(field) { span.dim.in-given { " (" (hint) ")" } } };
    html! {
        div.field data-presence=(field.presence.word()) data-new[field.original.is_none()] {
            input type="hidden" name={ (key) "-is" } value=(field.presence.word());
            div.field-head {
                @if is_group || is_derived { span.field-name id={ (key) "-name" } { (title) } } @else { label.field-name for=(key) { (title) } }
                @if !is_derived { (presence_buttons(field, label)) }
            }
            @if let Some(description) = field.description { p.field-help { (shortened(description, MAX_DESCRIPTION_CHARS)) } }
            @if needs_name {
                div.field-body.key.in-given.in-json.in-null {
                    label.minor for={ (key) "-key" } { "Its name" }
                    input id={ (key) "-key" } name={ (key) "-key" };
                }
            }
            div.field-body.in-given.group[is_group] role=[is_group.then_some("group")] aria-labelledby=[is_group.then(|| format!("{key}-name"))] {
                (control(field, key))
            }
            @if field.offers_json {
                div.field-body.in-json {
                    label.minor for={ (key) "-json" } { (json_hint(field)) }
                    (text_box(&format!("{key}-json"), &field.json(), true))
                }
            }
        }
    }
}

/// Renders every button that a field can need. Each has the class of the presences in which it is shown.
fn presence_buttons(field: &EditField<'_>, label: &Markup) -> Markup {
    let button = |to: FieldPresence, shown: &str, text: &str| {
        html! { button type="button" class={ "quiet " (shown) } data-becomes=(to.word()) { (text) span.unseen { " " (label) } } }
    };
    html! {
        @if field.is_nullable {
            span.chip.in-null { "null" }
            (button(FieldPresence::Given, "in-null", "Set a value"))
            (button(FieldPresence::Null, "in-given", "Set to null"))
        }
        @if field.offers_json {
            (button(FieldPresence::Json, "in-given", "Use JSON"))
            (button(FieldPresence::Given, "in-json", "Use the form"))
        }
        @if field.is_optional {
            (button(FieldPresence::Absent, "in-given in-json in-null", "Remove"))
            @if field.original.is_some() {
                span.chip.warn.in-absent { "Removed" }
                (button(field.presence, "in-absent", "Put back"))
            } @else {
                (button(FieldPresence::Given, "in-absent", "Add"))
            }
        }
    }
}

/// Renders the button that adds an entry, and the entry's template. The script replaces `new` in its keys with `n0`,
/// `n1` and so on.
fn adder(blank: &EditField<'_>, key: &str, needs_name: bool) -> Markup {
    html! {
        template id={ (key) "-new" } { (labelled(blank, &format!("{key}-new"), &html! { @if needs_name { "New field" } @else { "New item" } }, needs_name)) }
        button.adder type="button" data-adds=(key) { @if needs_name { "Add a field" } @else { "Add an item" } }
    }
}

fn text_box(key: &str, text: &str, is_json: bool) -> Markup {
    let rows = (text.lines().count() + text.len() / 70).clamp(1, 16);
    // A browser drops a line break that directly follows `<textarea>`, so an extra one protects the text's own.
    html! { textarea.json[is_json] id=(key) name=(key) rows=(rows) { "\n" (text) } }
}

fn hint<'a>(field: &'a EditField<'_>) -> Option<&'a str> {
    match &field.control {
        EditControl::Amount { hint, .. } => Some(hint),
        // The gate does not know a number's unit, so the hint gives no example that could mislead.
        EditControl::Number { is_whole: true } => Some("a whole number"),
        EditControl::Number { is_whole: false } => Some("a number"),
        EditControl::Json => Some(json_hint(field)),
        EditControl::Untyped if field.has_money => Some("money is in whole units, such as dollars and not cents"),
        EditControl::Derived => Some("the gate fills this in"),
        _ => None,
    }
}

fn json_hint(field: &EditField<'_>) -> &'static str {
    if field.has_money { "JSON, with money in whole units, such as dollars and not cents" } else { "JSON" }
}

/// Returns the text of a menu's option. An option cannot hold markup, so hidden characters are shown as escapes.
fn choice_label(choice: &Value, are_all_text: bool) -> String {
    let Value::String(text) = choice else { return choice.to_string() };
    let quoted = format!("{text:?}");
    let is_plain = quoted.len() == text.len() + 2 && !text.is_empty() && text.trim() == text;
    if is_plain && are_all_text { text.clone() } else { quoted }
}
