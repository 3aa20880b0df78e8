//! The parts of the policy file that say where a tool runs, which credential it uses, and how a call is undone.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{HoldOrDeny, PlainOrSecret, ProxyFile, ReadFile, SecretRef};
use crate::base::words::words;
use crate::policy::request::{BodyEncoding, HttpMethod};
use crate::policy::upstream::InstancePer;

/// A server that runs tools. Give exactly one of `mcp` and `http`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamFile {
    pub mcp: Option<McpFile>,
    pub http: Option<HttpFile>,
    /// The credential that the gate adds to each request to this upstream.
    pub credential: Option<CredentialChoice>,
    pub proxy: Option<ProxyFile>,
}

/// An MCP server. Give `url` to connect to a running server, or `command` to have the gate start the server.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpFile {
    /// The URL of a running server.
    pub url: Option<String>,
    /// The transport that the server at `url` speaks. The default is `http`, which is Streamable HTTP. `sse` is the
    /// older HTTP+SSE transport.
    pub transport: Option<McpTransport>,
    /// The further HTTP headers that go with each request to `url`.
    #[serde(default)]
    pub headers: BTreeMap<String, PlainOrSecret>,
    /// The path of a PEM file with the certificate authorities to trust for this server, instead of the system's.
    pub ca: Option<String>,
    /// The program that the gate starts, followed by its arguments.
    pub command: Option<Vec<String>>,
    /// The folder in which `command` starts, relative to the policy file. The default is the policy's own folder.
    pub cwd: Option<String>,
    /// The time limit for each call of the server's tools, in seconds, unless the tool has its own.
    pub timeout_seconds: Option<u32>,
    /// The environment variables of the program that `command` starts.
    #[serde(default)]
    pub env: BTreeMap<String, PlainOrSecret>,
    /// The sandbox that confines the program that `command` starts.
    pub sandbox: Option<SandboxFile>,
    /// Agents may read the MCP resources whose URIs match these globs. The gate registers the resources as one read
    /// tool, named `UPSTREAM_resources`.
    #[serde(default)]
    pub resources: Vec<String>,
    /// Agents may get the MCP prompts whose names match these globs. The gate registers the prompts as one read tool,
    /// named `UPSTREAM_prompts`.
    #[serde(default)]
    pub prompts: Vec<String>,
    /// The kinds of request that the server may send to the agent's MCP client during a call. By default only
    /// `elicitation` is passed on, and during a side effect the server may ask only for a yes or no, or show a link.
    pub relay: Option<Vec<RelayKind>>,
    /// This key says who shares one child process, or one HTTP session, of the server. The default is `tenant`, or
    /// `run` if `relay` includes `roots`.
    pub per: Option<InstancePer>,
}

words! {
    /// The way in which messages travel to an MCP server at a URL.
    pub enum McpTransport {
        Http = "http",
        Sse = "sse",
    }
}

/// The way in which the gate reaches other machines.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkFile {
    /// The URL of an HTTP proxy for the gate's own requests. If the URL holds a password, give it as a secret.
    pub proxy: Option<PlainOrSecret>,
    /// The hosts that the gate reaches without the proxy, with their subdomains. Loopback addresses always are.
    pub direct: Vec<String>,
}

words! {
    /// A kind of request that an MCP server can send to a client. Each kind has the name of its MCP capability.
    pub enum RelayKind {
        Elicitation = "elicitation",
        Sampling = "sampling",
        Roots = "roots",
    }
}

/// An HTTP API. Each tool on this upstream describes its own `request`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpFile {
    /// The URL to which each tool's `request.path` is appended.
    pub base_url: String,
    /// The path of a PEM file with the certificate authorities to trust for this API, instead of the system's.
    pub ca: Option<String>,
}

/// The credential that an upstream uses. Write the name of an entry under `credentials`, or use `by_tenant` to map each
/// tenant to a name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "this is not a credential\nwrite its name, or { by_tenant: { TENANT: NAME } }"
)]
pub enum CredentialChoice {
    One(String),
    ByTenant { by_tenant: BTreeMap<String, String> },
}

/// A credential that the gate sends to an upstream. Give exactly one of `static`, `oauth2`, `vault`, `grant`,
/// `command` and `sign_in`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialFile {
    /// The environment variable or file that holds a fixed API key or token.
    pub r#static: Option<SecretRef>,
    pub oauth2: Option<OAuth2File>,
    pub vault: Option<VaultFile>,
    pub grant: Option<GrantFile>,
    pub sign_in: Option<SignInFile>,
    /// A program that prints the credential, followed by its arguments, such as `[gh, auth, token]` or
    /// `[git, credential, fill]`. The gate runs it outside any sandbox, and keeps what it prints for five minutes.
    pub command: Option<Vec<String>>,
    /// The environment variables of the program that `command` starts.
    #[serde(default)]
    pub env: BTreeMap<String, PlainOrSecret>,
    /// A user name. With this key, the credential is sent as that user's password, by HTTP Basic authentication.
    pub username: Option<String>,
    /// The name of the HTTP header that carries the credential. The default is `Authorization`.
    pub header: Option<String>,
    /// The word that comes before the credential in the header. The default is `Bearer` in `Authorization`, and no word
    /// in any other header.
    pub scheme: Option<String>,
}

/// An OAuth 2.0 server from which the gate fetches access tokens.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2File {
    /// The URL of the server's token endpoint.
    pub token_url: String,
    /// The path of a PEM file with the certificate authorities to trust for this server, instead of the system's.
    pub ca: Option<String>,
    pub client_id: String,
    pub client_secret: SecretRef,
    /// This key says how the gate sends `client_id` and `client_secret` to the token endpoint.
    #[serde(default)]
    pub client_auth: ClientAuth,
    /// The scope to request for a tool that sets no `execution.credential_scope`.
    pub scope: Option<String>,
    /// The `audience` parameter of the token request.
    pub audience: Option<String>,
    /// The `resource` parameter of the token request (RFC 8707).
    pub resource: Option<String>,
    /// A token that the gate exchanges for an access token (RFC 8693). Without this key, the gate uses the client
    /// credentials grant.
    pub subject_token: Option<SecretRef>,
    /// The type of `subject_token`. The default is `urn:ietf:params:oauth:token-type:access_token`.
    pub subject_token_type: Option<String>,
}

/// The way in which an OAuth client authenticates. `basic` uses HTTP Basic authentication, and `post` puts the client's
/// id and secret in the request's form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

/// An OAuth sign-in, with which a person lets the gate use the upstream on their behalf.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInFile {
    pub per: SignInPer,
    /// The id of a client that you have registered with the authorization server. By default the gate introduces itself.
    pub client_id: Option<String>,
    /// The secret of that client, if it has one.
    pub client_secret: Option<SecretRef>,
    /// The issuer URL of the authorization server. By default the upstream names it.
    pub issuer: Option<String>,
    /// The scopes to ask for. By default the gate asks for those that the upstream names.
    pub scopes: Option<Vec<String>>,
}

words! {
    /// Who signs in. With `gate`, an operator does so once with `trainstop login`, and every run uses that account. With
    /// `user`, each user does so through their host, and a run uses only its own user's account.
    pub enum SignInPer {
        Gate = "gate",
        User = "user",
    }
}

/// A secret that the gate reads from a Vault server.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultFile {
    pub url: String,
    /// The path of a PEM file with the certificate authorities to trust for this server, instead of the system's.
    pub ca: Option<String>,
    /// The token with which the gate authenticates to Vault.
    pub token: SecretRef,
    pub namespace: Option<String>,
    /// The secret's path after `/v1/`, such as `secret/data/billing`. The gate replaces `{scope}` with the tool's
    /// `execution.credential_scope`.
    pub path: String,
    /// The field of the secret that holds the credential.
    pub field: String,
}

/// A short-lived JSON Web Token that the gate signs for each request, so that your backend can refuse requests that did
/// not come through the gate.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantFile {
    /// The token's `aud` claim, which names the backend.
    pub audience: String,
}

/// The access that a sandboxed program gets in addition to the system's files and its working folder.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxFile {
    /// The host names that the program may connect to, such as `api.example.com` or `*.example.com:8443`.
    pub hosts: Vec<String>,
    /// The verdict for an agent's request to any other host. The default is `deny`. A request that is held never goes
    /// to a private address, and carries no credential.
    pub other_hosts: Option<HoldOrDeny>,
    /// The additional paths that the program may read.
    pub read: Vec<String>,
    /// The additional paths that the program may write to.
    pub write: Vec<String>,
    /// The ports on this machine's loopback address that a confined agent's commands may connect to, such as a local
    /// database's.
    pub ports: Vec<u16>,
    /// The programs that a confined agent always asks to run outside the sandbox, such as `ssh` and `docker`.
    pub outside: Vec<String>,
    /// The environment variables to set inside the sandbox.
    pub env: BTreeMap<String, PlainOrSecret>,
}

/// The HTTP request that the gate sends for a call. Its strings are templates, which may hold placeholders such as
/// `{args.id}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RequestFile")]
pub struct HttpRequestFile {
    pub method: HttpMethod,
    /// The path that is appended to the upstream's `base_url`. Each placeholder's value is percent-encoded.
    pub path: String,
    #[serde(default)]
    pub query: Map<String, Value>,
    #[serde(default)]
    pub headers: Map<String, Value>,
    /// The request's body. By default the body holds the arguments that `path`, `query` and `headers` do not use.
    pub body: Option<Value>,
    pub encoding: Option<BodyEncoding>,
}

/// The way to undo a completed call of a `reversible` tool.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackFile {
    /// The read that fetches the old value before the call is made.
    pub before: ReadFile,
    /// The name of the tool that restores the old value.
    pub tool: String,
    /// The arguments for the restoring tool. Their templates can also use the old value as `before`, and the original
    /// call's result as `result`.
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// The number of seconds after a call completes during which it can be undone. The default is one day.
    pub window_seconds: Option<u32>,
    /// The time limit for the `before` read, in seconds.
    pub timeout_seconds: Option<u32>,
}

/// A read with which the gate finds out whether a call with an unknown outcome took effect.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReconcileFile {
    pub read: ReadFile,
    /// A CEL condition that is true if the call took effect. The condition can use `args`, `run` and the read's
    /// `result`.
    pub expect: String,
    /// The time limit for the read, in seconds.
    pub timeout_seconds: Option<u32>,
}
