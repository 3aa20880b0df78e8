//! Finds the MCP servers to gate: in a client's config, or on the command line.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use trainstop_gate::{create_private_folder, write_private};

use super::tiers::{plain_name, unique};
use crate::cli::terminal::{complain, inline};

/// Programs that only start the real one, and so make poor names.
const LAUNCHERS: &[&str] =
    &["npx", "bunx", "uvx", "uv", "run", "pipx", "node", "python", "python3", "deno", "env", "sh", "bash"];

/// A variable whose name ends in one of these is written out. Any other is kept as a secret, and so is also
/// scrubbed from results.
const PLAIN_SETTINGS: &[&str] =
    &["DIR", "DIRECTORY", "ENV", "FILE", "HOME", "HOST", "LANG", "LEVEL", "MODE", "PATH", "REGION", "ROOT", "TZ"];

pub struct Server {
    /// Its name in the policy.
    pub name: String,
    /// What the user knows it as.
    pub original_name: String,
    /// The keys under `mcp:`.
    pub mcp: Vec<(&'static str, Value)>,
    /// Its entry under `credentials:`.
    pub credential: Option<Value>,
}

#[derive(Deserialize)]
struct ClientConfig {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: Option<BTreeMap<String, Entry>>,
    /// VS Code's settings keep them one level down.
    mcp: Option<Box<ClientConfig>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, Scalar>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, Scalar>,
    disabled: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, a number or a boolean")]
enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

/// A server that cannot be gated is left out, with a warning. The values of variables may be keys, so they go in
/// files under `state`, and not in the policy.
pub fn from_client(path: &Path, state: &Path) -> Result<Vec<Server>> {
    let unreadable = || format!("cannot read {}", path.display());
    // Editors allow comments and trailing commas in these files.
    let config: ClientConfig =
        json5::from_str(&std::fs::read_to_string(path).with_context(unreadable)?).with_context(unreadable)?;
    let entries = config.servers.or(config.mcp.and_then(|mcp| mcp.servers));
    let mut servers = Vec::<Server>::new();
    for (original_name, mut entry) in
        entries.with_context(|| format!("{} has no `mcpServers` or `servers`", path.display()))?
    {
        let name = unique(plain_name(&original_name), |name| servers.iter().any(|server| server.name == name));
        let (secrets, headers) = (state.join("secrets").join(&name), std::mem::take(&mut entry.headers));
        let headers = if entry.command.is_some() { BTreeMap::new() } else { headers };
        match convert(entry, &secrets).and_then(|mcp| Ok((mcp, credential(headers, &secrets)?))) {
            Ok((mcp, credential)) => servers.push(Server { name, original_name, mcp, credential }),
            Err(why) => complain(&format!("warning: left out {}: {why:#}", inline(&original_name))),
        }
    }
    Ok(servers)
}

pub fn add_command(servers: &mut Vec<Server>, command: Vec<String>) {
    let stem = |word: &String| Some(Path::new(word).file_stem()?.to_str()?.split('@').next()?.to_owned());
    let mut stems = command.iter().filter(|word| !word.starts_with('-')).filter_map(stem);
    let original_name = stems
        .find(|stem| !stem.is_empty() && !LAUNCHERS.contains(&stem.as_str()))
        .unwrap_or_else(|| "server".to_owned());
    let short = original_name.trim_start_matches("mcp-").trim_start_matches("server-");
    let name = unique(plain_name(short), |name| servers.iter().any(|server| server.name == name));
    servers.push(Server { name, original_name, mcp: vec![("command", json!(command))], credential: None });
}

fn convert(entry: Entry, secrets: &Path) -> Result<Vec<(&'static str, Value)>> {
    ensure!(!entry.disabled, "it is disabled");
    ensure!(entry.r#type != "sse", "it uses the old HTTP+SSE transport, and the gate speaks Streamable HTTP");

    ensure!(entry.cwd.is_none(), "it sets `cwd`, and the gate starts servers in the policy's folder");
    let mut words = entry.command.iter().chain(&entry.args).chain(&entry.url);
    ensure!(!words.any(|word| word.contains("${")), "it uses a ${{variable}} of the client's; write the value out");
    match (entry.command, entry.url) {
        (Some(program), _)
            if Path::new(&program).ends_with("trainstop") && entry.args.first().is_some_and(|verb| verb == "mcp") =>
        {
            bail!("it is the gate itself")
        }
        (Some(program), _) => {
            let env = entry.env.into_iter().map(|(name, value)| Ok((name.clone(), setting(&name, value, secrets)?)));
            let env = env.collect::<Result<serde_json::Map<_, _>>>()?;
            let command = ("command", json!(Vec::from_iter([program].into_iter().chain(entry.args))));
            Ok([command].into_iter().chain((!env.is_empty()).then_some(("env", env.into()))).collect())
        }
        (None, Some(url)) => {
            let parsed = url::Url::parse(&url).context("its `url` is not a URL")?;
            ensure!(
                parsed.password().is_none() && parsed.username().is_empty(),
                "its `url` holds a user name or password"
            );
            Ok(vec![("url", url.into())])
        }
        (None, None) => bail!("it has no `command` and no `url`"),
    }
}

/// A server's one header is its credential.
fn credential(mut headers: BTreeMap<String, Scalar>, secrets: &Path) -> Result<Option<Value>> {
    let Some((header, value)) = headers.pop_first() else { return Ok(None) };
    let (Scalar::Text(value), true) = (value, headers.is_empty()) else {
        bail!("it needs HTTP headers besides a credential")
    };
    let (scheme, secret) = value.trim().split_once(' ').unwrap_or(("", &value));
    let secret = setting("CREDENTIAL", Scalar::Text(secret.trim().to_owned()), secrets)?;
    ensure!(secret.is_object(), "its {header:?} header is empty");
    Ok(Some(json!({ "static": secret, "header": header, "scheme": scheme })))
}

fn setting(name: &str, value: Scalar, secrets: &Path) -> Result<Value> {
    let text = match value {
        Scalar::Text(text) if text.trim().is_empty() => return Ok(text.into()),
        Scalar::Text(text) => text,
        Scalar::Number(number) => return Ok(number.to_string().into()),
        Scalar::Flag(flag) => return Ok(flag.to_string().into()),
    };
    let variable =
        text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).map(|inside| inside.trim_start_matches("env:"));
    if let Some(variable) = variable.filter(|variable| plain_name(variable) == *variable) {
        ensure!(std::env::var_os(variable).is_some(), "it needs the variable {variable}, which is not set here");
        return Ok(json!({ "env": variable }));
    }
    ensure!(!text.contains("${"), "{name} uses a ${{variable}} of the client's; write the value out");
    if name.rsplit('_').next().is_some_and(|last| PLAIN_SETTINGS.contains(&last)) {
        return Ok(text.into());
    }
    ensure!(plain_name(name) == name, "{name:?} is not a plain name for a variable");
    create_private_folder(secrets)?;
    write_private(&secrets.join(name), &text)?;
    Ok(json!({ "file": secrets.join(name).display().to_string() }))
}
