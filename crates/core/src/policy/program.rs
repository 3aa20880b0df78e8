//! Compiles the settings of the programs that the gate starts, and of the sandboxes that confine those programs and
//! agents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use url::Url;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{HoldOrDeny, PlainOrSecret, SandboxFile};
use super::request::is_http_token;
use crate::values::destination::{DestinationList, PathBase, Purpose, ValueKind};

/// A program that the gate starts, as an MCP server, as a command tool or to get a credential.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program's name, which is looked up on `PATH`. A name that contains a slash is a path relative to the
    /// folder in which the program starts.
    pub name: String,
    /// The folder in which the program starts, relative to the policy's. `None` is the policy's folder itself.
    pub folder: Option<String>,
    pub env: Vec<EnvVariable>,
    pub sandbox: Option<SandboxRules>,
}

/// An environment variable that the policy sets for a program or a sandbox, or a header that it sets for a server.
#[derive(Clone, Debug)]
pub struct EnvVariable {
    pub name: String,
    pub value: PlainOrSecret,
    pub key_path: KeyPath,
}

/// The access that a sandboxed program gets in addition to the system's files and its working folder.
#[derive(Clone, Debug, Default)]
pub struct SandboxRules {
    pub hosts: AllowedHostNames,
    /// Whether a request to any other host is held for a reviewer. If this is false, the request is denied.
    pub holds_other_hosts: bool,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// The loopback ports of the real machine that a confined agent's commands may connect to.
    pub ports: Vec<u16>,
    /// The programs that a confined agent always asks to run outside the sandbox.
    pub outside: Vec<String>,
    pub env: Vec<EnvVariable>,
}

/// The host names that a sandboxed program may connect to.
#[derive(Clone, Debug, Default)]
pub struct AllowedHostNames {
    written: Vec<String>,
    list: Option<Arc<DestinationList>>,
}

impl Program {
    /// Compiles a program's settings. `key_path` is the parent of the `env` and `sandbox` keys.
    pub(super) fn compile(
        name: &str,
        env: &BTreeMap<String, PlainOrSecret>,
        sandbox: Option<&SandboxFile>,
        key_path: &KeyPath,
        diagnostics: &mut Diagnostics<'_>,
    ) -> Self {
        if let Some(file) = sandbox {
            let of_agents =
                file.keys_for_confinement().into_iter().chain([("other_hosts", file.other_hosts.is_some())]);
            diagnostics.misplaced_keys(&key_path.at("sandbox"), of_agents, "on a program that the gate starts");
        }
        let sandbox = sandbox.map(|file| SandboxRules::compile(file, &key_path.at("sandbox"), diagnostics));
        let mut env = compile_env(env, &key_path.at("env"), diagnostics);
        env.extend(sandbox.iter().flat_map(|rules| rules.env.clone()));
        Self { name: name.to_owned(), folder: None, env, sandbox }
    }

    /// Returns the folder in which the program starts.
    pub fn start_folder(&self, policy_folder: &Path) -> PathBuf {
        self.folder.as_ref().map_or(policy_folder.to_owned(), |folder| policy_folder.join(folder))
    }

    /// Returns the program's file, or `None` if its name is looked up on `PATH`.
    pub fn file(&self, policy_folder: &Path) -> Option<PathBuf> {
        self.name.contains('/').then(|| self.start_folder(policy_folder).join(&self.name))
    }
}

impl SandboxRules {
    pub(super) fn compile(file: &SandboxFile, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Self {
        let mut list = DestinationList::new(Purpose::Permit);
        for (index, host) in file.hosts.iter().enumerate() {
            // A path is refused because the proxy cannot see paths inside TLS. A bare `*` is refused because allowing
            // every host name would defeat the sandbox.
            let is_one_site = !host.contains('/') && host.split(':').next() != Some("*");
            if !is_one_site || list.add(ValueKind::Url, host, &PathBase::empty()).is_err() {
                let hint = "write api.example.com, *.example.com or example.com:8443";
                diagnostics.error(&key_path.at("hosts").at(index), format!("`{host}` is not a host"), hint);
            }
        }
        for (index, port) in file.ports.iter().enumerate() {
            diagnostics.in_range(&key_path.at("ports").at(index), Some((*port).into()), u16::MAX.into());
        }
        let is_name = |name: &String| !name.starts_with('.') && !name.contains('/') && is_http_token(name);
        for (index, name) in file.outside.iter().enumerate().filter(|(_, name)| !is_name(name) || *name == "trainstop")
        {
            let message = format!("`{name}` is not the name of a program that can run outside");
            diagnostics.error(
                &key_path.at("outside").at(index),
                message,
                "write a name such as docker, with no folder",
            );
        }
        Self {
            hosts: AllowedHostNames { written: file.hosts.clone(), list: Some(list.into()) },
            holds_other_hosts: file.other_hosts == Some(HoldOrDeny::Hold),
            read: file.read.clone(),
            write: file.write.clone(),
            ports: file.ports.clone(),
            outside: file.outside.clone(),
            env: compile_env(&file.env, &key_path.at("env"), diagnostics),
        }
    }
}

impl SandboxFile {
    /// Returns the keys that only a confined agent can use, each with whether it is given.
    pub(super) fn keys_for_confinement(&self) -> [(&'static str, bool); 2] {
        [("ports", !self.ports.is_empty()), ("outside", !self.outside.is_empty())]
    }
}

impl AllowedHostNames {
    pub fn has_loopback(&self) -> bool {
        self.written.iter().any(|host| Url::parse(&format!("http://{host}")).is_ok_and(|url| super::is_loopback(&url)))
    }

    /// Returns true if the URL's host name and port are allowed. An entry without a port allows ports 80 and 443.
    pub fn contains(&self, url: &Url) -> bool {
        let destinations = ValueKind::Url.parse(&url.origin().ascii_serialization().into(), &PathBase::empty());
        let is_listed =
            |list: &DestinationList| destinations.is_ok_and(|found| found.iter().all(|one| list.contains(one)));
        self.list.as_deref().is_some_and(is_listed)
    }
}

impl PartialEq for AllowedHostNames {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

fn compile_env(
    written: &BTreeMap<String, PlainOrSecret>,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> Vec<EnvVariable> {
    let variable = |(name, value): (&String, &PlainOrSecret)| {
        validate_variable_name(name, &key_path.at(name), "write NAME: value", diagnostics);
        EnvVariable { name: name.clone(), value: value.clone(), key_path: key_path.at(name) }
    };
    written.iter().map(variable).collect()
}

pub(super) fn validate_variable_name(name: &str, key_path: &KeyPath, hint: &str, diagnostics: &mut Diagnostics<'_>) {
    if name.is_empty() || name.contains(['=', '\0']) {
        diagnostics.error(key_path, format!("{name:?} cannot be a variable's name"), hint);
    }
}
