//! Exposes an MCP server's resources and prompts to agents. The resources become one read tool and the prompts another,
//! so that fetching either is scoped, checked and recorded like any other call, and the response becomes evidence.

use std::collections::BTreeMap;

use glob::Pattern;
use serde_json::{Value, json};

use super::{Route, Tool, ToolEntry};
use crate::base::words::words;
use crate::model::call::is_valid_tool_name;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::PolicyFile;
use crate::values::url_path::could_decode_to;

words! {
    /// A kind of content, other than tools, that an MCP server offers.
    pub enum McpContentKind {
        Resources = "resources",
        Prompts = "prompts",
    }
}

/// The resources or the prompts of one MCP server that the policy lets agents fetch.
#[derive(Clone, Debug)]
pub struct ExposedContent {
    pub kind: McpContentKind,
    globs: Vec<Pattern>,
}

impl McpContentKind {
    /// Returns the name of the argument that identifies the wanted resource or prompt.
    pub fn key(self) -> &'static str {
        if self == Self::Resources { "uri" } else { "name" }
    }

    /// Returns the argument schema of the generated tool. A call that has the `complete` argument asks for completion
    /// suggestions instead of the resource or prompt.
    fn schema(self) -> Value {
        let mut properties =
            BTreeMap::from([(self.key(), json!({ "type": "string" })), ("complete", json!({ "type": "object" }))]);
        properties.extend((self == Self::Prompts).then(|| ("arguments", json!({ "type": "object" }))));
        json!({ "type": "object", "properties": properties, "required": [self.key()], "additionalProperties": false })
    }
}

impl ExposedContent {
    /// Returns true if agents may fetch the resource with this URI, or the prompt with this name.
    pub fn exposes(&self, name: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(name)) && !may_traverse_path(name)
    }
}

impl Tool {
    pub fn exposed_content(&self) -> Option<&ExposedContent> {
        if let Route::McpContent(offer) = &self.route { Some(offer) } else { None }
    }
}

/// Adds a read tool's entry for the resources, and another for the prompts, of each MCP upstream that exposes them.
pub(in crate::policy) fn add_entries(
    file: &PolicyFile,
    entries: &mut BTreeMap<String, ToolEntry>,
    diagnostics: &mut Diagnostics<'_>,
) {
    for (upstream, mcp) in file.upstreams.iter().filter_map(|(name, upstream)| Some((name, upstream.mcp.as_ref()?))) {
        let kinds = [(McpContentKind::Resources, &mcp.resources), (McpContentKind::Prompts, &mcp.prompts)];
        for (kind, globs) in kinds.into_iter().filter(|(_, globs)| !globs.is_empty()) {
            let name = format!("{upstream}_{kind}");
            let key_path = KeyPath::section("upstreams").at(upstream).at("mcp").at(kind);
            if !is_valid_tool_name(&name) || entries.contains_key(&name) {
                let message = format!("these would be the tool `{name}`, which is taken or cannot be a tool's name");
                diagnostics.error(&key_path, message, "give the upstream another name");
                continue;
            }
            let compiled = |(index, text): (usize, &String)| {
                Pattern::new(text)
                    .map_err(|error| {
                        diagnostics.error(&key_path.at(index), format!("`{text}` is not a glob"), error.msg)
                    })
                    .ok()
            };
            let offer = Some(ExposedContent { kind, globs: globs.iter().enumerate().filter_map(compiled).collect() });
            let written = json!({ "upstream": upstream, "risk": "read", "schema": kind.schema(), "approval": { "required": false } });
            entries.extend(
                ToolEntry::implied(written, key_path)
                    .map(|entry| (name, ToolEntry { exposed_content: offer, ..entry })),
            );
        }
    }
}

/// Returns true if a server that percent-decodes `name`, once or repeatedly, could find a `..` segment in it. Control
/// characters count too, because URL parsers drop tabs and line ends and could join two dots.
fn may_traverse_path(name: &str) -> bool {
    could_decode_to(name, |text| {
        text.contains(char::is_control) || text.split(['/', '\\', ';', '?', '#']).any(|segment| segment.trim() == "..")
    })
}
