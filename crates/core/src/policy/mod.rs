//! The policy, from its text to the compiled form that checks and decisions read.
//!
//! [`PolicySource`] holds the text, `file/` has the types that the YAML is deserialized into, and `compile.rs`
//! validates those and builds a [`Policy`]. Most other files here compile one section of the policy.

mod advice;
mod agent_issuer;
mod budget;
mod compile;
mod credential;
mod diagnostic;
pub(crate) mod expression;
mod file;
pub(crate) mod labels;
mod lock;
mod lookup;
mod network;
mod notify;
mod oidc;
mod principals;
mod program;
mod proxy;
pub mod request;
pub mod result_guard;
mod schema;
mod sign_in;
mod source;
mod template;
mod tool;
mod upstream;
mod workflow;
pub mod yaml;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use crate::base::digest::Digest;
use crate::model::caller::Principal;
use crate::values::destination::Machine;

pub use agent_issuer::AgentIssuer;
pub use budget::Budget;
pub use credential::{Credential, CredentialCommand, CredentialScheme, CredentialSource, OAuth2, Vault};
pub(crate) use diagnostic::spelling_hint;
pub use diagnostic::{Diagnostic, Diagnostics, InvalidPolicy, KeyPath};
pub use file::{
    ClientAuth, CredentialChoice, EmailFile, HoldOrDeny, Limits, McpTransport, PlainOrSecret, RelayKind, SecretRef,
    SignInPer, TlsFile, json_schema,
};
pub use lock::{LockFile, Pin};
pub use network::OutgoingProxy;
pub use notify::{DeliveryMethod, NoticeChannel};
pub use oidc::Oidc;
pub(crate) use oidc::VERIFIED_CLAIMS;
pub use principals::{Agent, Host, Person};
pub use program::{AllowedHostNames, EnvVariable, Program, SandboxRules};
pub use proxy::{CREDENTIAL_PLACEHOLDER, ProxiedUpstream, ProxyRules};
pub use schema::ArgumentSchema;
pub use sign_in::SignInRules;
pub use source::{PolicySource, SourceFile};
pub(crate) use template::value_at_path;
pub use template::{Bindings, JsonTemplate, RunField, Template, UnboundPlaceholder};
pub(crate) use tool::SqlSettings;
pub(crate) use tool::Threshold;
pub(crate) use tool::{ARGUMENT_KINDS, takes_unparsed_program};
pub use tool::{
    ArgumentRules, Cost, ExposedContent, GateReadTemplate, McpContentKind, OUTSIDE_READ_TOOL, OUTSIDE_TOOL,
    PreviewRead, PreviewSource, ProxyRoute, RememberGroup, Rollback, Route, Rule, Tool, ToolScope, TrafficKind,
    UNREGISTERED, Verifier, WorkflowStep, kind_named_by, takes_program, words_of,
};
pub use upstream::{InstancePer, RelayRules, ServerAddress, UpstreamConfig, UpstreamServer, is_loopback};
pub use workflow::{StateFrom, Workflow};

/// A policy that has been validated and compiled. [`Policy::compile`] makes one from text.
#[derive(Debug)]
pub struct Policy {
    source: PolicySource,
    digest: Digest,
    uses_provenance: bool,
    /// The value of `defaults.audit.retain_days`.
    pub(crate) default_retain_days: Option<u32>,
    lock: LockFile,
    public_url: Option<url::Url>,
    tls: Option<TlsFile>,
    outgoing_proxy: Option<OutgoingProxy>,
    oidc: Option<Oidc>,
    agent_issuer: Option<AgentIssuer>,
    channels: Vec<NoticeChannel>,
    limits: Limits,
    agents: BTreeMap<String, Agent>,
    hosts: BTreeMap<String, Host>,
    people: BTreeMap<String, Person>,
    upstreams: BTreeMap<String, UpstreamConfig>,
    credentials: BTreeMap<String, Credential>,
    tools: HashMap<String, Arc<Tool>>,
    restore_tool: Option<Arc<Tool>>,
    budgets: BTreeMap<String, Arc<Budget>>,
    workflows: BTreeMap<String, Arc<Workflow>>,
    warnings: Vec<Diagnostic>,
    /// The file system on which symbolic links in paths are resolved.
    pub(crate) machine: Arc<dyn Machine>,
}

impl Policy {
    pub fn source(&self) -> &PolicySource {
        &self.source
    }

    /// Returns a digest of the text of all the policy's files, including the lock file. Any edit changes the digest.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Returns the absolute path of the folder that the policy's relative paths start from.
    pub fn folder(&self) -> &Path {
        self.machine.folder()
    }

    /// Returns true if any tool uses provenance. If no tool does, the gate stores no evidence.
    pub fn uses_provenance(&self) -> bool {
        self.uses_provenance
    }

    pub fn lock(&self) -> &LockFile {
        &self.lock
    }

    pub fn public_url(&self) -> Option<&url::Url> {
        self.public_url.as_ref()
    }

    pub fn tls(&self) -> Option<&TlsFile> {
        self.tls.as_ref()
    }

    pub fn outgoing_proxy(&self) -> Option<&OutgoingProxy> {
        self.outgoing_proxy.as_ref()
    }

    pub fn oidc(&self) -> Option<&Oidc> {
        self.oidc.as_ref()
    }

    pub fn agent_issuer(&self) -> Option<&AgentIssuer> {
        self.agent_issuer.as_ref()
    }

    pub fn channels(&self) -> &[NoticeChannel] {
        &self.channels
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.get(name)
    }

    pub fn has_confined_agent(&self) -> bool {
        self.agents.values().any(|agent| agent.is_confined)
    }

    pub fn agent_names(&self) -> impl Iterator<Item = &str> {
        self.agents.keys().map(String::as_str)
    }

    pub fn budget(&self, name: &str) -> Option<&Budget> {
        self.budgets.get(name).map(Arc::as_ref)
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.values().map(Arc::as_ref)
    }

    pub fn workflow(&self, name: &str) -> Option<&Workflow> {
        self.workflows.get(name).map(Arc::as_ref)
    }

    pub fn workflows(&self) -> impl Iterator<Item = &Workflow> {
        self.workflows.values().map(Arc::as_ref)
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name)
    }

    pub(crate) fn hosts(&self) -> &BTreeMap<String, Host> {
        &self.hosts
    }

    pub fn person(&self, name: &str) -> Option<&Person> {
        self.people.get(name)
    }

    pub fn people(&self) -> &BTreeMap<String, Person> {
        &self.people
    }

    /// Returns the agent, host or person with this name. The three share one namespace, so at most one can match.
    pub fn principal(&self, name: &str) -> Option<Principal> {
        let agent = self.agent(name).map(|_| Principal::Agent(name.to_owned()));
        let host = || self.host(name).map(|_| Principal::Host(name.to_owned()));
        agent.or_else(host).or_else(|| self.person(name).map(|_| Principal::Person(name.to_owned())))
    }

    /// Returns each agent, host and person that has a `token` key, with the place where that token is kept.
    pub fn tokens(&self) -> impl Iterator<Item = (Principal, &SecretRef)> {
        let agents = self.agents.iter().map(|(name, agent)| (Principal::Agent(name.clone()), &agent.token));
        let hosts = self.hosts.iter().map(|(name, host)| (Principal::Host(name.clone()), &host.token));
        let people = self.people.iter().map(|(name, person)| (Principal::Person(name.clone()), &person.token));
        agents.chain(hosts).chain(people).filter_map(|(principal, token)| Some((principal, token.as_ref()?)))
    }

    pub fn upstreams(&self) -> &BTreeMap<String, UpstreamConfig> {
        &self.upstreams
    }

    pub fn credentials(&self) -> &BTreeMap<String, Credential> {
        &self.credentials
    }

    pub fn credential_commands(&self) -> impl Iterator<Item = &CredentialCommand> {
        self.credentials.values().filter_map(Credential::command)
    }

    /// Returns the addresses of the upstreams, credential issuers, webhooks and identity providers that the gate
    /// connects to.
    pub fn addresses(&self) -> impl Iterator<Item = &ServerAddress> {
        let upstreams = self.upstreams.values().filter_map(|upstream| upstream.server.address());
        let webhooks = self
            .channels
            .iter()
            .filter_map(|it| if let DeliveryMethod::Webhook(address, _) = &it.method { Some(address) } else { None });
        upstreams
            .chain(self.credentials.values().filter_map(Credential::address))
            .chain(webhooks)
            .chain(self.oidc.iter().map(|oidc| &oidc.address))
            .chain(self.agent_issuer.iter().map(|issuer| &issuer.address))
    }

    /// Returns every program that the gate starts, as an MCP server, as a command tool or to get a credential.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        let servers = self.upstreams.values().filter_map(|upstream| {
            if let UpstreamServer::McpCommand(program, _) = &upstream.server { Some(program) } else { None }
        });
        servers.chain(self.credential_commands().map(|command| &command.program)).chain(
            self.tools
                .values()
                .filter_map(|tool| if let Route::Command(program, _) = &tool.route { Some(program) } else { None }),
        )
    }

    /// Returns every reference to a secret in the policy.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        let of_agents = self.agents.values().flat_map(|agent| &agent.sandbox.env);
        let variables = self.programs().flat_map(|program| &program.env).chain(of_agents);
        let headers = self.upstreams.values().flat_map(|upstream| &upstream.headers);
        let values = variables.chain(headers).map(|variable| &variable.value);
        values
            .chain(self.outgoing_proxy.iter().map(|proxy| &proxy.url))
            .filter_map(|value| if let PlainOrSecret::Secret(secret) = value { Some(secret) } else { None })
            .chain(self.tokens().map(|(_, token)| token))
            .chain(self.people.values().filter_map(|person| person.totp_secret.as_ref()))
            .chain(self.credentials.values().flat_map(Credential::secrets))
            .chain(self.channels.iter().flat_map(NoticeChannel::secrets))
            .chain(self.oidc.iter().map(|oidc| &oidc.client_secret))
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(name)
    }

    /// Returns the tools whose definitions are not yet in the lock file.
    pub fn unpinned_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values().filter(|tool| tool.pin.is_none())
    }

    /// Returns all the tools, sorted by name.
    pub fn tools(&self) -> Vec<&Arc<Tool>> {
        let mut tools: Vec<_> = self.tools.values().collect();
        tools.sort_by_key(|tool| &tool.name);
        tools
    }
}
