//! Compiles a tool's `preview` key, which says how the gate reads what a call would change.

use super::{ArgumentRules, EntryParser, GateReadTemplate, Tool, ToolCompiler, ToolEntry};
use crate::model::status::Risk;
use crate::policy::file::ReadFile;
use crate::values::destination::ValueKind;
use crate::values::path_query::PathQuery;

/// The place from which a tool's preview comes.
#[derive(Debug)]
pub enum PreviewSource {
    /// A registered read tool.
    Read(PreviewRead),
    /// The file on the gate's own machine that this argument names.
    File { argument: String },
}

/// A call of a registered read tool whose result is a preview.
#[derive(Debug)]
pub struct PreviewRead {
    pub read: GateReadTemplate,
    /// The part of the result that is shown and compared, or `None` for all of it.
    pub(crate) path: Option<PathQuery>,
    /// The beginnings of the errors which mean that the target does not exist.
    pub(crate) absent_errors: Vec<String>,
}

impl Tool {
    /// Returns the tool's preview, if that comes from a registered read.
    pub(crate) fn preview_read(&self) -> Option<&PreviewRead> {
        match self.preview.as_ref()? {
            PreviewSource::Read(read) => Some(read),
            PreviewSource::File { .. } => None,
        }
    }
}

impl ToolCompiler<'_> {
    pub(super) fn preview(
        &self,
        entry: &ToolEntry,
        arguments: &[ArgumentRules],
        parser: &mut EntryParser<'_, '_>,
    ) -> Option<PreviewSource> {
        let file = entry.file.preview.as_ref()?;
        let key_path = entry.key_path.at("preview");
        let is_misplaced = entry.file.risk == Risk::Read;
        parser.diagnostics.misplaced_keys(&entry.key_path, [("preview", is_misplaced)], "on a read");
        match (&file.tool, &file.file) {
            (Some(tool), None) => {
                if file.absent_errors.iter().any(|start| start.trim().is_empty()) {
                    let message = "an empty entry would make every failed read mean that the target does not exist";
                    parser.diagnostics.error(&key_path.at("absent_errors"), message, "write how the error begins");
                }
                let read = ReadFile { tool: tool.clone(), arguments: file.arguments.clone() };
                let timeout_path = key_path.at("timeout_seconds");
                let timeout =
                    parser.diagnostics.in_range(&timeout_path, file.timeout_seconds, super::MAX_TIMEOUT_SECONDS);
                Some(PreviewSource::Read(PreviewRead {
                    read: self.compile_gate_read(("preview", &read), timeout, &entry.key_path, parser),
                    path: file.path.as_ref().and_then(|path| parser.path(path, &key_path.at("path"))),
                    absent_errors: file.absent_errors.clone(),
                }))
            }
            (None, Some(argument)) => {
                let keys_of_a_read = [
                    ("arguments", !file.arguments.is_empty()),
                    ("path", file.path.is_some()),
                    ("absent_errors", !file.absent_errors.is_empty()),
                    ("timeout_seconds", file.timeout_seconds.is_some()),
                ];
                parser.diagnostics.misplaced_keys(&key_path, keys_of_a_read, "beside `file`");
                if !self.is_run_by_caller(entry) {
                    let message = "only a tool with `upstream: caller` can have a `file` as its preview";
                    parser.diagnostics.error(&key_path.at("file"), message, "name a read under `tool` instead");
                } else if !arguments.iter().any(|it| it.name == *argument && it.kind == ValueKind::Path) {
                    let message = format!("`{argument}` is not an argument of `kind: path`");
                    parser.diagnostics.error(&key_path.at("file"), message, "declare it under the tool's `arguments`");
                }
                Some(PreviewSource::File { argument: argument.clone() })
            }
            (Some(_), Some(_)) | (None, None) => {
                let hint = "name a registered read under `tool`, or a path argument under `file`";
                parser.diagnostics.error(&key_path, "a preview has exactly one of `tool` and `file`", hint);
                None
            }
        }
    }
}
