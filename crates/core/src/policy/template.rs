//! Text with placeholders, such as `ticket:{args.ticket_id}`. `{{` and `}}` stand for braces.

use serde_json::Value;

use crate::json;
use crate::run::Run;
use crate::status::words;

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

/// A JSON value whose strings are templates.
#[derive(Clone, Debug)]
pub enum Shape {
    Literal(Value),
    Text(Template),
    List(Vec<Shape>),
    Map(Vec<(String, Shape)>),
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    /// A dotted path into the arguments.
    Argument(String),
    Run(RunField),
}

words! {
    pub enum RunField {
        User = "user",
        Tenant = "tenant",
        Agent = "agent",
        Environment = "environment",
    }
}

/// What a placeholder can see.
#[derive(Clone, Copy, Debug)]
pub struct Bindings<'a> {
    pub args: &'a Value,
    pub run: &'a Run,
    pub environment: &'a str,
}

/// A placeholder with no value that can stand in text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unbound {
    Argument(String),
    Run(RunField),
}

impl Template {
    pub(super) fn parse(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some(brace) = text.find(['{', '}']) {
            let (before, rest) = text.split_at(brace);
            parts.push(Part::Text(before.to_owned()));
            if rest.starts_with("{{") || rest.starts_with("}}") {
                parts.push(Part::Text(rest.split_at(1).0.to_owned()));
                text = rest.split_at(2).1;
                continue;
            }
            let (name, after) =
                rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).ok_or("a brace has no partner")?;
            parts.push(placeholder(name.trim()).ok_or_else(|| format!("unknown placeholder `{{{name}}}`"))?);
            text = after;
        }
        parts.push(Part::Text(text.to_owned()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }

    /// Numbers are written by value, so that `7` and `7.0` name one resource.
    pub fn render(&self, bindings: Bindings<'_>) -> Result<String, Unbound> {
        self.render_with(bindings, |_, value| json::scalar_text(value).map(Into::into))
    }

    /// `spell` is given each argument's path and value.
    pub(super) fn render_with(
        &self,
        bindings: Bindings<'_>,
        spell: impl Fn(&str, &Value) -> Option<String>,
    ) -> Result<String, Unbound> {
        self.0.iter().try_fold(String::new(), |text, part| {
            Ok(match part {
                Part::Text(literal) => text + literal,
                Part::Run(field) => text + bindings.run_field(*field).ok_or(Unbound::Run(*field))?,
                Part::Argument(path) => {
                    text + &bindings
                        .argument(path)
                        .and_then(|value| spell(path, value))
                        .ok_or_else(|| Unbound::Argument(path.clone()))?
                }
            })
        })
    }

    /// The top-level arguments that it uses.
    pub(super) fn arguments(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Argument(path) => path.split('.').next(),
            Part::Text(_) | Part::Run(_) => None,
        })
    }

    /// The type of a resource, where the template fixes it: `ticket` in `ticket:{args.id}`.
    pub(crate) fn resource_type(&self) -> Option<&str> {
        match self.0.as_slice() {
            [Part::Text(whole)] => whole.split(':').next(),
            [Part::Text(start), ..] => start.split_once(':').map(|(kind, _)| kind),
            _ => None,
        }
    }
}

impl Shape {
    /// A template that is one placeholder keeps its value's type.
    pub(crate) fn render(&self, bindings: Bindings<'_>) -> Result<Value, Unbound> {
        if let Some(path) = self.lone_argument() {
            return bindings.argument(path).cloned().ok_or_else(|| Unbound::Argument(path.to_owned()));
        }
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Text(template) => template.render(bindings).map(Value::String),
            Self::List(items) => items.iter().map(|item| item.render(bindings)).collect(),
            Self::Map(fields) => fields.iter().map(|(key, value)| Ok((key.clone(), value.render(bindings)?))).collect(),
        }
    }

    /// The dotted path of the argument, if it is one placeholder and nothing more.
    pub(super) fn lone_argument(&self) -> Option<&str> {
        let Self::Text(Template(parts)) = self else { return None };
        if let [Part::Argument(path)] = parts.as_slice() { Some(path) } else { None }
    }

    /// The top-level arguments that it uses.
    pub(super) fn arguments(&self) -> Vec<&str> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Text(template) => template.arguments().collect(),
            Self::List(items) => items.iter().flat_map(Self::arguments).collect(),
            Self::Map(fields) => fields.iter().flat_map(|(_, value)| value.arguments()).collect(),
        }
    }
}

impl<'a> Bindings<'a> {
    fn argument(self, path: &str) -> Option<&'a Value> {
        path.split('.').try_fold(self.args, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        })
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

fn placeholder(name: &str) -> Option<Part> {
    match name.split_once('.')? {
        ("args", path) if path.split('.').all(|step| !step.is_empty() && !step.contains(['{', '[', ' '])) => {
            Some(Part::Argument(path.to_owned()))
        }
        ("run", field) => RunField::from_word(field).map(Part::Run),
        _ => None,
    }
}
