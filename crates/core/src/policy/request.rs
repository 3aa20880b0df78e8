//! Builds the HTTP request or the command line for a call, in a way that keeps each argument as data.
//!
//! The `schema` check builds the request once to confirm that the arguments can be sent. The executor builds the
//! request again from the bytes in the permit.

mod comparison;
mod endpoint;
pub(crate) mod inverse;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};
use url::Url;

use crate::base::json::scalar_text;
use crate::base::words::words;
use crate::policy::{Bindings, JsonTemplate, Template, UnboundPlaceholder};

/// The characters that are percent-encoded, which are all except RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The limit on the combined size of a request's path, query and header values. The limit is generous, since servers
/// commonly accept only 8 kB for the request line and for each header.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// The size of the longest command-line argument that Linux accepts.
const MAX_COMMAND_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// The limit on the size of an encoded form. A form repeats the parent's key for each nested value, so it can be far
/// larger than the arguments.
const MAX_FORM_BYTES: usize = 16 << 20;
const MAX_FORM_KEY_BYTES: usize = 1024;

words! {
    /// The method of an HTTP request.
    pub enum HttpMethod {
        Get = "GET",
        Head = "HEAD",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
    }
}

words! {
    /// The format of a request's body. The default is `json`.
    pub enum BodyEncoding {
        Json = "json",
        Form = "form",
    }
}

/// The compiled form of a tool's `request` key, from which an HTTP request is built for each call.
#[derive(Debug)]
pub struct RequestTemplate {
    pub(crate) method: HttpMethod,
    /// The templates for the segments of the path.
    pub(crate) segments: Vec<Template>,
    pub(crate) query: Vec<(String, JsonTemplate)>,
    pub(crate) headers: Vec<(String, JsonTemplate)>,
    pub(crate) body: Option<JsonTemplate>,
    pub(crate) encoding: BodyEncoding,
    /// The names of the arguments that no template includes. These arguments form the body, or go in the query if the
    /// method has no body.
    pub(crate) remaining_arguments: Vec<String>,
}

/// An HTTP request with a call's arguments filled in. The request has no base URL or credential yet.
#[derive(Debug)]
pub struct RenderedRequest {
    pub method: HttpMethod,
    /// The path, already percent-encoded.
    path: String,
    /// The query string, already percent-encoded.
    query: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
}

/// The reason why a call's arguments cannot be put into an HTTP request or a command line.
#[derive(Debug)]
pub struct UnsendableArguments {
    /// The argument that causes the problem, if a single argument does.
    pub argument: Option<String>,
    pub message: String,
}

impl HttpMethod {
    pub(crate) fn has_body(self) -> bool {
        !matches!(self, Self::Get | Self::Head)
    }
}

impl RequestTemplate {
    pub fn render(&self, bindings: Bindings<'_>) -> Result<RenderedRequest, UnsendableArguments> {
        let others =
            self.remaining_arguments.iter().filter_map(|name| Some((name.clone(), bindings.args.get(name)?.clone())));
        let mut query = JsonTemplate::render_fields_omitting_absent(&self.query, bindings)?;
        let mut others = Map::from_iter(others);
        if !self.method.has_body() {
            // An argument must not replace a query parameter that the policy sets.
            others.retain(|name, _| !self.query.iter().any(|(key, _)| key == name));
            query.append(&mut others);
        }
        let body = match &self.body {
            Some(body) => body.render_omitting_absent(bindings)?,
            None if others.is_empty() && (self.method == HttpMethod::Delete || !self.method.has_body()) => None,
            None => Some(others.into()),
        };
        let mut headers = self.headers(bindings)?;
        let body = body.map(|body| self.encoding.write(&body)).transpose()?.map(|(content_type, body)| {
            if !headers.iter().any(|(name, _)| name == "content-type") {
                headers.push(("content-type".to_owned(), content_type.to_owned()));
            }
            body
        });
        let path = self.path(bindings)?;
        let query = query_string(&query)?;
        if path.len() + query.len() + headers.iter().map(|(_, value)| value.len()).sum::<usize>() > MAX_HEAD_BYTES {
            return Err(unsendable(None, format!("make a URL and headers of more than {MAX_HEAD_BYTES} bytes")));
        }
        Ok(RenderedRequest { method: self.method, path, query, headers, body })
    }

    fn path(&self, bindings: Bindings<'_>) -> Result<String, UnsendableArguments> {
        self.segments.iter().try_fold(String::new(), |path, template| {
            let segment = template.render_escaped(bindings, percent_encode)?;
            // An empty, `.` or `..` segment would make the URL point at a different resource.
            if ["", ".", ".."].contains(&segment.as_str()) && !template.is_literal() {
                return Err(unsendable(
                    template.arguments().next(),
                    "is a part of a URL, and cannot be empty, `.` or `..`",
                ));
            }
            Ok(path + "/" + &segment)
        })
    }

    fn headers(&self, bindings: Bindings<'_>) -> Result<Vec<(String, String)>, UnsendableArguments> {
        let mut headers = Vec::new();
        for (name, shape) in &self.headers {
            let Some(value) = shape.render_omitting_absent(bindings)?.filter(|value| !value.is_null()) else {
                continue;
            };
            let is_plain = |text: &str| text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
            let fault =
                || unsendable(shape.arguments().first().copied(), "goes in a header, and must be one line of ASCII");
            headers.push((name.clone(), scalar_text(&value).filter(|text| is_plain(text)).ok_or_else(fault)?.into()));
        }
        Ok(headers)
    }
}

impl RenderedRequest {
    pub fn url(&self, base: &Url) -> Url {
        let mut url = base.clone();
        url.set_path(&[base.path().trim_end_matches('/'), &self.path].concat());
        url.set_query(Some(self.query.as_str()).filter(|query| !query.is_empty()));
        url
    }
}

impl BodyEncoding {
    /// Serializes `body`, and returns the content type and the text.
    fn write(self, body: &Value) -> Result<(&'static str, String), UnsendableArguments> {
        if self == Self::Json {
            return Ok(("application/json", body.to_string()));
        }
        let mut form = String::new();
        let fields = body
            .as_object()
            .ok_or_else(|| unsendable(None, "must make an object, because the request is sent as a form"))?;
        for (name, value) in fields.iter() {
            add_to_form(&mut form, name, value)?;
        }
        Ok(("application/x-www-form-urlencoded", form))
    }
}

impl From<UnboundPlaceholder> for UnsendableArguments {
    fn from(unbound: UnboundPlaceholder) -> Self {
        match unbound {
            UnboundPlaceholder::Argument(name) | UnboundPlaceholder::Undo(name) => {
                unsendable(Some(&name), "must be given, as text or a number")
            }
            UnboundPlaceholder::Run(field) => {
                Self { argument: None, message: format!("This tool needs a run that has a {field}") }
            }
        }
    }
}

/// Builds a program's arguments. Each template becomes exactly one argument, even if its value contains spaces or
/// quotes.
pub fn command_line(words: &[Template], bindings: Bindings<'_>) -> Result<Vec<String>, UnsendableArguments> {
    let render = |template: &Template| match template.render(bindings)? {
        word if word.contains('\0') || word.len() > MAX_COMMAND_ARGUMENT_BYTES => {
            let fault =
                format!("goes on a command line, and must have no NUL and at most {MAX_COMMAND_ARGUMENT_BYTES} bytes");
            Err(unsendable(template.arguments().next(), fault))
        }
        word => Ok(word),
    };
    words.iter().map(render).collect()
}

/// Returns true if `text` is a token as RFC 9110 defines it, which is the syntax of a header's name.
pub(crate) fn is_http_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

/// Returns true for a header that only the gate may set, because the header routes the request, frames it or identifies
/// its action. `name` must be in lower case.
pub(crate) fn is_reserved_header(name: &str) -> bool {
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "idempotency-key"].contains(&name)
}

/// Encodes a query string. A list repeats its key for each item. An object is refused, because it could add keys that
/// the policy never named.
fn query_string(fields: &Map<String, Value>) -> Result<String, UnsendableArguments> {
    let mut query = String::new();
    for (name, value) in fields {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            match scalar_text(item) {
                Some(text) => add_pair(&mut query, name, &text)?,
                None if item.is_null() => {}
                None => {
                    return Err(unsendable(
                        None,
                        format!("must give `{name}` text or numbers, because it goes in the URL"),
                    ));
                }
            }
        }
    }
    Ok(query)
}

/// Appends `value` to a form, and writes nested values as `a[b]=c` and `a[0]=c`.
fn add_to_form(form: &mut String, key: &str, value: &Value) -> Result<(), UnsendableArguments> {
    match value {
        _ if key.len() > MAX_FORM_KEY_BYTES => Err(unsendable(None, "have too long a key to be sent in a form")),
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| {
            if name.is_empty() || name.contains(['[', ']']) {
                return Err(unsendable(None, "go in a form, where a key cannot be empty or hold a bracket"));
            }
            add_to_form(form, &format!("{key}[{name}]"), value)
        }),
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(index, item)| add_to_form(form, &format!("{key}[{index}]"), item))
        }
        _ => scalar_text(value).map_or(Ok(()), |text| add_pair(form, key, &text)),
    }
}

fn add_pair(form: &mut String, key: &str, value: &str) -> Result<(), UnsendableArguments> {
    form.extend([if form.is_empty() { "" } else { "&" }, &percent_encode(key), "=", &percent_encode(value)]);
    if form.len() > MAX_FORM_BYTES {
        return Err(unsendable(None, format!("make a form of more than {MAX_FORM_BYTES} bytes")));
    }
    Ok(())
}

fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn unsendable(argument: Option<&str>, fault: impl std::fmt::Display) -> UnsendableArguments {
    let subject = argument.map_or("The arguments".to_owned(), |name| format!("`{name}`"));
    UnsendableArguments { argument: argument.map(str::to_owned), message: format!("{subject} {fault}") }
}
