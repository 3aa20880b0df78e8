//! Compares the query, headers and body that a program sent with those that a tool would send in their place.
//!
//! A message names the place of a difference, but never what the tool would send there, which the policy may mean to
//! keep from the agent.

use serde_json::{Map, Value};

use super::BodyEncoding;
use super::inverse::{RequestFit, SentRequest};
use crate::base::json;
use crate::policy::template::inverse::{TemplateMismatch, ValueNotation};
use crate::values::form::{form_fields, query_fields};

/// The number of characters of a program's own key that a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// The parts of a request other than its method and path, parsed.
pub(super) struct RequestFields {
    pub query: Value,
    pub headers: Value,
    pub body: Option<Value>,
    encoding: BodyEncoding,
}

/// A part of a request in which a difference was found.
#[derive(Clone, Copy)]
pub(super) enum RequestPart {
    Query,
    Header,
    Body,
}

/// Something that a program sent, and that the tool would not send. `path` leads to it, from the inside out.
struct SentDifference {
    path: Vec<String>,
    /// True if the tool would send nothing at that place, and false if it would send another value.
    is_unnamed: bool,
}

impl RequestFields {
    /// Parses a request. The body is read in the tool's `encoding` whatever its `Content-Type` says, because the gate
    /// sets that header itself, and because curl labels JSON as a form by default.
    pub fn parse(request: SentRequest<'_>, encoding: BodyEncoding) -> Result<Self, String> {
        let query = query_fields(request.url.query().unwrap_or_default()).map_err(|why| format!("Its query {why}."))?;
        let headers = request.headers.iter().map(|(name, value)| (name.clone(), value.trim().into()));
        let body = match (request.body, encoding) {
            (None, _) => return Err("Its body must be text, and no larger than `limits.request_bytes`.".to_owned()),
            (Some(""), _) => None,
            (Some(text), BodyEncoding::Form) if text.starts_with('{') => {
                return Err("Its body must be a form, and not JSON.".to_owned());
            }
            (Some(text), BodyEncoding::Form) => Some(form_fields(text).map_err(|why| format!("Its form {why}."))?),
            (Some(text), BodyEncoding::Json) => {
                let parsed = json::parse(text.as_bytes(), request.max_depth);
                Some(parsed.map_err(|why| format!("Its body cannot be read as JSON: {why}."))?)
            }
        };
        Ok(Self { query, headers: Map::from_iter(headers).into(), body, encoding })
    }

    /// Confirms that everything in these fields is also in `rendered`, unchanged.
    pub fn compare(&self, rendered: &Self) -> Result<RequestFit, String> {
        // An empty object says as little as no body does.
        let nothing = Value::Object(Map::new());
        let [body, rendered_body] = [self, rendered].map(|fields| fields.body.as_ref().unwrap_or(&nothing));
        let [headers, rendered_headers] = [self, rendered].map(Self::headers_of_the_call);
        let parts = [
            (RequestPart::Query, &self.query, &rendered.query, ValueNotation::Text),
            (RequestPart::Header, &headers, &rendered_headers, ValueNotation::Json),
            (RequestPart::Body, body, rendered_body, self.encoding.notation()),
        ];
        let mut fit = RequestFit::Same;
        for (part, sent, rendered, notation) in parts {
            fit = fit.min(compare(sent, rendered, notation).map_err(|difference| difference.message(part))?);
        }
        Ok(fit)
    }

    fn headers_of_the_call(&self) -> Value {
        let mut headers = self.headers.as_object().cloned().unwrap_or_default();
        headers.retain(|name, _| !is_gates_own_header(name));
        headers.into()
    }
}

impl RequestPart {
    /// Says that what the program sent at `key` does not fit the tool. An empty key stands for the whole part.
    pub fn fault(self, key: &str, mismatch: TemplateMismatch) -> String {
        let subject = self.describe(key);
        match mismatch {
            TemplateMismatch::Differs => format!(
                "Its {subject} is not what the tool sends there. The policy or the run may fix that value, or another \
                 part of the request may give it differently."
            ),
            TemplateMismatch::Ambiguous => format!("Its {subject} can be read in more than one way."),
        }
    }

    fn describe(self, key: &str) -> String {
        match self {
            Self::Query => format!("query parameter `{key:.MAX_QUOTED_CHARS$}`"),
            Self::Header => format!("header `{key:.MAX_QUOTED_CHARS$}`"),
            Self::Body if key.is_empty() => "body".to_owned(),
            Self::Body => format!("body field `{key:.MAX_QUOTED_CHARS$}`"),
        }
    }
}

impl SentDifference {
    fn inside(mut self, step: impl ToString) -> Self {
        self.path.push(step.to_string());
        self
    }

    fn message(mut self, part: RequestPart) -> String {
        self.path.reverse();
        let key = self.path.join(".");
        if self.is_unnamed {
            format!("The tool does not name the {}. Leave it out.", part.describe(&key))
        } else {
            part.fault(&key, TemplateMismatch::Differs)
        }
    }
}

/// Returns whether the gate sets a header itself for a tool's call, so that the program's value does not matter.
pub(super) fn is_gates_own_header(name: &str) -> bool {
    ["accept", "content-type", "user-agent"].contains(&name) || name.starts_with("accept-")
}

fn compare(sent: &Value, rendered: &Value, notation: ValueNotation) -> Result<RequestFit, SentDifference> {
    let differs = || SentDifference { path: Vec::new(), is_unnamed: false };
    if let (Value::Object(sent), Value::Object(rendered)) = (sent, rendered) {
        let mut fit = if sent.len() == rendered.len() { RequestFit::Same } else { RequestFit::WithAdditions };
        for (key, value) in sent {
            let other =
                rendered.get(key).ok_or_else(|| SentDifference { path: vec![key.clone()], is_unnamed: true })?;
            fit = fit.min(compare(value, other, notation).map_err(|difference| difference.inside(key))?);
        }
        return Ok(fit);
    }
    if [sent, rendered].iter().all(|value| !value.is_array() && !value.is_object()) {
        return if is_same_scalar(sent, rendered, notation) { Ok(RequestFit::Same) } else { Err(differs()) };
    }
    let lists = notation.items(sent).zip(notation.items(rendered));
    let (sent, rendered) = lists.filter(|(sent, rendered)| sent.len() == rendered.len()).ok_or_else(differs)?;
    let mut fit = RequestFit::Same;
    for (index, (item, other)) in sent.into_iter().zip(rendered).enumerate() {
        fit = fit.min(compare(item, other, notation).map_err(|difference| difference.inside(index))?);
    }
    Ok(fit)
}

/// Compares numbers by value. In text, the tool writes a number that was sent as `10.50` in its plain form, `10.5`.
fn is_same_scalar(sent: &Value, rendered: &Value, notation: ValueNotation) -> bool {
    match (sent, rendered) {
        _ if sent == rendered => true,
        (Value::Number(sent), Value::Number(rendered)) => json::plain_decimal(sent) == json::plain_decimal(rendered),
        (Value::String(sent), Value::String(rendered)) if notation == ValueNotation::Text => {
            matches!(json::parse(sent.as_bytes(), 0), Ok(Value::Number(number)) if json::plain_decimal(&number) == *rendered)
        }
        _ => false,
    }
}
