//! Works out the arguments of an operation's tool, and the `request` that carries them to the API.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::document::{ApiDocument, ApiOperation};
use super::schema::{SchemaConverter, describe, is_set};
use crate::cli::init::proposed_tools::{plain_name, unique_name};
use crate::console::client::{items_at, text_at};

const FORM: &str = "application/x-www-form-urlencoded";
/// The headers that the gate sets itself, and those that would turn a GET into another method.
const GATES_HEADERS: &[&str] = &[
    "accept",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "host",
    "idempotency-key",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

/// An operation's arguments and request.
#[derive(Default)]
pub struct OperationRequest {
    /// The schema of each argument.
    pub properties: Map<String, Value>,
    pub required: Vec<String>,
    /// The path, with the policy's placeholders.
    pub path: String,
    /// The placeholders of the path, in its order.
    pub path_arguments: Vec<String>,
    /// The optional parameters that a tool cannot send.
    pub dropped: Vec<String>,
    query: Map<String, Value>,
    headers: Map<String, Value>,
    /// True if the argument `body` is the whole body. Otherwise the body holds the arguments that nothing else uses.
    has_body_argument: bool,
    is_form: bool,
}

impl OperationRequest {
    pub fn of<'a>(operation: &ApiOperation<'a>, document: &'a ApiDocument) -> Result<Self> {
        let has_own_server =
            [operation.definition, operation.shared].iter().any(|it| !items_at(it, "/servers").is_empty());
        ensure!(!has_own_server, "it is served from another address than the rest of the API");
        let (mut request, mut schemas) = (Self::default(), SchemaConverter::new(document));
        let parameters = parameters(operation, document)?;
        // The body's fields keep their names, so they are added first, and a parameter gives way to them.
        request.add_body(operation, &parameters, document, &mut schemas)?;
        let of_body = (std::mem::take(&mut request.properties), std::mem::take(&mut request.required));

        for (index, part) in operation.path.split(['{', '}']).enumerate() {
            if index % 2 == 0 {
                request.path.push_str(part);
                continue;
            }
            let declared = parameters.iter().find(|it| text_at(it, "/in") == "path" && text_at(it, "/name") == part);
            let schema = declared.map(|it| parameter_schema(it, &mut schemas)).transpose()?;
            let schema = schema.unwrap_or_else(|| Map::from_iter([("type".to_owned(), json!("string"))]));
            let placeholder = request.add_argument(("path", part), schema, true, &of_body.0);
            request.path.push_str(&placeholder);
            request.path_arguments.push(placeholder);
        }
        for parameter in parameters {
            let (place, name) = (text_at(parameter, "/in"), text_at(parameter, "/name"));
            let is_gates = place == "header" && GATES_HEADERS.contains(&name.to_lowercase().as_str());
            if ["path", "body", "formData"].contains(&place) || is_gates {
                continue;
            }
            let (mut schema, is_required) = (parameter_schema(parameter, &mut schemas)?, is_set(parameter, "required"));
            if place == "cookie" || schema.get("type").is_some_and(|kind| kind == "object") {
                ensure!(!is_required, "it needs the parameter `{name}` in a form that an HTTP tool cannot send");
                request.dropped.push(name.to_owned());
                continue;
            }
            if let Some(divider) = list_divider(parameter, document).filter(|_| schema.contains_key("items")) {
                let about = schema.get("description").and_then(Value::as_str).unwrap_or_default();
                let about = format!("{about} Separate the values with {divider:?}.").trim().to_owned();
                schema =
                    Map::from_iter([("type".to_owned(), json!("string")), ("description".to_owned(), about.into())]);
            }
            let placeholder = request.add_argument((place, name), schema, is_required, &of_body.0);
            let fields = if place == "header" { &mut request.headers } else { &mut request.query };
            fields.insert(name.to_owned(), placeholder.into());
        }
        request.properties.extend(of_body.0);
        request.required.extend(of_body.1);
        Ok(request)
    }

    /// Returns the tool's `request` key.
    pub fn to_policy(&self, method: &str) -> Value {
        let mut keys = vec![("method", json!(method)), ("path", json!(self.path))];
        let fields = [("query", &self.query), ("headers", &self.headers)].into_iter();
        keys.extend(fields.filter(|(_, fields)| !fields.is_empty()).map(|(key, fields)| (key, json!(fields))));
        keys.extend(self.has_body_argument.then(|| ("body", json!("{args.body}"))));
        keys.extend(self.is_form.then(|| ("encoding", json!("form"))));
        keys.into_iter().collect()
    }

    /// Adds the argument for a parameter, and returns its placeholder.
    fn add_argument(
        &mut self,
        (place, parameter): (&str, &str),
        schema: Map<String, Value>,
        is_required: bool,
        of_body: &Map<String, Value>,
    ) -> String {
        let is_taken = |name: &str| of_body.contains_key(name) || self.properties.contains_key(name);
        let plain = plain_name(parameter);
        let name = unique_name(if is_taken(&plain) { format!("{place}_{plain}") } else { plain }, is_taken);
        self.required.extend(is_required.then(|| name.clone()));
        self.properties.insert(name.clone(), schema.into());
        format!("{{args.{name}}}")
    }

    fn add_body<'a>(
        &mut self,
        operation: &ApiOperation<'a>,
        parameters: &[&'a Value],
        document: &'a ApiDocument,
        schemas: &mut SchemaConverter<'a>,
    ) -> Result<()> {
        for field in parameters.iter().filter(|it| text_at(it, "/in") == "formData") {
            let name = text_at(field, "/name").to_owned();
            self.required.extend(is_set(field, "required").then(|| name.clone()));
            self.properties.insert(name, parameter_schema(field, schemas)?.into());
            self.is_form = true;
        }
        let swaggers = parameters.iter().copied().find(|it| text_at(it, "/in") == "body");
        let body = operation.definition.get("requestBody").map(|body| document.resolve(body)).transpose()?.or(swaggers);
        let types = match body.and_then(|body| body.get("content")).and_then(Value::as_object) {
            Some(content) => Vec::from_iter(content.keys().map(String::as_str)),
            None => document.inherited(operation, "consumes").iter().filter_map(Value::as_str).collect(),
        };
        let is_accepted = |wanted: &str| types.iter().copied().find(|it| it.split(';').next() == Some(wanted));
        ensure!(!self.is_form || types.is_empty() || is_accepted(FORM).is_some(), unsendable(&types));
        let Some(body) = body else { return Ok(()) };
        let other_json = types.iter().copied().find(|it| it.ends_with("+json"));
        let chosen = match (is_accepted("application/json").or(is_accepted("*/*")), other_json, is_accepted(FORM)) {
            (Some(json), ..) => json,
            (None, Some(json), _) => {
                self.headers.insert("Content-Type".to_owned(), json.into());
                json
            }
            (None, None, Some(form)) => {
                self.is_form = true;
                form
            }
            (None, None, None) if types.is_empty() => "",
            (None, None, None) => bail!(unsendable(&types)),
        };
        let written = body.get("content").and_then(|content| content.get(chosen)).unwrap_or(body).get("schema");
        let mut schema = written.map(|written| schemas.convert(written)).transpose()?.unwrap_or_default();
        let has_only_fields = !schema.contains_key("anyOf") && !schema.contains_key("additionalProperties");
        match schema.get("properties").and_then(Value::as_object).filter(|_| has_only_fields) {
            Some(fields) => {
                let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
                let required = required.filter_map(Value::as_str).filter(|name| fields.contains_key(*name));
                self.required.extend(required.map(str::to_owned));
                self.properties.extend(fields.clone());
            }
            None => {
                describe(&mut schema, body);
                self.required.extend(is_set(body, "required").then(|| "body".to_owned()));
                self.properties.insert("body".to_owned(), schema.into());
                self.has_body_argument = true;
            }
        }
        Ok(())
    }
}

/// Returns the operation's own parameters, and those of its path that it does not replace.
fn parameters<'a>(operation: &ApiOperation<'a>, document: &'a ApiDocument) -> Result<Vec<&'a Value>> {
    let mut found = Vec::<&Value>::new();
    for written in items_at(operation.definition, "/parameters").iter().chain(items_at(operation.shared, "/parameters"))
    {
        let parameter = document.resolve(written)?;
        if !found.iter().any(|other| ["name", "in"].iter().all(|key| other.get(key) == parameter.get(key))) {
            found.push(parameter);
        }
    }
    Ok(found)
}

/// Swagger has a parameter's keywords on the parameter itself, and OpenAPI has them under `schema`.
fn parameter_schema<'a>(parameter: &'a Value, schemas: &mut SchemaConverter<'a>) -> Result<Map<String, Value>> {
    let mut schema = schemas.convert(parameter.get("schema").unwrap_or(parameter))?;
    describe(&mut schema, parameter);
    Ok(schema)
}

/// Returns the character between the items of a parameter that is a list. It is `None` if the parameter is repeated for
/// each item, which is how the gate sends a list.
fn list_divider(parameter: &Value, document: &ApiDocument) -> Option<char> {
    let is_joined = document.is_swagger() || parameter.get("explode").is_some_and(|flag| *flag == false);
    match [text_at(parameter, "/collectionFormat"), text_at(parameter, "/style")].concat().as_str() {
        "multi" => None,
        "ssv" | "spaceDelimited" => Some(' '),
        "pipes" | "pipeDelimited" => Some('|'),
        "tsv" => Some('\t'),
        _ => (is_joined || text_at(parameter, "/in") == "header").then_some(','),
    }
}

fn unsendable(types: &[&str]) -> String {
    format!("its body is {}, and an HTTP tool sends JSON or a form", types.join(" or "))
}
