//! Runs a template backwards: given what a program sent, finds the values that the template's placeholders stand for.

use serde_json::Value;

use super::{Bindings, JsonTemplate, Template, TemplatePart};
use crate::values::form::{field_at, field_items};

/// A value that a request gives to an argument, or to a field of one.
#[derive(Debug)]
pub(in crate::policy) struct CapturedValue {
    /// The names that lead to the value, starting with the argument's own.
    pub path: Vec<String>,
    pub value: Value,
    pub notation: ValueNotation,
}

/// How a part of a request writes its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::policy) enum ValueNotation {
    /// The values have their JSON types.
    Json,
    /// Every value is text, as in a path, a query, a header or a form.
    Text,
}

/// The reason why a template's placeholders cannot be given values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::policy) enum TemplateMismatch {
    /// No values would make the template give what was sent.
    Differs,
    /// More than one choice of values would.
    Ambiguous,
}

impl Template {
    /// Returns the template's text, if it has text and no placeholder.
    pub(in crate::policy) fn literal_text(&self) -> Option<&str> {
        if let [TemplatePart::Text(text)] = self.0.as_slice() { Some(text) } else { None }
    }

    /// Returns the literal text before, between and after the placeholders. There is one more piece than there are
    /// placeholders, and a piece may be empty. Each piece has been passed through `normalize`.
    pub(in crate::policy) fn literal_pieces(&self, normalize: fn(&str) -> String) -> Vec<String> {
        let between = self.0.split(|part| !matches!(part, TemplatePart::Text(_)));
        between
            .map(|parts| if let [TemplatePart::Text(text)] = parts { normalize(text) } else { String::new() })
            .collect()
    }

    /// Returns the template for a message, with each placeholder as a name in braces.
    pub(in crate::policy) fn outline(&self) -> String {
        let part = |part: &TemplatePart| match part {
            TemplatePart::Text(text) => text.clone(),
            TemplatePart::Argument(path) | TemplatePart::Undo(path) => format!("{{{path}}}"),
            TemplatePart::Run(field) => format!("{{run.{field}}}"),
        };
        self.0.iter().map(part).collect()
    }

    /// Finds the values of the arguments with which the template gives `text`. A placeholder of the run must have the
    /// run's own value. The template's literal text is passed through `normalize` before it is compared.
    pub(in crate::policy) fn capture(
        &self,
        text: &str,
        normalize: fn(&str) -> String,
        bindings: Bindings<'_>,
        captured: &mut Vec<CapturedValue>,
    ) -> Result<(), TemplateMismatch> {
        let mut pieces = Vec::new();
        let mut piece = String::new();
        for part in &self.0 {
            match part {
                TemplatePart::Text(literal) => piece.push_str(&normalize(literal)),
                TemplatePart::Run(field) => {
                    piece.push_str(bindings.run_field(*field).ok_or(TemplateMismatch::Differs)?)
                }
                TemplatePart::Argument(_) => pieces.push(std::mem::take(&mut piece)),
                TemplatePart::Undo(_) => return Err(TemplateMismatch::Differs),
            }
        }
        pieces.push(piece);

        let values = text_between(&pieces, text).ok_or(TemplateMismatch::Differs)?;
        // Every way to divide the text lies between the one found from the start and the one found from the end.
        if text_between_from_end(&pieces, text).as_ref() != Some(&values) {
            return Err(TemplateMismatch::Ambiguous);
        }
        for (path, value) in self.argument_paths().zip(values) {
            captured.push(CapturedValue::at(path, value.into(), ValueNotation::Text));
        }
        Ok(())
    }
}

impl JsonTemplate {
    /// Finds the values of the arguments with which the template gives `sent`. Whatever in `sent` has no placeholder is
    /// passed over, so the caller must render the template again and compare.
    pub(in crate::policy) fn capture(
        &self,
        sent: &Value,
        notation: ValueNotation,
        bindings: Bindings<'_>,
        captured: &mut Vec<CapturedValue>,
    ) -> Result<(), TemplateMismatch> {
        if let Some(path) = self.sole_argument() {
            captured.push(CapturedValue::at(path, sent.clone(), notation));
            return Ok(());
        }
        match self {
            Self::Literal(_) => Ok(()),
            Self::Text(template) => {
                template.capture(sent.as_str().ok_or(TemplateMismatch::Differs)?, str::to_owned, bindings, captured)
            }
            Self::Map(fields) => fields.iter().try_for_each(|(key, shape)| match notation.field(sent, key) {
                Some(value) => shape.capture(value, notation, bindings, captured),
                None => Ok(()),
            }),
            Self::List(shapes) => {
                let items = notation.items(sent).ok_or(TemplateMismatch::Differs)?;
                let mut pairs = shapes_of_items(shapes, items.len())?.into_iter().zip(items);
                pairs.try_for_each(|(shape, item)| shape.capture(item, notation, bindings, captured))
            }
        }
    }
}

impl CapturedValue {
    fn at(dotted_path: &str, value: Value, notation: ValueNotation) -> Self {
        Self { path: dotted_path.split('.').map(str::to_owned).collect(), value, notation }
    }
}

impl ValueNotation {
    pub fn field<'a>(self, fields: &'a Value, key: &str) -> Option<&'a Value> {
        match self {
            Self::Json => fields.get(key),
            Self::Text => field_at(fields, key),
        }
    }

    pub fn items(self, list: &Value) -> Option<Vec<&Value>> {
        match self {
            Self::Json => Some(list.as_array()?.iter().collect()),
            Self::Text => field_items(list),
        }
    }
}

/// Returns the text between the `pieces`, if `text` consists of them in order with any text in between. Each piece is
/// taken at the first place where it occurs.
pub(in crate::policy) fn text_between<'a>(pieces: &[String], text: &'a str) -> Option<Vec<&'a str>> {
    let [first, middle @ .., last] = pieces else { return (pieces == [text]).then(Vec::new) };
    let mut rest = text.strip_prefix(first.as_str())?.strip_suffix(last.as_str())?;
    let mut values = Vec::new();
    for piece in middle {
        let (value, after) = rest.split_once(piece.as_str())?;
        values.push(value);
        rest = after;
    }
    values.push(rest);
    Some(values)
}

/// Works like [`text_between`], but takes each piece at the last place where it occurs.
fn text_between_from_end<'a>(pieces: &[String], text: &'a str) -> Option<Vec<&'a str>> {
    let [first, middle @ .., last] = pieces else { return text_between(pieces, text) };
    let mut rest = text.strip_prefix(first.as_str())?.strip_suffix(last.as_str())?;
    let mut values = Vec::new();
    for piece in middle.iter().rev() {
        let (before, value) = rest.rsplit_once(piece.as_str())?;
        values.push(value);
        rest = before;
    }
    values.push(rest);
    values.reverse();
    Some(values)
}

/// Returns the shapes that a list of `count` items was made from. A shape that is one argument gives no item if the
/// argument is absent, so the items can be told apart only if all such arguments are given, or none.
fn shapes_of_items(shapes: &[JsonTemplate], count: usize) -> Result<Vec<&JsonTemplate>, TemplateMismatch> {
    let always_sent = Vec::from_iter(shapes.iter().filter(|shape| shape.sole_argument().is_none()));
    match count {
        _ if count == shapes.len() => Ok(shapes.iter().collect()),
        _ if count == always_sent.len() => Ok(always_sent),
        _ if (always_sent.len()..shapes.len()).contains(&count) => Err(TemplateMismatch::Ambiguous),
        _ => Err(TemplateMismatch::Differs),
    }
}
