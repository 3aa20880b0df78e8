//! What a host does: it opens runs, and relays the user's words.

use secrecy::SecretString;
use trainstop_core::ids::NameSchema;
use trainstop_core::run::{Fact, Input};
use trainstop_core::{Caller, Command, Problem, Run, RunId};

use super::Gate;
use crate::identity;

#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    pub agent: String,
    #[schemars(with = "Option<NameSchema>")]
    pub run_id: Option<String>,
    #[schemars(with = "Option<NameSchema>")]
    pub user: Option<String>,
    #[schemars(with = "Option<NameSchema>")]
    pub tenant: Option<String>,
    pub task: Option<String>,
    /// Globs that narrow the agent's tools.
    #[schemars(with = "Option<Vec<NameSchema>>")]
    pub tools: Option<Vec<String>>,
    /// Values that the host vouches for. Each `value` must be exactly one of its `kind`.
    pub facts: Option<Vec<Fact>>,
}

impl Gate {
    /// Gives the run's id, and the token with which its agent calls.
    pub async fn open_run(&self, caller: &Caller, new: NewRun) -> Result<(RunId, SecretString), Problem> {
        let host = Some(caller.as_host()?.to_owned());
        let id = RunId::hosted(new.run_id.unwrap_or_else(|| format!("run_{}", uuid::Uuid::now_v7().simple())))?;
        let run = Run { id: id.clone(), agent: new.agent, host, user: new.user, tenant: new.tenant, tools: new.tools };
        let task = Input { text: new.task.unwrap_or_default(), facts: new.facts.unwrap_or_default() };
        self.submit(Command::OpenRun { run, task }).await?;
        let token = identity::run_token(&id, &self.0.store);
        Ok((id, token))
    }

    pub async fn add_input(&self, caller: &Caller, run: String, text: String) -> Result<(), Problem> {
        let host = Some(caller.as_host()?.to_owned());
        self.submit(Command::AddInput { run: RunId::hosted(run)?, host, text }).await.map(drop)
    }
}
