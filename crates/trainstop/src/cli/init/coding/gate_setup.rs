//! Chooses the files and the port of the user's gate, issues its tokens, and has it run with the present policy.

use std::cell::Cell;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use trainstop_core::policy::is_loopback;
use trainstop_engine::{Settings, tokens};
use trainstop_store::{create_private_folder, write_private};
use url::Url;

use super::service::GateService;
use crate::cli::init::changes::resolved;
use crate::cli::init::issue_token_file;
use crate::cli::reload::reload_by_signal;
use crate::console::client::{GateClient, GateRefusal, text_at};
use crate::console::options::{GlobalOptions, has_flag};
use crate::console::user_gate::{HOOK, PERSON, UserGate};

/// The gate's port is one of these. Dev servers seldom use them, and the system gives none to outgoing connections.
const PORTS: std::ops::Range<u16> = 21_000..26_000;
const MAX_PORT_ATTEMPTS: usize = 100;

/// The user's gate, as `init` is about to set it up.
pub struct GateSetup {
    pub gate: UserGate,
    pub settings: Settings,
    has_moved: bool,
    /// Keeps a new port from being taken while the user reads what will change.
    reserved_port: Cell<Option<TcpListener>>,
}

impl GateSetup {
    /// Works out where the gate is, or will be. It makes the policy's folder, and changes nothing else.
    pub fn choose(options: &GlobalOptions, project: Option<&Path>) -> Result<Self> {
        ensure!(!has_flag("--database"), "a gate that starts on demand needs its database in TRAINSTOP_DATABASE");
        let mut options = options.clone();
        options.config = options.user_config().context("there is no home folder; name the policy with --config")?;
        let is_in_project = |path: &Path| project.is_some_and(|project| resolved(path).starts_with(project));
        let exposed =
            "is inside this project, where the agent can write. The gate's files must be outside every project";
        ensure!(!is_in_project(&options.config), "{} {exposed}", options.config.display());
        options.config.parent().map(create_private_folder).transpose()?;
        let settings = options.settings()?;
        ensure!(!is_in_project(&settings.state), "{} {exposed}", settings.state.display());

        let earlier = UserGate::at(&options.config, settings.state.clone()).map(|gate| gate.url);
        let url = match &earlier {
            _ if options.has_explicit_url() && options.url.port() != Some(0) => options.url.clone(),
            Some(url) => url.clone(),
            None => free_url()?,
        };
        ensure!(url.scheme() == "http" && is_loopback(&url), "--url must be an address such as http://127.0.0.1:PORT");
        let has_moved = earlier.as_ref().is_some_and(|earlier| *earlier != url);
        let mut reserved_port = None;
        if earlier.as_ref().map(Url::port) != Some(url.port()) {
            let address = socket_address(&url)?;
            reserved_port = TcpListener::bind(address).ok();
            ensure!(reserved_port.is_some(), "{address} is in use; give another port with --url");
        }
        let gate = UserGate { config: options.config, state: settings.state.clone(), url };
        Ok(Self { gate, settings, has_moved, reserved_port: reserved_port.into() })
    }

    /// Starts the gate, or makes the running one read the policy again. `is_other_program` says that the hooks ran
    /// another copy of the program until now. The user gets a stored token only if `has_sandbox`.
    pub async fn start(&self, service: Option<&GateService>, is_other_program: bool, has_sandbox: bool) -> Result<()> {
        let gate = &self.gate;
        create_private_folder(&gate.state)?;
        write_private(&UserGate::address_file(&gate.state), &format!("{}\n", gate.url))?;
        if self.has_moved || is_other_program || service.is_some() {
            gate.stop()?;
        }
        drop(self.reserved_port.take());
        if let Some(service) = service {
            service.install(gate)?;
        } else if let Some(pid) = gate.pid() {
            // A gate that is still starting would be ended by the signal.
            gate.start_if_stopped()?;
            reload_by_signal(pid, &gate.state).await?;
        }
        let socket = gate.start_if_stopped()?.http;
        self.ensure_token(HOOK, &socket).await?;
        let own_token = tokens::token_file(&gate.state, PERSON);
        if has_sandbox {
            self.ensure_token(PERSON, &socket).await?;
        } else if own_token.exists() {
            tokens::revoke(&self.settings, PERSON).await?;
            std::fs::remove_file(own_token)?;
        }
        Ok(())
    }

    /// Issues a token unless the stored one still works. A new token would end the approvals that were remembered with
    /// the old one.
    async fn ensure_token(&self, name: &str, socket: &Path) -> Result<()> {
        if let Ok(token) = std::fs::read_to_string(tokens::token_file(&self.gate.state, name)) {
            let client = GateClient::on_socket(socket, self.gate.url.clone(), &token.trim().into())?;
            let error = client.get("/v1/remembered").await.err();
            let refusal = error.as_ref().and_then(|error| error.downcast_ref::<GateRefusal>());
            if refusal.is_none_or(|GateRefusal(problem)| text_at(problem, "/reason") != "unauthenticated") {
                return Ok(());
            }
        }
        issue_token_file(&self.settings, name).await.map(drop)
    }
}

/// Picks a port at random, so that two users of one machine do not get the same one while a gate is stopped.
fn free_url() -> Result<Url> {
    let random = || PORTS.start + (uuid::Uuid::new_v4().as_u128() % PORTS.len() as u128) as u16;
    let mut ports = std::iter::repeat_with(random).take(MAX_PORT_ATTEMPTS);
    let port = ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    Ok(format!("http://127.0.0.1:{}/", port.context("no port is free; give one with --url")?).parse()?)
}

fn socket_address(url: &Url) -> Result<SocketAddr> {
    url.socket_addrs(|| None)?.first().copied().context("--url names no host")
}
