//! Sends a coding agent's hook event to the gate, and returns the verdict. If the call needs a reviewer, the event is
//! sent a second time, in a request that waits for the reviewer's decision.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

use super::event::{EventMoment, HostEvent};
use super::output::{CodingAgent, VerdictForAgent, in_shape_for, withheld};
use crate::api::hooks::{HookResponse as Answer, HookResponseDecision};
use crate::console::client::{GateClient, GateRefusal, text_at};
use crate::console::options::GlobalOptions;
use crate::console::user_gate;

/// What the hook's command line says about how to ask the gate.
pub(super) struct HookSettings {
    pub host: CodingAgent,
    /// The wrapper that runs the agent's commands, if the agent is confined.
    pub wrapper: Option<PathBuf>,
    pub options: GlobalOptions,
    /// The longest time for which the hook waits for a reviewer.
    pub max_hold: Duration,
}

impl HookSettings {
    /// Reads the event from standard input and returns the gate's verdict. If the call must wait for a reviewer,
    /// `holding` is first called with the length of the wait.
    pub fn request_verdict(&self, holding: &dyn Fn(Duration)) -> Result<VerdictForAgent> {
        let event = HostEvent::read()?;
        if event.is_from_copilot() {
            return Ok(VerdictForAgent::Pass);
        }
        self.verdict_on(&event, holding).or_else(|error| match event.moment() {
            // The coding agent shows a hook's error to its model as a blocked call, and the model would then retry the
            // call. So an error that comes after the tool has run must say that the call was made.
            EventMoment::AfterTool | EventMoment::AfterFailedTool => {
                Err(error.context("the call was made, so do not repeat it; only its result could not be recorded"))
            }
            EventMoment::Ending => Ok(VerdictForAgent::Pass),
            _ => Err(error),
        })
    }

    fn verdict_on(&self, event: &HostEvent, holding: &dyn Fn(Duration)) -> Result<VerdictForAgent> {
        let answer = match &self.wrapper {
            // A gate that has stopped holds nothing that could end, so it is not started for that.
            Some(_) if event.moment() == EventMoment::Ending && !self.is_user_gate_running() => {
                return Ok(VerdictForAgent::Pass);
            }
            Some(wrapper) => {
                let request = event.for_confining_gate(self.host, wrapper)?;
                self.ask(&user_gate::ensure_running(&self.options)?.client()?, &request, holding)?
            }
            None => self.ask(&self.client()?, &event.bytes, holding)?,
        };
        let reason = match answer.decision {
            HookResponseDecision::Pass => None,
            HookResponseDecision::Contained | HookResponseDecision::Approved => Some(answer.message),
            HookResponseDecision::Refuse | HookResponseDecision::Waiting => match event.moment() {
                EventMoment::BeforeTool => return Ok(VerdictForAgent::Refused(answer.message)),
                EventMoment::AfterTool => {
                    let result = event.result();
                    let is_text = self.host == CodingAgent::Codex || !(result.is_object() || result.is_array());
                    let shape = if is_text { "text".into() } else { result };
                    return Ok(VerdictForAgent::GuardedResult(withheld(shape, &answer.message)));
                }
                // Every other event is refused by the hook's exit code.
                _ => bail!(answer.message),
            },
        };
        if let Some(notice) = answer.notice {
            return Ok(VerdictForAgent::TellUser(notice));
        }
        Ok(match event.moment() {
            EventMoment::BeforeTool => {
                let wrapper = self.wrapper.as_ref().filter(|_| self.host == CodingAgent::Codex);
                let wrapped = wrapper.and_then(|wrapper| event.wrapped_for_codex(wrapper));
                VerdictForAgent::Proceed { reason, note: answer.note, updated_input: wrapped.or(answer.updated_input) }
            }
            EventMoment::AfterTool => match (answer.updated_output, self.host) {
                (Some(guarded), CodingAgent::ClaudeCode) => {
                    VerdictForAgent::GuardedResult(in_shape_for(&event.text("tool_name"), event.result(), guarded))
                }
                (Some(guarded), CodingAgent::Codex) => VerdictForAgent::GuardedResult(guarded),
                (None, _) => VerdictForAgent::Pass,
            },
            _ => VerdictForAgent::Pass,
        })
    }

    fn is_user_gate_running(&self) -> bool {
        self.options.user_gate().is_some_and(|gate| gate.is_running())
    }

    fn ask(&self, client: &GateClient, event: &[u8], holding: &dyn Fn(Duration)) -> Result<Answer> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answer = runtime.block_on(self.post(client, event, Duration::ZERO))?;
        let hold = Duration::from_secs(answer.hold_seconds.into()).min(self.max_hold);
        if answer.decision != HookResponseDecision::Waiting || hold.is_zero() {
            return Ok(answer);
        }
        holding(hold);
        runtime.block_on(self.post(client, event, hold))
    }

    /// Returns a client for a project's own gate. Inside `trainstop sandbox` the token file that the hook's command
    /// names is hidden, so the client falls back to `TRAINSTOP_URL` and `TRAINSTOP_TOKEN`, which the sandbox sets.
    fn client(&self) -> Result<GateClient> {
        self.options.client().or_else(|error| match ["TRAINSTOP_URL", "TRAINSTOP_TOKEN"].map(std::env::var) {
            [Ok(url), Ok(token)] => GateClient::new(url.parse().context("TRAINSTOP_URL is not a URL")?, &token.into()),
            _ => Err(error),
        })
    }

    async fn post(&self, client: &GateClient, event: &[u8], wait: Duration) -> Result<Answer> {
        let host = self.host.name();
        let request = client.request(Method::POST, &format!("/v1/hooks/{host}?wait_seconds={}", wait.as_secs()));
        let answer = client.send_for_json(request.header(CONTENT_TYPE, "application/json").body(event.to_vec())).await;
        let answer = answer.map_err(|error| match error.downcast_ref() {
            Some(GateRefusal(problem)) if text_at(problem, "/reason") == "unauthenticated" => error.context(format!(
                "the gate does not know the hook's token; if it is this project's gate, run `trainstop init {host}` again"
            )),
            _ => error,
        })?;
        serde_json::from_value(answer).context("the answer is not a gate's verdict")
    }
}
