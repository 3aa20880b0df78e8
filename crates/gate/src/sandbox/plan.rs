//! What a sandbox is to show, keep and hide, as the policy has it.

use std::path::{Path, PathBuf};

use trainstop_core::Policy;
use trainstop_core::policy::{Hosts, Lock, SandboxRules, is_loopback};
use url::Url;

use crate::secrets;

const USUAL_PORT: u16 = 7411;

/// Its paths are absolute, and their links are not resolved yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(super) folder: PathBuf,
    pub(super) home: Option<PathBuf>,
    pub(super) read: Vec<PathBuf>,
    pub(super) write: Vec<PathBuf>,
    /// What decides what the gate does, and so stays read-only wherever it lies.
    pub(super) kept: Vec<PathBuf>,
    pub(super) lock: PathBuf,
    /// The globs under `include`.
    pub(super) included: Vec<PathBuf>,
    pub(super) hidden: Vec<PathBuf>,
    pub(super) hosts: Hosts,
    pub(super) gate: Option<Url>,
}

impl Plan {
    /// `hidden` are the state folder, and whatever else the caller knows to hold tokens.
    pub fn for_agent(policy: &Policy, hidden: Vec<PathBuf>, rules: &SandboxRules, folder: PathBuf, gate: Url) -> Self {
        let mut plan = Self { gate: Some(gate), ..Self::new(policy, hidden, rules, folder.clone()) };
        plan.write.push(folder);
        plan
    }

    /// It starts in the policy's folder, which it may only read, and it has no way to the gate.
    pub(crate) fn for_child(policy: &Policy, state: &Path, rules: &SandboxRules) -> Self {
        let mut plan = Self::new(policy, vec![state.to_owned()], rules, policy.folder().to_owned());
        plan.read.push(policy.folder().to_owned());
        plan
    }

    /// The proxy's port inside. It is the gate's own where it can be, so that a client's config needs no change.
    pub(super) fn port(&self) -> u16 {
        self.gate
            .as_ref()
            .filter(|gate| is_loopback(gate))
            .and_then(Url::port)
            .filter(|port| *port >= 1024)
            .unwrap_or(USUAL_PORT)
    }

    fn new(policy: &Policy, mut hidden: Vec<PathBuf>, rules: &SandboxRules, folder: PathBuf) -> Self {
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let (source, beside) = (policy.source(), |path: &str| policy.folder().join(path));
        let expand = |path: &String| match (Path::new(path).strip_prefix("~"), &home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => beside(path),
        };
        let files =
            [&source.main].into_iter().chain(&source.included).filter_map(|file| std::path::absolute(&file.name).ok());
        let programs = policy.programs().map(|program| &program.name).filter(|name| name.contains('/'));
        let kept = files.chain(
            programs.chain(policy.addresses().filter_map(|address| address.ca.as_ref())).map(|path| beside(path)),
        );
        let mut kept = Vec::from_iter(kept.chain(std::env::current_exe()));
        hidden.extend(secrets::files(policy));
        [&mut kept, &mut hidden].into_iter().for_each(|paths| paths.sort());
        Self {
            read: rules.read.iter().map(expand).collect(),
            write: rules.write.iter().map(expand).collect(),
            lock: beside(Lock::FILE_NAME),
            included: source.include_patterns().unwrap_or_default().iter().map(|pattern| beside(pattern)).collect(),
            hosts: rules.hosts.clone(),
            gate: None,
            folder,
            home,
            kept,
            hidden,
        }
    }
}
