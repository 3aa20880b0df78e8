//! Applies a tool's result guard, which limits what an agent sees of the tool's result.

use std::collections::HashMap;

use regex::Regex;
use serde_json::{Map, Value, json};
use serde_json_path::PathElement;

use crate::base::json::scalar_text;
use crate::model::run::Run;
use crate::model::tool_result::data_of;
use crate::values::path_query::PathQuery;

/// The compiled form of the keys under a tool's `result` that filter or withhold the result.
#[derive(Debug, Default)]
pub struct ResultGuard {
    pub(crate) tenant: Option<PathQuery>,
    pub(crate) drop: Vec<PathQuery>,
    pub(crate) max_items: Vec<(PathQuery, usize)>,
    /// The paths of the fields that are labelled `secret`. The guard does not remove these fields, but withholds a
    /// result whose structure does not fit the paths, because a secret in such a result would go unnoticed.
    pub(crate) secrets: Vec<PathQuery>,
    /// The regular expression that turns a text result into data. The expression is anchored, so it must match the
    /// whole text.
    pub(crate) parse: Option<Regex>,
}

/// The error for a result that the agent may not see, because the guard could not confirm that the result is safe to
/// show.
#[derive(Debug)]
pub(crate) struct Withheld;

/// The removals to make at one position in a result's data, and at the positions nested below it.
#[derive(Default)]
struct Removals {
    is_dropped: bool,
    max_items: Option<usize>,
    fields: HashMap<String, Removals>,
    items: HashMap<usize, Removals>,
}

impl ResultGuard {
    /// Returns true if the guard can change a result so that it no longer matches the tool's output schema.
    pub fn changes_structure(&self) -> bool {
        self.removes_data() || self.parse.is_some()
    }

    /// Returns true if the guard lets every result through without looking at it.
    pub(crate) fn is_empty(&self) -> bool {
        !self.filters_results() && self.parse.is_none() && self.secrets.is_empty()
    }

    fn removes_data(&self) -> bool {
        !self.drop.is_empty() || !self.max_items.is_empty()
    }

    /// Returns true if text that the upstream sends outside a result, such as an error message, could reveal data that
    /// the guard protects.
    pub fn hides_upstream_messages(&self) -> bool {
        self.filters_results() || !self.secrets.is_empty()
    }

    /// Returns true if the guard checks the result's tenant or removes anything from the result.
    pub fn filters_results(&self) -> bool {
        self.removes_data() || self.tenant.is_some()
    }

    /// Returns the result as the run's agent may see it.
    pub(crate) fn apply(&self, mut result: Value, run: &Run) -> Result<Value, Withheld> {
        if self.is_empty() {
            return Ok(result);
        }
        let mut data = self.data(&mut result, run)?;
        if !self.secrets.is_empty() && !has_shape_for(self.secrets.iter(), &data) {
            return Err(Withheld);
        }
        if !self.filters_results() {
            return Ok(result);
        }
        if self.removes_data() {
            self.find_removals(&data)?.apply(&mut data);
        }
        // The guard has checked only the data. Any other part of the result could contain a removed value or another
        // tenant's record, so the result is rebuilt from the data alone.
        let mut content = vec![json!({ "type": "text", "text": data.to_string() })];
        let is_structured = result.get("structuredContent").is_some_and(|structured| !structured.is_null());
        let blocks = result.get("content").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        if blocks.iter().any(|block| block.get("text").is_none()) || blocks.len() > 1 && !is_structured {
            content.push(json!({ "type": "text", "text": "The gate withheld the other parts of this result, which it cannot check." }));
        }
        let is_error = result.get("isError").map(|flag| ("isError", flag.clone()));
        let fields = [("content", content.into())]
            .into_iter()
            .chain(is_structured.then_some(("structuredContent", data)))
            .chain(is_error);
        Ok(fields.collect())
    }

    /// Returns the result's data with nothing removed, after checking that the data belongs to the run's tenant. If
    /// `parse` matches, its named groups are the data, and are also stored in `result` as `structuredContent`.
    pub(crate) fn data(&self, result: &mut Value, run: &Run) -> Result<Value, Withheld> {
        let mut data = data_of(result);
        if let Some((groups, fields)) = text_of(&data).and_then(|text| self.groups(text)).zip(result.as_object_mut()) {
            fields.insert("structuredContent".to_owned(), groups.clone());
            data = groups;
        }
        if let Some(path) = &self.tenant {
            let (owners, is_own) = (path.find(&data), |owner: &&Value| {
                scalar_text(owner).is_some_and(|owner| Some(&*owner) == run.tenant.as_deref())
            });
            if owners.is_empty() || !owners.iter().all(is_own) || !path.is_complete_in(&data) {
                return Err(Withheld);
            }
        }
        Ok(data)
    }

    /// Returns the data as a reviewer may see it in a preview: without the dropped fields, and with `[secret]` in place
    /// of each field that is labelled as a secret. Lists are not cut, because the reviewer must see all that could be
    /// lost.
    pub(crate) fn for_preview(&self, mut data: Value) -> Result<Value, Withheld> {
        if self.drop.is_empty() && self.secrets.is_empty() {
            return Ok(data);
        }
        let mut removals = Removals::default();
        for found in self.drop.iter().flat_map(|path| path.locate(&data)) {
            removals.at(found.location().iter()).is_dropped = true;
        }
        if removals.is_dropped || !has_shape_for(self.drop.iter().chain(&self.secrets), &data) {
            return Err(Withheld);
        }
        let secrets = self.secrets.iter().flat_map(|path| path.locate(&data));
        for pointer in Vec::from_iter(secrets.map(|found| found.location().to_json_pointer())) {
            if let Some(secret) = data.pointer_mut(&pointer) {
                *secret = "[secret]".into();
            }
        }
        removals.apply(&mut data);
        Ok(data)
    }

    /// Matches `text` against `parse`, and returns the named groups as a JSON object.
    fn groups(&self, text: &str) -> Option<Value> {
        let pattern = self.parse.as_ref()?;
        let found = pattern.captures(text)?;
        let named = pattern
            .capture_names()
            .flatten()
            .filter_map(|name| Some((name.to_owned(), found.name(name)?.as_str().into())));
        Some(named.collect::<Map<_, _>>().into())
    }

    /// Works out what `drop` and `max_items` remove. Every path is looked up in the unchanged data, so the order of the
    /// paths does not matter.
    fn find_removals(&self, data: &Value) -> Result<Removals, Withheld> {
        if !has_shape_for(self.drop.iter().chain(self.max_items.iter().map(|(path, _)| path)), data) {
            return Err(Withheld);
        }
        let mut removals = Removals::default();
        for found in self.drop.iter().flat_map(|path| path.locate(data)) {
            removals.at(found.location().iter()).is_dropped = true;
        }
        for (found, max) in
            self.max_items.iter().flat_map(|(path, max)| path.locate(data).into_iter().map(|found| (found, *max)))
        {
            if !found.node().is_array() && !found.node().is_null() {
                return Err(Withheld);
            }
            let cut = removals.at(found.location().iter());
            cut.max_items = Some(cut.max_items.map_or(max, |other| other.min(max)));
        }
        if removals.is_dropped { Err(Withheld) } else { Ok(removals) }
    }
}

impl Removals {
    fn at<'a>(&mut self, path: impl Iterator<Item = &'a PathElement<'a>>) -> &mut Self {
        path.fold(self, |removals, step| match step {
            PathElement::Name(name) => removals.fields.entry((*name).to_owned()).or_default(),
            PathElement::Index(index) => removals.items.entry(*index).or_default(),
        })
    }

    /// Makes the removals inside `value`. Returns false if `value` itself must be removed.
    fn apply(&self, value: &mut Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, value| self.fields.get(name).is_none_or(|removals| removals.apply(value)))
            }
            Value::Array(items) => {
                let mut indexes = 0..;
                items.retain_mut(|item| {
                    indexes.next().and_then(|index| self.items.get(&index)).is_none_or(|removals| removals.apply(item))
                });
                items.truncate(self.max_items.unwrap_or(usize::MAX));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
        }
        !self.is_dropped
    }
}

/// Returns true if `data` is structured, and has the structure that each of `paths` expects.
fn has_shape_for<'a>(mut paths: impl Iterator<Item = &'a PathQuery>, data: &Value) -> bool {
    text_of(data).is_none() && !data.is_null() && paths.all(|path| path.has_expected_shape(data))
}

/// Returns the text if `data` is only text. The official MCP SDKs wrap a tool's text in an object with a single field,
/// so such an object counts as text too.
pub(crate) fn text_of(data: &Value) -> Option<&str> {
    let wrapped = data
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.get("result").or(fields.get("content")));
    wrapped.unwrap_or(data).as_str()
}
