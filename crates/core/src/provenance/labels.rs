//! Applies a tool's `result.labels` and `result.readers` to a result. Labels come only from the policy, so a result
//! cannot declare itself trusted.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use serde_json_path::{NormalizedPath, PathElement};

use crate::base::json::{leaves, scalar_text};
use crate::model::origin::CanonicalValue;
use crate::model::tool_result::{borrowed_data_of, is_error, other_texts};
use crate::policy::labels::{Label, ResultLabels};
use crate::state::evidence::{LabelledField, LabelledFields, PrivateText, Restriction};
use crate::values::destination::links_that_name_sites;
use crate::values::field_parts::{FieldPart, sole_spelling};
use crate::values::path_query::PathQuery;

/// The maximum number of labelled fields that are taken from one result. Any further fields count only as free text.
const MAX_FIELDS: usize = 50_000;

/// Returns the labelled fields, secrets and private text in a result. `result` must be what the agent will see, after
/// the result guard. An error result has no trusted fields, but its secrets and private text still count.
pub(crate) fn apply_labels(labels: &ResultLabels, result: &Value, upstream: &str) -> LabelledFields {
    let mut labelled = LabelledFields { upstream: upstream.to_owned(), ..LabelledFields::default() };
    if labels.is_empty() {
        return labelled;
    }
    let data = borrowed_data_of(result);
    if !is_error(result) {
        labelled.fields =
            labels.source_labels.iter().flat_map(|label| labelled_fields(label, &data)).take(MAX_FIELDS).collect();
    }
    // A server may send each item of a list as a separate content block, so every block is searched for secrets.
    let blocks =
        || other_texts(result).filter(|_| !labels.secrets.is_empty()).filter_map(crate::base::json::parse_lenient);
    let blocks = Vec::<Value>::from_iter(blocks());
    let secrets = [&*data]
        .into_iter()
        .chain(&blocks)
        .flat_map(|data| labels.secrets.iter().flat_map(|path| path.find(data)))
        .flat_map(leaves);
    let secrets = secrets.filter(|value| !value.is_boolean()).filter_map(scalar_text).map(Cow::into_owned).collect();
    let private = labels.readers.as_ref().map(|paths| private_records(paths, data.into_owned(), result));
    labelled.restriction = Restriction { secrets, ..private.unwrap_or_default() };
    labelled
}

impl ResultLabels {
    /// Returns whether the labels select nothing from any result.
    pub(crate) fn is_empty(&self) -> bool {
        self.source_labels.is_empty() && self.secrets.is_empty() && self.readers.is_none()
    }
}

/// Returns the fields that one label selects. Unless the label has `each`, a field counts only if all of it is one
/// value of the label's kind, so a field with two addresses, or with an address and other text, is skipped.
fn labelled_fields(label: &Label, data: &Value) -> Vec<LabelledField> {
    let mut fields = Vec::new();
    for found in label.path.locate(data) {
        let path = path_text(found.location());
        for value in found.node().as_array().map_or(std::slice::from_ref(found.node()), Vec::as_slice) {
            let spellings = match label.each {
                Some(part) => part.spellings(label.kind, value),
                None => sole_spelling(label.kind, value).into_iter().collect(),
            };
            let text = value.as_str().filter(|_| label.each == Some(FieldPart::Link) && !spellings.is_empty());
            let naming_sites = text.map(|text| BTreeSet::from_iter(links_that_name_sites(text)));
            for value in spellings.into_iter().take(MAX_FIELDS - fields.len()) {
                let names_no_site = naming_sites.as_ref().is_some_and(|links| !links.contains(&value));
                let identity = CanonicalValue { kind: label.kind, of: label.of.clone(), value };
                fields.push(LabelledField { source: label.source, identity, path: path.clone(), names_no_site });
            }
        }
    }
    fields
}

/// Splits a result into private texts, each with its readers. A path such as `$.files[*].owner` gives each file its own
/// readers. Text outside such items may be read by every reader that the result names.
fn private_records(paths: &[PathQuery], mut data: Value, result: &Value) -> Restriction {
    let (mut of_the_whole, mut by_item) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
    for path in paths {
        let items = path.items();
        for item in items.iter().flat_map(|(items, _)| items.query_located(&data)) {
            by_item.entry(item.location().to_json_pointer()).or_default();
        }
        for found in path.locate(&data) {
            let pointer = found.location().to_json_pointer();
            let item = items.map(|(_, depth)| Vec::from_iter(pointer.split('/').take(depth + 1)).join("/"));
            item.map_or(&mut of_the_whole, |item| by_item.entry(item).or_default()).extend(reader_names(found.node()));
        }
    }
    let everyone = Vec::from_iter(by_item.values().flatten().chain(&of_the_whole).cloned());
    // The first content block nearly always repeats `data`. If it is different JSON, the agent has read that too, so it
    // is also private.
    let first = result
        .pointer("/content/0/text")
        .and_then(Value::as_str)
        .filter(|text| crate::base::json::parse_lenient(text).is_some_and(|it| it != data));
    let items = Vec::from_iter(by_item.into_iter().rev().map(|(pointer, readers)| PrivateText {
        readers,
        text: text_of(&data.pointer_mut(&pointer).map(Value::take).unwrap_or_default(), []),
    }));
    let rest = PrivateText { readers: everyone, text: text_of(&data, other_texts(result).chain(first)) };
    Restriction { items, common_readers: of_the_whole, rest: Some(rest), ..Restriction::default() }
}

/// Returns the readers that a field names. If the field is a map from readers to their rights, the keys are the
/// readers.
fn reader_names(found: &Value) -> Vec<String> {
    match found {
        Value::Object(rights) => rights.keys().cloned().collect(),
        other => leaves(other).filter_map(scalar_text).map(Cow::into_owned).collect(),
    }
}

fn text_of<'a>(data: &'a Value, more: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(leaves(data).filter_map(Value::as_str).chain(more)).join("\0")
}

fn path_text(location: &NormalizedPath<'_>) -> String {
    location.iter().fold("$".to_owned(), |path, step| match step {
        PathElement::Name(name) => format!("{path}.{name:.64}"),
        PathElement::Index(index) => format!("{path}[{index}]"),
    })
}
