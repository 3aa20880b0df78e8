//! Adds the servers that `init` has found to the policy, each as an upstream that the sandbox reaches through the gate.

use serde_json::{Value, json};
use trainstop_mcp::wire::insert;
use url::Url;

use crate::cli::init::policy_draft::PolicyDraft;
use crate::console::client::text_at;

/// The remark on an upstream that is given a credential if a later `init` finds a login.
const NO_LOGIN: &str = "  # No login was found.";
/// The length of the longest name that leaves room for a number, and for the endings of the proxy's tools.
const MAX_NAME_BYTES: usize = 50;

/// A server that a project's commands need.
#[derive(Clone)]
pub struct FoundServer {
    pub name: String,
    /// The base URL, which has no user name, password, query or final slash.
    pub base_url: String,
    pub ca: Option<String>,
    pub role: ServerRole,
    /// The file of the project that names the server, if nothing else does. An agent may have written that file.
    pub named_by: Option<String>,
}

/// What a server is used for.
#[derive(Clone)]
pub enum ServerRole {
    /// It is only read. If it is a package registry whose reads the gate can tell, this is its kind.
    Downloads(Option<&'static str>),
    /// It serves repositories or a forge's API over HTTP. `env` is a variable in which `gh` expects some token.
    Forge { login: Option<FoundLogin>, takes_pushes: bool, env: Option<&'static str> },
    /// It serves the repositories whose ssh addresses start with this text.
    Ssh(String),
}

/// A command that prints the user's token for one host.
#[derive(Clone)]
pub struct FoundLogin {
    pub name: String,
    pub command: Vec<String>,
}

impl FoundServer {
    /// Returns a server that is named after its host.
    pub fn at(url: &Url, role: ServerRole) -> Self {
        let base_url = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        Self { name: name_of(url.host_str().unwrap_or_default()), base_url, ca: None, role, named_by: None }
    }

    /// Returns whether the policy has no upstream for this server yet.
    pub fn is_missing_from(&self, draft: &PolicyDraft) -> bool {
        self.name_in(draft).is_none()
    }

    /// Adds the server to the policy, or gives it the login that an earlier `init` did not find.
    pub fn add_to(&self, draft: &mut PolicyDraft) {
        let login = if let ServerRole::Forge { login, .. } = &self.role { login.as_ref() } else { None };
        let existing = self.name_in(draft);
        if existing.as_ref().is_some_and(|name| login.is_none() || !draft.has_entry(name, &self.entry(None), NO_LOGIN))
        {
            return;
        }
        let credential = login.and_then(|login| login.add_to(draft));
        let (entry, lacks_login) =
            (self.entry(credential.as_deref()), login.is_none() && matches!(self.role, ServerRole::Forge { .. }));
        if let Some(name) = existing {
            if draft.replace_entry(&name, (&self.entry(None), NO_LOGIN), &entry) {
                draft.points.push(self.describe());
            }
            return;
        }
        let name = free_name(draft, "upstreams", &self.name);
        if !draft.add_entry("upstreams", &name, &entry, if lacks_login { NO_LOGIN } else { "" }) {
            return;
        }
        draft.points.push(self.describe());
        if matches!(self.role, ServerRole::Forge { takes_pushes: true, .. } | ServerRole::Ssh(_)) {
            let terms = json!({ "approval": { "remember": { "days": 30 } } });
            draft.add_entry("tools", &format!("{name}_push"), &terms, "");
        }
    }

    fn name_in(&self, draft: &PolicyDraft) -> Option<String> {
        let is_same = |entry: &Value| {
            entry.get("proxy").is_some() && text_at(entry, "/http/base_url").trim_end_matches('/') == self.base_url
        };
        let mut upstreams = draft.written.get("upstreams")?.as_object()?.iter();
        upstreams.find(|(_, entry)| is_same(entry)).map(|(name, _)| name.clone())
    }

    fn entry(&self, credential: Option<&str>) -> Value {
        let mut http = json!({ "base_url": self.base_url });
        if let Some(ca) = &self.ca {
            insert(&mut http, "ca", json!(ca));
        }
        let mut entry = json!({ "http": http });
        if let Some(credential) = credential {
            insert(&mut entry, "credential", json!(credential));
        }
        let proxy = match &self.role {
            ServerRole::Downloads(Some(registry)) => json!({ "writes": "deny", "registry": registry }),
            ServerRole::Downloads(None) => json!({ "writes": "deny" }),
            ServerRole::Forge { env: Some(variable), .. } => json!({ "writes": "hold", "env": [variable] }),
            ServerRole::Forge { env: None, .. } => json!({ "writes": "hold" }),
            ServerRole::Ssh(start) => json!({ "writes": "hold", "ssh": start }),
        };
        insert(&mut entry, "proxy", proxy);
        entry
    }

    fn describe(&self) -> String {
        let url = &self.base_url;
        let access = match &self.role {
            ServerRole::Downloads(_) => format!("Download from {url}."),
            ServerRole::Forge { login: Some(login), .. } => {
                format!("Reach {url} with your login, from `{}`.", login.command.join(" "))
            }
            ServerRole::Forge { login: None, .. } => format!("Reach {url} with no login, because none was found."),
            ServerRole::Ssh(start) => format!("Reach {start} with your ssh keys."),
        };
        match &self.named_by {
            Some(file) => format!("{access} CHECK THIS HOST: it comes from the project's {file}."),
            None => access,
        }
    }
}

impl FoundLogin {
    /// Adds the credential unless the policy has it, and returns its name there.
    fn add_to(&self, draft: &mut PolicyDraft) -> Option<String> {
        let mut entry = json!({ "command": self.command });
        // Git's helpers may hold a real password, which a server accepts only together with its user's name.
        if self.command.iter().any(|word| word == "credential") {
            insert(&mut entry, "scheme", json!("Basic"));
        }
        let mut credentials = draft.written.get("credentials").and_then(Value::as_object).into_iter().flatten();
        if let Some((name, _)) = credentials.find(|(_, other)| **other == entry) {
            return Some(name.clone());
        }
        let name = free_name(draft, "credentials", &self.name);
        draft.add_entry("credentials", &name, &entry, "").then_some(name)
    }
}

/// Turns a host's name into one that is a plain key in YAML, and can start a tool's name.
pub fn name_of(host: &str) -> String {
    let plain = host.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' });
    let start = if host.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "host_" };
    start.chars().chain(plain).take(MAX_NAME_BYTES).collect()
}

fn free_name(draft: &PolicyDraft, section: &str, wanted: &str) -> String {
    let mut names = [wanted.to_owned()].into_iter().chain((2..1000).map(|number| format!("{wanted}_{number}")));
    names.find(|name| draft.written.pointer(&format!("/{section}/{name}")).is_none()).unwrap_or_default()
}
