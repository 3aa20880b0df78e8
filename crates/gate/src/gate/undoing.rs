//! Rolling back one action, or a whole run.

use trainstop_core::{Action, ActionId, Answer, Caller, Command, Problem, ProblemKind, Status};

use super::{Gate, seed};
use crate::executor::Freshness;

/// What became of a run's side effects, newest first.
#[derive(Debug, Default)]
pub struct RunRollback {
    pub steps: Vec<Undone>,
    /// How many more it had, which the caller may not see.
    pub unseen: usize,
}

#[derive(Debug)]
pub struct Undone {
    pub original: Action,
    /// Its rollback, or why it has none.
    pub rollback: Result<Answer, Problem>,
}

impl Gate {
    /// Answers with the rollback, which is an action of its own.
    pub async fn roll_back(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        let (person, proof) = self.person(caller, totp)?;
        self.until_current(|| async {
            let original = self.stored(id)?;
            let policy = self.policy();
            let tool = policy.tool(&original.call.tool).and_then(|tool| Some(&tool.rollback.as_ref()?.tool));
            let tool = tool.map_or("", String::as_str);
            let (in_force, seen) = self.look(tool, &original.call.run, Freshness::Now).await;
            let (undoing, bound) = in_force.policy.bind_rollback(&original, seed());
            let request = |checked| {
                let command = Command::RollBack { undoing: undoing.clone(), checked, person: person.clone(), proof };
                self.carry_out(in_force.clone(), tool, command)
            };
            match bound {
                Some(bound) => {
                    self.with_reads(&in_force, self.examine(bound, &in_force, seen).await?, |checked| {
                        request(Some(checked))
                    })
                    .await
                }
                None => request(None).await,
            }
        })
        .await
    }

    /// Undoes what can be undone, and goes on past what cannot.
    pub async fn roll_back_run(&self, caller: &Caller, run: &str, totp: Option<&str>) -> Result<RunRollback, Problem> {
        caller.as_person()?;
        let (policy, mut report, mut is_known) = (self.policy(), RunRollback::default(), false);
        let mut marks = Vec::new();
        self.each_of_run(run, |action| {
            let is_visible = policy.may_see_call(caller, &action.call);
            is_known |= is_visible;
            match (action.has_left_a_mark(), is_visible) {
                (true, true) => marks.push((action.change(), action.id())),
                (true, false) => report.unseen += 1,
                (false, _) => {}
            }
        })
        .await?;
        if !is_known {
            return Err(ProblemKind::NotFound.because("There is no such run, or none of its actions is yours to see."));
        }
        marks.sort();
        for (_, id) in marks.into_iter().rev() {
            let rollback = self.roll_back(caller, id, totp).await;
            report.steps.push(Undone { original: Action { output: None, ..self.stored(id)? }, rollback });
        }
        Ok(report)
    }
}

impl Undone {
    pub fn is_undone(&self) -> bool {
        self.original.status == Status::RolledBack
    }
}
