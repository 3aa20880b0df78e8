//! Works out what a GraphQL request asks for, in every way in which a server could read the request.
//!
//! A server takes its document from the query string, from JSON, from a batch, from a form or from the whole body, and
//! servers differ in which they prefer. So every document in the request counts, and anything that could stand for a
//! document that the gate cannot see, such as the id of a persisted query, makes the request a write.

mod answer;
mod document;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::answer::has_wholly_failed;
use super::form::form_pairs;
use super::url_path::decode;
use crate::base::json;

/// The entry that [`GraphQlOperations::mutation_names`] adds when the request may do more than the gate can see. No
/// field can have this name.
pub const UNKNOWN_MUTATION: &str = "(unknown)";
/// The largest number of requests in one batch.
const MAX_BATCH: usize = 100;
/// The deepest nesting of a request's JSON.
const MAX_JSON_DEPTH: usize = 64;
/// The endings of the parameters that hold a document or name a stored one, such as `query`, `doc_id` and `extensions`.
const DOCUMENT_PARAMETER_ENDINGS: [&str; 8] =
    ["query", "document", "id", "hash", "extensions", "operationname", "operations", "variables"];

/// The top-level fields that the documents of a request select. They are the fields' own names, and never aliases.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GraphQlOperations {
    pub queries: BTreeSet<String>,
    pub mutations: BTreeSet<String>,
    /// True if the request may ask for more than these fields. That is so if it has an unknown key, a subscription, or
    /// a document that does not parse.
    pub is_incomplete: bool,
}

impl GraphQlOperations {
    /// Reads a request. `query` is the URL's query string, and `body` is `None` if the body is not text.
    pub fn of_request(query: &str, content_type: Option<&str>, body: Option<&str>) -> Self {
        let mut operations = Self::default();
        operations.add_form(query);
        match body {
            Some("") => {}
            Some(body) => operations.add_body(content_type.unwrap_or_default(), body),
            None => operations.is_incomplete = true,
        }
        operations
    }

    pub fn of_document(document: &str) -> Self {
        let mut operations = Self::default();
        document::add_fields(document, &mut operations);
        operations
    }

    /// Returns whether the request has a query, and nothing else.
    pub fn is_read(&self) -> bool {
        !self.queries.is_empty() && self.mutations.is_empty() && !self.is_incomplete
    }

    /// Returns whether the request has no document, and nothing that could stand for one.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the names of the mutations, sorted. If there may be others, the list starts with [`UNKNOWN_MUTATION`],
    /// so that a rule which allows only certain mutations does not let the request through.
    pub fn mutation_names(&self) -> Vec<String> {
        let unknown = self.is_incomplete.then(|| UNKNOWN_MUTATION.to_owned());
        unknown.into_iter().chain(self.mutations.iter().cloned()).collect()
    }

    /// Returns whether the two could select the same top-level field. `__typename` does not count, because some clients
    /// add it to everything.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let mut shared = self.queries.intersection(&other.queries).chain(self.mutations.intersection(&other.mutations));
        self.is_incomplete || other.is_incomplete || shared.any(|name| name != "__typename")
    }

    fn add_body(&mut self, content_type: &str, body: &str) {
        let content_type = content_type.to_ascii_lowercase();
        let mut parts = content_type.split(';').map(str::trim);
        let media_type = parts.next().unwrap_or_default();
        // In another character set, such as UTF-7, the same bytes would spell another document.
        self.is_incomplete |= !parts.all(|parameter| ["", "charset=utf-8", "charset=\"utf-8\""].contains(&parameter));
        match (media_type, json::parse(body.as_bytes(), MAX_JSON_DEPTH)) {
            ("application/graphql", _) => document::add_fields(body, self),
            ("application/json" | "application/graphql+json", Ok(json)) => self.add_json(&json),
            // These are the types that curl and `fetch` send by default. Some servers read the JSON, and some a form.
            ("application/x-www-form-urlencoded" | "text/plain" | "", Ok(json)) => {
                self.add_json(&json);
                self.add_fields_hidden_in_json(body);
            }
            ("application/x-www-form-urlencoded" | "", Err(_)) => self.add_form(body),
            (_, json) => {
                self.is_incomplete = true;
                if let Ok(json) = json {
                    self.add_json(&json);
                }
            }
        }
    }

    fn add_json(&mut self, json: &Value) {
        let batch = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
        self.is_incomplete |= !(1..=MAX_BATCH).contains(&batch.len());
        for request in batch.iter().take(MAX_BATCH) {
            self.is_incomplete |= request.get("query").is_none();
            for (key, value) in request.as_object().into_iter().flatten() {
                self.add_parameter(key, value);
            }
        }
    }

    fn add_form(&mut self, form: &str) {
        // Some servers also split a form at each semicolon.
        let with_semicolons_split = form.contains(';').then(|| form.replace(';', "&"));
        for form in [form].into_iter().chain(with_semicolons_split.as_deref()) {
            let pairs = form_pairs(form);
            self.is_incomplete |= pairs.is_err();
            let mut keys = BTreeSet::new();
            for (key, value) in pairs.unwrap_or_default() {
                self.add_parameter(&key, &value.into());
                // Some servers join the values of a repeated key, which could make a document that neither value is.
                self.is_incomplete |= !keys.insert(key);
            }
            // Variables with no document are meant for one that the server has stored.
            self.is_incomplete |= !keys.is_empty() && !keys.contains("query");
        }
    }

    /// Reads JSON as a form. Its first field has a key that starts with a bracket, which means nothing to a server. Any
    /// later field that has a value is one that a string in the JSON has brought in.
    fn add_fields_hidden_in_json(&mut self, body: &str) {
        if let Some((_, later_fields)) = body.split_once(['&', ';']).filter(|(_, rest)| rest.contains('=')) {
            self.is_incomplete = true;
            self.add_form(later_fields);
        }
    }

    fn add_parameter(&mut self, key: &str, value: &Value) {
        match (key, value) {
            ("query", Value::String(document)) => document::add_fields(document, self),
            ("variables", _) | ("operationName", Value::String(_) | Value::Null) | ("extensions", Value::Null) => {}
            // Apollo's client names itself here. Any other extension could be the id of a persisted query.
            ("extensions", Value::Object(extensions)) if extensions.keys().all(|name| name == "clientLibrary") => {}
            _ => self.is_incomplete = true,
        }
    }
}

/// Returns whether a query string has a parameter from which some GraphQL server would take its document.
pub fn could_name_a_document(query: &str) -> bool {
    query.split(['&', ';']).any(|field| {
        let key = decode(field.split('=').next().unwrap_or_default()).to_ascii_lowercase();
        let mut words = key.split(|next: char| !next.is_ascii_alphabetic());
        words.any(|word| DOCUMENT_PARAMETER_ENDINGS.iter().any(|ending| word.ends_with(ending)))
    })
}
