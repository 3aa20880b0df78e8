//! Templates, which are text with placeholders, such as `ticket:{args.ticket_id}`. `{{` and `}}` are literal braces.

pub(super) mod inverse;

use serde_json::{Map, Value};

use crate::base::json;
use crate::base::words::words;
use crate::model::run::Run;

/// A parsed template: a sequence of literal text and placeholders.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template(Vec<TemplatePart>);

/// A JSON value whose strings are templates.
#[derive(Clone, Debug)]
pub enum JsonTemplate {
    Literal(Value),
    Text(Template),
    List(Vec<JsonTemplate>),
    Map(Vec<(String, JsonTemplate)>),
}

/// One piece of a template.
#[derive(Clone, Debug, PartialEq)]
enum TemplatePart {
    Text(String),
    /// A placeholder such as `{args.a.b}`. The string is the dotted path after `args.`.
    Argument(String),
    Run(RunField),
    /// A placeholder in a rollback's arguments. The string is the whole dotted path, which starts with `before` or
    /// `result`.
    Undo(String),
}

words! {
    /// A field of `run` that templates and expressions can use.
    pub enum RunField {
        User = "user",
        Tenant = "tenant",
        Agent = "agent",
        Environment = "environment",
    }
}

/// The values that templates and expressions can refer to for one call.
#[derive(Clone, Copy, Debug)]
pub struct Bindings<'a> {
    pub args: &'a Value,
    pub run: &'a Run,
    pub environment: &'a str,
    /// An object with the fields `before` and `result`. Only a rollback has these values.
    pub undo: Option<&'a Value>,
    /// The user's words so far, which an expression reads as `run.input`. They are loaded only for a tool that needs
    /// them, and no template can use them.
    pub user_input: Option<&'a str>,
}

/// The error for a placeholder whose value is missing, or cannot be written as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnboundPlaceholder {
    Argument(String),
    Run(RunField),
    Undo(String),
}

impl Template {
    /// Parses a template. The placeholders `before` and `result` are allowed only if `is_for_undo` is true.
    pub(super) fn parse(mut text: &str, is_for_undo: bool) -> Result<Self, String> {
        let mut template = Self::default();
        while let Some(brace) = text.find(['{', '}']) {
            let (before, rest) = text.split_at(brace);
            template.push(TemplatePart::Text(before.to_owned()));
            if rest.starts_with("{{") || rest.starts_with("}}") {
                template.push(TemplatePart::Text(rest.split_at(1).0.to_owned()));
                text = rest.split_at(2).1;
                continue;
            }
            let (name, after) =
                rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).ok_or("a brace has no partner")?;
            let part =
                parse_placeholder(name.trim()).filter(|part| is_for_undo || !matches!(part, TemplatePart::Undo(_)));
            template.push(part.ok_or_else(|| format!("unknown placeholder `{{{name}}}`"))?);
            text = after;
        }
        template.push(TemplatePart::Text(text.to_owned()));
        Ok(template)
    }

    /// Fills in the placeholders. Numbers are normalized, so that `7` and `7.0` name the same resource.
    pub fn render(&self, bindings: Bindings<'_>) -> Result<String, UnboundPlaceholder> {
        self.render_escaped(bindings, str::to_owned)
    }

    /// Fills in the placeholders, and passes each placeholder's text through `escape`. Literal text is not escaped.
    pub(crate) fn render_escaped(
        &self,
        bindings: Bindings<'_>,
        escape: fn(&str) -> String,
    ) -> Result<String, UnboundPlaceholder> {
        self.render_with(bindings, |_, value| json::scalar_text(value).map(|text| escape(&text)))
    }

    /// Fills in the placeholders with the text that `to_text` returns. `to_text` receives the placeholder's dotted path,
    /// if the placeholder is an argument, and its value.
    pub(super) fn render_with(
        &self,
        bindings: Bindings<'_>,
        to_text: impl Fn(Option<&str>, &Value) -> Option<String>,
    ) -> Result<String, UnboundPlaceholder> {
        self.0.iter().try_fold(String::new(), |text, part| {
            let rendered = match part {
                TemplatePart::Text(literal) => return Ok(text + literal),
                TemplatePart::Run(field) => bindings
                    .run_field(*field)
                    .and_then(|value| to_text(None, &value.into()))
                    .ok_or(UnboundPlaceholder::Run(*field)),
                TemplatePart::Argument(path) => value_at_path(Some(bindings.args), path)
                    .and_then(|value| to_text(Some(path), value))
                    .ok_or_else(|| UnboundPlaceholder::Argument(path.clone())),
                TemplatePart::Undo(path) => value_at_path(bindings.undo, path)
                    .and_then(|value| to_text(None, value))
                    .ok_or_else(|| UnboundPlaceholder::Undo(path.clone())),
            };
            Ok(text + &rendered?)
        })
    }

    /// Returns the names of the top-level arguments that the template uses.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &str> {
        self.argument_paths().filter_map(|path| path.split('.').next())
    }

    /// Returns the dotted paths of the arguments that the template uses.
    pub(crate) fn argument_paths(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|part| if let TemplatePart::Argument(path) = part { Some(path.as_str()) } else { None })
    }

    /// Returns the dotted path and the value of each argument that the template uses and that `arguments` contains.
    pub(crate) fn values_in<'a>(&'a self, arguments: &'a Value) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.argument_paths().filter_map(|path| Some((path, value_at_path(Some(arguments), path)?)))
    }

    /// Returns true if the template includes the whole top-level argument `name`, and not only a field of that
    /// argument.
    pub(super) fn includes_whole_argument(&self, name: &str) -> bool {
        self.0.iter().any(|part| matches!(part, TemplatePart::Argument(path) if path == name))
    }

    /// Returns the dotted path of the argument that the template starts with, if it starts with an argument.
    pub(super) fn leading_argument(&self) -> Option<&str> {
        if let TemplatePart::Argument(path) = self.0.first()? { Some(path) } else { None }
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.0.iter().all(|part| matches!(part, TemplatePart::Text(_)))
    }

    /// Returns the resource type if the template has it as literal text, such as `ticket` in `ticket:{args.id}`.
    pub(crate) fn resource_type(&self) -> Option<&str> {
        match self.0.as_slice() {
            [TemplatePart::Text(whole)] => whole.split(':').next(),
            [TemplatePart::Text(start), ..] => start.split_once(':').map(|(kind, _)| kind),
            _ => None,
        }
    }

    /// Replaces each argument placeholder with the template that `arguments` gives for that argument. Returns `None` if
    /// `arguments` does not determine one of the placeholders.
    pub(super) fn substitute(&self, arguments: &[(String, JsonTemplate)]) -> Option<Self> {
        let mut whole = Self::default();
        for part in &self.0 {
            let TemplatePart::Argument(path) = part else {
                whole.push(part.clone());
                continue;
            };
            for part in JsonTemplate::Map(arguments.to_vec()).at(path)?.0 {
                whole.push(part);
            }
        }
        Some(whole)
    }

    /// Appends a part. Adjacent text is merged and empty text is dropped, so that equivalent templates compare as
    /// equal.
    fn push(&mut self, part: TemplatePart) {
        match (self.0.last_mut(), part) {
            (Some(TemplatePart::Text(last)), TemplatePart::Text(text)) => last.push_str(&text),
            (_, TemplatePart::Text(text)) if text.is_empty() => {}
            (_, part) => self.0.push(part),
        }
    }
}

impl JsonTemplate {
    /// Fills in every template in the value. A string that is a single placeholder keeps the JSON type of the
    /// placeholder's value.
    pub(crate) fn render(&self, bindings: Bindings<'_>) -> Result<Value, UnboundPlaceholder> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Text(template) => match template.0.as_slice() {
                [TemplatePart::Argument(path)] => value_at_path(Some(bindings.args), path)
                    .cloned()
                    .ok_or_else(|| UnboundPlaceholder::Argument(path.clone())),
                [TemplatePart::Undo(path)] => {
                    value_at_path(bindings.undo, path).cloned().ok_or_else(|| UnboundPlaceholder::Undo(path.clone()))
                }
                _ => template.render(bindings).map(Value::String),
            },
            Self::List(items) => items.iter().map(|item| item.render(bindings)).collect(),
            Self::Map(fields) => fields.iter().map(|(key, value)| Ok((key.clone(), value.render(bindings)?))).collect(),
        }
    }

    /// Renders like [`JsonTemplate::render`], but omits a field or list item that is a single placeholder for an
    /// argument that the call does not give. A missing field of `run` is still an error, so that a filter by tenant
    /// cannot silently disappear.
    pub(crate) fn render_omitting_absent(&self, bindings: Bindings<'_>) -> Result<Option<Value>, UnboundPlaceholder> {
        match self {
            Self::Map(fields) => {
                Self::render_fields_omitting_absent(fields, bindings).map(|fields| Some(fields.into()))
            }
            Self::List(items) => items
                .iter()
                .filter_map(|item| item.render_omitting_absent(bindings).transpose())
                .collect::<Result<_, _>>()
                .map(Some),
            _ if self.sole_argument().is_some() => Ok(self.render(bindings).ok()),
            _ => self.render(bindings).map(Some),
        }
    }

    /// Renders each field with [`JsonTemplate::render_omitting_absent`], and collects the fields that remain.
    pub(crate) fn render_fields_omitting_absent(
        fields: &[(String, Self)],
        bindings: Bindings<'_>,
    ) -> Result<Map<String, Value>, UnboundPlaceholder> {
        let present = |(key, shape): &(String, Self)| {
            Some(shape.render_omitting_absent(bindings).transpose()?.map(|value| (key.clone(), value)))
        };
        fields.iter().filter_map(present).collect()
    }

    /// Returns the argument's dotted path if this value is exactly one argument placeholder, such as `"{args.amount}"`.
    pub(super) fn sole_argument(&self) -> Option<&str> {
        let Self::Text(Template(parts)) = self else { return None };
        if let [TemplatePart::Argument(path)] = parts.as_slice() { Some(path) } else { None }
    }

    /// Returns the names of the top-level arguments that the value's templates use.
    pub(crate) fn arguments(&self) -> Vec<&str> {
        self.templates().into_iter().flat_map(Template::arguments).collect()
    }

    /// Returns the dotted paths into `before` and `result` that the value's templates use.
    pub(crate) fn undo_paths(&self) -> impl Iterator<Item = &str> {
        let parts = self.templates().into_iter().flat_map(|template| &template.0);
        parts.filter_map(|part| if let TemplatePart::Undo(path) = part { Some(path.as_str()) } else { None })
    }

    pub(super) fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(fields) => fields.iter().flat_map(|(_, value)| value.templates()).collect(),
        }
    }

    /// Returns the part of this value at a dotted path as a text template, or `None` if that part is missing or is not
    /// text or a scalar.
    fn at(&self, path: &str) -> Option<Template> {
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        match self {
            Self::Text(template) if path.is_empty() => Some(template.clone()),
            Self::Literal(value) if path.is_empty() => {
                Some(Template(vec![TemplatePart::Text(json::scalar_text(value)?.into())]))
            }
            Self::Map(fields) => fields.iter().find(|(key, _)| key == step)?.1.at(rest),
            Self::List(items) => items.get(step.parse::<usize>().ok()?)?.at(rest),
            Self::Text(_) | Self::Literal(_) => {
                Some(Template(vec![TemplatePart::Argument(format!("{}.{path}", self.sole_argument()?))]))
            }
        }
    }
}

impl<'a> Bindings<'a> {
    pub fn new(args: &'a Value, run: &'a Run, environment: &'a str) -> Self {
        Self { args, run, environment, undo: None, user_input: None }
    }

    fn run_field(self, field: RunField) -> Option<&'a str> {
        match field {
            RunField::User => self.run.user.as_deref(),
            RunField::Tenant => self.run.tenant.as_deref(),
            RunField::Agent => Some(&self.run.agent),
            RunField::Environment => Some(self.environment),
        }
    }
}

/// Returns the value at a dotted path such as `items.0.id`.
pub(crate) fn value_at_path<'a>(root: Option<&'a Value>, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(root?, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })
}

/// Parses the text between a placeholder's braces.
fn parse_placeholder(name: &str) -> Option<TemplatePart> {
    if name.split('.').any(|step| step.is_empty() || step.contains(['{', '[', ' '])) {
        return None;
    }
    match name.split_once('.').unwrap_or((name, "")) {
        ("args", path) if !path.is_empty() => Some(TemplatePart::Argument(path.to_owned())),
        ("run", field) => RunField::from_word(field).map(TemplatePart::Run),
        ("before" | "result", _) => Some(TemplatePart::Undo(name.to_owned())),
        _ => None,
    }
}
