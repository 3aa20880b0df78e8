//! Where tools run.

use std::collections::BTreeMap;

use url::Url;

use super::diagnostic::{Place, Report};
use super::file::{McpFile, Setting, UpstreamFile};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpstreamConfig {
    /// An MCP server over Streamable HTTP.
    McpUrl(Url),
    /// An MCP server that the gate starts, and speaks to over its standard streams.
    McpCommand { program: String, args: Vec<String>, env: BTreeMap<String, Setting> },
}

pub(super) fn compile(
    files: &BTreeMap<String, UpstreamFile>,
    report: &mut Report<'_>,
) -> BTreeMap<String, UpstreamConfig> {
    let compiled = |(name, file): (&String, &UpstreamFile)| {
        Some((name.clone(), mcp(&file.mcp, &Place::section("upstreams").at(name).at("mcp"), report)?))
    };
    files.iter().filter_map(compiled).collect()
}

fn mcp(file: &McpFile, place: &Place, report: &mut Report<'_>) -> Option<UpstreamConfig> {
    match (&file.url, file.command.as_deref()) {
        (Some(_), None) if !file.env.is_empty() => {
            report.error(&place.at("env"), "`env` has no effect on a server that the gate does not start", "remove it");
            None
        }
        (Some(url), None) => http_url(url, &place.at("url"), report).map(UpstreamConfig::McpUrl),
        (None, Some([program, args @ ..])) => {
            Some(UpstreamConfig::McpCommand { program: program.clone(), args: args.to_vec(), env: file.env.clone() })
        }
        _ => {
            report.error(
                place,
                "an MCP upstream needs either `url` or `command`",
                "write url: \"https://…\", or command: [program, argument]",
            );
            None
        }
    }
}

pub(super) fn http_url(text: &str, place: &Place, report: &mut Report<'_>) -> Option<Url> {
    let fault = match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            "a URL may not hold a user name or password".to_owned()
        }
        Ok(url) if ["http", "https"].contains(&url.scheme()) => return Some(url),
        Ok(_) => "this is not an http or https URL".to_owned(),
        Err(error) => format!("this is not a URL: {error}"),
    };
    report.error(place, fault, "write it as https://host/path");
    None
}
