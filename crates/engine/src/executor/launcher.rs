//! Turns a program's entry in the policy into a command that can be started, inside a sandbox if the policy asks for
//! that.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use trainstop_core::Policy;
use trainstop_core::policy::{Diagnostic, EnvVariable, PlainOrSecret, Program, SecretRef};
use trainstop_mcp::client::LaunchSpec;
use trainstop_sandbox::{Sandbox, SandboxPlan, find_program, inherited_variables};
use url::{Position, Url};

use super::ExecutorBuilder;
use super::scrub::Scrubber;
use crate::config::outbound::outgoing_proxy;
use crate::config::secrets::{self, SecretReader, token_file};

/// The length of the shortest secret that is removed from a program's output. A shorter value is probably a setting
/// such as `en` or `debug`, and would match ordinary text.
pub(super) const MIN_SECRET_BYTES: usize = 8;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Holds the path, environment and sandbox plan with which a command tool or an MCP server is started.
pub(super) struct Launcher {
    launch: LaunchSpec,
    sandbox: Option<SandboxPlan>,
    /// Removes the secrets in the program's environment, and the gate's own keys, from the program's output.
    scrubber: RwLock<Scrubber>,
    gate_keys: Vec<SecretString>,
}

impl Launcher {
    pub fn for_tool(program: &Program, setup: &ExecutorBuilder<'_>) -> Result<Self, Diagnostic> {
        Self::new(program, inherited_variables(&["PATH", "HOME"]), Scrubber::default(), setup)
    }

    /// An MCP server gets the variables that the official clients give it, and is told of the outgoing proxy.
    pub fn for_server(program: &Program, setup: &ExecutorBuilder<'_>) -> Result<Self, Diagnostic> {
        let mut env = inherited_variables(&["PATH", "HOME", "LOGNAME", "SHELL", "TERM", "USER"]);
        let mut scrubber = Scrubber::default();
        if let Some((url, rules)) = outgoing_proxy(setup.policy)?.filter(|_| program.sandbox.is_none()) {
            let direct = Vec::from_iter(LOOPBACK.into_iter().chain(rules.direct.iter().map(String::as_str))).join(",");
            env.extend(
                ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|it| (it.into(), url.as_str().into())),
            );
            env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), direct.as_str().into())));
            scrub_login(&url, &mut scrubber);
        }
        Self::new(program, env, scrubber, setup)
    }

    fn new(
        program: &Program,
        mut env: Vec<(OsString, OsString)>,
        mut scrubber: Scrubber,
        ExecutorBuilder { policy, state, .. }: &ExecutorBuilder<'_>,
    ) -> Result<Self, Diagnostic> {
        for variable in &program.env {
            let value = read_setting(policy, variable, &mut scrubber)?;
            env.push((variable.name.as_str().into(), value.expose_secret().into()));
        }
        let gate_keys = if program.sandbox.is_none() { read_gate_keys(policy, state) } else { Vec::new() };
        scrub_long_ones(gate_keys.iter().map(ExposeSecret::expose_secret), &mut scrubber);
        let path = program.file(policy.folder()).unwrap_or_else(|| PathBuf::from(&program.name));
        let launch = LaunchSpec { program: path, args: Vec::new(), env, folder: program.start_folder(policy.folder()) };
        let sandbox = program.sandbox.as_ref().map(|rules| SandboxPlan::for_child(policy, state, rules));
        Ok(Self { launch, sandbox, scrubber: scrubber.into(), gate_keys })
    }

    /// Returns the command that starts the program with `args`, and its sandbox if it has one. The caller must keep the
    /// sandbox for as long as the program runs.
    pub fn prepare(&self, args: Vec<String>) -> Result<(LaunchSpec, Option<Sandbox>), String> {
        if !self.launch.folder.is_dir() {
            return Err(format!("its `cwd`, {}, is not a folder", self.launch.folder.display()));
        }
        let launch = LaunchSpec { args: args.into_iter().map(Into::into).collect(), ..self.launch.clone() };
        let Some(plan) = &self.sandbox else { return Ok((launch, None)) };
        let (launch, sandbox) = Sandbox::prepare(plan, launch).map_err(|error| error.to_string())?;
        Ok((launch, Some(sandbox)))
    }

    /// Checks that the program exists and that its sandbox can be created. The program itself is not started.
    pub async fn probe(&self) -> Result<(), String> {
        let LaunchSpec { program, env, .. } = &self.launch;
        let path = env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.as_os_str());
        find_program(program, path).ok_or_else(|| format!("there is no program {}", program.display()))?;
        let Some(plan) = &self.sandbox else { return Ok(()) };
        Sandbox::probe(plan).await.map(drop).map_err(|error| error.0)
    }

    pub fn scrubber(&self) -> Scrubber {
        self.scrubber.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Also removes the keys that `newer` has read, for a server that keeps running across a reload. The earlier keys
    /// stay, because the reload may still fail.
    pub fn add_keys_of(&self, newer: &Self) {
        let mut scrubber = self.scrubber.write().unwrap_or_else(PoisonError::into_inner);
        let keys = newer.gate_keys.iter().map(ExposeSecret::expose_secret);
        let added = Vec::from_iter(keys.filter(|key| scrubber.text((*key).to_owned()) == *key));
        scrub_long_ones(added.into_iter(), &mut scrubber);
    }
}

/// Reads the value of a variable or a header. If it is a secret, it is also added to `scrubber`.
pub(super) fn read_setting(
    policy: &Policy,
    setting: &EnvVariable,
    scrubber: &mut Scrubber,
) -> Result<SecretString, Diagnostic> {
    let value = SecretReader { policy }.value_of(setting)?;
    if matches!(setting.value, PlainOrSecret::Secret(_)) {
        // A server may quote the token of a value such as `Bearer TOKEN` without its scheme.
        let whole = value.expose_secret();
        let token = whole.split_once(' ').map(|(_, token)| token.trim()).filter(|token| !token.contains(' '));
        scrub_long_ones([whole].into_iter().chain(token), scrubber);
    }
    Ok(value)
}

/// Reads the secrets with which an agent could approve its own calls. A program that has no sandbox can open their
/// files, so a tool that reads any file would otherwise hand them to the agent.
pub(super) fn read_gate_keys(policy: &Policy, state: &Path) -> Vec<SecretString> {
    let files = [state.join("key")].into_iter().chain(policy.people().keys().map(|name| token_file(state, name)));
    let in_state = files.map(|path| SecretRef::File(path.to_string_lossy().into_owned()));
    let of_people = policy.people().values().flat_map(|person| person.token.iter().chain(&person.totp_secret)).cloned();
    // The program does not inherit this variable, but it can read the gate's environment from /proc.
    let in_environment = [SecretRef::Env("TRAINSTOP_KEY".to_owned())];
    let all = in_state.chain(of_people).chain(in_environment);
    all.filter_map(|secret| secrets::read(&secret, policy.folder()).ok()).collect()
}

/// Adds the user name and the password in `url` to `scrubber`. Either one may be the secret.
fn scrub_login(url: &Url, scrubber: &mut Scrubber) {
    let login = &url[Position::BeforeUsername..Position::BeforeHost];
    for login in [login.into(), percent_decode_str(login).decode_utf8_lossy()].iter().filter(|it| !it.is_empty()) {
        // With the slashes before it and the `@` after it, even a short login does not match ordinary text.
        scrubber.add(&format!("//{login}").into());
        scrub_long_ones(login.trim_end_matches('@').splitn(2, ':'), scrubber);
    }
}

fn scrub_long_ones<'a>(secrets: impl Iterator<Item = &'a str>, scrubber: &mut Scrubber) {
    secrets.filter(|secret| secret.len() >= MIN_SECRET_BYTES).for_each(|secret| scrubber.add(&secret.into()));
}

impl PartialEq for Launcher {
    fn eq(&self, other: &Self) -> bool {
        (&self.launch, &self.sandbox) == (&other.launch, &other.sandbox)
    }
}
