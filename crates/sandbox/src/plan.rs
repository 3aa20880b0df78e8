//! Works out from the policy which paths a sandbox may read or write, which are protected or hidden, and which host
//! names it may reach.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use trainstop_core::Policy;
use trainstop_core::policy::{AllowedHostNames, LockFile, SandboxRules, SecretRef, is_loopback};
use url::Url;

use crate::credential_programs::credential_files;
use crate::environment::find_program;

pub(crate) const DEFAULT_PORT: u16 = 7411;

/// Describes what a sandboxed program may access. All paths are absolute, but symbolic links in them are not resolved
/// yet.
#[derive(Clone, Debug, PartialEq)]
pub struct SandboxPlan {
    /// The working folder of the sandboxed program.
    pub(crate) folder: PathBuf,
    pub(crate) policy_folder: PathBuf,
    pub(crate) home: Option<PathBuf>,
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    /// The files that determine what the gate does, such as policy files and tool programs. They stay read-only even
    /// inside a writable folder.
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) config: PathBuf,
    pub(crate) lock: PathBuf,
    /// The glob patterns under the policy's `include` key.
    pub(crate) included: Vec<PathBuf>,
    pub(crate) secrets: Vec<PathBuf>,
    /// The paths to hide in addition to `secrets`, such as the state folder.
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) hosts: AllowedHostNames,
    /// The gate's address, or `None` if the program may not reach the gate.
    pub(crate) gate: Option<Url>,
    /// The upstreams that the program reaches through the gate.
    pub(crate) upstreams: Vec<SandboxUpstream>,
    /// What only the sandbox of a coding agent's conversation has.
    pub(crate) project: Option<ProjectMounts>,
}

/// The mounts that a conversation's sandbox has in addition to those of the listed paths.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProjectMounts {
    /// The other names of listed paths, each with the real path.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The folders on the way to the project. They are read-only, so that nothing written there can vanish.
    pub frames: Vec<PathBuf>,
    /// The paths inside at which the gate's folders for this sandbox are writable, each with that folder.
    pub own_folders: Vec<(PathBuf, PathBuf)>,
    /// The paths inside at which the coding agent's own programs appear, each with the real file.
    pub programs: Vec<(PathBuf, PathBuf)>,
}

/// What a sandbox needs to know about an upstream that has `proxy`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SandboxUpstream {
    pub base_url: Url,
    /// The variables that hold a placeholder instead of the upstream's credential.
    pub env: Vec<String>,
    /// The start of the upstream's ssh remotes, if the policy gives it.
    pub ssh: Option<String>,
}

impl SandboxPlan {
    /// Returns the plan for an agent, which may write to `folder` and reach the gate. `hidden` lists the state folder
    /// and any other path that is known to hold tokens.
    pub fn for_agent(policy: &Policy, hidden: Vec<PathBuf>, rules: &SandboxRules, folder: PathBuf, gate: Url) -> Self {
        let mut plan = Self { gate: Some(gate), ..Self::with_upstreams(policy, hidden, rules, folder.clone()) };
        plan.write.push(folder);
        // A coding agent's settings refer to the hook by this executable's path, so the path must exist inside too.
        plan.read.extend(std::env::current_exe());
        plan
    }

    /// Returns a plan that reaches the policy's upstreams, but not the gate's own routes.
    pub(crate) fn with_upstreams(policy: &Policy, hidden: Vec<PathBuf>, rules: &SandboxRules, folder: PathBuf) -> Self {
        let mut plan = Self::new(policy, hidden, rules, folder);
        plan.upstreams.extend(policy.proxied_upstreams().map(|upstream| SandboxUpstream {
            base_url: upstream.base_url.clone(),
            env: upstream.rules.env.clone(),
            ssh: upstream.rules.ssh.clone(),
        }));
        plan
    }

    /// Returns the plan for a command tool or an MCP server that the gate starts. The program starts in the policy's
    /// folder, which is read-only by default, and it cannot reach the gate.
    pub fn for_child(policy: &Policy, state: &Path, rules: &SandboxRules) -> Self {
        let mut plan = Self::new(policy, vec![state.to_owned()], rules, policy.folder().to_owned());
        plan.read.push(policy.folder().to_owned());
        plan
    }

    /// Returns the port of the proxy inside the sandbox. The gate's own port is used where possible, so that a client's
    /// configuration needs no change. Otherwise it is a port that no upstream has.
    pub(crate) fn port(&self) -> u16 {
        let is_free = |port: &u16| self.upstreams.iter().all(|upstream| upstream.base_url.port() != Some(*port));
        self.gate
            .as_ref()
            .filter(|gate| is_loopback(gate))
            .and_then(Url::port)
            .filter(|port| *port >= 1024)
            .or_else(|| (DEFAULT_PORT..u16::MAX).find(is_free))
            .unwrap_or(DEFAULT_PORT)
    }

    pub(crate) fn proxy_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// Returns the environment variables that make programs in the sandbox use the proxy.
    pub(crate) fn proxy_variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, self.proxy_url()));
        // Loopback addresses bypass the proxy, so that test servers inside the sandbox work. The exception is a policy
        // that lists a loopback port of the real machine.
        let own = ["NO_PROXY", "no_proxy"].map(|name| (name, "localhost,127.0.0.1,::1".to_owned()));
        let own = own.into_iter().filter(|_| !self.hosts.has_loopback());
        // Node.js ignores the proxy variables unless this variable is set.
        let node = ("NODE_USE_ENV_PROXY", "1".to_owned());
        proxies.into_iter().chain(own).chain([node]).map(|(name, value)| (name.into(), value.into()))
    }

    fn new(policy: &Policy, hidden: Vec<PathBuf>, rules: &SandboxRules, folder: PathBuf) -> Self {
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let (source, beside) = (policy.source(), |path: &str| policy.folder().join(path));
        let expand = |path: &String| match (Path::new(path).strip_prefix("~"), &home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => beside(path),
        };
        let files =
            [&source.main].into_iter().chain(&source.included).filter_map(|file| std::path::absolute(&file.name).ok());
        let on_the_path =
            |name: &String| find_program(name.as_ref(), std::env::var_os("PATH").as_deref())?.canonicalize().ok();
        let programs = policy.programs().filter_map(|it| it.file(policy.folder()).or_else(|| on_the_path(&it.name)));
        let kept =
            files.chain(programs).chain(policy.addresses().filter_map(|address| Some(beside(address.ca.as_ref()?))));
        let mut kept = Vec::from_iter(kept.chain(credential_files(policy)).chain(std::env::current_exe()));
        let mut secrets = Vec::from_iter(secret_files(policy));
        kept.sort();
        secrets.sort();
        Self {
            read: rules.read.iter().map(expand).collect(),
            write: rules.write.iter().map(expand).collect(),
            config: std::path::absolute(&source.main.name).unwrap_or_default(),
            lock: beside(LockFile::FILE_NAME),
            included: source.include_patterns().unwrap_or_default().iter().map(|pattern| beside(pattern)).collect(),
            hosts: rules.hosts.clone(),
            gate: None,
            upstreams: Vec::new(),
            project: None,
            policy_folder: policy.folder().to_owned(),
            folder,
            home,
            protected: kept,
            secrets,
            hidden,
        }
    }
}

/// Returns the files in which the policy keeps secrets. Every sandbox hides them.
pub fn secret_files(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let named =
        policy.secrets().filter_map(|secret| if let SecretRef::File(path) = secret { Some(path) } else { None });
    named.chain(policy.tls().map(|tls| &tls.key)).map(|path| policy.folder().join(path))
}
