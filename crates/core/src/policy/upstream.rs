//! Compiles the `upstreams` section, which lists the servers that run tools.

use std::collections::BTreeMap;
use std::sync::Arc;

use url::{Host, Url};

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{
    CredentialChoice, HttpFile, McpFile, McpTransport, PlainOrSecret, PolicyFile, RelayKind, UpstreamFile,
};
use super::program::{EnvVariable, Program};
use super::proxy::{self, ProxyRules};
use super::request::{is_http_token, is_reserved_header};
use super::tool::{CALLER, MAX_TIMEOUT_SECONDS};
use crate::base::words::words;

/// An upstream's compiled entry in the policy.
#[derive(Debug)]
pub struct UpstreamConfig {
    pub server: UpstreamServer,
    pub credential: Option<CredentialChoice>,
    pub relay: RelayRules,
    pub per: InstancePer,
    /// The transport of an MCP server at a URL, and the further headers that it is sent.
    pub transport: McpTransport,
    pub headers: Vec<EnvVariable>,
    /// What programs in a sandbox may send to the upstream, or `None` if they cannot reach it.
    pub proxy: Option<Arc<ProxyRules>>,
}

/// The rules for which of an MCP server's requests the gate passes on to the agent's client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayRules {
    pub kinds: Vec<RelayKind>,
    /// True if, during a side effect, the server may ask only for a confirmation and not for values. No check or
    /// reviewer sees the client's answer, so asking for values is allowed only if the policy sets `relay` explicitly.
    pub side_effects_only_confirm: bool,
}

words! {
    /// The group of runs that shares one instance of an MCP server. An instance is a child process or an HTTP session.
    pub enum InstancePer {
        Run = "run",
        Tenant = "tenant",
        Gate = "gate",
    }
}

/// The way in which the gate reaches an upstream.
#[derive(Debug)]
pub enum UpstreamServer {
    /// An MCP server that the gate reaches at a URL.
    McpUrl(ServerAddress),
    /// An MCP server that the gate starts with these arguments, and talks to over standard input and output.
    McpCommand(Program, Vec<String>),
    /// A plain HTTP API.
    Http(ServerAddress),
}

/// The URL of a server that the gate connects to, with its TLS settings.
#[derive(Clone, Debug)]
pub struct ServerAddress {
    pub url: Url,
    /// The path of a PEM file with the certificate authorities to trust instead of the system's.
    pub ca: Option<String>,
    pub key_path: KeyPath,
}

impl CredentialChoice {
    /// Returns the name of the credential for a run with this tenant, or `None` if `by_tenant` has no entry for the
    /// run.
    pub fn name_for(&self, tenant: Option<&str>) -> Option<&String> {
        match self {
            Self::One(name) => Some(name),
            Self::ByTenant { by_tenant } => by_tenant.get(tenant?),
        }
    }

    pub fn names(&self) -> Vec<&String> {
        match self {
            Self::One(name) => vec![name],
            Self::ByTenant { by_tenant } => by_tenant.values().collect(),
        }
    }
}

impl UpstreamServer {
    pub fn address(&self) -> Option<&ServerAddress> {
        match self {
            Self::McpUrl(address) | Self::Http(address) => Some(address),
            Self::McpCommand(..) => None,
        }
    }
}

impl ServerAddress {
    /// Validates the URL `text`, which the policy gives under `key`. `key_path` is the parent of the keys `key` and
    /// `ca`.
    pub(super) fn compile(
        (key, text): (&str, &str),
        ca: Option<&String>,
        key_path: &KeyPath,
        diagnostics: &mut Diagnostics<'_>,
    ) -> Option<Self> {
        let url = parse_http_url(text, &key_path.at(key), diagnostics)?;
        if ca.is_some() && url.scheme() != "https" {
            diagnostics.error(&key_path.at("ca"), "`ca` has no effect without TLS", "use an https URL, or remove it");
        }
        Some(Self { url, ca: ca.cloned(), key_path: key_path.clone() })
    }

    pub(super) fn warn_if_unencrypted(&self, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) {
        if self.url.scheme() == "http" && !is_loopback(&self.url) {
            diagnostics.warn(
                key_path,
                "this URL uses plain HTTP, so a secret would cross the network in the clear",
                "use an https URL",
            );
        }
    }
}

/// Returns true if the URL's host name is `localhost` or a loopback address.
pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

pub(super) fn compile(policy: &PolicyFile, diagnostics: &mut Diagnostics<'_>) -> BTreeMap<String, UpstreamConfig> {
    let compiled = |(name, file): (&String, &UpstreamFile)| {
        let key_path = KeyPath::section("upstreams").at(name);
        if name == CALLER {
            diagnostics.error(
                &key_path,
                "`caller` is the name for tools that their caller runs",
                "give this upstream another name",
            );
        }
        let server = match (&file.mcp, &file.http) {
            (Some(file), None) => compile_mcp(file, &key_path.at("mcp"), diagnostics)?,
            (None, Some(file)) => compile_http(file, &key_path.at("http"), diagnostics)?,
            _ => {
                diagnostics.error(&key_path, "an upstream is either `mcp` or `http`", "give exactly one of the two");
                return None;
            }
        };
        if let Some(choice) = &file.credential {
            validate_credential(choice, &server, policy, &key_path.at("credential"), diagnostics);
            // All runs share an upstream's git mirrors, so one user's token must not fill them.
            let signs_in =
                choice.names().iter().any(|name| policy.credentials.get(*name).is_some_and(|it| it.sign_in.is_some()));
            diagnostics.misplaced_keys(
                &key_path,
                [("proxy", signs_in && file.proxy.is_some())],
                "with a `sign_in` credential",
            );
        }
        let written = file.mcp.as_ref().and_then(|mcp| mcp.relay.clone());
        let relay = RelayRules {
            side_effects_only_confirm: written.is_none(),
            kinds: written.unwrap_or(vec![RelayKind::Elicitation]),
        };
        // A server remembers the roots that a client gave it and would apply them to another client's calls, so by
        // default each run gets its own instance when roots are relayed.
        let usual = if relay.kinds.contains(&RelayKind::Roots) { InstancePer::Run } else { InstancePer::Tenant };
        let per = file.mcp.as_ref().and_then(|mcp| mcp.per).unwrap_or(usual);
        let proxy = file.proxy.as_ref().and_then(|it| proxy::compile(it, &server, &key_path.at("proxy"), diagnostics));
        let transport = file.mcp.as_ref().and_then(|mcp| mcp.transport).unwrap_or(McpTransport::Http);
        let headers = file.mcp.as_ref().zip(server.address());
        let headers = headers.map(|(mcp, address)| compile_headers(mcp, address, diagnostics)).unwrap_or_default();
        let credential = file.credential.clone();
        Some((name.clone(), UpstreamConfig { server, credential, relay, per, transport, headers, proxy }))
    };
    let upstreams = policy.upstreams.iter().filter_map(compiled).collect();
    proxy::report_shared_urls(&upstreams, diagnostics);
    upstreams
}

/// Parses an `http` or `https` URL that has no user name or password, and reports an error for anything else.
pub(super) fn parse_http_url(text: &str, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Option<Url> {
    let fault = match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            "a URL may not hold a user name or password".to_owned()
        }
        Ok(url) if ["http", "https"].contains(&url.scheme()) => return Some(url),
        Ok(_) => "this is not an http or https URL".to_owned(),
        Err(error) => format!("this is not a URL: {error}"),
    };
    diagnostics.error(key_path, fault, "write it as https://host/path");
    None
}

fn compile_mcp(file: &McpFile, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Option<UpstreamServer> {
    diagnostics.in_range(&key_path.at("timeout_seconds"), file.timeout_seconds, MAX_TIMEOUT_SECONDS);
    match (&file.url, file.command.as_deref()) {
        (Some(url), None) => {
            let of_a_child =
                [("env", !file.env.is_empty()), ("sandbox", file.sandbox.is_some()), ("cwd", file.cwd.is_some())];
            diagnostics.misplaced_keys(key_path, of_a_child, "on a server that the gate does not start");
            ServerAddress::compile(("url", url), file.ca.as_ref(), key_path, diagnostics).map(UpstreamServer::McpUrl)
        }
        (None, Some([program, args @ ..])) => {
            let of_a_url = [
                ("ca", file.ca.is_some()),
                ("transport", file.transport.is_some()),
                ("headers", !file.headers.is_empty()),
            ];
            diagnostics.misplaced_keys(key_path, of_a_url, "on a server that the gate starts");
            let has_two_folders = file.cwd.is_some() && file.sandbox.is_some();
            diagnostics.misplaced_keys(
                key_path,
                [("cwd", has_two_folders)],
                "in a `sandbox`, which starts in the policy's folder",
            );
            let program = Program::compile(program, &file.env, file.sandbox.as_ref(), key_path, diagnostics);
            Some(UpstreamServer::McpCommand(Program { folder: file.cwd.clone(), ..program }, args.to_vec()))
        }
        _ => {
            let hint = "write url: \"https://…\", or command: [program, argument]";
            diagnostics.error(key_path, "an MCP upstream needs either `url` or `command`", hint);
            None
        }
    }
}

fn compile_headers(file: &McpFile, address: &ServerAddress, diagnostics: &mut Diagnostics<'_>) -> Vec<EnvVariable> {
    let header = |(name, value): (&String, &PlainOrSecret)| {
        let (key_path, name) = (address.key_path.at("headers").at(name), name.to_ascii_lowercase());
        let is_the_protocols =
            ["accept", "content-type", "last-event-id"].contains(&&*name) || name.starts_with("mcp-");
        if !is_http_token(&name) || is_reserved_header(&name) || is_the_protocols {
            diagnostics.error(&key_path, format!("the header {name:?} cannot be set"), "remove it");
        }
        match value {
            PlainOrSecret::Secret(_) => address.warn_if_unencrypted(&key_path, diagnostics),
            PlainOrSecret::Plain(_) if name == "authorization" => {
                diagnostics.error(
                    &key_path,
                    "a secret may not be written in the policy",
                    "give the upstream a `credential`",
                );
            }
            PlainOrSecret::Plain(_) => {}
        }
        EnvVariable { name, value: value.clone(), key_path }
    };
    file.headers.iter().map(header).collect()
}

fn compile_http(file: &HttpFile, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Option<UpstreamServer> {
    let address = ServerAddress::compile(("base_url", &file.base_url), file.ca.as_ref(), key_path, diagnostics)?;
    if address.url.query().is_some() || address.url.fragment().is_some() {
        diagnostics.error(&key_path.at("base_url"), "a base URL has no `?` or `#`", "use a tool's `request.query`");
    }
    Some(UpstreamServer::Http(address))
}

fn validate_credential(
    choice: &CredentialChoice,
    server: &UpstreamServer,
    policy: &PolicyFile,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) {
    let Some(address) = server.address() else {
        let hint = "pass the secret in an environment variable, under the server's `env`";
        return diagnostics.error(
            key_path,
            "a server that the gate starts has no header to carry a `credential`",
            hint,
        );
    };
    address.warn_if_unencrypted(key_path, diagnostics);
    if choice.names().is_empty() {
        diagnostics.error(key_path, "`by_tenant` names no tenant", "write { by_tenant: { TENANT: NAME } }");
    }
    for name in choice.names().into_iter().filter(|name| !policy.credentials.contains_key(*name)) {
        diagnostics.unknown_name(key_path, "credential", name, policy.credentials.keys());
    }
}
