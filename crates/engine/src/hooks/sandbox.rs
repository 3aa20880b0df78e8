//! Starts a conversation's sandbox.

use std::sync::{Arc, Weak};

use tokio::sync::mpsc;
use trainstop_sandbox::commands::{CommandSandbox, CommandSandboxSpec, OutsideRequest};

use super::ConversationEvents;
use crate::conversations::Conversation;
use crate::runs::NewRun;

impl ConversationEvents {
    /// Returns the conversation's sandbox, and starts it if it is not running. The error is a clause that says why
    /// there is no sandbox.
    pub(super) async fn sandbox_of(&self, conversation: &Arc<Conversation>) -> Result<Arc<CommandSandbox>, String> {
        if self.origin.setup.is_none() && !self.origin.is_wrapper {
            return Err("this hook does not send commands through the gate; run `trainstop init` again".to_owned());
        }
        let _starting = conversation.starting.lock().await;
        if let Some(sandbox) = conversation.live_sandbox() {
            return Ok(sandbox);
        }
        let (layout, policy, run) = (conversation.layout.as_ref()?, self.gate.policy(), &conversation.run);
        let rules = &policy.agent(&run.agent).ok_or("its agent is no longer in the policy")?.sandbox;
        let gate_url = self.gate.own_url().ok_or("the gate is not listening yet")?;
        let same_run = NewRun { agent: run.agent.clone(), run_id: Some(run.id.to_string()), ..NewRun::default() };
        let (_, run_token) = self.gate.runs().open_with_token(&self.token, same_run).await.map_err(|it| it.detail)?;
        // A command that listened on the port of one of the gate's own servers would be sent that server's credential.
        let reserved_ports = Vec::from_iter(policy.addresses().filter_map(|it| it.url.port_or_known_default()));
        let spec = CommandSandboxSpec {
            layout: layout.clone(),
            gate_url: &gate_url,
            run_token: &run_token,
            ports: &rules.ports,
            outside_programs: &rules.outside,
            reserved_ports: &reserved_ports,
        };
        let (sandbox, requests) = CommandSandbox::start(spec).await.map_err(|error| error.0)?;
        let sandbox = Arc::new(sandbox);
        conversation.set_sandbox(sandbox.clone());
        // The task must not keep the conversation alive, or the sandbox would never end.
        let events = Self { conversation: None, ..self.clone() };
        tokio::spawn(events.serve_outside(Arc::downgrade(conversation), requests));
        Ok(sandbox)
    }

    /// Answers the sandbox's requests to run a command outside, until the sandbox ends.
    async fn serve_outside(self, conversation: Weak<Conversation>, mut requests: mpsc::Receiver<OutsideRequest>) {
        while let Some((request, conversation)) =
            requests.recv().await.and_then(|it| Some((it, conversation.upgrade()?)))
        {
            tokio::spawn(self.clone().answer_outside(conversation, request));
        }
    }
}
