//! Proposes a policy name and a risk for each tool that the servers offer. A tool that is not clearly read-only gets
//! the risk `external`, so that its calls wait for a reviewer.

use std::collections::HashSet;

use serde_json::Value;
use trainstop_core::Risk;
use trainstop_core::model::call::is_valid_tool_name;
use trainstop_core::policy::{takes_program, words_of};
use trainstop_engine::pins::OfferedTools;

use super::import::ImportedServer;
use crate::console::client::{items_at, text_at};

const READ_WORDS: &[&str] = &[
    "count", "describe", "diff", "find", "get", "info", "inspect", "list", "log", "lookup", "read", "search", "show",
    "stat", "status", "tree", "view",
];
const WRITE_WORDS: &[&str] = &[
    "add", "and", "append", "apply", "approve", "archive", "cancel", "change", "charge", "clear", "close", "commit",
    "copy", "create", "delete", "deploy", "destroy", "disable", "drop", "edit", "enable", "erase", "exec", "execute",
    "grant", "insert", "install", "invite", "kill", "mark", "merge", "modify", "move", "or", "patch", "pay", "post",
    "publish", "purge", "push", "put", "refund", "remove", "rename", "replace", "reset", "restart", "restore",
    "revoke", "run", "save", "send", "set", "share", "start", "stop", "submit", "transfer", "update", "upload", "wipe",
    "write",
];
/// The words that mark an argument as open-ended. Such an argument can send data out, as a URL can, or make a change,
/// as SQL can, even if the tool claims to be read-only.
const OPEN_ENDED: &[&str] =
    &["cmd", "code", "command", "endpoint", "href", "link", "script", "sql", "uri", "uris", "url", "urls"];
/// The words in a tool's name that mark an ordinary change, such as adding a note or writing a file.
const ROUTINE_WORDS: &[&str] = &["add", "append", "commit", "create", "edit", "mark", "save", "update", "write"];
/// The words in the name of a tool or of an argument that show a call to reach people, money, access rights or a
/// database. Each call of such a tool deserves its own approval.
const WEIGHTY_WORDS: &[&str] = &[
    "access",
    "account",
    "amount",
    "attendees",
    "bcc",
    "cc",
    "channel",
    "collaborator",
    "deployment",
    "email",
    "emails",
    "iban",
    "invoice",
    "key",
    "member",
    "method",
    "order",
    "payment",
    "permission",
    "price",
    "query",
    "recipient",
    "recipients",
    "request",
    "role",
    "secret",
    "statement",
    "to",
    "token",
    "total",
    "user",
    "webhook",
];
const PATH_WORDS: &[&str] = &["dir", "directory", "file", "filename", "filepath", "files", "folder", "path", "paths"];

/// A tool of an upstream, with the name and the risk that `init` proposes for it.
pub struct ProposedTool {
    pub name: String,
    pub upstream: String,
    pub upstream_name: String,
    pub risk: Risk,
    pub definition: Value,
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
        let name = words_of(&self.upstream_name);
        let mut verbs = name.iter().filter(|word| WRITE_WORDS.contains(&word.as_str())).peekable();
        let is_routine = verbs.peek().is_some() && verbs.all(|verb| ROUTINE_WORDS.contains(&verb.as_str()));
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
    let (mut pending, mut names) = (vec![schema], Vec::new());
    while let Some(value) = pending.pop() {
        let properties = value.get("properties").and_then(Value::as_object).into_iter().flatten();
        names.extend(properties.map(|(name, _)| name.as_str()).chain(value.get("format").and_then(Value::as_str)));
        pending.extend(value.as_array().into_iter().flatten());
        pending.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    names
}

/// Proposes a policy entry for every offered tool. If several upstreams use one tool name, each of those tools gets its
/// upstream's name as a prefix. So does a tool whose name is in `taken`, the names that the policy already has.
pub fn propose(offers: &OfferedTools, servers: &[ImportedServer], taken: &HashSet<String>) -> Vec<ProposedTool> {
    let answered =
        || servers.iter().filter_map(|server| Some((&server.name, &offers.get(&server.name)?.as_ref().ok()?.tools)));
    let (mut used, mut proposed) = (taken.clone(), Vec::new());
    for (upstream, tools) in answered() {
        for (upstream_name, pin) in tools {
            let is_shared = taken.contains(upstream_name)
                || answered().filter(|(_, tools)| tools.contains_key(upstream_name)).count() > 1;
            let wanted =
                plain_name(&if is_shared { format!("{upstream}_{upstream_name}") } else { upstream_name.clone() });
            let name = unique_name(wanted, |name| used.contains(name) || !is_valid_tool_name(name));
            used.insert(name.clone());
            let (risk, definition) = (risk(upstream_name, &pin.definition), pin.definition.clone());
            proposed.push(ProposedTool {
                name,
                upstream: upstream.clone(),
                upstream_name: upstream_name.clone(),
                risk,
                definition,
            });
        }
    }
    proposed
}

/// Returns `Read` only if the server marks the tool as read-only and the tool's name and arguments agree, because the
/// server's claim alone cannot be trusted. Returns `External` otherwise.
fn risk(name: &str, definition: &Value) -> Risk {
    let hint = |hint| definition.get("annotations").and_then(|hints| hints.get(hint)).is_some_and(|flag| *flag == true);
    let mut arguments = definition.pointer("/inputSchema/properties").and_then(Value::as_object).into_iter().flatten();
    let is_open_ended = hint("openWorldHint")
        || arguments.any(|(name, schema)| {
            has_any_word(name, OPEN_ENDED) || has_any_word(text_at(schema, "/format"), OPEN_ENDED)
        });
    let only_reads = hint("readOnlyHint")
        && !hint("destructiveHint")
        && has_any_word(name, READ_WORDS)
        && !has_any_word(name, WRITE_WORDS);
    if only_reads && !is_open_ended { Risk::Read } else { Risk::External }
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

/// Returns whether any word of a tool's or an argument's name is in the list.
fn has_any_word(name: &str, list: &[&str]) -> bool {
    words_of(name).iter().any(|word| list.contains(&word.as_str()))
}
