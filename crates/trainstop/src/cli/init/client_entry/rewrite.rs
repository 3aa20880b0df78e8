//! Edits the list of servers in a client's config, and leaves the rest of the file as it is, comments included.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, Table};
use trainstop_store::{create_private_folder, write_private};

use crate::cli::init::changes::{PlannedFile, read_if_present};
use crate::cli::init::import::client_file::{ListedServer, is_toml, json_options, object_at, parse_settings};
use crate::cli::init::proposed_tools::unique_name;

const BOM: &str = "\u{feff}";

/// A change to the servers in a client's config.
pub struct ConfigEdit<'a> {
    pub removed: &'a [&'a ListedServer<'a>],
    /// The keys that lead to the list which gets the new entry.
    pub list: &'a [&'a str],
    pub added: Option<(&'a str, &'a Map<String, Value>)>,
}

impl ConfigEdit<'_> {
    /// Changes the file at `path`, and returns the path of a copy of its earlier text. The copy is in the state folder,
    /// because it may hold keys, which should not be left in a project.
    pub fn apply(&self, path: &Path, state: &Path) -> Result<PathBuf> {
        // The file is read again, because a running client may have rewritten it while the servers were being asked.
        let before = read_if_present(path)?.context("it is gone")?;
        let (mark, text) = before.strip_prefix(BOM).map_or(("", before.as_str()), |text| (BOM, text));
        let expected = self.applied_to(parse_settings(path, text)?)?;
        let edited = if is_toml(path) { self.edit_toml(text) } else { self.edit_json(text) };
        let edited = edited.filter(|edited| parse_settings(path, edited).is_ok_and(|content| content == expected));
        let edited = edited.context("its servers are written in a form that trainstop cannot edit")?;

        let folder = state.join("client-configs");
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let copy = folder.join(unique_name(name, |name| folder.join(name).exists()));
        create_private_folder(&folder)?;
        write_private(&copy, &before)?;
        PlannedFile::new(path.to_owned(), Some(before), Some(format!("{mark}{edited}"))).apply()?;
        Ok(copy)
    }

    /// Returns the keys and values that the file must have after the edit.
    fn applied_to(&self, mut content: Value) -> Result<Value> {
        for server in self.removed {
            let now = object_at(&content, &server.list).and_then(|list| list.get(server.name));
            ensure!(now == Some(server.entry), "its entry for {} has changed meanwhile", server.name);
            object_in(&mut content, &server.list).and_then(|list| list.shift_remove(server.name));
        }
        if let Some((list, (name, entry))) = object_in(&mut content, self.list).zip(self.added) {
            list.insert(name.to_owned(), entry.clone().into());
        }
        Ok(content)
    }

    fn edit_json(&self, text: &str) -> Option<String> {
        let root = CstRootNode::parse(text, &json_options()).ok()?;
        let list_at = |keys: &[&str]| -> Option<CstObject> {
            keys.iter().try_fold(root.object_value()?, |object, key| object.object_value(key))
        };
        let mut old = Vec::new();
        for server in self.removed {
            let is_it = |property: &CstObjectProp| {
                property.name().and_then(|name| name.decoded_value().ok()).as_ref() == Some(server.name)
            };
            old.extend(list_at(&server.list)?.properties().into_iter().filter(is_it));
        }
        // The new entry goes in first, so that it is laid out like the old ones. It may have the name of one of them.
        if let Some((name, entry)) = self.added {
            list_at(self.list)?.append(name, json_input(&entry.clone().into()));
        }
        old.into_iter().for_each(CstObjectProp::remove);
        Some(root.to_string())
    }

    fn edit_toml(&self, text: &str) -> Option<String> {
        let mut document: DocumentMut = text.parse().ok()?;
        let list = self.list.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?;
        let list = list.as_table_like_mut()?;
        // The parser attaches the comments above a table to that table, although they may be about something else.
        let (mut comments, mut position) = (String::new(), None);
        for server in self.removed {
            if let Item::Table(table) = list.remove(server.name)? {
                let above = table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default();
                comments.push_str(if above.contains('#') || position.is_none() { above } else { "" });
                position = position.or(table.position());
            }
        }
        if let Some((name, entry)) = self.added {
            let mut table = toml_table(entry);
            table.set_position(position);
            if position.is_some() {
                table.decor_mut().set_prefix(std::mem::take(&mut comments));
            }
            list.insert(name, Item::Table(table));
        }
        let edited = format!("{document}{}", if comments.contains('#') { comments.as_str() } else { "" });
        Some(if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited })
    }
}

pub fn toml_table(entry: &Map<String, Value>) -> Table {
    entry.iter().map(|(key, value)| (key.as_str(), toml_value(value))).collect()
}

fn toml_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(toml_value).collect(),
        Value::Object(keys) => keys.iter().map(|(key, it)| (key.as_str(), toml_value(it))).collect(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or(number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(_) | Value::Null => value.as_str().unwrap_or_default().into(),
    }
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(keys) => {
            CstInputValue::Object(keys.iter().map(|(key, it)| (key.clone(), json_input(it))).collect())
        }
    }
}

fn object_in<'a>(content: &'a mut Value, keys: &[&str]) -> Option<&'a mut Map<String, Value>> {
    keys.iter().try_fold(content, |value, key| value.get_mut(key))?.as_object_mut()
}
