//! Proposes a policy name and a risk for each tool that the servers offer. A tool that no pack knows, and that is not
//! clearly read-only, gets the risk `external`, so that its calls wait for a reviewer.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use trainstop_core::Risk;
use trainstop_core::model::call::is_valid_tool_name;
use trainstop_core::policy::takes_program;
use trainstop_engine::pins::OfferedTools;

use super::import::ImportedServer;
use super::packs::{GateOwnFiles, PackedServer};
use super::reads::{OPEN_ENDED, PATH_WORDS, has_any_word, only_reads, properties_in};
use crate::console::client::{items_at, text_at};

/// The words in a tool's name that mark an ordinary change, such as adding a note or writing a file.
const ROUTINE_WORDS: &str = "add append commit create edit mark save update write";
/// The words in a tool's name that mark any other change, or a second step.
const OTHER_CHANGE_WORDS: &str = "and apply approve archive cancel change charge clear close copy delete deploy \
    destroy disable drop enable erase exec execute grant insert install invite kill merge modify move or patch pay \
    post publish purge push put refund remove rename replace reset restart restore revoke run send set share start \
    stop submit transfer upload wipe";
/// The words in the name of a tool or of an argument that show a call to reach people, money, access rights or a
/// database. Each call of such a tool deserves its own approval.
const WEIGHTY_WORDS: &str = "access account amount attendees bcc cc channel code collaborator deployment email \
    emails iban invoice key member method order payment permission price query recipient recipients request role \
    secret statement to token total user webhook";

/// A tool of an upstream, with the name and the risk that `init` proposes for it.
pub struct ProposedTool {
    pub name: String,
    pub upstream: String,
    pub upstream_name: String,
    pub risk: Risk,
    pub definition: Value,
    /// The rest of the entry, if a pack knows the tool.
    pub pack_lines: Option<Vec<String>>,
}

/// How much of a tool one remembered approval may cover, in a policy that `init` writes.
pub enum ProposedCover<'a> {
    /// Each call deserves its own approval.
    Nothing,
    /// The calls that have the same path in this argument.
    SamePath(&'a str),
    WholeTool,
}

impl ProposedTool {
    /// Returns what a reviewer may have remembered. The tool's name must speak of routine changes only, and none of its
    /// arguments may look open-ended or weighty. A tool that takes a path is covered for one path at most.
    pub fn proposed_cover(&self) -> ProposedCover<'_> {
        let is_routine =
            has_any_word(&self.upstream_name, ROUTINE_WORDS) && !has_any_word(&self.upstream_name, OTHER_CHANGE_WORDS);
        let schema = self.definition.get("inputSchema").unwrap_or(&Value::Null);
        let names = names_in(schema);
        let mut all_names = names.iter().copied().chain([self.upstream_name.as_str()]);
        let is_weighty = all_names.any(|name| has_any_word(name, OPEN_ENDED) || has_any_word(name, WEIGHTY_WORDS));
        let is_program = takes_program([&self.name, &self.upstream_name], names.iter().copied());
        if self.risk != Risk::External || !is_routine || is_weighty || is_program {
            return ProposedCover::Nothing;
        }
        let is_always_text = |name: &str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && text_at(schema, &format!("/properties/{name}/type")) == "string"
                && items_at(schema, "/required").iter().any(|required| required == name)
        };
        match *Vec::from_iter(names.into_iter().filter(|name| has_any_word(name, PATH_WORDS))) {
            [] if !has_any_word(&self.upstream_name, PATH_WORDS) => ProposedCover::WholeTool,
            [path] if is_always_text(path) => ProposedCover::SamePath(path),
            _ => ProposedCover::Nothing,
        }
    }
}

/// Returns the name of every property in a schema, at any depth, and every `format`.
fn names_in(schema: &Value) -> Vec<&str> {
    let formats = |schema| ["/format", "/items/format", "/anyOf/0/format"].map(|pointer| text_at(schema, pointer));
    properties_in(schema).into_iter().flat_map(|(name, schema)| [name].into_iter().chain(formats(schema))).collect()
}

/// Proposes a policy entry for every tool that `servers` offer. If several upstreams use one tool name, each of those
/// tools gets its upstream's name as a prefix. So does a tool whose name is in `taken`, the names that the policy
/// already has.
pub fn propose(
    offers: &OfferedTools,
    servers: &[ImportedServer],
    taken: &HashSet<String>,
    own_files: &GateOwnFiles,
) -> Vec<ProposedTool> {
    let answered =
        || servers.iter().filter_map(|server| Some((server, &offers.get(&server.name)?.as_ref().ok()?.tools)));
    let (mut used, mut proposed) = (taken.clone(), Vec::new());
    for (server, tools) in answered() {
        let mut names = BTreeMap::new();
        for tool in tools.keys() {
            let is_shared =
                taken.contains(tool) || answered().filter(|(_, tools)| tools.contains_key(tool)).count() > 1;
            let wanted = plain_name(&if is_shared { format!("{}_{tool}", server.name) } else { tool.clone() });
            let name = unique_name(wanted, |name| used.contains(name) || !is_valid_tool_name(name));
            used.insert(name.clone());
            names.insert(tool, name);
        }
        let known = PackedServer::recognize(server, tools, &names, servers, own_files);
        for ((upstream_name, name), pin) in names.into_iter().zip(tools.values()) {
            let packed = known.as_ref().and_then(|known| known.tool(upstream_name));
            let guess = || if only_reads(upstream_name, &pin.definition) { Risk::Read } else { Risk::External };
            proposed.push(ProposedTool {
                name,
                upstream: server.name.clone(),
                upstream_name: upstream_name.clone(),
                risk: packed.as_ref().map_or_else(guess, |packed| packed.risk),
                definition: pin.definition.clone(),
                pack_lines: packed.map(|packed| packed.lines),
            });
        }
    }
    proposed
}

/// Converts `name` to at most 64 ASCII letters, digits, `_` and `-`. Every other character becomes `_`.
pub fn plain_name(name: &str) -> String {
    let plain = name
        .chars()
        .map(|character| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' });
    plain.take(64).chain(name.is_empty().then_some('_')).collect()
}

/// Returns `wanted` if that name is free, and otherwise the first free name with a suffix `_2`, `_3` and so on.
pub fn unique_name(wanted: String, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted:.56}_{number}"));
    [wanted.clone()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}
