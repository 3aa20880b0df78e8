//! Runs a tool's `request` backwards: given a request that a program sent, finds the arguments of the tool's call.
//!
//! The gate never sends the program's request. It sends the one that the tool renders from these arguments. So the last
//! step renders that request, and confirms that all of the program's is in it and unchanged.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use url::Url;

use super::comparison::{RequestFields, RequestPart, is_gates_own_header};
use super::{BodyEncoding, RequestTemplate};
use crate::policy::schema::text_types::SchemaPlace;
use crate::policy::template::inverse::{CapturedValue, TemplateMismatch, ValueNotation};
use crate::policy::{ArgumentSchema, Bindings, JsonTemplate};
use crate::values::graphql::GraphQlOperations;
use crate::values::url_path::{decode, decoded_segments};

/// The highest index at which a placeholder such as `{args.items.0}` can be given a value.
const MAX_ITEM_INDEX: usize = 1000;

/// A request that a program has sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SentRequest<'a> {
    pub url: &'a Url,
    /// The headers, by their names in lower case.
    pub headers: &'a BTreeMap<String, String>,
    /// The body, or `None` if it is too large to read or is not text.
    pub body: Option<&'a str>,
    /// The deepest nesting that a JSON body may have.
    pub max_depth: usize,
}

/// The call that a request stands for.
#[derive(Debug)]
pub(crate) struct RecoveredCall {
    /// The arguments, as a JSON object. If the request does not fit, they are those that could be found.
    pub arguments: Value,
    /// How the tool's own request compares with the program's, or a sentence that says why it cannot stand in for it.
    pub fit: Result<RequestFit, String>,
}

/// How the request that a tool renders compares with the one that a program sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RequestFit {
    /// The tool's request has everything that the program sent, and more, such as a fixed header.
    WithAdditions,
    Same,
}

impl RequestTemplate {
    /// Finds the arguments with which the tool would send `sent`. `bindings` gives the run, and its arguments are unused.
    pub(crate) fn recover(
        &self,
        sent: SentRequest<'_>,
        base_url: &Url,
        schema: &ArgumentSchema,
        bindings: Bindings<'_>,
    ) -> RecoveredCall {
        let mut captured = Vec::new();
        let fields = self.capture_path(sent.url, base_url, bindings, &mut captured).and_then(|()| {
            let fields = RequestFields::parse(sent, self.encoding)?;
            self.capture_fields(&fields, bindings, &mut captured).map(|()| fields)
        });
        let mut arguments = Value::Object(Map::new());
        let assembled = assemble(captured, &schema.top(), &mut arguments);
        arguments.sort_all_objects();

        let fit = fields.and_then(|fields| {
            assembled?;
            let rendered = self.render(Bindings { args: &arguments, ..bindings });
            let rendered = rendered.map_err(|unsendable| format!("{}.", unsendable.message))?;
            let url = rendered.url(base_url);
            if self.segments_of(&url) != self.segments_of(sent.url) {
                return Err(self.path_fault(TemplateMismatch::Differs));
            }
            let headers = BTreeMap::from_iter(rendered.headers);
            let body = Some(rendered.body.as_deref().unwrap_or_default());
            fields.compare(&RequestFields::parse(
                SentRequest { url: &url, headers: &headers, body, ..sent },
                self.encoding,
            )?)
        });
        RecoveredCall { arguments, fit }
    }

    /// Returns the top-level fields of the GraphQL document that the tool sends. They are incomplete if the tool has no
    /// document of its own, or if an argument can choose one of them.
    pub(crate) fn graphql_operations(&self) -> GraphQlOperations {
        const STAND_IN: &str = "valueOfAPlaceholder";
        let of_body = if let Some(JsonTemplate::Map(fields)) = &self.body { fields.as_slice() } else { &[] };
        let document = match of_body.iter().chain(&self.query).find(|(key, _)| key == "query") {
            Some((_, JsonTemplate::Text(template))) => template.literal_pieces(str::to_owned).join(STAND_IN),
            _ => String::new(),
        };
        let mut operations = GraphQlOperations::of_document(&document);
        let is_open = operations.queries.iter().chain(&operations.mutations).any(|name| name.contains(STAND_IN));
        operations.is_incomplete |= is_open;
        operations
    }

    fn capture_path(
        &self,
        url: &Url,
        base_url: &Url,
        bindings: Bindings<'_>,
        captured: &mut Vec<CapturedValue>,
    ) -> Result<(), String> {
        let of_base = base_url.path().split('/').filter(|name| !name.is_empty()).count();
        let templates = Vec::from_iter(self.segments.iter().filter(|template| !template.outline().is_empty()));
        let segments = self.segments_of(url).filter(|segments| segments.len() == of_base + templates.len());
        // Some servers drop what follows a semicolon and some do not, so it cannot be taken for a part of a value.
        let has_parameters = url.path().matches(';').count() > self.path_outline().matches(';').count();
        let segments =
            segments.filter(|_| !has_parameters).ok_or_else(|| self.path_fault(TemplateMismatch::Differs))?;
        let mut pairs = templates.into_iter().zip(segments.iter().skip(of_base));
        pairs
            .try_for_each(|(template, segment)| template.capture(segment, decode, bindings, captured))
            .map_err(|mismatch| self.path_fault(mismatch))
    }

    /// Returns the decoded segments of a URL's path. A slash after a literal segment is ignored. A slash after a value
    /// is not, because `files/a/` may be another thing than `files/a`.
    fn segments_of(&self, url: &Url) -> Option<Vec<String>> {
        let mut segments = decoded_segments(url.path())?;
        let ends_in_value = self.segments.last().is_some_and(|template| !template.is_literal());
        let has_stray_slash = ends_in_value && segments.last().is_some_and(String::is_empty);
        segments.retain(|segment| !segment.is_empty());
        (!has_stray_slash).then_some(segments)
    }

    fn path_fault(&self, mismatch: TemplateMismatch) -> String {
        let outline = self.path_outline();
        match mismatch {
            TemplateMismatch::Differs => {
                format!("Its path must be written exactly as `{outline}`, with each `/` or `;` in a value escaped.")
            }
            TemplateMismatch::Ambiguous => format!("Its path can be read as `{outline}` in more than one way."),
        }
    }

    fn capture_fields(
        &self,
        sent: &RequestFields,
        bindings: Bindings<'_>,
        captured: &mut Vec<CapturedValue>,
    ) -> Result<(), String> {
        for (key, shape) in &self.query {
            let Some(value) = sent.query.get(key) else { continue };
            let result = shape.capture(value, ValueNotation::Text, bindings, captured);
            result.map_err(|mismatch| RequestPart::Query.fault(key, mismatch))?;
        }
        for (name, shape) in &self.headers {
            // Most programs send `Accept: */*` unasked, so it is not a choice of value.
            let Some(value) = sent.headers.get(name).filter(|value| name != "accept" || *value != "*/*") else {
                continue;
            };
            let result = shape.capture(value, ValueNotation::Text, bindings, captured);
            if let Some(mismatch) = result.err().filter(|_| !is_gates_own_header(name)) {
                return Err(RequestPart::Header.fault(name, mismatch));
            }
        }
        if let Some((shape, body)) = self.body.as_ref().zip(sent.body.as_ref()) {
            let result = shape.capture(body, self.encoding.notation(), bindings, captured);
            result.map_err(|mismatch| RequestPart::Body.fault("", mismatch))?;
        }

        let (fields, notation) = match self.method.has_body() {
            true => (sent.body.as_ref(), self.encoding.notation()),
            false => (Some(&sent.query), ValueNotation::Text),
        };
        // As in rendering, a query parameter that the policy sets is never one of the remaining arguments.
        let is_free = |name: &&String| self.method.has_body() || self.query.iter().all(|(key, _)| key != *name);
        for name in self.remaining_arguments.iter().filter(is_free) {
            let value = fields.and_then(|fields| notation.field(fields, name));
            captured.extend(value.map(|value| CapturedValue {
                path: vec![name.clone()],
                value: value.clone(),
                notation,
            }));
        }
        Ok(())
    }
}

impl BodyEncoding {
    pub(super) fn notation(self) -> ValueNotation {
        match self {
            Self::Json => ValueNotation::Json,
            Self::Form => ValueNotation::Text,
        }
    }
}

/// Puts the captured values into `arguments`. Of two values for one place the first is kept, and the comparison with
/// the rendered request then shows whether they agree. Whole values come before their fields, and JSON before text.
fn assemble(mut captured: Vec<CapturedValue>, top: &SchemaPlace<'_>, arguments: &mut Value) -> Result<(), String> {
    captured.sort_by_key(|one| (one.path.len(), one.notation == ValueNotation::Text));
    for CapturedValue { path, value, notation } in captured {
        let value = match notation {
            ValueNotation::Json => value,
            ValueNotation::Text => {
                let typed = path.iter().fold(top.clone(), |place, step| place.inside(step)).typed(&value);
                typed.ok_or_else(|| format!("`{}` is not a list, so give it only once.", path.join(".")))?
            }
        };
        if let Some(slot) = slot_at(arguments, &path, top).filter(|slot| slot.is_null()) {
            *slot = value;
        }
    }
    Ok(())
}

/// Returns the value at `path`, after adding the objects and lists that lead to it. A value that is new is null.
fn slot_at<'a>(mut slot: &'a mut Value, path: &[String], top: &SchemaPlace<'_>) -> Option<&'a mut Value> {
    let mut place = top.clone();
    for step in path {
        if slot.is_null() {
            *slot = if place.index_of(step).is_some() { Value::Array(Vec::new()) } else { Value::Object(Map::new()) };
        }
        slot = match slot {
            Value::Object(fields) => fields.entry(step).or_insert(Value::Null),
            Value::Array(items) => {
                let index = step.parse::<usize>().ok().filter(|index| *index <= MAX_ITEM_INDEX)?;
                items.resize(items.len().max(index + 1), Value::Null);
                items.get_mut(index)?
            }
            _ => return None,
        };
        place = place.inside(step);
    }
    Some(slot)
}
