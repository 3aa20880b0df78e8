//! Tests which tool a sandboxed program's request is a call of, and with which arguments.

mod endpoints;
mod graphql;
mod overrides;
mod reads;
mod registered;
mod registries;
mod round_trip;
mod view;
mod writes;

use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::calls::proxy::{ProxiedRequest, RawRequest, ReceivedBody, propose_request};
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::model::traffic::Upload;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::*;

use crate::rig::*;

const ORIGIN: &str = "https://forge.example";
const JSON: (&str, &str) = ("content-type", "application/json");
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
const READ: &str = "forge_read completed";
const WRITE: &str = "forge_write waiting_approval/approval_required";

/// A gate with the proxied upstream `forge`, and one run of the tenant `acme`.
struct Sandbox {
    rig: Rig,
    run: Arc<Run>,
}

/// Returns a policy whose upstream `forge` has a credential, this `base_path` and these keys under `proxy`.
fn forge_policy(base_path: &str, proxy: &str, tools: &[&str]) -> String {
    format!(
        r#"version: 1
agents: {{ bot: {{ environment: test, tools: ["*"] }} }}
hosts: {{ app: {{ agents: [bot] }} }}
people: {{ ann: {{ roles: [reviewer] }} }}
credentials: {{ key: {{ static: {{ env: KEY }} }} }}
defaults: {{ upstream: forge }}
upstreams:
  forge: {{ http: {{ base_url: "{ORIGIN}{base_path}" }}, credential: key, proxy: {{ {proxy} }} }}
tools: {{ {} }}
"#,
        tools.join(", ")
    )
}

/// Returns the entry of a side effect that needs no approval. `properties` are those of its schema.
fn tool(name: &str, request: &str, properties: &str) -> String {
    let schema = format!("schema: {{ type: object, properties: {{ {properties} }} }}");
    format!("{name}: {{ risk: external, approval: {{ required: false }}, {schema}, request: {{ {request} }} }}")
}

/// Works like [`tool`], but returns the entry of a read.
fn read_tool(name: &str, request: &str, properties: &str) -> String {
    tool(name, request, properties).replacen("risk: external, approval: { required: false }", "risk: read", 1)
}

fn ran(tool: &str) -> String {
    format!("{tool} completed")
}

fn violates(tool: &str) -> String {
    format!("{tool} denied/schema_violation")
}

impl Sandbox {
    fn with(policy: &str) -> Self {
        let mut rig = Rig::with(policy);
        let run = rig.run_as(|run| run.tenant = Some("acme".into()));
        Self { rig, run }
    }

    fn with_tools(tools: &[&str]) -> Self {
        Self::with(&forge_policy("", "", tools))
    }

    /// Proposes a request, whose first line is given as `METHOD /path?query`, and lets it succeed if it is dispatched.
    fn send(&mut self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Answer {
        let (method, target) = line.split_once(' ').unwrap();
        let headers = headers.iter().map(|(name, value)| ((*name).to_owned(), value.as_bytes().to_vec())).collect();
        let raw = RawRequest { method: method.into(), url: format!("{ORIGIN}{target}"), headers, fault: None };
        let (policy, bytes) = (self.rig.policy.clone(), body.as_ref().to_vec());
        let head = ProxiedRequest::parse(&policy, &raw).unwrap();
        let sha256 = Digest::of(&bytes).to_string();
        let upload = Upload { media_type: head.media_type(), bytes: bytes.len() as u64, sha256, secret: None };
        let proposal = propose_request(
            &policy,
            &self.run,
            head,
            ReceivedBody { bytes: Some(bytes), overrides_method: false, upload },
        )
        .unwrap();
        let bound = bind_proposal(&policy, &self.run, &proposal, self.rig.seed()).unwrap();
        let checked = self.rig.examine(bound, UpstreamDefinition::NotAsked);
        let answered = self.rig.answer_with_reads(checked, Command::Propose);
        self.rig.finish(answered).unwrap()
    }

    /// Works like [`Sandbox::send`], but leaves the gate as it was.
    fn try_out(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Answer {
        Self { rig: self.rig.clone(), run: self.run.clone() }.send(line, headers, body)
    }

    /// Returns the tool that a request is a call of, and its status. The reason is added unless the call ran.
    fn outcome(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> String {
        let answer = self.try_out(line, headers, body);
        let tool = answer.action.call.tool.clone();
        if answer.action.status == Status::Completed { ran(&tool) } else { format!("{tool} {}", verdict(&Ok(answer))) }
    }

    fn get(&self, target: &str) -> String {
        self.outcome(&format!("GET {target}"), &[], "")
    }

    /// Returns the arguments of a request that is not denied.
    #[track_caller]
    fn arguments(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Value {
        let answer = self.try_out(line, headers, body);
        assert_ne!(answer.action.status, Status::Denied, "{line} {body}: {}", agent_message(&answer));
        answer.action.call.arguments.parse().unwrap()
    }

    /// Asserts that a request is a `schema_violation`, and that the agent is told `why`.
    #[track_caller]
    fn assert_violation(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>, why: &str) {
        let answer = self.try_out(line, headers, body);
        let message = agent_message(&answer);
        assert_eq!(verdict(&Ok(answer)), "denied/schema_violation", "{line}: {message}");
        assert!(message.contains(why), "{line}: {message}");
    }
}
