//! This module reads a posted edit form back into arguments. A value that the reviewer did not change is copied from
//! the call, and does not pass through the browser.

use serde_json::{Map, Value};
use trainstop_core::base::json;
use trainstop_core::values::amount::Amount;

use super::field::{EditControl, EditField, FieldPresence, choice_key, member_key};
use super::text_box::apply_edit;
use crate::text::truncate_with_ellipsis;
use crate::web::visitor::FormFields;

const NUMBER: &str = "a number, written in digits with no comma";

/// Something that the reviewer typed and that cannot be read.
pub struct TypingError {
    /// The name in the form of the box that is at fault.
    pub key: String,
    pub message: String,
}

pub struct PostedEdit<'a> {
    pub fields: &'a FormFields,
    pub max_json_depth: usize,
}

impl PostedEdit<'_> {
    /// Returns the value in a field's control. `title` names the field in an error.
    pub fn control(&self, field: &EditField<'_>, key: &str, title: &str) -> Result<Value, TypingError> {
        let must_be = |what: &str| TypingError { key: key.to_owned(), message: format!("`{title}` must be {what}.") };
        let number = |text: &str| json::parse(text.trim().as_bytes(), 1).ok().filter(Value::is_number);
        let typed = self.fields.exact(key).unwrap_or_default();
        let unchanged = field.initial.filter(|_| typed.trim() == field.text()).cloned();
        match &field.control {
            EditControl::Text => Ok(apply_edit(&field.text(), typed).into()),
            EditControl::Number { .. } => unchanged.or_else(|| number(typed)).ok_or_else(|| must_be(NUMBER)),
            EditControl::Amount { hint, is_text } => {
                let amount = Amount::parse(typed.trim());
                let changed =
                    || if *is_text { amount.map(|_| typed.trim().into()) } else { number(&amount?.canonical()) };
                unchanged.or_else(changed).ok_or_else(|| must_be(hint))
            }
            EditControl::Switch => Ok((typed == "true").into()),
            EditControl::Choice(choices) => {
                let chosen = choices.iter().copied().find(|choice| choice_key(choice) == typed);
                chosen.cloned().ok_or_else(|| must_be("one of its choices, which have changed. Reload the page"))
            }
            EditControl::List { items, blank } => self.list(items, blank, key, title),
            EditControl::Object { members, blank } => self.object(members, blank.as_deref(), key, title),
            EditControl::Json => self.json(field, key, title),
            EditControl::Untyped => match self.fields.text(&format!("{key}-type")) {
                "number" => number(typed).ok_or_else(|| must_be(NUMBER)),
                "json" => self.json(field, key, title),
                _ => Ok(apply_edit("", typed).into()),
            },
            EditControl::Derived => Ok(field.original.cloned().unwrap_or_default()),
        }
    }

    /// Returns what is to be sent for a field, or `None` if it is left out. A field that the form did not have stays as
    /// it was.
    fn value(&self, field: &EditField<'_>, key: &str, title: &str) -> Result<Option<Value>, TypingError> {
        match self.presence(key) {
            None => Ok(field.original.cloned()),
            Some(FieldPresence::Absent) => Ok(None),
            Some(FieldPresence::Null) => Ok(Some(Value::Null)),
            Some(FieldPresence::Json) => self.json(field, &format!("{key}-json"), title).map(Some),
            Some(FieldPresence::Given) => self.control(field, key, title).map(Some),
        }
    }

    fn list(
        &self,
        items: &[EditField<'_>],
        blank: &EditField<'_>,
        key: &str,
        title: &str,
    ) -> Result<Value, TypingError> {
        let given = items.iter().enumerate().map(|(index, item)| (item, format!("{key}-{index}")));
        let mut values = Vec::new();
        for (index, (item, key)) in given.chain(self.added_keys(key).map(|key| (blank, key))).enumerate() {
            values.extend(self.value(item, &key, &within(title, &format!("item {}", index + 1)))?);
        }
        Ok(values.into())
    }

    fn object(
        &self,
        members: &[(&str, EditField<'_>)],
        blank: Option<&EditField<'_>>,
        key: &str,
        title: &str,
    ) -> Result<Value, TypingError> {
        let mut values = Map::new();
        for (name, member) in members {
            let value = self.value(member, &member_key(key, name), &within(title, name))?;
            values.extend(value.map(|value| ((*name).to_owned(), value)));
        }
        let Some(blank) = blank else { return Ok(values.into()) };
        for added in self.added_keys(key) {
            let key = format!("{added}-key");
            let name = self.fields.text(&key);
            let title = within(title, if name.is_empty() { "new field" } else { name });
            let Some(value) = self.value(blank, &added, &title)? else { continue };
            if name.is_empty() || values.insert(name.to_owned(), value).is_some() {
                return Err(TypingError { key, message: format!("`{title}` needs a name of its own.") });
            }
        }
        Ok(values.into())
    }

    fn json(&self, field: &EditField<'_>, key: &str, title: &str) -> Result<Value, TypingError> {
        let typed = self.fields.text(key).replace("\r\n", "\n");
        if let Some(initial) = field.initial.filter(|_| typed == field.json()) {
            return Ok(initial.clone());
        }
        json::parse(typed.as_bytes(), self.max_json_depth)
            .map_err(|why| TypingError { key: key.to_owned(), message: format!("`{title}` must be JSON: {why}.") })
    }

    fn presence(&self, key: &str) -> Option<FieldPresence> {
        let word = self.fields.get(&format!("{key}-is"))?;
        FieldPresence::ALL.into_iter().find(|presence| presence.word() == word)
    }

    /// Returns the keys of the entries that were added to a list or an object. The size of the form bounds them.
    fn added_keys(&self, key: &str) -> impl Iterator<Item = String> {
        (0_usize..).map(move |index| format!("{key}-n{index}")).take_while(|key| self.presence(key).is_some())
    }
}

fn within(title: &str, name: &str) -> String {
    let name = truncate_with_ellipsis(name, 40);
    if title.is_empty() { name } else { format!("{title} › {name}") }
}
