//! `trainstop add NAME --openapi FILE` writes HTTP tools for the operations that the user picks from an API's
//! description.

mod document;
mod request;
mod schema;
mod tool;

use std::collections::HashSet;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use trainstop_core::model::call::is_valid_tool_name;
use trainstop_core::policy::UpstreamServer;
use trainstop_engine::tokens::token_file;

use self::document::{ApiDocument, ApiOperation};
use super::addition::{PolicyAddition, yaml_pair};
use super::{AddArgs, tool_names, upstream_names};
use crate::cli::init::compile;
use crate::cli::init::discovery::without_place;
use crate::cli::init::import::{SecretFiles, matches_pattern, variable_name, warn_left_out};
use crate::cli::init::policy_draft::PolicyDraft;
use crate::cli::init::policy_text::AGENT;
use crate::cli::init::proposed_tools::{plain_name, unique_name};
use crate::console::client::text_at;
use crate::console::terminal::{ask, format_table, inline, print_stderr, print_stdout};
use crate::text::truncate_with_ellipsis;

/// Returns the entries for the picked operations, and for the upstream `name` unless the policy already has it.
pub fn addition(name: &str, file: &Path, args: &AddArgs, draft: &PolicyDraft, state: &Path) -> Result<PolicyAddition> {
    let document = ApiDocument::read(file)?;
    let operations = document.operations();
    ensure!(!operations.is_empty(), "{} describes no operations", file.display());
    let picked = pick(&operations, &args.tools)?;
    let mut addition = PolicyAddition::default();
    match draft.policy.upstreams().get(name).map(|upstream| &upstream.server) {
        Some(server) => {
            ensure!(matches!(server, UpstreamServer::Http(_)), "{name} is an MCP server; choose another name");
            ensure!(args.address.is_none(), "the policy already has the URL of {name}; leave it out");
        }
        None => {
            ensure!(!upstream_names(draft).contains(name), "the policy has a credential named {name}; choose another");
            add_upstream(&mut addition, name, &document, &picked, args, state)?;
        }
    }
    let mut taken = tool_names(draft);
    for operation in picked {
        match tool_entry(name, operation, &document, &mut taken, draft) {
            Ok(lines) => addition.tools.push_str(&lines),
            Err(why) => warn_left_out(&operation.name, &format!("{why:#}")),
        }
    }
    ensure!(!addition.tools.is_empty(), "no operation is left, so nothing was written");
    Ok(addition)
}

/// Returns the operations that `wanted` names. If it is empty, they are listed, and a user on a terminal is asked.
fn pick<'a>(operations: &'a [ApiOperation<'a>], wanted: &[String]) -> Result<Vec<&'a ApiOperation<'a>>> {
    let mut wanted = wanted.to_vec();
    if wanted.is_empty() {
        let row =
            |it: &ApiOperation<'_>| [it.name.clone(), it.request_line(), truncate_with_ellipsis(it.summary(), 60)];
        let heading = ["OPERATION", "REQUEST", "SUMMARY"].map(str::to_owned);
        print_stdout(&format_table([heading].into_iter().chain(operations.iter().map(row))))?;
        if std::io::stdin().is_terminal() {
            let answer = ask("Which operations? Give their names, in which * matches any text:")?;
            wanted.extend(answer.split([' ', ',']).filter(|name| !name.is_empty()).map(str::to_owned));
        }
        ensure!(!wanted.is_empty(), "nothing was added; pick operations with --tool NAME");
    }
    let is_meant = |pattern: &str, it: &ApiOperation<'_>| {
        [it.name.as_str(), it.id(), &it.request_line()].iter().any(|name| matches_pattern(pattern, name))
    };
    for pattern in &wanted {
        let is_found = operations.iter().any(|operation| is_meant(pattern, operation));
        ensure!(is_found, "no operation is named {pattern:?}; leave out --tool to list them");
    }
    Ok(operations.iter().filter(|it| wanted.iter().any(|pattern| is_meant(pattern, it))).collect())
}

fn add_upstream(
    addition: &mut PolicyAddition,
    name: &str,
    document: &ApiDocument,
    picked: &[&ApiOperation<'_>],
    args: &AddArgs,
    state: &Path,
) -> Result<()> {
    let url = document.base_url(args.address.as_deref())?;
    let key = yaml_pair(name, &json!(null));
    let mut lines =
        format!("  {}\n    {}\n", key.trim_end_matches(" null"), yaml_pair("http", &json!({ "base_url": url })));
    let mut credential = None;
    if let Some((header, scheme)) = document.credential_header(picked) {
        lines += &format!("    {}\n", yaml_pair("credential", &json!(name)));
        print_stderr(&inline(&format!("note: the gate will send a token to {url}, in the header `{header}`")));
        credential = Some(json!({ "static": token_source(name, state)?, "header": header, "scheme": scheme }));
    }
    addition.add_upstream(name, &lines, credential.as_ref());
    Ok(())
}

/// Returns the policy's reference to the token of the API `name`. A gate that `init` has set up is started by an MCP
/// client, which does not have the variables of the user's shell, so its token is kept in a file.
fn token_source(name: &str, state: &Path) -> Result<Value> {
    let variable = format!("{}_TOKEN", variable_name(name.trim_start_matches(|first: char| first.is_ascii_digit())));
    if !token_file(state, AGENT).exists() {
        return Ok(json!({ "env": variable }));
    }
    let token = std::env::var(&variable).unwrap_or_default();
    let source = SecretFiles::for_server(name, state).write_secret(&variable, &token)?;
    let file = text_at(&source, "/file");
    print_stderr(&inline(&if token.is_empty() {
        format!("note: {variable} is not set, so put the token in {file}")
    } else {
        format!("note: the token in {variable} was saved to {file}")
    }));
    Ok(source)
}

/// Returns the lines for one operation under `tools:`, and adds its name to `taken`.
fn tool_entry(
    upstream: &str,
    operation: &ApiOperation<'_>,
    document: &ApiDocument,
    taken: &mut HashSet<String>,
    draft: &PolicyDraft,
) -> Result<String> {
    let prefixed = plain_name(&format!("{upstream}_{}", operation.name));
    let is_present = |name: &String| draft.policy.tool(name).is_some_and(|tool| tool.upstream == upstream);
    ensure!(!is_present(&operation.name) && !is_present(&prefixed), "the policy already has it");
    let wanted = if taken.contains(&operation.name) { prefixed } else { operation.name.clone() };
    let name = unique_name(wanted, |name| taken.contains(name) || !is_valid_tool_name(name));
    let lines = tool::entry(&name, upstream, operation, document)?;
    // The tool is compiled alone, so that one operation which a policy cannot express does not stop the others.
    let api = yaml_pair(upstream, &json!({ "http": { "base_url": "https://api.example.com" } }));
    compile(Path::new("trainstop.yaml"), &format!("version: 1\nupstreams:\n  {api}\ntools:\n{lines}"))
        .map_err(without_place)?;
    taken.insert(name);
    Ok(lines)
}
