//! Asks the servers that `init` or `add` is about to put into a policy for their tools. Each server is asked through a
//! policy of its own, so that a mistake in one entry cannot stop the others.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::InvalidPolicy;
use trainstop_engine::pins::{self, OfferedTools, PinChange, UpstreamOffer};
use trainstop_engine::{Settings, SetupError};

use super::import::{ImportedServer, warn_left_out};
use super::{compile, policy_text};
use crate::cli::login;
use crate::console::terminal::{inline, print_stderr, print_stdout};

const MAX_ASKED_AT_ONCE: usize = 16;

/// The servers that answered, and what they offer.
#[derive(Default)]
pub struct DiscoveredServers {
    pub servers: Vec<ImportedServer>,
    /// The tools that the user has not disabled.
    pub offers: OfferedTools,
    switched_off: Vec<PinChange>,
}

/// What is needed to reach a server that is not in the policy yet.
pub struct ServerProbe<'a> {
    pub settings: &'a Settings,
    /// The `network` section of the policy that the servers will join.
    pub network: Option<&'a Value>,
}

impl ServerProbe<'_> {
    /// Asks each server for its tools. One that does not answer, or whose tools are all disabled, is left out with a
    /// warning. It is an error if none is left.
    pub async fn discover(&self, servers: Vec<ImportedServer>) -> Result<DiscoveredServers> {
        ensure!(!servers.is_empty(), "there is no MCP server to put behind the gate");
        print_stderr("Asking each server for its tools…");
        let asked = stream::iter(&servers).map(|server| self.list(server)).buffered(MAX_ASKED_AT_ONCE);
        let answers: Vec<_> = asked.collect().await;
        let mut found = DiscoveredServers::default();
        for (mut server, answer) in servers.into_iter().zip(answers) {
            let answer = match answer {
                Err(why) if server.connection.get("url").is_some() => self.try_other_ways(&mut server, why).await,
                answer => answer,
            };
            let name = server.original_name.clone();
            if let Err(why) = answer.and_then(|offer| found.add(server, offer)) {
                warn_left_out(&name, &format!("{why:#}"));
            }
        }
        ensure!(!found.servers.is_empty(), "no server is left, so nothing was written");
        Ok(found)
    }

    /// Tries again with a server at a URL that did not answer. If it asks for a sign-in, the user signs in. Otherwise
    /// it may speak only the old SSE transport, which most clients fall back to without being told.
    async fn try_other_ways(&self, server: &mut ImportedServer, mut why: anyhow::Error) -> Result<UpstreamOffer> {
        if self.sign_in_if_asked(server).await? {
            match self.list(server).await {
                Ok(offer) => return Ok(offer),
                Err(after_sign_in) => why = after_sign_in,
            }
        }
        if server.connection.get("transport").is_some() {
            return Err(why);
        }
        server.connection.mcp.push(("transport", "sse".into()));
        let over_sse = self.list(server).await;
        if over_sse.is_err() && self.sign_in_if_asked(server).await? {
            return self.list(server).await;
        }
        over_sse.map_err(|_| why)
    }

    /// If the server has no credential and asks for a sign-in, gives it one and signs in. Returns whether it did.
    async fn sign_in_if_asked(&self, server: &mut ImportedServer) -> Result<bool> {
        if server.connection.credential.is_some()
            || !login::asks_for_sign_in(&*self.policy_for(server)?, &server.name).await
        {
            return Ok(false);
        }
        server.connection.credential = Some(json!({ "sign_in": { "per": "gate" } }));
        login::sign_in(&self.policy_for(server)?, self.settings, &server.name).await?;
        Ok(true)
    }

    async fn list(&self, server: &ImportedServer) -> Result<UpstreamOffer> {
        let offers = pins::list_offered_tools(&self.policy_for(server)?, self.settings).await;
        let offer = offers.map_err(without_place)?.remove(&server.name);
        offer.unwrap_or_else(|| Ok(UpstreamOffer::default())).map_err(|why| anyhow!(why))
    }

    fn policy_for(&self, server: &ImportedServer) -> Result<Arc<Policy>> {
        let mut text = policy_text::render(std::slice::from_ref(server), &[]);
        text.extend(
            self.network.map(|network| format!("\nnetwork: {}\n", crate::policy_edit::flow::yaml_flow(network))),
        );
        Ok(compile(&self.settings.config, &text).map_err(without_place)?.into())
    }
}

impl DiscoveredServers {
    fn add(&mut self, mut server: ImportedServer, mut offer: UpstreamOffer) -> Result<()> {
        let off = Vec::from_iter(offer.tools.extract_if(.., |tool, _| !server.tool_filter.is_enabled(tool)));
        ensure!(!offer.tools.is_empty() || off.is_empty(), "all of its tools are switched off");
        for (tool, pin) in off {
            server.switched_off.push(tool.clone());
            let (upstream, offered) = (server.name.clone(), Some(pin.definition));
            let upstream_name = tool.clone();
            self.switched_off.push(PinChange {
                tool,
                upstream,
                upstream_name,
                is_instructions: false,
                pinned: None,
                offered,
            });
        }
        self.offers.insert(server.name.clone(), Ok(offer));
        self.servers.push(server);
        Ok(())
    }

    /// Pins the tools that the user had disabled, so that they are not later offered as new ones. The policy at
    /// `config` must have been written.
    pub fn pin_switched_off(&mut self, config: &Path) -> Result<()> {
        if self.switched_off.is_empty() {
            return Ok(());
        }
        let policy = trainstop_engine::load_policy(config)?;
        self.switched_off.retain(|tool| policy.lock().get(&tool.upstream, &tool.upstream_name).is_none());
        Ok(pins::accept(&policy, config, &self.switched_off)?)
    }

    pub fn print_switched_off(&self) -> Result<()> {
        for server in self.servers.iter().filter(|server| !server.switched_off.is_empty()) {
            let (name, tools) = (&server.original_name, server.switched_off.join(", "));
            print_stdout(&inline(&format!("Switched off for {name}, as in your client: {tools}.")))?;
        }
        Ok(())
    }
}

/// Returns the error without a file and line, for a policy that the user has never seen.
pub fn without_place(error: SetupError) -> anyhow::Error {
    match error {
        SetupError::Policy(InvalidPolicy(errors)) => {
            anyhow!(Vec::from_iter(errors.iter().map(|error| error.message.as_str())).join("; "))
        }
        other => other.into(),
    }
}
